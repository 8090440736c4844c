"""Text files, workbooks, Parquet and statistical packages' files into frames whose cells are not yet interpreted."""

import io
import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pandas.io.common import get_handle

from hiermodels import limits
from hiermodels.errors import DataError
from hiermodels.io import header, packages
from hiermodels.text import sorted_labels

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
UNREADABLE = (OSError, EOFError, ImportError, ValueError, zlib.error, lzma.LZMAError, zipfile.error, tarfile.TarError)


class FileCells(NamedTuple):
    """A file's data rows, indexed by line number; what was left out; and the separator if it was text.

    Only text files and workbooks leave the type of a column to the reader.
    """

    frame: pd.DataFrame
    notes: Sequence[str] = ()
    separator: str | None = None
    is_typed: bool = True


def read(
    source: Path | io.IOBase, wanted: Sequence[Any], sheet: str | int | None, encoding: str | None, sep: str | None
) -> FileCells:
    """Read the table that has the ``wanted`` columns. The path ``-`` is standard input."""
    if isinstance(source, Path) and str(source) != "-":
        name, suffix, source = str(source), source.suffix.lower(), source.expanduser().absolute()
        if source.is_dir():
            return _parquet(source, name)
    else:
        suffix = Path(str(getattr(source, "name", ""))).suffix.lower()
        name = str(source.name) if suffix and hasattr(source, "name") else "The input"
    if sheet is not None and suffix not in WORKBOOKS:
        raise DataError(f"{name} is not a workbook, so it has no sheet {sheet!r}.")
    content = _content(source, name)
    if suffix in WORKBOOKS:
        from hiermodels.io import workbook

        return FileCells(*header.below(workbook.read(content, name, wanted, sheet), wanted), is_typed=False)
    if suffix in packages.READERS:
        return _numbered(packages.read(content, name, suffix, wanted))
    if suffix in PARQUET or content.getbuffer()[:5] == b"PAR1\x15":
        return _parquet(content, name)
    from hiermodels.io import delimited

    encoding = None if isinstance(source, io.TextIOBase) else encoding
    frame, separator = delimited.read(content, name, wanted, encoding, sep)
    return FileCells(*header.below(frame, wanted), separator, is_typed=False)


def from_arrow(table: Any) -> Any:
    """A table or a column in pandas. Integers with gaps must not become floats, which merge long identifiers."""
    found = table.to_pandas(integer_object_nulls=True, date_as_object=False)
    if isinstance(found, pd.Series):
        return _in_order(found)
    return found if table.schema.pandas_metadata else found.apply(_in_order)


def _in_order(column: pd.Series) -> pd.Series:
    """Outside pandas, an unordered dictionary lists its values as the rows happen to meet them, so they are sorted."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.cat.ordered:
        return column
    return column.cat.reorder_categories(sorted_labels(column.cat.categories))


def _content(source: Path | io.IOBase, name: str) -> io.BytesIO:
    """The bytes, unpacked as pandas would. A pipe or an archive has no size until it is read."""
    content = io.BytesIO()
    try:
        stream = sys.stdin.buffer if str(source) == "-" else source
        if isinstance(stream, Path):
            limits.check_bytes(stream.stat().st_size, name)
        with get_handle(stream, "rb", compression="infer", is_text=False) as opened:
            while content.tell() <= limits.FILE_BYTES and (block := opened.handle.read(2**24)):
                content.write(block.encode() if isinstance(block, str) else block)
    except DataError:
        raise
    except UNREADABLE as error:
        raise DataError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None
    limits.check_bytes(content.tell(), name)
    content.seek(0)
    return content


def _parquet(source: Path | io.BytesIO, name: str) -> FileCells:
    import pyarrow
    import pyarrow.parquet

    try:
        data = pyarrow.parquet.ParquetDataset(source if isinstance(source, Path) else pyarrow.py_buffer(source.read()))
        if not data.fragments:
            raise DataError(f"Cannot read {name}: it is a folder with no Parquet files.")
        rows = sum(part.metadata.num_rows for part in data.fragments)
        limits.check_rows(rows)
        limits.check_cells(rows * len(data.schema), name, limits.CELLS)
        frame = from_arrow(data.read())
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{name} is not a readable Parquet file, or a folder of them: {error}") from None
    unique = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return _numbered(frame.reset_index(unique) if unique else frame)


def _numbered(frame: pd.DataFrame) -> FileCells:
    return FileCells(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)))
