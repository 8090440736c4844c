"""Users' text stays text, in a terminal and in a spreadsheet."""

import re
from typing import Any

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def printable(text: Any) -> str:
    """With control characters spelled out, so that a label cannot command a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def inert(cell: Any) -> Any:
    """With a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell
