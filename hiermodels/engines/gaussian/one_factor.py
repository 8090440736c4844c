"""The block of a model whose only factor has one or two effects, in a form that compresses and keeps its digits.

A level adds T'PT to the block, with P = (I + RΣR')⁻¹/σ² and Σ its effects' covariance over σ². For two effects the
inverse is an adjugate over a determinant, so with B = adj(R) T

    σ² T'PT = (T'T + Σ₂₂ B₁'B₁ − Σ₁₂ (B₁'B₂ + B₂'B₁) + Σ₁₁ B₂'B₂) / det(I + RΣR').

For one effect, only T'T is left. Nothing cancels when one spread is far larger than the other, as it would among the
entries of P. And the variance parameters meet R only in the determinant, which is smooth in R. So the products of any
number of levels can be summed beforehand at a few interpolation nodes.
"""

import numpy as np

from hiermodels.engines.gaussian.blocks import MOST_STORED_PRODUCTS, check_stored_products, triangle
from hiermodels.engines.gaussian.products import CrossProducts
from hiermodels.engines.gaussian.stacks import outer, scaled_triangles, small_determinant, transposed
from hiermodels.maths.compress import LOG_NODES, LOG_PANEL_WIDTH, Panels


def applies(products: CrossProducts) -> bool:
    return products.is_plain and not products.others and products.largest.size <= 2


