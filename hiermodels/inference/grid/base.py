"""What every grid shares: a density on evenly spaced nodes, and a posterior made of weighted nodes."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hiermodels.engines.base import Integrator
from hiermodels.inference.points import Function, Rule, Source
from hiermodels.maths import lattice, newton

type OfCoordinates = Callable[[np.ndarray], np.ndarray]
"""A function of unconstrained coordinates, which lie on a last axis."""


def mesh(axes: Sequence[np.ndarray]) -> Any:
    return np.meshgrid(*axes, indexing="ij", sparse=True)


@dataclass(frozen=True, eq=False)
class Lattice:
    """A density at every combination of some evenly spaced positions.

    Attributes:
        axes: The positions along each axis.
        log_mass: The log density at each node, less ``log_peak``, so that its highest is near zero.
        place: Gives unconstrained coordinates, on a last axis, from an array of positions for each axis.
    """

    axes: list[np.ndarray]
    log_mass: np.ndarray
    log_peak: float
    place: Callable[[Sequence[np.ndarray]], np.ndarray]

    @property
    def steps(self) -> np.ndarray:
        return np.array([axis[1] - axis[0] for axis in self.axes])

    @cached_property
    def log_total(self) -> float:
        return float(self.log_peak + np.log(np.exp(self.log_mass).sum() * self.steps.prod()))

    def nodes(self, depth: float) -> tuple[np.ndarray, np.ndarray]:
        """The unconstrained coordinates and the weights of the nodes within ``depth`` of the highest log density."""
        kept = np.nonzero(self.log_mass > self.log_mass.max() - depth)
        weights = np.exp(self.log_mass[kept])
        return self.place([axis[index] for axis, index in zip(self.axes, kept, strict=True)]), weights / weights.sum()

    def respaced(self, steps: Sequence[float | None]) -> Self:
        """Interpolated to other steps. None leaves an axis as it is."""
        log_mass, axes = self.log_mass, list(self.axes)
        for i, (axis, step) in enumerate(zip(self.axes, steps, strict=True)):
            if step is not None:
                axes[i] = np.arange(axis[0] + 0.3 * step, axis[-1], step)
                log_mass = lattice.resample(log_mass, i, (axes[i] - axis[0]) / self.steps[i])
        return replace(self, axes=axes, log_mass=log_mass)

    def halved(self, along: int) -> Self:
        """With every other node along one axis."""
        axes = [axis[::2] if i == along else axis for i, axis in enumerate(self.axes)]
        return replace(self, axes=axes, log_mass=self.log_mass.take(np.arange(0, len(self.axes[along]), 2), along))

    def steepest_axis(self, function: OfCoordinates, nudges: np.ndarray) -> int:
        """The axis along which a nudge either way from the highest node changes the function most."""
        highest = np.unravel_index(self.log_mass.argmax(), self.log_mass.shape)
        peak = np.array([axis[i] for axis, i in zip(self.axes, highest, strict=True)])
        with np.errstate(all="ignore"):
            up, down = (function(self.place(list((peak + sign * np.diag(nudges)).T))) for sign in (1, -1))
            return int(np.argmax(np.nan_to_num(np.abs(up - down))))

    def lines(self, function: OfCoordinates, along: int) -> lattice.Lines:
        """The lines along one axis that hold any mass, and the function on them."""
        lines = np.moveaxis(self.log_mass, along, -1)[None]
        kept = np.nonzero(lines.max(axis=-1) > (-25 if len(self.axes) <= 2 else -11))
        other_axes = [axis for i, axis in enumerate(self.axes) if i != along]
        others = [axis[index] for axis, index in zip(other_axes, kept[1:], strict=True)]
        start, step = self.axes[along][0], self.steps[along]

        def values(line: np.ndarray, steps: np.ndarray) -> np.ndarray:
            positions = [own[line, None] for own in others]
            positions.insert(along, start + step * steps)
            with np.errstate(all="ignore"):
                return function(self.place(positions))

        return lattice.Lines(lines[kept], values, step)


class Grid(Source):
    """A posterior as weighted nodes. ``log_mass`` is that of its lattice, or of the heaviest if it has several."""

    log_mass: np.ndarray
    log_evidence: float

    @property
    @abstractmethod
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The unconstrained coordinates and weights of the nodes that hold any mass."""

    @cached_property
    def full(self) -> Rule:
        return Rule(self.points_at(self.nodes[0]), self.nodes[1])

    @property
    def _node_depth(self) -> float:
        return 40 if self.log_mass.ndim <= 2 else 20

    def _of_coordinates(self, function: Function) -> OfCoordinates:
        def evaluate(u: np.ndarray) -> np.ndarray:
            values = self.integrator.parameters.constrain(u.reshape(-1, u.shape[-1]))
            return function(self.integrator.derive(values)).reshape(u.shape[:-1])

        return evaluate

    def log_density(self, u: np.ndarray) -> np.ndarray:
        """Normalised, on the integrator's stated coordinates."""
        return stated_log_density(self.integrator, u) - self.log_evidence

    def mode(self) -> np.ndarray:
        """Unconstrained coordinates of the highest density on the stated ones."""
        u = self.nodes[0][np.argsort(self.nodes[1])[-2000:]]
        with np.errstate(all="ignore"):
            best = newton.maximise(self.log_density, u[np.argmax(self.log_density(u))], 1e-7)[0]
        # A density that is highest at the end of its range has no turning point.
        parameters = self.integrator.parameters
        spread = next((i for i, name in enumerate(parameters.sampled) if name in parameters.spreads), 0)
        edge = best - 100 * np.eye(len(best))[spread]
        at_edge, inside = self.log_density(np.array([edge, best]))
        return edge if at_edge > inside - 1e-9 else best


def log_stated_volume(integrator: Integrator, u: np.ndarray) -> np.ndarray:
    """What turns a log density on the unconstrained coordinates into one on the stated coordinates."""
    parameters = integrator.parameters
    return integrator.to_coordinates(parameters.constrain(u))[1] - parameters.log_stretch(u)


def stated_log_density(integrator: Integrator, u: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        density = integrator.log_posterior(u) + log_stated_volume(integrator, u)
    return np.nan_to_num(density, nan=-np.inf, neginf=-np.inf)
