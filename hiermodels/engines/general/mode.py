"""The terms that are most probable given the spreads, the curvature there, and the search for the spreads.

Gradients are exact. The curvature is that of weighted least squares, with each row's weight taken at its level's mode
and the integrated effects eliminated, as in lme4 (Bates and others, 2015).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import SuperLU, splu

from hiermodels.engines.general.compiled import USUAL_DEPTH, Integrals
from hiermodels.engines.general.layout import Layout, Place
from hiermodels.maths import arrays, newton
from hiermodels.maths.matrices import block_diagonal
from hiermodels.parameters import Parameters

LIKELIHOOD_DEPTH = 22.0
LEAST_SPREAD = 1e-5
ALWAYS_DENSE = 300


def _is_dense(matrix: sparse.csr_array) -> bool:
    return matrix.shape[0] <= ALWAYS_DENSE or matrix.nnz > matrix.shape[0] ** 2 / 50


def _in_order(matrix: sparse.csr_array) -> SuperLU:
    """Without pivoting: with the larger factors first, nested ones cause no fill."""
    return splu(matrix.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})


def factorise(matrix: sparse.csr_array) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """A solver for a positive definite matrix, and its log determinant."""
    if _is_dense(matrix):
        lower_upper = linalg.lu_factor(matrix.toarray(), overwrite_a=True, check_finite=False)
        pivots = np.diag(lower_upper[0])
        return lambda x: linalg.lu_solve(lower_upper, x, check_finite=False), np.log(np.abs(pivots)).sum()
    found = _in_order(matrix)
    return found.solve, np.log(np.abs(found.U.diagonal())).sum()


def normal_draws(precision: sparse.csr_array, count: int, rng: np.random.Generator) -> np.ndarray:
    z = rng.standard_normal((precision.shape[0], count))
    if _is_dense(precision):
        return linalg.solve_triangular(linalg.cholesky(precision.toarray()), z).T
    found = _in_order(precision)
    return found.solve(found.L @ (np.sqrt(found.U.diagonal())[:, None] * z)).T


class Local:
    """The log density of the data and the terms at one point, with its gradient and curvature in the terms.

    Without ``with_priors``, every coefficient's prior is flat.
    """

    def __init__(self, layout: Layout, spreads: np.ndarray, terms: np.ndarray, depth: float, with_priors: bool) -> None:
        self.layout, self.spreads, self.terms, self.depth, self.with_priors = layout, spreads, terms, depth, with_priors
        eta, (roots, shapes) = layout.rows.predictors(terms[None]), layout.given(spreads[None])
        self.eta, self.root = eta[0], roots[0]
        self.found: Integrals = layout.levels.integrate(eta, roots, shapes, depth)
        self.value = self.found.log_likelihood.sum() + layout.log_effect_prior(spreads[None], terms[None])[0]
        self.gradient = self.found.scores[0] @ layout.design
        for place in layout.sampled:
            self.gradient[place.terms] -= (place.of(terms) @ self.population_precision(place)).ravel()

        tail, origin, slopes = layout.prior_table[:, 0], layout.prior_table[:, 1], layout.prior_table[:, 2:]
        distance = origin + slopes @ terms[layout.sampled_effects :]
        weights = (1 + tail) / (1 + tail * distance**2) if with_priors else np.zeros(len(tail))
        self.value += layout.log_coefficient_prior(terms[None])[0] if with_priors else 0
        self.gradient[layout.sampled_effects :] -= (weights * distance) @ slopes
        self.coefficient_precision = slopes.T @ (weights[:, None] * slopes)

    def moved(self, step: np.ndarray) -> "Local":
        return Local(self.layout, self.spreads, self.terms + step, self.depth, self.with_priors)

    def population_precision(self, place: Place) -> np.ndarray:
        inverse = np.linalg.inv(place.roots(self.spreads))
        return inverse.T @ inverse

    @cached_property
    def _weighted_design(self) -> sparse.csr_array:
        design = self.layout.design
        values = design.data * np.repeat(self.found.weights[0], np.diff(design.indptr))
        return sparse.csr_array((values, design.indices, design.indptr), design.shape)

    @cached_property
    def unreduced(self) -> sparse.csr_array:
        """The information in the data about the terms, were the integrated effects known."""
        return self.layout.design_transposed @ self._weighted_design

    @cached_property
    def _own(self) -> np.ndarray:
        return self.layout.rows.own[:, : self.layout.integrated] @ self.root

    @cached_property
    def level_information(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of each level's information about its standardised effects."""
        products = self.found.weights[0, :, None, None] * self._own[:, :, None] * self._own[:, None]
        sizes, axes = np.linalg.eigh(self.layout.rows.level_sums(products))
        # The margin keeps differences of these matrices positive, in spite of rounding.
        return np.maximum(sizes, 0) + 3e-14 * sizes.sum(axis=1, keepdims=True) + 1e-12, axes

    @cached_property
    def _coupling(self) -> sparse.csr_array:
        rows, effects = self.layout.rows, self.layout.integrated
        places = (rows.codes[:, None] * effects + np.arange(effects)).ravel()
        shape = (rows.levels * effects, len(rows))
        own = sparse.csc_array((self._own.ravel(), places, np.arange(len(rows) + 1) * effects), shape)
        return own.tocsr() @ self._weighted_design

    def level_matrices(self, eigenvalues: np.ndarray) -> np.ndarray:
        """A function of each level's information, given its values at the eigenvalues."""
        axes = self.level_information[1]
        return (axes * eigenvalues[:, None]) @ axes.mT

    def coupled(self, blocks: np.ndarray) -> sparse.csr_array:
        """Each level's block times the information that its effects share with the terms."""
        return block_diagonal(blocks) @ self._coupling

    def reduced(self, prior: float) -> sparse.csr_array:
        """The information about the terms, with effects of this prior precision eliminated."""
        if not self.layout.integrated:
            return self.unreduced
        shared = self.coupled(self.level_matrices((prior + self.level_information[0]) ** -0.5))
        return self.unreduced - shared.T.tocsr() @ shared

    @cached_property
    def information(self) -> sparse.csr_array:
        return self.reduced(1)

    @cached_property
    def precision(self) -> sparse.csr_array:
        blocks = [np.tile(self.population_precision(place), (place.levels, 1, 1)) for place in self.layout.sampled]
        priors = [block_diagonal(block) for block in (*blocks, self.coefficient_precision[None])]
        return self.information + (sparse.block_diag(priors, "csr") if blocks else priors[0])


