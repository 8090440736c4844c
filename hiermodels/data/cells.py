"""The cells of an answer: the combinations of values that ``by=`` and ``at=`` set in every row.

Columns are crossed with each other, except that a factor keeps to the units that were fitted, and each unit keeps the
predictors that are constant within it. So a chick stays on its own diet, unless ``at=`` gives it another.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels import limits
from hiermodels.data import dates, new_rows, novelty
from hiermodels.data.formula.reading import spelled
from hiermodels.data.labels import locate
from hiermodels.data.layout import Layout
from hiermodels.data.predictors import Predictors
from hiermodels.data.table import Table
from hiermodels.errors import DataError, did_you_mean, listing
from hiermodels.io.reading import FileCells
from hiermodels.maths.arrays import distinct_rows
from hiermodels.text import as_text


class Axis(NamedTuple):
    """The values that one name takes: as they are ``shown``, and as the columns that they set."""

    shown: pd.Index
    values: Predictors


class Cells(NamedTuple):
    """For each cell, its ``values``, and its position on each of the ``axes``. ``factors`` have their own effects."""

    axes: dict[str, Axis]
    positions: dict[str, np.ndarray]
    values: Predictors
    factors: list[str]


class _Given(Table):
    """Values that came as an argument, and so have no rows to point to."""

    def _place(self, position: int) -> str:
        return "as asked for"


def _factor_names(layout: Layout) -> dict[str, str]:
    """The factors of several columns, such as "school:year", by the name that their labels go under."""
    return {str(layout.levels(key).labels.name): key for key, columns in layout.groupings.items() if len(columns) > 1}


def resolve(layout: Layout, name: Any, table: Table | None = None) -> str:
    """The model's own spelling of a predictor, a grouping column or a factor. Any ``table`` lacks it."""
    known = list(dict.fromkeys([*layout.predictors, *layout.grouping_columns, *_factor_names(layout)]))
    if found := spelled(name, known):
        return found
    others = f" The table in over= has {listing(list(table.frame))}." if table else ""
    raise DataError(f"The model has no column {name!r}.{did_you_mean(name, known)} It has {listing(known)}.{others}")


def columns_of(layout: Layout, names: Iterable[str]) -> list[str]:
    compound = _factor_names(layout)
    return [own for name in names for own in (layout.groupings[compound[name]] if name in compound else [name])]


def usual_values(layout: Layout, name: str) -> pd.Index:
    """Every label. For a number, its distinct values if they are few, and otherwise eleven that span them."""
    if name in layout.values.codes:
        return layout.column_labels(name)
    if name in layout.predictors:
        return pd.Index(layout.shown(name, novelty.usual_values(layout.values.numbers[name])))
    return layout.levels(_factor_names(layout)[name]).labels


def _locate(name: str, known: pd.Index, labels: pd.Index) -> np.ndarray:
    positions = locate(known, labels)
    for label in labels[positions < 0].tolist()[:1]:
        raise DataError(
            f"There is no {name} {label!r} in the fit.{did_you_mean(label, known[:5000])} For a new group, use "
            "new_group() or predict()."
        )
    return positions


def _read_predictor(layout: Layout, name: str, shown: pd.Index) -> Predictors:
    given = pd.Series(shown.map(as_text) if shown.dtype == object else shown)
    if layout.predictors[name] is None and name not in layout.dated and not dates.holds_durations(given):
        for value in shown[~np.isfinite(pd.to_numeric(given.astype(str), errors="coerce"))].tolist()[:1]:
            raise DataError(f"{name!r} is numeric: expected a finite number, found {value!r}.")
    return new_rows.read(layout, _Given(FileCells(given.to_frame(name)), decimal="."), [name])


def _axis(layout: Layout, name: str, given: Any, labelled: Collection[str]) -> Axis:
    """``labelled`` are the grouping columns whose labels pick out groups."""
    if not isinstance(given, pd.Index):
        given = pd.Index(list(given) if pd.api.types.is_list_like(given) else [given], tupleize_cols=False)
    shown = given.rename(None)
    if not len(shown):
        raise DataError(f"at= gives {name!r} no values.")
    values = _read_predictor(layout, name, shown) if name in layout.predictors else Predictors(len(shown))
    if name in labelled and name not in values.codes:
        values |= Predictors(len(shown), {}, {name: _locate(name, layout.column_labels(name), shown)})
    if not values.names:
        factor = _factor_names(layout)[name]
        levels = _locate(name, layout.levels(factor).labels, shown)
        values = layout.level_values(factor).only(layout.groupings[factor]).take(levels)
    first = distinct_rows(values.arrays())[0]
    return Axis(shown[first], values.take(first))


