"""What the families of measurements share. Their densities take the outcome on the link scale."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from hiermodels.data.dataset import POSITIVE, Kind
from hiermodels.families.base import Family, by_row
from hiermodels.parameters import Points

# In place of a size, a row's code: it was measured, it is censored on the right or the left, or it is an extra zero.
MEASURED, RIGHT, LEFT, ZERO = 1.0, 2.0, 3.0, 4.0
AMOUNT = Kind(
    "a number above zero (for zeros, add '; zero ~ 1' to the formula; for negative numbers, use family='student_t' or "
    "'normal')",
    POSITIVE.valid,
)


class Continuous(Family):
    """Its first parameter is its ``scale``."""

    keywords: ClassVar[dict[str, str]] = {"censored": "censored"}
    kinds: ClassVar[dict[str, Kind]] = {}
    size_role = ""
    outcome: ClassVar[Kind]
    both_sides, split = "a row that is not censored", "rows that are all censored from the rest"
    all_at_end = "Every row is censored on the left", "Every row is censored on the right"

    def outcome_kind(self, roles: Mapping[str, Any], is_pair: bool) -> Kind:
        return self.outcome

    def coded(
        self, outcome: np.ndarray, size: np.ndarray | None, censored: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return self.link.forward(outcome), None

    def own_values(self, points: Points, size: np.ndarray) -> list[np.ndarray]:
        return [by_row(points, name) for name in self.priors]

    @staticmethod
    @abstractmethod
    def log_tail(outcome: Any, eta: Any, own: Any, side: Any) -> Any:
        """A formula for the log chance of a higher outcome if ``side`` is 1, or a lower if −1. At 0 it is ignored."""

    def log_constant(self, outcome: np.ndarray, size: np.ndarray) -> np.ndarray:
        """From the density on the link scale to that in the outcome's own units."""
        return -np.log(self.link.derivative(self.link.inverse(outcome)))

    def chance(self, points: Points, mean: np.ndarray, at: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            own = self.own_values(points, np.ones(1))
            return np.exp(self.log_tail(self.predictor(at), self.predictor(mean), own, np.ones(1)))

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        return outcome, np.full(len(outcome), own[0] ** -2.0)


class LocationScale(Continuous):
    """On the link scale, the outcome is the predictor plus the scale times some standard noise."""

    def width(self, own: Any, further: Any) -> Any:
        return own[0]
