"""The marginal likelihood of groups with one effect each, as one loop. Its NumPy twin is in ``marginals.py``.

The quadrature is that of ``maths.tabulated``, but for a short cut: a product that is narrow beside its curve's unit is
nearly normal, and a few Gauss–Hermite nodes do. With z = (θ − centre) / sd, the derivatives of a log integral are the
posterior means of z / sd (for the centre) and of z² − 1 (for log sd). A mixture's are its components', averaged with
their posterior weights. Distances are in each group's own unit, from its estimate.

The coefficients' priors and the residuals within levels are in the loop too, since as PyTensor expressions they add
seconds to the first compilation.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numba.extending import register_jitable
from scipy import special

from hiermodels.engines.tabulated.marginals import FALLING
from hiermodels.graphs.ops import JIT, Loop
from hiermodels.maths.tabulated import DEPTH, HALVINGS, KNEE_WIDTH, LEAST_WIDTH

# What the sum leaves out is then less than the error of the mixture itself. A grid needs more, for a smooth density.
SUM_DEPTH = 10.0
NODES = 24
NARROW = 0.33
# A normal that is itself narrow needs fewer nodes: two, and one more for each tenth of a unit in its sd.
FEWEST_HERMITE, MOST_HERMITE, HERMITE_NODES_A_UNIT = 4, 9, 10
HERMITE_NODES, HERMITE_WEIGHTS = np.zeros((2, MOST_HERMITE + 1, MOST_HERMITE))
for _count in range(FEWEST_HERMITE, MOST_HERMITE + 1):
    _nodes, _weights = special.roots_hermitenorm(_count)
    HERMITE_NODES[_count, :_count], HERMITE_WEIGHTS[_count, :_count] = _nodes, _weights * np.exp(_nodes**2 / 2)
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2

# Positions in the kernel's first input, in which the free coordinates come last.
TAU, SIGMA, LOG_SLAB, LOG_NULL, FIRST_FREE = range(5)
INPUTS = "groups", "columns", "ladder", "pieces", "anchors", "piece_at_step", "within", "row_count", "priors"


# These helpers make no arrays, so they need not count references to those that they are given.
_jitable = register_jitable(**JIT, fastmath={"contract"}, _nrt=False)


class _Integrand(NamedTuple):
    """A group's tabulated likelihood times a normal density, as a function of z."""

    pieces: np.ndarray
    anchors: np.ndarray
    piece_at_step: np.ndarray
    group: int
    centre: float
    spread: float


class _Integral(NamedTuple):
    """Its logarithm, and the derivatives of that with respect to the normal's centre and log sd."""

    log_value: float
    by_centre: float
    by_log_sd: float


class _SinhNodes(NamedTuple):
    """Nodes at z = knee + width × sinh(u), for u from ``first`` in even steps."""

    knee: float
    width: float
    first: float
    step: float


@_jitable
def _log_integrand(f: _Integrand, z: float) -> float:
    x, last = f.centre + f.spread * z, len(f.piece_at_step) - 1
    step = (x - f.anchors[0]) * ((last - 1) / (f.anchors[-1] - f.anchors[0])) + 1
    piece = int(f.piece_at_step[int(min(step, last)) if step > 0 else 0])
    distance, total = x - f.anchors[piece], 0.0
    for power in range(5, -1, -1):
        total = total * distance + f.pieces[f.group, piece, power]
    return total - z * z / 2


@_jitable
def _mode(f: _Integrand) -> tuple[float, ...]:
    """The mode in z, the curvature there, and the gradient there of the log likelihood alone."""
    pieces, anchors, _, group, centre, spread = f
    piece, beyond = 0, len(anchors)
    while beyond - piece > 1:
        trial = (piece + beyond) // 2
        if spread * spread * pieces[group, trial, 1] > anchors[trial] - centre:
            piece = trial
        else:
            beyond = trial
    low = (anchors[piece] - centre) / spread if piece else -np.inf
    high = (anchors[beyond] - centre) / spread if beyond < len(anchors) else np.inf
    z, gradient, curvature = min(max(0.0, low), high), 0.0, 0.0
    for _ in range(4):
        distance, gradient, second = centre - anchors[piece] + spread * z, 0.0, 0.0
        for power in range(5, 0, -1):
            second = second * distance + gradient
            gradient = gradient * distance + power * pieces[group, piece, power]
        curvature, before = spread * spread * max(-second, 0.0), z
        z = min(max((spread * gradient + curvature * z) / (1 + curvature), low), high)
        if (z - before) ** 2 * (1 + curvature) < 1e-4:
            break
    return z, 1 + curvature, gradient


