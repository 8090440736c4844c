"""Whether some groups' rows scatter more than the rest, in a model with one residual sd."""

import numpy as np
import pandas as pd
from scipy import special

from hiermodels.checks.base import Check
from hiermodels.errors import listing


def check(labels: pd.Index, within: np.ndarray, freedom: np.ndarray, cure: str) -> list[Check]:
    """From each group's residual sum of squares.

    With one residual sd, a group's share of the total has a beta distribution. Simes's rule combines the upper tails.
    """
    tested = freedom > 0
    labels, within, freedom = labels[tested], within[tested], freedom[tested]
    if len(within) < 2 or not within.any():
        return []
    tails = special.betaincc(freedom / 2, (freedom.sum() - freedom) / 2, within / within.sum())
    order = np.argsort(tails, kind="stable")
    adjusted = tails[order] * len(tails) / np.arange(1, len(tails) + 1)
    noisy = order[: 1 + np.flatnonzero(adjusted < 0.05).max(initial=0)]
    rest = np.setdiff1d(order, noisy)
    with np.errstate(all="ignore"):
        ratio = np.sqrt(within[noisy].sum() / freedom[noisy].sum() / (within[rest].sum() / freedom[rest].sum()))
    found = (
        f"The rows of {labels.name} {listing(labels[noisy].tolist())} scatter {ratio:.2g} times as widely as the "
        "others, but the model gives all groups one residual sd, so it may overstate how much groups differ. To allow "
        f"for that, {cure}."
    )
    return [Check("unequal variance", adjusted.min(), found)]
