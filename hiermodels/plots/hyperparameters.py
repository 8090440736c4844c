"""Plots of the hyperparameters."""

from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
from matplotlib.axes import Axes
from scipy import interpolate, special

from hiermodels.data.layout import Effect
from hiermodels.errors import check_whole
from hiermodels.inference.grid import AdaptiveGrid, StepGrid
from hiermodels.inference.points import Draws
from hiermodels.plots import canvas
from hiermodels.plots.canvas import BLUE, GREY, ORANGE

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

LEVELS = np.arange(0.05, 1, 0.1)


def _spread(posterior: "Posterior", parameter: str | None) -> tuple[Effect, str, str]:
    """An effect, its spread's name, and a label for that spread."""
    posterior.solution.require_spread("A plot of the spread")
    if posterior.is_fixed:
        raise ValueError("With fixed hyperparameters there is no posterior of tau to plot. Use fit() or exact().")
    effect = canvas.chosen(posterior, parameter)[0]
    if effect.is_unit:
        # A whole unit has no one spread, so its first term stands for it.
        effect = next(own for own in posterior.solution.layout.effects.values() if own.factor == effect.factor)
    label = canvas.effect_label(posterior, effect, None)
    if not effect.link.is_identity:
        label = f"{label}, {effect.link.scale_words}"
    return effect, str(effect.spread), f"spread ({effect.spread}) of the {label}"


def _box_surface(grid: StepGrid) -> tuple[np.ndarray, np.ndarray]:
    """The middles of the box's cells, and the density there over its peak."""
    return np.stack(np.meshgrid(*grid.lattice.axes, indexing="ij"), axis=-1), np.exp(grid.log_mass)


