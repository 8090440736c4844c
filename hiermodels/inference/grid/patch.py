"""A lattice over one piece of the posterior, which finds its own range and resolution.

It is laid out in coordinates where the piece is close to a standard normal. There an evenly weighted sum converges
exponentially fast (Trefethen and Weideman, 2014, "The exponentially convergent trapezoidal rule"), so a few dozen
nodes an axis are enough. It is widened until its edges hold no mass, and its roughest axis is halved until
interpolation no longer misplaces any.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from hiermodels.inference import transport
from hiermodels.inference.grid.base import Lattice, mesh
from hiermodels.inference.survey import Piece
from hiermodels.maths import lattice

MOST_NODES = {1: 10_000, 2: 200_000, 3: 1_000_000, 4: 2_000_000}
FARTHEST = 16.0
LARGEST_COORDINATE = 300.0


class PatchSettings(NamedTuple):
    """How a grid is built and read. Steps are in the coordinates where the posterior is near a standard normal.

    Attributes:
        step, reach: The first step between nodes, and the first number of steps each way from the middle.
        depth: How far the log density must have fallen at the edges.
        roughness: The share of mass that interpolation may misplace.
        tolerance: The accuracy of tables, as a share of an interval's width.
        fine_step: For quantiles, how finely each line of nodes is cut.
        line_steps: For quantiles, the steps between lines that are tried in turn.
        settled: The change in quantiles, as a share of their range, at which that stops.
    """

    step: float
    reach: int
    depth: float
    roughness: float
    tolerance: float
    fine_step: float
    line_steps: tuple[float, ...]
    settled: float


# For one or two dimensions, and for three or four.
FEW = PatchSettings(0.5, 12, 32.0, 3e-4, 4e-5, 1 / 128, (0.47, 0.25, 0.11, 0.047, 0.019, 0.007), 2e-5)
MANY = PatchSettings(0.75, 6, 14.0, 0.04, 1e-3, 1 / 10, (1.3, 0.9, 0.6), 2e-3)


def _stretch(positions: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Steps that lengthen outwards, to reach heavy tails."""
    return [4 * np.sinh(x / 4) for x in positions]


