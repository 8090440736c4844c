"""PyTensor operations for the parts of a marginal graph that stock ones do inaccurately, or compile slowly.

Most are a plain loop, a *kernel*, with its derivative. ``loop`` makes an operation of any kernel, and each other file
holds one operation.
"""

from hiermodels.graphs.ops import elementary
from hiermodels.graphs.ops.affine import affine
from hiermodels.graphs.ops.cholesky import from_standard_normal
from hiermodels.graphs.ops.loop import JIT, Kernel, Loop, Map
from hiermodels.graphs.ops.rising import log_rising
from hiermodels.graphs.ops.warp import transported

__all__ = [
    "JIT",
    "Kernel",
    "Loop",
    "Map",
    "affine",
    "elementary",
    "from_standard_normal",
    "log_rising",
    "transported",
]
