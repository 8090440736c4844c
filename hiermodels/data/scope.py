"""What a question averages over, and what it holds fixed: the rows, the cells, and the part of each factor."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data import cells, new_rows
from hiermodels.data.dataset import NOT_NEGATIVE, collect
from hiermodels.data.formula.reading import check_cells, spelled
from hiermodels.data.layout import Effect, Layout
from hiermodels.data.predictors import Predictors
from hiermodels.data.table import Table
from hiermodels.errors import DataError, check_choice, listing
from hiermodels.limits import ANSWER_CELLS
from hiermodels.maths.arrays import distinct_rows
from hiermodels.text import JOINER, sorted_labels

POPULATION, TYPICAL, NEW = "population", "typical", "new"
# As the value of an ordinal outcome in at=, this asks for its mean score.
MEAN = "mean"


@dataclass(frozen=True, eq=False)
class ScopeOptions:
    """The arguments that every average takes, as the user gave them. See ``Posterior.means``.

    ``varied`` are the columns that the question varies itself, which a table in ``over`` then need not have. With
    ``each_category``, an ordinal outcome gives each category's probability, and not its mean score.
    """

    by: Any = None
    at: Mapping[str, Any] | None = None
    over: Any = None
    weights: Any = None
    groups: str = POPULATION
    varied: Collection[str] = ()
    each_category: bool = False

    def __post_init__(self) -> None:
        check_choice("groups", self.groups, (POPULATION, TYPICAL, NEW))
        if not isinstance(self.at, Mapping | None):
            raise DataError(f"at= maps a column to its values, as in {{'day': [0, 7]}}. Found {self.at!r}.")
        if self.weights is not None and (self.over is None or np.ndim(self.weights)):
            raise DataError(
                "weights= (--weights) is the name of a column of the table in over= (--over). To reweight the fitted "
                "rows, give their table as over=."
            )

    @property
    def is_default(self) -> bool:
        return not (self.by_names or self.at) and self.over is None and self.groups == POPULATION

    @property
    def by_names(self) -> list[Any]:
        return [] if self.by is None else list(self.by) if pd.api.types.is_list_like(self.by) else [self.by]

    def names(self, column: str) -> bool:
        """Whether ``by`` or ``at`` has this column."""
        return any(spelled(name, [column]) for name in (*self.by_names, *(self.at or {})))

    def setting(self, column: str, values: Any) -> "ScopeOptions":
        """With this column set last, to these values and no others."""
        by = [name for name in self.by_names if not spelled(name, [column])]
        at = {name: own for name, own in (self.at or {}).items() if not spelled(name, [column])}
        return replace(self, by=by, at=at | {column: values})


class AveragedRows(NamedTuple):
    """The rows to average over. ``parts`` numbers the sets into which ``by`` splits them."""

    values: Predictors
    weights: np.ndarray
    parts: np.ndarray


@dataclass(frozen=True, eq=False)
class Scope:
    """Each of the answer's cells is the average of one part of the ``rows``, with one of the ``settings`` in every row.

    Attributes:
        shown, positions: By column of the answer's index: its values, and each cell's position among them.
        part, setting: For each cell.
        own: The factors whose levels have their own effects. ``groups`` says what becomes of the others.
        held: The columns that ``at`` gave one value, as text.
        split: The columns that split the rows.
        source: The rows, in words.
        outcome: If the cells are chances, and not means: each one's value of the outcome. See ``Family.chance``.
    """

    rows: AveragedRows
    settings: Predictors
    shown: dict[str, pd.Index]
    positions: dict[str, np.ndarray]
    part: np.ndarray
    setting: np.ndarray
    own: list[str]
    groups: str
    held: list[str]
    split: list[str]
    source: str
    notes: list[str] = field(default_factory=list)
    outcome: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.part)

    def labels(self, leave_out: Collection[str] = ()) -> dict[str, pd.Index]:
        """Each cell's value in each column of the index."""
        return {name: own[self.positions[name]] for name, own in self.shown.items() if name not in leave_out}

    def with_groups(self, groups: str) -> "Scope":
        return replace(self, groups=groups)

    def strata(self, compared: str) -> np.ndarray:
        """A number for each cell, shared by those that differ in this column alone."""
        others = [own for name, own in self.positions.items() if name != compared]
        return distinct_rows([np.zeros(len(self), int), *others])[1]


def _with_label_columns(layout: Layout, table: Table) -> Table:
    """With joined labels, such as "North / 3" under "district:school", taken apart into their columns."""
    for factor, columns in layout.groupings.items():
        name = layout.levels(factor).labels.name
        if len(columns) > 1 and table.has(name) and not all(map(table.has, columns)):
            parts = table.column(name).astype(str).str.split(JOINER, n=len(columns) - 1, expand=True, regex=False)
            added = {own: parts.get(i, "") for i, own in enumerate(columns) if not table.has(own)}
            table = table.with_columns(added)
    return table


