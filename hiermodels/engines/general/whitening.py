"""The map from nearly standard normal coordinates z to the terms, which follows the spreads and so leaves no funnel.

About one point in the middle of the posterior, the rows are replaced by normal ones. Given the spreads, the terms would
then be normal with some precision P = LL' and mean centre + P⁻¹r, so the map is centre + L'⁻¹(L⁻¹r + z). A level with
little data comes out non-centred, and one with much data centred. Any such map gives the same posterior; only the
sampler's speed depends on it.

P and r are linear in a few *precisions*, the entries of matrices (noise + covariance)⁻¹. A factor among the terms has
one, with no noise. The largest factor, which is eliminated, has one for each class of levels with about the same
information. The factor L is sparse (``graphs/ops/cholesky.py``): nested factors cause no fill-in. Where crossed factors
would cause too much, P keeps only each level's own block among the effects, and a fixed *stretch* of z repairs the few
directions that this makes too narrow. The *drift* of z with the spreads is what the normal rows miss of the mode's true
path. Last, a coefficient with a long tail has its coordinate bent (``skew.py``).

A large map or matrix has a factor that can be stored, but is too costly to work out at every step. There, what Gaussian
elimination leaves of P and r is *linearised* in the precisions. Each pivot is concave in them, and so stays positive.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh, spsolve_triangular

from hiermodels.engines.general import graph_inputs, skew
from hiermodels.engines.general.mode import Local, eliminated, level_blocks
from hiermodels.maths import small
from hiermodels.maths.affine import Affine

INFORMATION_CLASSES = (1, 10, 100, 1e4)
# The factor may take this many multiplications, for each row and in any case, beyond those that coefficients need.
UPDATES_A_ROW, UPDATES_ANYWAY = 10, 30_000
MOST_STRETCHED = 12
DRIFT_STEP, LINEAR_STEP = 0.1, 0.01
FACTOR_VALUES = 2**22


def _inverse(lower: small.Matrix) -> list[np.ndarray]:
    """Of L L', row by row."""
    return [entry for axis in small.identity(len(lower)) for entry in small.solve(lower, axis)]


class _Entries(NamedTuple):
    """P[row, column] holds the sum of precision × value. Row ``size`` is r."""

    rows: np.ndarray
    columns: np.ndarray
    precisions: np.ndarray
    values: np.ndarray


def _entries(rows: np.ndarray | int, columns: np.ndarray, precision: Any, values: np.ndarray | float) -> _Entries:
    return _Entries(*(x.ravel() for x in np.broadcast_arrays(rows, columns, precision, values)))


