"""The joint graph of a multilevel model: coefficients, spreads, every level's effects, and the observed rows.

Each term's effects are its root times standard normals. Those are sampled as *offsets*, stretched by roughly how much
the level's rows narrow them, so that a level with many rows is centred and one with few is not.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from hiermodels.data.regression import INTERCEPT, Factor, Regression
from hiermodels.errors import check_choice
from hiermodels.graphs import hyperpriors
from hiermodels.graphs.joint import linear_predictor
from hiermodels.parameters import Parameters
from hiermodels.populations.correlated import CENTRED, CorrelatedNormal, column_sds, rho_name
from hiermodels.priors import Flat

FAMILIES = ("normal", "binomial", "poisson", "negative_binomial")
_RESERVED = ("chain", "draw", "row")


class _Names:
    """Names for variables and dimensions that PyMC and xarray accept, each used once."""

    def __init__(self) -> None:
        self.used = set(_RESERVED)

    def __call__(self, wanted: str) -> str:
        name = wanted.replace("/", "÷").replace("::", ": :")
        # PyMC keeps names that end in two underscores for transformed variables.
        while name in self.used or name.endswith("__"):
            name += "'"
        self.used.add(name)
        return name


def build(
    regression: Regression,
    family: str,
    population: CorrelatedNormal,
    parameters: Parameters,
    outcome: str | None = "outcome",
    freedom: float = np.inf,
) -> pm.Model:
    """``parameters`` gives the priors of the coefficients and of sigma or the dispersion, and rough values.

    Effects are Student-t if ``freedom`` is finite. With no ``outcome`` nothing is observed. Variables have the names
    that the tables use, with "÷" for "/", and a prime added to a name that is taken.
    """
    check_choice("family", family, FAMILIES)
    names = _Names()
    # No parent, so that a call inside another model's block leaves that model alone.
    with pm.Model(coords={"row": np.arange(len(regression.outcome))}, model=None) as graph:
        priors = population.sampled | {
            n: parameters.priors[n] for n in ("sigma", "dispersion") if n in parameters.priors
        }
        values = {
            name: hyperpriors.variable(names(name), prior, parameters.guess.get(name, 1.0))
            for name, prior in priors.items()
        }
        estimates, information = _rough_rows(regression, family, parameters.guess)
        predictor = _coefficients(regression, parameters, estimates, information, names)
        for factor in regression.factors:
            effects = _effects(factor, population, values, information, names, freedom)
            predictor += sum(own[factor.codes] * x for own, x in zip(effects, factor.columns.T, strict=True))
        linear_predictor(predictor, "row", names("eta'" if outcome == "eta" else "eta"))
        if outcome is not None:
            _observe(names(outcome), regression, family, predictor, values)
    return graph


def _offset(regression: Regression) -> np.ndarray:
    return np.zeros(len(regression.outcome)) if regression.offset is None else regression.offset


def _rough_rows(regression: Regression, family: str, guess: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray]:
    """Roughly what each row says of its linear predictor, less the offset, and the precision of that."""
    y, size, offset = regression.outcome, regression.size, _offset(regression)
    if family == "normal":
        return y - offset, np.full(len(y), guess["sigma"] ** -2) if size is None else 1 / size
    if family == "binomial":
        trials = np.ones(len(y)) if size is None else size
        share = (y.sum() + 0.5) / (trials.sum() + 1)
        return special.logit((y + share) / (trials + 1)) - offset, trials * share * (1 - share)
    dispersion = guess.get("dispersion", 0.5) if family == "negative_binomial" else 0
    return np.log(y + 0.5) - offset, 1 / (1 / (y + 0.5) + dispersion**2)


def _coefficients(
    regression: Regression, parameters: Parameters, estimates: np.ndarray, information: np.ndarray, names: _Names
) -> Any:
    """The linear predictor without the effects. A flat intercept is sampled at the columns' means."""
    coefficients, columns = regression.coefficients, regression.columns
    if not coefficients:
        return pt.as_tensor(_offset(regression))
    priors = [parameters.priors.get(name, Flat()) for name in coefficients]
    centred = coefficients[0] == INTERCEPT and len(coefficients) > 1 and isinstance(priors[0], Flat)
    means = np.append(0, columns[:, 1:].mean(axis=0)) if centred else np.zeros(len(coefficients))
    columns, weights = columns - means, np.sqrt(information)
    sds = column_sds(columns)
    starts = np.linalg.lstsq(columns / sds * weights[:, None], estimates * weights)[0] / sds
    scales = 1 / (np.sqrt(information.sum()) * sds)
    labels = [INTERCEPT + CENTRED, *coefficients[1:]] if centred else coefficients
    parts = zip(labels, priors, starts, scales, strict=True)
    vector = pt.stack([hyperpriors.variable(names(label), *rest) for label, *rest in parts])
    if centred:
        pm.Deterministic(names(INTERCEPT), vector[0] - pt.dot(means, vector))
    return _offset(regression) + pt.dot(columns, vector)


