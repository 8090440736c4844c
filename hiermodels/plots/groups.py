"""Plots of the groups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from hiermodels.data import dates
from hiermodels.errors import check_whole
from hiermodels.families.hierarchy import take
from hiermodels.plots import canvas
from hiermodels.plots.canvas import BLUE, GREEN, GREY, MOST_ROWS, ORANGE, PINK, PLAIN
from hiermodels.posterior import comparison, ladder, tables
from hiermodels.posterior import scale as scales
from hiermodels.posterior.base import Posterior
from hiermodels.posterior.scale import Scale

MOST_BARS = 3000
MOST_NAMED = 6


def _effect_axis(ax: Axes, scale: Scale, which: str = "x") -> None:
    if scale == "exp":
        for name in which:
            ax.set(**{f"{name}scale": "log"})
            axis = getattr(ax, f"{name}axis")
            axis.set_major_locator(
                ticker.LogLocator(subs=(1, 2, 5) if np.ptp(np.log10(axis.get_view_interval())) < 3 else (1,))
            )
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(ticker.NullFormatter())


def shrinkage(
    posterior: Posterior,
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    scale: Scale = None,
    ax: Axes | None = None,
) -> Axes:
    """Posterior means and intervals against each group's own estimate. With no pooling they would lie on the line."""
    name, ax = canvas.effect_name(posterior, parameter), canvas.axes(ax)
    table = posterior.groups(name, prob, scale=scale).dropna(subset="observed")
    table = table.drop_duplicates(["observed", "median"]) if len(table) > MOST_BARS else table
    bars = table.iloc[canvas.spread_out(table["observed"].to_numpy(), MOST_BARS)]
    ax.vlines(
        bars["observed"],
        bars["lower"],
        bars["upper"],
        color=BLUE,
        linewidth=0.9,
        alpha=np.clip(30 / len(bars), 0.04, 0.7),
    )
    centre = "mean" if table["mean"].notna().all() else "median"
    ax.plot(
        table["observed"],
        table[centre],
        "o",
        color=BLUE,
        label=f"posterior {centre}, {100 * prob:g}% interval",
        **canvas.dot_style(len(table)),
    )
    ends = [table["observed"].min(), table["observed"].max()]
    ax.plot(ends, ends, color=GREY, linewidth=1, linestyle="--", label="no shrinkage")
    _effect_axis(ax, scale, "xy")
    label = canvas.effect_label(posterior, name, scale)
    return canvas.finish(ax, f"observed {label}", f"estimated {label}")


