"""The three ways in which the sampler can treat the largest factor. Each gives the graph's inputs, and its own error.

Sampling its effects is exact, and the default. Summing over nodes suits levels of a few 0/1 rows, whose effects are far
from normal; populations or rows with heavy tails, where an effect has two modes; and more levels than could be
stored. Tables suit many rows a level.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hiermodels.engines.general import nodes, quadrature, rivals
from hiermodels.engines.general.layout import MOST_SAMPLED_EFFECTS, TermLayout
from hiermodels.engines.general.mode import Local
from hiermodels.engines.general.stand_ins import Located, StandIns, heavy_tailed_nodes
from hiermodels.engines.general.tables import Tables
from hiermodels.maths import arrays
from hiermodels.populations.shapes import Shape

# Past these, sampling takes more steps than the nodes cost, or the draws take too much memory.
MOST_SMALL_LEVELS, MOST_LARGE_LEVELS = 2_000, 6_000
# Nodes are quicker once this share of levels has no events, or nothing else, and their effects are this uncertain.
ONE_SIDED_SHARE, WIDE_EFFECT = 0.4, 1.2
FEWEST_TABULATED_ROWS, ROWS_IN_A_LARGE_LEVEL = 10_000, 15
# A row's density costs about as much as this many columns.
ROW_COST, MOST_TABULATED_VALUES = 10, 1e8
NODE_COUNTS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
REFERENCE_DEPTH = 16.0


def _has_large_levels(layout: TermLayout) -> bool:
    """And few enough of them to sample."""
    return len(layout.rows) >= ROWS_IN_A_LARGE_LEVEL * layout.rows.levels and layout.rows.levels <= MOST_LARGE_LEVELS


def suits_tables(layout: TermLayout) -> bool:
    """If they are far smaller than the rows, and making them takes little memory."""
    rows, columns = len(layout.rows), layout.size + len(layout.own_names)
    if layout.largest.factor.effects != ("1",) or layout.twins or not _has_large_levels(layout):
        return False
    is_smaller = 4 * layout.rows.levels * columns < rows * (len(layout.priors) + ROW_COST)
    values = rows * columns * (1 + len(layout.family.further))
    return rows >= FEWEST_TABULATED_ROWS and is_smaller and values <= MOST_TABULATED_VALUES


def suits_nodes(layout: TermLayout, population: Shape, middle: Callable[[], Local]) -> bool:
    """``middle`` finds a point in the middle of the posterior, which is seldom needed."""
    if (
        layout.by_level
        and not layout.family.is_log_concave
        and rivals.excess_variances(middle()).max() > rivals.EXCESS_VARIANCE
    ):
        return True
    if layout.by_level != 1:
        return layout.by_level * layout.largest.levels > MOST_SAMPLED_EFFECTS
    if population.freedom < np.inf or (layout.largest.levels > MOST_SMALL_LEVELS and not _has_large_levels(layout)):
        return True
    is_one_sided = ~layout.rows.is_bounded
    if is_one_sided.mean() <= ONE_SIDED_SHARE:
        return False
    integrals = middle().integrals
    variances = integrals.covariances[0, 0, 0] * integrals.integrand.reach[0, 0, 0]
    return bool(variances[is_one_sided].mean() > WIDE_EFFECT**2)


@dataclass(frozen=True, eq=False)
class Sampled:
    layout: TermLayout
    stand_ins: StandIns

    def graph(self, density: Any) -> Any:
        return density.sampled()

    def _stand_in_inputs(self) -> dict[str, np.ndarray]:
        return {"information": self.stand_ins.information, "score": self.stand_ins.score.packed()}

    def _level_inputs(self) -> dict[str, np.ndarray]:
        inputs = self._stand_in_inputs()
        if self.layout.family.log_normaliser:
            constants = self.layout.merged.constants
            inputs |= {"outcomes": constants.outcomes, "tallies": constants.tallies.sum(axis=0)}
        for k, predictor in enumerate(self.layout.further_predictors):
            inputs[f"further_{k}"] = predictor.packed()
        return inputs

    def graph_inputs(self) -> dict[str, np.ndarray]:
        rows, predictor = self.layout.rows, self.layout.predictor
        effects = sparse.hstack([rows.effect_matrix(self.layout.by_level), predictor.scattered], format="csr")
        inputs = {"rows": np.array([rows.outcome, rows.size, rows.repeats])} | self._level_inputs()
        return inputs | {"predictor": replace(predictor, scattered=effects).packed()}


@dataclass(frozen=True, eq=False)
class Tabulated(Sampled):
    tables: Tables

    def graph(self, density: Any) -> Any:
        return density.tabulated()

    def graph_inputs(self) -> dict[str, np.ndarray]:
        return self._stand_in_inputs() | self.tables.graph_inputs()


@dataclass(frozen=True, eq=False)
class Summed(Sampled):
    """With ``count`` nodes along each axis. They are placed by the stand-ins, so they move smoothly with the rest."""

    population: Shape
    count: int
    sharpness: np.ndarray | float

    def graph(self, density: Any) -> Any:
        return density.summed(self.population)

    @cached_property
    def _rule(self) -> nodes.NodeRule:
        if self.population.freedom == np.inf:
            return nodes.normal_rule(self.count, self.layout.by_level)
        return nodes.NodeRule(
            (np.arange(self.count)[None] + 0.5) / self.count, np.full(self.count, -np.log(self.count))
        )

    @cached_property
    def _level_reach(self) -> np.ndarray:
        reach = self.layout.rows.reach[0, 0] * np.ravel(self.sharpness)
        return np.array([reach, nodes.tail_reach(self.population, self.layout.rows.is_bounded)])

    def log_likelihood(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """What the graph gives for the rows at each point, without ``Constants``."""
        z, log_weights = self._rule.nodes[:, :, None, None], self._rule.log_weights[:, None, None]

        def evaluate(some: slice) -> np.ndarray:
            integrand = self.layout.integrand(spreads[some], terms[some])
            at = integrand.root, *self.stand_ins.at(self.layout, spreads[some], terms[some])
            if self.population.freedom == np.inf:
                u, of_nodes = Located.at(*at).effects(z)
            else:
                u, of_nodes = heavy_tailed_nodes(self.population, *at, self._level_reach, z)
            integrals = quadrature.on_nodes(integrand, self.population, np.array(u), of_nodes + log_weights)
            return integrals.log_likelihood.sum(axis=1)

        return arrays.in_chunks(evaluate, len(terms), len(self.layout.rows))

    def graph_inputs(self) -> dict[str, np.ndarray]:
        rows = self.layout.rows
        inputs = self._level_inputs() | {"predictor": self.layout.predictor.packed()} | self._rule._asdict()
        inputs["rows"] = np.column_stack(
            [rows.outcome, rows.size, rows.repeats, *rows.columns, *rows.repeats * rows.columns]
        )
        inputs |= {"counts": rows.counts, "longest": rows.counts.max(keepdims=True)}
        return inputs | ({"level_reach": self._level_reach} if self.population.freedom < np.inf else {})
