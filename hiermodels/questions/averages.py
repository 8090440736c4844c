"""The one recipe behind every mean, contrast, slope and test.

Take the rows of a scope, set each cell's values in all of them, find each row's expected outcome, and average. An
``Average`` holds the result as weighted sums of a query's rows, so that it can be drawn, or summarised exactly.

A row's design is the product of the cell's part and the row's own part (see ``Layout.columns``). So the rows are merged
once, and only then multiplied by the cells: into their mean where the outcome is linear, and otherwise into a few.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from hiermodels import limits
from hiermodels.data.formula.steps import derivative_step
from hiermodels.data.layout import Layout, Term
from hiermodels.data.predictors import Predictors
from hiermodels.data.query import Pick, Query
from hiermodels.data.scope import NEW, POPULATION, TYPICAL, AveragedRows, Scope
from hiermodels.errors import DataError, listing
from hiermodels.maths import arrays
from hiermodels.parameters import take
from hiermodels.questions import merging
from hiermodels.questions.solution import Solution

# Rows of a curved average are merged more coarsely past the first number in all, and not at all below the second.
ROWS_WANTED, FEW_ROWS = 5000, 128
PILOT_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Average:
    """Cell i is ``weights[i]`` times the expected outcomes of the ``rows``.

    ``averaged`` has the rows' columns for each factor whose effects are to be averaged over their population. With
    a value of the ``outcome`` for each row, the rows give its chance, in place of their expected outcome.
    """

    rows: Query
    weights: sparse.csr_array
    averaged: dict[str, np.ndarray] = field(default_factory=dict)
    outcome: np.ndarray | None = None

    def __len__(self) -> int:
        return self.weights.shape[0]

    @classmethod
    def of(cls, query: Query) -> "Average":
        """A cell for each row."""
        return cls(query, sparse.eye_array(len(query), format="csr"))

    @classmethod
    def stack(cls, averages: Sequence["Average"]) -> "Average":
        """The cells of several, which average over the same factors."""
        if len(averages) == 1:
            return averages[0]
        averaged = {name: np.concatenate([own.averaged[name] for own in averages]) for name in averages[0].averaged}
        weights = sparse.block_diag([own.weights for own in averages], "csr")
        outcomes = [own.outcome for own in averages if own.outcome is not None]
        return cls(
            Query.stack([own.rows for own in averages]),
            weights,
            averaged,
            np.concatenate(outcomes) if outcomes else None,
        )

    def __getitem__(self, cells: np.ndarray) -> "Average":
        weights = self.weights[cells]
        used, columns = np.unique(weights.indices, return_inverse=True)
        weights = sparse.csr_array((weights.data, columns, weights.indptr), (len(cells), len(used)))
        return Average(
            self.rows[used], weights, take(self.averaged, used), None if self.outcome is None else self.outcome[used]
        )

    @cached_property
    def query(self) -> Query | None:
        """A row for each cell, if that is all there is to each."""
        is_plain = (
            self.weights.nnz == len(self)
            and (self.weights.data == 1).all()
            and not self.averaged
            and self.outcome is None
        )
        return self.rows[self.weights.indices] if is_plain else None

    def is_estimable(self, layout: Layout) -> np.ndarray:
        """For each cell, whether it needs no combination of categories that the design lacks."""
        return abs(self.weights) @ np.abs(layout.inestimable(self.rows)).sum(axis=1) == 0

    def collapsed(self) -> "Average":
        """The same linear functions in the fewest rows: one for a cell, or else one more for each level in it."""
        entries = self.weights.tocoo()

        def sums(*keys: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
            first, codes = arrays.distinct_rows([entries.row, *keys])
            return first, sparse.csr_array((entries.data, (codes, entries.col)), (len(first), len(self.rows)))

        total, deviations, owners = sums()[1], [], [np.arange(len(self))]
        offset = None if self.rows.offset is None else total @ self.rows.offset
        aliased = None if self.rows.aliased is None else total @ self.rows.aliased
        centres = Query(total @ self.rows.coefficients, {}, offset, self.rows.natural, aliased)
        for name, pick in self.rows.picks.items():
            first, matrix = sums(pick.levels[entries.col])
            merged = Pick(pick.levels[entries.col[first]], matrix @ pick.weights)
            if len(first) == len(self):
                centres.picks[name] = merged
            else:
                deviations.append(
                    Query(np.broadcast_to(0.0, (len(first), centres.coefficients.shape[1])), {name: merged})
                )
                owners.append(entries.row[first])
        cells = np.concatenate(owners)
        rows = Query.stack([centres.on_link(), *deviations]) if deviations else centres
        return Average(rows, arrays.summer(cells))


class _Asked(NamedTuple):
    """The arguments of ``average``, with the scope's ``rows`` made distinct."""

    scope: Scope
    rows: AveragedRows
    term: Term | None
    along: str | None
    is_linear: bool
    unmerged: int


class Block(NamedTuple):
    """Some of a scope's settings, by their ``positions``, and what is left to the rows."""

    positions: np.ndarray
    settings: Predictors
    rows: Predictors


