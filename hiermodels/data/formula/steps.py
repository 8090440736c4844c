"""What each term of a formula changes: the differences in the design that its coefficients stand for.

A main effect's step also moves the interactions that contain it. Averaged over the rows, that gives an effect which
depends on no reference level and no column's zero.
"""

from functools import reduce

import numpy as np

from hiermodels.data.formula.coding import CodedTerm, Part, Values
from hiermodels.data.formula.scheme import Scheme
from hiermodels.data.query import Query

# Of a numerical derivative, in sds of the column.
STEP = 1e-4


def derivative_step(values: np.ndarray) -> float:
    """Small against the column's spread, and against its distance from zero, past which a logarithm fails."""
    step = STEP * (values.std() or np.abs(values).max() or 1)
    return float(min(step, max(values.min() / 100, 1e-9 * values.max())) if values.min() > 0 else step)


def _difference(scheme: Scheme, after: Values, before: Values, width: float = 1.0) -> Query:
    return scheme.design(after).combine(scheme.design(before), lambda a, b: (a - b) / width)


def _of_category(scheme: Scheme, part: Part, is_alone: bool) -> Query:
    """Each level against the reference, or the levels' mean. In an interaction that keeps every level, by itself."""
    assert part.labels is not None
    name, left_out = part.variable.name, np.delete(np.arange(len(part.labels)), part.kept)
    levels = part.kept[1:] if is_alone and not len(left_out) else part.kept
    # No level has the code −1, so there all of the category's columns are zero.
    reference = -1 if part.sums_to_zero else left_out[0] if len(left_out) else part.kept[0] if is_alone else -1
    after, before = (Values(len(levels), {}, {name: codes}) for codes in (levels, np.full(len(levels), reference)))
    return _difference(scheme, after, before)


def _of_column(scheme: Scheme, name: str, means: dict[str, float]) -> Query:
    """The slope at the column's mean, through every function of it."""
    step, related = derivative_step(scheme.rows.numbers[name]), [own for own in scheme.modelled if name in own.columns]

    def at(value: float) -> Values:
        numbers = {column: np.array([x]) for column, x in (means | {name: value}).items()}
        return Values(1, {own: own.values(numbers, scheme.memory) for own in related}, {})

    if len(related) == 1:
        return _difference(scheme, at(1.0), at(0.0))
    return _difference(scheme, at(means[name] + step), at(means[name] - step), 2 * step)


def _of_function(scheme: Scheme, part: Part, with_later: bool) -> Query:
    """One unit in each of a function's columns. A square is tested with any cube, since the zero divides them."""
    related = [own for own in scheme.modelled if set(own.columns) & set(part.variable.columns)]
    later = [own for own in related[related.index(part.variable) + 1 :] if own.columns == part.variable.columns]
    moved = [part.variable, *(own for own in later if with_later and own.function != "column")]
    count = sum(own.width for own in moved)
    zeros = {own: np.zeros((count, own.width)) for own in related}
    units = np.split(np.eye(count), np.cumsum([own.width for own in moved])[:-1], axis=1)
    return _difference(
        scheme, Values(count, zeros | dict(zip(moved, units, strict=True)), {}), Values(count, zeros, {})
    )


def _every_product(first: Query, second: Query) -> Query:
    """The first one's rows vary fastest, as an interaction's coefficients do."""
    slow, fast = np.divmod(np.arange(len(first) * len(second)), len(first))
    return first[fast].combine(second[slow], np.multiply)


def steps(scheme: Scheme, term: CodedTerm, means: dict[str, float]) -> Query:
    """The ``term`` is one of the scheme's whole ones. ``means`` has each numeric column's average over the rows."""

    def of_part(part: Part) -> Query:
        if part.labels is not None:
            return _of_category(scheme, part, is_alone=len(term.parts) == 1)
        if part.variable.function == "column":
            return _of_column(scheme, part.variable.name, means)
        return _of_function(scheme, part, with_later=len(term.parts) == 1 or bool(term.categories))

    if len(set(term.predictors)) < len(term.predictors):
        # A column times a function of itself has no separate parts, so its own coefficients are all that can move.
        start = sum(other.width for other in scheme.whole[: scheme.whole.index(term)])
        nothing = _difference(scheme, Values(term.width, {}, {}), Values(term.width, {}, {}))
        return scheme.from_whole(np.eye(term.width, sum(own.width for own in scheme.whole), start), nothing.picks)
    return reduce(_every_product, map(of_part, term.parts))
