"""Means against a predictor, over the data: factorial plots, moderator plots and groups' own curves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hiermodels.data import cells, meanings, novelty
from hiermodels.data.formula.reading import spelled
from hiermodels.data.layout import Effect, Layout
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.scope import NEW, POPULATION, TYPICAL, Scope, ScopeOptions, open_over
from hiermodels.errors import DataError, listing
from hiermodels.maths.arrays import determines, value_by_code
from hiermodels.plots import canvas, observations
from hiermodels.plots.canvas import GREY
from hiermodels.questions import decisions, drawing, meaning
from hiermodels.questions import scale as scales
from hiermodels.questions.averages import average
from hiermodels.questions.means import scope_of
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution
from hiermodels.questions.wording import Wording
from hiermodels.text import as_text

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

STEPS = 30
MOST_LEVELS = 10
MOST_CATEGORIES = 100
FEW_VALUES = 4
SOME_GROUPS = 5


class Series(NamedTuple):
    """One line: the lower limit, median and upper limit at each ``x``, and the fitted rows that lie behind it."""

    label: str
    x: np.ndarray
    band: np.ndarray
    rows: np.ndarray


class End(NamedTuple):
    """Where a line ends, to name it there."""

    x: Any
    height: float
    label: Any
    colour: str


def numeric_covariates(layout: Layout) -> list[str]:
    """Those with a slope for each group come first, and those with only two values last."""
    sloped, numeric = meanings.sloped_columns(layout), [name for name in layout.trends if not layout.predictors[name]]
    return sorted(numeric, key=lambda name: (name not in sloped, not layout.is_continuous(name)))


def numeric_axis(layout: Layout, along: str | None) -> str:
    if not (numeric := numeric_covariates(layout)):
        raise DataError("This model has no numeric covariate to draw along. See effects(), or plots.means().")
    if along is not None and along not in numeric:
        raise DataError(
            f"along must be a numeric covariate: {listing(numeric)}, not {along!r}. For a category, use plots.means()."
        )
    return along or numeric[0]


def grid(layout: Layout, name: str, rows: Any = slice(None)) -> Any:
    """Values across the range of these rows, as a user would give them."""
    x = layout.values.numbers[name][rows]
    return layout.shown(name, np.unique(np.linspace(x.min(), x.max(), STEPS)))


def _is_number(layout: Layout, name: str) -> bool:
    return name in layout.values.numbers and not layout.predictors[name]


def _moderator_values(layout: Layout, name: str) -> Any:
    """A number's distinct values if they are few, and otherwise a low, a middle and a high one."""
    x = layout.values.numbers[name]
    if len(distinct := np.unique(x)) > FEW_VALUES:
        distinct = np.unique(np.quantile(x, [0.1, 0.5, 0.9], weights=layout.weights, method="inverted_cdf"))
    return layout.shown(name, distinct)


def _places(layout: Layout, scope: Scope, name: str) -> np.ndarray:
    """Each fitted row's position among the values of a column: a number's nearest, and −1 if it has none."""
    positions, settings = scope.positions[name], scope.settings.take(scope.setting)
    if _is_number(layout, name) and name in settings.numbers:
        values, first = np.unique(settings.numbers[name], return_index=True)
        own = layout.values.numbers[name]
        nearest = positions[first][np.searchsorted((values[1:] + values[:-1]) / 2, own)]
        # Where a number has only a few values, as a visit's does, rows at the others belong to no line.
        return (
            np.where(np.isin(own, values), nearest, -1) if np.isin(values, own).all() and _is_discrete(own) else nearest
        )
    columns = cells.columns_of(layout, [name])
    wanted = pd.MultiIndex.from_arrays([settings.codes[own] for own in columns])
    known = pd.Series(positions, wanted)[~wanted.duplicated()]
    return known.reindex(
        pd.MultiIndex.from_arrays([layout.values.codes[own] for own in columns]), fill_value=-1
    ).to_numpy()


def _is_discrete(values: np.ndarray) -> bool:
    return len(np.unique(values)) <= novelty.MOST_VALUES


