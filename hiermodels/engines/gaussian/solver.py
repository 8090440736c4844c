"""The block Cholesky factorisation at many values of the variance parameters at once, in NumPy.

With effects b = Λu and u standard normal, −2 log of the marginal likelihood is log det(Λ'Z'ZΛ/σ² + I), the same for
the coefficients, and the penalised sum of squares (Bates, Mächler, Bolker and Walker, 2015). Λ is never inverted,
so a spread may be zero.

Stacks of small matrices have their matrix axes first, then levels, then points. The last block has points first.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from hiermodels.engines.gaussian import one_factor, stacks
from hiermodels.engines.gaussian.blocks import BlockStructure, triangle
from hiermodels.engines.gaussian.posterior import SharedPosterior
from hiermodels.engines.gaussian.products import Spreads
from hiermodels.engines.gaussian.stacks import apply, invert_lower, product, transposed
from hiermodels.maths import arrays


def _unpacking(width: int, rows: int) -> np.ndarray:
    """The position in a block of each entry of its first rows."""
    i, j = np.ogrid[:rows, :width]
    return triangle(width) - triangle(width - np.minimum(i, j)) + np.abs(i - j)


class Solver:
    """A structure, with the constant matrices that every factorisation uses.

    The first nested factor's blocks have nothing but their pivots' rows, so the rest of them is not stored.

    Attributes:
        spans: Where each stage's blocks lie among the stored entries.
    """

    def __init__(self, structure: BlockStructure) -> None:
        self.structure, self.products = structure, structure.products
        self.unpacking = [_unpacking(stage.width, stage.pivots) for stage in structure.stages[:-1]]
        self.unpacking.append(_unpacking(len(structure.last), len(structure.last)))
        self.collectors = [arrays.summer(stage.parents) for stage in structure.stages[:-1]]
        self.triangles = [np.triu_indices(stage.width) for stage in structure.stages[1:]]
        is_stored, first = np.ones(structure.size, bool), structure.stages[0]
        if structure.nested:
            is_stored[: first.stop].reshape(-1, first.entries)[:, -structure.stages[1].entries :] = False
        self._places = np.append(0, np.cumsum(is_stored))
        self.spans = [slice(self._places[stage.start], self._places[stage.stop]) for stage in structure.stages]
        self.node_sums = one_factor.NodeSums(self.products) if one_factor.applies(self.products) else None
        # The size of the largest arrays for one point.
        if self.node_sums:
            self.cost = self.node_sums.triangles.size + structure.width**2
        else:
            sampled_rows = self.products.largest.total if structure.sampled else 0
            entries = structure.size if len(structure.nested) > 1 else int(self._places[-1])
            self.cost = max(entries, 2 * self.products.triangles.size, sampled_rows)
            assembly = structure.assembly[np.flatnonzero(is_stored)] if structure.nested else structure.assembly
            self._assembly = assembly.toarray() if 5 * assembly.nnz > np.prod(assembly.shape) else assembly

    @cached_property
    def outcome_entries(self) -> np.ndarray:
        return self._places[self.structure.outcome_entries]

    @cached_property
    def summaries(self) -> sparse.csr_array:
        """The columns of T that are not sampled."""
        return self.products.summaries[:, self.structure.integrated]

    def assemble(self, spreads: Spreads) -> tuple[np.ndarray, np.ndarray]:
        """With the largest factor integrated out: the blocks (entries, points), and its log determinant."""
        products, weight = self.products, spreads.weight
        constants = np.array([weight, np.ones(len(weight))])
        if self.node_sums:
            block, log_determinant = self.node_sums.evaluate(spreads.choleskys[products.largest.name], weight)
            return block + self.structure.fixed_parts @ constants, log_determinant
        precision, logs = products.precisions(spreads)
        upper = [precision[a, b] for a in range(len(precision)) for b in range(a, len(precision))]
        return self._assembly @ np.vstack([*upper, constants]), products.pattern_counts @ logs


class BlockCholesky:
    """The factorisation at some points, given the ``sampled`` effects (effects, points).

    With ``coefficients`` (points, coefficients), its ``posterior`` is also given those.

    Attributes:
        log_determinant, coefficient_log_determinant: Of the effects' part of the factorisation, and of the rest.
        squares: The penalised sum of squares, at the best coefficients.
    """

    def __init__(
        self,
        solver: Solver,
        spreads: Spreads,
        sampled: np.ndarray | None = None,
        coefficients: np.ndarray | None = None,
    ) -> None:
        self.solver, self.structure, self.products = solver, solver.structure, solver.products
        self.spreads, self.sampled, self.coefficients = spreads, sampled, coefficients
        self.count = len(spreads.weight)
        blocks, self.log_determinant = solver.assemble(spreads)
        if sampled is not None:
            self._subtract_sampled(blocks, sampled)
        self.steps = tuple(self._eliminate(blocks, index) for index in range(len(self.structure.nested)))
        self._factorise_last(blocks[solver.spans[-1]].T[:, solver.unpacking[-1]])

    def _subtract_sampled(self, blocks: np.ndarray, sampled: np.ndarray) -> None:
        """Take the sampled effects off the outcome, which changes only its entries in the blocks."""
        largest, weight = self.products.largest, self.spreads.weight
        precision = self.products.precisions(self.spreads)[0]
        cuts = [largest.total, largest.total + len(self.structure.integrated)]
        shift, cross, own = np.split(self.structure.coupling @ sampled, cuts)
        stacked = transposed(shift.reshape(largest.levels, largest.size, -1))
        absorbed = weight * stacks.identity_like(precision) - precision
        absorbed = transposed(apply(absorbed[:, :, self.products.pattern], stacked)).reshape(shift.shape)
        change = self.solver.summaries.T @ absorbed - weight * cross
        change[-1] = 2 * change[-1] + weight * (sampled * own).sum(axis=0) - (shift * absorbed).sum(axis=0)
        blocks[self.solver.outcome_entries] += change

    def _eliminate(self, blocks: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Eliminate each level of one nested factor, and add its Schur complement to its parent's block."""
        stage, above = self.structure.stages[index : index + 2]
        own = blocks[self.solver.spans[index]].reshape(len(stage.parents), -1, self.count)
        rows = own.swapaxes(0, 1)[self.solver.unpacking[index]]
        cholesky = self.spreads.choleskys[self.structure.nested[index].name]
        scale, logs = stacks.posterior_scale(cholesky, rows[:, : stage.pivots])
        self.log_determinant += logs.sum(axis=0)
        coupling = product(transposed(scale), rows[:, stage.pivots :])
        collect, target = self.solver.collectors[index], blocks[self.solver.spans[index + 1]]
        i, j = self.solver.triangles[index]
        if len(above.parents) == 1:
            stacked = np.ascontiguousarray(coupling.transpose(3, 1, 0, 2)).reshape(self.count, above.width, -1)
            target -= (stacked @ stacked.mT)[:, i, j].T
        else:
            squares = np.sum([row[i] * row[j] for row in coupling], axis=0).swapaxes(0, 1)
            target -= (collect @ squares.reshape(len(own), -1)).reshape(target.shape)
        if index:
            target += (collect @ own[:, -above.entries :].reshape(len(own), -1)).reshape(target.shape)
        return scale, coupling

    def _times_choleskys(self, matrix: np.ndarray, transpose: bool) -> np.ndarray:
        """Multiply the crossed effects' rows of (points, rows, columns) by Λ or by Λ', in place."""
        start = 0
        for term in self.structure.crossed:
            cholesky = self.spreads.choleskys[term.name][:, :, 0, :, None, None]
            cholesky = transposed(cholesky) if transpose else cholesky
            rows = [matrix[:, start + effect : start + term.total : term.size] for effect in range(term.size)]
            # Λ is triangular, so in this order no row is read after it has changed.
            for a in range(term.size) if transpose else reversed(range(term.size)):
                rows[a] *= cholesky[a, a]
                for b in range(a + 1, term.size) if transpose else range(a):
                    rows[a] += cholesky[a, b] * rows[b]
            start += term.total
        return matrix

    def _factorise_last(self, matrix: np.ndarray) -> None:
        self._times_choleskys(self._times_choleskys(matrix, True).transpose(0, 2, 1), True)
        self.crossed_count = crossed = len(self.structure.last) - self.products.column_count
        matrix[:, np.arange(crossed), np.arange(crossed)] += 1
        # The last pivot is the sum of squares, which may be zero, so it is lifted for the factorisation.
        lift = np.abs(matrix[:, -1, -1]) + 1e-200
        matrix[:, -1, -1] += lift
        self.lower = stacks.cholesky_or_nan(matrix)
        diagonal = np.diagonal(self.lower, axis1=1, axis2=2)
        self.log_determinant += 2 * np.log(diagonal[:, :crossed]).sum(axis=1)
        self.coefficient_log_determinant = 2 * np.log(diagonal[:, crossed:-1]).sum(axis=1)
        squares = diagonal[:, -1] ** 2 - lift
        self.squares = np.where(squares > -1e-6, squares, np.nan)

    def coefficient_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The standard coefficients' mean, and a square root of their covariance."""
        own = slice(self.crossed_count, -1)
        scale = invert_lower(self.lower[:, own, own]).mT
        return np.matvec(scale, self.lower[:, -1, own]), scale

    def posterior(self) -> SharedPosterior:
        scale = np.zeros((*self.lower.shape[:2], self.lower.shape[2] - 1))
        scale[:, :-1] = self._times_choleskys(invert_lower(self.lower[:, :-1, :-1]).transpose(0, 2, 1), False)
        scores, own = self.lower[:, -1, :-1].copy(), slice(self.crossed_count, scale.shape[2])
        if self.coefficients is not None:
            scores[:, own] = np.vecmat(self.coefficients, self.lower[:, own, own])
        mean = np.matvec(scale, scores)
        mean[:, -1] = -1
        scale = scale if self.coefficients is None else scale[:, :, : self.crossed_count]
        return SharedPosterior(self.structure, mean, scale, self.steps, self.sampled)
