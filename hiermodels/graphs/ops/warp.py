"""``maths.warp.Transport`` at one point, with its log Jacobian and the derivatives of both."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from hiermodels.graphs.ops.loop import JIT, NUMBER, ArrayLoop
from hiermodels.maths.warp import AT_ZERO, EDGES, RAMPS, STEEPNESS

EDGE_FACTORS = np.exp(-STEEPNESS * EDGES)
# Where each ramp's value, first derivative and second derivative are kept.
VALUE, SLOPE, BEND = 0, 1, 2


@register_jitable(**JIT)
def _ramps(z: np.ndarray, size: int) -> np.ndarray:
    """With shape (coordinates, ramps, 3). Each ramp is one hinge less the next, and a hinge's slope is a step."""
    ramps = np.zeros((size, RAMPS, 3))
    for i in range(size):
        # One exponential serves every edge. Far to the right, where it would overflow, the hinges are straight.
        curved = min(z[i], 100.0)
        growth = np.exp(STEEPNESS * curved)
        hinge, step = z[i], 1.0
        for k in range(RAMPS):
            next_hinge = next_step = 0.0
            if k < RAMPS - 1:
                odds = growth * EDGE_FACTORS[k]
                next_hinge = np.log(1 + odds) / STEEPNESS + (z[i] - curved)
                next_step = odds / (1 + odds)
            ramps[i, k, VALUE] = hinge - next_hinge - AT_ZERO[k]
            ramps[i, k, SLOPE] = step - next_step
            ramps[i, k, BEND] = STEEPNESS * (step * (1 - step) - next_step * (1 - next_step))
            hinge, step = next_hinge, next_step
    return ramps


def _transported(
    z: np.ndarray,
    lengths: np.ndarray,
    origin: np.ndarray,
    drift: np.ndarray,
    log_slopes: np.ndarray,
    log_slope_drift: np.ndarray,
    mix: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """``result`` is the new coordinates, then the log Jacobian. ``derivative`` has a row for each old coordinate."""
    size = len(origin)
    ramps, result, derivative = _ramps(z, size), np.zeros(size + 1), np.zeros((size, size + 1))
    for i in range(size):
        # The centre, which moves with the first coordinate.
        result[i] += origin[i]
        for k in range(RAMPS):
            result[i] += drift[i, k] * ramps[0, k, VALUE]
            derivative[0, i] += drift[i, k] * ramps[0, k, SLOPE]

        # The warp of z[i]. Its derivatives in z[i] are ``rate`` and ``bend``, and those in z[0] end in "drift".
        warped = rate = bend = warped_drift = rate_drift = 0.0
        for k in range(RAMPS):
            log_slope, change = log_slopes[i, k], 0.0
            if i > 0:
                for m in range(RAMPS):
                    log_slope += log_slope_drift[i, k, m] * ramps[0, m, VALUE]
                    change += log_slope_drift[i, k, m] * ramps[0, m, SLOPE]
            slope = np.exp(log_slope)
            warped += slope * ramps[i, k, VALUE]
            rate += slope * ramps[i, k, SLOPE]
            bend += slope * ramps[i, k, BEND]
            warped_drift += change * slope * ramps[i, k, VALUE]
            rate_drift += change * slope * ramps[i, k, SLOPE]

        # Its part of the log Jacobian.
        result[size] += np.log(rate)
        derivative[i, size] += bend / rate
        derivative[0, size] += rate_drift / rate

        # Its part of every new coordinate.
        for j in range(size):
            result[j] += mix[j, i] * warped
            derivative[i, j] += mix[j, i] * rate
            derivative[0, j] += mix[j, i] * warped_drift

    sampled, free, log_jacobian = np.empty(int(lengths[0])), np.empty(int(lengths[1])), np.zeros(1)
    log_jacobian[0] = result[size]
    for i in range(len(sampled)):
        sampled[i] = result[i]
    for i in range(len(sampled), len(sampled) + len(free)):
        free[i - len(sampled)] = result[i] if i < size else z[i]
    for i in range(len(sampled) + len(free), len(z)):
        log_jacobian[0] -= z[i] * z[i] / 2
    return sampled, free, log_jacobian, derivative


def _transported_gradient(
    of_sampled: np.ndarray,
    of_free: np.ndarray,
    of_log_jacobian: np.ndarray,
    derivative: np.ndarray,
    z: np.ndarray,
) -> np.ndarray:
    gradient, size, count = np.empty(len(z)), len(derivative), len(of_sampled)
    for i in range(size):
        gradient[i] = of_log_jacobian[0] * derivative[i, size]
        for j in range(size):
            gradient[i] += (of_sampled[j] if j < count else of_free[j - count]) * derivative[i, j]
    for i in range(size, count + len(of_free)):
        gradient[i] = of_free[i - count]
    for i in range(count + len(of_free), len(z)):
        gradient[i] = -of_log_jacobian[0] * z[i]
    return gradient


def _backward(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    return [ArrayLoop(_transported_gradient, [1])(*cotangents[:3], outputs[3], inputs[0])]


def transported(z: Any, lengths: Any, *transport: Any) -> tuple[Any, Any, Any]:
    """The sampled parameters' coordinates, the free ones, and the log Jacobian. ``lengths`` has the first two's.

    Coordinates past the transport's own pass through as they are. Any that is left over is standard normal.
    """
    sampled, free, log_jacobian, _ = ArrayLoop(_transported, [1, 1, NUMBER, 2], _backward)(z, lengths, *transport)
    return sampled, free, log_jacobian.sum()
