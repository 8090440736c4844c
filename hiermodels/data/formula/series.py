"""The terms ar1(time | subject) and us(visit | subject), under which a subject's residuals are correlated."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data import labels
from hiermodels.data.formula import limits
from hiermodels.data.formula.functions import variable
from hiermodels.data.formula.syntax import Node, quote
from hiermodels.data.layout import Occasions
from hiermodels.data.predictors import Labelled
from hiermodels.data.regression import Factor
from hiermodels.data.table import Table
from hiermodels.errors import DataError
from hiermodels.maths.arrays import determines, distinct_rows

AR1, US = "ar1", "us"
EXAMPLES = {AR1: "ar1(day | subject)", US: "us(visit | subject)"}


class SeriesTerm(NamedTuple):
    """``time`` is a column of numbers under ar1 and of labels under us. The ``columns`` name the subjects."""

    kind: str
    time: str
    columns: tuple[str, ...]
    node: Node

    @property
    def subject(self) -> str:
        return ":".join(self.columns)


def is_series(node: Node) -> bool:
    return node.kind == "call" and node.value in EXAMPLES


def parse(node: Node) -> SeriesTerm:
    example, bar = EXAMPLES[node.value], node.parts[0] if len(node.parts) == 1 else node
    if bar.kind != "bar" or bar.operators != ("|",):
        raise node.error(f"{node.value}() takes a time and a subject, as in {example}.")
    time, subject = (part.unwrapped() for part in bar.parts)
    if not (
        time.kind == "name" or (node.value == US and time.kind == "call" and variable(time).function == "category")
    ):
        raise time.error(f"Before the bar comes one column, with no 0 or 1, as in {example}.")
    names = subject.parts if subject.kind == "interaction" else (subject,)
    if any(name.kind != "name" for name in names):
        raise subject.error(
            "After the bar comes the subject's column, or a:b if its labels recur. All subjects share one covariance."
        )
    term = SeriesTerm(node.value, variable(time).name, tuple(name.value for name in names), node)
    if term.time in term.columns:
        raise time.error(f"The time and the subject need a column each, as in {example}.")
    return term


def refuse_repeats(term: SeriesTerm, table: Table, keys: Sequence[np.ndarray]) -> None:
    """``keys`` are each row's subject and time."""
    first, codes = distinct_rows(keys)
    for row in np.flatnonzero(first[codes] != np.arange(len(codes)))[:1]:
        who = " and ".join(f"{name} {table.cell(name, row)}" for name in term.columns)
        raise DataError(
            f"There are two rows for {who} at {term.time} {table.cell(term.time, row)}: "
            f"{table.place(first[codes[row]])} and {table.place(row)}. Under {term.node.text}, a subject has one row "
            f"at each time. Correct or average the repeats ({len(codes) - len(first):,} in all). If they are separate "
            f"series, add the column that tells them apart, as in {term.kind}({quote(term.time)} | "
            f"{quote(term.columns[0])}:series)."
        )


class Series(NamedTuple):
    """The fitted rows' subjects and times.

    Attributes:
        visits: Under us, their labels, among which the times are positions.
        gap: Under ar1, the median time from one of a subject's rows to the next.
    """

    term: SeriesTerm
    subjects: Labelled
    times: np.ndarray
    visits: pd.Index
    gap: float

    @classmethod
    def of(cls, term: SeriesTerm, numbers: Mapping[str, np.ndarray], labelled: Mapping[str, Labelled]) -> "Series":
        parts = [labelled[name] for name in term.columns]
        codes, found = labels.combine(parts) if len(parts) > 1 else parts[0]
        codes, order = pd.factorize(codes)
        subjects = Labelled(codes, found[order].rename(term.subject))
        if len(order) == len(codes):
            raise term.node.error(f"Each {term.subject} has one row, so no rows can be correlated. Leave this out.")
        if term.kind == US:
            times, visits = labelled[term.time]
            if len(visits) > limits.VISITS:
                raise term.node.error(
                    f"{term.time!r} has {len(visits):,} values, past the limit of {limits.VISITS} visits. Give the "
                    f"planned visit, or use ar1({quote(term.time)} | {':'.join(map(quote, term.columns))})."
                )
            return cls(term, subjects, times, visits, 1.0)
        order = np.lexsort([numbers[term.time], codes])
        gaps = np.diff(numbers[term.time][order])[np.diff(codes[order]) == 0]
        return cls(term, subjects, numbers[term.time], pd.Index([]), float(np.median(gaps)))

    @property
    def occasions(self) -> Occasions:
        return Occasions(self.subjects.codes, self.times)

    def check_factors(self, factors: Sequence[Factor]) -> None:
        for factor in factors if self.term.kind == US else ():
            if determines(factor.codes, self.subjects.codes):
                raise self.term.node.error(
                    f"This already lets each {self.term.subject} differ at every visit, so effects of {factor.name!r} "
                    "cannot be told from it. Leave their term out."
                )
