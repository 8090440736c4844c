"""The columns and grouping factors that a formula makes of its rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hiermodels.data import labels
from hiermodels.data.formula import aliasing, checks, coding
from hiermodels.data.formula.rows import Rows
from hiermodels.data.formula.scheme import Scheme
from hiermodels.data.formula.series import Series
from hiermodels.data.formula.terms import GroupTerm
from hiermodels.data.regression import INTERCEPT, Factor, FurtherColumns, Regression
from hiermodels.errors import DataError


class FormulaDesign:
    """A formula applied to its rows. What its functions learn from those rows is kept for predictions.

    Parameters
    ----------
    rows
        From ``read``.
    residual
        Whether the model has an unknown sigma, from which every group term must be distinguishable.

    Attributes
    ----------
    outcome, offset
        Each row's outcome after any function of it, and the sum of the formula's offsets or None.
    columns, coefficients, factors, further
        As in ``Regression``.
    series
        Under ar1() or us(), each row's subject and time.
    scheme
        What makes the same columns of other rows.
    variables
        Each column that the predictors use: None for a number, or a category's levels.
    groupings
        The columns whose combinations are each factor's levels.
    notes
        Sentences on how the data were read.
    """

    def __init__(self, rows: Rows, residual: bool = False) -> None:
        self.rows = rows
        self.scheme = scheme = Scheme(rows)
        term = scheme.formula.series
        self.series = None if term is None else Series.of(term, rows.numbers, rows.labelled)
        checks.check_size(len(rows), scheme.fixed, scheme.varying)
        values = scheme.values(len(rows), rows.numbers, {name: own.codes for name, own in rows.labelled.items()})

        self.outcome, self.offset = rows.outcome, scheme.offset(values)
        checks.check_names(coding.names(scheme.fixed, INTERCEPT))
        reduced = aliasing.reduce(scheme.whole, values)
        scheme.fixed, scheme.dropped, scheme.aliases = reduced.terms, reduced.dropped, reduced.aliases
        self.columns = reduced.columns
        self.coefficients, self._dropped_notes = coding.names(scheme.fixed, INTERCEPT), [reduced.note]
        self.units = coding.prior_units(scheme.fixed, values)
        self.variables, self.groupings = scheme.variables, scheme.groupings
        self.factors = tuple(self._factor(name, groups, values) for name, groups in scheme.group_terms.items())
        self.further = {name: self._further(name, values) for name in scheme.further}
        checks.check_names([*self.coefficients, *(name for own in self.further.values() for name in own.coefficients)])
        written = () if scheme.formula.is_ungrouped else self.factors
        if self.series:
            self.series.check_factors(written)
        for predictor, terms in ({"": scheme.fixed} | scheme.further).items():
            checks.check_factors([own for own in written if own.predictor == predictor], terms, rows)
        if residual:
            checks.check_residual(self.outcome, [own for own in written if not own.predictor], len(self.coefficients))
        nesting = checks.nesting_notes([self.groupings[own.name] for own in self.main_factors], rows)
        self.notes = (*rows.notes, *scheme.describe(), *filter(None, self._dropped_notes), *nesting)

    @property
    def main_factors(self) -> list[Factor]:
        return [factor for factor in self.factors if not factor.predictor]

    def _further(self, name: str, values: coding.Values) -> FurtherColumns:
        checks.check_size(values.size, self.scheme.further[name], {})
        reduced, terms = aliasing.reduce(self.scheme.further[name], values), self.scheme.further_terms(name)
        if len(reduced.dropped):
            raise DataError(f"The formula for {name} has terms that the data cannot estimate: {reduced.cause}.")
        names = tuple(f"{name}:{own}" for own in coding.names(terms, INTERCEPT))
        return FurtherColumns(coding.matrix(terms, values), names, coding.prior_units(terms, values))

    def _factor(self, name: str, groups: Sequence[GroupTerm], values: coding.Values) -> Factor:
        codes, found = labels.combine(parts) if len(parts := self._labelled(name)) > 1 else parts[0]
        codes, order = pd.factorize(codes)
        whole, terms = iter(self.scheme.varying[name]), []
        checks.check_names(coding.names(self.scheme.varying[name], "1"), name)
        blocks: list[tuple[int, ...]] = []
        columns: list[np.ndarray] = []
        for group in groups:
            reduced, start = aliasing.reduce([next(whole) for _ in group.terms], values, name), sum(map(len, blocks))
            own = range(start, start + reduced.columns.shape[1])
            blocks += [tuple(own)] if group.correlated else [(j,) for j in own]
            terms += reduced.terms
            columns.append(reduced.columns)
            self._dropped_notes.append(reduced.note)
        self.scheme.varying[name] = terms
        factor = Factor(name, found[order], codes, np.hstack(columns), coding.names(terms, "1"), tuple(blocks))
        if name not in self.rows.relations:
            return factor
        checks.check_related(factor, self.rows.relations[name].kind, name in self.scheme.categories)
        relation = self.rows.relations[name].in_order(factor.labels)
        return replace(factor, labels=relation.labels, relation=relation)

    def _labelled(self, factor: str) -> list[tuple[np.ndarray, pd.Index]]:
        return [self.rows.labelled[name] for name in self.groupings[factor]]

    def regression(self, size: np.ndarray | None = None, offset: np.ndarray | None = None) -> Regression:
        """With each row's trials or known variance, and an offset to add to the formula's own."""
        if self.offset is not None:
            offset = self.offset if offset is None else self.offset + offset
        design = self.columns, self.coefficients, self.factors, self.units, self.further
        return Regression(self.outcome, size, offset, *design)