def series(words: Wording, options: ScopeOptions, along: str, as_numbers: bool = True) -> tuple[list[Series], Scope]:
    """A line for each combination of the other columns. Without ``as_numbers``, two values count as categories."""
    solution, layout = words.solution, words.layout
    scope = scope_of(solution, options, "A plot of means")
    strata = scope.strata(along)
    if strata.max() >= MOST_LEVELS:
        others = [name for name in scope.shown if name != along and name not in scope.held]
        raise DataError(
            f"{listing(others)} would need {strata.max() + 1:,} lines, and at most {MOST_LEVELS} can be drawn. "
            "Choose some with at=."
        )
    x = scope.positions[along].astype(float)
    if along == layout.outcome_name and scope.outcome is not None and layout.categories is None:
        x = scope.outcome
    elif _is_number(layout, along) and (as_numbers or len(scope.shown[along]) > 2):
        if along in scope.split:
            x = value_by_code(scope.rows.parts, scope.rows.values.numbers[along])[scope.part]
        else:
            x = scope.settings.numbers[along][scope.setting]
    elif len(scope.shown[along]) > MOST_CATEGORIES:
        raise DataError(
            f"{along!r} has {len(scope.shown[along]):,} levels, and at most {MOST_CATEGORIES} can be drawn. "
            "Choose some with at=, or see effects()."
        )
    band = drawing.summarise(solution, average(solution, scope), words.probs)[:3]
    band = scales.shown(band, scales.of_values(words.scale, words.hierarchy, natural=True))

    named = [name for name in scope.shown if name not in (along, layout.outcome_name, *scope.split)]
    places = {name: _places(layout, scope, name) for name in named}
    lines = []
    for stratum in range(strata.max() + 1):
        own = np.flatnonzero(strata == stratum)
        own = own[np.argsort(x[own], kind="stable")]
        values = {name: labels[own[0]] for name, labels in scope.labels([along, *scope.held]).items()}
        matches = [
            np.full(layout.row_count, True),
            *(own_places == scope.positions[name][own[0]] for name, own_places in places.items()),
        ]
        label = ", ".join(_value_text(words, name, value) for name, value in values.items())
        lines.append(Series(label, x[own], band[:, own], np.flatnonzero(np.all(matches, axis=0))))
    return lines, scope


def _value_text(words: Wording, name: str, value: Any) -> str:
    return words.value(name, value) if isinstance(value, float) and _is_number(words.layout, name) else as_text(value)


def draw_line(ax: Axes, layout: Layout, along: str, line: Series, colour: str, has_band: bool = True) -> End:
    shown = observations.on_axis(ax, layout, along, line.x)
    if has_band:
        ax.fill_between(shown, line.band[0], line.band[2], color=colour, alpha=0.2, linewidth=0)
    # A group may have only one value of the covariate, so its line has a mark at the end.
    style: dict[str, Any] = {"lw": 2} if has_band else {"lw": 1, "marker": "D", "ms": 3, "markevery": [-1]}
    ax.plot(shown, line.band[1], color=colour, zorder=3, gid=line.label, **style)
    return End(shown[-1], line.band[1, -1], line.label, colour)


def _rows_along(
    ax: Axes, solution: Solution, along: str, rows: np.ndarray, colour: str, scale: Scale, crowd: int = 40
) -> None:
    # Among censored rows, those that were measured are no fair sample.
    if len(rows) and solution.layout.censored is None:
        x, y = observations.some(solution, solution.layout.values.numbers[along], rows)
        observations.dots(ax, observations.on_axis(ax, solution.layout, along, x), y, colour, scale, crowd)


def _rows_in_categories(
    ax: Axes, solution: Solution, places: np.ndarray, rows: np.ndarray, shift: float, colour: str, scale: Scale
) -> None:
    """A cross at each category's observed mean and, for measurements, its rows."""
    layout, rows = solution.layout, rows[places[rows] >= 0]
    if observations.shows_rows(layout):
        x, y = observations.some(solution, places, rows)
        jitter = solution.rng("jitter").uniform(-0.05, 0.05, len(x))
        observations.dots(ax, x + shift + jitter, y, colour, scale, crowd=0)
    x, y = observations.averages(layout, places, rows, MOST_CATEGORIES)
    ax.plot(x + shift, scales.shown(y, scale), "x", color="black", markersize=5, markeredgewidth=0.9, zorder=4)


def _points(ax: Axes, line: Series, shift: float, colour: str) -> End:
    ax.vlines(line.x + shift, line.band[0], line.band[2], color=colour, linewidth=2, zorder=3)
    style: dict[str, Any] = {"marker": "o", "markersize": 5, "linewidth": 1 if line.label else 0}
    ax.plot(line.x + shift, line.band[1], color=colour, zorder=3, gid=line.label, **style)
    return End(line.x[-1] + shift, line.band[1, -1], line.label, colour)


def name_lines(ax: Axes, ends: Sequence[End]) -> None:
    across, heights, labels, colours = zip(*ends, strict=True)
    canvas.label_ends(ax, across, heights, labels, colours)