def contours(posterior: "Posterior", *, ax: Axes | None = None) -> Axes:
    """The exact density at 0.05, 0.15, … 0.95 of its mode, with a fit's draws over it.

    It is drawn on the grid's stated coordinates, and the result of ``exact(bounds=...)`` on its own box.

    Parameters
    ----------
    posterior
        A fit or an exact posterior, with two sampled hyperparameters.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = hm.plots.contours(hm.examples.rat_tumors().exact())
    """
    integrator, source = posterior.solution.integrator, posterior.solution.source
    if integrator.parameters.dimensions != 2 or not integrator.has_grid:
        raise ValueError("Contours need a model whose exact grid has two dimensions. See tau_density().")
    ax = canvas.axes(ax)
    with np.errstate(all="ignore"):
        if isinstance(source, StepGrid):
            stated, height = _box_surface(source)
        else:
            stated, height = cast(AdaptiveGrid, posterior.solution.exact().source).surface()
    ax.contour(stated[..., 0], stated[..., 1], height, LEVELS, colors=BLUE, linewidths=1.1)
    ax.plot([], [], color=BLUE, linewidth=0.9, label="exact density")
    if isinstance(posterior.solution.source, Draws):
        u = posterior.solution.source.u[:: max(1, len(posterior.solution.source.u) // 2000)]
        draws = integrator.to_coordinates(integrator.parameters.constrain(u))[0]
        ax.plot(*draws.T, ".", color=ORANGE, markersize=4, alpha=0.55, markeredgewidth=0, zorder=1, label="NUTS draws")
    visible = source.box.T if isinstance(source, StepGrid) else stated[height > 0.004]
    ax.set(xlim=(visible[:, 0].min(), visible[:, 0].max()), ylim=(visible[:, 1].min(), visible[:, 1].max()))
    return canvas.finish(ax, *integrator.coordinates)


def _density(posterior: "Posterior", name: str) -> tuple[np.ndarray, np.ndarray]:
    """Values of a spread and the exact density there, from the slope of a spline through its log quantiles."""
    integrator = posterior.solution.integrator
    # Grids of more dimensions are coarser, and knots closer than their cells would show the cells.
    scores = np.linspace(-3.2, 3.2, 33 if integrator.parameters.dimensions <= 2 else 13)
    quantiles = posterior.solution.exact().source.quantiles(partial(integrator.parameter, name), special.ndtr(scores))
    spline, z = interpolate.CubicSpline(scores, np.log(quantiles)), np.linspace(-3.2, 3.2, 250)
    values = np.exp(spline(z))
    return values, np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / (values * spline(z, 1))


def tau_density(posterior: "Posterior", parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The exact p(tau | y), over a histogram of a fit's draws.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    parameter
        The effect whose spread is meant: for growth "intercept" or "slope", and for a multilevel model a term.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = hm.plots.tau_density(hm.examples.eight_schools().exact())
    """
    _, name, label = _spread(posterior, parameter)
    hierarchy, integrator, ax = posterior.solution.hierarchy, posterior.solution.integrator, canvas.axes(ax)
    value = partial(integrator.parameter, name)
    low, median, high = posterior.solution.source.quantiles(value, np.array([0.001, 0.5, 0.995]))
    low, high = low * (low > 0.1 * high), min(high, 8 * median)
    if isinstance(posterior.solution.source, Draws):
        draws, edges = value(posterior.solution.source.full.points), np.linspace(low, high, 41)
        heights = np.histogram(draws, edges)[0] / len(draws) / np.diff(edges)
        ax.stairs(heights, edges, fill=True, color=ORANGE, alpha=0.35, label="NUTS draws")
    if hierarchy.prefers_grid:
        ax.plot(*_density(posterior, name), color=BLUE, label="exact density")
    ax.set(xlim=(low, high), ylim=(0, None))
    return canvas.finish(ax, label, "posterior density")


def conditional_means(
    posterior: "Posterior", parameter: str | None = None, *, most: int = 12, ax: Axes | None = None
) -> Axes:
    """E(theta | tau, y) against tau, for each group. The band is tau's 95% interval.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    parameter
        The effect whose spread is meant: for growth "intercept" or "slope", and for a multilevel model a term.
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
    >>> ax = hm.plots.conditional_means(hm.examples.eight_schools().exact())
    """
    check_whole("most", most)
    effect, name, label = _spread(posterior, parameter)
    hierarchy, integrator, ax = posterior.solution.hierarchy, posterior.solution.integrator, canvas.axes(ax)
    source = posterior.solution.exact().source if hierarchy.prefers_grid else posterior.solution.source
    points = source.resample(
        2000 if hierarchy.conditional.coupled else 20_000, posterior.solution.rng("conditional means")
    )
    chosen = canvas.spread_out(posterior.groups(effect.name)["median"].to_numpy(), most)
    groups, conditional = hierarchy.layout.groups(effect)[chosen], hierarchy.conditional
    if conditional.has_marginals:
        means = conditional.marginal(points, groups).moments()[0]
    else:
        rng = posterior.solution.rng("conditional draws")
        means = conditional.draw(integrator.draw_integrated(points, rng), groups, rng)
    order = np.argsort(points[name])
    scores = special.ndtri((np.arange(len(order)) + 0.5) / len(order))
    shown = np.searchsorted(scores, np.linspace(-2.6, 2.4, 80))
    shown = shown[points[name][order][shown] < 8 * np.median(points[name])]
    tau, curves = points[name][order][shown], means[order][shown]
    if integrator.parameters.dimensions > 1:
        # A smooth regression on tau's normal score averages over the other hyperparameters.
        basis = np.polynomial.chebyshev.chebvander(np.tanh(scores / 3), 5)
        curves = basis[shown] @ np.linalg.lstsq(basis, means[order])[0]
    ax.axvspan(
        *np.quantile(points[name], [0.025, 0.975]), color=GREY, alpha=0.1, linewidth=0, label=f"95% interval of {name}"
    )
    colours = [line.get_color() for line in ax.plot(tau, curves, linewidth=1.3)]
    ax.set_xlim(tau[0] * (tau[0] > 0.05 * tau[-1]), tau[-1])
    canvas.label_ends(ax, tau[-1], curves[-1], list(hierarchy.layout.labels(effect)[chosen]), colours)
    return canvas.finish(ax, label, f"mean of {canvas.effect_label(posterior, effect, None)}")
