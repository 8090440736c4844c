"""Mean outcomes, slopes, and the next group."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data import cells
from hiermodels.data import scope as scopes
from hiermodels.data.layout import Effect
from hiermodels.data.scope import NEW, TYPICAL, Scope, ScopeOptions
from hiermodels.errors import DataError, listing, warn
from hiermodels.inference import ladder
from hiermodels.questions import drawing, meaning, summaries
from hiermodels.questions import scale as scales
from hiermodels.questions.averages import Average, average
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution


def scope_of(solution: Solution, options: ScopeOptions, question: str, scale: Scale = None) -> Scope:
    """What the options mean for this model, with a warning for any value that lies far outside the data."""
    layout = solution.layout
    scope = scopes.build(layout, options)
    if len(scope.own) < len(layout.groupings):
        solution.require_population(question)
    if scope.outcome is not None and scales.is_curved(scale):
        raise ValueError(f"These are probabilities, so they have no {scale} scale. Leave scale out.")
    codes = (scope.rows.values | scope.settings).codes
    if any(own.max() >= len(layout.column_labels(name)) for name, own in codes.items()):
        solution.require_population("A new group")
    for note in scope.notes:
        warn(note)
    return scope


def _table(scope: Scope, summary: np.ndarray, name: str, text: str) -> pd.DataFrame:
    return meaning.answer(ladder.five(summary), scope.labels() or {"at": [name]}, text)


def typical(solution: Solution, effect: Effect | None = None) -> Average:
    """A typical group's mean outcome over the fitted rows or, for lines, its mean of one ``effect``."""

    def find() -> Average:
        scope = scope_of(solution, ScopeOptions(groups=TYPICAL), "A typical group")
        return average(solution, scope, solution.layout.term_of(effect) if effect else None)

    return solution.cached(("typical", effect), find)


def means(solution: Solution, options: ScopeOptions, probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    scale = scales.of_values(scale, solution.hierarchy, natural=True)
    scope = scope_of(solution, options, "A population mean", scale)
    found = scales.summary(drawing.summarise(solution, average(solution, scope), probs), scale)
    return _table(
        scope, found, "mean", meaning.of(solution, scope, scales.label(meaning.outcome(solution, scope), scale))
    )


def slopes(solution: Solution, column: str, options: ScopeOptions, probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    layout = solution.layout
    name = cells.resolve(layout, column)
    if name not in layout.values.numbers or name in layout.exposure_columns or layout.predictors[name]:
        numeric = f"Its numeric predictors are {listing(layout.trends)}." if layout.trends else "It has no numbers."
        raise DataError(f"The model has no slope in {name!r}. {numeric} To compare categories, use pairwise().")
    if scales.is_curved(scale):
        if not (scale == "exp" and layout.link.is_identity):
            raise ValueError(f"A slope is a change in the mean outcome, so it has no {scale} scale. Leave scale out.")
    else:
        scales.check(scale, solution.hierarchy)
    scope = scope_of(solution, options, "A population's slope", scale)
    found = scales.summary(drawing.summarise(solution, average(solution, scope, along=name), probs), scale)
    unit = f"{'day' if name in layout.dated else 'unit'} of {name}"
    subject = scales.label(f"change in the {meaning.outcome(solution, scope)} for each {unit}", scale)
    return _table(scope, found, name, meaning.of(solution, scope, subject))


def of_new_group(solution: Solution, covariates: Mapping[str, Any]) -> tuple[dict[str, Average], Scope]:
    """What is reported about an unseen group: its effects, and as "theta" its mean outcome, averaged over the rows."""
    layout = solution.layout
    if several := [name for name, value in covariates.items() if pd.api.types.is_list_like(value)]:
        raise ValueError(f"A new group has one value of {several[0]!r}. For several, use means(at=, groups='new').")

    def find() -> tuple[dict[str, Average], Scope]:
        scope, found = scope_of(solution, ScopeOptions(at=covariates, groups=NEW), "A new group"), {}
        if len(scope.own) == len(layout.groupings) or len(scope) > 1:
            raise DataError(f"{listing(list(covariates))} would pick out fitted groups. See groups() or means(at=).")
        for name, effect in layout.effects.items() if solution.has_group_term else ():
            if effect.centre:
                found[name] = average(solution, scope, layout.term_of(effect))
            else:
                found[name] = Average.of(layout.unseen(effect))
        return found if layout.effect().centre else found | {"theta": average(solution, scope)}, scope

    return find() if covariates else solution.cached("new group", find)


def new_group(solution: Solution, covariates: Mapping[str, Any], probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    found, scope = of_new_group(solution, covariates)

    def summarise() -> dict[str, np.ndarray]:
        return {name: drawing.summarise(solution, own, probs)[:, 0] for name, own in found.items()}

    rows = summarise() if covariates else solution.cached(("new group", *probs), summarise)
    shown = {name: scales.of_values(scale, solution.hierarchy, own.rows.natural) for name, own in found.items()}
    table = summaries.frame({name: scales.summary(own, shown[name]) for name, own in rows.items()})
    subject = scales.label(meaning.outcome(solution), shown["theta"]) if "theta" in found else "intercept and slope"
    subject = f"the row theta is the {subject}" if "theta" in found and len(found) > 1 else subject
    term = solution.layout.term_of(solution.layout.effect())
    stated = term.predictors if term else ()
    return meaning.answer(dict(table.items()), {"parameter": table.index}, meaning.of(solution, scope, subject, stated))