def _options(layout: Layout, along: str | None, options: ScopeOptions) -> tuple[str, ScopeOptions]:
    """The column for the axis, and options with values for any numbers that were given none."""
    named = [*options.by_names, *(name for name, own in (options.at or {}).items() if np.size(own) > 1)]
    if along is None and not (named or layout.predictors):
        raise DataError("This model has no covariates. Name its groups as along=, or see forest().")
    along = str(along or next(iter([*named, *numeric_covariates(layout), *layout.predictors])))
    if options.over is not None:
        options = replace(options, over=open_over(layout, replace(options, by=[along, *options.by_names])))
    options = with_values(layout, replace(options, by=[along, *options.by_names]), has_axis=True)
    return spelled(options.by[0], list(layout.predictors)) or options.by[0], options


def with_values(layout: Layout, options: ScopeOptions, has_axis: bool) -> ScopeOptions:
    """With a few values for each number in ``by`` that was given none, or many if it is the first and the axis."""
    at, by = dict(options.at or {}), []
    for name in dict.fromkeys(options.by_names):
        if options.over is not None and options.over.has(name):
            by.append(name)
            continue
        if spelled(name, [layout.outcome_name]) and layout.categories is not None:
            by.append(layout.outcome_name)
            continue
        by.append(name := cells.resolve(layout, name))
        if _is_number(layout, name) and name not in layout.values.codes and not ScopeOptions(at=at).names(name):
            is_axis = has_axis and len(by) == 1 and layout.is_continuous(name)
            at[name] = grid(layout, name) if is_axis else _moderator_values(layout, name)
    return replace(options, by=by, at=at)


def means(
    posterior: "Posterior",
    along: str | None = None,
    by: str | Sequence[str] | None = None,
    prob: float = 0.95,
    *,
    at: Mapping[str, Any] | None = None,
    over: Any = None,
    weights: str | None = None,
    groups: str = POPULATION,
    data: bool = True,
    scale: Scale = None,
    ax: Axes | None = None,
) -> Axes:
    """The table of ``Posterior.means`` as a plot, over the data.

    A number on the axis gives curves with bands, and a category gives points with intervals. The data are as observed,
    with no adjustment for other covariates.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    along
        The number, category or grouping column on the horizontal axis. The default is the first in ``by``. An ordinal
        outcome, here or in ``by``, gives each category's probability in place of the mean score.
    by
        One or more columns, with a line for each value. A number takes its 10th, 50th and 90th percentiles, and each
        row has the colour of the nearest.
    prob
        The probability inside each equal-tailed interval.
    at, over, weights, groups
        As for ``Posterior.means``. ``at`` also chooses the values of ``along`` and ``by``.
    data
        Draw the fitted rows, which for counts are rates in bins. They are left out with ``over``.
    scale
        The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> rats = hm.datasets.rat_growth().assign(cage=lambda rows: rows["rat"] % 2)
    >>> growth = hm.multilevel(rats, "weight ~ C(cage) * day + (1 | rat)").exact()
    >>> ax = hm.plots.means(growth, "day", by="cage")
    """
    solution, layout, words = posterior.solution, posterior.solution.layout, Wording(posterior.solution, prob, scale)
    along, options = _options(layout, along, ScopeOptions(by, at, over, weights, groups))
    lines, scope = series(words, options, along, as_numbers=False)
    scale, has_data = scales.of_values(scale, solution.hierarchy, natural=True), data and over is None
    has_data &= layout.censored is None and scope.outcome is None
    is_curve = _is_number(layout, along) and len(scope.shown[along]) > 2

    ax, ends = canvas.axes(ax), []
    shifts = np.linspace(-1, 1, len(lines)) * min(0.1 * (len(lines) - 1), 0.35)
    places = _places(layout, scope, along) if has_data and not is_curve else np.empty(0)
    for i, (line, shift) in enumerate(zip(lines, shifts, strict=True)):
        if is_curve:
            _rows_along(ax, solution, along, line.rows if has_data else line.rows[:0], f"C{i}", scale)
            ends.append(draw_line(ax, layout, along, line, f"C{i}"))
            continue
        if has_data:
            _rows_in_categories(ax, solution, places, line.rows, shift, f"C{i}", scale)
        ends.append(_points(ax, line, shift, f"C{i}"))
    if not is_curve:
        canvas.label_columns(ax, scope.shown[along])
    canvas.effect_axis(ax, scale, "y")
    if len(lines) > 1:
        name_lines(ax, ends)

    quantity = words.mean_axis if scope.outcome is None else meaning.outcome(solution, scope)
    notes = [f"by {canvas.short(name)}" for name in scope.shown if name != along and name not in scope.held]
    notes += [f"{canvas.short(name)} = {canvas.short(as_text(scope.shown[name][0]))}" for name in scope.held]
    notes += {TYPICAL: ["a typical group"], NEW: ["a new group"]}.get(groups, [])
    notes += [f"{words.percent} {'bands' if is_curve else 'intervals'}"]
    if has_data and not (is_curve and observations.shows_rows(layout)):
        notes.append(observations.bin_words(layout) if is_curve else "× observed")
    return canvas.finish(ax, canvas.short(along, 90), canvas.short(quantity, 140), "; ".join(notes))


