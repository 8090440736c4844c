"""A query of a model with normal outcomes, in standard units.

It is a linear function of the shared unknowns, of the largest factor's effects, and of unseen effects. Given the shared
unknowns x, a level of the largest factor has effects that are linear in T x, plus independent noise. So a row is a
linear function of x plus independent noise, and the posterior of x gives the mean and variance of that function.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from hiermodels.data.query import Pick, Query
from hiermodels.engines.gaussian import one_factor, stacks
from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.posterior import BlockWeights, SharedPosterior
from hiermodels.engines.gaussian.products import CrossProducts, Spreads
from hiermodels.engines.gaussian.stacks import apply, at_levels, inner, squared_length, transposed
from hiermodels.engines.statistics import shared_levels
from hiermodels.maths import arrays
from hiermodels.maths.matrices import level_columns


class StandardQuery:
    """Row i is base[i] + unit · (coefficients[i] · γ + its weighted effects). Results have shape (rows, points).

    The effects are ``own`` if they are of the largest factor, ``seen`` if they are of another, or else ``unseen``.
    """

    def __init__(self, products: CrossProducts, query: Query) -> None:
        self.products, self.count = products, len(query)
        self.base = query.coefficients @ products.origin + (0.0 if query.offset is None else query.offset)
        self.coefficients = query.coefficients @ products.basis
        self.seen: dict[str, Pick] = {}
        self.unseen: dict[str, Pick] = {}
        self.terms = {term.name: term for term in (products.largest, *products.others)}
        for name, pick in query.picks.items():
            weights, seen = pick.weights @ products.bases[name], pick.levels < self.terms[name].levels
            if seen.all():
                self.seen[name] = Pick(pick.levels, weights)
                continue
            if seen.any():
                self.seen[name] = Pick(np.where(seen, pick.levels, 0), weights * seen[:, None])
            self.unseen[name] = Pick(np.where(seen, pick.levels.max(), pick.levels), weights * ~seen[:, None])
        self.own = self.seen.pop(products.largest.name, None)
        if self.own is not None:
            first, self.positions = shared_levels(self.own.levels)
            self.levels = self.own.levels[first]
            self.triangles, self.pattern = products.triangles_of(self.levels)

    @cached_property
    def _seen_effects(self) -> sparse.csr_array:
        """The weights on the other factors' effects, among the shared unknowns."""
        width = self.products.width
        parts = [level_columns(*pick, self.terms[name].start, width) for name, pick in self.seen.items()]
        return sum(parts[1:], parts[0])

    @cached_property
    def _summary_rows(self) -> np.ndarray:
        """The rows of T for ``levels``, with shape (effects, levels)."""
        size = self.products.largest.size
        return self.levels * size + np.arange(size)[:, None]

    @cached_property
    def _summaries(self) -> np.ndarray | sparse.csr_array:
        """T for ``levels``: dense with shape (effects, columns, levels), or with other factors as sparse rows."""
        if self.products.others:
            return self.products.summaries[self._summary_rows.ravel()]
        return self.products.column_summaries.take(self.levels, axis=2)

    def _misfit(self, shared: np.ndarray) -> np.ndarray:
        """T x, with shape (effects, levels, points)."""
        if self.products.others:
            return _times(self._summaries, shared).reshape(*self._summary_rows.shape, -1)
        return inner(self._summaries, shared)

    def _shared_part(self, shared: np.ndarray) -> np.ndarray:
        if not self.products.others:
            return inner(self.coefficients.T, shared[:-1])
        found = self.coefficients @ shared[self.products.coefficients]
        return found + _times(self._seen_effects, shared) if self.seen else found

    def _own_posterior(self, spreads: Spreads, by_adjugate: bool) -> list[np.ndarray]:
        """The scale and the gain of each of ``levels``, or one of each for them all."""
        solve = one_factor.effects_given_shared if by_adjugate else stacks.effects_given_shared
        parts = solve(self.triangles, spreads.choleskys[self.products.largest.name], spreads.weight)
        return [at_levels(part, self.pattern) for part in parts]

    def _row_posterior(self, spreads: Spreads) -> list[np.ndarray]:
        """The same for each row's level."""
        parts = self._own_posterior(spreads, one_factor.applies(self.products))
        return [at_levels(part, self.positions) if part.shape[2] > 1 else part for part in parts]

    def draw(self, spreads: Spreads, shared: np.ndarray, rng: np.random.Generator, classic: bool) -> np.ndarray:
        """Given the shared unknowns, with shape (unknowns, points).

        A saved fit makes its large draws again from its seed, so the use of the random numbers is part of its format.
        A ``classic`` model takes them point by point, and multiplies them by a lower triangular scale.
        """

        def noise(effects: int, levels: int, points: int) -> np.ndarray:
            if classic:
                return rng.standard_normal((effects, points, levels)).mT
            return rng.standard_normal((effects, levels, points))

        found = self._shared_part(shared)
        if self.own is not None:
            (scale, gain), misfit = self._own_posterior(spreads, classic), self._misfit(shared)
            effects = apply(scale, noise(*misfit.shape))
            effects -= apply(gain, misfit)
            _add_picked(found, effects, self.positions, self.own.weights)
        for name, pick in self.unseen.items():
            levels, positions = np.unique(pick.levels, return_inverse=True)
            effects = apply(spreads.choleskys[name], noise(pick.weights.shape[1], len(levels), len(spreads.weight)))
            _add_picked(found, effects, positions, pick.weights)
        return self._in_users_units(found)

    def _in_users_units(self, values: np.ndarray) -> np.ndarray:
        """In place."""
        values *= self.products.unit
        values += self.base[:, None]
        return values

    def own_variance(self, spreads: Spreads) -> np.ndarray:
        """Of the ``own`` effects, given the shared unknowns."""
        assert self.own is not None
        scale = self._row_posterior(spreads)[0]
        return self.products.unit**2 * squared_length(_weighted(scale, self.own.weights))

    def _unseen_variance(self, spreads: Spreads) -> np.ndarray:
        total = np.zeros((self.count, len(spreads.weight)))
        for name, pick in self.unseen.items():
            total += squared_length(_weighted(spreads.choleskys[name], pick.weights))
        return total

    def of_coefficients(self, spreads: Spreads, mean: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """With no seen effects, ``moments`` from those of the standard coefficients, with shape (2, points, rows)."""
        variance = self._unseen_variance(spreads)
        for some in arrays.chunks(len(scale), self.coefficients.size):
            scores = self.coefficients @ scale[some]
            variance[:, some] += np.vecdot(scores, scores).T
        return np.array([self._in_users_units(self.coefficients @ mean.T).T, self.products.unit**2 * variance.T])

    def moments(
        self, spreads: Spreads, shared: np.ndarray, posterior: SharedPosterior | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance. ``shared`` is the mean of the ``posterior``, or without one they are given it."""
        mean, on_summaries = self._shared_part(shared), None
        variance = self._unseen_variance(spreads)
        if self.own is not None:
            (scale, gain), weights = self._row_posterior(spreads), self.own.weights
            on_summaries = _weighted(gain, -weights)
            mean += np.einsum("erp,erp->rp", on_summaries, at_levels(self._misfit(shared), self.positions))
            variance += squared_length(_weighted(scale, weights))
        if posterior is not None:
            variance += posterior.variance(self._block_weights(posterior.structure, on_summaries))
        return self._in_users_units(mean), self.products.unit**2 * variance

    def _block_weights(self, structure: BlockStructure, on_summaries: np.ndarray | None) -> list[list[BlockWeights]]:
        """By stage, each row's weights on the shared unknowns. Those ``on_summaries`` act through T."""
        found: list[list[BlockWeights]] = [[] for _ in structure.stages]
        if self.own is not None and on_summaries is not None:
            if self.products.others:
                local = structure.local_summaries[self._summary_rows[:, self.positions].ravel()].toarray()
                local = local.reshape(len(on_summaries), self.count, -1).mT
            else:
                local = self._summaries[:, :, self.positions]
            weights = apply(transposed(local)[..., None], on_summaries)
            found[0].append(BlockWeights(structure.parents[self.own.levels], weights))
        for own, term, stage in zip(found, structure.nested, structure.stages, strict=False):
            if term.name in self.seen:
                weights = np.zeros((stage.width, self.count, 1))
                weights[: term.size, :, 0] = self.seen[term.name].weights.T
                own.append(BlockWeights(self.seen[term.name].levels, weights))
        last = np.zeros((len(structure.last), self.count))
        if self.seen and structure.crossed:
            last += self._seen_effects[:, structure.last].toarray().T
        last[-self.products.column_count : -1] = self.coefficients.T
        found[-1].append(BlockWeights(np.zeros(self.count, int), last[:, :, None]))
        return found


def _weighted(stack: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's ``weights`` (rows, effects) times its matrix in the stack, which may hold one for all rows."""
    if stack.shape[2] == 1:
        return inner(weights.T, transposed(stack[:, :, 0]))
    return apply(transposed(stack), np.ascontiguousarray(weights.T)[:, :, None])


def _times(matrix: sparse.csr_array, shared: np.ndarray) -> np.ndarray:
    """The product, reading only the unknowns that it needs."""
    if matrix.nnz >= len(shared):
        return matrix @ shared
    used, columns = np.unique(matrix.indices, return_inverse=True)
    return sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], len(used))) @ shared[used]


def _add_picked(total: np.ndarray, effects: np.ndarray, positions: np.ndarray | slice, weights: np.ndarray) -> None:
    for effect, weight in zip(effects, weights.T, strict=True):
        if weight.any():
            total += at_levels(effect, positions) * weight[:, None]
