"""Intercepts that are related by a map or a matrix, with covariance tau² ((1 − share) I + share × K).

That is the sum of two parts: independent effects, and *structured* ones. The structured part is a factor of its own to
the engine, the *twin*, with the same levels. Questions only ever see the sum.

For neighbours, K is the scaled intrinsic autoregression of BYM2 (Riebler, Sørbye, Simpson and Rue, 2016), with each
connected part scaled and centred on its own, and islands independent (Freni-Sterrantino, Ventrucci and Rue, 2018).
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from hiermodels.data.regression import Factor
from hiermodels.data.relations import NEIGHBOURS, Relation
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.populations.correlated import CorrelatedNormal, share_name
from hiermodels.priors import Prior, Uniform

# Added to the diagonal of a matrix that is singular, or nearly so. It changes a variance by this share.
NUGGET = 1e-7
# In a smaller part of a map, an area's effect is all but fixed by the others', since they sum to zero.
FEWEST_AREAS = 10


def _laplacian(relation: Relation) -> sparse.csr_array:
    first, second = relation.values.T
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (len(relation.labels),) * 2)
    return sparse.csr_array(csgraph.laplacian(sparse.csr_array(links + links.T)))


def _ordered(matrix: sparse.sparray) -> Any:
    """A factorisation of a positive definite matrix, in the order of minimum degree."""
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _turns(pattern: sparse.sparray) -> np.ndarray:
    """When each unknown of a symmetric matrix with these entries should be eliminated."""
    return _ordered(abs(pattern) + sparse.diags_array(1 + abs(pattern).sum(axis=1))).perm_c


def _variances(laplacian: sparse.csr_array, parts: np.ndarray) -> np.ndarray:
    """The diagonal of its pseudo-inverse: from the inverse with one area of each part tied down, and centred."""
    count, sizes = len(parts), np.bincount(parts)[parts]
    tied = np.isin(np.arange(count), np.unique(parts, return_index=True)[1])
    solve = _ordered(laplacian + sparse.diags_array(1.0 * tied)).solve
    blocks = (np.eye(count, some.stop - some.start, -some.start) for some in arrays.chunks(count, count // 8))
    diagonal = np.concatenate([(axes * solve(axes)).sum(axis=0) for axes in blocks])
    means = solve(1 / sizes)
    return diagonal - 2 * means + np.bincount(parts, means)[parts] / sizes


def _summing_to_zero(laplacian: sparse.csr_array, parts: np.ndarray) -> sparse.csr_array:
    """A sparse basis: an island's own effect, and the difference across each edge of a spanning tree of each part.

    The tree prefers edges that are eliminated early, which keeps a Cholesky factor nearly as sparse as the map's own.
    """
    edges, turn = sparse.triu(laplacian, 1, "coo"), _turns(laplacian)
    edges.data = 1.0 + np.maximum(turn[edges.row], turn[edges.col])
    tree, axes = sparse.coo_array(csgraph.minimum_spanning_tree(edges)), sparse.eye_array(len(parts), format="csc")
    basis = sparse.hstack([axes[:, tree.row] - axes[:, tree.col], axes[:, np.bincount(parts)[parts] == 1]], "csr")
    return basis[:, np.argsort(_turns(abs(basis.T) @ (abs(laplacian) + axes) @ abs(basis)))]


class Dependence:
    """K = basis · precision⁻¹ · basis', where both are sparse for a map. The engine's unknowns multiply the basis.

    Attributes:
        by_level: A matrix on the levels themselves, whose quadratic form is the same as the precision's.
        parts: For a map, each level's connected part.
    """

    def __init__(self, relation: Relation) -> None:
        self.relation, count = relation, len(relation.labels)
        if relation.kind == NEIGHBOURS:
            laplacian = _laplacian(relation)
            self.parts = csgraph.connected_components(laplacian)[1]
            sizes = np.bincount(self.parts)[self.parts]
            logs = np.log(np.where(sizes > 1, _variances(laplacian, self.parts), 1))
            scales = np.exp(np.bincount(self.parts, logs)[self.parts] / sizes)
            self.by_level = sparse.diags_array(scales) @ laplacian + sparse.diags_array(1.0 * (sizes == 1))
            self.is_free = (sizes == 1) | (sizes >= FEWEST_AREAS)
            self.basis = _summing_to_zero(laplacian, self.parts)
            self.precision = sparse.csr_array(self.basis.T @ self.by_level @ self.basis)
            self.log_determinant = float(np.log(_ordered(self.precision).U.diagonal()).sum())
        else:
            variances, axes = np.linalg.eigh(relation.values)
            variances = np.maximum(variances, NUGGET)
            inverse = (axes / variances) @ axes.T
            self.by_level = self.precision = sparse.csr_array((inverse + inverse.T) / 2)
            self.basis, self.is_free = sparse.eye_array(count, format="csr"), np.ones(count, bool)
            self.log_determinant = -float(np.log(variances).sum())

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @cached_property
    def quick_precision(self) -> Any:
        """In whichever form is quicker to multiply by."""
        return self.precision if self.relation.kind == NEIGHBOURS else self.precision.toarray()

    def effects(self, unknowns: np.ndarray, levels: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Both have a first axis over points."""
        return (self.basis[levels] @ unknowns.T).T

    def unknowns(self, effects: np.ndarray) -> np.ndarray:
        return _ordered(self.basis.T @ self.basis).solve(self.basis.T @ effects.T).T

    def given_the_rest(self, unknowns: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How far these levels' effects are from what the other levels predict, and the variance of that for tau = 1.

        On a map, the prediction is the neighbours' mean. The small shift that would keep a part centred is ignored.
        """
        variances = self.is_free[levels] / self.by_level.diagonal()[levels]
        return (self.by_level[levels] @ self.basis @ unknowns.T).T * variances, variances

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The unknowns from their prior, for tau = 1."""
        z = rng.standard_normal((self.size, count))
        if self.relation.kind != NEIGHBOURS:
            return linalg.solve_triangular(linalg.cholesky(self.quick_precision), z).T
        found = _ordered(self.precision)
        return found.solve((found.L @ (np.sqrt(found.U.diagonal())[:, None] * z))[found.perm_r]).T


def twin_name(factor: str) -> str:
    return f"{factor} (structured)"


class RelatedNormal(CorrelatedNormal):
    """The ``roots`` of a related factor are those of its independent part. Its ``covariances`` are those of the sum.

    Attributes:
        related: By name, each related factor and the position of its intercept.
    """

    def __init__(self, factors: Sequence[Factor], scale: float, given: Mapping[str, Prior]) -> None:
        super().__init__(factors, scale, given)
        self.related = {own.name: (own, own.effects.index("1")) for own in factors if own.relation is not None}
        self._owners = {twin_name(name): name for name in self.related}
        for name, (factor, _) in self.related.items():
            share = share_name(factor)
            self.sampled[share] = self.priors[share] = given.get(share, Uniform(0, 1))
            self.sds[twin_name(name)], self.basis[twin_name(name)] = np.ones(1), np.eye(1)

    def twins(self) -> list[tuple[Factor, Dependence]]:
        return [
            (Factor(twin_name(name), own.labels, own.codes, own.columns[:, [i]], ("1",), ((0,),)), Dependence(relation))
            for name, (own, i) in self.related.items()
            if (relation := own.relation)
        ]

    def count_in(self, unit: float) -> None:
        super().count_in(unit)
        for name in self._owners:
            self.basis[name], self.sds[name] = self.basis[name] * unit, self.sds[name] / unit

    def root_entries(self, factor: str, values: Mapping[str, Any], sds: Any) -> dict[tuple[int, int], Any]:
        if factor in self._owners:
            owner, i = self.related[self._owners[factor]]
            return {(0, 0): values[owner.spread_name(i)] * values[share_name(owner)] ** 0.5 * sds[0]}
        entries = super().root_entries(factor, values, sds)
        if factor in self.related:
            owner, i = self.related[factor]
            entries[i, i] = entries[i, i] * (1 - values[share_name(owner)]) ** 0.5
        return entries

    def independent_covariances(self, values: Points) -> dict[str, np.ndarray]:
        return super().covariances(values)

    def covariances(self, values: Points) -> dict[str, np.ndarray]:
        found = super().covariances(values)
        for name, (_, i) in self.related.items():
            found[name][:, i, i] += found.pop(twin_name(name))[:, 0, 0]
        return found

    def reported(self, values: Points) -> Points:
        return super().reported(values) | {share_name(own): values[share_name(own)] for own, _ in self.related.values()}

    def from_roots(self, roots: Mapping[str, np.ndarray]) -> Points:
        """Without a twin's root, its owner's is that of the sum, and the share is left out."""
        values = super().from_roots(roots)
        for name, (factor, i) in self.related.items():
            if (twin := twin_name(name)) in roots:
                structured = np.abs(roots[twin][:, 0, 0]) / self.sds[twin][0]
                tau = values[factor.spread_name(i)] = np.hypot(values[factor.spread_name(i)], structured)
                values[share_name(factor)] = (structured / np.where(tau > 0, tau, 1)) ** 2
        return values

    def from_reported(self, reported: Mapping[str, Any]) -> Points:
        shares = (share_name(factor) for factor, _ in self.related.values())
        return super().from_reported(reported) | {
            name: np.atleast_1d(np.asarray(reported[name], float)) for name in shares
        }
