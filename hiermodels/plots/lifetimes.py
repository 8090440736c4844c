"""Survival curves, over those of Kaplan and Meier."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from hiermodels.data.layout import Layout
from hiermodels.data.scope import NEW, POPULATION, TYPICAL, ScopeOptions
from hiermodels.plots import adjusted_means, canvas
from hiermodels.questions.survival import require_times
from hiermodels.questions.wording import Wording

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

TIMES, MOST_STEPS = 25, 500


def kaplan_meier(layout: Layout, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The times, and the share that lasts beyond each. Rows must not be censored on the left."""
    from scipy import stats

    censored = np.zeros(len(rows), bool) if layout.censored is None else layout.censored[rows] != 0
    curve = stats.ecdf(stats.CensoredData.right_censored(layout.outcome[rows], censored)).sf
    some = np.unique(np.linspace(0, len(curve.quantiles) - 1, MOST_STEPS).astype(int))
    return curve.quantiles[some], curve.probabilities[some]


def survival(
    posterior: "Posterior",
    by: str | Sequence[str] | None = None,
    prob: float = 0.95,
    *,
    times: Any = None,
    at: Mapping[str, Any] | None = None,
    groups: str = POPULATION,
    data: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The table of ``Posterior.survival`` as curves with bands, over the Kaplan-Meier curves of the data.

    Parameters
    ----------
    posterior
        A fit or an exact posterior of a multilevel model of times or other measurements.
    by
        One or more columns, with a curve for each value.
    prob
        The probability inside each equal-tailed interval.
    times
        Where the curves are evaluated. The default spans the data.
    at, groups
        As for ``Posterior.means``.
    data
        Draw the data's own curves, which are not adjusted for other covariates. With left censoring there are none.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> lives = {"hours": [31, 47, 55, 62, 70, 84, 90, 118], "lot": list("aaabbbcc")}
    >>> ax = hm.plots.survival(hm.multilevel(lives, "hours ~ 1 + (1 | lot)", family="lognormal").exact())
    """
    require_times(posterior.solution)
    words, layout = Wording(posterior.solution, prob), posterior.solution.layout
    low, name = 0 if layout.outcome.min() >= 0 else layout.outcome.min(), layout.outcome_name
    if times is None:
        # Closer together at the start, where a curve bends most.
        times = low + (layout.outcome.max() - low) * np.linspace(0, 1, TIMES) ** 1.5
    options = adjusted_means.with_values(layout, ScopeOptions(by, at, groups=groups), has_axis=False)
    lines, scope = adjusted_means.series(words, options.setting(name, times), name)

    ax, has_data = canvas.axes(ax), data and (layout.censored is None or (layout.censored >= 0).all())
    for i, line in enumerate(lines):
        if has_data and len(line.rows):
            ax.step(*kaplan_meier(layout, line.rows), where="post", color=f"C{i}", linewidth=0.8)
    ends = [adjusted_means.draw_line(ax, layout, name, line, f"C{i}") for i, line in enumerate(lines)]
    ax.set_ylim(0, 1.02)
    if len(lines) > 1:
        adjusted_means.name_lines(ax, ends)
    notes = [f"by {canvas.short(own)}" for own in scope.shown if own not in (name, *scope.held)]
    notes += [*{TYPICAL: ["a typical group"], NEW: ["a new group"]}.get(groups, []), f"{words.percent} bands"]
    notes += ["steps are Kaplan-Meier"] * bool(has_data)
    up = "probability of lasting longer" if layout.is_time else "probability of a higher value"
    return canvas.finish(ax, canvas.short(name, 90), up, "; ".join(notes))
