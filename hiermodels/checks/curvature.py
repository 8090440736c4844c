"""Whether a number that the model takes as a straight line has a curved effect: the test of a small spline in it."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from hiermodels.checks.base import Check, Doubt, bonferroni
from hiermodels.checks.working_model import WorkingModel
from hiermodels.data import calls
from hiermodels.data.formula import bases, editing
from hiermodels.data.formula.functions import Variable
from hiermodels.data.layout import Layout
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.one_level import OneLevel
from hiermodels.errors import listing

SPLINE_FROM, SPLINE_DF, MOST_CURVES = 8, 3, 3


class _Line(NamedTuple):
    column: str
    values: np.ndarray
    variable: Variable | None = None


def _lines(layout: Layout) -> Iterator[_Line]:
    if isinstance(layout, OneLevel):
        # In a classic model, a curve is a covariate and its square.
        numeric = [name for name in layout.trends if name != layout.time]
        curved = {name for pair in permutations(numeric, 2) if _is_square(layout, *pair) for name in pair}
        yield from (_Line(name, layout.values.numbers[name]) for name in layout.trends if name not in curved)
        return
    assert isinstance(layout, FormulaLayout)
    scheme = layout.scheme
    fixed = [part.variable for term in scheme.fixed for part in term.parts if part.labels is None]
    for own in dict.fromkeys(fixed):
        is_alone = not any(other != own and set(other.columns) & set(own.columns) for other in fixed)
        if is_alone and not own.is_basis and not scheme.formula.means.keys() & set(own.columns):
            yield _Line(own.columns[0], own.values(layout.values.numbers, scheme.memory)[:, 0], own)


def _curve(values: np.ndarray) -> tuple[Callable[..., str], np.ndarray] | None:
    """How to write a curve in these values, and its columns."""
    distinct = len(pd.unique(values))
    if distinct < 3:
        return None
    if distinct < SPLINE_FROM:
        return "poly({}, 2)".format, bases.fit("poly", values, {"degree": 2, "raw": False})(values)
    spline = bases.fit("ns", values, {"degree": 3, "df": SPLINE_DF})
    return partial("ns({}, df={df})".format, df=SPLINE_DF), spline(values)


def _cure(layout: Layout, curves: list[tuple[_Line, Callable[..., str]]]) -> str:
    if isinstance(layout, FormulaLayout):
        formula = layout.design.rows.formula
        for line, written in curves:
            assert line.variable is not None
            formula = editing.with_curve(formula, line.variable, written(line.variable.node.text))
        return f"Use the formula {listing([formula])}."
    assert isinstance(layout, OneLevel)
    if any(line.column == layout.time for line, _ in curves):
        return f"For curves, use {calls.curved(layout.outcome_name, layout.time, layout.covariates, layout.data.group)}"
    return "Add its square to the table, and name that column in covariates= too."


def check(model: WorkingModel, layout: Layout, explained: Collection[str]) -> list[Check]:
    tests, curves = {}, {}
    for line in _lines(layout):
        curve = None if line.column in explained else _curve(line.values)
        if curve and (found := model.test_of_adding(curve[1])):
            tests[line.column], curves[line.column] = found.p_value, (line, *curve)
    if not tests:
        return []
    p_value, failed = bonferroni(tests)
    shown = failed[:MOST_CURVES]
    for name in shown:
        model.allow_for(curves[name][2])
    message = (
        f"{layout.outcome_name!r} curves over {listing(shown)}, but the model fits straight lines. "
        f"{_cure(layout, [curves[name][:2] for name in shown])}"
    )
    reason = f"the effect of {' and '.join(shown)} is not a straight line"
    doubt = Doubt(reason, failed, groups=any(_differs_by_group(layout, name) for name in failed))
    return [Check("curvature", p_value, message, doubt)]


def _is_square(layout: OneLevel, name: str, other: str) -> bool:
    """Whether the other covariate is a quadratic in this one."""
    some = np.random.default_rng(0).integers(len(layout.matrix), size=1000)
    x, y = (layout.matrix[some, 1 + layout.design.owners.index(key)] for key in (name, other))
    return bool(len(np.unique(x)) > 3 and np.linalg.lstsq(np.vander(x, 3), y)[1].sum() < 1e-6 * len(x) * y.var())


def _differs_by_group(layout: Layout, name: str) -> bool:
    """If all groups have much the same values, a missed curve affects them alike."""
    values, effect = layout.values.numbers[name], layout.effect()
    means = (layout.totals(effect, values) / np.maximum(layout.totals(effect, None), 1))[
        layout.totals(effect, None) > 0
    ]
    return bool(means.std() > 0.1 * values.std())
