"""One view of every kind of input, which reads each column once as numbers, labels or times."""

import copy
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels import limits
from hiermodels.data import dates, labels, numbers
from hiermodels.data.missing import MissingValues
from hiermodels.errors import DataError, check_choice, did_you_mean, listing
from hiermodels.io import header, reading

READING = ("sheet", "encoding", "decimal", "date_order", "sep", "na_values")


class Parsed(NamedTuple):
    """A column's values, NaN where unreadable, and which cells were empty."""

    values: np.ndarray
    missing: np.ndarray


class Table:
    """Rows from a file, a frame or arrays. ``take`` selects rows and shares the work of reading columns.

    A frame, or a file such as Parquet, ``is_typed``: its text was meant as text.
    """

    def __init__(
        self,
        cells: reading.FileCells,
        from_file: bool = False,
        decimal: str | None = None,
        date_order: str | None = None,
        na_values: Any = None,
    ) -> None:
        check_choice("decimal", decimal, (None, ".", ","))
        check_choice("date_order", date_order, (None, *dates.ORDERS, dates.YEAR_MONTH))
        self.notes, self.separator, self.is_typed = cells.notes, cells.separator, cells.is_typed
        self.from_file, self.decimal, self.date_order = from_file, decimal, date_order
        self.missing_values = MissingValues(na_values, has_usual_texts=not self.is_typed)
        self._hold(cells.frame)
        for name in self.missing_values.by_column:
            self.given_column(name)

    def _hold(self, frame: pd.DataFrame) -> None:
        limits.check_rows(len(frame))
        self.frame = frame
        self.rows, self._whole = np.arange(len(frame)), True
        # The columns that fit_many has cut the table by, which are no part of any slice's data.
        self.sliced_by: Sequence[Any] = ()
        self._read: dict[tuple[Any, ...], Any] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Table":
        part = copy.copy(self)
        part.rows, part._whole = self.rows[rows], False
        return part

    def whole(self) -> "Table":
        return self if self._whole else self.once(("whole",), self._all_rows)

    def _all_rows(self) -> "Table":
        whole = copy.copy(self)
        whole.rows, whole._whole = np.arange(len(self.frame)), True
        return whole

    def with_columns(self, columns: Mapping[Any, Any]) -> "Table":
        """With these whole columns added or replaced."""
        frame = self.frame.copy(deep=False)
        for name, values in columns.items():
            frame[name] = values
        changed = copy.copy(self)
        changed.frame, changed._read = frame, {}
        return changed

    def with_frame(self, frame: pd.DataFrame) -> "Table":
        """Other cells, to be read as these are."""
        other = copy.copy(self)
        other._hold(frame)
        return other

    def once[Value](self, key: tuple[Any, ...], compute: Callable[[], Value]) -> Value:
        """Something about the whole table, worked out once for all of its parts."""
        if key not in self._read:
            self._read[key] = compute()
        return self._read[key]

    def _matches(self, name: Any) -> list[Any]:
        columns = list(self.frame.columns)
        alike = [column for column in columns if header.key(column) == header.key(name)]
        return [column for column in alike if column == name] or alike

    def has(self, name: Any) -> bool:
        return bool(self._matches(name))

    def column(self, name: Any) -> pd.Series:
        """The whole column of that name, whatever its case or spacing, with its missing cells empty."""
        return self.once(("column", name), lambda: self.missing_values.blanked(self.given_column(name), self.from_file))

    def given_column(self, name: Any) -> pd.Series:

        def find() -> pd.Series:
            matches, columns = self._matches(name), list(self.frame.columns)
            if len(matches) > 1:
                raise DataError(f"There are {len(matches)} columns called {name!r}. Rename all but one.")
            if not matches:
                unsplit = self.separator and len(columns) < 2
                advice = " Name the character between the cells with sep= (--sep)." if unsplit else ""
                raise DataError(
                    f"There is no column {name!r}.{did_you_mean(name, columns)} "
                    f"The columns are {listing(columns)}.{advice}"
                )
            return _with_pandas_categories(self.frame[matches[0]])

        return self.once(("given", name), find)

    def place(self, row: int) -> str:
        """Where the user will find this row: a line of a file or an index label of a frame."""
        return self._place(self.rows[row])

    def _place(self, position: int) -> str:
        return f"{'line' if self.separator else 'row'} {labels.as_text(self.frame.index[position])}"

    def cell(self, name: Any, row: int) -> str:
        value = self.given_column(name).iloc[self.rows[row]]
        return (repr(value[:80]) if value else "an empty cell") if isinstance(value, str) else str(value)

    def labels(self, names: Sequence[Any]) -> tuple[np.ndarray, pd.Index]:
        """Codes into the labels of the whole table, -1 where missing."""
        codes, distinct = self._labels(*names)
        return self._own(codes), distinct

    def _labels(self, *names: Any) -> tuple[np.ndarray, pd.Index]:
        if len(names) == 1:
            return self.once(("labels", *names), lambda: labels.factorize(self.column(*names), self.from_file))
        return self.once(("labels", *names), lambda: labels.combine([self._labels(name) for name in names]))

    def doubts(self, names: Sequence[Any]) -> list[str]:
        def find() -> list[str]:
            notes = labels.doubts(self._labels(*names)[1])
            for column in (self.column(name) for name in names if self.column(name).dtype == object):
                cells = pd.Index([labels.as_text(cell) for cell in column.dropna().unique()])
                if twice := cells[cells.duplicated()].tolist():
                    notes.append(f"The label {listing(twice)} is stored as a number and as text, and is one group.")
            return notes

        return self.once(("doubts", *names), find)

    def _own(self, values: np.ndarray) -> np.ndarray:
        """This part's share of a whole column. It may be the cached array itself, so it must not be changed."""
        return values if self._whole else values[self.rows]

    def index_labels(self) -> tuple[np.ndarray, pd.Index]:
        codes, distinct = self.once(
            ("index",), lambda: labels.factorize(pd.Series(self.frame.index.to_flat_index()), False)
        )
        return self._own(codes), distinct

    def _readings(self, name: Any) -> numbers.Readings:
        return self.once(("readings", name), lambda: numbers.read(self.column(name)))

    def is_numeric(self, name: Any) -> bool:
        """Whether a column is meant as numbers. In a file, most cells decide, so that a typo stays an error."""
        column = self.column(name)
        if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "bM":
            return False
        if column.dtype.kind in "iuf":
            return True
        point, comma, missing, truth = self._readings(name)
        return not truth and self.once(
            ("numeric", name), lambda: bool(2 * (~np.isnan(np.fmax(point, comma))).sum() > (~missing).sum())
        )

    def numbers(self, name: Any, others: Sequence[Any] = (), count: bool = False) -> Parsed:
        """The column as numbers. ``others`` are numeric columns that may show which decimal mark is in use."""
        values = self.once(("numbers", name, count), lambda: self._choose(name, others, count))
        return Parsed(self._own(values), self._own(self._readings(name).missing))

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
        # Text in a frame follows the conventions of a comma-separated file.
        mark = numbers.usual_mark(self.column(name), readings, self.separator if self.from_file else ",", count)
        if mark:
            return by_mark[mark]
        first = int(ambiguous.argmax())
        raise DataError(
            f"Column {name!r}, {self._place(first)}: "
            f"{self.column(name).iloc[first]!r} could be {readings.point[first]:g} or {readings.comma[first]:g}. "
            "Say which mark is the decimal one with decimal='.' or decimal=',' (--decimal)."
        )

    def withheld(self, name: Any, parsed: Parsed) -> pd.Series:
        """The text of each cell, by row, that stands in for a number: "<5", "*" or "Too few to report"."""
        rows = np.flatnonzero(np.isnan(parsed.values) & ~parsed.missing)
        if not len(rows):
            return pd.Series(dtype=str)
        text = self.column(name).iloc[self.rows[rows]].astype(str).str.strip().set_axis(rows)
        return text[text.str.fullmatch(numbers.WITHHELD)]

    def holds_dates(self, name: Any) -> bool:
        return self.once(("dated", name), lambda: dates.holds_dates(self.column(name), self.date_order))

    def times(self, name: Any, others: Sequence[Any] = ()) -> Parsed:
        """The column as numbers, with dates and durations counted in days."""
        column = self.column(name)
        if self.once(("durations", name), lambda: dates.holds_durations(column)):
            values = self.once(("days", name), lambda: dates.elapsed_days(column))
        elif self.holds_dates(name):
            values = self.once(("days", name), lambda: dates.days(column, self.date_order))
        else:
            return self.numbers(name, others)
        typed = column.dtype.kind in "mM"
        missing = np.isnan(values) if typed else self._readings(name).missing
        return Parsed(self._own(values), self._own(missing))


