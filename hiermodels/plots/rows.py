"""How a model fits its rows: residuals, and the data against replicates."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from hiermodels.checks.residuals import quantile_residuals
from hiermodels.checks.working_model import mean_scores
from hiermodels.data import cells
from hiermodels.data.formula import outcomes
from hiermodels.errors import DataError
from hiermodels.families.continuous import Continuous
from hiermodels.inference import ladder
from hiermodels.maths import arrays
from hiermodels.parameters import Points, median_point
from hiermodels.plots import canvas, observations, own_estimates
from hiermodels.plots.adjusted_means import MOST_CATEGORIES, numeric_axis
from hiermodels.plots.canvas import BLUE, GREY
from hiermodels.plots.observations import MOST_ROWS
from hiermodels.questions.solution import Solution, in_parts
from hiermodels.questions.wording import Wording

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

# Rows times replicates, past which there are fewer replicates.
REPLICATED_VALUES = 10_000_000
MOST_BINS = 25


def _gaps(solution: Solution) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """What the fitted values are, then each row's, its gap from that, and the gap's variance."""
    layout, likelihood = solution.layout, solution.hierarchy.likelihood
    is_normal = solution.hierarchy.normal_outcome is not None and layout.link.is_identity and not layout.occasions
    if isinstance(likelihood, Continuous) and not is_normal:
        predictors, scores = quantile_residuals(solution, likelihood)
        return "linear predictor, at one draw", predictors, scores, 1.0 * np.isfinite(scores)
    name, means = f"fitted {Wording(solution).mean_name}", own_estimates.mean_of(solution, layout.rows)
    if not is_normal:
        _, scores, information = mean_scores(solution)
        return name, means, scores, information
    expected, variance = likelihood.moments(median_point(solution.drawn()), means[None], layout.fitted.size)
    return name, means, layout.fitted.outcome - expected[0], variance[0]


def residuals(posterior: "Posterior", along: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each row's residual in standard deviations.

    The means of bins are drawn with two standard errors. If the model's shape is right, they show no pattern. Rows that
    are all 0 or 1 say nothing one by one, so only their bins are drawn. For counts and ratings, a residual is the row's
    score for its linear predictor, over the root of its information. For measurements that are censored or not normal,
    it is the normal score of the row's place in its own distribution, at one draw from the posterior. Under ar1() or
    us(), that distribution is given the subject's earlier rows.

    Parameters
    ----------
    posterior
        A fit or an exact posterior of a model with several rows a group.
    along
        A numeric covariate for the horizontal axis. The default is the fitted value.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> growth = hm.multilevel(hm.datasets.rat_growth(), "weight ~ day + (1 | rat)").exact()
    >>> ax = hm.plots.residuals(growth, "day")
    """
    solution, layout, fitted = posterior.solution, posterior.solution.layout, posterior.solution.layout.fitted
    if fitted.by_group:
        raise ValueError("This model has one observation a group, so its residuals are those of funnel().")
    name, means, gap, variance = _gaps(solution)
    x = means if along is None else layout.values.numbers[numeric_axis(layout, along)]
    rows = np.flatnonzero(variance > 0)
    x, gap, variance = x[rows], gap[rows], variance[rows]

    ax = canvas.axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.8)
    if not np.isin(fitted.outcome, (0, 1)).all():
        score = gap / np.sqrt(variance)
        extreme = np.argsort(-np.abs(score))[:20]
        some = np.union1d(solution.rng("residuals").permutation(len(x))[:MOST_ROWS], extreme)
        shown = observations.on_axis(ax, layout, along, x[some])
        ax.plot(shown, score[some], "o", color=GREY, markeredgewidth=0, label="rows", **canvas.dot_style(len(some)))
    bins = observations.bins(x, int(np.clip(np.sqrt(len(x)) / 1.5, 4, 25)))
    counts = np.bincount(bins)
    middles = observations.on_axis(ax, layout, along, np.bincount(bins, x) / counts)
    mean = np.bincount(bins, gap) / np.sqrt(np.bincount(bins, variance) * counts)
    ax.vlines(middles, mean - 2 / np.sqrt(counts), mean + 2 / np.sqrt(counts), color=BLUE, linewidth=1.4, zorder=3)
    ax.plot(middles, mean, "D", color=BLUE, markersize=4.5, zorder=3, label="mean of a bin, ± 2 standard errors")
    return canvas.finish(ax, canvas.short(along or name, 90), "residual, in standard deviations")


