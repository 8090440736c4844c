"""Linear algebra on stacks of small matrices, whose axes are rows, columns, levels and points.

NumPy loops fastest along the axis that is contiguous in memory, and its results inherit that order. So new stacks have
the longer of their last two axes contiguous. ``cholesky_or_nan`` and ``invert_lower`` are for larger matrices, with
points first.
"""

import numpy as np
from scipy.linalg import lapack

# From this many multiplications, BLAS on each pair of matrices in turn is quicker than NumPy on all of them at once.
LARGE = 48


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if right.shape[2] == 1 and left.shape[0] * right.shape[0] * right.shape[1] >= LARGE:
        return (left.transpose(3, 0, 2, 1) @ right.transpose(3, 2, 0, 1)).transpose(1, 3, 2, 0)
    return np.einsum("iklp,kjlp->ijlp", left, right)


def apply(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return product(vector[None], transposed(matrix))[0]


def transposed(matrix: np.ndarray) -> np.ndarray:
    return matrix.swapaxes(0, 1)


def inner(by_level: np.ndarray, by_point: np.ndarray) -> np.ndarray:
    """A stack, from the inner products of (..., k, levels) with (..., k, points)."""
    if by_level.shape[-1] > by_point.shape[-1]:
        return (by_point.mT @ by_level).mT
    return by_level.mT @ by_point


def outer(by_level: np.ndarray, by_point: np.ndarray) -> np.ndarray:
    """A stack, from the products of (..., levels) with (points)."""
    if by_level.shape[-1] > len(by_point):
        return (by_level[..., None, :] * by_point[:, None]).mT
    return by_level[..., None] * by_point


def at_levels(stack: np.ndarray, index: np.ndarray | slice) -> np.ndarray:
    """Indexing, which keeps the order in memory."""
    if isinstance(index, slice):
        return stack[..., index, :]
    return stack.mT.take(index, axis=-1).mT if len(index) > stack.shape[-1] else stack.take(index, axis=-2)


def squared_length(vector: np.ndarray) -> np.ndarray:
    return np.einsum("klp,klp->lp", vector, vector)


def identity_like(matrix: np.ndarray) -> np.ndarray:
    return np.eye(len(matrix))[:, :, None, None]


def inverse_cholesky(matrix: np.ndarray, known: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of the lower Cholesky factor of I + matrix, and the log determinant of I + matrix.

    If that determinant is ``known``, the last pivot follows from it, with no subtraction.
    """
    size = len(matrix)
    inverse, determinant = np.zeros_like(matrix), np.ones_like(matrix[0, 0])
    lower: dict[tuple[int, int], np.ndarray] = {}
    for i in range(size):
        for j in range(i):
            lower[i, j] = (matrix[i, j] - sum(lower[i, k] * lower[j, k] for k in range(j))) * inverse[j, j]
        pivot = matrix[i, i] + (1 - sum(lower[i, k] ** 2 for k in range(i)))
        if known is not None and i == size - 1:
            pivot = known / determinant
        determinant *= pivot
        inverse[i, i] = 1 / np.sqrt(pivot)
        for j in range(i):
            inverse[i, j] = -inverse[i, i] * sum(lower[i, k] * inverse[k, j] for k in range(j, i))
    return inverse, np.log(determinant)


def posterior_scale(cholesky: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A square root of the covariance of effects with this prior Λ and information, and the log determinant."""
    inverse, log_determinant = inverse_cholesky(product(transposed(cholesky), product(information, cholesky)))
    return product(cholesky, transposed(inverse)), log_determinant


def scaled_triangles(triangles: np.ndarray, cholesky: np.ndarray) -> np.ndarray:
    """R Λ, for each R and each point."""
    return inner(triangles[:, None], transposed(cholesky[:, :, 0]))


def small_determinant(triangles: np.ndarray, cholesky: np.ndarray) -> np.ndarray:
    """det(I + RΛΛ'R') for one or two effects, as a sum of squares, with shape (levels, points)."""
    if len(triangles) == 1:
        return 1 + outer(triangles[0, 0] ** 2, cholesky[0, 0, 0] ** 2)
    ((r11, r12), (_, r22)), ((a, _), (c, d)) = triangles, cholesky[:, :, 0]
    by_level = np.array([np.ones_like(r11), r22**2, r12**2, (r11 * r22) ** 2])
    by_point = np.array([np.ones_like(a), c * c + d * d, d * d, (a * d) ** 2])
    return inner(triangles[0], cholesky[:, 0, 0]) ** 2 + inner(by_level, by_point)


def summary_whitener(triangles: np.ndarray, cholesky: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """H, which whitens a level's summary rows with its effects integrated out, and the log determinant that it adds."""
    relative = cholesky * np.sqrt(weight)
    scaled = scaled_triangles(triangles, relative)
    known = small_determinant(triangles, relative) if len(triangles) == 2 else None
    inverse, log_determinant = inverse_cholesky(product(scaled, transposed(scaled)), known)
    inverse *= np.sqrt(weight)
    return inverse, log_determinant


def summary_precision(triangles: np.ndarray, cholesky: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """P = H'H, and the same log determinant."""
    whitener, log_determinant = summary_whitener(triangles, cholesky, weight)
    return product(transposed(whitener), whitener), log_determinant


def effects_given_shared(triangles: np.ndarray, cholesky: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """A scale and a gain: given the shared unknowns x, a level's effects are scale · noise − gain · T x."""
    scaled = scaled_triangles(triangles, cholesky * np.sqrt(weight))
    inverse = inverse_cholesky(product(transposed(scaled), scaled))[0]
    scale = product(cholesky, transposed(inverse))
    return scale, product(scale, product(inverse, transposed(scaled))) * np.sqrt(weight)


def cholesky_or_nan(matrices: np.ndarray) -> np.ndarray:
    """Lower factors. A matrix that has lost its digits, far out in a tail, gives NaN and does not stop the rest."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        found = (lapack.dpotrf(matrix, 1) for matrix in matrices)
        return np.array([np.nan * factor if failure else factor for factor, failure in found])


def invert_lower(matrices: np.ndarray) -> np.ndarray:
    count, size, _ = matrices.shape
    if count <= size**2:
        return np.array([lapack.dtrtri(matrix, 1)[0] for matrix in matrices]).reshape(matrices.shape)
    # Many small matrices are quicker a row at a time, all together.
    inverse = np.zeros(matrices.shape)
    for i in range(size):
        inverse[:, i, i] = 1 / matrices[:, i, i]
        inverse[:, i, :i] = -inverse[:, i, i, None] * np.vecmat(matrices[:, i, :i], inverse[:, :i, :i])
    return inverse
