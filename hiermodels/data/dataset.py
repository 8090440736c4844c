"""Checked rows: what a model keeps of the user's table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels import limits
from hiermodels.data import categories, dates
from hiermodels.data.faults import Faults, about_fractions, labels_read_as_missing, withheld_texts
from hiermodels.data.labels import factorize
from hiermodels.data.table import Parsed, Table
from hiermodels.data.totals import without_totals
from hiermodels.errors import DataError, check_choice
from hiermodels.maths.arrays import first_positions


@dataclass(frozen=True)
class Kind:
    """What a column must hold."""

    expected: str
    valid: Callable[[np.ndarray], np.ndarray]
    count: bool = False
    time: bool = False


def _whole(x: np.ndarray) -> np.ndarray:
    # Counts rebuilt as rate × size can be off in the last bits.
    return np.abs(x - np.round(x)) <= 1e-15 * np.abs(x)


# Fits hold their kinds and are pickled, so these cannot be lambdas.
def _is_number(x: np.ndarray) -> np.ndarray:
    return np.abs(x) <= limits.MAGNITUDE


def _is_positive(x: np.ndarray) -> np.ndarray:
    return (x >= 1 / limits.MAGNITUDE) & (x <= limits.MAGNITUDE)


def _is_not_negative(x: np.ndarray) -> np.ndarray:
    return (x == 0) | _is_positive(x)


def _is_count(x: np.ndarray) -> np.ndarray:
    return (x >= 0) & (x <= limits.COUNT) & _whole(x)


def _is_binary(x: np.ndarray) -> np.ndarray:
    return (x == 0) | (x == 1)


NUMBER = Kind("a finite number (below 1e50 in size)", _is_number)
TIME = Kind("a finite number or a date", _is_number, time=True)
POSITIVE = Kind("a finite number above zero", _is_positive)
NOT_NEGATIVE = Kind("a finite number, zero or more", _is_not_negative)
COUNT = Kind("a whole number from 0 to 1e13", _is_count, count=True)
BINARY = Kind(
    "0 or 1 (for counts, name the trials column too; for two other codes, name one in reference=)",
    _is_binary,
    count=True,
)

# For missing=, in a call that gives the user no such option.
NOT_OFFERED = "not offered"


class RowRule(NamedTuple):
    """A condition between the columns of a row: the role to blame, where it is broken, and what was expected."""

    role: str
    broken: np.ndarray
    expected: str


type Rules = Callable[[Mapping[str, np.ndarray]], Iterable[RowRule]]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows as arrays. ``values`` and ``names`` are keyed by role, such as "successes"; covariates are by group."""

    labels: pd.Index
    codes: np.ndarray
    values: dict[str, np.ndarray]
    names: dict[str, str]
    group: tuple[str, ...]
    covariates: dict[str, np.ndarray]
    dated: tuple[str, ...]
    notes: tuple[str, ...]
    reference: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for array in (self.codes, *self.values.values(), *self.covariates.values()):
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @property
    def group_name(self) -> str:
        return " / ".join(self.group) or "group"

    @cached_property
    def rows_in_group(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.labels)).astype(float)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Totals by group."""
        return np.bincount(self.codes, values, len(self.labels))

    def to_frame(self) -> pd.DataFrame:
        columns = {self.group_name: self.labels[self.codes]}
        for role, values in self.values.items():
            columns[self.names[role]] = dates.as_dates(values) if role in self.dated else values
        return pd.DataFrame(columns | {name: values[self.codes] for name, values in self.covariates.items()})


def collect(
    table: Table,
    group: Sequence[Any],
    roles: Mapping[str, tuple[Any, Kind]],
    rules: Rules = lambda _: (),
    covariates: Sequence[Any] = (),
    categorical: Sequence[Any] = (),
    missing: str = NOT_OFFERED,
    summary_rows: bool = True,
    totals: str | None = None,
    if_varying: str = "",
) -> Dataset:
    """Read and check the columns in ``roles``. With no ``group`` columns, each row is a group.

    A covariate that is not in ``categorical`` is judged by its cells. With ``summary_rows``, totals are
    left out or refused, as ``totals`` says. ``if_varying`` is advice for a covariate that varies within a group.
    """
    if missing is not NOT_OFFERED:
        check_choice("missing", missing, ("raise", "drop"))
    numeric = [name for name, kind in roles.values() if not kind.time]
    for name in (*group, *(name for name, _ in roles.values()), *covariates):
        table.column(name)
    given_rows = len(table)
    table, notes = without_totals(table, group, roles, totals) if summary_rows else (table, [])
    coded = [name for name in covariates if name in categorical or categories.is_category(table, name)]
    levels = {name: table.labels([name]) for name in coded}
    # A covariate's key is a tuple, since it may be called like a role.
    wanted: dict[Any, tuple[Any, Kind]] = dict(roles)
    wanted |= {(name,): (name, NUMBER) for name in covariates if name not in levels}
    parsed = {role: _parse(table, name, kind, numeric) for role, (name, kind) in wanted.items()}
    codes, labels = table.labels(group) if group else _label_by_row(table)

    def describe(row: int) -> str:
        named = group and codes[row] >= 0
        return table.place(row) + (
            f" ({' / '.join(map(str, group))} {labels[[codes[row]]].tolist()[0]!r})" if named else ""
        )

    faults = Faults(table, describe)
    gaps = {name: table.labels([name])[0] < 0 for name in (*group, *levels)}
    withheld = {role: table.withheld(name, parsed[role]) for role, (name, _) in wanted.items()}
    # A time such as "baseline" is known, and its row must not be dropped.
    withheld |= {role: withheld[role].iloc[:0] for role, (_, kind) in wanted.items() if kind.time}
    for role, (name, _) in wanted.items():
        gaps[name] = parsed[role].missing.copy()
        gaps[name][withheld[role].index.to_numpy(int)] = True
    keep = ~np.any([np.zeros(len(table), bool), *gaps.values()], axis=0)
    if len(table) > 1 and (empty := [name for name, gap in gaps.items() if gap.all()]):
        raise DataError(
            f"Column {empty[0]!r} has no value in any row: {table.place(0)} has {table.cell(empty[0], 0)}. Fill it "
            "in, or leave it out of the model."
        )
    names_or_gaps = " ".join(filter(None, (labels_read_as_missing(table, name) for name in (*group, *levels))))
    if missing != "drop":
        how = " with missing='drop' (--missing drop)" * (missing is not NOT_OFFERED)
        advice = f"Fill in the missing values, or drop their rows{how}. {names_or_gaps}".strip()
        expected = {name: kind.expected for role, (name, kind) in wanted.items() if len(withheld[role])}
        for name, gap in gaps.items():
            faults.add(name, gap, expected.get(name, "a value"), advice)
    elif not keep.all():
        dropped = (
            f"Dropped {(~keep).sum():,} of {len(keep):,} rows with missing values.{withheld_texts(withheld.values())}"
        )
        notes.append(f"{dropped} {names_or_gaps}".strip())
    for role, (name, kind) in wanted.items() if missing is not NOT_OFFERED else ():
        faults.add_codes(name, np.where(keep, parsed[role].values, np.nan), kind.count)
    with np.errstate(invalid="ignore"):
        for role, (name, kind) in wanted.items():
            x = parsed[role].values
            bad = ~kind.valid(x) & ~gaps[name] & ~faults.is_code.get(name, np.False_)
            faults.add(name, bad, kind.expected, about_fractions(name, role, x) if kind.count and bad.any() else "")
    values = {
        role: np.round(parsed[role].values) if kind.count else parsed[role].values for role, (_, kind) in roles.items()
    }
    for rule in rules(values):
        faults.add(roles[rule.role][0], rule.broken & ~faults.bad, rule.expected)
    faults.raise_any()
    if not keep.any():
        raise DataError("The data have no rows to fit." + "".join(f" {note}" for note in notes))

    for name in (name for name in levels if name not in categorical):
        categories.refuse_stray_spellings(table.take(np.flatnonzero(keep)), name)
    kept_codes, used = pd.factorize(codes[keep])
    for names in filter(None, [group, *([name] for name in levels)] if summary_rows else []):
        notes += table.doubts(names)
    kept_labels = labels[used]
    if table.from_file and len(kept_codes) < given_rows:
        # "Total" or a footnote may have been all that made a column of integers text.
        merged, kept_labels = factorize(pd.Series(kept_labels), from_file=True)
        kept_codes = merged[kept_codes]
    cells = {name: levels[name] if name in levels else (parsed[name,].values, None) for name in covariates}
    by_group = _by_group(cells, np.flatnonzero(keep), kept_codes, describe, if_varying) if covariates else {}
    return Dataset(
        labels=kept_labels,
        codes=kept_codes,
        values={role: x[keep] for role, x in values.items()},
        names={role: str(name) for role, (name, _) in roles.items()},
        group=tuple(map(str, group)),
        covariates=by_group,
        dated=tuple(role for role, (name, kind) in roles.items() if kind.time and table.holds_dates(name)),
        notes=(*table.notes, *notes),
    )


def _by_group(
    covariates: Mapping[Any, tuple[np.ndarray, pd.Index | None]],
    rows: np.ndarray,
    codes: np.ndarray,
    describe: Callable[[int], str],
    advice: str,
) -> dict[str, np.ndarray]:
    """Each group's one value of each covariate, given as numbers or as codes into levels."""
    first = rows[first_positions(codes)]
    by_group = {}
    for name, (x, levels) in covariates.items():
        varies = rows[x[rows] != x[first][codes]]
        if len(varies):
            raise DataError(
                f"Covariate {name!r} varies within a group, first at {describe(varies[0])}. A covariate describes a "
                f"whole group.{advice}"
            )
        by_group[str(name)] = x[first] if levels is None else levels.astype(str).to_numpy(object)[x[first]]
    return by_group


def _parse(table: Table, name: Any, kind: Kind, numeric: Sequence[Any]) -> Parsed:
    return table.times(name, numeric) if kind.time else table.numbers(name, numeric, kind.count)


def _label_by_row(table: Table) -> tuple[np.ndarray, pd.Index]:
    """A frame's own index if it tells the rows apart, or else row numbers: from 1 in a file, from 0 in a frame."""
    if table.from_file:
        return table.rows, pd.RangeIndex(1, len(table.frame) + 1)
    codes, labels = table.index_labels()
    return (codes, labels) if len(labels) == len(table.frame) else (table.rows, pd.RangeIndex(len(table.frame)))
