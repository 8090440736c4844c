"""Models with normal outcomes, whose effects and coefficients integrate out by linear algebra.

``build`` makes one from a formula's rows, and ``classic`` makes normal-normal and linear growth from each group's own
fit. Either way the data become ``products``, which ``blocks`` arranges and ``solver`` factorises.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hiermodels.data.formula.series import US, Series
from hiermodels.data.regression import Regression
from hiermodels.engines.gaussian import degenerate
from hiermodels.engines.gaussian.blocks import BlockStructure, check_integrable, choose_sampled
from hiermodels.engines.gaussian.conditional import GaussianConditional
from hiermodels.engines.gaussian.innovations import Residuals
from hiermodels.engines.gaussian.integrator import GaussianIntegrator
from hiermodels.engines.gaussian.row_products import RowProducts
from hiermodels.engines.gaussian.sampled import PartlySampled
from hiermodels.engines.gaussian.series import (
    NOISE,
    Autoregressive,
    PairProducts,
    SerialIntegrator,
    SeriesConditional,
    SeriesIntegrator,
    SeriesProducts,
    Unstructured,
    VisitIntegrator,
    Visits,
)
from hiermodels.errors import DataError, ImproperPosteriorError
from hiermodels.parameters import POSITIVE, REAL, UNIT, Parameters, Range, checked_priors, rounded
from hiermodels.populations import correlated
from hiermodels.priors import Exponential, Flat, Normal, Prior, Uniform

__all__ = ["GaussianConditional", "GaussianIntegrator", "build", "build_series"]

PRIOR_SDS = 2.5
MOST_SAMPLED_EFFECTS, MOST_EFFECTS_BESIDE_SERIES = 20_000, 25_000


def _prior_scale(regression: Regression) -> float:
    outcome = regression.outcome - (0.0 if regression.offset is None else regression.offset)
    variance = outcome.var(ddof=1) + (0.0 if regression.known_variances is None else regression.known_variances.mean())
    return PRIOR_SDS * float(np.sqrt(variance) or 1)


def _populations(
    regression: Regression, given_priors: Mapping[str, Prior], own: Mapping[str, Range], scale: float
) -> tuple[correlated.CorrelatedNormal, dict[str, Prior]]:
    """And the user's priors, checked. ``own`` has the ranges of the rows' own parameters."""
    ranges = dict.fromkeys(regression.coefficients, REAL) | correlated.prior_ranges(regression.factors) | dict(own)
    given = checked_priors(given_priors, ranges)
    population = correlated.CorrelatedNormal(regression.factors, scale, given)
    _check_priors(given, regression, population)
    return population, {name: Flat() for name in regression.coefficients} | given


def _sigma(products: RowProducts, given: Mapping[str, Prior], scale: float) -> tuple[Prior, float]:
    """Its prior, and a rough value."""
    residual_sd = degenerate.residual_sd(products)
    prior = given.get("sigma", Exponential(products.regression.typical_sd / scale))
    _check_sigma_prior(prior, products.regression, residual_sd is not None, scale)
    return prior, products.unit * (residual_sd or 0.5)


def _parameters(
    coefficients: Sequence[str],
    population: correlated.CorrelatedNormal,
    priors: Mapping[str, Prior],
    own: Mapping[str, Range],
    guess: Mapping[str, float],
) -> Parameters:
    own_priors = {name: priors[name] for name in own}
    return Parameters(
        names=[*coefficients, *population.names, *own],
        priors={name: priors[name] for name in coefficients} | population.priors | own_priors,
        sampled=population.sampled | own_priors,
        ranges=dict.fromkeys(coefficients, REAL) | population.ranges | dict(own),
        guess=guess,
        integrated=coefficients,
        coefficients=coefficients,
        spreads=[name for name in population.spreads if name.startswith("tau")],
        unitless=[*population.correlations, *(name for name in own if own[name] == UNIT)],
    )


def build(
    regression: Regression, given_priors: Mapping[str, Prior], integrate_all: bool = False
) -> tuple[GaussianIntegrator, GaussianConditional]:
    """The two halves of a model. Sigma is unknown unless the regression has ``known_variances``.

    Large crossed factors are left to the sampler, unless ``integrate_all`` is set, as a grid needs.
    """
    own, scale = {"sigma": POSITIVE} if regression.known_variances is None else {}, _prior_scale(regression)
    population, priors = _populations(regression, given_priors, own, scale)
    products = RowProducts(regression, population.basis, priors)
    sampled = [] if integrate_all else choose_sampled(products)
    structure = BlockStructure(products, sampled)
    _check_size(structure)
    guess = population.guess(products.unit / 2)
    if own:
        priors["sigma"], guess["sigma"] = _sigma(products, priors, scale)
    parameters = _parameters(regression.coefficients, population, priors, own, guess)
    if sampled:
        whitened = replace(parameters, whitened=len(structure.sampled_effects))
        integrator: GaussianIntegrator = PartlySampled(structure, population, whitened)
    else:
        integrator = GaussianIntegrator(structure, population, parameters)
    return integrator, GaussianConditional(integrator)


def build_series(
    regression: Regression, series: Series, given_priors: Mapping[str, Prior], has_effects: bool
) -> tuple[SeriesIntegrator, SeriesConditional]:
    """The same under ar1 or us. Without ``has_effects``, the regression's factors are left out."""
    scale, factors = _prior_scale(regression), regression.factors if has_effects else ()
    if (count := sum(len(own.labels) * len(own.effects) for own in factors)) > MOST_EFFECTS_BESIDE_SERIES:
        raise DataError(
            f"Beside {series.term.node.text}, {count:,} group effects are past the limit of "
            f"{MOST_EFFECTS_BESIDE_SERIES:,}. Leave out a group term, or fit parts of the data apart."
        )
    products: RowProducts
    if series.term.kind == US:
        visits, covariance = Visits.of(series), degenerate.rough_covariance(regression, series)
        sds = np.sqrt(np.diag(covariance))
        defaults = {visits.spread_name(k): Exponential(1 / scale) for k in range(len(sds))}
        noise = np.full(len(regression.outcome), (NOISE * sds.min()) ** 2)
        regression = replace(regression, factors=(visits, *factors), size=noise)
        population, priors = _populations(regression, defaults | dict(given_priors), {}, scale)
        products, own = SeriesProducts(regression, population.basis, priors), {}
        guess = population.guess(products.unit / 4, {visits.name: np.linalg.cholesky(covariance)})
        residuals: Residuals = Unstructured(population)
    else:
        residuals = serial = Autoregressive(series)
        own = {"sigma": POSITIVE, serial.name: UNIT}
        population, priors = _populations(replace(regression, factors=factors), given_priors, own, scale)
        bases = {factor.name: np.eye(len(factor.effects)) for factor in regression.factors} | population.basis
        plain = RowProducts(regression, bases, priors)
        guess = population.guess(plain.unit / 2) | {serial.name: 0.5}
        priors["sigma"], guess["sigma"] = _sigma(plain, priors, scale)
        priors.setdefault(serial.name, Uniform(0, 1))
        before = serial.given(series.occasions, np.zeros(len(series.times), int))
        products = PairProducts(replace(regression, factors=factors), population.basis, priors, before)
    structure = BlockStructure(products, [])
    check_integrable(structure)
    parameters = _parameters(regression.coefficients, population, priors, own, guess)
    integrator = (SerialIntegrator if own else VisitIntegrator)(structure, population, parameters, series, residuals)
    return integrator, SeriesConditional(integrator)


