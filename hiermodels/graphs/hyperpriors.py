"""Priors as the variables of a joint graph."""

from collections.abc import Sequence
from math import inf
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, LogTransform, Transform

from hiermodels import priors
from hiermodels.parameters import Parameters


class Standardise(Transform):
    """Lets the sampler start and step in the data's units, however large or small."""

    name = "standardised"
    ndim_supp = 0

    def __init__(self, centre: Any, scale: Any) -> None:
        self.centre, self.scale = centre, scale

    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value - self.centre) / self.scale

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.centre + self.scale * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + pt.log(self.scale)


def variable(name: str, prior: priors.Prior, start: Any, scale: Any = None, dims: Any = None) -> Any:
    """A random variable. ``scale`` is for those on the whole line, and ``start`` for improper priors."""
    transform = LogTransform() if scale is None else Standardise(start, scale)
    if isinstance(prior, priors.LKJ):
        return pm.CustomDist(
            name,
            prior.eta,
            dist=lambda eta, size: 2 * pm.Beta.dist(eta, eta, size=size) - 1,
            support_point=lambda rv, size, eta: pt.zeros_like(rv),
            default_transform=IntervalTransform(lambda *_: (-1.0, 1.0)),
            class_name="LKJ",
        )
    if prior.proper:
        kind = getattr(pm, type(prior).__name__)
        return kind(name, **vars(prior), dims=dims, **({} if scale is None else {"default_transform": transform}))
    lowest, exponent = 0 if scale is None else -inf, prior.decay[0] - 1
    return pm.CustomDist(
        name,
        logp=lambda x: pt.where(x > lowest, exponent * pt.log(x) if exponent else pt.zeros_like(x), -inf),
        support_point=lambda rv, *_: pt.zeros_like(rv) + start,
        default_transform=transform,
        class_name=type(prior).__name__,
        dims=dims,
    )


def variables(parameters: Parameters, names: Sequence[str]) -> dict[str, Any]:
    """Random variables for hyperparameters that are positive or bounded."""
    return {name: variable(name, parameters.priors[name], parameters.guess[name]) for name in names}
