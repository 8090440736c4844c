"""CSV and TSV: the separator and the header's line are those that show the wanted columns."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hiermodels import limits
from hiermodels.errors import DataError
from hiermodels.io import header

SEPARATORS = ",;\t| "
OPEN_QUOTE = "has a quotation mark that is never closed. Close or remove it."


def read(
    stream: BinaryIO, name: str, wanted: Sequence[Any], encoding: str | None, sep: str | None
) -> tuple[pd.DataFrame, str]:
    """The cells from the header down, as text indexed by line number, and the separator."""
    marks = SEPARATORS if sep is None else _checked(sep)
    content = _as_utf8(stream, name, encoding)
    lines = content.count(b"\n")
    limits.check_rows(lines, slack=header.WITHIN)
    head = [line.decode() for line in itertools.islice(io.BytesIO(content), header.WITHIN)]
    found = {mark: header.find((_split(head[i:], mark) for i in range(len(head))), wanted) for mark in marks}
    # Spaces cut any line into many cells, so they must show more of the wanted columns than another separator does.
    separator = max(found, key=lambda mark: (found[mark].score[0], mark != " ", found[mark].score[1]))
    start = found[separator].position
    width, offset = len(_split(head[start:], separator)), len("".join(head[:start]).encode())
    if not width:
        raise DataError(f"{name} has no header in its first {header.WITHIN} lines.")
    limits.check_cells(lines * width, name, limits.CELLS)
    content = content[offset:]
    if separator == " ":
        # Runs of spaces line the columns up.
        content = re.sub(rb'(?m)("[^"]*+")|^ ++| ++$|( ) ++', rb"\1\2", content)
        width = len(_split([content[: content.index(b"\n")].decode()], separator))
    elif b' "' in content:
        # Arrow takes a quotation mark after a space for text.
        content = re.sub(rb'(?<![^%b\n]) *("(?:[^"]++|"")*+")' % re.escape(separator).encode(), rb"\1", content)
    # R's write.table puts a name before each row, and nothing above those in the header.
    below = [_split([line.strip(" \n")], separator) for line in head[start + 1 :] if line.strip()]
    # Among commas the extra cell may be half of a number, such as 1,234, so there the names must be R's own.
    is_one_short = below and all(len(row) == width + 1 and row[-1] for row in below)
    if is_one_short and (separator != "," or re.match(r'"\d+",', head[start + 1])):
        content, width = separator.encode() + content, width + 1
    cells = _parse(pa.py_buffer(content), separator, width, name, start)
    frame = pa.table([pc.utf8_trim_whitespace(column) for column in cells.columns], cells.column_names).to_pandas()
    one_line_each = len(frame) == lines - start and not any("\n" in column[-1].as_py() for column in cells.columns)
    places = np.arange(len(frame)) if one_line_each else _first_lines(content, separator, name, start)
    return frame.set_axis(pd.Index(places) + start + 1), separator


def _checked(sep: str) -> str:
    mark = "\t" if sep in ("tab", r"\t") else sep
    if not (isinstance(mark, str) and len(mark) == 1 and mark.isascii()) or mark in '"\r\n\0':
        raise ValueError(f"sep= (--sep) must be one character, such as ';' or ' ', or 'tab', not {sep!r}.")
    return mark


def _as_utf8(stream: BinaryIO, name: str, encoding: str | None) -> bytes:
    advice = "Save it as UTF-8 CSV, or name its encoding with encoding= (--encoding), such as cp1252 or utf-16."
    try:
        text = io.TextIOWrapper(stream, encoding or "utf-8").read().removeprefix("\ufeff")
    except UnicodeError as error:
        raise DataError(f"{name} is not {encoding or 'UTF-8'} text ({error}). {advice}") from None
    except LookupError:
        raise DataError(f"{encoding!r} is not a known text encoding. {advice}") from None
    if (zero := text.find("\0")) >= 0:
        line = text.count("\n", 0, zero) + 1
        raise DataError(f"{name} holds a zero byte in line {line}, so it is not {encoding or 'UTF-8'} text. {advice}")
    if not text or text.isspace():
        raise DataError(f"{name} is empty.")
    return (text if text.endswith("\n") else text + "\n").encode()


def _split(lines: list[str], separator: str) -> list[str]:
    """The first row, which goes on into later lines if a quoted cell does."""
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return lines[:1]


def _parse(content: pa.Buffer, separator: str, width: int, name: str, start: int) -> pa.Table:
    """Arrow takes rows of the header's width. The others are padded, or cut if what is cut is empty, and put back."""
    ragged: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    names = [str(position) for position in range(width)]
    try:
        cells = pyarrow.csv.read_csv(
            content,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**22),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        raise DataError(f"{name} has a line of over 4 MB, or it {OPEN_QUOTE}") from None
    if not ragged:
        return cells
    rows = [[text] if header.NOTE.match(text) else _split([text], separator) for text in ragged.values()]
    for position, row in zip(ragged, rows, strict=True):
        if "".join(row[width:]).strip():
            line = start + 1 + _first_lines(content.to_pybytes(), separator, name, start)[position]
            raise DataError(
                f"{name}: line {line} has more cells than the header. "
                "Quote any cell that holds the separator, such as a number written 1,234."
            )
    mended = pa.table([[row[i] if i < len(row) else "" for row in rows] for i in range(width)], schema=cells.schema)
    is_ragged = np.zeros(len(cells) + len(mended), bool)
    is_ragged[list(ragged)] = True
    places = np.where(is_ragged, len(cells) + np.cumsum(is_ragged), np.cumsum(~is_ragged)) - 1
    return pa.concat_tables([cells, mended]).take(places)


def _first_lines(content: bytes, separator: str, name: str, start: int) -> np.ndarray:
    """The line that each row starts on, from 0. A stray quotation mark, which swallows rows, is refused."""
    lines = content.decode().split("\n")[:-1]
    rows, firsts = csv.reader((line + "\n" for line in [*lines, ""]), delimiter=separator), [0]
    try:
        while firsts[-1] < len(lines):
            cells = next(rows)
            if rows.line_num > firsts[-1] + 1:
                next(csv.reader(lines[firsts[-1] : rows.line_num], delimiter=separator, strict=True))
                # Two ditto marks make valid CSV, with the cells between them as one.
                if any(
                    "\n" in cell and {cell[0], cell[-1]} <= {separator, "\n"} and separator in cell for cell in cells
                ):
                    raise csv.Error
            firsts.append(rows.line_num)
    except csv.Error:
        raise DataError(f"{name}: line {start + firsts[-1] + 1} {OPEN_QUOTE}") from None
    return np.array(firsts[:-1])
