"""The parts of a formula that the checks try in other forms."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hiermodels.data.formula import coding
from hiermodels.data.formula.syntax import quote
from hiermodels.data.multilevel import FormulaLayout


class Covariate(NamedTuple):
    """A term as a formula spells it, the data's ``names`` that it uses, and its ``columns``."""

    text: str
    names: list[str]
    term: coding.CodedTerm
    columns: np.ndarray


def varying_within(layout: FormulaLayout, factor: str) -> Iterator[Covariate]:
    """The fixed terms whose variables all vary within the factor's levels. A curve stands as its plain column."""
    constant, start = set(layout.level_values(factor).names), 0
    for term in layout.scheme.fixed:
        columns, start = layout.design.columns[:, start : start + term.width], start + term.width
        variables = [part.variable for part in term.parts]
        if not (variables and term.width) or any(constant >= set(own.columns) for own in variables):
            continue
        names = list(dict.fromkeys(term.predictors))
        if not any(own.is_basis for own in variables):
            yield Covariate(":".join(own.node.text for own in variables), names, term, columns)
        elif len(variables) == len(names) == 1:
            yield Covariate(quote(names[0]), names, term, layout.values.numbers[names[0]][:, None])
