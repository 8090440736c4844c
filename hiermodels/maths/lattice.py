"""Interpolation and quantiles on evenly spaced grids."""

from collections.abc import Callable

import numpy as np

STENCIL = 6
NEGLIGIBLE = 1e-7


def _interpolation_matrix(nodes: int, x: np.ndarray) -> np.ndarray:
    """Maps values at 0, 1, … ``nodes`` − 1 to the positions ``x``, by local quintics."""
    width = min(STENCIL, nodes)
    first = np.clip(x.astype(int) - (width // 2 - 1), 0, nodes - width)
    matrix = np.zeros((len(x), nodes))
    for i in range(width):
        others = np.delete(np.arange(width), i)
        matrix[np.arange(len(x)), first + i] = np.prod(((x - first)[:, None] - others) / (i - others), axis=1)
    return matrix


def _compress(log_density: np.ndarray) -> np.ndarray:
    """A cliff far out in the tail would make a polynomial overshoot, so great depths are shrunk first."""
    return np.log1p(np.minimum(-log_density, 1e4) / 20)


def _expand(depth: np.ndarray) -> np.ndarray:
    return -20 * np.expm1(depth)


def spline(log_density: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A cubic spline of a log density whose peak is near zero, on positions in steps with shape (axes, count)."""
    from scipy import ndimage

    coefficients = ndimage.spline_filter(_compress(log_density), mode="nearest")
    return lambda at: _expand(ndimage.map_coordinates(coefficients, at, mode="nearest", prefilter=False))


def draw(log_density: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Positions, in steps and with shape (axes, count), by rejection from a cubic spline of the log density."""
    from scipy import ndimage

    height = spline(log_density)
    ceiling = ndimage.maximum_filter(log_density, 2)[(slice(1, None),) * log_density.ndim] + 0.1 * log_density.ndim
    chances = np.exp(ceiling).ravel()
    accepted = np.empty((log_density.ndim, 0))
    while accepted.shape[1] < count:
        cells = rng.choice(len(chances), min(2 * count + 100, 500_000), p=chances / chances.sum())
        at = np.array(np.unravel_index(cells, ceiling.shape)) + rng.random((log_density.ndim, len(cells)))
        accepted = np.hstack([accepted, at[:, rng.random(len(cells)) * chances[cells] < np.exp(height(at))]])
    return accepted[:, :count]


def resample(log_density: np.ndarray, axis: int, x: np.ndarray) -> np.ndarray:
    """Interpolate a log density whose peak is near zero to the positions ``x``, counted in steps along one axis."""
    depth = np.moveaxis(_compress(log_density), axis, -1)
    left = np.minimum(x.astype(int), depth.shape[-1] - 2)
    shallowest = np.minimum(depth[..., left], depth[..., left + 1])
    return np.moveaxis(
        _expand(np.maximum(depth @ _interpolation_matrix(depth.shape[-1], x).T, shallowest - 0.1)), -1, axis
    )


def upsample(log_density: np.ndarray, axis: int, factor: int) -> np.ndarray:
    return resample(log_density, axis, np.arange((log_density.shape[axis] - 1) * factor + 1) / factor)


def line_quantiles(
    log_density: np.ndarray, values: Callable[[np.ndarray, np.ndarray], np.ndarray], factor: int, probs: np.ndarray
) -> np.ndarray:
    """Quantiles of a function under a density on lines (the rows), with each step cut into ``factor`` pieces.

    ``values`` gives the function on some lines, at positions counted in steps. Only the cells that may hold a
    quantile are cut.
    """
    count, nodes = log_density.shape
    pieces = np.exp(resample(log_density, 1, (np.arange((nodes - 1) * factor) + 0.5) / factor)).reshape(-1, factor)
    edges = np.broadcast_to(values(np.arange(count), np.arange(nodes)[None]), log_density.shape)
    start, end, mass = edges[:, :-1].ravel(), edges[:, 1:].ravel(), pieces.sum(axis=1)
    lower, upper = np.minimum(start, end), np.maximum(start, end)
    least, most = (_step_quantiles(ends, mass, probs) for ends in (lower, upper))
    # Beside a turning point, the function may pass the values at a cell's ends.
    rising = np.pad(edges[:, 1:] > edges[:, :-1], ((0, 0), (1, 1)), mode="edge")
    turning = ((rising[:, :-2] != rising[:, 1:-1]) | (rising[:, 2:] != rising[:, 1:-1])).ravel()
    cut = (turning | ((upper[:, None] >= least) & (lower[:, None] <= most)).any(axis=1)) & (mass > NEGLIGIBLE)
    line, cell = np.divmod(np.flatnonzero(cut), nodes - 1)
    fine = values(line, cell[:, None] + np.arange(factor + 1) / factor)
    parts = (start, fine[:, :-1]), (end, fine[:, 1:]), (mass, pieces[cut])
    start, end, mass = (np.concatenate([whole[~cut], split.ravel()]) for whole, split in parts)
    return segment_quantiles(start, end, mass, probs)


def segment_quantiles(start: np.ndarray, end: np.ndarray, mass: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Quantiles when each ``mass`` is spread evenly between its ``start`` and ``end``."""
    used = (mass > 1e-14) & ~np.isnan(start) & ~np.isnan(end)
    start, end, mass = start[used].clip(-1e300, 1e300), end[used].clip(-1e300, 1e300), mass[used] / mass[used].sum()
    lower, upper = np.minimum(start, end), np.maximum(start, end)
    # Were all the mass at the lower ends, or all at the upper, the quantiles would bracket the true ones.
    least, most = (_step_quantiles(ends, mass, probs) for ends in (lower, upper))
    quantiles = []
    for prob, low, high in zip(probs, least, most, strict=True):
        near = (upper >= low) & (lower <= high)
        quantiles.append(_segment_quantile(lower[near], upper[near], mass[near], prob - mass[upper < low].sum()))
    return np.array(quantiles)


def _step_quantiles(values: np.ndarray, mass: np.ndarray, probs: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    below = np.cumsum(mass[order])
    return values[order[np.searchsorted(below, probs * below[-1])]]


def _segment_quantile(lower: np.ndarray, upper: np.ndarray, mass: np.ndarray, prob: float) -> float:
    low, high = lower.min(), upper.max()
    while True:
        # Split at a segment's end, so that heavy tails cost no more steps than light ones.
        ends = np.concatenate([lower[lower > low], upper[upper < high]])
        if not len(ends):
            break
        sample = ends[:: max(1, len(ends) // 64)]
        x = np.sort(sample)[len(sample) // 2]
        if mass @ _share_below(x, lower, upper) < prob:
            low, passed = x, upper <= x
            prob -= mass[passed].sum()
        else:
            high, passed = x, lower >= x
        lower, upper, mass = lower[~passed], upper[~passed], mass[~passed]
    if not len(mass):
        return float(high)
    return float(np.interp(prob, [mass @ _share_below(x, lower, upper) for x in (low, high)], [low, high]))


def _share_below(x: float, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return np.where(upper <= x, 1, (np.clip(x, lower, upper) - lower) / np.maximum(upper - lower, 1e-300))