def named_factors(layout: Layout, columns: Collection[str]) -> tuple[list[str], list[str]]:
    """The factors that these columns name, and any columns that they need besides.

    A factor is named by all of its columns. The b of a/b means nothing without its a, unless it is also a predictor.
    """
    complete, added = set(columns), []
    for name in columns:
        holders = sorted((own for own in layout.groupings.values() if name in own), key=len)
        if holders and name not in layout.predictors and not any(complete >= set(own) for own in holders):
            added += [other for other in holders[0] if other not in complete]
            complete |= set(holders[0])
    return [factor for factor, own in layout.groupings.items() if complete >= set(own)], added


def _frame(values: Predictors) -> pd.DataFrame:
    columns = {f"number {name}": x for name, x in values.numbers.items()}
    return pd.DataFrame(columns | {f"code {name}": x for name, x in values.codes.items()}, index=range(values.count))


def _join(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    """Every pair of rows that agree in the columns that they share."""
    shared = [name for name in right if name in left]
    if not shared and len(left) * len(right) > limits.ANSWER_CELLS:
        raise DataError(
            f"by= and at= make {len(left) * len(right):,} combinations, past the limit of {limits.ANSWER_CELLS:,}. "
            "Choose some values with at=."
        )
    return left.merge(right, on=shared) if shared else left.merge(right, how="cross")


def _is_implied(layout: Layout, outer: str, columns: Collection[str]) -> bool:
    """Whether the labels in some of these columns already say which outer group a unit is in."""
    inner = [name for name in columns if name in layout.grouping_columns]
    return any(new_rows.outer_codes(layout, name, outer, np.zeros(0, int)) is not None for name in inner)


def build(layout: Layout, by: Sequence[str], at: Mapping[str, Any], in_rows: Collection[str] = ()) -> Cells:
    """Names are as ``resolve`` gives them. ``in_rows`` are the grouping columns that the rows bring themselves."""
    names = list(dict.fromkeys([*by, *at]))
    columns = columns_of(layout, names)
    factors, added = named_factors(layout, [*columns, *in_rows])
    whole = [factor for factor in factors if set(layout.groupings[factor]) <= {*columns, *added}]
    labelled = {name for factor in factors for name in layout.groupings[factor]}
    names = [name for name in added if not _is_implied(layout, name, columns)] + names

    table, chosen = pd.DataFrame(index=range(1)), {name: _axis(layout, name, at[name], labelled) for name in at}
    for factor in sorted(whole, key=lambda factor: -len(layout.groupings[factor])):
        levels = _frame(layout.level_values(factor).without(set(at) - labelled))
        is_known = levels.notna().all(axis=1) & (levels.filter(regex="^code ") >= 0).all(axis=1)
        # Levels that at= leaves out go first, since those of two factors multiply.
        for name, codes in (pair for axis in chosen.values() for pair in axis.values.codes.items()):
            is_known &= levels[f"code {name}"].isin(codes) if f"code {name}" in levels else True
        table = _join(table, levels[is_known])
    axes = {}
    for name in names:
        if name in at:
            axes[name] = chosen[name]
        elif f"number {name}" in table and name not in layout.values.codes:
            axes[name] = _axis(layout, name, layout.shown(name, np.unique(table[f"number {name}"])), labelled)
        else:
            axes[name] = _axis(layout, name, usual_values(layout, name), labelled)
        table = _join(table, _frame(axes[name].values).assign(**{f"position {name}": range(len(axes[name].shown))}))
    if not len(table):
        raise DataError(f"The fitted data have no group with those values of {listing(names)} together.")

    def part(kind: str) -> dict[str, np.ndarray]:
        return {key.removeprefix(kind): table[key].to_numpy() for key in table if key.startswith(kind)}

    return Cells(axes, part("position "), Predictors(len(table), part("number "), part("code ")), factors)
