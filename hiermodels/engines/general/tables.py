"""For large data with one intercept a level: tables of each level's likelihood, in place of its rows.

With many rows, all but the levels' own effects are well known. Let δ be the change in the terms, and in the logs of the
family's own parameters, from the middle of the posterior. Most of what δ does to a level's rows is what a change in the
level's effect would do, so both are counted in the level's *shift* v. A level's log likelihood is a smooth function of
v, which a polynomial holds. What is left of its gradient in δ goes with v². One matrix holds the curvature in δ for all
levels.

NUTS samples that approximation, and its draws are then weighted by the true density over it, which removes the error.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import hermite_e, polynomial

from hiermodels.engines.general.mode import Local
from hiermodels.engines.general.stand_ins import StandIns
from hiermodels.families.base import STEP
from hiermodels.maths import arrays, newton
from hiermodels.maths.affine import Affine

# The shifts are in units of roughly their conditional sd. Past the outer nodes, the normal stand-in goes on alone.
NODES, NODE_WEIGHTS = hermite_e.hermegauss(11)
DEGREE = 6
LEAST_SD = 0.1


def log_likelihood(polynomials: Sequence[Any], effects: Any, score: Any, shift: Any, square: Any, clip: Any) -> Any:
    """Of each level, less ``log_likelihood_of_all``, in NumPy or PyTensor. See ``Tables`` for the arguments."""
    per_effect, per_score, slope, information, *remainder = polynomials
    shift = shift + per_effect * effects + per_score * score
    inside, total = clip(shift, NODES[0], NODES[-1]), 0
    for power in range(DEGREE, 0, -1):
        total = (total + remainder[power - 1] + (square if power == 2 else 0)) * inside
    return total + shift * (slope - information * shift / 2)


def log_likelihood_of_all(shared: Any) -> Any:
    """The part that depends on δ alone."""
    return shared[0] - (shared[1:] ** 2).sum(axis=0) / 2


def _fit(degree: int) -> np.ndarray:
    """The matrix that takes values at the nodes to the coefficients of a polynomial, closest where the mass is."""
    weights = NODE_WEIGHTS**0.25
    return np.linalg.pinv(polynomial.polyvander(NODES, degree) * weights[:, None]) * weights


class _Rows:
    """The rows near the middle, as functions of their *predictors*: main, further, and each own parameter's log.

    The main one is in the effects' unit.

    Attributes:
        designs: For each predictor, its derivatives in the terms and then in those logs.
        steps: For each predictor, that of its finite differences.
    """

    def __init__(self, middle: Local, effects: np.ndarray) -> None:
        self.layout, self.integrand = (layout := middle.layout), (integrand := middle.integrals.integrand)
        self.effects, rows, own = effects, len(layout.rows), integrand.own.shape[1]
        designs = [layout.predictor.array(layout.size) / layout.unit]
        designs += (
            [design.toarray() for design in layout.further_designs(middle.terms)] if layout.family.further else []
        )
        self.designs = [np.pad(design, ((0, 0), (0, own))) if own else design for design in designs]
        self.designs += [np.broadcast_to(axis, (rows, len(axis))) for axis in np.eye(layout.size + own)[layout.size :]]
        widths = (
            np.broadcast_to(integrand.widths / layout.unit, (1, rows)),
            *layout.family.further_widths(integrand.further),
        )
        self.steps = STEP * np.vstack([*widths, np.ones((own, rows))])

    def log_densities(self, shifts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """With each level's effect shifted, and a row for each row of ``offsets``, which are in steps."""
        layout, integrand, moves = self.layout, self.integrand, offsets[:, :, None] * self.steps
        main, further, own = np.split(moves, [1, 1 + len(layout.family.further)], axis=1)
        eta = integrand.eta + layout.unit * (layout.rows.by_row(self.effects + shifts) + main[:, 0])
        own = integrand.own * np.exp(own[..., 0])
        found = layout.rows.log_densities(eta[None], integrand.further + further, own)[0]
        return found + layout.merged.constants(own).sum(axis=1, keepdims=True) / eta.shape[1] * bool(own.size)

    def scores(self, shifts: np.ndarray) -> np.ndarray:
        axes = np.eye(len(self.steps))
        return (self.log_densities(shifts, axes) - self.log_densities(shifts, -axes)) / (2 * self.steps)

    def curvatures(self, shifts: np.ndarray) -> np.ndarray:
        count = len(self.steps)
        values = np.vstack([self.log_densities(shifts, offset[None]) for offset in newton.stencil(count)[0]])
        return -newton.differences(values, count)[1] / (self.steps[:, None] * self.steps)


