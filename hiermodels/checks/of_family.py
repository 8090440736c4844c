"""The checks of whether a multilevel model's rows come from its family, each with the call that would suit them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hiermodels.checks import extra_variation, extra_zeros, proportional_odds, residuals
from hiermodels.checks.base import Check
from hiermodels.data import calls
from hiermodels.data.formula import editing
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.query import ZERO
from hiermodels.families.continuous import Continuous

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution


def _of_counts(solution: "Solution", layout: FormulaLayout, population: Mapping[str, Any]) -> list[Check]:
    family, rows = layout.family, layout.design.rows
    options = {**family.options, **rows.keywords, **population}
    wider = options | {"family": family.overdispersed or family.name}
    cure = "Give each row a label of its own, and add an intercept for it to the formula."
    cure = f"Use {calls.with_formula(rows.formula, **wider)}" if family.overdispersed else cure
    found = extra_variation.against_replicates(solution, cure)
    if ZERO in layout.design.further:
        return found
    # Counts that vary too much have too many zeros as well, so the call then allows for both.
    options = wider if any(own.failed for own in found) else options
    return found + extra_zeros.check(
        solution, calls.with_formula(editing.with_further(rows.formula, ZERO, ["1"]), **options)
    )


def check(solution: "Solution", layout: FormulaLayout, population: Mapping[str, Any]) -> list[Check]:
    """``population`` has the call's options for that."""
    family, rows = layout.family, layout.design.rows
    if family.discrete:
        return _of_counts(solution, layout, population)
    if family.is_ordered:
        return proportional_odds.check(solution, layout)
    has_dependence = solution.hierarchy.pooling.has_spread or layout.occasions
    if not isinstance(family, Continuous) or rows.has_known_errors or not has_dependence:
        return []
    if np.isin(layout.outcome, (0, 1)).all():
        call = calls.with_formula(rows.formula, family="binomial")
        return [Check("normal outcome", 0.0, f"Every outcome is 0 or 1, so none is normal. Use {call}")]
    return residuals.check(solution, layout, family)
