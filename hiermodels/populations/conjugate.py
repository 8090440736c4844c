"""The beta and gamma populations of rates.

A group has ``events`` in some ``size``. With ``rest`` for its failures or its exposure, a population with parameters
(a, b) updates to (a + events, b + rest) in both. ``centre`` and ``tau`` are the mode and the spread on the link scale.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from hiermodels import priors
from hiermodels.maths.compound import BetaBinomialCount, Compound, NegativeBinomialCount
from hiermodels.maths.distributions import Beta, Distribution, Gamma
from hiermodels.parameters import POSITIVE, UNIT, Points, Range


class Rates(ABC):
    """``pairs`` are the ways to name the population, each with its spread first."""

    distribution: ClassVar[type[Distribution]]
    count: ClassVar[type[Compound]]
    link_name: ClassVar[str]
    bounded: ClassVar[bool]
    mu_range: ClassVar[Range]
    jeffreys: ClassVar[tuple[float, float]]
    default_mu: ClassVar[priors.Prior]
    textbook: ClassVar[dict[str, priors.Prior]]
    pairs: ClassVar[tuple[tuple[str, str], ...]]
    second_coordinate: ClassVar[tuple[str, str]]
    """The name of a grid's second coordinate, and the parameter whose log it is."""

    @abstractmethod
    def rest(self, events: Any, size: Any) -> Any: ...

    @abstractmethod
    def size(self, population: Distribution) -> np.ndarray:
        """How many trials, or how much exposure, a population is worth."""

    @abstractmethod
    def unit_variance(self, rate: np.ndarray) -> np.ndarray:
        """The variance of a count of size one. It is also the slope of the inverse link."""

    @abstractmethod
    def centre_and_tau(self, values: Points, top: float) -> tuple[np.ndarray, np.ndarray]:
        """From any of the ``pairs``, or from mu alone. ``top`` is the upper end of mu's prior."""

    @abstractmethod
    def conjugate_shapes(self, prior: priors.Prior) -> tuple[float, float] | None:
        """A prior on one common rate as (a, b), if it is conjugate."""

    @abstractmethod
    def from_coordinates(self, coordinates: np.ndarray) -> Points: ...

    def update(self, a: Any, b: Any, events: Any, size: Any) -> Distribution:
        return self.distribution(a + events, b + self.rest(events, size))

    def named(self, centre: np.ndarray, tau: np.ndarray) -> Points:
        population = self.distribution.from_link_mode(centre, tau)
        alpha, beta = population.a, population.b
        named = {"mu": self.distribution.unlink(centre), "tau": tau, "alpha": alpha, "beta": beta}
        return named | {"centre": centre, "concentration": alpha + beta}


class BetaRates(Rates):
    distribution = Beta
    count = BetaBinomialCount
    link_name = "logit"
    bounded = True
    mu_range = UNIT
    jeffreys = (0.5, 0.5)
    default_mu = priors.Beta(0.5, 0.5)
    # (α+β)^-5/2 in (α, β), times the Jacobian α+β.
    textbook = {"mu": priors.Uniform(0, 1), "concentration": priors.PowerLaw(-1.5)}
    pairs = (("tau", "mu"), ("concentration", "mu"), ("alpha", "beta"))
    second_coordinate = ("log(alpha+beta)", "concentration")

    def rest(self, events: Any, size: Any) -> Any:
        return size - events

    def size(self, population: Distribution) -> np.ndarray:
        return population.a + population.b

    def unit_variance(self, rate: np.ndarray) -> np.ndarray:
        return rate * (1 - rate)

    def centre_and_tau(self, values: Points, top: float) -> tuple[np.ndarray, np.ndarray]:
        if "alpha" in values:
            return np.log(values["alpha"] / values["beta"]), np.sqrt(1 / values["alpha"] + 1 / values["beta"])
        mu = values["mu"]
        complement = 1 - top + values["1-mu"] if "1-mu" in values else 1 - mu
        if "concentration" in values:
            return np.log(mu / complement), (values["concentration"] * mu * complement) ** -0.5
        return np.log(mu / complement), values.get("tau", np.zeros_like(mu))

    def conjugate_shapes(self, prior: priors.Prior) -> tuple[float, float] | None:
        return prior.decay if isinstance(prior, priors.Beta) or prior == priors.Uniform(0, 1) else None

    def from_coordinates(self, coordinates: np.ndarray) -> Points:
        centre, log_total = coordinates[:, 0], coordinates[:, -1]
        return self.named(centre, 2 * np.cosh(centre / 2) * np.exp(-log_total / 2))


class GammaRates(Rates):
    distribution = Gamma
    count = NegativeBinomialCount
    link_name = "log"
    bounded = False
    mu_range = POSITIVE
    jeffreys = (0.5, 0.0)
    default_mu = priors.LogFlat()
    textbook = {"alpha": priors.Exponential(1), "beta": priors.Gamma(0.1, 1)}
    pairs = (("tau", "mu"), ("alpha", "beta"))
    second_coordinate = ("log(alpha)", "alpha")

    def rest(self, events: Any, size: Any) -> Any:
        return size

    def size(self, population: Distribution) -> np.ndarray:
        return population.b

    def unit_variance(self, rate: np.ndarray) -> np.ndarray:
        return rate

    def centre_and_tau(self, values: Points, top: float) -> tuple[np.ndarray, np.ndarray]:
        if "alpha" in values:
            return np.log(values["alpha"] / values["beta"]), values["alpha"] ** -0.5
        return np.log(values["mu"]), values.get("tau", np.zeros_like(values["mu"]))

    def conjugate_shapes(self, prior: priors.Prior) -> tuple[float, float] | None:
        match prior:
            case priors.Gamma(shape, rate):
                return shape, rate
            case priors.Exponential(rate):
                return 1.0, rate
        return None if prior.proper else (prior.decay[0], 0.0)

    def from_coordinates(self, coordinates: np.ndarray) -> Points:
        return self.named(coordinates[:, 0], np.exp(-coordinates[:, -1] / 2))


BETA, GAMMA = BetaRates(), GammaRates()
