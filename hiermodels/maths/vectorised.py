"""``elementary`` for Numba as plain arithmetic, right to a few units in the last place.

A call to the C library keeps LLVM from vectorising a loop. These have no calls, no branches, and no conversions between
floats and integers, so a loop over rows works on several at once. Only the tails of the gamma and the beta
iterate, by their continued fractions (DLMF 8.7.1, 8.9.2 and 8.17.22).
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, overload, register_jitable
from numpy.polynomial import Chebyshev, chebyshev
from scipy import special

from hiermodels.maths import elementary

# log 2 in two parts, of which the first times any exponent is exact.
LOG_2_HIGH, LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this to a float rounds it to a whole number, which can then be read from the low bits of the sum.
ROUNDER = 1.5 * 2**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
MANTISSA_BITS, EXPONENT_BIAS = 52, 1023
LARGEST_POWER = 708.0
# The normal's tail, over exp(−x²/2) t, is a polynomial in 2t − 1, where t = 1 / (1 + x / 4).
NORMAL_TAIL = chebyshev.cheb2poly(
    Chebyshev.interpolate(lambda s: special.erfcx(math.sqrt(8) * (1 - s) / (1 + s)) / (1 + s), 21).coef
)
MOST_TERMS, LAST_CHANGE = 20_000, 1e-14

INLINED: Any = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}
INLINED |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_inlined: Any = numba.njit(**INLINED)
_iterating: Any = numba.njit(**INLINED | {"forceinline": False})
_intrinsic: Any = intrinsic


@_intrinsic
def _to_bits(typing: Any, x: Any) -> Any:
    return numba.int64(numba.float64), lambda context, builder, signature, arguments: builder.bitcast(
        arguments[0], context.get_value_type(numba.int64)
    )


@_intrinsic
def _from_bits(typing: Any, x: Any) -> Any:
    return numba.float64(numba.int64), lambda context, builder, signature, arguments: builder.bitcast(
        arguments[0], context.get_value_type(numba.float64)
    )


@_inlined
def exp(x: float) -> float:
    """2^k × exp(r) with |r| ≤ log(2)/2. It stops growing just short of overflow, and falling just short of zero."""
    x = LARGEST_POWER if x > LARGEST_POWER else x
    x = -LARGEST_POWER if x < -LARGEST_POWER else x
    rounded = x * (1 / math.log(2)) + ROUNDER
    k = rounded - ROUNDER
    r = x - k * LOG_2_HIGH - k * LOG_2_LOW
    # Taylor's series in three parts, which the processor works out side by side.
    r2 = r * r
    low = 1 / 2 + r * (1 / 6) + r2 * (1 / 24 + r * (1 / 120))
    middle = 1 / 720 + r * (1 / 5040) + r2 * (1 / 40320 + r * (1 / 362880))
    high = 1 / 3628800 + r * (1 / 39916800) + r2 * (1 / 479001600)
    series = 1 + (r + r2 * (low + r2 * r2 * (middle + r2 * r2 * high)))
    return series * _from_bits((_to_bits(rounded) + EXPONENT_BIAS) << MANTISSA_BITS)


@_inlined
def _log_of_sum(total: float, excess: float) -> float:
    """log(total) for a positive total, from 2^k × m with m near 1. ``excess`` is total − 1, before any rounding."""
    biased = np.uint64(_to_bits(total) - ROOT_HALF_BITS + (EXPONENT_BIAS << MANTISSA_BITS)) >> np.uint64(MANTISSA_BITS)
    exponent = np.int64(biased) - EXPONENT_BIAS
    k = _from_bits(ROUNDER_BITS + exponent) - ROUNDER
    above_one = _from_bits(_to_bits(total) - (exponent << MANTISSA_BITS)) - 1 if exponent else excess
    # log m = 2 atanh((m − 1) / (m + 1)).
    s = above_one / (above_one + 2)
    s2 = s * s
    s4 = s2 * s2
    low = 2 / 3 + s2 * (2 / 5) + s4 * (2 / 7 + s2 * (2 / 9))
    high = 2 / 11 + s2 * (2 / 13) + s4 * (2 / 15 + s2 * (2 / 17) + s4 * (2 / 19))
    # The last term is zero, but passes on a NaN, and makes one of an infinity.
    return k * math.log(2) + s * (2 + s2 * (low + s4 * s4 * high)) + (total - total)


@_inlined
def log(x: float) -> float:
    return _log_of_sum(x, x - 1)


@_inlined
def log1p(x: float) -> float:
    return _log_of_sum(1 + x, x)


@_inlined
def step(x: float) -> float:
    return 1.0 if x > 0 else 0.0


@_inlined
def log1mexp(x: float) -> float:
    x = 1e-300 if x < 1e-300 else x
    series = x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x / 720)))))
    rest = exp(-x)
    return _log_of_sum(series if x < 0.01 else 1 - rest, -rest)


@_inlined
def log_normal_tail(x: float) -> float:
    t = 1 / (1 + x / 4)
    s, even, odd = 2 * t - 1, 0.0, 0.0
    for power in range(len(NORMAL_TAIL) - 2, -1, -2):
        even, odd = even * (s * s) + NORMAL_TAIL[power], odd * (s * s) + NORMAL_TAIL[power + 1]
    return log(t * (even + s * odd)) - x * x / 2


_REGISTERED: set[Any] = set()


def register_formulas() -> None:
    """Let compiled code call all that ``elementary.formula`` has listed so far."""
    for function in set(elementary.FORMULAS) - _REGISTERED:
        _REGISTERED.add(register_jitable(**INLINED)(function))


register_formulas()


@_inlined
def _lentz_step(upper: float, lower: float, numerator: float, denominator: float) -> tuple[float, float]:
    """The ratios of a continued fraction's successive numerators and denominators. Their product is its change."""
    return denominator + numerator / upper + 1e-300, 1 / (denominator + numerator * lower + 1e-300)


