"""How well the other data predict each row, or each level of a factor."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data import cells
from hiermodels.data.layout import Layout
from hiermodels.data.predictors import Labelled
from hiermodels.errors import DataError, listing
from hiermodels.inference import pareto
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.questions import leave_one_out
from hiermodels.questions.solution import DRAWS, Solution, in_parts
from hiermodels.questions.unit_likelihood import UnitLikelihood

ROW = "row"
# Rows times draws, past which there are fewer draws.
VALUES = 10_000_000
BLOCK_ROWS = 50_000
# Past this many units, those whose weights vary most are smoothed and diagnosed, and the others need few draws.
MOST_DIAGNOSED, MOST_DIAGNOSED_ROWS = 500, 10_000
# Weights whose variance is below this share of their mean² have no tail to smooth. A few get a Pareto k all the same.
STEADY, FEWEST_DIAGNOSED = 0.1, 3
FEWEST_DIAGNOSED_DRAWS, PLAIN_DRAWS = 100, (20, 400)


class Scores(NamedTuple):
    """For each unit: its log predictive density, its weights' Pareto k, and whether the density can be trusted."""

    elpd: np.ndarray
    pareto_k: np.ndarray
    reliable: np.ndarray


def units(layout: Layout, by: str | None) -> Labelled:
    """Each row's unit, and the units' labels. A column that is called "row" comes before the rows themselves."""
    if by == ROW and ROW not in layout.values.codes:
        return Labelled(np.arange(layout.row_count), pd.RangeIndex(layout.row_count, name=ROW))
    if by is None:
        return layout.levels(layout.effect().factor)
    if layout.subjects and by == layout.subjects.labels.name:
        return layout.subjects
    name = cells.resolve(layout, by)
    factors = cells.named_factors(layout, cells.columns_of(layout, [name]))[0]
    is_part = len(layout.groupings) == 1 and len(layout.grouping_columns) > 1 and name in layout.grouping_columns
    if factors and not (is_part and name != layout.grouping_columns[-1]):
        return layout.levels(max(factors, key=lambda factor: len(layout.groupings[factor])))
    if name not in layout.values.codes:
        choices = listing([ROW, *layout.values.codes])
        raise DataError(f"{name!r} is a number, so it has no levels to leave out. Give by= one of {choices}.")
    return Labelled(layout.values.codes[name], layout.column_labels(name).rename(name))


