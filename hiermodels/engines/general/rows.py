"""A model's rows, merged where they are alike and sorted by the levels of the largest factor."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from hiermodels.data.regression import Regression
from hiermodels.errors import DataError
from hiermodels.families.base import Family
from hiermodels.graphs import fingerprint
from hiermodels.maths import arrays


@cache
def _compiled(family: type[Family]) -> Callable[..., Any]:
    """A loop that overwrites predictors, with shape (nodes, points, rows), by their log densities."""
    import numba

    from hiermodels.maths import vectorised

    log_density, last = family.density(), len(family.further) - 1
    vectorised.register_formulas()
    # Numba's cache tells functions apart by what they enclose, so this keeps it from running code that was edited.
    source = int(fingerprint.SOURCE[:12], 16)

    def log_densities(outcome: Any, size: Any, repeats: Any, eta: Any, further: Any, own: Any) -> int:
        for node in range(eta.shape[0]):
            for point in range(eta.shape[1]):
                x, parameters = eta[node, point], (own[point, 0], own[point, -1])
                a, b = (further[point, 0], further[point, last]) if last >= 0 else (size, size)
                for i in range(len(x)):
                    x[i] = repeats[i] * log_density(outcome[i], size[i], x[i], parameters, (a[i], b[i]))
        return source

    # A file for each family, since two processes that add to one file at once can swap their code.
    log_densities.__qualname__ = f"{family.__name__}_of_rows"
    compiled = numba.njit(log_densities, nogil=True, error_model="numpy")
    # Numba refuses to cache where neither the package's folder nor a home can be written to.
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


@dataclass(frozen=True, eq=False)
class LevelRows:
    """Rows and levels run along the last axis of every array.

    Attributes:
        size: Each row's trials or exposure, or whatever else ``Family.coded`` puts there.
        repeats: How many of the user's rows each one stands for, if they were not summed.
        columns: The largest factor's, in its population's basis, with shape (effects, rows).
        counts: The number of rows in each level.
        reach: For each level, a matrix R such that effects b move no row's predictor by more than √(b'Rb).
    """

    family: Family
    outcome: np.ndarray
    size: np.ndarray
    repeats: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    reach: np.ndarray

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def levels(self) -> int:
        return len(self.counts)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def codes(self) -> np.ndarray:
        return self.by_row(np.arange(self.levels))

    def by_row(self, by_level: np.ndarray) -> np.ndarray:
        return np.repeat(by_level, self.counts, axis=-1)

    def sum(self, by_row: np.ndarray) -> np.ndarray:
        """Over each level's rows."""
        if self.counts.all():
            return np.add.reduceat(by_row, self.starts, axis=-1)
        sums, has_rows = np.zeros((*by_row.shape[:-1], self.levels)), self.counts > 0
        sums[..., has_rows] = np.add.reduceat(by_row, self.starts[has_rows], axis=-1)
        return sums

    def total(self, by_row: np.ndarray) -> np.ndarray:
        """The same, with each row counted as often as it is repeated."""
        return self.sum(by_row * self.repeats)

    def positions(self, levels: np.ndarray) -> np.ndarray:
        """Of these levels' rows."""
        counts = self.counts[levels]
        return np.arange(counts.sum()) + np.repeat(self.starts[levels] - np.cumsum(counts) + counts, counts)

    def of_levels(self, levels: np.ndarray) -> Self:
        kept = self.positions(levels)
        by_row = {name: getattr(self, name)[..., kept] for name in ("outcome", "size", "repeats", "columns")}
        return replace(self, **by_row, counts=self.counts[levels], reach=self.reach[..., levels])

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each level's likelihood vanishes as its first effect falls without end, and as it rises."""
        below, above = self.family.bounds(self.outcome, self.size)
        rising, falling = self.columns[0] > 0, self.columns[0] < 0
        return self.sum(1.0 * (rising & below | falling & above)) > 0, self.sum(
            1.0 * (rising & above | falling & below)
        ) > 0

    @property
    def is_bounded(self) -> np.ndarray:
        """On both sides. A level with no events is not."""
        return self.bounds[0] & self.bounds[1]

    def effect_matrix(self, effects: int) -> sparse.csr_array:
        """The derivative of each row's predictor with respect to each of the first effects of each level."""
        places = self.codes[:, None] + self.levels * np.arange(effects)
        entries = self.columns[:effects].T.ravel(), places.ravel(), effects * np.arange(len(self) + 1)
        return sparse.csr_array(entries, (len(self), effects * self.levels))

    def with_effects(self, eta: np.ndarray, effects: Any) -> np.ndarray:
        """The predictors ``eta`` (points, rows) with each of ``effects`` (nodes, points, levels) added."""
        eta = eta if len(effects) else eta[None].copy()
        for column, effect in zip(self.columns, effects, strict=False):
            shift = self.by_row(effect)
            shift *= column
            shift += eta
            eta = shift
        return eta

    def log_densities(self, eta: np.ndarray, further: np.ndarray, own: np.ndarray) -> np.ndarray:
        """In place of ``eta`` (nodes, points, rows). ``further`` and ``own`` have a first axis over the points."""
        own = own if own.shape[1] else np.ones((len(own), 1))
        # Any other layout or type would be compiled anew.
        given = self.outcome, self.size, self.repeats, eta, further, own
        arguments = [np.require(x, float, ["C", "W"]) for x in given]
        _compiled(type(self.family))(*arguments)
        return arguments[3]


