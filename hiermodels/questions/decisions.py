"""Which groups pass a threshold."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.checks import population_shape, suite
from hiermodels.data import labels
from hiermodels.data.layout import Effect, Layout
from hiermodels.errors import DataError, did_you_mean, warn
from hiermodels.questions import scale as scales
from hiermodels.questions import summaries
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution


def locate(layout: Layout, effect: Effect, keys: Sequence[Any]) -> np.ndarray:
    """The positions of these labels among the effect's groups."""
    known = layout.labels(effect)
    positions = labels.locate(known, keys)
    for key in (key for key, position in zip(keys, positions, strict=True) if position < 0):
        hint = " To compare values of a covariate, name it with covariate= (--covariate)." if layout.covariates else ""
        raise DataError(f"There is no {known.name} {key!r}.{did_you_mean(key, known[:5000])}{hint}")
    return positions


def _number(threshold: Any) -> float | None:
    """The number, or None for the population's centre."""
    if threshold is None or (isinstance(threshold, str) and threshold in ("centre", "center", "mu")):
        return None
    if isinstance(threshold, bool) or not (isinstance(threshold, numbers.Real) and np.isfinite(float(threshold))):
        raise ValueError(f"threshold must be a finite number or 'centre', not {threshold!r}.")
    return float(threshold)


def _cut(effect: Effect, number: float, scale: Scale) -> float:
    """A threshold as it was shown, on the link scale."""
    value, ends = scales.unshown(number, scale), effect.link.support
    if not ends[0] <= value <= ends[1]:
        lowest, highest = scales.shown(ends, scale)
        raise ValueError(
            f"The effect lies between {lowest:g} and {highest:g}, so {number:g} is no threshold for it. "
            "For a threshold in percent, add scale=100."
        )
    with np.errstate(divide="ignore"):
        return float(effect.link.forward(value))


def exceedance(
    solution: Solution, effect: Effect, threshold: Any, adjusted: bool, below: bool, scale: Scale
) -> pd.DataFrame:
    hierarchy, number, (groups, codes) = solution.hierarchy, _number(threshold), solution.distinct_groups(effect)
    if number is None or adjusted:
        solution.require_spread("A comparison with the centre")
        query = groups.relative_to(groups.centre() if adjusted else solution.layout.unseen(effect).centre())
        on_link = scales.of_values(scale, hierarchy, natural=False)
        cut = 0.0 if number is None else scales.unshown(number, on_link)
    else:
        query, cut = groups, _cut(effect, number, scales.of_effect(scale, hierarchy, effect))
    probability = summaries.chance(solution, query, cut, below)[codes]
    table = pd.DataFrame({"probability": probability}, index=solution.layout.labels(effect))
    add_fdr(solution, effect, table, probability)
    return table


def add_fdr(solution: Solution, effect: Effect, table: pd.DataFrame, probability: np.ndarray) -> None:
    """The expected share of false flags if a row and all more probable ones are flagged, if the population fits."""
    misses = np.sort(1 - probability)
    flagged = np.searchsorted(misses, 1 - probability, side="right")
    table["fdr"] = np.cumsum(misses)[flagged - 1] / flagged
    # Under a spike, whether a group is null rests wholly on its stated error, which the suite checks too.
    checks = population_shape.check(solution, effect) if solution.hierarchy.null is None else suite.run(solution)
    if message := " ".join(check.message for check in checks if check.failed):
        table["fdr"] = np.nan
        table.attrs["fdr_withheld"] = message
        warn(f"fdr is withheld, since it would be untrue. {message}")
