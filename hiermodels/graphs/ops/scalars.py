"""A formula of single numbers, with its derivatives by PyTensor, as a function that a compiled loop can inline.

A loop around it is one step of a graph. Stock operations would make a dozen steps, each of which takes a tenth of a
second to compile, and fills an array of its own on every call.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from numba.np.unsafe import ndarray as numba_arrays
from pytensor.graph import rewrite_graph
from pytensor.link.numba.dispatch import numba_funcify

from hiermodels.graphs.ops.loop import NUMBER, ArrayLoop, Kernel, scaled_gradients
from hiermodels.maths import vectorised

to_fixed_tuple: Any = numba_arrays.to_fixed_tuple


def with_gradient(value: Any, varied: Sequence[Any]) -> list[Any]:
    gradient: Any = pytensor.grad(value, list(varied), disconnected_inputs="ignore")
    return [value, *gradient]


def scalar_function(formula: Callable[..., Sequence[Any]], count: int) -> Callable[..., Any]:
    """``formula`` takes so many variables, and gives at least two."""
    # They are tensors, since PyTensor's rule for its scalars gets the gradient of a product such as x * x wrong.
    tensors, inputs = [pt.dscalar() for _ in range(count)], [ps.float64() for _ in range(count)]

    @cache
    def as_scalar(x: Any) -> Any:
        if x.owner:
            return x.owner.op.scalar_op(*map(as_scalar, x.owner.inputs))
        return inputs[tensors.index(x)] if x in tensors else ps.constant(x.data)

    outputs: Any = rewrite_graph(list(formula(*tensors)), include=["canonicalize", "local_pow_specialize"])
    composite = ps.Composite(inputs, [ps.cast(as_scalar(x), "float64") for x in outputs])
    with pytensor.config.change_flags(numba__cache=False):
        return numba.njit(numba_funcify(composite, composite.make_node(*inputs)).py_func, **vectorised.INLINED)


@cache
def _summing(formula: Callable[..., Any], columns: int) -> Kernel:
    term = scalar_function(lambda x, *row: with_gradient(formula(x, *row), [x]), 1 + columns)

    def sum_of_terms(x: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total, gradient = np.zeros(1), np.empty(len(x))
        for i in range(len(x)):
            value, gradient[i] = term(x[i], *to_fixed_tuple(table[i], columns))
            total[0] += value
        return total, gradient

    return sum_of_terms


def sum_of(formula: Callable[..., Any], x: Any, table: Any) -> Any:
    """Σ formula(x[i], *table[i]), for a short vector and a table of constants."""
    operation = ArrayLoop(_summing(formula, formula.__code__.co_argcount - 1), [NUMBER, 1], scaled_gradients)
    operation.variant = formula.__qualname__
    return operation(x, table)[0].sum()
