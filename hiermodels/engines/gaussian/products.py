"""The cross-products of a regression with normal outcomes, after which its rows are not needed again.

The rows of each level of the largest factor are rotated so that its own columns become a small triangle R. The level
then amounts to a few *summary rows*, R b + T x = noise, and a remainder that does not involve its effects b. Here x
holds the *shared* unknowns: the other factors' effects, the coefficients, and a last entry of −1 for the outcome.
Keeping the two parts separate avoids the subtraction that loses digits when groups differ far more than rows do.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from hiermodels.engines.gaussian.stacks import summary_precision
from hiermodels.maths import arrays


class Spreads(NamedTuple):
    """In standard units: each factor's Λ, with shape (effects, effects, 1, points), and the rows' precision 1/σ².

    Under ar1, ``correlation`` is that of rows one median gap apart.
    """

    choleskys: dict[str, np.ndarray]
    weight: np.ndarray
    correlation: np.ndarray | float = 0.0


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


class LevelProducts(NamedTuple):
    """The cross-products of some levels of the largest factor, each on the shared unknowns that its rows touch.

    Attributes:
        unknowns: Those, with shape (levels or 1, width): padding, any sampled effects, and then the rest by slot. The
            outcome stands in as padding, with a column of zeros.
        summaries: T, with shape (effects, width, levels).
        remainder: With shape (levels, width, width), or (levels, 1, 1) if only the outcome has any.
    """

    unknowns: np.ndarray
    summaries: np.ndarray
    remainder: np.ndarray


class CrossProducts(ABC):
    """A model in standard units. A subclass's constructor sets the attributes.

    Attributes:
        unit, origin, basis: The coefficients are origin + unit · basis · γ, with γ the standard ones.
        bases: By factor, its effects are unit · basis times the standard ones.
        prior, prior_log_sds: The coefficients' prior as rows, so that prior · (γ, −1) is standard normal; and the sum
            of the logs of its sds.
        has_sigma: Whether sigma is unknown. Otherwise the standard rows have an sd of one.
        largest, others: The factors, by falling count of levels.
        row_counts, log_constants: For each level of the largest, its rows and the constant in their log density.
        triangles, pattern: The distinct R, with shape (effects, effects, patterns), and each level's position there.
        column_summaries: T on the *columns*, which are the coefficients and the outcome: (effects, columns, levels).
        remainder: The remainder's cross-products of every shared unknown with the columns.
        effect_summaries, effect_products: With other factors, T on their effects, and those effects' cross-products.
    """

    unit: float
    origin: np.ndarray
    basis: np.ndarray
    bases: Mapping[str, np.ndarray]
    prior: np.ndarray
    prior_log_sds: float
    has_sigma: bool
    largest: FactorEffects
    others: list[FactorEffects]
    effect_count: int
    row_counts: np.ndarray
    log_constants: np.ndarray
    column_summaries: np.ndarray
    remainder: np.ndarray
    effect_summaries: sparse.csr_array
    effect_products: sparse.csr_array
    is_plain = True
    """Whether the largest factor is a true one, and does not stand for correlated residuals."""

    def precisions(self, spreads: Spreads) -> tuple[np.ndarray, np.ndarray]:
        """For each pattern, that of the summary rows with the level's effects integrated out, and a log determinant."""
        return summary_precision(self.triangles, spreads.choleskys[self.largest.name], spreads.weight)

    def _find_patterns(self, triangles: np.ndarray, *keys: np.ndarray) -> None:
        """Levels with equal ``keys`` share one R."""
        first, self.pattern = arrays.distinct_rows(keys)
        self.triangles, self.pattern_counts = triangles.take(first, axis=2), np.bincount(self.pattern).astype(float)

    @abstractmethod
    def without_priors(self) -> "CrossProducts":
        """The same data, with flat priors on the coefficients."""

    @abstractmethod
    def widths(self, levels: np.ndarray) -> np.ndarray:
        """How many shared unknowns the rows of each level touch."""

    @abstractmethod
    def of_levels(self, levels: np.ndarray, slots: np.ndarray) -> LevelProducts:
        """``slots`` gives the order in which the shared unknowns are eliminated, with −1 for those that are sampled."""

    @property
    def column_count(self) -> int:
        return len(self.basis) + 1

    @property
    def width(self) -> int:
        """The count of shared unknowns."""
        return self.effect_count + self.column_count

    @property
    def coefficients(self) -> slice:
        return slice(self.effect_count, self.width - 1)

    @cached_property
    def row_count(self) -> int:
        return int(self.row_counts.sum())

    @property
    def stacked_column_summaries(self) -> np.ndarray:
        return self.column_summaries.transpose(2, 0, 1).reshape(-1, self.column_count)

    @cached_property
    def summaries(self) -> sparse.csr_array:
        """All of T, with a row for each effect of each level of the largest factor."""
        return sparse.hstack([self.effect_summaries, sparse.csr_array(self.stacked_column_summaries)], format="csr")

    def triangles_of(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
        """The R that these levels need, and an index that takes a stack over those to the levels, or broadcasts."""
        if len(self.pattern_counts) == 1:
            return self.triangles, slice(None)
        if 2 * len(self.pattern_counts) < len(levels):
            return self.triangles, self.pattern[levels]
        return self.triangles.take(self.pattern[levels], axis=2), slice(None)

    @cached_property
    def ranks(self) -> np.ndarray:
        """How many of its own effects the rows of each pattern can tell apart."""
        return (np.diagonal(self.triangles) > 0).sum(axis=1)

    def effect_remainder(self, kept: np.ndarray) -> sparse.coo_array:
        """The remainder's cross-products among some of the other factors' effects."""
        total, summaries = self.effect_products[kept][:, kept], self.effect_summaries[:, kept]
        found, sizes = sparse.coo_array(total - summaries.T @ summaries), np.sqrt(total.diagonal())
        found.data[np.abs(found.data) < 1e-13 * sizes[found.row] * sizes[found.col]] = 0
        found.eliminate_zeros()
        return found

    def remainder_times(self, x: np.ndarray) -> np.ndarray:
        """The remainder's cross-products times a vector of shared unknowns, without forming them."""
        effects, rest = x[: self.effect_count], x[self.effect_count :]
        among = self.effect_products @ effects - self.effect_summaries.T @ (self.effect_summaries @ effects)
        return np.concatenate([among + self.remainder[: self.effect_count] @ rest, x @ self.remainder])

    def user_coefficients(self, standard: np.ndarray) -> np.ndarray:
        return self.origin + self.unit * standard @ self.basis.T

    def standard_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self.basis, (coefficients - self.origin).T / self.unit).T
