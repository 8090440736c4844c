"""How the rows of one level of the largest factor compare with what all the other rows predict.

A level's rows amount to its remainder and its summary rows, on the few shared unknowns x that they touch. Each part is
taken out of the posterior N(m, V) of x in turn. One over a part's predictive density is the posterior mean of one over
its likelihood, which is a normal integral.

1. The remainder's likelihood is exp(−x'Fx/2). Without it, x has covariance V₋ = (I − VF)⁻¹V and mean m + V₋Fm.
2. With the level's effects integrated out, its whitened summary rows z = U x are standard normal. Their leverage is
   L = U V U', and without them z has covariance (I − L)⁻¹ and mean (I − L)⁻¹ U m (Woodbury's identity).
"""

from collections.abc import Iterator
from math import pi
from typing import NamedTuple

import numpy as np
from scipy import special

from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.posterior import SharedPosterior
from hiermodels.engines.gaussian.products import Spreads
from hiermodels.engines.gaussian.stacks import (
    apply,
    at_levels,
    identity_like,
    inner,
    inverse_cholesky,
    outer,
    product,
    squared_length,
    summary_whitener,
    transposed,
)
from hiermodels.maths import arrays, small

# If the other rows give less than this share of the information, a level alone determines some coefficient.
LEAST_SHARE = 1e-9


def batches(structure: BlockStructure, levels: np.ndarray) -> Iterator[tuple[np.ndarray, "LevelBatch"]]:
    """Positions in ``levels`` that touch about as many unknowns, and their cross-products."""
    widths = structure.products.widths(levels)
    classes = np.ceil(3 * np.log2(widths))
    for size in np.unique(classes):
        alike = np.flatnonzero(classes == size)
        for part in arrays.chunks(len(alike), int(widths[alike].max()) ** 2):
            yield alike[part], LevelBatch(structure, levels[alike[part]])


class _Fit(NamedTuple):
    """Of some levels, given x: H, z, and all of the log likelihood but −z'z/2."""

    whitener: np.ndarray
    whitened: np.ndarray
    rest: np.ndarray


