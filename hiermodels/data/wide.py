"""Growth data with a column for each time or for each group, turned into a row for each observation."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels import limits
from hiermodels.data import dates
from hiermodels.data.labels import as_text
from hiermodels.data.table import Table
from hiermodels.errors import DataError, listing

NUMBERED = re.compile(r"(\D*?)((?<![^\W\d])-)?(\d+(?:[.,]\d+)?)(\D*)")
OCCASION = re.compile(
    r"(?i)(.*[\W_])?(base(line)?|bl|pre|post|start|initial|before|after|final|end|follow.?up)([\W_].*)?"
)
TIME_NAME = re.compile(
    r"(?i)(elapsed.)?(t|time|date|cycle|(second|minute|hour|day|week|month|year)s?)( ?[(\[].*|_[smhd]\w*)?"
)
WELL = re.compile(r"[A-H]\d\d?")


def to_long(
    table: Table, kept: Sequence[Any], columns: Sequence[Any] | Mapping[Any, Any] | None, value: str, time: str
) -> Table:
    """Stack the time columns: ``columns``, which may map to their times, or all headed by a number or a date."""
    names = [table.column(name).name for name in kept]
    if columns is None:
        others = _others(table, names)
        columns = [name for name in others if _is_clock(name) or NUMBERED.fullmatch(as_text(name))]
        _check_not_groups(table, names[0], columns)
        _check_none_left_out(table, others, columns)
    headers = [as_text(name) for name in columns]
    if len(headers) < 2:
        raise DataError(
            "Wide data need at least two columns headed by times, such as '8', 'day 15' or '2024-03-01'; the columns "
            f"are {listing(list(table.frame.columns))}. For one row an observation, name value= (--value) and "
            "time= (--time)."
        )
    given = list(columns.values()) if isinstance(columns, Mapping) else [None] * len(headers)
    read = iter(_times([header for header, stated in zip(headers, given, strict=True) if stated is None]))
    times = [next(read) if stated is None else stated for stated in given]
    if len(set(times)) < len(times):
        raise DataError(f"Two of the headers {listing(headers)} give the same time. Rename one, or leave it out.")
    note = f"The times come from the headers {listing(headers)}."
    return _stacked(table, names, list(columns), time, times, value, note)


def groups_to_long(table: Table, time: Any, columns: Sequence[Any] | None, group: str, value: str) -> Table:
    """Stack the groups' columns: ``columns``, or all that hold numbers beside the column of times."""
    names = [table.column(time).name]
    if columns is None:
        others = _others(table, names)
        columns = [name for name in others if table.is_numeric(name)]
        left_out = [name for name in others if name not in columns]
    else:
        left_out = []
    if not columns:
        raise DataError(f"There is no column of numbers beside {time!r}. The columns are {listing(list(table.frame))}.")
    headers = [as_text(name) for name in columns]
    note = f"The groups are the columns {listing(headers)}."
    note += f" Left out {listing(left_out)}, whose cells are not mostly numbers." if left_out else ""
    return _stacked(table, names, columns, group, headers, value, note)


def _others(table: Table, names: Sequence[Any]) -> list[Any]:
    taken = [*names, "", *(table.column(name).name for name in table.sliced_by)]
    return [name for name in table.frame.columns if name not in taken and not str(name).startswith("Unnamed: ")]


def _is_clock(header: Any) -> bool:
    return dates.is_date(header) or bool(re.fullmatch(dates.CLOCK, as_text(header)))


