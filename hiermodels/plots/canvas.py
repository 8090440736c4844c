"""Axes, colours and text for all plots. Users' text is never read as mathematics."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from scipy import optimize

from hiermodels.data.layout import Effect
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale
from hiermodels.questions.wording import Wording
from hiermodels.text import as_text, printable

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#707070"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
SIZE = (7.0, 4.6)
MOST_ROWS = 40
X_WIDTH, Y_WIDTH = 56, 42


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


def distinct_short(labels: Sequence[Any], longest: int = 30) -> list[str]:
    """Short labels. Those that would then read alike show the part where they first differ."""
    alike: dict[str, list[str]] = {}
    for label in labels:
        alike.setdefault(short(label, longest), []).append(str(label))

    def common(a: str, b: str) -> int:
        return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))

    def name(label: Any) -> str:
        rivals = [other for other in alike[short(label, longest)] if other != str(label)]
        shared = min((common(str(label), other) for other in rivals), default=0)
        return f"…{short(str(label)[shared - 8 :], longest)}" if shared > 8 else short(label, longest)

    return [name(label) for label in labels]


def log_axis(ax: Axes, which: str) -> None:
    """A logarithmic axis with ticks in one plain format, however narrow or wide its range."""
    ax.set(**{f"{which}scale": "log"})
    axis = getattr(ax, f"{which}axis")
    low, high = sorted(getattr(ax, f"get_{which}lim")())
    decades = np.log10(high) - np.log10(low)
    if decades < 0.6:
        axis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10]))
    elif decades < 3.5:
        close = (1, 1.5, 2, 3, 5, 7) if low > 1e-3 and high < 1e5 else (1, 2, 3, 5)
        marks = close if decades < 1.2 else (1, 2, 5) if decades < 2.5 else (1, 3)
        axis.set_major_locator(ticker.LogLocator(subs=marks, numticks=20))
    if low > 1e-6 and high < 1e8:
        axis.set_major_formatter(lambda x, _: f"{x:,.10f}".rstrip("0").rstrip("."))
    else:
        axis.set_major_formatter("{x:.0e}" if decades >= 0.6 else "{x:.2e}")
    axis.set_minor_locator(ticker.NullLocator())


def effect_axis(ax: Axes, scale: Scale, which: str = "x") -> None:
    """Ratios go on a logarithmic axis."""
    for name in which if scale == "exp" else "":
        log_axis(ax, name)


def chosen(posterior: "Posterior", parameter: str | None, scale: Scale = None) -> tuple[Effect, Scale]:
    """The effect to plot, and the scale that applies to it."""
    effect = posterior.solution.layout.effect(parameter)
    return effect, scales.of_effect(scale, posterior.solution.hierarchy, effect)


def effect_label(posterior: "Posterior", effect: Effect, scale: Scale) -> str:
    """``scale`` is the one that applies to the effect."""
    words = Wording(posterior.solution, scale=scale)
    # The words for a deviation on a link scale are those of a ratio.
    is_log = effect.name in words.deviations and words.ratio and scale != "exp"
    return short(f"log {words.axis(effect)}" if is_log else words.axis(effect), 140)


def rename(ax: Axes, names: Mapping[str, str]) -> None:
    """In each axis label, replace the first of these phrases that it has."""
    for label, width in ((ax.xaxis.label, X_WIDTH), (ax.yaxis.label, Y_WIDTH)):
        text = " ".join(label.get_text().split())
        if old := next((old for old in names if re.search(rf"(^| ){re.escape(old)}($|[ ,])", text)), None):
            before, _, after = text.rpartition(old)
            label.set_text(textwrap.fill(before + short(names[old], 140) + after, width))


def finish(ax: Axes, x: str, y: str, title: str = "") -> Axes:
    ax.set_xlabel(textwrap.fill(x, X_WIDTH, break_on_hyphens=False), **PLAIN)
    ax.set_ylabel(textwrap.fill(y, Y_WIDTH, break_on_hyphens=False), **PLAIN)
    count = len(ax.get_legend_handles_labels()[0])
    ax.set_title(title, loc="right", fontsize="small", color=GREY, pad=20 if count else 6, **PLAIN)
    if count:
        ax.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=count,
            frameon=False,
            fontsize="small",
            borderaxespad=0,
            columnspacing=1,
            handlelength=1.4,
            handletextpad=0.5,
        )
    return ax


def label_rows(ax: Axes, positions: Any, labels: Sequence[Any]) -> None:
    ax.set_yticks(positions, distinct_short(labels), fontsize="small", **PLAIN)
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(np.max(positions) + 0.8, -0.8)


def label_columns(ax: Axes, labels: Sequence[Any]) -> None:
    names = distinct_short([as_text(label) for label in labels], 20)
    rotation = 90 if len(names) * max(map(len, names)) > X_WIDTH else 0
    ax.set_xticks(range(len(names)), names, rotation=rotation, fontsize="small", **PLAIN)
    ax.set_xlim(-0.5, len(names) - 0.5)


def label_ends(ax: Axes, x: Any, heights: Sequence[float], labels: Sequence[Any], colours: Sequence[Any]) -> None:
    """Name lines at their right ends, moved apart just enough to be read. ``x`` is one value, or one for each."""
    to_axis = ax.yaxis.get_transform()
    low, high = to_axis.transform(np.array(ax.get_ylim()))
    order, gap = np.argsort(heights), min(0.045, 1 / len(labels)) * (high - low)
    steps, wanted = gap * np.arange(len(order)), to_axis.transform(np.array(heights)[order])
    placed = np.clip(optimize.isotonic_regression(wanted - steps).x, low, high - steps[-1]) + steps
    placed, ends = to_axis.inverted().transform(placed), x if isinstance(x, tuple) else [x] * len(labels)
    names = distinct_short(labels, 20)
    for i, y in zip(order, placed, strict=True):
        ax.annotate(
            names[i],
            (ends[i], heights[i]),
            xytext=(1.03, y),
            textcoords=ax.get_yaxis_transform(),
            arrowprops={
                "arrowstyle": "-",
                "color": colours[i],
                "linewidth": 0.4,
                "linestyle": ":",
                "relpos": (0, 0.5),
                "shrinkA": 1,
            },
            color=colours[i],
            fontsize="small",
            va="center",
            annotation_clip=False,
            **PLAIN,
        )


def intervals(ax: Axes, positions: Any, table: Any, colour: str, label: str | None = None, marker: str = "o") -> None:
    """From a table with the named columns, or from rows of lower limits, medians and upper limits."""
    lower, median, upper = table if isinstance(table, np.ndarray) else table[["lower", "median", "upper"]].to_numpy().T
    ax.hlines(positions, lower, upper, color=colour, linewidth=1.4)
    ax.plot(median, positions, marker, color=colour, markersize=4.5, label=label)


def spread_out(values: np.ndarray, most: int) -> np.ndarray:
    """Positions of up to ``most`` values, evenly through their order, highest first."""
    order = np.argsort(-values, kind="stable")
    return order[np.unique(np.linspace(0, len(order) - 1, most).round().astype(int))]


def dot_style(count: int) -> dict[str, Any]:
    return {"markersize": 4.5 if count < 200 else 2, "alpha": 1 if count < 200 else 0.4, "rasterized": count > 2000}
