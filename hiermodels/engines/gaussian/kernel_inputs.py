"""A block structure as the arrays of floats that the kernels read. They alone tell one model from another."""

import numpy as np
from scipy import sparse

from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.one_factor import NodeSums
from hiermodels.populations.correlated import CorrelatedNormal

# By name, an empty array for each input that only one of ``one_factor_kernel`` and ``kernel`` reads.
EMPTY: dict[str, np.ndarray] = {
    name: np.empty((0, 0)) for name in ("nodes", "sums", "targets", "fixed_parts", "stacks")
}
EMPTY |= {name: np.empty(0) for name in ("triangles", "assembly")}


def as_runs(matrix: sparse.csr_array) -> np.ndarray:
    """A sparse matrix as runs of neighbouring entries, along its rows or down its columns, whichever needs fewer.

    It holds the shape, 1 if the runs go down, and their count; each run's line, first place and length; and the values.
    """
    choices = []
    for down, lines in enumerate([matrix if matrix.has_sorted_indices else matrix.sorted_indices(), matrix.tocsc()]):
        begins = np.append(np.diff(lines.indices, prepend=-2) != 1, True)
        begins[lines.indptr] = True
        choices.append((np.flatnonzero(begins), down, lines))
    starts, down, lines = min(choices, key=lambda choice: len(choice[0]))
    runs = [np.searchsorted(lines.indptr, starts[:-1], "right") - 1, lines.indices[starts[:-1]], np.diff(starts)]
    return np.concatenate(
        [[*matrix.shape, down, len(starts) - 1], np.column_stack(runs).ravel(), lines.data], dtype=float
    )


def as_rows(matrix: sparse.csr_array) -> np.ndarray:
    """The shape, then where each row starts, then the columns, then the values."""
    matrix = matrix.sorted_indices()
    return np.concatenate([matrix.shape, matrix.indptr, matrix.indices, matrix.data], dtype=float)


def _common(structure: BlockStructure, population: CorrelatedNormal) -> dict[str, np.ndarray]:
    """The inputs of every kernel.

    constants: 1/σ² in standard units is the first over sigma², and Λ/σ is the second times a Cholesky factor over
        sigma; the third is the power of σ in the normalising constant.
    places: For each of the population's ``entries``, its factor, row, column and sd.
    stages, parents: For each stage, its pivots, width, start and count of blocks; and each block's parent.
    """
    products, others = structure.products, [*structure.nested, *structure.crossed]
    order = [term.name for term in (products.largest, *others, *structure.sampled)]
    places = [
        (order.index(name), row, column, population.sds[name][row])
        for name, row, column in population.entries(dict.fromkeys(population.sampled, 0.0))
    ]
    units = (products.unit**2, 1.0) if products.has_sigma else (1.0, 1 / products.unit)
    return {
        "constants": np.array([*units, products.row_count + sum(term.total for term in others)]),
        "places": np.array(places, float).reshape(-1, 4),
        "stages": np.array([(s.pivots, s.width, s.start, len(s.parents)) for s in structure.stages], float),
        "parents": np.concatenate([stage.parents for stage in structure.stages], dtype=float),
    }


def one_factor(structure: BlockStructure, population: CorrelatedNormal, sums: NodeSums) -> dict[str, np.ndarray]:
    """The inputs of ``one_factor_kernel``. The rows of its ``nodes`` are r11, r12, r22 and the counts."""
    size, triangles = len(sums.triangles), np.zeros((2, 2, len(sums.counts)))
    triangles[:size, :size] = sums.triangles
    return _common(structure, population) | {
        "nodes": np.array([*triangles[0], triangles[1, 1], sums.counts]),
        "sums": sums.sums,
        "targets": np.column_stack([sums.multipliers, sums.entries]).astype(float),
        "fixed_parts": structure.fixed_parts,
    }


def integrated(structure: BlockStructure, population: CorrelatedNormal) -> dict[str, np.ndarray]:
    """The inputs of ``kernel``.

    stacks, triangles: For each factor, its counts of effects and of patterns; and its R and count of levels for each.
    assembly: ``BlockStructure.assembly``, with columns added for the other factors' prior precisions.
    """
    products, others = structure.products, [*structure.nested, *structure.crossed]
    # Another factor's prior precision is like one more pattern, whose R is the identity and which has no noise.
    stacks = [(products.triangles, products.pattern_counts)]
    stacks += [(np.eye(term.size)[:, :, None], np.array([term.levels])) for term in others]
    rows = []
    for term in others:
        first = np.arange(term.start, term.span.stop, term.size)
        rows += [structure.position(first + a, first + b) for a, b in zip(*np.triu_indices(term.size), strict=True)]
    starts = np.cumsum([0, *map(len, rows)])
    priors = sparse.csc_array(
        (np.ones(starts[-1]), np.concatenate([starts[:0], *rows]), starts), (structure.size, len(rows))
    )
    return _common(structure, population) | {
        "stacks": np.array([triangles.shape[1:] for triangles, _ in stacks], float),
        "triangles": np.concatenate([part.ravel() for stack in stacks for part in stack], dtype=float),
        "assembly": as_runs(sparse.hstack([structure.assembly, sparse.csr_array(priors)], format="csr")),
    }
