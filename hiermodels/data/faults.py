"""What to tell the user about cells that cannot be used."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.missing import likely_codes
from hiermodels.data.table import Table
from hiermodels.errors import MOST_SHOWN, DataError, listing
from hiermodels.text import as_text


class Faults:
    """Gathers every bad cell, so that one error can show them together."""

    def __init__(self, table: Table, describe: Callable[[int], str]) -> None:
        self.table, self.describe = table, describe
        self.bad = np.zeros(len(table), bool)
        self.found: list[tuple[int, str]] = []
        self.advice: dict[str, None] = {}
        self.is_code: dict[Any, np.ndarray] = {}

    def add(self, column: Any, bad: np.ndarray, expected: str, advice: str = "") -> None:
        if not bad.any():
            return
        self.bad |= bad
        self.advice[advice] = None
        for row in np.flatnonzero(bad)[:MOST_SHOWN]:
            cell = self.table.cell(column, row)
            self.found.append((row, f"  column {column!r}, {self.describe(row)}: found {cell}, expected {expected}"))

    def add_codes(self, name: Any, values: np.ndarray, is_count: bool) -> None:
        if self.table.missing_values.settles_codes(name) or not (codes := likely_codes(values, is_count)):
            return
        self.is_code[name] = is_code = np.isin(values, codes)
        expected = f"a value near the rest ({np.nanmin(values[~is_code]):g} to {np.nanmax(values[~is_code]):g})"
        listed = ", ".join(map(as_text, codes))
        advice = (
            f"In {name!r}, {listed} looks like a code for a missing value. If so, give "
            f"na_values={{{name!r}: [{listed}]}} and missing='drop' (--na-values {name}={as_text(codes[0])} --missing "
            f"drop). If it is a real value, give na_values={{{name!r}: []}} (--na-values {name}=)."
        )
        self.add(name, is_code, expected, advice)

    def raise_any(self) -> None:
        if not self.found:
            return
        count = int(self.bad.sum())
        rows = set(np.flatnonzero(self.bad)[:MOST_SHOWN])
        title = f"{count:,} row{'s' * (count > 1)} cannot be used" + (" (the first ten follow)" * (count > MOST_SHOWN))
        shown = [text for row, text in sorted(self.found) if row in rows]
        raise DataError("\n".join([title + ":", *shown, *(filter(None, self.advice))]))


def labels_read_as_missing(table: Table, name: Any) -> str:
    """A sentence if texts such as NA were taken for missing labels, since they could be names."""
    given = table.given_column(name)
    if table.column(name) is given or table.missing_values.settles_codes(name):
        return ""
    texts = [text for text in given.iloc[table.rows[table.labels([name])[0] < 0]].dropna().unique() if text != ""]
    if not any(isinstance(text, str) and not text[-1].isdigit() for text in texts):
        return ""
    return (
        f"In {name!r}, {listing(texts)} was read as missing. If it is a name, give na_values={{{name!r}: []}} "
        f"(--na-values {name}=)."
    )


def withheld_texts(withheld: Iterable[pd.Series]) -> str:
    """A count of each text that stood in for a number, and why dropping such rows can mislead."""
    counts = pd.concat([pd.Series(dtype=str), *withheld]).value_counts()
    if not len(counts):
        return ""
    shown = ", ".join(f"{text!r} ({count:,})" for text, count in counts.head(MOST_SHOWN).items())
    more = f" and {len(counts) - MOST_SHOWN:,} other texts" if len(counts) > MOST_SHOWN else ""
    return (
        f" In place of a number, cells held {shown}{more}. Suppressed counts are not missing at random: they are "
        "mostly the small ones, so the rows that are left can overstate the rate."
    )


def about_fractions(name: Any, role: str, x: np.ndarray) -> str:
    """The likely cause of fractions in a column of counts."""
    x = x[np.isfinite(x) & (x > 0)]
    fractions = x[~np.isclose(x, np.round(x), rtol=1e-15, atol=0)]
    if not len(fractions):
        return ""
    if role in ("trials", "size") or role.endswith("total"):
        return f"Column {name!r} counts subjects, so it cannot hold a fraction. Time at risk is an exposure."
    if fractions.min() < 1 or 2 * len(fractions) > len(x):
        return f"Column {name!r} seems to hold rates. Give the counts themselves."
    return f"Column {name!r} holds counts, which cannot be fractions."
