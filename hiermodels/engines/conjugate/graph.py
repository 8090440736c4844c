"""The marginal likelihoods of the beta-binomial and the gamma-Poisson, whose rates are ``varying`` or common."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from hiermodels.engines import coefficient_priors
from hiermodels.graphs.ops import log_rising

type Variables = Mapping[str, Any]


def beta_shapes(values: Variables) -> tuple[Any, Any]:
    """With complete pooling, only their ratio means anything."""
    if "alpha" in values:
        return values["alpha"], values["beta"]
    mu, complement = values["mu"], values.get("1-mu", 1 - values["mu"])
    total = 1 / (values["tau"] ** 2 * mu * complement) if "tau" in values else values.get("concentration", 1)
    return total * mu, total * complement


def gamma_shapes(values: Variables) -> tuple[Any, Any]:
    if "alpha" in values:
        return values["alpha"], values["beta"]
    alpha = values["tau"] ** -2 if "tau" in values else pt.ones(())
    return alpha, alpha / values["mu"]


def shift_beta(alpha: Any, beta: Any, shift: Any) -> tuple[Any, Any]:
    """Add to the log odds, and keep 1/alpha + 1/beta."""
    odds, precision = alpha / beta * pt.exp(shift), alpha * beta / (alpha + beta)
    return precision * (1 + odds), precision * (1 + 1 / odds)


def _regression(values: Variables, inputs: Variables) -> tuple[Any, Any]:
    """Each group's shift, and the coefficients' log prior."""
    coefficients = pm.Deterministic("standardised_coefficient", values["free"])
    log_prior = coefficient_priors.expression(inputs["coefficient_priors"], coefficients)
    return (inputs["design"] * coefficients).sum(axis=1), log_prior


def beta_binomial(values: Variables, inputs: Variables, varying: bool) -> Any:
    (alpha, beta), log_prior = beta_shapes(values), 0
    if "design" in inputs:
        shift, log_prior = _regression(values, inputs)
        alpha, beta = shift_beta(alpha, beta, shift)
    if "size" not in inputs:
        shapes = {"successes": (alpha, 1), "failures": (beta, 1), "trials": (alpha + beta, -1)}
        return sum(sign * log_rising(a, inputs[k], inputs[f"{k}_weight"]) for k, (a, sign) in shapes.items())
    events, trials, repeats = inputs["events"], inputs["size"], inputs.get("repeats", 1)
    if not varying:
        return (
            log_prior - (repeats * (events * pt.log1p(beta / alpha) + (trials - events) * pt.log1p(alpha / beta))).sum()
        )
    both = log_rising(alpha, events, repeats) + log_rising(beta, trials - events, repeats)
    return log_prior + both - log_rising(alpha + beta, trials, repeats)


def gamma_poisson(values: Variables, inputs: Variables, varying: bool) -> Any:
    (alpha, beta), log_prior = gamma_shapes(values), 0
    if "design" in inputs:
        shift, log_prior = _regression(values, inputs)
        beta = beta * pt.exp(-shift)

    def exposure_terms(groups: Any, events: Any, exposure: Any) -> Any:
        return -groups * alpha * pt.log1p(exposure / beta) - events * pt.log1p(beta / exposure)

    if "size" not in inputs:
        exposures = exposure_terms(inputs["exposure_weight"], inputs["exposure_events"], inputs["exposure"])
        return log_rising(alpha, inputs["events"], inputs["events_weight"]) + exposures.sum()
    events, exposure, repeats = inputs["events"], inputs["size"], inputs.get("repeats", 1)
    if not varying:
        return log_prior - (repeats * (events * pt.log(beta) + exposure / beta)).sum()
    # Covariates leave the shape alone, so its terms still compress.
    shape_terms = log_rising(alpha, inputs["counts"], inputs["counts_weight"])
    return log_prior + shape_terms + exposure_terms(repeats, repeats * events, exposure).sum()
