"""The values of a model's predictors and grouping columns in some rows, before they become a design matrix."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Labelled(NamedTuple):
    """A column of labels, as each row's position among the distinct ones."""

    codes: np.ndarray
    labels: pd.Index

    def take(self, rows: Any) -> "Labelled":
        """These rows, and in the same order the labels that they still use."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.labels)) > 0
        return Labelled((np.cumsum(used) - 1)[codes], self.labels[used])


@dataclass(frozen=True, eq=False)
class Predictors:
    """Any of a model's columns, for ``count`` rows. A column that is used both ways is in both mappings.

    Attributes:
        numbers: Dates are in days since 1970.
        codes: For categories and grouping columns, positions among the fitted labels. A new group's is past their end.
    """

    count: int
    numbers: dict[str, np.ndarray] = field(default_factory=dict)
    codes: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.numbers | self.codes)

    def arrays(self) -> list[np.ndarray]:
        """Everything that tells two rows apart."""
        return [np.zeros(self.count, np.int8), *self.numbers.values(), *self.codes.values()]

    def take(self, rows: np.ndarray) -> "Predictors":
        numbers, codes = ({name: x[rows] for name, x in kind.items()} for kind in (self.numbers, self.codes))
        return Predictors(len(rows), numbers, codes)

    def only(self, names: Collection[str]) -> "Predictors":
        numbers, codes = ({name: x for name, x in kind.items() if name in names} for kind in (self.numbers, self.codes))
        return Predictors(self.count, numbers, codes)

    def without(self, names: Collection[str]) -> "Predictors":
        return self.only(set(self.names) - set(names))

    def __or__(self, other: "Predictors") -> "Predictors":
        return Predictors(self.count, self.numbers | other.numbers, self.codes | other.codes)
