"""Elementary functions of anything: NumPy's arrays, PyTensor's variables, and numbers in a compiled loop.

A formula made of these and of arithmetic is written once, and serves all three. ``graphs/ops/elementary.py`` adds
PyTensor's versions, and ``vectorised.py`` Numba's. A formula cannot branch, so it multiplies by a ``step``, and both
of its branches must be finite.
"""

import math
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import special

LOG_ROOT_2_PI = math.log(2 * math.pi) / 2
FORMULAS: list[Callable[..., Any]] = []


def formula[Function: Callable[..., Any]](function: Function) -> Function:
    """Lists a function, so that a compiled loop may call it."""
    FORMULAS.append(function)
    return function


@singledispatch
def exp(x: Any) -> Any:
    return np.exp(x)


@singledispatch
def log(x: Any) -> Any:
    return np.log(x)


@singledispatch
def log1p(x: Any) -> Any:
    return np.log1p(x)


@singledispatch
def log1mexp(x: Any) -> Any:
    """log(1 − exp(−x)), for a positive x."""
    return np.log(-np.expm1(-np.maximum(x, 1e-300)))


@singledispatch
def log_normal_tail(x: Any) -> Any:
    """Of the chance that a standard normal is above x, which is zero or more."""
    return special.log_ndtr(-x)


@singledispatch
def log_gamma_tail(log_x: Any, shape: Any, side: Any) -> Any:
    """Of the chance that a standard gamma is above x if ``side`` is 1, or below it if −1. At 0 nothing is computed."""
    x = np.exp(log_x)
    chance = np.where(side > 0, special.gammaincc(shape, x), special.gammainc(shape, x) if np.any(side < 0) else 1)
    return np.log(np.maximum(chance, 1e-300)) * side**2


@singledispatch
def log_beta_tail(logit: Any, a: Any, b: Any, side: Any) -> Any:
    """The same for the logit of a beta."""
    chance = special.betainc(np.where(side > 0, b, a), np.where(side > 0, a, b), special.expit(-side * logit))
    return np.log(np.maximum(chance, 1e-300)) * side**2


@singledispatch
def step(x: Any) -> Any:
    """1 above zero, and otherwise 0. A comparison would not do, as PyTensor's rewrites fail on booleans."""
    return (x > 0) * 1.0


@formula
def sign(x: Any) -> Any:
    return 2 * step(x) - 1


@formula
def softplus(x: Any) -> Any:
    """log(1 + exp(x)), mirrored above zero so that nothing overflows or cancels."""
    return step(x) * x + log1p(exp(-sign(x) * x))


@formula
def log_ndtr(x: Any) -> Any:
    """Of the chance that a standard normal is below x."""
    smaller, is_above = log_normal_tail(sign(x) * x), step(x)
    return is_above * log1p(-exp(smaller)) + (1 - is_above) * smaller


@formula
def _stirling_remainder(x: Any) -> Any:
    r = 1 / (x * x)
    return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x


@formula
def _log_steps(x: Any) -> Any:
    """log Γ(x + 8) − log Γ(x), less 8 log(x + 8). The eight factors are taken in pairs."""
    pair, unit = x * (x + 7), 1 / ((x + 8) * (x + 8))
    return log(pair * unit * ((pair + 6) * unit) * ((pair + 10) * unit) * ((pair + 12) * unit))


@formula
def log_gamma(x: Any) -> Any:
    """By Stirling's series (Abramowitz and Stegun, 6.1.40), after eight steps up by Γ(x + 1) = x Γ(x)."""
    return (x - 0.5) * log(x + 8) - (x + 8) + LOG_ROOT_2_PI + _stirling_remainder(x + 8) - _log_steps(x)


@formula
def log_rising(a: Any, k: Any) -> Any:
    """log Γ(a + k) − log Γ(a), which keeps its digits for any a.

    Both are written as in ``log_gamma``, and the large terms are cancelled by hand.
    """
    leading = (a - 0.5) * log1p(k / (a + 8)) + k * (log(a + k + 8) - 1)
    remainders = _stirling_remainder(a + k + 8) - _stirling_remainder(a + 8)
    return leading + remainders - _log_steps(a + k) + _log_steps(a)
