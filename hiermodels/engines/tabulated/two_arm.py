"""The exact likelihood of a study with two arms, given its total number of events.

Conditioning on the total removes the control arm's own rate. What is left is Fisher's noncentral hypergeometric
distribution for a log odds ratio, and a binomial for a log rate ratio (Stijnen, Hamza and Özdemir, 2010).

Both are independent Poisson cells, given their margins. Any Poisson means with the right ratio give the same
conditional distribution, so we take those that fit the margins: every term is then near its peak, and nothing overflows
or cancels. The terms form a smooth bell, so with large counts a sum over every k-th one, times k, equals the whole sum.
A study therefore costs the same whatever its size.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from hiermodels.engines.tabulated.estimates import GroupLikelihood, Update
from hiermodels.maths import arrays, tabulated
from hiermodels.maths.tabulated import KNOTS, Curves

WINDOW = np.arange(-26.0, 27.0)
STRIDES_AN_SD = 1.5
# A tail is summed term by term up to this sd of the count. Past it, an integral is within 1% of the sum at 3.5 sds.
TAIL_TERMS, LARGEST_SUMMED_SD = 64, 8.0
STIRLING_FROM = 200.0


def _log_poisson(count: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """As a deviance and Stirling's remainder, which keep their digits for any count (Loader, 2000)."""
    safe = np.maximum(count, 1e-300)
    gap = safe - mean
    log_ratio = np.where(gap > -mean / 2, np.log1p(gap / mean), np.log(safe) - np.log(mean))
    remainder = np.log(2 * np.pi * safe) / 2 + 1 / (12 * safe)
    small = safe < STIRLING_FROM
    few = safe[small]
    remainder[small] = special.gammaln(few + 1) - few * np.log(few) + few
    return np.where(count < 0, -np.inf, gap - safe * log_ratio - remainder)


