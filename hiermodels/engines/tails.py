"""Whether a posterior is proper, and which moments it has, from how it behaves towards infinity.

In logarithms of the hyperparameters, the log of the likelihood, of each prior and of each reported quantity is
asymptotically linear between a few directions, the rays. An integral is finite exactly when it decays along each.
Each prior declares its power at both ends of its range, and each model gives the likelihood's power along each ray.
Adding k times a quantity's power says whether its k-th moment exists.

For example, let tau grow under a flat prior, with J estimates. The likelihood has the power 1 − J, and the prior's mass
the power 1. Their sum is negative from three groups. The mean of tau adds 1, and so needs four.
"""

from collections.abc import Mapping
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from hiermodels.data.query import Query
from hiermodels.parameters import Parameters, Range
from hiermodels.priors import Prior

type Moments = tuple[bool, bool]
"""Whether the mean exists, and whether the standard deviation does."""


class Tails:
    """A proper posterior with every moment, as when the hyperparameters are fixed or confined to a box."""

    @property
    def cause(self) -> str | None:
        """A sentence on why the posterior is improper."""
        return None

    def blamed(self) -> list[str]:
        """The priors that would have to change to cure that."""
        return []

    def of_parameter(self, name: str) -> Moments:
        return True, True

    def of_query(self, query: Query) -> np.ndarray:
        """``Moments`` for each row, with shape (2, rows)."""
        return np.ones((2, len(query)), bool)

    def of_observation(self, query: Query) -> np.ndarray:
        return self.of_query(query)

    def of_reciprocal(self, query: Query) -> np.ndarray:
        """The same for one over each row."""
        return np.zeros((2, len(query)), bool)


class Ray(NamedTuple):
    """As λ grows, each quantity behaves as λ to its power in ``orders``, and the likelihood as λ^``likelihood``.

    A bounded parameter near its upper end is listed as "1-name". ``cure`` names the priors that can stop the ray.
    """

    orders: Mapping[str, float]
    likelihood: float
    cause: str
    cure: tuple[str, ...]


def _prior_order(ray: Ray, name: str, prior: Prior, bounds: Range) -> float:
    """The power of λ in the prior mass along the ray."""
    order, near_top = ray.orders.get(name, 0), ray.orders.get(f"1-{name}", 0)
    if order < 0:
        return -inf if prior.support[0] > bounds[0] else prior.decay[0] * order
    if order > 0 or near_top < 0:
        return -inf if prior.support[1] < bounds[1] else -prior.decay[1] * (order - near_top)
    return 0.0


class RayTails(Tails):
    """Tails worked out along ``rays``, under the ``priors`` of the parameters that move along them."""

    def __init__(self, parameters: Parameters, priors: Mapping[str, Prior], rays: list[Ray]) -> None:
        self.parameters, self.priors, self.rays = parameters, priors, rays

    def orders(self, quantity: str = "", power: int = 0) -> list[float]:
        """The order of the posterior mass, times a power of a quantity, along each ray."""
        ranges = self.parameters.ranges
        return [
            ray.likelihood
            + sum(_prior_order(ray, name, prior, ranges[name]) for name, prior in self.priors.items())
            + power * ray.orders.get(quantity, 0)
            for ray in self.rays
        ]

    @cached_property
    def failing(self) -> list[Ray]:
        return [ray for ray, order in zip(self.rays, self.orders(), strict=True) if order >= 0]

    @property
    def cause(self) -> str | None:
        return f"The posterior is improper: {self.failing[0].cause}." if self.failing else None

    def blamed(self) -> list[str]:
        improper = [name for name, prior in self.parameters.priors.items() if not prior.proper]
        names: list[str] = []
        for ray in self.failing:
            names += [name for name in ray.cure if name in improper] or ray.cure[:1]
        return names

    def of_parameter(self, name: str) -> Moments:
        return all(order < 0 for order in self.orders(name, 1)), all(order < 0 for order in self.orders(name, 2))


class Unidentified(Tails):
    """With no pooling, some groups' own data say too little. No prior on a hyperparameter cures that."""

    def __init__(self, need: str, labels: str) -> None:
        self.need, self.labels = need, labels

    @property
    def cause(self) -> str:
        return (
            f"With pooling='none' each group needs {self.need}, and these have not: {self.labels}. "
            "Leave them out, or use pooling='partial'."
        )
