"""The terms that are most probable given the spreads, the curvature there, and the search for the spreads.

The largest factor's own effects are integrated out. Gradients are exact. The curvature is that of weighted least
squares, as in lme4 (Bates and others, 2015), with each row's weight averaged over its level's effects.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import SuperLU, splu

from hiermodels.engines.general import quadrature
from hiermodels.engines.general.layout import Place, TermLayout
from hiermodels.engines.general.stand_ins import Located, StandIns
from hiermodels.families.base import STEP
from hiermodels.maths import arrays, newton
from hiermodels.maths.affine import Affine
from hiermodels.maths.matrices import block_diagonal
from hiermodels.parameters import Parameters
from hiermodels.populations.shapes import NORMAL, Shape

LEAST_SPREAD = 1e-5
ALWAYS_DENSE = 300
# A rough rule is enough to find the middle of the posterior.
ROUGH_DEPTH = 8.0
# Of a sampled coordinate in one round. A level with a score but no curvature would draw its spread on without end.
LONGEST_MOVE = 3.0


def _is_dense(matrix: sparse.csr_array) -> bool:
    return matrix.shape[0] <= ALWAYS_DENSE or matrix.nnz > matrix.shape[0] ** 2 / 50


def _in_order(matrix: sparse.csr_array) -> SuperLU:
    """Without pivoting: with the larger factors first, nested ones cause no fill."""
    return splu(matrix.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _weighted(design: Any, weights: np.ndarray) -> Any:
    if not sparse.issparse(design):
        return design * weights[:, None]
    values = design.data * np.repeat(weights, np.diff(design.indptr))
    return sparse.csr_array((values, design.indices, design.indptr), design.shape)


def factorise(matrix: sparse.csr_array) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """A solver for a positive definite matrix, and its log determinant."""
    if _is_dense(matrix):
        lower_upper = linalg.lu_factor(matrix.toarray(), overwrite_a=True, check_finite=False)
        pivots = np.diag(lower_upper[0])
        return lambda x: linalg.lu_solve(lower_upper, x, check_finite=False), np.log(np.abs(pivots)).sum()
    found = _in_order(matrix)
    return found.solve, np.log(np.abs(found.U.diagonal())).sum()


def eliminated(matrix: sparse.csr_array, vector: np.ndarray) -> tuple[np.ndarray | sparse.csr_array, np.ndarray]:
    """What Gaussian elimination leaves of a positive definite matrix, which is an upper triangle, and of a vector."""
    if _is_dense(matrix):
        upper = linalg.cholesky(matrix.toarray())
        pivots = np.diag(upper)
        return pivots[:, None] * upper, pivots * linalg.solve_triangular(upper, vector, trans="T")
    found = _in_order(matrix)
    return sparse.csr_array(found.U), found.U @ found.solve(vector)


def normal_draws(precision: sparse.csr_array, count: int, rng: np.random.Generator) -> np.ndarray:
    z = rng.standard_normal((precision.shape[0], count))
    if _is_dense(precision):
        return linalg.solve_triangular(linalg.cholesky(precision.toarray()), z).T
    found = _in_order(precision)
    return found.solve(found.L @ (np.sqrt(found.U.diagonal())[:, None] * z)).T


@dataclass(frozen=True, eq=False)
class Local:
    """The log density of the data and the terms at one point, with its gradient and curvature in the terms.

    Without ``with_priors``, every coefficient's prior is flat.
    """

    layout: TermLayout
    spreads: np.ndarray
    terms: np.ndarray
    depth: float = ROUGH_DEPTH
    with_priors: bool = True
    population: Shape = NORMAL

    def moved(self, step: np.ndarray) -> Self:
        return replace(self, terms=self.terms + step)

    @cached_property
    def integrals(self) -> quadrature.Integrals:
        integrand = self.layout.integrand(self.spreads[None], self.terms[None])
        return quadrature.integrate(integrand, self.population, self.depth)

    @property
    def root(self) -> np.ndarray:
        return self.integrals.integrand.root[:, :, 0, 0]

    @property
    def scores(self) -> np.ndarray:
        return self.integrals.derivatives[0][0]

    def observed(self) -> Self:
        """With each row's true curvature, which may be negative. Newton's method needs the usual, positive ones."""
        if self.layout.family.is_log_concave and not self.layout.family.further:
            return self
        other = replace(self)
        curvatures = self.integrals.row_curvatures(is_observed=True)[0].transpose(1, 2, 0)
        vars(other).update(integrals=self.integrals, _curvatures=curvatures)
        return other

    @cached_property
    def _curvatures(self) -> np.ndarray:
        """Of each row, in its main predictor and then any further ones, with the rows along the last axis."""
        if not self.layout.family.further:
            return self.integrals.derivatives[1][None]
        curvatures = self.integrals.row_curvatures()[0].transpose(1, 2, 0)
        # Two nodes can miss the cliff that a censored row has, and an outlier has no curvature of its own.
        if not self.layout.family.discrete:
            curvatures[0, 0] = np.maximum(curvatures[0, 0], self.integrals.derivatives[1][0])
        return curvatures

    @property
    def weights(self) -> np.ndarray:
        return self._curvatures[0, 0]

    @cached_property
    def _further_designs(self) -> list[sparse.csr_array]:
        return self.layout.further_designs(self.terms) if self.layout.family.further else []

    @cached_property
    def value(self) -> float:
        layout, at = self.layout, (self.spreads[None], self.terms[None])
        of_data = self.integrals.log_likelihood.sum() + layout.merged.constants(layout.own(at[0])).sum()
        return float(of_data + (layout.log_prior if self.with_priors else layout.log_effect_prior)(*at)[0])

    @cached_property
    def coefficient_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Its gradient, and the precision of the normal prior with that gradient."""
        table = self.layout.coefficient_priors.table[: None if self.with_priors else 0]
        freedom, rows = table[:, 0], table[:, 2:]
        distance = table[:, 1] + rows @ self.terms[self.layout.joint_effects :]
        weights = (freedom + 1) / (freedom + distance**2)
        gradient, precision = -(weights * distance) @ rows, rows.T @ (weights[:, None] * rows)
        if not (self.with_priors and len(self.layout.further.cut_points.offset)):
            return gradient, precision
        further, inputs = self.layout.further, self.layout.cut_inputs(self.terms)
        is_logged = further.is_logged & (np.arange(len(inputs)) < further.size)
        rows = further.cut_points.dense * np.where(is_logged, inputs, 1)
        below, here, above = further.latent.log_density(further.cut_points(inputs[None]) + quadrature.SHIFTS[:, None])
        gradient += (above - below) / (2 * STEP) @ rows + is_logged
        return gradient, precision + (rows.T * (2 * here - below - above) / STEP**2) @ rows + np.diag(1.0 * is_logged)

    @property
    def coefficient_precision(self) -> np.ndarray:
        return self.coefficient_prior[1]

    @cached_property
    def gradient(self) -> np.ndarray:
        gradient = self.layout.design_transposed @ self.scores
        if self._further_designs:
            gradient += sum(map(operator.matmul, self.integrals.further_scores()[:, 0], self._further_designs))
        for place in self.layout.joint:
            effects = place.of(self.terms)
            effects = place.dependence.quick_precision @ effects if place.dependence else effects
            gradient[place.terms] -= (effects @ self.population_precision(place)).ravel()
        gradient[self.layout.joint_effects :] += self.coefficient_prior[0]
        return gradient

    def stand_ins(self, shares: np.ndarray | float = 1.0) -> StandIns:
        """They have the levels' true conditional means here. Each row carries this share of its weight."""
        layout, weights = self.layout, shares * self.weights
        columns, matrix = layout.rows.columns[: layout.by_level], layout.rows.effect_matrix(layout.by_level).T
        information = layout.rows.sum(weights * columns[:, None] * columns)
        at_zero = matrix @ (self.scores + weights * (matrix.T @ (self.root @ self.integrals.means[:, 0]).ravel()))
        coupling, predictor = matrix @ sparse.diags_array(-weights), layout.predictor
        scattered = coupling @ predictor.scattered
        for own, design in zip(self._curvatures[0, 1:], self._further_designs, strict=True):
            scattered -= matrix @ _weighted(design, shares * own)[:, : layout.main_terms.start]
        change = Affine(0 * at_zero, coupling @ predictor.dense, sparse.csr_array(scattered))
        return StandIns(information, replace(change, offset=at_zero - change(self.terms[None])[0]), self.spreads)

    def population_precision(self, place: Place) -> np.ndarray:
        inverse = np.linalg.inv(place.roots(self.spreads))
        return inverse.T @ inverse

    @cached_property
    def _weighted_designs(self) -> list[sparse.csr_array]:
        """How each predictor's score falls with the terms."""
        designs = [self.layout.design, *self._further_designs]
        return [reduce(operator.add, map(_weighted, designs, own)) for own in self._curvatures]

    @cached_property
    def unreduced(self) -> sparse.csr_array:
        """The information in the data about the terms, were the largest factor's effects known."""
        transposed = [self.layout.design_transposed, *(design.T.tocsr() for design in self._further_designs)]
        return sparse.csr_array(reduce(operator.add, map(operator.matmul, transposed, self._weighted_designs)))

    @cached_property
    def _own(self) -> np.ndarray:
        return self.layout.rows.columns[: self.layout.by_level].T @ self.root

    @cached_property
    def level_means(self) -> np.ndarray:
        """Of the standardised effects. Taken from the scores, they are exactly zero where a level has no data."""
        return self.layout.rows.sum(self.scores * self._own.T).T

    @cached_property
    def level_information(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of each level's information about its standardised effects."""
        products = self.weights * self._own.T[:, None] * self._own.T
        sizes, axes = np.linalg.eigh(self.layout.rows.sum(products).T)
        # The margin keeps differences of these matrices positive, in spite of rounding.
        return np.maximum(sizes, 0) + 3e-14 * sizes.sum(axis=1, keepdims=True) + 1e-12, axes

    @cached_property
    def _coupling(self) -> sparse.csr_array:
        rows, effects = self.layout.rows, self.layout.by_level
        places = (rows.codes[:, None] * effects + np.arange(effects)).ravel()
        shape = (rows.levels * effects, len(rows))
        own = sparse.csc_array((self._own.ravel(), places, np.arange(len(rows) + 1) * effects), shape)
        return sparse.csr_array(own.tocsr() @ self._weighted_designs[0])

    def level_matrices(self, eigenvalues: np.ndarray) -> np.ndarray:
        """A function of each level's information, given its values at the eigenvalues."""
        axes = self.level_information[1]
        return (axes * eigenvalues[:, None]) @ axes.mT

    def coupled(self, blocks: np.ndarray) -> sparse.csr_array:
        """Each level's block times the information that its effects share with the terms."""
        return block_diagonal(blocks) @ self._coupling

    def reduced(self, prior: float) -> sparse.csr_array:
        """The information about the terms, with effects of this prior precision eliminated."""
        if not self.layout.by_level:
            return self.unreduced
        shared = self.coupled(self.level_matrices((prior + self.level_information[0]) ** -0.5))
        return self.unreduced - shared.T.tocsr() @ shared

    @cached_property
    def information(self) -> sparse.csr_array:
        return self.reduced(1)

    @cached_property
    def precision(self) -> sparse.csr_array:
        priors = [*map(self._effect_precision, self.layout.joint), block_diagonal(self.coefficient_precision[None])]
        return self.information + (sparse.block_diag(priors, "csr") if self.layout.joint else priors[0])

    def _effect_precision(self, place: Place) -> sparse.csr_array:
        own = self.population_precision(place)
        if place.dependence:
            return place.dependence.precision * own[0, 0]
        return block_diagonal(np.tile(own, (place.levels, 1, 1)))


def level_blocks(matrix: sparse.csr_array, place: Place) -> np.ndarray:
    """The diagonal blocks that belong to each level of a factor among the terms."""
    blocks = np.empty((place.levels, place.effects, place.effects))
    for i, j in zip(*np.triu_indices(place.effects), strict=True):
        blocks[:, i, j] = blocks[:, j, i] = matrix.diagonal(j - i)[place.first_term + i :: place.effects][
            : place.levels
        ]
    return blocks


def climb(here: Local, tolerance: float, count: int | None = None) -> Local:
    """Newton's method on the first ``count`` terms, until it would gain less than ``tolerance``."""
    count = len(here.terms) if count is None else count
    # Near the top, the value changes by less than its own error, and only the gradient can judge a step.
    noise = 1e-3 + 3e-14 * here.layout.rows.total(np.abs(here.layout.rows.outcome)).sum() / here.layout.unit
    for _ in range(100 if count else 0):
        step = np.zeros(len(here.terms))
        step[:count] = factorise(here.precision[:count, :count])[0](here.gradient[:count])
        slope = here.gradient @ step
        if not slope > 2 * tolerance:
            break
        for _ in range(40):
            trial = here.moved(step)
            if trial.value > here.value - noise and np.isfinite(trial.gradient).all():
                break
            step /= 2
        else:
            break
        remaining = (trial.gradient @ step) / (here.gradient @ step)
        if slope < 1 and abs(remaining) > 0.2 and remaining < 0.9:
            trial = here.moved(step / (1 - remaining))
        here = trial
    return here


def first_terms(layout: TermLayout) -> np.ndarray:
    """The coefficients that come closest to giving every row the overall rate of counts, or else the median."""
    rows, predictor, terms, own = layout.rows, layout.predictor, np.zeros(layout.size), np.ones(len(layout.own_names))
    if layout.family.discrete:
        outcome, size = (np.array([rows.repeats @ x]) for x in (rows.outcome, rows.size))
        overall = layout.family.rough_rows(outcome, size, own)[0] - predictor.offset.mean()
    else:
        overall = np.median(layout.family.rough_rows(rows.outcome, rows.size, own)[0] - predictor.offset)
    columns, terms[layout.further_terms] = predictor.dense, layout.further.start
    terms[layout.main_terms] = np.linalg.lstsq(columns.T @ columns, overall * columns.sum(axis=0))[0]
    return terms


def _own_likelihood(here: Local) -> newton.BatchFunction:
    """The rows' expected log likelihood, as a function of the family's own parameters, by a rule of two nodes."""
    rows, eta, further = here.layout.rows, here.integrals.at_rows(), here.integrals.integrand.further

    def evaluate(own: np.ndarray) -> np.ndarray:
        densities = rows.log_densities(np.repeat(eta, len(own), axis=1), np.repeat(further, len(own), axis=0), own)
        return densities.sum(axis=(0, 2)) / 2 + here.layout.merged.constants(own).sum(axis=1)

    return evaluate


def _spread_density(here: Local, parameters: Parameters) -> newton.BatchFunction:
    """Roughly the log posterior of the spreads, with the coefficients held and each level taken on its own."""
    layout, levels = here.layout, []
    if layout.by_level:
        stand_ins = here.stand_ins()
        levels.append((layout.largest, stand_ins.information, stand_ins.scores(here.terms[None])))
    for place in layout.joint:
        information = level_blocks(here.information, place)
        score = np.matvec(information + here.population_precision(place), place.of(here.terms))
        levels.append((place, information.T, score.T))
    of_own = _own_likelihood(here) if layout.family.priors else None

    def evaluate(u: np.ndarray) -> np.ndarray:
        values = parameters.constrain(u)
        spreads, total = layout.spreads(values), parameters.log_prior(values) + parameters.log_stretch(u)
        for place, information, score in levels:
            total += Located.at(place.stacked_roots(spreads), information, score).log_marginal().sum(axis=1)
        total += of_own(layout.own(spreads)) if of_own else 0
        return np.where(np.isfinite(total), total, -np.inf)

    cost = len(layout.rows) if of_own else layout.rows.levels
    return lambda u: np.concatenate([evaluate(u[some]) for some in arrays.chunks(len(u), cost)])


def _laplace_density(here: Local, parameters: Parameters) -> newton.BatchFunction:
    """The same for related levels, which cannot be taken on their own. One Newton step stands for the climb."""

    def evaluate(u: np.ndarray) -> np.ndarray:
        values = parameters.constrain(u)
        total = parameters.log_prior(values) + parameters.log_stretch(u)
        for k, spreads in enumerate(here.layout.spreads(values)):
            there = replace(here, spreads=spreads)
            solve, log_determinant = factorise(there.precision)
            total[k] += there.value + (there.gradient @ solve(there.gradient) - log_determinant) / 2
        return np.where(np.isfinite(total), total, -np.inf)

    return evaluate


class Middle(NamedTuple):
    """A point near the middle of the posterior, its sampled coordinates, and a square root of their covariance."""

    point: Local
    coordinates: np.ndarray
    scales: np.ndarray


def middle(layout: TermLayout, parameters: Parameters, start: tuple[np.ndarray, np.ndarray] | None = None) -> Middle:
    """Any ``start`` has the sampled coordinates and the terms."""

    def at(u: np.ndarray, terms: np.ndarray) -> Local:
        return climb(Local(layout, layout.spreads(parameters.constrain(u[None]))[0], terms), 0.01)

    u, terms = start or (parameters.start(), first_terms(layout))
    here, density = at(u, terms), _laplace_density if layout.twins else _spread_density
    for _ in range(12):
        previous, (u, basis) = u, newton.maximise(density(here, parameters), u, 1.0)
        if is_too_far := np.abs(u - previous).max() > LONGEST_MOVE:
            u = np.clip(u, previous - LONGEST_MOVE, previous + LONGEST_MOVE)
        here = at(u, here.terms)
        if not is_too_far and np.abs(np.linalg.solve(basis, u - previous)).max() < 0.5:
            break
    return Middle(here, u, basis)


def regular(layout: TermLayout, spreads: np.ndarray) -> np.ndarray:
    """The same covariances from Cholesky factors with positive diagonals, kept just off zero so that they invert."""
    spreads = spreads.copy()
    layout.own(spreads)[:] = np.maximum(np.abs(layout.own(spreads)), LEAST_SPREAD * layout.own_units)
    for place in layout.places:
        root = place.roots(spreads)
        root *= np.where(np.diag(root) < 0, -1, 1)
        np.fill_diagonal(root, np.maximum(np.diag(root), LEAST_SPREAD))
    return spreads
