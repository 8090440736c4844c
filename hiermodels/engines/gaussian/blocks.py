"""Where each number lives while the shared unknowns are eliminated, and which factors take which route.

After the largest factor come the *nested* ones, each containing the one before. Each of their levels has a small
symmetric *block* over its own effects, its ancestors', the crossed effects, the coefficients and the outcome: a frontal
matrix (Duff and Reid, 1983). Eliminating the level's own effects leaves a Schur complement, which is added to its
parent's block, so nothing fills in. The last block is over the *crossed* effects, the coefficients and the outcome.
Crossed factors that would make it too large are *sampled* instead.

A block is stored as its upper triangle, row by row, so its last entries are the Schur complement.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hiermodels.engines.gaussian.products import CrossProducts, FactorEffects
from hiermodels.errors import DataError
from hiermodels.maths import arrays

# In multiplications for one gradient. Sampling the effects takes about this many times as many gradients.
ALWAYS_AFFORDABLE = 1e6
SAMPLING_PENALTY = 8
FEWEST_SAMPLED_LEVELS = 30
MOST_STORED_PRODUCTS = 50_000_000
MOST_INTEGRATED_EFFECTS = 3_000


class Stage(NamedTuple):
    """The blocks of one nested factor, or the last block. ``parents`` are positions in the next stage."""

    pivots: int
    width: int
    start: int
    parents: np.ndarray

    @property
    def entries(self) -> int:
        return triangle(self.width)

    @property
    def stop(self) -> int:
        return self.start + len(self.parents) * self.entries


def triangle[Size: (int, np.ndarray)](width: Size) -> Size:
    return width * (width + 1) // 2


def _parents(inner: FactorEffects, outer: FactorEffects) -> np.ndarray:
    parents = np.zeros(inner.levels, int)
    parents[inner.codes] = outer.codes
    return parents


def _work(products: CrossProducts, nested: list[FactorEffects], crossed: list[FactorEffects]) -> float:
    """Roughly the multiplications in one gradient."""
    width = sum(term.total for term in crossed) + products.column_count
    work = width**3 / 2
    for term in reversed(nested):
        width += term.size
        work += 2 * term.levels * (term.size + 1) * width**2
    return work


def _arrange(
    products: CrossProducts, terms: list[FactorEffects]
) -> tuple[float, list[FactorEffects], list[FactorEffects]]:
    """The cheapest split into nested and crossed factors, and its work."""
    chain = [products.largest]
    for term in terms:
        if (_parents(chain[-1], term)[chain[-1].codes] == term.codes).all():
            chain.append(term)
    splits = []
    for stop in range(len(chain), 0, -1):
        names = {term.name for term in chain[:stop]}
        nested, crossed = chain[1:stop], [term for term in terms if term.name not in names]
        splits.append((_work(products, nested, crossed), nested, crossed))
    return min(splits, key=lambda split: split[0])


def choose_sampled(products: CrossProducts) -> list[FactorEffects]:
    """The crossed factors whose effects cost less to sample than to integrate out."""
    sampled: list[FactorEffects] = []
    while True:
        names = {term.name for term in sampled}
        work, nested, crossed = _arrange(products, [term for term in products.others if term.name not in names])
        candidates = [term for term in crossed if term.levels >= FEWEST_SAMPLED_LEVELS]
        if not candidates or work < ALWAYS_AFFORDABLE:
            return sampled
        chosen = max(candidates, key=lambda term: term.total)
        rest = _work(products, nested, [term for term in crossed if term is not chosen])
        if work < SAMPLING_PENALTY * (rest + 2 * products.summaries.nnz) and rest < work / 2:
            return sampled
        sampled.append(chosen)


class BlockStructure:
    """The blocks, as a linear function of what the variance parameters determine.

    Attributes:
        slots: Each shared unknown's column in the first stage's blocks, or −1 if it is sampled.
        parents: For each level of the largest factor, its block in the first stage.
        last: The positions, among the shared unknowns, of the last block's columns.
    """

    def __init__(self, products: CrossProducts, sampled: list[FactorEffects]) -> None:
        self.products, self.sampled = products, sampled
        names = {term.name for term in sampled}
        _, self.nested, self.crossed = _arrange(products, [term for term in products.others if term.name not in names])
        everything = np.arange(products.width)
        self.sampled_effects = np.concatenate([everything[:0], *(everything[term.span] for term in sampled)])
        self.last = np.concatenate([everything[t.span] for t in self.crossed] + [everything[products.effect_count :]])
        self.width = len(self.last) + sum(term.size for term in self.nested)

        chain = [products.largest, *self.nested]
        parents = [_parents(inner, outer) for inner, outer in zip(chain, self.nested, strict=False)]
        self.parents, *parents = [*parents, np.zeros(chain[-1].levels, int)]
        self.stages: list[Stage] = []
        self.slots, self._block_stops = np.full(products.width, -1), np.zeros(products.width, int)
        width, start = self.width, 0
        for term, own_parents in zip(self.nested, parents, strict=True):
            self.stages.append(stage := Stage(term.size, width, start, own_parents))
            level, effect = np.divmod(np.arange(term.total), term.size)
            self.slots[term.span] = self.width - width + effect
            self._block_stops[term.span] = start + (level + 1) * stage.entries
            width, start = width - term.size, stage.stop
        self.stages.append(Stage(width - 1, width, start, np.zeros(1, int)))
        self.size = self.stages[-1].stop
        self.slots[self.last], self._block_stops[self.last] = np.arange(self.width - width, self.width), self.size

    def _from_end(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """How far before the end of a block the entry for two slots lies. It is the same in every stage."""
        return triangle(self.width - row) - (column - row)

    def position(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of the entry for two shared unknowns, of which ``first`` is eliminated no later."""
        return self._block_stops[first] - self._from_end(self.slots[first], self.slots[second])

    @cached_property
    def integrated(self) -> np.ndarray:
        """The shared unknowns that are in some block. The last is the outcome."""
        return np.flatnonzero(self.slots >= 0)

    @cached_property
    def outcome_entries(self) -> np.ndarray:
        """The position of each of those with the outcome."""
        return self.position(self.integrated, self.integrated[-1:])

    @cached_property
    def local_summaries(self) -> sparse.csr_array:
        """T, with slots for columns."""
        kept = self.products.summaries[:, self.integrated] if self.sampled else self.products.summaries
        slots = self.slots[self.integrated][kept.indices]
        return sparse.csr_array((kept.data.copy(), slots, kept.indptr.copy()), shape=(kept.shape[0], self.width))

    @cached_property
    def fixed_parts(self) -> np.ndarray:
        """The blocks of the remainder and of the coefficients' prior, as two columns."""
        return np.column_stack([self._remainder(), self._prior()])

    @cached_property
    def assembly(self) -> sparse.csr_array:
        """The blocks from (the upper triangle of each pattern's precision, the rows' precision, 1)."""
        found = sparse.hstack([*self._summary_products(), sparse.csr_array(self.fixed_parts)], format="csr")
        found.sort_indices()
        return found

    def _summary_products(self) -> list[sparse.csr_array]:
        """Σ T'PT over the levels, as a linear function of each entry of P. Levels alike in P and parent merge."""
        products, size = self.products, self.products.largest.size
        first, keys = arrays.distinct_rows([products.pattern, self.parents])
        touched = np.diff(self.local_summaries.indptr).reshape(-1, size).max(axis=1)
        stored = triangle(size) * np.minimum(np.bincount(keys, triangle(touched)), triangle(self.width)).sum()
        check_stored_products(products, stored, MOST_STORED_PRODUCTS)
        rows, keyed = [self.local_summaries[effect::size] for effect in range(size)], []
        for own in rows:
            columns = np.repeat(keys, np.diff(own.indptr)) * self.width + own.indices
            keyed.append(sparse.csr_array((own.data, columns, own.indptr), (len(keys), len(first) * self.width)).T)
        # An entry goes straight to the block that eliminates its row, where it merges with those of other levels.
        blocks, stops, patterns = self.parents[first], [], products.pattern[first]
        for stage in self.stages:
            stops.append(stage.start + (blocks + 1) * stage.entries)
            blocks = stage.parents[blocks]
        stage_of = np.repeat(range(len(stops)), [*(stage.pivots for stage in self.stages[:-1]), len(self.last)])
        parts = []
        for a, b in zip(*np.triu_indices(size), strict=True):
            sums = sparse.coo_array(keyed[a] @ rows[b] + keyed[b] @ rows[a] if a < b else keyed[a] @ rows[a])
            upper = sums.row % self.width <= sums.col
            key, row = np.divmod(sums.row[upper], self.width)
            where = np.array(stops)[stage_of[row], key] - self._from_end(row, sums.col[upper]), patterns[key]
            parts.append(sparse.csr_array((sums.data[upper], where), (self.size, len(products.pattern_counts))))
        return parts

    def _remainder(self) -> np.ndarray:
        products, blocks = self.products, np.zeros(self.size)
        effects = self.integrated[self.integrated < products.effect_count]
        if len(effects):
            among = products.effect_remainder(effects)
            first, second = effects[among.row], effects[among.col]
            upper = self.slots[first] <= self.slots[second]
            blocks[self.position(first[upper], second[upper])] = among.data[upper]
        for j, column in enumerate(range(products.effect_count, products.width)):
            rows = self.integrated[self.integrated <= column]
            blocks[self.position(rows, np.array([column]))] = products.remainder[rows, j]
        return blocks

    def _prior(self) -> np.ndarray:
        prior, blocks = self.products.prior, np.zeros(self.size)
        upper = (prior.T @ prior)[np.triu_indices(prior.shape[1])]
        blocks[-len(upper) :] = upper
        return blocks

    @cached_property
    def coupling(self) -> sparse.csr_array:
        """The sampled effects' columns of T, above their whole cross-products with ``integrated`` and themselves."""
        products, summaries = self.products, self.products.summaries[:, self.sampled_effects]
        among = products.effect_products[:, self.sampled_effects]
        with_columns = products.remainder[self.sampled_effects] + summaries.T @ products.stacked_column_summaries
        whole = sparse.vstack([among, sparse.csr_array(with_columns.T)], format="csr")
        parts = [summaries, whole[self.integrated], whole[self.sampled_effects]]
        return sparse.vstack(parts, format="csr")


def check_stored_products(products: CrossProducts, stored: float, limit: int) -> None:
    if stored > limit:
        raise DataError(
            f"This model needs {stored:,.0f} cross-products, past the limit of {limit:,}. "
            f"Use fewer coefficients, or fewer effects for each level of {products.largest.name!r}."
        )


def check_integrable(structure: BlockStructure) -> None:
    count = sum(term.total for term in structure.crossed)
    if count > MOST_INTEGRATED_EFFECTS or structure.size > MOST_STORED_PRODUCTS:
        raise DataError(
            f"Integrating out {count:,} crossed effects beside {structure.products.largest.name!r} is past the limits "
            f"of {MOST_INTEGRATED_EFFECTS:,} effects and {MOST_STORED_PRODUCTS:,} cross-products. Use fit(), which can "
            "sample crossed effects, or use fewer terms."
        )
