"""Whether a posterior is proper, and which moments it has, from how it behaves towards infinity.

In logarithms of the hyperparameters, the log of the likelihood, of each prior and of each reported quantity is
asymptotically linear between a few directions, the rays. An integral is finite exactly when it decays along each.
"""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from hiermodels.priors import Prior

POSITIVE = (0.0, inf)
UNIT = (0.0, 1.0)


class Ray(NamedTuple):
    """As λ grows, each quantity behaves as λ to its power in ``orders``, and the likelihood as λ^``likelihood``.

    A bounded parameter near its upper end is listed as "1-name". ``cure`` names the priors that can stop the ray.
    """

    orders: Mapping[str, float]
    likelihood: float
    cause: str
    cure: tuple[str, ...]


def prior_order(ray: Ray, name: str, prior: Prior, bounds: tuple[float, float]) -> float:
    """The power of λ in the prior mass along the ray."""
    order, near_top = ray.orders.get(name, 0), ray.orders.get(f"1-{name}", 0)
    if order < 0:
        return -inf if prior.support[0] > bounds[0] else prior.decay[0] * order
    if order > 0 or near_top < 0:
        return -inf if prior.support[1] < bounds[1] else -prior.decay[1] * (order - near_top)
    return 0.0
