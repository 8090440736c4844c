"""``maths.affine.Affine`` in a graph. Its sizes are read from its inputs, so one compilation serves all data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from hiermodels.graphs.ops.loop import ANY_ORDER, ArrayLoop

# So many results stay in the processor's cache while every column passes over them.
CACHED_ROWS = 2048


@register_jitable(**ANY_ORDER)
def _add_scattered(result: np.ndarray, x: np.ndarray, to: np.ndarray, source: np.ndarray, values: np.ndarray) -> None:
    for k in range(len(values)):
        result[uint64(int(to[k]))] += values[k] * x[uint64(int(source[k]))]


@register_jitable(**ANY_ORDER)
def _dot(x: np.ndarray, y: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for i in range(uint64(start), uint64(stop)):
        total += x[i] * y[i]
    return total


def _forward(x: np.ndarray, dense: np.ndarray, scattered: np.ndarray) -> np.ndarray:
    """The first row of ``dense`` is the offset, and each other is a column of the matrix."""
    result = np.empty(dense.shape[1])
    for start in range(0, len(result), CACHED_ROWS):
        first, stop = uint64(start), uint64(min(start + CACHED_ROWS, len(result)))
        for i in range(first, stop):
            result[i] = dense[0, i]
        for k in range(1, len(dense)):
            factor = x[len(x) - len(dense) + k]
            for i in range(first, stop):
                result[i] += factor * dense[k, i]
    _add_scattered(result, x, scattered[0], scattered[1], scattered[2])
    return result


def _transposed(cotangent: np.ndarray, x: np.ndarray, dense: np.ndarray, scattered: np.ndarray) -> np.ndarray:
    result = np.zeros(len(x))
    for start in range(0, len(cotangent), CACHED_ROWS):
        for k in range(1, len(dense)):
            result[len(x) - len(dense) + k] += _dot(
                cotangent, dense[k], start, min(start + CACHED_ROWS, len(cotangent))
            )
    _add_scattered(result, cotangent, scattered[1], scattered[0], scattered[2])
    return result


def _backward(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    return [ArrayLoop(_transposed, [1])(cotangents[0], *inputs)]


def affine(inputs: Mapping[str, Any], name: str, x: Any) -> Any:
    return ArrayLoop(_forward, [1], _backward)(x, inputs[f"{name}_dense"], inputs[f"{name}_scattered"])
