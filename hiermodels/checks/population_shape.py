"""Whether a population has the shape that the model gives it, from where each group's data fall in their prediction.

If the model is right, each group's tail probability is uniform, so its normal score is a standard normal. Fitting uses
up the scores' mean and variance, so only their shape is tested: by Shapiro and Wilk (1965) for few groups, and by the
skewness and kurtosis tests of D'Agostino, Belanger and D'Agostino (1990) for many. A count's tail probability is drawn
from between its two limits, which makes it exactly uniform (Dunn and Smyth, 1996).

Under a spike, decisions rest on the null groups and hardly on the slab's shape, which is what skewness and kurtosis
would see. So there the test is Kolmogorov's, which looks at the bulk.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from hiermodels.checks.base import LEVEL, Check
from hiermodels.data.layout import Effect
from hiermodels.data.one_level import OneLevel
from hiermodels.maths import arrays

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

EVALUATIONS = 5000
FEWEST_GROUPS = 5
MOMENTS_FROM = 100
# With very many groups, a spike's model may misplace this share of them without harm to its false-discovery rate.
HARMLESS_DISTANCE = 0.02


class ShapeCheck(NamedTuple):
    """``finding`` completes "The groups' effects …". The p-value is NaN if there are too few groups to test."""

    p_value: float
    finding: str

    @property
    def failed(self) -> bool:
        return self.p_value < LEVEL


def normal_scores(lower_tail: np.ndarray, upper_tail: np.ndarray) -> np.ndarray:
    """Sorted, so that the groups' order does not matter. Groups that could have had no other data are left out."""
    usable = np.isfinite(lower_tail + upper_tail) & (np.minimum(lower_tail, upper_tail) < 1 - 1e-6)
    order = np.lexsort((-upper_tail[usable], lower_tail[usable]))
    lower, upper = lower_tail[usable][order], upper_tail[usable][order]
    tied = np.clip(lower + upper - 1, 0, np.minimum(lower, upper))
    # The seed is fixed so that the same fit always gets the same verdict.
    share = np.random.default_rng(0).random(len(tied))
    below, above = lower - share * tied, upper - (1 - share) * tied
    return np.sort(np.sign(above - below) * special.ndtri(np.clip(np.minimum(below, above), 1e-300, 0.5)))


def check_shape(lower_tail: np.ndarray, upper_tail: np.ndarray, has_spike: bool = False) -> ShapeCheck:
    """Test a one-level fit.

    The tails are each group's probabilities of data at least as low and at least as high as its own, for a new group
    with its covariates, averaged over the posterior.
    """
    from scipy import stats

    scores = normal_scores(lower_tail, upper_tail)
    if len(scores) < FEWEST_GROUPS or np.ptp(scores) < 1e-6:
        return ShapeCheck(np.nan, "")
    if has_spike:
        distance = stats.kstest(scores, "norm").statistic
        p_value = stats.kstwo.sf(max(distance - HARMLESS_DISTANCE, 0), len(scores))
        return ShapeCheck(float(p_value), "are not a spike and a normal slab")
    if len(scores) < MOMENTS_FROM:
        p_value = stats.shapiro(scores).pvalue
    else:
        p_value = min(1, 2 * stats.skewtest(scores).pvalue, 2 * stats.kurtosistest(scores).pvalue)
    return ShapeCheck(float(p_value), _finding(stats.skew(scores), stats.kurtosis(scores)))


def _finding(skewness: float, kurtosis: float) -> str:
    """By which of the two is further from a normal's, in its standard errors. Skew brings some kurtosis with it."""
    if 2 * abs(skewness) > abs(kurtosis - 1.5 * skewness**2):
        return f"have a longer {'upper' if skewness > 0 else 'lower'} tail than the population allows"
    return "have heavier tails than the population allows" if kurtosis > 0 else "are in clusters, or evenly spread"


def _tails(solution: "Solution", effect: Effect) -> np.ndarray:
    """Each group's lower and upper tail probabilities as a new group, averaged over the posterior."""
    groups, codes = solution.distinct_groups(effect)
    # A formula can have nearly as many coefficients as groups, so there each group is left out of their fit.
    included = not isinstance(solution.layout, OneLevel)
    rule = solution.source.rough(EVALUATIONS / len(groups))

    def part(rows: slice) -> np.ndarray:
        score = solution.conditional.score(rule.points, groups[rows], included)
        return rule.point_weights @ np.array([score.lower_tail, score.upper_tail])

    return arrays.in_chunks(part, len(groups), 2 * len(rule.point_weights), axis=1)[:, codes]


def _check(solution: "Solution", effect: Effect) -> list[Check]:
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


def check(solution: "Solution", effect: Effect | None = None) -> list[Check]:
    """The check of this effect or the default, or none if it has no population, or too few groups to show a shape."""
    layout = solution.layout
    effect = (effect or layout.effect()).own
    if not solution.hierarchy.pooling.has_spread or len(layout.labels(effect)) < FEWEST_GROUPS:
        return []
    return solution.cached(("shape", effect), lambda: _check(solution, effect))
