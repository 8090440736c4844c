"""The log likelihood of each unit of rows that is to be left out, with as many effects integrated out as can be.

Any conditional likelihood gives a valid leave-out weight. But given its own effects a unit fits far too well, and the
weights are then useless. So the effects that belong to a unit alone are integrated out, level by level from the
innermost: eliminate a level's effects from its rows' cross-products, and add what is left to its parent's.

That is exact for normal rows. There, a level of the largest factor that several units share is integrated out too,
given its rows in the other units. Other rows have normal stand-ins, and a draw of the true likelihood over the
stand-ins' corrects them without bias (Gelfand and Dey, 1994). Correlated residuals are replaced by their innovations,
given any of the subject's rows that are in other units.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hiermodels.data.query import Query
from hiermodels.engines.gaussian.innovations import Regressions
from hiermodels.hierarchy import Hierarchy
from hiermodels.maths import arrays
from hiermodels.parameters import Points, median_point, take
from hiermodels.questions.solution import Solution

STAND_IN_DRAWS = 50


class _Stage(NamedTuple):
    """A factor to eliminate: each row's cell, and its ``columns``, which are the factor's own over ``basis``."""

    factor: str
    cells: np.ndarray
    columns: np.ndarray
    basis: np.ndarray


def _stage(rows: Query, factor: str, cells: np.ndarray) -> _Stage:
    """In orthogonal columns, since an intercept and calendar years would lose their digits to each other."""
    columns, basis = np.linalg.qr(rows.picks[factor].weights)
    return _Stage(factor, cells, columns, basis)


def _products(summer: sparse.csr_array, columns: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each cell's weighted cross-products of the columns and then the residuals, with shape (i, j, cells, points)."""
    width, columns = columns.shape[1], np.atleast_3d(columns)
    found = np.empty((width + 1, width + 1, summer.shape[0], residuals.shape[1]))
    weighted = weights * residuals
    for i in range(width):
        found[i, -1] = found[-1, i] = summer @ (columns[:, i] * weighted)
        for j in range(i + 1):
            found[i, j] = found[j, i] = summer @ (columns[:, i] * columns[:, j] * weights)
    found[-1, -1] = summer @ (weighted * residuals)
    return found


def _eliminate(products: np.ndarray, count: int) -> np.ndarray:
    """The Schur complement of the first few columns, with their log determinant added to the sum of squares."""
    for _ in range(count):
        pivot = products[0, 0]
        products = products[1:, 1:] - products[1:, :1] * (products[:1, 1:] / pivot)
        products[-1, -1] += np.log(pivot)
    return products


