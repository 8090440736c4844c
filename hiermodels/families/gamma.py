"""Positive measurements whose sd is ``dispersion`` times their mean."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from hiermodels.families.base import by_row
from hiermodels.families.continuous import AMOUNT, Continuous
from hiermodels.maths import links
from hiermodels.maths.elementary import exp, formula, log, log_gamma, log_gamma_tail
from hiermodels.parameters import Points
from hiermodels.priors import Exponential


class GammaRows(Continuous):
    name, title = "gamma", "gamma"
    link, outcome = links.LOG._replace(quantity="log mean", ratio="ratio of means"), AMOUNT
    scale, priors, has_usual_score = "dispersion", {"dispersion": Exponential(1)}, True
    glossary = {"dispersion": "sd of a row, as a share of its mean"}

    @staticmethod
    @formula
    def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
        shape = 1 / (own[0] * own[0])
        return shape * (outcome - eta - exp(outcome - eta) + 1) + (shape * (log(shape) - 1) - log_gamma(shape))

    @staticmethod
    @formula
    def log_tail(outcome: Any, eta: Any, own: Any, side: Any) -> Any:
        shape = 1 / (own[0] * own[0])
        return log_gamma_tail(outcome - eta + log(shape), shape, side)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shape = by_row(points, "dispersion") ** -2
        return mean * rng.standard_gamma(shape, mean.shape) / shape

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean, (mean * by_row(points, "dispersion")) ** 2

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        return pm.Gamma.dist(own[0] ** -2, pm.math.exp(-eta) / own[0] ** 2)

    def equation(self, roles: Mapping[str, str]) -> str:
        return "Gamma(mean exp(eta[i]), shape 1/dispersion²)"

    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray:
        return special.polygamma(1, points["dispersion"] ** -2)
