"""Growth data with a column for each time, turned into a row for each observation."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels import limits
from hiermodels.data import dates
from hiermodels.data.labels import as_text
from hiermodels.data.table import Table
from hiermodels.errors import DataError, listing

NUMBERED = re.compile(r"(\D*?)((?<![^\W\d])-)?(\d+(?:[.,]\d+)?)(\D*)")


def to_long(table: Table, kept: Sequence[Any], columns: Sequence[Any] | None, value: str, time: str) -> Table:
    """Stack the time columns, which are ``columns`` or else all those with a number or a date for a header."""
    names = [table.column(name).name for name in kept]
    if columns is None:
        others = [name for name in table.frame.columns if name not in names and not str(name).startswith("Unnamed: ")]
        columns = [name for name in others if dates.is_date(name) or NUMBERED.fullmatch(as_text(name))]
    headers = [as_text(name) for name in columns]
    if len(headers) < 2:
        raise DataError(
            "Wide data need at least two columns headed by times, such as '8', 'day 15' or '2024-03-01'; the columns "
            f"are {listing(list(table.frame.columns))}. For one row an observation, name value= and time=."
        )
    times: list[Any] = list(headers)
    if not all(map(dates.is_date, headers)):
        matches = [match for header in headers if (match := NUMBERED.fullmatch(header))]
        if len(matches) < len(headers) or len({(m[1].strip().lower(), m[4].strip().lower()) for m in matches}) > 1:
            raise DataError(
                f"The headers {listing(headers)} do not all give a time in the same way. "
                "List the time columns with wide=[...] (--times)."
            )
        if doubtful := [match[0] for match in matches if re.fullmatch(r"[1-9]\d{0,2},\d{3}", match[3])]:
            raise DataError(f"The comma in the header {doubtful[0]!r} could be a decimal mark or not. Leave it out.")
        times = [float((match[2] or "") + match[3].replace(",", ".")) for match in matches]
    if len(set(times)) < len(times):
        raise DataError(f"Two of the headers {listing(headers)} give the same time. Rename one, or leave it out.")
    if value in names or time in names or value == time:
        raise DataError(f"The quantities cannot be called {value!r} and {time!r}. Name others with value= and time=.")
    limits.check_rows(len(table) * len(times))
    rows, which = np.divmod(np.arange(len(table) * len(times)), len(times))
    long = table.frame[list(dict.fromkeys(names))].iloc[table.rows[rows]]
    stacked = pd.concat([table.column(name).iloc[table.rows] for name in columns], ignore_index=True)
    long[time] = pd.Series(times).array.take(which)
    long[value] = stacked.array.take(which * len(table) + rows)
    note = f"The times come from the headers {listing(headers)}."
    return _Long(long, table, headers, [*table.notes, note])


class _Long(Table):
    """Stacked rows, which an error traces back to the user's own row and column."""

    def __init__(self, frame: pd.DataFrame, wide: Table, headers: Sequence[str], notes: Sequence[str]) -> None:
        super().__init__(frame, wide.from_file, wide.separator, wide.decimal, wide.date_order, notes)
        self.headers = headers

    def _place(self, position: int) -> str:
        return f"{super()._place(position)} under {self.headers[position % len(self.headers)]!r}"
