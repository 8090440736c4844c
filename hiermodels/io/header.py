"""Finding the header among a file's first rows, and the data between it and any footnotes.

If only one column is wanted, the header is the fullest row that has it. Text below the table is a footnote if an empty
row sets it apart, or if it reads as one: "Source:", "Note:", "*", "---" or a sentence. A last line with only a name is
a group whose numbers are missing.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels.text import as_text

WITHIN = 100
MOST_FOOTNOTES = 300
NUMERAL = re.compile(r"\d[\d.,:/-]*")
NOTE = re.compile(r"(?i)\W*((data )?sources?|(foot)?notes?|quelle|citation)\s*:|©")


class Found(NamedTuple):
    """A row's score as a header, (wanted columns found, cells filled), and its position."""

    score: tuple[int, int]
    position: int


def key(name: object) -> str:
    """What is left of a column name once case, spaces and underscores are ignored."""
    text = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFC", as_text(name))).strip().casefold()
    # This is what pandas calls a blank corner.
    return "" if text == "unnamed: 0" else text


def find(rows: Iterable[Sequence[Any]], wanted: Sequence[Any]) -> Found:
    """The first row with all the ``wanted`` names. One name may be in a title too, so then the fullest row wins."""
    keys = {key(name) for name in wanted}
    best = Found((-1, 0), 0)
    for position, row in enumerate(itertools.islice(rows, WITHIN)):
        texts = [key(cell) for cell in row]
        cells = [text for text in texts if text]
        blank_corner = len(texts) > 2 and not texts[0] and all(texts[1:3])
        names = [*cells, ""] if blank_corner else cells
        found = Found((len(keys.intersection(names)), len(names)), position)
        # Times along the top of wide data: the rows below hold labels, which are not names of columns.
        if blank_corner and len(keys) == 1 and best.score[0] < 1 and all(map(NUMERAL.fullmatch, cells)):
            return found
        if found.score[0] == len(keys) != 1 and len(cells) > 1:
            return found
        if found.score > best.score:
            best = found
    return best


def below(frame: pd.DataFrame, wanted: Sequence[Any]) -> tuple[pd.DataFrame, list[str]]:
    """Name the columns from the first row, and drop empty rows, repeats of the header and footnotes."""
    names, body = frame.iloc[0], frame.iloc[1:]
    empty, repeat = np.ones(len(body), bool), np.ones(len(body), bool)
    for name, (_, column) in zip(names, body.items(), strict=True):
        empty &= (column == "").to_numpy() if empty.any() else False
        repeat &= (column == name).to_numpy() if repeat.any() else False
    first_is_used = key(names.iloc[0]) in map(key, wanted)
    footnotes, notes = _footnotes(body, empty, first_is_used), []
    if footnotes:
        text = " ".join(map(as_text, body.iloc[footnotes[0]])).strip()[:60]
        more = f" and {len(footnotes) - 1} more lines" if len(footnotes) > 1 else ""
        notes.append(f"Left out the note {text!r}{more} below the table.")
    dropped = empty | repeat
    dropped[footnotes] = True
    body = (body[~dropped] if dropped.any() else body).set_axis([as_text(name) for name in names], axis=1)
    # A closing separator makes a column with no name and no cells.
    return body.loc[:, [name != "" or bool((column != "").any()) for name, column in body.items()]], notes


def _footnotes(body: pd.DataFrame, empty: np.ndarray, first_is_used: bool) -> list[int]:
    """The closing rows of text alone, from the first that cannot be a group whose numbers are missing."""
    closing: list[int] = []
    notes: list[int] = []
    for row in range(len(body) - 1, max(0, len(body) - MOST_FOOTNOTES), -1) if body.shape[1] > 1 else ():
        if empty[row]:
            notes = closing[::-1]
            continue
        cells = body.iloc[row].tolist()
        text, *others = (cell for cell in cells if cell != "")
        if not isinstance(text, str):
            break
        # A source's year may spill into a second cell. A row of data may have a remark in its first.
        numbers = sum(bool(NUMERAL.fullmatch(as_text(cell))) for cell in others)
        announced = bool(NOTE.match(text)) and numbers <= int(first_is_used)
        has_words = bool(re.search(r"[^\W\d]{2}|--", text))
        if not announced and (others or not has_words):
            break
        closing.append(row)
        sentence = len(text.split()) > 7 or text.startswith(("*", "†", "--"))
        if announced or sentence or (cells[0] != "" and not first_is_used and not text.isalnum()):
            notes = closing[::-1]
    return notes
