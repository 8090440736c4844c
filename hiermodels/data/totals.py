"""Rows such as "Total", which summarise other rows and must not be fitted beside them.

A row is left out only where its label and its numbers both prove it. Where one of them alone says so, the table is
refused until ``totals=`` settles it. ``total_words`` judges the labels, and ``sums`` the numbers.

The word may be in any text column, or in a frame's index. The other rows may be the whole table, the run above or
below, or the rows with the same keys, as with F, M and Total in each county. A pooled estimate is an
inverse-variance mean under any heterogeneity. A word that is also a name, such as "Average", is kept with a note if its
row is no sum.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from hiermodels.data import sums, total_words
from hiermodels.data.table import Table
from hiermodels.data.total_words import HINT, PLAIN, USUAL
from hiermodels.errors import MOST_SHOWN, DataError, check_choice

CHOICES = (None, "drop", "keep")
# The digits in which an exact sum must agree: to prove each strength of word, and to count with no word at all.
PROVES = {PLAIN: 0.5, USUAL: 2, HINT: 4}
NO_ACCIDENT = 3
MOST_LAYOUTS, MOST_POOLED_ROWS = 16, 200


class Role(Protocol):
    """What the rule needs to know of a ``dataset.Kind``."""

    @property
    def count(self) -> bool: ...

    @property
    def time(self) -> bool: ...


type Roles = Mapping[str, tuple[Any, Role]]
type Estimates = tuple[np.ndarray, np.ndarray]


class Verdict(NamedTuple):
    """Masks of the rows that are totals, that seem so by their label or their numbers alone, and that only might be."""

    proved: np.ndarray
    by_label: np.ndarray
    by_numbers: np.ndarray
    possible: np.ndarray


class _Column(NamedTuple):
    """A column that describes rows: codes into its cells, each row's strength, and whether it labels the groups."""

    codes: np.ndarray
    cells: pd.Index
    strength: np.ndarray
    is_label: bool


def without_totals(
    table: Table, group: Sequence[Any], roles: Roles, totals: str | None = None, estimates: Estimates | None = None
) -> tuple[Table, list[str]]:
    """The table without its totals, and notes that say what was left out.

    Parameters
    ----------
    table, group
        The rows, and the names of their label columns. Other text columns are searched for words too.
    roles
        The column and ``Kind`` of each outcome, size and time. Leave covariates out: a total does not add them up.
    totals
        "drop" also leaves out the rows that would be refused, and "keep" keeps every row.
    estimates
        Each row's estimate and standard error, if they are not the roles "estimate" and "se" or "variance".
    """
    check_choice("totals", totals, CHOICES)
    if totals == "keep" or len(table) < 2 or all(kind.time for _, kind in roles.values()):
        return table, []
    search = Search(table, group, roles, estimates)
    proved, by_label, by_numbers, possible = search.verdict()
    doubtful = by_label | by_numbers
    if doubtful.any() and totals is None:
        raise search.refusal(by_label, by_numbers)
    notes = []
    if proved.any():
        notes.append(f"Left out {search.name(proved)}: labelled as a summary, and {search.what} of the others.")
    if doubtful.any():
        notes.append(f"Left out {search.name(doubtful)}, as totals='drop' asks.")
    if possible.any():
        notes.append(f"Kept {search.name(possible)} as data: the numbers do not show a total.")
    gone = proved | doubtful
    return (table.take(np.flatnonzero(~gone)) if gone.any() else table), notes


