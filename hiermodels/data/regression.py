"""The rows of a multilevel model as numbers: what a formula makes of a table, and all that an integrator needs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hiermodels.data.query import Pick, Query

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class Factor:
    """A grouping factor, with every term of the formula that varies over it.

    Attributes:
        name: Such as "school" or "batch:cask".
        labels: Its levels, in order of first appearance.
        codes: Each row's position among them.
        columns: Shape (rows, effects), in the user's units.
        effects: The name of each column: "1", "ses" or "urban[Y]".
        blocks: The positions of each set of columns whose effects are correlated. Every column is in one.
    """

    name: str
    labels: pd.Index
    codes: np.ndarray
    columns: np.ndarray
    effects: tuple[str, ...]
    blocks: tuple[tuple[int, ...], ...]

    def effect_name(self, column: int) -> str:
        return f"{self.effects[column]}|{self.name}"

    def spread_name(self, column: int) -> str:
        return f"tau[{self.effect_name(column)}]"


@dataclass(frozen=True, eq=False)
class Regression:
    """The linear predictor of row i is offset[i] + columns[i]·β + each factor's columns[i]·b[codes[i]].

    Attributes:
        outcome: Each row's measurement or count.
        size: Each row's trials (binomial) or known variance (normal). None if the model has neither.
        offset: On the link scale, such as the log exposure. None if there is none.
        columns: Shape (rows, coefficients), in the user's units and of full rank.
        coefficients: The name of each column. "Intercept", if there is one, comes first.
        factors: In the formula's order.
        units: Of the prior on each coefficient, if a formula's interactions make them other than ``column_units``.
    """

    outcome: np.ndarray
    size: np.ndarray | None
    offset: np.ndarray | None
    columns: np.ndarray
    coefficients: tuple[str, ...]
    factors: tuple[Factor, ...]
    units: np.ndarray | None = None

    @property
    def largest(self) -> Factor:
        """The factor with the most levels: the one that questions ask about by default, and that is left out."""
        return max(self.factors, key=lambda factor: len(factor.labels))

    def query(self) -> Query:
        """Each row's linear predictor."""
        picks = {factor.name: Pick(factor.codes, factor.columns) for factor in self.factors}
        return Query(self.columns, picks, self.offset)
