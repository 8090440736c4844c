"""Where each group stands: its estimate, and a verdict in words."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data.layout import Effect
from hiermodels.questions import profiling, summaries, tables
from hiermodels.questions import scale as scales
from hiermodels.questions.wording import MOST_COVARIATES_NAMED, Wording, joined

HIGHER, LOWER = "higher", "lower"


class Standing(NamedTuple):
    """The ``table`` has median, lower and upper, in terms of ``name`` and ``unit``.

    If the groups can be compared with something, ``against`` says what, and the table has a verdict.
    """

    effect: Effect
    table: pd.DataFrame
    name: str
    unit: str
    against: str | None
    is_standardised: bool = False

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.unit.strip()})" if self.unit else self.name


def is_standardised(words: Wording, effect: Effect) -> bool:
    """Whether a group's events, over those expected, say what this effect is."""
    meaning = words.deviations.get(effect.name)
    is_whole = words.layout.unit(effect.factor) == effect
    return bool(meaning and is_whole and not meaning.steps and words.layout.counts_events)


def _sides(words: Wording, effect: Effect) -> tuple[np.ndarray, np.ndarray]:
    """Which groups are clearly above, and clearly below, the null or what is expected of them."""
    solution, null = words.solution, words.hierarchy.null
    if effect.name in words.deviations:
        lower, _, upper = summaries.of_groups(solution, effect, words.probs)[:3]
        return (lower > 0) & (lower < upper), (upper < 0) & (lower < upper)
    groups, codes = solution.distinct_groups(effect)
    query, cut = (groups.relative_to(groups.centre()), 0.0) if null is None else (groups, null)

    def chance(below: bool) -> np.ndarray:
        return solution.cached(("side", effect, below), lambda: summaries.chance(solution, query, cut, below))[codes]

    above = chance(below=False)
    below = chance(below=True) if solution.conditional.has_ties else 1 - above
    return above > words.probs[-1], below > words.probs[-1]


def _against(words: Wording, effect: Effect) -> str:
    if (null := words.hierarchy.null) is not None:
        return f"{scales.shown(null, words.scale):g} (no effect)"
    layout, meaning = words.layout, words.deviations.get(effect.name)
    covariates = list(layout.covariates)
    if meaning and (meaning.steps or meaning.where):
        # A term's name says at which values of the rows it holds, but not that it allows for the group's own.
        covariates = layout.own_covariates(effect.factor)
    shared = covariates if len(covariates) <= MOST_COVARIATES_NAMED else ["covariates"]
    if not effect.is_unit:
        shared = [words.noun(layout.unit(parent)) for parent in layout.parents(effect.factor)] + shared
    return words.typical(effect) + (f" with the same {joined(shared)}" if shared else "")


def _standardised(words: Wording, effect: Effect) -> Standing:
    table = profiling.standardized(words.solution, effect, words.probs, words.scale)
    table = table.rename(columns={"ratio": "median", "ratio_lower": "lower", "ratio_upper": "upper"})
    table = table.rename_axis(words.noun(effect))
    name = f"standardised ratio of {words.outcome} (1 is as expected)"
    return Standing(effect, table, name, "", _against(words, effect), is_standardised=True)


def standing(words: Wording, effect: Effect) -> Standing:
    has_spread = words.hierarchy.pooling.has_spread
    if has_spread and is_standardised(words, effect):
        return _standardised(words, effect)
    scale = words.step_scale if effect.name in words.deviations else words.scale
    table = tables.groups(words.solution, effect, words.probs, scale)
    table = table.rename(columns={"verdict": "verdict (data)"}).rename_axis(words.noun(effect))
    if not has_spread:
        return Standing(effect, table, words.name(effect), words.unit_of(effect), None)
    higher, lower = _sides(words, effect)
    # With the spread fixed at zero, every group is its centre, and a side is only rounding.
    varies = (table["shrinkage"] < 1 - 1e-9).to_numpy() & (table["lower"] < table["upper"]).to_numpy()
    cases = {
        words.hierarchy.without_data: ~words.layout.has_data(effect),
        HIGHER: higher & varies,
        LOWER: lower & varies,
    }
    if words.hierarchy.null is not None:
        cases["no effect"] = (table["lower"] == table["upper"]).to_numpy()
    table["verdict"] = np.select(
        list(cases.values()), list(cases), "as expected" if words.hierarchy.null is None else "unclear"
    )
    return Standing(effect, table, words.name(effect), words.unit_of(effect), _against(words, effect))