class Tables:
    """About the point ``middle``. The maps take the terms, followed by the logs of the family's own parameters.

    Attributes:
        polynomials: For each level: what its effect and its stand-in's score add to its shift; the slope and the
            information of a parabola in that shift; and the coefficients of what that misses, from the first power.
        shift, square: To the rest of each level's shift, and to δ's part in the coefficient of its square.
        shared: To δ's linear term, and then to a square root of its quadratic one.
    """

    def __init__(self, middle: Local, stand_ins: StandIns) -> None:
        layout, information = middle.layout, np.maximum(stand_ins.information[0, 0], 1e-12)
        effects = middle.root[0, 0] * middle.integrals.means[0, 0]
        unit = (information + max(middle.root[0, 0], LEAST_SD) ** -2) ** -0.5
        rows, membership = _Rows(middle, effects), arrays.summer(layout.rows.codes, count=layout.rows.levels)
        centre = np.append(middle.terms, np.log(layout.own(middle.spreads)))

        def by_level(of_predictors: np.ndarray) -> np.ndarray:
            """From a derivative in each row's predictors to that in δ."""
            return np.sum([(membership * own) @ x for own, x in zip(of_predictors, rows.designs, strict=True)], axis=0)

        values, constant, quadratic = [], np.zeros(rows.steps.shape), np.zeros(rows.steps.shape)
        for node, (at_zero, _, in_square) in zip(NODES, _fit(2).T, strict=True):
            values.append(layout.rows.sum(rows.log_densities(node * unit, np.zeros((1, len(rows.steps))))[0]))
            scores = rows.scores(node * unit)
            constant, quadratic = constant + at_zero * scores, quadratic + in_square * scores
        slope, in_units = layout.rows.sum(middle.scores) * layout.unit * unit, information * unit**2
        missed = np.array(values) - NODES[:, None] * (slope - in_units * NODES[:, None] / 2)
        per_score = -1 / (information * unit)
        self.polynomials = np.vstack([1 / unit, per_score, slope, in_units, (_fit(DEGREE) @ (missed - missed[0]))[1:]])

        # How far δ moves a level as its effect would. The stand-ins' scores already hold the terms' part in that.
        curvatures = (rows.curvatures(unit) + rows.curvatures(-unit)) / 2
        coupling = by_level(curvatures[0])
        of_own = coupling[:, layout.size :] / information[:, None]
        means = np.hstack([-stand_ins.score.array(layout.size) / information[:, None], of_own])
        at_middle = (effects + of_own @ centre[layout.size :]) / unit + per_score * stand_ins.score(middle.terms[None])[
            0
        ]
        self.shift = Affine.of(of_own / unit[:, None], -at_middle)

        linear, square = (by_level(own) - layout.rows.sum(own[0])[:, None] * means for own in (constant, quadratic))
        self.square = Affine.of(square, -square @ centre)
        whole = sum(
            rows.designs[i].T @ (curvatures[i, j][:, None] * rows.designs[j])
            for i, j in np.ndindex(curvatures.shape[:2])
        )
        whole += (means.T * layout.rows.sum(curvatures[0, 0])) @ means - means.T @ coupling - coupling.T @ means
        sizes, axes = np.linalg.eigh(whole)
        matrix = np.vstack([linear.sum(axis=0), (axes * np.sqrt(np.maximum(sizes, 0))).T])
        self.shared, self._score = Affine.of(matrix, -matrix @ centre), stand_ins.score

    def __call__(self, terms: np.ndarray, own: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """The log likelihood at each point, up to a constant."""
        x = np.hstack([terms, np.log(own)])
        levels = log_likelihood(
            list(self.polynomials), effects, self._score(terms), self.shift(x), self.square(x), np.clip
        )
        return levels.sum(axis=1) + log_likelihood_of_all(self.shared(x).T)

    def graph_inputs(self) -> dict[str, np.ndarray]:
        maps = {f"table_{name}": getattr(self, name).packed() for name in ("shift", "square", "shared")}
        return {"polynomials": self.polynomials} | maps
