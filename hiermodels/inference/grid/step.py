"""The textbook's grid (Gelman et al., Bayesian Data Analysis, section 5.3): a step function on a box."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.inference.grid.base import Grid, Lattice, mesh, stated_log_density
from hiermodels.inference.points import Function, Rule
from hiermodels.maths import lattice
from hiermodels.parameters import Points

MOST_POINTS = 5_000_000


def _checked(names: Sequence[str], bounds: Any, points: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper bound, and the number of points, on each coordinate."""
    if not names:
        raise ValueError("This posterior has a closed form, so it has no grid to give bounds for.")
    box, counts = np.atleast_2d(np.array(bounds, float)), np.atleast_1d(points)
    if box.shape != (len(names), 2) or not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all()):
        raise ValueError(f"bounds must be a finite (lower, upper) pair for each of {list(names)}, not {bounds!r}.")
    if counts.dtype.kind != "i" or len(counts) not in (1, len(names)) or counts.min() < 2:
        raise ValueError(f"points must be a whole number from 2 up, or one for each of {list(names)}.")
    counts = np.broadcast_to(counts, len(names))
    if (total := counts.prod(dtype=float)) > MOST_POINTS:
        raise ValueError(f"A grid of {total:,.0f} points is past the limit of {MOST_POINTS:,}.")
    return box, counts


class StepGrid(Grid):
    """A density that is constant on each cell of a box in the stated coordinates."""

    tolerance = 4e-5

    def __init__(self, integrator: Integrator, bounds: Any, points: Any) -> None:
        super().__init__(integrator)
        names = integrator.coordinates
        self.box, counts = _checked(names, bounds, points)
        axes = [low + (high - low) * (np.arange(n) + 0.5) / n for (low, high), n in zip(self.box, counts, strict=True)]
        log_mass = stated_log_density(integrator, self._place(mesh(axes)).reshape(-1, len(names))).reshape(counts)
        if not np.isfinite(log_mass.max()):
            raise ValueError(f"The posterior has no mass inside {bounds!r}, on the coordinates {list(names)}.")
        self.lattice = Lattice(axes, log_mass - log_mass.max(), log_mass.max(), self._place)
        self.log_mass, self.log_evidence = self.lattice.log_mass, self.lattice.log_total

    def _place(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        stated = np.stack(np.broadcast_arrays(*positions), axis=-1)
        rows, parameters = stated.reshape(-1, len(positions)), self.integrator.parameters
        with np.errstate(all="ignore"):
            values = self.integrator.from_coordinates(rows)
            columns = [parameters.unconstrain(values)] if parameters.sampled else []
        u = np.hstack([*columns, values["free"]] if parameters.free else columns)
        # Rounding can put the edge of a cell just outside a parameter's range.
        return np.where(np.isnan(u) & (np.abs(rows) < 1e-12), -np.inf, u).reshape(stated.shape)

    @cached_property
    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.lattice.nodes(self._node_depth)

    def _ladder(self) -> list[Callable[[], Rule]]:
        return [*self._cell_rules(*self.nodes), lambda: self.full]

    def quantiles(self, function: Function, probs: np.ndarray) -> np.ndarray:
        """Each cell's mass is spread evenly between the function's values at two of its opposite faces."""
        of_coordinates = self._of_coordinates(function)
        lines = self.lattice.lines(of_coordinates, self.lattice.steepest_axis(of_coordinates, self.lattice.steps))
        count, cells = lines.log_density.shape
        faces = lines.values(np.arange(count), np.arange(cells + 1)[None] - 0.5)
        return lattice.segment_quantiles(faces[:, :-1], faces[:, 1:], np.exp(lines.log_density), probs)

    def log_mass_in_box(self) -> float:
        """The log of the true unnormalised mass inside the bounds, however coarse this grid is."""
        enough = {1: 4000, 2: 200}.get(self.log_mass.ndim, 24)
        if min(self.log_mass.shape) >= enough:
            return self.log_evidence
        return StepGrid(self.integrator, self.box, enough).log_evidence

    def mode(self) -> np.ndarray:
        return self.nodes[0][np.argmax(self.nodes[1])]

    def resample(self, count: int, rng: np.random.Generator) -> Points:
        weights = special.softmax(self.log_mass)
        cells = np.unravel_index(rng.choice(weights.size, count, p=weights.ravel()), weights.shape)
        middles = np.array([axis[cell] for axis, cell in zip(self.lattice.axes, cells, strict=True)])
        u = self._place(list(middles + rng.uniform(-0.5, 0.5, middles.shape) * self.lattice.steps[:, None]))
        return self.points_at(np.where(np.isfinite(u), u, self._place(list(middles))))