def _times(headers: list[str]) -> list[Any]:
    if all(map(_is_clock, headers)) or all(re.fullmatch(dates.YEAR_AND_PART, header) for header in headers):
        return headers
    matches = [match for header in headers if (match := NUMBERED.fullmatch(header))]
    units = {(match[1].strip().lower(), match[4].strip().lower().removesuffix("s")) for match in matches}
    if len(matches) < len(headers) or len(units) > 1:
        raise DataError(
            f"The headers {listing(headers)} do not all give a time in the same way. List the time columns with "
            "wide=[...] (--times), or give their times, as in wide={'baseline': 0, ...} (--times baseline=0 ...)."
        )
    if doubtful := [match[0] for match in matches if re.fullmatch(r"[1-9]\d{0,2},\d{3}", match[3])]:
        raise DataError(f"The comma in the header {doubtful[0]!r} could be a decimal mark or not. Leave it out.")
    return [float((match[2] or "") + match[3].replace(",", ".")) for match in matches]


def _check_not_groups(table: Table, label: Any, columns: Sequence[Any]) -> None:
    """Refuse a table that lies the other way: times down the side, and wells or subjects along the top."""
    headers = [as_text(name) for name in columns]
    if not headers or any(_is_clock(header) or not re.match(r"[^\W\d]", header) for header in headers):
        return
    if any(TIME_NAME.fullmatch(re.sub(r"[\W\d_]", "", header)) for header in headers):
        return
    side = table.column(label)
    counts_up = table.is_numeric(label) and as_text(side.iloc[0]) in ("0", "0.0")
    wells = all(map(WELL.fullmatch, headers)) and (counts_up or dates.holds_durations(side))
    if wells or TIME_NAME.fullmatch(as_text(label)):
        raise DataError(
            f"Column {label!r} seems to hold times, and the headers {listing(headers)} to be groups. If so, give "
            f"time={label!r} (--time) with wide=True (--wide), and no group. If the headers are times, list them with "
            "wide=[...] (--times)."
        )


def _check_none_left_out(table: Table, others: Sequence[Any], columns: Sequence[Any]) -> None:
    """Refuse a column such as "baseline": named like an occasion, or beside the times and with values like theirs."""
    for position, name in enumerate(others):
        if name in columns or not columns or list(table.frame.columns).count(name) > 1 or not table.is_numeric(name):
            continue
        beside = [other for other in others[max(0, position - 1) : position + 2] if other in columns]
        own, *theirs = (pd.Series(table.numbers(each, others).values).median() for each in (name, *beside))
        if OCCASION.fullmatch(as_text(name)) or any(0.5 * abs(x) <= abs(own) <= 1.5 * abs(x) for x in theirs):
            raise DataError(
                f"Column {name!r} looks like a measurement, but its header gives no time. Give every column's time, "
                f"as in wide={{{name!r}: 0, {columns[0]!r}: ...}} (--times {name}=0 ...), or list the time columns "
                "without it in wide=[...] (--times)."
            )


def _stacked(
    table: Table, kept: Sequence[Any], columns: Sequence[Any], key: str, keys: Sequence[Any], value: str, note: str
) -> Table:
    """A row for each cell of ``columns``, with the ``kept`` columns, its column's ``key`` and its ``value``."""
    if value in kept or key in kept or value == key:
        raise DataError(
            f"The quantities cannot be called {value!r} and {key!r}. Name others with value= (--value) and "
            "time= (--time)."
        )
    limits.check_rows(len(table) * len(keys))
    rows, which = np.divmod(np.arange(len(table) * len(keys)), len(keys))
    long = table.frame[list(dict.fromkeys(kept))].iloc[table.rows[rows]]
    stacked = pd.concat([table.column(name).iloc[table.rows] for name in columns], ignore_index=True)
    long[key] = pd.Series(keys).array.take(which)
    long[value] = stacked.array.take(which * len(table) + rows)
    return _Long(long, table, [as_text(name) for name in columns], [*table.notes, note])


class _Long(Table):
    """Stacked rows, which an error traces back to the user's own row and column."""

    def __init__(self, frame: pd.DataFrame, wide: Table, headers: Sequence[str], notes: Sequence[str]) -> None:
        vars(self).update(vars(wide), notes=notes)
        self._hold(frame)
        self.headers = headers

    def _place(self, position: int) -> str:
        return f"{super()._place(position)} under {self.headers[position % len(self.headers)]!r}"
