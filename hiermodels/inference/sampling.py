"""What ``fit()`` does: run NUTS, check the run, and run again more carefully if it fails.

NUTS cannot cross a deep valley, so a posterior with separate modes is drawn from the grid, or by importance resampling
if it has none. The grid also stands in when every run has failed.
"""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hiermodels import limits, seeds
from hiermodels.engines.base import Integrator
from hiermodels.errors import check_probability, check_whole
from hiermodels.inference import coverage, grid, importance, nuts
from hiermodels.inference.diagnostics import GRID, IMPORTANCE, Diagnostics, diagnose
from hiermodels.inference.points import Draws, Fixed, Source
from hiermodels.parameters import Points

# The integrator measures its own errors at about this many draws.
ERROR_DRAWS = 100
# Of a grid that is drawn from, as a share of an interval's width: below a default run's Monte Carlo error in a tail.
LARGEST_GRID_ERROR = 0.01


class Settings(NamedTuple):
    draws: int = 1000
    chains: int = 4
    tune: int | None = None
    target_accept: float | None = None
    cores: int | None = None

    @property
    def tuning_is_ours(self) -> bool:
        return self.tune is None and self.target_accept is None

    def check(self) -> None:
        check_whole("draws", self.draws, 10)
        check_whole("chains", self.chains)
        check_whole("tune", 1 if self.tune is None else self.tune)
        check_whole("cores", 1 if self.cores is None else self.cores)
        check_probability("target_accept", 0.8 if self.target_accept is None else self.target_accept)
        limits.check_draws(int(self.chains) * max(int(self.draws), int(self.tune or 0)))


class CheckedRun(NamedTuple):
    """A run, its draws as a source, a drawn point for each draw, and its checks."""

    run: nuts.Run
    source: Source
    points: Points
    diagnostics: Diagnostics


def from_run(integrator: Integrator, run: nuts.Run, seed: int, diagnostics: Diagnostics | None = None) -> CheckedRun:
    """The run is checked, unless its ``diagnostics`` are given."""
    chains, draws, dimensions = run.unconstrained.shape
    modes = diagnostics.modes if diagnostics else 1
    source = Draws(integrator, _rows(run), modes) if dimensions else Fixed(integrator)
    points = source.draw(chains * draws, seeds.stream(seed, "hyperparameters"))
    if diagnostics is None and dimensions:
        names = [name for name in integrator.parameters.names if name not in integrator.parameters.derived]
        values = {name: integrator.parameter(name, points).reshape(chains, draws) for name in names}
        diagnostics = diagnose(values, run.statistics)
    return CheckedRun(run, source, points, diagnostics or Diagnostics({}, {}, {}, 0, 0, []))


def _rows(run: nuts.Run) -> np.ndarray:
    return run.unconstrained.reshape(-1, run.unconstrained.shape[-1])


def _noting(sampled: CheckedRun, **facts: Any) -> CheckedRun:
    return sampled._replace(diagnostics=replace(sampled.diagnostics, **facts))


def sample(integrator: Integrator, settings: Settings, seed: int) -> CheckedRun:
    """Draws from the posterior, by whichever method can be trusted with it, and their checks."""
    if not integrator.parameters.dimensions:
        return from_run(integrator, nuts.Run(np.empty((settings.chains, settings.draws, 0)), {}), seed)
    sampler, sampled = nuts.Sampler(integrator), None
    modes = max(len(sampler.modes), 1)
    if modes > 1:
        sampled = _from_grid(integrator, settings, seed) or _by_importance(integrator, sampler, settings, seed)
    if sampled is None:
        sampled = _by_nuts(integrator, sampler, settings, seed)
        checks = sampled.diagnostics
        if modes == 1 and not checks.ok and settings.tuning_is_ours:
            rescued = _from_grid(integrator, settings, seed)
            if rescued and rescued.diagnostics.ok:
                sampled = _noting(rescued, attempts=checks.attempts)

    u = _rows(sampled.run)
    errors = {name: float(error) for name, error in integrator.errors(u[:: max(1, len(u) // ERROR_DRAWS)]).items()}
    sampled = _noting(sampled, modes=modes, errors=errors)
    return sampled if modes == 1 else sampled._replace(source=Draws(integrator, u, modes))


def _by_nuts(integrator: Integrator, sampler: nuts.Sampler, settings: Settings, seed: int) -> CheckedRun:
    """A run that fails its checks is repeated, more strictly or for longer, if the user left the tuning to us."""
    draws, chains, tune, target_accept, cores = settings
    plan = nuts.plan(integrator.parameters)
    if not settings.tuning_is_ours:
        plan = (nuts.Tuning(int(tune or plan[0].tune), float(target_accept or plan[0].target_accept)),)
    regions, attempts = coverage.from_scan(integrator, sampler.modes), []
    regions += itertools.starmap(coverage.Region, integrator.other_modes())
    longer = None
    for attempt, stricter in enumerate(plan):
        tuning = longer or stricter
        own_seed = int(seeds.stream(seed, "nuts", attempt).integers(2**63))
        run = sampler.run(int(draws), int(chains), tuning, own_seed, cores)
        sampled = _noting(from_run(integrator, run, seed), missed=coverage.missed(regions, _rows(run)))
        attempts.append(tuning._asdict() | {"problems": sampled.diagnostics.problems})
        if sampled.diagnostics.ok:
            break
        regions += coverage.from_run(integrator, _rows(run))
        # Sampled effects can mix slowly with their spread although no step goes wrong. Smaller steps would not help.
        is_sound = integrator.parameters.whitened and not sampled.diagnostics.divergences
        longer = nuts.longer(tuning, run.unconstrained.size) if is_sound else None
    return _noting(sampled, attempts=attempts)


def _from_independent(integrator: Integrator, u: np.ndarray, settings: Settings, seed: int) -> CheckedRun:
    return from_run(integrator, nuts.Run(u.reshape(settings.chains, settings.draws, -1), {}), seed)


def _from_grid(integrator: Integrator, settings: Settings, seed: int) -> CheckedRun | None:
    """None if the model has no grid, or none that is accurate enough."""
    if not integrator.has_grid:
        return None
    exact = grid.AdaptiveGrid(integrator)
    # Estimating the error costs more than the grid does, so it waits for a sign of trouble.
    settled = exact.resolved and exact.lost_mass < 1e-5
    if not (settled or exact.error < LARGEST_GRID_ERROR):
        return None
    u = exact.draw_coordinates(int(settings.chains) * int(settings.draws), seeds.stream(seed, "grid"))
    return _noting(_from_independent(integrator, u, settings, seed), drawn_by=GRID)


def _by_importance(integrator: Integrator, sampler: nuts.Sampler, settings: Settings, seed: int) -> CheckedRun | None:
    count, rng = int(settings.chains) * int(settings.draws), seeds.stream(seed, "importance")
    resampled = importance.resample(sampler.modes, sampler.log_density, integrator.parameters.dimensions, count, rng)
    if resampled is None:
        return None
    sampled = _from_independent(integrator, resampled.u, settings, seed)

    def discounted(sizes: dict[str, float]) -> dict[str, float]:
        """The draws look independent, but they also carry the error of the weighted points that they came from."""
        return {name: 1 / (1 / size + 1 / resampled.worth) for name, size in sizes.items()}

    checks = sampled.diagnostics
    return _noting(
        sampled, drawn_by=IMPORTANCE, ess_bulk=discounted(checks.ess_bulk), ess_tail=discounted(checks.ess_tail)
    )
