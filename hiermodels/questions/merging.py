"""A few weighted rows in place of many, for the average of a curved function such as a risk.

Rows go into one cell of a grid if their linear predictors are close at every draw from the posterior. Three weighted
rows then stand for a cell. They have its mean in every column, its skewness and covariances along the direction in
which the predictor varies most, and a random draw of its other covariances. So the average is right to the second order
in the cell's width, and mostly to the third.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hiermodels.maths import arrays

# Of a cell, on the link scale. The finest that leaves few enough rows is used.
WIDTHS = (0.25, 0.5, 1.0)
MOST_AXES = 12
CORNERS = 3


class Merged(NamedTuple):
    """Each new row is a weighted mean of old ones. It has a weight, and the position of one of those ``members``."""

    matrix: sparse.csr_array
    weights: np.ndarray
    members: np.ndarray

    def apply(self, columns: np.ndarray) -> np.ndarray:
        # Dividing last keeps a column of ones at exactly 1.
        return ((self.matrix @ columns).T / (self.matrix @ np.ones(len(columns)))).T


def into_means(weights: np.ndarray, keys: np.ndarray) -> Merged:
    """One row for each key, which is exact for a linear function. Keys are in order of first appearance."""
    return Merged(arrays.summer(keys, weights), np.bincount(keys, weights), arrays.first_positions(keys))


def _principal_scores(columns: np.ndarray, weights: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Coordinates, the most variable first, in which distance is the typical difference between rows' predictors."""
    mean = weights / weights.sum() @ columns
    covariance = arrays.mean_products(columns, weights, mean)
    # In units of each column's sd, since calendar years and their squares are far apart in size.
    sds = np.sqrt(np.diag(covariance))
    inverse = np.divide(1, sds, out=np.zeros_like(sds), where=sds > 1e-12 * np.abs(mean))
    sizes, axes = np.linalg.eigh(products * np.outer(sds, sds))
    root = inverse[:, None] * axes * np.sqrt(np.maximum(sizes, 0))
    directions = root @ np.linalg.eigh(root.T @ covariance @ root)[1][:, : -MOST_AXES - 1 : -1]
    parts = arrays.chunks(len(columns), min(len(mean), 32))
    return np.concatenate([(columns[rows] - mean) @ directions for rows in parts]).T


def _cells(scores: np.ndarray, keys: np.ndarray, most: float) -> np.ndarray:
    reach = np.abs(scores).max(axis=1)
    for width in WIDTHS:
        first, cells = arrays.distinct_rows([keys, *np.rint(scores[reach > width / 2] / width).astype(np.int64)])
        if CORNERS * len(first) <= most:
            break
    return cells


def into_triangles(
    columns: np.ndarray, weights: np.ndarray, keys: np.ndarray, products: np.ndarray, most: float
) -> Merged | None:
    """About ``most`` rows or fewer, or None if that would save little. Rows with different ``keys`` stay apart.

    ``products`` is the mean, over the posterior, of the products of the parameters that multiply the ``columns``.
    """
    scores = _principal_scores(columns, weights, products)
    cells = _cells(scores, keys, most)
    means = into_means(weights, cells)
    if 2 * CORNERS * len(means.weights) > len(weights):
        return None
    shares = weights / means.weights[cells]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, shares * values)[cells]

    along = scores[0] - mean(scores[0])
    sd = np.sqrt(mean(along**2))
    along = np.divide(along, sd, out=np.zeros_like(sd), where=sd > 1e-9)
    noise = np.random.default_rng(0).choice([-1, 1], len(cells)) / np.sqrt(shares)
    noise -= mean(noise) + along * mean(noise * along)
    # Gauss's rule of two points along that direction. The nearer is split in two, across it.
    skewness = mean(along**3)
    far = skewness / 2 + np.copysign(np.sqrt(1 + skewness**2 / 4), skewness)
    far_share = 1 / (1 + far**2)
    across = noise / np.sqrt(1 - far_share)
    corners = [
        arrays.summer(cells, shares * (1 + own)) for own in (far * along, across - along / far, -across - along / far)
    ]
    far_weights = far_share[means.members] * means.weights
    weights = np.concatenate([far_weights, *[(means.weights - far_weights) / 2] * 2])
    return Merged(sparse.vstack(corners, "csr"), weights, np.tile(means.members, CORNERS))
