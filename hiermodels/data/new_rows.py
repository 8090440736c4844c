"""A user's table of rows that were not fitted, read as values of the model's own columns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data import novelty
from hiermodels.data.dataset import NUMBER, TIME, Kind
from hiermodels.data.formula import reading
from hiermodels.data.labels import locate
from hiermodels.data.layout import Layout
from hiermodels.data.predictors import Predictors
from hiermodels.data.table import Table
from hiermodels.errors import DataError, did_you_mean, listing
from hiermodels.io import header
from hiermodels.maths.arrays import determines, value_by_code

# Predictors


def kind_of(layout: Layout, table: Table, name: str) -> Kind:
    column, dated = table.column(name), name in layout.dated
    if dated and not table.holds_dates(name):
        raise DataError(f"Column {name!r} must hold dates, as it did in the fitted data. Found {table.cell(name, 0)}.")
    if not dated and column.dtype.kind == "M":
        raise DataError(f"Column {name!r} must hold numbers, as it did in the fitted data, not dates.")
    return TIME if dated or reading.holds_durations(table, name) else NUMBER


def category_codes(layout: Layout, table: Table, name: str) -> np.ndarray:
    (codes, labels), known = table.labels([name]), layout.column_labels(name)
    found = locate(known, labels)[codes]
    if (found < 0).any():
        row, levels = int(found.argmin()), known.tolist()
        label = labels.tolist()[codes[row]]
        raise DataError(
            f"Column {name!r}, {table.place(row)}: the fitted data have no category {label!r}."
            f"{did_you_mean(label, levels)} They have {listing(levels)}."
        )
    return found


def read(layout: Layout, table: Table, names: Collection[str]) -> Predictors:
    """These predictors, with every bad or empty cell reported by its row."""
    kinds = {name: kind_of(layout, table, name) for name in names if name in layout.values.numbers}
    categories = [name for name in names if layout.predictors[name]]
    numbers = reading.check_cells(table, kinds, categories, layout.undefined).values
    return Predictors(len(table), numbers, {name: category_codes(layout, table, name) for name in categories})


def _from_groups(layout: Layout, name: str, levels: Mapping[str, np.ndarray], count: int) -> np.ndarray:
    """For each new row, a fitted row of its group if the predictor is constant within groups, and otherwise −1."""
    source = np.full(count, -1)
    for factor, own in levels.items():
        if name in layout.level_values(factor).names:
            codes, labels = layout.levels(factor)
            members = np.full(len(labels) + 1, -1)
            members[codes] = np.arange(len(codes))
            source = np.where(source < 0, members[np.minimum(own, len(labels))], source)
    return source


def predictors(layout: Layout, table: Table, names: Sequence[str], levels: Mapping[str, np.ndarray]) -> Predictors:
    """The same, where a fitted group keeps any predictor that is constant within groups unless it is given another."""
    found, whole = Predictors(len(table)), []
    for name in names:
        is_empty = _empty_cells(table, name)
        source = _from_groups(layout, name, levels, len(table)) if is_empty.any() else np.full(len(table), -1)
        stated = np.flatnonzero(~is_empty | (source < 0))
        if len(stated) == len(table):
            whole.append(name)
            continue
        values = layout.values.only([name]).take(source)
        if len(stated):
            if not table.has(name):
                raise DataError(
                    f"There is no column {name!r}. Fitted groups keep their own, but {table.place(stated[0])} is in a "
                    "new group. Add the column, and leave its other cells empty."
                )
            given = read(layout, table.take(stated), [name])
            for own, new in ((values.numbers, given.numbers), (values.codes, given.codes)):
                if name in new:
                    own[name][stated] = new[name]
        found |= values
    return found | read(layout, table, whole)


def _empty_cells(table: Table, name: str) -> np.ndarray:
    if not table.has(name):
        return np.ones(len(table), bool)
    column = table.column(name)
    is_empty = column.isna() | (column == "") if column.dtype.kind == "O" else column.isna()
    return is_empty.to_numpy(bool)[table.rows]


def extrapolations(layout: Layout, values: Predictors) -> list[str]:
    """A sentence for each number that lies far outside those fitted."""
    return [
        note
        for name, numbers in values.numbers.items()
        if name in layout.trends
        for note in novelty.far_outside(name, numbers, layout.values.numbers[name], name in layout.dated)
    ]


# Groups


def refuse_misnamed_groups(layout: Layout, table: Table, settled: Collection[Any] = ()) -> None:
    """A grouping column that is left out changes the answer, so one that looks meant for it is an error.

    The ``settled`` columns have some other part in the question.
    """
    absent = [name for name in layout.grouping_columns if not table.has(name) and name not in settled]
    novelty.refuse_near_columns(absent, unused(layout, table, settled))


def unused(layout: Layout, table: Table, settled: Collection[Any] = ()) -> list[Any]:
    names = [layout.outcome_name, *layout.values.names, *layout.predictors, layout.size_label, *settled]
    used = {header.key(name) for name in names}
    return [column for column in table.frame if header.key(column) not in used]


def group_codes(layout: Layout, table: Table, name: str) -> np.ndarray:
    """Positions among the fitted labels. Unseen labels come after those, and then one code for each empty cell."""
    known = layout.column_labels(name)
    if not table.has(name):
        return len(known) + np.arange(len(table))
    codes, labels = table.labels([name])
    found = locate(known, labels)
    unseen = np.intersect1d(np.flatnonzero(found < 0), codes)
    novelty.refuse_near_labels(name, known, labels[unseen])
    found[unseen] = len(known) + np.arange(len(unseen))
    return np.where(codes < 0, len(known) + len(unseen) + np.arange(len(table)), np.append(found, -1)[codes])


def outer_codes(layout: Layout, inner: str, outer: str, codes: np.ndarray) -> np.ndarray | None:
    """The outer group that each of these inner ones was in, or None if inner labels recur in several.

    Rows of one new inner group share a new outer group.
    """
    fitted = layout.values.codes
    if not determines(fitted[inner], fitted[outer]):
        return None
    home = value_by_code(fitted[inner], fitted[outer])
    return np.where(codes < len(home), home.take(codes, mode="clip"), len(layout.column_labels(outer)) + codes)


def every_group(layout: Layout, table: Table) -> tuple[dict[str, np.ndarray], list[str]]:
    """The codes of all the grouping columns, for a forecast, and notes on any groups that have changed their parent.

    Where the column of an outer factor is left out, a fitted inner group stays in the one that it was in.
    """
    codes, notes = {name: group_codes(layout, table, name) for name in layout.grouping_columns}, []
    for inner in filter(table.has, codes):
        seen = codes[inner] <= layout.values.codes[inner].max()
        for outer in codes:
            if outer == inner or (home := outer_codes(layout, inner, outer, codes[inner])) is None:
                continue
            if not table.has(outer):
                codes[outer] = np.where(seen | (codes[outer] >= len(layout.column_labels(outer))), home, codes[outer])
            elif count := np.count_nonzero(seen & (home != codes[outer])):
                notes.append(
                    f"In {count:,} of the rows, a fitted {inner} is not given the {outer} that it was in, so it is "
                    f"predicted as if in another. To predict for it where it is, give its {outer!r}."
                )
    return codes, notes


def given_columns(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Those of these columns that the table has, as the user gave them."""
    frame = pd.DataFrame({name: table.column(name).array[table.rows] for name in names if table.has(name)})
    return frame.reindex(range(len(table)))