def _extremes(order: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, str]:
    """The ends of an ordering, their rows with a gap between the ends, and a title that says so."""
    half = max(most // 2, 1)
    rows = np.arange(2 * half) + (np.arange(2 * half) >= half)
    return (
        np.concatenate([order[:half], order[-half:]]),
        rows,
        f"the {half} highest and {half} lowest of {len(order):,}",
    )


def forest(
    posterior: Posterior,
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    scale: Scale = None,
    most: int = MOST_ROWS,
    ax: Axes | None = None,
) -> Axes:
    """Each group's interval and own estimate, then the population's centre and a new group. Past ``most``, the extremes."""
    check_whole("most", most)
    name, hierarchy = canvas.effect_name(posterior, parameter), posterior.hierarchy
    table, title = posterior.groups(name, prob, scale=scale), ""
    rows = np.arange(len(table))
    if len(table) > most:
        chosen, rows, title = _extremes(np.argsort(-table["median"].to_numpy(), kind="stable"), most)
        table = table.iloc[chosen]
    ax = canvas.axes(ax, canvas.height_for(rows[-1] + 4))
    canvas.intervals(ax, rows, table, BLUE, f"median, {100 * prob:g}% interval")
    ax.plot(table["observed"], rows, "x", color=GREY, markersize=5, label="observed")
    positions, labels = list(rows), list(table.index)
    if posterior.model.pooling != "none":
        centre = posterior.population(prob, scale=scale).loc[[hierarchy.centres[hierarchy.effects.index(name)]]]
        ax.axvline(centre["median"].item(), color=ORANGE, linewidth=0.8, linestyle=":")
        canvas.intervals(ax, [rows[-1] + 1.5], centre, ORANGE, marker="D")
        canvas.intervals(ax, [rows[-1] + 2.5], posterior.new_group(prob, scale=scale).loc[[name]], GREEN, marker="s")
        positions, labels = [*positions, rows[-1] + 1.5, rows[-1] + 2.5], [*labels, "Population centre", "New group"]
    canvas.label_rows(ax, positions, labels)
    _effect_axis(ax, scale)
    return canvas.finish(ax, canvas.effect_label(posterior, name, scale), canvas.short(posterior.labels.name), title)


def _funnel_limits(posterior: Posterior, functional: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    hierarchy, probs = posterior.hierarchy, np.array([0.001, 0.025, 0.5, 0.975, 0.999])
    stats = take(tables.unseen(posterior, None, {}), np.zeros(len(sizes), int))
    rule = posterior.source.affordable(600)
    limits = ladder.on_rule(rule, hierarchy.own_estimate(rule.points, stats, functional, sizes), probs)
    return limits / sizes if hierarchy.counts else limits


def funnel(posterior: Posterior, parameter: str | None = None, *, scale: Scale = None, ax: Axes | None = None) -> Axes:
    """Each group's own estimate against its size, with the 95% and 99.8% limits that the model predicts for a new group.

    Outliers, as in ``outliers()``, are named. With covariates, estimates are moved to the mean covariates.
    """
    name, hierarchy, ax = canvas.effect_name(posterior, parameter), posterior.hierarchy, canvas.axes(ax)
    scales.check(scale, hierarchy)
    functional = hierarchy.functional(name)
    observed, size = hierarchy.observed(functional)
    label = f"observed {canvas.effect_label(posterior, name, scale)}"
    low, high = np.nanmin(size), np.nanmax(size)
    sizes = np.geomspace(low / 1.2, high * 1.2, 60)
    sizes = np.unique(np.ceil(sizes)) if hierarchy.effect_type.unlink(np.array(np.inf)) == 1 else sizes
    limits = scales.shown(_funnel_limits(posterior, functional, sizes), scale)
    if hierarchy.design.terms:
        points = {
            key: x.mean(axis=0, keepdims=True)
            for key, x in posterior.source.draw(1000, posterior.rng("funnel")).items()
        }
        own, mean = (
            hierarchy.effect_type.unlink(hierarchy.centre(points, {"design": design}, functional)[0])
            for design in (hierarchy.stats["design"], hierarchy.design.row({}))
        )
        observed, label = observed * mean / own if hierarchy.counts else observed + mean - own, f"{label}, adjusted"
    observed = scales.shown(observed, scale)
    ax.fill_between(sizes, limits[1], limits[3], color=BLUE, alpha=0.15, linewidth=0, label="95% limits")
    ax.plot(sizes, limits[2], color=BLUE, linewidth=1)
    ax.plot(size, observed, "o", color=GREY, **canvas.dot_style(len(size)))
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(ticker.LogFormatter() if high > 1e6 or low < 1e-4 else "{x:,g}")
    ax.xaxis.set_minor_formatter("{x:,.3g}" if high < 6 * low else ticker.NullFormatter())
    _effect_axis(ax, scale, "y")
    view = ax.get_ylim()
    for side, legend in ((0, "99.8% limits"), (4, None)):
        ax.plot(sizes, limits[side], color=BLUE, linewidth=0.8, linestyle="--", label=legend)
    ax.set_ylim(view)
    if not posterior.is_fixed:
        found = posterior.outliers(name)
        flagged = np.argsort(found["p_value"].to_numpy())[: found["outlier"].sum()]
        if len(flagged):
            ax.plot(size[flagged], observed[flagged], "o", color=ORANGE, markersize=5, label="outlier")
        _name_points(ax, size[flagged], observed[flagged], posterior.labels[flagged])
    return canvas.finish(ax, canvas.short(hierarchy.size_label, 60), label)


def _name_points(ax: Axes, x: np.ndarray, y: np.ndarray, labels: pd.Index) -> None:
    """The first few points whose names would not overlap."""
    places = (ax.transData - ax.transAxes).transform(np.column_stack([x, y]))
    taken: list[np.ndarray] = []
    for i, place in enumerate(places):
        if len(taken) < MOST_NAMED and all((np.abs(place - other) > (0.5, 0.045)).any() for other in taken):
            taken.append(place)
            side: dict[str, Any] = {"xytext": (-5, 0), "ha": "right"} if place[0] > 0.6 else {"xytext": (5, 0)}
            ax.annotate(
                canvas.short(labels[i]),
                (x[i], y[i]),
                textcoords="offset points",
                va="center",
                fontsize="small",
                color=ORANGE,
                **side,
                **PLAIN,
            )


def ranks(
    posterior: Posterior,
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    adjusted: bool = False,
    most: int = MOST_ROWS,
    ax: Axes | None = None,
) -> Axes:
    """Each group's rank with its interval. Past ``most`` groups, the extremes."""
    check_whole("most", most)
    name = canvas.effect_name(posterior, parameter)
    table, title = posterior.ranks(name, prob, adjusted=adjusted), ""
    order, rows = np.lexsort((table["upper"], table["median"])), np.arange(len(table))
    if len(table) > most:
        order, rows, title = _extremes(order, most)
    ax = canvas.axes(ax, canvas.height_for(rows[-1] + 1))
    canvas.intervals(ax, rows, table.iloc[order], BLUE, f"median, {100 * prob:g}% interval")
    canvas.label_rows(ax, rows, list(table.index[order]))
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, nbins=6))
    label = f"rank of {canvas.effect_label(posterior, name, None)} (1 is highest)"
    return canvas.finish(ax, label, canvas.short(posterior.labels.name), title)