class UnitLikelihood:
    """``units`` gives each row's unit. The values are for ``self.units``, which have rows that are ``kept``.

    Rows are kept by whole levels of the largest factor. A unit's value is right only if all its rows are among them.
    Rows that are not normal need a ``solution``, from which their stand-ins are made.
    """

    def __init__(
        self, hierarchy: Hierarchy, units: np.ndarray, kept: np.ndarray, solution: Solution | None = None
    ) -> None:
        self.layout, self.hierarchy, self.conditional = hierarchy.layout, hierarchy, hierarchy.conditional
        inside = [name for name, pick in self.layout.rows.main().picks.items() if arrays.determines(pick.levels, units)]
        # Related levels integrate out only one at a time, given the others.
        is_one_level = inside == [self.layout.effect().factor] and arrays.determines(units, self.layout.fitted.levels)
        inside = [name for name in inside if is_one_level or name not in self.layout.related]
        self.innovations = None
        if hierarchy.residuals and (occasions := self.layout.occasions):
            kept = np.flatnonzero(np.isin(occasions.subjects, occasions.subjects[kept]))
            self.innovations = hierarchy.residuals.innovations(occasions.take(kept), units[kept])
            inside = [name for name in inside if arrays.determines(occasions.subjects, self.layout.levels(name).codes)]
        inside.sort(key=lambda name: -len(self.layout.levels(name).labels))
        self.means, self.outcome, self.size = self.layout.rows[kept], self.layout.outcome[kept], self.layout.size[kept]
        self.censored = None if self.layout.censored is None else self.layout.censored[kept]
        is_linear = self.layout.link.is_identity and self.hierarchy.normal_outcome is not None
        self.rows, self.largest = self.means.on_link(), self.layout.effect().factor
        levels = {name: pick.levels for name, pick in self.rows.picks.items()}
        self.units, units = np.unique(units[kept], return_inverse=True)
        # The integrator itself has the likelihood of a whole level of the largest factor.
        self.sums_levels = inside == [self.largest] and not self.innovations
        is_normal = self.hierarchy.freedom == np.inf and self.hierarchy.pooling.has_spread
        self.stages: list[_Stage] = []
        for name in inside if is_normal and not self.sums_levels else ():
            if not self.stages or arrays.determines(self.stages[-1].cells, levels[name]):
                self.stages.append(_stage(self.rows, name, levels[name]))
        cells = arrays.distinct_rows([levels[self.largest], units])[1]
        self.is_shared = is_normal and is_linear and self.largest not in inside and not self.innovations
        self.is_shared &= not self.stages or arrays.determines(cells, self.stages[0].cells)
        self.stages[:0] = [_stage(self.rows, self.largest, cells)] if self.is_shared else []

        ladder = [np.arange(len(units)), *(stage.cells for stage in self.stages), units]
        if self.sums_levels:
            self.levels, positions = np.unique(levels[self.largest], return_inverse=True)
            ladder = [positions, units]
        self.summers = [arrays.summer(arrays.value_by_code(inner, outer)) for inner, outer in pairwise(ladder)]
        self.by_unit = arrays.summer(units)
        self.stand_ins = None
        if self.stages and not (is_linear or self.innovations):
            assert solution is not None
            self.stand_ins = self._stand_ins(solution)

    def _stand_ins(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        """Each row as a normal measurement of its linear predictor, and that measurement's precision."""
        layout = self.layout
        points, rng = solution.draw(STAND_IN_DRAWS, solution.rng("stand-ins")), solution.rng("stand-ins", 1)
        parts = arrays.chunks(STAND_IN_DRAWS, len(self.rows) // 8)
        sums = [solution.conditional.draw(take(points, some), self.rows, rng).sum(axis=0) for some in parts]
        centre = np.sum(sums, axis=0) / STAND_IN_DRAWS
        typical = self._by_row(median_point(points), rng)
        with np.errstate(all="ignore"):
            score, precision = self.hierarchy.likelihood.score(
                typical, self.outcome, layout.link.inverse(centre)[None], self.size, self.censored
            )
            measured = centre + score / precision
        return np.where(precision > 0, measured, 0).T, np.where(precision > 0, precision, 0).T

    def _by_row(self, points: Points, rng: np.random.Generator) -> Points:
        """With each row's own value of whatever has a further predictor."""
        if self.means.further is None:
            return points
        picks = {name: pick for name, pick in self.means.picks.items() if name not in self.rows.picks}
        return self.conditional.predictors(points, replace(self.means, picks=picks), rng)[0]

    def _draw(
        self, points: Points, factors: list[str], rng: np.random.Generator, has_centre: bool = False
    ) -> np.ndarray:
        """These factors' part of the predictor, with shape (rows, points). Given a point, they are independent."""
        picks = {name: self.rows.picks[name] for name in factors}
        if has_centre:
            return self.conditional.draw(points, replace(self.rows, picks=picks), rng).T
        if not picks:
            return np.zeros((1, 1))
        return self.conditional.draw(points, Query(np.broadcast_to(0.0, self.rows.coefficients.shape), picks), rng).T

    def _prior(self, stage: _Stage, covariances: dict[str, np.ndarray]) -> np.ndarray:
        """A level's prior as cross-products, with shape (effects + 1, effects + 1, 1, points)."""
        covariance = stage.basis @ covariances[stage.factor] @ stage.basis.T
        covariance += 1e-12 * np.einsum("pii->p", covariance)[:, None, None] * np.eye(len(stage.basis))
        return np.pad(np.linalg.inv(covariance), ((0, 0), (0, 1), (0, 1))).transpose(1, 2, 0)[:, :, None]

    def _other_rows(self, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each cell of the shared factor, the cross-products of its level's rows in the other units."""
        stage = self.stages[0]
        own = _products(self.summers[0], stage.columns, residuals, weights)
        levels = arrays.value_by_code(stage.cells, self.rows.picks[self.largest].levels)
        return _summed(arrays.summer(levels), own)[:, :, levels] - own

    def _integrated(
        self,
        points: Points,
        residuals: np.ndarray,
        weights: np.ndarray,
        others: np.ndarray | float,
        columns: np.ndarray | None = None,
    ) -> np.ndarray:
        """Minus twice the log of each unit's exp(−weighted squares/2), averaged over the effects."""
        covariances = self.hierarchy.covariances(points)
        columns = np.hstack([stage.columns for stage in self.stages]) if columns is None else columns
        products = _products(self.summers[0], columns, residuals, weights)
        for stage, summer in zip(self.stages, self.summers[1:], strict=True):
            count, prior, others = len(stage.basis), self._prior(stage, covariances) + others, 0.0
            own = [*range(count), -1]
            products[np.ix_(own, own)] += prior
            products = _eliminate(products, count)
            products[-1, -1] -= _eliminate(prior, count)[0, 0]
            products = _summed(summer, products)
        return products[0, 0]

    def _of_series(self, points: Points, steps: Regressions, rng: np.random.Generator) -> np.ndarray:
        link, integrated = self.layout.link, [stage.factor for stage in self.stages]
        rest = self._draw(points, [name for name in self.rows.picks if name not in integrated], rng, has_centre=True)
        residuals = steps.whitened(link.forward(self.outcome)[:, None] - rest)
        if self.stages:
            columns = [steps.whitened(own[:, None]) for stage in self.stages for own in stage.columns.T]
            squares = self._integrated(points, residuals, np.ones((1, 1)), 0.0, np.stack(columns, axis=1))
        else:
            squares = self.by_unit @ residuals**2
        widths = np.sqrt(2 * np.pi) * steps.sds * link.derivative(self.outcome)[:, None]
        return -(self.by_unit @ np.log(widths) + squares / 2).T

    def __call__(self, points: Points, rng: np.random.Generator) -> np.ndarray:
        """With shape (drawn points, units)."""
        layout, likelihood = self.layout, self.hierarchy.likelihood
        if self.innovations:
            return self._of_series(points, self.innovations.at(points), rng)
        if self.sums_levels:
            return (self.summers[0] @ self.conditional.group_log_likelihood(points, self.levels).T).T
        if not self.stages:
            own, means = self.conditional.draw_rows(points, self.means, rng)
            return (self.by_unit @ likelihood.log_probability(own, self.outcome, means, self.size, self.censored).T).T
        integrated = [stage.factor for stage in self.stages]
        rest = self._draw(points, [name for name in self.rows.picks if name not in integrated], rng, has_centre=True)
        if self.stand_ins is not None:
            (measured, weights), whole = self.stand_ins, rest + self._draw(points, integrated, rng)
            own, means = self._by_row(points, rng), layout.link.inverse(whole.T)
            true = likelihood.log_probability(own, self.outcome, means, self.size, self.censored).T
            by_row = true + weights * (measured - whole) ** 2 / 2
            return (self.by_unit @ by_row - self._integrated(points, measured - rest, weights, 0.0) / 2).T
        residuals, weights = self.outcome[:, None] - rest, 1 / likelihood.moments(points, rest.T, self.size)[1].T
        others = (
            self._other_rows(residuals - self._draw(points, integrated[1:], rng), weights) if self.is_shared else 0.0
        )
        constant = self.by_unit @ np.log(weights / (2 * np.pi))
        return (constant - self._integrated(points, residuals, weights, others)).T / 2


def _summed(summer: sparse.csr_array, products: np.ndarray) -> np.ndarray:
    return np.array([[summer @ entry for entry in row] for row in products])
