"""The contour-enhanced funnel plot of a review (Peters et al., 2008)."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from hiermodels.evidence import each_study
from hiermodels.plots import canvas, meta_rows
from hiermodels.plots.canvas import BLUE
from hiermodels.questions import meta
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

CONTOURS = ((0.1, 0.05, "#c4c4c4"), (0.05, 0.01, "#e4e4e4"))


def meta_funnel(
    posterior: "Posterior", *, scale: Scale = None, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Each study's estimate against its standard error, over the bands in which it would be significant.

    Studies that are missing from the middle, where results are not significant, suggest publication bias. Two-arm
    studies are placed as in ``small_study_effects()``, so those with one empty cell appear too.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    scale
        The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.
    label
        The label of the estimates' axis.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = hm.plots.meta_funnel(hm.examples.eight_schools().exact())
    """
    solution = posterior.solution
    meta.require(solution, "A funnel of standard errors")
    review = posterior.meta_analysis(scale=scale)
    estimate, se = each_study.funnel_estimates(solution)
    if not (known := np.isfinite(se)).any():
        raise ValueError("No study has any events, so none has a standard error.")
    estimate, se, ax = estimate[known], se[known], canvas.axes(ax)
    pooled, errors = review.findings.table["median"][meta.POOLED], np.linspace(0, 1.08 * se.max(), 60)
    centre = scales.unshown(pooled, scale)
    ends = [estimate, centre + 1.96 * errors, centre - 1.96 * errors]
    for larger, smaller, colour in () if scales.null(scale) is None else CONTOURS:
        for side in (-1, 1):
            inner, outer = (-side * special.ndtri(p / 2) * errors for p in (larger, smaller))
            name = f"{smaller:g} < p < {larger:g}" if side > 0 else None
            ax.fill_betweenx(errors, *scales.shown(np.array([inner, outer]), scale), color=colour, lw=0, label=name)
            ends.append(outer)
    ax.axvline(pooled, color=BLUE, linewidth=1)
    for limit, name in zip(ends[1:3], ("pooled ± 1.96 se", None), strict=True):
        ax.plot(scales.shown(limit, scale), errors, color=BLUE, linewidth=0.8, linestyle=":", label=name)
    ax.plot(scales.shown(estimate, scale), se, "o", color="black", **canvas.dot_style(len(se)))
    low, high = np.concatenate(ends).min(), np.concatenate(ends).max()
    view = np.array([low, high]) + np.array([-0.03, 0.03]) * (high - low)
    ax.set(xlim=scales.shown(view, scale), ylim=(errors[-1], 0))
    canvas.effect_axis(ax, scale)
    try:
        title = f"small-study effects: p = {review.small_study_effects()['p_value']['random effects']:.2g}"
    # Too few studies, or dependent ones.
    except ValueError:
        title = ""
    fitted = canvas.short(meta_rows.axis_label(posterior), 60)
    shown = canvas.short(label, 90) if label else scales.label(fitted, scale)
    return canvas.finish(ax, shown, f"standard error of {fitted}", title)
