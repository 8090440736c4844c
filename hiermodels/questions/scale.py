"""Display scales, which change the numbers shown and never a conclusion."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hiermodels.data.layout import Effect
from hiermodels.hierarchy import Hierarchy

type Scale = float | str | None


class Curve(NamedTuple):
    """A rising function that undoes the transformation under which effects were fitted."""

    forward: Callable[[Any], Any]
    backward: Callable[[Any], Any]
    plural: str
    expected: str


CURVES = {
    "exp": Curve(np.exp, np.log, "ratios", "a ratio above zero"),
    "tanh": Curve(np.tanh, np.arctanh, "correlations", "a correlation between -1 and 1"),
    "expit": Curve(special.expit, special.logit, "proportions", "a proportion between 0 and 1"),
}


def is_curved(scale: Scale) -> bool:
    """Whether the scale keeps quantiles but not means, sds or spreads."""
    return isinstance(scale, str) and scale in CURVES


def plural(scale: Scale) -> str:
    """What the numbers on a curved scale are."""
    return CURVES[str(scale)].plural


def null(scale: Scale) -> float | None:
    """The shown value that means no effect. A proportion has none."""
    return None if scale == "expit" else float(shown(0.0, scale))


def check(scale: Scale, hierarchy: Hierarchy) -> None:
    if is_curved(scale):
        has_differences = hierarchy.parameters.coefficients or not hierarchy.layout.effect().centre
        if hierarchy.likelihood.link.is_identity or (scale == "exp" and has_differences):
            return
        suited = "estimates on a log scale, and for coefficients"
        if scale != "exp":
            suited = f"{plural(scale)} that were fitted as transformed estimates"
        raise ValueError(f"scale={scale!r} is for {suited}. For rates, give a multiplier, such as 1000.")
    if scale is not None and not (isinstance(scale, numbers.Real) and 0 < float(scale) < math.inf):
        raise ValueError(
            f"scale must be a positive multiplier, such as 1000, or 'exp', 'tanh' or 'expit', not {scale!r}."
        )


def of_values(scale: Scale, hierarchy: Hierarchy, natural: bool) -> Scale:
    """For counts, a multiplier applies to rates alone, and "exp" to what is on the link scale, which become ratios.

    A difference between logits or between Fisher's z is no proportion or correlation, so it stays as it is.
    """
    check(scale, hierarchy)
    if hierarchy.likelihood.link.is_identity:
        return scale if natural or scale == "exp" or not is_curved(scale) else None
    return None if (scale == "exp") == natural else scale


def of_effect(scale: Scale, hierarchy: Hierarchy, effect: Effect) -> Scale:
    return of_values(scale, hierarchy, natural=effect.centre is not None or not effect.link.is_identity)


def of_parameter(name: str, scale: Scale, hierarchy: Hierarchy) -> Scale:
    """Spreads stay on the scale of the fit, and unitless parameters stay as they are."""
    parameters = hierarchy.parameters
    if name in parameters.unitless and not (scale == "exp" and name in parameters.coefficients):
        return None
    if name in parameters.centres or name in parameters.coefficients:
        return of_values(scale, hierarchy, natural=name in parameters.centres)
    return scale if hierarchy.likelihood.link.is_identity and not is_curved(scale) else None


def shown(values: Any, scale: Scale) -> Any:
    with np.errstate(over="ignore"):
        if isinstance(scale, str):
            return CURVES[scale].forward(values)
        return values if scale is None else values * scale


def unshown(value: float, scale: Scale) -> float:
    if not isinstance(scale, str):
        return value if scale is None else value / float(scale)
    with np.errstate(all="ignore"):
        fitted = float(CURVES[scale].backward(value))
    if not math.isfinite(fitted):
        raise ValueError(f"On the {scale} scale a threshold is {CURVES[scale].expected}, not {value}.")
    return fitted


def summary(values: np.ndarray, scale: Scale) -> np.ndarray:
    """Rows of quantiles, mean and sd. Quantiles carry over to a curved scale; moments do not."""
    values = np.array(shown(values, scale))
    if is_curved(scale):
        values[-2:] = np.nan
    return values


def label(text: str, scale: Scale) -> str:
    if isinstance(scale, str):
        return f"{scale}({text})"
    return text if scale is None else f"{text} × {scale:,.10g}"
