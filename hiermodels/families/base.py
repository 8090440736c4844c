"""What every likelihood offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Distribution
from hiermodels.maths.links import Link
from hiermodels.parameters import Points


class Likelihood(ABC):
    """A row given its ``mean`` (a rate, for counts), with shape (points, rows), and its ``size``.

    The size is a row's trials, its exposure, or the multiple of sigma that is its sd.
    """

    link: ClassVar[Link]
    discrete: ClassVar[bool] = False
    conjugate: ClassVar[type[Distribution] | None] = None
    """The kind of distribution for the mean under which a row has a closed form."""

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> Distribution | Compound:
        """A row whose mean has the ``conjugate`` distribution."""
        raise NotImplementedError

    @abstractmethod
    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    def log_probability(self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def score(
        self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A count's score for its linear predictor, and the information. This is for a canonical link."""
        expected, variance = self.moments(points, mean, size)
        return outcome - expected, variance

    def chance_of_zero(self, points: Points, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probability(points, np.zeros(len(size)), mean, size))

    @abstractmethod
    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row's expected value and variance."""
