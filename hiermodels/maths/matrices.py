"""Helpers for matrices that NumPy and SciPy lack."""

import numpy as np
from scipy import sparse


def null_space(matrix: np.ndarray, tolerance: float = 1e-12) -> tuple[int, np.ndarray]:
    """For one positive semi-definite matrix: its rank, and which coordinates it leaves undetermined."""
    scale = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return int((values > tolerance).sum()), (vectors[:, values <= tolerance] ** 2 > tolerance).any(axis=1)


def block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    count, size, _ = blocks.shape
    columns = np.broadcast_to(np.arange(count * size).reshape(count, 1, size), blocks.shape)
    return sparse.csr_array((blocks.ravel(), columns.ravel(), np.arange(count * size + 1) * size), (count * size,) * 2)


def level_columns(levels: np.ndarray, weights: np.ndarray, start: int, width: int) -> sparse.csr_array:
    """A sparse matrix with each row's weights in the columns of its level."""
    rows, size = weights.shape
    columns = start + levels[:, None] * size + np.arange(size)
    return sparse.csr_array((weights.flatten(), columns.ravel(), size * np.arange(rows + 1)), shape=(rows, width))
