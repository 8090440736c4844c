"""Simulation-based calibration of fit().

Parameters are drawn from proper priors, and data from the parameters. If the posterior is right, each true value's rank
among the posterior draws is uniform, and central intervals cover it as often as they claim.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import hiermodels as hm
from benchmarks import prior_predictive, simulate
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


STUDIES = {
    family: prior_predictive.Study(family, own, partial(draw_data, family)) for family, own in PRIORS.items()
} | prior_predictive.STUDIES


def replicate(family: str, index: int, assumed: Mapping[str, priors.Prior] | None = None) -> dict[str, Any]:
    """Each true value's rank among thinned draws, and the share of all draws below it."""
    study, rng = STUDIES[family], simulate.generator(family, index)
    truth = prior_predictive.draw_truth(study.priors, rng)
    data = study.simulate(truth, rng)
    truth |= {name: values[0] for name, values in data.effects.items()}
    if "df - 1" in truth:
        truth["df"] = 1 + truth.pop("df - 1")
    try:
        model = simulate.build(study.builder, data, priors=assumed or study.priors)
    except hm.DataError as error:
        # Leaving out data sets for what they hold, and not for the truth behind them, keeps the ranks uniform.
        return {"refused": str(error)}
    # Setting target_accept turns reruns off, so no run is chosen for how it looks.
    fit = model.fit(DRAWS, 1, rng, target_accept=0.8, cores=1)
    posterior, ranks, shares = simulate.named_draws(fit), {}, {}
    for name, value in truth.items():
        draws = posterior[name].reshape(DRAWS, -1)[:, 0]
        # A rate can round to exactly 0 or 1, and a spike is exactly 0. Such ties are broken at random.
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
    fitted = results.dropna(subset="ranks")
    # The chi-squared test needs about five replicates a bin.
    parts = {
        family: table(part, 20 if len(part) >= 200 else 5) for family, part in fitted.groupby("family", sort=False)
    }
    events = pd.DataFrame({"refused": results["ranks"].isna(), "runs with a divergence": results["divergences"] > 0})
    return f"{pd.concat(parts).round(3).to_string()}\n\n{events.groupby(results['family'], sort=False).sum()}"


if __name__ == "__main__":
    simulate.run(replicate, report, 1000, __doc__, list(STUDIES))
