"""Rows from each family, written apart from the library's own simulation."""

from typing import Any

import numpy as np
from scipy import special

CUTS = np.array([-1.5, -0.3, 0.6, 1.8])


def draw(family: str, eta: Any, scale: Any, rng: np.random.Generator, df: float = 4.0, cuts: Any = CUTS) -> np.ndarray:
    """``scale`` is sigma or the dispersion."""
    eta, shape = np.asarray(eta), scale**-2.0
    match family:
        case "normal":
            return rng.normal(eta, scale)
        case "student_t":
            return eta + scale * rng.standard_t(df, len(eta))
        case "lognormal":
            return rng.lognormal(eta, scale)
        case "gamma":
            return rng.gamma(shape, np.exp(eta) / shape)
        case "beta":
            return rng.beta(shape * special.expit(eta), shape * special.expit(-eta))
        case "weibull":
            return np.exp(eta) * rng.weibull(1 / scale, len(eta))
        case "ordinal":
            return 1 + np.searchsorted(cuts, eta + rng.logistic(size=len(eta)))
        case "binomial":
            return rng.binomial(1, special.expit(eta))
        case "poisson":
            return rng.poisson(np.exp(eta))
    return rng.poisson(np.exp(eta) * rng.gamma(shape, 1 / shape, len(eta)))


def censored(times: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Each row is followed for its own time, which does not depend on the outcome."""
    ends = rng.lognormal(0.5, 0.7, len(times))
    return {"y": np.minimum(times, ends), "event": 1 * (times <= ends)}
