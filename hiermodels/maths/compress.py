"""Sums over many groups, reduced to a few terms with no loss that matters.

A smooth function equals its interpolant through Chebyshev nodes on a small enough panel, and the interpolant is linear
in the function's values at the nodes. So a sum over any number of points in the panel is a weighted sum over the nodes.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.polynomial import chebyshev

from hiermodels.maths import arrays

LOG_PANEL_WIDTH = 2.0
CHUNK_VALUES = 2**20


def outer_sums(codes: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """For each code, the sum of r r' over its rows r."""
    width = rows.shape[1]
    sums = np.empty((count, width, width))
    for i in range(width):
        for j in range(i + 1):
            sums[:, i, j] = sums[:, j, i] = np.bincount(codes, rows[:, i] * rows[:, j], count)
    return sums


def compress(x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and matrices with Σ f(node) · matrix = Σ f(x) · r r', for positive x.

    This holds to 1e-16 for any f that is analytic off the negative axis, such as log(c + x) or log Γ(c + x).
    """
    if not len(x):
        return x, outer_sums(np.zeros(0, int), rows, 0)
    logs = np.log(x)
    nodes, sums = compress_panels(x[:, None], rows, [(logs - logs.min()) // LOG_PANEL_WIDTH], [20], [True])
    return nodes[:, 0], sums


def compress_panels(
    x: np.ndarray, rows: np.ndarray, keys: Sequence[np.ndarray], counts: Sequence[int], logged: Sequence[bool]
) -> tuple[np.ndarray, np.ndarray]:
    """The same for points ``x`` with a column for each coordinate. Points with equal ``keys`` share a panel.

    Each coordinate has its count of nodes, spaced on a log scale if ``logged``. A panel with no more distinct points
    than nodes keeps its own points.
    """
    first, codes = arrays.distinct_rows([x])
    points, panels = x[first], arrays.distinct_rows([key[first] for key in keys])[1]
    crowded = np.bincount(panels) > prod(counts)
    kept = ~crowded[panels]
    alone = kept[codes]
    nodes, sums = [points[kept]], [outer_sums((np.cumsum(kept) - 1)[codes[alone]], rows[alone], kept.sum())]

    # With the points in order of panel, and the rows in order of point, each piece of work is a slice of both.
    order = np.flatnonzero(~kept)[np.argsort(panels[~kept], kind="stable")]
    places = np.full(len(points), len(order))
    places[order] = np.arange(len(order))
    members = np.argsort(places[codes])
    points, places = points[order], places[codes[members]]
    ends: list[int] = np.cumsum(np.bincount(panels)[crowded]).tolist()
    size: int = max(1, CHUNK_VALUES // (prod(counts) + rows.shape[1] ** 2))
    for start, end in zip([0, *ends], ends, strict=False):
        axes = [_Axis(*axis) for axis in zip(points[start:end].T, counts, logged, strict=True)]
        total = np.zeros((prod(len(axis.nodes) for axis in axes), rows.shape[1] ** 2))
        for low in range(start, end, size):
            high = min(low + size, end)
            own = slice(*np.searchsorted(places, [low, high]))
            weights = np.ones((1, high - low))
            for axis, column in zip(axes, points[low:high].T, strict=True):
                weights = (weights[:, None] * axis.weights(column)).reshape(-1, high - low)
            total += weights @ outer_sums(places[own] - low, rows[members[own]], high - low).reshape(high - low, -1)
        mesh = np.meshgrid(*(axis.nodes for axis in axes), indexing="ij")
        nodes.append(np.stack(mesh, axis=-1).reshape(len(total), -1))
        sums.append(total.reshape(-1, *sums[0].shape[1:]))
    # Sorted, so that the order of the rows does not change the rounding of a sum over the nodes.
    order = np.lexsort(np.concatenate(nodes).T)
    return np.concatenate(nodes)[order], np.concatenate(sums)[order]


class _Axis:
    """Chebyshev nodes that span some values, or one node if the values are all the same."""

    def __init__(self, values: np.ndarray, count: int, logged: bool) -> None:
        self.low, self.logged = values.min(), logged
        self.width = self._offset(values.max())
        standard = chebyshev.chebpts1(count if self.width else 1)
        self.lagrange = np.linalg.inv(chebyshev.chebvander(standard, len(standard) - 1)).T
        offsets = (standard + 1) / 2 * self.width
        self.nodes = self.low * np.exp(offsets) if logged else self.low + offsets

    def _offset(self, values: np.ndarray) -> np.ndarray:
        return np.log1p((values - self.low) / self.low) if self.logged else values - self.low

    def weights(self, values: np.ndarray) -> np.ndarray:
        """The share of each node (rows) in the interpolant at each value (columns)."""
        scaled = 2 * self._offset(values) / (self.width or 1) - 1
        return self.lagrange @ chebyshev.chebvander(scaled, len(self.nodes) - 1).T
