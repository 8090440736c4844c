"""How the levels of a factor are related: which areas are neighbours, or how alike any two levels are."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data import labels as labelling
from hiermodels.data.table import Table, open_table
from hiermodels.errors import DataError, did_you_mean, listing
from hiermodels.io import header

NEIGHBOURS, SIMILARITY = "neighbours", "similarity"
MOST_LEVELS = {NEIGHBOURS: 10_000, SIMILARITY: 2_000}
# Of each area, on average. A map has about six.
MOST_NEIGHBOURS = 30
# A table of pairs cannot list an island. Past this share, the labels that it lacks are more likely a mismatch.
MOST_UNLISTED = 0.2
# Of a matrix with a unit diagonal, in its entries and its eigenvalues.
ROUNDING = 1e-6


class Relation(NamedTuple):
    """``values`` has each pair of neighbours once, as positions among the ``labels``, or else a correlation matrix."""

    kind: str
    labels: pd.Index
    values: np.ndarray

    def in_order(self, labels: pd.Index) -> "Relation":
        """With these labels first, and then any others."""
        labels = labels.append(self.labels[~self.labels.isin(labels)])
        if self.kind == NEIGHBOURS:
            return Relation(self.kind, labels, labels.get_indexer(self.labels)[self.values])
        order = self.labels.get_indexer(labels)
        return Relation(self.kind, labels, self.values[np.ix_(order, order)])

    @property
    def islands(self) -> pd.Index:
        return self.labels.delete(self.values.ravel()) if self.kind == NEIGHBOURS else self.labels[:0]

    def equals(self, other: "Relation") -> bool:
        return (
            self.kind == other.kind and self.labels.equals(other.labels) and np.array_equal(self.values, other.values)
        )


def read(kind: str, given: Any, column: str, fitted: pd.Index) -> Relation:
    """What the user gave for a grouping ``column``, whose rows have the ``fitted`` labels."""
    where = f"{kind}= for {column!r}"
    if kind == NEIGHBOURS and isinstance(given, Mapping):
        found = _from_lists(given, where)
    elif kind == NEIGHBOURS:
        found = _from_table(_opened(given, [], where), fitted, where)
    else:
        found = _from_matrix(_opened(given, fitted.tolist(), where), where)
    return _matched(found, fitted, where)


def _opened(given: Any, headings: list[Any], where: str) -> Table:
    if isinstance(given, np.ndarray) and given.dtype.kind == "f":
        raise DataError(f"{where} needs labels. Give pd.DataFrame(matrix, index=labels, columns=labels).")
    try:
        return open_table(given, headings)
    except DataError as error:
        raise DataError(f"In {where}: {error}") from None


def _check_size(kind: str, levels: int, where: str) -> None:
    if levels > MOST_LEVELS[kind]:
        advice = "Merge areas, or fit regions apart." if kind == NEIGHBOURS else "Leave out the levels with no rows."
        raise DataError(f"{where} has {levels:,} levels, past the limit of {MOST_LEVELS[kind]:,}. {advice}")


# Neighbours


def _of_pairs(labels: pd.Index, first: np.ndarray, second: np.ndarray, where: str) -> Relation:
    """An area that is paired with itself, or with −1, is only being listed."""
    _check_size(NEIGHBOURS, len(labels), where)
    pairs = np.sort(np.column_stack([first, second]), axis=1)
    pairs = np.unique(pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] < pairs[:, 1])], axis=0)
    if not len(pairs):
        raise DataError(f"In {where}, no two areas are neighbours. Give the pairs, or leave neighbours= out.")
    if 2 * len(pairs) > MOST_NEIGHBOURS * max(len(labels), 1000):
        raise DataError(
            f"{where} has {2 * len(pairs) / len(labels):,.0f} neighbours an area, past the limit of {MOST_NEIGHBOURS}. "
            "Keep the areas that touch, or give a matrix as similarity=."
        )
    return Relation(NEIGHBOURS, labels, pairs)


def _refuse_one_way(labels: pd.Index, first: np.ndarray, second: np.ndarray, where: str) -> None:
    for pair in np.flatnonzero(~np.isin(second * len(labels) + first, first * len(labels) + second))[:1]:
        one, other = labels[[first[pair], second[pair]]].tolist()
        raise DataError(
            f"{where} is not symmetric: {other!r} is a neighbour of {one!r}, but not the other way round. List each "
            "in the other's neighbours, or give a table with each pair once."
        )


def _from_lists(given: Mapping[Any, Any], where: str) -> Relation:
    _check_size(NEIGHBOURS, len(given), where)
    for label, own in given.items():
        if not pd.api.types.is_list_like(own):
            raise DataError(f"{where} maps each label to a list of its neighbours, but {label!r} has {own!r}.")
    listed = [label for own in given.values() for label in own]
    codes, labels = labelling.factorize(pd.Series([*given, *listed], dtype=object, name=where), from_file=False)
    if (codes < 0).any():
        raise DataError(f"{where} has an empty label. For an island, give an empty list.")
    first, second = codes[: len(given)].repeat([len(own) for own in given.values()]), codes[len(given) :]
    _refuse_one_way(labels, first, second, where)
    return _of_pairs(labels, first, second, where)


def _from_table(table: Table, fitted: pd.Index, where: str) -> Relation:
    names = list(table.frame.columns)
    if len(names) > 2 and len(names) - len(table) in (0, 1):
        labels, matrix = _square(table, where)
        if not np.isin(matrix, (0, 1)).all():
            raise DataError(f"As a matrix, {where} must hold only 0 and 1. Give a correlation matrix as similarity=.")
        first, second = np.nonzero(matrix)
        _refuse_one_way(labels, first, second, where)
        return _of_pairs(labels, first, second, where)
    # R and pandas write a column of row numbers, with no name.
    names = names[1:] if len(names) == 3 and header.key(names[0]) == "" else names
    if len(names) != 2:
        raise DataError(f"{where} must have two columns, with a pair of labels in each row. It has {listing(names)}.")
    if table.from_file and (labelling.locate(fitted, names) >= 0).all():
        raise DataError(f"The first row of {where} is the pair {listing(names)}. Add a header above it, such as a,b.")
    # As they were given, since an area may be called NA.
    both = pd.concat([table.given_column(name).astype(object) for name in names]).rename(where)
    codes, labels = labelling.factorize(both, table.from_file)
    return _with_islands(_of_pairs(labels, codes[: len(table)], codes[len(table) :], where), fitted)


def _with_islands(found: Relation, fitted: pd.Index) -> Relation:
    """A fitted label that is in no pair is an island, unless it looks like a mistake. ``_matched`` refuses those."""
    unlisted = fitted[labelling.locate(found.labels, fitted) < 0]
    spare = found.labels[labelling.locate(fitted, found.labels) < 0]
    if not len(unlisted) or len(unlisted) > max(MOST_UNLISTED * len(fitted), 1):
        return found
    is_text = fitted.dtype.kind != "i"
    if is_text and any(did_you_mean(label, spare.tolist()) for label in unlisted):
        return found
    is_alike = found.labels.dtype == unlisted.dtype
    labels = found.labels.append(unlisted) if is_alike else found.labels.astype(str).append(unlisted.astype(str))
    return found._replace(labels=labels)


# Matrices


def _square(table: Table, where: str) -> tuple[pd.Index, np.ndarray]:
    """The labels are a frame's index, or else in the first column. The columns may be in another order."""
    names = list(table.frame.columns)
    _check_size(SIMILARITY, len(table), where)
    if len(names) == len(table) + 1:
        codes, labels = labelling.factorize(table.given_column(names.pop(0)), table.from_file)
    elif len(names) == len(table):
        has_own = not table.from_file and not isinstance(table.frame.index, pd.RangeIndex)
        codes, labels = labelling.factorize(pd.Series(table.frame.index if has_own else names), table.from_file)
    else:
        raise DataError(f"{where} must be a square matrix, but it has {len(table):,} rows and {len(names):,} columns.")
    if not np.array_equal(codes, np.arange(len(table))):
        row = int(np.argmax(codes != np.arange(len(table))))
        raise DataError(f"In {where}, {table.place(row)} has an empty or a repeated label. Give each row its own.")
    order = labelling.locate(labels, names)
    if len(np.unique(order[order >= 0])) < len(labels):
        lacking = labels.delete(order[order >= 0]).tolist()
        raise DataError(f"{where} has a row for {listing(lacking)}, but no column. Give both the same labels.")
    matrix = np.empty((len(labels), len(labels)))
    is_numeric = all(dtype.kind in "biuf" for dtype in table.frame.dtypes.iloc[-len(names) :])
    cells = (
        table.frame.iloc[:, -len(names) :].to_numpy(float, na_value=np.nan) if is_numeric else _numbers(table, names)
    )
    matrix[:, order] = cells
    for row, column in np.argwhere(~np.isfinite(cells))[:1]:
        raise DataError(
            f"In {where}, column {names[column]!r}, {table.place(row)}: expected a number, and found "
            f"{table.cell(names[column], row)}."
        )
    return labels, matrix


