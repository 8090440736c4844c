"""Times given as dates or durations, turned into days."""

import datetime
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.errors import DataError

EPOCH = pd.Timestamp("1970-01-01")
DAY = pd.Timedelta(days=1)
LOOKS_LIKE_DATE = (
    r"(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T].*)?"
    r"|\d{4}-\d\d"
)
# As numbers, 20240131 and 20240201 would be 70 apart.
COMPACT = r"((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?:\.0)?"
NAMED_MONTH = ("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
ORDERS = {"day-first": "%d/%m/", "month-first": "%m/%d/"}
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def is_date(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(LOOKS_LIKE_DATE, value.strip()))
    return isinstance(value, datetime.date | np.datetime64 | pd.Period)


def holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind in "Mbm":
        return column.dtype.kind == "M"
    first = column.head(1000).dropna().head(100)
    first = first[first != ""] if column.dtype.kind == "O" else first
    return any(map(is_date, first)) or (len(first) > 0 and all(re.fullmatch(COMPACT, str(cell)) for cell in first))


def days(column: pd.Series, order: str | None = None) -> np.ndarray:
    """Days since 1970, with NaN where a cell is not a date. With no ``order``, day and month must be beyond doubt."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return _since_epoch(column)
    codes, text = pd.factorize(column.astype(str).fillna("").str.strip())
    text = text.str.replace(f"^{COMPACT}$", r"\1-\2-\3", regex=True)
    text = text.where(text.str.fullmatch(LOOKS_LIKE_DATE), "")

    def read(cells: pd.Index, layouts: Iterable[str], known: np.ndarray) -> np.ndarray:
        known = known.copy()
        for layout in layouts:
            if (left := np.isnan(known) & (cells != "")).any():
                known[left] = _since_epoch(pd.to_datetime(cells[left], format=layout, errors="coerce", utc=True))
        return known

    clear = read(text.where(text.str.match(r"\d{4}"), ""), ["ISO8601"], np.full(len(text), np.nan))
    clear = read(text, [layout + clock for clock in CLOCKS for layout in NAMED_MONTH], clear)
    # 24-01-05 is left unread: with dashes, a short year is as likely to come first as last.
    slashed = text.str.replace(r"^(\d\d?)\.(\d\d?)\.", r"\1/\2/", regex=True)
    slashed = slashed.str.replace(r"^(\d\d?)-(\d\d?)-(\d{4})", r"\1/\2/\3", regex=True)
    ends = [year + clock for clock in CLOCKS for year in ("%Y", "%y")]
    readings = {name: read(slashed, [start + end for end in ends], clear) for name, start in ORDERS.items()}
    if order is None:
        unread = {name: np.isnan(reading).sum() for name, reading in readings.items()}
        differ = np.abs(np.subtract(*readings.values())) > 0
        if len(set(unread.values())) == 1 and differ.any():
            raise DataError(
                f"In {column.name!r}, the date {text[differ.argmax()]!r} could be day first or month first. Write it "
                "as YYYY-MM-DD, or for a column give date_order='day-first' or 'month-first' (--date-order)."
            )
        order = min(unread, key=unread.__getitem__)
    return readings[order][codes]


def _since_epoch(stamps: Any) -> np.ndarray:
    index = pd.DatetimeIndex(stamps)
    return np.array(((index.tz_convert(None) if index.tz else index) - EPOCH) / DAY, float)


def as_time(value: Any, name: str, dated: bool) -> float:
    """One time, given the way that the data give theirs."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        value = value / DAY
    if is_date(value) != dated:
        raise DataError(f"{name} must be {'a date' if dated else 'a number'}, like the data's times, not {value!r}.")
    time = days(pd.Series([value], name=name))[0] if dated else pd.to_numeric(value, errors="coerce")
    if not np.isfinite(time):
        raise DataError(f"{name} must be a finite time, not {value!r}.")
    return float(time)


def as_dates(times: Any) -> Any:
    return (EPOCH + pd.to_timedelta(times, unit="D")).round("ms")