def open_over(layout: Layout, options: ScopeOptions, **reading: Any) -> Table:
    wanted = [*layout.predictors, *layout.grouping_columns, *options.by_names, *filter(None, [options.weights])]
    table = layout.open_table(options.over, wanted, **reading)
    if not len(table):
        raise DataError("The table in over= has no rows.")
    return layout.completed(_with_label_columns(layout, table))


def _group_codes(layout: Layout, table: Table, set_columns: Collection[str]) -> dict[str, np.ndarray]:
    """Of the grouping columns that the table has, and of the a that each b of a/b is in."""
    given = [name for name in layout.grouping_columns if table.has(name) and name not in set_columns]
    codes = {name: new_rows.group_codes(layout, table, name) for name in given}
    for outer in cells.named_factors(layout, [*given, *set_columns])[1]:
        inner = [name for name in given if any({name, outer} <= set(own) for own in layout.groupings.values())]
        homes = (new_rows.outer_codes(layout, name, outer, codes[name]) for name in inner)
        if (home := next((own for own in homes if own is not None), None)) is not None:
            codes[outer] = home
        elif inner:
            raise DataError(f"The table in over= has {inner[0]!r}, whose labels recur in each {outer}. Add {outer!r}.")
    return codes


def _weights(layout: Layout, table: Table, options: ScopeOptions) -> tuple[np.ndarray, str | None]:
    """Each row's weight and the column's name. By default that is the trials or exposure, if the table has them."""
    name = options.weights
    if name is None and layout.weighted_by and table.has(layout.weighted_by):
        name = layout.weighted_by
    if name is None:
        return np.ones(len(table)), None
    return collect(table, [], {"weight": (name, NOT_NEGATIVE)}, summary_rows=False).values["weight"], str(name)


def _split(layout: Layout, table: Table, name: Any) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the values of a column, which are in the fit's order or else sorted."""
    check_cells(table, {}, [name], lambda _: ())
    codes, labels = table.labels([name])
    if layout.predictors.get(name) or (name in layout.predictors and name not in layout.values.codes):
        (key,) = new_rows.read(layout, table, [name]).arrays()[-1:]
        distinct, codes = np.unique(key, return_inverse=True)
        return codes, pd.Index(
            layout.column_labels(name)[distinct] if layout.predictors[name] else layout.shown(name, distinct)
        )
    order = labels.astype(str).get_indexer(sorted_labels(labels.astype(str).to_numpy(object)))
    return np.argsort(order)[codes], labels[order]


def _require_weight(weights: np.ndarray, parts: np.ndarray, labels: Mapping[str, pd.Index]) -> None:
    if not (totals := np.bincount(parts, weights)).all():
        where = ", ".join(f"{name} {own[[totals.argmin()]].tolist()[0]!r}" for name, own in labels.items())
        raise DataError(f"The weights are all zero{f' for {where}' if where else ''}, so there is nothing to average.")


class _Source(NamedTuple):
    """Rows, with the values of each column that splits them, and a description."""

    values: Predictors
    weights: np.ndarray
    splits: dict[str, tuple[np.ndarray, pd.Index]]
    words: str


def _fitted_rows(layout: Layout, grid: cells.Cells) -> _Source:
    names = set(layout.predictors) - {*grid.values.names, *layout.exposure_columns}
    words = f"the {layout.row_count:,} fitted rows" + (f", weighted by {layout.weighted_by}" * bool(layout.weighted_by))
    return _Source(layout.values.only(names), layout.weights, {}, words)


def _table_rows(
    layout: Layout,
    table: Table,
    options: ScopeOptions,
    grid: cells.Cells,
    codes: dict[str, np.ndarray],
    split: Sequence[Any],
) -> _Source:
    new_rows.refuse_misnamed_groups(layout, table, [*split, options.weights, *grid.values.names])
    whole = [factor for factor in grid.factors if codes.keys() >= set(layout.groupings[factor])]
    levels = {factor: layout.find_levels(factor, codes) for factor in whole}
    settled = (*grid.values.names, *layout.exposure_columns, *options.varied)
    names = [name for name in layout.predictors if name not in settled]
    values = Predictors(len(table), {}, codes) | new_rows.predictors(layout, table, names, levels)
    weights, weighted_by = _weights(layout, table, options)
    words = f"the table's {len(table):,} rows" + (f", weighted by {weighted_by}" * bool(weighted_by))
    return _Source(values, weights, {str(name): _split(layout, table, name) for name in split}, words)


