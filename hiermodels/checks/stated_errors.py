"""Under a spike and a slab, whether the null groups scatter more widely than their standard errors say.

Then the slab takes in null groups, and flags are false far more often than ``fdr`` says (Efron, 2004). The test is the
likelihood ratio for a common factor on the errors, in a plain mixture of two normals.
"""

import numpy as np
from scipy import special

from hiermodels.checks.base import Check, Doubt
from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.maths import newton

HARMLESS_FACTOR = 1.03
FEWEST_GROUPS, MOST_GROUPS = 20, 5000
# Only the shape is checked besides.
LEVEL = 0.02


def check(groups: GroupLikelihood, design: np.ndarray, null: float) -> list[Check]:
    if len(groups) < FEWEST_GROUPS:
        return []
    order = np.lexsort((groups.se, groups.estimate / groups.se))
    some = order[np.linspace(0, len(order) - 1, min(len(order), MOST_GROUPS)).astype(int)]
    unit = np.median(groups.se)
    estimate, variance, design = (groups.estimate[some] - null) / unit, (groups.se[some] / unit) ** 2, design[some]

    def log_likelihood(x: np.ndarray) -> np.ndarray:
        """Of the log factor, the slab's log odds and log sd, and its coefficients."""
        noise, log_odds = np.exp(2 * x[:, :1]) * variance, x[:, 1:2]
        total = noise + np.exp(2 * x[:, 2:3])
        slab = log_odds - (np.log(total) + (estimate - x[:, 3:] @ design.T) ** 2 / total) / 2
        spike = -(np.log(noise) + estimate**2 / noise) / 2
        return np.sum(np.logaddexp(spike, slab) + special.log_expit(-log_odds), axis=1)

    def as_stated(x: np.ndarray) -> np.ndarray:
        return log_likelihood(np.column_stack([np.full(len(x), np.log(HARMLESS_FACTOR)), x]))

    spread, centre = np.log(max(estimate.std(), 0.1)), [0.0] * design.shape[1]
    starts = np.array([[-2, spread + 1, *centre], [1, spread, *centre]])
    with np.errstate(all="ignore"):
        stated = max((newton.maximise(as_stated, x, 0.01)[0] for x in starts), key=lambda x: as_stated(x[None])[0])
        free = [newton.maximise(log_likelihood, np.append(0.2, x), 0.01)[0] for x in (starts[0], stated)]
    best = max(free, key=lambda x: log_likelihood(x[None])[0])
    factor, gain = np.exp(best[0]), log_likelihood(best[None])[0] - as_stated(stated[None])[0]
    p_value = special.ndtr(-np.sign(factor - HARMLESS_FACTOR) * np.sqrt(2 * max(gain, 0)))
    message = (
        f"The groups with no effect scatter {factor:.2f} times as widely as their standard errors say, so too many "
        f"seem to have one. Find what the errors leave out, such as clustering, or multiply them by {factor:.2f}."
    )
    return [Check("stated errors", float(p_value), message, Doubt("the errors are understated", groups=True), LEVEL)]
