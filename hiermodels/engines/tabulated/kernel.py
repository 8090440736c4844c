"""The marginal likelihood of groups with one effect each, as one loop. Its NumPy twin is in ``integrators.tabulated``.

The quadrature is that of ``maths.tabulated``, but for a short cut: a product that is narrow beside its curve's unit is
nearly normal, and a few Gauss–Hermite nodes do. With z = (θ − centre) / sd, the derivatives of a log integral are the
posterior means of z / sd (for the centre) and of z² − 1 (for log sd).
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba.extending import register_jitable
from scipy import special

from hiermodels.graphs.ops import JIT, Loop
from hiermodels.maths.tabulated import DEPTH, HALVINGS, KNEE_WIDTH, LEAST_WIDTH

SUM_DEPTH = 14.0
NODES = 24
NARROW = 0.33
HERMITE_NODES, _weights = special.roots_hermitenorm(9)
HERMITE_WEIGHTS = _weights * np.exp(HERMITE_NODES**2 / 2)
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@register_jitable(**JIT)
def _height(pieces: np.ndarray, group: int, anchors: np.ndarray, piece_at_step: np.ndarray, x: float) -> float:
    last = len(piece_at_step) - 1
    step = (x - anchors[0]) * ((last - 1) / (anchors[-1] - anchors[0])) + 1
    piece = int(piece_at_step[int(min(step, last)) if step > 0 else 0])
    distance, total = x - anchors[piece], 0.0
    for power in range(5, -1, -1):
        total = total * distance + pieces[group, piece, power]
    return total


@register_jitable(**JIT)
def _mode(pieces: np.ndarray, group: int, anchors: np.ndarray, start: float, spread: float) -> tuple[float, ...]:
    """The mode in z, the curvature there, and the curve's own slope there."""
    piece, beyond = 0, len(anchors)
    while beyond - piece > 1:
        trial = (piece + beyond) // 2
        if spread * spread * pieces[group, trial, 1] > anchors[trial] - start:
            piece = trial
        else:
            beyond = trial
    low = (anchors[piece] - start) / spread if piece else -np.inf
    high = (anchors[beyond] - start) / spread if beyond < len(anchors) else np.inf
    z, slope, bend = min(max(0.0, low), high), 0.0, 0.0
    for _ in range(4):
        distance, slope, second = start - anchors[piece] + spread * z, 0.0, 0.0
        for power in range(5, 0, -1):
            second = second * distance + slope
            slope = slope * distance + power * pieces[group, piece, power]
        bend, before = spread * spread * max(-second, 0.0), z
        z = min(max((spread * slope + bend * z) / (1 + bend), low), high)
        if (z - before) ** 2 * (1 + bend) < 1e-4:
            break
    return z, 1 + bend, slope


@register_jitable(**JIT)
def _integrate(
    pieces: np.ndarray, group: int, anchors: np.ndarray, piece_at_step: np.ndarray, start: float, spread: float
) -> tuple[float, ...]:
    """The log integral, and its derivatives with respect to ``start`` and to the log of ``spread``."""
    mode, curvature, slope = _mode(pieces, group, anchors, start, spread)
    peak = _height(pieces, group, anchors, piece_at_step, start + spread * mode) - mode * mode / 2
    sd = 1 / np.sqrt(curvature)
    narrow, knee, width, rising, growth = spread * sd < NARROW, 0.0, 0.0, 1.0, 1.0
    if not narrow:
        low = high = mode
        for side in (-1.0, 1.0):
            near, far = min(sd, 1 / spread), np.sqrt(2 * DEPTH)
            for _ in range(HALVINGS if far > 7 * near else 0):
                middle = np.sqrt(near * far)
                z = mode + side * middle
                if _height(pieces, group, anchors, piece_at_step, start + spread * z) - z * z / 2 < peak - DEPTH:
                    far = middle
                else:
                    near = middle
            low, high = min(low, mode + side * far), max(high, mode + side * far)
        knee = min(max(-start / spread, low), high)
        fall = peak - _height(pieces, group, anchors, piece_at_step, start + spread * knee) + knee * knee / 2
        width = max(KNEE_WIDTH / spread, LEAST_WIDTH * (high - low)) * np.exp(min(max(fall, 0.0), DEPTH) / 2)
        first = math.asinh((low - knee) / width)
        step = (math.asinh((high - knee) / width) - first) / NODES
        rising, growth, sd = np.exp(first + step / 2), np.exp(step), step * width
    mass = mean = square = 0.0
    for node in range(len(HERMITE_NODES) if narrow else NODES):
        if narrow:
            z, weight = mode + sd * HERMITE_NODES[node], HERMITE_WEIGHTS[node]
        else:
            z, weight = knee + width * (rising - 1 / rising) / 2, (rising + 1 / rising) / 2
            rising *= growth
        weight *= np.exp(_height(pieces, group, anchors, piece_at_step, start + spread * z) - z * z / 2 - peak)
        mass, mean, square = mass + weight, mean + weight * z, square + weight * z * z
    # With next to no spread, the mean of z is all rounding.
    pull = slope if curvature < 1 + 1e-8 and spread < 1e-4 else mean / (mass * spread)
    return peak + np.log(mass * sd) - LOG_ROOT_TWO_PI, pull, square / mass - 1


