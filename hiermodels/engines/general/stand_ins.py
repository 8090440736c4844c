"""Normal stand-ins for the likelihood of each level of the largest factor. The formulas serve NumPy and PyTensor.

They come from the curvature averaged over the level's conditional distribution in the middle of the posterior, which
describes a level with no events far better than the curvature at its mode does. Given the spreads and the terms, they
give each level's effects a normal distribution, and so coordinates z that are nearly standard normal. NUTS samples z,
or it is summed over the nodes of a rule. Either way the density is the true one.
"""

from typing import Any, NamedTuple

import numpy as np

from hiermodels.engines.general import nodes
from hiermodels.engines.general.layout import TermLayout
from hiermodels.maths import small
from hiermodels.maths.affine import Affine
from hiermodels.maths.elementary import log
from hiermodels.populations.shapes import Shape


class StandIns(NamedTuple):
    """A level's log likelihood for effects b is near score·b − b'·information·b / 2.

    Attributes:
        information: With shape (effects, effects, levels).
        score: From the terms to the first effect's score in every level, and then the second's.
        spreads: At which they were made.
    """

    information: np.ndarray
    score: Affine
    spreads: np.ndarray

    def of_levels(self, levels: np.ndarray) -> "StandIns":
        effects, _, count = self.information.shape
        score = self.score[(levels + count * np.arange(effects)[:, None]).ravel()]
        return StandIns(self.information[..., levels], score, self.spreads)

    def scores(self, terms: np.ndarray) -> np.ndarray:
        """With shape (effects, points, levels)."""
        return self.score(terms).reshape(len(terms), *self.information.shape[1:]).swapaxes(0, 1)

    def at(self, layout: TermLayout, spreads: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The information and the scores at several points."""
        if not layout.follows_scale:
            return self.information, self.scores(terms)
        weight = layout.row_weight(spreads, self.spreads)
        return self.information[:, :, None] * weight, self.scores(terms) * weight


class Located(NamedTuple):
    """The conditional distribution of standardised effects u under the stand-ins: L'u − ``mean`` is standard normal."""

    lower: small.Matrix
    mean: small.Vector

    @classmethod
    def at(cls, root: small.Matrix, information: small.Matrix, score: small.Vector) -> "Located":
        lower = small.cholesky(small.plus(small.identity(len(root)), small.sandwich(root, information)))
        return cls(lower, small.solve_lower(lower, small.apply(small.transposed(root), score)))

    def effects(self, z: small.Vector) -> tuple[small.Vector, Any]:
        """u, and the log of its standard normal density, up to (2π)^(q/2), times the Jacobian."""
        u = small.solve_transposed(self.lower, [mean + own for mean, own in zip(self.mean, z, strict=True)])
        return u, -small.dot(u, u) / 2 - log(small.determinant(self.lower))

    def coordinates(self, u: small.Vector) -> small.Vector:
        """The inverse of ``effects``."""
        return [x - mean for x, mean in zip(small.apply(small.transposed(self.lower), u), self.mean, strict=True)]

    def log_marginal(self) -> Any:
        """The stand-in's likelihood with the effects integrated out."""
        return small.dot(self.mean, self.mean) / 2 - log(small.determinant(self.lower))


def heavy_tailed_nodes(
    population: Shape,
    root: small.Matrix,
    information: small.Matrix,
    score: small.Vector,
    level_reach: small.Vector,
    positions: small.Vector,
) -> tuple[small.Vector, Any]:
    """``nodes.TwoPeaks`` about the stand-ins' estimates. The log weights hold the population's density.

    ``level_reach`` holds ``LevelRows.reach`` and ``nodes.tail_reach``.
    """
    scale, precision = root[0][0], information[0][0] + nodes.WIDE_SD**-2
    estimate, sd = score[0] / precision, 1 / (precision + level_reach[0]) ** 0.5
    u, log_weights = nodes.TwoPeaks(estimate / scale, sd / scale, level_reach[1]).at(positions[0])
    return [u], log_weights + population.log_density(u)
