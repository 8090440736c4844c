"""Effects and leave-one-out scores, given the variance parameters."""

from math import pi
from typing import NamedTuple

import numpy as np
from scipy import special

from hiermodels.data.query import GROUP, Query
from hiermodels.engines.base import Conditional, Score
from hiermodels.engines.closed_form.marginal import ClosedForm
from hiermodels.engines.statistics import Statistics, Stats, shared_levels
from hiermodels.maths import matrices
from hiermodels.maths.distributions import Normal, normal_chance
from hiermodels.parameters import Points


class _Blend(NamedTuple):
    """Given its centre, a group's effects have mean estimate + ``shrink`` · (centre − estimate), and ``covariance``."""

    shrink: np.ndarray
    covariance: np.ndarray


class NormalConditional(Conditional):
    def __init__(self, integrator: ClosedForm, statistics: Statistics) -> None:
        self.integrator, self.statistics, self.shape = integrator, statistics, integrator.shape
        self.effects = len(self.shape.effects)

    def _stats(self, query: Query) -> Stats:
        return self.statistics.at(self.statistics.levels(query))

    def _weights(self, query: Query) -> np.ndarray:
        return query.picks[GROUP].weights if query.picks else np.zeros((len(query), self.effects))

    def _blend(self, points: Points, stats: Stats) -> _Blend:
        variance = points["sigma"][:, None] ** 2
        gram, gram_determinant = self.shape.gram(stats)
        flipped = matrices.adjugate(gram)
        if not self.integrator.pooling.has_centre:
            return _Blend(0 * gram * variance, flipped * variance / gram_determinant)
        spread, spread_determinant = self.shape.relative_spread(points)
        determinant, shrink = self.shape.determinant(points, stats), matrices.identity_like(gram)
        if len(gram) > 1:
            shrink = shrink + matrices.product(flipped, matrices.adjugate(spread))
            spread = spread + spread_determinant * flipped
        return _Blend(shrink / determinant, spread * variance / determinant)

    def _centres(self, points: Points, design: np.ndarray) -> np.ndarray:
        return points["means"].reshape(len(points["means"]), self.effects, -1).transpose(1, 0, 2) @ design.T

    def _centre_covariance(self, points: Points, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The covariance, due to the coefficients, between the centres at two designs."""
        effects, width = self.effects, left.shape[1]
        if "means_covariance" not in points:
            return np.zeros((effects, effects, 1, 1))
        blocks = points["means_covariance"].reshape(-1, effects, width, effects, width).transpose(1, 3, 0, 2, 4)
        pairs = (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)
        if (pairs == pairs[0]).all():
            pairs = pairs[:1]
        return blocks.reshape(effects, effects, -1, width**2) @ pairs.T

    def _moments(self, points: Points, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """The row is ``loading`` · (its group's centre), plus ``rest`` · (the coefficients), plus its own noise."""
        stats, row_weights = self._stats(query), self._weights(query)
        weights, estimate, design = row_weights.T[:, None], stats["estimate"].T[:, None], stats["design"]
        shrink, covariance = self._blend(points, stats)
        loading = matrices.apply(shrink.swapaxes(0, 1), weights)
        rest = query.coefficients.reshape(len(query), self.effects, -1)
        # Two forms of one sum. Nothing cancels in the first as tau → ∞, nor in the second, for deviations, as tau → 0.
        if query.natural:
            rest, mean = rest - row_weights[:, :, None] * design[:, None], (weights * estimate).sum(axis=0)
        else:
            loading, mean = loading - weights, 0
        mean = mean + (loading * (self._centres(points, design) - estimate)).sum(axis=0)
        variance = matrices.quadratic(covariance, weights)
        variance = variance + matrices.quadratic(self._centre_covariance(points, design, design), loading)
        if not rest.any():
            return mean, variance
        for e in range(self.effects):
            variance = variance + 2 * (loading * self._centre_covariance(points, design, rest[:, e])[:, e]).sum(axis=0)
            for f in range(self.effects):
                variance = variance + self._centre_covariance(points, rest[:, e], rest[:, f])[e, f]
        return mean + points["means"] @ rest.reshape(len(query), -1).T, variance

    def marginal(self, points: Points, query: Query) -> Normal:
        return Normal.from_moments(*self._moments(points, query))

    def probability(self, points: Points, query: Query, cut: float, below: bool) -> np.ndarray:
        return normal_chance(*self._moments(points, query), cut, below)

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        values = points["means"] @ query.coefficients.T
        if not query.picks:
            return values
        levels, weights = query.picks[GROUP]
        first, positions = shared_levels(levels)
        stats = self.statistics.at(levels[first])
        (shrink, covariance), centres = self._blend(points, stats), self._centres(points, stats["design"])
        deviations = matrices.apply(matrices.identity_like(shrink) - shrink, stats["estimate"].T[:, None] - centres)
        deviations += matrices.normal_noise(covariance, rng, centres.shape[1:])
        for deviation, weight in zip(deviations, weights.T, strict=True):
            if weight.any():
                values += deviation[:, positions] * weight
        return values

    def distinct(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        return self.statistics.distinct_rows(query)

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        """The share of the population's variance that a group's own data leave."""
        if not self.integrator.pooling.has_centre:
            return np.zeros((len(points["sigma"]), len(groups)))
        weights = self._weights(groups)[0][:, None, None]
        before = matrices.quadratic(self.shape.relative_spread(points)[0], weights) * points["sigma"][:, None] ** 2
        after = matrices.quadratic(self._blend(points, self._stats(groups)).covariance, weights)
        return np.where(before > 0, np.clip(after / before, 0, 1), 1)

    def _misfit(self, points: Points, stats: Stats) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each estimate's distance from its centre, its precision, and the rest of the group's log likelihood."""
        precision, log_determinant = self.integrator.precision(points, stats)
        variance = points["sigma"][:, None] ** 2
        rest = stats["rows"] * np.log(2 * pi * variance) + stats["within"] / variance + log_determinant
        residual = stats["estimate"].T[:, None] - self._centres(points, stats["design"])
        return residual, precision, self.shape.row_constant(stats) - rest / 2

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        residual, precision, rest = self._misfit(points, self.statistics.at(levels))
        return rest - matrices.quadratic(precision, residual) / 2

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """The coefficients' uncertainty adds to a left-out group's variance, and takes from an included one's."""
        stats, weights = self._stats(groups), self._weights(groups)[0]
        residual, precision, rest = self._misfit(points, stats)
        design, sign = stats["design"], -1 if included else 1
        leverage = matrices.product(precision, self._centre_covariance(points, design, design))
        factor = matrices.identity_like(leverage) + sign * leverage
        inverse, determinant = matrices.inverse(factor)
        pull = matrices.apply(matrices.product(inverse, precision), residual)
        distance = (residual * pull).sum(axis=0)
        predictive = rest - (distance + sign * np.log(np.where(determinant > 1e-9, determinant, np.nan))) / 2
        expected = rest - (matrices.quadratic(precision, residual) + np.trace(leverage)) / 2
        at_mean = np.eye(1, design.shape[1])
        centres = self._centres(points, at_mean)
        if included:
            moved = self._centre_covariance(points, at_mean.repeat(len(design), 0), design)
            centres = centres - matrices.apply(moved, pull)
            residual = matrices.apply(inverse.swapaxes(0, 1), residual)
        centre, rank = np.tensordot(weights, centres, 1), self.shape.rank(stats)
        if whole:
            upper = special.chdtrc(rank, distance)
            return Score(predictive, expected, np.full_like(upper, np.nan), upper, centre)
        covariance = matrices.inverse(matrices.product(factor if included else inverse, precision))[0]
        z = np.tensordot(weights, residual, 1) / np.sqrt(matrices.quadratic(covariance, weights[:, None, None]))
        z = np.where(rank == self.effects, z, np.nan)
        return Score(predictive, expected, special.ndtr(z), special.ndtr(-z), centre)
