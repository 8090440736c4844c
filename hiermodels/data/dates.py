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
YEAR_MONTH = "year-month"
# 202312 may be a month, a week or a number, and 2010-11 a month or a fiscal year.
YEAR_AND_PART = r"((?:19|20)\d\d)(0[1-9]|[1-4]\d|5[0-3])(?:\.0)?"
CLOCK = r"(\d+ days?,? )?\d+:[0-5]\d:[0-5]\d(\.\d+)?"
# Only units in full, since 5 m may be metres.
IN_WORDS = r"(?i)-?(\d+(\.\d+)? ?(day|hour|minute|second)s?,? ?)+"
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def is_date(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(LOOKS_LIKE_DATE, value.strip()))
    return isinstance(value, datetime.date | np.datetime64 | pd.Period)


def _first_cells(column: pd.Series) -> pd.Series:
    first = column.head(1000).dropna().head(100)
    return first[first != ""] if column.dtype.kind == "O" else first


def holds_dates(column: pd.Series, order: str | None = None) -> bool:
    if column.dtype.kind in "Mbm" or holds_durations(column):
        return column.dtype.kind == "M"
    first = _first_cells(column)
    if any(map(is_date, first)) or (len(first) > 0 and all(re.fullmatch(COMPACT, str(cell)) for cell in first)):
        return True
    if not (len(first) and all(re.fullmatch(YEAR_AND_PART, str(cell)) for cell in first)):
        return False
    numbers = pd.Series(pd.to_numeric(column, errors="coerce").dropna().unique())
    if order != YEAR_MONTH and len(numbers) > 1 and numbers.astype(str).str.fullmatch(YEAR_AND_PART).all():
        raise DataError(
            f"In {column.name!r}, times such as {first.iloc[0]} look like a year and a month or week, which are not "
            "evenly spaced as numbers. For months give date_order='year-month' (--date-order). Otherwise write dates "
            "as YYYY-MM-DD, or count the times from the start."
        )
    return order == YEAR_MONTH


def holds_durations(column: pd.Series) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind == "m"
    first = _first_cells(column).astype(str).str.strip()
    if first.str.fullmatch(CLOCK).any():
        return True
    # Beside a word such as "baseline", they name occasions.
    is_worded = len(first) > 0 and first.str.fullmatch(IN_WORDS).all()
    return bool(is_worded and column.dropna().astype(str).str.strip().str.fullmatch(f"{IN_WORDS}|").all())


def is_duration(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(CLOCK, value) or re.fullmatch(IN_WORDS, value))


def elapsed_days(column: pd.Series) -> np.ndarray:
    """Durations such as 25:15:00 or 5 days in days, with NaN where a cell is not one."""
    if column.dtype.kind == "m":
        return (column / DAY).to_numpy(float, na_value=np.nan)
    codes, text = pd.factorize(column.astype(str).fillna("").str.strip())
    text = text.where(text.str.fullmatch(CLOCK) | text.str.fullmatch(IN_WORDS)).str.lower()
    return (pd.to_timedelta(text, errors="coerce") / DAY).to_numpy(float)[codes]


def days(column: pd.Series, order: str | None = None) -> np.ndarray:
    """Days since 1970, with NaN where a cell is not a date. With no ``order``, day and month must be beyond doubt."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        return _since_epoch(column)
    codes, text = pd.factorize(column.astype(str).fillna("").str.strip())
    text = text.str.replace(f"^{COMPACT}$", r"\1-\2-\3", regex=True)
    if order == YEAR_MONTH:
        text, order = text.str.replace(f"^{YEAR_AND_PART}$", r"\1-\2", regex=True), None
    else:
        _check_not_fiscal(column.name, text)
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
    _check_century(column.name, text, readings[order])
    return readings[order][codes]


def _check_not_fiscal(name: Any, text: pd.Index) -> None:
    spans = text[text.str.fullmatch(r"\d{4}-\d\d")]
    if len(spans) > 1 and all((int(span[:4]) + 1) % 100 == int(span[5:]) for span in spans):
        raise DataError(
            f"In {name!r}, {spans[0]!r} could be a fiscal year or a month. Write a fiscal year as the year it starts "
            "in, or for months give date_order='year-month' (--date-order)."
        )


def _check_century(name: Any, text: pd.Index, times: np.ndarray) -> None:
    """Two-digit years are put in 1969 to 2068. Over more than half a century, the other way round may be meant."""
    known = ~np.isnan(times)
    short = known & ~text.str.contains(r"\d{4}")
    if short.any() and np.ptp(times[known]) > 50 * 365.25:
        raise DataError(
            f"In {name!r}, the century of {text[short][times[short].argmax()]!r} is in doubt. "
            "Write the years with four digits."
        )


def _since_epoch(stamps: Any) -> np.ndarray:
    index = pd.DatetimeIndex(stamps)
    return np.array(((index.tz_convert(None) if index.tz else index) - EPOCH) / DAY, float)


def as_time(value: Any, name: str, dated: bool) -> float:
    """One time, given the way that the data give theirs."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        value = value / DAY
    elif is_duration(value):
        value = elapsed_days(pd.Series([value]))[0]
    if is_date(value) != dated:
        raise DataError(f"{name} must be {'a date' if dated else 'a number'}, like the data's times, not {value!r}.")
    time = days(pd.Series([value], name=name))[0] if dated else pd.to_numeric(value, errors="coerce")
    if not np.isfinite(time):
        raise DataError(f"{name} must be a finite time, not {value!r}.")
    return float(time)


def as_dates(times: Any) -> Any:
    return (EPOCH + pd.to_timedelta(times, unit="D")).round("ms")
