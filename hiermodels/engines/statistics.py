"""Sufficient statistics for one level of groups, as the classic models keep them."""

from functools import cached_property

import numpy as np

from hiermodels.data.query import GROUP, Query
from hiermodels.maths import arrays
from hiermodels.parameters import take

type Stats = dict[str, np.ndarray]
"""Statistics by name, with the covariates as "design". The first axis runs over groups. All zero is no data."""


class Statistics:
    def __init__(self, stats: Stats) -> None:
        self.all, self.count = stats, len(stats["design"])

    @cached_property
    def distinct(self) -> tuple[Stats, np.ndarray]:
        """The distinct rows of statistics, and each group's position among them."""
        first, codes = arrays.distinct_rows(self.all.values())
        return take(self.all, first), codes

    def at(self, levels: np.ndarray) -> Stats:
        """Zero for levels that are unseen."""
        unseen = levels >= self.count
        stats = take(self.all, np.where(unseen, 0, levels))
        if unseen.any():
            for values in stats.values():
                values[unseen] = 0
        return stats

    def levels(self, query: Query) -> np.ndarray:
        """A centre counts as an unseen level."""
        return query.picks[GROUP].levels if query.picks else np.full(len(query), self.count)

    def distinct_rows(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """Groups with equal statistics have equal posteriors, and so have all unseen groups."""
        codes = np.append(self.distinct[1], -1)[np.minimum(self.levels(query), self.count)]
        return arrays.distinct_rows([codes, query.coefficients, *(pick.weights for pick in query.picks.values())])

    def without(self, level: int) -> Stats:
        return take(self.all, np.arange(self.count) != level)


def shared_levels(levels: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray | slice]:
    """The first row of each distinct level, and each row's position among those."""
    if (np.diff(levels) > 0).all():
        return slice(None), slice(None)
    _, first, positions = np.unique(levels, return_index=True, return_inverse=True)
    return first, positions
