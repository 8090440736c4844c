"""Future observations, for groups that were seen and groups that were not."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hiermodels import limits
from hiermodels.data.formula import outcomes
from hiermodels.data.layout import Request
from hiermodels.data.table import Table
from hiermodels.errors import DataError, check_whole, listing, warn
from hiermodels.inference import ladder
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.questions import forecasts, summaries, tables
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution, in_parts
from hiermodels.seeds import Seed, as_integer

if TYPE_CHECKING:
    import xarray as xr

TOTAL_VALUES = 16_000_000
OWN_COLUMNS = (*ladder.FIVE, "seen", "p_zero")


def _separate_groups(solution: Solution, table: Table, rows: Request) -> list[str]:
    """A note if rows that the user may mean to compare have each been given a new group."""
    layout = solution.layout
    for factor, (levels, _) in rows.query.picks.items():
        labels, columns = layout.levels(factor).labels, layout.groupings[factor]
        is_unnamed = not (table.has(labels.name) or all(map(table.has, columns)))
        if is_unnamed and solution.hierarchy.pooling.has_spread and len(set(levels[levels >= len(labels)][:1000])) > 1:
            return [
                f"With no column {labels.name!r}, each row is a different new group, so a difference between two rows "
                "includes the spread between groups. To compare two values of a covariate, use contrast(a, b, "
                "covariate=...). To put rows in one new group, give them the same new label."
            ]
    return []


def request(solution: Solution, new_data: Any, effect: bool, to_compare: bool = False) -> Request:
    """The new rows, checked. An ``effect`` has no noise, and so needs no size."""
    table = solution.layout.open(new_data)
    if not len(table):
        raise DataError("new_data has no rows. Give a row for each observation to predict.")
    rows = solution.layout.request(table, needs_size=not effect)
    if not rows.seen.all():
        name = solution.layout.labels(solution.layout.effect()).name
        new = listing(rows.frame[name][~rows.seen].unique().tolist()) if name in rows.frame else None
        solution.require_population(f"Predicting for a new group ({new or f'new_data has no column {name!r}'})")
    if (lacking := np.flatnonzero(solution.layout.inestimable(rows.query).any(axis=1))).size:
        warn(f"The fitted data lack the combination of categories in {table.place(lacking[0])}, so its answer is NaN.")
    for note in rows.notes + (_separate_groups(solution, table, rows) if to_compare else []):
        warn(note)
    frame = pd.DataFrame(tables.beside(dict(rows.frame.items()), OWN_COLUMNS), index=rows.frame.index)
    return rows._replace(frame=frame if table.from_file else frame.set_axis(table.frame.index[table.rows]))


def predict(solution: Solution, rows: Request, probs: np.ndarray, effect: bool, scale: Scale) -> pd.DataFrame:
    scale = scales.of_values(scale, solution.hierarchy, natural=True)
    first, codes = arrays.distinct_rows([solution.conditional.distinct(rows.query)[1], rows.size])
    extra = {}
    if effect:
        summary = summaries.of_query(solution, rows.query[first], probs)
    elif rows.occasions:
        summary, codes = forecasts.summarise(solution, rows.query, rows.occasions, probs), np.arange(len(codes))
    else:
        summary = summaries.of_observations(solution, rows.query[first], rows.size[first], probs)
        likelihood = solution.hierarchy.likelihood
        extra = dict(zip(likelihood.noted_values, summary[len(probs) + 2 :, codes], strict=True))
        summary, scale = (
            summary[: len(probs) + 2],
            None if likelihood.discrete or likelihood.categories is not None else scale,
        )
    columns = ladder.five(scales.summary(summary, scale)[:, codes]) | extra
    table = rows.frame.assign(seen=rows.seen, **{name: _if_estimable(solution, rows, x) for name, x in columns.items()})
    if effect or (categories := solution.layout.categories) is None or categories.dtype.kind in "if":
        return table
    words = ("median", "lower", "upper")
    return table.assign(
        **{name: outcomes.as_categories(table[name].fillna(0).to_numpy(), categories.tolist()) for name in words}
    )


def _if_estimable(solution: Solution, rows: Request, values: np.ndarray) -> np.ndarray:
    lacking = solution.layout.inestimable(rows.query).any(axis=1)
    return np.where(lacking, np.nan, values) if lacking.any() else values


def _joint_draws(
    solution: Solution, rows: Request, draws: int, effect: bool, seed: Seed, use: Callable[[np.ndarray], np.ndarray]
) -> Iterator[np.ndarray]:
    """What ``use`` makes of each few joint draws of all the rows, in order."""
    key = [] if seed is None else [as_integer(seed)]
    points = solution.draw(draws, solution.rng("predict", *key))
    forecast = forecasts.Forecast(solution, rows.query, rows.occasions) if rows.occasions else None

    def simulate(own: Points, start: int) -> np.ndarray:
        rng = solution.rng("predicted rows", *key, start)
        if effect:
            draws = solution.conditional.draw(own, rows.query, rng)
        elif forecast:
            draws = forecast.draw(own, rng)
        else:
            draws = solution.hierarchy.likelihood.simulate(
                *solution.conditional.draw_rows(own, rows.query, rng), rows.size, rng
            )
        return use(_if_estimable(solution, rows, draws))

    # Several draws at a time even for very many rows, since each call first gathers the rows' statistics.
    parts = arrays.chunks(draws, min(len(rows.query), max(len(rows.query) // 8, arrays.CHUNK_VALUES // 16)))
    return in_parts(simulate, points, parts, "Predicting")


def predict_draws(solution: Solution, rows: Request, draws: int, effect: bool, seed: Seed) -> "xr.DataArray":
    import xarray as xr

    check_whole("draws", draws)
    limits.check_draws(draws, len(rows.query))
    values, done = np.empty((draws, len(rows.query))), 0
    for block in _joint_draws(solution, rows, draws, effect, seed, np.asarray):
        values[done : done + len(block)] = block
        done += len(block)
    return xr.DataArray(values, dims=("draw", "row"), coords={"row": rows.frame.index.to_numpy()})


def predict_total(
    solution: Solution, rows: Request, prob: float, draws: int | None, effect: bool, seed: Seed
) -> pd.Series:
    probs = ladder.interval(prob)
    draws = int(np.clip(TOTAL_VALUES // len(rows.query), 1000, 40_000)) if draws is None else draws
    check_whole("draws", draws, 2)
    limits.check_draws(draws)
    # A row's true rate counts for each of its trials, or each unit of its exposure.
    weights = rows.size if effect and solution.layout.counts_events else np.ones(len(rows.query))
    total = np.concatenate(list(_joint_draws(solution, rows, draws, effect, seed, lambda block: block @ weights)))
    exists = (solution.tails.of_query if effect else solution.tails.of_observation)(rows.query).all(axis=1)
    at_least, at_most, *summary = ladder.of_draws(total, np.array([1 - prob, prob, *probs]), exists, "inverted_cdf")
    result = ladder.five(np.array(summary)) | {"at_least": at_least, "at_most": at_most}
    if "p_zero" in solution.hierarchy.likelihood.noted_values and not effect:
        result["p_zero"] = np.mean(total == 0)
    return pd.Series(result | {"unseen_rows": np.count_nonzero(~rows.seen)}, name="total")