def _lower(matrix: sparse.sparray, precision: Any, shift: int = 0) -> _Entries:
    found = matrix.tocoo()
    kept = found.row >= found.col
    return _entries(found.row[kept] + shift, found.col[kept] + shift, precision, found.data[kept])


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
        self.usual, effects = middle.spreads, self.layout.by_level
        sizes = middle.level_information[0].sum(axis=1) if effects else np.zeros(1)
        classes = np.unique(np.digitize(sizes, INFORMATION_CLASSES), return_inverse=True)[1]
        self.noise = np.repeat(np.eye(effects)[:, :, None], classes.max() + 1, axis=2)
        # Position 0 is a constant, so that fixed entries need no rule of their own. The rows' weight may come last.
        self._count = 1 + self.noise.size + sum(place.effects**2 for place in self.layout.joint)
        self._of_rows = self._count * self.layout.follows_scale
        self._count += self.layout.follows_scale
        parts = [_lower(middle.reduced(0), self._of_rows), *self._between_levels(middle, classes)]
        priors = self._priors(middle)

        border = self.size - self.layout.joint_effects + sum(place.effects for place in self.layout.joint) + 1
        budget = self.size * border**2 / 2 + max(UPDATES_ANYWAY, UPDATES_A_ROW * len(self.layout.rows))
        entries = _joined(parts + priors)
        below = _fill(entries, self.size, budget)
        linearised = below is None and bool(self.layout.twins)
        if simplified := below is None and not linearised:
            entries = _joined([*self._simplified(middle, _joined(parts)), *priors])
        below = _fill(entries, self.size, np.inf) if below is None else below
        # It is nearly zero, and matters only if the rows' weight can magnify it.
        self._arrange(entries, below or [], middle.gradient * self.layout.follows_scale, linearised)

        self.stretch = self._slow_directions(middle) if simplified else np.empty((0, self.size))
        self.drift, self.spread_change = np.empty((0, self.size)), Affine.of(np.empty((0, len(middle.spreads))))
        self.skew = skew.Skew.none(self.size)
        self.drift, self.spread_change = self._measure_drift(middle)
        self.skew = skew.measure(middle)

    def _between_levels(self, middle: Local, classes: np.ndarray) -> list[_Entries]:
        """What the differences between the largest factor's levels say about the terms."""
        effects, parts = self.layout.by_level, []
        if not effects:
            return []
        sizes, _ = middle.level_information
        learnt = middle.level_matrices(sizes / (1 + sizes))
        left = middle.level_matrices(1 / (1 + sizes))
        to_design = middle.level_matrices((sizes * (1 + sizes)) ** -0.5)
        residuals = np.matvec(middle.level_matrices(np.sqrt(1 + 1 / sizes)), middle.level_means)
        for value in range(self.noise.shape[2]):
            chosen, positions = np.flatnonzero(classes == value), 1 + value * effects**2 + np.arange(effects**2)
            shares, axes = np.linalg.eigh(learnt[chosen].mean(axis=0))
            back = middle.root @ (axes / np.sqrt(shares)) @ axes.T
            self.noise[:, :, value] = back @ left[chosen].mean(axis=0) @ back.T
            design, outcome = middle.coupled(back @ to_design), residuals[chosen] @ back.T
            by_effect = [design[chosen * effects + i] for i in range(effects)]
            for (i, j), position in zip(np.ndindex(effects, effects), positions, strict=True):
                parts.append(_lower(by_effect[i].T @ by_effect[j], position))
                score = outcome[:, j] @ by_effect[i]
                parts.append(_entries(self.size, np.flatnonzero(score), position, score[score != 0]))
        return parts

    def _priors(self, middle: Local) -> list[_Entries]:
        parts = [_lower(sparse.coo_array(middle.coefficient_precision), 0, self.layout.joint_effects)]
        parts.append(
            _entries(self.size, np.arange(self.layout.joint_effects, self.size), 0, middle.coefficient_prior[0])
        )
        positions = iter(range(1 + self.noise.size, self._count))
        for place in self.layout.joint:
            terms = place.of(np.arange(self.size))
            if place.dependence:
                precision, position = place.dependence.precision, next(positions)
                parts.append(_lower(precision, position, place.first_term))
                parts.append(_entries(self.size, terms[:, 0], position, -precision @ self.centre[place.terms]))
                continue
            for (i, j), position in zip(np.ndindex(place.effects, place.effects), positions, strict=False):
                parts.append(_entries(self.size, terms[:, i], position, -self.centre[terms[:, j]]))
                if i >= j:
                    parts.append(_entries(terms[:, i], terms[:, j], position, 1.0))
        return parts

    def _simplified(self, middle: Local, entries: _Entries) -> list[_Entries]:
        """Among the effects, each level's own block, made large enough to keep P positive definite."""
        parts = [_Entries(*(x[entries.rows >= self.layout.joint_effects] for x in entries))]
        for place in self.layout.joint:
            blocks = len(self.layout.joint) * level_blocks(middle.unreduced, place)
            terms, (i, j) = place.of(np.arange(self.size)), np.tril_indices(place.effects)
            parts.append(_entries(terms[:, i], terms[:, j], 0, blocks[:, i, j]))
        return parts

    def _arrange(self, entries: _Entries, below: list[np.ndarray], gradient: np.ndarray, linearised: bool) -> None:
        """Store the factor column by column, and list where each step of its factorisation lands."""
        size = self.size
        columns = [np.append(j, rows) for j, rows in enumerate(below)]
        self.starts = np.cumsum([0, *map(len, columns)])
        # One spare place at the end takes the steps that land on the corner beyond r.
        self.below = np.concatenate([*columns, [size]])
        keys = np.append(np.repeat(np.arange(size), np.diff(self.starts)), size) * (size + 1) + self.below
        places = np.searchsorted(keys, entries.columns.astype(int) * (size + 1) + entries.rows)
        assembly = sparse.csr_array((entries.values, (places, entries.precisions)), (len(keys), self._count))
        # At the middle, r is the gradient. The rows give what the other parts leave of it.
        last, usual = self.starts[1:] - 1, np.append(1, self._precisions(self.usual[None]))
        excess = (assembly @ usual)[last] - gradient, (last, np.full(size, self._of_rows))
        assembly -= sparse.csr_array(excess, assembly.shape)
        self._pairs: dict[int, tuple[np.ndarray, ...]] = {}
        self._targets: list[np.ndarray] = []
        if linearised:
            slopes = self._linearised(assembly, usual)
            self._slopes, self._constants = slopes[:, 1:], slopes[:, 0]
            return
        self._slopes, self._constants = assembly[:, 1:], assembly[:, [0]].toarray()[:, 0]
        self._pairs = {length: np.tril_indices(length) for length in set(map(len, below))}
        for rows in (rows.astype(int) for rows in below):
            first, second = self._pairs[len(rows)]
            self._targets.append(np.searchsorted(keys, rows[second] * (size + 1) + rows[first]))

    def _linearised(self, assembly: sparse.csr_array, usual: np.ndarray) -> np.ndarray:
        """The slope of each entry in each precision. Doubling all of those doubles it, so there is no constant."""
        size, rows = self.size, self.below[:-1]
        columns, inside = np.repeat(np.arange(size), np.diff(self.starts)), rows < size

        def after_elimination(precisions: np.ndarray) -> np.ndarray:
            entries = (assembly @ precisions)[:-1]
            lower = sparse.csr_array((entries[inside], (rows[inside], columns[inside])), (size, size))
            lower.eliminate_zeros()
            upper, entries[~inside] = eliminated(lower + sparse.tril(lower, -1).T, entries[~inside])
            entries[inside] = upper[columns[inside], rows[inside]]
            return np.append(entries, 0)

        steps = np.diag(LINEAR_STEP * np.where(usual, np.abs(usual), np.abs(usual[usual != 0]).min()))
        changes = [after_elimination(usual + step) - after_elimination(usual - step) for step in steps]
        return np.column_stack(changes) / (2 * np.diag(steps))

    def _slow_directions(self, middle: Local) -> np.ndarray:
        size, factor = self.size, self._factor(middle.spreads[None])[:-1, 0]
        lower = sparse.csc_array((factor, self.below[:-1], self.starts), (size + 1, size)).tocsr()[:size]

        def narrowed(z: np.ndarray) -> np.ndarray:
            moves = spsolve_triangular(lower.T, z, lower=False)
            return z - spsolve_triangular(lower, middle.precision @ moves)

        operator = LinearOperator((size, size), narrowed, dtype=float)
        lost, directions = eigsh(operator, min(MOST_STRETCHED, size - 1), which="LA", tol=1e-2, v0=np.ones(size))
        factors = (len(self.layout.joint) * np.maximum(1 - lost, 1e-12)) ** -0.5
        return np.sqrt(factors[factors > 1.3] - 1)[:, None] * directions.T[factors > 1.3]

    def _measure_drift(self, middle: Local) -> tuple[np.ndarray, Affine]:
        """Move each spread that the rows' weights depend on, and see how far the mode is from z = 0."""
        rows, columns = np.nonzero(middle.root)
        moved = np.append(rows * len(middle.root) + columns, np.arange(self.layout.first_own, len(middle.spreads)))
        scales = np.append(np.linalg.norm(middle.root, axis=1)[rows], self.layout.own(middle.spreads))
        axes = np.eye(len(middle.spreads))[moved]
        spreads = middle.spreads + DRIFT_STEP * scales[:, None] * axes
        terms = self.terms(spreads, np.zeros((len(moved), self.size)))[0]
        gradients = [replace(middle, spreads=at, terms=own).gradient for at, own in zip(spreads, terms, strict=True)]
        drift = (np.reshape(gradients, terms.shape) - middle.gradient).T
        factor = self._factor(spreads)
        for j, diagonal, inner, rows in self._columns():
            drift[j] /= factor[diagonal]
            drift[rows] -= factor[inner] * drift[j]
        return drift.T / np.tanh(DRIFT_STEP), Affine.of(axes / scales[:, None], -middle.spreads[moved] / scales)

    def _columns(self) -> list[tuple[int, int, slice, np.ndarray]]:
        """Each column, the place of its diagonal, and the places and rows of the entries between that and r."""
        inner = [slice(first + 1, end - 1) for first, end in zip(self.starts, self.starts[1:], strict=False)]
        return [(j, some.start - 1, some, self.below[some]) for j, some in enumerate(inner)]

    def _precisions(self, spreads: np.ndarray) -> np.ndarray:
        """Matrix by matrix: one for each class of the largest factor's levels, and one for each other factor."""
        root, weight = self.layout.level_roots(spreads), self.layout.row_weight(spreads, self.usual)
        covariance = small.product(root, small.transposed(root))
        lowers = [small.cholesky(small.plus(noise[..., None, None] / weight, covariance)) for noise in self.noise.T]
        lowers += [place.stacked_roots(spreads) for place in self.layout.joint]
        return np.hstack(
            [entry for lower in lowers for entry in _inverse(lower)] + [weight] * self.layout.follows_scale
        )

    def _factor(self, spreads: np.ndarray) -> np.ndarray:
        """With points along the last axis."""
        factor = self._slopes @ self._precisions(spreads).T
        factor += self._constants[:, None]
        if not self._targets:
            factor[:-1] /= np.repeat(np.sqrt(factor[self.starts[:-1]]), np.diff(self.starts), axis=0)
        for diagonal, end, targets in zip(self.starts, self.starts[1:], self._targets, strict=False):
            column = factor[diagonal:end]
            column /= np.sqrt(column[0])
            first, second = self._pairs[end - diagonal - 1]
            factor[targets] -= column[1:][first] * column[1:][second]
        return factor

    def _shift(self, spreads: np.ndarray, factor: np.ndarray) -> np.ndarray:
        return factor[self.starts[1:] - 1] + (np.tanh(self.spread_change(spreads)) @ self.drift).T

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
        inputs = {"starts": self.starts, "below": self.below, "targets": np.concatenate([np.empty(0), *self._targets])}
        inputs |= {"centre": self.centre, "bends": self.skew.bends} | graph_inputs.of_precisions(
            self.layout, self.noise
        )
        maps = {
            "matrix": Affine.of(self._slopes, self._constants),
            "spread_change": self.spread_change,
            "along_stretch": Affine.of(self.stretch),
            "stretch": Affine.of(self.stretch.T),
            "mode_drift": Affine.of(self.drift.T),
            "along_bends": Affine.of(self.skew.duals),
            "bend_powers": Affine.of(np.outer(self.skew.powers, np.arange(len(self.skew.powers)) == 0)),
            "bent_axes": Affine.of(self.skew.axes.T),
        }
        return inputs | {name: own.packed() for name, own in maps.items()}


class Shift(NamedTuple):
    """In place of a ``Whitening``, where the terms can have several modes and the sampler must search for them."""

    centre: np.ndarray

    def terms(self, spreads: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.centre + z, np.zeros(len(z))

    def whitened(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        return terms - self.centre

    def graph_inputs(self) -> dict[str, np.ndarray]:
        return {"centre": self.centre}
