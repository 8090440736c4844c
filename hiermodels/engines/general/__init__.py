"""Multilevel models of counts: the largest factor is integrated out by quadrature, and NUTS samples the rest."""

from collections.abc import Mapping

import numpy as np

from hiermodels import priors
from hiermodels.data.regression import INTERCEPT, Regression
from hiermodels.engines.general.conditional import QuadratureConditional
from hiermodels.engines.general.integrator import QuadratureIntegrator
from hiermodels.engines.general.layout import Layout
from hiermodels.engines.general.rows import FAMILIES, informative
from hiermodels.engines.general.separation import has_no_mixed_level, separated
from hiermodels.errors import DataError, ImproperPosteriorError, check_choice, listing
from hiermodels.parameters import POSITIVE, REAL, Parameters, checked_priors, rounded
from hiermodels.populations import correlated

__all__ = ["FAMILIES", "QuadratureConditional", "QuadratureIntegrator", "build", "separated"]

COEFFICIENT_SCALE = 2.5
FIRST_SPREAD = 0.5


def _units(regression: Regression) -> dict[str, float]:
    units = priors.column_units(regression.columns) if regression.units is None else regression.units
    return dict(zip(regression.coefficients, units, strict=True))


def _coefficient_priors(regression: Regression, given: Mapping[str, priors.Prior]) -> dict[str, priors.Prior]:
    found = {}
    for name, unit in _units(regression).items():
        default = priors.Flat() if name == INTERCEPT else priors.coefficient_default(unit)
        found[name] = given.get(name, default)
        if not isinstance(found[name], priors.Flat | priors.Normal | priors.StudentT):
            raise ValueError(
                f"The prior on the coefficient {name!r} must be Flat, Normal or StudentT, not {found[name]}."
            )
    return found


def _check_proper(layout: Layout, sampled: Mapping[str, priors.Prior]) -> None:
    regression, family = layout.regression, layout.family
    for name, prior in sampled.items():
        if not prior.proper:
            raise ImproperPosteriorError(
                f"A model of counts needs a proper prior on {name!r}, and {prior} is not one. Leave the default, or "
                f'use priors={{"{name}": hm.priors.HalfNormal(1)}}.'
            )
    used, size, _ = informative(regression, family)
    if not used.any():
        raise DataError("No row has any trials or exposure, so there is nothing to fit.")
    flat = [name for name, prior in layout.priors.items() if not prior.proper]
    if not flat:
        return
    events = regression.outcome[used]
    others = size[used] - events if family == "binomial" else np.ones(len(events))
    unbounded = separated(regression, family, flat)
    reason = f"The coefficients {listing(unbounded)} separate the rows with events from those without"
    if not events.any() or not others.any():
        reason = "Every trial is an event" if events.any() else "There are no events at all"
    elif not unbounded and has_no_mixed_level(regression, family, regression.largest):
        # Then the likelihood, integrated over the flat coefficients, can grow with the spreads for ever.
        heavy = [name for name, prior in sampled.items() if prior.decay[1] <= len(flat) and prior.support[1] == np.inf]
        unbounded = flat if heavy else []
        reason = f"No group has both outcomes, and the prior on {listing(heavy)} has a heavy tail"
    if unbounded:
        units = _units(regression)
        scales = {name: 10 if name == INTERCEPT else rounded(COEFFICIENT_SCALE / units[name]) for name in unbounded}
        cure = ", ".join(f'"{name}": hm.priors.Normal(0, {scale:g})' for name, scale in scales.items())
        raise ImproperPosteriorError(f"{reason}, so a flat prior leaves no posterior. Use priors={{{cure}}}.")


def build(
    regression: Regression, family: str, given_priors: Mapping[str, priors.Prior]
) -> tuple[QuadratureIntegrator, QuadratureConditional]:
    """The two halves of a binomial (logit), Poisson or negative binomial (log) model. Nothing is fitted yet."""
    check_choice("family", family, FAMILIES)
    extra = {"dispersion": POSITIVE} if family == "negative_binomial" else {}
    if extra.keys() & set(regression.coefficients):
        raise DataError("A column named 'dispersion' would be mistaken for the model's own parameter. Rename it.")
    coefficients = dict.fromkeys(regression.coefficients, REAL)
    ranges = coefficients | correlated.prior_ranges(regression.factors) | extra
    given = checked_priors(given_priors, ranges)
    population = correlated.CorrelatedNormal(regression.factors, 1.0, given)
    dispersion = {name: given.get(name, priors.Exponential(1)) for name in extra}
    layout = Layout(regression, family, population, _coefficient_priors(regression, given))
    parameters = Parameters(
        names=[*coefficients, *population.names, *extra],
        priors={**layout.priors, **population.priors, **dispersion},
        sampled=population.sampled | dispersion,
        ranges=coefficients | population.ranges | extra,
        guess=population.guess(FIRST_SPREAD) | dict.fromkeys(extra, FIRST_SPREAD),
        whitened=layout.size,
        coefficients=list(coefficients),
        spreads=population.spreads,
        unitless=[*population.correlations, *extra],
    )
    _check_proper(layout, parameters.sampled)
    integrator = QuadratureIntegrator(layout, parameters)
    return integrator, QuadratureConditional(integrator)
