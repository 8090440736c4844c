"""``maths.elementary`` for PyTensor's variables. Importing this module registers it."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from hiermodels.graphs import fingerprint
from hiermodels.maths import elementary, vectorised


class _Function(ps.UnaryScalarOp):
    resolve_dtypes: Any = ps.basic.Exp.resolve_dtypes


class Exp(_Function):
    def impl(self, *inputs: Any) -> Any:
        return np.exp(*inputs)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[0]]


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


def _register(general: Any, scalar: Any, compiled: Any) -> None:
    register_funcify_and_cache_key(scalar)(lambda op, **options: (compiled, fingerprint.of_kernel(compiled)))
    general.register(TensorVariable, Elemwise(scalar()))


_register(elementary.exp, Exp, vectorised.exp)
_register(elementary.log, Log, vectorised.log)
_register(elementary.log1p, Log1p, vectorised.log1p)
