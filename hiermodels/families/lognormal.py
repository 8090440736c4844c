"""Positive measurements whose logarithms are normal."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hiermodels.families.base import by_row
from hiermodels.families.continuous import AMOUNT, Continuous
from hiermodels.families.normal import NormalRows
from hiermodels.maths import links
from hiermodels.parameters import Points


class Lognormal(NormalRows):
    """The inverse link of the predictor is a row's median."""

    name, other_names, title = "lognormal", ("log_normal",), "lognormal"
    link, outcome = links.LOG._replace(quantity="log median", ratio="ratio"), AMOUNT
    conjugate, may_have_zeros, mean_needs_scale = None, True, True
    keywords, kinds, size_role = Continuous.keywords, Continuous.kinds, ""
    glossary = {"sigma": "sd of a row about its group, on the log scale"}

    def expected(self, points: Points, mean: np.ndarray) -> np.ndarray:
        return mean * np.exp(by_row(points, "sigma") ** 2 / 2)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return mean * np.exp(by_row(points, "sigma") * rng.standard_normal(mean.shape))

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        expected = Lognormal.expected(self, points, mean)
        return expected, expected**2 * np.expm1(by_row(points, "sigma") ** 2)

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        return pm.LogNormal.dist(eta, own[0])

    def equation(self, roles: Mapping[str, str]) -> str:
        return "LogNormal(eta[i], sigma²)"
