"""The joint normal posterior of the shared unknowns, given the variance parameters.

It is a tree: the last block is normal, and each level of a nested factor is normal given the unknowns after it in its
block. A *scale* is a square root of a covariance: the matrix that multiplies standard normal noise.
"""

from typing import NamedTuple

import numpy as np

from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.stacks import apply, product, squared_length, transposed


class BlockWeights(NamedTuple):
    """For each row of a query, a block and weights on its columns, with shape (columns, rows, points or 1)."""

    blocks: np.ndarray
    weights: np.ndarray


class SharedPosterior(NamedTuple):
    """At some points.

    Attributes:
        mean, scale: Of the last block's unknowns, the outcome's −1 included. Their first axis runs over points.
        steps: For each nested factor, two stacks: a level's effects are scale · (noise − coupling · later unknowns).
        sampled: The sampled effects that it is given, with shape (effects, points).
    """

    structure: BlockStructure
    mean: np.ndarray
    scale: np.ndarray
    steps: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    sampled: np.ndarray | None = None

    def shared(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """The shared unknowns, with shape (unknowns, points): a joint draw, or without ``rng`` their mean."""
        structure, last = self.structure, self.mean
        found = np.empty((structure.products.width, len(last)))
        if self.sampled is not None:
            found[structure.sampled_effects] = self.sampled
        if rng is not None:
            last = last + np.matvec(self.scale, rng.standard_normal((len(last), self.scale.shape[2])))
        found[structure.last] = last.T
        later = last.T[:, None]
        for index in reversed(range(len(self.steps))):
            (scale, coupling), term = self.steps[index], structure.nested[index]
            later = later[:, structure.stages[index].parents]
            noise = 0 if rng is None else rng.standard_normal(scale.shape[1:])
            own = apply(scale, noise - apply(coupling, later))
            found[term.span] = transposed(own).reshape(term.total, -1)
            later = np.concatenate([own, later])
        return found

    def variance(self, by_stage: list[list[BlockWeights]]) -> np.ndarray:
        """Of a weighted sum of unknowns, with shape (rows, points).

        A level's effects add their conditional variance, and their regression on the later unknowns adds to the
        weights on the parent's block.
        """
        total = np.zeros(1)
        passed: list[BlockWeights] = []
        for (scale, coupling), stage, given in zip(self.steps, self.structure.stages, by_stage, strict=False):
            merged, passed = _merged(passed + given), []
            for blocks, weights in merged:
                own = apply(transposed(scale[:, :, blocks]), weights[: stage.pivots])
                total = total + squared_length(own)
                later = weights[stage.pivots :] - apply(transposed(coupling[:, :, blocks]), own)
                passed.append(BlockWeights(stage.parents[blocks], later))
        ((_, weights),) = _merged(passed + by_stage[-1])
        # The outcome has no variance.
        scores = self.scale[:, :-1].mT @ weights[:-1].transpose(2, 0, 1)
        return total + np.einsum("pkr,pkr->pr", scores, scores).T

    def block_covariance(self, blocks: np.ndarray, index: int = 0) -> np.ndarray:
        """Among the unknowns of some blocks of a stage, with shape (columns, columns, blocks, points)."""
        if index == len(self.steps):
            return (self.scale @ self.scale.mT).transpose(1, 2, 0)[:, :, None][:, :, blocks]
        scale, coupling = (part[:, :, blocks] for part in self.steps[index])
        later = self.block_covariance(self.structure.stages[index].parents[blocks], index + 1)
        gain = product(scale, coupling)
        cross = -product(gain, later)
        own = product(scale, transposed(scale)) - product(cross, transposed(gain))
        return np.concatenate([np.hstack([own, cross]), np.hstack([transposed(cross), later])])


def _merged(parts: list[BlockWeights]) -> list[BlockWeights]:
    """The same sum, with no row on the same block twice."""
    kept: list[BlockWeights] = []
    for blocks, weights in parts:
        for i, other in enumerate(kept):
            same = (blocks == other.blocks)[:, None]
            if same.all():
                kept[i] = BlockWeights(other.blocks, other.weights + weights)
                break
            kept[i], weights = BlockWeights(other.blocks, other.weights + same * weights), ~same * weights
        else:
            kept.append(BlockWeights(blocks, weights))
    return kept
