"""The textbook joint models in PyMC, sampled by nutpie."""

import os
from typing import Any

import arviz as az
import nutpie
import pymc as pm

from benchmarks.peers import CHAINS, DRAWS, Draws, Run, parameters, starting_values, timed


def _normal(name: str, mean: Any, sd: Any, form: str, size: int) -> Any:
    if form == "centred":
        return pm.Normal(name, mean, sd, shape=size)
    return pm.Deterministic(name, mean + sd * pm.Normal(f"{name}_raw", shape=size))


def graph(family: str, data: dict[str, Any], form: str) -> pm.Model:
    size, x, y = data["J"], data["x"], data["y"]
    with pm.Model() as model:
        if family == "beta_binomial":
            mu, total = pm.Uniform("mu"), pm.HalfFlat("spread") ** -2
            alpha, beta = pm.Deterministic("alpha", mu * total), pm.Deterministic("beta", (1 - mu) * total)
            pm.Binomial("y", x, pm.Beta("theta", alpha, beta, shape=size), observed=y)
        elif family == "gamma_poisson":
            theta = pm.Gamma("theta", pm.Exponential("alpha", 1), pm.Gamma("beta", 0.1, 1), shape=size)
            pm.Poisson("y", theta * x, observed=y)
        elif family == "normal_normal":
            pm.Normal("y", _normal("theta", pm.Flat("mu"), pm.HalfFlat("tau"), form, size), x, observed=y)
        else:
            mu_intercept, mu_slope = pm.Flat("mu_intercept"), pm.Flat("mu_slope")
            tau_intercept, tau_slope = pm.HalfFlat("tau_intercept"), pm.HalfFlat("tau_slope")
            rho, sigma = pm.Uniform("rho", -1, 1), pm.Deterministic("sigma", pm.math.exp(pm.Flat("log_sigma")))
            intercept = _normal("intercept", mu_intercept, tau_intercept, form, size)
            expected = mu_slope + rho * tau_slope * (intercept - mu_intercept) / tau_intercept
            slope = _normal("slope", expected, tau_slope * pm.math.sqrt(1 - rho**2), form, size)
            pm.Normal("y", intercept[data["group"] - 1] + slope[data["group"] - 1] * x, sigma, observed=y)
    return model


def prepare(family: str, data: dict[str, Any], form: str) -> Run:
    start = starting_values(family, data, form)
    compiled = nutpie.compile_pymc_model(graph(family, data, form), var_names=parameters(family), initial_points=start)

    def sample(seed: int) -> Draws:
        trace = nutpie.sample(
            compiled, draws=DRAWS, chains=CHAINS, cores=os.cpu_count(), seed=seed, progress_bar=False, save_warmup=False
        )
        return {name: trace["posterior"][name].to_numpy() for name in parameters(family)}

    return timed(sample)


def tables(family: str, data: dict[str, Any]) -> Any:
    """What a user's script does: build, sample and summarise."""
    with graph(family, data, "noncentred" if family == "normal_normal" else "centred"):
        trace = pm.sample(DRAWS, chains=CHAINS, cores=os.cpu_count(), nuts_sampler="nutpie", progressbar=False)
    return az.summary(trace, var_names=list(parameters(family)))
