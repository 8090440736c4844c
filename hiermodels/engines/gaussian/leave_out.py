"""How the rows of one level of the largest factor compare with what all the other rows predict.

With its own effects integrated out, a level's likelihood is exp(−x'Fx/2) times a constant, over the few shared unknowns
x that its rows touch. If these have posterior N(m, V), then without the level they have covariance V₋ = (I − VF)⁻¹V and
mean m + V₋Fm. One over the predictive density is the posterior mean of one over the likelihood: a normal integral.
"""

from collections.abc import Iterator
from functools import cached_property
from math import pi

import numpy as np
from scipy import sparse, special

from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.products import CrossProducts
from hiermodels.engines.gaussian.solver import BlockCholesky, Spreads
from hiermodels.engines.gaussian.stacks import summary_precision
from hiermodels.maths import arrays

# If the other rows give less than this share of the information, a level alone determines some coefficient.
LEAST_SHARE = 1e-9


class LevelRows:
    """The rows of each level of the largest factor."""

    def __init__(self, products: CrossProducts) -> None:
        self.products = products

    @cached_property
    def members(self) -> sparse.csr_array:
        return arrays.summer(self.products.largest.codes)

    @cached_property
    def touched(self) -> sparse.csr_array:
        """The other factors' effects that each level's rows involve."""
        return sparse.csr_array(self.members @ abs(self.products.effect_columns)).sorted_indices()

    def batches(self, levels: np.ndarray, structure: BlockStructure) -> Iterator[tuple[np.ndarray, "LevelBatch"]]:
        """Positions in ``levels`` that touch about as many unknowns, and their cross-products."""
        widths = np.diff(self.touched.indptr)[levels] + self.products.columns.shape[1]
        classes = np.ceil(3 * np.log2(widths))
        for size in np.unique(classes):
            alike = np.flatnonzero(classes == size)
            for part in arrays.chunks(len(alike), int(widths[alike].max()) ** 2):
                yield alike[part], LevelBatch(self, levels[alike[part]], structure)