class LevelBatch:
    """Some levels of the largest factor. Results have shape (levels, points)."""

    def __init__(self, structure: BlockStructure, levels: np.ndarray) -> None:
        self.structure, self.products, self.levels = structure, structure.products, levels
        self.unknowns, self.summaries, self.remainder = self.products.of_levels(levels, structure.slots)
        self.triangles, self.pattern = self.products.triangles_of(levels)
        self.slots = np.where(self.unknowns == self.products.width - 1, -1, structure.slots[self.unknowns])
        # Padding, sampled effects and the outcome have no variance.
        self.uncertain = slice(int((self.slots[:, :-1] < 0).sum(axis=1).min()), -1)
        self.size = self.summaries[0].size
        self.cost = self.summaries.size + self.remainder.size

    def _misfit(self, x: np.ndarray) -> np.ndarray:
        """T x as a stack, from x with shape (levels or 1, points, width)."""
        if len(x) == 1:
            return inner(self.summaries, x[0].T)
        return (x @ self.summaries.T).transpose(2, 0, 1)

    def _fit(self, spreads: Spreads, x: np.ndarray) -> _Fit:
        cholesky, weight = spreads.choleskys[self.products.largest.name], spreads.weight
        whitener, logs = summary_whitener(self.triangles, cholesky, weight)
        if self.remainder.shape[1] > 1:
            squares = np.vecdot(x, x @ self.remainder) * weight
        else:
            squares = outer(self.remainder[:, 0, 0], weight)
        rows, constants = self.products.row_counts[self.levels], self.products.log_constants[self.levels, None]
        rest = constants - (at_levels(logs, self.pattern) - outer(rows, np.log(weight)) + squares) / 2
        whitener = at_levels(whitener, self.pattern)
        return _Fit(whitener, apply(whitener, self._misfit(x)), rest)

    def log_likelihood(self, spreads: Spreads, shared: np.ndarray) -> np.ndarray:
        fit = self._fit(spreads, shared[self.unknowns].mT)
        return fit.rest - squared_length(fit.whitened) / 2

    def _covariance(self, posterior: SharedPosterior) -> np.ndarray:
        """V, as a stack. A slot of −1 reads the outcome's row, which is zero."""
        parents = self.structure.parents[self.levels] if self.structure.nested else np.zeros(1, int)
        blocks, block = np.unique(parents, return_inverse=True)
        slots = self.slots[:, self.uncertain].T
        return posterior.block_covariance(blocks)[slots[:, None], slots[None], block]

    def _without_remainder(
        self, weight: np.ndarray, x: np.ndarray, covariance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Step 1: the new m and V, what it adds to the log predictive density, and the trace of VF."""
        own, covariance = self.uncertain, np.ascontiguousarray(covariance.transpose(2, 3, 0, 1))
        gradient = x @ self.remainder[:, :, own] * weight[:, None]
        leverage = covariance @ self.remainder[:, None, own, own] * weight[:, None, None]
        identity = np.eye(leverage.shape[-1])
        sign, log_determinant = np.linalg.slogdet(identity - leverage)
        # Many moderate leverages make a small determinant too, so the test is on the growth of the variances.
        usable = sign > 0
        without = np.linalg.solve(np.where(usable[..., None, None], identity - leverage, identity), covariance)
        grown = LEAST_SHARE * np.einsum("...ii->...i", without) > np.einsum("...ii->...i", covariance)
        without[~usable | grown.any(axis=-1)] = np.nan
        move, moved = np.matvec(without, gradient), np.broadcast_to(x, (len(self.levels), *x.shape[1:])).copy()
        moved[:, :, own] += move
        gain = (log_determinant - np.vecdot(gradient, move)) / 2
        return moved, np.ascontiguousarray(without.transpose(2, 3, 0, 1)), gain, np.trace(leverage, axis1=2, axis2=3)

    def score(
        self,
        spreads: Spreads,
        shared: np.ndarray,
        posterior: SharedPosterior | None,
        weights: np.ndarray | None,
        included: bool,
    ) -> tuple[np.ndarray, ...]:
        """The first four fields of a ``Score``, and a stack of the standard coefficients without each level.

        The tails are those of the level's own estimate of its effects with these ``weights``, or of all its effects.
        A level that is not ``included`` in the posterior must have no remainder but the outcome's.
        """
        x, count = shared[self.unknowns].mT, len(self.products.basis)
        whitener, z, rest = self._fit(spreads, x)
        expected, contrast = rest - squared_length(z) / 2, self._contrast(whitener, weights)
        if posterior is None:
            return expected, expected, *self._tails(z, contrast), x.T[-1 - count : -1].mT

        covariance = self._covariance(posterior)
        loadings = product(whitener, self.summaries[:, self.uncertain, :, None])
        cross = product(loadings, covariance)
        leverage = product(cross, transposed(loadings))
        expected = expected - np.trace(leverage) / 2
        if self.remainder.shape[1] > 1:
            x, covariance, gain, trace = self._without_remainder(spreads.weight, x, covariance)
            rest, expected, z = rest + gain, expected - trace / 2, apply(whitener, self._misfit(x))
            cross = product(loadings, covariance)
            leverage = product(cross, transposed(loadings))

        # The coefficients' uncertainty takes from an included level's variance, and adds to a new one's.
        sign, coefficients = -1 if included else 1, x.T[-1 - count : -1].mT
        with np.errstate(invalid="ignore", divide="ignore"):
            inverse, log_determinant = inverse_cholesky(sign * leverage)
        z = apply(inverse, z) + np.where(log_determinant > np.log(LEAST_SHARE), 0, np.nan)
        distance = squared_length(z)
        if included:
            coefficients = coefficients + apply(
                transposed(cross[:, cross.shape[1] - count :]), apply(transposed(inverse), z)
            )
        # The contrast is moved to the coordinates in which z is standard normal.
        if contrast is not None:
            contrast = apply(inverse, contrast) if included else np.array(small.solve_transposed(inverse, contrast))
        return rest - (distance + sign * log_determinant) / 2, expected, *self._tails(z, contrast), coefficients

    def _contrast(self, whitener: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        """What takes z to each level's own estimate of the weighted effects, or NaN if it has none."""
        if weights is None:
            return None
        lower, wanted = transposed(self.triangles[..., None]), weights[:, None, None]
        # An infinite pivot in place of a zero sets its unknown to zero.
        found = np.array(small.solve_lower(np.where((lower == 0) * identity_like(lower), np.inf, lower), wanted))
        estimable = np.abs(apply(lower, found) - wanted).max(axis=0) <= 1e-8 * np.abs(weights).max()
        return np.array(small.solve_transposed(whitener, np.where(estimable, found, np.nan)[:, self.pattern]))

    def _tails(self, z: np.ndarray, contrast: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Of a contrast of standard normal misfits, or of all of them together."""
        if contrast is None:
            ranks = self.products.ranks[self.products.pattern[self.levels], None]
            return np.full(z.shape[1:], np.nan), special.chdtrc(ranks, squared_length(z))
        score = (contrast * z).sum(axis=0) / np.sqrt(squared_length(contrast))
        return special.ndtr(-score), special.ndtr(score)


def cavity(mean: np.ndarray, covariance: np.ndarray, prior_cholesky: np.ndarray) -> tuple[np.ndarray, ...]:
    """From effects' posterior and prior: the log density of the data's estimate, its lower tail, and two upper tails.

    The lower and the first upper tail are for one effect; the second upper tail is for all of them together.
    """
    whiten = np.linalg.inv(prior_cholesky)
    learned, axes = np.linalg.eigh(np.eye(mean.shape[-1]) - whiten @ covariance @ whiten.swapaxes(-1, -2))
    informed = learned > 1e-13
    learned = np.where(informed, learned, 1)
    scores = np.where(informed, np.vecmat(np.matvec(whiten, mean), axes) / np.sqrt(learned), 0)
    distance, rank = (scores**2).sum(axis=-1), informed.sum(axis=-1)
    log_scale = np.linalg.slogdet(prior_cholesky)[1] - np.log(learned).sum(axis=-1) / 2
    unknown = np.where(rank > 0, 0, np.nan)
    z = scores[..., 0] * axes[..., 0, 0] + unknown
    density = unknown - (distance + rank * np.log(2 * pi)) / 2 - log_scale
    return density, special.ndtr(z), np.array([special.ndtr(-z), special.chdtrc(rank, distance) + unknown])
