"""How a formula turns values into columns, as the fitted rows settled it. Fitting and predicting share it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hiermodels.data.formula import coding
from hiermodels.data.formula.coding import Values
from hiermodels.data.formula.functions import Memory
from hiermodels.data.formula.rows import Rows
from hiermodels.data.formula.terms import expand
from hiermodels.data.query import ZERO, Pick, Query, further_factor
from hiermodels.errors import DataError


class Scheme:
    """``whole`` are the fixed terms as written. ``FormulaDesign`` takes any aliased columns out of ``fixed``."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.formula = rows, expand(rows.formula)
        self.memory: Memory = {}
        self.fixed = self.whole = coding.code(self.formula.fixed, rows)
        self.dropped, self.aliases = np.zeros(0, int), np.zeros((0, 0))
        keyed = [(":".join(groups[0].columns), groups) for groups in self.formula.factors]
        self.further: dict[str, list[coding.CodedTerm]] = {}
        for name, own in self.formula.further.items():
            self.further[name] = coding.code(own.fixed, rows)
            keyed += [(further_factor(name, ":".join(groups[0].columns)), groups) for groups in own.factors]
        self.group_terms = dict(keyed)
        if len(self.group_terms) < len(keyed):
            raise DataError("Two grouping factors would have the same name. Rename the column whose name has a ':'.")
        self.groupings = {name: groups[0].columns for name, groups in keyed}
        self.varying = {
            name: [term for group in groups for term in coding.code(group.terms, rows)] for name, groups in keyed
        }
        predictors = self.formula.predictors
        self.numeric = [own for own in predictors if not rows.is_category(own)]
        self.numeric_columns = list(dict.fromkeys(name for own in self.numeric for name in own.columns))
        self.modelled = [own for own in self.numeric if own.function != "offset"]
        self.categories = {own.name: own for own in predictors if rows.is_category(own)}
        self.variables: dict[str, list | None] = {
            name: rows.labelled[name].labels.tolist() if name in self.categories else None
            for own in predictors
            for name in own.columns
        }

    def values(self, size: int, numbers: Mapping[str, np.ndarray], codes: Mapping[str, np.ndarray]) -> Values:
        """The variables that these columns make. The first call must be with the fitted rows, from which they learn."""
        given = [own for own in self.numeric if numbers.keys() >= set(own.columns)]
        return Values(size, {own: own.values(numbers, self.memory) for own in given}, codes)

    def offset(self, values: Values) -> np.ndarray | None:
        offsets = [values.numeric[own][:, 0] for own in self.formula.offsets if own in values.numeric]
        return np.sum(offsets, axis=0) if offsets else None

    def design(self, values: Values) -> Query:
        """The coefficients' columns and each factor's, with every level at 0 and no offset."""
        first = np.zeros(values.size, int)
        picks = {name: Pick(first, coding.matrix(terms, values)) for name, terms in self.varying.items()}
        design = self.from_whole(coding.matrix(self.whole, values), picks)
        further = [term for name in self.further for term in self.further_terms(name)]
        return replace(design, further=coding.matrix(further, values)) if self.further else design

    def further_terms(self, name: str) -> list[coding.CodedTerm]:
        """Those that have coefficients. A scale is its own intercept."""
        return self.further[name][name != ZERO :]

    def from_whole(self, columns: np.ndarray, picks: dict[str, Pick]) -> Query:
        if not len(self.dropped):
            return Query(columns, picks)
        return Query(np.delete(columns, self.dropped, axis=1), picks, aliased=columns[:, self.dropped])

    def describe(self) -> list[str]:
        """How the categories and dates were read."""
        terms = [*self.fixed, *(term for own in (*self.varying.values(), *self.further.values()) for term in own)]
        references = {
            part.variable.name: np.delete(part.labels, part.kept).tolist()
            for term in reversed(terms)
            for part in term.parts
            if part.labels is not None and len(part.kept) < len(part.labels)
        }
        summed = {part.variable.name for term in terms for part in term.parts if part.sums_to_zero}
        endings = {name: f"; {levels[0]!r} is the reference" for name, levels in references.items()}
        endings |= dict.fromkeys(summed, ", whose coefficients sum to zero")
        notes = [
            f"{name!r} is categorical, with {len(self.rows.labelled[name].labels)} levels{endings.get(name, '')}."
            for name in self.categories
        ]
        return notes + [f"{name!r} holds dates, counted in days since 1970." for name in self.rows.dated]