@_iterating
def log_gamma_tail(log_x: float, shape: float, side: float) -> float:
    if side == 0:
        return 0.0
    x = exp(log_x)
    leading, is_above = shape * log_x - x - elementary.log_gamma(shape), x > shape + 1
    if is_above:
        total = upper = x + 1 - shape
        lower = 0.0
        for n in range(1, MOST_TERMS):
            upper, lower = _lentz_step(upper, lower, n * (shape - n), x + 1 - shape + 2 * n)
            total *= upper * lower
            if not abs(upper * lower - 1) > LAST_CHANGE:
                break
        smaller = leading - log(total)
    else:
        total = term = 1 / shape
        for n in range(1, MOST_TERMS):
            term *= x / (shape + n)
            total += term
            if not term > LAST_CHANGE * total:
                break
        smaller = leading + log(total)
    return smaller if is_above == (side > 0) else log1mexp(-smaller)


@_iterating
def log_beta_tail(logit: float, a: float, b: float, side: float) -> float:
    if side == 0:
        return 0.0
    is_above = logit > log((a + 1) / (b + 1))
    if is_above:
        logit, a, b = -logit, b, a
    x, total, upper, lower = 1 / (1 + exp(-logit)), 1.0, 1.0, 0.0
    for m in range(MOST_TERMS):
        upper, lower = _lentz_step(upper, lower, -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)), 1.0)
        change = upper * lower
        upper, lower = _lentz_step(upper, lower, (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)), 1.0)
        total *= change * upper * lower
        if not abs(change - 1) + abs(upper * lower - 1) > LAST_CHANGE:
            break
    leading = -a * elementary.softplus(-logit) - b * elementary.softplus(logit)
    smaller = leading + elementary.log_rising(max(a, b), min(a, b)) - elementary.log_gamma(min(a, b)) - log(a * total)
    return smaller if is_above == (side > 0) else log1mexp(-smaller)


def _stand_for(general: Any, compiled: Any) -> None:
    overload(general, jit_options=INLINED, strict=False)(lambda *types: lambda *values: compiled(*values))


for _compiled in exp, log, log1p, step, log1mexp, log_normal_tail, log_gamma_tail, log_beta_tail:
    _stand_for(getattr(elementary, _compiled.__name__), _compiled)
