"""Ranks and expected losses, from joint draws of all the groups that have data, or of the units within each parent."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data import cells
from hiermodels.data.layout import Effect
from hiermodels.data.scope import ScopeOptions
from hiermodels.errors import DataError, check_choice, check_whole
from hiermodels.inference import ladder
from hiermodels.maths import arrays
from hiermodels.parameters import take
from hiermodels.progress import Progress
from hiermodels.questions import drawing, meaning
from hiermodels.questions import scale as scales
from hiermodels.questions.averages import Average, average
from hiermodels.questions.means import scope_of
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import DRAWS, Solution

RANK_LEVELS = 2**16


class Field(NamedTuple):
    """The ``cells`` to rank. Each competes only within its stratum. ``index`` also has any groups with no data."""

    cells: Average
    strata: np.ndarray
    index: pd.Index
    is_ranked: np.ndarray
    is_natural: bool
    meaning: str
    key: Hashable = None


class _Ranking(NamedTuple):
    quantiles: np.ndarray
    highest: np.ndarray
    lowest: np.ndarray
    top: np.ndarray
    loss: dict[str, np.ndarray]


def of_groups(solution: Solution, effect: Effect, adjusted: bool = False) -> Field:
    """A group with no data is a draw from the population, whose rank would only blur the others'."""
    if adjusted:
        solution.require_spread("An adjusted rank")
    layout, has_data = solution.layout, solution.layout.has_data(effect)
    groups = layout.groups(effect)[has_data]
    ranked = Average.of(groups.relative_to(groups.centre()) if adjusted else groups)
    text = f"Each {layout.labels(effect).name} by {meaning.of_effect(solution, effect)}"
    text += " It is measured from the group's own expected value." * (adjusted and effect.centre is not None)
    strata = np.zeros(len(groups), int)
    return Field(ranked, strata, layout.labels(effect), has_data, groups.natural, text, (effect, adjusted))


def within(solution: Solution, column: str | None, time: Any, options: ScopeOptions) -> Field:
    """The mean outcomes at each value of a column, or else the groups' lines, within each cell of the options."""
    layout, effect = solution.layout, solution.layout.effect()
    if time is not None or (layout.term_of(effect) and column in layout.effects):
        effect, column = layout.effect(column, time), None
    term = layout.term_of(effect)
    if column is None:
        left = [name for name in layout.groupings[effect.factor] if not options.names(name)]
        if len(left) != 1:
            raise DataError("Name the column whose values are to be ranked, as in ranks('arm', by='test').")
        column = left[0]
    column = cells.resolve(layout, column)
    if options.names(column):
        raise DataError(f"{column!r} is what is ranked, so leave it out of by=.")
    scope = scope_of(solution, options.setting(column, cells.usual_values(layout, column)), "A rank of means")
    subject = f"each {column} by its {effect.label if term else meaning.outcome(solution)}"
    text = meaning.of(solution, scope, subject, [column, *(term.predictors if term else ())])
    index = meaning.answer({}, scope.labels(), text).index
    if not (found := average(solution, scope, term)).is_estimable(layout).all():
        raise DataError(f"The data lack some of these combinations, so {column!r} has no ranks. See means(by=...).")
    return Field(found, scope.strata(column), index, np.ones(len(scope), bool), True, text)


def _rank_draws(groups: int) -> int:
    """Fewer as the groups grow: 20,000 up to 800 groups, 400 from 40,000, and fewer again past half a million."""
    return int(np.clip(16e6 / groups, np.clip(2e8 / groups, 100, 400), 20_000))


