"""Newton's method for smooth functions that are cheap to evaluate at many points at once."""

from collections.abc import Callable
from functools import cache

import numpy as np

type BatchFunction = Callable[[np.ndarray], np.ndarray]

LONGEST_MOVE = 3.0
TRIALS = np.array([0, 2, 1, 1 / 2, 1 / 4, 1 / 16, 1 / 64, 1 / 1024])


@cache
def stencil(size: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """A row for each point that ``differences`` needs, and the pairs of axes."""
    axes, pairs = np.eye(size), np.triu_indices(size, 1)
    offsets = np.vstack([axes, axes[pairs[0]] + axes[pairs[1]]])
    return np.vstack([np.zeros(size), offsets, -offsets]), pairs


def differences(values: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian, from values whose first axis runs over the ``stencil``."""
    (i, j), axes = stencil(size)[1], np.arange(size)
    forward, backward = np.split(values[1:] - values[0], 2)
    second, hessian = forward + backward, np.empty((size, size, *values.shape[1:]))
    hessian[axes, axes] = second[:size]
    hessian[i, j] = hessian[j, i] = (second[size:] - second[i] - second[j]) / 2
    return (forward - backward)[:size] / 2, hessian


def _derivatives(f: BatchFunction, x: np.ndarray, basis: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    gradient, hessian = differences(f(x + step * stencil(len(x))[0] @ basis.T), len(x))
    return gradient / step, hessian / step**2


def _principal_axes(hessian: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The curvatures and their axes. Each is made positive, and large enough to keep a step of one sd within bounds."""
    curvatures, axes = np.linalg.eigh(-hessian)
    least = np.maximum(((basis @ axes) ** 2).sum(axis=0) / LONGEST_MOVE**2, 1 / 64)
    return np.maximum(np.abs(curvatures), least), axes


def inverse_curvature_root(f: BatchFunction, x: np.ndarray, basis: np.ndarray, step: float) -> np.ndarray:
    """A square root of the inverse curvature at x, from differences along a rough one."""
    curvatures, axes = _principal_axes(np.nan_to_num(_derivatives(f, x, basis, step)[1], posinf=0, neginf=0), basis)
    return basis @ axes / np.sqrt(curvatures)


def maximise(f: BatchFunction, x: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """A local maximum of a log density, and a square root of the inverse curvature there.

    Coordinates should be logarithms or otherwise of order one. Differences are taken along the current estimate of
    the principal axes, so the result does not depend on how narrow or tilted the peak is. ``tolerance`` is in sds.
    """
    basis, step = 0.2 * np.eye(len(x)), min(0.3, np.sqrt(tolerance))
    for _ in range(100 if len(x) else 0):
        gradient, hessian = _derivatives(f, x, basis, step)
        if not np.isfinite(hessian).all():
            basis = basis / 4
            continue
        curvatures, axes = _principal_axes(hessian, basis)
        basis, move = basis @ axes / np.sqrt(curvatures), axes.T @ gradient / np.sqrt(curvatures)
        direction = basis @ move
        trials = x + TRIALS[:, None] * direction / max(1, np.abs(direction).max() / LONGEST_MOVE)
        best = int(np.argmax(f(trials)))
        x = trials[best]
        if curvatures.min() > 1 / 4 and curvatures.max() < 4 and (best == 0 or np.abs(move).max() < tolerance):
            break
    return x, basis


def best_maximum(f: BatchFunction, starts: np.ndarray, zeroable: range) -> np.ndarray:
    """The highest maximum from several starts. A coordinate in ``zeroable`` is set to zero if that costs nothing."""
    found = np.array([maximise(f, start, 1e-6)[0] for start in starts])
    # Climbs to the same maximum differ in their last digits, and rounding should not choose between them.
    heights = f(found)
    x = found[np.argmax(heights >= heights.max() - 1e-8)]
    for index in reversed(zeroable):
        zeroed = np.where(np.arange(len(x)) == index, 0, x)
        at_zero, here = f(np.array([zeroed, x]))
        x = zeroed if at_zero > here - 1e-8 else x
    return x


def normal_scores(dimensions: int) -> np.ndarray:
    """Evenly spread standard normal points, with a mean of exactly zero and a covariance of exactly one."""
    from scipy import special, stats

    half = special.ndtri(stats.qmc.Sobol(dimensions, rng=0).random_base2(11).clip(1e-9, 1 - 1e-9))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.stack([half, -half], axis=1).reshape(-1, dimensions)


def around_maximum(f: BatchFunction, x: np.ndarray, held: int) -> np.ndarray:
    """Points from the normal approximation at a maximum, with its first ``held`` coordinates fixed."""
    if held == len(x):
        return x[None]

    def whole(free: np.ndarray) -> np.ndarray:
        return np.hstack([np.tile(x[:held], (len(free), 1)), free])

    root = maximise(lambda free: f(whole(free)), x[held:], 1e-3)[1]
    return whole(x[held:] + normal_scores(len(root)) @ root.T)
