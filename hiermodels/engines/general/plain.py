"""Each level's likelihood with its effects integrated out, in plain NumPy: the twin of the compiled kernel.

For one or two effects it sums over a lattice about the mode, finer and wider than the sampler's. For more, a lattice
has too many nodes, and it averages over fixed quasi-random points with heavy tails; that serves only to score groups.
"""

from collections.abc import Iterator
from itertools import count, product

import numpy as np
from scipy import special

from hiermodels.engines.general.rows import Rows

PEAK_SPACING, CLIFF_SPACING, DEPTH, MOST_RINGS = 1.0, 0.6, 18.0, 400
SCATTERED_NODES, SCATTERED_DEGREES = 256, 10


class _Integrand:
    """Arrays run over rows or levels, then points, then effects. Effects u are standard normal a priori."""

    def __init__(self, rows: Rows, eta: np.ndarray, roots: np.ndarray, shapes: np.ndarray) -> None:
        self.rows, self.eta = rows, eta.T
        self.events, self.trials = rows.events[:, None], rows.size[:, None]
        if rows.family == "negative_binomial":
            self.eta, self.trials = self.eta - np.log(shapes), self.events + self.trials * shapes
        self.effects = roots.shape[1]
        self.columns = np.einsum("ia,pab->ipb", rows.own[:, : self.effects], roots)
        self.reach = roots.mT @ rows.reach[:, None, : self.effects, : self.effects] @ roots

    def predictors(self, u: np.ndarray) -> np.ndarray:
        return self.eta + np.einsum("ipa,ipa->ip", self.columns, u[self.rows.codes])

    def height(self, u: np.ndarray) -> np.ndarray:
        eta = self.predictors(u)
        cumulant = np.exp(eta) if self.rows.family == "poisson" else -special.log_expit(-eta)
        return self.rows.level_sums(self.events * eta - self.trials * cumulant) - (u**2).sum(axis=-1) / 2

    def peak(self) -> tuple[np.ndarray, np.ndarray]:
        """The mode, and the curvature there."""
        u = np.zeros((self.rows.levels, self.eta.shape[1], self.effects))
        for _ in range(MOST_RINGS):
            eta = self.predictors(u)
            if self.rows.family == "poisson":
                mean = weight = self.trials * np.exp(eta)
            else:
                mean = self.trials * special.expit(eta)
                weight = mean * special.expit(-eta)
            slope = self.rows.level_sums(self.columns * (self.events - mean)[..., None]) - u
            weighted = self.columns * weight[..., None]
            curvature = self.rows.level_sums(weighted[..., None] * self.columns[..., None, :]) + np.eye(self.effects)
            step = np.linalg.solve(curvature, slope[..., None])[..., 0]
            reach = np.sqrt(np.abs(np.vecdot(step, np.matvec(self.reach, step))))
            u += step / np.maximum(reach / 1.5, 1)[..., None]
            if not (np.vecdot(step, slope) > 1e-3).any():
                break
        return u, curvature


def _rings(effects: int) -> Iterator[list[tuple[int, ...]]]:
    for radius in count():
        yield [node for node in product(range(-radius, radius + 1), repeat=effects) if max(map(abs, node)) == radius]


def _inverse_root(metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A square root of the inverse, and its log determinant."""
    sizes, axes = np.linalg.eigh(np.nan_to_num(metric))
    return axes / np.sqrt(sizes)[..., None, :], -np.log(sizes).sum(axis=-1) / 2


def _on_lattice(integrand: _Integrand) -> np.ndarray:
    mode, curvature = integrand.peak()
    steps, log_cell = _inverse_root(curvature / PEAK_SPACING**2 + integrand.reach / CLIFF_SPACING**2)
    top = integrand.height(mode)
    total = np.zeros_like(top)
    for _, ring in zip(range(MOST_RINGS), _rings(integrand.effects), strict=False):
        added = sum(np.exp(integrand.height(mode + steps @ np.array(node, float)) - top) for node in ring)
        total += added
        if not np.any(added > np.exp(-DEPTH) * total):
            break
    return top + np.log(total) + log_cell - integrand.effects * np.log(2 * np.pi) / 2


def _scattered(integrand: _Integrand) -> np.ndarray:
    from scipy import stats

    mode, curvature = integrand.peak()
    steps, log_cell = _inverse_root(curvature)
    half = stats.t.ppf(stats.qmc.Sobol(integrand.effects, rng=0).random(SCATTERED_NODES // 2), SCATTERED_DEGREES)
    nodes = np.vstack([half, -half])
    # Scaled so that a normal integrand comes out exactly.
    log_weights = -stats.t.logpdf(nodes, SCATTERED_DEGREES).sum(axis=1)
    log_weights -= special.logsumexp(log_weights - (nodes**2).sum(axis=1) / 2)
    top = integrand.height(mode)
    heights = (integrand.height(mode + steps @ node) - top for node in nodes)
    return top + log_cell + np.log(sum(np.exp(x + weight) for x, weight in zip(heights, log_weights, strict=True)))


def log_likelihood(rows: Rows, eta: np.ndarray, roots: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """With shape (points, levels). ``roots`` has shape (points, effects, effects), and there may be no effects."""
    integrand = _Integrand(rows, eta, roots, shapes)
    if not integrand.effects:
        integral = integrand.height(np.zeros((rows.levels, len(eta), 0)))
    else:
        integral = _on_lattice(integrand) if integrand.effects <= 2 else _scattered(integrand)
    return integral.T + rows.constants + rows.shape_terms(shapes)
