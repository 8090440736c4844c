"""Proper priors for the multilevel, two-arm and shaped models, and small data sets drawn from them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from benchmarks import correlated, outcomes
from benchmarks.simulate import Simulated, Truth
from hiermodels import priors

CURVE_EFFECTS = ("1", "x", "I(x**2)")
CURVE_SPREADS = [f"tau[{effect}|a]" for effect in CURVE_EFFECTS]
CURVE_CORRELATIONS = ["rho[1,x|a]", "rho[1,I(x**2)|a]", "rho[x,I(x**2)|a]"]
VISIT_SIGMAS, VISIT_CORRELATIONS = ["sigma[0]", "sigma[1]", "sigma[2]"], ["rho[0,1]", "rho[0,2]", "rho[1,2]"]


class Study(NamedTuple):
    builder: str
    priors: dict[str, priors.Prior]
    simulate: Callable[[Truth, np.random.Generator], Simulated]


def draw_truth(given: Mapping[str, priors.Prior], rng: np.random.Generator) -> dict[str, float]:
    truth = {name: float(prior.to_scipy().ppf(rng.random())) for name, prior in given.items()}
    for names in (CURVE_CORRELATIONS, VISIT_CORRELATIONS):
        if names[0] in given:
            truth |= zip(names, _three_correlations(given[names[0]].eta, rng), strict=True)
    return truth


def _correlation_matrix(first: float, second: float, third: float) -> np.ndarray:
    return np.array([[1, first, second], [first, 1, third], [second, third, 1]])


def _three_correlations(eta: float, rng: np.random.Generator) -> np.ndarray:
    """By rejection from LKJ's definition, so that the library's partial correlations are put to the test."""
    while True:
        proposed = rng.uniform(-1, 1, 3)
        determinant = np.linalg.det(_correlation_matrix(*proposed))
        if determinant > 0 and rng.random() < determinant ** (eta - 1):
            return proposed


def _unbalanced(levels: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's level. A level has 1 to ``most`` rows, and the last has ``most``."""
    return np.arange(levels).repeat(np.append(rng.integers(1, most + 1, levels - 1), most))