class LevelBatch:
    """Some levels, with arrays whose first axis runs over them.

    Attributes:
        columns: The shared unknowns that each touches: padding, any sampled effects, and then those in its block.
        summaries, remainder: T and the remainder's cross-products, on those.
    """

    def __init__(self, groups: LevelRows, levels: np.ndarray, structure: BlockStructure) -> None:
        self.products = products = groups.products
        self.levels, self.structure, self.pattern = levels, structure, products.pattern[levels]
        touched, members = groups.touched[levels], groups.members[levels]
        counts, self.rows = np.diff(touched.indptr), np.diff(members.indptr)
        effects = int(counts.max())
        # The outcome stands in as padding, with a column of zeros.
        columns = np.full((len(levels), effects), products.width - 1)
        real = np.arange(effects) < counts[:, None]
        columns[real] = touched.indices

        owner = np.repeat(np.arange(len(levels)), self.rows)
        entries = sparse.coo_array(products.effect_columns[members.indices])
        entries.eliminate_zeros()
        keys = np.repeat(np.arange(len(levels)), counts) * products.width + touched.indices
        places = np.searchsorted(keys, owner[entries.row] * products.width + entries.col)
        slots = np.where(real, structure.slots[columns], -1)
        order = np.argsort(slots, axis=1, kind="stable")
        local = np.argsort(order, axis=1)[owner[entries.row], places - touched.indptr[owner[entries.row]]]
        rest = np.tile(np.arange(products.effect_count, products.width), (len(levels), 1))
        self.columns = np.hstack([np.take_along_axis(columns, order, axis=1), rest])
        self.slots = np.hstack([np.take_along_axis(slots, order, axis=1), structure.slots[rest]])
        self.uncertain = slice(int((self.slots < 0).sum(axis=1).min()), -1)

        size, width = products.largest.size, self.columns.shape[1]
        self.summaries, self.remainder = np.empty((len(levels), size, width)), np.empty((len(levels), width, width))
        own_axes = products.own_axes.data.reshape(-1, size)
        effect_rows = sparse.csr_array((entries.data, (entries.row, local)), (len(owner), effects))
        for count in np.unique(self.rows):
            alike = np.flatnonzero(self.rows == count)
            positions = members.indptr[alike, None] + np.arange(count)
            rows = members.indices[positions]
            block = effect_rows[positions.ravel()].toarray().reshape(*rows.shape, effects)
            block = np.concatenate([block, products.columns[rows]], axis=2)
            self.summaries[alike] = own_axes[rows].transpose(0, 2, 1) @ block
            block -= own_axes[rows] @ self.summaries[alike]
            self.remainder[alike] = block.transpose(0, 2, 1) @ block
        log_scales = np.log(products.row_scale[members.indices] / (products.unit * np.sqrt(2 * pi)))
        self.constant = np.bincount(owner, log_scales, len(levels))[:, None]

    @property
    def cost(self) -> int:
        return self.columns.size + len(self.levels) * self.slots[0, self.uncertain].size ** 2

    def _fit(self, spreads: Spreads, shared: np.ndarray) -> tuple[np.ndarray, ...]:
        """The log likelihood, P, T x and F x, with levels and points as their first axes."""
        patterns, pattern = np.unique(self.pattern, return_inverse=True)
        cholesky = spreads.choleskys[self.products.largest.name]
        precision, logs = summary_precision(self.products.triangles[:, :, patterns], cholesky, spreads.weight)
        precision = precision.transpose(2, 3, 0, 1)[pattern]
        x = shared[self.columns].transpose(0, 2, 1)
        misfit = x @ self.summaries.transpose(0, 2, 1)
        gradient = x @ self.remainder * spreads.weight[:, None] + np.matvec(precision, misfit) @ self.summaries
        deviance = logs[pattern] - self.rows[:, None] * np.log(spreads.weight) + np.vecdot(x, gradient)
        return self.constant - deviance / 2, precision, misfit, gradient

    def log_likelihood(self, spreads: Spreads, shared: np.ndarray) -> np.ndarray:
        return self._fit(spreads, shared)[0]

    def _covariance(self, solution: BlockCholesky) -> np.ndarray:
        """V. A slot of −1 reads the outcome's row, which is zero."""
        blocks, block = np.unique(self.structure.parents[self.levels], return_inverse=True)
        slots = self.slots[:, self.uncertain]
        found = solution.block_covariance(blocks)[slots[:, :, None], slots[:, None], block[:, None, None]]
        return np.ascontiguousarray(found.transpose(0, 3, 1, 2))

    def contrast(self, weights: np.ndarray) -> np.ndarray:
        """What takes each level's summary rows to its own estimate of the weighted effects, or NaN if it has none."""
        triangles = self.products.triangles[:, :, self.pattern].transpose(2, 0, 1)
        found = weights @ np.linalg.pinv(triangles)
        estimable = np.abs(np.vecmat(found, triangles) - weights).max(axis=1) <= 1e-8 * np.abs(weights).max()
        return np.where(estimable[:, None], found, np.nan)[:, None]

    def score(
        self, spreads: Spreads, shared: np.ndarray, solution: BlockCholesky | None, contrast: np.ndarray | None
    ) -> tuple[np.ndarray, ...]:
        """The first four fields of a ``Score`` (levels, points), and the standard coefficients without each level."""
        predictive, precision, misfit, gradient = self._fit(spreads, shared)
        _, first, pattern = np.unique(self.pattern, return_index=True, return_inverse=True)
        expected, noise = predictive, np.linalg.inv(precision[first])[pattern]
        coefficients = np.broadcast_to(
            shared[self.products.coefficients].T, (*predictive.shape, len(self.products.basis))
        )
        if solution is not None:
            own, covariance = self.uncertain, self._covariance(solution)
            summaries, gradient = self.summaries[:, None, :, own], gradient[:, :, own]
            information = self.remainder[:, None, own, own] * spreads.weight[:, None, None]
            leverage = covariance @ (information + summaries.swapaxes(2, 3) @ precision @ summaries)
            identity = np.eye(leverage.shape[-1])
            sign, log_determinant = np.linalg.slogdet(identity - leverage)
            # Many moderate leverages make a small determinant too, so the test is on the growth of the variances.
            usable = sign > 0
            without = np.linalg.solve(np.where(usable[..., None, None], identity - leverage, identity), covariance)
            grown = LEAST_SHARE * np.einsum("...ii->...i", without) > np.einsum("...ii->...i", covariance)
            without[~usable | grown.any(axis=-1)] = np.nan
            move = np.matvec(without, gradient)
            expected = predictive - np.trace(leverage, axis1=2, axis2=3) / 2
            predictive = predictive + (log_determinant - np.vecdot(gradient, move)) / 2
            misfit = misfit + np.matvec(summaries, move)
            noise = noise + summaries @ without @ summaries.swapaxes(2, 3)
            coefficients = coefficients + move[:, :, move.shape[2] - coefficients.shape[2] :]
        return predictive, expected, *self._tails(-misfit, noise, contrast), coefficients

    def _tails(self, residual: np.ndarray, noise: np.ndarray, contrast: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Of a contrast of the level's summary rows, or of all of them together."""
        if contrast is None:
            distance = np.vecdot(residual, np.linalg.solve(noise, residual[..., None])[..., 0])
            return np.full_like(distance, np.nan), special.chdtrc(self.products.ranks[self.pattern, None], distance)
        z = np.vecdot(contrast, residual) / np.sqrt(np.vecdot(contrast, np.matvec(noise, contrast)))
        return special.ndtr(z), special.ndtr(-z)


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