@_jitable
def _sinh_nodes(f: _Integrand, mode: float, peak: float, sd: float) -> _SinhNodes:
    """They span the range in which the integrand is within ``DEPTH`` of its peak."""
    low = high = mode
    for side in (-1.0, 1.0):
        near, far = min(sd, 1 / f.spread), np.sqrt(2 * DEPTH)
        for _ in range(HALVINGS if far > 7 * near else 0):
            middle = np.sqrt(near * far)
            if _log_integrand(f, mode + side * middle) < peak - DEPTH:
                far = middle
            else:
                near = middle
        low, high = min(low, mode + side * far), max(high, mode + side * far)
    knee = min(max(-f.centre / f.spread, low), high)
    fall = peak - _log_integrand(f, knee)
    width = max(KNEE_WIDTH / f.spread, LEAST_WIDTH * (high - low)) * np.exp(min(max(fall, 0.0), DEPTH) / 2)
    first = math.asinh((low - knee) / width)
    step = (math.asinh((high - knee) / width) - first) / NODES
    return _SinhNodes(knee, width, first + step / 2, step)


@_jitable
def _tabulated_integral(f: _Integrand) -> _Integral:
    mode, curvature, gradient = _mode(f)
    peak, scale = _log_integrand(f, mode), 1 / np.sqrt(curvature)
    needed = 3 + HERMITE_NODES_A_UNIT * f.spread
    narrow = needed < MOST_HERMITE + 1 or f.spread * scale < NARROW
    count = max(int(needed), FEWEST_HERMITE) if needed < MOST_HERMITE else MOST_HERMITE if narrow else NODES
    knee, width, exp_u, growth = 0.0, 0.0, 1.0, 1.0
    if not narrow:
        knee, width, first, step = _sinh_nodes(f, mode, peak, scale)
        exp_u, growth, scale = np.exp(first), np.exp(step), step * width
    mass = mean = square = 0.0
    for node in range(count):
        if narrow:
            z, weight = mode + scale * HERMITE_NODES[count, node], HERMITE_WEIGHTS[count, node]
        else:
            z, weight = knee + width * (exp_u - 1 / exp_u) / 2, (exp_u + 1 / exp_u) / 2
            exp_u *= growth
        weight *= np.exp(_log_integrand(f, z) - peak)
        mass, mean, square = mass + weight, mean + weight * z, square + weight * z * z
    # With next to no spread, the mean of z is all rounding.
    by_centre = gradient if curvature < 1 + 1e-8 and f.spread < 1e-4 else mean / (mass * f.spread)
    return _Integral(peak + np.log(mass * scale) - LOG_ROOT_TWO_PI, by_centre, square / mass - 1)


@_jitable
def _normal_integral(ceiling: float, centre: float, spread: float) -> _Integral:
    precision = 1 / (1 + spread * spread)
    by_centre = -centre * precision
    log_value = ceiling + (np.log(precision) + centre * by_centre) / 2
    return _Integral(log_value, by_centre, spread * spread * (by_centre * by_centre - precision))


