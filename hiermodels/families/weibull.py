"""Times to an event: log time is the predictor plus ``dispersion`` times the log of a unit exponential."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from hiermodels.data.dataset import POSITIVE, Kind
from hiermodels.families.base import by_row
from hiermodels.families.continuous import LocationScale
from hiermodels.maths import links
from hiermodels.maths.elementary import exp, formula, log, log1mexp, step
from hiermodels.parameters import Points
from hiermodels.priors import Exponential

TIME = Kind(
    "a time above zero (for an event before the first look, give that look's time, and 'left' in censored=)",
    POSITIVE.valid,
)


class Weibull(LocationScale):
    """The inverse link of the predictor is the time by which 63% have had the event."""

    name, title = "weibull", "Weibull"
    link, outcome = links.LOG._replace(quantity="log time", ratio="time ratio"), TIME
    scale, priors = "dispersion", {"dispersion": Exponential(1)}
    may_have_zeros, mean_needs_scale, is_time = False, True, True
    glossary = {"dispersion": "1/shape: below 1 the hazard rises with time, and above 1 it falls"}

    @staticmethod
    @formula
    def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
        z = (outcome - eta) / own[0]
        return z - exp(z) - log(own[0])

    @staticmethod
    @formula
    def log_tail(outcome: Any, eta: Any, own: Any, side: Any) -> Any:
        hazard = exp((outcome - eta) / own[0])
        return step(-side) * log1mexp(hazard) - step(side) * hazard

    def expected(self, points: Points, mean: np.ndarray) -> np.ndarray:
        return mean * special.gamma(1 + by_row(points, "dispersion"))

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return mean * rng.standard_exponential(mean.shape) ** by_row(points, "dispersion")

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        expected = self.expected(points, mean)
        return expected, mean**2 * special.gamma(1 + 2 * by_row(points, "dispersion")) - expected**2

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        return pm.Weibull.dist(1 / own[0], pm.math.exp(eta))

    def equation(self, roles: Mapping[str, str]) -> str:
        return "Weibull(shape 1/dispersion, scale exp(eta[i]))"

    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray:
        return np.pi**2 / 6 * points["dispersion"] ** 2
