"""Likelihoods of one effect a group that depend on no other parameter, and the simplest: an estimate with its error."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from hiermodels.maths.compress import compress_panels
from hiermodels.maths.tabulated import Curves, Product

LOG_SE_BAND = 0.35
EVEN_PANELS = 8
# The standard error of a group that says nothing about its effect. Its square is still finite.
NO_DATA = 1e100


class Update(NamedTuple):
    """A normal prior on an effect, after a group's data.

    The mean and sd are in prior sds from the prior's centre. ``form`` is None if the result is normal.
    """

    log_marginal: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    form: Product | None = None


class GroupLikelihood(ABC):
    """Each group's log-concave likelihood for its effect. Methods take positions of groups, and broadcast.

    Attributes:
        estimate, se: Each group's own estimate and its error. For counts they are rough, and only guide the numerics.
        bounded: Whether the likelihood falls to zero on both sides.
        informative: Whether it depends on the effect at all.
        ceiling: About the highest value of its logarithm.
        curves: The table of its logarithm, if it has no closed-form product with a normal density.
        is_unitless: Whether the effect is a log ratio, whose size is known before any data are seen.
    """

    estimate: np.ndarray
    se: np.ndarray
    bounded: np.ndarray
    informative: np.ndarray
    ceiling: np.ndarray
    curves: Curves | None = None
    is_unitless = False

    def __len__(self) -> int:
        return len(self.estimate)

    @abstractmethod
    def __getitem__(self, groups: Any) -> Self: ...

    @property
    @abstractmethod
    def data(self) -> list[np.ndarray]:
        """Everything that tells two groups apart."""

    @property
    @abstractmethod
    def scale(self) -> float:
        """The size of a large effect, in which default priors are stated."""

    @abstractmethod
    def log_likelihood(self, groups: np.ndarray, theta: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def update(self, groups: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> Update: ...

    def draw(self, groups: np.ndarray, centre: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An effect from each update, in prior sds from the prior's centre."""
        if self.curves is not None:
            curve, start, spread = self.curves.in_units(groups, centre, spread)
            return self.curves.sample(curve, start, spread, rng)
        update = self.update(groups, centre, spread)
        return rng.normal(update.mean, update.sd)

    def log_marginal(self, groups: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """The log probability of the data if the effect is Normal(centre, spread²)."""
        return self.update(groups, centre, spread).log_marginal

    @abstractmethod
    def tails(self, groups: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """The probabilities, on a first axis, of data at least as low and at least as high, given the same."""

    @abstractmethod
    def simulate(self, groups: np.ndarray, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """New outcomes for these groups."""

    @abstractmethod
    def observe(self, theta: Any) -> None:
        """Add the data, given every group's effect, to the PyMC model that is open."""

    def compressed(self, origin: float, nodes: tuple[int, int]) -> tuple[Self, np.ndarray] | None:
        """Fewer groups, with weights, whose log marginal likelihoods have nearly the same sum, if there is a way."""
        return None


class NormalEstimates(GroupLikelihood):
    """estimate ~ Normal(theta, se²)."""

    def __init__(self, estimate: np.ndarray, se: np.ndarray) -> None:
        self.estimate, self.se = np.asarray(estimate, float), np.asarray(se, float)
        self.bounded = self.informative = self.se < NO_DATA / 2
        self.ceiling = -np.log(self.se * np.sqrt(2 * np.pi))

    def __getitem__(self, groups: Any) -> Self:
        return type(self)(self.estimate[groups], self.se[groups])

    @property
    def data(self) -> list[np.ndarray]:
        return [self.estimate, self.se]

    @property
    def scale(self) -> float:
        variance = self.estimate.var(ddof=1) if len(self) > 1 else 0
        return 2.5 * float(np.sqrt(variance + np.mean(self.se**2)))

    def log_likelihood(self, groups: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self.ceiling[groups] - ((self.estimate[groups] - theta) / self.se[groups]) ** 2 / 2

    def log_marginal(self, groups: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        variance = self.se[groups] ** 2 + spread**2
        return -(np.log(2 * np.pi * variance) + (self.estimate[groups] - centre) ** 2 / variance) / 2

    def update(self, groups: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> Update:
        variance = self.se[groups] ** 2 + spread**2
        mean, sd = (self.estimate[groups] - centre) * spread / variance, self.se[groups] / np.sqrt(variance)
        return Update(self.log_marginal(groups, centre, spread), mean, sd)

    def tails(self, groups: np.ndarray, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        score = (self.estimate[groups] - centre) / np.sqrt(self.se[groups] ** 2 + spread**2)
        return special.ndtr(np.stack([score, -score]))

    def simulate(self, groups: np.ndarray, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(theta, self.se[groups])

    def observe(self, theta: Any) -> None:
        import pymc as pm

        pm.Normal("estimate", theta, self.se, observed=self.estimate, dims="group")

    def compressed(self, origin: float, nodes: tuple[int, int]) -> tuple[Self, np.ndarray]:
        """Panels are one standard error wide near ``origin``, and widen further out."""
        band = np.log(self.se / self.se.min()) // LOG_SE_BAND
        distance = (self.estimate - origin) / (self.se.min() * np.exp(LOG_SE_BAND * (band + 0.5)))
        panel = np.floor(EVEN_PANELS * np.arcsinh(distance / EVEN_PANELS))
        points, ones = np.column_stack(self.data), np.ones((len(self), 1))
        kept, weights = compress_panels(points, ones, [panel, band], nodes, [False, True])
        return type(self)(*kept.T), weights[:, 0, 0]
