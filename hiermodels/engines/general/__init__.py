"""The general engine, for any family without a closed form.

NUTS samples the spreads, and all the effects and coefficients in coordinates that follow the spreads: ``whitening.py``
has those of the coefficients and the smaller factors, and ``stand_ins.py`` those of the largest. ``graph.py`` is the
density. ``quadrature.py`` integrates a level's effects out, for empirical Bayes and for leaving a group out.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hiermodels import priors
from hiermodels.data.regression import INTERCEPT, Regression
from hiermodels.engines.general.conditional import GeneralConditional
from hiermodels.engines.general.further import Further, Thresholds
from hiermodels.engines.general.integrator import GeneralIntegrator
from hiermodels.engines.general.layout import TermLayout
from hiermodels.engines.general.rows import informative
from hiermodels.engines.general.separation import has_no_mixed_level, separated
from hiermodels.errors import DataError, ImproperPosteriorError, listing
from hiermodels.families.base import Family
from hiermodels.families.continuous import LocationScale
from hiermodels.parameters import POSITIVE, REAL, Parameters, checked_priors, rounded
from hiermodels.populations import correlated
from hiermodels.populations.related import RelatedNormal
from hiermodels.populations.shapes import Shape

__all__ = ["GeneralConditional", "GeneralIntegrator", "build", "has_no_mixed_level", "separated"]

COEFFICIENT_SCALE = 2.5
# Where the search starts: for a spread or a scale, in units, and for any other parameter of the family.
FIRST_SPREAD, FIRST_OTHER = 0.5, 8.0


def _units(regression: Regression) -> dict[str, float]:
    units = priors.column_units(regression.columns) if regression.units is None else regression.units
    return dict(zip(regression.coefficients, units, strict=True))


def _coefficient_priors(
    regression: Regression, family: Family, given: Mapping[str, priors.Prior]
) -> dict[str, priors.Prior]:
    return {
        name: given.get(
            name, priors.Flat() if name == INTERCEPT or family.has_scaled_priors else priors.coefficient_default(unit)
        )
        for name, unit in _units(regression).items()
    }


def _sizes(regression: Regression, family: Family) -> tuple[float, float]:
    """A usual change in the main predictor, which outliers do not sway, and the mean of the priors on the spreads."""
    if not isinstance(family, LocationScale):
        return 1.0, 1.0
    below, above = family.bounds(regression.outcome, informative(regression, family)[1])
    outcome = (regression.outcome - (0.0 if regression.offset is None else regression.offset))[below | above]
    if len(outcome) < 2 or not np.ptp(outcome):
        raise DataError("The outcome is the same in every row, so there is no variation to model.")
    known = regression.size.mean() if family.variant.has_known_errors and regression.size is not None else 0
    sd = float(np.sqrt(outcome.var(ddof=1) + known))
    return float(
        np.ptp(np.quantile(outcome, [0.16, 0.84])) / 2 or sd
    ), COEFFICIENT_SCALE * sd if family.has_scaled_priors else 1.0


def _check_proper(layout: TermLayout, sampled: Mapping[str, priors.Prior]) -> None:
    regression, family = layout.regression, layout.family
    for name, prior in sampled.items():
        if not prior.proper:
            raise ImproperPosteriorError(
                f"This model needs a proper prior on {name!r}, and {prior} is not one. Leave the default, or "
                f'use priors={{"{name}": hm.priors.HalfNormal(1)}}.'
            )
    used, size, _ = informative(regression, family)
    if not used.any():
        raise DataError("No row has any trials or exposure, so there is nothing to fit.")
    flat = [
        name
        for name, prior in layout.priors.items()
        if not prior.proper and not (family.is_ordered and name == INTERCEPT)
    ]
    if not flat:
        return
    below, above = family.bounds(regression.outcome[used], size[used])
    unbounded = separated(regression, family, flat)
    reason = f"The coefficients {listing(unbounded)} separate {family.split}"
    if not below.any() or not above.any():
        reason = family.all_at_end[int(below.any())]
    elif not unbounded and has_no_mixed_level(regression, family, regression.largest):
        # Then the likelihood, integrated over the flat coefficients, can grow with the spreads for ever.
        heavy = [name for name, prior in sampled.items() if prior.decay[1] <= len(flat) and prior.support[1] == np.inf]
        unbounded = flat if heavy else []
        reason = f"No group has both outcomes, and the prior on {listing(heavy)} has a heavy tail"
    if unbounded:
        units = _units(regression)
        scales = {
            name: (10 if name == INTERCEPT else COEFFICIENT_SCALE / units[name]) * layout.unit for name in unbounded
        }
        centre = 0 if family.discrete else rounded(float(np.median(regression.outcome)))
        cure = ", ".join(
            f'"{name}": hm.priors.Normal({centre if name == INTERCEPT else 0:g}, {rounded(scale):g})'
            for name, scale in scales.items()
        )
        raise ImproperPosteriorError(f"{reason}, so a flat prior leaves no posterior. Use priors={{{cure}}}.")


def _traded(layout: TermLayout, sampled: list[str]) -> tuple[int, ...]:
    """``Parameters.traded``, where related levels have about one row each."""
    factor = layout.largest.factor
    if not (factor.relation and layout.family.scale) or len(factor.codes) > 1.2 * (factor.codes.max() + 1):
        return ()
    names = factor.spread_name(factor.effects.index("1")), correlated.share_name(factor), layout.own_names[0]
    return tuple(map(sampled.index, names))


def build(
    regression: Regression, family: Family, given_priors: Mapping[str, priors.Prior], shape: Shape
) -> tuple[GeneralIntegrator, GeneralConditional]:
    """The two halves of a model whose populations have this ``shape``. Nothing is fitted yet."""
    own, reported = dict.fromkeys(family.priors, POSITIVE), family.reported(dict.fromkeys(family.priors, 0.0))
    for name in reported.keys() & set(regression.coefficients):
        raise DataError(f"A column named {name!r} would be mistaken for the model's own parameter. Rename it.")
    further_names = [name for part in regression.further.values() for name in part.coefficients]
    coefficients = dict.fromkeys((*regression.coefficients[family.is_ordered :], *further_names), REAL)
    given = checked_priors(given_priors, coefficients | correlated.prior_ranges(regression.factors) | own)
    for name, prior in given.items():
        if name in coefficients and not isinstance(prior, priors.Flat | priors.Normal | priors.StudentT):
            raise ValueError(f"The prior on the coefficient {name!r} must be Flat, Normal or StudentT, not {prior}.")
        if name in further_names and not prior.proper:
            raise ImproperPosteriorError(
                f"{name!r} needs a proper prior. Leave the default, or use Normal or StudentT."
            )
    unit, scale = _sizes(regression, family)
    is_related = any(factor.relation for factor in regression.factors)
    population = (RelatedNormal if is_related else correlated.CorrelatedNormal)(regression.factors, scale, given)
    population.count_in(unit)
    defaults = dict(family.priors)
    if family.scale and family.has_scaled_priors:
        defaults[family.scale] = priors.Exponential(regression.typical_sd / scale)
    own_priors = {name: given.get(name, default) for name, default in defaults.items()}
    further = Thresholds(regression, family) if family.is_ordered else Further(regression, given)
    layout = TermLayout(regression, family, population, _coefficient_priors(regression, family, given), further, unit)

    sampled = dict(zip(layout.own_names, own_priors.values(), strict=True))
    guesses = layout.own_units * [FIRST_SPREAD if name == family.scale else FIRST_OTHER for name in family.priors]
    shown = {name: prior for name, prior in {**layout.priors, **further.priors}.items() if name in coefficients}
    main = regression.coefficients[family.is_ordered :]
    parameters = Parameters(
        names=[*main, *population.names, *reported, *further.names],
        priors={**shown, **population.priors, **own_priors},
        sampled=population.sampled | sampled,
        ranges=coefficients | population.ranges | dict.fromkeys([*reported, *own, *sampled], POSITIVE),
        guess=population.guess(FIRST_SPREAD) | dict(zip(sampled, guesses, strict=True)),
        coefficients=list(coefficients),
        spreads=population.spreads,
        unitless=[
            *population.correlations,
            *correlated.ranges([factor for factor in regression.factors if factor.predictor]),
            *(name for name in reported if name != family.scale or not family.link.is_identity),
            *further.names,
        ],
    )
    parameters = replace(parameters, traded=_traded(layout, list(parameters.sampled)))
    _check_proper(layout, parameters.sampled)
    integrator = GeneralIntegrator(layout, parameters, shape)
    return integrator, GeneralConditional(integrator)
