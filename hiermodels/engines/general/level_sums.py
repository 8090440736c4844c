"""Σ over levels of log Σ over nodes of weight × likelihood, as one operation of a graph.

PyTensor differentiates the family's density. The loop around it is ours only so that one level's rows and nodes stay in
the processor's cache: stock operations would store several arrays of rows × nodes, and take two to seven times as long.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from numba.extending import register_jitable
from numba.np.unsafe import ndarray as numba_arrays
from pytensor.link.numba.dispatch import numba_funcify

from hiermodels.families.base import Family
from hiermodels.graphs.ops.loop import ANY_ORDER, Step
from hiermodels.maths import vectorised

to_fixed_tuple: Any = numba_arrays.to_fixed_tuple
# Counting references to the arrays would cost more than a small level's arithmetic.
HELPER = ANY_ORDER | {"forceinline": True, "_nrt": False}


@register_jitable(**HELPER)
def _predict(predictors: np.ndarray, eta: float, columns: np.ndarray, effects: np.ndarray, level: int) -> None:
    for k in range(len(predictors)):
        predictors[k] = eta + columns[0] * effects[0, level, k]
    for a in range(1, len(columns)):
        for k in range(len(predictors)):
            predictors[k] += columns[a] * effects[a, level, k]


@register_jitable(**HELPER)
def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for k in range(len(values)):
        total += values[k] * weights[k]
    return total


@register_jitable(**HELPER)
def _normalise(weights: np.ndarray) -> float:
    """Turn logs into shares of one, in place. Returns the log of their sum."""
    top, total = -np.inf, 0.0
    for k in range(len(weights)):
        top = max(top, weights[k])
    for k in range(len(weights)):
        weights[k] = vectorised.exp(weights[k] - top)
        total += weights[k]
    for k in range(len(weights)):
        weights[k] *= 1 / total
    return top + np.log(total)


def _row_function(family: Family, own_count: int) -> Callable[..., Any]:
    """From a row's outcome, size, predictor and ``own``: its log density, and the derivatives in the last two."""
    outcome, size, eta, *own = inputs = [ps.float64() for _ in range(3 + own_count)]
    value = family.log_density(outcome, size, eta, own)
    gradient: Any = pytensor.grad(value, [eta, *own], disconnected_inputs="ignore")
    composite = ps.Composite(inputs, [value, *(ps.cast(x, "float64") for x in gradient)])
    return numba.njit(numba_funcify(composite, composite.make_node(*inputs)).py_func, **vectorised.INLINED)


@cache
def _kernel(family: Family, own_count: int) -> Callable[..., Any]:
    row_function = _row_function(family, own_count)

    def level_sums(eta: Any, effects: Any, log_weights: Any, own: Any, rows: Any, columns: Any, counts: Any) -> Any:
        """The sum, and then its gradient in each of the first four inputs."""
        total, of_eta, of_effects, of_own = np.zeros(1), np.empty(len(eta)), np.zeros(effects.shape), np.zeros(len(own))
        weights, parameters, nodes = log_weights.copy(), to_fixed_tuple(own, own_count), log_weights.shape[1]
        longest, first = 0, 0
        for j in range(len(counts)):
            longest = max(longest, int(counts[j]))
        # For each of one level's rows: the density, its score and its other derivatives, at every node.
        at_nodes = np.empty((longest, 2 + own_count, nodes))
        for j in range(len(counts)):
            for i in range(int(counts[j])):
                _predict(at_nodes[i, 0], eta[first + i], columns[first + i], effects, j)
                outcome, size, repeats = rows[first + i, 0], rows[first + i, 1], rows[first + i, 2]
                for k in range(nodes):
                    results = row_function(outcome, size, at_nodes[i, 0, k], *parameters)
                    weights[j, k] += repeats * results[0]
                    for part in range(1, 2 + own_count):
                        at_nodes[i, part, k] = repeats * results[part]
            total[0] += _normalise(weights[j])
            for i in range(int(counts[j])):
                of_eta[first + i] = _mean(at_nodes[i, 1], weights[j])
                for part in range(own_count):
                    of_own[part] += _mean(at_nodes[i, 2 + part], weights[j])
                for a in range(len(effects)):
                    for k in range(nodes):
                        of_effects[a, j, k] += columns[first + i, a] * weights[j, k] * at_nodes[i, 1, k]
            first += int(counts[j])
        return total, of_eta, of_effects, weights, of_own

    return level_sums


def _backward(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    return [cotangents[0].sum() * gradient for gradient in outputs[1:]]


def level_sums(
    family: Family, eta: Any, effects: Sequence[Any], log_weights: Any, own: Sequence[Any], inputs: Mapping[str, Any]
) -> Any:
    """Each of ``effects``, and ``log_weights``, has shape (levels, nodes)."""
    # Numba has no use for an empty tuple, so a family with no parameters gets one that it ignores.
    own = own or [1.0]
    step = Step(_kernel(family, len(own)), [1, 1, 3, 2, 1], _backward)
    rows = inputs["rows"], inputs["level_columns"], inputs["counts"]
    return step(eta, pt.stack(effects), log_weights, pt.stack(own).astype("float64"), *rows)[0].sum()
