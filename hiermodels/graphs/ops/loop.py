"""A PyTensor operation made from a plain Python loop.

The kernel takes arrays and returns two: its result, and the derivative of that with respect to its first input. Numba
compiles it into the graph's machine code. Without Numba it runs as it is, which lets tests check the one by the other.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from hiermodels.graphs import fingerprint

type Kernel = Callable[..., Any]

# For kernels and their helpers. Division by zero gives infinity, and no time goes on making them callable from Python.
JIT: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# Sums may be taken in any order, which lets them be vectorised.
ANY_ORDER: dict[str, Any] = JIT | {"fastmath": {"reassoc", "contract", "nsz"}}
# In place of a count of dimensions: a vector that is known to have one entry.
NUMBER = -1


class Loop(Op):
    """A sum, whose result has one entry and whose derivative has the first input's shape."""

    __props__ = ("kernel",)
    variant = ""
    """Tells apart kernels that were generated from one piece of source."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.default_output = kernel, 0

    def __str__(self) -> str:
        return self.kernel.__name__

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(x) for x in inputs]
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=(1,)), tensors[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = self.kernel(*inputs)

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        """The chain rule, for the first input alone."""
        missing = [grad_not_implemented(self, i, x, "Only first derivatives are given.") for i, x in enumerate(inputs)]
        if not isinstance(cotangents[1].type, DisconnectedType):
            return missing
        return [cotangents[0] * outputs[1], *missing[1:]]


@cache
def _callable_from_python(kernel: Kernel) -> Kernel:
    return numba.njit(kernel, error_model="numpy")


class ArrayLoop(Loop):
    """A kernel, always compiled, that returns arrays with these numbers of ``dimensions``.

    ``backward`` takes the inputs, the outputs and their cotangents, and gives the cotangents of the leading inputs.
    """

    def __init__(self, kernel: Kernel, dimensions: Sequence[int], backward: Callable[..., Any] | None = None) -> None:
        self.kernel, self.dimensions, self.backward = kernel, dimensions, backward

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return super().__call__(*inputs, **options)

    def make_node(self, *inputs: Any) -> Apply:
        shapes = ((1,) if count == NUMBER else (None,) * count for count in self.dimensions)
        outputs = [pt.tensor(dtype="float64", shape=shape) for shape in shapes]
        return Apply(self, [pt.as_tensor(x) for x in inputs], outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        results = _callable_from_python(self.kernel)(*inputs)
        for output, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            output[0] = result

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        cotangents = [
            0 * output if isinstance(given.type, DisconnectedType) else given
            for output, given in zip(outputs, cotangents, strict=True)
        ]
        known = self.backward(inputs, outputs, cotangents) if self.backward else []
        missing = [grad_not_implemented(self, i, x, "It is a constant.") for i, x in enumerate(inputs)]
        return [*known, *missing[len(known) :]]


def scaled_gradients(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    """The backward step of a loop that gives a sum, and then its gradient in each leading input."""
    return [cotangents[0].sum() * gradient for gradient in outputs[1:]]


_compiled: dict[Kernel, Any] = {}


@register_funcify_and_cache_key(Loop)
def _to_numba(op: Loop, node: Any = None, **options: Any) -> tuple[Any, str]:
    if op.kernel not in _compiled:
        _compiled[op.kernel] = numba.njit(op.kernel, **JIT)
    return _compiled[op.kernel], op.variant + fingerprint.of_kernel(op.kernel)
