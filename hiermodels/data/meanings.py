"""What a layout's coefficients stand for, for sentences and plots."""

from typing import NamedTuple

import numpy as np

from hiermodels.data.formula.coding import CodedTerm, Part
from hiermodels.data.layout import Effect, Layout
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.one_level import OneLevel
from hiermodels.text import as_text


class Step(NamedTuple):
    """One more unit of a number, or a category's ``level`` in place of its ``reference``."""

    variable: str
    level: str | None = None
    reference: str | None = None


class Meaning(NamedTuple):
    """A coefficient is the change from one step, or from several together in an interaction.

    Attributes:
        where: The values of other variables at which that holds.
        levels: Those of them that are the term's own, as in one slope for each arm.
        across: The columns of the others, with which the term interacts.
        is_estimable: False if it stands in for some column that the design aliases, and so means nothing alone.
        columns: The data's columns that the term uses.
        curves: The columns in which the coefficient is only one part of a curve.
        effect: The groups' effect that changes, in a model whose covariates describe groups.
        predictor: The further predictor that changes, such as "zero", or an empty text for the main one.
    """

    steps: tuple[Step, ...]
    where: dict[str, str]
    levels: dict[str, str] = {}
    across: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    effect: Effect | None = None
    is_estimable: bool = True
    columns: tuple[str, ...] = ()
    predictor: str = ""


def sloped_columns(layout: Layout, factor: str | None = None) -> list[str]:
    """The numeric columns in which the levels of this factor, or of any, have their own slopes."""
    if not isinstance(layout, FormulaLayout):
        return []
    terms = [term for name in layout.factors if factor in (name, None) for term in layout.scheme.varying[name]]
    parts = [part for term in terms for part in term.parts if part.labels is None]
    return list(dict.fromkeys(name for part in parts for name in part.variable.columns))


def _number_step(layout: Layout, name: str) -> Step:
    is_indicator = name in layout.trends and bool(np.isin(layout.values.numbers[name], (0, 1)).all())
    return Step(name, "1", "0") if is_indicator else Step(name)


def _of_group_covariates(layout: OneLevel) -> dict[str, Meaning]:
    steps = []
    for name, levels in layout.covariates.items():
        steps += [Step(name, level, levels[0]) for level in levels[1:]] if levels else [_number_step(layout, name)]
    return {
        f"{effect.name}:{term}" if len(layout.effects) > 1 else term: Meaning(
            (step,), {}, effect=effect, columns=(step.variable,)
        )
        for effect in layout.effects.values()
        for term, step in zip(layout.design.terms, steps, strict=True)
    }


def _baseline(part: Part) -> str | None:
    """The value at which all of a part's columns are zero, if there is one."""
    if part.labels is None:
        return "0"
    if part.sums_to_zero:
        return "the levels' mean"
    left_out = np.delete(part.labels, part.kept)
    return as_text(left_out[0]) if len(left_out) else None


def _of_terms(layout: FormulaLayout, terms: list[CodedTerm], intercept: str) -> dict[str, Meaning]:
    numeric = {part.variable for term in terms for part in term.parts if part.labels is None}
    uses = [name for variable in numeric for name in variable.columns for _ in range(variable.width)]
    bent = {name for variable in numeric if not variable.is_linear for name in variable.columns}
    found = {}
    for term in terms:
        own = {part.variable.name for part in term.parts}
        wider = [other for other in terms if own < {part.variable.name for part in other.parts}]
        others = [part for other in wider for part in other.parts if part.variable.name not in own]
        at_baseline = {part.variable.name: value for part in others if (value := _baseline(part)) is not None}
        across = tuple(dict.fromkeys(name for part in others for name in part.variable.columns))
        columns = [name for part in term.parts if part.labels is None for name in part.variable.columns]
        curves, positions = tuple(name for name in columns if uses.count(name) > 1 and name in bent), term.layout()
        for column, name in enumerate(term.column_names(intercept)):
            steps, levels = [], {}
            for part, position in zip(term.parts, positions, strict=True):
                if part.labels is None:
                    steps.append(_number_step(layout, part.variable.name))
                    continue
                level = as_text(part.labels[part.kept[position[column]]])
                if (reference := _baseline(part)) is None:
                    levels[part.variable.name] = level
                else:
                    steps.append(Step(part.variable.name, level, reference))
            found[name] = Meaning(tuple(steps), at_baseline | levels, levels, across, curves, columns=term.predictors)
    return found


def of_coefficients(layout: Layout) -> dict[str, Meaning]:
    """By name. An intercept has no steps."""
    if isinstance(layout, OneLevel):
        return _of_group_covariates(layout)
    assert isinstance(layout, FormulaLayout)
    found = _of_terms(layout, layout.scheme.fixed, "Intercept")
    overlaps = layout.scheme.aliases.any(axis=1)
    found = {name: own._replace(is_estimable=not x) for (name, own), x in zip(found.items(), overlaps, strict=True)}
    for predictor, terms in layout.scheme.further.items():
        for name, own in _of_terms(layout, terms, "Intercept").items():
            found[f"{predictor}:{name}"] = own._replace(predictor=predictor, levels=own.where, across=())
    return found


def columns_of_coefficients(layout: Layout) -> list[list[str]]:
    """For each coefficient column of a query, the predictors that it is made of."""
    if isinstance(layout, FormulaLayout):
        terms = [term for term in layout.scheme.fixed for _ in range(term.width)]
        return [list(dict.fromkeys(term.predictors)) for term in terms]
    assert isinstance(layout, OneLevel)
    level = [[], *([name] for name in layout.design.owners)]
    return level + ([[*names, layout.time] for names in level] if layout.time else [])


def of_deviations(layout: Layout) -> dict[str, Meaning]:
    """By name, each group term and whole unit, as departures from a typical group. A classic model has none."""
    if not isinstance(layout, FormulaLayout):
        return {}
    return dict.fromkeys(layout.factors, Meaning((), {})) | {
        f"{name}|{factor}": meaning
        for factor in layout.factors
        for name, meaning in _of_terms(layout, layout.scheme.varying[factor], "1").items()
    }