def _cumulants(log_terms: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The log of a sum over the last axis, and the mean and variance of ``moves`` under its terms."""
    top = log_terms.max(axis=-1, keepdims=True)
    terms = np.exp(log_terms - top)
    total = terms.sum(axis=-1)
    mean = (terms * moves).sum(axis=-1) / total
    variance = (terms * (moves - mean[..., None]) ** 2).sum(axis=-1) / total
    return np.array([top[..., 0] + np.log(total), mean, variance])


class TwoArm(GroupLikelihood):
    """``cells`` has a row of counts for each of ``signs``: one more treated event moves each cell by its sign."""

    signs: np.ndarray
    curves: Curves
    scale = 1.0
    is_unitless = True

    def __init__(self, cells: np.ndarray, offset: np.ndarray) -> None:
        self.cells, self.offset = cells, offset
        # The halves only place the table's knots. The likelihood is that of the counts as they are.
        self.estimate = self.signs @ np.log(cells + 0.5) - offset
        self.se = np.sqrt((1 / (cells + 0.5)).sum(axis=0))
        can_fall, can_rise = cells[self.signs > 0].min(axis=0) > 0, cells[self.signs < 0].min(axis=0) > 0
        self.bounded, self.informative = can_fall & can_rise, can_fall | can_rise
        self.curves = self._tabulate(self._derivatives, np.ones(len(offset)))
        self.ceiling = self.curves.pieces[0].max(axis=1)

    def __getitem__(self, groups: Any) -> Self:
        chosen = copy.copy(self)
        vars(chosen).pop("_tail_curves", None)
        for name in ("offset", "estimate", "se", "bounded", "informative", "curves", "ceiling"):
            setattr(chosen, name, getattr(self, name)[groups])
        chosen.cells = self.cells[:, groups]
        return chosen

    @property
    def data(self) -> list[np.ndarray]:
        return [*self.cells, self.offset]

    @abstractmethod
    def _fitted(self, cells: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
        """Cells with the same margins, whose logarithms times ``signs`` add up to ``log_ratio``."""

    def _tabulate(self, derivatives: Callable[[np.ndarray, np.ndarray], np.ndarray], unit: np.ndarray) -> Curves:
        first, codes = arrays.distinct_rows(self.data)
        needed = np.flatnonzero(self.informative[first])

        def part(rows: slice) -> np.ndarray:
            groups = first[needed[rows], None]
            cells = self.cells[:, groups]
            theta = self.estimate[groups] + unit[groups] * KNOTS
            return derivatives(cells, self._fitted(cells, theta + self.offset[groups]))

        table, parts = np.zeros((3, len(first), len(KNOTS))), arrays.chunks(len(needed), 4 * len(KNOTS) * len(WINDOW))
        for rows, found in zip(parts, arrays.threaded(part, parts), strict=True):
            table[:, needed[rows]] = found
        # A level curve has no edge for the quadrature to attend to.
        return Curves.through(self.estimate, np.where(self.informative, unit, 1e30), table[:, codes])

    def _log_terms(self, cells: np.ndarray, fitted: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """Of the tables with ``moves`` (on a last axis) more treated events than were seen."""
        cell_by_cell = zip(cells[..., None], self.signs, fitted[..., None], strict=True)
        return np.sum([_log_poisson(cell + sign * moves, mean) for cell, sign, mean in cell_by_cell], axis=0)

    def _window(self, cells: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Moves that cover the distribution, and the stride between them."""
        stride = np.maximum(np.floor((1 / fitted).sum(axis=0) ** -0.5 / STRIDES_AN_SD), 1)
        return np.round(fitted[0] - cells[0])[..., None] + stride[..., None] * WINDOW, stride

    def _whole(self, cells: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        moves, stride = self._window(cells, fitted)
        return _cumulants(self._log_terms(cells, fitted, moves) + np.log(stride)[..., None], moves)

    def _derivatives(self, cells: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """The log likelihood and its first two derivatives in theta, which are cumulants of the count."""
        derivatives = -self._whole(cells, fitted)
        derivatives[0] += self._log_terms(cells, fitted, np.zeros(1))[..., 0]
        return derivatives

    def _tail_derivatives(self, side: int, cells: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """The same for the log probability of a count at least as far to one side. The smaller tail is summed."""
        whole = self._whole(cells, fitted)
        direct = side * whole[1] < 0
        sd, score = np.sqrt(whole[2])[..., None], np.abs(whole[1] / np.sqrt(whole[2]))[..., None]
        nodes, weights = legendre.leggauss(TAIL_TERMS)
        half, summed = 4 * sd / (1 + score / 4), sd <= LARGEST_SUMMED_SD
        steps = np.where(summed, np.arange(TAIL_TERMS), half * (1 + nodes) - 0.5)
        moves = np.where(direct[..., None], side * steps, -side * (1 + steps))
        log_terms = self._log_terms(cells, fitted, moves) + np.where(summed, 0, np.log(half * weights))
        value, gradient, second = smaller = _cumulants(log_terms, moves) - whole
        odds = 1 / np.expm1(-value)
        rest = np.array([np.log1p(-np.exp(value)), -odds * gradient, -odds * (second + (1 + odds) * gradient**2)])
        # Where no count lies on the other side, the sum is empty and the tail is everything.
        return np.where(direct, smaller, np.where(np.isfinite(value), rest, 0))

    @cached_property
    def _tail_curves(self) -> list[Curves]:
        return [self._tabulate(partial(self._tail_derivatives, side), np.minimum(self.se, 1)) for side in (-1, 1)]

    def log_likelihood(self, groups: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self.curves(groups, theta)

    def update(self, groups: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> Update:
        product = tabulated.multiply(self.curves, groups, centre, spread)
        return Update(product.log_integral, product.mean, product.sd, product)

    def tails(self, groups: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        logs = [tabulated.multiply(curves, groups, centre, spread).log_integral for curves in self._tail_curves]
        return np.exp(np.minimum(logs, 0))

    def own_estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """Each study's raw log ratio and its precision. A study with an empty cell has neither."""
        cells = np.where(self.bounded, self.cells, np.nan)
        return self.signs @ np.log(cells) - self.offset, 1 / (1 / cells).sum(axis=0)

    def count_moments(self, groups: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the treated events given the total, to first order, and their variance: the information."""
        groups, theta = np.broadcast_arrays(groups, theta)
        with np.errstate(all="ignore"):
            fitted = self._fitted(self.cells[:, groups], np.clip(theta + self.offset[groups], -200, 200))
            variance = 1 / (1 / fitted).sum(axis=0)
        informative = self.informative[groups]
        return np.where(informative, fitted[0], self.cells[0, groups]), np.where(informative, variance, 0)

    def simulate(self, groups: np.ndarray, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Treated events, given each study's total. Within a stride, the count is spread evenly."""
        groups, theta = np.broadcast_arrays(groups, theta)
        events = self.cells[0, groups].ravel()
        varying = np.flatnonzero(self.informative[groups])
        for part in arrays.chunks(len(varying), len(WINDOW)):
            rows = varying[part]
            cells = self.cells[:, groups.flat[rows]]
            log_ratio = np.clip(theta.flat[rows] + self.offset[groups.flat[rows]], -200, 200)
            fitted = self._fitted(cells, log_ratio)
            moves, stride = self._window(cells, fitted)
            # Draws with the same window share its terms, but for a tilt by their log ratio.
            first, codes = arrays.distinct_rows([groups.flat[rows], moves[:, 0], stride])
            with np.errstate(all="ignore"):
                log_terms = self._log_terms(cells[:, first], fitted[:, first], moves[first])[codes]
            log_terms += np.outer(stride * (log_ratio - log_ratio[first][codes]), WINDOW)
            chosen = (log_terms + rng.gumbel(size=moves.shape)).argmax(axis=1)
            within = np.round((stride - 1) * rng.uniform(-0.5, 0.5, len(rows)))
            events[rows] += moves[np.arange(len(rows)), chosen] + within
        return events.reshape(groups.shape)


class OddsRatios(TwoArm):
    """theta is the log odds ratio, treated over control."""

    signs = np.array([1, -1, -1, 1])

    def __init__(self, treated_events: Any, treated_total: Any, control_events: Any, control_total: Any) -> None:
        a, treated, c, control = np.array([treated_events, treated_total, control_events, control_total], float)
        super().__init__(np.array([a, treated - a, c, control - c]), np.zeros(len(a)))

    def _fitted(self, cells: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
        a, b, c, d = cells
        total, ratio = cells.sum(axis=0), np.exp(log_ratio)
        margins = (a + b, a + c, ratio), (a + b, b + d, 1 / ratio), (c + d, a + c, 1 / ratio), (c + d, b + d, ratio)
        return np.array([_corner(row, column, total, odds) for row, column, odds in margins])

    def observe(self, theta: Any) -> None:
        """PyMC has no noncentral hypergeometric distribution, so its logarithm is read from the table."""
        import pymc as pm

        pm.Potential("treated_events", self.curves.expression(theta), dims="group")


def _corner(row: np.ndarray, column: np.ndarray, total: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """The cell of a 2 × 2 table with these margins and this odds ratio: the root of a quadratic, without cancelling."""
    rest = total - row - column
    linear = odds * (row + column) + rest
    root = np.sqrt(
        (odds * (row - column)) ** 2 + 2 * odds * (row * (total - row) + column * (total - column)) + rest**2
    )
    size = root + np.abs(linear)
    return np.where(linear > 0, 2 * odds * row * column / size, size / (2 * np.maximum(1 - odds, 0.25)))


class RateRatios(TwoArm):
    """theta is the log rate ratio, treated over control."""

    signs = np.array([1, -1])

    def __init__(self, treated_events: Any, treated_exposure: Any, control_events: Any, control_exposure: Any) -> None:
        offset = np.log(np.asarray(treated_exposure, float)) - np.log(np.asarray(control_exposure, float))
        super().__init__(np.array([treated_events, control_events], float), offset)

    def _fitted(self, cells: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
        return cells.sum(axis=0) * special.expit(np.array([log_ratio, -log_ratio]))

    def observe(self, theta: Any) -> None:
        import pymc as pm

        treated, total = self.cells[0], self.cells.sum(axis=0)
        pm.Binomial("treated_events", total, logit_p=theta + self.offset, observed=treated, dims="group")
