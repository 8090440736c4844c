"""Measurements, and estimates with known errors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hiermodels.data.dataset import NUMBER, POSITIVE, Kind
from hiermodels.families.base import Family
from hiermodels.maths import links
from hiermodels.maths.distributions import Distribution, Normal
from hiermodels.parameters import Points


def _sd(points: Points, size: np.ndarray) -> np.ndarray:
    """With known errors there may be no sigma, and the size is the sd itself."""
    return points["sigma"][:, None] * size if "sigma" in points else size


class NormalRows(Family):
    """Under a formula, the size is a row's known variance, and there is then no sigma."""

    name, other_names, title = "normal", ("gaussian",), "normal"
    link, conjugate, has_closed_form = links.IDENTITY, Normal, True
    keywords, kinds = {"se": "se", "variance": "variance"}, {"se": POSITIVE, "variance": POSITIVE}
    size_role = "se"

    @property
    def options(self) -> dict[str, str]:
        """It is the default."""
        return {}

    def outcome_kind(self, roles: Mapping[str, Any], is_pair: bool) -> Kind:
        return NUMBER

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> Normal:
        return Normal.from_moments(mean.a, mean.b**2 + _sd(points, size) ** 2)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return Normal(mean, _sd(points, size)).sample(rng)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean, np.broadcast_to(_sd(points, size) ** 2, mean.shape)

    def log_probability(self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        sd = _sd(points, size)
        return -(((outcome - mean) / sd) ** 2) / 2 - np.log(np.sqrt(2 * np.pi) * sd)

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        return outcome, 1 / (size * own[0] ** 2 if len(own) else size)

    def observe(self, name: str, outcome: np.ndarray, size: np.ndarray | None, eta: Any, own: Any) -> None:
        import pymc as pm

        pm.Normal(name, eta, own[0] if size is None else np.sqrt(size), observed=outcome, dims="row")

    def equation(self, roles: Mapping[str, str]) -> str:
        if "variance" in roles:
            return f"Normal(eta[i], {roles['variance']}[i])"
        return f"Normal(eta[i], {roles['se']}[i]²)" if roles else "Normal(eta[i], sigma²)"

    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray:
        return points["sigma"] ** 2
