"""The largest factor's effects from their coordinates, as one operation that serves levels of one effect or of two.

The formula is ``Located``, and PyTensor differentiates it. Vectors hold each level's first effect, then any second.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numba import uint64
from numba.extending import register_jitable

from hiermodels.engines.general.stand_ins import Located
from hiermodels.graphs.ops.loop import ANY_ORDER, NUMBER, ArrayLoop
from hiermodels.graphs.ops.scalars import scalar_function, with_gradient
from hiermodels.maths import small


def stand_in(spreads: Any, information: small.Matrix, score: small.Vector) -> tuple[Any, Any, Any]:
    """The arguments of ``Located.at``. See ``graph_inputs`` for the first four of the spreads."""
    weight = 1 / (spreads[0] * spreads[0])
    root = [[spreads[1]]] if len(score) == 1 else [[spreads[1], 0.0], [spreads[2], spreads[3]]]
    return root, [[entry * weight for entry in row] for row in information], [own * weight for own in score]


def _effects(spreads: Sequence[Any], information: small.Matrix, score: small.Vector, z: small.Vector) -> list[Any]:
    """The density of the coordinates z, and then the effects."""
    root, *rest = stand_in(spreads, information, score)
    u, log_density = Located.at(root, *rest).effects(z)
    return [log_density, *small.apply(root, u)]


def _one(scale: Any, a: Any, score: Any, z: Any, h: Any) -> list[Any]:
    return _effects([scale, a], [[h]], [score], [z])


def _two(*x: Any) -> list[Any]:
    """From four spreads, two scores, two coordinates, and the information's lower triangle."""
    return _effects(x[:4], [x[8:10], x[9:11]], x[4:6], x[6:8])


@cache
def _operation() -> ArrayLoop:
    one, two = scalar_function(_one, 5), scalar_function(_two, 11)
    # These also take the gradient in each result, and give that in the spreads, the scores and the coordinates.
    one_back = scalar_function(lambda *x: with_gradient(small.dot(_one(*x[:5]), x[5:]), x[:4])[1:], 7)
    two_back = scalar_function(lambda *x: with_gradient(small.dot(_two(*x[:11]), x[11:]), x[:8])[1:], 14)

    @register_jitable(**ANY_ORDER, _nrt=False)
    def fill(effects: Any, spreads: Any, score: Any, z: Any, h: Any) -> float:
        total, count, root = 0.0, uint64(h.shape[2]), (spreads[0], spreads[1], spreads[2], spreads[3])
        for i in range(count if len(h) == 1 else uint64(0)):
            value, effects[i] = one(root[0], root[1], score[i], z[i], h[0, 0, i])
            total += value
        for i in range(count if len(h) == 2 else uint64(0)):
            j = count + i
            value, effects[i], effects[j] = two(
                *root, score[i], score[j], z[i], z[j], h[0, 0, i], h[1, 0, i], h[1, 1, i]
            )
            total += value
        return total

    @register_jitable(**ANY_ORDER, _nrt=False)
    def fill_gradients(found: Any, of_effects: Any, of_total: float, spreads: Any, score: Any, z: Any, h: Any) -> None:
        (of_spreads, of_score, of_z), count = found, uint64(h.shape[2])
        root, scale, a, c, d = (spreads[0], spreads[1], spreads[2], spreads[3]), 0.0, 0.0, 0.0, 0.0
        for i in range(count if len(h) == 1 else uint64(0)):
            own = one_back(root[0], root[1], score[i], z[i], h[0, 0, i], of_total, of_effects[i])
            scale, a, of_score[i], of_z[i] = scale + own[0], a + own[1], own[2], own[3]
        for i in range(count if len(h) == 2 else uint64(0)):
            j = count + i
            level = score[i], score[j], z[i], z[j], h[0, 0, i], h[1, 0, i], h[1, 1, i]
            both = two_back(*root, *level, of_total, of_effects[i], of_effects[j])
            scale, a, c, d = scale + both[0], a + both[1], c + both[2], d + both[3]
            of_score[i], of_score[j], of_z[i], of_z[j] = both[4:]
        of_spreads[0], of_spreads[1], of_spreads[2], of_spreads[3] = scale, a, c, d

    def level_effects(spreads: Any, score: Any, z: Any, information: Any) -> Any:
        effects, total = np.empty(len(z)), np.empty(1)
        total[0] = fill(effects, spreads, score, z, information)
        return effects, total

    def level_gradients(of_effects: Any, of_total: Any, spreads: Any, score: Any, z: Any, information: Any) -> Any:
        found = np.zeros(len(spreads)), np.empty(len(z)), np.empty(len(z))
        fill_gradients(found, of_effects, of_total[0], spreads, score, z, information)
        return found

    gradients = ArrayLoop(level_gradients, [1, 1, 1])
    return ArrayLoop(level_effects, [1, NUMBER], lambda inputs, _, cotangents: gradients(*cotangents, *inputs))


def level_effects(spreads: Any, score: Any, z: Any, information: Any) -> tuple[Any, Any]:
    """The effects, and the density of their coordinates."""
    effects, log_density = _operation()(spreads, score, z, information)
    return effects, log_density.sum()
