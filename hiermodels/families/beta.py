"""Proportions that are measured, and not counted."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from hiermodels.data.dataset import Kind
from hiermodels.families.base import by_row
from hiermodels.families.continuous import Continuous
from hiermodels.maths import links
from hiermodels.maths.elementary import exp, formula, log_beta_tail, log_gamma, softplus
from hiermodels.parameters import Points
from hiermodels.priors import Exponential


def _is_inside(x: np.ndarray) -> np.ndarray:
    return (x > 0) & (x < 1)


INSIDE = Kind(
    "a proportion strictly between 0 and 1 (for zeros, add '; zero ~ 1' to the formula; for ones, do that with 1 − the "
    "proportion; for a share of some trials, use family='binomial' with weights=; divide percentages by 100)",
    _is_inside,
)


@formula
def _shapes(eta: Any, dispersion: Any) -> tuple[Any, Any]:
    total, odds = 1 / (dispersion * dispersion), exp(eta)
    return total * (odds / (1 + odds)), total / (1 + odds)


class BetaRows(Continuous):
    name, title = "beta", "beta"
    link, outcome = links.LOGIT, INSIDE
    scale, priors = "dispersion", {"dispersion": Exponential(1)}
    glossary = {"dispersion": "1/√(a + b): larger if rows vary more about their mean"}

    @staticmethod
    @formula
    def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
        (a, b), total = _shapes(eta, own[0]), 1 / (own[0] * own[0])
        return a * outcome - total * softplus(outcome) + log_gamma(total) - log_gamma(a) - log_gamma(b)

    @staticmethod
    @formula
    def log_tail(outcome: Any, eta: Any, own: Any, side: Any) -> Any:
        a, b = _shapes(eta, own[0])
        return log_beta_tail(outcome + 0 * eta, a, b, side)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = rng.beta(*_shapes(self.predictor(mean), by_row(points, "dispersion")))
        return np.clip(drawn, 1e-300, 1 - 2**-53)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean, mean * (1 - mean) / (1 + by_row(points, "dispersion") ** -2)

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        """A row that is almost 0 or 1 says little."""
        return outcome, self.link.derivative(self.link.inverse(outcome)) / own[0] ** 2

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        return pm.Beta.dist(pm.math.sigmoid(eta) / own[0] ** 2, pm.math.sigmoid(-eta) / own[0] ** 2)

    def equation(self, roles: Mapping[str, str]) -> str:
        return "Beta(mean expit(eta[i]), a + b = 1/dispersion²)"

    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray:
        return special.polygamma(1, _shapes(special.logit(mean_outcome), points["dispersion"])).sum(axis=0)