def _chosen_groups(posterior: "Posterior", effect: Effect, groups: Any) -> np.ndarray:
    if groups is not None:
        keys = list(groups) if pd.api.types.is_list_like(groups) else [groups]
        return decisions.locate(posterior.solution.layout, effect, keys) if keys else np.array([], int)
    if not posterior.solution.hierarchy.pooling.has_spread:
        return np.array([], int)
    return canvas.spread_out(posterior.groups(effect.name)["median"].to_numpy(), SOME_GROUPS)


def _group_curve(words: Wording, effect: Effect, level: int, along: str) -> Series:
    """Over the group's own range. It is drawn through its rows, so it has the effects of any groups that hold it."""
    layout, (codes, labels) = words.layout, words.layout.levels(effect.factor)
    rows, fitted = np.flatnonzero(codes == level), words.layout.values.codes
    holders = [name for name in layout.grouping_columns if determines(codes, fitted[name])]
    at = {along: grid(layout, along, rows)} | {
        name: layout.column_labels(name)[fitted[name][rows[:1]]] for name in holders
    }
    (line,), _ = series(words, ScopeOptions(at=at, groups=TYPICAL), along)
    return line._replace(label=str(labels[level]), rows=rows)


def curves(
    posterior: "Posterior",
    along: str | None = None,
    by: str | None = None,
    prob: float = 0.95,
    *,
    groups: Sequence[Any] | None = None,
    parameter: str | None = None,
    scale: Scale = None,
    ax: Axes | None = None,
) -> Axes:
    """A multilevel model's fitted curves over the data: a typical group's, with its band, and some groups' own.

    Each curve is averaged over the other covariates, but a group keeps any that is constant within it. Counts are shown
    as rates in bins.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    along
        A numeric covariate. The default is the first, preferring one with a slope for each group.
    by
        A category. Each level then has its own typical curve, and no groups are drawn unless they are named.
    prob
        The probability inside each equal-tailed interval.
    groups
        The labels of the groups to draw. The default is five across the range; give ``[]`` for none.
    parameter
        The factor, or term, to which the groups belong. The default is the factor with the most levels.
    scale
        The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> growth = hm.multilevel(hm.datasets.rat_growth(), "weight ~ day + (1 | rat)").exact()
    >>> ax = hm.plots.curves(growth, "day", groups=[1, 9])
    """
    solution, layout = posterior.solution, posterior.solution.layout
    if not isinstance(layout, FormulaLayout):
        raise ValueError("curves() is for multilevel models. For this one, see growth() or covariate().")
    words, along, effect = Wording(solution, prob, scale), numeric_axis(layout, along), layout.effect(parameter)
    if by is not None and not layout.covariates.get(by):
        categories = [name for name, levels in layout.covariates.items() if levels]
        raise DataError(f"by must be a category: {listing(categories)}, not {by!r}. For a number, use plots.means().")
    values = cells.usual_values(layout, along) if along in layout.values.codes else grid(layout, along)
    typical = series(words, ScopeOptions(by, {along: values}, groups=TYPICAL), along)[0]
    chosen = _chosen_groups(posterior, effect, [] if by is not None and groups is None else groups)
    own = [_group_curve(words, effect, level, along) for level in chosen]

    ends: list[End] = []
    ax, scale = canvas.axes(ax), scales.of_values(scale, solution.hierarchy, natural=True)
    for line in typical:
        colour = f"C{len(ends)}" if by else "black"
        _rows_along(ax, solution, along, line.rows, colour if by else GREY, scale)
        ends.append(draw_line(ax, layout, along, line if by else line._replace(label="typical"), colour))
    for line in own:
        colour = f"C{len(ends) - (by is None)}"
        if observations.shows_rows(layout):
            _rows_along(ax, solution, along, line.rows, colour, scale, crowd=100)
        ends.append(draw_line(ax, layout, along, line, colour, has_band=False))
    canvas.effect_axis(ax, scale, "y")
    name_lines(ax, ends)
    notes = [f"by {canvas.short(by)}" if by else "a typical group", f"{words.percent} band"]
    notes += [f"thin lines by {canvas.short(words.noun(effect))}"] if len(chosen) else []
    notes += [] if observations.shows_rows(layout) else [observations.bin_words(layout)]
    return canvas.finish(ax, canvas.short(along, 90), canvas.short(words.mean_axis, 140), "; ".join(notes))
