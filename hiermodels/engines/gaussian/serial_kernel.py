"""The loops of ``kernel``, for residuals under ar1.

A level is a row and the one before it. If their correlation is r and q = 1 / (1 − r²), the level's precision is
q (1, −r)'(1, −r) / σ², and it adds −log q to the deviance. The last entry of x is r at the median gap.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hiermodels.engines.gaussian import kernel
from hiermodels.engines.gaussian.kernel import (
    FLIP_LEFT,
    PLAIN,
    add_gradient,
    eliminate,
    int64,
    precisions,
    second_moments,
    times,
    zeros,
)
from hiermodels.graphs.ops import monomials


def _serial_deviance(
    x: np.ndarray,
    constants: np.ndarray,
    places: np.ndarray,
    stacks: np.ndarray,
    triangles: np.ndarray,
    assembly: np.ndarray,
    stages: np.ndarray,
    parents: np.ndarray,
    gaps: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    value, gradient, last, count = zeros(int64(1)), zeros(len(x)), len(x) - 1, len(gaps)
    deviance, vector = precisions(x, constants, places, stacks, triangles, int(assembly[1]))
    weight, correlations = vector[3 * count], zeros(count)
    for k in range(count):
        r = correlations[k] = np.exp(gaps[k] * np.log(x[last])) if gaps[k] > 0 else 0.0
        q = 1 / ((1 - r) * (1 + r))
        vector[k], vector[count + k], vector[2 * count + k] = weight * q, -weight * q * r, weight * q * r * r
        deviance -= triangles[4 * count + k] * np.log(q)
    blocks = times(assembly, vector, PLAIN)
    value[0] = deviance + eliminate(blocks, stages, parents)

    second_moments(blocks, stages, parents)
    by_entry = times(assembly, blocks, FLIP_LEFT)
    add_gradient(gradient, x, constants, places, stacks, triangles, vector, by_entry)
    for k in range(count):
        r, q = correlations[k], vector[k] / weight
        by_q = weight * (by_entry[k] - r * by_entry[count + k] + by_entry[2 * count + k]) - triangles[4 * count + k] / q
        gradient[last] += gaps[k] * r / x[last] * (2 * r * q * q * by_q - weight * q * by_entry[count + k])
    return value, gradient


def likelihood(values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
    return kernel.log_likelihood(_serial_deviance, (*kernel.INPUTS, "gaps"), monomials(values, inputs), inputs)
