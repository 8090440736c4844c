"""The integral over one level's effects in a model of counts, for up to two effects a level. Numba, without PyTensor.

With effects b = root · u and u standard normal, the integrand is log-concave in u. Newton's method finds its peak, and
the integral is the sum over an evenly spaced lattice that is walked outwards until nothing is left. On the whole line
that rule converges exponentially (Trefethen and Weideman, 2014): its error is about exp(−2π²σ²/h²) for a peak of sd σ,
and exp(−π²/h) for the cliff that a group with no events has on the link scale. The spacing h holds both near
exp(−depth). Gauss–Hermite nodes would have to grow as τ² to resolve that cliff; these grow as τ, and only where needed.

Derivatives are conditional means of the score. The conditional mean of the integrand's own score is zero, and what the
lattice gives for it is subtracted as a control variate. Without that, their error would grow with the counts.

If the lattice is shifted at random and a node is picked by its weight, the node is a draw from the conditional
distribution, since the sum does not depend on the shift.

A negative binomial count y of shape r is treated as y events in y + r trials, with log odds η − log r.
"""

import contextlib
import math
from typing import Any

import numba
import numpy as np
from numba import uint64
from numba.extending import register_jitable

BINOMIAL, POISSON, NEGATIVE_BINOMIAL = range(3)
# The lines of ``rows``.
EVENTS, SIZE, COLUMN_0, COLUMN_1, USUAL_WEIGHT = range(5)
# The columns of ``levels``. A symmetric 2 × 2 matrix takes three, and a vector two.
FIRST, END_OF_SINGLES, END, ALIKE, CONSTANT, REACH, USUAL_CURVATURE, USUAL_PULL = 0, 1, 2, 3, 4, 5, 8, 11
# The lines of ``work``, which holds one level's rows. A rate is exp(predictor), and a step multiplies it by a ratio.
TRIALS, PEAK_RATE, LINE_RATE, RATE, UP, DOWN, NEXT_LINE, MEAN, MEAN_SUM, WEIGHT = range(10)
# The entries of ``found``. SPREAD_SLOPE is root' times the derivative with respect to the root.
LOG_INTEGRAL, MOMENT, SECOND_MOMENT, SPREAD_SLOPE, SHAPE_SLOPE, RESULTS = 0, 1, 3, 6, 10, 11

MOST_STEPS = 200
LARGEST_PREDICTOR = 300.0
# A Newton step that moves no predictor by more than 1.79 always climbs, since a weight changes by at most e^step.
LONGEST_STEP = 1.5
PRODUCT_ROWS = 128

ALLOCATING: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
# Counting references to the arrays would cost more than a small level's arithmetic.
PLAIN: dict[str, Any] = ALLOCATING | {"_nrt": False}
INLINED: dict[str, Any] = PLAIN | {"forceinline": True}

type Root = tuple[float, float, float]
type Span = tuple[Any, Any, Any, bool]
"""A level's first row, its number of rows with one trial, its number of rows, and whether their columns are alike."""


@register_jitable(**INLINED)
def _sandwich(root: Root, m00: float, m01: float, m11: float) -> tuple[float, float, float]:
    """root' M root, for the lower-triangular root with entries (00, 10, 11)."""
    a, b, c = root
    return a * a * m00 + 2 * a * b * m01 + b * b * m11, c * (a * m01 + b * m11), c * c * m11


@register_jitable(**INLINED)
def _solve(d00: float, d01: float, d11: float, g0: float, g1: float) -> tuple[float, float]:
    """(I + D)⁻¹ g."""
    inverse = 1 / (1 + d00 + d11 + max(d00 * d11 - d01 * d01, 0.0))
    return ((1 + d11) * g0 - d01 * g1) * inverse, ((1 + d00) * g1 - d01 * g0) * inverse


@register_jitable(**INLINED)
def _quick_exp(x: float) -> float:
    """To 13 figures, which is enough for a row of one trial. Unlike the library's, it works on many rows at once."""
    r = x / 1024
    high = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r / 39916800))))
    power = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * high)))))
    for _ in range(10):
        power *= power
    return power


