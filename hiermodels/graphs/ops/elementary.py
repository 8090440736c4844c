"""``maths.elementary`` for PyTensor's variables. Importing this module registers it."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from hiermodels.graphs import fingerprint
from hiermodels.maths import elementary, vectorised

STEP = 1e-5


class _Function(ps.UnaryScalarOp):
    resolve_dtypes: Any = ps.basic.Exp.resolve_dtypes


class Exp(_Function):
    def impl(self, *inputs: Any) -> Any:
        return np.exp(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[0]]


_EXP: Any = Exp()  # type: ignore[abstract]


class Log(_Function):
    def impl(self, *inputs: Any) -> Any:
        return np.log(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] / inputs[0]]


class Log1p(_Function):
    def impl(self, *inputs: Any) -> Any:
        return np.log1p(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] / (1 + inputs[0])]


class Step(_Function):
    def impl(self, *inputs: Any) -> Any:
        return elementary.step(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [inputs[0].zeros_like()]


class Log1mexp(_Function):
    def impl(self, *inputs: Any) -> Any:
        return elementary.log1mexp(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * _EXP(-inputs[0] - outputs[0])]


class LogNormalTail(_Function):
    def impl(self, *inputs: Any) -> Any:
        return elementary.log_normal_tail(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [-cotangents[0] * _EXP(-inputs[0] * inputs[0] / 2 - outputs[0] - elementary.LOG_ROOT_2_PI)]


class _Tail(ps.ScalarOp):
    """Its derivatives in the shapes have no closed form, so all are central differences, to about seven digits."""

    def output_types(self, types: Any) -> list[Any]:
        return [ps.float64]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        _, *shapes, side = inputs
        steps, found = [STEP, *(STEP * shape for shape in shapes)], []
        for k, step in enumerate(steps):
            ends: Any = [self(*inputs[:k], inputs[k] + own, *inputs[k + 1 :]) for own in (step, -step)]
            found.append(cotangents[0] * (ends[0] - ends[1]) / (2 * step))
        return [*found, 0 * side]


class LogGammaTail(_Tail):
    nin = 3

    def impl(self, *inputs: Any) -> Any:
        return elementary.log_gamma_tail(*inputs)


class LogBetaTail(_Tail):
    nin = 4

    def impl(self, *inputs: Any) -> Any:
        return elementary.log_beta_tail(*inputs)


def _register(scalar: Any, compiled: Any) -> None:
    register_funcify_and_cache_key(scalar)(lambda op, **options: (compiled, fingerprint.of_kernel(compiled)))
    getattr(elementary, compiled.__name__).register(TensorVariable, Elemwise(scalar()))


_register(Exp, vectorised.exp)
_register(Log, vectorised.log)
_register(Log1p, vectorised.log1p)
_register(Step, vectorised.step)
_register(Log1mexp, vectorised.log1mexp)
_register(LogNormalTail, vectorised.log_normal_tail)
_register(LogGammaTail, vectorised.log_gamma_tail)
_register(LogBetaTail, vectorised.log_beta_tail)
