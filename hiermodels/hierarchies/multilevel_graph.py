"""The joint graph of a multilevel model: coefficients, spreads, every level's effects, and the observed rows.

Each term's effects are its root times standard normals. Those are sampled as *offsets*, stretched by roughly how much
the level's rows narrow them, so that a level with many rows is centred and one with few is not.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hiermodels.data.query import ZERO
from hiermodels.data.regression import INTERCEPT, Factor, FurtherColumns, Regression
from hiermodels.data.relations import NEIGHBOURS, Relation
from hiermodels.families.base import Family
from hiermodels.graphs import hyperpriors, ops  # noqa: F401
from hiermodels.graphs.joint import linear_predictor
from hiermodels.parameters import Parameters
from hiermodels.populations.correlated import CENTRED, CorrelatedNormal, column_sds, rho_name, share_name
from hiermodels.populations.related import Dependence
from hiermodels.populations.shapes import NORMAL, Shape
from hiermodels.priors import Flat

_RESERVED = ("chain", "draw", "row")
# Roughly what a row says of a further predictor.
FURTHER_INFORMATION = 0.5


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
    family: Family,
    population: CorrelatedNormal,
    parameters: Parameters,
    outcome: str | None = "outcome",
    shape: Shape = NORMAL,
    observed: np.ndarray | None = None,
    given_the_past: Callable[..., tuple[Any, Any]] | None = None,
) -> pm.Model:
    """``parameters`` gives the priors of the coefficients and of the family's own parameters, and rough values.

    With no ``outcome`` nothing is observed. The values that are ``observed`` are the regression's own unless they are
    given. Variables have the names that the tables use, with "÷" for "/", and a prime added to a name that is taken.
    Where residuals are correlated, ``given_the_past`` is one of ``repeated_graph``'s functions, bound to the rows.
    """
    names = _Names()
    # No parent, so that a call inside another model's block leaves that model alone.
    with pm.Model(coords={"row": np.arange(len(regression.outcome))}, model=None) as graph:
        own = [name for name in parameters.sampled if name not in population.sampled]
        priors = population.sampled | {name: parameters.sampled[name] for name in own}
        values = {
            name: hyperpriors.variable(names(name), prior, parameters.guess.get(name, 1.0))
            for name, prior in priors.items()
        }
        size = np.ones(len(regression.outcome)) if regression.size is None else regression.size
        estimates, information = family.rough_rows(
            regression.outcome,
            size,
            [parameters.guess[name] for name in own or population.spreads[: bool(given_the_past)]],
        )
        predictor, means = _coefficients(
            regression, parameters, estimates - _offset(regression), information, names, family
        )
        further = {name: _further(name, part, parameters, values, names) for name, part in regression.further.items()}
        for factor in regression.factors:
            rough = np.full(len(size), FURTHER_INFORMATION) if factor.predictor else information
            effects = _effects(factor, population, values, rough, names, shape)
            added = sum(effect[factor.codes] * x for effect, x in zip(effects, factor.columns.T, strict=True))
            if factor.predictor:
                further[factor.predictor] += added
            else:
                predictor += added
        linear_predictor(predictor, "row", names("eta'" if outcome == "eta" else "eta"))
        own_values = [values[name] for name in own]
        if given_the_past:
            shift, sds = given_the_past(values, predictor, lambda name, x: pm.Deterministic(names(name), x))
            predictor, own_values = predictor + shift, [sds]
        elif own_values:
            for name, value in family.reported(dict(zip(family.priors, own_values, strict=True))).items():
                if name not in family.priors:
                    pm.Deterministic(names(name), value)
        if family.scale in further:
            own_values[0] = own_values[0] * pt.exp(further[str(family.scale)])
        rest = _thresholds(family, means, names) if family.is_ordered else further.get(ZERO)
        if outcome is not None:
            observed = regression.outcome if observed is None else observed
            rows = family.distribution(observed, regression.size, predictor, own_values, rest)
            graph.register_rv(rows, names(outcome), observed=observed.astype(rows.dtype), dims=("row",))
    return graph


def _thresholds(family: Family, at_means: Any, names: _Names) -> Any:
    """From the categories' shares at the columns' means."""
    shares = pm.Dirichlet(names("shares"), np.ones(len(family.threshold_names) + 1))
    thresholds = family.latent.quantile(pt.cumsum(shares)[:-1], pt) + at_means
    for k, name in enumerate(family.threshold_names):
        pm.Deterministic(names(name), thresholds[k])
    return thresholds


def _further(name: str, part: FurtherColumns, parameters: Parameters, values: Mapping[str, Any], names: _Names) -> Any:
    """A further predictor without its effects. What has no prior of its own is stated at the columns' means."""
    means, total = part.columns.mean(axis=0), pt.zeros(len(part.columns)) + part.offset
    at_means = pt.zeros(())
    for label, column, mean, unit in zip(part.coefficients, part.columns.T, means, part.units, strict=True):
        if label in parameters.priors:
            coefficient = hyperpriors.variable(names(label), parameters.priors[label], 0.0, 0.2 / unit)
            total, at_means = total + coefficient * column, at_means + coefficient * mean
    if name + CENTRED in values:
        pm.Deterministic(names(name), values[name + CENTRED] * pt.exp(-at_means))
    if name != ZERO:
        return total - at_means
    if part.coefficients[0] in parameters.priors:
        return total
    centred = pm.Logistic(names(part.coefficients[0] + CENTRED), 0, 1)
    return total + pm.Deterministic(names(part.coefficients[0]), centred - at_means)


