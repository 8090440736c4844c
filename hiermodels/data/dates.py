"""Times given as dates or durations, turned into days."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.errors import DataError

EPOCH = pd.Timestamp("1970-01-01")
DAY = pd.Timedelta(days=1)
LOOKS_LIKE_DATE = (
    r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}([ T].*)?|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4}"
)
NAMED_MONTH = ("%d-%b-%Y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")


def is_date(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(LOOKS_LIKE_DATE, value.strip())) and not re.fullmatch(r"\d{1,3}(\.\d{3})+", value)
    return isinstance(value, datetime.date | np.datetime64)


def holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind in "Mbiufm":
        return column.dtype.kind == "M"
    first = column.head(100).dropna()
    return any(is_date(cell) for cell in first)


def days(column: pd.Series) -> np.ndarray:
    """Days since 1970, with NaN where a cell is not a date. Day and month order must be beyond doubt."""
    if column.dtype.kind == "M":
        return _since_epoch(column)
    codes, text = pd.factorize(column.astype(str).fillna("").str.strip())

    def read(layout: str, cells: pd.Index = text) -> np.ndarray:
        return _since_epoch(pd.to_datetime(cells.where(cells.map(is_date)), format=layout, errors="coerce", utc=True))

    clear = np.fmax.reduce([read("ISO8601", text.where(text.str.match(r"\d{4}"), ""))] + [*map(read, NAMED_MONTH)])
    slashed = text.str.replace(r"^(\d\d?)[-.](\d\d?)[-.]", r"\1/\2/", regex=True)
    clocks = ("%Y", "%y", "%Y %H:%M", "%Y %H:%M:%S")
    day_first, month_first = (
        np.fmax.reduce([clear] + [read(order + clock, slashed) for clock in clocks]) for order in ("%d/%m/", "%m/%d/")
    )
    unread = np.isnan(day_first).sum() - np.isnan(month_first).sum()
    differ = np.abs(day_first - month_first) > 0
    if unread == 0 and differ.any():
        raise DataError(
            f"Column {column.name!r}: the date {text[differ.argmax()]!r} could be day first or month first. "
            "Write dates as YYYY-MM-DD."
        )
    return (day_first if unread <= 0 else month_first)[codes]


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
