"""Two PyTensor operations that the stock ones do inaccurately or slowly."""

import hashlib
import marshal
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numba
import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

SERIES_FROM = 10.0


def _excess(x: float) -> float:
    shifted, product = x, 1.0
    while 0 < shifted < SERIES_FROM:
        product *= shifted
        shifted += 1
    r = 1 / (shifted * shifted)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / shifted + math.log(2 * math.pi) / 2
    if shifted == x:
        return series - np.log(x) / 2
    return series + (shifted - 0.5) * np.log(shifted) - np.log(product) - x * np.log(x) - (shifted - x)


def _excess_slope(x: float) -> float:
    shifted, total = x, 0.0
    while 0 < shifted < SERIES_FROM:
        total += 1 / shifted
        shifted += 1
    r = 1 / (shifted * shifted)
    series = -0.5 / shifted - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return series if shifted == x else series + np.log(shifted / x) - total


class _Kernel(ps.UnaryScalarOp):
    kernel: ClassVar[Callable[[float], float]]

    def impl(self, x: float) -> float:
        return type(self).kernel(np.float64(x))


class ExcessSlope(_Kernel):
    kernel = _excess_slope


class Excess(_Kernel):
    kernel = _excess

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0] * ExcessSlope()(inputs[0])]


log_gamma_excess = Elemwise(Excess())
"""log Γ(x) − (x log x − x), by Stirling's series. Differences of it do not cancel, and nor do their gradients."""


def log_rising(a: Any, k: Any) -> Any:
    """log Γ(a + k) − log Γ(a) − (k log k − k), for k > 0."""
    return log_gamma_excess(a + k) - log_gamma_excess(a) + a * pt.log1p(k / a) + k * pt.log1p(a / k)


def _integrate(weights: np.ndarray, sums: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size, effects = len(prior), 1 if len(weights) == 1 else 2
    width, last = (size - 1) // effects, size - 1
    matrix, slopes, value = prior.copy(), np.zeros(weights.shape), np.zeros(1)
    for returning in range(2):
        for a in range(effects):
            for b in range(effects):
                for i in range(width + 1):
                    row, own_row = (a * width + i, i) if i < width else (last, width + a)
                    for j in range(width + 1):
                        column, own_column = (b * width + j, j) if j < width else (last, width + b)
                        entry = matrix[row, column]
                        for k in range(len(sums)):
                            if returning:
                                slopes[a + b, k] += entry * sums[k, own_row, own_column]
                            else:
                                entry += weights[a + b, k] * sums[k, own_row, own_column]
                        matrix[row, column] = entry
        if returning:
            break
        for p in range(last):
            pivot = matrix[p, p]
            value[0] += np.log(pivot)
            for i in range(size):
                for j in range(size):
                    if i != p and j != p:
                        matrix[i, j] -= matrix[i, p] * matrix[p, j] / pivot
            for i in range(size):
                matrix[i, p] = matrix[p, i] = matrix[p, i] / pivot
            matrix[p, p] = -1 / pivot
        value[0] += matrix[last, last]
        # The derivative with respect to the whole matrix is A⁻¹ + v v', with v = (A⁻¹b, −1).
        for i in range(last):
            for j in range(last):
                matrix[i, j] = matrix[i, last] * matrix[j, last] - matrix[i, j]
        for i in range(last):
            matrix[i, last] = matrix[last, i] = -matrix[i, last]
        matrix[last, last] = 1
    return value, slopes


class IntegrateCoefficients(Op):
    """−2 log of the integral, over regression coefficients, of a product of normal densities.

    ``weights`` holds each pattern's precision (one row, or the three distinct entries of a 2 × 2), and ``sums`` its
    sums of products of (design, estimates). With ``prior`` they add up to [[A, b], [b', q]], and the result is
    log det A + q − b'A⁻¹b, with its gradient. Plain loops beat LAPACK at this size, and can be cached as machine code.
    """

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(x) for x in inputs]
        return Apply(self, tensors, [pt.tensor(shape=(1,)), tensors[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = _integrate(*inputs)

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [(1,), arguments[-1][0]]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        from pytensor.gradient import grad_not_implemented

        return [cotangents[0] * outputs[1], *(grad_not_implemented(self, i, inputs[i]) for i in (1, 2))]


def _register(op_type: type, kernel: Callable[..., Any]) -> None:
    compiled = numba.njit(kernel, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
    key = hashlib.sha256(marshal.dumps(kernel.__code__.replace(co_filename=""), 0)).hexdigest()
    register_funcify_and_cache_key(op_type)(lambda op, node=None, **options: (compiled, key))


_register(Excess, _excess)
_register(ExcessSlope, _excess_slope)
_register(IntegrateCoefficients, _integrate)
