"""Normal rows, reduced to an estimate of each level's one effect and to residuals that no effect can change.

Rows are weighted to equal variance. Projecting a level's rows on its own column gives its least-squares estimate, and
a row of the design matrix for that estimate. What is orthogonal to the column is independent of the estimate, and
depends only on the coefficients and sigma.
"""

from functools import cached_property

import numpy as np

from hiermodels.data.regression import Regression
from hiermodels.engines.tabulated.estimates import NO_DATA, NormalEstimates
from hiermodels.engines.tabulated.marginals import NOISE, STANDARDISED
from hiermodels.parameters import Points


class WithinLevels:
    """For the columns ``regression.columns @ to_user``. If sigma is unknown, the errors are those at ``sigma_unit``.

    Attributes:
        estimates, design_matrix: Each level's estimate of its effect plus ``design_matrix`` times the coefficients.
        rows: The weighted columns, and then the weighted outcome.
        residuals: The same, less their projections on each level's own column.
        height: The most rows that a level's residuals need, once they are reduced to a triangle.
    """

    def __init__(self, regression: Regression, to_user: np.ndarray, sigma_unit: float) -> None:
        self.sigma_unit, self._codes = sigma_unit, regression.largest.codes
        self._counts = np.bincount(self._codes, minlength=len(regression.largest.labels))
        weights = np.full(len(self._codes), 1 / sigma_unit) if regression.size is None else regression.size**-0.5
        outcome = regression.outcome - (0 if regression.offset is None else regression.offset)
        self.rows = np.column_stack([regression.columns @ to_user, outcome]) * weights[:, None]

        own = regression.largest.columns[:, 0] * weights
        # A slope's column can be zero throughout a level, which then has no estimate.
        se = np.maximum(self._by_level(own**2), NO_DATA**-2) ** -0.5
        fits = np.column_stack([self._by_level(own * column) for column in self.rows.T]) * se[:, None] ** 2
        self.estimates, self.design_matrix = NormalEstimates(fits[:, -1], se), fits[:, :-1]
        self.residuals = self.rows - own[:, None] * fits[self._codes]
        self.height = min(self.rows.shape[1], int(self._counts.max()))
        self._constants = self._by_level(np.log(weights / np.sqrt(2 * np.pi))) - self.estimates.ceiling

    def _by_level(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._codes, values, len(self._counts))

    @cached_property
    def triangle(self) -> np.ndarray:
        """The R of the residuals' QR factorisation, which has the same cross-products in a few rows."""
        return np.linalg.qr(self.residuals, mode="r")

    @cached_property
    def _level_triangles(self) -> np.ndarray:
        """The same for each level, padded with rows of zeros."""
        counts, width, order = self._counts, self.residuals.shape[1], np.argsort(self._codes, kind="stable")
        triangles, ends = np.zeros((len(counts), self.height, width)), np.cumsum(counts)
        for size in np.unique(counts):
            alike = np.flatnonzero(counts == size)
            rows = order[ends[alike, None] - size + np.arange(size)]
            triangles[alike, : min(size, width)] = np.linalg.qr(self.residuals[rows], mode="r")
        return triangles

    def log_likelihood(self, points: Points) -> np.ndarray:
        """What all the rows' log probability has beyond the estimates' marginals."""
        return self._constants.sum() + _log_kernel(points, self.triangle[None], len(self._codes))[:, 0]

    def level_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        """The same for each of these levels, with shape (points, levels)."""
        return self._constants[levels] + _log_kernel(points, self._level_triangles[levels], self._counts[levels])


def _log_kernel(points: Points, triangles: np.ndarray, rows: np.ndarray | int) -> np.ndarray:
    """The normal log density, without its constant, of each set of ``rows`` rows that a triangle stands for."""
    coefficients = points[STANDARDISED]
    noise = points[NOISE][:, None] if NOISE in points else 1.0
    squares = np.zeros((len(coefficients), len(triangles)))
    for row in triangles.transpose(1, 2, 0):
        squares += (row[-1] - coefficients @ row[:-1]) ** 2
    return -rows * np.log(noise) - squares / (2 * noise**2)