def growth(
    posterior: Posterior, groups: Sequence[Any] | None = None, prob: float = 0.95, *, ax: Axes | None = None
) -> Axes:
    """Lines with bands for some ``groups`` (by default five, from highest to lowest), and the band for a new group."""
    hierarchy, data = posterior.hierarchy, posterior.model.dataset
    if "time" not in data.values:
        raise ValueError("Growth curves need a linear_growth model. For the others, see forest().")
    time, value, probs, ax = data.values["time"], data.values["value"], ladder.interval(prob), canvas.axes(ax)
    chosen = canvas.spread_out(data.sum(value) / data.rows_in_group, 5) if groups is None else posterior.locate(groups)
    grid = np.linspace(time.min(), time.max(), 25)
    functional = hierarchy.future_functional({"future": hierarchy.future({"time": grid}, len(grid))})
    shown = dates.as_dates if data.dated else np.asarray

    def curve(stats: Any) -> np.ndarray:
        return tables.effect_summary(posterior, take(stats, np.zeros(len(grid), int)), functional, probs)

    if posterior.model.pooling == "partial":
        band = curve(tables.unseen(posterior, None, {}))
        ax.fill_between(
            shown(grid), band[0], band[2], color=GREY, alpha=0.15, linewidth=0, label=f"new group, {100 * prob:g}% band"
        )
    some = slice(None, None, max(1, len(time) // 3000))
    ax.plot(shown(time[some]), value[some], "o", color=GREY, markersize=1.5, alpha=0.4, rasterized=len(time) > 2000)
    colours, ends = [f"C{i}" for i in range(len(chosen))], []
    for group, colour in zip(chosen, colours, strict=True):
        band, rows = curve(take(hierarchy.stats, [group])), data.codes == group
        ax.fill_between(shown(grid), band[0], band[2], color=colour, alpha=0.25, linewidth=0)
        ax.plot(shown(grid), band[1], color=colour, linewidth=1.2)
        ax.plot(shown(time[rows]), value[rows], "o", color=colour, markersize=3.5)
        ends.append(band[1, -1])
    if data.dated:
        ax.tick_params(axis="x", labelrotation=30)
    canvas.label_ends(ax, shown(grid)[-1], ends, list(posterior.labels[chosen]), colours)
    return canvas.finish(ax, canvas.short(data.names["time"], 60), canvas.short(data.names["value"], 50))


def pooling(
    posterior: comparison.Candidate,
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    scale: Scale = None,
    most: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """Intervals under no, partial and complete pooling and empirical Bayes, for up to ``most`` groups across the range."""
    check_whole("most", most)
    models = comparison.poolings(posterior)
    partial = comparison.solved(models["partial"])
    name = canvas.effect_name(partial, parameter)
    chosen = canvas.spread_out(partial.groups(name)["median"].to_numpy(), most)
    methods = {
        "no pooling": (lambda: comparison.solved(models["none"]), GREY, "o"),
        "partial": (lambda: partial, BLUE, "s"),
        "empirical Bayes": (partial.model.empirical_bayes, PINK, "^"),
        "complete": (lambda: comparison.solved(models["complete"]), ORANGE, "D"),
    }
    ax, rows = canvas.axes(ax, canvas.height_for(2.2 * len(chosen))), np.arange(len(chosen))
    notes = [f"{len(chosen)} of {len(partial.labels):,} groups"] * (len(chosen) < len(partial.labels))
    for step, (label, (solve, colour, marker)) in enumerate(methods.items()):
        try:
            table = solve().groups(name, prob, scale=scale).iloc[chosen]
        except ValueError:
            notes.append(f"{label} is undefined for these data")
            continue
        canvas.intervals(ax, rows + 0.19 * (step - 1.5), table, colour, label, marker)
    canvas.label_rows(ax, rows, list(partial.labels[chosen]))
    _effect_axis(ax, scale)
    return canvas.finish(
        ax, canvas.effect_label(partial, name, scale), canvas.short(partial.labels.name), "; ".join(notes)
    )
