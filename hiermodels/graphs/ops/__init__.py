"""PyTensor operations for the parts of a marginal graph that stock ones do inaccurately, or compile slowly.

Most are a plain loop, a *kernel*, with its derivative. ``loop`` makes an operation of any kernel, and each other file
holds one operation.
"""

from hiermodels.graphs.ops import elementary
from hiermodels.graphs.ops.affine import affine
from hiermodels.graphs.ops.cholesky import from_standard_normal
from hiermodels.graphs.ops.loop import JIT, Kernel, Loop
from hiermodels.graphs.ops.pieces import joined, split
from hiermodels.graphs.ops.powers import monomials
from hiermodels.graphs.ops.precisions import precisions
from hiermodels.graphs.ops.rising import log_rising
from hiermodels.graphs.ops.scalars import sum_of
from hiermodels.graphs.ops.warp import transported

__all__ = [
    "JIT",
    "Kernel",
    "Loop",
    "affine",
    "elementary",
    "from_standard_normal",
    "joined",
    "log_rising",
    "monomials",
    "precisions",
    "split",
    "sum_of",
    "transported",
]
