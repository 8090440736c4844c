"""Links: the scales on which effects add up."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

MOST_NODES = 2000


class Link(NamedTuple):
    name: str
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]

    @property
    def is_identity(self) -> bool:
        return self.name == "identity"

    @property
    def support(self) -> np.ndarray:
        """The lowest and highest natural values."""
        return self.inverse(np.array([-np.inf, np.inf]))


def _expit(x: Any) -> Any:
    """Three times as quick as SciPy's, since NumPy's exponential works on several numbers at once."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


IDENTITY = Link("identity", np.asarray, np.asarray)
LOGIT = Link("logit", special.logit, _expit)
LOG = Link("log", np.log, np.exp)


def _nodes(widest: float, freedom: float) -> tuple[np.ndarray, np.ndarray]:
    """Values and weights of a standard normal or t, fine enough for a risk's mean to four figures at this scale."""
    if freedom == np.inf:
        nodes, weights = special.roots_hermitenorm(int(min(3 + 4 * widest + 2.5 * widest**2, MOST_NODES)))
    else:
        steps = np.arange(-3 - 14 / freedom, 3 + 14 / freedom, 0.15)
        nodes = np.sinh(steps)
        weights = np.cosh(steps) * (1 + nodes**2 / freedom) ** (-(freedom + 1) / 2)
    kept = weights > 1e-12 * weights.max()
    return nodes[kept], weights[kept] / weights[kept].sum()


def mean(link: Link, centre: np.ndarray, scale: np.ndarray, freedom: float = np.inf) -> np.ndarray:
    """The mean of the inverse link of centre + scale × z, where z is standard normal or Student's t."""
    if link == LOG:
        return np.exp(centre + scale**2 / 2)
    total = np.zeros_like(centre)
    for node, weight in zip(*_nodes(float(scale.max()), freedom), strict=True):
        total += weight * link.inverse(centre + node * scale)
    return total
