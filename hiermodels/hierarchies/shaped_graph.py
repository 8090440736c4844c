"""The joint graph of a one-level model with any shape of population, as a textbook would write it."""

from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.engines.tabulated.two_arm import OddsRatios, RateRatios
from hiermodels.graphs import hyperpriors
from hiermodels.graphs.joint import linear_predictor
from hiermodels.maths import tabulated
from hiermodels.maths.tabulated import Curves

if TYPE_CHECKING:
    from hiermodels.engines.tabulated.integrator import TabulatedIntegrator


def build(integrator: "TabulatedIntegrator", labels: Sequence[str], observed: bool) -> pm.Model:
    coords = {"group": list(labels)} | ({"term": integrator.coefficients[1:]} if integrator.coefficients[1:] else {})
    # No parent, so that a call inside another model's block leaves that model alone.
    with pm.Model(coords=coords, model=None) as graph:
        linear_predictor(theta := _effects(integrator), "group")
        if observed:
            _observe(integrator.likelihood, theta)
    return graph


def _centres(integrator: "TabulatedIntegrator") -> Any:
    variables, spread = [], integrator.spread / np.sqrt(len(integrator.likelihood))
    for i, (name, scale) in enumerate(zip(integrator.coefficients, integrator.scales, strict=True)):
        label = f"coefficient_{i}" if i else name
        variables.append(hyperpriors.variable(label, integrator.priors[name], integrator.origin[i], spread / scale))
    if variables[1:]:
        pm.Deterministic("coefficient", pt.stack(variables[1:]), dims="term")
    return pt.dot(integrator.design_matrix * integrator.scales, pt.stack(variables))


def _effects(integrator: "TabulatedIntegrator") -> Any:
    priors, shape = integrator.priors, integrator.shape
    if integrator.pooling == "none":
        return pm.Normal("theta", **vars(priors["mu"]), dims="group")
    theta = _centres(integrator)
    if integrator.pooling == "partial":
        tau = hyperpriors.variable("tau", priors["tau"], integrator.spread)
        if shape.freedom == inf:
            theta += tau * pm.Normal("theta_offset", dims="group")
        else:
            theta += tau * pm.StudentT("theta_offset", nu=shape.freedom, dims="group")
        if shape.spike is not None:
            share = hyperpriors.variable("share", priors["share"], 0.5)
            theta = pt.where(pm.Bernoulli("any_effect", share, dims="group"), theta, shape.spike)
    return pm.Deterministic("theta", theta, dims="group")


def _observe(likelihood: GroupLikelihood, theta: Any) -> None:
    if isinstance(likelihood, RateRatios):
        treated, total = likelihood.cells[0], likelihood.cells.sum(axis=0)
        pm.Binomial("treated_events", total, logit_p=theta + likelihood.offset, observed=treated, dims="group")
    elif isinstance(likelihood, OddsRatios):
        # PyMC has no noncentral hypergeometric distribution, so its logarithm is read from the table.
        pm.Potential("treated_events", _curves(likelihood.curves, theta), dims="group")
    else:
        pm.Normal("estimate", theta, likelihood.se, observed=likelihood.estimate, dims="group")


def _curves(curves: Curves, theta: Any) -> Any:
    x = (theta - curves.origin) / curves.unit
    piece = (x[:, None] >= tabulated.KNOTS).sum(axis=1)
    distance, total = x - pt.constant(tabulated.ANCHORS)[piece], 0
    for power in curves.pieces[::-1]:
        total = total * distance + pt.constant(power)[np.arange(len(power)), piece]
    return total
