"""The cross-products of a regression with normal outcomes, after which its rows are not needed again.

Everything is in standard units. The outcome is its residual from least squares, over ``unit``. The coefficients'
columns are orthogonal, each factor's columns are in its population's basis, and each row is divided by its known sd.

The rows of each level of the largest factor are rotated so that its own columns become a small triangle R. The level
then amounts to a few *summary rows*, R b + T x = noise, and a remainder that does not involve its effects b. Here x
holds the *shared* unknowns: the other factors' effects, the coefficients, and a last entry of −1 for the outcome.
Keeping the two parts separate avoids the subtraction that loses digits when groups differ far more than rows do.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from hiermodels.data.regression import INTERCEPT, Factor, Regression
from hiermodels.maths import arrays
from hiermodels.priors import Normal, Prior


class FactorEffects(NamedTuple):
    """A factor's effects: ``size`` for each level, level by level from position ``start`` of the shared unknowns."""

    name: str
    size: int
    levels: int
    start: int
    codes: np.ndarray

    @property
    def total(self) -> int:
        return self.size * self.levels

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.total)


def level_columns(levels: np.ndarray, weights: np.ndarray, start: int, width: int) -> sparse.csr_array:
    """A sparse matrix with each row's weights in the columns of its level."""
    rows, size = weights.shape
    columns = start + levels[:, None] * size + np.arange(size)
    return sparse.csr_array((weights.flatten(), columns.ravel(), size * np.arange(rows + 1)), shape=(rows, width))