def distinct(rows: AveragedRows) -> AveragedRows:
    """Equal rows as one, without those that have no weight."""
    if not (kept := rows.weights > 0).all():
        rows = AveragedRows(rows.values.take(np.flatnonzero(kept)), rows.weights[kept], rows.parts[kept])
    first, codes = arrays.distinct_rows([rows.parts, *rows.values.arrays()])
    if len(first) == len(codes):
        return rows
    return AveragedRows(rows.values.take(first), np.bincount(codes, rows.weights), rows.parts[first])


def blocks(layout: Layout, settings: Predictors, rows: Predictors) -> Iterator[Block]:
    """One block, unless a function such as I(x * z) takes a set column with one that is not.

    That column is then written into the rows, for one of its values at a time.
    """
    moved: set[str] = set()
    while ties := [
        own for own in layout.tied if own & {*rows.names, *moved} and own & (settings.numbers.keys() - moved)
    ]:
        moved |= set().union(*ties) & settings.numbers.keys()
    first, codes = arrays.distinct_rows(settings.only(moved).arrays())
    if len(first) > 1 and len(first) * rows.count > limits.AVERAGED_VALUES:
        raise DataError(
            f"The formula mixes {listing(sorted(moved))} with other columns in one function, so each of {len(first):,} "
            f"values needs all {rows.count:,} rows. Choose a few values with at=, or write a product as a:b."
        )
    for code, row in enumerate(first):
        members = np.flatnonzero(codes == code)
        written = settings.only(moved).take(np.broadcast_to(row, rows.count))
        yield Block(members, settings.without(moved).take(members), rows | written)


def _designs(layout: Layout, values: Predictors, along: str | None, step: float) -> list[Query]:
    """The design or, for a slope, those a step below and above."""
    if along not in values.numbers:
        return [layout.columns(values)] * (1 if along is None else 2)
    moved = (Predictors(values.count, {str(along): values.numbers[str(along)] + own}) for own in (-step, step))
    return [layout.columns(values | own) for own in moved]


def _side_by_side(design: Query, offset: np.ndarray) -> np.ndarray:
    further = [] if design.further is None else [design.further]
    return np.column_stack([design.coefficients, *further, *(pick.weights for pick in design.picks.values()), offset])


def coefficient_draws(solution: Solution, points: dict[str, np.ndarray], count: int) -> np.ndarray:
    """Of what multiplies each of a query's ``count`` coefficient columns."""
    return solution.conditional.draw(points, Query(np.eye(count)), solution.rng("coefficients"))


def _parameter_products(solution: Solution, settings: Query, is_chance: bool) -> np.ndarray:
    """The mean products of what multiplies the rows' columns: a cell's columns times the coefficients or effects."""
    points = solution.draw(PILOT_DRAWS, solution.rng("pilot"))
    coefficients = coefficient_draws(solution, points, settings.coefficients.shape[1])
    if settings.further is not None:
        further = solution.hierarchy.further_coefficients(points, settings.further.shape[1])
        coefficients = np.hstack([coefficients, further])
    covariances = solution.hierarchy.covariances(points)
    parts = [coefficients.T @ coefficients / PILOT_DRAWS, *(covariances[name].mean(axis=0) for name in settings.picks)]
    cells = _side_by_side(settings, np.ones(len(settings)))
    products = linalg.block_diag(*parts, 1.0) * (cells.T @ cells) / len(cells)
    return products / solution.hierarchy.width(points) ** 2 if is_chance else products


def _merge(
    solution: Solution, asked: _Asked, settings: Query, design: Query, keys: np.ndarray
) -> merging.Merged | None:
    if asked.is_linear:
        return merging.into_means(asked.rows.weights, keys)
    if len(design) * len(settings) <= asked.unmerged or 2 * merging.CORNERS * (keys.max() + 1) > len(design):
        return None
    columns = _side_by_side(design, np.zeros(len(design)) if design.offset is None else design.offset)
    most = max(ROWS_WANTED, asked.unmerged) / len(settings)
    products = _parameter_products(solution, settings, asked.scope.outcome is not None)
    return merging.into_triangles(columns, asked.rows.weights, keys, products, most)


def _merged(design: Query, merged: merging.Merged) -> Query:
    levels = np.zeros(len(merged.weights), int)
    picks = {name: Pick(levels, merged.apply(pick.weights)) for name, pick in design.picks.items()}
    return design.mapped(merged.apply, picks)


def product(settings: Query, rows: Query) -> Query:
    """The design of whole rows, from that of two parts of each."""
    offsets = [own.offset for own in (settings, rows) if own.offset is not None]
    return replace(settings.combine(rows, np.multiply), offset=np.sum(offsets, axis=0) if offsets else None)


