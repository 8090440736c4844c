"""The effects and the scores of a model with normal outcomes, given the variance parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hiermodels.data.query import Pick, Query
from hiermodels.engines.base import Conditional, Score
from hiermodels.engines.gaussian import leave_out
from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.integrator import COEFFICIENTS, SCALE, SHARED, GaussianIntegrator
from hiermodels.engines.gaussian.posterior import SharedPosterior
from hiermodels.engines.gaussian.products import Spreads
from hiermodels.engines.gaussian.queries import StandardQuery
from hiermodels.engines.gaussian.sampled import PartlySampled
from hiermodels.maths import arrays
from hiermodels.maths.distributions import Normal, normal_chance
from hiermodels.parameters import Points, take

# A level's score has a limit as its spread goes to zero, which is reached by this many standard units.
LEAST_SCORED_SPREAD = 1e-5
# However many rows a query has, so many points are taken together.
FEWEST_POINTS = 8


class _AtPoints(NamedTuple):
    """What some points say: the spreads, the shared unknowns' mean, and unless those are drawn, their posterior."""

    spreads: Spreads
    shared: np.ndarray
    posterior: SharedPosterior | None


class GaussianConditional(Conditional):
    """``classic_draws`` chooses how random numbers become effects; see ``StandardQuery.draw``."""

    coupled = True
    classic_draws = False

    def __init__(self, integrator: GaussianIntegrator) -> None:
        self.integrator, self.products = integrator, integrator.products
        self.has_marginals = not integrator.structure.sampled

    def _structure(self, points: Points) -> BlockStructure:
        return self.integrator.structure if SHARED in points else self.integrator.solver_at(points).structure

    def _given(self, points: Points, cost: int) -> Iterator[tuple[slice, _AtPoints]]:
        """In runs of points, for work of ``cost`` values a point."""
        if SHARED not in points and (self.coupled or SCALE not in points):
            cost = max(cost, self.integrator.solver_at(points).cost)
        for part in arrays.chunks(len(points["free"]), cost):
            own = take(points, part)
            if SHARED in points:
                yield part, _AtPoints(self.integrator.spreads(own), own[SHARED].T, None)
            else:
                posterior = self.integrator.posterior(own)
                yield part, _AtPoints(self.integrator.spreads(own), posterior.shared(), posterior)

    def _standard(self, query: Query) -> StandardQuery:
        return StandardQuery(self.products, query)

    def _pieces(self, query: Query, cost: int) -> list[tuple[slice, StandardQuery]]:
        """In runs of rows, for work of ``cost`` values a row."""
        return [(rows, self._standard(query[rows])) for rows in arrays.chunks(len(query), cost)]

    def _moments(self, points: Points, query: Query) -> np.ndarray:
        is_of_coefficients = self.coupled and SCALE in points and COEFFICIENTS not in points
        if is_of_coefficients and (whole := self._standard(query)).own is None and not whole.seen:
            spreads = self.integrator.spreads(points)
            return whole.of_coefficients(spreads, *self.integrator.coefficient_moments(points))
        found, width = np.empty((2, len(points["free"]), len(query))), self._structure(points).width
        pieces = self._pieces(query, max(width, FEWEST_POINTS * self.products.largest.size**2))
        for part, given in self._given(points, min(len(query) * width // 2, arrays.CHUNK_VALUES // FEWEST_POINTS)):
            for rows, piece in pieces:
                mean, variance = piece.moments(*given)
                found[0, part, rows], found[1, part, rows] = mean.T, variance.T
        return found

    def marginal(self, points: Points, query: Query) -> Normal:
        return Normal.from_moments(*self._moments(points, query))

    def probability(self, points: Points, query: Query, cut: float, below: bool) -> np.ndarray:
        mean, variance = self._moments(points, query)
        return normal_chance(mean, variance, cut, below)

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        points, rows = self.integrator.draw_integrated(points, rng), self._standard(query)
        found = np.empty((len(points["free"]), len(query)))
        for part, (spreads, shared, _) in self._given(points, len(query)):
            found[part] = rows.draw(spreads, shared, rng, self.classic_draws).T
        return found

    # Groups

    def _deviation_moments(self, points: Points, picks: dict[str, Pick]) -> np.ndarray:
        ((name, pick),) = picks.items()
        query = Query(np.zeros((len(pick.levels), len(self.products.basis))), picks)
        sampled = [term.name for term in self._structure(points).sampled]
        if isinstance(self.integrator, PartlySampled) and name in sampled:
            return self.integrator.sampled_moments(points, query)
        return self._moments(points, query)

    def _prior_variance(self, points: Points, groups: Query) -> np.ndarray:
        ((name, pick),) = groups.picks.items()
        covariance = self.integrator.population.covariances(points)[name]
        return (covariance @ pick.weights[0] @ pick.weights[0])[:, None]

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        """An effect's conditional variance, given the coefficients, divided by its population's.

        For the largest factor it is also given the other factors' effects, so that it is 1 / (1 + n tau² / sigma²).
        """
        if self.products.largest.name in groups.picks:
            spreads = self.integrator.spreads(points)
            pieces = self._pieces(groups, len(spreads.weight) * self.products.largest.size**2)
            left = np.hstack([piece.own_variance(spreads).T for _, piece in pieces])
        else:
            known = {name: values for name, values in points.items() if name != SHARED}
            known[COEFFICIENTS] = np.zeros((len(points["free"]), len(self.products.basis)))
            left = self._deviation_moments(known, groups.picks)[1]
        prior = self._prior_variance(points, groups)
        return np.where(prior > 0, np.minimum(left / np.where(prior > 0, prior, 1), 1), 1.0)

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        found = np.empty((len(points["free"]), len(levels)))
        for rows, batch in leave_out.batches(self.integrator.structure, levels):
            for part, (spreads, shared, _) in self._given(points, batch.size):
                found[part, rows] = batch.log_likelihood(spreads, shared).T
        return found

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """The group is taken out of the posterior at each point, so only the variance parameters depend on it."""
        if not included and self.coupled:
            # Points from other rows do not hold those rows' posterior, but it is this one without the group.
            points, included = self.integrator.from_reported(points), True
        ((name, pick),) = groups.picks.items()
        if name != self.products.largest.name:
            return self._cavity_score(points, groups, whole)
        rows, found = StandardQuery(self.products, groups.centre()), np.empty((5, len(points["free"]), len(groups)))
        weights = None if whole else pick.weights[0] @ self.products.bases[name]
        batches = list(leave_out.batches(self._structure(points), pick.levels))
        for part, given in self._given(points, max(batch.cost for _, batch in batches) // (4 if self.coupled else 1)):
            for own, batch in batches:
                *scores, coefficients = batch.score(*given, weights, included)
                centre = np.einsum("lk,klp->lp", rows.coefficients[own], coefficients)
                for target, values in zip(
                    found, [*scores, rows.base[own, None] + self.products.unit * centre], strict=True
                ):
                    target[part, own] = values.T
        return Score(*found)

    def _cavity_score(self, points: Points, groups: Query, whole: bool) -> Score:
        """For a level of another factor, from its effects' posterior N(m, V) and prior N(0, Σ).

        Dividing the one by the other gives what the data alone say of the effects, and m is N(0, Σ − V) if the level
        is like the others. The densities are those of the data's own estimate of the effects.
        """
        ((name, pick),) = groups.picks.items()
        population = self.integrator.population
        choleskys = population.roots(points)
        diagonal = np.einsum("pii->pi", choleskys[name])
        diagonal[:] = np.maximum(diagonal, LEAST_SCORED_SPREAD * self.products.unit)
        lifted = {key: values for key, values in points.items() if key != SHARED} | population.from_roots(choleskys)
        axes = np.linalg.inv(population.basis[name]) if whole else pick.weights[:1]
        directions = axes @ population.basis[name] @ choleskys[name]
        count = len(axes)

        def moments(weights: np.ndarray) -> np.ndarray:
            return self._deviation_moments(lifted, {name: Pick(pick.levels, np.tile(weights, (len(groups), 1)))})

        singles = [moments(axis) for axis in axes]
        mean = np.stack([single[0] for single in singles], axis=-1)
        covariance = np.empty((*mean.shape, count))
        for i, j in zip(*np.tril_indices(count), strict=True):
            both = 4 * singles[i][1] if i == j else moments(axes[i] + axes[j])[1]
            covariance[..., i, j] = covariance[..., j, i] = (both - singles[i][1] - singles[j][1]) / 2
        prior_cholesky = np.linalg.cholesky(directions @ directions.transpose(0, 2, 1))[:, None]
        density, lower, upper = leave_out.cavity(mean, covariance, prior_cholesky)
        centre = self._moments(lifted, groups.centre())[0]
        return Score(density, density, np.full_like(lower, np.nan) if whole else lower, upper[int(whole)], centre)
