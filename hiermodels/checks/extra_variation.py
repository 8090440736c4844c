"""Whether counts vary more than their likelihood allows, by Pearson's statistic."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from hiermodels.checks.base import Check
from hiermodels.checks.working_model import drawn_predictors
from hiermodels.data.dataset import Dataset

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)


class WithinGroups(NamedTuple):
    """Each row's count given its group's total, and the check of those if they can show extra variation."""

    size: np.ndarray
    residual: np.ndarray
    variance: np.ndarray
    dispersion: float
    checks: list[Check]


def within_groups(data: Dataset, events: np.ndarray, size: np.ndarray, binomial: bool) -> WithinGroups:
    """Where a group's rows share one rate, the test needs no posterior."""
    total, rows = data.sum(size), data.sum(size > 0)
    rate = ratio(data.sum(events), total)
    # The variance of a unit count given its group's total: multinomial, or hypergeometric for successes.
    unit = rate * (1 - rate) * ratio(total, total - 1) if binomial else rate
    residual, variance = events - size * rate[data.codes], size * unit[data.codes]
    informative = (unit > 0) & (rows > 1)
    # Rows of 0 or 1, such as patients, cannot show extra variation.
    if not informative.any() or events.max() <= 1:
        return WithinGroups(size, residual, variance, 1.0, [])
    pearson, freedom = ratio(residual**2, variance).sum(), (rows - 1)[informative].sum()
    unevenness = data.sum(ratio(np.ones(len(size)), size)) - ratio(rows**2, total)
    spread = 2 * (rows - 1) * (1 - binomial * ratio(rows, total)) + ratio(np.maximum(unevenness, 0), unit)
    scale = max(spread[informative].sum() / (2 * freedom), 1e-9)
    message = (
        f"Rows of the same group vary {pearson / freedom:.1f} times as much as the model allows, so intervals are too "
        "narrow. Consider making each row its own group."
    )
    check = Check("extra variation", special.chdtrc(freedom / scale, pearson / scale), message)
    return WithinGroups(size, residual, variance, pearson / freedom, [check])


def against_replicates(solution: "Solution", cure: str) -> list[Check]:
    """Otherwise the statistic is set against that of replicates, at each draw of the rows' means.

    This is a posterior predictive check (Gelman, Meng and Stern, 1996), with a normal tail for the difference.
    """
    likelihood, outcome, size = solution.hierarchy.likelihood, solution.layout.outcome, solution.layout.size
    if outcome.max() <= 1:
        return []
    points, predictors = drawn_predictors(solution)
    means, rng = likelihood.link.inverse(predictors), np.random.default_rng(1)
    expected, variance = likelihood.moments(points, means, size)
    # A row that expects almost no events would rule the sum whenever it had one.
    weights = 1 / (variance + 0.1)
    observed = (weights * (outcome - expected) ** 2).sum(axis=1)
    replicated = (weights * (likelihood.simulate(points, means, size, rng) - expected) ** 2).sum(axis=1)
    gap = observed - replicated
    if not gap.std() > 0:
        return []
    message = (
        f"The counts vary {observed.mean() / replicated.mean():.1f} times as much as the model allows, so intervals "
        f"are too narrow. {cure}"
    )
    return [Check("extra variation", float(special.stdtr(len(gap) - 1, -gap.mean() / gap.std(ddof=1))), message)]
