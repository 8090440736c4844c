"""Measurements, and estimates with known errors."""

import numpy as np

from hiermodels.families.base import Likelihood
from hiermodels.maths import links
from hiermodels.maths.distributions import Distribution, Normal
from hiermodels.parameters import Points


def _sd(points: Points, size: np.ndarray) -> np.ndarray:
    """With known errors there may be no sigma, and the size is the sd itself."""
    return points["sigma"][:, None] * size if "sigma" in points else size


class NormalRows(Likelihood):
    link = links.IDENTITY
    conjugate = Normal

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> Normal:
        return Normal.from_moments(mean.a, mean.b**2 + _sd(points, size) ** 2)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return Normal(mean, _sd(points, size)).sample(rng)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean, np.broadcast_to(_sd(points, size) ** 2, mean.shape)

    def log_probability(self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        sd = _sd(points, size)
        return -(((outcome - mean) / sd) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)
