"""exp, log and log1p for Numba as plain arithmetic, right to a few units in the last place.

A call to the C library keeps LLVM from vectorising a loop. These have no calls, no branches, and no conversions between
floats and integers, so a loop over rows works on several at once.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, overload

from hiermodels.maths import elementary

# log 2 in two parts, of which the first times any exponent is exact.
LOG_2_HIGH, LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this to a float rounds it to a whole number, which can then be read from the low bits of the sum.
ROUNDER = 1.5 * 2**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
MANTISSA_BITS, EXPONENT_BIAS = 52, 1023
LARGEST_POWER = 708.0

INLINED: Any = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}
INLINED |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_inlined: Any = numba.njit(**INLINED)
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


def _stand_for(general: Any, compiled: Any) -> None:
    overload(general, jit_options=INLINED)(lambda x: lambda x: compiled(x))


_stand_for(elementary.exp, exp)
_stand_for(elementary.log, log)
_stand_for(elementary.log1p, log1p)