def _one_factor(rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {"a": _unbalanced(rng.integers(6, 21), 8, rng)}


def _nested(rng: np.random.Generator) -> dict[str, np.ndarray]:
    outer = _unbalanced(rng.integers(3, 9), 4, rng)
    inner = _unbalanced(len(outer), 4, rng)
    return {"a": inner, "b": outer[inner]}


def _crossed(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A table with about a third of its cells empty."""
    filled = rng.random((rng.integers(8, 17), rng.integers(3, 8))) < 0.6
    filled[0] = filled[:, 0] = True
    return dict(zip("ab", np.nonzero(filled), strict=True))


def _intercepts(
    family: str, layout: Callable[[np.random.Generator], dict[str, np.ndarray]], truth: Truth, rng: np.random.Generator
) -> Simulated:
    """One covariate, and an intercept for each level of each factor."""
    factors = layout(rng)
    x = rng.normal(0.5, 1, len(factors["a"]))
    effects = {f"1|{name}": rng.normal(0, truth[f"tau[1|{name}]"], codes.max() + 1) for name, codes in factors.items()}
    eta = truth["Intercept"] + truth["x"] * x + sum(effects[f"1|{name}"][codes] for name, codes in factors.items())
    y = outcomes.draw(family, eta, truth.get("sigma", truth.get("dispersion", 1.0)), rng)
    formula = " + ".join(["y ~ x", *(f"({name})" for name in effects)])
    return Simulated({"data": pd.DataFrame(factors | {"x": x, "y": y}), "formula": formula, "family": family}, effects)


def _extended(family: str, truth: Truth, rng: np.random.Generator, link: str | None = None) -> Simulated:
    """With whatever the truth has besides: degrees of freedom, extra zeros or a varying scale. Times are censored.

    Thresholds and the share of zeros have their default priors, which are stated at the mean of x, so that is zero.
    """
    a = _one_factor(rng)["a"]
    x, known = rng.normal(size=len(a)), {"1|a": rng.normal(0, truth["tau[1|a]"], a.max() + 1)}
    x, name = x - x.mean(), "sigma" if "sigma" in truth else "dispersion"
    eta, scale = truth.get("Intercept", 0) + truth["x"] * x + known["1|a"][a], truth.get(name, 1.0)
    formula, cuts = "y ~ x + (1 | a)", special.logit(np.cumsum(rng.dirichlet(np.ones(4)))[:3])
    if f"{name}:x" in truth:
        formula, scale = f"{formula}; {name} ~ x", scale * np.exp(truth[f"{name}:x"] * x)
    columns = {"y": outcomes.draw(family, eta, scale, rng, 1 + truth.get("df - 1", 3), cuts)}
    if link == "probit":
        columns["y"] = 1 * (rng.normal(eta) > 0)
    if "zero:x" in truth:
        formula, known["zero:Intercept"] = f"{formula}; zero ~ x", rng.logistic(size=1)
        columns["y"] = columns["y"] * (
            rng.random(len(a)) > special.expit(known["zero:Intercept"] + truth["zero:x"] * x)
        )
    if family == "weibull":
        formula, columns = formula.replace("y", "Surv(y, event)", 1), outcomes.censored(columns["y"], rng)
    options = {"family": family, "link": link, "totals": "keep", "na_values": []}
    if family == "ordinal":
        options["order"] = [1, 2, 3, 4]
        known |= {f"threshold[{k + 1}|{k + 2}]": cuts[k : k + 1] for k in range(3)}
    return Simulated({"data": pd.DataFrame({"a": a, "x": x} | columns), "formula": formula} | options, known)


def _curves(truth: Truth, rng: np.random.Generator) -> Simulated:
    a = _unbalanced(rng.integers(8, 21), 6, rng).repeat(2)
    x = rng.uniform(-1, 2, len(a))
    spreads = np.array([truth[name] for name in CURVE_SPREADS])
    root = spreads[:, None] * np.linalg.cholesky(_correlation_matrix(*(truth[name] for name in CURVE_CORRELATIONS)))
    effects = root @ rng.standard_normal((3, a.max() + 1))
    mean = truth["Intercept"] + truth["x"] * x + effects[0, a] + effects[1, a] * x + effects[2, a] * x**2
    data = pd.DataFrame({"a": a, "x": x, "y": rng.normal(mean, truth["sigma"])})
    named = {f"{name}|a": values for name, values in zip(CURVE_EFFECTS, effects, strict=True)}
    return Simulated({"data": data, "formula": "y ~ x + (x + I(x**2) | a)"}, named)


def _serial(truth: Truth, rng: np.random.Generator) -> Simulated:
    """At uneven times."""
    a = _one_factor(rng)["a"]
    x, time, effects = (
        rng.normal(size=len(a)),
        rng.gamma(2, 1, len(a)).cumsum(),
        rng.normal(0, truth["tau[1|a]"], a.max() + 1),
    )
    y = (
        truth["Intercept"]
        + truth["x"] * x
        + effects[a]
        + truth["sigma"] * correlated.serial(a, time, truth["ar1[t|a]"], rng)
    )
    data = pd.DataFrame({"a": a, "x": x, "t": time, "y": y})
    return Simulated({"data": data, "formula": "y ~ x + (1 | a) + ar1(t | a)"}, {"1|a": effects})


def _visits(truth: Truth, rng: np.random.Generator) -> Simulated:
    """Subjects with a high first value tend to drop out, and some others miss the middle visit."""
    count, sigmas = rng.integers(10, 41), np.array([truth[name] for name in VISIT_SIGMAS])
    root = sigmas[:, None] * np.linalg.cholesky(_correlation_matrix(*(truth[name] for name in VISIT_CORRELATIONS)))
    x = rng.normal(size=(count, 3))
    y, seen = truth["Intercept"] + truth["x"] * x + rng.standard_normal(x.shape) @ root.T, np.ones(x.shape, bool)
    seen[4:, 2], seen[4:, 1] = rng.logistic(size=count - 4) > y[4:, 0] - 1, rng.random(count - 4) > 0.2
    data = pd.DataFrame(dict(zip("at", np.nonzero(seen), strict=True)) | {"x": x[seen], "y": y[seen]})
    return Simulated({"data": data, "formula": "y ~ x + us(t | a)"}, {})


def _related(keyword: str, truth: Truth, rng: np.random.Generator) -> Simulated:
    """Counts on a map with islands, or measurements on a phylogeny, half the time with one row for each species.

    The last level has no rows.
    """
    count, is_map = rng.integers(12, 41), keyword == "neighbours"
    relation = correlated.random_map(count, rng, 1.3) if is_map else correlated.phylogeny(count, rng)
    structure = correlated.map_covariance(relation) if is_map else relation.to_numpy()
    effects = correlated.related_effects(structure, truth["tau[1|a]"], truth["structured[a]"], rng)
    a = _unbalanced(count - 1, rng.choice([1, 3]), rng)
    x, family = rng.normal(size=len(a)), "poisson" if is_map else "normal"
    y = outcomes.draw(family, truth["Intercept"] + truth["x"] * x + effects[a], truth.get("sigma", 1.0), rng)
    options = {"formula": "y ~ x + (1 | a)", "family": family, "totals": "keep", keyword: {"a": relation}}
    return Simulated({"data": pd.DataFrame({"a": a, "x": x, "y": y})} | options, {"1|a": effects})


def _two_arms(truth: Truth, rng: np.random.Generator) -> Simulated:
    """The model conditions on each study's total events, so those are drawn first. Some are zero."""
    studies = rng.integers(4, 21)
    treated, control = rng.integers(30, 300, (2, studies))
    events = rng.binomial(treated + control, rng.uniform(0.002, 0.05))
    theta = rng.normal(truth["mu"], truth["tau"], studies)
    own = stats.nchypergeom_fisher.rvs(
        treated + control, treated, np.maximum(events, 1), np.exp(theta), random_state=rng
    )
    own = np.where(events > 0, own, 0)
    arms = {"treated_events": own, "treated_total": treated, "control_events": events - own, "control_total": control}
    return Simulated(arms, {"theta": theta})


def _shaped(population: str, truth: Truth, rng: np.random.Generator) -> Simulated:
    se = rng.lognormal(-0.7, 0.5, rng.integers(6, 31))
    if population == "student_t":
        theta = truth["mu"] + truth["tau"] * rng.standard_t(4, len(se))
    else:
        theta = np.where(rng.random(len(se)) < truth["share"], rng.normal(truth["mu"], truth["tau"], len(se)), 0)
    return Simulated({"estimate": rng.normal(theta, se), "se": se, "population": population}, {"theta": theta})


_COEFFICIENTS: dict[str, Any] = {"Intercept": priors.Normal(0, 1), "x": priors.Normal(0, 0.5)}
_ONE = _COEFFICIENTS | {"tau[1|a]": priors.HalfNormal(1)}
_TWO = _ONE | {"tau[1|b]": priors.HalfNormal(1)}
_SIGMA = {"sigma": priors.LogNormal(0, 0.5)}
_DISPERSION, _ZEROS = {"dispersion": priors.LogNormal(-0.7, 0.4)}, {"zero:x": priors.Normal(0, 0.7)}
_CURVES = dict.fromkeys(CURVE_SPREADS, priors.HalfNormal(1)) | dict.fromkeys(CURVE_CORRELATIONS, priors.LKJ(2))
_VISITS = dict.fromkeys(VISIT_SIGMAS, _SIGMA["sigma"]) | dict.fromkeys(VISIT_CORRELATIONS, priors.LKJ(1))
_RELATED = _ONE | {"structured[a]": priors.Uniform(0, 1)}
_POPULATION: dict[str, Any] = {"mu": priors.Normal(0, 1), "tau": priors.Exponential(1)}

STUDIES = {
    "nested": Study("multilevel", _TWO | _SIGMA, partial(_intercepts, "normal", _nested)),
    "crossed": Study("multilevel", _TWO | _SIGMA, partial(_intercepts, "normal", _crossed)),
    "three_effects": Study("multilevel", _COEFFICIENTS | _CURVES | _SIGMA, _curves),
    "binomial": Study(
        "multilevel", _COEFFICIENTS | {"tau[1|a]": priors.HalfNormal(2)}, partial(_intercepts, "binomial", _one_factor)
    ),
    "poisson": Study("multilevel", _ONE, partial(_intercepts, "poisson", _one_factor)),
    "negative_binomial": Study(
        "multilevel",
        _ONE | {"dispersion": priors.HalfNormal(0.7)},
        partial(_intercepts, "negative_binomial", _one_factor),
    ),
    "crossed_binomial": Study("multilevel", _TWO, partial(_intercepts, "binomial", _crossed)),
    "student_t_rows": Study(
        "multilevel", _ONE | _SIGMA | {"df - 1": priors.Gamma(2, 0.3)}, partial(_extended, "student_t")
    ),
    "lognormal": Study("multilevel", _ONE | _SIGMA, partial(_extended, "lognormal")),
    "gamma_hurdle": Study("multilevel", _ONE | _DISPERSION | _ZEROS, partial(_extended, "gamma")),
    "beta": Study("multilevel", _ONE | {"dispersion": priors.LogNormal(-1.7, 0.3)}, partial(_extended, "beta")),
    "weibull": Study("multilevel", _ONE | _DISPERSION, partial(_extended, "weibull")),
    "ordinal": Study("multilevel", {name: _ONE[name] for name in ("x", "tau[1|a]")}, partial(_extended, "ordinal")),
    "probit": Study("multilevel", _ONE, partial(_extended, "binomial", link="probit")),
    "zero_inflated": Study("multilevel", _ONE | _ZEROS, partial(_extended, "poisson")),
    "varying_sigma": Study(
        "multilevel", _ONE | _SIGMA | {"sigma:x": priors.Normal(0, 0.4)}, partial(_extended, "normal")
    ),
    "ar1": Study("multilevel", _ONE | _SIGMA | {"ar1[t|a]": priors.Uniform(0, 1)}, _serial),
    "us": Study("multilevel", _COEFFICIENTS | _VISITS, _visits),
    "neighbours": Study("multilevel", _RELATED | {"Intercept": priors.Normal(1.5, 1)}, partial(_related, "neighbours")),
    "similarity": Study("multilevel", _RELATED | _SIGMA, partial(_related, "similarity")),
    "two_arm": Study("two_arm", _POPULATION, _two_arms),
    "student_t": Study("normal_normal", _POPULATION, partial(_shaped, "student_t")),
    "spike_slab": Study("normal_normal", _POPULATION | {"share": priors.Uniform(0, 1)}, partial(_shaped, "spike_slab")),
}
