"""Which cells are missing: the usual texts, those that ``na_values=`` names, and numbers that look like codes."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.io import header
from hiermodels.text import as_text

# What R, pandas, SQL, Stata and spreadsheets write. "None" is left out, since it is so often a category.
USUAL_TEXTS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", ".", "#DIV/0!", "#REF!", "#VALUE!")
# Survey codes for "unknown", "refused" and "not asked".
CODE = re.compile(r"-?(9+|99+[78]|888+|777+|99+\.9+)")
# By its digits: how many times the range of the other values a code must lie beyond them. An honest 9 is common.
LEAST_GAP = {1: 5, 2: 3}
FEWEST_OTHERS = 5


def _is_number(value: Any) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)", as_text(value)))


def _as_list(values: Any) -> list[Any]:
    return list(values) if pd.api.types.is_list_like(values) else [values]


class MissingValues:
    """What ``na_values=`` says: a list for every column, or a mapping from some columns to their own lists.

    A list takes the place of the usual texts, unless it holds only numbers.
    """

    def __init__(self, na_values: Any, has_usual_texts: bool) -> None:
        is_mapping = isinstance(na_values, Mapping)
        self.by_column = {name: _as_list(own) for name, own in na_values.items()} if is_mapping else {}
        self.general = None if na_values is None or is_mapping else _as_list(na_values)
        self.usual = list(USUAL_TEXTS) if has_usual_texts else []

    def _own(self, name: Any) -> list[Any] | None:
        return next((own for key, own in self.by_column.items() if header.key(key) == header.key(name)), None)

    def settles_codes(self, name: Any) -> bool:
        """A list for every column that has some codes in it may still lack this column's."""
        return self._own(name) is not None or (self.general is not None and not any(map(_is_number, self.general)))

    def blanked(self, column: pd.Series, from_file: bool) -> pd.Series:
        """The column with its missing cells emptied."""
        stated = self.general if (own := self._own(column.name)) is None else own
        codes = [float(value) for value in stated or () if _is_number(value)]
        texts = [as_text(value) for value in stated or () if not _is_number(value)]
        texts += self.usual if stated is None or (codes and not texts) else ()
        gaps = np.zeros(len(column), bool)
        if texts and column.dtype.kind in "OU":
            gaps |= column.isin(texts).to_numpy(bool)
        if codes and column.dtype.kind not in "bmM":
            positions, distinct = pd.factorize(column)
            numbers = pd.to_numeric(pd.Index(distinct).astype(str).str.replace(",", "."), errors="coerce")
            gaps |= np.append(numbers.isin(codes), False)[positions]
        if not gaps.any():
            return column
        if from_file and isinstance(column.dtype, pd.StringDtype):
            return column.mask(gaps, "")
        # As floats, long identifiers would be merged.
        return (column.astype("Int64") if column.dtype.kind in "iu" else column).mask(gaps)


def likely_codes(values: np.ndarray, is_count: bool) -> list[float]:
    """Values such as 999 or −99 that lie far from all the rest."""

    def is_code(value: float) -> bool:
        return bool(CODE.fullmatch(as_text(value))) and not (is_count and value < 100)

    rest, candidates = values[np.isfinite(values)], []
    while len(rest) and (ends := [float(end) for end in {rest.min(), rest.max()} if is_code(end)]):
        candidates += ends
        rest = rest[~np.isin(rest, ends)]
    if not candidates or len(rest) < FEWEST_OTHERS or not (width := np.ptp(rest)):
        return []
    low, high, found = rest.min(), rest.max(), []
    for code in sorted(candidates):
        gap = max(code - high, low - code) / width
        is_only_negative = code < 0 <= low and gap > 0.1
        if gap > LEAST_GAP.get(len(as_text(abs(code))), 1) or (is_only_negative and (code < -9 or low >= 9)):
            found.append(code)
    return found
