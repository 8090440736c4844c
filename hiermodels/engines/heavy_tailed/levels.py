"""What each level's rows make of a normal prior on its one effect: in closed form for measurements, and by quadrature
for counts. Spreads and terms are those of ``quadrature/layout.py``, with sigma in the dispersion's place.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from hiermodels.data.regression import INTERCEPT
from hiermodels.engines.general import QuadratureIntegrator, mode, tails
from hiermodels.engines.general.compiled import USUAL_DEPTH, Levels
from hiermodels.engines.general.layout import Layout
from hiermodels.populations.correlated import CorrelatedNormal
from hiermodels.priors import Exponential


class Update(NamedTuple):
    """With shape (points, levels). The effect is standardised by the normal prior's sd.

    Attributes:
        log_marginal: The log probability of the level's rows. ``ceiling`` bounds it under any prior.
        mean: The effect's conditional mean or, if a generator was given, a draw.
    """

    log_marginal: np.ndarray
    ceiling: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    second_moment: np.ndarray


class Start(NamedTuple):
    """Rough values of the terms and of the sampled parameters, and the size of a large change in a term."""

    terms: np.ndarray
    guess: dict[str, float]
    unit: float


class NormalLevels:
    """Rows are weighted to equal variance, and split into a part along each level's own column and the rest.

    Attributes:
        norms: The length of each level's own column.
        between: For each level, the parts along it of the coefficients' columns and then of the outcome.
        within: For each level, a root of the products of what is left of those.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, regression, factor = layout, layout.regression, layout.regression.largest
        codes, count = factor.codes, len(factor.labels)
        weights = np.ones(len(codes)) if regression.size is None else regression.size**-0.5
        outcome = regression.outcome - (0 if regression.offset is None else regression.offset)
        self._rows = np.column_stack([regression.columns @ layout.to_user, outcome]) * weights[:, None]
        own = (factor.columns @ layout.population.basis[factor.name])[:, 0] * weights
        self.norms, self.counts = np.sqrt(np.bincount(codes, own**2, count)), np.bincount(codes, minlength=count)
        own /= np.where(self.norms > 0, self.norms, 1)[codes]
        self.between = np.column_stack([np.bincount(codes, own * column, count) for column in self._rows.T])
        self._left = self._rows - own[:, None] * self.between[codes]
        self._constants = np.bincount(codes, np.log(weights / np.sqrt(2 * np.pi)), count)
        self.bounded = self.norms > 0

    @cached_property
    def within(self) -> np.ndarray:
        width, order = self._left.shape[1], np.argsort(self.layout.regression.largest.codes, kind="stable")
        roots, firsts = np.zeros((len(self.counts), min(width, self.counts.max()), width)), np.cumsum(self.counts)
        for size in np.unique(self.counts):
            alike = np.flatnonzero(self.counts == size)
            rows = order[firsts[alike, None] - size + np.arange(size)]
            roots[alike, : min(size, width)] = np.linalg.qr(self._left[rows], mode="r")
        return roots

    @property
    def cost(self) -> int:
        return len(self.norms) * min(self.layout.size + 1, int(self.counts.max()))

    @cached_property
    def start(self) -> Start:
        """From medians, which an outlying level leaves alone."""
        layout, seen = self.layout, self.bounded
        terms = np.linalg.lstsq(self._rows[:, :-1], self._rows[:, -1])[0]
        # Where the rows within levels settle a coefficient, no level's effect can disturb it.
        varying = np.linalg.norm(self._left[:, :-1], axis=0) > 1e-8 * np.linalg.norm(self._rows[:, :-1], axis=0)
        terms[varying] = np.linalg.lstsq(self._left[:, :-1][:, varying], self._left[:, -1], rcond=1e-8)[0]
        estimates = self.between[seen] @ np.append(-terms, 1) / self.norms[seen]
        if layout.regression.coefficients[:1] == (INTERCEPT,) and layout.regression.largest.effects == ("1",):
            terms[0] += np.median(estimates)
            estimates -= np.median(estimates)
        freedom = len(self._rows) - seen.sum() - varying.sum()
        sigma = np.linalg.norm(self._left @ np.append(-terms, 1)) / np.sqrt(freedom) if freedom > 0 else 0
        known = layout.regression.size is not None
        unit = np.hypot(np.median(np.abs(estimates)), (1 if known else sigma) / np.median(self.norms[seen]))
        unit = float(unit or layout.population.scale)
        return Start(terms, layout.population.guess(unit) | ({} if known else {"sigma": float(sigma or unit)}), unit)

    def _own(self, levels: np.ndarray, spreads: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each level's residual along its own column, and the prior's sd along it, both over sigma."""
        residuals = self.between[levels, -1] - terms @ self.between[levels, :-1].T
        return residuals / spreads[:, 1:], self.norms[levels] * spreads[:, :1] / spreads[:, 1:]

    def update(
        self, levels: np.ndarray, spreads: np.ndarray, terms: np.ndarray, rng: np.random.Generator | None = None
    ) -> Update:
        (residuals, ratio), sigma, within = self._own(levels, spreads, terms), spreads[:, 1:], self.within[levels]
        squares = ((within[..., -1] - np.tensordot(terms, within[..., :-1], (1, 2))) ** 2).sum(axis=-1)
        ceiling = self._constants[levels] - self.counts[levels] * np.log(sigma) - squares / (2 * sigma**2)
        variance = 1 / (1 + ratio**2)
        mean, log_marginal = residuals * ratio * variance, ceiling + (np.log(variance) - residuals**2 * variance) / 2
        drawn = mean if rng is None else rng.normal(mean, np.sqrt(variance))
        return Update(log_marginal, ceiling, drawn, variance, mean**2 + variance)

    def tails(self, levels: np.ndarray, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        residuals, ratio = self._own(levels, spreads, terms)
        return special.ndtr(np.multiply.outer([1, -1], residuals / np.hypot(1, ratio)))

    def graph_inputs(self) -> dict[str, np.ndarray]:
        pooled = np.linalg.qr(self._left, mode="r")
        return {"norms": self.norms, "between": self.between, "within": pooled, "counts": self.counts}


class CountLevels:
    def __init__(self, normal: QuadratureIntegrator) -> None:
        self.layout, self._parameters, self.depth = normal.layout, normal.parameters, USUAL_DEPTH
        rows = self.layout.rows
        moved = rows.own[:, 0] != 0
        others = rows.size - rows.events if rows.family == "binomial" else rows.size
        self.bounded = rows.level_sums(rows.events * moved) * rows.level_sums(others * moved) > 0
        self.cost = 4 * len(rows) + rows.levels

    @cached_property
    def _middle(self) -> tuple[Start, Levels]:
        """From a normal population under the default priors, so that draws mean the same under other priors."""
        defaults = CorrelatedNormal(self.layout.regression.factors, 1.0, {}).sampled
        sampled = {name: defaults.get(name, Exponential(1)) for name in self._parameters.sampled}
        parameters = replace(self._parameters, sampled=sampled)
        with np.errstate(all="ignore"):
            middle, coordinates, _ = mode.middle(self.layout, parameters)
            levels = self.layout.levels.started_at(middle.eta, middle.root, middle.found)
        values = parameters.constrain(coordinates[None])
        return Start(middle.terms, {name: float(values[name][0]) for name in sampled}, 1.0), levels

    @property
    def start(self) -> Start:
        return self._middle[0]

    def update(
        self, levels: np.ndarray, spreads: np.ndarray, terms: np.ndarray, rng: np.random.Generator | None = None
    ) -> Update:
        asked, (roots, shapes) = self._middle[1].subset(levels), self.layout.given(spreads)
        found = asked.integrate(asked.rows.predictors(terms), roots, shapes, self.depth, rng)
        # When it draws, the kernel leaves out the part that is the same under every prior.
        log_marginal = found.log_likelihood + (0 if rng is None else asked.rows.shape_terms(shapes))
        mean, second = found.means[..., 0], found.second_moments[..., 0, 0]
        return Update(log_marginal, np.zeros_like(mean), mean, second - mean**2, second)

    def tails(self, levels: np.ndarray, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Of the total for an intercept, and by a normal approximation for a slope."""
        found = self.update(levels, spreads, terms)
        if self.layout.regression.largest.effects != ("1",):
            distance = np.where(found.variance < 1, found.mean / np.sqrt(1 - found.variance), 0)
            return special.ndtr(np.multiply.outer([1, -1], distance))
        rows = self.layout.rows.of_levels(levels)
        return np.array(
            tails.total_tails(rows, rows.predictors(terms), *self.layout.given(spreads), found.mean[..., None])
        )

    def graph_inputs(self) -> dict[str, np.ndarray]:
        rows, levels = self.layout.rows, self._middle[1]
        inputs = {"rule": np.array(levels.rule(self.depth)), "rows": levels.row_table, "levels": levels.level_table}
        inputs |= {"offset": rows.offset, "columns": rows.columns.T}
        if self.layout.has_dispersion:
            inputs |= {"counts": rows.distinct_counts, "count_repeats": rows.counts.sum(axis=0)}
        return inputs
