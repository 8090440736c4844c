"""Numbers and tables as text."""

import numpy as np
import pandas as pd

from hiermodels.text import printable

WIDTH = 110
ESTIMATES = ("median", "lower", "upper", "mean", "observed", "against", "difference")
PROBABILITIES = ("probability", "p_effect", "p_higher", "p_highest", "p_lowest", "p_top")


def number(value: float, spread: float = np.inf, least: int = 4) -> str:
    """At ``least`` some significant figures, or as many more as it takes to show differences of ``spread``."""
    if np.isnan(value):
        return "-"
    if abs(value) < 1e-14 * spread < np.inf:
        # Rounding error about zero.
        return "0"
    extra = np.log10(abs(value) / spread) if 0 < spread < abs(value) < np.inf else 0
    digits = int(np.clip(np.ceil(extra) + 2, least, 15))
    return f"{value:,.0f}" if 10.0**digits <= abs(value) + 0.5 < 1e13 else f"{value:.{digits}g}"


def column_format(values: np.ndarray, widths: np.ndarray | None = None) -> str:
    """One format for a whole column.

    It shows three figures of nearly all the intervals' ``widths`` or, with none, of nearly all the values, but no
    more decimals than those have.
    """
    finite = values[np.isfinite(values)]
    sizes = np.abs(finite[finite != 0])
    if not len(sizes):
        return "z,.0f"
    widths = np.empty(0) if widths is None else widths[(widths > 1e-12 * sizes.max()) & np.isfinite(widths)]
    resolution = np.quantile(widths, 0.05) / 100 if len(widths) else np.quantile(sizes, 0.1) / 100
    decimals = max(0, -int(np.floor(np.log10(resolution))))
    if (decimals > 8 and np.median(sizes) < 1e-4) or sizes.max() >= 1e13:
        return f"z.{int(np.clip(np.log10(np.median(sizes) / resolution) + 1, 2, 14))}e"
    if not len(widths):
        decimals = next((fewer for fewer in range(decimals) if (finite.round(fewer) == finite).all()), decimals)
    return f"z,.{decimals}f"


def cells(values: np.ndarray, spec: str) -> list[str]:
    return ["-" if value != value else format(value, spec) for value in values.tolist()]


def probability(value: float) -> str:
    """Three decimals, which never round to a certainty."""
    return "-" if np.isnan(value) else "<0.001" if value < 0.001 else ">0.999" if value > 0.999 else f"{value:.3f}"


def percentage(value: float) -> str:
    """A whole percentage, which never rounds to a certainty."""
    return "-" if np.isnan(value) else "<1%" if value < 0.01 else ">99%" if value > 0.99 else f"{value:.0%}"


def formatted(table: pd.DataFrame, alike: bool = False) -> pd.DataFrame:
    """The table as text, each row with enough digits for its own interval.

    If the rows are ``alike``, as groups are, each column has one format.
    """
    unbounded = np.full(len(table), np.inf)
    width = (table["upper"] - table["lower"]).to_numpy() if "upper" in table else unbounded
    columns, centre = {}, table.get("median", table.get("difference"))
    for name, column in table.items():
        is_estimate = name in ESTIMATES and "upper" in table
        if column.dtype.kind != "f":
            text = [printable(value) for value in column]
        elif name in PROBABILITIES:
            text = list(map(probability, column))
        elif alike and is_estimate and centre is not None:
            text = cells(column.to_numpy(), column_format(centre.to_numpy(), width))
        elif alike:
            text = cells(column.to_numpy(), column_format(column.to_numpy()))
        else:
            text = list(map(number, column, width if is_estimate else unbounded))
        columns[printable(name)] = text
    index = table.index.map(lambda key: tuple(map(printable, key)) if isinstance(key, tuple) else printable(key))
    return pd.DataFrame(columns, index=index.set_names([printable(name or "") for name in table.index.names]))


def as_text(table: pd.DataFrame, alike: bool = False) -> str:
    text = formatted(table, alike)
    # Each level of the index is padded to its heading, which pandas would print on a line of its own.
    levels = [[str(name), *text.index.get_level_values(i)] for i, name in enumerate(text.index.names)]
    widths = [max(map(len, own)) for own in levels]
    padded = [[label.ljust(width) for label in own] for own, width in zip(levels, widths, strict=True)]
    corner, *labels = map("  ".join, zip(*padded, strict=True))
    return text.set_axis(labels).rename_axis(columns=corner.rstrip() or None).to_string()
