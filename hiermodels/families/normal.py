"""Measurements, and estimates with known errors."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from hiermodels.data.dataset import NUMBER, POSITIVE
from hiermodels.families.base import by_row
from hiermodels.families.continuous import LocationScale
from hiermodels.maths import links
from hiermodels.maths.distributions import Distribution, Normal
from hiermodels.maths.elementary import LOG_ROOT_2_PI, formula, log, log_ndtr
from hiermodels.parameters import Points
from hiermodels.priors import Exponential


def _sd(points: Points, size: np.ndarray) -> np.ndarray:
    """With known errors there may be no sigma, and the size is the sd itself."""
    return by_row(points, "sigma") * size if "sigma" in points else size


class NormalRows(LocationScale):
    """In a regression, the size is a row's variance: as it is known, or as a multiple of sigma²."""

    name, other_names, title = "normal", ("gaussian",), "normal"
    link, outcome, has_closed_form, has_scaled_priors, may_have_zeros = links.IDENTITY, NUMBER, True, True, False
    conjugate: ClassVar[type[Distribution] | None] = Normal
    keywords = LocationScale.keywords | {"se": "se", "variance": "variance", "weights": "precision"}
    kinds = {"se": POSITIVE, "variance": POSITIVE, "precision": POSITIVE}
    size_role, scale, priors = "se", "sigma", {"sigma": Exponential(1)}
    glossary = {"sigma": "sd of a row about its group's mean"}

    @property
    def options(self) -> dict[str, str]:
        """It is the default."""
        return {} if self.name == "normal" else super().options

    @staticmethod
    @formula
    def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
        z = (outcome - eta) / own[0]
        return -z * z / 2 - log(own[0]) - LOG_ROOT_2_PI

    @staticmethod
    @formula
    def log_tail(outcome: Any, eta: Any, own: Any, side: Any) -> Any:
        return log_ndtr(side * (eta - outcome) / own[0])

    def own_values(self, points: Points, size: np.ndarray) -> list[np.ndarray]:
        return [_sd(points, size)]

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> Normal:
        return Normal.from_moments(mean.a, mean.b**2 + _sd(points, size) ** 2)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return Normal(mean, _sd(points, size)).sample(rng)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean, np.broadcast_to(_sd(points, size) ** 2, mean.shape)

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        return outcome, 1 / (size * own[0] ** 2 if len(own) else size)

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        return pm.Normal.dist(eta, (own[0] if own else 1) * (1 if size is None else np.sqrt(size)))

    def equation(self, roles: Mapping[str, str]) -> str:
        if "variance" in roles:
            return f"Normal(eta[i], {roles['variance']}[i])"
        if "precision" in roles:
            return f"Normal(eta[i], sigma² / {roles['precision']}[i])"
        return f"Normal(eta[i], {roles['se']}[i]²)" if "se" in roles else "Normal(eta[i], sigma²)"

    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray:
        return points["sigma"] ** 2