class Search:
    """One table's labels and numbers, and the search among them for totals."""

    def __init__(self, table: Table, group: Sequence[Any], roles: Roles, estimates: Estimates | None = None) -> None:
        self.table, self.group = table, group
        measured = {role: (name, kind) for role, (name, kind) in roles.items() if not kind.time}
        names = [name for name, _ in measured.values()]
        self.times = [name for name, kind in roles.values() if kind.time]
        values = {role: table.numbers(name, names, kind.count).values for role, (name, kind) in measured.items()}
        self.values = [np.where(np.isfinite(x), x, np.nan) for x in values.values()]
        self.counts = [kind.count for _, kind in measured.values()]
        if estimates is None and "estimate" in values and values.keys() & {"se", "variance"}:
            estimates = values["estimate"], values["se"] if "se" in values else np.sqrt(np.abs(values["variance"]))
        self.estimates = estimates
        self.what = "the sum" if estimates is None else "the pooled result"
        self.filled = np.any([~np.isnan(x) for x in self.values], axis=0)
        self.is_binary = not any((x > 1).any() for x in self.values)
        self.measured = [table.column(name).name for name in names]
        self.columns = list(self._describing(text=True))

    def _describing(self, text: bool) -> Iterator[_Column]:
        """The labels, times and text columns; or else the other columns of numbers, such as a year."""
        table = self.table
        labels = [table.column(name).name for name in self.group]
        times = [table.column(name).name for name in self.times]
        everything = table.once(("columns",), lambda: [*table.frame.items(), (None, table.frame.index)])
        for position, (name, column) in enumerate(everything):
            if name in self.measured or (name is None and column.dtype.kind != "O"):
                continue
            has_text = table.once(("text", position), lambda: _has_text(column))  # noqa: B023 (called at once)
            if text == (has_text or name in labels or name in times):
                codes, cells, strengths = table.once(("words", position), lambda: _words(column, name))  # noqa: B023
                codes = codes[table.rows]
                strength = strengths[codes] * self.filled
                # Where every row is for "All ages", none summarises another.
                strength *= bool((strength[self.filled] < USUAL).any())
                is_label = name in labels or (not labels and (name is None or position == 0))
                yield _Column(codes, cells, strength, is_label)

    def verdict(self) -> Verdict:
        verdict = Verdict(*np.zeros((4, len(self.table)), bool))
        if not self.filled.any():
            return verdict
        strength = np.max([np.zeros(len(self.table), np.int8), *(each.strength for each in self.columns)], axis=0)
        with np.errstate(all="ignore"):
            if (strength >= USUAL).any():
                self._judge_words(verdict, strength)
            rest = np.flatnonzero(self.filled & ~verdict.proved & ~verdict.by_label)
            if len(rest) > 2 and self.estimates is None and any(self.counts) and not self.is_binary:
                self._judge_numbers(verdict, rest, strength > 0)
        verdict.by_label[self._is_near_the_rest(strength == HINT, ~verdict.proved & ~verdict.by_label)] = True
        verdict.by_label[verdict.proved] = False
        last = np.flatnonzero(self.filled)[-1]
        verdict.possible[last] |= strength[last] == HINT and (strength == HINT).sum() == 1
        verdict.possible[verdict.proved | verdict.by_label | verdict.by_numbers] = False
        return verdict

    def _is_near_the_rest(self, hinted: np.ndarray, members: np.ndarray) -> np.ndarray:
        """A label such as "Total cases" may stand over a sum that was rounded, or that counts withheld cells too."""
        near = hinted & members & (any(self.counts) and (members & self.filled).sum() > 3)
        for x in self.values if near.any() else ():
            near &= (np.abs(np.nansum(x[members]) - 2 * x) <= 0.05 * x) & (x >= 20)
        return near

    def _judge_words(self, verdict: Verdict, strength: np.ndarray) -> None:
        """A column's words stand or fall together, so that a few accidents among many rows prove nothing."""
        exact, digits = self._match_words(strength)
        ends = np.flatnonzero(self.filled)[[0, -1]]
        for column in self.columns:
            marked = column.strength >= USUAL
            if not marked.any():
                continue
            if exact[marked].all() and digits[marked].sum() >= PROVES[column.strength[marked].min()]:
                verdict.proved[marked] = True
                continue
            alone = np.bincount(column.codes)[column.codes] == 1
            at_an_end = np.isin(column.codes, column.codes[ends]) & (alone | (column.is_label and bool(self.times)))
            plain = (column.strength == PLAIN) & column.is_label
            mostly_sums = exact[marked].all() or (exact[marked].mean() >= 0.5 and digits[marked].sum() >= NO_ACCIDENT)
            verdict.by_label[marked & (mostly_sums | at_an_end | plain | (digits >= NO_ACCIDENT))] = True
            verdict.possible[marked] = True

    def _match_words(self, strength: np.ndarray) -> sums.Match:
        """Each row's best agreement with any set of rows that its word could stand for."""
        size, marked = len(self.table), strength >= USUAL
        best = sums.Match(np.zeros(size, bool), np.zeros(size))
        if self.estimates is not None:
            studies, before = ~marked & np.isfinite(sum(self.estimates)), np.cumsum(marked) - marked
            for row in np.flatnonzero(marked)[:MOST_POOLED_ROWS]:
                sets = (studies, studies & (before == before[row]), studies & (before == before[row] + 1))
                best.exact[row] = any(sums.is_pooled(*self.estimates, row, members) for members in sets)
            return best._replace(digits=best.exact * PROVES[USUAL])
        if self.is_binary:
            return best
        adder = sums.Sums(self.values, self.counts)
        # "All Saints" is among the rows that a total adds up, and "All Wales" is not.
        for members in (~marked, strength == 0) if (strength == HINT).any() else (~marked,):
            for rows, blocks in self._layouts(marked, members):
                match = adder.in_blocks(rows, blocks, members)
                best.exact[rows] |= match.exact
                best.digits[rows] = np.maximum(best.digits[rows], match.digits)
                if best.exact[marked].all():
                    return best
        return best

    def _layouts(self, marked: np.ndarray, members: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Marked rows, and blocks that they may total: the table, the rows above or below, or rows with their keys."""
        rows, passed = np.flatnonzero(marked), np.cumsum(marked)
        yield from ((rows, blocks) for blocks in (np.zeros_like(passed), passed - marked, passed))
        labels = [column for column in self.columns if column.is_label]
        repeating = [each for each in self._describing(text=False) if 2 * len(np.unique(each.codes)) <= len(marked)]
        for keys in filter(None, (labels, self.columns, self.columns + repeating)):
            # A cell that no member has, such as "Total", a blank or a code for all, stands for any value.
            binding = np.column_stack([np.isin(key.codes[rows], key.codes[members]) for key in keys])
            patterns, which = np.unique(binding, axis=0, return_inverse=True)
            for number, pattern in enumerate(patterns[:MOST_LAYOUTS]):
                codes = [key.codes for key, binds in zip(keys, pattern, strict=True) if binds]
                yield rows[which == number], _blocks(codes, len(marked))

    def _judge_numbers(self, verdict: Verdict, rest: np.ndarray, hinted: np.ndarray) -> None:
        """Exact sums with no summary word: of the whole table, of each run of rows, or for each value of a column."""
        adder = sums.Sums([x[rest] for x in self.values], self.counts)
        by_column = (pd.factorize(column.codes[rest])[0] for column in self.columns)
        for blocks in (np.zeros(len(rest), int), adder.runs(1), adder.runs(-1), *by_column):
            found, digits = ((), 0) if blocks is None else adder.one_in_each_block(blocks)
            if digits < NO_ACCIDENT:
                continue
            rows = rest[found]
            is_proved = self._is_unlabelled(rows) or (hinted[rows].all() and digits >= PROVES[HINT])
            (verdict.proved if is_proved else verdict.by_numbers)[rows] = True
            # A nation's regions show up as totals once the nation is gone.
            if len(left := np.delete(rest, found)) > 2:
                self._judge_numbers(verdict, left, hinted)
            return

    def _is_unlabelled(self, rows: np.ndarray) -> bool:
        """Whether these rows, and no others, have an empty label."""
        blanks = [np.asarray(each.cells == "")[each.codes] & self.filled for each in self.columns if each.is_label]
        return any(np.array_equal(np.flatnonzero(blank), np.sort(rows)) for blank in blanks)

    def name(self, mask: np.ndarray) -> str:
        """The first few of these rows, each with its most telling cell."""
        rows, names = np.flatnonzero(mask), []
        for row in rows[:MOST_SHOWN].tolist():
            ranked = [(each.strength[row], each.is_label, each.cells[each.codes[row]]) for each in self.columns]
            cell = max(ranked, key=lambda entry: (entry[0], entry[1], len(entry[2])), default=(0, 0, ""))[2]
            names.append(self.table.place(row) + (f" ({cell[:60]!r})" if cell else ""))
        return ", ".join(names) + (f" and {len(rows) - MOST_SHOWN:,} more" if len(rows) > MOST_SHOWN else "")

    def refusal(self, by_label: np.ndarray, by_numbers: np.ndarray) -> DataError:
        reasons = []
        if by_label.any():
            reasons.append(f"The label in {self.name(by_label)} looks like a summary, but the numbers do not prove it.")
        if by_numbers.any():
            reasons.append(f"The numbers in {self.name(by_numbers)} are exactly the sum of other rows.")
        advice = "Leave such rows out with totals='drop' (--totals drop), or fit every row with totals='keep'."
        return DataError(" ".join([*reasons, advice]))


def _has_text(column: pd.Series | pd.Index) -> bool:
    """Whether a column holds words. In a file every column is text, so a sample of its cells decides."""
    if column.dtype.kind != "O":
        return False
    sample = column.take(np.unique(np.r_[: min(len(column), 200), max(0, len(column) - 200) : len(column)]))
    return bool(_as_text(sample).str.contains(r"[^\d\s.,+%eE-]").any())


def _as_text(column: pd.Series | pd.Index) -> pd.Series:
    return pd.Series(column.to_flat_index() if isinstance(column, pd.Index) else column).astype(str).fillna("")


def _words(column: pd.Series | pd.Index, name: Any) -> tuple[np.ndarray, pd.Index, np.ndarray]:
    codes, cells = pd.factorize(_as_text(column) if column.dtype.kind == "O" else column, use_na_sentinel=False)
    cells = pd.Index(cells).astype(str).fillna("")
    return codes, cells, total_words.strengths(cells, name)


def _blocks(codes: Sequence[np.ndarray], size: int) -> np.ndarray:
    blocks = np.zeros(size, np.int64)
    for own in codes:
        blocks = pd.factorize(blocks * (own.max() + 1) + own)[0]
    return blocks
