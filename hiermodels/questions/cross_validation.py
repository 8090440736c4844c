"""How well the other data predict each row, or each level of a factor."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hiermodels.data import cells
from hiermodels.data.layout import Layout
from hiermodels.data.predictors import Labelled
from hiermodels.errors import DataError, listing
from hiermodels.inference import pareto
from hiermodels.maths import arrays
from hiermodels.parameters import take
from hiermodels.progress import Progress
from hiermodels.questions import leave_one_out
from hiermodels.questions.solution import DRAWS, Solution
from hiermodels.questions.unit_likelihood import UnitLikelihood

ROW = "row"
# Rows times draws, past which there are fewer draws.
VALUES, FEWEST_DRAWS = 10_000_000, 100
# Past this many units, a few draws pick out those whose weights vary most, and only they are smoothed and diagnosed.
MOST_DIAGNOSED, PILOT_DRAWS = 500, 20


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
    name = cells.resolve(layout, by)
    factors = cells.named_factors(layout, cells.columns_of(layout, [name]))[0]
    is_part = len(layout.groupings) == 1 and len(layout.grouping_columns) > 1 and name in layout.grouping_columns
    if factors and not (is_part and name != layout.grouping_columns[-1]):
        return layout.levels(max(factors, key=lambda factor: len(layout.groupings[factor])))
    if name not in layout.values.codes:
        choices = listing([ROW, *layout.values.codes])
        raise DataError(f"{name!r} is a number, so it has no levels to leave out. Give by= one of {choices}.")
    return Labelled(layout.values.codes[name], layout.column_labels(name).rename(name))


def _reweighted(solution: Solution, codes: np.ndarray) -> Scores:
    likelihood, count = UnitLikelihood(solution, codes), int(np.clip(VALUES / len(codes), FEWEST_DRAWS, DRAWS))
    points, diagnosed = solution.draw(count, solution.rng("leave out")), np.arange(codes.max() + 1)

    def evaluate(some: slice) -> np.ndarray:
        return likelihood(take(points, some), solution.rng("leave out", 1 + some.start))

    # Several draws at a time even for very many rows, since each call first gathers the rows' statistics.
    size = max(arrays.CHUNK_VALUES // len(codes), 2 if len(codes) > 250_000 else 8)
    if len(diagnosed) > MOST_DIAGNOSED:
        pilot = np.array_split(np.arange(0, count, count // PILOT_DRAWS), -(-PILOT_DRAWS // size))
        parts = [slice(own[0], own[-1] + 1, count // PILOT_DRAWS) for own in pilot]
        spread = np.concatenate(list(arrays.threaded(evaluate, parts))).std(axis=0)
        diagnosed = np.argsort(-spread)[:MOST_DIAGNOSED]

    def reduced(some: slice) -> tuple[np.ndarray, np.ndarray]:
        values = evaluate(some)
        lowest = values.min(axis=0)
        return np.log(np.exp(lowest - values).sum(axis=0)) - lowest, values[:, diagnosed]

    log_total, kept = np.full(codes.max() + 1, -np.inf), []
    with Progress("Leaving each out") as progress:
        for total, values in arrays.threaded(reduced, [slice(at, at + size) for at in range(0, count, size)]):
            log_total = np.logaddexp(log_total, total)
            kept.append(values)
            progress.update(len(kept) * size / count)
    elpd, shapes, values = np.log(count) - log_total, np.full(len(log_total), np.nan), np.concatenate(kept)
    log_weights, shapes[diagnosed] = pareto.leave_out(values)
    elpd[diagnosed] = special.logsumexp(log_weights + values, axis=0)
    return Scores(elpd, shapes, ~(shapes > pareto.good_k(count)))


def scores(solution: Solution, by: str | None) -> pd.DataFrame:
    layout = solution.layout
    (codes, labels), (levels, groups) = units(layout, by), layout.levels(layout.effect().factor)
    solution.require_uncertainty("Leaving data out")
    has_whole_groups = arrays.determines(levels, codes)
    if has_whole_groups and len(labels) == len(groups):
        found = leave_one_out.left_out(solution, layout.effect(), len(layout.unnamed) > 1, diagnosed=True)
        order = np.empty(len(labels), int)
        order[codes] = levels
        result = Scores(found.log_predictive[order], found.pareto_k[order], found.reliable[order] > 0)
    else:
        if has_whole_groups:
            solution.require_population("Leaving a group out")
        result = solution.cached(("left out by", labels.name), lambda: _reweighted(solution, codes))
    return pd.DataFrame(result._asdict(), index=labels)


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
