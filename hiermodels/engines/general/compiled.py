"""The compiled integral over each level's effects, called from NumPy. Numba is imported on first use."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from hiermodels.engines.general.rows import FAMILIES, Rows

USUAL_DEPTH = 11.0
UPPER = ([0, 0, 1], [0, 1, 1])


class Integrals(NamedTuple):
    """First axes run over points. Effects are standardised, so that their prior is standard normal.

    Attributes:
        log_likelihood: Of each level's rows.
        means, second_moments: Of each level's effects, given its rows.
        scores: The derivative of the log likelihood with respect to each row's predictor.
        weights: Each row's information about its predictor, at its level's mode.
    """

    log_likelihood: np.ndarray
    means: np.ndarray
    second_moments: np.ndarray
    scores: np.ndarray
    weights: np.ndarray


def _padded(x: np.ndarray) -> np.ndarray:
    """Zeros stand in for the effects that a level lacks, along every axis but the first."""
    wide = np.zeros((len(x), *[2] * (x.ndim - 1)))
    wide[tuple(slice(size) for size in x.shape)] = x
    return wide


@dataclass(frozen=True, eq=False)
class Levels:
    """Rows, with the tables that ``graphs/quadrature_levels.py`` reads. ``effects`` a level are integrated out."""

    rows: Rows
    effects: int
    row_table: np.ndarray
    level_table: np.ndarray

    @classmethod
    def of(cls, rows: Rows, effects: int) -> Self:
        own, first, end = _padded(rows.own[:, :effects]), rows.starts[:-1], rows.starts[1:]
        singles = rows.level_sums((rows.size == 1) * 1.0) if rows.family == "binomial" else 0
        alike = (rows.level_sums(np.abs(own - own[first[rows.codes]]).sum(axis=1)) == 0) & (end > first)
        reach = _padded(rows.reach)[:, *UPPER] if effects else np.zeros((rows.levels, 3))
        by_level = [first, first + singles, end, alike, rows.constants, reach, np.zeros((rows.levels, 5))]
        by_row = np.array([rows.events, rows.size, *own.T, np.zeros(len(rows))])
        return cls(rows, effects, by_row, np.ascontiguousarray(np.column_stack(by_level)))

    def started_at(self, eta: np.ndarray, root: np.ndarray, found: Integrals) -> Self:
        """The same, with each search for a peak starting from the normal approximation at this one point."""
        if not self.effects:
            return self
        own, weights = self.rows.own, found.weights[0]
        curvature = self.rows.level_sums(weights[:, None, None] * own[:, :, None] * own[:, None])
        predictors = eta + np.vecdot(own, (found.means[0] @ root.T)[self.rows.codes])
        pull = self.rows.level_sums(own * (found.scores[0] + weights * predictors)[:, None])
        level_table = np.hstack([self.level_table[:, :-5], _padded(curvature)[:, *UPPER], _padded(pull)])
        row_table = np.vstack([self.row_table[:-1], weights])
        return replace(self, row_table=row_table, level_table=np.ascontiguousarray(level_table))

    def subset(self, levels: np.ndarray) -> Self:
        rows, level_table = self.rows.of_levels(levels), self.level_table[levels]
        level_table[:, :3] += rows.starts[:-1, None] - level_table[:, :1]
        row_table = np.ascontiguousarray(self.row_table[:, self.rows.positions(levels)[0]])
        return replace(self, rows=rows, row_table=row_table, level_table=level_table)

    def rule(self, depth: float) -> tuple[int, int, float]:
        return FAMILIES.index(self.rows.family), self.effects, float(depth)

    def integrate(
        self,
        eta: np.ndarray,
        roots: np.ndarray,
        shapes: np.ndarray,
        depth: float = USUAL_DEPTH,
        rng: np.random.Generator | None = None,
    ) -> Integrals:
        """At each point's predictors, root and shape. With ``rng``, draws take the place of the means."""
        from hiermodels.graphs import quadrature_levels as kernel

        count, effects = len(eta), self.effects
        found, scores, weights = np.empty((count, self.rows.levels, kernel.RESULTS)), *np.empty((2, *eta.shape))
        uniforms = np.empty((0, 0, 3)) if rng is None else rng.random((count, self.rows.levels, 3))
        # Any other layout or type would be compiled anew.
        entries = _padded(roots)[:, [0, 1, 1], [0, 0, 1]]
        eta, entries, shapes = (np.require(x, float, ["C", "W"]) for x in (eta, entries, shapes))
        results = found, scores, weights
        kernel.integrate_points(
            eta, entries, shapes, self.row_table, self.level_table, self.rule(depth), uniforms, results
        )
        log_likelihood = found[..., kernel.LOG_INTEGRAL]
        if self.rows.family == "negative_binomial" and rng is None:
            log_likelihood = log_likelihood + self.rows.shape_terms(shapes)
        second = found[..., kernel.SECOND_MOMENT + np.array([[0, 1], [1, 2]])[:effects, :effects]]
        return Integrals(log_likelihood, found[..., kernel.MOMENT : kernel.MOMENT + effects], second, scores, weights)
