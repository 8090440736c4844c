"""The graph that ``fit()`` samples: the hyperparameters alone, in coordinates where they are nearly standard normal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from hiermodels.graphs import ops, prior_table, settings
from hiermodels.maths import warp
from hiermodels.parameters import Parameters, untraded, variable_name

if TYPE_CHECKING:
    from hiermodels.engines.base import Integrator


def build(integrator: "Integrator", inputs: Mapping[str, np.ndarray]) -> pm.Model:
    """Everything that depends on the data or on a prior is a ``pm.Data``. The one free variable is ``z``."""
    parameters = integrator.parameters
    with settings.double_precision(), pm.Model(check_bounds=False, model=None) as graph:
        data = {name: pm.Data(name, values, shape=[None] * values.ndim) for name, values in inputs.items()}
        # A shared length keeps the number out of the compiled code.
        z = pm.Flat("z", shape=(pytensor.shared(np.int64(warp.width(parameters.dimensions))),))
        u, free, log_jacobian = ops.transported(z, data["lengths"], *(data[name] for name in warp.Transport._fields))
        if parameters.traded:
            u = pt.stack(untraded([u[i] for i in range(len(parameters.sampled))], parameters.traded, pt.logaddexp))
        values = _by_name(parameters, u, data["supports"]) | {prior_table.COORDINATES: u, "free": free}
        pm.Potential("log_prior", ops.sum_of(prior_table.log_density, u, data["prior_table"]) + log_jacobian)
        pm.Potential("log_likelihood", integrator.graph_likelihood(values, data))
    return graph


def _by_name(parameters: Parameters, u: Any, supports: Any) -> dict[str, Any]:
    """Only those that the likelihood reads are compiled."""
    values = {}
    for i, (name, is_bounded) in enumerate(zip(parameters.sampled, parameters.are_bounded, strict=True)):
        low, high = supports[i, 0], supports[i, 1]
        values[name] = low + (high - low) * pt.sigmoid(u[i]) if is_bounded else pt.exp(u[i])
        if is_bounded:
            values[f"1-{name}"] = 1 - high + (high - low) * pt.sigmoid(-u[i])
        pm.Deterministic(variable_name(name), values[name])
    return values
