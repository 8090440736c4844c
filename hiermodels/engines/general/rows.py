"""The rows of a model of counts, merged where they are alike and sorted by the levels of the largest factor."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse, special

from hiermodels.data.regression import Regression
from hiermodels.errors import DataError
from hiermodels.maths import arrays

FAMILIES = ("binomial", "poisson", "negative_binomial")
# Up to here, rows of one trial each are quicker than one row with them all.
MOST_TRIALS_SPLIT = 3


@dataclass(frozen=True, eq=False)
class Rows:
    """Row i has the predictor offset[i] + (columns[i], effects[i]) · terms + own[i] · (the effects of its level).

    Attributes:
        size: The trials (binomial), the exposure (Poisson), or the number of rows merged (negative binomial).
        columns: Dense, for the coefficients, which are the last of the terms.
        places, effect_columns: Shape (rows, sampled effects of a row): their positions among the terms, and columns.
        own: The largest factor's columns.
        codes: The largest factor's levels, in increasing order.
        constants: For each level, the part of its log likelihood that depends on no parameter.
        counts: For the negative binomial, how often each level (row) has each of ``distinct_counts`` (column).
    """

    family: str
    events: np.ndarray
    size: np.ndarray
    offset: np.ndarray
    columns: np.ndarray
    places: np.ndarray
    effect_columns: np.ndarray
    own: np.ndarray
    codes: np.ndarray
    constants: np.ndarray
    counts: sparse.csr_array
    distinct_counts: np.ndarray

    def __len__(self) -> int:
        return len(self.events)

    @property
    def levels(self) -> int:
        return len(self.constants)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.searchsorted(self.codes, np.arange(self.levels + 1))

    @cached_property
    def _membership(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(self)), np.arange(len(self)), self.starts), (self.levels, len(self)))

    def level_sums(self, values: np.ndarray) -> np.ndarray:
        """Over each level's rows, which run along the first axis."""
        flat = values.reshape(len(self), np.prod(values.shape[1:], dtype=int))
        return (self._membership @ flat).reshape(self.levels, *values.shape[1:])

    @cached_property
    def reach(self) -> np.ndarray:
        """For each level, a matrix R such that effects b move no row's predictor by more than √(b'Rb)."""
        products = self.level_sums(self.own[:, :, None] * self.own[:, None])
        ridge = 1e-9 * np.trace(products, axis1=1, axis2=2) + 1e-100
        inverse = np.linalg.inv(products + ridge[:, None, None] * np.eye(self.own.shape[1]))
        highest = np.zeros(self.levels)
        np.maximum.at(highest, self.codes, np.einsum("ia,iab,ib->i", self.own, inverse[self.codes], self.own))
        return products * highest[:, None, None]

    def positions(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of these levels, and for each one its level's position among them."""
        lengths = np.diff(self.starts)[levels]
        codes = np.repeat(np.arange(len(levels)), lengths)
        return np.arange(len(codes)) + (self.starts[levels] - np.cumsum(lengths) + lengths)[codes], codes

    def of_levels(self, levels: np.ndarray) -> Self:
        kept, codes = self.positions(levels)
        names = ("events", "size", "offset", "columns", "places", "effect_columns", "own")
        by_row = {name: getattr(self, name)[kept] for name in names}
        return replace(self, **by_row, codes=codes, constants=self.constants[levels], counts=self.counts[levels])

    def predictors(self, terms: np.ndarray) -> np.ndarray:
        """With shape (points, rows), and without the effects that are integrated out."""
        eta = terms[:, terms.shape[1] - self.columns.shape[1] :] @ self.columns.T
        eta += self.offset
        for places, column in zip(self.places.T, self.effect_columns.T, strict=True):
            eta += terms[:, places] * column
        return eta

    def shape_terms(self, shapes: np.ndarray) -> np.ndarray:
        """The negative binomial coefficients of each level, with shape (points, levels). Zero for other families."""
        counts = self.distinct_counts[:, None]
        return (self.counts @ (-special.betaln(counts, shapes) - np.log(counts))).T


def informative(regression: Regression, family: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows could have turned out otherwise, with every row's trials (or 1) and offset."""
    events = regression.outcome
    size = np.ones(len(events)) if regression.size is None else regression.size
    offset = np.zeros(len(events)) if regression.offset is None else regression.offset
    impossible = (offset == -np.inf) & (events > 0) | (offset == np.inf) & ((events < size) | (family != "binomial"))
    if impossible.any():
        raise DataError(f"Row {np.argmax(impossible) + 1} has an outcome that its exposure or risk makes impossible.")
    return (size > 0) & np.isfinite(offset), size, offset


def merge(
    regression: Regression,
    family: str,
    columns: np.ndarray,
    places: np.ndarray,
    effect_columns: np.ndarray,
    own: np.ndarray,
) -> Rows:
    """The arrays are those of ``Rows``, for every row of the regression."""
    used, size, offset = informative(regression, family)
    source, levels = np.flatnonzero(used), len(regression.largest.labels)
    events, size, offset = (x[source].astype(float) for x in (regression.outcome, size, offset))
    codes, constants = regression.largest.codes[source], np.zeros(len(source))
    if family == "binomial":
        constants = np.where(size > 1, -special.betaln(events + 1, size - events + 1) - np.log1p(size), 0)
    elif family == "poisson":
        constants, size, offset = events * offset - special.gammaln(events + 1), np.exp(offset), np.zeros(len(source))
    counted = (events > 0) & (family == "negative_binomial")
    distinct_counts, which = np.unique(events[counted], return_inverse=True)
    counts = sparse.csr_array((np.ones(len(which)), (codes[counted], which)), (levels, len(distinct_counts)))
    constants = np.bincount(codes, constants, levels)

    kept, merged = arrays.distinct_rows([codes, offset, *(x[source] for x in (columns, places, effect_columns, own))])
    events, size = np.bincount(merged, events), np.bincount(merged, size)
    if family == "binomial":
        pieces = np.where(size <= MOST_TRIALS_SPLIT, size, 1).astype(int)
        kept, events, size = (np.repeat(x, pieces) for x in (kept, events / pieces, size / pieces))
    order = np.lexsort((*own[source[kept]].T, (size != 1) & (family == "binomial"), codes[kept]))
    kept, events, size = kept[order], events[order], size[order]
    columns, places, effect_columns, own = (x[source[kept]] for x in (columns, places, effect_columns, own))
    by_row = (events, size, offset[kept], columns, places, effect_columns, own, codes[kept])
    return Rows(family, *by_row, constants, counts, distinct_counts)
