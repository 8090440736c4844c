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
from hiermodels.graphs.ops.loop import ANY_ORDER, JIT, ArrayLoop
from hiermodels.maths import vectorised

uint64: Any = numba.uint64
to_fixed_tuple: Any = numba_arrays.to_fixed_tuple
# The columns of ``rows``. From ``COLUMNS`` on, they are the largest factor's, and then the same times the repeats.
OUTCOME, SIZE, REPEATS, COLUMNS = range(4)
# Counting references to the arrays would cost more than a small level's arithmetic.
HELPER = ANY_ORDER | {"forceinline": True, "_nrt": False}


@register_jitable(**HELPER)
def _lay_out(pairs: np.ndarray, rows: np.ndarray, predictors: np.ndarray, effects: np.ndarray) -> None:
    """The outcome, the size and the predictors for each pair of a level's rows and nodes."""
    nodes = uint64(effects.shape[1])
    for i in range(uint64(len(rows))):
        outcome, size, column, eta = rows[i, OUTCOME], rows[i, SIZE], rows[i, COLUMNS], predictors[i, 0]
        for k in range(nodes):
            pairs[0, i * nodes + k], pairs[1, i * nodes + k] = outcome, size
            pairs[2, i * nodes + k] = eta + column * effects[0, k]
        for a in range(1, len(effects)):
            for k in range(nodes):
                pairs[2, i * nodes + k] += rows[i, COLUMNS + a] * effects[a, k]
        for a in range(1, predictors.shape[1]):
            for k in range(nodes):
                pairs[2 + a, i * nodes + k] = predictors[i, a]


@register_jitable(**HELPER)
def _add_rows(totals: np.ndarray, values: np.ndarray, factors: np.ndarray) -> None:
    """To each node's total, its values times each row's factor."""
    nodes = uint64(len(totals))
    for i in range(uint64(len(factors))):
        for k in range(nodes):
            totals[k] += factors[i] * values[i * nodes + k]


@register_jitable(**HELPER)
def _row_mean(values: np.ndarray, row: int, weights: np.ndarray) -> float:
    total, nodes = 0.0, uint64(len(weights))
    for k in range(nodes):
        total += weights[k] * values[uint64(row) * nodes + k]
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


def _row_function(family: type[Family], own_count: int) -> Callable[..., Any]:
    """From a row's outcome, size, predictor, two further ones and ``own``: its log density, and its derivatives.

    Those are in the predictor, in each further one that the family has, and in ``own``.
    """
    # Differentiated as tensors, since PyTensor's rule for its scalars gets a product such as x * x wrong.
    outcome, size, eta, first, second, *own = tensors = [pt.dscalar() for _ in range(5 + own_count)]
    further = [first, second][: len(family.further)]
    value = family.density()(outcome, size, eta, own, further[:1] + further[-1:])
    gradient: Any = pytensor.grad(value, [eta, *further, *own], disconnected_inputs="ignore")
    inputs = [ps.float64() for _ in tensors]

    @cache
    def as_scalar(x: Any) -> Any:
        if x.owner:
            return x.owner.op.scalar_op(*map(as_scalar, x.owner.inputs))
        return inputs[tensors.index(x)] if x in tensors else ps.constant(x.data)

    composite = ps.Composite(inputs, [ps.cast(as_scalar(x), "float64") for x in (value, *gradient)])
    return numba.njit(numba_funcify(composite, composite.make_node(*inputs)).py_func, **vectorised.INLINED)


@cache
def _kernel(family: type[Family], own_count: int) -> Callable[..., Any]:
    row_function, has_own, each = _row_function(family, own_count), bool(family.priors), 1 + len(family.further)
    first, last = min(each + 1, 3), each + 1

    @register_jitable(**JIT, _nrt=False)
    def evaluate(results: Any, pairs: Any, count: int, own: Any) -> None:
        for m in range(count):
            found = row_function(pairs[0, m], pairs[1, m], pairs[2, m], pairs[first, m], pairs[last, m], *own)
            for part in range(1 + each + own_count):
                results[part, m] = found[part]

    @register_jitable(**JIT, _nrt=False)
    def sum_levels(inputs: Any, own: Any, gradients: Any, pairs: Any, results: Any) -> float:
        (eta, effects, rows, counts), (of_eta, of_effects, weights, of_own) = inputs, gradients
        total, start = 0.0, 0
        for j in range(len(counts)):
            end = start + int(counts[j])
            _lay_out(pairs, rows[start:end], eta[start:end], effects[j])
            evaluate(results, pairs, (end - start) * weights.shape[1], own)
            _add_rows(weights[j], results[0], rows[start:end, REPEATS])
            total += _normalise(weights[j])
            for i in range(start, end):
                for part in range(each):
                    of_eta[i, part] = rows[i, REPEATS] * _row_mean(results[1 + part], i - start, weights[j])
                for part in range(own_count if has_own else 0):
                    of_own[part] += rows[i, REPEATS] * _row_mean(results[1 + each + part], i - start, weights[j])
            for a in range(effects.shape[1]):
                _add_rows(of_effects[j, a], results[1], rows[start:end, COLUMNS + effects.shape[1] + a])
                for k in range(weights.shape[1]):
                    of_effects[j, a, k] *= weights[j, k]
            start = end
        return total

    def level_sums(eta: Any, effects: Any, log_weights: Any, own: Any, rows: Any, counts: Any, longest: Any) -> Any:
        """The sum, and then its gradient in each of the first four inputs."""
        gradients = np.empty(eta.shape), np.zeros(effects.shape), log_weights.copy(), np.zeros(len(own))
        room = int(longest[0]) * log_weights.shape[1]
        inputs = np.ascontiguousarray(eta), np.ascontiguousarray(effects), rows, counts
        work = np.empty((2 + each, room)), np.empty((1 + each + own_count, room))
        return (np.full(1, sum_levels(inputs, to_fixed_tuple(own, own_count), gradients, *work)), *gradients)

    return level_sums


def _backward(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    return [cotangents[0].sum() * gradient for gradient in outputs[1:]]


def level_sums(
    family: Family,
    predictors: Sequence[Any],
    effects: Sequence[Any],
    log_weights: Any,
    own: Sequence[Any],
    inputs: Mapping[str, Any],
) -> Any:
    """Each of ``effects``, and ``log_weights``, has shape (levels, nodes)."""
    # Numba has no use for an empty tuple, so a family with no parameters gets one that it ignores.
    own = own or [1.0]
    step = ArrayLoop(_kernel(type(family), len(own)), [1, 2, 3, 2, 1], _backward)
    step.variant = repr(family.variant)
    eta = pt.stack(predictors, axis=1)
    rows = inputs["rows"], inputs["counts"], inputs["longest"]
    return step(eta, pt.stack(effects, axis=1), log_weights, pt.stack(own).astype("float64"), *rows)[0].sum()