@register_jitable(**INLINED)
def _move(target: Any, source: Any, rows: Any, span: Span, root: Root, u0: float, u1: float) -> None:
    """Multiply each row's rate by what a move of u does to it. Neighbours with equal columns share an exponential."""
    first, _, count, alike = span
    b0, b1 = root[0] * u0, root[1] * u0 + root[2] * u1
    previous, factor = 0.0, 1.0
    if alike:
        shift = rows[COLUMN_0, first] * b0 + rows[COLUMN_1, first] * b1
        factor = math.exp(shift) if shift else 1.0
        for i in range(count):
            target[i] = source[i] * factor
        return
    for i in range(count):
        shift = rows[COLUMN_0, first + i] * b0 + rows[COLUMN_1, first + i] * b1
        if shift != previous:
            previous, factor = shift, math.exp(shift)
        target[i] = source[i] * factor


@register_jitable(**INLINED)
def _multiply(work: Any, rates: int, ratios: int, count: Any) -> None:
    for i in range(count):
        work[rates, i] *= work[ratios, i]


@register_jitable(**INLINED)
def _bend(work: Any, rows: Any, span: Span, family: int) -> tuple[float, float, float, float, float]:
    """The expected counts summed against the columns, and the curvature, at ``PEAK_RATE``. Keeps the rows' weights."""
    first, _, count, _ = span
    saturation = 0.0 if family == POISSON else 1.0
    m0 = m1 = d00 = d01 = d11 = 0.0
    for i in range(count):
        z0, z1 = rows[COLUMN_0, first + i], rows[COLUMN_1, first + i]
        rest = 1 / (1 + saturation * work[PEAK_RATE, i])
        mean = work[TRIALS, i] * (work[PEAK_RATE, i] * rest)
        work[WEIGHT, i] = weight = mean * rest
        m0, m1 = m0 + mean * z0, m1 + mean * z1
        d00, d01, d11 = d00 + weight * z0 * z0, d01 + weight * z0 * z1, d11 + weight * z1 * z1
    return m0, m1, d00, d01, d11


@register_jitable(**INLINED)
def _node(work: Any, rows: Any, span: Span, family: int) -> tuple[float, float, float, float]:
    """At ``RATE``: the summed cumulants, the expected counts summed against the columns, and the shape's score."""
    first, singles, count, _ = span
    cumulant = m0 = m1 = shape_score = 0.0
    # Rows with one trial share a logarithm.
    start = uint64(0)
    while start < singles:
        stop, product = min(start + uint64(PRODUCT_ROWS), singles), 1.0
        for i in range(start, stop):
            product *= 1 + work[RATE, i]
            work[MEAN, i] = mean = 1 - 1 / (1 + work[RATE, i])
            m0, m1 = m0 + mean * rows[COLUMN_0, first + i], m1 + mean * rows[COLUMN_1, first + i]
        if product < 1e300:
            cumulant += math.log(product)
        else:
            for i in range(start, stop):
                cumulant += math.log(1 + work[RATE, i])
        start = stop
    if family == POISSON:
        for i in range(count):
            work[MEAN, i] = mean = work[TRIALS, i] * work[RATE, i]
            cumulant += mean
            m0, m1 = m0 + mean * rows[COLUMN_0, first + i], m1 + mean * rows[COLUMN_1, first + i]
    else:
        for i in range(singles, count):
            rate, trials, events = work[RATE, i], work[TRIALS, i], rows[EVENTS, first + i]
            # log1p is the slower, and is needed only where many trials would magnify the rounding.
            own = math.log(1 + rate) if trials < 1e5 else math.log1p(rate)
            work[MEAN, i] = mean = trials * (rate / (1 + rate))
            cumulant += trials * own
            shape_score += mean - events - (trials - events) * own
            m0, m1 = m0 + mean * rows[COLUMN_0, first + i], m1 + mean * rows[COLUMN_1, first + i]
    return cumulant, m0, m1, shape_score