class Constants(NamedTuple):
    """What each level's log likelihood holds beyond ``Family.log_density``.

    ``tallies`` says how often each level (row) has each of ``outcomes`` (column).
    """

    family: Family
    fixed: np.ndarray
    outcomes: np.ndarray
    tallies: sparse.csr_array

    def __call__(self, own: np.ndarray) -> np.ndarray:
        """With shape (points, levels)."""
        if self.family.log_normaliser is None:
            return np.broadcast_to(self.fixed, (len(own), len(self.fixed)))
        return self.fixed + (self.tallies @ self.family.log_normaliser(self.outcomes[:, None], own.T)).T


def informative(regression: Regression, family: Family) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which rows could have turned out otherwise, with every row's size and offset."""
    count = len(regression.outcome)
    size = np.ones(count) if regression.size is None else regression.size
    offset = np.zeros(count) if regression.offset is None else regression.offset
    below, above = family.bounds(regression.outcome, size)
    if (impossible := (offset == -np.inf) & below | (offset == np.inf) & above).any():
        raise DataError(f"Row {np.argmax(impossible) + 1} has an outcome that its exposure or risk makes impossible.")
    if family.size_multiplies_mean:
        size, offset = size * np.exp(offset), np.zeros(count)
    return (size > 0) & np.isfinite(offset), size, offset


def _reach(rows: LevelRows) -> np.ndarray:
    products = rows.sum(rows.columns[:, None] * rows.columns).T
    ridge = 1e-9 * np.trace(products, axis1=1, axis2=2) + 1e-100
    inverse = np.linalg.inv(products + ridge[:, None, None] * np.eye(len(rows.columns)))
    highest = np.zeros(rows.levels)
    np.maximum.at(highest, rows.codes, np.einsum("ai,iab,bi->i", rows.columns, inverse[rows.codes], rows.columns))
    return products.T * highest


class MergedRows(NamedTuple):
    """``source`` is a row of the regression that each merged row is like, and ``offset`` what is left of its offset."""

    rows: LevelRows
    constants: Constants
    source: np.ndarray
    offset: np.ndarray


def merge(regression: Regression, family: Family, basis: np.ndarray) -> MergedRows:
    """``basis`` is that of the largest factor's population."""
    used, size, offset = informative(regression, family)
    source, largest = np.flatnonzero(used), regression.largest
    outcome, size, offset = (x[source].astype(float) for x in (regression.outcome, size, offset))
    codes, levels = largest.codes[source], len(largest.labels)
    outcomes, which = np.unique(outcome * bool(family.log_normaliser), return_inverse=True)
    tallies = sparse.csr_array((np.ones(len(which)), (codes, which)), (levels, len(outcomes)))
    constants = Constants(family, np.bincount(codes, family.log_constant(outcome, size), levels), outcomes, tallies)

    design = [regression.columns, *(x for factor in regression.factors for x in (factor.codes, factor.columns))]
    for own in regression.further.values():
        design += [own.columns, np.broadcast_to(own.offset, len(own.columns))]
    keys = [codes, offset, *(x[source] for x in design)]
    kept, merged = arrays.distinct_rows(keys if family.sums_rows else [*keys, outcome, size])
    by_row: tuple[np.ndarray, ...]
    if family.sums_rows:
        by_row = np.bincount(merged, outcome), np.bincount(merged, size), np.ones(len(kept))
    else:
        by_row = outcome[kept], size[kept], 1.0 * np.bincount(merged)
    order = np.argsort(codes[kept], kind="stable")
    kept, counts = kept[order], np.bincount(codes[kept], minlength=levels)
    columns = np.ascontiguousarray((largest.columns[source[kept]] @ basis).T)
    rows = LevelRows(family, by_row[0][order], by_row[1][order], by_row[2][order], columns, counts, np.empty(0))
    return MergedRows(replace(rows, reach=_reach(rows)), constants, source[kept], offset[kept])
