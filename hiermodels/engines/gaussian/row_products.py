"""Cross-products from the rows of a regression.

The outcome is its residual from least squares, over ``unit``. The coefficients' columns are orthogonal, each factor's
columns are in its population's basis, and each row is divided by its known sd, or by its multiple of sigma.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import pi

import numpy as np
from scipy import linalg, sparse

from hiermodels.data.regression import INTERCEPT, Factor, Regression
from hiermodels.engines.gaussian.products import CrossProducts, FactorEffects, LevelProducts
from hiermodels.maths import arrays
from hiermodels.maths.matrices import level_columns
from hiermodels.priors import Flat, Normal, Prior


class RowProducts(CrossProducts):
    """It keeps the standard rows, for the products of single levels.

    Attributes:
        columns, effect_columns: The standard rows of (coefficients, outcome), and of the other factors.
        own_axes: Orthonormal columns that span the largest factor's.
    """

    def __init__(self, regression: Regression, bases: Mapping[str, np.ndarray], priors: Mapping[str, Prior]) -> None:
        self.regression, self.bases, self.has_sigma = regression, bases, regression.known_variances is None
        self._standardise(priors)
        largest, *others = self._by_size(regression.factors)
        self.largest, self.others, self.effect_count = _effects_of(largest, 0), [], 0
        for factor in others:
            self.others.append(_effects_of(factor, self.effect_count))
            self.effect_count += self.others[-1].total
        levels = self.largest.levels
        self.row_counts = np.bincount(largest.codes, minlength=levels)
        self.log_constants = np.bincount(largest.codes, np.log(self.row_scale / (self.unit * np.sqrt(2 * pi))), levels)

        self.effect_columns = sparse.csr_array((len(self.columns), self.effect_count))
        for factor, term in zip(others, self.others, strict=True):
            self.effect_columns += level_columns(factor.codes, self._scaled(factor), term.start, self.effect_count)
        axes, triangles = _orthogonalise(self._scaled(largest), largest.codes, levels)
        self.own_axes = level_columns(largest.codes, axes, 0, self.largest.total)
        self._find_patterns(triangles, _rounded(triangles).transpose(2, 0, 1))

        self.effect_summaries = sparse.csr_array(self.own_axes.T @ self.effect_columns)
        summaries = self.own_axes.T @ self.columns
        self.column_summaries = summaries.reshape(levels, self.largest.size, -1).transpose(1, 2, 0).copy()
        remainder = self.own_axes @ -summaries
        remainder += self.columns
        self.remainder = np.vstack([self.effect_columns.T @ remainder, remainder.T @ remainder])
        self.effect_products = sparse.csr_array(self.effect_columns.T @ self.effect_columns)

    def _by_size(self, factors: Sequence[Factor]) -> list[Factor]:
        return sorted(factors, key=lambda factor: -len(factor.labels))

    def _is_mixed(self, columns: np.ndarray) -> np.ndarray:
        """Which coefficients' columns are centred and made orthogonal. Any others are only scaled."""
        return np.ones(columns.shape[1], bool)

    def _standardise(self, priors: Mapping[str, Prior]) -> None:
        regression, count = self.regression, len(self.regression.coefficients)
        outcome = regression.outcome - (0.0 if regression.offset is None else regression.offset)
        table = np.column_stack([regression.columns, outcome])
        # Each row of ``restore`` gives one of the user's coefficients from (centred coefficients, −1).
        restore, mixed = np.eye(count, count + 1), self._is_mixed(regression.columns)
        if INTERCEPT in regression.coefficients:
            restore[0, 1:] = -table[:, 1:].mean(axis=0) * np.append(mixed[1:], True)
            table[:, 1:] += restore[0, 1:]
        sds = np.ones(len(table)) if regression.size is None else np.sqrt(regression.size)
        rough_sigma = (table[:, -1].std() or 1) / regression.typical_sd
        noise = rough_sigma * sds if self.has_sigma else sds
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
        if not mixed.all():
            inverse = np.diag(1 / np.linalg.norm(triangle[:, :count], axis=0))
            own = np.linalg.qr(triangle[:, :count][:, mixed], mode="r")
            inverse[np.ix_(mixed, mixed)] = linalg.solve_triangular(own, np.eye(len(own)))
        residuals = table @ fit * (rough_sigma if self.has_sigma else sds)
        self.unit = float(np.sqrt(np.mean(residuals**2) + (0 if self.has_sigma else np.mean(sds**2))) or 1)
        self.row_scale = (1 if self.has_sigma else self.unit) / sds
        change = np.column_stack([np.vstack([inverse * np.sqrt(len(table)), np.zeros(count)]), -fit])
        if self.has_sigma:
            change[:, :-1] *= self.unit / rough_sigma
            table *= rough_sigma / self.unit
        self.columns, self.prior = table @ change, prior_rows @ change
        self.origin, self.basis = restore @ fit, restore @ change[:, :-1] / self.unit

    def _scaled(self, factor: Factor) -> np.ndarray:
        return factor.columns @ self.bases[factor.name] * self.row_scale[:, None]

    @property
    def _flat_priors(self) -> dict[str, Prior]:
        return dict.fromkeys(self.regression.coefficients, Flat())

    def without_priors(self) -> "RowProducts":
        return type(self)(self.regression, self.bases, self._flat_priors)

    # Single levels

    @cached_property
    def _members(self) -> sparse.csr_array:
        return arrays.summer(self.largest.codes)

    @cached_property
    def _touched(self) -> sparse.csr_array:
        """The other factors' effects that each level's rows involve."""
        return sparse.csr_array(self._members @ abs(self.effect_columns)).sorted_indices()

    def widths(self, levels: np.ndarray) -> np.ndarray:
        return np.diff(self._touched.indptr)[levels] + self.column_count

    def of_levels(self, levels: np.ndarray, slots: np.ndarray) -> LevelProducts:
        members = self._members[levels]
        effects, effect_rows = self._local_effects(levels, members, slots)
        unknowns = np.hstack([effects, np.tile(np.arange(self.effect_count, self.width), (len(levels), 1))])
        size, width, counts = self.largest.size, unknowns.shape[1], self.row_counts[levels]
        summaries, remainder = np.empty((len(levels), size, width)), np.empty((len(levels), width, width))
        own_axes = self.own_axes.data.reshape(-1, size)
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            positions = members.indptr[alike, None] + np.arange(count)
            rows = members.indices[positions]
            table = effect_rows[positions.ravel()].toarray().reshape(*rows.shape, effects.shape[1])
            table = np.concatenate([table, self.columns[rows]], axis=2)
            summaries[alike] = own_axes[rows].mT @ table
            table -= own_axes[rows] @ summaries[alike]
            remainder[alike] = table.mT @ table
        return LevelProducts(unknowns if self.others else unknowns[:1], summaries.transpose(1, 2, 0), remainder)

    def _local_effects(
        self, levels: np.ndarray, members: sparse.csr_array, slots: np.ndarray
    ) -> tuple[np.ndarray, sparse.csr_array]:
        """The other factors' effects that each level touches, in order of slot, and its rows on those columns."""
        touched = self._touched[levels]
        counts = np.diff(touched.indptr)
        real = np.arange(counts.max()) < counts[:, None]
        effects = np.full(real.shape, self.width - 1)
        effects[real] = touched.indices
        order = np.argsort(np.where(real, slots[effects], -2), axis=1, kind="stable")

        entries = sparse.coo_array(self.effect_columns[members.indices])
        entries.eliminate_zeros()
        owner = np.repeat(np.arange(len(levels)), self.row_counts[levels])[entries.row]
        keys = np.repeat(np.arange(len(levels)), counts) * self.width + touched.indices
        places = np.searchsorted(keys, owner * self.width + entries.col)
        local = np.argsort(order, axis=1)[owner, places - touched.indptr[owner]]
        rows = sparse.csr_array((entries.data, (entries.row, local)), (members.nnz, real.shape[1]))
        return np.take_along_axis(effects, order, axis=1), rows


def _effects_of(factor: Factor, start: int) -> FactorEffects:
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