def level_blocks(matrix: sparse.csr_array, place: Place) -> np.ndarray:
    """The diagonal blocks that belong to each level of a sampled factor."""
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
    noise = 1e-3 + 3e-14 * here.layout.rows.events.sum()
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


def first_terms(layout: Layout) -> np.ndarray:
    """The coefficients that come closest to giving every row the overall rate."""
    rows, terms = layout.rows, np.zeros(layout.size)
    events, size = rows.events.sum(), rows.size.sum()
    if layout.family == "binomial":
        overall = np.log((events + 0.5) / (size - events + 0.5)) - rows.offset.mean()
    else:
        overall = np.log((events + 0.5) / (rows.size @ np.exp(rows.offset)))
    gram, sums = rows.columns.T @ rows.columns, rows.columns.sum(axis=0)
    terms[layout.sampled_effects :] = np.linalg.lstsq(gram, overall * sums)[0]
    return terms


def _spread_density(here: Local, parameters: Parameters) -> newton.BatchFunction:
    """Roughly the log posterior of the spreads, with the terms held and each sampled level taken on its own."""
    layout, sites = here.layout, []
    for place in layout.sampled:
        information = level_blocks(here.information, place)
        pull = np.matvec(information + here.population_precision(place), place.of(here.terms))
        sites.append((place, information, pull))
    levels = layout.levels.started_at(here.eta, here.root, here.found)

    def evaluate(u: np.ndarray) -> np.ndarray:
        values = parameters.constrain(u)
        spreads, total = layout.spreads(values), parameters.log_prior(values) + parameters.log_stretch(u)
        total += levels.integrate(np.tile(here.eta, (len(u), 1)), *layout.given(spreads)).log_likelihood.sum(axis=1)
        for place, information, pull in sites:
            roots = place.roots(spreads)[:, None]
            precision, own = np.eye(place.effects) + roots.mT @ information @ roots, np.matvec(roots.mT, pull)
            explained = np.vecdot(own, np.linalg.solve(precision, own[..., None])[..., 0])
            total += (explained - np.linalg.slogdet(precision)[1]).sum(axis=1) / 2
        return np.where(np.isfinite(total), total, -np.inf)

    return lambda u: np.concatenate([evaluate(u[some]) for some in arrays.chunks(len(u), len(layout.rows))])


def middle(layout: Layout, parameters: Parameters) -> tuple[Local, np.ndarray, np.ndarray]:
    """A point near the middle of the posterior, its sampled coordinates, and a rough root of their covariance."""
    u, terms = parameters.start(), first_terms(layout)

    def at(u: np.ndarray, terms: np.ndarray) -> Local:
        return climb(Local(layout, layout.spreads(parameters.constrain(u[None]))[0], terms, USUAL_DEPTH, True), 0.01)

    here = at(u, terms)
    for _ in range(12):
        previous, (u, basis) = u, newton.maximise(_spread_density(here, parameters), u, 1.0)
        here = at(u, here.terms)
        if np.abs(np.linalg.solve(basis, u - previous)).max() < 0.5:
            break
    return here, u, basis


