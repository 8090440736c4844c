"""The general engine, for any family without a closed form.

NUTS samples the spreads, and all the effects and coefficients in coordinates that follow the spreads: ``whitening.py``
has those of the coefficients and the smaller factors, and ``stand_ins.py`` those of the largest. ``graph.py`` is the
density. ``quadrature.py`` integrates a level's effects out, for empirical Bayes and for leaving a group out.
"""

from collections.abc import Mapping

import numpy as np

from hiermodels import priors
from hiermodels.data.regression import INTERCEPT, Regression
from hiermodels.engines.general.conditional import GeneralConditional
from hiermodels.engines.general.integrator import GeneralIntegrator
from hiermodels.engines.general.layout import TermLayout
from hiermodels.engines.general.rows import informative
from hiermodels.engines.general.separation import has_no_mixed_level, separated
from hiermodels.errors import DataError, ImproperPosteriorError, listing
from hiermodels.families.base import Family
from hiermodels.parameters import POSITIVE, REAL, Parameters, checked_priors, rounded
from hiermodels.populations import correlated
from hiermodels.populations.shapes import Shape

__all__ = ["GeneralConditional", "GeneralIntegrator", "build", "has_no_mixed_level", "separated"]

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


def _check_proper(layout: TermLayout, sampled: Mapping[str, priors.Prior]) -> None:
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
    below, above = family.bounds(regression.outcome[used], size[used])
    unbounded = separated(regression, family, flat)
    reason = f"The coefficients {listing(unbounded)} separate the rows with events from those without"
    if not below.any() or not above.any():
        reason = "Every trial is an event" if below.any() else "There are no events at all"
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
    regression: Regression, family: Family, given_priors: Mapping[str, priors.Prior], shape: Shape
) -> tuple[GeneralIntegrator, GeneralConditional]:
    """The two halves of a model whose populations have this ``shape``. Nothing is fitted yet."""
    own = dict.fromkeys(family.priors, POSITIVE)
    for name in own.keys() & set(regression.coefficients):
        raise DataError(f"A column named {name!r} would be mistaken for the model's own parameter. Rename it.")
    coefficients = dict.fromkeys(regression.coefficients, REAL)
    given = checked_priors(given_priors, coefficients | correlated.prior_ranges(regression.factors) | own)
    population = correlated.CorrelatedNormal(regression.factors, 1.0, given)
    own_priors = {name: given.get(name, default) for name, default in family.priors.items()}
    layout = TermLayout(regression, family, population, _coefficient_priors(regression, given))
    parameters = Parameters(
        names=[*coefficients, *population.names, *own],
        priors={**layout.priors, **population.priors, **own_priors},
        sampled=population.sampled | own_priors,
        ranges=coefficients | population.ranges | own,
        guess=population.guess(FIRST_SPREAD) | dict.fromkeys(own, FIRST_SPREAD),
        coefficients=list(coefficients),
        spreads=population.spreads,
        unitless=[*population.correlations, *own],
    )
    _check_proper(layout, parameters.sampled)
    integrator = GeneralIntegrator(layout, parameters, shape)
    return integrator, GeneralConditional(integrator)
