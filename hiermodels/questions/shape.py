"""The check of a population's shape, and what to do when it fails."""

import numpy as np

from hiermodels.data.layout import Effect
from hiermodels.data.one_level import OneLevel
from hiermodels.likelihoods.checks import Check
from hiermodels.likelihoods.shape_check import FEWEST_GROUPS, check_shape
from hiermodels.maths import arrays
from hiermodels.questions.solution import Solution

EVALUATIONS = 5000


def _tails(solution: Solution, effect: Effect) -> np.ndarray:
    """Each group's lower and upper tail probabilities as a new group, averaged over the posterior."""
    groups, codes = solution.distinct_groups(effect)
    # A formula can have nearly as many coefficients as groups, so there each group is left out of their fit.
    included = not isinstance(solution.layout, OneLevel)
    rule = solution.source.affordable(EVALUATIONS / len(groups))

    def part(rows: slice) -> np.ndarray:
        score = solution.conditional.score(rule.points, groups[rows], included)
        return rule.point_weights @ np.array([score.lower_tail, score.upper_tail])

    return np.hstack(list(arrays.threaded(part, arrays.chunks(len(groups), 2 * len(rule.point_weights)))))[:, codes]


def _check(solution: Solution, effect: Effect) -> list[Check]:
    hierarchy = solution.hierarchy
    lower, upper = _tails(solution, effect)
    result = check_shape(lower, upper, has_spike=hierarchy.null is not None)
    if np.isnan(result.p_value):
        return []
    call = hierarchy.better_call() if result.failed else None
    advice = f"This fits: {call}." if call else "Look for a covariate that explains it, and see outliers()."
    message = (
        f"The population has the wrong shape: the groups' effects {result.finding}. Their probabilities and intervals "
        f"may mislead, above all for the extreme groups. {advice}"
    )
    return [Check("population shape", result.p_value, message)]


def checks(solution: Solution, effect: Effect | None = None) -> list[Check]:
    """The check of this effect or the default, or none if it has no population, or too few groups to show a shape."""
    layout = solution.layout
    effect = (effect or layout.effect()).own
    if not solution.hierarchy.pooling.has_spread or len(layout.labels(effect)) < FEWEST_GROUPS:
        return []
    return solution.cached(("shape", effect), lambda: _check(solution, effect))
