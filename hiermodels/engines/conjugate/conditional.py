"""Rates given the hyperparameters."""

import numpy as np

from hiermodels.data.query import GROUP, Query
from hiermodels.engines.base import Conditional, Score
from hiermodels.engines.conjugate.marginal import NO_SPREAD, VaryingRates
from hiermodels.engines.statistics import Statistics, Stats, shared_levels
from hiermodels.maths.distributions import Distribution
from hiermodels.parameters import Points


def _mean_by_level(design: np.ndarray, first: np.ndarray | slice, positions: np.ndarray | slice) -> np.ndarray:
    """Exactly the first row, where all of a level's rows are the same."""
    if isinstance(positions, slice):
        return design
    gaps = design - design[first][positions]
    sums = np.column_stack([np.bincount(positions, column) for column in gaps.T])
    return design[first] + sums / np.bincount(positions)[:, None]


class RateConditional(Conditional):
    """A natural query is a rate. Any other is a group's distance from some centre, on the link scale."""

    def __init__(self, integrator: VaryingRates, statistics: Statistics) -> None:
        self.integrator, self.statistics, self.rates = integrator, statistics, integrator.rates

    def _stats(self, query: Query) -> Stats:
        stats = self.statistics.at(self.statistics.levels(query))
        return stats | {"design": query.coefficients} if query.natural else stats

    def _rate(self, points: Points, stats: Stats) -> Distribution:
        population = self.integrator.population(points, stats)
        return self.rates.update(population.a, population.b, stats["events"], stats["size"])

    def marginal(self, points: Points, query: Query) -> Distribution:
        if not query.picks and "tau" in points:
            points = points | {"tau": np.zeros_like(points["tau"])}
        return self._rate(points, self._stats(query))

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        kind = self.rates.distribution
        if "tau" in points and not (query.picks and points["tau"].any()):
            centre = self.integrator.centre(points, query.coefficients)
            return kind.unlink(centre) if query.natural else centre
        levels = self.statistics.levels(query)
        first, positions = shared_levels(levels)
        stats = self.statistics.at(levels[first])
        if (is_new := levels[first] >= self.statistics.count).any():
            stats["design"][is_new] = _mean_by_level(query.coefficients, first, positions)[is_new]
        rates, design = self._rate(points, stats).sample(rng)[:, positions], stats["design"][positions]
        if query.natural and np.array_equal(query.coefficients, design):
            return rates
        # At other covariates, a group keeps its distance from the centre on the link scale.
        weights = query.picks[GROUP].weights if query.picks else np.ones((len(query), 1))
        own = np.where(weights.T != 0, kind.link(rates), 0) * weights.T
        values = own + self.integrator.centre(points, query.coefficients - weights * design)
        return kind.unlink(values) if query.natural else values

    def probability(self, points: Points, query: Query, cut: float, below: bool) -> np.ndarray:
        if query.natural:
            return super().probability(points, query, cut, below)
        stats, centre = self._stats(query), self.integrator.centre
        under = self._rate(points, stats).link_cdf(cut - centre(points, query.coefficients - stats["design"]))
        gap = centre(points, query.coefficients) - cut
        return np.where(points["tau"][:, None] > 0, under if below else 1 - under, gap < 0 if below else gap > 0)

    def distinct(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        return self.statistics.distinct_rows(query)

    def rounding_sd(self, mean: np.ndarray) -> np.ndarray:
        return 2 * NO_SPREAD * self.rates.unit_variance(mean)

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        return self.integrator.shrinkage(points, self._stats(groups))

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        stats = self._stats(groups)
        population = self.integrator.population(points, stats, included)
        count = self.rates.count(population, stats["size"])
        predictive, lower = count.log_probability(stats["events"]), count.cdf(stats["events"])
        centre = points["centre"][:, None] if "centre" in points else population.link_moments()[0]
        return Score(predictive, predictive, lower, np.clip(1 - lower, 0, 1) + np.exp(predictive), centre)

    def mean_centre(self, points: Points, centre: Query) -> np.ndarray:
        if "centre" in points:
            return points["centre"]
        return self.integrator.integrated_parameter("mu", points).link_moments()[0][:, 0]

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        return self.integrator.group_log_likelihood(points, self.statistics.at(levels))
