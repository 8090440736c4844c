"""The loops of ``kernel``, for models in which the sampler also holds some factors' effects.

The whitening is that of ``sampled``. With Λ over σ, M = I + Λ'HΛ, K the inverse of its Cholesky
factor and c = KΛ'h/σ, a level has u = K'(c + z) and effects σΛu, and adds u'u + log det M to the deviance. If a is K
times the derivative with respect to u, that with respect to M is K'(I − ac' − Φ(za'))K, where Φ keeps the lower
triangle and halves the diagonal (Murray, 2016).

Taking effects b off the outcome changes only its entries in the blocks. With d = Tb, A = I − M⁻¹ for the largest
factor, and C the whole cross-products, they change by (T'Ad − Cb)/σ², and its own entry by (b'Cb − d'Ad)/σ² more.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import uint64

from hiermodels.engines.gaussian import kernel
from hiermodels.engines.gaussian.kernel import (
    FLIP_LEFT,
    FLIP_RIGHT,
    PLAIN,
    add_cholesky_gradient,
    add_gradient,
    cholesky_of,
    eliminate,
    int64,
    inverse_cholesky,
    jitable,
    new_stack,
    precisions,
    product,
    read_stack,
    second_moments,
    times,
    weighted_logs,
    zeros,
)
from hiermodels.graphs.ops import joined, monomials

INPUTS = (
    *kernel.INPUTS,
    *("sampled_shapes", "own_data", "directions", "gains", "coupling", "summaries", "outcome_entries", "pattern"),
)


@jitable
def _scattered_times(matrix: np.ndarray, x: np.ndarray, flips: float) -> np.ndarray:
    """As ``times``, for a matrix that is stored as compressed rows."""
    rows = int(matrix[0])
    found, stored = zeros(int(matrix[1]) if flips == FLIP_LEFT else rows), int(matrix[2 + rows])
    for row in range(rows):
        start, stop = 3 + rows + int(matrix[2 + row]), 3 + rows + int(matrix[3 + row])
        if flips == FLIP_LEFT:
            factor = x[row]
            for k in range(start, stop):
                found[uint64(int(matrix[uint64(k)]))] += factor * matrix[uint64(k + stored)]
        else:
            total = 0.0
            for k in range(start, stop):
                total += matrix[uint64(k + stored)] * x[uint64(int(matrix[uint64(k)]))]
            found[row] = total
    return found


@jitable
def _rescale(z: np.ndarray, directions: np.ndarray, gains: np.ndarray) -> np.ndarray:
    along = times(directions, z, PLAIN)
    for i in range(len(gains)):
        along[i] *= gains[i] - 1
    found = times(directions, along, FLIP_LEFT)
    for i in range(len(z)):
        found[i] += z[i]
    return found


@jitable
def _whiten(
    x: np.ndarray,
    constants: np.ndarray,
    places: np.ndarray,
    first_factor: int,
    shapes: np.ndarray,
    own_data: np.ndarray,
    z: np.ndarray,
    effect_gradient: np.ndarray,
    gradient: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The effects and their part of the deviance. Given ``effect_gradient``, the gradient in z instead."""
    last = len(places)
    sigma = x[last] / np.sqrt(constants[0])
    deviance, found, start, first, one = 0.0, zeros(len(z)), int64(0), 0, int64(1)
    for index in range(len(shapes)):
        size, levels = int(shapes[index, 0]), int(shapes[index, 1])
        cholesky, determinants = cholesky_of(x, places, constants, first_factor + index, size), zeros(levels)
        informed = product(read_stack(own_data, start, size, size, levels), cholesky, PLAIN)
        score = read_stack(own_data, start + size * size * levels, one, size, levels)
        inverse = inverse_cholesky(product(informed, cholesky, FLIP_LEFT), 1.0, determinants)
        # Vectors are rows, so that Λ is always on the right.
        centre, moved = product(product(score, cholesky, PLAIN), inverse, FLIP_RIGHT), new_stack(one, size, levels)
        for a in range(size):
            for k in range(levels):
                centre[0, a, k] *= 1 / sigma
                moved[0, a, k] = centre[0, a, k] + z[first + k * size + a]
        spherical = product(moved, inverse, PLAIN)
        effects = product(spherical, cholesky, FLIP_RIGHT)
        if not len(effect_gradient):
            deviance += weighted_logs(determinants, determinants, -one)
            for a in range(size):
                for k in range(levels):
                    deviance += spherical[0, a, k] ** 2
                    found[first + k * size + a] = sigma * effects[0, a, k]
        else:
            by_effect = new_stack(one, size, levels)
            for a in range(size):
                for k in range(levels):
                    by_effect[0, a, k] = sigma * effect_gradient[first + k * size + a]
            by_spherical, by_log_sigma = product(by_effect, cholesky, PLAIN), 0.0
            for a in range(size):
                for k in range(levels):
                    by_spherical[0, a, k] += 2 * spherical[0, a, k]
            by_moved, middle = product(by_spherical, inverse, FLIP_RIGHT), new_stack(size, size, levels)
            for a in range(size):
                for k in range(levels):
                    found[first + k * size + a] = by_moved[0, a, k]
                    by_log_sigma += by_effect[0, a, k] * effects[0, a, k] - by_moved[0, a, k] * centre[0, a, k]
                # The middle factor plus its transpose.
                for b in range(size):
                    low, high, diagonal = min(a, b), max(a, b), 2.0 if a == b else 0.0
                    for k in range(levels):
                        both = by_moved[0, low, k] * moved[0, high, k] + by_moved[0, high, k] * centre[0, low, k]
                        middle[a, b, k] = diagonal - both
            by_cholesky = product(informed, product(inverse, product(middle, inverse, PLAIN), FLIP_LEFT), PLAIN)
            by_score = product(by_moved, inverse, PLAIN)
            for a in range(size):
                for b in range(size):
                    for k in range(levels):
                        by_cholesky[a, b, k] += score[0, a, k] * by_score[0, b, k] * (1 / sigma)
                        by_cholesky[a, b, k] += by_effect[0, a, k] * spherical[0, b, k]
            add_cholesky_gradient(gradient, x, places, constants, first_factor + index, by_cholesky)
            gradient[last] += by_log_sigma / x[last]
        start, first = start + size * (size + 1) * levels, first + size * levels
    return deviance, found


