"""The deviance and its gradient for the models of ``one_factor``. It compiles in a fraction of the time of ``kernel``.

Λ/σ is [[a, 0], [c, d]] and R is [[r11, r12], [0, r22]]. With one effect, all but a and r11 are zero.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba.extending import register_jitable

from hiermodels.engines.gaussian import kernel
from hiermodels.engines.gaussian.kernel import eliminate, int64, jitable, second_moments, weighted_logs, zeros
from hiermodels.graphs.ops import JIT, monomials

INPUTS = ("constants", "places", "nodes", "sums", "targets", "fixed_parts", "stages", "parents")


@jitable
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@register_jitable(**JIT)
def _one_factor_deviance(
    x: np.ndarray,
    constants: np.ndarray,
    places: np.ndarray,
    nodes: np.ndarray,
    sums: np.ndarray,
    targets: np.ndarray,
    fixed_parts: np.ndarray,
    stages: np.ndarray,
    parents: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    last, count = len(places), sums.shape[1]
    weight, cholesky = constants[0] / x[last] ** 2, zeros(int64(3))
    for i in range(last):
        cholesky[int(places[i, 1] + places[i, 2])] = x[i] * places[i, 3] * constants[1] / x[last]
    a, c, d = cholesky[0], cholesky[1], cholesky[2]
    multipliers = (weight, weight * (c * c + d * d), -weight * a * c, weight * a * a)

    determinants, reciprocals = zeros(count), zeros(count)
    for k in range(count):
        r11, r12, r22 = nodes[0, k], nodes[1, k], nodes[2, k]
        lower = (r22 * c) ** 2 + d * d * (r12 * r12 + r22 * r22 * (1 + (r11 * a) ** 2))
        determinants[k] = 1 + (r11 * a + r12 * c) ** 2 + lower
        reciprocals[k] = 1 / determinants[k]
    block, totals = zeros(len(fixed_parts)), zeros(len(sums))
    for i in range(len(block)):
        block[i] = weight * fixed_parts[i, 0] + fixed_parts[i, 1]
    for i in range(len(sums)):
        totals[i] = _dot(sums[i], reciprocals)
        block[int(targets[i, 1])] += multipliers[int(targets[i, 0])] * totals[i]
    value = zeros(int64(1))
    value[0] = weighted_logs(determinants, nodes[3], int64(0)) + eliminate(block, stages, parents)
    value[0] -= constants[2] * np.log(weight)

    # The same steps backwards. Each "by" is the derivative with respect to something.
    second_moments(block, stages, parents)
    by_multiplier, by_reciprocal, by_log_weight = zeros(int64(4)), zeros(count), -constants[2]
    for i in range(len(block)):
        by_log_weight += weight * fixed_parts[i, 0] * block[i]
    for i in range(len(sums)):
        by_entry = block[int(targets[i, 1])]
        by_total = by_entry * multipliers[int(targets[i, 0])]
        by_multiplier[int(targets[i, 0])] += by_entry * totals[i] * weight
        by_log_weight += by_total * totals[i]
        for k in range(count):
            by_reciprocal[k] += by_total * sums[i, k]
    by_a = 2 * a * by_multiplier[3] - c * by_multiplier[2]
    by_c, by_d = 2 * c * by_multiplier[1] - a * by_multiplier[2], 2 * d * by_multiplier[1]
    for k in range(count):
        r11, r12, r22 = nodes[0, k], nodes[1, k], nodes[2, k]
        twice = 2 * reciprocals[k] * (nodes[3, k] - by_reciprocal[k] * reciprocals[k])
        by_a += twice * r11 * (r11 * a + r12 * c + r11 * a * (r22 * d) ** 2)
        by_c += twice * (r12 * (r11 * a + r12 * c) + r22 * r22 * c)
        by_d += twice * d * (r12 * r12 + r22 * r22 * (1 + (r11 * a) ** 2))

    gradient, by_cholesky = zeros(len(x)), (by_a, by_c, by_d)
    for i in range(last):
        gradient[i] = by_cholesky[int(places[i, 1] + places[i, 2])] * places[i, 3] * constants[1] / x[last]
    gradient[last] = -(2 * by_log_weight + a * by_a + c * by_c + d * by_d) / x[last]
    return value, gradient


def _either_deviance(x: np.ndarray, *inputs: Any) -> tuple[np.ndarray, np.ndarray]:
    """``inputs`` are this kernel's and then those of ``kernel``. The one that has any nodes or stacks is run."""
    if len(inputs[2]):
        return _one_factor_deviance(x, *inputs[:8])
    return kernel.multilevel_deviance(x, *inputs[8:])


def likelihood(values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
    return kernel.log_likelihood(_one_factor_deviance, INPUTS, monomials(values, inputs), inputs)


def either_likelihood(values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
    return kernel.log_likelihood(_either_deviance, (*INPUTS, *kernel.INPUTS), monomials(values, inputs), inputs)
