"""The inverses of some small matrices M = L L' + scale² × noise, whose number and sizes are read from the inputs.

``spreads`` holds the scale first, and each L row by row. ``blocks`` has a row for each matrix: its size, where its L
starts, and the multiple of its log determinant to add up. The noises, and the inverses, are laid end to end.
"""

from typing import Any

import numpy as np

from hiermodels.graphs.ops.loop import NUMBER, ArrayLoop


def _invert(spreads: np.ndarray, blocks: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found, log_determinants, start = np.empty(len(noise)), np.zeros(1), 0
    for block in range(len(blocks)):
        size, root = int(blocks[block, 0]), int(blocks[block, 1])
        for entry in range(size * size):
            i, j = divmod(entry, size)
            found[start + entry] = spreads[0] * spreads[0] * noise[start + entry]
            for k in range(size):
                found[start + entry] += spreads[root + i * size + k] * spreads[root + j * size + k]
        # Gauss–Jordan elimination, in place.
        for k in range(size):
            row = start + k * size
            pivot, found[row + k] = found[row + k], 1.0
            log_determinants[0] += blocks[block, 2] * np.log(pivot)
            for j in range(size):
                found[row + j] /= pivot
            for other in range(start, start + size * size, size):
                if other != row:
                    factor, found[other + k] = found[other + k], 0.0
                    for j in range(size):
                        found[other + j] -= factor * found[row + j]
        start += size * size
    return found, log_determinants


def _invert_gradient(
    of_inverses: np.ndarray,
    of_log_determinants: np.ndarray,
    inverses: np.ndarray,
    spreads: np.ndarray,
    blocks: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """With P for the inverse and G for the gradient in it, that in M is count × P − P G P."""
    gradient, start = np.zeros(len(spreads)), 0
    for block in range(len(blocks)):
        size, root = int(blocks[block, 0]), int(blocks[block, 1])
        for entry in range(size * size):
            i, j = divmod(entry, size)
            of_entry = of_log_determinants[0] * blocks[block, 2] * inverses[start + entry]
            for other in range(size * size):
                a, b = divmod(other, size)
                of_entry -= inverses[start + i * size + a] * of_inverses[start + other] * inverses[start + b * size + j]
            gradient[0] += 2 * of_entry * spreads[0] * noise[start + entry]
            for k in range(size):
                gradient[root + i * size + k] += of_entry * spreads[root + j * size + k]
                gradient[root + j * size + k] += of_entry * spreads[root + i * size + k]
        start += size * size
    return gradient


def _backward(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    return [ArrayLoop(_invert_gradient, [1])(*cotangents, outputs[0], *inputs)]


def precisions(spreads: Any, blocks: Any, noise: Any) -> tuple[Any, Any]:
    """The inverses, and the sum of the multiples of the log determinants."""
    inverses, log_determinants = ArrayLoop(_invert, [1, NUMBER], _backward)(spreads, blocks, noise)
    return inverses, log_determinants.sum()
