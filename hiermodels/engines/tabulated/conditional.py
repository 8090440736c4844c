"""Each group's effect given the hyperparameters: every mixture component is updated, and reweighted by its fit."""

from typing import NamedTuple

import numpy as np
from scipy import special

from hiermodels.data.query import Query
from hiermodels.engines.base import Conditional, Score
from hiermodels.engines.tabulated.effects import Component, Effects
from hiermodels.engines.tabulated.estimates import Update
from hiermodels.engines.tabulated.marginals import FALLING, STANDARDISED, GroupMarginals, log_add, log_shares
from hiermodels.engines.tabulated.within import WithinLevels
from hiermodels.maths import arrays
from hiermodels.maths.distributions import LEAST_VARIANCE, Distribution, Normal
from hiermodels.parameters import Points

# Wide normals of little weight still add to a variance, so more are kept than for a likelihood.
DEPTH = 20.0
TAIL_PRECISION = 1e-4


class _Component(NamedTuple):
    """One normal of the population after the data: its posterior weight, its prior sd over tau, and its update."""

    weight: np.ndarray
    factor: float
    update: Update


class TabulatedConditional(Conditional):
    """Queries pick levels of ``factor``, and ``to_query`` takes the standardised coefficients to those they weigh."""

    def __init__(
        self, groups: GroupMarginals, factor: str, to_query: np.ndarray, within: WithinLevels | None = None
    ) -> None:
        self.groups, self.factor, self.to_query, self.within = groups, factor, to_query, within
        self.likelihood, self.shape, self.has_ties = groups.likelihood, groups.shape, groups.shape.spike is not None

    def _centres(self, points: Points, query: Query) -> np.ndarray:
        """The rows without any group's own deviation."""
        centres = points[STANDARDISED] @ self.to_query.T @ query.coefficients.T
        return centres if query.offset is None else centres + query.offset

    def _on_spike(self, points: Points, query: Query, spike: float) -> np.ndarray:
        """The rows if their groups' effects are on the spike."""
        levels, weights = query.picks[self.factor]
        seen = levels < len(self.groups)
        # An unseen group has the row's own covariates, even if the row is a distance from some centre.
        own = np.column_stack([np.ones(len(query)), query.coefficients[:, 1:]])
        own[seen] = self.groups.design_matrix[levels[seen]]
        # The coefficients cancel before they are multiplied out, so that a group on the spike is exactly on it.
        rest = self._centres(points, Query(query.coefficients - weights * own, offset=query.offset))
        return rest + weights[:, 0] * spike

    def _posterior(self, points: Points, levels: np.ndarray) -> tuple[np.ndarray, list[_Component]]:
        """The posterior weight of the spike, and the normals, for groups with data."""
        (log_null, log_slab), (centres, tau) = log_shares(points), self.groups.location(points, levels)
        total = log_null = log_null + self.groups.at_spike(levels)
        terms = []
        for log_weight, factor, log_wider in self.shape.ladder:
            update = self.likelihood.update(levels, centres, factor * tau)
            term = log_slab + log_weight + update.log_marginal
            terms.append((term, factor, update))
            total = log_add(total, term)
            if log_wider == -np.inf:
                break
            falling = update.mean**2 + update.sd**2 < FALLING
            highest = np.where(falling, update.log_marginal, self.likelihood.ceiling[levels])
            if not (log_wider + highest > total - DEPTH).any():
                break
        components = [_Component(np.exp(term - total), factor, update) for term, factor, update in terms]
        return np.exp(log_null - total), components

    def _prior(self, points: Points, count: int) -> tuple[np.ndarray, list[_Component]]:
        """The same for groups with no data."""
        zeros, components = np.zeros((len(points["tau"]), count)), []
        for log_weight, factor, log_wider in self.shape.ladder:
            weight = points["slab share"][:, None] * np.exp(log_weight) + zeros
            components.append(_Component(weight, factor, Update(zeros, zeros, zeros + 1)))
            if log_wider + 2 * np.log(factor) < -DEPTH:
                break
        return points["null share"][:, None] + zeros, components

    def marginal(self, points: Points, query: Query) -> Distribution:
        centres = self._centres(points, query)
        if not query.picks or (not points["tau"].any() and self.shape.spike is None):
            return Normal.from_moments(centres, 0 * centres)
        levels, weights = query.picks[self.factor]
        seen, scale = levels < len(self.groups), points["tau"][:, None] * weights[:, 0]
        kinds = [(seen, self._posterior(points, np.where(seen, levels, 0)))] if seen.any() else []
        kinds += [] if seen.all() else [(~seen, self._prior(points, len(query)))]
        parts, null_weight = [], np.zeros(centres.shape)
        for is_kind, (on_spike, components) in kinds:
            null_weight += on_spike * is_kind
            for weight, factor, update in components:
                prior_sd = factor * scale
                sd = np.copysign(np.maximum(np.abs(prior_sd * update.sd), np.sqrt(LEAST_VARIANCE)), prior_sd)
                parts.append(Component(weight * is_kind, centres + prior_sd * update.mean, sd, update.form))
        if self.shape.spike is not None:
            parts.append(Component(null_weight, self._on_spike(points, query, self.shape.spike), 0 * null_weight))
        return Effects(parts)

    def probability(self, points: Points, query: Query, cut: float, below: bool) -> np.ndarray:
        effects = self.marginal(points, query)
        if not isinstance(effects, Effects):
            return 1.0 * (effects.a < cut if below else effects.a > cut)
        return effects.below(np.array(cut), strictly=True) if below else 1 - effects.link_cdf(np.array(cut))

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        centres = self._centres(points, query)
        if not query.picks:
            return centres
        levels, position = np.unique(query.picks[self.factor].levels, return_inverse=True)
        seen = levels < len(self.groups)
        pieces = self._draw_seen(points, levels[seen], rng), self._draw_unseen(points, int((~seen).sum()), rng)
        deviation, on_spike = (np.hstack(both)[:, position] for both in zip(*pieces, strict=True))
        values = centres + query.picks[self.factor].weights[:, 0] * deviation
        if self.shape.spike is None:
            return values
        return np.where(on_spike, self._on_spike(points, query, self.shape.spike), values)

    def _draw_seen(self, points: Points, levels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Distances from the centre, and whether each effect is on the spike instead."""
        (centres, tau), spikes = self.groups.location(points, levels), int(self.shape.spike is not None)
        chosen = np.zeros(centres.shape, int)
        if spikes + len(self.shape.ladder) > 1:
            # Each component in turn takes over, with its share of the sum so far.
            for i, (term, total) in enumerate(self.groups.log_terms(points, levels)):
                with np.errstate(invalid="ignore"):
                    chosen[rng.random(centres.shape) < np.exp(term - total)] = i - spikes
        point, group = in_slab = np.nonzero(chosen >= 0)
        factors, deviation = self.shape.ladder[chosen[in_slab], 1], np.zeros(centres.shape)
        scores = self.likelihood.draw(levels[group], centres[in_slab], factors * tau[point, 0], rng)
        deviation[in_slab] = factors * points["tau"][point] * scores
        return deviation, chosen < 0

    def _draw_unseen(self, points: Points, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        size, (log_weights, factors, _) = (len(points["tau"]), count), self.shape.ladder.T
        spread = rng.choice(factors, size, p=special.softmax(log_weights)) * points["tau"][:, None]
        return spread * rng.standard_normal(size), rng.random(size) < points["null share"][:, None]

    def distinct(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        # Levels with the same estimate can differ in their residuals, and so in their scores.
        if not query.picks or self.within is not None:
            return super().distinct(query)
        levels, weights = query.picks[self.factor]
        kind = np.append(self.groups.distinct()[1], -1)[np.minimum(levels, len(self.groups))]
        return arrays.distinct_rows([kind, weights, *query.centre().arrays()])

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        """The share of its prior variance that the effect keeps, averaged over the mixture components.

        For an estimate in a normal population this is se² / (se² + tau²). The spike counts as all population.
        """
        on_spike, components = self._posterior(points, groups.picks[self.factor].levels)
        return np.clip(on_spike + sum(own.weight * own.update.sd**2 for own in components), 0, 1)

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        total = self.groups.log_marginal(points, levels)
        return total if self.within is None else total + self.within.level_log_likelihood(points, levels)

    def _tails(self, points: Points, levels: np.ndarray) -> np.ndarray:
        """The predictive probabilities, on a first axis, of data at least as low and at least as high."""
        centres, tau = self.groups.location(points, levels)
        tails, live = np.zeros((2, *centres.shape)), np.arange(len(levels))
        for log_weight, factor, log_wider in self.shape.ladder:
            tails[..., live] += np.exp(log_weight) * self.likelihood.tails(levels[live], centres[:, live], factor * tau)
            live = live[np.exp(log_wider) > TAIL_PRECISION * tails[..., live].min(axis=(0, 1))]
            if not len(live):
                break
        if self.shape.spike is None:
            return tails
        at_null = self.likelihood.tails(levels, np.full((1, len(levels)), self.shape.spike), np.zeros(1))
        return points["slab share"][:, None] * tails + points["null share"][:, None] * at_null

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """Nothing is integrated out of a point, so it makes no difference whether the groups were included."""
        levels = groups.picks[self.factor].levels
        log_predictive, (lower, upper) = self.group_log_likelihood(points, levels), self._tails(points, levels)
        if whole:
            lower, upper = np.full_like(lower, np.nan), np.minimum(2 * np.minimum(lower, upper), 1)
        # With one row a group, the centre is mu, whatever the group's covariates.
        centre = points[STANDARDISED][:, :1] if self.within is None else self._centres(points, groups)
        return Score(log_predictive, log_predictive, lower, upper, centre + np.zeros(lower.shape))
