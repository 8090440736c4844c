"""Each group's effect given the hyperparameters: every part of the population is updated, and reweighted by its fit."""

from typing import NamedTuple

import numpy as np
from scipy import special

from hiermodels.data.query import GROUP, Query
from hiermodels.engines.base import Conditional, Score
from hiermodels.engines.tabulated import terms
from hiermodels.engines.tabulated.effects import Effects, Part
from hiermodels.engines.tabulated.estimates import GroupLikelihood, Update, distinct
from hiermodels.maths import arrays
from hiermodels.maths.distributions import LEAST_VARIANCE, Distribution, Normal
from hiermodels.parameters import Points
from hiermodels.populations.shapes import Shape

# Wide normals of little weight still add to a variance, so more are kept than for a likelihood.
DEPTH = 20.0
TAIL_PRECISION = 1e-4


class _Rows(NamedTuple):
    """A query's rows as ``rest`` + ``weight`` × theta, where theta is the level's effect and has its own ``centre``."""

    levels: np.ndarray
    weight: np.ndarray
    centre: np.ndarray
    rest: np.ndarray
    base: np.ndarray


class _Fitted(NamedTuple):
    """One normal of the population after the data: its posterior weight, its prior sd, and its update."""

    weight: np.ndarray
    spread: np.ndarray
    update: Update


