"""For large data with one intercept a level: tables of each level's likelihood, in place of its rows.

With many rows the coefficients are well known. Centre each column within its level, with the stand-ins' weights. A
row's predictor is then its value in the middle of the posterior, plus a shift v of its level, plus the centred columns
times δ, the change in the coefficients. A level's log likelihood is a smooth function of v, and so is its gradient in
δ, so polynomials hold both. One matrix holds the curvature in δ for all levels.

NUTS samples that approximation, and its draws are then weighted by the true density over it, which removes the error.
"""

from typing import Any

import numpy as np
from numpy.polynomial import hermite_e, polynomial

from hiermodels.engines.general.mode import Local
from hiermodels.engines.general.quadrature import SHIFTS
from hiermodels.families.base import STEP
from hiermodels.maths.affine import Affine

# The shifts are in units of roughly their conditional sd. Past the outer nodes, the normal stand-in goes on alone.
NODES, NODE_WEIGHTS = hermite_e.hermegauss(11)
DEGREE, GRADIENT_DEGREE = 6, 2
LEAST_SD = 0.1


def log_likelihood(polynomials: Any, linear: Any, effects: Any, clip: Any) -> Any:
    """Of each level, less ``log_likelihood_of_all``, in NumPy or PyTensor. See ``Tables`` for the arguments."""
    unit, score, information, *remainder = polynomials
    shift = linear[0] + effects / unit
    inside = clip(shift, NODES[0], NODES[-1])
    total = 0
    for power in range(DEGREE, 0, -1):
        total = (total + remainder[power - 1] + (linear[power] if power <= GRADIENT_DEGREE else 0)) * inside
    return total + shift * (score - information * shift / 2)


def log_likelihood_of_all(shared: Any) -> Any:
    """The part that depends on δ alone."""
    return shared[0] - (shared[1:] ** 2).sum(axis=0) / 2


def _fit(degree: int) -> np.ndarray:
    """The matrix that takes values at the nodes to the coefficients of a polynomial, closest where the mass is."""
    weights = NODE_WEIGHTS**0.25
    return np.linalg.pinv(polynomial.polyvander(NODES, degree) * weights[:, None]) * weights


class Tables:
    """About the point ``middle``.

    Attributes:
        polynomials: For each level: the unit of its shift, the stand-in's score and information in that unit, and the
            coefficients of what the stand-in misses, from the first power.
        by_level: From the terms to each level's shift at an effect of zero, and then to δ's part in the coefficients
            of its first and second powers.
        shared: From the terms to δ's linear term, and then to a square root of its quadratic one.
    """

    def __init__(self, middle: Local) -> None:
        rows, columns, weights = middle.layout.rows, middle.layout.predictor.dense, middle.weights
        membership, information = rows.effect_matrix(1).T.tocsr(), rows.sum(weights)
        means = (membership * weights) @ columns / np.maximum(information, 1e-300)[:, None]
        effects = middle.root[0, 0] * middle.integrals.means[0, 0]
        unit = (information + max(middle.root[0, 0], LEAST_SD) ** -2) ** -0.5

        eta, values = middle.integrals.integrand.eta + rows.by_row(effects), []
        scores = np.zeros((GRADIENT_DEGREE + 1, len(rows)))
        for node, shares in zip(NODES, _fit(GRADIENT_DEGREE).T, strict=True):
            near = eta + rows.by_row(node * unit) + SHIFTS[:, None, None]
            below, here, above = middle.integrals.integrand.log_densities(near)[:, 0]
            values.append(rows.sum(here))
            scores += shares[:, None] * (above - below) / (2 * STEP)
        score, information_in_units = rows.sum(middle.scores) * unit, information * unit**2
        missed = np.array(values) - NODES[:, None] * (score - information_in_units * NODES[:, None] / 2)
        self.polynomials = np.vstack([unit, score, information_in_units, (_fit(DEGREE) @ (missed - missed[0]))[1:]])

        constant, *gradients = ((membership * own) @ columns - rows.sum(own)[:, None] * means for own in scores)
        matrix = np.vstack([means / unit[:, None], *gradients])
        at_middle = np.append(-effects / unit, np.zeros(GRADIENT_DEGREE * rows.levels))
        self.by_level = Affine.of(matrix, at_middle - matrix @ middle.terms)
        sizes, axes = np.linalg.eigh(middle.unreduced.toarray() - (means.T * information) @ means)
        matrix = np.vstack([constant.sum(axis=0), (axes * np.sqrt(np.maximum(sizes, 0))).T])
        self.shared = Affine.of(matrix, -matrix @ middle.terms)

    def __call__(self, terms: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """The log likelihood at each point, up to a constant."""
        linear = np.split(self.by_level(terms), GRADIENT_DEGREE + 1, axis=1)
        by_level = log_likelihood(self.polynomials, linear, effects, np.clip)
        return by_level.sum(axis=1) + log_likelihood_of_all(self.shared(terms).T)

    def graph_inputs(self) -> dict[str, np.ndarray]:
        maps = {"table_by_level": self.by_level.packed(), "table_shared": self.shared.packed()}
        return {"polynomials": self.polynomials} | maps