class Patch:
    """``lattice`` is the result, and ``resolved`` says whether it became smooth within the limit on nodes.

    The first ``logs`` coordinates are logs or logits, which overflow far out.
    """

    def __init__(self, piece: Piece, settings: PatchSettings, logs: int) -> None:
        self._logs = logs
        self.settings, self.cuts, self._log_density = settings, piece.cuts, piece.ridge.log_density
        self._transport = transport.fit(piece.ridge)
        dimensions = len(self._transport.origin)
        axes = [settings.step * np.arange(-settings.reach, settings.reach + 1.0)] * dimensions
        log_mass = self._evaluate(axes)
        if not np.isfinite(log_mass.max()):
            raise ArithmeticError("The posterior density overflows everywhere. Check the scale of the priors.")
        while True:
            log_mass = self._widen(axes, log_mass)
            errors = [_roughness(log_mass - log_mass.max(), axis) for axis in range(dimensions)]
            self.resolved = max(errors) < settings.roughness
            if self.resolved or 2 * log_mass.size > MOST_NODES[dimensions]:
                break
            log_mass = self._refine(axes, log_mass, int(np.argmax(errors)))
        self.lattice = Lattice(axes, log_mass - log_mass.max(), log_mass.max(), self.place)

    def place(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        return self._transport(_stretch(positions))

    def log_volume(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        """The log Jacobian of ``place``."""
        return self._transport.log_jacobian(_stretch(positions)) + sum(np.log(np.cosh(x / 4)) for x in positions)

    def _evaluate(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        positions = mesh(axes)
        u = self.place(positions)
        density = self._log_density(u.reshape(-1, len(axes))).reshape(u.shape[:-1]) + self.log_volume(positions)
        usable = (np.abs(u[..., : self._logs]) < LARGEST_COORDINATE).all(axis=-1) & np.isfinite(density)
        return np.where(usable, density, -np.inf)

    def _widen(self, axes: list[np.ndarray], log_mass: np.ndarray) -> np.ndarray:
        """Twice round, since widening one axis can uncover mass at the edge of another. ``axes`` is updated."""
        for _ in range(2):
            for axis in range(len(axes)):
                for end in (0, -1):
                    log_mass = self._widen_end(axes, log_mass, axis, end)
        return log_mass

    def _widen_end(self, axes: list[np.ndarray], log_mass: np.ndarray, axis: int, end: int) -> np.ndarray:
        depth, step = self.settings.depth, axes[axis][1] - axes[axis][0]
        while abs(axes[axis][end]) < FARTHEST:
            at_edge, highest = log_mass.take(end, axis).max(), log_mass.max()
            if at_edge <= highest - depth:
                break
            new = axes[axis][end] + step * np.array([-2, -1] if end == 0 else [1, 2])
            slab = self._evaluate([*axes[:axis], new, *axes[axis + 1 :]])
            # Far out, the map may stretch a cross-section so much that one node stands for far too much mass.
            if at_edge < highest - depth / 2 and slab.max() > at_edge:
                break
            log_mass = np.concatenate([slab, log_mass] if end == 0 else [log_mass, slab], axis)
            axes[axis] = np.sort(np.concatenate([axes[axis], new]))
        return log_mass

    def _refine(self, axes: list[np.ndarray], log_mass: np.ndarray, axis: int) -> np.ndarray:
        """Halve the step along one axis. ``axes`` is updated."""
        middles, gaps = (axes[axis][1:] + axes[axis][:-1]) / 2, np.arange(1, len(axes[axis]))
        between = self._evaluate([*axes[:axis], middles, *axes[axis + 1 :]])
        axes[axis] = np.insert(axes[axis], gaps, middles)
        return np.insert(log_mass, gaps, between, axis)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws of the unconstrained coordinates."""
        own = self.lattice
        steps = lattice.draw(own.log_mass, count, rng)
        return self.place([axis[0] + step * x for axis, step, x in zip(own.axes, own.steps, steps, strict=True)])

    def scattered(self) -> tuple[np.ndarray, np.ndarray]:
        """Unconstrained coordinates and weights of Sobol points, laid out by a logistic distribution on each axis."""
        from scipy.stats import qmc

        scale, ends = 0.7, np.array([axis[[0, -1]] for axis in self.lattice.axes])
        low, high = special.expit(ends / scale).T
        below = low + (high - low) * qmc.Sobol(len(ends), rng=0).random_base2(17)
        positions = scale * special.logit(below)
        log_mass = lattice.spline(self.lattice.log_mass)(((positions - ends[:, 0]) / self.lattice.steps).T)
        log_layout = np.log(below * (1 - below)).sum(axis=1)
        return self.place(list(positions.T)), special.softmax(log_mass - log_layout)

    def surface(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Unconstrained coordinates on a fine mesh, and the interpolated log density of those, up to a constant."""
        log_mass, fine = self.lattice.log_mass, np.linspace(-4, 4, steps)
        for i, (axis, step) in enumerate(zip(self.lattice.axes, self.lattice.steps, strict=True)):
            log_mass = lattice.resample(log_mass, i, (fine - axis[0]) / step)
        positions = mesh([fine] * log_mass.ndim)
        return self.place(positions), log_mass - self.log_volume(positions)

    @cached_property
    def lost_mass(self) -> float:
        """The share on nodes beside the edge or the limits of floating point: a guide to what lies beyond."""
        log_mass = self.lattice.log_mass
        outside = np.pad(np.isinf(log_mass), 1, constant_values=True)
        beside = np.any([np.roll(outside, shift, axis) for axis in range(outside.ndim) for shift in (1, -1)], axis=0)
        without_padding = (slice(1, -1),) * outside.ndim
        return float(special.softmax(log_mass)[beside[without_padding]].sum())


def _roughness(log_mass: np.ndarray, axis: int) -> float:
    """The share of mass that is misplaced when every other node along an axis is interpolated."""
    halved = np.take(log_mass, np.arange(0, log_mass.shape[axis], 2), axis)
    mass, interpolated = np.exp(log_mass), np.exp(lattice.upsample(halved, axis, 2))
    return float(np.abs(interpolated - mass).sum() / mass.sum())
