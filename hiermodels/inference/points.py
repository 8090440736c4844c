"""A posterior over hyperparameters as weighted points, whichever method found them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.maths import arrays
from hiermodels.maths.compress import outer_sums
from hiermodels.parameters import Points, take

type Function = Callable[[Points], np.ndarray]

CELLS: dict[int, list[tuple[int, ...]]] = {
    1: [(1,), (4,), (16,), (64,)],
    2: [(1, 1), (4, 2), (10, 4), (24, 10)],
    3: [(1, 1, 1), (2, 2, 2), (5, 5, 3), (10, 10, 6)],
    4: [(1, 1, 1, 1), (2, 2, 2, 2), (4, 4, 3, 3), (7, 7, 6, 5)],
}
# A sample's mean and covariance are worth matching up to this many dimensions.
MOST_MATCHED = 12
# Every 16th draw from the second on, and then every 4th from the first. Sharing no draws, they cannot share an error.
THINNINGS = (slice(1, None, 16), slice(0, None, 4))
FEWEST_THINNED, FEWEST_ROUGH = 50, 64
FIRST_POINTS = (64, 256, 1024)


class Rule(NamedTuple):
    """Weighted cells, each stood for by ``size`` consecutive points."""

    points: Points
    weights: np.ndarray
    size: int = 1

    @property
    def point_weights(self) -> np.ndarray:
        return np.repeat(self.weights / self.size, self.size)


class Source(ABC):
    """Offers rules from coarse to fine, so that each table can take the cheapest that is accurate enough.

    ``tolerance`` is the change between two rules, as a share of an interval's width, that counts as none.
    """

    tolerance: float

    def __init__(self, integrator: Integrator) -> None:
        self.integrator = integrator
        self._built: dict[int, Rule] = {}

    @abstractmethod
    def _ladder(self) -> list[Callable[[], Rule]]: ...

    @property
    @abstractmethod
    def full(self) -> Rule:
        """A rule of single points, good for any smooth function."""

    @abstractmethod
    def quantiles(self, function: Function, probs: np.ndarray) -> np.ndarray:
        """Of a function of the sampled and derived parameters."""

    @abstractmethod
    def resample(self, count: int, rng: np.random.Generator) -> Points:
        """Equally likely points."""

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Equally likely points, with nothing left integrated out."""
        with np.errstate(all="ignore"):
            return self.integrator.draw_integrated(self.resample(count, rng), rng)

    def rules(self) -> Iterator[tuple[Rule, bool]]:
        """Each rule, built when first needed, and whether it is the last."""
        ladder = self._ladder()
        for rung, build in enumerate(ladder):
            if rung not in self._built:
                self._built[rung] = build()
            yield self._built[rung], rung == len(ladder) - 1

    def affordable(self, points: float) -> Rule:
        """The finest rule with no more than this many points, and never the very coarsest if there is another."""
        if len(self.full.weights) <= points:
            return self.full
        for rung, (rule, _) in enumerate(self.rules()):
            if rung > 1 and len(rule.weights) * rule.size > points:
                break
            chosen = rule
        return chosen

    def rough(self, points: float) -> Rule:
        """The same for a check, which needs less accuracy than a table does."""
        return self.affordable(points)

    def across(self, spread: str, count: int) -> Rule:
        """So many equally likely points, evenly spread over the range of one parameter."""
        rule = self.full
        order, count = np.argsort(rule.points[spread], kind="stable"), min(count, len(rule.weights))
        chosen = order[arrays.systematic_sample(rule.weights[order], count)]
        return Rule(take(rule.points, chosen), np.full(count, 1 / count))

    def points_at(self, u: np.ndarray) -> Points:
        with np.errstate(all="ignore"):
            return self.integrator.points(self.integrator.parameters.constrain(u))

    def _cell_shapes(self) -> list[tuple[int, ...]]:
        parameters = self.integrator.parameters
        if parameters.free and not self.integrator.has_grid:
            # Coefficients are close to normal, so the covariance within a cell describes them well.
            return CELLS[min(2, parameters.dimensions)]
        return CELLS[parameters.dimensions]

    def _cell_rules(self, u: np.ndarray, weights: np.ndarray) -> list[Callable[[], Rule]]:
        return [partial(self._cells, u, weights, shape) for shape in self._cell_shapes()]

    def _cells(self, u: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]) -> Rule:
        nodes, mass = cells(u, weights, shape)
        return Rule(self.points_at(nodes), mass, 2 * u.shape[1])


