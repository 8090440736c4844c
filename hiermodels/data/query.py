"""A query: linear functions of the coefficients and the group effects. Every question is asked as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

GROUP = "group"
"""The factor of a model that has only one."""
ZERO, SCALES = "zero", ("sigma", "dispersion")
"""What a further predictor can predict."""
_ARRAYS = ("coefficients", "offset", "aliased", "further")


def further_factor(predictor: str, grouping: str) -> str:
    """The key of a factor in the formula of a further predictor. Its effects are apart from any of the main one's."""
    return f"{predictor} ~ {grouping}"


def split_factor(key: str) -> tuple[str, str]:
    """The further predictor, or an empty text for the main one, and the name of the grouping."""
    predictor, _, grouping = key.partition(" ~ ")
    return (predictor, grouping) if grouping and predictor in (ZERO, *SCALES) else ("", key)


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

    Whole rows of a model with further predictors have the coefficient columns of those in ``further``, and their
    factors among the ``picks``. A ``natural`` row is then the expected outcome under all of the predictors.
    """

    coefficients: np.ndarray
    picks: dict[str, Pick] = field(default_factory=dict)
    offset: np.ndarray | None = None
    natural: bool = False
    aliased: np.ndarray | None = None
    further: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.coefficients)

    def __getitem__(self, rows: Any) -> Self:
        picks = {name: Pick(pick.levels[rows], pick.weights[rows]) for name, pick in self.picks.items()}
        return self.mapped(lambda values: values[rows], picks)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], picks: dict[str, Pick]) -> Self:
        """With these picks, and a function of each of its other arrays."""
        given = {name: values for name in _ARRAYS if (values := getattr(self, name)) is not None}
        changed: Any = {name: function(values) for name, values in given.items()}
        return replace(self, picks=picks, **changed)

    @classmethod
    def stack(cls, queries: Sequence[Self]) -> Self:
        """The rows of several queries. One that lacks a factor picks its first level, with no weight."""
        picks = {}
        for name, first in {name: pick for query in queries for name, pick in query.picks.items()}.items():
            blank = Pick(np.zeros(1, int), np.zeros((1, first.weights.shape[1])))
            parts = [q.picks.get(name) or Pick(*(x.repeat(len(q), axis=0) for x in blank)) for q in queries]
            picks[name] = Pick(*map(np.concatenate, zip(*parts, strict=True)))
        stacked: dict[str, Any] = {}
        for name in _ARRAYS:
            given = [getattr(query, name) for query in queries]
            if (shape := next((x.shape[1:] for x in given if x is not None), None)) is not None:
                filled = [np.zeros((len(q), *shape)) if x is None else x for q, x in zip(queries, given, strict=True)]
                stacked[name] = np.concatenate(filled)
        return cls(picks=picks, natural=queries[0].natural, **stacked)

    def combine(self, other: Self, operation: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Self:
        """An operation on each design column of two queries. Levels and offsets are this one's."""
        picks = {
            name: Pick(pick.levels, operation(pick.weights, other.picks[name].weights))
            for name, pick in self.picks.items()
        }
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in _ARRAYS if name != "offset"}
        found: Any = {name: None if a is None or b is None else operation(a, b) for name, (a, b) in pairs.items()}
        return replace(self, picks=picks, **found)

    def centre(self) -> Self:
        """The same rows without any group's own effect."""
        return replace(self, picks={})

    def main(self) -> Self:
        """Without any further predictor."""
        if self.further is None:
            return self
        return replace(self, further=None, picks={k: own for k, own in self.picks.items() if not split_factor(k)[0]})

    def on_link(self) -> Self:
        """The main linear predictor."""
        return replace(self.main(), natural=False)

    def relative_to(self, other: Self) -> Self:
        """The distance, on the link scale, from a query of centres with one row or with as many."""
        return replace(self, coefficients=self.coefficients - other.coefficients, offset=None, natural=False)

    def arrays(self) -> list[np.ndarray]:
        """Everything that tells two rows apart."""
        others = [own for own in (self.offset, self.further) if own is not None]
        return [self.coefficients, *(array for pick in self.picks.values() for array in pick), *others]
