"""Measurements of which a few lie far from the rest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hiermodels.data.dataset import NUMBER
from hiermodels.families.base import by_row
from hiermodels.families.continuous import LocationScale
from hiermodels.maths import links
from hiermodels.maths.elementary import formula, log, log1p, log_beta_tail, log_rising, sign
from hiermodels.parameters import Points
from hiermodels.priors import Exponential, Gamma

# With more than one degree of freedom, a row has a mean.
EXCESS = "df - 1"


def _variance(sigma: np.ndarray, df: np.ndarray) -> np.ndarray:
    return sigma**2 * np.divide(df, df - 2, out=np.full(df.shape, np.inf), where=df > 2)


class StudentRows(LocationScale):
    name, other_names, title = "student_t", ("student", "t"), "Student-t"
    link, outcome, has_scaled_priors, may_have_zeros, is_log_concave = links.IDENTITY, NUMBER, True, False, False
    scale, priors = "sigma", {"sigma": Exponential(1), EXCESS: Gamma(2, 0.1)}
    has_variance = False
    glossary = {
        "sigma": "scale of a row about its group's mean",
        "df": "degrees of freedom of the rows: fewer mean more outliers",
    }

    def reported(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"sigma": values["sigma"], "df": values[EXCESS] + 1}

    def from_reported(self, reported: Mapping[str, Any]) -> dict[str, Any]:
        if not np.all(reported["df"] > 1):
            raise ValueError(f"df must be above 1, not {reported['df']}.")
        return {"sigma": reported["sigma"], EXCESS: reported["df"] - 1}

    @staticmethod
    @formula
    def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
        z, df = (outcome - eta) / own[0], own[1] + 1
        return log_rising(df / 2, 0.5) - log(np.pi * df) / 2 - log(own[0]) - (df + 1) / 2 * log1p(z * z / df)

    @staticmethod
    @formula
    def log_tail(outcome: Any, eta: Any, own: Any, side: Any) -> Any:
        """2 asinh(t / √df) is the logit of a symmetric beta."""
        df = own[1] + 1
        x = (outcome - eta) / (own[0] * df**0.5)
        return log_beta_tail(2 * sign(x) * log(sign(x) * x + (1 + x * x) ** 0.5), df / 2, df / 2, side)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return mean + by_row(points, "sigma") * rng.standard_t(by_row(points, "df"), mean.shape)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean, np.broadcast_to(_variance(by_row(points, "sigma"), by_row(points, "df")), mean.shape)

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        return pm.StudentT.dist(own[1] + 1, mu=eta, sigma=own[0])

    def equation(self, roles: Mapping[str, str]) -> str:
        return "StudentT(df, eta[i], sigma)"

    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray:
        return _variance(points["sigma"], points["df"])
