"""A posterior sampled with NUTS."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hiermodels import limits, seeds
from hiermodels.errors import check_probability, check_whole
from hiermodels.families.hierarchy import Hierarchy, Points
from hiermodels.inference import nuts
from hiermodels.inference.diagnostics import Diagnostics, diagnose
from hiermodels.inference.points import Draws, Single, Source
from hiermodels.posterior import validation
from hiermodels.posterior.base import Posterior

if TYPE_CHECKING:
    import xarray as xr

    from hiermodels.model import Model

# Nodes times terms, past which NUTS on compressed statistics is much quicker than the grid.
CHEAP_GRID = 5e7


class Fit(Posterior):
    """The result of ``model.fit()``. ``settings`` and ``seed`` reproduce it."""

    def __init__(
        self, model: "Model", run: nuts.Run, seed: int, settings: dict[str, Any], diagnostics: Diagnostics | None = None
    ) -> None:
        u, hierarchy = run.unconstrained, model.hierarchy
        source = Draws(hierarchy, u.reshape(-1, u.shape[2])) if u.shape[2] else Single(hierarchy)
        super().__init__(model, source, seed)
        self.run, self.settings, self.shape = run, settings, (u.shape[0], u.shape[1])
        self.method = f"{'NUTS' if u.shape[2] else 'Direct draws'}, {u.shape[0]} × {u.shape[1]:,} draws, seed {seed}"
        self.diagnostics = diagnostics or self._diagnose()

    libraries = ("numpy", "scipy", "pymc", "pytensor", "nutpie", "arviz")
    validate = validation.validate

    @cached_property
    def _points(self) -> Points:
        return self.source.draw(self.shape[0] * self.shape[1], self.rng("hyperparameters"))

    def _diagnose(self) -> Diagnostics:
        hierarchy = self.hierarchy
        if not hierarchy.dimensions:
            return Diagnostics({}, {}, {}, 0, 0, [])
        names = [name for name in hierarchy.parameter_names if name not in hierarchy.derived]
        draws = {name: hierarchy.parameter(name, self._points).reshape(self.shape) for name in names}
        return diagnose(draws, self.run.statistics)

    @cached_property
    def idata(self) -> "xr.DataTree":
        """Draws for ArviZ: posterior, sample_stats, observed_data, posterior_predictive and log_likelihood."""
        return self.to_idata()

    def to_idata(self, new_groups: bool = False) -> "xr.DataTree":
        """A fresh ``idata``. With ``new_groups``, predictive draws are for new groups (for LOO-PIT)."""
        from hiermodels.posterior.idata import Simulation

        if new_groups:
            self.require_population("A new group")
        simulation = Simulation(self.hierarchy, self._points, self.shape, self.seed, new_groups)
        return simulation.tree(self.run.statistics, {"inference_library": "hiermodels", "method": self.method})

    def solve(self, hierarchy: Hierarchy) -> Source:
        nodes = 3000 if hierarchy.dimensions <= 2 else 50_000
        if not hierarchy.dimensions or (hierarchy.has_grid and nodes * hierarchy.terms < CHEAP_GRID):
            return super().solve(hierarchy)
        hierarchy.require_proper()
        run = nuts.Sampler(hierarchy).run(1000, 4, nuts.ATTEMPTS[1], self.seed % 2**63, None)
        return Draws(hierarchy, run.unconstrained.reshape(-1, hierarchy.dimensions))

    def verdict(self) -> tuple[bool, str]:
        return self.diagnostics.ok, self.diagnostics.advice


def check_settings(draws: int, chains: int, tune: int | None, target_accept: float | None, cores: int | None) -> None:
    check_whole("draws", draws, 10)
    check_whole("chains", chains)
    check_whole("tune", 1 if tune is None else tune)
    check_whole("cores", 1 if cores is None else cores)
    check_probability("target_accept", 0.8 if target_accept is None else target_accept)
    limits.check_draws(int(chains) * max(int(draws), int(tune or 0)))


def sample(
    model: "Model",
    draws: int,
    chains: int,
    seed: seeds.Seed,
    tune: int | None,
    target_accept: float | None,
    cores: int | None,
) -> Fit:
    """Run NUTS, and run it again more carefully if it fails its checks and the user left the tuning to us."""
    check_settings(draws, chains, tune, target_accept, cores)
    model.hierarchy.require_proper()
    seed, settings = seeds.as_integer(seed), {"draws": int(draws), "chains": int(chains)}
    if not model.hierarchy.dimensions:
        return Fit(model, nuts.Run(np.empty((chains, draws, 0)), {}), seed, settings)
    plan: tuple[nuts.Tuning, ...] = nuts.ATTEMPTS
    if tune is not None or target_accept is not None:
        plan = (nuts.Tuning(int(tune or plan[0].tune), float(target_accept or plan[0].target_accept)),)
        settings |= plan[0]._asdict()
    sampler, attempts = nuts.Sampler(model.hierarchy), []
    for attempt, tuning in enumerate(plan):
        run = sampler.run(
            int(draws), int(chains), tuning, int(seeds.stream(seed, "nuts", attempt).integers(2**63)), cores
        )
        fit = Fit(model, run, seed, settings)
        attempts.append(tuning._asdict() | {"problems": fit.diagnostics.problems})
        if fit.diagnostics.ok:
            break
    fit.diagnostics = replace(fit.diagnostics, attempts=attempts)
    return fit
