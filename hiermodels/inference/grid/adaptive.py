"""The exact posterior: a patch of nodes for each mode, weighted by its mass. Most posteriors need one patch."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.inference import survey
from hiermodels.inference.grid.base import Grid, Lattice, OfCoordinates, log_stated_volume
from hiermodels.inference.grid.patch import FEW, MANY, Patch, PatchSettings
from hiermodels.inference.points import Function, Rule, cells
from hiermodels.maths import lattice
from hiermodels.parameters import Points
from hiermodels.progress import Progress

# As tau → 0 an effect's distribution function becomes a step in the centre, so the second axis needs the finer nodes.
# The rules share no nodes, so that they cannot agree by making the same mistake.
RULE_STEPS = ((0.9, 0.95), (0.6, 0.53), (0.4, 0.23), (0.27, 0.087), (0.18, 0.031), (0.11, 0.0093), (0.07, 0.0023))
PROBS = np.array([0.025, 0.5, 0.975])

type Weighted = tuple[np.ndarray, np.ndarray]
"""Unconstrained coordinates, and weights that add up to one."""


class AdaptiveGrid(Grid):
    """A grid that finds its own modes, range and resolution. ``shares`` has the probability of each of ``patches``."""

    def __init__(self, integrator: Integrator, settings: PatchSettings | None = None) -> None:
        super().__init__(integrator)
        self.settings = settings or (FEW if integrator.parameters.dimensions <= 2 else MANY)
        # An integrator whose conditionals are costly may settle for less accurate tables.
        self.tolerance = max(self.settings.tolerance, integrator.table_tolerance)
        with Progress("Integrating"), np.errstate(all="ignore"):
            pieces = survey.pieces(integrator, integrator.log_posterior)
            self.patches = [Patch(piece, self.settings, len(integrator.parameters.sampled)) for piece in pieces]
        self._lattices = [patch.lattice for patch in self.patches]
        log_totals = [own.log_total for own in self._lattices]
        self.shares, self.log_evidence = special.softmax(log_totals), float(np.logaddexp.reduce(log_totals))
        self.log_mass = self._lattices[self.shares.argmax()].log_mass
        rough = [not patch.resolved for patch in self.patches]
        self.resolved = bool(self.shares[rough].sum() < self.settings.tolerance)

    # Nodes and rules

    def _joined(self, parts: Sequence[Weighted]) -> Weighted:
        weights = [share * own for share, (_, own) in zip(self.shares, parts, strict=True)]
        return np.concatenate([u for u, _ in parts]), np.concatenate(weights)

    def _nodes_by_patch(self, lattices: Sequence[Lattice], depth: float) -> list[Weighted]:
        """A light patch gives only its higher nodes, so that all stop at about the same weight."""
        depths = np.maximum(depth + np.log(self.shares / self.shares.max()), 5)
        return [own.nodes(own_depth) for own, own_depth in zip(lattices, depths, strict=True)]

    @cached_property
    def _patch_nodes(self) -> list[Weighted]:
        return self._nodes_by_patch(self._lattices, self._node_depth)

    @cached_property
    def nodes(self) -> Weighted:
        return self._joined(self._patch_nodes)

    @cached_property
    def scattered(self) -> Weighted:
        """Sobol points, which integrate a jump better than a lattice does."""
        return self._joined([patch.scattered() for patch in self.patches])

    def _ladder(self) -> list[Callable[[], Rule]]:
        cells = [partial(self._cells_by_patch, shape) for shape in self._cell_shapes()]
        if self.log_mass.ndim > 2:
            return [*cells, lambda: self.full]
        return [*cells[:2], *(partial(self._respaced, steps[-self.log_mass.ndim :]) for steps in RULE_STEPS)]

    def _cells_by_patch(self, shape: tuple[int, ...]) -> Rule:
        u, weights = self._joined([cells(*nodes, shape) for nodes in self._patch_nodes])
        return Rule(self.points_at(u), weights, 2 * u.shape[1])

    def _respaced(self, steps: Sequence[float]) -> Rule:
        u, weights = self._joined(self._nodes_by_patch([own.respaced(steps) for own in self._lattices], 24))
        return Rule(self.points_at(u), weights)

    # Draws

    def draw_coordinates(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws of the unconstrained coordinates."""
        if len(self.patches) == 1:
            return self.patches[0].draw(count, rng)
        counts = rng.multinomial(count, self.shares)
        parts = [patch.draw(own, rng) for patch, own in zip(self.patches, counts, strict=True)]
        return rng.permutation(np.concatenate(parts))

    def resample(self, count: int, rng: np.random.Generator) -> Points:
        return self.points_at(self.draw_coordinates(count, rng))

    # Quantiles, and their accuracy

    def quantiles(self, function: Function, probs: np.ndarray) -> np.ndarray:
        return self._quantiles_and_change(self._of_coordinates(function), probs)[0]

    def _steepest_axes(self, function: OfCoordinates) -> list[int]:
        return [own.steepest_axis(function, np.ones(len(own.axes))) for own in self._lattices]

    def _line_quantiles(
        self, function: OfCoordinates, probs: np.ndarray, lattices: Sequence[Lattice], along: Sequence[int]
    ) -> np.ndarray:
        lines = [own.lines(function, axis) for own, axis in zip(lattices, along, strict=True)]
        return lattice.line_quantiles(lines, self.shares, self.settings.fine_step, probs)

    def _quantiles_and_change(self, function: OfCoordinates, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Lines are added until the quantiles settle. That is at once, unless a contour runs along the lines."""
        along, dimensions = self._steepest_axes(function), self.log_mass.ndim
        found, change = None, np.zeros(len(probs))
        for step in self.settings.line_steps:
            lattices = [
                own.respaced([None if i == axis else step for i in range(dimensions)])
                for own, axis in zip(self._lattices, along, strict=True)
            ]
            before, found = found, self._line_quantiles(function, probs, lattices, along)
            if before is not None:
                change = np.abs(found - before)
            if dimensions == 1 or (before is not None and change.max() <= self.settings.settled * np.ptp(found)):
                break
        assert found is not None
        return found, change

    @cached_property
    def error(self) -> float:
        """The largest likely error in a hyperparameter's quantile, as a share of its 95% interval's width.

        It adds three parts: what the last doubling of the lines changed, a fifteenth of what dropping every other node
        along them changes (the interpolant is of sixth order), and the mass next to the edges, as a share of a tail.
        """
        parameters, errors = self.integrator.parameters, []
        for name in set(parameters.names) - set(parameters.integrated):
            function = self._of_coordinates(partial(self.integrator.parameter, name))
            along = self._steepest_axes(function)
            found, change = self._quantiles_and_change(function, PROBS)
            halved = [own.halved(axis) for own, axis in zip(self._lattices, along, strict=True)]
            coarse = self._line_quantiles(function, PROBS, halved, along)
            fine = self._line_quantiles(function, PROBS, self._lattices, along)
            errors.append((change + np.abs(fine - coarse) / 15).max() / np.ptp(found))
        return float(max(errors) + self.lost_mass / PROBS[0])

    @property
    def lost_mass(self) -> float:
        """The mass on nodes beside the grid's edge or the limits of floating point: a guide to what lies beyond."""
        return float(self.shares @ [patch.lost_mass for patch in self.patches])

    def diverges(self, sizes: np.ndarray) -> bool:
        """Whether a positive function on the ``nodes`` keeps growing, and its integral with it, towards the edge."""
        ends = np.cumsum([len(weights) for _, weights in self._patch_nodes])
        for (_, weights), own in zip(self._patch_nodes, np.split(sizes, ends[:-1]), strict=True):
            band = np.log(weights.max() / weights) // (self.settings.depth / 4)
            inner, outer = band == 2, band > 2
            growing = own[outer].max(initial=0) > 2 * own[inner].max(initial=0) > 0
            if growing and weights[outer] @ own[outer] > 0.3 * weights[inner] @ own[inner]:
                return True
        return False

    def surface(self, steps: int = 161) -> tuple[np.ndarray, np.ndarray]:
        """For plots: the stated coordinates, and the density on them over its peak, on a fine mesh."""
        u, height = self.patches[0].surface(steps)
        if len(self.patches) > 1:
            # Each row of a mesh has one value of the first coordinate, so the patches' rows can be stacked.
            u = np.concatenate([_own_rows(patch, steps) for patch in self.patches])
            u = u[np.argsort(u.reshape(len(u), -1)[:, 0])]
            height = self.integrator.log_posterior(u.reshape(-1, u.shape[-1])).reshape(u.shape[:-1])
        rows = u.reshape(-1, u.shape[-1])
        stated = self.integrator.to_coordinates(self.integrator.parameters.constrain(rows))[0]
        height = height + log_stated_volume(self.integrator, rows).reshape(height.shape)
        return stated.reshape(u.shape), np.exp(height - height.max())


def _own_rows(patch: Patch, steps: int) -> np.ndarray:
    """The rows of a patch's fine mesh that reach its own side of the cuts."""
    u = patch.surface(steps)[0]
    log_kept = survey.log_kept(patch.cuts, u.reshape(-1, u.shape[-1])).reshape(len(u), -1)
    return u[log_kept.max(axis=1) > np.log(0.5)]
