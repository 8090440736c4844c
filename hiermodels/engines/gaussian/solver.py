"""The block Cholesky factorisation at many values of the variance parameters at once, in NumPy.

With effects b = Λu and u standard normal, −2 log of the marginal likelihood is log det(Λ'Z'ZΛ/σ² + I), the same for
the coefficients, and the penalised sum of squares (Bates, Mächler, Bolker and Walker, 2015). The factors also describe
the posterior as a tree: the last block is normal, and each level is normal given the unknowns after it in its block.
Λ is never inverted, so a spread may be zero.

Stacks of small matrices have their matrix axes first, then levels, then points. The last block has points first.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hiermodels.engines.gaussian.blocks import BlockStructure, Stage, triangle
from hiermodels.engines.gaussian.stacks import (
    apply,
    cholesky_or_nan,
    invert_lower,
    posterior_scale,
    product,
    summary_precision,
    transposed,
)
from hiermodels.maths import arrays
from hiermodels.maths.matrices import identity_like


class Spreads(NamedTuple):
    """In standard units: each factor's Λ, with shape (effects, effects, 1, points), and the rows' precision 1/σ²."""

    choleskys: dict[str, np.ndarray]
    weight: np.ndarray


class BlockWeights(NamedTuple):
    """For each row of a query, a block and weights on its columns, with shape (columns, rows, points or 1)."""

    blocks: np.ndarray
    weights: np.ndarray


def _unpacking(width: int, rows: int) -> np.ndarray:
    """The position in a block of each entry of its first rows."""
    i, j = np.ogrid[:rows, :width]
    return triangle(width) - triangle(width - np.minimum(i, j)) + np.abs(i - j)


class Solver:
    """A structure, with the constant matrices that every factorisation uses."""

    def __init__(self, structure: BlockStructure) -> None:
        self.structure, self.products = structure, structure.products
        assembly = structure.assembly
        self.assembly = assembly.toarray() if 5 * assembly.nnz > np.prod(assembly.shape) else assembly
        self.unpacking = [_unpacking(stage.width, stage.pivots) for stage in structure.stages[:-1]]
        self.unpacking.append(_unpacking(len(structure.last), len(structure.last)))
        self.collectors = [arrays.summer(stage.parents) for stage in structure.stages[:-1]]
        self.summaries = self.products.summaries[:, structure.integrated]
        # The size of the largest arrays for one point.
        self.cost = max(
            structure.size, 2 * structure.nodes.triangles.size, self.products.largest.total if structure.sampled else 0
        )


class BlockCholesky:
    """The posterior of all the shared unknowns at some points, given the ``sampled`` effects (effects, points).

    With ``coefficients`` (points, coefficients), the posterior is also given those.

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
        nodes, self.count = self.structure.nodes, len(spreads.weight)
        precision, logs = summary_precision(
            nodes.triangles, spreads.choleskys[self.products.largest.name], spreads.weight
        )
        self.log_determinant = nodes.counts @ logs
        upper = [precision[a, b] for a in range(len(precision)) for b in range(a, len(precision))]
        blocks = solver.assembly @ np.vstack([*upper, spreads.weight, np.ones(self.count)])
        if sampled is not None:
            self._subtract_sampled(blocks, precision, sampled)
        self.steps = [self._eliminate(blocks, index) for index in range(len(self.structure.nested))]
        self._factorise_last(blocks[self.structure.stages[-1].start :].T[:, solver.unpacking[-1]])

    def _subtract_sampled(self, blocks: np.ndarray, precision: np.ndarray, sampled: np.ndarray) -> None:
        """Take the sampled effects off the outcome, which changes only its entries in the blocks."""
        largest, weight = self.products.largest, self.spreads.weight
        cuts = [largest.total, largest.total + len(self.structure.integrated)]
        shift, cross, own = np.split(self.structure.coupling @ sampled, cuts)
        stacked = transposed(shift.reshape(largest.levels, largest.size, -1))
        absorbed = weight * identity_like(precision) - precision
        absorbed = transposed(apply(absorbed[:, :, self.products.pattern], stacked)).reshape(shift.shape)
        change = self.solver.summaries.T @ absorbed - weight * cross
        change[-1] = 2 * change[-1] + weight * (sampled * own).sum(axis=0) - (shift * absorbed).sum(axis=0)
        blocks[self.structure.outcome_entries] += change

    def _eliminate(self, blocks: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
        """One nested factor. Its effects are scale · (noise − half · the later unknowns); this gives scale and half."""
        stage, above = self.structure.stages[index : index + 2]
        own = blocks[stage.start : stage.stop].reshape(-1, stage.entries, self.count).swapaxes(0, 1)
        rows = own[self.solver.unpacking[index]]
        scale, logs = posterior_scale(
            self.spreads.choleskys[self.structure.nested[index].name], rows[:, : stage.pivots]
        )
        self.log_determinant += logs.sum(axis=0)
        half = product(transposed(scale), rows[:, stage.pivots :])
        schur, start = own[-above.entries :], 0
        for i in range(above.width):
            for row in half:
                schur[start : start + above.width - i] -= row[i] * row[i:]
            start += above.width - i
        summed = self.solver.collectors[index] @ schur.swapaxes(0, 1).reshape(len(stage.parents), -1)
        blocks[above.start : above.stop] += summed.reshape(-1, self.count)
        return scale, half

    def _times_choleskys(self, matrix: np.ndarray, transpose: bool) -> np.ndarray:
        """Multiply the crossed effects' rows of (points, rows, columns) by Λ or by Λ', in place."""
        start = 0
        for term in self.structure.crossed:
            scale = self.spreads.choleskys[term.name][:, :, 0, :, None, None]
            scale = transposed(scale) if transpose else scale
            rows = [matrix[:, start + effect : start + term.total : term.size] for effect in range(term.size)]
            # Λ is triangular, so in this order no row is read after it has changed.
            for a in range(term.size) if transpose else reversed(range(term.size)):
                rows[a] *= scale[a, a]
                for b in range(a + 1, term.size) if transpose else range(a):
                    rows[a] += scale[a, b] * rows[b]
            start += term.total
        return matrix

    def _factorise_last(self, matrix: np.ndarray) -> None:
        self._times_choleskys(self._times_choleskys(matrix, True).transpose(0, 2, 1), True)
        self.crossed_count = crossed = len(self.structure.last) - self.products.columns.shape[1]
        matrix[:, np.arange(crossed), np.arange(crossed)] += 1
        # The last pivot is the sum of squares, which may be zero, so it is lifted for the factorisation.
        lift = np.abs(matrix[:, -1, -1]) + 1e-200
        matrix[:, -1, -1] += lift
        self.lower = cholesky_or_nan(matrix)
        diagonal = np.diagonal(self.lower, axis1=1, axis2=2)
        self.log_determinant += 2 * np.log(diagonal[:, :crossed]).sum(axis=1)
        self.coefficient_log_determinant = 2 * np.log(diagonal[:, crossed:-1]).sum(axis=1)
        squares = diagonal[:, -1] ** 2 - lift
        self.squares = np.where(squares > -1e-6, squares, np.nan)

    def coefficient_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The standard coefficients' mean, and a square root of their covariance."""
        own = slice(self.crossed_count, -1)
        scale = invert_lower(self.lower[:, own, own]).transpose(0, 2, 1)
        return np.matvec(scale, self.lower[:, -1, own]), scale

    @cached_property
    def _last(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of the last block's unknowns, the outcome's −1 included, and a square root of their covariance."""
        scale = np.zeros((*self.lower.shape[:2], self.lower.shape[2] - 1))
        scale[:, :-1] = self._times_choleskys(invert_lower(self.lower[:, :-1, :-1]).transpose(0, 2, 1), False)
        scores, own = self.lower[:, -1, :-1].copy(), slice(self.crossed_count, scale.shape[2])
        if self.coefficients is not None:
            scores[:, own] = np.vecmat(self.coefficients, self.lower[:, own, own])
        mean = np.matvec(scale, scores)
        mean[:, -1] = -1
        return mean, scale if self.coefficients is None else scale[:, :, : self.crossed_count]

    def shared(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """The shared unknowns, with shape (unknowns, points): a joint draw, or without ``rng`` their mean."""
        found, (mean, scale) = np.empty((self.products.width, self.count)), self._last
        if self.sampled is not None:
            found[self.structure.sampled_effects] = self.sampled
        if rng is not None:
            mean = mean + np.matvec(scale, rng.standard_normal((self.count, scale.shape[2])))
        found[self.structure.last] = mean.T
        later = mean.T[:, None]
        for index in reversed(range(len(self.steps))):
            (scale, half), term = self.steps[index], self.structure.nested[index]
            later = later[:, self.structure.stages[index].parents]
            noise = 0 if rng is None else rng.standard_normal(scale.shape[1:])
            own = apply(scale, noise - apply(half, later))
            found[term.span] = transposed(own).reshape(term.total, -1)
            later = np.concatenate([own, later])
        return found

    def variance(self, loads: list[list[BlockWeights]]) -> np.ndarray:
        """Of weighted sums over each stage, with shape (rows, points). Each stage passes the rest to its parents."""
        total = np.zeros(1)
        passed: list[BlockWeights] = []
        for (scale, half), stage, given in zip(self.steps, self.structure.stages, loads, strict=False):
            merged, passed = _merged(passed + given), []
            for blocks, weights in merged:
                own = apply(transposed(scale[:, :, blocks]), weights[: stage.pivots])
                total = total + (own**2).sum(axis=0)
                later = weights[stage.pivots :] - apply(transposed(half[:, :, blocks]), own)
                passed.append(BlockWeights(stage.parents[blocks], later))
        ((_, weights),) = _merged(passed + loads[-1])
        scores = np.ascontiguousarray(weights.T) @ self._last[1]
        return total + np.einsum("prk,prk->rp", scores, scores)

    def block_covariance(self, blocks: np.ndarray, index: int = 0) -> np.ndarray:
        """Among the unknowns of some blocks of a stage, with shape (columns, columns, blocks, points)."""
        if index == len(self.steps):
            scale = self._last[1]
            return (scale @ scale.transpose(0, 2, 1)).transpose(1, 2, 0)[:, :, None][:, :, blocks]
        stage: Stage = self.structure.stages[index]
        scale, half = (part[:, :, blocks] for part in self.steps[index])
        later, gain = self.block_covariance(stage.parents[blocks], index + 1), product(scale, half)
        cross = -product(gain, later)
        own = product(scale, transposed(scale)) - product(cross, transposed(gain))
        return np.concatenate([np.hstack([own, cross]), np.hstack([transposed(cross), later])])


def _merged(loads: list[BlockWeights]) -> list[BlockWeights]:
    """The same sum, with no row on the same block twice."""
    kept: list[BlockWeights] = []
    for blocks, weights in loads:
        for i, other in enumerate(kept):
            same = (blocks == other.blocks)[:, None]
            if same.all():
                kept[i] = BlockWeights(other.blocks, other.weights + weights)
                break
            kept[i], weights = BlockWeights(other.blocks, other.weights + same * weights), ~same * weights
        else:
            kept.append(BlockWeights(blocks, weights))
    return kept
