"""The map from nearly standard normal coordinates z to the terms, which follows the spreads and so leaves no funnel.

About one point in the middle of the posterior, the rows are replaced by normal ones. Given the spreads, the terms would
then be normal with some precision P = LL' and mean centre + P⁻¹r, so the map is centre + L'⁻¹(L⁻¹r + z). A level with
little data comes out non-centred, and one with much data centred. Any such map gives the same posterior; only the
sampler's speed depends on it.

P and r are linear in a few *features*, the entries of matrices (noise + covariance)⁻¹. A sampled factor has one, with
no noise. The integrated factor has one for each class of levels with about the same information. r rides along as a
last row of P, and the factor L is sparse: nested factors cause no fill. Where crossed factors would cause too much, P
keeps only each level's own block among the effects, and a fixed *stretch* of z repairs the few directions that this
makes too narrow. The *drift* of z with the spreads is what the normal rows miss of the mode's true path.
Before all this, a coefficient with a long tail has its coordinate bent (``skew.py``).
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh, spsolve_triangular

from hiermodels.engines.general import skew
from hiermodels.engines.general.mode import Local, level_blocks

INFORMATION_CLASSES = (1, 10, 100, 1e4)
# The factor may take this many multiplications, for each row and in any case, beyond those that coefficients need.
UPDATES_A_ROW, UPDATES_ANYWAY = 10, 30_000
MOST_STRETCHED = 12
DRIFT_STEP = 0.1
FACTOR_VALUES = 2**22


class _Entries(NamedTuple):
    """P[row, column] holds the sum of feature × value. Row ``size`` is r."""

    rows: np.ndarray
    columns: np.ndarray
    features: np.ndarray
    values: np.ndarray


def _entries(rows: np.ndarray | int, columns: np.ndarray, feature: Any, values: np.ndarray | float) -> _Entries:
    return _Entries(*(x.ravel() for x in np.broadcast_arrays(rows, columns, feature, values)))


def _lower(matrix: sparse.sparray, feature: Any, shift: int = 0) -> _Entries:
    found = matrix.tocoo()
    kept = found.row >= found.col
    return _entries(found.row[kept] + shift, found.col[kept] + shift, feature, found.data[kept])


def _joined(parts: list[_Entries]) -> _Entries:
    return _Entries(*map(np.concatenate, zip(*parts, strict=True)))


def _fill(entries: _Entries, size: int, budget: float) -> list[np.ndarray] | None:
    """For each column of the factor, the rows below the diagonal. None if factorising would pass the budget."""
    rows, columns = np.append(entries.rows, np.full(size, size)), np.append(entries.columns, np.arange(size))
    pattern = sparse.csc_array((np.ones(len(rows)), (rows, columns)), (size + 1, size))
    inherited: list[list[np.ndarray]] = [[] for _ in range(size + 1)]
    found = []
    for j in range(size):
        below = np.unique(np.concatenate([pattern.indices[pattern.indptr[j] : pattern.indptr[j + 1]], *inherited[j]]))
        found.append(below[below > j])
        inherited[found[j][0]].append(found[j])
        budget -= len(found[j]) * (len(found[j]) + 1) / 2
        if budget < 0:
            return None
    return found


class Whitening:
    """Methods take ``spreads`` and ``z`` with a first axis over points."""

    def __init__(self, middle: Local) -> None:
        self.layout, self.centre, self.size = middle.layout, middle.terms, len(middle.terms)
        self.inverses: list[tuple[int, int, int, int, int]] = []
        self.noise = np.zeros(1)
        parts = [_lower(middle.reduced(0), 0), *self._between_levels(middle)]
        priors = self._priors(middle)

        border = self.size - self.layout.sampled_effects + sum(place.effects for place in self.layout.sampled) + 1
        budget = self.size * border**2 / 2 + max(UPDATES_ANYWAY, UPDATES_A_ROW * len(self.layout.rows))
        entries = _joined(parts + priors)
        below = _fill(entries, self.size, budget)
        simplified = below is None
        if simplified:
            entries = _joined([*self._simplified(middle, _joined(parts)), *priors])
            below = _fill(entries, self.size, np.inf)
        self._arrange(entries, below or [], middle.spreads)

        self.stretch = self._slow_directions(middle) if simplified else np.empty((0, self.size))
        self.drift, self.drift_origin = np.empty((0, self.size)), np.empty((0, 3))
        self.skew = skew.Skew.none(self.size)
        self.drift, self.drift_origin = self._measure_drift(middle)
        self.skew = skew.measure(middle)

    def _add_inverse(self, first_spread: int, noise: np.ndarray, levels: int = 0, first_term: int = 0) -> np.ndarray:
        """Returns the positions of its entries among the features."""
        first = len(self.noise)
        self.inverses.append((first_spread, len(noise), first, levels, first_term))
        self.noise = np.append(self.noise, noise)
        return first + np.arange(noise.size).reshape(noise.shape)

    def _between_levels(self, middle: Local) -> list[_Entries]:
        """What the differences between the integrated factor's levels say about the terms."""
        effects, parts = self.layout.integrated, []
        if not effects:
            return []
        sizes, _ = middle.level_information
        learnt = middle.level_matrices(sizes / (1 + sizes))
        left = middle.level_matrices(1 / (1 + sizes))
        to_design = middle.level_matrices((sizes * (1 + sizes)) ** -0.5)
        residuals = np.matvec(middle.level_matrices(np.sqrt(1 + 1 / sizes)), middle.found.means[0])
        classes = np.digitize(sizes.sum(axis=1), INFORMATION_CLASSES)
        for chosen in (np.flatnonzero(classes == value) for value in np.unique(classes)):
            shares, axes = np.linalg.eigh(learnt[chosen].mean(axis=0))
            back = middle.root @ (axes / np.sqrt(shares)) @ axes.T
            features = self._add_inverse(0, back @ left[chosen].mean(axis=0) @ back.T)
            design, outcome = middle.coupled(back @ to_design), residuals[chosen] @ back.T
            by_effect = [design[chosen * effects + i] for i in range(effects)]
            for i, j in np.ndindex(effects, effects):
                parts.append(_lower(by_effect[i].T @ by_effect[j], features[i, j]))
                pull = outcome[:, j] @ by_effect[i]
                parts.append(_entries(self.size, np.flatnonzero(pull), features[i, j], pull[pull != 0]))
        return parts

    def _priors(self, middle: Local) -> list[_Entries]:
        parts = [_lower(sparse.coo_array(middle.coefficient_precision), 0, self.layout.sampled_effects)]
        for place in self.layout.sampled:
            no_noise = np.zeros((place.effects, place.effects))
            features = self._add_inverse(place.first_spread, no_noise, place.levels, place.first_term)
            terms = place.of(np.arange(self.size))
            for i, j in np.ndindex(features.shape):
                parts.append(_entries(self.size, terms[:, i], features[i, j], -self.centre[terms[:, j]]))
                if i >= j:
                    parts.append(_entries(terms[:, i], terms[:, j], features[i, j], 1.0))
        return parts

    def _simplified(self, middle: Local, entries: _Entries) -> list[_Entries]:
        """Among the effects, each level's own block, made large enough to keep P positive definite."""
        parts = [_Entries(*(x[entries.rows >= self.layout.sampled_effects] for x in entries))]
        for place in self.layout.sampled:
            blocks = len(self.layout.sampled) * level_blocks(middle.unreduced, place)
            terms, (i, j) = place.of(np.arange(self.size)), np.tril_indices(place.effects)
            parts.append(_entries(terms[:, i], terms[:, j], 0, blocks[:, i, j]))
        return parts

    def _arrange(self, entries: _Entries, below: list[np.ndarray], spreads: np.ndarray) -> None:
        """Store the factor column by column, and list where each step of its factorisation lands."""
        size = self.size
        columns = [np.append(j, rows) for j, rows in enumerate(below)]
        self.starts = np.cumsum([0, *map(len, columns)])
        # One spare place at the end takes the steps that land on the corner beyond r.
        self.below = np.concatenate([*columns, [size]])
        keys = np.append(np.repeat(np.arange(size), np.diff(self.starts)), size) * (size + 1) + self.below
        self._pairs = {length: np.tril_indices(length) for length in set(map(len, below))}
        self._targets = [
            np.searchsorted(keys, rows[self._pairs[len(rows)][1]] * (size + 1) + rows[self._pairs[len(rows)][0]])
            for rows in (rows.astype(int) for rows in below)
        ]
        places = np.searchsorted(keys, entries.columns.astype(int) * (size + 1) + entries.rows)
        assembly = sparse.csr_array((entries.values, (places, entries.features)), (len(keys), len(self.noise)))
        # At the middle, the mean is the centre.
        last = self.starts[1:] - 1
        there = (assembly @ self._features(spreads[None]))[last, 0]
        self._assembly = assembly - sparse.csr_array((there, (last, np.zeros(size, int))), assembly.shape)

    def _slow_directions(self, middle: Local) -> np.ndarray:
        size, factor = self.size, self._factor(middle.spreads[None])[:-1, 0]
        lower = sparse.csc_array((factor, self.below[:-1], self.starts), (size + 1, size)).tocsr()[:size]

        def narrowed(z: np.ndarray) -> np.ndarray:
            moves = spsolve_triangular(lower.T, z, lower=False)
            return z - spsolve_triangular(lower, middle.precision @ moves)

        operator = LinearOperator((size, size), narrowed, dtype=float)
        lost, directions = eigsh(operator, min(MOST_STRETCHED, size - 1), which="LA", tol=1e-2, v0=np.ones(size))
        factors = (len(self.layout.sampled) * np.maximum(1 - lost, 1e-12)) ** -0.5
        return np.sqrt(factors[factors > 1.3] - 1)[:, None] * directions.T[factors > 1.3]

    def _measure_drift(self, middle: Local) -> tuple[np.ndarray, np.ndarray]:
        """Move each spread that the rows' weights depend on, and see how far the mode is from z = 0."""
        origins = [
            (i * len(middle.root) + j, middle.root[i, j], np.linalg.norm(middle.root[i]))
            for i, j in zip(*np.nonzero(middle.root), strict=True)
        ]
        if self.layout.has_dispersion:
            origins.append((len(middle.spreads) - 1, middle.spreads[-1], middle.spreads[-1]))
        spreads = np.tile(middle.spreads, (len(origins), 1))
        for moved, (index, _, scale) in zip(spreads, origins, strict=True):
            moved[index] += DRIFT_STEP * scale
        terms = self.terms(spreads, np.zeros((len(origins), self.size)))[0]
        slopes = [Local(self.layout, *at, middle.depth, True).gradient for at in zip(spreads, terms, strict=True)]
        drift = (np.reshape(slopes, terms.shape) - middle.gradient).T
        factor = self._factor(spreads)
        for j, diagonal, inner, rows in self._columns():
            drift[j] /= factor[diagonal]
            drift[rows] -= factor[inner] * drift[j]
        return drift.T / np.tanh(DRIFT_STEP), np.reshape(origins, (-1, 3))

    def _columns(self) -> list[tuple[int, int, slice, np.ndarray]]:
        """Each column, the place of its diagonal, and the places and rows of the entries between that and r."""
        inner = [slice(first + 1, end - 1) for first, end in zip(self.starts, self.starts[1:], strict=False)]
        return [(j, some.start - 1, some, self.below[some]) for j, some in enumerate(inner)]

    def _features(self, spreads: np.ndarray) -> np.ndarray:
        """With points along the last axis, as in the factor."""
        features = np.ones((len(self.noise), len(spreads)))
        for first_spread, effects, first, _, _ in self.inverses:
            roots = spreads[:, first_spread : first_spread + effects**2].reshape(-1, effects, effects)
            own = slice(first, first + effects**2)
            matrices = self.noise[own].reshape(effects, effects) + roots @ roots.mT
            # Far out in the tails, a covariance may round to a singular one.
            matrices[~(np.linalg.det(matrices) > 0)] = np.nan
            features[own] = np.linalg.inv(matrices).reshape(-1, effects**2).T
        return features

    def _factor(self, spreads: np.ndarray) -> np.ndarray:
        factor = self._assembly @ self._features(spreads)
        for diagonal, end, targets in zip(self.starts, self.starts[1:], self._targets, strict=False):
            column = factor[diagonal:end]
            column /= np.sqrt(column[0])
            first, second = self._pairs[end - diagonal - 1]
            factor[targets] -= column[1:][first] * column[1:][second]
        return factor

    def _shift(self, spreads: np.ndarray, factor: np.ndarray) -> np.ndarray:
        index, origin, scale = self.drift_origin.T
        return factor[self.starts[1:] - 1] + (np.tanh((spreads[:, index.astype(int)] - origin) / scale) @ self.drift).T

    def _pieces(self, count: int) -> list[slice]:
        step = max(1, FACTOR_VALUES // (len(self.below) + max(map(len, self._targets), default=0)))
        return [slice(start, start + step) for start in range(0, count, step)]

    def terms(self, spreads: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The terms, and the log Jacobian of the map."""
        terms, columns = np.empty_like(z), self._columns()[::-1]
        log_jacobian = np.full(len(z), np.log1p((self.stretch**2).sum(axis=1)).sum())
        for some in self._pieces(len(z)):
            factor = self._factor(spreads[some])
            moves = self._shift(spreads[some], factor) + (z[some] + z[some] @ self.stretch.T @ self.stretch).T
            for j, diagonal, inner, rows in columns:
                moves[j] = (moves[j] - (factor[inner] * moves[rows]).sum(axis=0)) / factor[diagonal]
            bent, log_rate = self.skew.bent(moves.T)
            terms[some] = self.centre + bent
            log_jacobian[some] += log_rate - np.log(factor[self.starts[:-1]]).sum(axis=0)
        return terms, log_jacobian

    def whitened(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The inverse of ``terms``."""
        z = np.empty_like(terms)
        for some in self._pieces(len(z)):
            factor = self._factor(spreads[some])
            moves = np.vstack([self.skew.straightened(terms[some] - self.centre).T, np.zeros(factor.shape[1])])
            products = np.add.reduceat((factor * moves[self.below])[:-1], self.starts[:-1])
            z[some] = (products - self._shift(spreads[some], factor)).T
        z -= z @ self.stretch.T / (1 + (self.stretch**2).sum(axis=1)) @ self.stretch
        return z

    def graph_inputs(self) -> dict[str, np.ndarray]:
        assembly = self._assembly.tocoo()
        return {
            "inverses": np.reshape(self.inverses, (-1, 5)),
            "entries": np.column_stack([assembly.row, assembly.col, assembly.data]),
            "targets": np.concatenate([np.empty(0), *self._targets]),
            **{name: getattr(self, name) for name in ("noise", "starts", "below", "centre", "stretch")},
            "bent_axes": np.array([self.skew.axes, self.skew.duals]),
            "bends": np.column_stack(
                [self.skew.bends, self.skew.powers, np.full(len(self.skew.bends), skew.EXPONENTIAL_SHARE)]
            ),
            "mode_drift": self.drift,
            "drift_origin": self.drift_origin,
        }
