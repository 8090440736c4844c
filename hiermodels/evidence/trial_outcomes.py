"""What one arm of a planned trial may show, given its true value or a belief about that."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hiermodels.evidence import mixture_arrays
from hiermodels.evidence.mixture_prior import MixturePrior, as_mixtures
from hiermodels.maths import mixture
from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Normal, normal_density

TAIL = 1e-10
MOST_COUNTS = 5_000_000
SCORES = np.linspace(-6.5, 6.5, 4001)


class Outcomes(NamedTuple):
    """Counts, or quadrature nodes for a mean, and their probabilities."""

    values: np.ndarray
    chances: np.ndarray


def _predictive(truth: MixturePrior | float, size: float) -> tuple[Any, np.ndarray]:
    if not isinstance(truth, MixturePrior):
        return Normal(np.full((1, 1), truth), size), np.ones(1)
    return mixture_arrays.predictive(as_mixtures(truth).parts, np.array([size], float)), np.array(truth.weights)


def _known_count(kind: str, truth: float, size: float) -> Any:
    from scipy import stats

    return stats.binom(int(size), truth) if kind == "beta" else stats.poisson(size * truth)


def _counts(lowest: float, highest: float) -> np.ndarray:
    if not highest - lowest < MOST_COUNTS:
        raise ValueError(
            f"An arm's count could take more values than the limit of {MOST_COUNTS:,}. Give a narrower belief about "
            "its rate, or use normal priors."
        )
    return np.arange(max(lowest, 0), highest + 1, dtype=float)


def outcomes(kind: str, truth: MixturePrior | float, size: float) -> Outcomes:
    """``size`` is the trials, the exposure or the standard error."""
    if kind != "normal" and not isinstance(truth, MixturePrior):
        count = _known_count(kind, truth, size)
        values = _counts(count.ppf(TAIL), count.isf(TAIL))
        return Outcomes(values, count.pmf(values))
    future, weights = _predictive(truth, size)
    if not isinstance(future, Compound):
        chances = np.outer(weights, normal_density(SCORES) / normal_density(SCORES).sum())
        return Outcomes((future.a + future.b * SCORES).ravel(), chances.ravel())
    with np.errstate(all="ignore"):
        values = _counts(*mixture.count_quantiles(future, weights, np.array([TAIL, 1 - TAIL]), None)[0][:, 0])
        return Outcomes(values, weights @ np.exp(future.log_probability(values)))


def below(kind: str, truth: MixturePrior | float, size: float, limits: np.ndarray) -> np.ndarray:
    """The probability of an outcome strictly below each limit."""
    if kind == "normal":
        future, weights = _predictive(truth, size)
        return weights @ special.ndtr((limits - future.a) / future.b)
    values, chances = outcomes(kind, truth, size)
    return np.append(0, np.cumsum(chances))[np.searchsorted(values, limits)]