def _evaluated[Result](
    solution: Solution, likelihood: UnitLikelihood, count: int, reduce: Callable[[np.ndarray], Result]
) -> Iterator[Result]:
    """The units' log likelihoods at so many draws, a few at a time."""
    rows, points = len(likelihood.rows), solution.draw(count, solution.rng("leave out"))

    def evaluate(some: Points, start: int) -> Result:
        return reduce(likelihood(some, solution.rng("leave out", 1 + start)))

    # Several draws at a time even for very many rows, since each call first gathers the rows' statistics.
    size = max(arrays.CHUNK_VALUES // rows, 2 if rows > 250_000 else 8)
    parts = [slice(start, start + size) for start in range(0, count, size)]
    return in_parts(evaluate, points, parts, "Leaving each out")


def _blocks(layout: Layout, codes: np.ndarray) -> Iterator[np.ndarray]:
    """The rows, a few whole groups at a time if no unit lies across groups."""
    levels = layout.levels(layout.effect().factor).codes
    are_apart = all(arrays.determines(own, levels) for own in (codes, *(layout.occasions or ())[:1]))
    block = np.cumsum(np.bincount(levels))[levels] // BLOCK_ROWS * are_apart
    return (np.flatnonzero(block == own) for own in np.unique(block))


def _plain(solution: Solution, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's log predictive density from weights that are not smoothed, and their variance over their mean²."""

    def log_sums(values: np.ndarray) -> np.ndarray:
        lowest = values.min(axis=0)
        weights = np.exp(lowest - values)
        return np.log([weights.sum(axis=0), (weights**2).sum(axis=0)]) - [lowest, 2 * lowest]

    count, sums = int(np.clip(VALUES / len(codes), *PLAIN_DRAWS)), np.empty((2, codes.max() + 1))
    for rows in _blocks(solution.layout, codes):
        likelihood = UnitLikelihood(solution.hierarchy, codes, rows, solution)
        sums[:, likelihood.units] = functools.reduce(np.logaddexp, _evaluated(solution, likelihood, count, log_sums))
    mean, square = sums - np.log(count)
    variance = np.expm1(square - 2 * mean)
    # The logarithm of a mean of few draws is too low on average, which would add up over very many units.
    return -mean - variance / (2 * (count - 1)), variance


def _most_variable(layout: Layout, codes: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many of those units as can be afforded, and the rows of the groups that they are in."""
    levels, order = layout.levels(layout.effect().factor).codes, np.argsort(-variance)
    first_needed = np.full(levels.max() + 1, len(order))
    np.minimum.at(first_needed, levels, np.argsort(order)[codes])
    rows = np.cumsum(np.bincount(first_needed[levels], minlength=len(order)))
    wanted = np.clip(np.count_nonzero(variance > STEADY), FEWEST_DIAGNOSED, MOST_DIAGNOSED)
    count = np.count_nonzero(rows[:wanted] <= max(MOST_DIAGNOSED_ROWS, 2 * rows[0]))
    return order[:count], np.flatnonzero(first_needed[levels] < count)


def _reweighted(solution: Solution, codes: np.ndarray) -> Scores:
    chosen, rows = np.arange(codes.max() + 1), np.arange(len(codes))
    (elpd, shapes), reliable = np.full((2, len(chosen)), np.nan), np.ones(len(chosen), bool)
    if len(chosen) > MOST_DIAGNOSED:
        elpd, variance = _plain(solution, codes)
        chosen, rows = _most_variable(solution.layout, codes, variance)
    likelihood = UnitLikelihood(solution.hierarchy, codes, rows, solution)
    count = int(np.clip(VALUES / len(likelihood.rows), FEWEST_DIAGNOSED_DRAWS, DRAWS))
    columns = np.searchsorted(likelihood.units, chosen)
    values = np.concatenate(list(_evaluated(solution, likelihood, count, lambda values: values[:, columns])))
    _, elpd[chosen], shapes[chosen], reliable[chosen] = pareto.leave_out(values)
    return Scores(elpd, shapes, reliable)


def scores(solution: Solution, by: str | None, diagnosed: int = 0) -> pd.DataFrame:
    """Even if no group moves the posterior much, the ``diagnosed`` that move it most get a Pareto k."""
    layout = solution.layout
    (codes, labels), (levels, groups) = units(layout, by), layout.levels(layout.effect().factor)
    solution.require_uncertainty("Leaving data out")
    has_whole_groups = arrays.determines(levels, codes)
    # A group's score also refits, or integrates the coefficients out. Where it can do neither, it only costs more.
    is_scored = solution.hierarchy.can_refit or (solution.hierarchy.normal_outcome is not None and not layout.occasions)
    if has_whole_groups and len(labels) == len(groups) and is_scored:
        found = leave_one_out.left_out(solution, layout.effect(), len(layout.unnamed) > 1, diagnosed=diagnosed)
        order = arrays.value_by_code(codes, levels)
        result = Scores(found.log_predictive[order], found.pareto_k[order], found.reliable[order] > 0)
    else:
        if has_whole_groups:
            solution.require_population("Leaving a group out")
        result = solution.cached(("left out by", labels.name), lambda: _reweighted(solution, codes))
    # A map may have levels with no rows, which come last.
    return pd.DataFrame(result._asdict(), index=labels[: len(result.elpd)])


def doubt(table: pd.DataFrame) -> str:
    """A sentence if any of the scores cannot be trusted."""
    if not len(doubtful := table[~table["reliable"]]):
        return ""
    worst = doubtful["pareto_k"].sort_values(ascending=False)
    return (
        f"Pareto k is too high for {len(doubtful):,} of {len(table):,} ({table.index.name} "
        f"{listing(worst.index.tolist())}; at most {worst.iloc[0]:.2f}). The posterior changes too much without them, "
        "so their scores are probably too high."
    )
