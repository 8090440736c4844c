"""Linear algebra on stacks of small matrices, whose axes are rows, columns, levels and points.

``cholesky_or_nan`` and ``invert_lower`` are for larger ones, with points first.
"""

import numpy as np
from scipy.linalg import lapack


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("iklp,kjlp->ijlp", left, right)


def apply(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.einsum("iklp,klp->ilp", matrix, vector)


def transposed(matrix: np.ndarray) -> np.ndarray:
    return matrix.swapaxes(0, 1)


def inverse_cholesky(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of the lower Cholesky factor of I + matrix, and the log determinant of I + matrix."""
    size = len(matrix)
    inverse, determinant = np.zeros(matrix.shape), np.ones(matrix.shape[2:])
    lower: dict[tuple[int, int], np.ndarray] = {}
    for i in range(size):
        for j in range(i):
            lower[i, j] = (matrix[i, j] - sum(lower[i, k] * lower[j, k] for k in range(j))) * inverse[j, j]
        pivot = matrix[i, i] + (1 - sum(lower[i, k] ** 2 for k in range(i)))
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
    return triangles.transpose(0, 2, 1)[:, None] @ transposed(cholesky[:, :, 0])


def summary_precision(triangles: np.ndarray, cholesky: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The precision of a level's summary rows with its effects integrated out, and the log determinant that it adds."""
    scaled = scaled_triangles(triangles, cholesky * np.sqrt(weight))
    inverse, log_determinant = inverse_cholesky(product(scaled, transposed(scaled)))
    precision = product(transposed(inverse), inverse)
    precision *= weight
    return precision, log_determinant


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
