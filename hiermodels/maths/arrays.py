"""Small helpers for work on many rows."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hiermodels import progress

CHUNK_VALUES = 2**17


@functools.cache
def cores() -> int:
    """How many this process may use, within its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count()


def chunks(count: int, cost: int) -> list[slice]:
    """Slices that cover ``count`` items of ``cost`` values each, small enough to stay in the processor's cache."""
    # All long work passes through here, or through ``threaded``.
    progress.tick()
    size = max(1, CHUNK_VALUES // max(cost, 1))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """Its own threads would only spin against ours. The setting is global, so only the main thread touches it."""
    if threading.current_thread() is not threading.main_thread():
        return contextlib.nullcontext()
    return _thread_pools().limit(limits=1, user_api="blas")


def threaded[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """``map`` on all cores, a few items at a time. Overflow is expected far out in the tails, and stays quiet."""

    def quietly(item: Item) -> Result:
        with np.errstate(all="ignore"):
            return function(item)

    if len(items) <= 1:
        yield from map(quietly, items)
        return
    with ThreadPoolExecutor(cores()) as pool:
        for batch in batched(items, 8 * cores()):
            progress.tick()
            with _one_blas_thread():
                results = list(pool.map(quietly, batch))
            yield from results


def distinct_rows(arrays: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The first position of each distinct row of the arrays taken together, and each row's code among those."""
    first, *columns = (column for array in arrays for column in array.reshape(len(array), -1).T)
    codes, values = pd.factorize(first)
    for column in columns:
        if len(values) < len(codes) and (column != column[0]).any():
            own, values = pd.factorize(column)
            codes, values = pd.factorize(codes * len(values) + own)
    return first_positions(codes), codes


def value_by_code(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each code, the value in one of its rows, or zero if it has none."""
    found = np.zeros(codes.max() + 1, values.dtype)
    found[codes] = values
    return found


def determines(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Whether rows with the same inner code always have the same outer value."""
    return bool(np.array_equal(value_by_code(inner, outer)[inner], outer))


def in_chunks(function: Callable[[slice], np.ndarray], count: int, cost: int, axis: int = 0) -> np.ndarray:
    """A function of each of the ``chunks``, on all cores, with the results joined along an axis."""
    return np.concatenate(list(threaded(function, chunks(count, cost))), axis)


def summer(codes: np.ndarray, weights: np.ndarray | None = None, count: int | None = None) -> sparse.csr_array:
    """The matrix that sums the rows of each of so many codes, with these weights."""
    entries = np.ones(len(codes)) if weights is None else weights, (codes, np.arange(len(codes)))
    return sparse.csr_array(entries, None if count is None else (count, len(codes)))


def mean_products(columns: np.ndarray, weights: np.ndarray, centre: np.ndarray | float = 0.0) -> np.ndarray:
    """The weighted mean product of each pair of columns, about a centre."""
    total = np.zeros((columns.shape[1],) * 2)
    for rows in chunks(len(columns), min(columns.shape[1], 32)):
        block = (columns[rows] - centre) * np.sqrt(weights[rows, None])
        total += block.T @ block
    return total / weights.sum()


def first_positions(codes: np.ndarray) -> np.ndarray:
    """Where each code first appears. Codes must be in order of first appearance, so that each is a new high."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, probs: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    mass = np.cumsum(weights[order])
    return np.interp(probs * mass[-1], mass - weights[order] / 2, values[order])


def systematic_sample(weights: np.ndarray, count: int, start: float = 0.5) -> np.ndarray:
    """Positions at even steps through weights that add up to one, from ``start`` steps in. They keep their order."""
    return np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + start) / count)