def _offset(regression: Regression) -> np.ndarray:
    return np.zeros(len(regression.outcome)) if regression.offset is None else regression.offset


def _coefficients(
    regression: Regression,
    parameters: Parameters,
    estimates: np.ndarray,
    information: np.ndarray,
    names: _Names,
    family: Family,
) -> tuple[Any, Any]:
    """The linear predictor without the effects, and its value at the columns' means, where a flat intercept lies."""
    coefficients, columns = regression.coefficients[family.is_ordered :], regression.columns[:, family.is_ordered :]
    if not coefficients:
        return pt.as_tensor(_offset(regression)), 0.0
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
    return _offset(regression) + pt.dot(columns, vector), pt.dot(columns.mean(axis=0), vector)


def _effects(
    factor: Factor,
    population: CorrelatedNormal,
    values: Mapping[str, Any],
    information: np.ndarray,
    names: _Names,
    shape: Shape,
) -> list[Any]:
    """For each column, every level's deviation in the user's units."""
    dimension, size, basis = names(factor.name), len(factor.effects), population.basis[factor.name]
    pm.modelcontext(None).add_coord(dimension, [str(label) for label in factor.labels])
    root = population.root_entries(factor.name, values, population.sds[factor.name])
    standard = []
    for j, column in enumerate((factor.columns @ basis).T):
        stretch = pt.sqrt(1 + np.bincount(factor.codes, information * column**2, len(factor.labels)) * root[j, j] ** 2)
        name = names(f"{factor.effect_name(j)} offset")
        standard.append(shape.variable(name, 0, stretch, dims=dimension) / stretch)

    effects, loadings = [], []
    for i in range(size):
        own: dict[int, Any] = {}
        for (row, j), entry in root.items():
            if basis[i, row]:
                own[j] = own.get(j, 0) + basis[i, row] * entry
        effect = sum(loading * standard[j] for j, loading in own.items())
        if factor.relation and factor.effects[i] == "1" and share_name(factor) in values:
            spread = values[factor.spread_name(i)] * pt.sqrt(values[share_name(factor)])
            effect += spread * _structured(factor.relation, names(f"{factor.name} structured offset"), dimension)
        effects.append(pm.Deterministic(names(factor.effect_name(i)), effect, dims=dimension))
        loadings.append(own)
    _report(factor, population, loadings, names)
    return effects


def _structured(relation: Relation, name: str, dimension: str) -> Any:
    """Effects with covariance K. Those of a map have the density of Morris and others (2019), which cannot be drawn."""
    if relation.kind != NEIGHBOURS:
        variances, axes = np.linalg.eigh(relation.values)
        return pt.dot(axes * np.sqrt(np.maximum(variances, 0)), pm.Normal(name, shape=len(variances)))
    dependence, (first, second) = Dependence(relation), relation.values.T
    free, parts, sizes = pm.Flat(name, dims=dimension), dependence.parts, np.bincount(dependence.parts)
    means = pt.zeros(len(sizes))[parts].inc(free) / sizes
    squares = (-dependence.by_level[first, second] * (free[first] - free[second]) ** 2).sum()
    # A part's mean is then taken off, so any proper prior will do for it. An island's is its effect.
    pm.Potential(f"{name} density", -(squares + (sizes * means**2).sum()) / 2)
    return free - (means * (sizes > 1))[parts]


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