@register_jitable(**PLAIN)
def integrate_level(
    eta: Any,
    scores: Any,
    rows: Any,
    level: Any,
    root: Root,
    shape: float,
    rule: tuple[int, int, float],
    shift: tuple[float, float],
    work: Any,
    found: Any,
    nodes: Any,
) -> int:
    """Fill ``found``, and the level's ``scores``: the derivatives with respect to its rows' predictors ``eta``.

    ``rule`` is the family, the number of effects and the depth. ``shift`` moves the lattice, in steps. If ``nodes``
    has room, it gets each node and the running total of the weights. Returns the number of nodes.
    """
    family, effects, depth = rule
    first = uint64(level[FIRST])
    count = uint64(level[END]) - first
    span = (first, uint64(level[END_OF_SINGLES]) - first, count, level[ALIKE] > 0)
    a, b, c = root

    # Start from the peak of a normal approximation that was made once, in the middle of the posterior.
    pull0, pull1 = level[USUAL_PULL], level[USUAL_PULL + 1]
    for i in range(first, first + count):
        pull0 -= rows[USUAL_WEIGHT, i] * eta[i] * rows[COLUMN_0, i]
        pull1 -= rows[USUAL_WEIGHT, i] * eta[i] * rows[COLUMN_1, i]
    d00, d01, d11 = _sandwich(root, level[USUAL_CURVATURE], level[USUAL_CURVATURE + 1], level[USUAL_CURVATURE + 2])
    start0, start1 = _solve(d00, d01, d11, a * pull0 + b * pull1, c * pull1)
    log_shape = math.log(shape) if family == NEGATIVE_BINOMIAL else 0.0
    linear = y0 = y1 = 0.0
    for i in range(count):
        events, size = rows[EVENTS, first + i], rows[SIZE, first + i]
        z0, z1 = rows[COLUMN_0, first + i], rows[COLUMN_1, first + i]
        predictor = eta[first + i] - log_shape + z0 * a * start0 + z1 * (b * start0 + c * start1)
        work[RATE, i] = predictor = max(min(predictor, LARGEST_PREDICTOR), -LARGEST_PREDICTOR)
        work[TRIALS, i] = events + size * shape if family == NEGATIVE_BINOMIAL else size
        linear, y0, y1 = linear + events * predictor, y0 + events * z0, y1 + events * z1
    for i in range(span[1]):
        work[PEAK_RATE, i] = _quick_exp(work[RATE, i])
    for i in range(span[1], count):
        work[PEAK_RATE, i] = math.exp(work[RATE, i])
    y0, y1 = a * y0 + b * y1, c * y1

    r00, r01, r11 = _sandwich(root, level[REACH], level[REACH + 1], level[REACH + 2])
    peak0, peak1, step0, step1 = start0, start1, 0.0, 0.0
    for _ in range(MOST_STEPS):
        m0, m1, d00, d01, d11 = _bend(work, rows, span, family)
        d00, d01, d11 = _sandwich(root, d00, d01, d11)
        g0, g1 = y0 - a * m0 - b * m1 - peak0, y1 - c * m1 - peak1
        step0, step1 = _solve(d00, d01, d11, g0, g1)
        reach = r00 * step0 * step0 + 2 * r01 * step0 * step1 + r11 * step1 * step1
        if not (reach > 0.25 or g0 * step0 + g1 * step1 > 0.1):
            break
        if reach > LONGEST_STEP**2:
            step0, step1 = step0 * LONGEST_STEP / math.sqrt(reach), step1 * LONGEST_STEP / math.sqrt(reach)
        _move(work[PEAK_RATE], work[PEAK_RATE], rows, span, root, step0, step1)
        peak0, peak1 = peak0 + step0, peak1 + step1

    # The lattice has steps of unit length in this metric: ``along`` a line, and (``lean``, ``across``) to the next.
    for_peak = (depth + 0.7) / (2 * math.pi**2)
    for_cliff = min((depth / 10.4) ** 2, (MOST_STEPS / 7) ** 2 / (1 + r00 + r11))
    metric00, metric01 = for_peak * (1 + d00) + for_cliff * r00, for_peak * d01 + for_cliff * r01
    metric11 = for_peak * (1 + d11) + for_cliff * r11
    along = 1 / math.sqrt(metric00)
    across = 1 / math.sqrt(max(metric11 - metric01 * metric01 / metric00, for_peak)) if effects == 2 else 0.0
    lean = -metric01 / metric00 * across
    origin0, origin1 = peak0 + step0 + shift[0] * along + shift[1] * lean, peak1 + step1 + shift[1] * across
    for i in range(count):
        work[DOWN, i], work[MEAN_SUM, i] = 1.0, 0.0
    _move(work[UP], work[DOWN], rows, span, root, along, 0.0)
    for i in range(count):
        work[DOWN, i] = 1 / work[UP, i]

    total = reference = top = shape_slope = middle_top = 0.0
    e0 = e1 = e00 = e01 = e11 = s00 = s01 = s10 = s11 = 0.0
    visited = middle_best = 0
    for side in range(2 if effects == 2 else 1):
        best, last_top = middle_best, middle_top if side else -math.inf
        centre, sign = best, 1 - 2 * side
        u0, u1 = origin0 - side * lean + centre * along, origin1 - side * across
        _move(work[LINE_RATE], work[PEAK_RATE], rows, span, root, u0 - peak0, u1 - peak1)
        if effects == 2:
            for i in range(count):
                work[NEXT_LINE, i] = 1.0
            _move(work[NEXT_LINE], work[NEXT_LINE], rows, span, root, sign * lean, sign * across)
        for distance in range(side, MOST_STEPS if effects == 2 else 1):
            # Each line is walked both ways from beside the last one's highest node.
            while centre != best:
                _multiply(work, LINE_RATE, UP if centre < best else DOWN, count)
                centre += 1 if centre < best else -1
            line = sign * distance
            u1, line_top, at_centre = origin1 + line * across, -math.inf, -math.inf
            for way in range(2 if effects else 1):
                ratios, last = work[DOWN] if way else work[UP], at_centre
                u0 = origin0 + line * lean + (centre - way) * along
                for i in range(count):
                    work[RATE, i] = work[LINE_RATE, i] * (ratios[i] if way else 1.0)
                for steps in range(way, MOST_STEPS if effects else 1):
                    cumulant, m0, m1, shape_score = _node(work, rows, span, family)
                    height = y0 * (u0 - start0) + y1 * (u1 - start1) - cumulant - (u0 * u0 + u1 * u1) / 2
                    if not visited:
                        reference = height
                    height -= reference
                    if not height > -LARGEST_PREDICTOR:
                        break
                    weight = math.exp(height)
                    for i in range(count):
                        work[MEAN_SUM, i] += weight * work[MEAN, i]
                        work[RATE, i] *= ratios[i]
                    total, shape_slope = total + weight, shape_slope + weight * shape_score
                    w0, w1, g0, g1 = weight * u0, weight * u1, y0 - a * m0 - b * m1, y1 - c * m1
                    e0, e1, e00, e01, e11 = e0 + w0, e1 + w1, e00 + w0 * u0, e01 + w0 * u1, e11 + w1 * u1
                    s00, s01, s10, s11 = s00 + g0 * w0, s01 + g0 * w1, s10 + g1 * w0, s11 + g1 * w1
                    if visited < len(nodes):
                        nodes[visited, 0], nodes[visited, 1], nodes[visited, 2] = u0, u1, total
                    visited += 1
                    if not steps:
                        at_centre = height
                    if height > line_top:
                        line_top, top, best = height, max(top, height), centre - steps if way else centre + steps
                    # By concavity, the next node is no higher than a straight line through the last two.
                    if height < last and 2 * height - last < top - depth:
                        break
                    last, u0 = height, u0 - along if way else u0 + along
            if not line:
                middle_best, middle_top = best, line_top
            if effects < 2 or line_top < top - depth or 2 * line_top - last_top < top - depth:
                break
            last_top = line_top
            _multiply(work, LINE_RATE, NEXT_LINE, count)

    cell = (along / math.sqrt(2 * math.pi) if effects else 1.0) * (across / math.sqrt(2 * math.pi) if across else 1.0)
    share = 1 / total
    e0, e1, e00, e01, e11 = e0 * share, e1 * share, e00 * share, e01 * share, e11 * share
    found[LOG_INTEGRAL] = level[CONSTANT] + linear + reference + math.log(total * cell)
    found[MOMENT], found[MOMENT + 1], found[SHAPE_SLOPE] = e0, e1, shape_slope * share
    found[SECOND_MOMENT], found[SECOND_MOMENT + 1], found[SECOND_MOMENT + 2] = e00, e01, e11

    # Both E[score u'] and E[uu'] − I give the spreads' slope. The first is accurate with little data, the second with
    # much, so they are weighted by (I + D)⁻¹ and its complement.
    s00, s10 = s00 * share + d00 * (e00 - 1) + d01 * e01, s10 * share + d01 * (e00 - 1) + d11 * e01
    s01, s11 = s01 * share + d00 * e01 + d01 * (e11 - 1), s11 * share + d01 * e01 + d11 * (e11 - 1)
    found[SPREAD_SLOPE], found[SPREAD_SLOPE + 2] = _solve(d00, d01, d11, s00, s10)
    found[SPREAD_SLOPE + 1], found[SPREAD_SLOPE + 3] = _solve(d00, d01, d11, s01, s11)

    g0 = g1 = 0.0
    for i in range(count):
        scores[first + i] = score = rows[EVENTS, first + i] - work[MEAN_SUM, i] * share
        g0, g1 = g0 + score * rows[COLUMN_0, first + i], g1 + score * rows[COLUMN_1, first + i]
    step0, step1 = _solve(d00, d01, d11, a * g0 + b * g1 - e0, c * g1 - e1)
    b0, b1 = a * step0, b * step0 + c * step1
    for i in range(count):
        scores[first + i] -= work[WEIGHT, i] * (rows[COLUMN_0, first + i] * b0 + rows[COLUMN_1, first + i] * b1)
    return visited


