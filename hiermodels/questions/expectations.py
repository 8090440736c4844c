"""The exact posterior mean of a user's function of the hyperparameters."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from hiermodels.engines.base import Integrator
from hiermodels.errors import ConvergenceWarning, did_you_mean, listing, warn
from hiermodels.inference.grid import AdaptiveGrid
from hiermodels.parameters import Points
from hiermodels.questions.solution import Solution

type Function = Callable[[Mapping[str, np.ndarray]], Any]

BLOCKS = 16


class _Named(Mapping[str, np.ndarray]):
    """The hyperparameters at some points, by name. It notes which names are read."""

    def __init__(self, integrator: Integrator, points: Points) -> None:
        self.integrator, self.points = integrator, points
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in (names := self.integrator.parameters.names):
            raise KeyError(f"There is no hyperparameter {name!r}.{did_you_mean(name, names)} It has {listing(names)}.")
        self.read.add(name)
        return self.integrator.parameter(name, self.points)

    def __iter__(self) -> Iterator[str]:
        return iter(self.integrator.parameters.names)

    def __len__(self) -> int:
        return len(self.integrator.parameters.names)


def _values(function: Function, integrator: Integrator, points: Points, count: int) -> np.ndarray:
    return np.broadcast_to(np.asarray(function(_Named(integrator, points)), float), count)


def expectation(solution: Solution, function: Function) -> float:
    integrator, source = solution.integrator, solution.source
    with np.errstate(all="ignore"):
        function(probe := _Named(integrator, source.full.points))
        uncertain = [name for name in integrator.parameters.integrated if name in probe.read]
        rule = source.affordable(20_000) if uncertain else source.full
        points, weights, count = rule.points, np.ones(1), len(rule.point_weights)
        if uncertain:
            points, weights = integrator.spread_integrated(points, uncertain, 2_000_000 // count)
        values = _values(function, integrator, points, count * len(weights)).reshape(count, -1)
        mean = float(rule.point_weights @ values @ weights)
        if not isinstance(source, AdaptiveGrid):
            return mean
        if rule is source.full and _has_no_mean(
            solution, source, np.abs(values) @ weights, probe.read - set(uncertain)
        ):
            message = "This function grows as fast as the posterior's tail falls, so it has no mean. Use a quantile."
            warn(message, ConvergenceWarning)
            return np.nan
        # The lattice is exact for a smooth function. Scattered points disagree with it only if this one jumps.
        scattered, error = _scattered_mean(solution, source, function, bool(uncertain))
    return scattered if abs(scattered - mean) > error else mean


def _has_no_mean(solution: Solution, grid: AdaptiveGrid, sizes: np.ndarray, names: set[str]) -> bool:
    """The integral may diverge only beyond the grid. So compare it also with parameters that have no mean."""
    integrator, (points, weights, _) = grid.integrator, grid.full
    for name in names:
        values = np.abs(integrator.parameter(name, points))
        pace = sizes / values
        if not solution.tails.of_parameter(name)[0] and pace[values.argmax()] > 0.1 * (weights @ pace):
            return True
    return grid.diverges(sizes)


def _scattered_mean(solution: Solution, grid: AdaptiveGrid, function: Function, uncertain: bool) -> tuple[float, float]:
    """The mean, and a bound on its error."""
    integrator, (u, weights) = solution.integrator, grid.scattered
    if uncertain:
        points = integrator.draw_integrated(grid.points_at(u), solution.rng("expectation"))
    else:
        points = integrator.derive(integrator.parameters.constrain(u))
    values = _values(function, integrator, points, len(u))
    mean = weights @ values
    blocks = (weights * (values - mean)).reshape(BLOCKS, -1).sum(axis=1)
    interpolation = 5 * grid.tolerance * np.sqrt(weights @ (values - mean) ** 2)
    return float(mean), float(5 * np.sqrt(BLOCKS) * blocks.std() + interpolation)