def open_table(
    data: Any,
    wanted: Sequence[Any],
    sheet: str | int | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    sep: str | None = None,
    na_values: Any = None,
) -> Table:
    """Open any supported input. In a file, the header is the row that holds the ``wanted`` names."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike | io.IOBase):
        cells = reading.read(data if isinstance(data, io.IOBase) else Path(data), wanted, sheet, encoding, sep)
        return Table(cells, True, decimal, date_order, na_values)
    frame = _as_frame(data)
    levels = [name for name in frame.index.names if name is not None and name in wanted and name not in frame.columns]
    return Table(
        reading.FileCells(frame.reset_index(levels) if levels else frame), False, decimal, date_order, na_values
    )


def _with_pandas_categories(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.ArrowDtype) and str(column.dtype).startswith("dictionary"):
        return pd.Series(_as_column(column.array.__arrow_array__()), column.index, name=column.name)
    return column


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        return _from_columns({name: _as_column(values) for name, values in data.items()})
    if isinstance(data, np.ndarray | list) and np.ndim(data[:1]) <= 2:
        # As objects, integers beside a None do not become floats.
        return pd.DataFrame(data, dtype=object).infer_objects() if isinstance(data, list) else pd.DataFrame(data)
    import narwhals

    try:
        frame = narwhals.from_native(data)
    except TypeError:
        raise DataError(
            f"data must be a pandas, Polars or Arrow frame, a mapping of arrays or a path, not {type(data).__name__}."
        ) from None
    frame = frame.head(limits.ROWS + 1).collect() if isinstance(frame, narwhals.LazyFrame) else frame
    limits.check_rows(len(frame))
    return reading.from_arrow(frame.to_arrow())


def _as_column(values: Any) -> Any:
    values = list(values) if isinstance(values, Iterator) else values
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return values
    if isinstance(values, list | tuple) and any(value is None for value in values):
        # As floats, long identifiers would be merged.
        return np.fromiter(values, object)
    if hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        import pyarrow

        whole = hasattr(values, "__arrow_c_array__")
        return reading.from_arrow(pyarrow.array(values) if whole else pyarrow.chunked_array(values)).array
    # An xarray column, which pandas would otherwise take a cell at a time.
    return np.asarray(values) if hasattr(values, "to_numpy") else values


def _from_columns(columns: dict[Any, Any]) -> pd.DataFrame:
    lengths = {name: len(values) for name, values in columns.items() if pd.api.types.is_list_like(values)}
    limits.check_rows(max(lengths.values(), default=0))
    try:
        return pd.DataFrame(columns if lengths else [columns])
    except (ValueError, TypeError) as error:
        raise DataError(f"The columns do not form a table ({error}). Their lengths are {lengths}.") from None
