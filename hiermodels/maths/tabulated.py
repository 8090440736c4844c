"""Concave log likelihoods of one effect as tables, and their products with normal densities.

A curve ℓ(θ) is stored as quintic pieces that match its value and two derivatives at knots, which are close together
near the curve's own origin. Past the last knots it goes on as a line, as the log likelihood of a count does.

exp ℓ(θ) × Normal(θ; centre, spread²) has one mode, but may be far from normal: with no events in one arm, it is a wide
normal cut off by a sharp edge. Gauss–Hermite nodes miss such an edge. So we find where the product has fallen by
``DEPTH`` on each side, and use the trapezoid rule in u, where θ = knee + width × sinh(u). The steps are even when the
range is short, and otherwise lengthen away from the edge. The error falls exponentially with the number of nodes
(Trefethen and Weideman, 2014). We work in z = (θ − centre) / spread, where a spread of zero is no special case.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial import legendre

STEPS_A_UNIT = 4
_RIGHT = np.round(2 * np.sinh(np.arange(33) / 8) * STEPS_A_UNIT) / STEPS_A_UNIT
KNOTS = np.concatenate([-_RIGHT[:0:-1], _RIGHT])
# Piece i lies between BOUNDS[i] and BOUNDS[i + 1], and is a polynomial in the distance from ANCHORS[i].
BOUNDS = np.concatenate([[-np.inf], KNOTS, [np.inf]])
ANCHORS = np.concatenate([KNOTS[:1], KNOTS])
PIECE_AT_STEP = np.searchsorted(KNOTS, np.arange(KNOTS[0], KNOTS[-1] + 0.3, 1 / STEPS_A_UNIT) - 0.5 / STEPS_A_UNIT)

DEPTH = 18.0
NODES = 28
KNEE_WIDTH = 1.5
# As a share of the range. It keeps nodes for the rest of the product when the edge is next to nothing.
LEAST_WIDTH = 3e-4
NEWTON_STEPS = 4
HALVINGS = 5
FLAT_SDS = 1.3
LEAST_SPREAD = 1e-100
TAIL_NODES, TAIL_WEIGHTS = legendre.leggauss(12)


@dataclass(frozen=True, eq=False)
class Curves:
    """Curve g has knots at ``origin[g] + unit[g] * KNOTS``. ``pieces`` has shape (6 powers, curves, pieces)."""

    origin: np.ndarray
    unit: np.ndarray
    pieces: np.ndarray

    @classmethod
    def through(cls, origin: np.ndarray, unit: np.ndarray, derivatives: np.ndarray) -> Self:
        """From the value, gradient and second derivative at each knot, with shape (3, curves, knots)."""
        value, gradient, second = (derivatives[order] * unit[:, None] ** order for order in range(3))
        width = np.diff(KNOTS)
        # What the parabola from the left knot misses at the right one.
        value_gap = np.diff(value) - width * (gradient[:, :-1] + width * second[:, :-1] / 2)
        gradient_gap = (np.diff(gradient) - width * second[:, :-1]) * width
        second_gap = np.diff(second) * width**2
        pieces = np.zeros((6, len(origin), len(ANCHORS)))
        pieces[0, :, 1:], pieces[1, :, 1:] = value, gradient
        pieces[:2, :, 0] = pieces[:2, :, 1]
        pieces[2, :, 1:-1] = second[:, :-1] / 2
        pieces[3, :, 1:-1] = (10 * value_gap - 4 * gradient_gap + second_gap / 2) / width**3
        pieces[4, :, 1:-1] = (-15 * value_gap + 7 * gradient_gap - second_gap) / width**4
        pieces[5, :, 1:-1] = (6 * value_gap - 3 * gradient_gap + second_gap / 2) / width**5
        return cls(origin, unit, pieces)

    def __getitem__(self, curves: Any) -> Self:
        return type(self)(self.origin[curves], self.unit[curves], self.pieces[:, curves])

    @cached_property
    def _flat(self) -> np.ndarray:
        return np.ascontiguousarray(self.pieces).reshape(6, -1)

    def height(self, curve: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The curves at ``x`` units from their origins."""
        step = np.fmin(np.fmax((x - KNOTS[0]) * STEPS_A_UNIT + 1, 0), len(PIECE_AT_STEP) - 1)
        piece = PIECE_AT_STEP.take(step.astype(np.intp))
        distance, index = x - ANCHORS.take(piece), piece + curve * len(ANCHORS)
        total = self._flat[5].take(index)
        for power in range(4, -1, -1):
            total *= distance
            total += self._flat[power].take(index)
        return total

    def __call__(self, curve: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self.height(curve, (theta - self.origin[curve]) / self.unit[curve])

    def expression(self, theta: Any) -> Any:
        """Every curve at its own entry of ``theta``, in PyTensor."""
        import pytensor.tensor as pt

        x = (theta - self.origin) / self.unit
        piece = (x[:, None] >= KNOTS).sum(axis=1)
        distance, total = x - pt.constant(ANCHORS)[piece], 0
        for power in self.pieces[::-1]:
            total = total * distance + pt.constant(power)[np.arange(len(power)), piece]
        return total

    def mode(self, curve: np.ndarray, start: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The z that maximises height(start + spread × z) − z²/2, and the curvature there."""
        first = curve * len(ANCHORS)
        piece = np.zeros(start.shape, np.intp)
        for stride in 2 ** np.arange(len(ANCHORS).bit_length())[::-1]:
            trial = np.minimum(piece + stride, len(ANCHORS) - 1)
            rising = spread**2 * self._flat[1].take(first + trial) > ANCHORS.take(trial) - start
            piece = np.where(rising, trial, piece)
        low, high = (BOUNDS[piece] - start) / spread, (BOUNDS[piece + 1] - start) / spread
        _, c1, c2, c3, c4, c5 = self._flat.take(first + piece, axis=1)
        z, offset = np.clip(0, low, high), start - ANCHORS[piece]
        for _ in range(NEWTON_STEPS):
            t = offset + spread * z
            gradient = c1 + t * (2 * c2 + t * (3 * c3 + t * (4 * c4 + t * 5 * c5)))
            curvature = spread**2 * np.maximum(-2 * c2 - t * (6 * c3 + t * (12 * c4 + t * 20 * c5)), 0)
            z = np.clip((spread * gradient + curvature * z) / (1 + curvature), low, high)
        return z, 1 + curvature

    def in_units(self, curve: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, ...]:
        """The three broadcast together, with the normal's centre and spread in each curve's own units."""
        curve, centre, spread = np.broadcast_arrays(curve, centre, spread)
        unit = self.unit[curve]
        return curve, (centre - self.origin[curve]) / unit, np.maximum(spread / unit, LEAST_SPREAD)

    def sample(self, curve: np.ndarray, start: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws of z from each product, by rejection.

        A concave function lies below its peak, and below any chord's extension. So the bound is flat for a ``reach`` on
        each side of the mode, and then follows the chord from the mode (Gilks, 1992).
        """
        shape, (curve, start, spread) = start.shape, (x.ravel() for x in (curve, start, spread))

        def log_product(z: np.ndarray, own: Any = slice(None)) -> np.ndarray:
            return self.height(curve[own], start[own] + spread[own] * z) - z * z / 2

        mode, curvature = self.mode(curve, start, spread)
        peak, reach = log_product(mode), FLAT_SDS / np.sqrt(curvature)
        # The normal density alone falls by reach²/2.
        falls = np.maximum([peak - log_product(mode + side * reach) for side in (-1, 1)], reach**2 / 2)
        left_mass, right_mass = np.exp(-falls) / falls
        z, waiting = np.full(mode.shape, np.nan), np.flatnonzero(np.isfinite(peak + left_mass + right_mass))
        while count := len(waiting):
            # In reaches from the mode. The flat part is from −1 to 1, and each tail's mass lies beyond it.
            place = rng.uniform(-1 - left_mass[waiting], 1 + right_mass[waiting])
            in_tail, fall = np.abs(place) > 1, falls[(place > 0).astype(np.intp), waiting]
            depth = np.where(in_tail, fall + rng.standard_exponential(count), 0)
            z[waiting] = trial = mode[waiting] + reach[waiting] * np.where(
                in_tail, np.sign(place) * depth / fall, place
            )
            waiting = waiting[peak[waiting] - log_product(trial, waiting) > depth + rng.standard_exponential(count)]
        return z.reshape(shape)


class Product(NamedTuple):
    """Curves times normal densities, in z. All but ``curves`` are arrays of one shape.

    ``peak`` is the log of the product at its ``mode``, ``mass`` its integral over that peak, and ``mean`` and ``sd``
    its moments. It is negligible outside ``knee + width * sinh(u)`` for u from ``first`` to ``last``.
    """

    curves: Curves
    curve: np.ndarray
    start: np.ndarray
    spread: np.ndarray
    mode: np.ndarray
    peak: np.ndarray
    knee: np.ndarray
    width: np.ndarray
    first: np.ndarray
    last: np.ndarray
    mass: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    def at(self, index: Any) -> "Product":
        return Product(self.curves, *(array[index] for array in self[1:]))

    @property
    def log_integral(self) -> np.ndarray:
        return self.peak + np.log(self.mass / np.sqrt(2 * np.pi))

    def _relative(self, z: np.ndarray) -> np.ndarray:
        return np.exp(self.curves.height(self.curve, self.start + self.spread * z) - z * z / 2 - self.peak)

    def density(self, score: np.ndarray) -> np.ndarray:
        """Of the distance from the mean, in sds."""
        return self._relative(self.mean + self.sd * np.clip(score, -1e3, 1e3)) * self.sd / self.mass

    def cdf(self, score: np.ndarray) -> np.ndarray:
        """At a distance from the mean, in sds. The nearer tail is integrated by Gauss–Legendre."""
        u = np.arcsinh((self.mean + self.sd * score - self.knee) / self.width)
        result = np.where(score > 0, 1.0, 0.0)
        inside = (u > self.first) & (u < self.last)
        own, u, above = self.at(inside), u[inside], result[inside]
        half = (np.where(above, own.last, own.first) - u) / 2
        tail = np.zeros(len(u))
        for node, weight in zip(TAIL_NODES, TAIL_WEIGHTS, strict=True):
            sinh_u = np.sinh(u + half * (1 + node))
            tail += weight * own._relative(own.knee + own.width * sinh_u) * np.sqrt(1 + sinh_u**2)
        result[inside] = above - tail * half * own.width / own.mass
        return result

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Distances from the mean, in sds."""
        return (self.curves.sample(self.curve, self.start, self.spread, rng) - self.mean) / self.sd


def multiply(curves: Curves, curve: np.ndarray, centre: np.ndarray, spread: np.ndarray, nodes: int = NODES) -> Product:
    """Each chosen curve's exponential times a normal density. The arrays broadcast together."""
    curve, start, spread = curves.in_units(curve, centre, spread)

    def log_product(z: np.ndarray) -> np.ndarray:
        return curves.height(curve, start + spread * z) - z * z / 2

    mode, curvature = curves.mode(curve, start, spread)
    peak, ends = log_product(mode), []
    for side in (-1, 1):
        # The normal density alone falls far enough by the outer limit.
        near, far = np.minimum(curvature**-0.5, 1 / spread), np.full(mode.shape, np.sqrt(2 * DEPTH))
        for _ in range(HALVINGS):
            middle = np.sqrt(near * far)
            fallen = log_product(mode + side * middle) < peak - DEPTH
            near, far = np.where(fallen, near, middle), np.where(fallen, middle, far)
        ends.append(mode + side * far)
    knee = np.clip(-start / spread, *ends)
    # A knee where there is little mass need not draw the nodes to it.
    width = np.maximum(KNEE_WIDTH / spread, LEAST_WIDTH * (ends[1] - ends[0]))
    width *= np.exp(np.clip(peak - log_product(knee), 0, DEPTH) / 2)
    first, last = (np.arcsinh((end - knee) / width) for end in ends)
    step, sums = (last - first) / nodes, np.zeros((3, *mode.shape))
    for node in range(nodes):
        sinh_u = np.sinh(first + (node + 0.5) * step)
        z = knee + width * sinh_u
        term = np.exp(log_product(z) - peak) * np.sqrt(1 + sinh_u**2)
        z -= mode
        for power in range(3):
            sums[power] += term
            term *= z
    shift = sums[1] / sums[0]
    moments = sums[0] * step * width, mode + shift, np.sqrt(sums[2] / sums[0] - shift**2)
    return Product(curves, curve, start, spread, mode, peak, knee, width, first, last, *moments)
