"""A sparse Cholesky factorisation with its solve, which PyTensor lacks. The gradient is that of Smith (1995).

The matrix P is stored by the columns of its factor L: column j is ``starts[j]`` to ``starts[j + 1]``, and has its
diagonal first. ``rows`` gives each entry's row. A vector r is appended to P as a last row, so that factorising also
gives L⁻¹r. ``targets`` lists, in order, the entry that each multiplication updates. With none, those updates are
taken to be made already.
"""

import math
from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from hiermodels.graphs.ops.loop import ANY_ORDER, NUMBER, ArrayLoop

# The helpers' sums may be taken in any order. Unsigned positions spare them the check for one that counts from the end.
_jitable = register_jitable(**ANY_ORDER, _nrt=False)
ONE = np.uint64(1)


@_jitable
def _factorise(factor: np.ndarray, starts: np.ndarray, targets: np.ndarray) -> float:
    """In place. It returns log det L."""
    log_determinant, update = 0.0, uint64(0)
    for j in range(len(starts) - 1):
        diagonal, end = uint64(int(starts[j])), uint64(int(starts[j + 1]))
        factor[diagonal] = pivot = math.sqrt(factor[diagonal])
        log_determinant, inverse = log_determinant + math.log(pivot), 1 / pivot
        for a in range(diagonal + ONE, end):
            factor[a] *= inverse
        for a in range(diagonal + ONE, end if len(targets) else diagonal):
            entry = factor[a]
            for b in range(diagonal + ONE, a + ONE):
                factor[uint64(int(targets[update]))] -= entry * factor[b]
                update += ONE
    return log_determinant


@_jitable
def _solve(x: np.ndarray, factor: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> None:
    """From z to x, in place."""
    for j in range(len(x) - 1, -1, -1):
        first, last, known = uint64(int(starts[j])), uint64(int(starts[j + 1])) - ONE, 0.0
        for k in range(first + ONE, last):
            known += factor[k] * x[uint64(int(rows[k]))]
        x[j] = (x[j] + factor[last] - known) / factor[first]


def _whiten(matrix: np.ndarray, z: np.ndarray, starts: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> Any:
    factor, x, log_determinant = matrix.copy(), z.copy(), np.zeros(1)
    log_determinant[0] = _factorise(factor, starts, targets)
    _solve(x, factor, starts, rows)
    return x, log_determinant, factor


@_jitable
def _factorise_gradient(gradient: np.ndarray, factor: np.ndarray, starts: np.ndarray, targets: np.ndarray) -> None:
    """From that with respect to the factor to that with respect to the matrix, in place."""
    first_update = len(targets)
    for j in range(len(starts) - 2, -1, -1):
        diagonal, end = uint64(int(starts[j])), uint64(int(starts[j + 1]))
        below = int(starts[j + 1] - starts[j]) - 1
        first_update -= below * (below + 1) // 2
        update = uint64(first_update)
        for a in range(diagonal + ONE, end if len(targets) else diagonal):
            total, entry = 0.0, factor[a]
            for b in range(diagonal + ONE, a + ONE):
                of_target = gradient[uint64(int(targets[update]))]
                total += of_target * factor[b]
                gradient[b] -= of_target * entry
                update += ONE
            gradient[a] -= total
        inverse, total = 1 / factor[diagonal], 0.0
        for a in range(diagonal + ONE, end):
            gradient[a] *= inverse
            total += gradient[a] * factor[a]
        gradient[diagonal] = (gradient[diagonal] - total) * inverse / 2


def _whiten_gradient(
    of_x: np.ndarray,
    of_log_determinant: np.ndarray,
    x: np.ndarray,
    factor: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
) -> Any:
    """The same steps in reverse."""
    gradient, of_z = np.zeros(len(factor)), of_x.copy()
    for j in range(len(x)):
        first, last = uint64(int(starts[j])), uint64(int(starts[j + 1])) - ONE
        of_z[j] = gradient[last] = share = of_z[j] / factor[first]
        gradient[first] = of_log_determinant[0] / factor[first] - share * x[j]
        for k in range(first + ONE, last):
            row = uint64(int(rows[k]))
            of_z[row] -= share * factor[k]
            gradient[k] = -share * x[row]
    _factorise_gradient(gradient, factor, starts, targets)
    return gradient, of_z


def _backward(inputs: Any, outputs: Any, cotangents: Any) -> Any:
    return ArrayLoop(_whiten_gradient, [1, 1])(*cotangents[:2], outputs[0], outputs[2], *inputs[2:])


def from_standard_normal(matrix: Any, z: Any, starts: Any, rows: Any, targets: Any) -> tuple[Any, Any]:
    """x = L'⁻¹(L⁻¹r + z), which has precision P and mean P⁻¹r if z is standard normal; and log det L."""
    x, log_determinant, _ = ArrayLoop(_whiten, [1, NUMBER, 1], _backward)(matrix, z, starts, rows, targets)
    return x, log_determinant.sum()