def _check_priors(given: Mapping[str, Prior], regression: Regression, population: correlated.CorrelatedNormal) -> None:
    for name, prior in given.items():
        if name in regression.coefficients and not isinstance(prior, Flat | Normal):
            raise ValueError(f"{name} takes a Flat or a Normal prior, so that it integrates out, not {prior}.")
        if name in population.sampled and not prior.proper:
            raise ImproperPosteriorError(
                f"{name} needs a proper prior in a multilevel model, since {prior} can leave the posterior improper. "
                "Leave it out for the default, or use HalfNormal, HalfCauchy or Exponential."
            )


def _check_sigma_prior(prior: Prior, regression: Regression, rows_left_over: bool, scale: float) -> None:
    """An improper prior will do if the likelihood vanishes fast enough at both ends."""
    freedom = len(regression.outcome) - len(regression.coefficients)
    if (prior.decay[0] <= 0 and not rows_left_over) or freedom + prior.decay[1] <= 0:
        raise ImproperPosteriorError(
            f"With {prior} on sigma, these rows are too few for a proper posterior. "
            f'Use priors={{"sigma": hm.priors.HalfNormal({rounded(scale):g})}}.'
        )


def _check_size(structure: BlockStructure) -> None:
    check_integrable(structure)
    if len(structure.sampled_effects) > MOST_SAMPLED_EFFECTS:
        names = " and ".join(repr(term.name) for term in structure.sampled)
        largest = structure.products.largest.name
        raise DataError(
            f"The {len(structure.sampled_effects):,} effects of {names}, crossed with {largest!r}, are past the limit "
            f"of {MOST_SAMPLED_EFFECTS:,} crossed effects. Merge rare levels, or drop a term."
        )
