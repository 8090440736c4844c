"""Links: the scales on which effects add up."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

MOST_NODES = 2000
# Past this sd, evenly spaced nodes need be fewer than those of Gauss and Hermite.
EVEN_FROM = 2.0


class Link(NamedTuple):
    """A link, and the words for its scale.

    Attributes:
        derivative: Of the inverse link, as a function of the mean.
        quantity: What a linear predictor is, such as "log odds".
        scale_words: Where a spread is measured, such as "in log odds".
        ratio: What a difference is called once it is exponentiated.
    """

    name: str
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    derivative: Callable[[Any], Any]
    quantity: str = ""
    scale_words: str = ""
    ratio: str | None = None

    @property
    def is_identity(self) -> bool:
        return self.name == "identity"

    @property
    def support(self) -> np.ndarray:
        """The lowest and highest natural values."""
        return self.inverse(np.array([-np.inf, np.inf]))

    @property
    def is_bounded(self) -> bool:
        """Whether the mean is a probability, and so has every moment."""
        return bool(np.isfinite(self.support).all())

    @property
    def is_exponential(self) -> bool:
        """Whether effects multiply the mean, which then has no moments under a heavy-tailed population."""
        return self.inverse is np.exp


def _expit(x: Any) -> Any:
    """Three times as quick as SciPy's, since NumPy's exponential works on several numbers at once."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def _logistic_density(mean: Any) -> Any:
    return mean * (1 - mean)


def _normal_density(mean: Any) -> Any:
    return np.exp(-(special.ndtri(mean) ** 2) / 2) / np.sqrt(2 * np.pi)


def _cloglog(mean: Any) -> Any:
    return np.log(-np.log1p(-mean))


def _extreme_value(x: Any) -> Any:
    with np.errstate(over="ignore"):
        return -np.expm1(-np.exp(x))


def _extreme_density(mean: Any) -> Any:
    return -special.xlogy(1 - mean, 1 - mean)


IDENTITY = Link("identity", np.asarray, np.asarray, np.ones_like)
LOGIT = Link("logit", special.logit, _expit, _logistic_density, "log odds", "in log odds", "odds ratio")
LOG = Link("log", np.log, np.exp, np.asarray, "log rate", "on the log scale", "rate ratio")
PROBIT = Link("probit", special.ndtri, special.ndtr, _normal_density, "probit", "on the probit scale")
CLOGLOG = Link(
    "cloglog", _cloglog, _extreme_value, _extreme_density, "log hazard", "on the log hazard scale", "hazard ratio"
)


def _nodes(widest: float, freedom: float) -> tuple[np.ndarray, np.ndarray]:
    """Values and weights of a standard normal or t, fine enough for a risk's mean to four figures at this scale."""
    if freedom == np.inf and widest > EVEN_FROM:
        z = np.linspace(-5, 5, int(min(9 * widest, MOST_NODES)))
        weights = np.exp(-(z**2) / 2)
    elif freedom == np.inf:
        z, weights = special.roots_hermitenorm(int(3 + 4 * widest + 2.5 * widest**2))
    else:
        steps = np.arange(-3 - 14 / freedom, 3 + 14 / freedom, 0.15)
        z = np.sinh(steps)
        weights = np.cosh(steps) * (1 + z**2 / freedom) ** (-(freedom + 1) / 2)
    kept = weights > 1e-12 * weights.max()
    return z[kept], weights[kept] / weights[kept].sum()


def _usual_largest(scale: np.ndarray) -> float:
    """The rules lose accuracy only slowly past their scale, so the widest few points need not set the cost of all."""
    largest = scale.reshape(len(scale), -1).max(axis=1)
    return float(max(np.quantile(largest, 0.9), largest.max() / 2))


def mean(link: Link, centre: np.ndarray, scale: np.ndarray, freedom: float = np.inf) -> np.ndarray:
    """The mean of the inverse link of centre + scale × z, where z is standard normal or Student's t."""
    if link.is_exponential:
        return np.exp(centre + scale**2 / 2)
    return averaged(link.inverse, centre, scale, freedom)


def averaged(
    function: Callable[[np.ndarray], np.ndarray],
    centre: np.ndarray,
    scale: np.ndarray,
    freedom: float = np.inf,
    width: float = 1.0,
) -> np.ndarray:
    """The same for any function that rises or falls over about this ``width``."""
    total = np.zeros_like(centre)
    for node, weight in zip(*_nodes(_usual_largest(scale) / width, freedom), strict=True):
        total += weight * function(centre + node * scale)
    return total
