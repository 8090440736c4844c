"""The integral over each level's own effects, for any family, at many points at once.

Under a normal population, Newton's method finds the integrand's peak, and the integral is the sum over an even lattice
that grows until nothing is left at its edge. That rule converges exponentially (Trefethen and Weideman, 2014): with
spacing h, its error is about exp(−2π²σ²/h²) for a peak of sd σ, and exp(−π²/h) for the cliff that a level with no
events has on the link scale. The spacing holds both near exp(−depth). Only values of the density are needed.

If the nodes are shifted at random and one is picked by its weight, it is a draw from the conditional distribution,
since their sum does not depend on the shift.

Effects u are standardised, as in ``nodes.py``. Arrays run over effects, nodes, points, and then levels or rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from hiermodels.engines.general import nodes
from hiermodels.engines.general.rows import LevelRows
from hiermodels.families.base import STEP
from hiermodels.families.continuous import Continuous
from hiermodels.maths import arrays, newton, small
from hiermodels.maths.elementary import log1mexp
from hiermodels.populations.shapes import NORMAL, Shape

USUAL_DEPTH = 11.0
# A random shift averages out nearly all of the error that comes from a lattice's spacing, so a coarse one serves.
SHIFTED_DEPTH = 5.0
MOST_STEPS = 200
# A Newton step that moves no predictor by more than 1.79 always climbs, since a weight changes by at most e^step.
LONGEST_STEP = 1.5
SHIFTS = np.array([-STEP, 0, STEP])
# NumPy takes as long to start on a batch of nodes as to work through this many of its values.
FEW_VALUES = 10_000
# Under a heavy-tailed population, the spacing of ``nodes.TwoPeaks`` is this over the depth.
SPACING = 3.3
LEAST_SCALE = 1e-12
REWEIGHTINGS = 6


@dataclass(frozen=True, eq=False)
class Integrand:
    """``eta`` (points, rows) lacks the levels' own effects. ``root`` has shape (effects, effects, points, 1).

    ``further`` has shape (points, further predictors, rows). The search for each level's peak begins at any ``start``.
    Where levels are related, each has its own root, along that last axis.
    """

    rows: LevelRows
    eta: np.ndarray
    further: np.ndarray
    root: np.ndarray
    own: np.ndarray
    start: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.eta), self.rows.levels

    def of_levels(self, levels: np.ndarray) -> Self:
        if len(levels) == self.rows.levels:
            return self
        kept = self.rows.positions(levels)
        root = self.root if self.root.shape[-1] == 1 else self.root[..., levels]
        rows, eta, further = self.rows.of_levels(levels), self.eta[:, kept], self.further[..., kept]
        return replace(self, rows=rows, eta=eta, further=further, root=root)

    @cached_property
    def columns(self) -> np.ndarray:
        """Those of the standardised effects, with shape (effects, points, rows)."""
        root = self.root if self.root.shape[-1] == 1 else self.rows.by_row(self.root)
        return np.array(small.apply(small.transposed(root), self.rows.columns[: len(root)]))

    @cached_property
    def widths(self) -> Any:
        """``Family.width``, for all rows or for each."""
        further = self.further.swapaxes(0, 1) if self.further.shape[1] else (0.0, 0.0)
        own = [np.sqrt(self.rows.size)] if self.rows.family.variant.has_known_errors else self.own.T[..., None]
        return self.rows.family.width(own, further)

    @cached_property
    def sharpness(self) -> Any:
        """The mean over each level's rows of one over their squared width."""
        if np.shape(self.widths)[-1:] in ((), (1,)):
            return self.widths**-2.0
        return self.rows.sum(self.widths**-2.0) / np.maximum(self.rows.counts, 1)

    @cached_property
    def reach(self) -> np.ndarray:
        """``LevelRows.reach`` for the standardised effects, with the predictors in units of their widths."""
        effects = len(self.root)
        return np.array(small.sandwich(self.root, self.rows.reach[:effects, :effects])) * self.sharpness

    def first_guess(self) -> np.ndarray:
        """Of each level's peak. That of measurements can be very far from zero, so least squares finds it."""
        rows, u = self.rows, np.zeros((len(self.root), *self.shape))
        if self.start is not None or not isinstance(rows.family, Continuous):
            return u if self.start is None else u + self.start
        estimates, precisions = rows.family.rough_rows(rows.outcome, rows.size, usual := np.median(self.own, axis=0))
        precisions = precisions * (usual[0] / self.own[:, :1]) ** 2 if len(usual) else precisions
        columns, weights = self.columns, precisions
        for _ in range(1 if rows.family.is_log_concave else REWEIGHTINGS):
            precision = _identity(len(u)) + rows.total(weights * columns[:, None] * columns)
            u = np.array(small.solve(small.cholesky(precision), rows.total(weights * (estimates - self.eta) * columns)))
            if not rows.family.is_log_concave:
                weights = precisions / (1 + precisions * (estimates - self.predictors(u[:, None])[0]) ** 2 / 4)
        return u

    def log_densities(self, eta: np.ndarray, shifts: np.ndarray | None = None) -> np.ndarray:
        """In place of ``eta``, with the further predictors shifted."""
        return self.rows.log_densities(eta, self.further if shifts is None else self.further + shifts, self.own)

    def predictors(self, u: np.ndarray) -> np.ndarray:
        return self.rows.with_effects(self.eta, small.apply(self.root, u))

    def log_likelihoods(self, u: np.ndarray) -> np.ndarray:
        """Of each level's rows at each node, without ``Constants``."""
        parts = (self.predictors(u[:, some]) for some in arrays.chunks(u.shape[1], self.eta.size))
        return np.concatenate([self.rows.sum(self.log_densities(eta)) for eta in parts])