@jitable
def _absorbed(vector: np.ndarray, size: int, patterns: int, pattern: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A/σ² times the leading entries of ``rows``, which has a value for each summary row. The rest is left zero."""
    weight, found, entry = vector[size * (size + 1) // 2 * patterns], zeros(len(rows)), 0
    for a in range(size):
        for b in range(a, size):
            for level in range(len(pattern)):
                precision = vector[entry + int(pattern[level])]
                found[level * size + a] += ((weight if a == b else 0.0) - precision) * rows[level * size + b]
                if a < b:
                    found[level * size + b] -= precision * rows[level * size + a]
            entry += patterns
    return found


def _partly_sampled_deviance(
    x: np.ndarray,
    constants: np.ndarray,
    places: np.ndarray,
    stacks: np.ndarray,
    triangles: np.ndarray,
    assembly: np.ndarray,
    stages: np.ndarray,
    parents: np.ndarray,
    shapes: np.ndarray,
    own_data: np.ndarray,
    directions: np.ndarray,
    gains: np.ndarray,
    coupling: np.ndarray,
    summaries: np.ndarray,
    outcome_entries: np.ndarray,
    pattern: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    value, gradient, free = zeros(int64(1)), zeros(len(x)), len(places) + 1
    size, patterns, unknowns = int(stacks[0, 0]), int(stacks[0, 1]), len(outcome_entries)
    rows, weight_entry, z = size * len(pattern), size * (size + 1) // 2 * patterns, zeros(len(x) - free)
    for i in range(len(z)):
        z[i] = x[free + i]
    z = _rescale(z, directions, gains)
    own, effects = _whiten(x, constants, places, len(stacks), shapes, own_data, z, zeros(int64(0)), gradient)
    deviance, vector = precisions(x, constants, places, stacks, triangles, int(assembly[1]))
    blocks, weight = times(assembly, vector, PLAIN), vector[weight_entry]

    # ``coupled`` is d, then Cb for the integrated unknowns, then Cb for the sampled ones.
    coupled = _scattered_times(coupling, effects, PLAIN)
    absorbed = _absorbed(vector, size, patterns, pattern, coupled)
    change, squares = times(summaries, absorbed, PLAIN), 0.0
    for i in range(unknowns):
        blocks[int(outcome_entries[i])] += (2 if i == unknowns - 1 else 1) * (change[i] - weight * coupled[rows + i])
    for i in range(len(effects)):
        squares += effects[i] * coupled[rows + unknowns + i]
    blocks[len(blocks) - 1] += weight * squares
    for i in range(rows):
        blocks[len(blocks) - 1] -= coupled[i] * absorbed[i]
    value[0] = own + deviance + eliminate(blocks, stages, parents)

    second_moments(blocks, stages, parents)
    vector_gradient, by_change = times(assembly, blocks, FLIP_LEFT), zeros(unknowns)
    for i in range(unknowns):
        by_change[i] = (2 if i == unknowns - 1 else 1) * blocks[int(outcome_entries[i])]
        squares -= by_change[i] * coupled[rows + i]
    by_absorbed, by_coupled, entry = times(summaries, by_change, FLIP_LEFT), zeros(len(coupled)), 0
    for i in range(rows):
        by_coupled[i] = by_absorbed[i] - 2 * coupled[i]
        by_absorbed[i] -= coupled[i]
        squares += by_absorbed[i] * coupled[i]
    vector_gradient[weight_entry] += squares
    for a in range(size):
        for b in range(a, size):
            for level in range(len(pattern)):
                i, j = level * size + a, level * size + b
                both = by_absorbed[i] * coupled[j] + (by_absorbed[j] * coupled[i] if a < b else 0.0)
                vector_gradient[entry + int(pattern[level])] -= both
            entry += patterns
    add_gradient(gradient, x, constants, places, stacks, triangles, vector, vector_gradient)

    by_coupled = _absorbed(vector, size, patterns, pattern, by_coupled)
    for i in range(unknowns):
        by_coupled[rows + i] = -weight * by_change[i]
    for i in range(len(effects)):
        by_coupled[rows + unknowns + i] = 2 * weight * effects[i]
    by_effect = _scattered_times(coupling, by_coupled, FLIP_LEFT)
    by_z = _whiten(x, constants, places, len(stacks), shapes, own_data, z, by_effect, gradient)[1]
    by_z = _rescale(by_z, directions, gains)
    for i in range(len(z)):
        gradient[free + i] = by_z[i]
    return value, gradient


def likelihood(values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
    x = joined([monomials(values, inputs), values["free"]])
    return kernel.log_likelihood(_partly_sampled_deviance, INPUTS, x, inputs)
