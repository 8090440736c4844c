"""Whether a row is the sum, or the pooled estimate, of other rows, as exactly as the numbers were printed.

Small counts and round numbers agree by accident, as in 2 = 1 + 1 + 0. So each agreement is measured in ``digits``:
the logarithm of the sum in units of its column's step, added over the columns.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

type Adder = Callable[[np.ndarray], np.ndarray]


class Match(NamedTuple):
    """For each row that was tried: whether it is the sum, and the digits in which it agrees if so."""

    exact: np.ndarray
    digits: np.ndarray


def step_of(x: np.ndarray) -> float:
    """The step that the values were rounded to, such as 100 or 0.01."""
    x = np.abs(x[np.isfinite(x)][:10_000])
    for digits in range(7):
        scaled = x * 10**digits
        if x.any() and scaled.max() < 2**53 and np.abs(scaled - np.round(scaled)).max() < 1e-6:
            return float(np.gcd.reduce(np.round(scaled).astype(np.int64)) or 1) / 10**digits
    return 1e-7 * float(x.max(initial=0)) or 1.0


class Sums:
    """Columns that a total would add up, the largest first. NaN marks a cell that is missing or withheld."""

    def __init__(self, columns: list[np.ndarray], counts: list[bool]) -> None:
        order = np.argsort([-np.nansum(np.abs(x)) for x in columns], kind="stable")
        self.columns, self.counts = [columns[i] for i in order], [counts[i] for i in order]
        self.largest = np.nan_to_num(self.columns[0])

    def compare(self, rows: np.ndarray, add: Adder, fewest: int) -> Match:
        """``add`` sums any column over the members of each of ``rows``, of which ``fewest`` must be other than zero."""
        members = add(self.largest != 0)
        exact, compared, digits = members >= fewest, np.zeros(len(rows), bool), np.zeros(len(rows))
        for column, is_count in zip(self.columns, self.counts, strict=True):
            total, own, step = add(np.nan_to_num(column)), column[rows], step_of(column)
            rounding = 0 if is_count else np.minimum(0.001 * np.abs(total), min(step, 1) / 2 * (members + 1))
            # Where a member is withheld, the sum is only a lower bound.
            unknown = np.isnan(own) | ((add(np.isnan(column)) > 0) & (own > total))
            exact &= unknown | (np.abs(own - total) <= rounding + 1e-12 * np.abs(total))
            digits += np.where(unknown, 0, np.log10(1 + np.abs(total) / (step + 2 * rounding)))
            compared |= ~unknown
        return Match(exact & compared, digits * (exact & compared))

    def in_blocks(self, rows: np.ndarray, blocks: np.ndarray, members: np.ndarray) -> Match:
        """Each row against the ``members`` that share its block."""
        match = self.compare(rows, lambda x: np.bincount(blocks, x * members)[blocks[rows]], fewest=0)
        return match._replace(exact=match.exact & (np.bincount(blocks, members)[blocks[rows]] > 0))

    def one_in_each_block(self, blocks: np.ndarray) -> tuple[np.ndarray, float]:
        """The rows that are the sum of the rest of their block, and their digits, if most blocks have one."""
        totals = np.bincount(blocks, self.largest)
        rows = np.flatnonzero(np.abs(totals[blocks] - 2 * self.largest) < 0.002 * self.largest)
        if len(rows):
            exact, digits = self.compare(rows, lambda x: np.bincount(blocks, x)[blocks[rows]] - x[rows], fewest=2)
            if 2 * exact.sum() > (np.bincount(blocks) > 2).sum():
                return rows[exact], digits.sum()
        return rows[:0], 0.0

    def runs(self, step: int) -> np.ndarray | None:
        """Blocks that each start (``step`` 1) or end (−1) with about their total, if they make up the whole table."""
        largest = self.largest[::step]
        ends, starts = np.cumsum(largest), [0]
        while (first := starts[-1]) < len(largest):
            target = ends[first] + largest[first]
            last = int(np.searchsorted(ends, target + 0.001 * largest[first], side="right")) - 1
            if last < first + 1 or target - ends[last] > 0.001 * largest[first]:
                return None
            starts.append(last + 1)
            # Rows of one size each equal the next, and make no runs of several.
            if len(starts) > 10 and starts[-1] < 2.5 * (len(starts) - 1):
                return None
        return np.arange(len(starts) - 1).repeat(np.diff(starts))[::step]


def is_pooled(estimate: np.ndarray, se: np.ndarray, row: int, members: np.ndarray) -> bool:
    """Whether the row is the members' inverse-variance mean, under the tau² that its standard error implies."""
    y, variance = estimate[members], se[members] ** 2
    if len(y) < 2 or not se[row] > 0:
        return False
    between = 0.0
    # The pooled variance is concave in tau², so Newton's steps rise to the root.
    for _ in range(30):
        weights = 1 / (variance + between)
        between = max(0, between + (se[row] ** 2 * weights.sum() - 1) * weights.sum() / (weights @ weights))
    gaps = np.abs([estimate[row] - weights @ y / weights.sum(), se[row] - weights.sum() ** -0.5])
    rounding = np.minimum([step_of(estimate), step_of(se)], 0.01)
    return bool(between <= np.ptp(y) ** 2 and np.all(gaps <= 0.05 * se[row] + rounding))