def _replicated(solution: Solution, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A statistic of each replicate of the rows, in their own groups."""
    layout = solution.layout
    count = int(np.clip(REPLICATED_VALUES / layout.row_count, 40, 1000))
    points = solution.draw(count, solution.rng("replicates"))

    def simulate(own: Points, start: int) -> list[np.ndarray]:
        rng = solution.rng("replicates", 1 + start)
        own, means = solution.conditional.draw_rows(own, layout.rows, rng)
        return list(map(statistic, solution.hierarchy.simulate(own, means, layout.size, layout.occasions, rng)))

    # Several draws at a time even for very many rows, since each call first gathers the rows' statistics.
    parts = arrays.chunks(count, min(layout.row_count // 8, arrays.CHUNK_VALUES // 4))
    return np.concatenate(list(in_parts(simulate, points, parts, "Replicating")))


def _histogram_edges(values: np.ndarray, is_count: bool) -> np.ndarray:
    """They reach past the data, where replicates may lie. The bins at the ends also take whatever is beyond them."""
    low, high = values.min(), values.max()
    if not is_count:
        return np.linspace(
            low - 0.15 * (high - low), high + 0.15 * (high - low), int(np.clip(np.sqrt(len(values)), 6, MOST_BINS)) + 1
        )
    top = np.ceil(1.15 * np.quantile(values, 0.99)) + 1
    start = 0 if low < top / 2 else np.floor(low - 0.15 * (high - low))
    width = np.ceil((top - start + 1) / (2 * MOST_BINS))
    return np.arange(start, top + 2 * width, width) - 0.5


def _distribution(solution: Solution) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray], str, str]:
    """The middles of bins, what counts an outcome in them, and the axes' labels. Rows of 0 or 1 count by group."""
    layout, is_count = solution.layout, solution.hierarchy.likelihood.discrete
    codes, labels = layout.levels(layout.effect().factor)
    by_group = is_count and not layout.weighted_by and layout.link.support[1] == 1

    def units(outcome: np.ndarray) -> np.ndarray:
        return np.bincount(codes, outcome) if by_group else outcome

    if layout.categories is not None:
        scores = outcomes.scores(layout.categories)
        return (
            np.arange(len(scores)),
            lambda y: np.bincount(np.searchsorted(scores, y), minlength=len(scores)),
            layout.outcome_name,
            "number of rows",
        )
    edges = _histogram_edges(units(layout.outcome), is_count)

    def frequencies(outcome: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(edges[1:-1], units(outcome)), minlength=len(edges) - 1)

    across = f"{layout.outcome_name}, summed for each {labels.name}" if by_group else layout.outcome_name
    return (edges[1:] + edges[:-1]) / 2, frequencies, across, f"number of {'groups' if by_group else 'rows'}"


def _means_by(solution: Solution, name: str) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """The places of a column's levels or bins, and what gives an outcome's mean in each."""
    layout = solution.layout
    if name in layout.values.codes:
        codes = layout.values.codes[name]
        places = np.arange(codes.max() + 1)
    elif name in layout.values.numbers:
        codes = observations.bins(layout.values.numbers[name], 12)
        places = np.bincount(codes, layout.values.numbers[name]) / np.bincount(codes)
    else:
        raise DataError(f"by must be one column, and {name!r} is several. Choose one of them.")
    if len(places) > MOST_CATEGORIES:
        raise DataError(
            f"{name!r} has {len(places):,} levels, and at most {MOST_CATEGORIES} can be drawn. See funnel()."
        )
    sizes = np.bincount(codes, layout.weights)
    return places, lambda outcome: np.bincount(codes, outcome) / np.where(sizes > 0, sizes, np.nan)


def predictive(posterior: "Posterior", by: str | None = None, prob: float = 0.95, *, ax: Axes | None = None) -> Axes:
    """The data against replicates of them from the fitted model: a posterior predictive check.

    By default it shows how many rows have each value of the outcome, so that skew, heavy tails or excess zeros stand
    out. Rows of 0 or 1 are first summed in each group.

    Parameters
    ----------
    posterior
        A fit or an exact posterior.
    by
        A predictor or a grouping column. The plot then shows the outcome's mean at each level, or in bins.
    prob
        The share of the replicates inside each interval.
    ax
        The axes to draw on. The default is a new figure's.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = hm.plots.predictive(hm.examples.rat_tumors().exact())
    """
    solution, layout, probs = posterior.solution, posterior.solution.layout, ladder.interval(prob)
    if layout.censored is not None:
        raise ValueError("Replicates are not censored, so they cannot be set against these rows. Use plots.survival().")
    if by is None:
        places, statistic, across, up = _distribution(solution)
    else:
        across, up = (
            cells.resolve(layout, by),
            f"mean {layout.outcome_name}" if layout.link.is_identity else Wording(solution).mean_name,
        )
        places, statistic = _means_by(solution, across)
    replicates, observed = _replicated(solution, statistic), statistic(layout.outcome)
    lower, median, upper = np.quantile(replicates, probs, axis=0)

    ax = canvas.axes(ax)
    x = observations.on_axis(ax, layout, None if by is None else across, places)
    width = float(np.clip(200 / len(places), 2, 12))
    ax.vlines(x, lower, upper, color=BLUE, alpha=0.35, linewidth=width, label=f"{100 * prob:g}% of replicates")
    ax.plot(x, median, "_", color=BLUE, markersize=width)
    is_outside = (observed < lower) | (observed > upper)
    ax.plot(x, observed, "o", color="black", markersize=4, label="observed")
    if is_outside.any():
        ax.plot(x[is_outside], observed[is_outside], "o", color=canvas.ORANGE, markersize=4.5, label="outside")
    if by is not None and across in layout.values.codes:
        canvas.label_columns(ax, layout.column_labels(across))
    elif by is None and layout.categories is not None:
        canvas.label_columns(ax, layout.categories)
    title = f"{len(replicates):,} replicates" + "; the end bins take all beyond them" * (
        by is None and layout.categories is None
    )
    return canvas.finish(ax, canvas.short(across, 90), canvas.short(up, 140), title)
