"""A bend for each direction in which the posterior of the coefficients has one long tail.

When coefficients separate the outcomes, the data confine them to a cone, and only their Student-t priors bound it.
NUTS explores that badly. The map y → (1 − s) y + s (exp(bend · y) − 1) / bend is exponential towards the tail and takes
short steps towards the wall. It acts on the terms themselves, so that the walls stay in place as the spreads change.

If the cone has as many edges as dimensions, as when levels of a category have no events, each edge is bent on its own.
Otherwise the first axis runs up the middle of the cone, and the others widen along it, by a power of the bend's rate.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from hiermodels.engines.general.mode import Local, factorise
from hiermodels.maths.elementary import exp, log1p

EXPONENTIAL_SHARE = 0.85
# A tail is long if the density falls as little as a normal's does at USUAL sds only beyond LONG of them.
USUAL, LONG = 3.0, 4.0
DISTANCES = LONG * 1.6 ** np.arange(-4, 8)
BENDS = np.linspace(0.01, 1.3, 40)
# The distance, in sds, at which a cone's width is measured.
FAR = 25.0
# A bend makes steeper any wall that is not at right angles to its axis, so where there are such walls it is gentle.
GENTLE_BEND = 0.4


def bend(y: Any, bends: Any) -> tuple[Any, Any]:
    """The moved values, and the log of the map's rate, in NumPy or PyTensor. No bend is zero."""
    growth = EXPONENTIAL_SHARE * (exp(bends * y) - 1)
    return (1 - EXPONENTIAL_SHARE) * y + growth / bends, log1p(growth)


class Skew(NamedTuple):
    """``axes`` has a row for each direction among the terms, and ``duals`` the rows that measure a move along them."""

    axes: np.ndarray
    duals: np.ndarray
    bends: np.ndarray
    powers: np.ndarray

    @classmethod
    def none(cls, size: int) -> "Skew":
        return cls(np.empty((0, size)), np.empty((0, size)), np.empty(0), np.empty(0))

    def bent(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The moves from the centre, which run along the first axis, and the log Jacobian."""
        y = moves @ self.duals.T
        moved, log_rates = bend(y, self.bends)
        log_widths = log_rates[:, :1] * self.powers
        return moves + (moved * np.exp(log_widths) - y) @ self.axes, (log_rates + log_widths).sum(axis=1)

    def straightened(self, moves: np.ndarray) -> np.ndarray:
        """The inverse of ``bent``."""

        def inverse(moved: np.ndarray) -> np.ndarray:
            level = (self.bends * moved + EXPONENTIAL_SHARE) / (1 - EXPONENTIAL_SHARE)
            return (level - special.wrightomega(level + special.logit(EXPONENTIAL_SHARE))) / self.bends

        moved = moves @ self.duals.T
        log_widths = bend(inverse(moved), self.bends)[1][:, :1] * self.powers
        return moves + (inverse(moved * np.exp(-log_widths)) - moved) @ self.axes


def _reach(here: Local, axis: np.ndarray) -> float:
    """How far along the axis the density has fallen as much as a normal's does at ``USUAL`` sds."""
    falls = np.nan_to_num([here.value - here.moved(x * axis).value for x in DISTANCES], nan=1e9, posinf=1e9)
    return float(np.interp(USUAL**2 / 2, np.maximum.accumulate(falls), DISTANCES))


def _needed_bend(middle: Local, axis: np.ndarray) -> float:
    """Zero if neither tail is long."""
    falls = np.nan_to_num([middle.value - middle.moved(x * axis).value for x in (LONG, -LONG)], nan=np.inf)
    if falls.min() >= USUAL**2 / 2:
        return 0.0
    sign = 1 if falls[0] < falls[1] else -1
    return sign * float(np.interp(_reach(middle, sign * axis), bend(np.array(USUAL), BENDS)[0], BENDS))


def _up_the_middle(middle: Local, span: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Axes of the cone's span. The first leads to the middle of a far slice."""
    precision = span.T @ np.linalg.solve(covariance, span)
    # At the mode, the data push the coefficients outwards as hard as their priors pull back.
    push = span.T @ (middle.scores @ middle.layout.design)[-len(span) :]
    ray = np.linalg.solve(precision, push)
    ray /= np.sqrt(ray @ precision @ ray)
    across = linalg.null_space((precision @ ray)[None])
    across = across @ np.linalg.inv(np.linalg.cholesky(across.T @ precision @ across)).T
    terms = np.vstack([np.zeros((len(middle.terms) - len(span), len(ray))), span])
    far = middle.moved(FAR * terms @ ray)
    for _ in range(30):
        curvature = (terms @ across).T @ (far.precision @ terms @ across)
        step = terms @ across @ np.linalg.solve(curvature, far.gradient @ terms @ across)
        trials = (far.moved(step / 2**halvings) for halvings in range(12))
        if (better := next((trial for trial in trials if trial.value > far.value + 1e-3), None)) is None:
            break
        far = better
    # The slice is nearly level inside the cone, so its highest point may be beside a wall.
    across = across @ np.linalg.eigh(curvature)[1]
    for axis in (terms @ across).T:
        far = far.moved(axis * (_reach(far, axis) - _reach(far, -axis)) / 2)
    return np.column_stack([(far.terms - middle.terms)[-len(span) :] / FAR, span @ across])


def measure(middle: Local) -> Skew:
    """From the density about its mode, at the middle's spreads."""
    layout, size = middle.layout, len(middle.terms)
    count = size - layout.joint_effects
    if not count:
        return Skew.none(size)
    covariance = factorise(middle.precision)[0](np.eye(size, count, count - size))[-count:]
    precision = np.linalg.inv(covariance)
    span, has_edges, _, is_part = layout.open_cone
    span = np.pad(span, ((layout.further.size, 0), (0, 0)))
    is_widened = bool(span.size) and not has_edges
    if not span.size:
        # The further terms have at most exponential tails, of which a bend would make walls.
        basis = np.linalg.inv(np.linalg.cholesky(precision)).T[:, layout.further.size :]
    else:
        basis = _up_the_middle(middle, span, covariance) if is_widened else span
    duals = np.linalg.solve(basis.T @ precision @ basis, basis.T @ precision)
    sds = np.sqrt(np.diag(duals @ covariance @ duals.T))
    # Joint effects stay out of it: their prior would be a wall across any axis that moved them.
    duals, axes = (np.pad(x, ((0, 0), (size - count, 0))) for x in (duals / sds[:, None], (basis * sds).T))

    bends, powers = np.array([_needed_bend(middle, axis) for axis in axes]), np.zeros(len(axes))
    if is_widened or is_part:
        bends = np.clip(bends, -GENTLE_BEND, GENTLE_BEND)
    if is_widened:
        # The cone's growing width makes this tail longer than it looks along the axis.
        bends[0] = GENTLE_BEND
        far, rate = middle.moved(FAR * axes[0]), 1 + GENTLE_BEND * FAR
        for k, axis in enumerate(axes[1:], 1):
            near_width, far_width = (_reach(at, axis) + _reach(at, -axis) for at in (middle, far))
            powers[k] = np.clip(np.log(far_width / near_width) / np.log(rate), 0, 1)
    kept = (bends != 0) | (powers > 0)
    return Skew(axes[kept], duals[kept], np.where(bends, bends, BENDS[0])[kept], powers[kept])
