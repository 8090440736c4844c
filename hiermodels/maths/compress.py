"""Sums over many groups, reduced to a few terms with no loss beyond rounding."""

import numpy as np
from numpy.polynomial import chebyshev

PANEL_WIDTH = 2.0
NODES = chebyshev.chebpts1(20)
LAGRANGE = np.linalg.inv(chebyshev.chebvander(NODES, len(NODES) - 1))
CHUNK = 50_000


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

    This holds for any f that is analytic off the negative axis, such as log(c + x) or log Γ(c + x). On a panel of
    width 2 in log x, such an f equals its interpolant through 20 Chebyshev nodes to 1e-16, and the interpolant is
    linear in f at the nodes. Panels with fewer distinct values than nodes keep their own values.
    """
    distinct, codes = np.unique(x, return_inverse=True)
    sums = outer_sums(codes, rows, len(distinct))
    if len(distinct) <= len(NODES):
        return distinct, sums
    logs = np.log(distinct)
    starts = np.flatnonzero(np.diff((logs - logs[0]) // PANEL_WIDTH)) + 1
    nodes, matrices = [], []
    for values, part in zip(np.split(distinct, starts), np.split(sums, starts), strict=True):
        if len(values) > len(NODES):
            offsets = np.log1p((values - values[0]) / values[0])
            scaled, flat = 2 * offsets / offsets[-1] - 1, part.reshape(len(part), -1)
            chunks = (slice(start, start + CHUNK) for start in range(0, len(values), CHUNK))
            series = sum(chebyshev.chebvander(scaled[chunk], len(NODES) - 1).T @ flat[chunk] for chunk in chunks)
            values, part = values[0] * np.exp((NODES + 1) / 2 * offsets[-1]), LAGRANGE.T @ series
        nodes.append(values)
        matrices.append(part.reshape(-1, *sums.shape[1:]))
    return np.concatenate(nodes), np.concatenate(matrices)
