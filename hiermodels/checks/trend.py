"""Whether rates drift over periods within groups, in a model that sums them: a stratified score test."""

import numpy as np
from scipy import special

from hiermodels.checks.base import Check
from hiermodels.checks.extra_variation import WithinGroups, ratio
from hiermodels.data.dataset import Dataset


def check(data: Dataset, within: WithinGroups) -> list[Check]:
    if "period" not in data.values:
        return []
    period = data.values["period"] - data.values["period"][0]
    period = period - ratio(data.sum(within.size * period), data.sum(within.size))[data.codes]
    score, information = within.residual @ period, within.variance @ period**2
    if not information > 0:
        return []
    z = score / np.sqrt(information * max(within.dispersion, 1))
    message = (
        f"Rates {'rise' if z > 0 else 'fall'} over {data.names['period']!r} within groups, but the model takes them as "
        "constant, so predictions will be off. Consider fitting recent periods only."
    )
    return [Check("trend", 2 * special.ndtr(-abs(z)), message)]
