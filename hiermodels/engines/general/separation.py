"""Coefficients that the data do not bound, by the linear programme of Konis (2007).

The likelihood never falls along a direction that lowers only rows with no events, raises only rows with nothing but
events, and leaves the other rows alone. Few rows ever bind, so they are added to the programme as they are violated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hiermodels.data.regression import Factor, Regression
from hiermodels.engines.general.rows import informative
from hiermodels.families.base import Family
from hiermodels.populations.correlated import column_sds

NEGLIGIBLE = 1e-6
ROWS_ADDED, MANY_ROWS = 200, 5000


class _Cone:
    """The directions d with ``limits`` · d ≥ 0."""

    def __init__(self, limits: np.ndarray) -> None:
        self.limits = limits
        self.active = np.arange(0, len(limits), max(1, len(limits) // ROWS_ADDED))

    def furthest(self, aim: np.ndarray) -> np.ndarray:
        """The direction, with entries of at most 1, that goes furthest along ``aim``."""
        from scipy.optimize import linprog

        while True:
            direction = linprog(-aim, -self.limits[self.active], np.zeros(len(self.active)), bounds=(-1, 1)).x
            slack = self.limits @ direction
            slack[self.active] = 0
            violated = np.flatnonzero(slack < -1e-9)
            if not len(violated):
                return direction
            self.active = np.append(self.active, violated[np.argsort(slack[violated])[:ROWS_ADDED]])


def _null_space(rows: np.ndarray) -> np.ndarray:
    # Usually a few of the rows already leave none.
    if len(rows) > MANY_ROWS and not (found := _null_space(rows[:: len(rows) // MANY_ROWS + 1])).size:
        return found
    _, sizes, axes = np.linalg.svd(np.linalg.qr(np.vstack([rows, np.zeros(rows.shape[1])]), mode="r"))
    return axes[np.count_nonzero(sizes > 1e-10 * sizes.max(initial=1)) :].T


def _open_directions(regression: Regression, family: Family, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those that move no row with both outcomes, of which there are often none, and the other rows' limits on them."""
    used, size, _ = informative(regression, family)
    columns, (below, above) = columns[used], family.bounds(regression.outcome[used], size[used])
    free = _null_space(columns[below & above])
    return free, np.vstack([-columns[~below & above], columns[~above & below]]) @ free


class OpenCone(NamedTuple):
    """Columns that ``span`` the directions in which the likelihood never falls, and how many ``rows`` they move."""

    span: np.ndarray
    has_edges: bool = False
    rows: int = 0
    is_part: bool = False


def _whole_cone(regression: Regression, family: Family, columns: np.ndarray) -> OpenCone:
    free, limits = _open_directions(regression, family, columns)
    if not (free.size and len(limits)):
        return OpenCone(free[:, :0])
    cone, inside, moved = _Cone(limits), np.zeros(free.shape[1]), np.zeros(len(limits), bool)
    while True:
        inside += cone.furthest(limits[~moved].sum(axis=0))
        if not (more := ~moved & (limits @ inside > NEGLIGIBLE)).any():
            break
        moved |= more
    span = _null_space(limits[~moved])
    if not (moved.any() and span.size):
        return OpenCone(free[:, :0])
    walls = limits[moved] @ span
    walls /= np.linalg.norm(walls, axis=1, keepdims=True)
    walls = walls[np.unique(walls.round(7), axis=0, return_index=True)[1]]
    has_edges = bool(len(walls) == span.shape[1] == np.linalg.matrix_rank(walls))
    return OpenCone(free @ span @ np.linalg.inv(walls) if has_edges else free @ span, has_edges, int(moved.sum()))


def open_cone(regression: Regression, family: Family, basis: np.ndarray) -> OpenCone:
    """For the coefficients of ``regression.columns @ basis``. If it ``has_edges``, they are the span's columns.

    Columns that the separation does not need are left out, if the part of the cone that remains has edges.
    """
    columns, kept = regression.columns @ basis, np.ones(len(basis), bool)
    whole = cone = _whole_cone(regression, family, columns)
    for index in reversed(range(len(basis))):
        if cone.has_edges or not cone.rows:
            break
        fewer = kept & (np.arange(len(basis)) != index)
        if fewer.any() and (smaller := _whole_cone(regression, family, columns[:, fewer])).rows == whole.rows:
            kept, cone = fewer, smaller
    return (
        cone._replace(span=np.eye(len(basis))[:, kept] @ cone.span, is_part=not kept.all()) if cone.has_edges else whole
    )


def separated(regression: Regression, family: Family, among: Sequence[str] | None = None) -> list[str]:
    """The coefficients that only their priors keep finite. Those not ``among`` the ones named are held fixed."""
    names = list(regression.coefficients if among is None else among)
    columns = regression.columns[:, [regression.coefficients.index(name) for name in names]]
    free, limits = _open_directions(regression, family, columns / column_sds(columns))
    if not free.size:
        return []
    if free.shape[1] == 1:
        moves = limits[np.abs(limits) > 1e-9]
        open_ended = (moves > 0).all() or (moves < 0).all()
        return [name for name, share in zip(names, free[:, 0], strict=True) if open_ended and abs(share) > NEGLIGIBLE]

    cone, total = _Cone(limits), limits.sum(axis=0)
    if total @ cone.furthest(total) < NEGLIGIBLE and np.linalg.matrix_rank(limits) == free.shape[1]:
        return []
    moved = np.zeros(len(names), bool)
    for index in range(len(names)):
        for sign in (1, -1):
            if not moved[index]:
                moved |= np.abs(free @ cone.furthest(sign * free[index])) > NEGLIGIBLE
    return [name for name, found in zip(names, moved, strict=True) if found]


def has_no_mixed_level(regression: Regression, family: Family, factor: Factor) -> bool:
    """Whether each level has only events, or none, so that no level's likelihood is bounded on both sides."""
    below, above = family.bounds(regression.outcome, informative(regression, family)[1])
    return not (np.bincount(factor.codes, below) * np.bincount(factor.codes, above)).any()
