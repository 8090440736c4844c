"""Growth data with a column for each time, turned into a row for each observation."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data import dates
from hiermodels.data.labels import as_text
from hiermodels.data.table import Table
from hiermodels.errors import DataError, listing

NUMBERED = re.compile(r"(\D*?)((?<![^\W\d])-)?(\d+(?:[.,]\d+)?)(\D*)")


def to_long(table: Table, kept: Sequence[Any], columns: Sequence[Any] | None, value: str, time: str) -> Table:
    """Stack the time columns, which are ``columns`` or else all those with a number or a date for a header."""
    names = [table.column(name).name for name in kept]
    if columns is None:
        others = [name for name in table.frame.columns if name not in names]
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
                "List the time columns with wide=[...] (--wide)."
            )
        times = [float((match[2] or "") + match[3].replace(",", ".")) for match in matches]
    rows = np.repeat(table.rows, len(times))
    long = table.frame[names].iloc[rows].copy()
    cells = np.column_stack([table.column(name).to_numpy(object)[table.rows] for name in columns])
    long[time] = times * len(table)
    long[value] = pd.array(cells.ravel(), dtype=object)
    return Table(long, table.from_file, table.separator, table.decimal)
