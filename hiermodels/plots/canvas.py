"""Axes, colours and text for all plots. Users' text is never read as mathematics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hiermodels.posterior import scale as scales
from hiermodels.posterior.base import Posterior
from hiermodels.posterior.scale import Scale
from hiermodels.text import printable

BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#707070"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
SIZE = (7.0, 4.6)
MOST_ROWS = 40


def height_for(rows: float) -> float:
    return max(3.0, 1.5 + 0.22 * rows)


def axes(ax: Axes | None, height: float = SIZE[1]) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(SIZE[0], height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(text: Any, longest: int = 30) -> str:
    """Long text loses its middle, since labels often differ only at the end."""
    text = " ".join(printable(text).split())
    return text if len(text) <= longest else f"{text[: longest * 2 // 3]}…{text[-(longest // 3 - 1) :]}"


def effect_name(posterior: Posterior, parameter: str | None) -> str:
    hierarchy = posterior.hierarchy
    return hierarchy.effects[int(np.argmax(hierarchy.functional(parameter)))]


def effect_label(posterior: Posterior, parameter: str, scale: Scale) -> str:
    return scales.label(short(posterior.hierarchy.effect_label(parameter), 50), scale)


def finish(ax: Axes, x: str, y: str, title: str = "") -> Axes:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    ax.set_title(title, loc="right", fontsize="small", color=GREY, pad=20, **PLAIN)
    count = len(ax.get_legend_handles_labels()[0])
    if count:
        ax.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=count,
            frameon=False,
            fontsize="small",
            borderaxespad=0,
            columnspacing=1,
        )
    return ax


def label_rows(ax: Axes, positions: Any, labels: Sequence[Any]) -> None:
    ax.set_yticks(positions, [short(label) for label in labels], fontsize="small", **PLAIN)
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(np.max(positions) + 0.8, -0.8)


def label_ends(ax: Axes, x: float, heights: Sequence[float], labels: Sequence[Any], colours: Sequence[Any]) -> None:
    """Name lines at their right ends, moved apart just enough to be read."""
    low, high = ax.get_ylim()
    order, gap = np.argsort(heights), 0.045 * (high - low)
    steps = gap * np.arange(len(order))
    placed = np.minimum(np.maximum.accumulate(np.array(heights)[order] - steps), high - steps[-1]) + steps
    for i, y in zip(order, placed, strict=True):
        ax.annotate(
            f" {short(labels[i], 20)}",
            (x, y),
            color=colours[i],
            fontsize="small",
            va="center",
            annotation_clip=False,
            **PLAIN,
        )


def intervals(ax: Axes, positions: Any, table: Any, colour: str, label: str | None = None, marker: str = "o") -> None:
    ax.hlines(positions, table["lower"], table["upper"], color=colour, linewidth=1.4)
    ax.plot(table["median"], positions, marker, color=colour, markersize=4.5, label=label)


def spread_out(values: np.ndarray, most: int) -> np.ndarray:
    """Positions of up to ``most`` values, evenly through their order, highest first."""
    order = np.argsort(-values, kind="stable")
    return order[np.unique(np.linspace(0, len(order) - 1, most).round().astype(int))]


def dot_style(count: int) -> dict[str, Any]:
    return {"markersize": 4.5 if count < 200 else 2, "alpha": 1 if count < 200 else 0.4, "rasterized": count > 2000}
