"""The rows of a multilevel model as numbers: what a formula makes of a table, and all that an integrator needs."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data.query import Pick, Query, split_factor
from hiermodels.data.relations import Relation

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class Factor:
    """A grouping factor, with every term of the formula that varies over it.

    Attributes:
        name: Such as "school" or "batch:cask".
        labels: Its levels, in order of first appearance, and then any that only the ``relation`` has.
        codes: Each row's position among them.
        columns: Shape (rows, effects), in the user's units.
        effects: The name of each column: "1", "ses" or "urban[Y]".
        blocks: The positions of each set of columns whose effects are correlated. Every column is in one.
        relation: If its intercepts are not independent, how the levels are related. It has the same labels.
    """

    name: str
    labels: pd.Index
    codes: np.ndarray
    columns: np.ndarray
    effects: tuple[str, ...]
    blocks: tuple[tuple[int, ...], ...]
    relation: Relation | None = None

    @property
    def predictor(self) -> str:
        """The further predictor that it belongs to, or an empty text."""
        return split_factor(self.name)[0]

    @property
    def grouping(self) -> str:
        return split_factor(self.name)[1]

    def effect_name(self, *columns: int) -> str:
        """Such as "1|school", or "zero:1|site". Two columns name their correlation."""
        prefix = f"{self.predictor}:" if self.predictor else ""
        return f"{prefix}{','.join(self.effects[column] for column in columns)}|{self.grouping}"

    def spread_name(self, column: int) -> str:
        return f"tau[{self.effect_name(column)}]"


class FurtherColumns(NamedTuple):
    """Of a further predictor, as in ``Regression``. That of a scale has no intercept, since the scale itself is one."""

    columns: np.ndarray
    coefficients: tuple[str, ...]
    units: np.ndarray
    offset: np.ndarray | float = 0.0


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
        further: By what each predicts. Their factors come last among ``factors``.
        is_weighted: For normal rows, whether the sizes are multiples of sigma², and not known variances.
    """

    outcome: np.ndarray
    size: np.ndarray | None
    offset: np.ndarray | None
    columns: np.ndarray
    coefficients: tuple[str, ...]
    factors: tuple[Factor, ...]
    units: np.ndarray | None = None
    further: dict[str, FurtherColumns] = field(default_factory=dict)
    is_weighted: bool = False

    @property
    def known_variances(self) -> np.ndarray | None:
        return None if self.is_weighted else self.size

    @property
    def typical_sd(self) -> float:
        """The sd over sigma of a row with the mean weight. The default prior is for that row's sd."""
        if "sigma" in self.further:
            return float(np.mean(np.exp(-2 * self.further["sigma"].offset)) ** -0.5)
        return float(np.mean(1 / self.size) ** -0.5) if self.is_weighted and self.size is not None else 1.0

    @property
    def largest(self) -> Factor:
        """The factor with the most levels: the one that questions ask about by default, and that is left out."""
        return max(self.factors, key=lambda factor: (not factor.predictor, len(factor.labels)))

    def query(self) -> Query:
        """Each row's linear predictor."""
        picks = {factor.name: Pick(factor.codes, factor.columns) for factor in self.factors}
        further = np.hstack([own.columns for own in self.further.values()]) if self.further else None
        return Query(self.columns, picks, self.offset, further=further)
