"""Every prior on a sampled parameter as one formula, so that a new prior, or one more parameter, needs no new graph.

A parameter's coordinate u is its log, or its logit within its range. With t = rate × (u − centre), the log density of
u is, up to a constant,

    power × u − softplus_weight × log(1 + exp(t)) − exp(has_exp × t) − has_square × t² / 2.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np

from hiermodels import priors
from hiermodels.maths.elementary import exp, softplus
from hiermodels.parameters import Parameters

COORDINATES = "[coordinates]"
"""Among a graph's values, the vector of every sampled parameter's u."""


class _Row(NamedTuple):
    power: float
    rate: float = 1.0
    centre: float = 0.0
    softplus_weight: float = 0.0
    has_exp: bool = False
    has_square: bool = False


def _row(prior: priors.Prior) -> _Row:
    # Near zero, the density of u grows at the first of these rates. In a power tail, it falls at the second.
    at_zero, in_tail = prior.decay
    match prior:
        case priors.Flat() | priors.LogFlat() | priors.PowerLaw():
            return _Row(at_zero)
        case priors.Uniform() | priors.Beta() | priors.LKJ():
            return _Row(at_zero, softplus_weight=at_zero + in_tail)
        case priors.Exponential(rate) | priors.Gamma(_, rate):
            return _Row(at_zero, 1, -log(rate), has_exp=True)
        case priors.InverseGamma(shape, scale):
            return _Row(-shape, -1, log(scale), has_exp=True)
        case priors.HalfNormal(sd):
            return _Row(1, 2, log(sd) + log(2) / 2, has_exp=True)
        case priors.HalfCauchy(scale):
            return _Row(1, 2, log(scale), softplus_weight=1)
        case priors.HalfStudentT(freedom, scale):
            return _Row(1, 2, log(scale) + log(freedom) / 2, softplus_weight=(freedom + 1) / 2)
        case priors.LogNormal(mean, sd):
            return _Row(0, 1 / sd, mean, has_square=True)
    raise TypeError(f"{prior} is not a prior for a positive or a bounded parameter.")


def graph_inputs(parameters: Parameters) -> dict[str, np.ndarray]:
    table = np.array([_row(prior) for prior in parameters.sampled.values()], float).reshape(-1, len(_Row._fields))
    return {"prior_table": table, "supports": np.array([*parameters.supports.values()], float).reshape(-1, 2)}


def log_density(u: Any, power: Any, rate: Any, centre: Any, softplus_weight: Any, has_exp: Any, has_square: Any) -> Any:
    t = rate * (u - centre)
    return power * u - softplus_weight * softplus(t) - exp(has_exp * t) - has_square * t * t / 2
