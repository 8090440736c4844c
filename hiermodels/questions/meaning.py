"""An answer's table, and the sentences on what it held fixed and what it averaged over."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.layout import Effect, Layout
from hiermodels.data.scope import NEW, POPULATION, Scope
from hiermodels.formatting import WIDTH
from hiermodels.questions import scale as scales
from hiermodels.questions.solution import Solution
from hiermodels.questions.tables import beside
from hiermodels.questions.wording import capital, joined, with_the_same
from hiermodels.text import as_text, printable


class Answer(pd.DataFrame):
    """A DataFrame that prints its ``attrs["meaning"]`` below itself."""

    @property
    def _constructor(self) -> type["Answer"]:
        return Answer

    def __repr__(self) -> str:
        meaning = textwrap.fill(printable(self.attrs.get("meaning", "")), WIDTH)
        return "\n".join(filter(None, [super().__repr__(), meaning]))

    def _repr_html_(self) -> str | None:
        table, meaning = super()._repr_html_(), html.escape(self.attrs.get("meaning", ""))
        # The classes stop a notebook from typesetting a label such as $x$.
        return table and f'{table}<p class="tex2jax_ignore mathjax_ignore">{meaning}</p>'


def shown(table: pd.DataFrame) -> Answer:
    found = Answer(table)
    found.attrs = table.attrs
    return found


def answer(columns: Mapping[str, Any], labels: Mapping[str, Any], meaning: str) -> Answer:
    """With one level of its index for each of the ``labels``."""
    names = beside(labels, list(columns))
    index = pd.MultiIndex.from_arrays(list(names.values()), names=list(names))
    table = Answer(dict(columns), index=index if index.nlevels > 1 else index.get_level_values(0))
    table.attrs["meaning"] = meaning
    return table


def repeated(
    scope: Scope, name: str, rows: Sequence[str], cells: np.ndarray, leave_out: Sequence[str] = ()
) -> dict[str, Any]:
    """Labels for several ``rows`` of each of these cells. Columns that are held at one value go without saying."""
    labels = {key: own[cells.repeat(len(rows))] for key, own in scope.labels([*scope.held, *leave_out]).items()}
    return beside(labels, [name]) | {name: pd.Index(np.tile(rows, len(cells)), dtype=str)}


def outcome(solution: Solution, scope: Scope | None = None) -> str:
    """What a row's mean is, or the chance that the scope asks for."""
    layout = solution.layout
    if scope is not None and scope.outcome is not None:
        if layout.categories is not None:
            return f"probability of each {layout.outcome_name}"
        return f"probability of {'lasting' if layout.is_time else 'being'} beyond each value of {layout.outcome_name}"
    if layout.mean_kind == "rate":
        return f"rate ({layout.outcome_name} / {layout.weighted_by})"
    name = solution.hierarchy.outcome_words if layout.counts_events else layout.mean_name
    return f"probability of {name}" if layout.mean_kind == "probability" else f"mean {name}"


def of_unit(layout: Layout, effect: Effect) -> str:
    """What a group's number includes, where the formula nests it in others."""
    if not (parents := _factors(layout, layout.parents(effect.factor))):
        return ""
    return f"It {'includes' if effect.is_unit else 'leaves out'} the effect of the {parents}."


def of_effect(solution: Solution, effect: Effect) -> str:
    """What a group's number is, to follow "in" or "by"."""
    has_slopes = effect.is_unit and any(len(own) > 1 for own in effect.parts.values())
    slopes = "Slopes count at their columns' means." * has_slopes
    alike = "" if effect.centre else with_the_same(solution.layout.own_covariates(effect.factor))
    return " ".join(filter(None, [f"{effect.label}{alike}.", of_unit(solution.layout, effect), slopes]))


def of_groups(solution: Solution, effect: Effect, table: pd.DataFrame, scale: scales.Scale = None) -> pd.DataFrame:
    """A table of groups with its meaning. A classic model's needs no printing."""
    scale = scales.of_effect(scale, solution.hierarchy, effect)
    rescaled = "" if scale is None else f" The table shows {scales.label('that', scale)}."
    table.attrs["meaning"] = f"Each {table.index.name}'s {of_effect(solution, effect)}{rescaled}"
    return table if effect.centre else shown(table)


def _factors(layout: Layout, factors: Sequence[str]) -> str:
    return joined(list(dict.fromkeys(str(layout.levels(name).labels.name) for name in factors)))


def _own_groups(layout: Layout, scope: Scope) -> list[str]:
    if not scope.own:
        return []
    kept = [name for name in layout.covariates if name in scope.settings.names and name not in scope.shown]
    return [f"Each {_factors(layout, scope.own)} has its own effect{f' and its own {joined(kept)}' * bool(kept)}."]


def _other_groups(solution: Solution, scope: Scope) -> list[str]:
    layout, hierarchy = solution.layout, solution.hierarchy
    others = _factors(layout, [name for name in layout.groupings if name not in scope.own])
    if not (others and hierarchy.pooling.has_spread):
        return []
    if scope.groups == NEW:
        return [f"It is for one new {others}."]
    if scope.groups == POPULATION and (hierarchy.has_mean or scope.outcome is not None):
        return [f"Effects of {others} are averaged over their population."]
    if hierarchy.null is not None:
        return [f"It is for a typical {others} among those that have an effect."]
    population = (
        "a population of log scales" if hierarchy.is_population_normal else "a Student-t population of log rates"
    )
    why = f", since {population} has no mean" * (scope.groups == POPULATION)
    return [f"It is for a typical {others}, whose own effect is zero{why}."]


def of(solution: Solution, scope: Scope, subject: str, stated: Sequence[str] = (), has_groups: bool = True) -> str:
    """The ``subject`` says what the numbers are, and what became of the ``stated`` columns."""
    layout = solution.layout
    stated = [*stated, layout.outcome_name]
    held = [f"{name} = {as_text(scope.shown[name][0])}" for name in scope.held if name not in stated]
    varied = [name for name in scope.shown if name not in (*scope.held, *scope.split, *stated)]
    averaged = [
        name for name in layout.predictors if name in scope.rows.values.names and name not in (*scope.split, *stated)
    ]
    clauses = [capital(subject)]
    clauses += [f"at {joined(held)}"] if held else []
    clauses += [f"with {joined(varied)} set to each value in every row"] if varied and averaged else []
    clauses += [f"for each {joined(varied)}"] if varied and not averaged else []
    if averaged or scope.split or scope.rows.values.codes:
        within = f" in each {joined(scope.split)}" if scope.split else ""
        named = f"{joined(averaged)} as in " if 0 < len(averaged) <= 5 and has_groups else ""
        clauses.append(f"averaged{within} over {named}{scope.source}")
    groups = [*_own_groups(layout, scope), *(_other_groups(solution, scope) if has_groups else [])]
    return " ".join([", ".join(clauses) + ".", *groups])
