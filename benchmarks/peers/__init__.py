"""The same posteriors in other tools. Each module's ``prepare`` compiles, and returns what is then timed."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

type Draws = dict[str, np.ndarray]
"""By parameter, with shape (chains, draws) or (chains, draws, groups)."""

type Run = Callable[[int], tuple[Draws, float]]
"""From a seed to the draws, and the seconds that they took."""

CHAINS, DRAWS = 4, 1000
HYPERPARAMETERS = {
    "beta_binomial": ("alpha", "beta"),
    "gamma_poisson": ("alpha", "beta"),
    "normal_normal": ("mu", "tau"),
    "linear_growth": ("mu_intercept", "mu_slope", "tau_intercept", "tau_slope", "rho", "sigma"),
}


def parameters(family: str) -> tuple[str, ...]:
    return HYPERPARAMETERS[family] + (("intercept", "slope") if family == "linear_growth" else ("theta",))


def forms(family: str) -> tuple[str, ...]:
    """Beta and gamma populations have no non-centred form."""
    return ("centred", "noncentred") if family in ("normal_normal", "linear_growth") else ("centred",)


def starting_values(family: str, data: dict[str, Any], form: str) -> dict[str, Any]:
    """For growth, each group's own line. From a default start, chains on many groups can stick far from the data."""
    if family != "linear_growth":
        return {}
    rows = [data["group"] == j + 1 for j in range(data["J"])]
    slope, intercept = np.array([np.polyfit(data["x"][own], data["y"][own], 1) for own in rows]).T
    lines = {"intercept": intercept, "slope": slope}
    start = {f"mu_{name}": x.mean() for name, x in lines.items()} | {
        f"tau_{name}": x.std() for name, x in lines.items()
    }
    return start | (lines if form == "centred" else {})


def timed(sample: Callable[[int], Draws]) -> Run:
    def run(seed: int) -> tuple[Draws, float]:
        start = time.perf_counter()
        return sample(seed), time.perf_counter() - start

    return run
