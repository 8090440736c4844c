"""Σ over levels of log Σ over nodes of weight × likelihood, as one operation of a graph.

PyTensor differentiates the family's density. The loop around it is ours only so that one level's rows and nodes stay in
the processor's cache: stock operations would store several arrays of rows × nodes, and take two to seven times as long.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numba.extending import register_jitable

from hiermodels.engines.general.graph_inputs import FIRST_OWN
from hiermodels.engines.general.row_sum import row_function
from hiermodels.families.base import Family
from hiermodels.graphs.ops.loop import ANY_ORDER, JIT, NUMBER, ArrayLoop, scaled_gradients
from hiermodels.maths import vectorised

uint64: Any = numba.uint64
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


@cache
def _kernel(family: type[Family]) -> Callable[..., Any]:
    of_row, own_count, each = row_function(family), len(family.priors), 1 + len(family.further)
    first, last = min(each + 1, 3), each + 1

    @register_jitable(**JIT, _nrt=False)
    def evaluate(results: Any, pairs: Any, count: int, own: Any) -> None:
        for m in range(count):
            found = of_row(pairs[0, m], pairs[1, m], pairs[2, m], pairs[first, m], pairs[last, m], *own)
            for part in range(1 + each):
                results[part, m] = found[part]
            for part in range(own_count):
                results[1 + each + part, m] = found[4 + part]

    @register_jitable(**JIT, _nrt=False)
    def sum_levels(inputs: Any, own: Any, gradients: Any, pairs: Any, results: Any) -> float:
        (eta, effects, rows, counts), (of_eta, of_effects, weights, of_spreads) = inputs, gradients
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
                for part in range(own_count):
                    of_spreads[FIRST_OWN + part] += rows[i, REPEATS] * _row_mean(
                        results[1 + each + part], i - start, weights[j]
                    )
            for a in range(effects.shape[1]):
                _add_rows(of_effects[j, a], results[1], rows[start:end, COLUMNS + effects.shape[1] + a])
                for k in range(weights.shape[1]):
                    of_effects[j, a, k] *= weights[j, k]
            start = end
        return total

    def level_sums(eta: Any, effects: Any, log_weights: Any, spreads: Any, rows: Any, counts: Any, longest: Any) -> Any:
        """The sum, and then its gradient in each of the first four inputs."""
        gradients = np.empty(eta.shape), np.zeros(effects.shape), log_weights.copy(), np.zeros(len(spreads))
        room = int(longest[0]) * log_weights.shape[1]
        inputs = np.ascontiguousarray(eta), np.ascontiguousarray(effects), rows, counts
        work = np.empty((2 + each, room)), np.empty((1 + each + own_count, room))
        own = spreads[FIRST_OWN], spreads[FIRST_OWN + 1]
        return (np.full(1, sum_levels(inputs, own, gradients, *work)), *gradients)

    return level_sums


def level_sums(
    family: Family,
    predictors: Sequence[Any],
    effects: Sequence[Any],
    log_weights: Any,
    spreads: Any,
    inputs: Mapping[str, Any],
) -> Any:
    """Each of ``effects``, and ``log_weights``, has shape (levels, nodes)."""
    step = ArrayLoop(_kernel(type(family)), [NUMBER, 2, 3, 2, 1], scaled_gradients)
    step.variant = repr(family.variant)
    eta = pt.stack(predictors, axis=1)
    rows = inputs["rows"], inputs["counts"], inputs["longest"]
    return step(eta, pt.stack(effects, axis=1), log_weights, spreads, *rows)[0].sum()
