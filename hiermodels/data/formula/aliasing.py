"""Columns that follow from earlier ones. Those that the design's categories alias are dropped, as lme4 drops them.

A linear function of the coefficients can still be estimated if it gives each dropped column the weight that the kept
columns imply (Searle, 1971, Linear Models, section 5.4).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hiermodels.data.formula import coding
from hiermodels.data.formula.coding import CodedTerm
from hiermodels.data.regression import INTERCEPT
from hiermodels.errors import DataError, listing
from hiermodels.limits import MAGNITUDE
from hiermodels.maths.arrays import chunks

# A smaller share of a column's variance is rounding error: the column follows from the others to six digits.
_SINGULAR = 1e-12


class Reduced(NamedTuple):
    """Terms without their aliased columns, and the columns that are left.

    Attributes:
        dropped: The positions of the others among the terms' whole columns.
        aliases: The dropped columns are ``columns @ aliases``.
        note: What was dropped and why, or an empty text. ``cause`` is the why alone.
    """

    terms: list[CodedTerm]
    columns: np.ndarray
    dropped: np.ndarray
    aliases: np.ndarray
    note: str = ""
    cause: str = ""


def _dependencies(columns: np.ndarray, has_intercept: bool) -> dict[int, np.ndarray]:
    """For each column that follows from the earlier independent ones, its coefficients on all the columns."""
    count, low, high = columns.shape[1], columns.min(axis=0), columns.max(axis=0)
    size = np.maximum(np.maximum(np.abs(low), np.abs(high)), 1e-300)
    centre = columns.mean(axis=0) if has_intercept else np.zeros(count)
    # Numbers that differ by rounding alone count as equal.
    scale = np.where((high - low <= 1e-14 * size) & has_intercept, 0, 1 / size)
    products = np.zeros((count, count))
    for rows in chunks(len(columns), min(count, 32)):
        block = (columns[rows] - centre) * scale
        products += block.T @ block
    # Gram-Schmidt on the cross-products. Column j of ``residuals`` makes what the earlier columns leave of column j.
    residuals, left, found = np.eye(count), products.copy(), {}
    for j in range(has_intercept, count):
        if left[j, j] > 10 * _SINGULAR * products[j, j]:
            ratios = left[j, j + 1 :] / left[j, j]
            residuals[:, j + 1 :] -= np.outer(residuals[:, j], ratios)
            left[j + 1 :, j + 1 :] -= np.outer(left[j, j + 1 :], ratios)
            continue
        matters = np.abs(residuals[:, j]) * np.sqrt(np.diag(products)) > 1e-5 * np.sqrt(products[j, j])
        found[j] = np.where(matters & (np.arange(count) < j), -residuals[:, j] * scale * size[j], 0)
        if has_intercept and abs(constant := centre[j] - centre @ found[j]) > 1e-9 * size[j]:
            found[j][0] = constant
    return found


def _refusal(name: str, others: Sequence[str], what: str) -> DataError:
    if not others:
        return DataError(f"{name!r} is constant, so its effect cannot be estimated. Leave it out.")
    cure = "Leave one out."
    if any(sign in own for own in (name, *others) for sign in ("**", "^", "poly(")):
        cure += " For powers of a number far from zero, write poly(x, 3), or subtract a typical value."
    return DataError(f"The {what} {listing([*others, name])} are collinear: one follows from the rest. {cure}")


def _cause(term: CodedTerm, others: Sequence[CodedTerm], values: coding.Values) -> str:
    own = term.categories
    if len(own) > 1:
        levels = [len(part.labels) for part in term.parts if part.labels is not None]
        seen = np.unique(np.ravel_multi_index([values.codes[name] for name in own], levels))
        if empty := int(np.prod(levels)) - len(seen):
            first = np.unravel_index(np.setdiff1d(np.arange(len(seen) + 1), seen)[0], levels)
            labels = [part.labels for part in term.parts if part.labels is not None]
            cell = " with ".join(
                f"{name} {of[[i]].tolist()[0]!r}" for name, of, i in zip(own, labels, first, strict=True)
            )
            return f"no row has {cell}" + (f", or {empty - 1:,} other combinations" if empty > 1 else "")
    names = list(dict.fromkeys(other.name for other in others if other.name != term.name))
    return f"{term.name!r} overlaps with {listing(names)}" if names else f"{term.name!r} has too few distinct rows"


def reduce(terms: Sequence[CodedTerm], values: coding.Values, factor: str | None = None) -> Reduced:
    """For the coefficients, or for one group term of a ``factor``. Collinear numbers are refused."""
    columns, owners = coding.matrix(terms, values), [term for term in terms for _ in range(term.width)]
    names = coding.names(terms, INTERCEPT if factor is None else "1")
    for j in np.flatnonzero(~(np.maximum(columns.max(axis=0), -columns.min(axis=0)) <= MAGNITUDE)).tolist():
        raise DataError(f"{names[j]!r} has values past {MAGNITUDE:g} in size. Give its columns in larger units.")
    has_intercept = bool(terms) and not terms[0].parts
    found, causes = _dependencies(columns, has_intercept), {}
    if not found:
        return Reduced(list(terms), columns, np.zeros(0, int), np.zeros((len(names), 0)))
    for j, weights in found.items():
        sources = np.flatnonzero(weights)
        if not owners[j].categories:
            others = [names[i] for i in sources if owners[i].parts]
            raise _refusal(names[j], others, "columns" if factor is None else f"effects of {factor!r}")
        if owners[j].name not in causes:
            causes[owners[j].name] = _cause(owners[j], [owners[i] for i in sources], values)
    dropped, starts = np.array(list(found)), np.cumsum([0, *(term.width for term in terms)])
    reduced = [
        replace(term, dropped=tuple(j - start for j in found if start <= j < start + term.width))
        for term, start in zip(terms, starts, strict=False)
    ]
    note = (
        f"Dropped {listing([names[j] for j in found])}{f' for {factor!r}' if factor else ''}, which the data cannot "
        f"estimate: {'; '.join(causes.values())}.{' Answers that would need them are NaN.' * (factor is None)}"
    )
    aliases = np.delete(np.column_stack(list(found.values())), dropped, axis=0)
    return Reduced(reduced, np.delete(columns, dropped, axis=1), dropped, aliases, note, "; ".join(causes.values()))
