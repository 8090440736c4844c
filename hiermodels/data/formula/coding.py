"""Terms as named columns, with R's treatment coding, or its sum coding where C(x, Sum) asks for that.

A category in a term loses its reference level if the rest of that term is already in the model, since the earlier
columns then stand for that level. Otherwise it keeps every level (Chambers and Hastie, 1992, Statistical Models in S,
section 2.4.1). In an interaction, the first variable's columns vary fastest.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data.formula.functions import Variable
from hiermodels.data.formula.rows import Rows
from hiermodels.data.formula.terms import Term
from hiermodels.data.labels import locate
from hiermodels.data.regression import INTERCEPT
from hiermodels.errors import DataError, did_you_mean, listing
from hiermodels.maths.arrays import chunks
from hiermodels.priors import column_units

_PARAMETERS = re.compile(rf"{INTERCEPT}|1|sigma|dispersion|coefficients|(tau|rho)(\[.*\|.*\])?")


class Part(NamedTuple):
    """A variable within a term. A category has ``labels``, and ``kept`` are those of its levels that get a column."""

    variable: Variable
    kept: np.ndarray
    labels: pd.Index | None

    @property
    def sums_to_zero(self) -> bool:
        """Then the level that has no column is −1 in all the others."""
        return self.labels is not None and len(self.kept) < len(self.labels) and _is_sum(self.variable)

    def indicators(self, codes: np.ndarray, levels: np.ndarray) -> np.ndarray:
        found = codes[:, None] == levels
        if not self.sums_to_zero:
            return found
        return 1.0 * found - (codes == np.setdiff1d(np.arange(len(self.kept) + 1), self.kept))[:, None]

    def names(self) -> list[str]:
        if self.labels is not None:
            return [f"{self.variable.name}[{'S.' * self.sums_to_zero}{label}]" for label in self.labels[self.kept]]
        return [self.variable.name] if len(self.kept) == 1 else [f"{self.variable.name}[{k + 1}]" for k in self.kept]


@dataclass(frozen=True, eq=False)
class CodedTerm:
    """``dropped`` are the positions of any of its columns that the design aliases."""

    parts: tuple[Part, ...]
    dropped: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return _unreserved(":".join(part.variable.name for part in self.parts)) or INTERCEPT

    @property
    def width(self) -> int:
        return math.prod(len(part.kept) for part in self.parts) - len(self.dropped)

    @property
    def categories(self) -> list[str]:
        return [part.variable.name for part in self.parts if part.labels is not None]

    @property
    def predictors(self) -> tuple[str, ...]:
        """The data's columns that its parts use. One that two parts use comes twice."""
        return tuple(name for part in self.parts for name in part.variable.columns)

    def column_names(self, intercept: str) -> list[str]:
        if not self.parts:
            return [intercept]
        names = [np.array(part.names(), object)[own] for part, own in zip(self.parts, self.layout(), strict=True)]
        return [_unreserved(":".join(pieces)) for pieces in zip(*names, strict=True)]

    def layout(self) -> tuple[np.ndarray, ...]:
        """For each part, which of its columns goes into each of the term's."""
        shape = [len(part.kept) for part in self.parts]
        kept = np.delete(np.arange(math.prod(shape)), self.dropped)
        return np.unravel_index(kept, shape, order="F") if shape else ()


class Values(NamedTuple):
    """Some rows' numeric variables, each of shape (rows, width), and the codes of their categories."""

    size: int
    numeric: Mapping[Variable, np.ndarray]
    codes: Mapping[str, np.ndarray]


def code(terms: Sequence[Term], rows: Rows) -> list[CodedTerm]:
    coded: list[CodedTerm] = []
    earlier: list[tuple[set[Variable], set[str]]] = []
    for term in terms:
        numeric = {own for own in term if not rows.is_category(own)}
        categories = {own.name for own in term if own not in numeric}
        parts = []
        for own in term:
            if own in numeric:
                parts.append(Part(own, np.arange(own.width), None))
                continue
            labels, reference = rows.labelled[own.name].labels, reference_level(own, rows)
            has_margin = any(same == numeric and categories - {own.name} <= wider for same, wider in earlier)
            levels = np.arange(len(labels))
            parts.append(Part(own, np.delete(levels, reference) if has_margin else levels, labels))
        coded.append(CodedTerm(tuple(parts)))
        earlier.append((numeric, categories))
    return coded


def reference_level(variable: Variable, rows: Rows) -> int:
    """The position of a category's reference among its labels."""
    name, labels = variable.name, rows.labelled[variable.name].labels
    if len(labels) == 1:
        raise DataError(
            f"{name!r} is {labels.tolist()[0]!r} in every row, so it has no effect to estimate. Leave it out."
        )
    asked = [level for level in (variable.options.get("reference"), rows.reference.get(name)) if level is not None]
    if not asked:
        return len(labels) - 1 if _is_sum(variable) else 0
    found = locate(labels, asked)
    if found.min() < 0:
        level, known = asked[found.argmin()], labels.tolist()
        raise DataError(
            f"{name!r} has no level {level!r} to be the reference.{did_you_mean(level, known)} It has {listing(known)}."
        )
    if found[0] != found[-1]:
        raise DataError(f"The formula and reference= give {name!r} different references: {listing(asked)}. Keep one.")
    return int(found[0])


def matrix(terms: Sequence[CodedTerm], values: Values) -> np.ndarray:
    """The terms' columns side by side. Variables that ``values`` lacks count as 1."""
    columns = np.empty((values.size, sum(term.width for term in terms)))
    layouts = [[(part, part.kept[own]) for part, own in zip(t.parts, t.layout(), strict=True)] for t in terms]
    for rows in chunks(values.size, columns.shape[1]):
        start = 0
        for term, layout in zip(terms, layouts, strict=True):
            block = np.ones(1)
            for part, own in layout:
                if part.labels is None and part.variable in values.numeric:
                    with np.errstate(all="ignore"):
                        block = block * values.numeric[part.variable][rows][:, own]
                elif part.labels is not None and part.variable.name in values.codes:
                    block = block * part.indicators(values.codes[part.variable.name][rows], own)
            columns[rows, start : start + term.width] = block
            start += term.width
    return columns


def names(terms: Sequence[CodedTerm], intercept: str) -> tuple[str, ...]:
    return tuple(name for term in terms for name in term.column_names(intercept))


def prior_units(terms: Sequence[CodedTerm], values: Values) -> np.ndarray:
    """The unit of the prior on each column's coefficient. An interaction's is the product of its parts'."""
    known: dict[tuple[Variable, int], np.ndarray] = {}

    def of_part(part: Part) -> np.ndarray:
        if part.labels is None:
            return column_units(values.numeric[part.variable])
        if not part.sums_to_zero:
            return np.full(len(part.kept), 0.5)
        return column_units(part.indicators(values.codes[part.variable.name], part.kept))

    found = [np.zeros(0)]
    for term in terms:
        found.append(np.ones(term.width))
        for part, own in zip(term.parts, term.layout(), strict=True):
            if (key := (part.variable, len(part.kept))) not in known:
                known[key] = of_part(part)
            found[-1] *= known[key][own]
    return np.concatenate(found)


def _is_sum(variable: Variable) -> bool:
    return variable.options.get("contr") == "sum"


def _unreserved(name: str) -> str:
    return f"{name} (covariate)" if _PARAMETERS.fullmatch(name) else name
