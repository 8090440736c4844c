"""The graph that NUTS samples, run a step at a time, which spares a compilation for each design."""

import numpy as np
import pytensor
import pytest

from hiermodels.graphs import marginal
from hiermodels.inference import nuts
from hiermodels.maths import warp


def assert_graph_matches(integrator, u, twin=None, tolerance=1e-8, gradient_tolerance=1e-5):
    """At each row of u, its value is the NumPy density's but for a constant. At the first, so is its gradient."""
    twin, graph = twin or integrator.log_posterior, marginal.build(integrator, nuts.graph_inputs(integrator))
    (z,), density, size = graph.value_vars, graph.logp(), u.shape[1]
    function = pytensor.function([z], [density, pytensor.grad(density, z)], mode=pytensor.compile.Mode("py", None))
    values, gradients = zip(*(function(np.pad(row, (0, warp.width(size) - size))) for row in u), strict=True)
    assert np.ptp(values - twin(u)) < tolerance
    steps = 1e-4 * np.eye(size)
    numeric = (twin(u[0] + steps) - twin(u[0] - steps)) / 2e-4
    assert gradients[0][:size] == pytest.approx(numeric, rel=1e-5, abs=gradient_tolerance)
