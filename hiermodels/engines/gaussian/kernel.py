"""The marginal likelihood of a multilevel model with normal outcomes, and its gradient, as loops that Numba compiles.

The deviance is −2 log likelihood. With Λ the Cholesky factor of the effects' covariance over σ², it has three steps.

1. For each pattern of the largest factor, M = I + RΛΛ'R'; for each other factor, M = ΛΛ'. Each adds log det M for
   every level that it stands for.
2. The blocks are a fixed sparse matrix times the entries of every M⁻¹/σ².
3. Gaussian elimination of the blocks adds the log of each pivot, and leaves the sum of squares.

The derivative with respect to the blocks is E[xx'], the posterior's second moments, and needs only the entries that
the blocks hold (Takahashi, Fagan and Chen, 1973). The transposed matrix takes these to a derivative H with respect to
each M⁻¹, and that with respect to M is count · M⁻¹ − M⁻¹HM⁻¹.

``kernel_inputs`` describes the arrays. Stacks have shape (rows, columns, matrices).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numba
import numpy as np
from numba import uint64
from numba.extending import register_jitable

from hiermodels.graphs.ops import JIT, Kernel, Loop

# Sums may be reordered, and indices are unsigned, so that the inner loops use the processor's vector instructions.
jitable = register_jitable(**JIT, fastmath={"reassoc", "contract"})
# Which matrix to transpose. They are floats, since Numba compiles a function afresh for each whole-number constant
# that it is given. For the same reason, other constants are passed as int64.
PLAIN, FLIP_LEFT, FLIP_RIGHT = 0.0, 1.0, 2.0
int64: Any = numba.int64
INPUTS = ("constants", "places", "stacks", "triangles", "assembly", "stages", "parents")


@jitable
def times(matrix: np.ndarray, x: np.ndarray, flips: float) -> np.ndarray:
    """A matrix that is stored as runs, or after FLIP_LEFT its transpose, times a vector."""
    flipped, runs = flips == FLIP_LEFT, int(matrix[3])
    found, start, along = zeros(int(matrix[1] if flipped else matrix[0])), 4 + 3 * runs, flipped == (matrix[2] > 0)
    for run in range(4, 4 + 3 * runs, 3):
        line, first, count = int(matrix[uint64(run)]), int(matrix[uint64(run + 1)]), int(matrix[uint64(run + 2)])
        if along:
            total = 0.0
            for k in range(count):
                total += matrix[uint64(start + k)] * x[uint64(first + k)]
            found[uint64(line)] += total
        else:
            factor = x[uint64(line)]
            for k in range(count):
                found[uint64(first + k)] += factor * matrix[uint64(start + k)]
        start += count
    return found


@jitable
def zeros(count: int) -> np.ndarray:
    found = np.empty(count)
    for i in range(count):
        found[i] = 0
    return found


@jitable
def new_stack(rows: int, columns: int, count: int) -> np.ndarray:
    return np.zeros((rows, columns, count))


@jitable
def read_stack(source: np.ndarray, start: int, rows: int, columns: int, count: int) -> np.ndarray:
    stack = new_stack(rows, columns, count)
    for i in range(rows):
        for j in range(columns):
            for k in range(count):
                stack[i, j, k] = source[uint64(start + (i * columns + j) * count + k)]
    return stack


@jitable
def product(left: np.ndarray, right: np.ndarray, flips: float) -> np.ndarray:
    """Of two stacks, after ``flips``. The right one may hold a single matrix."""
    flip_left, flip_right, count = flips == FLIP_LEFT, flips == FLIP_RIGHT, left.shape[2]
    rows, inner = (left.shape[1], left.shape[0]) if flip_left else (left.shape[0], left.shape[1])
    found = new_stack(rows, right.shape[0] if flip_right else right.shape[1], count)
    for i in range(rows):
        for j in range(found.shape[1]):
            for m in range(inner):
                a, b = (m, i) if flip_left else (i, m)
                c, d = (j, m) if flip_right else (m, j)
                if right.shape[2] == 1:
                    single = right[c, d, 0]
                    for k in range(count):
                        found[i, j, k] += left[a, b, k] * single
                else:
                    for k in range(count):
                        found[i, j, k] += left[a, b, k] * right[c, d, k]
    return found


@jitable
def inverse_cholesky(matrix: np.ndarray, ridge: float, determinants: np.ndarray) -> np.ndarray:
    """The inverses of the lower Cholesky factors of matrix + ridge · I. It overwrites the other two arrays."""
    size, _, count = matrix.shape
    inverse = new_stack(size, size, count)
    for k in range(count):
        determinants[k] = 1
    for i in range(size):
        for k in range(count):
            pivot = matrix[i, i, k] + ridge
            determinants[k] *= pivot
            inverse[i, i, k] = 1 / np.sqrt(pivot)
        for j in range(i):
            for k in range(count):
                inverse[i, j, k] *= inverse[i, i, k]
        for j in range(i + 1, size):
            for k in range(count):
                matrix[j, i, k] *= inverse[i, i, k]
            for m in range(i + 1, j + 1):
                for k in range(count):
                    matrix[j, m, k] -= matrix[j, i, k] * matrix[m, i, k]
            for m in range(i + 1):
                for k in range(count):
                    inverse[j, m, k] -= matrix[j, i, k] * inverse[i, m, k]
    return inverse


@jitable
def weighted_logs(values: np.ndarray, counts: np.ndarray, start: int) -> float:
    """Σ count · log value, with the counts from ``start`` on, or ones if that is negative. Logarithms are shared."""
    total, running = 0.0, 1.0
    for k in range(len(values)):
        if start >= 0 and counts[start + k] != 1:
            total += counts[start + k] * np.log(values[k])
        else:
            running *= values[k]
            if not 1e-100 < running < 1e100:
                total, running = total + np.log(running), 1.0
    return total + np.log(running)


@jitable
def cholesky_of(x: np.ndarray, places: np.ndarray, constants: np.ndarray, factor: int, size: int) -> np.ndarray:
    """Λ, as a stack of one matrix."""
    cholesky = new_stack(size, size, int64(1))
    for i in range(len(places)):
        if places[i, 0] == factor:
            cholesky[int(places[i, 1]), int(places[i, 2]), 0] = x[i] * places[i, 3] * constants[1] / x[len(places)]
    return cholesky


@jitable
def add_cholesky_gradient(
    gradient: np.ndarray, x: np.ndarray, places: np.ndarray, constants: np.ndarray, factor: int, stack: np.ndarray
) -> None:
    """Pass on a derivative with respect to Λ, which is the sum of the stack."""
    last = len(places)
    for i in range(last):
        if places[i, 0] == factor:
            total, row, column = 0.0, int(places[i, 1]), int(places[i, 2])
            for k in range(stack.shape[2]):
                total += stack[uint64(row), uint64(column), k]
            total *= places[i, 3] * constants[1] / x[last]
            gradient[i] += total
            gradient[last] -= total * x[i] / x[last]


@jitable
def eliminate(blocks: np.ndarray, stages: np.ndarray, parents: np.ndarray) -> float:
    """The logs of the pivots plus the sum of squares. Each pivot's row is left as it was when it was used."""
    total, running, seen = 0.0, 1.0, 0
    for stage in range(len(stages)):
        pivots, width, row = int(stages[stage, 0]), int(stages[stage, 1]), int(stages[stage, 2])
        schur = (width - pivots) * (width - pivots + 1) // 2
        for block in range(int(stages[stage, 3])):
            for length in range(width, width - pivots, -1):
                running *= blocks[row] if blocks[row] > 0 else np.nan
                if not 1e-100 < running < 1e100:
                    total, running = total + np.log(running), 1.0
                target, inverse = row + length, 1 / blocks[row]
                for i in range(1, length):
                    factor = blocks[uint64(row + i)] * inverse
                    if factor != 0:
                        for k in range(length - i):
                            blocks[uint64(target + k)] -= factor * blocks[uint64(row + i + k)]
                    target += length - i
                row += length
            if stage + 1 < len(stages):
                target = int(stages[stage + 1, 2]) + int(parents[seen + block]) * schur
                for k in range(schur):
                    blocks[uint64(target + k)] += blocks[uint64(row + k)]
            row += schur
        seen += int(stages[stage, 3])
    # Far out in a tail the digits can run out, and a negative sum of squares would look like a high density.
    squares = blocks[len(blocks) - 1]
    return total + np.log(running) + (squares if squares > -1e-6 else np.nan)


