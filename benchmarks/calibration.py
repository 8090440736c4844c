"""Simulation-based calibration of fit().

Parameters are drawn from proper priors, and data from the parameters. If the posterior is right, each true value's rank
among the posterior draws is uniform, and central intervals cover it as often as they claim.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks import simulate
from hiermodels import priors

DRAWS, THINNING = 990, 10
RANKS = DRAWS // THINNING + 1
LEVELS = (0.5, 0.8, 0.95)

PRIORS: dict[str, dict[str, priors.Prior]] = {
    "beta_binomial": {"mu": priors.Beta(0.5, 0.5), "tau": priors.Exponential(1)},
    "gamma_poisson": {"mu": priors.LogNormal(0, 1), "tau": priors.Exponential(2)},
    "normal_normal": {"mu": priors.Normal(0, 5), "tau": priors.HalfCauchy(5)},
    "linear_growth": {
        "mu_intercept": priors.Normal(100, 20),
        "mu_slope": priors.Normal(0, 2),
        "tau_intercept": priors.HalfNormal(5),
        "tau_slope": priors.HalfNormal(1),
        "rho": priors.LKJ(2),
        "sigma": priors.LogNormal(1, 0.5),
    },
}


def draw_data(family: str, truth: simulate.Truth, rng: np.random.Generator) -> simulate.Simulated:
    groups = rng.integers(4, 31)
    match family:
        case "beta_binomial":
            return simulate.successes(truth, rng.integers(1, 60, groups), rng)
        case "gamma_poisson":
            return simulate.events(truth, rng.lognormal(1, 1, groups), rng)
        case "normal_normal":
            return simulate.estimates(truth, rng.lognormal(1.5, 0.5, groups), rng)
    rows = np.append(rng.integers(1, 6, groups - 1), 5)
    return simulate.lines(truth, np.array([-6.0, -3, 0, 3, 6]), rows, 0, rng)


def replicate(family: str, index: int, assumed: Mapping[str, priors.Prior] | None = None) -> dict[str, Any]:
    """Each true value's rank among thinned draws, and the share of all draws below it."""
    rng = simulate.generator(family, index)
    truth = {name: float(prior.to_scipy().ppf(rng.random())) for name, prior in PRIORS[family].items()}
    data = draw_data(family, truth, rng)
    truth |= {name: values[0] for name, values in data.effects.items()}
    # Setting target_accept turns reruns off, so no run is chosen for how it looks.
    fit = simulate.build(family, data, priors=assumed or PRIORS[family]).fit(DRAWS, 1, rng, target_accept=0.8, cores=1)
    posterior, ranks, shares = fit.idata["posterior"], {}, {}
    for name, value in truth.items():
        draws = posterior[name].to_numpy().reshape(DRAWS, -1)[:, 0]
        # A rate can round to exactly 0 or 1, in the truth and in the draws. Such ties are broken at random.
        below = np.where(draws == value, rng.random(DRAWS) < rng.random(), draws < value)
        ranks[name], shares[name] = int(below[::THINNING].sum()), float(below.mean())
    return {"ranks": ranks, "shares": shares, "divergences": fit.diagnostics.divergences}


def table(results: pd.DataFrame, bins: int = 20) -> pd.DataFrame:
    """For one family: each parameter's chi-squared p-value for uniform ranks, and the coverage of its intervals."""
    ranks, shares = pd.DataFrame(list(results["ranks"])), pd.DataFrame(list(results["shares"]))
    uniform = ranks.apply(lambda rank: stats.chisquare(np.bincount(rank * bins // RANKS, minlength=bins)).pvalue)
    coverage = {f"{level:.0%}": ((shares - 0.5).abs() < level / 2).mean() for level in LEVELS}
    return pd.DataFrame({"replicates": len(results), "uniform ranks, p": uniform} | coverage)


def report(results: pd.DataFrame) -> str:
    tables = pd.concat({family: table(part) for family, part in results.groupby("family", sort=False)})
    return f"{tables.round(3).to_string()}\nRuns with a divergence: {(results['divergences'] > 0).sum()}"


if __name__ == "__main__":
    simulate.run(replicate, report, 1000, __doc__)
