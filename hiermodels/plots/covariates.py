"""Plots along an axis of the data: time, or a covariate."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import dates as date_axes
from matplotlib.axes import Axes

from hiermodels.data.layout import Effect
from hiermodels.data.one_level import OneLevel
from hiermodels.data.query import GROUP
from hiermodels.data.scope import NEW, TYPICAL, ScopeOptions
from hiermodels.errors import DataError, did_you_mean, listing
from hiermodels.inference import ladder
from hiermodels.plots import adjustment, canvas
from hiermodels.plots.canvas import BLUE, GREEN, GREY, ORANGE
from hiermodels.questions import decisions, drawing
from hiermodels.questions import scale as scales
from hiermodels.questions.averages import average
from hiermodels.questions.means import scope_of
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

STEPS = 25
MOST_ROWS = 3000


def _one_level(posterior: "Posterior") -> OneLevel:
    if not isinstance(layout := posterior.solution.layout, OneLevel):
        raise ValueError(
            "This plot is for models with one factor and group covariates. For a multilevel one, use curves()."
        )
    return layout


def _covariate_name(layout: OneLevel, name: str | None) -> str:
    if not layout.covariates:
        raise DataError("This model has no covariates. Give the builder covariates=[...].")
    name = next(iter(layout.covariates)) if name is None else name
    if name not in layout.covariates:
        known = list(layout.covariates)
        raise DataError(f"The model has no covariate {name!r}.{did_you_mean(name, known)} It has {listing(known)}.")
    return name


def _bands(solution: Solution, options: ScopeOptions, probs: np.ndarray, effect: Effect | None = None) -> np.ndarray:
    """The limits and median of the mean outcome in each cell or, for lines, of the mean of one ``effect``."""
    term = solution.layout.term_of(effect) if effect else None
    return drawing.summarise(solution, average(solution, scope_of(solution, options, "This plot"), term), probs)[:3]


def growth(
    posterior: "Posterior",
    groups: Sequence[Any] | None = None,
    prob: float = 0.95,
    *,
    covariate: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Lines with bands for some groups, and the band for a new group.

    Parameters
    ----------
    posterior
        A fit or an exact posterior from ``linear_growth``.
    groups
        The labels of the groups to draw. The default is five, from highest to lowest.
    prob
        The probability inside each equal-tailed interval.
    covariate
        A category, such as a treatment arm. The lines are then the population's centre at each level.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = hm.plots.growth(hm.examples.rat_growth().exact(), groups=[1, 9])
    """
    solution, layout, probs = posterior.solution, _one_level(posterior), ladder.interval(prob)
    if layout.origin is None:
        raise ValueError("Growth curves need a linear_growth model. For the others, see forest().")
    data = layout.data
    time, value = data.values["time"], data.values["value"]
    grid, shown = np.linspace(time.min(), time.max(), STEPS), partial(layout.shown, str(layout.time))

    def lines(at: dict[str, Any], groups: str = TYPICAL) -> np.ndarray:
        options = ScopeOptions(at=at | {str(layout.time): shown(grid)}, groups=groups)
        return _bands(solution, options, probs).reshape(3, -1, STEPS).swapaxes(0, 1)

    if covariate is None:
        keys = [groups] if isinstance(groups, str | int) else groups
        if keys is None:
            chosen = canvas.spread_out(posterior.groups("intercept")["median"].to_numpy(), 5)
        else:
            chosen = decisions.locate(layout, layout.effect(), list(keys))
        labels, members = list(posterior.labels[chosen]), [data.codes == group for group in chosen]
        title = data.group_name
        bands = [lines({layout.levels(GROUP).labels.name: [label]})[0] for label in labels]
    else:
        levels = layout.covariates[_covariate_name(layout, covariate)]
        if levels is None or groups is not None:
            raise ValueError("Give groups or a categorical covariate. For a numeric one, see covariate().")
        labels, members = levels, [data.covariates[covariate][data.codes] == level for level in levels]
        bands, title = list(lines({covariate: levels})), covariate

    ax = canvas.axes(ax)
    if solution.hierarchy.pooling.has_spread and covariate is None:
        (new,) = lines({}, NEW)
        legend = f"new group, {100 * prob:g}% band"
        ax.fill_between(shown(grid), new[0], new[2], color=GREY, alpha=0.15, linewidth=0, label=legend)
    some = np.sort(posterior.solution.rng("growth plot").permutation(len(time))[:MOST_ROWS])
    ax.plot(shown(time[some]), value[some], "o", color=GREY, markersize=1.5, alpha=0.4, rasterized=len(time) > 2000)
    colours = [f"C{i}" for i in range(len(bands))]
    for band, rows, colour in zip(bands, members, colours, strict=True):
        rows = np.flatnonzero(rows) if covariate is None else some[rows[some]]
        ax.fill_between(shown(grid), band[0], band[2], color=colour, alpha=0.25, linewidth=0)
        ax.plot(shown(grid), band[1], color=colour, linewidth=1.2)
        ax.plot(shown(time[rows]), value[rows], "o", color=colour, markersize=3.5 if len(rows) < 40 else 1.5)
    if data.dated:
        ax.xaxis.set_major_formatter(date_axes.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if labels:
        canvas.label_ends(ax, shown(grid)[-1], [band[1, -1] for band in bands], labels, colours)
    title = f"lines by {canvas.short(title)}, with {100 * prob:g}% bands"
    return canvas.finish(ax, canvas.short(data.names["time"], 90), canvas.short(data.names["value"], 90), title)


def covariate(
    posterior: "Posterior",
    name: str | None = None,
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    scale: Scale = None,
    ax: Axes | None = None,
) -> Axes:
    """The population's centre and a new group against a covariate, over the groups' estimates.

    Larger points are more precise. Any other covariates are averaged over, and the points are moved to match.

    Parameters
    ----------
    posterior
        A fit or an exact posterior of a one-level model with covariates.
    name
        The covariate. The default is the first.
    parameter
        For growth, "intercept" or "slope" (the default).
    prob
        The probability inside each equal-tailed interval.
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
    >>> trials = {"effect": [1, 3, 2, 6, 5, 9], "se": [1] * 6, "dose": [10, 20, 30, 40, 50, 60]}
    >>> posterior = hm.normal_normal(trials, estimate="effect", se="se", covariates=["dose"]).exact()
    >>> ax = hm.plots.covariate(posterior, "dose")
    """
    solution, layout, probs = posterior.solution, _one_level(posterior), ladder.interval(prob)
    name, (effect, scale) = _covariate_name(layout, name), canvas.chosen(posterior, parameter, scale)
    own, levels = layout.data.covariates[name], layout.covariates[name]
    values: Any = levels or np.linspace(own.min(), own.max(), STEPS)
    centre, new = (
        _bands(solution, ScopeOptions(at={name: values}, groups=kind), probs, effect) for kind in (TYPICAL, NEW)
    )
    target = centre[1, pd.Index(levels).get_indexer(own)] if levels else np.interp(own, values, centre[1])
    observed, size = layout.observed(effect)
    observed = adjustment.moved(solution, effect, observed, target) if len(layout.covariates) > 1 else observed
    centre, new, observed = (scales.shown(x, scale) for x in (centre, new, observed))
    size = np.nan_to_num(size)
    many, spread = len(own) >= 200, solution.hierarchy.pooling.has_spread
    area = (3 + 20 * size / (size.max() or 1)) * (1 if many else 5)
    dots: dict[str, Any] = {"s": area, "color": GREY, "alpha": 0.3 if many else 0.6, "linewidths": 0}
    dots |= {"rasterized": len(own) > 2000, "label": "observed"}
    label = canvas.effect_label(posterior, effect, scale) + (", adjusted" if len(layout.covariates) > 1 else "")
    legend = f"centre, {100 * prob:g}% interval"
    if levels:
        ax, rows = canvas.axes(ax, canvas.height_for(min(3 * len(levels), 50))), np.arange(len(levels))
        jitter = posterior.solution.rng("covariate plot").uniform(-0.35, -0.1, len(own))
        ax.scatter(observed, pd.Index(levels).get_indexer(own) + jitter, **dots)
        canvas.intervals(ax, rows + 0.05, centre, ORANGE, legend, "D")
        if spread:
            canvas.intervals(ax, rows + 0.25, new, GREEN, "new group", "s")
        canvas.label_rows(ax, rows, levels)
        canvas.effect_axis(ax, scale)
        return canvas.finish(ax, label, canvas.short(name, 60))
    ax = canvas.axes(ax)
    ax.scatter(own, observed, **dots)
    ax.plot(values, centre[1], color=BLUE, label=legend)
    ax.fill_between(values, centre[0], centre[2], color=BLUE, alpha=0.2, linewidth=0)
    for side, text in ((0, "new group"), (2, None)) if spread else ():
        ax.plot(values, new[side], color=GREEN, linewidth=1, linestyle="--", label=text)
    canvas.effect_axis(ax, scale, "y")
    return canvas.finish(ax, canvas.short(name, 90), label)
