"""One view of every kind of input, which reads each column once as numbers, labels or times."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data import dates, files, labels, numbers
from hiermodels.errors import DataError, check_choice, did_you_mean, listing

SUMMARY_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sum", "overall", "average", "mean", "pooled"),
    *("totaal", "totale", "summe", "gesamt"),
)
TOTAL = rf"(?i)\W*(all|{'|'.join(SUMMARY_WORDS)})\b.*"


class Parsed(NamedTuple):
    """A column's values, NaN where unreadable, and which cells were empty."""

    values: np.ndarray
    missing: np.ndarray


class Table:
    """Rows from a file, a frame or arrays. ``take`` selects rows and shares the work of reading columns."""

    def __init__(
        self, frame: pd.DataFrame, from_file: bool = False, separator: str | None = None, decimal: str | None = None
    ) -> None:
        check_choice("decimal", decimal, (None, ".", ","))
        files.check_rows(len(frame))
        self.frame, self.from_file, self.separator, self.decimal = frame, from_file, separator, decimal
        self.rows = np.arange(len(frame))
        self._read: dict[tuple[Any, ...], Any] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Table":
        part = copy.copy(self)
        part.rows = self.rows[rows]
        return part

    def _once(self, key: tuple[Any, ...], compute: Any) -> Any:
        if key not in self._read:
            self._read[key] = compute()
        return self._read[key]

    def _matches(self, name: Any) -> list[Any]:
        columns = list(self.frame.columns)
        alike = [column for column in columns if files.header_key(column) == files.header_key(name)]
        return [column for column in alike if column == name] or alike

    def has(self, name: Any) -> bool:
        return bool(self._matches(name))

    def column(self, name: Any) -> pd.Series:
        """The whole column of that name, whatever its case or spacing."""

        def find() -> pd.Series:
            matches, columns = self._matches(name), [column for column in self.frame.columns if column != ""]
            if len(matches) > 1:
                raise DataError(f"There are {len(matches)} columns called {name!r}. Rename all but one.")
            if not matches:
                raise DataError(
                    f"There is no column {name!r}.{did_you_mean(name, columns)} The columns are {listing(columns)}."
                )
            return self.frame[matches[0]]

        return self._once(("column", name), find)

    def place(self, row: int) -> str:
        """Where the user will find this row: a line of a file or an index label of a frame."""
        return f"{'line' if self.separator else 'row'} {labels.as_text(self.frame.index[self.rows[row]])}"

    def cell(self, name: Any, row: int) -> str:
        value = self.column(name).iloc[self.rows[row]]
        return repr(value) if isinstance(value, str) else str(value)

    def labels(self, names: Sequence[Any]) -> tuple[np.ndarray, pd.Index]:
        """Codes into the labels of the whole table, -1 where missing."""
        codes, distinct = self._once(
            ("labels", *names),
            lambda: labels.combine([labels.factorize(self.column(name), self.from_file) for name in names]),
        )
        return codes[self.rows], distinct

    def index_labels(self) -> tuple[np.ndarray, pd.Index]:
        codes, distinct = self._once(
            ("index",), lambda: labels.factorize(pd.Series(self.frame.index.to_flat_index()), False)
        )
        return codes[self.rows], distinct

    def _readings(self, name: Any) -> numbers.Readings:
        return self._once(("readings", name), lambda: numbers.read(self.column(name)))

    def is_numeric(self, name: Any) -> bool:
        """Whether a column is meant as numbers. In a file, most cells decide, so that a typo stays an error."""
        column = self.column(name)
        if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "bM":
            return False
        if column.dtype.kind in "iuf":
            return True
        point, comma, missing = self._readings(name)
        truth = column.astype(str).str.lower().isin(["true", "false"]).to_numpy()
        return bool(2 * (~np.isnan(np.fmax(point, comma)) & ~truth).sum() > (~missing).sum())

    def numbers(self, name: Any, others: Sequence[Any] = (), count: bool = False) -> Parsed:
        """The column as numbers. ``others`` are numeric columns that may show which decimal mark is in use."""
        values = self._once(("numbers", name, count), lambda: self._choose(name, others, count))
        return Parsed(values[self.rows], self._readings(name).missing[self.rows])

    def _choose(self, name: Any, others: Sequence[Any], count: bool) -> np.ndarray:
        readings = self._readings(name)
        if readings.point is readings.comma:
            return readings.point
        by_mark = {".": readings.point, ",": readings.comma}
        if self.decimal:
            return by_mark[self.decimal]
        if readings.marks():
            return min(by_mark.values(), key=lambda values: np.isnan(values).sum())
        ambiguous = readings.ambiguous()
        if not ambiguous.any():
            return readings.point
        marks = set().union(*(self._readings(other).marks() for other in others))
        if len(marks) == 1:
            return by_mark[marks.pop()]
        pointed = self.column(name).astype(str).str.contains(".", regex=False).to_numpy()
        written = "." if pointed[ambiguous].any() else ","
        if written == "." and (self.separator == "," or not self.from_file):
            return readings.point
        if written == "." and self.separator != ";" and not count and pointed[~readings.missing].all():
            return readings.point
        if count and written == "," and self.separator == "," and not ambiguous[~readings.missing].all():
            return readings.point
        first = int(ambiguous.argmax())
        raise DataError(
            f"Column {name!r}, {Table(self.frame, separator=self.separator).place(first)}: "
            f"{self.column(name).iloc[first]!r} could be {readings.point[first]:g} or {readings.comma[first]:g}. "
            "Say which mark is the decimal one with decimal='.' or decimal=',' (--decimal)."
        )

    def holds_dates(self, name: Any) -> bool:
        return self._once(("dated", name), lambda: dates.holds_dates(self.column(name)))

    def times(self, name: Any, others: Sequence[Any] = ()) -> Parsed:
        """The column as numbers, with dates and durations counted in days."""
        column = self.column(name)
        if column.dtype.kind == "m":
            values = (column / dates.DAY).to_numpy(float)
        elif self.holds_dates(name):
            values = self._once(("days", name), lambda: dates.days(column))
        else:
            return self.numbers(name, others)
        missing = np.isnan(values) if column.dtype.kind in "mM" else self._readings(name).missing
        return Parsed(values[self.rows], missing[self.rows])

    def closing_word(self) -> str | None:
        """A word in the last row, such as "Total", that suggests a summary of the rows above."""
        if len(self) < 3 or len(self) != len(self.frame):
            return None
        for position, cell in enumerate(self.frame.iloc[-1]):
            if (
                isinstance(cell, str)
                and re.fullmatch(TOTAL, cell)
                and (self.frame.iloc[:, position] == cell).sum() == 1
            ):
                return cell
        return None


