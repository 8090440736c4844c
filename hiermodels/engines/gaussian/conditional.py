"""Queries of a multilevel model with normal outcomes, given the variance parameters.

A query is a linear function of the shared unknowns, of the largest factor's effects, and of unseen effects. Given the
shared unknowns x, a level of the largest factor has effects W R'(−T x)/σ² plus noise of covariance W. So a row is a
linear function of x plus independent noise, and the solver gives the mean and variance of that function.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hiermodels.data.query import Pick, Query
from hiermodels.engines.base import Conditional, Score
from hiermodels.engines.gaussian import leave_out
from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.integrator import COEFFICIENTS, SHARED, GaussianIntegrator
from hiermodels.engines.gaussian.products import CrossProducts, level_columns
from hiermodels.engines.gaussian.sampled import PartlySampled
from hiermodels.engines.gaussian.solver import BlockCholesky, BlockWeights, Spreads
from hiermodels.engines.gaussian.stacks import apply, inverse_cholesky, product, scaled_triangles, transposed
from hiermodels.maths import arrays
from hiermodels.maths.distributions import Normal, normal_chance
from hiermodels.parameters import Points, take

# A level's score has a limit as its spread goes to zero, which is reached by this many standard units.
LEAST_SCORED_SPREAD = 1e-5


class _StandardQuery:
    """A query in standard units: row i is base[i] + unit · (shared[i] · x + the ``own`` and ``unseen`` effects)."""

    def __init__(self, products: CrossProducts, query: Query) -> None:
        self.products, self.count = products, len(query)
        self.base = query.coefficients @ products.origin + (0.0 if query.offset is None else query.offset)
        self.coefficients = query.coefficients @ products.basis
        self.seen: dict[str, Pick] = {}
        self.unseen: dict[str, Pick] = {}
        terms = {term.name: term for term in (products.largest, *products.others)}
        for name, pick in query.picks.items():
            weights, seen = pick.weights @ products.bases[name], pick.levels < terms[name].levels
            if seen.any():
                self.seen[name] = Pick(np.where(seen, pick.levels, 0), weights * seen[:, None])
            if not seen.all():
                self.unseen[name] = Pick(np.where(seen, pick.levels.max(), pick.levels), weights * ~seen[:, None])
        self.own = self.seen.pop(products.largest.name, None)
        first = np.zeros(self.count, int)
        self.shared = level_columns(first, self.coefficients, products.effect_count, products.width)
        for name, pick in self.seen.items():
            self.shared += level_columns(pick.levels, pick.weights, terms[name].start, products.width)
        if self.own is not None:
            self.levels, self.positions = np.unique(self.own.levels, return_inverse=True)
            self.patterns, self.pattern = np.unique(products.pattern[self.levels], return_inverse=True)
            size = products.largest.size
            self.summary_rows = self.levels * size + np.arange(size)[:, None]
            self.summaries = products.summaries[self.summary_rows.ravel()]

    def _own_noise(self, spreads: Spreads) -> tuple[np.ndarray, np.ndarray]:
        """For each of ``patterns``, root and half: a level's effects are root · (noise − half · T x)."""
        root, scale = spreads.choleskys[self.products.largest.name], np.sqrt(spreads.weight)
        scaled = scaled_triangles(self.products.triangles[:, :, self.patterns], root * scale)
        inverse = inverse_cholesky(product(transposed(scaled), scaled))[0]
        return product(root, transposed(inverse)), product(inverse, transposed(scaled)) * scale

    def _misfit(self, shared: np.ndarray) -> np.ndarray:
        """T x, with shape (effects, levels, points)."""
        return _times(self.summaries, shared).reshape(*self.summary_rows.shape, -1)

    def draw(self, spreads: Spreads, shared: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """With shape (rows, points), given the shared unknowns (unknowns, points)."""
        found = _times(self.shared, shared)
        if self.own is not None:
            root, half = (part[:, :, self.pattern] for part in self._own_noise(spreads))
            effects = apply(root, rng.standard_normal(root.shape[1:]) - apply(half, self._misfit(shared)))
            found += _picked(effects, self.positions, self.own.weights)
        for name, pick in self.unseen.items():
            levels, positions = np.unique(pick.levels, return_inverse=True)
            noise = rng.standard_normal((pick.weights.shape[1], len(levels), len(spreads.weight)))
            found += _picked(apply(spreads.choleskys[name], noise), positions, pick.weights)
        return self.base[:, None] + self.products.unit * found

    def moments(
        self, spreads: Spreads, shared: np.ndarray, solution: BlockCholesky | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance, with shape (rows, points). Without a solution, they are given ``shared``."""
        mean, pull = _times(self.shared, shared), None
        variance = np.zeros(mean.shape)
        for name, pick in self.unseen.items():
            variance += (apply(transposed(spreads.choleskys[name]), pick.weights.T[:, :, None]) ** 2).sum(axis=0)
        if self.own is not None:
            root, half = (part[:, :, self.pattern[self.positions]] for part in self._own_noise(spreads))
            scores = apply(transposed(root), self.own.weights.T[:, :, None])
            pull = apply(transposed(half), scores)
            mean -= (pull * self._misfit(shared)[:, self.positions]).sum(axis=0)
            variance += (scores**2).sum(axis=0)
        if solution is not None:
            variance += solution.variance(self._loads(solution.structure, pull))
        return self.base[:, None] + self.products.unit * mean, self.products.unit**2 * variance

    def _loads(self, structure: BlockStructure, pull: np.ndarray | None) -> list[list[BlockWeights]]:
        loads: list[list[BlockWeights]] = [[] for _ in structure.stages]
        if self.own is not None and pull is not None:
            local = structure.local_summaries[self.summary_rows[:, self.positions].ravel()].toarray()
            local = local.reshape(len(pull), self.count, -1).transpose(2, 0, 1)[..., None]
            loads[0].append(BlockWeights(structure.parents[self.own.levels], apply(local, -pull)))
        for own, term, stage in zip(loads, structure.nested, structure.stages, strict=False):
            if term.name in self.seen:
                weights = np.zeros((stage.width, self.count, 1))
                weights[: term.size, :, 0] = self.seen[term.name].weights.T
                own.append(BlockWeights(self.seen[term.name].levels, weights))
        loads[-1].append(
            BlockWeights(np.zeros(self.count, int), self.shared[:, structure.last].toarray().T[:, :, None])
        )
        return loads


def _times(matrix: sparse.csr_array, shared: np.ndarray) -> np.ndarray:
    """The product, reading only the unknowns that it needs."""
    if matrix.nnz >= len(shared):
        return matrix @ shared
    used, columns = np.unique(matrix.indices, return_inverse=True)
    return sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], len(used))) @ shared[used]


def _picked(effects: np.ndarray, positions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.einsum("erp,re->rp", effects[:, positions], weights)


class _Given(NamedTuple):
    """What some points say: the spreads, the shared unknowns' mean, and unless those are drawn, their posterior."""

    spreads: Spreads
    shared: np.ndarray
    solution: BlockCholesky | None


class GaussianConditional(Conditional):
    coupled = True

    def __init__(self, integrator: GaussianIntegrator) -> None:
        self.integrator, self.products = integrator, integrator.products
        self.has_marginals = not integrator.structure.sampled
        self._groups = leave_out.LevelRows(self.products)

    def _structure(self, points: Points) -> BlockStructure:
        return self.integrator.structure if SHARED in points else self.integrator.solver_at(points).structure

    def _given(self, points: Points, cost: int) -> Iterator[tuple[slice, _Given]]:
        """In runs of points, for work of ``cost`` values a point."""
        if SHARED not in points:
            cost = max(cost, self.integrator.solver_at(points).cost)
        for part in arrays.chunks(len(points["free"]), cost):
            own = take(points, part)
            if SHARED in points:
                yield part, _Given(self.integrator.spreads(own), own[SHARED].T, None)
            else:
                solution = self.integrator.solve(own)
                yield part, _Given(solution.spreads, solution.shared(), solution)

    def _moments(self, points: Points, query: Query) -> np.ndarray:
        found, width = np.empty((2, len(points["free"]), len(query))), self._structure(points).width
        blocks = [(rows, _StandardQuery(self.products, query[rows])) for rows in arrays.chunks(len(query), width)]
        for part, given in self._given(points, min(len(query) * width // 2, arrays.CHUNK_VALUES // 8)):
            for rows, block in blocks:
                mean, variance = block.moments(*given)
                found[0, part, rows], found[1, part, rows] = mean.T, variance.T
        return found

    def marginal(self, points: Points, query: Query) -> Normal:
        return Normal.from_moments(*self._moments(points, query))

    def probability(self, points: Points, query: Query, cut: float, below: bool) -> np.ndarray:
        mean, variance = self._moments(points, query)
        return normal_chance(mean, variance, cut, below)

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        points, rows = self.integrator.draw_integrated(points, rng), _StandardQuery(self.products, query)
        found = np.empty((len(points["free"]), len(query)))
        for part, (spreads, shared, _) in self._given(points, len(query)):
            found[part] = rows.draw(spreads, shared, rng).T
        return found

    # Groups

    def _deviation_moments(self, points: Points, picks: dict[str, Pick]) -> np.ndarray:
        ((name, pick),) = picks.items()
        query = Query(np.zeros((len(pick.levels), len(self.products.basis))), picks)
        if isinstance(self.integrator, PartlySampled) and name in [
            term.name for term in self._structure(points).sampled
        ]:
            return self.integrator.sampled_moments(points, query)
        return self._moments(points, query)

    def _prior_variance(self, points: Points, groups: Query) -> np.ndarray:
        ((name, pick),) = groups.picks.items()
        covariance = self.integrator.population.covariances(points)[name]
        return (covariance @ pick.weights[0] @ pick.weights[0])[:, None]

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        """The share of an effect's prior variance that the data leave, given the coefficients.

        For the largest factor it is also given the other factors' effects, so that it is 1 / (1 + n tau² / sigma²).
        """
        count = len(points["free"])
        known = {name: values for name, values in points.items() if name != SHARED}
        if self.products.largest.name in groups.picks:
            known[SHARED] = np.broadcast_to(0.0, (count, self.products.width))
        else:
            known[COEFFICIENTS] = np.zeros((count, len(self.products.basis)))
        left = self._deviation_moments(known, groups.picks)[1]
        prior = self._prior_variance(points, groups)
        return np.where(prior > 0, np.minimum(left / np.where(prior > 0, prior, 1), 1), 1.0)

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        found = np.empty((len(points["free"]), len(levels)))
        for rows, batch in self._groups.batches(levels, self.integrator.structure):
            for part, (spreads, shared, _) in self._given(points, batch.columns.size):
                found[part, rows] = batch.log_likelihood(spreads, shared).T
        return found

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """The group is taken out of the solution at each point, so only the variance parameters depend on it."""
        if not included:
            points = self.integrator.from_reported(points)
        ((name, pick),) = groups.picks.items()
        if name != self.products.largest.name:
            return self._cavity_score(points, groups, whole)
        rows, found = _StandardQuery(self.products, groups), np.empty((5, len(points["free"]), len(groups)))
        weights = pick.weights[0] @ self.products.bases[name]
        batches = list(self._groups.batches(pick.levels, self._structure(points)))
        contrasts = [None if whole else batch.contrast(weights) for _, batch in batches]
        for part, given in self._given(points, max(batch.cost for _, batch in batches) // 4):
            for (own, batch), contrast in zip(batches, contrasts, strict=True):
                *scores, coefficients = batch.score(*given, contrast)
                centre = rows.base[own, None] + self.products.unit * np.matvec(coefficients, rows.coefficients[own])
                found[:, part, own] = np.array([*scores, centre]).transpose(0, 2, 1)
        return Score(*found)

    def _cavity_score(self, points: Points, groups: Query, whole: bool) -> Score:
        """For a level of another factor, from its effects' posterior N(m, V) and prior N(0, Σ).

        Dividing the one by the other gives what the data alone say of the effects, and m is N(0, Σ − V) if the level
        is like the others. The densities are those of the data's own estimate of the effects.
        """
        ((name, pick),) = groups.picks.items()
        population = self.integrator.population
        roots = population.roots(points)
        diagonal = np.einsum("pii->pi", roots[name])
        diagonal[:] = np.maximum(diagonal, LEAST_SCORED_SPREAD * self.products.unit)
        lifted = {key: values for key, values in points.items() if key != SHARED} | population.from_roots(roots)
        axes = np.linalg.inv(population.basis[name]) if whole else pick.weights[:1]
        directions = axes @ population.basis[name] @ roots[name]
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
