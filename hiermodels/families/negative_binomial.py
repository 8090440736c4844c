"""Poisson counts whose rates have gamma noise, with mean 1 and sd ``dispersion``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hiermodels.families.base import Grouped, by_row
from hiermodels.families.poisson import Poisson
from hiermodels.maths.elementary import exp, formula, log, log1p, log_rising
from hiermodels.parameters import Points
from hiermodels.priors import Exponential


class NegativeBinomial(Poisson):
    name, other_names, title = "negative_binomial", ("negbinomial",), "negative binomial"
    priors = {"dispersion": Exponential(1)}
    scale, glossary = "dispersion", {"dispersion": "rows' extra variation, as a share of their mean"}
    conjugate, sums_rows, overdispersed = None, False, None

    @staticmethod
    @formula
    def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
        variance = own[0] * own[0]
        return outcome * eta - (outcome + 1 / variance) * log1p(size * variance * exp(eta))

    @staticmethod
    @formula
    def log_normaliser(outcome: Any, own: Any) -> Any:
        shape = 1 / (own[0] * own[0])
        return log_rising(shape, outcome) - outcome * log(shape)

    def _shape_of_total(self, rows: Grouped, means: np.ndarray, own: Any) -> Any:
        return rows.total(means) ** 2 / (own[0] ** 2 * rows.total(means**2))

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shape = np.maximum(by_row(points, "dispersion"), 1e-9) ** -2
        return super().simulate(points, mean * rng.standard_gamma(shape, mean.shape) / shape, size, rng)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return size * mean, size * mean * (1 + size * mean * by_row(points, "dispersion") ** 2)

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        estimates, precisions = super().rough_rows(outcome, size, own)
        return estimates, precisions / (1 + precisions * own[0] ** 2)

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        return pm.NegativeBinomial.dist(mu=pm.math.exp(eta), alpha=own[0] ** -2)

    def equation(self, roles: Mapping[str, str]) -> str:
        return f"NegativeBinomial(mean {self._mean_text(roles)}, shape 1/dispersion²)"

    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray:
        return np.log1p(1 / mean_outcome + points["dispersion"] ** 2)
