"""The funnel plot."""

import numbers
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hiermodels.data.layout import Effect
from hiermodels.plots import adjustment, canvas, funnel_limits, own_estimates
from hiermodels.plots.canvas import BLUE, GREY, ORANGE, PLAIN
from hiermodels.plots.own_estimates import Own
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

MOST_NAMED = 30
MANY = 200


def _view(sizes: np.ndarray, limits: np.ndarray, size: np.ndarray, observed: np.ndarray, flagged: Any) -> np.ndarray:
    """The vertical range. It holds every point and limit, unless tiny groups or heavy tails would squash the rest."""

    def span(smallest: float) -> np.ndarray:
        large = sizes >= min(smallest, sizes[-1])
        inner = np.concatenate([observed[size >= smallest], observed[flagged], *limits[1:3, large]])
        low, high, outer = np.nanmin(inner), np.nanmax(inner), limits[:, large]
        ends = np.array([min(low, outer.min()), max(high, outer.max())])
        return np.where(np.abs(ends - [low, high]) < high - low, ends, [low, high])

    ends, bulk = span(0), span(np.nanquantile(size[size > 0], 0.2, method="higher"))
    if np.ptp(ends) > 2 * np.ptp(bulk) > 0:
        # Among few groups each one matters, so the range takes in those that are near.
        near = observed[np.abs(observed - bulk.mean()) < np.ptp(bulk)] if len(size) <= MANY else bulk
        ends = np.array([near.min(initial=bulk[0]), near.max(initial=bulk[1])])
    return ends + np.array([-0.04, 0.04]) * np.ptp(ends)


def _centre(posterior: "Posterior", effect: Effect, own: Own) -> float:
    if effect.centre:
        return float(posterior.population()["median"][effect.centre])
    return 1.0 if own.is_ratio else 0.0


def _target(target: Any, centre: float, support: np.ndarray, scale: Scale) -> float | None:
    """On the fitted scale."""
    if target is None:
        return None
    if isinstance(target, str) and target in ("centre", "center"):
        return centre
    if isinstance(target, bool) or not isinstance(target, numbers.Real):
        raise ValueError(f"target must be a number or 'centre', not {target!r}.")
    value = scales.unshown(float(target), scale)
    if not support[0] < value < support[1]:
        low, high = scales.shown(support, scale)
        raise ValueError(f"target must lie between {low:g} and {high:g}, on the scale that is shown, not {target}.")
    return value


def _flagged(posterior: "Posterior", effect: Effect, own: Own, target: float | None) -> np.ndarray:
    """The groups to mark, most extreme first: outliers or, about a target, those past its 99.8% limits."""
    known = np.flatnonzero(np.isfinite(own.estimate) & (own.size > 0))
    if target is not None:
        limits = funnel_limits.of_groups(posterior.solution, effect, own, known, target)
        with np.errstate(all="ignore"):
            reach = np.where(own.estimate[known] > target, limits[-1], limits[0]) - target
            excess = np.nan_to_num((own.estimate[known] - target) / reach)
        return known[np.argsort(-excess)[: np.count_nonzero(excess > 1 + 1e-12)]]
    if not own_estimates.has_outliers(posterior.solution, effect):
        return np.array([], int)
    found = posterior.outliers(effect.name)
    flagged = np.argsort(found["p_value"].to_numpy())[: found["outlier"].sum()]
    return flagged[np.isin(flagged, known)]


