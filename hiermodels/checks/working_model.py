"""A fit as a weighted linear mixed model, in which score tests are least squares.

The spreads are held at their posterior medians. An outcome that is not normal is replaced by its working response, the
linear predictor plus the score over the information, with each of those averaged over the posterior. The scores of
added terms are then exact, and their variances are approximate. Each effect's prior is one more row, as in lme4 (Bates
and others, 2015), so vectors here have a part for the rows and then one for the effects.
"""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import cg

from hiermodels.maths import arrays
from hiermodels.maths.matrices import block_diagonal, level_columns
from hiermodels.parameters import Points, median_point, take

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

DRAWN_VALUES, FEWEST_DRAWS, MOST_DRAWS = 4_000_000, 20, 400
# A misfit whose sd is below this share of a row's own, or of one unit on a link's scale, does no harm.
HARMLESS = 0.03
ALIASED = 1e-9
REPLICATES, CENSORING_BINS = 50, 8
# Of a working residual, where the information is estimated.
LARGEST_SQUARE = 9.0
# A cluster-robust variance is noisy, so it counts only once it passes the model's by this factor.
ROBUST_MARGIN = 1.3


def drawn_predictors(solution: "Solution") -> tuple[Points, np.ndarray]:
    """``Conditional.predictors`` of every row, at evenly spaced drawn points."""

    def draw() -> tuple[Points, np.ndarray]:
        points, rows = solution.drawn(), solution.layout.rows
        available = len(next(iter(points.values())))
        count = int(np.clip(DRAWN_VALUES / len(rows), FEWEST_DRAWS, MOST_DRAWS))
        some = take(points, np.linspace(0, available - 1, min(count, available)).astype(int))
        with np.errstate(all="ignore"):
            return solution.conditional.predictors(some, rows, np.random.default_rng(0))

    # Those of many rows are too large to keep.
    return draw() if solution.layout.row_count * FEWEST_DRAWS > DRAWN_VALUES else solution.cached("predictors", draw)


def _information_of_replicates(solution: "Solution", points: Points, predictors: np.ndarray) -> np.ndarray:
    """For each of these draws and each row, with no censoring."""
    size, likelihood, rng = solution.layout.size, solution.hierarchy.likelihood, np.random.default_rng(0)
    found = []
    for draw, eta in enumerate(predictors):
        point, mean = take(points, slice(draw, draw + 1)), likelihood.link.inverse(eta[None])
        with np.errstate(all="ignore"):
            found.append(likelihood.score(point, likelihood.simulate(point, mean, size, rng)[0], mean, size)[1][0])
    return np.nan_to_num(found, posinf=0, neginf=0)


def _expected_information(solution: "Solution", points: Points, predictors: np.ndarray) -> np.ndarray:
    """The observed information will not do: it goes with the row's own score, which sets off false alarms."""
    layout, likelihood = solution.layout, solution.hierarchy.likelihood
    some = np.linspace(0, len(predictors) - 1, min(len(predictors), REPLICATES)).astype(int)
    points, predictors = take(points, some), predictors[some]
    whole = _information_of_replicates(solution, points, predictors).mean(axis=0)
    if layout.censored is None:
        return whole
    # When a measured row would have been censored is unknown, so rows with like predictors share what it costs.
    mean = likelihood.link.inverse(predictors)
    shares = likelihood.score(points, layout.outcome, mean, layout.size, layout.censored)[1] / np.maximum(whole, 1e-300)
    bins = np.searchsorted(np.quantile(predictors, np.arange(1, CENSORING_BINS) / CENSORING_BINS), predictors)
    by_bin = np.bincount(bins.ravel(), shares.ravel()) / np.maximum(np.bincount(bins.ravel()), 1)
    return whole * by_bin[bins].mean(axis=0)


def mean_scores(solution: "Solution") -> np.ndarray:
    """Each row's linear predictor, its score for that, and its information, each averaged over the posterior."""
    layout, likelihood = solution.layout, solution.hierarchy.likelihood
    points, predictors = drawn_predictors(solution)
    predictors, sums = (
        np.clip(predictors, -40, 40) if likelihood.discrete else predictors,
        np.zeros((2, layout.row_count)),
    )
    for part in arrays.chunks(len(predictors), layout.row_count):
        at = take(points, part), layout.outcome, likelihood.link.inverse(predictors[part]), layout.size, layout.censored
        sums += np.sum(likelihood.score(*at), axis=1)
    scores, information = sums / len(predictors)
    if not likelihood.has_usual_score:
        information = np.maximum(_expected_information(solution, points, predictors), scores**2 / LARGEST_SQUARE)
    return np.array([predictors.mean(axis=0), scores, information])