def _with_groups(
    solution: Solution, scope: Scope, design: Query, codes: Predictors
) -> tuple[Query, dict[str, np.ndarray]]:
    """The rows with the levels that they pick, and the columns of any factors that are still to be averaged over."""
    layout, picks, averaged = solution.layout, {}, {}
    for name, (_, columns) in design.picks.items():
        if name in scope.own:
            picks[name] = Pick(layout.find_levels(name, codes.codes), columns)
        elif scope.groups == NEW:
            picks[name] = Pick(np.full(len(design), len(layout.levels(name).labels)), columns)
        elif scope.groups == POPULATION and (scope.outcome is not None or not solution.hierarchy.centre_is_mean):
            averaged[name] = columns
    return replace(design, picks=picks), averaged


def _check_size(rows: int, design: Query) -> None:
    if rows * (design.coefficients.shape[1] + 4 * len(design.picks)) > limits.AVERAGED_VALUES:
        raise DataError(
            f"These cells need {rows:,} rows between them, which is past the limit for a model of this size. Choose "
            "fewer with at=, or sum the rows of over= into fewer."
        )


def _of_block(solution: Solution, asked: _Asked, block: Block) -> Average:
    """Its cells run over the parts of the rows, then the block's settings, and fastest over the term's steps."""
    (scope, rows, term, along), layout = asked[:4], solution.layout
    omitted = term.predictors if term else ()
    step = 0.0 if along is None else derivative_step(layout.values.numbers[along])
    settings = _designs(layout, block.settings.without(omitted), along, step)
    setting = np.arange(block.settings.count)
    if term:
        setting, change = np.divmod(np.arange(len(setting) * len(term.steps)), len(term.steps))
        settings = [own[setting].combine(term.steps[change], np.multiply) for own in settings]
    designs = _designs(layout, block.rows.without(omitted), along, step)

    labels = {name for factor in scope.own for name in layout.groupings[factor]}
    keys = arrays.distinct_rows([rows.parts, *block.rows.only(labels).codes.values()])[1]
    weights, members = rows.weights, np.arange(len(keys))
    if merged := _merge(solution, asked, settings[0], designs[0], keys):
        designs, weights, members = [_merged(own, merged) for own in designs], merged.weights, merged.members

    _check_size(len(setting) * len(members) * len(designs), designs[0])
    cell, row = np.divmod(np.arange(len(setting) * len(members)), len(members))
    whole = Query.stack([product(a[cell], b[row]) for a, b in zip(settings, designs, strict=True)])
    cell, row = np.tile(cell, len(designs)), np.tile(row, len(designs))
    codes = block.rows.only(labels).take(members[row]) | scope.settings.only(labels).take(
        block.positions[setting[cell]]
    )
    signs = np.ones(1) if along is None else np.array([-0.5, 0.5]) / step
    parts = rows.parts[members]
    entries = (weights / np.bincount(parts, weights)[parts])[row] * signs.repeat(len(row) // len(signs))
    matrix = arrays.summer(parts[row] * len(setting) + cell, entries)
    query, averaged = _with_groups(solution, scope, whole, codes)
    return Average(replace(query, offset=None) if term else query, matrix, averaged)


def _of_chances(whole: Average, outcome: np.ndarray) -> Average:
    """Each cell's value of the ``outcome`` is written into its own copy of its rows."""
    entries = whole.weights.tocoo()
    rows, weights = whole.rows[entries.col], arrays.summer(entries.row, entries.data)
    _check_size(len(rows), rows)
    return Average(rows, weights, take(whole.averaged, entries.col), outcome[entries.row])


def average(
    solution: Solution,
    scope: Scope,
    term: Term | None = None,
    *,
    along: str | None = None,
    on_link: bool = False,
    unmerged: int = FEW_ROWS,
) -> Average:
    """The mean outcome in each cell of a scope.

    Args:
        term: Give the change for each of its steps, which run fastest among the cells.
        along: Give the slope in this numeric predictor.
        on_link: Average the linear predictor, and not the outcome.
        unmerged: Up to this many distinct rows, in all the cells together, a curved average keeps every one.
    """
    layout, hierarchy = solution.layout, solution.hierarchy
    if scope.groups == POPULATION and on_link:
        scope = scope.with_groups(TYPICAL)
    rows, steps, parts = distinct(scope.rows), len(term.steps) if term else 1, scope.rows.parts.max() + 1
    is_linear, found = on_link or (hierarchy.likelihood.link.is_identity and scope.outcome is None), []
    places, start = np.empty((parts, scope.settings.count, steps), int), 0
    for block in blocks(layout, scope.settings, rows.values):
        found.append(_of_block(solution, _Asked(scope, rows, term, along, is_linear, unmerged), block))
        places[:, block.positions] = start + np.arange(len(found[-1])).reshape(parts, -1, steps)
        start += len(found[-1])
    whole = Average.stack(found)
    whole = replace(whole, weights=whole.weights[places[scope.part, scope.setting].ravel()])
    if is_linear:
        whole = replace(whole, rows=whole.rows.on_link() if on_link else whole.rows.main())
    elif scope.outcome is not None:
        whole = _of_chances(whole, scope.outcome)
    return whole.collapsed() if is_linear and not whole.averaged else whole