def funnel(
    posterior: "Posterior",
    parameter: str | None = None,
    *,
    target: float | str | None = None,
    scale: Scale = None,
    ax: Axes | None = None,
) -> Axes:
    """Each group's own estimate against its size, with 95% and 99.8% limits.

    With covariates, estimates are moved to the mean covariates. In a multilevel model they come from the residuals
    about the rest of the model; for counts, the plot has observed over expected events, against those expected. Tiny
    groups may lie off the scale, and are drawn as triangles at its edge.

    An outlier is judged by the other groups alone, so among few groups it can lie inside limits that it has itself
    widened. About a target, a count is past a limit if its mid-p tail probability is smaller. In a multilevel binomial
    model a group's rows are taken to share its mean risk, which makes the limits slightly wide; the lines are drawn for
    the overall risk. A slope in a model of counts has no estimate of its own, so use ``effects`` for that.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    parameter
        For growth, "intercept" or "slope" (the default). For a multilevel model, a term such as "ses|school".
    target
        By default, the limits are those that the model gives a new group, and outliers, as in ``outliers()``, are
        named. Given a number on the scale that is shown, or "centre", the limits are fixed about it and allow for
        chance alone, exactly for counts. The groups past the 99.8% limits are then named.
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
    >>> ax = hm.plots.funnel(hm.examples.rat_tumors().exact(), target=15, scale=100)
    """
    solution, layout = posterior.solution, posterior.solution.layout
    if target is None or isinstance(target, str):
        solution.require_population("A funnel plot without a numeric target")
    effect, scale = canvas.chosen(posterior, parameter, scale)
    own, label = own_estimates.find(solution, effect), f"observed {canvas.effect_label(posterior, effect, scale)}"
    if own.is_ratio:
        label, scale = own_estimates.ratio_label(solution), None
    elif layout.covariates and effect.centre:
        own = own._replace(estimate=adjustment.moved(solution, effect, own.estimate))
        label = f"{label}, adjusted"
    centre = _centre(posterior, effect, own) if solution.hierarchy.pooling.has_centre else np.nan
    fixed = _target(target, centre, np.array([0, np.inf]) if own.is_ratio else effect.link.support, scale)
    observed, size = own.estimate, np.where(own.size > 0, own.size, np.nan)
    low, high = np.nanmin(size), np.nanmax(size)
    margin = 1.15 if high > 2 * low else 1.6
    sizes = np.geomspace(low / margin, high * margin, 40)
    if effect.link.support[1] == 1:
        sizes = np.unique([max(np.floor(sizes[0]), 1), *np.ceil(sizes)])
    limits, flagged = funnel_limits.limits(solution, effect, own, sizes, fixed), _flagged(posterior, effect, own, fixed)
    view = _view(sizes, limits, size, observed, flagged)
    limits, observed, view = (scales.shown(values, scale) for values in (limits, observed, view))

    ax = canvas.axes(ax)
    middle, legend = (centre, "centre") if fixed is None else (fixed, "target")
    ax.axhline(scales.shown(middle, scale), color=BLUE, linewidth=1, label=legend)
    ax.fill_between(sizes, limits[1], limits[2], color=BLUE, alpha=0.15, linewidth=0, label="95% limits")
    for side, text in ((0, "99.8% limits"), (3, None)):
        ax.plot(sizes, limits[side], color=BLUE, linewidth=0.9, linestyle="--", label=text)
    ax.plot(size, observed, "o", color=GREY, zorder=1.5, **canvas.dot_style(len(size)))
    beyond = {"v": observed < view[0], "^": observed > view[1]}
    for edge, (marker, off) in zip(view, beyond.items(), strict=True):
        if off.any():
            ax.plot(size[off], np.full(off.sum(), edge), marker, color=GREY, markersize=4, alpha=0.6, clip_on=False)
    if len(flagged):
        legend = "outlier given the rest" if fixed is None else "past the limits"
        ax.plot(size[flagged], observed[flagged], "o", color=ORANGE, markersize=5, label=legend)
    ax.set(xlim=(min(sizes[0], low / 1.15), sizes[-1]), ylim=view)
    canvas.log_axis(ax, "x")
    canvas.effect_axis(ax, scale, "y")
    _name_points(ax, size[flagged], observed[flagged], layout.labels(effect)[flagged])
    notes = [] if fixed is None else ["limits allow for chance alone"]
    if unplaced := np.count_nonzero(~np.isfinite(own.estimate)):
        notes.append(f"not drawn: {unplaced:,} with no estimate of their own")
    if count := sum(off.sum() for off in beyond.values()):
        notes.append(f"triangles: {count:,} off the scale")
    if (limits[0] < view[0]).all() or (limits[3] > view[1]).all():
        notes.append("99.8% limits off the scale")
    return canvas.finish(ax, canvas.short(own.size_label, 90), label, "; ".join(notes))


def _name_points(ax: Axes, x: np.ndarray, y: np.ndarray, labels: pd.Index) -> None:
    """The first points whose names would not overlap."""
    places = (ax.transData - ax.transAxes).transform(np.column_stack([x, y]))
    taken: list[tuple[float, float, float]] = []
    for i, ((across, up), text) in enumerate(zip(places, canvas.distinct_short(list(labels[:100])), strict=False)):
        width = 0.02 + 0.013 * len(text)
        for nudge, left in product((0, 1, -1), (False, True)):
            start, level = across - width * left, up + 0.045 * nudge
            clear = all(abs(level - row) > 0.04 or start > end or start + width < begin for begin, end, row in taken)
            if clear and 0 < start < 1 - width and 0 < level < 1 and len(taken) < MOST_NAMED:
                taken.append((start, start + width, level))
                where: dict[str, Any] = {"xytext": (-5 if left else 5, 11 * nudge), "ha": "right" if left else "left"}
                where |= {"textcoords": "offset points", "va": "center"}
                ax.annotate(text, (x[i], y[i]), color=ORANGE, fontsize="small", **where, **PLAIN)
                break
