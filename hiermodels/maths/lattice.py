"""Interpolation and quantiles on evenly spaced grids."""

import numpy as np

STENCIL = 6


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


def draw(log_density: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Positions, in steps and with shape (axes, count), by rejection from a cubic spline of the log density."""
    from scipy import ndimage

    spline = ndimage.spline_filter(_compress(log_density), mode="nearest")
    ceiling = ndimage.maximum_filter(log_density, 2)[(slice(1, None),) * log_density.ndim] + 0.1 * log_density.ndim
    chances = np.exp(ceiling).ravel()
    accepted = np.empty((log_density.ndim, 0))
    while accepted.shape[1] < count:
        cells = rng.choice(len(chances), min(2 * count + 100, 500_000), p=chances / chances.sum())
        at = np.array(np.unravel_index(cells, ceiling.shape)) + rng.random((log_density.ndim, len(cells)))
        height = _expand(ndimage.map_coordinates(spline, at, mode="nearest", prefilter=False))
        accepted = np.hstack([accepted, at[:, rng.random(len(cells)) * chances[cells] < np.exp(height)]])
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


def segment_quantiles(start: np.ndarray, end: np.ndarray, mass: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Quantiles when each ``mass`` is spread evenly between its ``start`` and ``end``."""
    lower, upper, mass = np.minimum(start, end), np.maximum(start, end), mass / mass.sum()
    return np.array([_segment_quantile(lower, upper, mass, prob) for prob in probs])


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
    return np.where(upper <= x, 1, np.clip((x - lower) / np.maximum(upper - lower, 1e-300), 0, 1))
