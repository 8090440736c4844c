"""Whether a subject's rows are more alike when they are close in time.

The statistic is the sum of the products of neighbouring residuals, beyond each level's own effects. Its mean and
variance are exact (Durbin and Watson, 1950; Bhargava, Franzini and Narendranathan, 1982).
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from hiermodels.checks.base import Check, Doubt, bonferroni
from hiermodels.checks.within_levels import WithinLevels
from hiermodels.checks.working_model import WorkingModel
from hiermodels.data.formula import editing, limits, quote
from hiermodels.data.formula.series import US
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.errors import listing
from hiermodels.hierarchy import Hierarchy
from hiermodels.maths.arrays import distinct_rows

LEVEL = 0.002
HARMLESS_CORRELATION = 0.1
FEWEST_FREEDOM = 20
TIME_WORDS = re.compile(
    r"(?i)(time|date|day|week|month|year|hour|minute|visit|wave|period|occasion|session|age)s?(\b|_|\d)"
)


class _Order(NamedTuple):
    """A column that may be the time, or None for the order of the rows, and its values."""

    name: str | None
    times: np.ndarray


def _neighbours(subjects: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort([times, subjects])
    is_pair = np.diff(subjects[order]) == 0
    return order[:-1][is_pair], order[1:][is_pair]


def _orders(layout: FormulaLayout, subjects: np.ndarray) -> Iterator[_Order]:
    """A time differs in each of a subject's rows. It is dated or named as one, or else the rows are in its order."""
    values, (first, second), found = layout.values, _neighbours(subjects, np.arange(len(subjects))), False
    for name in layout.covariates:
        times = (values.codes | values.numbers)[name]
        is_time = name in layout.dated or TIME_WORDS.search(name) or (times[second] > times[first]).all()
        if is_time and len(distinct_rows([subjects, times])[0]) == len(subjects):
            found = True
            yield _Order(name, times)
    # Rows that were sorted by their outcome are alike for that reason alone.
    if not found and abs(np.mean(np.sign(layout.outcome[second] - layout.outcome[first]))) < 0.5:
        yield _Order(None, np.arange(len(subjects)))


def _test(levels: WithinLevels, subjects: np.ndarray, times: np.ndarray) -> tuple[float, float]:
    """The p-value, and roughly the correlation of neighbours."""
    (first, second), residuals, freedom = _neighbours(subjects, times), levels.residuals, levels.freedom
    squares = residuals @ residuals
    if freedom < FEWEST_FREEDOM or not squares > 0:
        return 1.0, 0.0
    lag = sparse.csr_array((np.full(len(first), 0.5), (first, second)), (len(subjects),) * 2)
    lagged = (lag + lag.T) @ levels.design
    taken = levels.inverse @ (levels.design.T @ lagged)
    mean = -taken.trace() / freedom
    of_squares = len(first) / 2 - 2 * (levels.inverse @ (lagged.T @ lagged)).trace() + (taken @ taken).trace()
    information = of_squares - mean**2 * freedom
    if not information > 1:
        return 1.0, 0.0
    by_level = np.bincount(levels.codes[first], residuals[first] * residuals[second], levels.codes.max() + 1)
    excess = (by_level.sum() / squares - mean) * freedom
    # Heavy tails, or subjects that scatter unequally, make the sum vary more than normal rows would.
    sizes = np.bincount(levels.codes, residuals**2) / squares * freedom
    rows = np.bincount(levels.codes) * freedom / len(residuals)
    inflation = max(1.0, np.sum(sizes**2 / (rows + 2)) / freedom)
    correlation = excess / (2 * information)
    is_harmless = correlation < HARMLESS_CORRELATION
    return 1.0 if is_harmless else float(special.ndtr(-excess / np.sqrt(2 * information * inflation))), correlation


def _cure(layout: FormulaLayout, time: str | None) -> str:
    formula, series = layout.design.rows.formula, layout.design.series
    if series is not None:
        if len(np.unique(series.times)) > limits.VISITS:
            return f"Let each {series.term.subject} have its own trend, or look for a cycle that the formula lacks."
        return f"Use the formula {listing([editing.with_series(formula, US, series.term.time, series.term.columns)])}."
    columns = layout.groupings[layout.largest.name]
    if time is None:
        return (
            f"If that is the order in time, add ar1(time | {':'.join(map(quote, columns))}), with your column of times."
        )
    if time not in layout.values.numbers and len(layout.column_labels(time)) <= limits.VISITS:
        return f"Use the formula {listing([editing.with_series(formula, US, time, columns)])}."
    is_number = time in layout.values.numbers or layout.column_labels(time).dtype.kind == "i"
    return f"Use the formula {listing([editing.with_series(formula, 'ar1', time, columns)])}" + (
        "." if is_number else f", with {time!r} as numbers."
    )


def applies(hierarchy: Hierarchy) -> bool:
    """Only where ar1() or us() could be added, or is there."""
    layout = hierarchy.layout
    if not isinstance(layout, FormulaLayout) or hierarchy.normal_outcome is None or layout.design.rows.roles:
        return False
    return hierarchy.is_population_normal and (hierarchy.pooling.has_spread or layout.occasions is not None)


def check(model: WorkingModel, layout: FormulaLayout, has_slopes: bool) -> list[Check]:
    """If the check for omitted slopes ``has_slopes`` to offer, each level is given a trend of its own first."""
    series, factor = layout.design.series, layout.largest.name
    if series is not None and series.term.kind == US:
        return []
    subjects = layout.largest.codes if series is None else series.subjects.codes
    orders = list(_orders(layout, subjects)) if series is None else [_Order(series.term.time, series.times)]
    tests = {
        name: _test(WithinLevels(model, factor, times if has_slopes else None), subjects, times)
        for name, times in orders
    }
    if not tests:
        return []
    p_value, failed = bonferroni({name: own[0] for name, own in tests.items()}, LEVEL)
    time, subject = (failed or list(tests))[0], factor if series is None else series.term.subject
    near = "next to each other in the data" if time is None else f"close in {time}"
    message = (
        f"A {subject}'s rows are {'still ' * (series is not None)}correlated when they are {near}, by about "
        f"{min(tests[time][1], 0.9):.1f}, so the intervals of effects that change within a {subject} are off. "
        f"{_cure(layout, time)}"
    )
    varying = [name for name in layout.covariates if name not in layout.level_values(factor).names]
    return [Check("serial correlation", p_value, message, Doubt("neighbouring rows are correlated", varying), LEVEL)]
