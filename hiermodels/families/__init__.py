"""One file for each ``family=``: how a row's outcome is distributed, given its linear predictor."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from hiermodels.data.formula.terms import Formula
from hiermodels.data.query import ZERO
from hiermodels.errors import DataError, check_choice, listing
from hiermodels.families import additions
from hiermodels.families.base import Family, Variant
from hiermodels.families.beta import BetaRows
from hiermodels.families.binomial import Binomial
from hiermodels.families.gamma import GammaRows
from hiermodels.families.lognormal import Lognormal
from hiermodels.families.negative_binomial import NegativeBinomial
from hiermodels.families.normal import NormalRows
from hiermodels.families.ordinal import Ordinal
from hiermodels.families.poisson import Poisson
from hiermodels.families.student_t import StudentRows
from hiermodels.families.weibull import Weibull

_CLASSES: tuple[type[Family], ...] = (
    *(NormalRows, StudentRows, Lognormal, GammaRows, BetaRows, Weibull),
    *(Binomial, Poisson, NegativeBinomial, Ordinal),
)
FAMILIES: dict[str, Family] = {own.name: own() for own in _CLASSES}
NAMES = {name: family for family in FAMILIES.values() for name in (family.name, *family.other_names)}


def named(name: str) -> Family:
    """By its own name or another package's, in any case."""
    name = str(name).lower().replace("-", "_").replace(" ", "_")
    if name not in NAMES:
        check_choice("family", name, tuple(FAMILIES))
    return NAMES[name]


@cache
def _class_of(variant: Variant) -> type[Family]:
    plain = type(FAMILIES[variant.name])
    if variant == plain.variant:
        return plain
    own, further = plain, plain.further
    # One at a time, so that each stands in front of all that it wraps.
    for is_wanted, addition, predictors in (
        (variant.has_known_errors, additions.KnownErrors, ()),
        (variant.is_censored, additions.Censored, ()),
        (variant.has_varying_scale, additions.VaryingScale, (str(plain.scale),)),
        (variant.has_zeros, additions.ZeroInflated if plain.discrete else additions.Hurdle, ("zero",)),
    ):
        if is_wanted:
            own, further = type(addition.__name__ + own.__name__, (addition, own), {}), further + predictors
    link = plain.with_latent(plain.links[variant.link]) if variant.link else {}
    attributes = link | {"variant": variant, "further": further, "__reduce__": _pickled}
    return type(own.__name__ + (variant.link or ""), (own,), attributes)


def _pickled(family: Family) -> tuple[object, ...]:
    """Its class has no name that could be imported."""
    return of_variant, (family.variant,), vars(family)


def of_variant(variant: Variant) -> Family:
    return _class_of(variant)()


def for_formula(
    options: Mapping[str, Any], formula: Formula, roles: Collection[str], is_related: bool = False
) -> Family:
    """The family of a call's ``options``, with what its formula and the roles of its columns add."""
    plain = FAMILIES[options["family"]]
    is_censored = bool(formula.event) or "censored" in roles
    if formula.event and "censored" in roles:
        raise DataError("Give Surv(time, event) or censored=, not both.")
    if is_censored and "censored" not in plain.keywords:
        suited = [other.name for other in FAMILIES.values() if "censored" in other.keywords]
        raise DataError(f"Surv() does not apply to family={plain.name!r}. It goes with {listing(suited)}.")
    if ZERO in formula.further and not plain.may_have_zeros:
        suited = [other.name for other in FAMILIES.values() if other.may_have_zeros]
        raise DataError(f"'zero ~' does not apply to family={plain.name!r}. It goes with {listing(suited)}.")
    for name in formula.further.keys() - {ZERO, plain.scale}:
        advice = f"Write '{plain.scale} ~'." if plain.scale else "Leave that formula out."
        advice = f"Use family={plain.overdispersed!r} with 'dispersion ~'." if plain.overdispersed else advice
        raise DataError(f"family={plain.name!r} has no {name}. {advice}")
    has_known_errors = bool({"se", "variance"} & set(roles))
    if (is_censored or formula.further) and has_known_errors:
        raise DataError("With known errors there is no sigma to predict, and no censoring. Give weights= instead.")
    # Outside a closed form, weights are an offset in the predictor of the scale.
    is_general = is_censored or is_related or "nu" in options
    has_varying_scale = plain.scale in formula.further or ("precision" in roles and is_general)
    added = is_censored, has_varying_scale, ZERO in formula.further, has_known_errors and is_related
    return of_variant(Variant(plain.name, options.get("link"), *added))