class NodeSums:
    """The products in the formula, summed over the levels with each node's interpolation weights.

    Attributes:
        triangles, counts: Each node's R, and how many levels it stands for.
        sums: With shape (products, nodes). Products that are zero in every level are left out.
        multipliers, entries: For each product, which of (1, Σ₂₂, −Σ₁₂, Σ₁₁) multiplies it, and its place in the block.
    """

    def __init__(self, products: CrossProducts) -> None:
        columns, pairs, keys = _factors_of_products(products)
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        self.size = triangle(products.width)
        self.multipliers, self.entries = np.divmod(keys[starts], self.size)
        panels = _panels(products.triangles)
        # These are stored without indices, and so take half the room.
        check_stored_products(products, panels.node_count * len(starts), 2 * MOST_STORED_PRODUCTS)
        nodes, sums = panels.sums(products.pattern, columns, np.vstack([[0, 0], pairs]))
        self.triangles, self.counts = _triangles(nodes), sums[:, 0]
        self.sums = np.ascontiguousarray(np.add.reduceat(sums[:, 1:], starts, axis=1).T)

    def evaluate(self, cholesky: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Σ T'PT as a block, with shape (entries, points), and the sum of the levels' log determinants."""
        relative = cholesky * np.sqrt(weight)
        determinants = small_determinant(self.triangles, relative)
        totals, multipliers = self.sums @ (1 / determinants), [weight]
        if len(relative) == 2:
            (a, _), (c, d) = relative[:, :, 0]
            multipliers += [weight * (c * c + d * d), -weight * a * c, weight * a * a]
        block = np.zeros((self.size, len(weight)))
        for index, multiplier in enumerate(multipliers):
            own = slice(*np.searchsorted(self.multipliers, [index, index + 1]))
            block[self.entries[own]] += multiplier * totals[own]
        return block, self.counts @ np.log(determinants)


def effects_given_shared(triangles: np.ndarray, cholesky: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, ...]:
    """That of ``stacks``, by the adjugate. The scale is the lower Cholesky factor of the effects' covariance."""
    relative, sigma = cholesky * np.sqrt(weight), weight**-0.5
    reciprocal, a = 1 / small_determinant(triangles, relative), relative[0, 0, 0]
    if len(triangles) == 1:
        return (np.sqrt(reciprocal) * cholesky[0, 0])[None, None], outer(triangles, a * a) * reciprocal
    ((r11, r12), (zero, r22)), (c, d) = triangles, relative[1, :, 0]
    gain = transposed(scaled_triangles(triangles, np.einsum("iklp,jklp->ijlp", relative, relative)))
    gain += outer(np.array([[r22, -r12], [zero, r11]]) * (r11 * r22), (a * d) ** 2)
    gain *= reciprocal
    # Given the first effect, the second has variance σ² d² / given_first.
    given_first, scale = 1 + outer(r12**2 + r22**2, d * d), np.zeros_like(gain)
    common = np.sqrt(reciprocal / given_first)
    scale[0, 0] = common * given_first * (sigma * a)
    scale[1, 0] = common * (sigma * c - outer(r11 * r12, sigma * a * d * d))
    scale[1, 1] = sigma * d / np.sqrt(given_first)
    return scale, gain


def _adjugate_rows(products: CrossProducts) -> tuple[np.ndarray, np.ndarray]:
    """B₁ and B₂. A column that is a multiple of one effect's column is exactly zero in the other's row."""
    (r11, r12), (_, r22) = products.triangles.take(products.pattern, axis=2)
    first, second = products.column_summaries
    kept = r22 * first
    difference = kept - r12 * second
    difference[np.abs(difference) <= 1e-14 * np.abs(kept)] = 0
    return difference, r11 * second


def _factors_of_products(products: CrossProducts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Columns over the levels, the first being ones; the pairs to multiply; and each pair's multiplier and entry.

    The last two are one number, multiplier · (entries in the block) + entry, by which the pairs are sorted.
    """
    rows, formula = list(products.column_summaries), [(0, 0, 0)]
    if len(rows) == 2:
        rows += _adjugate_rows(products)
        # A multiplier, and the two of (T₁, T₂, B₁, B₂) whose product it takes.
        formula += [(0, 1, 1), (1, 2, 2), (2, 2, 3), (2, 3, 2), (3, 3, 3)]
    used = np.array([row.any(axis=1) for row in rows])
    used[0, -1] = True
    positions, (i, j) = used.cumsum().reshape(used.shape), np.triu_indices(products.width)
    found = []
    for multiplier, left, right in formula:
        entries = np.flatnonzero(used[left, i] & used[right, j])
        found.append([positions[left, i[entries]], positions[right, j[entries]], multiplier * len(i) + entries])
    table = np.hstack(found).T
    table = table[np.argsort(table[:, 2], kind="stable")]
    columns = [np.ones(products.largest.levels), *(rows[row][column] for row, column in np.argwhere(used))]
    return np.array(columns), table[:, :2], table[:, 2]


def _panels(triangles: np.ndarray) -> Panels:
    """Panels on which the determinant's log and reciprocal are interpolated to 1e-10, whatever the parameters.

    For a line, R gives a level's count of rows, their mean time, and their sum of squares about it. The determinant
    has no zero within one sd of the times from their mean, so that is a panel's width. Levels that are seen at one
    time only keep their own nodes.
    """
    size = triangles[0, 0] ** 2
    with np.errstate(divide="ignore", invalid="ignore"):
        if len(triangles) == 1:
            band = np.floor(np.log(size / (size.max() or 1)) / LOG_PANEL_WIDTH)
            return Panels(size[:, None], [band], [LOG_NODES], [True])
        time, spread = np.where(size > 0, triangles[0, 1] / triangles[0, 0], 0), triangles[1, 1] ** 2
        band = np.floor(np.log(spread / (spread.max() or 1)) / LOG_PANEL_WIDTH)
        least_sd = np.sqrt(spread.max() * np.exp(band * LOG_PANEL_WIDTH) / size)
        keys = [size, band, np.where(spread > 0, np.floor(time / least_sd + 0.5), time)]
    return Panels(np.column_stack([size, time, spread]), keys, (1, 16, 12), (False, False, True))


def _triangles(nodes: np.ndarray) -> np.ndarray:
    """R, from the coordinates of ``_panels``."""
    first = np.sqrt(nodes[:, 0])
    if nodes.shape[1] == 1:
        return first[None, None]
    return np.array([[first, first * nodes[:, 1]], [0 * first, np.sqrt(nodes[:, 2])]])
