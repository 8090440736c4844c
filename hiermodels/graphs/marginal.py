"""The graph that ``fit()`` samples: the hyperparameters alone, in coordinates where they are nearly standard normal."""

from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from hiermodels.graphs import hyperpriors, ops, settings
from hiermodels.maths import warp
from hiermodels.parameters import Parameters, untraded, variable_name

if TYPE_CHECKING:
    from hiermodels.engines.base import Integrator


def build(integrator: "Integrator", inputs: Mapping[str, np.ndarray]) -> pm.Model:
    """Everything that depends on the data or on a prior's constants is a ``pm.Data``.

    The free variables are ``z``, which the transport reshapes, and ``whitened``, which it leaves alone.
    """
    parameters = integrator.parameters
    with settings.double_precision(), pm.Model(check_bounds=False, model=None) as graph:
        data = {name: pm.Data(name, values, shape=[None] * values.ndim) for name, values in inputs.items()}
        values, log_prior = _transported(parameters, data) if parameters.transported else ({}, pt.zeros(()))
        if parameters.whitened:
            # A shared length keeps the number out of the compiled code.
            whitened = pm.Flat("whitened", shape=(pytensor.shared(np.int64(parameters.whitened)),))
            values["free"] = pt.concatenate([values["free"], whitened]) if parameters.free else whitened
        pm.Potential("log_prior", log_prior)
        pm.Potential("log_likelihood", integrator.graph_likelihood(values, data))
    return graph


def _transported(parameters: Parameters, data: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """The values of the sampled and free parameters, and the log prior density of ``z``."""
    count = parameters.transported
    z, log_prior = pm.Flat("z", shape=warp.width(count, parameters.whitened)), 0
    if z.type.shape[0] > count:
        z, log_prior = z[:count], -(z[-1] ** 2) / 2
    moved = ops.transported(z, *(data[name] for name in warp.Transport._fields))
    log_jacobian = moved[count]

    values = {"free": moved[len(parameters.sampled) : -1]}
    moved = untraded([moved[i] for i in range(len(parameters.sampled))], parameters.traded, pt.logaddexp)
    for i, (name, prior) in enumerate(parameters.sampled.items()):
        low, high, *constants = (data["prior_constants"][i, j] for j in range(2 + len(vars(prior))))
        if prior.support[1] == inf:
            values[name] = pt.exp(moved[i])
            log_jacobian += moved[i]
        else:
            values[name] = low + (high - low) * pt.sigmoid(moved[i])
            values[f"above {name}"] = (high - low) * pt.sigmoid(-moved[i])
            values[f"1-{name}"] = 1 - high + values[f"above {name}"]
            log_jacobian -= pt.softplus(moved[i]) + pt.softplus(-moved[i])
        pm.Deterministic(variable_name(name), values[name])
        log_prior += hyperpriors.log_density(prior, constants, values[name], values.get(f"above {name}"))
    return values, log_prior + log_jacobian