def regular(layout: Layout, spreads: np.ndarray) -> np.ndarray:
    """The same covariances from roots with positive diagonals, kept just off zero so that they have inverses."""
    spreads = spreads.copy()
    spreads[-1] = max(abs(spreads[-1]), LEAST_SPREAD)
    for place in layout.places:
        root = place.roots(spreads)
        root *= np.where(np.diag(root) < 0, -1, 1)
        np.fill_diagonal(root, np.maximum(np.diag(root), LEAST_SPREAD))
    return spreads


def _log_volume(here: Local) -> float:
    """What Laplace's approximation over the sampled effects adds to the log density at their mode."""
    count = here.layout.sampled_effects
    return -factorise(here.precision[:count, :count])[1] / 2 if count else 0.0


def _coefficient_axes(here: Local) -> np.ndarray:
    """Independent steps of one sd in the coefficients, each with the sampled effects following at their mode."""
    count, size = here.layout.sampled_effects, len(here.terms)
    covariances = factorise(here.precision)[0](np.eye(size, size - count, -count))
    return np.linalg.solve(np.linalg.cholesky(covariances[count:]), covariances.T)


def _with_volume(here: Local) -> Local:
    """From the joint mode, a Newton step of the coefficients that also counts how the volume changes with them."""
    count, size = here.layout.sampled_effects, len(here.terms)
    if not 0 < count < size:
        return here
    axes = _coefficient_axes(here)
    slopes = np.array([_log_volume(here.moved(axis / 2)) - _log_volume(here.moved(-axis / 2)) for axis in axes])
    return climb(here.moved(slopes @ axes), 1e-10, count)


def _with_sampling_errors(here: Local, shifts: np.ndarray) -> np.ndarray:
    """Terms whose coefficients have their normal sampling distribution, with the sampled effects at their mode.

    ``shifts`` are how far the coefficients move with one sd of each spread. Their curvature is taken from the exact
    gradient, since that of least squares is too high where levels have a few 0/1 rows.
    """
    count, size = here.layout.sampled_effects, len(here.terms)
    if count == size:
        return here.terms
    axes = _coefficient_axes(here)
    curvature = np.array([here.moved(-axis / 4).gradient - here.moved(axis / 4).gradient for axis in axes]) @ axes.T
    along_axes = np.linalg.solve(axes[:, count:].T, shifts[:, count:].T)
    root = np.linalg.cholesky(np.linalg.inv(curvature + curvature.T) + along_axes @ along_axes.T)
    return here.terms + newton.normal_scores(len(root)) @ root.T @ axes


def maximum_likelihood(start: Local, with_errors: bool) -> tuple[np.ndarray, np.ndarray]:
    """The spreads, and one or many rows of terms. Sampled effects are integrated out by Laplace's approximation."""
    layout, best = start.layout, (-np.inf, start.terms)
    free = [
        place.first_spread + row * place.effects + column
        for place in layout.places
        for block in place.factor.blocks
        for position, row in enumerate(block)
        for column in block[: position + 1]
    ] + ([len(start.spreads) - 1] if layout.has_dispersion else [])

    def spreads_at(x: np.ndarray) -> np.ndarray:
        spreads = start.spreads.copy()
        spreads[free] = x
        return spreads

    def solved(x: np.ndarray) -> Local:
        return climb(Local(layout, regular(layout, spreads_at(x)), best[1], LIKELIHOOD_DEPTH, False), 1e-10)

    def profile(x: np.ndarray) -> float:
        nonlocal best
        here = solved(x)
        value = here.value + _log_volume(here)
        best = (value, here.terms) if value > best[0] else best
        return value if np.isfinite(value) else -np.inf

    x, root = newton.maximise(lambda points: np.array([profile(x) for x in points]), start.spreads[free], 1e-3)
    for index in np.flatnonzero(np.abs(x) < 0.01):
        zeroed = np.where(np.arange(len(x)) == index, 0, x)
        x = zeroed if profile(zeroed) > profile(x) - 1e-6 else x
    here = _with_volume(solved(x))
    if not with_errors:
        return spreads_at(x), here.terms
    shifts = np.array([solved(x + step / 4).terms - solved(x - step / 4).terms for step in root.T]) * 2
    return spreads_at(x), _with_sampling_errors(here, shifts)