def _identity(effects: int) -> np.ndarray:
    return np.eye(effects)[:, :, None, None]


def _around(centre: np.ndarray, lower: small.Matrix, z: np.ndarray) -> np.ndarray:
    """The nodes z of a standard normal rule, for a peak whose precision has this Cholesky factor."""
    return centre[:, None] + np.array(small.solve_transposed(lower, z))


def _derivatives(integrand: Integrand, u: np.ndarray, lower: small.Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The gradient of the log likelihood and its curvature, by differences of one step in the coordinates L'u."""
    offsets = newton.stencil(len(u))[0].T[:, :, None, None]
    gradient, hessian = newton.differences(integrand.log_likelihoods(_around(u, lower, offsets)), len(u))
    curvature = -hessian
    for i in range(len(u)):
        curvature[i, i] = np.maximum(curvature[i, i], 0)
    for i, j in combinations(range(len(u)), 2):
        most = np.sqrt(curvature[i, i] * curvature[j, j])
        curvature[i, j] = curvature[j, i] = np.clip(curvature[i, j], -most, most)
    return gradient, curvature


def peak(integrand: Integrand, tolerance: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Each level's mode under a normal population, and the curvature within ``tolerance`` of it on the link scale."""
    effects = len(integrand.root)
    mode = integrand.first_guess()
    precision = _identity(effects) + np.zeros(integrand.shape)
    levels, part = np.arange(integrand.rows.levels), integrand
    for _ in range(MOST_STEPS):
        # The differences span no more than an sd, nor more than a half on the link scale.
        u, lower = mode[..., levels], small.cholesky(precision[..., levels] + 4 * part.reach)
        gradient, curvature = _derivatives(part, u, lower)
        precision[..., levels] = _identity(effects) + np.array(small.sandwich(small.transposed(lower), curvature))
        gradient = np.array(small.apply(lower, gradient)) - u
        step = np.array(small.solve(small.cholesky(precision[..., levels]), gradient))
        move = np.sqrt(np.abs(small.dot(step, small.apply(part.reach, step))))
        mode[..., levels] += step / np.maximum(move / LONGEST_STEP, 1)
        unsettled = (
            (move > tolerance) | (small.dot(step, gradient) > 2 * tolerance) | (np.trace(curvature) > 4 * effects)
        )
        if not len(still := np.flatnonzero(unsettled.any(axis=0))):
            break
        levels, part = levels[still], part.of_levels(still)
    return mode, precision


def _shifted_densities(integrand: Integrand, eta: np.ndarray) -> np.ndarray:
    """Each row's log density, on a new first axis for ``SHIFTS``."""
    shifted = SHIFTS[:, None, None, None] * integrand.widths + eta
    return integrand.log_densities(shifted.reshape(-1, *eta.shape[1:])).reshape(shifted.shape)


def _by_differences(integrand: Integrand, densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The score and the curvature, from log densities at the ``SHIFTS``."""
    (lower, middle, upper), step = densities, STEP * integrand.widths
    scores, curvatures = (upper - lower) / (2 * step), (2 * middle - lower - upper) / step**2
    # A row that curves the wrong way keeps a little weight, so that Newton's step towards it is finite.
    return scores, np.maximum(curvatures, 0 if integrand.rows.family.is_log_concave else scores**2 / 8)


class NodeBatch(NamedTuple):
    """Nodes ``u`` for some ``levels``, the integrand of those, and the nodes' weights over exp(``Integrals.top``)."""

    levels: np.ndarray
    part: Integrand
    u: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Integrals:
    """Each level's conditional distribution, as weighted nodes."""

    integrand: Integrand
    population: Shape
    batches: list[NodeBatch]
    top: np.ndarray

    @cached_property
    def _mass(self) -> np.ndarray:
        mass = np.zeros(self.integrand.shape)
        for batch in self.batches:
            mass[:, batch.levels] += batch.weights.sum(axis=0)
        return mass

    @property
    def log_likelihood(self) -> np.ndarray:
        """Without ``Constants``."""
        return self.top + np.log(self._mass)

    def mean(self, at_nodes: list[np.ndarray]) -> np.ndarray:
        """Of a function, given its values in each batch."""
        total = np.zeros((*at_nodes[0].shape[:-3], *self.integrand.shape))
        for batch, values in zip(self.batches, at_nodes, strict=True):
            total[..., batch.levels] += np.einsum("...kpl,kpl->...pl", values, batch.weights)
        return total / self._mass

    @cached_property
    def means(self) -> np.ndarray:
        return self.mean([batch.u for batch in self.batches])

    @cached_property
    def covariances(self) -> np.ndarray:
        centred = [batch.u - self.means[:, None, :, batch.levels] for batch in self.batches]
        return self.mean([u[:, None] * u for u in centred])

    def moments_under_normals(self) -> tuple[np.ndarray, np.ndarray]:
        """The means and covariances. For a mixture of normals, those of u over its own normal's sd, averaged."""
        if len(self.population.ladder) == 1:
            return self.means, self.covariances
        (_, _, u, weights), means, variances = self.batches[0], np.zeros_like(self.means), np.zeros_like(self.means)
        weights = weights / self._mass * np.exp(-self.population.log_density(u[0])) / np.sqrt(2 * np.pi)
        for log_weight, width, log_wider in self.population.ladder:
            own = weights * np.exp(log_weight - (u[0] / width) ** 2 / 2) / width
            share, first, second = ((own * (u[0] / width) ** power).sum(axis=0) for power in range(3))
            means, variances = means + first, variances + second - first**2 / np.maximum(share, 1e-300)
            if log_wider < -USUAL_DEPTH and share.max() < np.exp(-USUAL_DEPTH) and width > np.abs(self.means).max():
                break
        return means, variances[None]

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """It is exact only if the nodes were shifted at random."""
        drawn, remaining = np.zeros((len(self.integrand.root), *self._mass.shape)), rng.random(self._mass.shape)
        remaining *= self._mass
        for levels, _, u, weights in self.batches:
            running, own = np.cumsum(weights, axis=0), remaining[:, levels]
            chosen = np.take_along_axis(u, (running[:-1] < own).sum(axis=0)[None, None], axis=1)[:, 0]
            drawn[..., levels] = np.where(own > 0, chosen, drawn[..., levels])
            remaining[:, levels] -= running[-1]
        return drawn

    def _row_means(self, count: int, at_nodes: Callable[[Integrand, np.ndarray], np.ndarray]) -> np.ndarray:
        """The conditional means of so many functions of each row's predictor."""
        rows, total = self.integrand.rows, np.zeros((count, *self.integrand.eta.shape))
        for levels, part, u, weights in self.batches:
            positions = slice(None) if part is self.integrand else rows.positions(levels)
            for some in arrays.chunks(len(weights), count * part.eta.size):
                values = at_nodes(part, part.predictors(u[:, some]))
                total[..., positions] += np.einsum("skpi,kpi->spi", values, part.rows.by_row(weights[some]))
        return total / rows.by_row(self._mass)

    def further_scores(self) -> np.ndarray:
        """The conditional mean of each row's score for each further predictor, with shape (further, points, rows)."""
        count = self.integrand.further.shape[1]

        def scores(part: Integrand, eta: np.ndarray) -> np.ndarray:
            steps, found = STEP * part.rows.family.further_widths(part.further), []
            for k, axis in enumerate(np.eye(count)[..., None]):
                above, below = (part.log_densities(eta.copy(), sign * axis * steps) for sign in (1, -1))
                found.append((above - below) / (2 * steps[:, k]))
            return np.array(found)

        return self._row_means(count, scores)

    def row_curvatures(self, is_observed: bool = False) -> np.ndarray:
        """In the main predictor and then the further ones, by two nodes, with shape (points, rows, all, all).

        Unless they are as ``is_observed``, they are positive semidefinite. Whether a count with extra zeros is zero
        then adds its expected information, since a zero itself curves the wrong way.
        """
        integrand, eta, count = self.integrand, self.at_rows(), 1 + self.integrand.further.shape[1]
        rows, widths = integrand.rows, np.broadcast_to(integrand.widths, eta.shape[1:])[:, None]
        steps = STEP * np.concatenate([widths, rows.family.further_widths(integrand.further)], axis=1)

        def around(own: Integrand) -> np.ndarray:
            shifts = (offset[:, None] * steps for offset in newton.stencil(count)[0])
            return np.array([own.log_densities(eta + shift[:, 0], shift[:, 1:]) for shift in shifts])

        values, expected = around(integrand), 0.0
        if rows.family.discrete and rows.family.variant.has_zeros and not is_observed:
            of_zero = around(replace(integrand, rows=replace(rows, outcome=0 * rows.outcome))) / rows.repeats
            values = (rows.outcome > 0) * (values - rows.repeats * log1mexp(-of_zero))
            scores = newton.differences(of_zero, count)[0]
            odds = rows.repeats * np.exp(of_zero[0] - log1mexp(-of_zero[0]))
            expected = (odds * scores[:, None] * scores).mean(axis=2)
        curvatures = np.nan_to_num(expected - newton.differences(values.mean(axis=1), count)[1]).transpose(2, 3, 0, 1)
        if not is_observed:
            sizes, axes = np.linalg.eigh(curvatures)
            curvatures = (axes * np.maximum(sizes, 0)[..., None, :]) @ axes.mT
        return curvatures / (steps.mT[..., None] * steps.mT[..., None, :])

    def at_rows(self) -> np.ndarray:
        """Two nodes for each row, with the conditional mean and variance of its predictor."""
        integrand, rows, columns = self.integrand, self.integrand.rows, self.integrand.columns
        sd = np.sqrt(np.abs(small.dot(columns, small.apply(rows.by_row(self.covariances), columns))))
        return integrand.predictors(self.means[:, None]) + np.array([-1, 1])[:, None, None] * sd

    def rough_derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """``derivatives`` by those two nodes."""
        return _by_differences(self.integrand, _shifted_densities(self.integrand, self.at_rows()).mean(axis=1))

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The conditional means of each row's score for its predictor, and of its curvature.

        The mean of the whole integrand's score is zero, and what the nodes give for it is subtracted as a control
        variate. Without that, the error would grow with the counts.
        """
        scores, weights = _by_differences(self.integrand, self._row_means(len(SHIFTS), _shifted_densities))
        rows, root = self.integrand.rows, self.integrand.root
        if not len(root):
            return scores, weights
        columns, log_density = self.integrand.columns, self.population.log_density
        of_prior = self.mean([log_density(batch.u + STEP) - log_density(batch.u - STEP) for batch in self.batches])
        precision = _identity(len(root)) + rows.sum(weights * columns[:, None] * columns)
        excess = small.solve(small.cholesky(precision), rows.sum(scores * columns) + of_prior / (2 * STEP))
        return scores - weights * small.dot(columns, rows.by_row(np.array(excess))), weights


def on_nodes(integrand: Integrand, population: Shape, u: np.ndarray, log_weights: np.ndarray | float) -> Integrals:
    """By any rule, whose weights already hold the population's density."""
    heights = integrand.log_likelihoods(u) + log_weights
    top = heights.max(axis=0)
    return Integrals(
        integrand, population, [NodeBatch(np.arange(integrand.rows.levels), integrand, u, np.exp(heights - top))], top
    )


def _on_lattice(integrand: Integrand, depth: float, shift: np.ndarray, reach: float) -> Integrals:
    """``depth`` sets the spacing. The lattice grows until its edge is below exp(−``reach``) of its top."""
    effects, (mode, precision) = len(integrand.root), peak(integrand, 0.5 if depth == reach else 3.0)
    for_cliff = np.minimum((depth / 10.4) ** 2, (MOST_STEPS / 7) ** 2 / (1 + np.trace(integrand.reach)))
    lower = small.cholesky((depth + 0.7) / (2 * np.pi**2) * precision + for_cliff * integrand.reach)
    # The lattice's basis, as the columns of a matrix.
    steps = np.array(small.solve_transposed(lower, _identity(effects) + np.zeros(integrand.shape)))
    origin = mode + np.array(small.apply(steps, shift))

    def evaluate(levels: np.ndarray, part: Integrand, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u = origin[:, None, :, levels] + np.einsum("abpl,bk->akpl", steps[..., levels], z)
        return u, part.log_likelihoods(u) - small.dot(u, u) / 2

    def widened(radius: float, least: float, part: Integrand) -> float:
        extra = min(FEW_VALUES / (max(part.eta.size, 1) * (2 * np.pi * radius) ** (effects - 1)), 2 * radius)
        return float(np.floor(max(least, radius + extra))) + 0.5

    usual = np.sqrt(depth * reach) / np.pi + 1
    every, first_radius = np.arange(integrand.rows.levels), widened(usual, usual, integrand)
    first_nodes = nodes.lattice_ring(effects, 0, -1.0, first_radius)
    u, heights = evaluate(every, integrand, first_nodes)
    top = heights.max(axis=0)
    batches = [NodeBatch(every, integrand, u, np.exp(heights - top))]
    # Past a valley there may be another peak.
    lowest = np.exp(2 - reach * (1 if integrand.rows.family.is_log_concave or effects > 1 else 2))
    for side in (1, -1):
        batch, z, radius = batches[0], first_nodes, first_radius
        while radius < MOST_STEPS:
            at_edge = batch.weights[(np.linalg.norm(z, axis=0) > radius - 1) & (side * (z[0] + 0.5) > 0)]
            if not len(still := np.flatnonzero((at_edge > lowest).any(axis=(0, 1)))):
                break
            levels, part = batch.levels[still], batch.part.of_levels(still)
            inner, radius = radius, widened(radius, 1.25 * radius + 0.5, part)
            u, heights = evaluate(levels, part, z := nodes.lattice_ring(effects, side, inner, radius))
            batches.append(batch := NodeBatch(levels, part, u, np.exp(heights - top[:, levels])))
    log_cell = -np.log(small.determinant(lower)) - effects * np.log(2 * np.pi) / 2
    return Integrals(integrand, NORMAL, batches, top + log_cell)


def _between_peaks(integrand: Integrand, population: Shape, depth: float, shift: np.ndarray) -> Integrals:
    wide = replace(integrand, root=np.full_like(integrand.root, nodes.WIDE_SD), start=None)
    mode, precision = peak(wide)
    scale = np.maximum(integrand.root[0, 0], LEAST_SCALE) / nodes.WIDE_SD
    sd = (precision[0, 0] + wide.reach[0, 0]) ** -0.5
    rule = nodes.TwoPeaks(mode[0] / scale, sd / scale, nodes.tail_reach(population, integrand.rows.is_bounded))
    count = int(rule.span[np.isfinite(rule.span)].max(initial=1) * depth / SPACING)
    u, log_weights = rule.at((np.arange(count)[:, None, None] + 0.5 + shift[0]) / count)
    return on_nodes(integrand, population, u[None], log_weights + population.log_density(u) - np.log(count))


def integrate(
    integrand: Integrand, population: Shape, depth: float = USUAL_DEPTH, rng: np.random.Generator | None = None
) -> Integrals:
    """With ``rng``, the nodes are shifted at random, ready to be drawn from."""
    effects = len(integrand.root)
    if not effects:
        return on_nodes(integrand, population, np.empty((0, 1, *integrand.shape)), 0.0)
    shift = np.zeros((effects, 1, 1)) if rng is None else rng.uniform(-0.5, 0.5, (effects, *integrand.shape))
    if population.freedom < np.inf:
        return _between_peaks(integrand, population, depth, shift)
    if effects <= 2:
        return _on_lattice(integrand, depth if rng is None else SHIFTED_DEPTH, shift, depth)
    (mode, precision), rule = peak(integrand), nodes.scattered_rule(effects)
    lower = small.cholesky(precision)
    u = _around(mode, lower, rule.nodes[:, :, None, None])
    log_weights = rule.log_weights[:, None, None] - small.dot(u, u) / 2 - np.log(small.determinant(lower))
    return on_nodes(integrand, population, u, log_weights)
