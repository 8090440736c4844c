"""Where to put the nodes of a level's integral, and their weights. The formulas serve both NumPy and PyTensor.

Effects are standardised: b = root · u, where u is standard normal, or follows the population's standard shape.
"""

from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hiermodels.maths.elementary import exp, log, log1p
from hiermodels.populations.shapes import Shape

MOST_HERMITE_NODES = 32
SCATTERED_NODES, SCATTERED_FREEDOM = 256, 10
# A level's own estimate is taken under a normal prior with this sd, so that one with no events has one too.
WIDE_SD = 3.0
# The nodes reach this many of its sds past that estimate. Where the likelihood is flat, they leave out this much mass.
LIKELIHOOD_REACH, LOST_MASS = 30.0, 1e-5


class NodeRule(NamedTuple):
    """∫ f(z) dz / (2π)^(q/2) is near Σ weight × f(node). ``nodes`` has shape (q, count)."""

    nodes: np.ndarray
    log_weights: np.ndarray


@cache
def normal_rule(count: int, effects: int) -> NodeRule:
    """For an integrand near the standard normal density, with ``count`` nodes along each axis.

    Gauss–Hermite's nodes are best while they are few. More are needed for the cliff that a level with no events has,
    and its long flat side. Those suit the trapezoid rule, with steps that widen away from the middle.
    """
    if count <= MOST_HERMITE_NODES:
        z, weights = special.roots_hermitenorm(count)
        log_weights = np.log(weights) + z**2 / 2
    else:
        steps, step = np.linspace(-2.2, 2.2, count, retstep=True)
        z, log_weights = 3 * np.sinh(steps), np.log(3 * step * np.cosh(steps))
    mesh = np.array(list(product(range(count), repeat=effects))).T
    # The corners of a product rule carry no weight.
    mesh = mesh[:, (z[mesh] ** 2).sum(axis=0) <= 1.3 * z.max() ** 2 + 4]
    return NodeRule(z[mesh], (log_weights[mesh] - np.log(2 * np.pi) / 2).sum(axis=0))


@cache
def scattered_rule(effects: int) -> NodeRule:
    """Quasi-random nodes with heavy tails, for more effects than a lattice could take."""
    from scipy import stats

    half = stats.t.ppf(stats.qmc.Sobol(effects, rng=0).random(SCATTERED_NODES // 2), SCATTERED_FREEDOM)
    nodes = np.vstack([half, -half]).T
    log_weights = -stats.t.logpdf(nodes, SCATTERED_FREEDOM).sum(axis=0)
    # Scaled so that a normal integrand comes out exactly.
    return NodeRule(nodes, log_weights - special.logsumexp(log_weights - (nodes**2).sum(axis=0) / 2))


@lru_cache(maxsize=256)
def lattice_ring(effects: int, side: int, inner: float, outer: float) -> np.ndarray:
    """Whole-number points between two radii, with shape (effects, count). ``side`` is the first's sign, or 0."""
    axis = np.arange(-int(outer), int(outer) + 1.0)
    points = np.array(np.meshgrid(*[axis] * effects, indexing="ij")).reshape(effects, -1)
    radius = np.linalg.norm(points, axis=0)
    return points[:, (inner < radius) & (radius <= outer) & (side * (points[0] + 0.5) >= 0)]


def tail_reach(shape: Shape, is_bounded: np.ndarray) -> np.ndarray:
    """How far into the population's tails each level's integral must go, in units of its scale."""
    return np.where(is_bounded, 0, 10 + LOST_MASS ** (-1 / shape.freedom))


class TwoPeaks:
    """Nodes for a heavy-tailed population. The arguments are in units of its scale.

    The integrand can have a peak at the population's centre and another at the level's own estimate, each of any width.
    Even steps in s = asinh(u) + asinh((u − estimate) / sd) resolve both, and grow geometrically away from them.
    """

    def __init__(self, estimate: Any, sd: Any, reach: Any) -> None:
        self.distance, self.rate = estimate / sd, 1 / sd
        reach = reach + sd * ((1 + self.distance**2) ** 0.5 + LIKELIHOOD_REACH)
        # log(1 + 2x) is a little over asinh(x).
        self.low = -log1p(2 * reach) - log1p(2 * (reach * self.rate + self.distance))
        self.span = log1p(2 * reach) + log1p(2 * (reach * self.rate - self.distance)) - self.low

    def at(self, positions: Any) -> tuple[Any, Any]:
        """u, as the root of a quadratic, and the log of du/d(position). ``positions`` run from 0 to 1."""
        distance, rate, growth = self.distance, self.rate, exp(self.low + self.span * positions)
        sinh, cosh = (growth - 1 / growth) / 2, (growth + 1 / growth) / 2
        leading = 1 + 2 * cosh * rate + rate**2
        u = ((cosh + rate) * distance + sinh * (leading + distance**2) ** 0.5) / leading
        density = 1 / (1 + u**2) ** 0.5 + rate / (1 + (rate * u - distance) ** 2) ** 0.5
        return u, log(self.span / density)