def open_table(
    data: Any,
    wanted: Sequence[Any],
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Table:
    """Open any supported input. In a file, the header is the row that holds the ``wanted`` names."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        cells = files.read(Path(data), wanted, sheet, encoding)
        return Table(cells.frame, True, cells.separator, decimal)
    frame = _as_frame(data)
    levels = [name for name in frame.index.names if name is not None and name in wanted and name not in frame.columns]
    return Table(frame.reset_index(levels) if levels else frame, decimal=decimal)


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping | np.ndarray | list):
        if isinstance(data, Mapping) and not any(np.ndim(values) for values in data.values()):
            data = [data]
        try:
            return pd.DataFrame(dict(data) if isinstance(data, Mapping) else data)
        except (ValueError, TypeError) as error:
            shapes = {name: np.shape(values) for name, values in data.items()} if isinstance(data, Mapping) else ""
            raise DataError(f"The columns do not form a table ({error}). {shapes}") from None
    import narwhals

    try:
        frame = narwhals.from_native(data)
    except TypeError:
        raise DataError(
            f"data must be a pandas, Polars or Arrow frame, a mapping of arrays or a path, not {type(data).__name__}."
        ) from None
    frame = frame.collect() if isinstance(frame, narwhals.LazyFrame) else frame
    return frame.to_arrow().to_pandas(integer_object_nulls=True)
