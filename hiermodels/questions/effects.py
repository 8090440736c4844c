"""What each covariate of a formula does to the outcome, as named comparisons between values in the data."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data import scope as scopes
from hiermodels.data.layout import Layout
from hiermodels.data.query import ZERO
from hiermodels.data.scope import ScopeOptions
from hiermodels.errors import DataError
from hiermodels.formatting import number
from hiermodels.questions import contrasts, drawing
from hiermodels.questions import scale as scales
from hiermodels.questions.averages import average
from hiermodels.questions.wording import Wording, joined
from hiermodels.text import as_text

HEADING = "Effects"
# A number with no more distinct values than this is a design's, such as a visit, so its ends are well observed.
FEW_VALUES = 12
MOST_STRATA = 6


class Effects(NamedTuple):
    """A ``table`` with a row for each comparison, the columns that it has, and those for which it had no room."""

    heading: str
    table: pd.DataFrame
    columns: list[str]
    left_out: list[str]


def _terms(words: Wording) -> list[tuple[str, ...]]:
    """The columns of each term that moves the mean."""
    found = [own.columns for own in words.coefficients.values() if own.predictor in ("", ZERO)]
    return [tuple(name for name in columns if name in words.layout.covariates) for columns in found]


def _quantiles(layout: Layout, values: np.ndarray, shares: list[float]) -> np.ndarray:
    return np.unique(np.quantile(values, shares, weights=layout.weights, method="inverted_cdf"))


def _values(words: Wording, column: str, with_middle: bool = False) -> dict[str, Any]:
    """By their text: a category's levels from its reference, or a low and a high value of a number."""
    layout = words.layout
    if column in layout.values.codes:
        levels = {as_text(label): label for label in layout.column_labels(column)}
        steps = [step for own in words.coefficients.values() for step in own.steps if step.variable == column]
        return {step.reference: levels[step.reference] for step in steps[:1] if step.reference in levels} | levels
    numbers, middle = layout.values.numbers[column], [0.5] * with_middle
    chosen = _quantiles(layout, numbers, [0.1, *middle, 0.9])
    if len(chosen) < 2 or len(np.unique(numbers)) <= FEW_VALUES:
        chosen = _quantiles(layout, numbers, [0, *middle, 1])
    return dict(zip((words.value(column, own) for own in chosen), layout.shown(column, chosen), strict=True))


def _strata(words: Wording, column: str) -> dict[str, dict[str, Any]]:
    """Of two columns that interact, the one with fewer values is compared at each value of the other."""
    values, terms = words.layout.values, _terms(words)
    order = list(dict.fromkeys(name for term in terms for name in term))

    def size(name: str) -> tuple[int, int]:
        return len(np.unique(values.codes[name] if name in values.codes else values.numbers[name])), order.index(name)

    found, count = {}, 1
    for other in dict.fromkeys(name for term in terms if column in term for name in term):
        if size(other) > size(column):
            own = _values(words, other)
            texts = list(own)
            texts = texts if count * len(texts) <= MOST_STRATA else [texts[0], texts[-1]]
            if count * len(texts) <= MOST_STRATA:
                found[other], count = {text: own[text] for text in texts}, count * len(texts)
    return found


def _follow_up(layout: Layout) -> float:
    """A mean time rests on the far tail, which censoring hides. So times are judged by who outlasts this one."""
    return float(f"{np.median(layout.outcome):.2g}")


def _comparisons(words: Wording, settings: dict[str, dict[str, Any]], column: str) -> pd.DataFrame:
    solution, layout = words.solution, words.layout
    at = {name: list(own.values()) for name, own in settings.items()}
    at |= {layout.outcome_name: [_follow_up(layout)]} if layout.is_time else {}
    scale = None if layout.is_time else scales.of_values(words.scale, words.hierarchy, natural=True)
    scope = scopes.build(layout, ScopeOptions(at=at))
    found, pairs = average(solution, scope), contrasts.pairs_of(scope, column, against_first=True)
    means = scales.shown(drawing.summarise(solution, found, words.probs)[1], scale)
    compared = contrasts.compare(
        solution, found, pairs, words.probs, scale, (contrasts.DIFFERENCE,), with_chances=False
    )
    lower, difference, upper = compared.summaries[contrasts.DIFFERENCE][:3]

    def text(name: str, cell: int) -> str:
        return list(settings[name])[scope.positions[name][cell]]

    def named(first: int, second: int) -> str:
        held = joined([f"{name} {text(name, first)}" for name in settings if name != column])
        return f"{column} {text(column, first)} against {text(column, second)}" + f", at {held}" * bool(held)

    columns = {
        "difference": difference,
        "lower": lower,
        "upper": upper,
        "mean": means[pairs[0]],
        "against": means[pairs[1]],
    }
    labels = pd.Index([named(*pair) for pair in pairs.T], name="comparison")
    return pd.DataFrame(columns, labels).dropna(subset="difference")


def _heading(words: Wording) -> str:
    layout = words.layout
    if layout.is_time:
        what = f"the probability that {words.outcome} is beyond {number(_follow_up(layout))}"
    else:
        what = f"the {words.mean_axis}"
    return f"{HEADING} on {what}, averaged over the data"


def effects(words: Wording, most: int) -> Effects | None:
    """At ``most`` so many comparisons. Each is what ``pairwise`` gives for those values."""
    if not words.deviations:
        return None
    curves = {name for own in words.coefficients.values() for name in own.curves}
    found: dict[str, pd.DataFrame] = {}
    left_out = []
    for column in dict.fromkeys(name for term in _terms(words) for name in term):
        settings = _strata(words, column) | {column: _values(words, column, column in curves)}
        count = np.prod([len(own) - (name == column) for name, own in settings.items()])
        if sum(map(len, found.values())) + count > most:
            left_out.append(column)
        elif count:
            key = ("effects", column, words.prob, words.scale)
            try:
                found[column] = words.solution.cached(key, partial(_comparisons, words, settings, column))
            except DataError:
                # The formula has no value with this column changed alone, as under log(x - y).
                left_out.append(column)
    if not sum(map(len, found.values())):
        return None
    return Effects(_heading(words), pd.concat(found.values()), list(found), left_out)