def cells(u: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Cut weighted points into boxes, with ``shape`` bins on the leading axes, finer in probability in the tails.

    Gives two nodes a dimension for each box, which have its mean and covariance, and each box's weight.
    """
    dimensions, centre = u.shape[1], weights @ u
    centred = u - centre
    cell, remainder = np.zeros(len(u), int), centred
    for axis, bins in enumerate(shape):
        if bins > 1:
            x = remainder[:, axis]
            probs = special.ndtr(1.5 * special.ndtri(np.arange(1, bins) / bins))
            cell = cell * bins + np.searchsorted(arrays.weighted_quantiles(x, weights, probs), x)
            # Later axes are cut on what this one leaves unexplained.
            remainder = remainder - np.outer(x, (weights * x) @ remainder / max(weights @ x**2, 1e-300))
    root = np.sqrt(weights)[:, None]
    sums = outer_sums(cell, np.hstack([root, root * centred]), cell.max() + 1)
    sums = sums[sums[:, 0, 0] > 0]
    mass, mean = sums[:, 0, 0], sums[:, 0, 1:] / sums[:, :1, 0]
    variances, axes = np.linalg.eigh(sums[:, 1:, 1:] / mass[:, None, None] - mean[:, :, None] * mean[:, None])
    steps = np.arange(dimensions) + 0.5
    # Rounding can flip an eigenvector, which would move the nodes, so each is turned to face one fixed way.
    axes *= np.copysign(1, np.sqrt(steps) @ axes)[:, None]
    # A fixed rotation shares each direction's spread among all the points, so that none lies far out.
    rotation = np.sqrt(2) * np.cos(np.pi * np.outer(steps, steps) / dimensions)
    offsets = rotation @ (axes * np.sqrt(np.maximum(variances, 0))[:, None]).transpose(0, 2, 1)
    nodes = centre + mean[:, None] + np.concatenate([offsets, -offsets], axis=1)
    return nodes.reshape(-1, dimensions), mass / mass.sum()


class Draws(Source):
    """Equally weighted draws of the unconstrained coordinates, from a posterior with this many ``modes``."""

    def __init__(self, integrator: Integrator, u: np.ndarray, modes: int = 1) -> None:
        super().__init__(integrator)
        self.modes = modes
        self.u, self.weights = u, np.full(len(u), 1 / len(u))
        # Under half of a tail quantile's Monte Carlo error; the rule that is accepted is several times better again.
        self.tolerance = 0.3 / np.sqrt(len(u))

    @cached_property
    def full(self) -> Rule:
        return Rule(self.points_at(self.u), self.weights)

    def _ladder(self) -> list[Callable[[], Rule]]:
        """Cells while a few axes carry the posterior's shape, and evenly thinned draws past that."""
        parameters = self.integrator.parameters
        thinnings = [rows for rows in THINNINGS if len(self.u[rows]) >= FEWEST_THINNED]
        coarse: list[Callable[[], Rule]]
        if parameters.whitened or parameters.dimensions > MOST_MATCHED:
            coarse = [partial(self._thinned, rows) for rows in thinnings]
        elif self.integrator.has_grid or len(parameters.sampled) <= (2 if parameters.free else max(CELLS)):
            coarse = self._cell_rules(self.u, self.weights)
        else:
            coarse = [partial(self._cells, self.u, self.weights, ())]
            coarse += [partial(self._matched, rows) for rows in thinnings]
        # The coarsest rules would put their points in the valley between two modes.
        return [*(coarse if self.modes == 1 else coarse[2:]), lambda: self.full]

    def rough(self, points: float) -> Rule:
        parameters = self.integrator.parameters
        if not (parameters.whitened and parameters.spreads):
            return self.affordable(points)
        return self.across(parameters.spreads[0], max(int(points), FEWEST_ROUGH))

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        if count != len(self.u) or "full" in vars(self):
            return super().draw(count, rng)
        with np.errstate(all="ignore"):
            points, drawn = self.integrator.points_and_draws(self.integrator.parameters.constrain(self.u), rng)
        self.full = Rule(points, self.weights)
        return drawn

    def _equally_weighted(self, u: np.ndarray) -> Rule:
        return Rule(self.points_at(u), np.full(len(u), 1 / len(u)))

    def marginalised(self) -> "Draws":
        """Without the coordinates that can be integrated out, which importance sampling is better off without."""
        integrator = self.integrator.marginalised()
        return Draws(integrator, self.u[:, : integrator.parameters.dimensions], self.modes)

    def _thinned(self, rows: slice) -> Rule:
        return self._equally_weighted(self.u[rows])

    def _matched(self, rows: slice) -> Rule:
        """Thinned draws, moved to have the mean and covariance of all. That removes most of what thinning costs."""
        some = self.u[rows] - self.u[rows].mean(axis=0)
        centred = self.u - self.u.mean(axis=0)
        own_root, wanted_root = (_covariance_root(x) for x in (some, centred))
        return self._equally_weighted(self.u.mean(axis=0) + some @ np.linalg.pinv(own_root) @ wanted_root)

    def quantiles(self, function: Function, probs: np.ndarray) -> np.ndarray:
        return np.quantile(function(self.full.points), probs)

    def resample(self, count: int, rng: np.random.Generator) -> Points:
        step, rest = divmod(len(self.u), count)
        # A slice copies nothing.
        return take(self.full.points, np.arange(count) * len(self.u) // count if rest else slice(None, None, step))


def _covariance_root(centred: np.ndarray) -> np.ndarray:
    """The symmetric square root, which exists even for a chain that never moved."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return axes * np.sqrt(np.maximum(variances, 0)) @ axes.T


class Fixed(Source):
    """Spreads that are fixed, or a posterior with nothing left to sample: one point, or several equally likely ones."""

    def __init__(self, integrator: Integrator, points: Points | None = None) -> None:
        super().__init__(integrator)
        self.points = self.points_at(np.empty((1, 0))) if points is None else points
        self.count = len(next(iter(self.points.values())))
        self.tolerance = 1e-9 if self.count == 1 else 0.3 / np.sqrt(self.count)

    def _first(self, count: int) -> Rule:
        return Rule(take(self.points, slice(count)), np.full(count, 1 / count))

    @cached_property
    def full(self) -> Rule:
        return self._first(self.count)

    def _ladder(self) -> list[Callable[[], Rule]]:
        """Several points come from a sequence that is evenly spread from its start."""
        return [*(partial(self._first, count) for count in FIRST_POINTS if count < self.count), lambda: self.full]

    def quantiles(self, function: Function, probs: np.ndarray) -> np.ndarray:
        values = function(self.points)
        return np.full(len(probs), values[0]) if (values == values[0]).all() else np.quantile(values, probs)

    def resample(self, count: int, rng: np.random.Generator) -> Points:
        return take(self.points, np.arange(count) % self.count)