@register_jitable(**ALLOCATING)
def workspace(levels: Any) -> Any:
    longest = 1
    for j in range(len(levels)):
        longest = max(longest, int(levels[j, END] - levels[j, FIRST]))
    return np.empty((WEIGHT + 1, longest))


def _cached_if_possible(function: Any) -> Any:
    """Numba refuses to cache where neither the package's folder nor a home can be written to."""
    with contextlib.suppress(RuntimeError):
        function.enable_caching()
    return function


@_cached_if_possible
@numba.njit(nogil=True, error_model="numpy")
def integrate_points(
    eta: Any, roots: Any, shapes: Any, rows: Any, levels: Any, rule: Any, uniforms: Any, results: Any
) -> None:
    """Every level at each of several points. ``results`` are the arrays for ``found``, the scores and the weights.

    Given ``uniforms`` of shape (points, levels, 3), a draw of u takes the place of its conditional mean.
    """
    found, scores, weights = results
    drawing, work = len(uniforms) > 0, workspace(levels)
    nodes = np.empty(((2 * MOST_STEPS) ** rule[1] if drawing else 0, 3))
    for point in range(len(eta)):
        root, own_eta, own_scores = (roots[point, 0], roots[point, 1], roots[point, 2]), eta[point], scores[point]
        for j in range(len(levels)):
            shift = (uniforms[point, j, 0] - 0.5, uniforms[point, j, 1] - 0.5) if drawing else (0.0, 0.0)
            visited = integrate_level(
                own_eta, own_scores, rows, levels[j], root, shapes[point], rule, shift, work, found[point, j], nodes
            )
            first = int(levels[j, FIRST])
            for i in range(int(levels[j, END]) - first):
                weights[point, first + i] = work[WEIGHT, i]
            if drawing and visited:
                chosen = 0
                while nodes[chosen, 2] < uniforms[point, j, 2] * nodes[visited - 1, 2]:
                    chosen += 1
                found[point, j, MOMENT], found[point, j, MOMENT + 1] = nodes[chosen, 0], nodes[chosen, 1]
