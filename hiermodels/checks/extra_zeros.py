"""Whether counts have more zeros than their likelihood allows: a posterior predictive check."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from hiermodels.checks.base import Check, Doubt
from hiermodels.checks.working_model import drawn_predictors

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

# Extra zeros do no harm if they are under this share of the other rows.
HARMLESS = 0.02


def check(solution: "Solution", call: str) -> list[Check]:
    """At each draw the number of zeros is a sum of independent rows, and so nearly normal."""
    likelihood, layout = solution.hierarchy.likelihood, solution.layout
    has_data = layout.size > 0
    observed = np.count_nonzero(has_data & (layout.outcome == 0))
    if layout.outcome.max() <= 1 or not observed:
        return []
    points, predictors = drawn_predictors(solution)
    means, zeros = likelihood.link.inverse(predictors[:, has_data]), np.zeros(has_data.sum())
    own = {
        name: x[:, has_data] if name == getattr(likelihood, "scale", None) and x.ndim == 2 else x
        for name, x in points.items()
    }
    chances = np.exp(likelihood.log_probability(own, zeros, means, layout.size[has_data]))
    expected, variance = chances.sum(axis=1), (chances * (1 - chances)).sum(axis=1)
    # A Poisson of the same variance has the longer upper tail that few zeros would have.
    p_value = special.gammainc(np.maximum(observed - expected + variance, 1e-9), variance + 1e-9).mean()
    is_harmless = observed - expected.mean() < HARMLESS * (has_data.sum() - observed)
    low, high = expected.mean() + np.array([-2, 2]) * np.sqrt(variance.mean() + expected.var())
    message = (
        f"{observed:,} rows are zero, where the model expects {max(low, 0):,.0f} to {high:,.0f}. Its rates blend the "
        f"extra zeros with the other rows. Use {call}"
    )
    doubt = Doubt("there are more zeros than the model allows", list(layout.covariates))
    return [Check("extra zeros", 1.0 if is_harmless else float(p_value), message, doubt)]
