"""A query: linear functions of the coefficients and the group effects. Every question is asked as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

GROUP = "group"
"""The factor of a model that has only one."""


class Pick(NamedTuple):
    """For each row of a query, one level of a factor and a weight on each of that level's effects.

    A level at or past the factor's count of levels is unseen. Rows with the same unseen level share its effects.
    """

    levels: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Query:
    """Row i is offset[i] + coefficients[i]·β + the sum over ``picks`` of weights[i]·b[levels[i]], on the link scale.

    b is a level's deviation from the population's centre. So a group is its covariates and its level, a centre has no
    picks, and a deviation has coefficients of zero. With ``natural``, the inverse link is applied to the result.
    ``aliased`` has any design columns that were dropped, which say whether the data can estimate a row.
    """

    coefficients: np.ndarray
    picks: dict[str, Pick] = field(default_factory=dict)
    offset: np.ndarray | None = None
    natural: bool = False
    aliased: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.coefficients)

    def __getitem__(self, rows: Any) -> Self:
        picks = {name: Pick(pick.levels[rows], pick.weights[rows]) for name, pick in self.picks.items()}
        offset = None if self.offset is None else self.offset[rows]
        aliased = None if self.aliased is None else self.aliased[rows]
        return replace(self, coefficients=self.coefficients[rows], picks=picks, offset=offset, aliased=aliased)

    @classmethod
    def stack(cls, queries: Sequence[Self]) -> Self:
        """The rows of several queries. One that lacks a factor picks its first level, with no weight."""
        picks = {}
        for name, first in {name: pick for query in queries for name, pick in query.picks.items()}.items():
            blank = Pick(np.zeros(1, int), np.zeros((1, first.weights.shape[1])))
            parts = [q.picks.get(name) or Pick(*(x.repeat(len(q), axis=0) for x in blank)) for q in queries]
            picks[name] = Pick(*map(np.concatenate, zip(*parts, strict=True)))
        offsets = [np.zeros(len(query)) if query.offset is None else query.offset for query in queries]
        offset = None if all(query.offset is None for query in queries) else np.concatenate(offsets)
        coefficients = np.concatenate([query.coefficients for query in queries])
        if (aliased := queries[0].aliased) is not None:
            blank_rows = [np.zeros((len(query), aliased.shape[1])) for query in queries]
            aliased = np.concatenate(
                [x if q.aliased is None else q.aliased for q, x in zip(queries, blank_rows, strict=True)]
            )
        return cls(coefficients, picks, offset, queries[0].natural, aliased)

    def combine(self, other: Self, operation: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Self:
        """An operation on each design column of two queries. Levels and offsets are this one's."""
        picks = {
            name: Pick(pick.levels, operation(pick.weights, other.picks[name].weights))
            for name, pick in self.picks.items()
        }
        aliased = None if self.aliased is None or other.aliased is None else operation(self.aliased, other.aliased)
        return replace(
            self, coefficients=operation(self.coefficients, other.coefficients), picks=picks, aliased=aliased
        )

    def centre(self) -> Self:
        """The same rows without any group's own effect."""
        return replace(self, picks={})

    def on_link(self) -> Self:
        return replace(self, natural=False)

    def relative_to(self, other: Self) -> Self:
        """The distance, on the link scale, from a query of centres with one row or with as many."""
        return replace(self, coefficients=self.coefficients - other.coefficients, offset=None, natural=False)

    def arrays(self) -> list[np.ndarray]:
        """Everything that tells two rows apart."""
        offset = [] if self.offset is None else [self.offset]
        return [self.coefficients, *(array for pick in self.picks.values() for array in pick), *offset]