def _numbers(table: Table, names: list[Any]) -> np.ndarray:
    """As one long column, so that the decimal mark is settled once."""
    cells = pd.DataFrame({"cells": table.frame.iloc[:, -len(names) :].to_numpy().ravel()})
    return table.with_frame(cells).numbers("cells").values.reshape(len(names), -1)


def _from_matrix(table: Table, where: str) -> Relation:
    labels, matrix = _square(table, where)
    for level in np.flatnonzero(np.diag(matrix) <= 0)[:1]:
        raise DataError(
            f"{where} has {matrix[level, level]:g} on its diagonal, at {labels.tolist()[level]!r}. It must be a "
            "covariance or a correlation matrix. Turn distances into one first, and give a map as neighbours=."
        )
    scaled = matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    for i, j in np.argwhere(np.abs(scaled - scaled.T) > ROUNDING)[:1]:
        one, other = labels[[i, j]].tolist()
        raise DataError(
            f"{where} is not symmetric: it has {matrix[i, j]:g} for {one!r} with {other!r}, and {matrix[j, i]:g} the "
            "other way round. Correct one of them."
        )
    scaled = (scaled + scaled.T) / 2
    if (lowest := np.linalg.eigvalsh(scaled)[0]) < -ROUNDING * np.sqrt(len(labels)):
        raise DataError(
            f"{where} is not positive semi-definite: with a unit diagonal, it has an eigenvalue of {lowest:.3g}, so "
            "no effects could have these correlations. Check how it was made, and that it was not rounded."
        )
    if np.abs(scaled - np.eye(len(labels))).max() < ROUNDING:
        raise DataError(f"In {where}, no two levels are alike. Leave similarity= out.")
    return Relation(SIMILARITY, labels, scaled)


def _matched(found: Relation, fitted: pd.Index, where: str) -> Relation:
    """With the labels spelled as in the data."""
    places = labelling.locate(found.labels, fitted)
    spare = found.labels.delete(places[places >= 0])
    if lacking := fitted[places < 0].tolist():
        hint = did_you_mean(lacking[0], spare.tolist()) if fitted.dtype.kind != "i" else ""
        hint = hint or (f" It has others, such as {listing(spare[:3].tolist())}." if len(spare) else "")
        island = " List an island with no neighbours, or in a pair with itself." * (found.kind == NEIGHBOURS)
        raise DataError(
            f"{len(lacking):,} of the data's {len(fitted):,} labels {'is' if len(lacking) == 1 else 'are'} missing "
            f"from {where}: {listing(lacking)}.{hint} Spell each alike in both.{island}"
        )
    if fitted.dtype.kind == "i" and len(words := spare[~spare.astype(str).str.fullmatch(labelling.PLAIN_INTEGER)]):
        raise DataError(f"The data's labels are whole numbers, but {where} has {listing(words.tolist())}.")
    order = np.concatenate([places, np.delete(np.arange(len(found.labels)), places)])
    return found._replace(labels=fitted.append(spare.astype(fitted.dtype))[np.argsort(order)])
