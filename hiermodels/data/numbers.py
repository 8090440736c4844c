"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5 and 1 234,5."""

import decimal
import numbers
from typing import NamedTuple

import numpy as np
import pandas as pd

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", ".")
PLAIN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
OTHER_MARK = {".": ",", ",": "."}
SPACERS = " \u00a0\u202f\u2009'’"


class Readings(NamedTuple):
    """A column read with each decimal mark: NaN where a cell is missing or cannot be read that way."""

    point: np.ndarray
    comma: np.ndarray
    missing: np.ndarray

    def marks(self) -> set[str]:
        """The decimal marks that some cell proves, because the other mark cannot read it."""
        point, comma = np.isnan(self.point), np.isnan(self.comma)
        return {mark for mark, proof in ((".", comma & ~point), (",", point & ~comma)) if proof.any()}

    def ambiguous(self) -> np.ndarray:
        return np.abs(self.point - self.comma) > 0


def read(column: pd.Series) -> Readings:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype.kind in "biuf":
        values = column.to_numpy("float64", na_value=np.nan)
        return Readings(values, values, np.isnan(values))
    typed = np.full(len(column), np.nan)
    if column.dtype == object:
        is_number = np.array([isinstance(cell, numbers.Real | decimal.Decimal | np.bool_) for cell in column], bool)
        typed[is_number] = column[is_number].astype(float)
        column = column.where(~is_number)
    codes, text = pd.factorize(column.astype(str).fillna(""))
    text = text.str.strip().str.replace("\u2212", "-").str.lower()
    truth = np.select([text == "true", text == "false"], [1.0, 0.0], np.nan)
    point, comma = (np.fmax(np.fmax(_with_mark(text, mark), truth)[codes], typed) for mark in ".,")
    return Readings(point, comma, text.isin(MISSING)[codes] & np.isnan(typed))


def _with_mark(text: pd.Index, mark: str) -> np.ndarray:
    other = OTHER_MARK[mark]
    spacer = f"[{other}{SPACERS}]"
    grouped = text.str.fullmatch(rf"[+-]?[1-9][0-9]{{0,2}}({spacer}[0-9]{{2}})*({spacer}[0-9]{{3}})+(\{mark}[0-9]*)?")
    if grouped.any():
        text = text.where(~grouped, text.str.replace(spacer, "", regex=True))
    plain = text.str.replace(mark, ".")
    readable = plain.str.fullmatch(PLAIN) & ~text.str.contains(other, regex=False)
    values = np.full(len(text), np.nan)
    values[readable] = plain[readable].astype("float64[pyarrow]")
    return values
