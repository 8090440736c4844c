"""Models with normal outcomes, whose effects and coefficients integrate out by linear algebra.

``build`` makes one from a formula's rows, and ``classic`` makes normal-normal and linear growth from each group's own
fit. Either way the data become ``products``, which ``blocks`` arranges and ``solver`` factorises.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hiermodels.data.regression import Regression
from hiermodels.engines.gaussian import degenerate
from hiermodels.engines.gaussian.blocks import BlockStructure, check_integrable, choose_sampled
from hiermodels.engines.gaussian.conditional import GaussianConditional
from hiermodels.engines.gaussian.integrator import GaussianIntegrator
from hiermodels.engines.gaussian.row_products import RowProducts
from hiermodels.engines.gaussian.sampled import PartlySampled
from hiermodels.errors import DataError, ImproperPosteriorError
from hiermodels.parameters import POSITIVE, REAL, Parameters, checked_priors, rounded
from hiermodels.populations import correlated
from hiermodels.priors import Exponential, Flat, Normal, Prior

__all__ = ["GaussianConditional", "GaussianIntegrator", "build"]

PRIOR_SDS = 2.5
MOST_SAMPLED_EFFECTS = 20_000


def build(
    regression: Regression, given_priors: Mapping[str, Prior], integrate_all: bool = False
) -> tuple[GaussianIntegrator, GaussianConditional]:
    """The two halves of a model. Sigma is unknown unless the regression has ``known_variances``.

    Large crossed factors are left to the sampler, unless ``integrate_all`` is set, as a grid needs.
    """
    known = regression.known_variances is not None
    sigma_range = {} if known else {"sigma": POSITIVE}
    ranges = dict.fromkeys(regression.coefficients, REAL) | correlated.ranges(regression.factors) | sigma_range
    given = checked_priors(given_priors, ranges | correlated.prior_ranges(regression.factors))
    outcome = regression.outcome - (0.0 if regression.offset is None else regression.offset)
    variance = outcome.var(ddof=1) + (0.0 if regression.known_variances is None else regression.known_variances.mean())
    scale = PRIOR_SDS * float(np.sqrt(variance) or 1)
    population = correlated.CorrelatedNormal(regression.factors, scale, given)
    _check_priors(given, regression, population)

    coefficient_priors = {name: given.get(name, Flat()) for name in regression.coefficients}
    products = RowProducts(regression, population.basis, coefficient_priors)
    sampled = [] if integrate_all else choose_sampled(products)
    structure = BlockStructure(products, sampled)
    _check_size(structure)
    guess, sigma_prior = population.guess(products.unit / 2), {}
    if not known:
        residual_sd = degenerate.residual_sd(products)
        sigma_prior = {"sigma": given.get("sigma", Exponential(regression.typical_sd / scale))}
        _check_sigma_prior(sigma_prior["sigma"], regression, residual_sd is not None, scale)
        guess["sigma"] = products.unit * (residual_sd or 0.5)
    parameters = Parameters(
        names=list(ranges),
        priors=coefficient_priors | population.priors | sigma_prior,
        sampled=population.sampled | sigma_prior,
        ranges=ranges | population.ranges,
        guess=guess,
        integrated=regression.coefficients,
        coefficients=regression.coefficients,
        spreads=population.spreads,
        unitless=population.correlations,
    )
    if sampled:
        whitened = replace(parameters, whitened=len(structure.sampled_effects))
        integrator: GaussianIntegrator = PartlySampled(structure, population, whitened)
    else:
        integrator = GaussianIntegrator(structure, population, parameters)
    return integrator, GaussianConditional(integrator)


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