def _working_rows(solution: "Solution") -> tuple[np.ndarray, np.ndarray]:
    """Each row's working response and weight."""
    if (outcome := solution.hierarchy.normal_outcome) is not None:
        sigma = median_point({name: x for name, x in solution.drawn().items() if name == "sigma"})
        return outcome, (sigma.get("sigma", 1.0) * solution.layout.size) ** -2
    predictors, scores, information = mean_scores(solution)
    return predictors + np.divide(scores, information, out=np.zeros(len(scores)), where=information > 0), information


def _whitener(solution: "Solution", weights: np.ndarray) -> sparse.csr_array:
    """The matrix that makes the rows independent, each with an sd of one."""
    residuals, occasions = solution.hierarchy.residuals, solution.layout.occasions
    if residuals is None or occasions is None:
        return sparse.diags_array(np.sqrt(weights), format="csr")
    point = median_point({name: solution.drawn()[name] for name in (*solution.parameters.sampled, "free")})
    return residuals.innovations(occasions).at(point).matrix()


def _typical(covariances: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Their median size and mean shape. Unlike the median of each entry, it does not depend on a column's origin."""
    sizes = np.tensordot(covariances, columns.T @ columns)
    shapes = covariances / np.where(sizes > 0, sizes, 1)[:, None, None]
    return np.median(sizes) * shapes.mean(axis=0)


def _covariances(solution: "Solution", response: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """By factor. Complete pooling is no spread, and no pooling a very wide one.

    What related levels share comes off the response, as if it were known. That can only make a test more cautious.
    """
    pooling, picks = solution.hierarchy.pooling, solution.layout.rows.main().picks
    if pooling.has_spread:
        shared, drawn = solution.hierarchy.independent_part(solution.drawn())
        return response - shared, {name: _typical(drawn[name], pick.weights) for name, pick in picks.items()}
    width = 0 if pooling.has_centre else 1e6 * response.var()
    return response, {name: np.diag(width / np.mean(pick.weights**2, axis=0)) for name, pick in picks.items()}


class WorkingEffects(NamedTuple):
    """One factor's weighted columns for its standardised effects, and the inverse of each level's own precision."""

    design: sparse.csr_array
    inverse: sparse.csr_array
    width: int


class Addition(NamedTuple):
    """The test of some added columns, and roughly the coefficients that they would get."""

    p_value: float
    coefficients: np.ndarray


class WorkingModel:
    """``residuals`` are what the coefficients and the effects leave of the working response."""

    def __init__(self, solution: "Solution") -> None:
        self.layout, self.rows = solution.layout, solution.layout.rows.main()
        self.is_discrete = solution.hierarchy.likelihood.discrete
        self.is_normal = solution.hierarchy.normal_outcome is not None
        self.has_sigma = self.is_normal and not (solution.hierarchy.has_known_errors)
        response, self.weights = _working_rows(solution)
        self.whitener, self.count = _whitener(solution, self.weights), len(response)
        response, covariances = _covariances(solution, response)
        self.effects = {name: self._effects(name, own) for name, own in covariances.items()}
        self.largest = self.layout.effect().factor
        self._design = sparse.hstack([own.design for own in self.effects.values()], "csr")
        self.basis, self.triangle = np.linalg.qr(self._beyond_effects(self.whitener @ self.rows.coefficients))
        response = response - (0 if self.rows.offset is None else self.rows.offset)
        self.residuals = self.left_of(self.whitener @ response[:, None])[:, 0]
        self.freedom = np.count_nonzero(self.weights) - len(self.triangle)
        if not solution.hierarchy.pooling.has_centre:
            self.freedom -= self._design.shape[1] - len(self.triangle)

    def _effects(self, factor: str, covariance: np.ndarray) -> WorkingEffects:
        (codes, columns), levels = self.rows.picks[factor], len(self.layout.levels(factor).labels)
        # As a correlation matrix, since a slope's variance may be tiny beside an intercept's.
        sds = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
        variances, axes = np.linalg.eigh(covariance / np.outer(sds, sds))
        scaled = columns @ (sds[:, None] * axes * np.sqrt(np.maximum(variances, 0)))
        design, products = self.by_level(codes, scaled, levels)
        return WorkingEffects(design, block_diagonal(np.linalg.inv(products + np.eye(len(sds)))), len(sds))

    def by_level(self, codes: np.ndarray, columns: np.ndarray, levels: int) -> tuple[sparse.csr_array, np.ndarray]:
        """The columns spread out so that each level has its own and then whitened, and each level's products."""
        width = columns.shape[1]
        design = self.whitener @ level_columns(codes, columns, 0, levels * width)
        products, starts = design.T @ design, width * np.arange(levels)[:, None, None]
        rows, places = np.broadcast_arrays(starts + np.arange(width)[:, None], starts + np.arange(width))
        return design, products[rows.ravel(), places.ravel()].reshape(rows.shape)

    @cached_property
    def _system(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        precision = (self._design.T @ self._design).tocsr() + sparse.eye_array(self._design.shape[1])
        return precision, sparse.block_diag([own.inverse for own in self.effects.values()], "csr")

    def _beyond_effects(self, weighted: np.ndarray) -> np.ndarray:
        effects = self._design.T @ weighted
        if len(self.effects) == 1 and not self.layout.occasions:
            effects = self.effects[self.largest].inverse @ effects
        else:
            precision, guess = self._system
            for column in effects.T:
                column[:] = cg(precision, column.copy(), M=guess, rtol=1e-8, maxiter=2000)[0]
        return np.vstack([weighted - self._design @ effects, -effects])

    def left_of(self, columns: np.ndarray) -> np.ndarray:
        """What the effects and the coefficients leave of these whitened columns."""
        left = self._beyond_effects(columns)
        return left - self.basis @ (self.basis.T @ left)

    @cached_property
    def _clusters(self) -> np.ndarray:
        """A level of the largest factor has its rows and its effects. Each other effect stands alone."""
        codes, labels = self.layout.levels(self.largest)
        parts, start = [codes], len(labels)
        for name, own in self.effects.items():
            count = own.design.shape[1]
            parts.append(np.arange(count) // own.width if name == self.largest else start + np.arange(count))
            start += count
        return np.concatenate(parts)

    def _is_harmless(self, added: np.ndarray) -> bool:
        """Whether an added term is too small to matter, once the coefficients have taken what they can of it."""
        weighted, columns = self.whitener @ added, self.whitener @ self.rows.coefficients
        products = columns.T @ columns
        sizes = np.sqrt(np.diag(products))
        taken = np.linalg.lstsq(products / np.outer(sizes, sizes), columns.T @ weighted / sizes)[0] / sizes
        squares = np.sum((weighted - columns @ taken) ** 2)
        return bool(squares < HARMLESS**2 * (self.weights.sum() if self.is_discrete else self.count))

    def allow_for(self, columns: np.ndarray) -> None:
        """Add a term that was found missing, so that later tests do not find it again in another form."""
        directions = self._directions(columns)[0]
        self.basis, self.freedom = np.hstack([self.basis, directions]), self.freedom - directions.shape[1]
        self.residuals = self.residuals - directions @ (directions.T @ self.residuals)

    def _directions(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An orthonormal basis of what is new in these columns, and the matrix that makes it from them."""
        sizes = np.sqrt(self.weights @ columns**2) + 1e-300
        directions, lengths, axes = np.linalg.svd(self.left_of(self.whitener @ (columns / sizes)), full_matrices=False)
        kept = lengths**2 > ALIASED / max(1, self.count / 1000)
        return directions[:, kept], axes[kept].T / lengths[kept] / sizes[:, None]

    def test_of_adding(self, columns: np.ndarray) -> Addition | None:
        """The score test, or None if the model already has these columns.

        Its variance is the cluster-robust one where that is clearly larger than the model's, so that another misfit,
        such as an omitted slope, does not set it off. A term that is too small to matter has a p-value of 1.
        """
        directions, to_columns = self._directions(columns)
        if not (count := directions.shape[1]) or self.freedom - count < 2:
            return None
        scores = directions.T @ self.residuals
        fitted, coefficients, statistic = directions @ scores, to_columns @ scores, scores @ scores
        if not statistic > 0 or (statistic > 4 and self._is_harmless(columns @ coefficients)):
            return Addition(1.0, coefficients)
        left = self.residuals - fitted
        scale = left @ left / (self.freedom - count) if self.is_normal else 1.0
        robust = np.sum(np.bincount(self._clusters, fitted * left) ** 2) / statistic
        statistic /= max(scale, robust / ROBUST_MARGIN, 1e-300)
        if not self.is_normal:
            return Addition(float(special.chdtrc(count, statistic)), coefficients)
        return Addition(float(special.fdtrc(count, self.freedom - count, statistic / count)), coefficients)
