"""Stacks of small matrices. The matrix axes come first, so that NumPy loops over the long axes."""

import contextlib

import numpy as np
from scipy import sparse

# From this many rows, LAPACK on each matrix in turn is quicker than NumPy on all of them at once.
LARGE = 10


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return sum(left[:, i, None] * right[None, i] for i in range(len(right)))  # type: ignore[return-value]


def apply(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return product(matrix, vector[:, None])[:, 0]


def quadratic(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return (vector * apply(matrix, vector)).sum(axis=0)


def symmetric(first: np.ndarray, cross: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, cross, second = np.broadcast_arrays(first, cross, second)
    return np.array([[first, cross], [cross, second]])


def identity_like(matrix: np.ndarray) -> np.ndarray:
    return np.eye(len(matrix)).reshape(*matrix.shape[:2], *[1] * (matrix.ndim - 2))


def adjugate(matrix: np.ndarray) -> np.ndarray:
    if len(matrix) > 2:
        raise ValueError(f"This formula is for one or two rows, not {len(matrix)}.")
    if len(matrix) == 1:
        return np.ones_like(matrix)
    return np.array([[matrix[1, 1], -matrix[0, 1]], [-matrix[1, 0], matrix[0, 0]]])


def inverse(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse and the determinant, for one or two rows."""
    flipped = adjugate(matrix)
    determinant = (matrix[0] * flipped[:, 0]).sum(axis=0)
    return flipped / determinant, determinant


def _cholesky(matrix: np.ndarray) -> np.ndarray:
    """With the matrix axes last, as LAPACK has them."""
    return np.linalg.cholesky(np.moveaxis(matrix, (0, 1), (-2, -1)))


def _sweep_by_cholesky(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    root = _cholesky(matrix[:-1, :-1])
    inverse_root = np.zeros_like(root)
    for i in range(root.shape[-1]):
        inverse_root[..., i, :i] = -(root[..., i, None, :i] @ inverse_root[..., :i, :i])[..., 0, :]
        inverse_root[..., i, i] = 1
        inverse_root[..., i, : i + 1] /= root[..., i, i, None]
    half = inverse_root @ np.moveaxis(matrix[:-1, -1], 0, -1)[..., None]
    swept = np.empty((*matrix.shape[2:], *matrix.shape[:2]))
    swept[..., :-1, :-1] = -(inverse_root.mT @ inverse_root)
    swept[..., :-1, -1] = swept[..., -1, :-1] = (inverse_root.mT @ half)[..., 0]
    swept[..., -1, -1] = matrix[-1, -1] - (half**2).sum(axis=(-2, -1))
    return np.moveaxis(swept, (-2, -1), (0, 1)), 2 * np.log(np.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)


def sweep(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn [[A, b], [b', q]] into [[−A⁻¹, A⁻¹b], [b'A⁻¹, q − b'A⁻¹b]], and give log det A.

    Unlike LAPACK's routines, a singular member of the stack gives NaN and does not stop the rest.
    """
    if len(matrix) >= LARGE:
        with contextlib.suppress(np.linalg.LinAlgError):
            return _sweep_by_cholesky(matrix)
    log_determinant = np.zeros(matrix.shape[2:])
    for i in range(len(matrix) - 1):
        row, pivot = matrix[i], matrix[i, i]
        scaled = row / pivot
        matrix = matrix - row[:, None] * scaled[None]
        matrix[i] = matrix[:, i] = scaled
        matrix[i, i] = -1 / pivot
        log_determinant += np.log(pivot)
    return matrix, log_determinant


def normal_noise(covariance: np.ndarray, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Draws with mean zero. The covariance may be singular."""
    if len(covariance) >= LARGE:
        with contextlib.suppress(np.linalg.LinAlgError):
            root = _cholesky(covariance)
            return np.einsum("...ij,j...->i...", root, rng.standard_normal((len(covariance), *shape)))
    noise = np.zeros((len(covariance), *shape))
    for i in range(len(noise)):
        pivot = covariance[0, 0]
        column = covariance[0] / np.sqrt(np.where(pivot > 0, pivot, np.inf))
        noise[i:] += column * rng.standard_normal(shape)
        covariance = covariance[1:, 1:] - column[1:, None] * column[None, 1:]
    return noise


def null_space(matrix: np.ndarray) -> tuple[int, np.ndarray]:
    """For one positive semi-definite matrix: its rank, and which coordinates it leaves undetermined."""
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return int((values > 1e-12).sum()), (np.abs(vectors[:, values <= 1e-12]) > 1e-6).any(axis=1)


def block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    count, size, _ = blocks.shape
    columns = np.broadcast_to(np.arange(count * size).reshape(count, 1, size), blocks.shape)
    return sparse.csr_array((blocks.ravel(), columns.ravel(), np.arange(count * size + 1) * size), (count * size,) * 2)