def _with_outcome(layout: Layout, scope: Scope, given: Any) -> Scope:
    """Each cell once for each of these values of the outcome."""
    shown, values = layout.outcome_values(given)
    if len(scope) * len(shown) > ANSWER_CELLS:
        raise DataError(f"With {len(shown):,} values of the outcome, there are past {ANSWER_CELLS:,} combinations.")
    cell, position = np.divmod(np.arange(len(scope) * len(shown)), len(shown))
    return replace(
        scope,
        shown=scope.shown | {layout.outcome_name: shown},
        positions={name: own[cell] for name, own in scope.positions.items()} | {layout.outcome_name: position},
        part=scope.part[cell],
        setting=scope.setting[cell],
        outcome=values[position],
    )


def build(layout: Layout, options: ScopeOptions) -> Scope:
    """``at`` may give values of the outcome itself, to ask for their chances."""

    def is_outcome(name: Any) -> bool:
        return spelled(name, [*layout.predictors, *layout.grouping_columns, layout.outcome_name]) == layout.outcome_name

    at, has_categories = options.at or {}, layout.categories is not None
    given = next((values for name, values in at.items() if is_outcome(name)), None)
    by = [name for name in options.by_names if not (has_categories and is_outcome(name))]
    if given is None and has_categories and (options.each_category or len(by) < len(options.by_names)):
        given = layout.categories
    scope = _of_columns(layout, replace(options, by=by, at={k: own for k, own in at.items() if not is_outcome(k)}))
    is_mean = (
        layout.categories is not None
        and np.ravel(np.array(given, object)).tolist() == [MEAN]
        and MEAN not in layout.categories
    )
    return scope if given is None or is_mean else _with_outcome(layout, scope, given)


def _of_columns(layout: Layout, options: ScopeOptions) -> Scope:
    at = {cells.resolve(layout, name): values for name, values in (options.at or {}).items()}
    table = None if options.over is None else open_over(layout, options)
    # By splits a table that has the column, and otherwise sets it.
    splitting = [name for name in options.by_names if table and table.has(name) and not spelled(name, list(at))]
    spelling = {name: spelled(name, list(layout.predictors)) or name for name in splitting}
    spelling |= {name: cells.resolve(layout, name, table) for name in options.by_names if name not in splitting}
    by, split = ([spelling[name] for name in spelling if (name in splitting) == wanted] for wanted in (False, True))

    codes = {} if table is None else _group_codes(layout, table, cells.columns_of(layout, [*by, *at]))
    grid = cells.build(layout, by, at, codes)
    source = _fitted_rows(layout, grid) if table is None else _table_rows(layout, table, options, grid, codes, split)
    first, parts = distinct_rows([np.zeros(source.values.count, int), *(own for own, _ in source.splits.values())])
    if len(first) * grid.values.count > ANSWER_CELLS:
        raise DataError(f"{listing([*split, *grid.axes])} make more than the limit of {ANSWER_CELLS:,} combinations.")
    _require_weight(source.weights, parts, {name: x[own[first]] for name, (own, x) in source.splits.items()})

    part, setting = np.divmod(np.arange(len(first) * grid.values.count), grid.values.count)
    shown = {name: axis.shown for name, axis in grid.axes.items()} | {k: x for k, (_, x) in source.splits.items()}
    positions = {name: own[setting] for name, own in grid.positions.items()}
    positions |= {name: own[first][part] for name, (own, _) in source.splits.items()}
    asked = [str(spelling[name]) for name in options.by_names]
    columns = list(dict.fromkeys([*(name for name in shown if name not in (*asked, *at)), *asked, *at]))
    order = np.lexsort([part, *(positions[name] for name in reversed(columns))])
    notes = new_rows.extrapolations(layout, grid.values)
    if table is not None:
        notes += new_rows.extrapolations(layout, source.values)
        notes += [note for name in split for note in table.doubts([name])]
    return Scope(
        rows=AveragedRows(source.values, source.weights, parts),
        settings=grid.values,
        shown={name: shown[name] for name in columns},
        positions={name: positions[name][order] for name in columns},
        part=part[order],
        setting=setting[order],
        own=grid.factors,
        groups=options.groups,
        held=[name for name in at if len(shown[name]) == 1],
        split=list(source.splits),
        source=source.words,
        notes=notes,
    )


def of_levels(layout: Layout, effect: Effect, own: list[str]) -> Scope:
    """A cell for each level that has data, with its own rows. Those keep their effects of the factors in ``own``."""
    has_data = layout.has_data(effect)
    parts = np.maximum(np.cumsum(has_data) - 1, 0)[layout.levels(effect.factor).codes]
    rows, cells = (
        AveragedRows(layout.values.without(layout.exposure_columns), layout.weights, parts),
        np.arange(has_data.sum()),
    )
    return Scope(rows, Predictors(1), {}, {}, cells, 0 * cells, own, POPULATION, held=[], split=[], source="")