class CrossProducts:
    """The standardised model.

    Attributes:
        unit, origin, basis: The coefficients are origin + unit · basis · γ, with γ the standard ones.
        prior: The coefficients' prior as rows: prior · (γ, −1) is standard normal.
        largest, others: The factors, by falling count of levels.
        triangles, pattern: The distinct R, with shape (effects, effects, patterns), and each level's position there.
        summaries: T, with a row for each effect of each level of the largest factor.
        columns, effect_columns: The standard rows of (coefficients, outcome), and of the other factors.
        own_axes: Orthonormal columns that span the largest factor's.
    """

    def __init__(self, regression: Regression, bases: Mapping[str, np.ndarray], priors: Mapping[str, Prior]) -> None:
        self.regression, self.bases = regression, bases
        self._standardise(priors)
        largest, *others = sorted(regression.factors, key=lambda factor: -len(factor.labels))
        self.largest, self.others, self.effect_count = _term(largest, 0), [], 0
        for factor in others:
            self.others.append(_term(factor, self.effect_count))
            self.effect_count += self.others[-1].total
        self.width = self.effect_count + self.columns.shape[1]
        self.coefficients = slice(self.effect_count, self.width - 1)

        self.effect_columns = sparse.csr_array((len(self.columns), self.effect_count))
        for factor, term in zip(others, self.others, strict=True):
            self.effect_columns += level_columns(factor.codes, self._scaled(factor), term.start, self.effect_count)
        axes, triangles = _orthogonalise(self._scaled(largest), largest.codes, self.largest.levels)
        self.own_axes = level_columns(largest.codes, axes, 0, self.largest.total)
        first, self.pattern = arrays.distinct_rows([_rounded(triangles).transpose(2, 0, 1)])
        self.triangles, self.pattern_counts = triangles[:, :, first], np.bincount(self.pattern).astype(float)

        self._effect_summaries = sparse.csr_array(self.own_axes.T @ self.effect_columns)
        summaries = self.own_axes.T @ self.columns
        self.summaries = sparse.hstack([self._effect_summaries, sparse.csr_array(summaries)], format="csr")
        remainder = self.own_axes @ -summaries
        remainder += self.columns
        self.remainder = np.vstack([self.effect_columns.T @ remainder, remainder.T @ remainder])
        self.effect_products = sparse.csr_array(self.effect_columns.T @ self.effect_columns)

    def _standardise(self, priors: Mapping[str, Prior]) -> None:
        regression, count = self.regression, len(self.regression.coefficients)
        outcome = regression.outcome - (0.0 if regression.offset is None else regression.offset)
        table = np.column_stack([regression.columns, outcome])
        # Each row of ``restore`` gives one of the user's coefficients from (centred coefficients, −1).
        restore = np.eye(count, count + 1)
        if INTERCEPT in regression.coefficients:
            restore[0, 1:] = -table[:, 1:].mean(axis=0)
            table[:, 1:] += restore[0, 1:]
        noise = np.full(len(table), table[:, -1].std() or 1) if regression.size is None else np.sqrt(regression.size)
        table /= noise[:, None]
        normal = [
            (i, prior) for i, name in enumerate(regression.coefficients) if isinstance(prior := priors[name], Normal)
        ]
        prior_rows = np.zeros((len(normal), count + 1))
        for row, (i, prior) in zip(prior_rows, normal, strict=True):
            row[:] = restore[i] / prior.sigma
            row[-1] += prior.mu / prior.sigma
        self.prior_log_sds = float(sum(np.log(prior.sigma) for _, prior in normal))

        # The priors take part, so that a very tight one does not swamp the digits of the other coefficients.
        blocks = [np.linalg.qr(table[rows], mode="r") for rows in arrays.chunks(len(table), min(count + 1, 64))]
        triangle = np.linalg.qr(np.vstack([prior_rows, *blocks]), mode="r")[:count]
        inverse = linalg.solve_triangular(triangle[:, :count], np.eye(count))
        fit = np.append(inverse @ triangle[:, -1], -1)
        self.unit = float(np.sqrt(np.mean((table @ fit * noise) ** 2) + np.mean(_known(regression))) or 1)
        self.row_scale = np.ones(len(table)) if regression.size is None else self.unit / noise
        change = np.column_stack([np.vstack([inverse * np.sqrt(len(table)), np.zeros(count)]), -fit])
        if regression.size is None:
            change[:, :-1] *= self.unit / noise[0]
            table *= noise[0] / self.unit
        self.columns, self.prior = table @ change, prior_rows @ change
        self.origin, self.basis = restore @ fit, restore @ change[:, :-1] / self.unit

    def _scaled(self, factor: Factor) -> np.ndarray:
        return factor.columns @ self.bases[factor.name] * self.row_scale[:, None]

    @cached_property
    def ranks(self) -> np.ndarray:
        """How many of its own effects the rows of each pattern can tell apart."""
        return (np.diagonal(self.triangles) > 0).sum(axis=1)

    def effect_remainder(self, kept: np.ndarray) -> sparse.coo_array:
        """The remainder's cross-products among some of the other factors' effects."""
        total, summaries = self.effect_products[kept][:, kept], self._effect_summaries[:, kept]
        found, sizes = sparse.coo_array(total - summaries.T @ summaries), np.sqrt(total.diagonal())
        found.data[np.abs(found.data) < 1e-13 * sizes[found.row] * sizes[found.col]] = 0
        found.eliminate_zeros()
        return found

    def remainder_times(self, x: np.ndarray) -> np.ndarray:
        """The remainder's cross-products times a vector of shared unknowns, without forming them."""
        effects, rest = x[: self.effect_count], x[self.effect_count :]
        among = self.effect_products @ effects - self._effect_summaries.T @ (self._effect_summaries @ effects)
        return np.concatenate([among + self.remainder[: self.effect_count] @ rest, x @ self.remainder])

    def user_coefficients(self, standard: np.ndarray) -> np.ndarray:
        return self.origin + self.unit * standard @ self.basis.T

    def standard_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.basis, (coefficients - self.origin).T / self.unit).T


def _known(regression: Regression) -> np.ndarray:
    return np.zeros(1) if regression.size is None else regression.size


def _term(factor: Factor, start: int) -> FactorEffects:
    return FactorEffects(factor.name, len(factor.effects), len(factor.labels), start, factor.codes)


def _orthogonalise(columns: np.ndarray, codes: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Gram–Schmidt within every level at once. A column that adds nothing in a level gets a row of zeros in R."""
    size = columns.shape[1]
    axes, triangles = np.zeros((size, len(codes))), np.zeros((size, size, levels))
    for j, column in enumerate(columns.T):
        negligible = 1e-13 * np.sqrt(np.bincount(codes, column**2, levels))
        for i in [*range(j), *range(j)]:  # The second pass removes the first one's rounding.
            along = np.bincount(codes, axes[i] * column, levels)
            triangles[i, j] += along
            column = column - axes[i] * along[codes]
        triangles[j, j] = np.sqrt(np.bincount(codes, column**2, levels))
        triangles[:, j] *= np.abs(triangles[:, j]) > negligible
        axes[j] = column / np.where(triangles[j, j] > 0, triangles[j, j], np.inf)[codes]
    return axes.T, triangles


def _rounded(values: np.ndarray) -> np.ndarray:
    """Without the last few bits, in which sums of the same numbers in another order differ."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(fraction * 2.0**44), exponent) + 0.0
