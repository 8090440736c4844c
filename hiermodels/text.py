"""Values as text, which stays text in a terminal and in a spreadsheet."""

import datetime
import re
from collections.abc import Iterable
from typing import Any

JOINER = " / "
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def as_text(value: Any) -> str:
    """One spelling for a value, whichever type a reader gave it."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, tuple):
        return JOINER.join(map(as_text, value))
    # The command line imports this module, and its --help must not wait for these.
    import numpy as np
    import pandas as pd

    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime | np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return str(value)


def sorted_labels(labels: Iterable[Any]) -> list[Any]:
    """The distinct labels in order: as numbers if they all are, and otherwise as text."""
    ordered = sorted(set(labels))
    try:
        return sorted(ordered, key=float)
    except (TypeError, ValueError):
        return ordered


def printable(text: Any) -> str:
    """With control characters spelled out, so that a label cannot command a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def inert(cell: Any) -> Any:
    """With a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
