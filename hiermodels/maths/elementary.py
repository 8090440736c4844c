"""exp, log and log1p of anything: NumPy's arrays, PyTensor's variables, and numbers in a compiled loop.

A formula made of these and of arithmetic is written once, and serves all three. ``graphs/ops/elementary.py`` adds
PyTensor's versions, and ``vectorised.py`` Numba's.
"""

from functools import singledispatch
from typing import Any

import numpy as np


@singledispatch
def exp(x: Any) -> Any:
    return np.exp(x)


@singledispatch
def log(x: Any) -> Any:
    return np.log(x)


@singledispatch
def log1p(x: Any) -> Any:
    return np.log1p(x)


def log_rising(a: Any, k: Any) -> Any:
    """log Γ(a + k) − log Γ(a), which keeps its digits for any a.

    Both are written by Stirling's series (Abramowitz and Stegun, 6.1.40), and the large terms are cancelled by hand.
    The series needs a ≥ 10, so a is first stepped up by Γ(a + 1) = a Γ(a).
    """

    def remainder(x: Any) -> Any:
        r = 1 / (x * x)
        return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / x

    stepped, ratio = a + 10, 1.0
    for step in range(10):
        ratio = ratio * (1 + k / (a + step))
    leading = (stepped - 0.5) * log1p(k / stepped) + k * (log(stepped + k) - 1)
    return leading + remainder(stepped + k) - remainder(stepped) - log(ratio)
