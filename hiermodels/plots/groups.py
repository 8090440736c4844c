"""Plots of the groups."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from hiermodels.errors import DataError, ImproperPosteriorError, check_whole
from hiermodels.inference import ladder
from hiermodels.plots import canvas, own_estimates
from hiermodels.plots.canvas import BLUE, GREEN, GREY, MOST_ROWS, ORANGE, PINK
from hiermodels.questions import comparison, drawing, means, standing, tables
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale
from hiermodels.questions.wording import Wording

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

MOST_BARS = 3000
NAMED_AT_EACH_END = 3


def shrinkage(
    posterior: "Posterior",
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    scale: Scale = None,
    ax: Axes | None = None,
) -> Axes:
    """Posterior means and intervals against each group's own estimate. With no pooling they would lie on the line.

    In a multilevel model, a group's own estimate comes from its residuals about the rest of the model. For counts it is
    observed over expected events, beside the ratio of ``standardized()``.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    parameter
        For growth, "intercept" or "slope" (the default). For a multilevel model, a term such as "ses|school".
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
    >>> ax = hm.plots.shrinkage(hm.examples.rat_tumors().exact())
    """
    effect, scale = canvas.chosen(posterior, parameter, scale)
    own = own_estimates.find(posterior.solution, effect)
    if own.is_ratio:
        found, scale = standing.standing(Wording(posterior.solution, prob), effect), None
        table, label = found.table.assign(mean=np.nan), found.name
    else:
        table, label = posterior.groups(effect.name, prob, scale=scale), canvas.effect_label(posterior, effect, scale)
    table = table.assign(observed=scales.shown(own.estimate, scale)).dropna(subset="observed")
    ax = canvas.axes(ax)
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
    canvas.effect_axis(ax, scale, "y")
    view = ax.get_ylim()
    # Among many groups, the tiniest have wild estimates, and a line drawn out to them would squash the rest.
    ax.plot(ends, ends, color=GREY, linewidth=1, linestyle="--", label="no shrinkage")
    if len(table) >= 200:
        ax.set_ylim(view)
    canvas.effect_axis(ax, scale, "xy")
    observed = own_estimates.ratio_label(posterior.solution) if own.is_ratio else f"observed {label}"
    return canvas.finish(ax, observed, f"posterior {label}")


def effects(
    posterior: "Posterior",
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    scale: Scale = None,
    ax: Axes | None = None,
) -> Axes:
    """Every group of one term in order, with its interval, coloured if it clearly differs from a typical group.

    In a multilevel model of counts, it shows standardised ratios for an intercept, and odds or rate ratios for a slope.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    parameter
        For growth, "intercept" or "slope" (the default). For a multilevel model, a term such as "ses|school".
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
    >>> growth = hm.multilevel(hm.datasets.rat_growth(), "weight ~ day + (1 | rat)").exact()
    >>> ax = hm.plots.effects(growth, "1|rat")
    """
    posterior.solution.require_spread("A plot of the effects")
    words = Wording(posterior.solution, prob, scale)
    effect, scale = canvas.chosen(posterior, parameter, scale)
    found = standing.standing(words, effect)
    table = found.table.dropna(subset="median").sort_values("median", kind="stable")
    count, ax = len(table), canvas.axes(ax)
    table = table.assign(place=np.arange(1, count + 1))
    table = table.iloc[canvas.spread_out(table["place"].to_numpy(), MOST_BARS)[::-1]]
    sides = {"clearly lower": table["verdict"] == standing.LOWER, "clearly higher": table["verdict"] == standing.HIGHER}
    sides = {"the rest": ~(sides["clearly lower"] | sides["clearly higher"])} | sides
    for (label, chosen), colour in zip(sides.items(), (GREY, BLUE, ORANGE), strict=True):
        if len(part := table[chosen]):
            alpha = np.clip(100 / len(table), 0.15, 0.8)
            ax.vlines(part["place"], part["lower"], part["upper"], color=colour, linewidth=1, alpha=alpha)
            ax.plot(part["place"], part["median"], "o", color=colour, label=label, markersize=4 if count < 80 else 2)
    if is_deviation := effect.name in words.deviations:
        ax.axhline(1 if words.ratio else 0, color=GREY, linewidth=0.8, zorder=0)
    if count <= MOST_ROWS:
        names = canvas.distinct_short(list(table.index), 16)
        ax.set_xticks(table["place"], names, rotation=90, fontsize="small", **canvas.PLAIN)
    else:
        _name_ends(ax, table.sort_values("place").index)
    canvas.effect_axis(ax, words.step_scale if is_deviation else scale, "y")
    title = f"medians and {words.percent} intervals" + (
        f", for {len(table):,} of {count:,}" if len(table) < count else ""
    )
    return canvas.finish(ax, f"{canvas.short(table.index.name)}, in order", canvas.short(found.heading, 140), title)


def _name_ends(ax: Axes, ascending: pd.Index) -> None:
    """In the two corners that a rising run of intervals leaves empty."""
    ends = {
        "Highest": (ascending[::-1], 0.02, 0.98, "left", "top"),
        "Lowest": (ascending, 0.98, 0.02, "right", "bottom"),
    }
    for side, (labels, x, y, across, up) in ends.items():
        text = f"{side}: {', '.join(canvas.distinct_short(list(labels[:NAMED_AT_EACH_END]), 16))}"
        ax.text(x, y, text, transform=ax.transAxes, ha=across, va=up, fontsize="small", **canvas.PLAIN)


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
    posterior: "Posterior",
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    scale: Scale = None,
    most: int = MOST_ROWS,
    ax: Axes | None = None,
) -> Axes:
    """Each group's interval and own estimate, then the population's centre and a new group.

    With covariates, the last two rows are averaged over them. For a review's forest plot, see ``meta_forest``.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    parameter
        For growth, "intercept" or "slope" (the default). For a multilevel model, a term such as "ses|school".
    prob
        The probability inside each equal-tailed interval.
    scale
        The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.
    most
        Past this many groups, only the highest and lowest are shown.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = hm.plots.forest(hm.examples.eight_schools().exact())
    """
    check_whole("most", most)
    effect, scale = canvas.chosen(posterior, parameter, scale)
    name, table, title = effect.name, posterior.groups(effect.name, prob, scale=scale), ""
    rows = np.arange(len(table))
    if len(table) > most:
        chosen, rows, title = _extremes(tables.descending(table), most)
        table = table.iloc[chosen]
    ax = canvas.axes(ax, canvas.height_for(rows[-1] + 4))
    canvas.intervals(ax, rows, table, BLUE, f"median, {100 * prob:g}% interval")
    if "observed" in table:
        ax.plot(table["observed"], rows, "x", color=GREY, markersize=5, label="observed")
    positions, labels = list(rows), list(table.index)
    if effect.centre and posterior.solution.hierarchy.pooling.has_centre:
        typical = means.typical(posterior.solution, effect)
        centre = scales.shown(drawing.summarise(posterior.solution, typical, ladder.interval(prob))[:3], scale)
        # Under a spike, the centre is that of the groups with an effect, and no mark for the rest.
        has_spike = posterior.solution.hierarchy.null is not None
        if not has_spike:
            ax.axvline(centre[1, 0], color=ORANGE, linewidth=0.8, linestyle=":")
        canvas.intervals(ax, [rows[-1] + 1.5], centre, ORANGE, marker="D")
        canvas.intervals(ax, [rows[-1] + 2.5], posterior.new_group(prob, scale=scale).loc[[name]], GREEN, marker="s")
        positions += [rows[-1] + 1.5, rows[-1] + 2.5]
        labels += ["Centre, if any effect" if has_spike else "Population centre", "New group"]
    if scale == "exp" or effect.centre is None:
        ax.axvline(1 if scale == "exp" else 0, color=GREY, linewidth=0.8, zorder=0)
    canvas.label_rows(ax, positions, labels)
    canvas.effect_axis(ax, scale)
    return canvas.finish(ax, canvas.effect_label(posterior, effect, scale), canvas.short(table.index.name), title)


def ranks(
    posterior: "Posterior",
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    adjusted: bool = False,
    most: int = MOST_ROWS,
    ax: Axes | None = None,
) -> Axes:
    """Each group's rank with its interval.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    parameter
        For growth, "intercept" or "slope" (the default). For a multilevel model, a term such as "ses|school".
    prob
        The probability inside each equal-tailed interval.
    adjusted
        Rank each group's distance from its own expected value given its covariates.
    most
        Past this many groups, only the highest and lowest are shown.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = hm.plots.ranks(hm.examples.pumps().exact())
    """
    check_whole("most", most)
    effect = canvas.chosen(posterior, parameter)[0]
    table, title = posterior.ranks(effect.name, prob, adjusted=adjusted).dropna(), ""
    order, rows = np.lexsort((table["upper"], table["median"])), np.arange(len(table))
    if len(table) > most:
        order, rows, title = _extremes(order, most)
    ax = canvas.axes(ax, canvas.height_for(rows[-1] + 1))
    canvas.intervals(ax, rows, table.iloc[order], BLUE, f"median, {100 * prob:g}% interval")
    canvas.label_rows(ax, rows, list(table.index[order]))
    ticks = np.array(ticker.MaxNLocator(integer=True, nbins=8, steps=[1, 2, 5, 10]).tick_values(1, len(table)))
    ax.set_xticks([1, *ticks[(ticks > 1) & (ticks <= len(table))]])
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set_xlim(1 - 0.03 * len(table), 1.03 * len(table))
    label = f"{'adjusted ' if adjusted else ''}rank of {canvas.effect_label(posterior, effect, None)} (1 is highest)"
    return canvas.finish(ax, label, canvas.short(table.index.name), title)


def pooling(
    posterior: "comparison.Candidate",
    parameter: str | None = None,
    prob: float = 0.95,
    *,
    scale: Scale = None,
    most: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """Intervals under the three poolings and empirical Bayes.

    Parameters
    ----------
    posterior
        A model, a fit or an exact posterior.
    parameter
        For growth, "intercept" or "slope" (the default). For a multilevel model, a term such as "ses|school".
    prob
        The probability inside each equal-tailed interval.
    scale
        The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.
    most
        Past this many groups, some from across the range are shown.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = hm.plots.pooling(hm.examples.eight_schools())
    """
    check_whole("most", most)
    model: Any = getattr(posterior, "model", posterior)
    if "none" not in model.hierarchy.poolings:
        raise ValueError("This model has no pooling='none' to compare with. For its pooling, see shrinkage().")
    models = comparison.poolings(posterior)
    partial = comparison.solved(models["partial"])
    if partial.is_fixed:
        partial = comparison.solved(partial.model)
    effect, scale = canvas.chosen(partial, parameter, scale)
    name = effect.name
    chosen = canvas.spread_out(partial.groups(name)["median"].to_numpy(), most)
    methods = {
        "no pooling": (lambda: comparison.solved(models["none"]), GREY, "o"),
        "partial": (lambda: partial, BLUE, "s"),
        "empirical Bayes": (partial.model.empirical_bayes, PINK, "^"),
        "complete": (lambda: comparison.solved(models["complete"]), ORANGE, "D"),
    }
    ax, rows = canvas.axes(ax, canvas.height_for(2.2 * len(chosen))), np.arange(len(chosen))
    notes = [f"{len(chosen)} of {len(partial.labels):,} groups"] if len(chosen) < len(partial.labels) else []
    for step, (label, (solve, colour, marker)) in enumerate(methods.items()):
        try:
            table = solve().groups(name, prob, scale=scale).iloc[chosen]
        except (DataError, ImproperPosteriorError):
            notes.append(f"{label} is undefined for these data")
            continue
        canvas.intervals(ax, rows + 0.19 * (step - 1.5), table, colour, label, marker)
    canvas.label_rows(ax, rows, list(partial.labels[chosen]))
    canvas.effect_axis(ax, scale)
    return canvas.finish(
        ax, canvas.effect_label(partial, effect, scale), canvas.short(partial.labels.name), "; ".join(notes)
    )
