"""The fitted rows behind a plot: some of them or, for counts, their rates in bins."""

from typing import Any

import numpy as np
from matplotlib import dates as date_axes
from matplotlib.axes import Axes

from hiermodels.data.layout import Layout
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution

MOST_ROWS = 3000


def bins(x: np.ndarray, most: int) -> np.ndarray:
    """A bin for each distinct value if they are few, and otherwise bins with about as many rows each."""
    distinct, codes = np.unique(x, return_inverse=True)
    if len(distinct) <= most:
        return codes
    return np.unique(np.searchsorted(np.quantile(x, np.arange(1, most) / most), x), return_inverse=True)[1]


def on_axis(ax: Axes, layout: Layout, name: str | None, x: np.ndarray) -> Any:
    """A predictor's numbers as they are drawn. Dates also set the axis's ticks."""
    if name is None or name not in layout.dated:
        return x
    locator = date_axes.AutoDateLocator()
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(date_axes.ConciseDateFormatter(locator))
    return layout.shown(name, x)


def own_means(layout: Layout) -> np.ndarray:
    """What each row alone says of its mean, or NaN."""
    if layout.fitted.by_group and layout.link.is_identity:
        return (layout.observed(layout.effect()) or [layout.outcome])[0]
    return layout.outcome / np.where(layout.weights > 0, layout.weights, np.nan)


def averages(layout: Layout, x: np.ndarray, rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean of x and of the outcome in up to so many bins of these rows."""
    values, weights = own_means(layout)[rows], layout.weights[rows]
    known = np.isfinite(values)
    x, values, weights = x[rows][known], values[known], weights[known]
    codes = bins(x, most)
    sizes = np.bincount(codes, weights)
    return np.bincount(codes, x * weights) / sizes, np.bincount(codes, values * weights) / sizes


def shows_rows(layout: Layout) -> bool:
    """Counts and ratings say little one by one, so they are averaged in bins."""
    return not layout.counts_events and layout.categories is None


def bin_words(layout: Layout) -> str:
    return f"dots are {'rates' if layout.counts_events else 'means'} in bins"


def some(solution: Solution, x: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    layout = solution.layout
    if shows_rows(layout):
        rows = solution.rng("curves").permutation(rows)[:MOST_ROWS]
        return x[rows], own_means(layout)[rows]
    information = layout.outcome[rows].sum() if layout.counts_events else len(rows)
    return averages(layout, x, rows, int(np.clip(information / 10, 8, 20)))


def dots(ax: Axes, x: Any, y: np.ndarray, colour: str, scale: Scale, crowd: int = 40) -> None:
    """They are faint past the size of a ``crowd``."""
    is_faint = len(y) > crowd
    style: dict[str, Any] = {"markersize": 2.5 if is_faint else 4, "alpha": 0.3 if is_faint else 0.8}
    ax.plot(x, scales.shown(y, scale), "o", color=colour, markeredgewidth=0, rasterized=is_faint, **style)