class TabulatedConditional(Conditional):
    def __init__(self, likelihood: GroupLikelihood, design_matrix: np.ndarray, shape: Shape) -> None:
        self.likelihood, self.design_matrix, self.shape = likelihood, design_matrix, shape
        self.has_ties = shape.spike is not None

    def _centres(self, points: Points, levels: np.ndarray) -> np.ndarray:
        return points["means"] @ self.design_matrix[levels].T

    @staticmethod
    def _base(points: Points, query: Query) -> np.ndarray:
        return points["means"] @ query.coefficients.T + (0 if query.offset is None else query.offset)

    def _rows(self, points: Points, query: Query) -> _Rows:
        levels, weights = query.picks[GROUP]
        seen = levels < len(self.likelihood)
        # An unseen group has the row's own covariates, even if the row is a distance from some centre.
        own = np.column_stack([np.ones(len(query)), query.coefficients[:, 1:]])
        own[seen] = self.design_matrix[levels[seen]]
        # The coefficients cancel before they are multiplied out, so that a group on the spike is exactly on it.
        rest = self._base(points, Query(query.coefficients - weights * own, offset=query.offset))
        return _Rows(levels, weights[:, 0], points["means"] @ own.T, rest, self._base(points, query))

    def _fit(self, points: Points, levels: np.ndarray | None, centres: np.ndarray) -> tuple[np.ndarray, list[_Fitted]]:
        """The posterior weight of the spike, and the normals. With no ``levels``, for groups that have no data."""
        log_null, log_slab = terms.log_shares(points)
        zeros, found = np.zeros(centres.shape), []
        log_null = log_null + zeros
        if levels is not None and self.shape.spike is not None:
            log_null += self.likelihood.log_likelihood(levels, np.full(len(levels), self.shape.spike))
        total = log_null
        for log_weight, factor, log_wider in self.shape.ladder:
            spread = factor * points["tau"][:, None]
            if levels is None:
                update = Update(zeros, zeros, zeros + 1)
            else:
                update = self.likelihood.update(levels, centres, spread)
            found.append(_Fitted(log_slab + log_weight + update.log_marginal, spread, update))
            total = terms.log_add(total, found[-1].weight)
            if levels is None:
                if log_wider + 2 * np.log(factor) < -DEPTH:
                    break
            elif not (log_wider + self.likelihood.ceiling[levels] > total - DEPTH).any():
                break
        return np.exp(log_null - total), [part._replace(weight=np.exp(part.weight - total)) for part in found]

    def marginal(self, points: Points, query: Query) -> Distribution:
        if not query.picks or (not points["tau"].any() and self.shape.spike is None):
            base = self._base(points, query)
            return Normal.from_moments(base, 0 * base)
        rows = self._rows(points, query)
        seen, parts, null_weight = rows.levels < len(self.likelihood), [], np.zeros(rows.base.shape)
        for kind, levels in ((seen, np.where(seen, rows.levels, 0)), (~seen, None)):
            if kind.any():
                on_spike, normals = self._fit(points, levels, rows.centre)
                null_weight += on_spike * kind
                for weight, spread, update in normals:
                    stretch = rows.weight * spread
                    sd = np.copysign(np.maximum(np.abs(stretch * update.sd), np.sqrt(LEAST_VARIANCE)), stretch)
                    parts.append(Part(weight * kind, rows.base + stretch * update.mean, sd, update.form))
        if self.shape.spike is not None:
            parts.append(Part(null_weight, rows.rest + rows.weight * self.shape.spike, 0 * null_weight))
        return Effects(parts)

    def probability(self, points: Points, query: Query, cut: float, below: bool) -> np.ndarray:
        effects = self.marginal(points, query)
        if not isinstance(effects, Effects):
            return 1.0 * (effects.a < cut if below else effects.a > cut)
        return effects.below(np.array(cut), strictly=True) if below else 1 - effects.link_cdf(np.array(cut))

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        if not query.picks:
            return self._base(points, query)
        rows = self._rows(points, query)
        levels, position = np.unique(rows.levels, return_inverse=True)
        seen = levels < len(self.likelihood)
        pieces = self._draw_seen(points, levels[seen], rng), self._draw_unseen(points, int((~seen).sum()), rng)
        deviation, on_spike = (np.hstack(both)[:, position] for both in zip(*pieces, strict=True))
        values = rows.base + rows.weight * deviation
        if self.shape.spike is None:
            return values
        return np.where(on_spike, rows.rest + rows.weight * self.shape.spike, values)

    def _draw_seen(self, points: Points, levels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Distances from the centre, and whether each effect is on the spike instead."""
        centres, spikes = self._centres(points, levels), int(self.shape.spike is not None)
        chosen = np.zeros(centres.shape, int)
        if spikes + len(self.shape.ladder) > 1:
            # Each part in turn takes over, with its share of the sum so far.
            for i, (term, total) in enumerate(terms.log_terms(self.likelihood, self.shape, points, levels, centres)):
                with np.errstate(invalid="ignore"):
                    chosen[rng.random(centres.shape) < np.exp(term - total)] = i - spikes
        point, group = in_slab = np.nonzero(chosen >= 0)
        spread = self.shape.ladder[chosen[in_slab], 1] * points["tau"][point]
        deviation = np.zeros(centres.shape)
        deviation[in_slab] = spread * self.likelihood.draw(levels[group], centres[in_slab], spread, rng)
        return deviation, chosen < 0

    def _draw_unseen(self, points: Points, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        size, (log_weights, factors, _) = (len(points["tau"]), count), self.shape.ladder.T
        spread = rng.choice(factors, size, p=special.softmax(log_weights)) * points["tau"][:, None]
        return spread * rng.standard_normal(size), rng.random(size) < points["null share"][:, None]

    def distinct(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        if not query.picks:
            return super().distinct(query)
        levels, weights = query.picks[GROUP]
        kinds = np.append(distinct(self.likelihood, self.design_matrix)[1], -1)
        kind = kinds[np.minimum(levels, len(self.likelihood))]
        return arrays.distinct_rows([kind, weights, *query.centre().arrays()])

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        """The share of its prior variance that the effect keeps, averaged over the parts of the population.

        For an estimate in a normal population this is se² / (se² + tau²). The spike counts as all population.
        """
        levels = groups.picks[GROUP].levels
        on_spike, normals = self._fit(points, levels, self._centres(points, levels))
        return np.clip(on_spike + sum(part.weight * part.update.sd**2 for part in normals), 0, 1)

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        return terms.log_marginal(self.likelihood, self.shape, points, levels, self._centres(points, levels))

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """Nothing is integrated out of a point, so it makes no difference whether the groups were included."""
        levels = groups.picks[GROUP].levels
        centres, log_predictive = self._centres(points, levels), self.group_log_likelihood(points, levels)
        tails = np.zeros((2, *centres.shape))
        for log_weight, factor, log_wider in self.shape.ladder:
            tails += np.exp(log_weight) * self.likelihood.tails(levels, centres, factor * points["tau"][:, None])
            if np.exp(log_wider) <= TAIL_PRECISION * tails.min(initial=1):
                break
        if self.shape.spike is not None:
            at_null = self.likelihood.tails(levels, np.full((1, len(levels)), self.shape.spike), np.zeros(1))
            tails = points["slab share"][:, None] * tails + points["null share"][:, None] * at_null
        lower, upper = tails
        if whole:
            lower, upper = np.full(centres.shape, np.nan), np.minimum(2 * tails.min(axis=0), 1)
        return Score(log_predictive, log_predictive, lower, upper, points["means"][:, :1] + 0 * centres)
