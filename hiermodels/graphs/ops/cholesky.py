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

from hiermodels.graphs.ops.loop import NUMBER, ArrayLoop


def _whiten(matrix: np.ndarray, z: np.ndarray, starts: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> Any:
    factor, x, log_determinant, update = matrix.copy(), np.empty(len(z)), np.zeros(1), uint64(0)
    for j in range(len(z)):
        diagonal, end = uint64(int(starts[j])), uint64(int(starts[j + 1]))
        factor[diagonal] = pivot = math.sqrt(factor[diagonal])
        log_determinant[0] += math.log(pivot)
        for a in range(diagonal + uint64(1), end):
            factor[a] = entry = factor[a] / pivot
            for b in range(diagonal + uint64(1), a + uint64(1) if len(targets) else diagonal):
                factor[uint64(int(targets[update]))] -= entry * factor[b]
                update += uint64(1)
    for j in range(len(z) - 1, -1, -1):
        first, last = int(starts[j]), int(starts[j + 1]) - 1
        remainder = z[j] + factor[last]
        for k in range(first + 1, last):
            remainder -= factor[k] * x[int(rows[k])]
        x[j] = remainder / factor[first]
    return x, log_determinant, factor


def _whiten_gradient(
    of_x: np.ndarray,
    of_log_determinant: np.ndarray,
    x: np.ndarray,
    factor: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    targets: np.ndarray,
) -> Any:
    """The same steps in reverse. ``gradient`` is with respect to the factor at first, and to the matrix in the end."""
    gradient, of_z = np.zeros(len(factor)), of_x.copy()
    for j in range(len(x)):
        first, last = int(starts[j]), int(starts[j + 1]) - 1
        of_z[j] = gradient[last] = share = of_z[j] / factor[first]
        gradient[first] = of_log_determinant[0] / factor[first] - share * x[j]
        for k in range(first + 1, last):
            of_z[int(rows[k])] -= share * factor[k]
            gradient[k] = -share * x[int(rows[k])]

    first_update = len(targets)
    for j in range(len(x) - 1, -1, -1):
        diagonal, end = uint64(int(starts[j])), uint64(int(starts[j + 1]))
        below = int(starts[j + 1] - starts[j]) - 1
        first_update -= below * (below + 1) // 2
        update = uint64(first_update)
        for a in range(diagonal + uint64(1), end if len(targets) else diagonal):
            total = 0.0
            for b in range(diagonal + uint64(1), a + uint64(1)):
                of_target = gradient[uint64(int(targets[update]))]
                total += of_target * factor[b]
                gradient[b] -= of_target * factor[a]
                update += uint64(1)
            gradient[a] -= total
        for a in range(diagonal + uint64(1), end):
            gradient[a] /= factor[diagonal]
            gradient[diagonal] -= gradient[a] * factor[a]
        gradient[diagonal] /= 2 * factor[diagonal]
    return gradient, of_z


def _backward(inputs: Any, outputs: Any, cotangents: Any) -> Any:
    return ArrayLoop(_whiten_gradient, [1, 1])(*cotangents[:2], outputs[0], outputs[2], *inputs[2:])


def from_standard_normal(matrix: Any, z: Any, starts: Any, rows: Any, targets: Any) -> tuple[Any, Any]:
    """x = L'⁻¹(L⁻¹r + z), which has precision P and mean P⁻¹r if z is standard normal; and log det L."""
    x, log_determinant, _ = ArrayLoop(_whiten, [1, NUMBER, 1], _backward)(matrix, z, starts, rows, targets)
    return x, log_determinant.sum()
