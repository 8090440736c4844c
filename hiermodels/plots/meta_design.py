"""Plots for planning the next trial."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hiermodels.evidence import mixture_arrays
from hiermodels.evidence.mixture_prior import MixturePrior, as_mixtures
from hiermodels.evidence.trial_design import TrialDesign
from hiermodels.plots import canvas
from hiermodels.plots.canvas import BLUE, GREY, ORANGE

QUANTITIES = {"beta": "proportion", "gamma": "rate", "normal": "mean"}


def prior_density(prior: MixturePrior, *, ax: Axes | None = None) -> Axes:
    """A mixture's density over its central 99%, with its weighted components.

    Parameters
    ----------
    prior
        A ``MixturePrior``.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
    >>> ax = hm.plots.prior_density(prior)
    """
    ax, quantiles = canvas.axes(ax), prior.quantile(np.linspace(0.005, 0.995, 200))
    x = np.union1d(quantiles, np.linspace(quantiles[0], quantiles[-1], 300))
    parts, weights = as_mixtures(prior)
    ax.plot(x, prior.pdf(x), color=BLUE, label="mixture")
    for i, density in enumerate(weights * mixture_arrays.to_scipy(parts).pdf(x) if len(weights) > 1 else ()):
        ax.plot(x, density, color=GREY, linewidth=0.8, linestyle="--", label=None if i else "components")
    # A density that is infinite at an end would flatten the rest.
    ax.set_ylim(0, min(1.05 * prior.pdf(x).max(), 3 * prior.pdf(quantiles[20:-20]).max()))
    return canvas.finish(ax, QUANTITIES[prior.kind], "density")


def operating_characteristics(
    design: TrialDesign, effect: float | None = None, control: Any = None, *, ax: Axes | None = None
) -> Axes:
    """A design's type I error and power, against the control arm's true value.

    The band is the control prior's central 95%.

    Parameters
    ----------
    design
        A ``TrialDesign``.
    effect
        By how much treated is truly better. Without it, power is not drawn.
    control
        The true control values. The default spans 99% of the control prior.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> flat = hm.MixturePrior("beta", [1], [1], [1])
    >>> design = hm.TrialDesign(flat, flat, treated_size=60, control_size=60)
    >>> ax = hm.plots.operating_characteristics(design, effect=0.25)
    """
    table = design.operating_characteristics(effect, control).sort_index()
    ax, marker = canvas.axes(ax), "o" if len(table) < 10 else ""
    for name, label, colour in (("type_one_error", "type I error", ORANGE), ("power", "power", BLUE)):
        if name in table:
            ax.plot(table.index, table[name], color=colour, marker=marker, label=label)
    nominal = 1 - design.probability
    ax.axhline(nominal, color=GREY, linewidth=0.8, linestyle=":", label=f"nominal {nominal:.3g}")
    if isinstance(design.control, MixturePrior):
        view = ax.get_xlim()
        ax.axvspan(*design.control.quantile([0.025, 0.975]), color=GREY, alpha=0.12, lw=0, label="95% of the prior")
        ax.set_xlim(view)
    ax.set_ylim(0, 1 if "power" in table else None)
    title = "" if effect is None else f"power for a benefit of {effect:g}"
    return canvas.finish(ax, f"true control {QUANTITIES[design.treated.kind]}", "probability of success", title)