@_jitable
def _add_scores(table: np.ndarray, x: np.ndarray, scale: float, gradient: np.ndarray) -> tuple[float, float]:
    """Of rows like those of ``CoefficientPriors.table``, over ``scale``: the log density, and its derivative in the log
    of that scale, both without the normalising constants. The other derivatives are added to ``gradient``.
    """
    total = by_log_scale = 0.0
    for row in range(len(table)):
        freedom, score = table[row, 0], table[row, 1]
        for i in range(table.shape[1] - 2):
            score += table[row, 2 + i] * x[FIRST_FREE + i]
        score /= scale
        total -= (freedom + 1) / 2 * math.log1p(score * score / freedom)
        by_score = -(freedom + 1) * score / (freedom + score * score)
        by_log_scale -= by_score * score
        for i in range(table.shape[1] - 2):
            gradient[FIRST_FREE + i] += by_score / scale * table[row, 2 + i]
    return total, by_log_scale


@cache
def _mixture(is_tabulated: bool) -> Any:
    """The operation. Numba drops the branch that is not taken, so normal likelihoods compile no quadrature."""

    def _mixture_likelihood(
        x: np.ndarray,
        groups: np.ndarray,
        columns: np.ndarray,
        ladder: np.ndarray,
        pieces: np.ndarray,
        anchors: np.ndarray,
        piece_at_step: np.ndarray,
        within: np.ndarray,
        row_count: np.ndarray,
        priors: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row of ``groups`` is an integrator's ``GroupInputs``."""
        total, gradient, tau, sigma = np.zeros(1), np.zeros(len(x)), max(x[TAU], 1e-100), x[SIGMA]
        residuals, by_log_sigma = _add_scores(within, x, sigma, gradient)
        total[0] = _add_scores(priors, x, 1.0, gradient)[0] + residuals - row_count[0] * np.log(sigma)
        for j in range(len(groups)):
            distance, unit, weight = groups[j, 0], groups[j, 1], groups[j, 2]
            ceiling, at_spike = groups[j, 3], groups[j, 4]
            for i in range(columns.shape[1]):
                distance += columns[j, i] * x[FIRST_FREE + i]
            per_unit = 1 / (unit * sigma)
            centre, scale = distance * per_unit, tau * per_unit
            # The sums are kept relative to their largest term.
            top, null = x[LOG_NULL] + at_spike, 1.0
            slab = by_centre = by_log_sd = 0.0
            for k in range(len(ladder)):
                log_weight, spread, log_wider = ladder[k, 0], scale * ladder[k, 1], ladder[k, 2]
                if is_tabulated:
                    own = _tabulated_integral(_Integrand(pieces, anchors, piece_at_step, j, centre, spread))
                else:
                    own = _normal_integral(ceiling, centre, spread)
                term, size = x[LOG_SLAB] + log_weight + own.log_value, 1.0
                if term > top:
                    shrink, top = np.exp(top - term), term
                    null, slab = null * shrink, slab * shrink
                    by_centre, by_log_sd = by_centre * shrink, by_log_sd * shrink
                else:
                    size = np.exp(term - top)
                slab += size
                by_centre, by_log_sd = by_centre + size * own.by_centre, by_log_sd + size * own.by_log_sd
                highest = own.log_value if 1 + own.by_log_sd < FALLING else ceiling
                if not log_wider + highest > top - SUM_DEPTH:
                    break
            total[0] += weight * (top + np.log(null + slab))
            weight /= null + slab
            by_log_sigma -= weight * (by_log_sd + by_centre * centre)
            gradient[TAU] += weight * by_log_sd
            gradient[LOG_SLAB] += weight * slab
            gradient[LOG_NULL] += weight * null
            for i in range(columns.shape[1]):
                gradient[FIRST_FREE + i] += weight * by_centre * per_unit * columns[j, i]
        gradient[TAU], gradient[SIGMA] = gradient[TAU] / tau, (by_log_sigma - row_count[0]) / sigma
        return total, gradient

    return Loop(_mixture_likelihood)


def likelihood(values: Mapping[str, Any], inputs: Mapping[str, Any], is_tabulated: bool) -> Any:
    shares = pt.log(values.get("share", 1.0)), pt.log(values.get("1-share", 1.0))
    leading = values.get("tau", 0.0), values.get("sigma", 1.0), *shares
    x = pt.concatenate([pt.stack([pt.cast(value, "float64") for value in leading]), values["free"]])
    return _mixture(is_tabulated)(x, *(inputs[name] for name in INPUTS))[0]
