"""Joining and splitting vectors. Each is the other's gradient. PyTensor's own take a second longer to compile."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from hiermodels.graphs.ops.loop import ArrayLoop


def _join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    whole = np.empty(len(first) + len(second))
    for i in range(len(first)):
        whole[i] = first[i]
    for i in range(len(second)):
        whole[len(first) + i] = second[i]
    return whole


def _split(whole: np.ndarray, like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.empty(len(like)), np.empty(len(whole) - len(like))
    for i in range(len(first)):
        first[i] = whole[i]
    for i in range(len(second)):
        second[i] = whole[len(first) + i]
    return first, second


_joined = ArrayLoop(_join, [1], lambda inputs, _, cotangents: _parted(cotangents[0], inputs[0]))
_parted: Any = ArrayLoop(_split, [1, 1], lambda inputs, _, cotangents: [_joined(*cotangents)])


def joined(vectors: Sequence[Any]) -> Any:
    return reduce(_joined, vectors)


def split(vector: Any, like: Sequence[Any]) -> list[Any]:
    """A piece as long as each vector of ``like``, and then the rest."""
    pieces = [vector]
    for model in like:
        pieces += _parted(pieces.pop(), model)
    return pieces