def _rank(solution: Solution, field: Field, probs: np.ndarray, top: int) -> _Ranking:
    """Joint draws of all cells, a few at a time, of which only the ranks are kept."""
    count, strata, sizes = len(field.cells), field.strata, np.bincount(field.strata)
    draws = _rank_draws(len(field.cells.rows))
    if solution.conditional.coupled or not solution.conditional.has_marginals:
        draws = min(draws, DRAWS)
    points, held = solution.draw(draws, solution.rng("ranks")), np.empty((draws, count), np.uint16)
    # Two bytes a rank. Past 40,000 groups, neighbouring ranks in the middle share a level; those at the ends never do.
    levels = np.unique(np.round(1 + (sizes.max() - 1) * np.sin(np.linspace(0, np.pi / 2, RANK_LEVELS)) ** 2))
    # Cells are put in order by stratum, and within each from the highest.
    firsts, lasts = np.cumsum(sizes) - sizes, np.cumsum(sizes) - 1
    rank = 1 + np.arange(count) - firsts.repeat(sizes)
    level_of_rank = np.searchsorted(levels, rank).astype(np.uint16)

    def tally(part: slice) -> np.ndarray:
        rng = solution.rng("ranks", 1 + part.start)
        values = drawing.draw_at(solution, field.cells, take(points, part), rng)
        order = np.argsort(-values, axis=1)
        ordered = np.take_along_axis(values, order, axis=1)
        tied = (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)
        order[tied] = np.lexsort((rng.random((tied.sum(), count)), -values[tied]))
        if len(sizes) > 1:
            order = np.take_along_axis(order, np.argsort(strata[order], axis=1, kind="stable"), axis=1)
        np.put_along_axis(held[part], order, level_of_rank[None], axis=1)
        tallies = [np.bincount(order[:, ends].ravel(), minlength=count) for ends in (firsts, lasts, rank <= top)]
        highest, lowest = (np.take_along_axis(values, order[:, ends], axis=1).sum(axis=0) for ends in (firsts, lasts))
        return np.array([*tallies, highest[strata] - values.sum(axis=0), values.sum(axis=0) - lowest[strata]])

    def quantiles(part: slice) -> np.ndarray:
        return np.quantile(np.sort(held[:, part].T, axis=1), probs, axis=1, method="weibull")

    totals, parts = np.zeros((5, count)), arrays.chunks(draws, len(field.cells.rows))
    with Progress("Ranking") as progress:
        for done, tallies in enumerate(arrays.threaded(tally, parts)):
            totals += tallies
            progress.update(done / len(parts))
        found = arrays.in_chunks(quantiles, count, draws, axis=-1)
    highest, lowest, among_top, short, over = totals / draws
    ranks = levels[np.round(found).astype(int)].astype(np.int64)
    return _Ranking(ranks, highest, lowest, among_top, {"highest": short.clip(0), "lowest": over.clip(0)})


def _ranking(solution: Solution, field: Field, prob: float, top: int) -> _Ranking:
    probs = ladder.interval(prob)
    if field.key is None:
        return _rank(solution, field, probs, top)
    return solution.cached(("ranks", field.key, prob, top), lambda: _rank(solution, field, probs, top))


def _table(field: Field, columns: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(columns, index=field.index[field.is_ranked])
    table = table if field.is_ranked.all() else table.reindex(field.index)
    table.attrs["meaning"] = field.meaning
    return table


def ranks(solution: Solution, field: Field, prob: float, top: int | None) -> pd.DataFrame:
    check_whole("top", 1 if top is None else top)
    ranking = _ranking(solution, field, prob, top or 1)
    lower, median, upper = ranking.quantiles
    columns = {"median": median, "lower": lower, "upper": upper}
    columns |= {"p_highest": ranking.highest, "p_lowest": ranking.lowest} | ({"p_top": ranking.top} if top else {})
    return meaning.shown(_table(field, columns))


def expected_loss(solution: Solution, field: Field, best: str, scale: Scale) -> pd.Series:
    check_choice("best", best, ("highest", "lowest"))
    scale = scales.of_values(scale, solution.hierarchy, field.is_natural)
    if scales.is_curved(scale):
        raise ValueError(
            f"An expected loss is a mean, which does not carry over to the {scale} scale. Leave scale out."
        )
    has_mean = drawing.moments_exist(solution, field.cells)[0]
    # The best effect has a mean if every effect has, or if it is the lowest of rates, which stop at zero.
    is_floored = best == "lowest" and field.is_natural and solution.layout.link.support[0] == 0
    loss = scales.shown(_ranking(solution, field, 0.95, 1).loss[best], scale)
    return _table(field, {"expected_loss": np.where(has_mean if is_floored else has_mean.all(), loss, np.nan)})[
        "expected_loss"
    ]
