"""Whether small studies differ from large ones, as they do when studies are published for their significance.

The test is of the estimates' slope on their standard errors (Egger and others, 1997), allowing for the spread between
studies and for a multiplicative dispersion (Knapp and Hartung, 2003). For counts, the error is the one that the study
would have at the centre, which does not depend on its own result (Harbord, Egger and Sterne, 2006).
"""

from typing import TYPE_CHECKING

import numpy as np

from hiermodels.checks.base import Check, Doubt
from hiermodels.checks.working_model import WorkingModel
from hiermodels.data.formula import editing
from hiermodels.data.formula.syntax import quote
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.one_level import OneLevel
from hiermodels.errors import listing
from hiermodels.parameters import median_point

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

FEWEST_STUDIES = 6
# Few other checks apply to studies, and this one has little power.
LEVEL = 0.01


def _standard_errors(solution: "Solution") -> np.ndarray:
    layout, likelihood = solution.layout, solution.hierarchy.likelihood
    if not likelihood.discrete:
        return layout.size
    centre = solution.integrator.parameter("mu", median_point(solution.drawn()))
    information = likelihood.moments({}, np.full((1, layout.row_count), centre), layout.size)[1][0]
    return np.where(information > 0, information, np.inf) ** -0.5


def check(model: WorkingModel, solution: "Solution") -> list[Check]:
    layout, se = solution.layout, _standard_errors(solution)
    if isinstance(layout, OneLevel) and not layout.fitted.by_group:
        return []
    if np.count_nonzero(se) < FEWEST_STUDIES or not (found := model.test_of_adding(se[:, None])):
        return []
    cure = "meta_analysis().small_study_effects() gives the effect that the trend leads to in a study with no error."
    if isinstance(layout, FormulaLayout):
        ((role, name),) = layout.design.rows.roles.items()
        formula = editing.with_terms(
            layout.design.rows.formula, [quote(name) if role == "se" else f"sqrt({quote(name)})"]
        )
        cure = f"With the formula {listing([formula])}, the Intercept is the effect in a study with no error."
    message = (
        f"Small studies have {'higher' if found.coefficients[0] > 0 else 'lower'} estimates than large ones, as they "
        f"do when results are chosen for their significance, so the pooled effect may be biased. {cure}"
    )
    doubt = Doubt("small studies differ from large ones", centre=True)
    return [Check("small-study effects", found.p_value, message, doubt, LEVEL)]
