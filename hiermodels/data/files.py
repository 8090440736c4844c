"""CSV, TSV, Excel and Parquet files into frames whose cells are not yet interpreted."""

import csv
import io
import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hiermodels import limits
from hiermodels.data.labels import as_text
from hiermodels.errors import DataError, did_you_mean, listing

SEPARATORS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
HEADER_WITHIN = 100


class Cells(NamedTuple):
    """A file's data rows, indexed by line number, and the separator if it was text."""

    frame: pd.DataFrame
    separator: str | None = None


def header_key(name: object) -> str:
    """What is left of a column name once case, spaces and underscores are ignored."""
    return re.sub(r"[\s_]+", " ", as_text(name)).strip().casefold()


def read(path: Path, wanted: Sequence[Any], sheet: str | int | None, encoding: str | None) -> Cells:
    """Read the table that has the ``wanted`` columns. The path ``-`` is standard input."""
    suffix = path.suffix.lower()
    if sheet is not None and suffix not in WORKBOOKS:
        raise DataError(f"{path} is not a workbook, so it has no sheet {sheet!r}.")
    try:
        if str(path) == "-":
            content = sys.stdin.buffer.read(limits.FILE_BYTES + 1)
            _check_size(len(content), "The input")
            return _text(content, "The input", wanted, encoding)
        path = path.expanduser()
        _check_size(path.stat().st_size, path)
        if suffix in WORKBOOKS:
            return _workbook(path, wanted, sheet)
        if suffix in (".parquet", ".pq"):
            return _parquet(path)
        return _text(path.read_bytes(), str(path), wanted, encoding)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None


def check_rows(count: int) -> None:
    if count > limits.ROWS:
        raise DataError(f"The data have {count:,} rows, past the limit of {limits.ROWS:,}. Sum rows within groups.")


def _check_size(size: int, name: object) -> None:
    if size > limits.FILE_BYTES:
        raise DataError(f"{name} is past the limit of {limits.FILE_BYTES / 2**30:g} GiB. Keep only the columns needed.")


def _parquet(path: Path) -> Cells:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        check_rows(file.metadata.num_rows)
        frame = file.read().to_pandas(integer_object_nulls=True)
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    return Cells(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)))


def _find_header(rows: Iterable[Sequence[Any]], wanted: Sequence[Any]) -> tuple[tuple[int, int], int]:
    """The row most like a header, as ((columns found, cells filled), position). The first full match wins."""
    keys = {header_key(name) for name in wanted}
    best = (-1, 0), 0
    for position, row in enumerate(itertools.islice(rows, HEADER_WITHIN)):
        cells = {header_key(cell) for cell in row} - {""}
        score = len(keys & cells), len(cells)
        if cells and score[0] == len(keys) and (len(cells) > 1 or len(row) == 1):
            return score, position
        if score > best[0]:
            best = score, position
    return best


def _text(content: bytes, name: str, wanted: Sequence[Any], encoding: str | None) -> Cells:
    advice = "Save it as UTF-8 CSV, or name its encoding with encoding= (--encoding), such as cp1252 or utf-16."
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8").read().removeprefix("\ufeff")
    except UnicodeError as error:
        raise DataError(f"{name} is not {encoding or 'UTF-8'} text ({error}). {advice}") from None
    except LookupError:
        raise DataError(f"{encoding!r} is not a known text encoding. {advice}") from None
    if "\0" in text:
        raise DataError(f"{name} holds zero bytes, so it is not {encoding or 'UTF-8'} text. {advice}")
    if not text.strip():
        raise DataError(f"{name} is empty.")
    check_rows(text.count("\n") - HEADER_WITHIN)
    head = text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]

    def split(line: str, separator: str) -> list[str]:
        return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])

    found = {separator: _find_header((split(line, separator) for line in head), wanted) for separator in SEPARATORS}
    separator = max(found, key=lambda candidate: found[candidate][0])
    start = found[separator][1]
    # One spare column tells a harmless closing separator from a row that has too many cells.
    width = len(split(head[start], separator))
    body = separator * width + "\n" * (start + 1) + text.split("\n", start)[-1]
    too_many = "Quote any cell that holds the separator, such as a number written 1,234."
    try:
        frame = pd.read_csv(
            io.StringIO(body),
            sep=separator,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).iloc[start + 1 :]
    except pd.errors.ParserError as error:
        if long := re.search(r"in line (\d+), saw", str(error)):
            raise DataError(f"{name}: line {int(long[1]) - 1} has more cells than the header. {too_many}") from None
        raise DataError(f"{name} has a quotation mark that is never closed. Close or remove it.") from None
    frame = frame.fillna("").apply(lambda column: column.str.strip())
    spare = frame.pop(width) != ""
    if spare.any():
        raise DataError(f"{name}: line {spare.idxmax()} has more cells than the header. {too_many}")
    return Cells(_below_header(frame), separator)


def _workbook(path: Path, wanted: Sequence[Any], sheet: str | int | None) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if sheet is not None and str(sheet) not in names:
                raise DataError(f"{path} has no sheet {sheet!r}.{did_you_mean(sheet, names)} It has {listing(names)}.")
            chosen = names if sheet is None else [str(sheet)]
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in chosen}
    except CalamineError as error:
        raise DataError(f"{path} is not a readable workbook ({error}). Save it again as .xlsx or CSV.") from None
    found = {name: _find_header(rows, wanted) for name, rows in sheets.items() if rows}
    if not found:
        raise DataError(f"{path} is empty.")
    matching = [name for name, (score, _) in found.items() if score[0] == len(set(map(header_key, wanted)))]
    if len(matching) > 1:
        raise DataError(f"{path} has these columns on the sheets {listing(matching)}. Choose with sheet= (--sheet).")
    name = max(found, key=lambda candidate: found[candidate][0])
    start = found[name][1]
    frame = pd.DataFrame(sheets[name][start:], dtype=object, index=range(start + 1, len(sheets[name]) + 1))
    return Cells(_below_header(frame.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)))


def _below_header(frame: pd.DataFrame) -> pd.DataFrame:
    """Name the columns from the first row, and drop empty rows and repeats of the header."""
    header, body = frame.iloc[0], frame.iloc[1:]
    body = body[~((body == "").all(axis=1) | (body == header).all(axis=1))]
    return body.set_axis([as_text(name) for name in header], axis=1)
