"""The sum of the rows' log densities, with its gradient, in one pass."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from hiermodels.engines.general.graph_inputs import FIRST_OWN
from hiermodels.families.base import Family
from hiermodels.graphs.ops.loop import ANY_ORDER, NUMBER, ArrayLoop, scaled_gradients
from hiermodels.graphs.ops.scalars import scalar_function, with_gradient


@cache
def row_function(family: type[Family]) -> Callable[..., Any]:
    """From a row's outcome, size, predictor, two further ones and two of the family's own parameters.

    It gives the log density, and the derivative in each of the last five. Any that the family lacks are ignored.
    """

    def formula(outcome: Any, size: Any, *varied: Any) -> list[Any]:
        eta, further, own = varied[0], varied[1:3][: len(family.further)], varied[3:][: len(family.priors)]
        return with_gradient(family.density()(outcome, size, eta, own, further[:1] + further[-1:]), varied)

    return scalar_function(formula, 7)


@cache
def _kernel(family: type[Family]) -> Callable[..., Any]:
    of_row, further = row_function(family), len(family.further)

    @register_jitable(**ANY_ORDER, _nrt=False)
    def fill(gradients: Any, eta: Any, first: Any, last: Any, spreads: Any, rows: Any) -> float:
        (of_eta, of_first, of_last, of_spreads), own = gradients, (spreads[FIRST_OWN], spreads[FIRST_OWN + 1])
        total = of_scale = of_other = 0.0
        for i in range(len(eta)):
            others = first[i] if further > 0 else 0.0, last[i] if further > 1 else 0.0
            found, repeats = of_row(rows[0, i], rows[1, i], eta[i], *others, *own), rows[2, i]
            total, of_eta[i] = total + repeats * found[0], repeats * found[1]
            if further > 0:
                of_first[i] = repeats * found[2]
            if further > 1:
                of_last[i] = repeats * found[3]
            of_scale, of_other = of_scale + repeats * found[4], of_other + repeats * found[5]
        of_spreads[FIRST_OWN], of_spreads[FIRST_OWN + 1] = of_scale, of_other
        return total

    def row_sum(eta: Any, first: Any, last: Any, spreads: Any, rows: Any) -> Any:
        total = np.empty(1)
        gradients = np.empty(len(eta)), np.empty(len(first)), np.empty(len(last)), np.zeros(len(spreads))
        total[0] = fill(gradients, eta, first, last, spreads, rows)
        return (total, *gradients)

    return row_sum


def row_sum(family: Family, eta: Any, further: Sequence[Any], spreads: Any, rows: Any) -> Any:
    """``rows`` holds the outcomes, the sizes and the repeats."""
    step = ArrayLoop(_kernel(type(family)), [NUMBER, 1, 1, 1, 1], scaled_gradients)
    step.variant = repr(family.variant)
    return step(eta, *[*further, np.empty(0), np.empty(0)][:2], spreads, rows)[0].sum()
