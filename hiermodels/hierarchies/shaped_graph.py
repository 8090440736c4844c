"""The joint graph of a one-level model with any shape of population, as a textbook would write it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hiermodels.graphs import hyperpriors
from hiermodels.graphs.joint import linear_predictor

if TYPE_CHECKING:
    from hiermodels.engines.tabulated import OneLevelIntegrator


def build(integrator: "OneLevelIntegrator", labels: Sequence[str], observed: bool) -> pm.Model:
    coords = {"group": list(labels)} | ({"term": integrator.coefficients[1:]} if integrator.coefficients[1:] else {})
    # No parent, so that a call inside another model's block leaves that model alone.
    with pm.Model(coords=coords, model=None) as graph:
        linear_predictor(theta := _effects(integrator), "group")
        if observed:
            integrator.likelihood.observe(theta)
    return graph


def _centres(integrator: "OneLevelIntegrator") -> Any:
    variables, spread = [], integrator.spread / np.sqrt(len(integrator.likelihood))
    origin = integrator.standardisation.origin
    for i, (name, scale) in enumerate(zip(integrator.coefficients, integrator.scales, strict=True)):
        label = f"coefficient_{i}" if i else name
        variables.append(hyperpriors.variable(label, integrator.priors[name], origin[i], spread / scale))
    if variables[1:]:
        pm.Deterministic("coefficient", pt.stack(variables[1:]), dims="term")
    return pt.dot(integrator.groups.design_matrix * integrator.scales, pt.stack(variables))


def _effects(integrator: "OneLevelIntegrator") -> Any:
    priors, shape = integrator.priors, integrator.shape
    if not integrator.pooling.has_centre:
        return pm.Normal("theta", **vars(priors["mu"]), dims="group")
    theta = _centres(integrator)
    if integrator.pooling.has_spread:
        tau = hyperpriors.variable("tau", priors["tau"], integrator.spread)
        theta += tau * shape.variable("theta_offset", dims="group")
        if shape.spike is not None:
            share = hyperpriors.variable("share", priors["share"], 0.5)
            theta = pt.where(pm.Bernoulli("any_effect", share, dims="group"), theta, shape.spike)
    return pm.Deterministic("theta", theta, dims="group")