def _mixture_likelihood(
    x: np.ndarray,
    groups: np.ndarray,
    columns: np.ndarray,
    normals: np.ndarray,
    pieces: np.ndarray,
    anchors: np.ndarray,
    piece_at_step: np.ndarray,
    priors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """``x`` is tau, the log shares of the slab and the spike, and the free coordinates.

    A row of ``groups`` has its centre's distance from its estimate when the free coordinates are zero, its unit of
    distance, its weight, its highest log likelihood, and its log likelihood at the spike. With no ``pieces``, the
    likelihoods are normal.
    """
    total, slopes, tau = np.zeros(1), np.zeros(len(x)), max(x[0], 1e-100)
    for j in range(len(groups)):
        start, unit, weight, ceiling = groups[j, 0], groups[j, 1], groups[j, 2], groups[j, 3]
        for i in range(columns.shape[1]):
            start += columns[j, i] * x[3 + i]
        start /= unit
        # The sums are kept relative to their largest term.
        top, null = x[2] + groups[j, 4], 1.0
        slab = pull = widen = 0.0
        for k in range(len(normals)):
            spread = tau * normals[k, 1] / unit
            if len(pieces):
                term, own_pull, own_widen = _integrate(pieces, j, anchors, piece_at_step, start, spread)
            else:
                keep = 1 / (1 + spread * spread)
                term, own_pull = ceiling + (np.log(keep) - start * start * keep) / 2, -start * keep
                own_widen = spread * spread * (own_pull * own_pull - keep)
            term += x[1] + normals[k, 0]
            size = 1.0
            if term > top:
                shrink, top = np.exp(top - term), term
                null, slab, pull, widen = null * shrink, slab * shrink, pull * shrink, widen * shrink
            else:
                size = np.exp(term - top)
            slab, pull, widen = slab + size, pull + size * own_pull, widen + size * own_widen
            if not normals[k, 2] + ceiling > top - SUM_DEPTH:
                break
        total[0] += weight * (top + np.log(null + slab))
        weight /= null + slab
        slopes[0] += weight * widen / tau
        slopes[1] += weight * slab
        slopes[2] += weight * null
        for i in range(columns.shape[1]):
            slopes[3 + i] += weight * pull / unit * columns[j, i]
    # A prior is a centre, one over its scale and one over its degrees of freedom.
    for i in range(len(priors)):
        score, heavy = (x[3 + i] - priors[i, 0]) * priors[i, 1], priors[i, 2]
        total[0] -= (1 / heavy + 1) / 2 * math.log1p(heavy * score * score) if heavy else score * score / 2
        slopes[3 + i] -= priors[i, 1] * score * (1 + heavy) / (1 + heavy * score * score)
    return total, slopes


_mixture: Any = Loop(_mixture_likelihood)


def likelihood(values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
    leading = [values.get("tau", 0.0), pt.log(values.get("share", 1.0)), pt.log(values.get("1-share", 1.0))]
    x = pt.concatenate([pt.stack([pt.cast(value, "float64") for value in leading]), values["free"]])
    names = "groups", "columns", "normals", "pieces", "anchors", "piece_at_step", "coefficient_priors"
    return _mixture(x, *(inputs[name] for name in names))[0]
