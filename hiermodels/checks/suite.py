"""The checks that apply to a posterior, and a sentence on which were made."""

from typing import TYPE_CHECKING

import numpy as np

from hiermodels.checks import (
    curvature,
    influence,
    omitted_slopes,
    population_shape,
    serial_correlation,
    small_studies,
    within_between,
)
from hiermodels.checks.base import Check
from hiermodels.checks.working_model import WorkingModel
from hiermodels.data.multilevel import FormulaLayout

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution


def _of_regression(solution: "Solution") -> list[Check]:
    """Any population must have a variance, about a centre that the covariates move."""
    hierarchy, layout = solution.hierarchy, solution.layout
    is_review = hierarchy.has_known_errors and hierarchy.pooling.has_centre
    could_be_serial = serial_correlation.applies(hierarchy)
    has_terms = layout.covariates or layout.trends or is_review or could_be_serial
    if not (has_terms and hierarchy.has_variance and hierarchy.null is None):
        return []
    with np.errstate(all="ignore"):
        model, found = WorkingModel(solution), []
    if not np.isfinite(model.residuals).all():
        return []
    # A heavy-tailed population already discounts a group that is far from the rest.
    has_rows = layout.row_count > len(layout.labels(layout.effect()))
    if hierarchy.pooling.has_centre and (hierarchy.is_population_normal or has_rows):
        found += influence.check(model, layout)
    # One row that decides a coefficient would also look like each of the other misfits.
    explained = [name for own in found if own.failed for name in own.doubt.columns]
    found += curvature.check(model, layout, explained)
    if isinstance(layout, FormulaLayout) and hierarchy.pooling.has_spread:
        found += omitted_slopes.check(model, layout, explained, hierarchy.is_population_normal)
        found += within_between.check(model, layout, explained)
    if isinstance(layout, FormulaLayout) and could_be_serial and not explained:
        found += serial_correlation.check(
            model, layout, any(own.failed for own in found if own.name == "omitted slope")
        )
    return found + (small_studies.check(model, solution) if is_review else [])


def run(solution: "Solution") -> list[Check]:
    def find() -> list[Check]:
        return [*_of_regression(solution), *solution.hierarchy.checks(solution), *population_shape.check(solution)]

    return solution.cached("checks", find)


def covered(solution: "Solution") -> str:
    """No check proves a model right, so the closing line names those that were made."""
    checks = run(solution)
    if not checks:
        return "No check of the model applies to these data."
    sides = {"failed": True, "passed": False}
    named = {word: ", ".join(own.name for own in checks if own.failed == side) for word, side in sides.items()}
    listed = " ".join(f"Checks of the model that {word}: {names}." for word, names in named.items() if names)
    return f"{listed} Nothing else about it was checked."
