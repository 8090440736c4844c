"""The population, the groups, and how much they differ."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.layout import Effect
from hiermodels.inference import ladder
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.questions import scale as scales
from hiermodels.questions import summaries
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution

# With several effects a group, shrinkage also goes with the other spreads and the correlations, which are not sorted.
SHRINKAGE_POINTS, SHRINKAGE_POINTS_WITH_SLOPES = 100, 1000
OWN_COLUMNS = (*ladder.FIVE, "observed", "shrinkage", "parameter", "p_effect")


def beside(data: Mapping[Any, Any], own: Sequence[str]) -> dict[Any, Any]:
    """The user's columns, renamed where one is called like a column of results."""
    return {f"{name} (data)" if name in own else name: values for name, values in data.items()}


def without_fixed_limits(solution: Solution, table: pd.DataFrame) -> pd.DataFrame:
    """What is held fixed has no interval, and one of no width would read as certainty."""
    for prefix in ("", "ratio_", "rate_") if solution.is_fixed else ():
        lower, upper = f"{prefix}lower", f"{prefix}upper"
        if lower in table and upper in table and table[upper].dtype.kind == "f":
            is_held = np.isclose(table[lower], table[upper], rtol=1e-12, atol=0)
            table.loc[is_held, [name for name in (lower, upper, f"{prefix}sd") if name in table]] = np.nan
    return table


def population(solution: Solution, probs: np.ndarray, scale: Scale, names: list[str] | None = None) -> pd.DataFrame:
    scales.check(scale, solution.hierarchy)
    rows = {}
    for name in solution.parameters.names if names is None else names:
        summary = summaries.of_parameter(solution, name, probs)
        rows[name] = scales.summary(summary, scales.of_parameter(name, scale, solution.hierarchy))
    return summaries.frame(rows)


def _shrinkage(solution: Solution, effect: Effect) -> np.ndarray:
    (groups, codes), conditional = solution.distinct_groups(effect.own), solution.conditional

    def given(points: Points, rows: np.ndarray) -> np.ndarray:
        return conditional.shrinkage(points, groups[rows])

    def average() -> np.ndarray:
        if conditional.has_marginals or not solution.parameters.spreads:
            return ladder.average(solution.source, len(groups), given, conditional.coupled)
        # Here every point is costly. Shrinkage goes mostly with the spread, so a few points across its range serve.
        most = SHRINKAGE_POINTS_WITH_SLOPES if groups.picks[effect.factor].weights.shape[1] > 1 else SHRINKAGE_POINTS
        points, weights, _ = solution.source.across(effect.own.spread or solution.parameters.spreads[0], most)
        parts = arrays.chunks(len(groups), len(weights))
        return np.concatenate([given(points, np.arange(len(groups))[part]).mean(axis=0) for part in parts])

    return solution.cached(("shrinkage", effect), average)[codes]


def groups(solution: Solution, effect: Effect, probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    layout, scale = solution.layout, scales.of_effect(scale, solution.hierarchy, effect)
    columns = beside(layout.group_columns(effect), OWN_COLUMNS)
    if observed := layout.observed(effect):
        columns["observed"] = scales.shown(observed[0], scale)
    columns |= ladder.five(scales.summary(summaries.of_groups(solution, effect, probs), scale))
    columns["shrinkage"] = _shrinkage(solution, effect)
    if (null := solution.hierarchy.null) is not None:
        distinct, codes = solution.distinct_groups(effect)
        sides = (summaries.chance(solution, distinct, null, below) for below in (True, False))
        columns["p_effect"] = np.minimum(sum(sides), 1)[codes]
    return pd.DataFrame(columns, index=layout.labels(effect))


def stacked_groups(solution: Solution, effects: Sequence[Effect], probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    """Several effects of one factor, indexed by (label, parameter)."""
    tables, labels = [groups(solution, effect, probs, scale) for effect in effects], solution.layout.labels(effects[0])
    index = pd.MultiIndex.from_product([labels, [effect.name for effect in effects]], names=[labels.name, "parameter"])
    columns = {name: np.column_stack([table[name] for table in tables]).ravel() for name in tables[0]}
    return pd.DataFrame(columns, index=index, copy=False)


def heterogeneity(solution: Solution, probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    solution.require_spread("Heterogeneity")
    scales.check(scale, solution.hierarchy)
    rows = {}
    for name, measure in solution.hierarchy.heterogeneity().items():
        exists = measure.moments if solution.tails is solution.hierarchy.tails else (True, True)
        summary = summaries.of_function(solution, measure.function, probs, exists)
        rows[name] = scales.summary(summary, scale if measure.has_unit and not scales.is_curved(scale) else None)
    return summaries.frame(rows)


def weights(solution: Solution) -> pd.Series:
    solution.require_population("A study's weight")
    effect = solution.layout.effect()
    groups, codes = solution.distinct_groups(effect)
    rule = solution.source.affordable(2e7 / len(groups))
    precisions = solution.hierarchy.weights(rule.points, groups.picks[effect.factor].levels)
    shares = rule.point_weights @ (precisions / (precisions @ np.bincount(codes))[:, None])
    return pd.Series(shares[codes], index=solution.layout.labels(effect), name="weight")


def descending(table: pd.DataFrame) -> np.ndarray:
    """Positions from the highest estimate. Medians tie under a spike at no effect, and then the means decide."""
    medians = table["median"].fillna(table["median"].median())
    return np.lexsort((-table.get("mean", medians).fillna(medians).to_numpy(), -medians.to_numpy()))
