"""``maths.affine.Affine`` in a graph. Its sizes are read from its inputs, so one compilation serves all data."""

from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from hiermodels.graphs.ops.loop import ANY_ORDER, ArrayLoop

# So many results stay in the processor's cache while every column passes over them.
CACHED_ROWS = 2048
HEADER = 3


@register_jitable(**ANY_ORDER)
def _add_scattered(result: np.ndarray, x: np.ndarray, packed: np.ndarray, direction: float) -> None:
    """The ``direction`` is 1 or, for the transpose, −1. Numba would compile this once for each of True and False."""
    count = uint64(packed[2])
    values = uint64(len(packed)) - count
    columns, rows = values - count, values - count - count
    to, source = (columns, rows) if direction < 0 else (rows, columns)
    for k in range(count):
        result[uint64(int(packed[to + k]))] += packed[values + k] * x[uint64(int(packed[source + k]))]


@register_jitable(**ANY_ORDER)
def _dot(x: np.ndarray, packed: np.ndarray, column: int, start: int, stop: int) -> float:
    total = 0.0
    for i in range(uint64(start), uint64(stop)):
        total += x[i] * packed[uint64(column) + i]
    return total


def _forward(x: np.ndarray, packed: np.ndarray) -> np.ndarray:
    rows, columns = int(packed[0]), int(packed[1])
    result = np.empty(rows)
    for start in range(0, rows, CACHED_ROWS):
        first, stop = uint64(start), uint64(min(start + CACHED_ROWS, rows))
        for i in range(first, stop):
            result[i] = packed[uint64(HEADER) + i]
        for k in range(columns):
            factor, column = x[len(x) - columns + k], uint64(HEADER + (k + 1) * rows)
            for i in range(first, stop):
                result[i] += factor * packed[column + i]
    _add_scattered(result, x, packed, 1.0)
    return result


def _transposed(cotangent: np.ndarray, x: np.ndarray, packed: np.ndarray) -> np.ndarray:
    rows, columns = int(packed[0]), int(packed[1])
    result = np.zeros(len(x))
    for start in range(0, rows, CACHED_ROWS):
        stop = min(start + CACHED_ROWS, rows)
        for k in range(columns):
            result[len(x) - columns + k] += _dot(cotangent, packed, HEADER + (k + 1) * rows, start, stop)
    _add_scattered(result, cotangent, packed, -1.0)
    return result


def _backward(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    return [ArrayLoop(_transposed, [1])(cotangents[0], *inputs)]


def affine(packed: Any, x: Any) -> Any:
    return ArrayLoop(_forward, [1], _backward)(x, packed)
