"""The graph that ``fit()`` samples: the hyperparameters alone, in coordinates where they are nearly standard normal."""

from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from hiermodels.families.graphs import hyperpriors
from hiermodels.families.hierarchy import Hierarchy
from hiermodels.inference import transport


def _transported(z: Any, mapping: transport.Transport) -> tuple[Any, Any]:
    """The map and its log Jacobian, as sums of products, which PyTensor fuses into plain loops."""
    lower, upper = (transport.STEEPNESS * (z[:, None] - edges) for edges in (transport.EDGES[:-1], transport.EDGES[1:]))
    ramps = (pt.softplus(lower) - pt.softplus(upper)) / transport.STEEPNESS - transport.AT_ZERO
    slopes = pt.exp(mapping.log_slopes + (mapping.log_slope_drift * ramps[0]).sum(axis=-1))
    u = mapping.origin + (mapping.drift * ramps[0]).sum(axis=-1) + (mapping.mix * (slopes * ramps).sum(axis=-1)).sum(axis=-1)
    return u, pt.log((slopes * (pt.sigmoid(lower) - pt.sigmoid(upper))).sum(axis=-1)).sum()


def build(hierarchy: Hierarchy, inputs: Mapping[str, np.ndarray]) -> pm.Model:
    """Everything that depends on the data or on a prior's constants is a ``pm.Data``."""
    with pm.Model(check_bounds=False, model=None) as graph:
        data = {
            name: pm.Data(name, values, shape=values.shape if name in transport.Transport._fields else [None] * values.ndim)
            for name, values in inputs.items()
        }
        z = pm.Flat("z", shape=hierarchy.dimensions)
        u, log_jacobian = _transported(z, transport.Transport(*(data[name] for name in transport.Transport._fields)))

        values, log_prior = {"coefficients": u[len(hierarchy.sampled) :]}, 0
        for i, (name, prior) in enumerate(hierarchy.sampled.items()):
            low, high, *constants = (data["prior_constants"][i, j] for j in range(2 + len(vars(prior))))
            if prior.support[1] == inf:
                values[name] = pt.exp(u[i])
                log_jacobian += u[i]
            else:
                values[name] = low + (high - low) * pt.sigmoid(u[i])
                values[f"above {name}"] = (high - low) * pt.sigmoid(-u[i])
                values[f"1-{name}"] = 1 - high + values[f"above {name}"]
                log_jacobian -= pt.softplus(u[i]) + pt.softplus(-u[i])
            pm.Deterministic(name, values[name])
            log_prior += hyperpriors.log_density(prior, constants, values[name], values.get(f"above {name}"))
        pm.Potential("log_prior", log_prior + log_jacobian)
        pm.Potential("log_likelihood", hierarchy.graph_likelihood(values, data))
    return graph
