"""The effects under a Student-t population, given a point: each normal of the mixture, weighted by its fit."""

from collections.abc import Callable

import numpy as np
from scipy import special

from hiermodels.data.query import Query
from hiermodels.engines.base import Conditional, Score
from hiermodels.engines.general.layout import TERMS
from hiermodels.engines.heavy_tailed.integrator import HeavyTailedIntegrator
from hiermodels.engines.heavy_tailed.levels import NormalLevels
from hiermodels.engines.tabulated.conditional import DEPTH, TAIL_PRECISION
from hiermodels.engines.tabulated.effects import Effects, Part
from hiermodels.maths import arrays
from hiermodels.maths.distributions import LEAST_VARIANCE, Distribution, Normal
from hiermodels.parameters import Points, take


class HeavyTailedConditional(Conditional):
    def __init__(self, integrator: HeavyTailedIntegrator) -> None:
        self.integrator, self.layout, self.levels = integrator, integrator.layout, integrator.levels
        self.has_marginals = isinstance(self.levels, NormalLevels)
        self._factor, self._count = integrator.factor.name, len(integrator.factor.labels)
        self._tau = self.integrator.population.spreads[0]

    def mean_centre(self, points: Points, centre: Query) -> np.ndarray:
        return self.layout.centre(points, centre)[:, 0]

    def _pieces(self, points: Points, levels: np.ndarray) -> list[Points]:
        cost = 1 + self.levels.cost * len(levels) // self._count
        return [take(points, some) for some in arrays.chunks(len(points[TERMS]), cost)]

    def _in_pieces(
        self, function: Callable[[Points, np.ndarray], np.ndarray], points: Points, levels: np.ndarray
    ) -> np.ndarray:
        parts = arrays.threaded(lambda some: function(some, levels), self._pieces(points, levels))
        return np.concatenate(list(parts), axis=-2)

    def marginal(self, points: Points, query: Query) -> Distribution:
        centre = self.layout.centre(points, query)
        if not query.picks or not points[self._tau].any():
            return Normal.from_moments(centre, 0 * centre)
        levels, weights = query.picks[self._factor]
        seen, stretch = np.flatnonzero(levels < self._count), points[self._tau][:, None] * weights[:, 0]
        rungs, total = list(self.integrator.rungs(points, levels[seen], depth=DEPTH)), np.zeros(centre.shape)
        for rung in rungs:
            total[:, seen[rung.open]] = rung.total
        parts = []
        for index, (log_weight, factor, log_wider) in enumerate(self.integrator.shape.ladder):
            weight = np.zeros(centre.shape) + np.exp(log_weight) * (levels >= self._count)
            mean, variance = np.zeros(centre.shape), np.ones(centre.shape)
            if index < len(rungs):
                own, update = seen[rungs[index].open], rungs[index].update
                weight[:, own] = np.exp(rungs[index].term - total[:, own])
                mean[:, own], variance[:, own] = update.mean, update.variance
            elif len(seen) == len(levels) or log_wider + 2 * np.log(factor) < -DEPTH:
                break
            sd = np.sqrt(np.maximum((factor * stretch) ** 2 * variance, LEAST_VARIANCE))
            parts.append(Part(weight, centre + factor * stretch * mean, sd))
        return Effects(parts)

    def _draw_seen(self, points: Points, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Effects over tau. Each normal in turn takes over, with its share of the sum so far."""
        drawn = np.zeros((len(points[TERMS]), len(levels)))
        for rung in self.integrator.rungs(points, levels, rng):
            takes_over = rng.random(rung.term.shape) < np.exp(rung.term - rung.total)
            drawn[:, rung.open] = np.where(takes_over, rung.factor * rung.update.mean, drawn[:, rung.open])
        return drawn

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        total = self.layout.centre(points, query)
        if query.picks:
            levels, which = np.unique(query.picks[self._factor].levels, return_inverse=True)
            seen = levels[levels < self._count]
            pieces = self._pieces(points, seen)
            rngs = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=len(pieces))]
            drawn = arrays.threaded(lambda i: self._draw_seen(pieces[i], seen, rngs[i]), range(len(pieces)))
            unseen = rng.standard_t(self.integrator.shape.freedom, (len(total), len(levels) - len(seen)))
            effects = np.hstack([np.concatenate(list(drawn)), unseen]) * points[self._tau][:, None]
            total += effects[:, which] * query.picks[self._factor].weights[:, 0]
        if not query.natural or self.layout.family == "normal":
            return total
        return special.expit(total) if self.layout.family == "binomial" else np.exp(total)

    def _kept_variance(self, points: Points, levels: np.ndarray) -> np.ndarray:
        kept = np.zeros((len(points[TERMS]), len(levels)))
        for rung in self.integrator.rungs(points, levels):
            change = np.exp(rung.term - rung.total) * (rung.update.variance - kept[:, rung.open])
            kept[:, rung.open] += np.nan_to_num(change)
        return kept

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        """The share of its prior variance that the effect keeps, averaged over the normals."""
        return np.clip(self._in_pieces(self._kept_variance, points, groups.picks[self._factor].levels), 0, 1)

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        return self._in_pieces(self.integrator.by_level, points, levels)

    def _tails(self, points: Points, levels: np.ndarray) -> np.ndarray:
        tails, still = np.zeros((2, len(points[TERMS]), len(levels))), np.arange(len(levels))
        for log_weight, factor, log_wider in self.integrator.shape.ladder:
            own = self.levels.tails(levels[still], self.integrator.spreads(points, factor), points[TERMS])
            # Only a normal too wide for the arithmetic fails, and it puts half of its mass on each side.
            tails[..., still] += np.exp(log_weight) * np.nan_to_num(own, nan=0.5)
            still = still[np.exp(log_wider) > TAIL_PRECISION * tails[..., still].min(axis=(0, 1))]
            if not len(still):
                break
        return tails

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """Only the level's own effect is integrated out, so ``included`` makes no difference."""
        levels = groups.picks[self._factor].levels
        log_predictive = self.group_log_likelihood(points, levels)
        lower, upper = self._in_pieces(self._tails, points, levels)
        if whole:
            lower, upper = np.full_like(lower, np.nan), np.minimum(2 * np.minimum(lower, upper), 1)
        return Score(log_predictive, log_predictive, lower, upper, self.layout.centre(points, groups))
