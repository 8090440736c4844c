"""Rows such as "Total", which summarise the groups and must not be fitted as one."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hiermodels.data.table import Table
from hiermodels.errors import DataError

if TYPE_CHECKING:
    from hiermodels.data.dataset import Kind

WORDS = r"(?:grand |sub[- ]?)?totals?|sum|overall|average|mean|median|pooled|totaal|totale|summe|gesamt|insgesamt"
# The first is a summary and nothing else. The second may be one, or a name such as "All Saints".
SUMMARY = re.compile(rf"(?i)\W*({WORDS})( estimate| effect| result| value)?\W*(\(.*\))?")
SUGGESTS = re.compile(rf"(?i)\W*(all|{WORDS})\b.*|.*\b(sub)?totals?\W*")
TOTAL = re.compile(r"(?i).*\b(sub)?totals?\b.*")


def without_totals(
    table: Table, group: Sequence[Any], roles: Mapping[str, tuple[Any, "Kind"]]
) -> tuple[Table, list[str]]:
    """Leave out rows that a word suggests and the sums prove to be totals, and say which.

    A file that opens or closes with a summary which is not a sum is refused. Other suspects are kept, with a note.
    """
    numeric = [name for name, kind in roles.values() if not kind.time]
    if len(table) < 3 or not numeric:
        return table, []
    columns = [table.numbers(name, numeric, kind.count).values for name, kind in roles.values() if not kind.time]
    counted = any(kind.count for _, kind in roles.values())
    suspects = _suspects(table, group, [name for name, _ in roles.values()])

    with np.errstate(all="ignore"):
        sums = _sums_of_the_rest(columns) if suspects or counted else []
        for row in sums:
            if row not in suspects and row == len(table) - 1 and _is_unlabelled(table, row):
                suspects[row] = ""
            if row in suspects:
                return _without(table, [row]), [f"Left out {_name(table, row, suspects)}: it is the sum of the others."]
        for pattern in (SUGGESTS, TOTAL):
            rows = [row for row, word in suspects.items() if pattern.fullmatch(word)]
            if len(rows) > 1 and _add_up(columns, rows):
                first = _name(table, rows[0], suspects)
                return _without(table, rows), [f"Left out {len(rows):,} rows of totals, starting with {first}."]

    filled = np.any([~np.isnan(x) for x in columns], axis=0)
    last = len(table) - 1 - int(filled[::-1].argmax())
    for row, word in suspects.items() if table.from_file else ():
        if (row == last and SUMMARY.fullmatch(word)) or (counted and row in (0, last) and _is_near_sum(columns, row)):
            raise DataError(
                f"In {table.place(row)}, {word!r} looks like a summary, but it is not the sum of the others. "
                "Delete it. If it is a real group, move it in among the others."
            )
    doubts = [
        f"Kept {_name(table, row, suspects)} as data. Delete it if it summarises other rows."
        for row, word in suspects.items()
        if SUMMARY.fullmatch(word) or TOTAL.fullmatch(word) or row == last
    ]
    if counted and len(columns) > 1 and len(table) > 3:
        doubts += [
            f"Kept {table.place(row)}, which is the sum of the others. Delete it if it is a total." for row in sums
        ]
    return table, doubts[:1]


def _suspects(table: Table, group: Sequence[Any], measured: Sequence[Any]) -> dict[int, str]:
    """Rows with a word that suggests a summary: in any label, or alone in any column of the first or last row."""
    found: dict[int, str] = {}
    for name in group:
        codes, labels = table.labels([name])
        matches = table.once(("suspects", name), lambda: _matching(labels))  # noqa: B023 (called at once)
        rows = np.flatnonzero(np.isin(codes, matches)) if len(matches) else np.empty(0, int)
        found |= dict(zip(rows.tolist(), labels[codes[rows]], strict=True))
    for name, column in table.once(("text columns",), lambda: [*table.frame.select_dtypes([object, "str"]).items()]):
        for row in (0, len(table) - 1):
            cell = column.iloc[table.rows[row]]
            suggests = name not in measured and isinstance(cell, str) and SUGGESTS.fullmatch(cell)
            if suggests and (column.iloc[table.rows] == cell).sum() == 1:
                found.setdefault(row, cell)
    return dict(sorted(found.items()))


def _matching(labels: Any) -> np.ndarray:
    if labels.dtype.kind == "i":
        return np.empty(0, int)
    likely = np.flatnonzero(labels.str.contains(rf"\b(?:all|{WORDS})\b", case=False))
    return np.array([code for code, text in zip(likely, labels[likely], strict=True) if SUGGESTS.fullmatch(text)], int)


def _sums_of_the_rest(columns: Sequence[np.ndarray]) -> list[int]:
    """The rows that equal the sum of all the others in every column that they fill."""
    equal, evidence = np.ones(len(columns[0]), bool), np.zeros(len(columns[0]), bool)
    for x in columns:
        gap = np.isnan(x)
        equal &= gap | (np.abs(np.nansum(x) - 2 * x) <= 1e-4 * np.abs(x))
        evidence |= ~gap & (x != 0)
    return np.flatnonzero(equal & evidence).tolist()


def _add_up(columns: Sequence[np.ndarray], rows: list[int]) -> bool:
    """Whether these rows count the others once, as subtotals do, or twice, as they do with a grand total."""
    own = np.array([np.nansum(x[rows]) for x in columns])
    rest = np.array([np.nansum(x) for x in columns]) - own
    return bool(own.any()) and any(np.allclose(own, times * rest, rtol=1e-4, atol=0) for times in (1, 2))


def _is_unlabelled(table: Table, row: int) -> bool:
    """Whether this is the only row of a file with an empty first cell."""
    return table.from_file and np.flatnonzero(table.frame.iloc[table.rows, 0] == "").tolist() == [row]


def _is_near_sum(columns: Sequence[np.ndarray], row: int) -> bool:
    """As a total is when small counts have been withheld, and a group called "Total hip replacement" is not."""
    return all(abs(np.nansum(x) - 2 * x[row]) <= 0.1 * abs(x[row]) for x in columns)


def _name(table: Table, row: int, suspects: Mapping[int, str]) -> str:
    return f"{table.place(row)} ({suspects[row] or 'no label'!r})"


def _without(table: Table, rows: list[int]) -> Table:
    return table.take(np.delete(np.arange(len(table)), rows))
