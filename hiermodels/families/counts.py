"""Successes in trials, and events in some exposure."""

import numpy as np
from scipy import special

from hiermodels.families.base import Likelihood
from hiermodels.maths import compound, links
from hiermodels.maths.distributions import Beta, Distribution, Gamma
from hiermodels.parameters import Points


class Binomial(Likelihood):
    link = links.LOGIT
    discrete = True
    conjugate = Beta

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> compound.Compound:
        return compound.BetaBinomial(mean, size)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(size.astype(np.int64), mean).astype(float)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return size * mean, size * mean * (1 - mean)

    def log_probability(self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        ways = -special.betaln(outcome + 1, size - outcome + 1) - np.log1p(size)
        return np.where(outcome > 0, ways, 0) + special.xlogy(outcome, mean) + special.xlog1py(size - outcome, -mean)


def _poisson(rate: np.ndarray, exposure: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    expected = np.where(exposure > 0, rate * exposure, 0)
    # NumPy refuses means near 2⁶³, where the Poisson noise is a part in a billion.
    return np.where(expected < 1e18, rng.poisson(np.minimum(expected, 1e18)), expected)


class Poisson(Likelihood):
    link = links.LOG
    discrete = True
    conjugate = Gamma

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> compound.Compound:
        return compound.NegativeBinomial(mean, size)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _poisson(mean, size, rng)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return size * mean, size * mean

    def log_probability(self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        return special.xlogy(outcome, size * mean) - size * mean - special.gammaln(outcome + 1)


def _shape(points: Points) -> np.ndarray:
    return np.maximum(points["dispersion"][:, None], 1e-9) ** -2


class NegativeBinomial(Likelihood):
    """A Poisson count whose rate has gamma noise with mean 1 and sd ``dispersion``."""

    link = links.LOG
    discrete = True

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shape = _shape(points)
        return _poisson(mean * rng.standard_gamma(shape, mean.shape) / shape, size, rng)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return size * mean, size * mean * (1 + size * mean * points["dispersion"][:, None] ** 2)

    def log_probability(self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        shape, counted = _shape(points), np.maximum(outcome, 1)
        ways, odds = np.where(outcome > 0, -special.betaln(counted, shape) - np.log(counted), 0), size * mean / shape
        return ways + special.xlogy(outcome, odds) - (shape + outcome) * np.log1p(odds)

    def score(
        self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        inflation = 1 + size * mean / _shape(points)
        return (outcome - size * mean) / inflation, size * mean / inflation
