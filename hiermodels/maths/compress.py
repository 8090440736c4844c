"""Sums over many groups, reduced to a few terms with no loss that matters.

A smooth function equals its interpolant through Chebyshev nodes on a small enough panel, and the interpolant is linear
in the function's values at the nodes. So a sum over any number of points in the panel is a weighted sum over the nodes.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.polynomial import chebyshev

from hiermodels.maths import arrays

LOG_PANEL_WIDTH, LOG_NODES = 2.0, 20
CHUNK_VALUES, LEAST_CHUNK = 2**20, 1024


def _pair_sums(codes: np.ndarray, columns: np.ndarray, pairs: np.ndarray, count: int) -> np.ndarray:
    """For each code and each pair of ``columns``, the sum of their product, with shape (codes, pairs)."""
    sums = np.empty((len(pairs), count))
    for row, (i, j) in zip(sums, pairs.tolist(), strict=True):
        row[:] = np.bincount(codes, columns[i] * columns[j], count)
    return sums.T


def _all_pairs(width: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs in a triangle, and the position among them of each entry of a symmetric matrix."""
    i, j = np.indices((width, width))
    high = np.maximum(i, j)
    return np.argwhere(j <= i), high * (high + 1) // 2 + np.minimum(i, j)


def outer_sums(codes: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """For each code, the sum of r r' over its rows r."""
    pairs, positions = _all_pairs(rows.shape[1])
    return _pair_sums(codes, rows.T, pairs, count).take(positions, axis=1)


def compress(x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and matrices with Σ f(node) · matrix = Σ f(x) · r r', for positive x.

    This holds to 1e-16 for any f that is analytic off the negative axis, such as log(c + x) or log Γ(c + x).
    """
    if not len(x):
        return x, outer_sums(np.zeros(0, int), rows, 0)
    logs = np.log(x)
    nodes, sums = compress_panels(x[:, None], rows, [(logs - logs.min()) // LOG_PANEL_WIDTH], [LOG_NODES], [True])
    return nodes[:, 0], sums


def compress_panels(
    x: np.ndarray, rows: np.ndarray, keys: Sequence[np.ndarray], counts: Sequence[int], logged: Sequence[bool]
) -> tuple[np.ndarray, np.ndarray]:
    """The same for points ``x`` with a column for each coordinate, on the ``Panels`` that the other arguments give."""
    first, codes = arrays.distinct_rows([x])
    pairs, positions = _all_pairs(rows.shape[1])
    nodes, sums = Panels(x[first], [key[first] for key in keys], counts, logged).sums(codes, rows.T, pairs)
    return nodes, sums.take(positions, axis=1)


class Panels:
    """Distinct ``points``, with a column for each coordinate. Those with equal ``keys`` share a panel.

    Each coordinate has its count of nodes, spaced on a log scale if ``logged``. A panel with no more points than nodes
    keeps its own points.
    """

    def __init__(
        self, points: np.ndarray, keys: Sequence[np.ndarray], counts: Sequence[int], logged: Sequence[bool]
    ) -> None:
        self.points, self.counts, self.logged = points, counts, logged
        self.panels = arrays.distinct_rows(keys)[1]
        self.sizes = np.bincount(self.panels)
        self.node_count = int(np.minimum(self.sizes, prod(counts)).sum())

    def sums(self, codes: np.ndarray, columns: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes, and for each the weighted sums of some products of ``columns``, whose points are ``codes``."""
        crowded = self.sizes > prod(self.counts)
        kept = ~crowded[self.panels]
        alone = np.flatnonzero(kept[codes]) if crowded.any() else slice(None)
        nodes = [self.points[kept]]
        sums = [_pair_sums((np.cumsum(kept) - 1)[codes[alone]], columns[:, alone], pairs, kept.sum())]

        # With the points in order of panel, and the rows in order of point, each piece of work is a slice of both.
        order = np.flatnonzero(~kept)[np.argsort(self.panels[~kept], kind="stable")]
        places = np.full(len(self.points), len(order))
        places[order] = np.arange(len(order))
        members = np.argsort(places[codes]) if crowded.any() else order
        points, places = self.points[order], places[codes[members]]
        ends: list[int] = np.cumsum(self.sizes[crowded]).tolist()
        size = max(LEAST_CHUNK, CHUNK_VALUES // (prod(self.counts) + len(pairs)))
        for start, end in zip([0, *ends], ends, strict=False):
            axes = [_Axis(*axis) for axis in zip(points[start:end].T, self.counts, self.logged, strict=True)]
            total = np.zeros((prod(len(axis.nodes) for axis in axes), len(pairs)))
            for low in range(start, end, size):
                high = min(low + size, end)
                own = slice(*np.searchsorted(places, [low, high]))
                weights = np.ones((1, high - low))
                for axis, column in zip(axes, points[low:high].T, strict=True):
                    weights = (weights[:, None] * axis.weights(column)).reshape(-1, high - low)
                total += weights @ _pair_sums(places[own] - low, columns.take(members[own], axis=1), pairs, high - low)
            mesh = np.meshgrid(*(axis.nodes for axis in axes), indexing="ij")
            nodes.append(np.stack(mesh, axis=-1).reshape(len(total), -1))
            sums.append(total)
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