def _effects(
    factor: Factor,
    population: CorrelatedNormal,
    values: Mapping[str, Any],
    information: np.ndarray,
    names: _Names,
    freedom: float,
) -> list[Any]:
    """For each column, every level's deviation in the user's units."""
    dimension, size, basis = names(factor.name), len(factor.effects), population.basis[factor.name]
    pm.modelcontext(None).add_coord(dimension, [str(label) for label in factor.labels])
    root = population.root_entries(factor.name, values, population.sds[factor.name])
    standard = []
    for j, column in enumerate((factor.columns @ basis).T):
        stretch = pt.sqrt(1 + np.bincount(factor.codes, information * column**2, len(factor.labels)) * root[j, j] ** 2)
        name = names(f"{factor.effects[j]}|{factor.name} offset")
        if freedom == np.inf:
            offset = pm.Normal(name, 0, stretch, dims=dimension)
        else:
            offset = pm.StudentT(name, nu=freedom, mu=0, sigma=stretch, dims=dimension)
        standard.append(offset / stretch)

    effects, loadings = [], []
    for i in range(size):
        own: dict[int, Any] = {}
        for (row, j), entry in root.items():
            if basis[i, row]:
                own[j] = own.get(j, 0) + basis[i, row] * entry
        effect = sum(loading * standard[j] for j, loading in own.items())
        effects.append(pm.Deterministic(names(f"{factor.effects[i]}|{factor.name}"), effect, dims=dimension))
        loadings.append(own)
    _report(factor, population, loadings, names)
    return effects


def _report(factor: Factor, population: CorrelatedNormal, loadings: list[dict[int, Any]], names: _Names) -> None:
    """Add the spreads and correlations that are reported, where other forms of them are sampled."""
    taus = [pt.sqrt(sum(loading**2 for loading in own.values())) for own in loadings]
    for block in factor.blocks:
        for position, i in enumerate(block):
            if factor.spread_name(i) not in population.sampled:
                pm.Deterministic(names(factor.spread_name(i)), taus[i])
            for j in block[position + 1 :]:
                if rho_name(factor, i, j) not in population.sampled:
                    covariance = sum(loading * loadings[j].get(k, 0) for k, loading in loadings[i].items())
                    pm.Deterministic(names(rho_name(factor, i, j)), covariance / (taus[i] * taus[j]))


def _observe(name: str, regression: Regression, family: str, predictor: Any, values: Mapping[str, Any]) -> None:
    y, size = regression.outcome, regression.size
    if family == "normal":
        pm.Normal(name, predictor, values["sigma"] if size is None else np.sqrt(size), observed=y, dims="row")
    elif family == "binomial" and size is None:
        pm.Bernoulli(name, logit_p=predictor, observed=y.astype(np.int64), dims="row")
    elif family == "binomial" and size is not None:
        pm.Binomial(name, size.astype(np.int64), logit_p=predictor, observed=y.astype(np.int64), dims="row")
    elif family == "poisson":
        pm.Poisson(name, pt.exp(predictor), observed=y.astype(np.int64), dims="row")
    else:
        shape = values["dispersion"] ** -2
        pm.NegativeBinomial(name, mu=pt.exp(predictor), alpha=shape, observed=y.astype(np.int64), dims="row")