@jitable
def second_moments(blocks: np.ndarray, stages: np.ndarray, parents: np.ndarray) -> None:
    """Replace eliminated blocks by the deviance's derivative: E[xx'], doubled off the diagonal."""
    work, seen = zeros(int(stages[0, 1])), len(parents)
    blocks[len(blocks) - 1] = 1
    for stage in range(len(stages) - 1, -1, -1):
        pivots, width, count = int(stages[stage, 0]), int(stages[stage, 1]), int(stages[stage, 3])
        schur, seen = (width - pivots) * (width - pivots + 1) // 2, seen - count
        for block in range(count):
            row = int(stages[stage, 2]) + (block + 1) * (width * (width + 1) // 2) - schur
            if stage + 1 < len(stages):
                source = int(stages[stage + 1, 2]) + int(parents[seen + block]) * schur
                for k in range(schur):
                    blocks[uint64(row + k)] = blocks[uint64(source + k)]
            for length in range(width - pivots + 1, width + 1):
                source, row = row, row - length
                # Twice the later unknowns' second moments times the pivot's row.
                for i in range(1, length):
                    factor, total = blocks[uint64(row + i)], 0.0
                    for k in range(length - i):
                        entry = blocks[uint64(source + k)]
                        total += entry * blocks[uint64(row + i + k)]
                        work[uint64(i + k)] += entry * factor
                    work[uint64(i)] += total
                    source += length - i
                inverse, total = 1 / blocks[row], 0.0
                for i in range(1, length):
                    total += work[uint64(i)] * blocks[uint64(row + i)]
                    blocks[uint64(row + i)] = -work[uint64(i)] * inverse
                    work[uint64(i)] = 0
                blocks[row] = inverse * (1 + inverse * total / 2)


@jitable
def precisions(
    x: np.ndarray, constants: np.ndarray, places: np.ndarray, stacks: np.ndarray, triangles: np.ndarray, count: int
) -> tuple[float, np.ndarray]:
    """Step 1: its part of the deviance, and the vector that the sparse matrix multiplies."""
    weight = constants[0] / x[len(places)] ** 2
    deviance, found, start, entry = -constants[2] * np.log(weight), zeros(count), int64(0), 0
    for factor in range(len(stacks)):
        size, patterns = int(stacks[factor, 0]), int(stacks[factor, 1])
        cholesky, determinants = cholesky_of(x, places, constants, factor, size), zeros(patterns)
        scaled = product(read_stack(triangles, start, size, size, patterns), cholesky, PLAIN)
        inverse = inverse_cholesky(product(scaled, scaled, FLIP_RIGHT), 0.0 if factor else 1.0, determinants)
        precision = product(inverse, inverse, FLIP_LEFT)
        start += size * size * patterns
        deviance += weighted_logs(determinants, triangles, start)
        start += patterns
        for a in range(size):
            for b in range(a, size):
                for k in range(patterns):
                    found[uint64(entry + k)] = weight * precision[a, b, k]
                entry += patterns
        if factor == 0:
            found[entry], found[entry + 1] = weight, 1.0
            entry += 2
    return deviance, found


@jitable
def add_gradient(
    gradient: np.ndarray,
    x: np.ndarray,
    constants: np.ndarray,
    places: np.ndarray,
    stacks: np.ndarray,
    triangles: np.ndarray,
    vector: np.ndarray,
    vector_gradient: np.ndarray,
) -> None:
    """Step 1 backwards, from the derivative with respect to its vector."""
    last = len(places)
    weight = constants[0] / x[last] ** 2
    by_log_weight, start, entry = -constants[2], int64(0), 0
    for factor in range(len(stacks)):
        size, patterns = int(stacks[factor, 0]), int(stacks[factor, 1])
        precision, outer = new_stack(size, size, patterns), new_stack(size, size, patterns)
        own = read_stack(triangles, start, size, size, patterns)
        start += size * size * patterns
        for a in range(size):
            for b in range(a, size):
                share = weight if a == b else weight / 2
                for k in range(patterns):
                    by_log_weight += vector[uint64(entry + k)] * vector_gradient[uint64(entry + k)]
                    precision[a, b, k] = vector[uint64(entry + k)] * (1 / weight)
                    outer[a, b, k] = vector_gradient[uint64(entry + k)] * share
                for k in range(patterns if a < b else 0):
                    precision[b, a, k], outer[b, a, k] = precision[a, b, k], outer[a, b, k]
                entry += patterns
        if factor == 0:
            by_log_weight += weight * vector_gradient[entry]
            entry += 2
        pulled = product(precision, own, PLAIN)
        by_matrix = product(outer, pulled, PLAIN)
        for a in range(size):
            for b in range(size):
                for k in range(patterns):
                    by_matrix[a, b, k] = 2 * (triangles[uint64(start + k)] * own[a, b, k] - by_matrix[a, b, k])
        start += patterns
        by_cholesky = product(
            product(pulled, by_matrix, FLIP_LEFT), cholesky_of(x, places, constants, factor, size), PLAIN
        )
        add_cholesky_gradient(gradient, x, places, constants, factor, by_cholesky)
    gradient[last] -= 2 * by_log_weight / x[last]


@register_jitable(**JIT)
def multilevel_deviance(
    x: np.ndarray,
    constants: np.ndarray,
    places: np.ndarray,
    stacks: np.ndarray,
    triangles: np.ndarray,
    assembly: np.ndarray,
    stages: np.ndarray,
    parents: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    value, gradient = zeros(int64(1)), zeros(len(x))
    deviance, vector = precisions(x, constants, places, stacks, triangles, int(assembly[1]))
    blocks = times(assembly, vector, PLAIN)
    value[0] = deviance + eliminate(blocks, stages, parents)
    second_moments(blocks, stages, parents)
    add_gradient(gradient, x, constants, places, stacks, triangles, vector, times(assembly, blocks, FLIP_LEFT))
    return value, gradient


def log_likelihood(deviance: Kernel, names: Sequence[str], x: Any, inputs: Mapping[str, Any]) -> Any:
    """As a graph, from a kernel that takes x and then the inputs with these names."""
    operation: Any = Loop(deviance)
    return -operation(x, *(inputs[name] for name in names)).sum() / 2
