"""Conjugate updates of mixtures, and the probability that one exceeds another, for many at once.

For two components, P(X − Y > m) is the mean of X's upper tail at Y + m. It is taken over the narrower of the two, so
that the integrand is smooth, and only between the values at which the tail is exactly 0 or 1, so that it has no kink.
The nodes are evenly spaced normal scores of that range's probability, where the trapezoid rule converges very fast.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Beta, Distribution, Gamma, Normal, normal_density
from hiermodels.populations.conjugate import BETA, GAMMA

SCORES = np.linspace(-5.6, 5.6, 29)
NEGLIGIBLE = 1e-10


class Mixtures(NamedTuple):
    """One in each column. The parts and their weights have shape (components, mixtures)."""

    parts: Distribution
    weights: np.ndarray


def to_scipy(parts: Distribution) -> Any:
    from scipy import stats

    if isinstance(parts, Gamma):
        return stats.gamma(parts.a, scale=1 / parts.b)
    return stats.beta(parts.a, parts.b) if isinstance(parts, Beta) else stats.norm(parts.a, parts.b)


def predictive(parts: Distribution, size: np.ndarray) -> Compound | Normal:
    """The count in so many trials or so much exposure, or the estimate with this standard error."""
    if isinstance(parts, Normal):
        return Normal(parts.a, np.hypot(parts.b, size))
    return (BETA if isinstance(parts, Beta) else GAMMA).count(parts, size)


def updated(prior: Mixtures, y: np.ndarray, size: np.ndarray) -> Mixtures:
    """One mixture's posterior after each outcome."""
    parts = prior.parts
    after: Distribution
    future = predictive(parts, size)
    if isinstance(future, Normal):
        evidence = -0.5 * ((y - parts.a) / future.b) ** 2 - np.log(future.b)
        after = Normal(parts.a + (y - parts.a) * (parts.b / future.b) ** 2, parts.b * size / future.b)
    else:
        evidence = future.log_probability(y)
        after = (BETA if isinstance(parts, Beta) else GAMMA).update(parts.a, parts.b, y, size)
    with np.errstate(divide="ignore"):
        return Mixtures(after, special.softmax(np.log(prior.weights) + evidence, axis=0))


def below(parts: Distribution, x: Any) -> np.ndarray:
    """Each part's probability below ``x``, which may lie outside its range."""
    with np.errstate(all="ignore"):
        return parts.link_cdf(parts.link(np.clip(x, *parts.support())))


def _mean_below(narrow: Distribution, wide: Distribution, shift: np.ndarray) -> np.ndarray:
    """P(wide < narrow + shift)."""
    lowest, highest = narrow.support()
    start, end = below(narrow, lowest - shift), below(narrow, highest - shift)
    levels = start + (end - start) * special.ndtr(SCORES)[:, None]
    if isinstance(narrow, Beta):
        values = special.betaincinv(narrow.a, narrow.b, levels)
    else:
        values = special.gammaincinv(narrow.a, levels) / narrow.b
    weights = normal_density(SCORES) / normal_density(SCORES).sum()
    return (end - start) * (weights @ below(wide, values + shift)) + 1 - end


def _part_exceeds(first: Distribution, second: Distribution, margin: float) -> np.ndarray:
    if isinstance(first, Normal):
        return special.ndtr((first.a - second.a - margin) / np.hypot(first.b, second.b))
    over_first = first.moments()[1] < second.moments()[1]
    narrow = type(first)(np.where(over_first, first.a, second.a), np.where(over_first, first.b, second.b))
    wide = type(first)(np.where(over_first, second.a, first.a), np.where(over_first, second.b, first.b))
    found = _mean_below(narrow, wide, np.where(over_first, -margin, margin))
    return np.where(over_first, found, 1 - found)


def exceeds(first: Mixtures, second: Mixtures, margin: float) -> np.ndarray:
    """P(first − second > margin), column by column."""
    total = np.zeros(first.weights.shape[1])
    for i, j in product(range(len(first.weights)), range(len(second.weights))):
        weights = first.weights[i] * second.weights[j]
        if (used := weights > NEGLIGIBLE).any():
            total[used] += weights[used] * _part_exceeds(first.parts[i, used], second.parts[j, used], margin)
    return np.clip(total, 0, 1)
