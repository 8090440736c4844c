"""New rows under correlated residuals. A fitted subject's are given the residuals of its fitted rows.

A new row at the very time of a fitted one is a fresh measurement of it, so that fitted row is set aside.
"""

from collections.abc import Iterator

import numpy as np

from hiermodels.data.layout import Occasions
from hiermodels.data.query import Query
from hiermodels.inference import ladder
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.questions.solution import Solution, in_parts

ROWS_AT_ONCE = 250


class Forecast:
    def __init__(self, solution: Solution, query: Query, occasions: Occasions) -> None:
        layout, self.solution = solution.layout, solution
        assert layout.occasions is not None and solution.hierarchy.normal_outcome is not None
        own = np.flatnonzero(np.isin(layout.occasions.subjects, occasions.subjects))
        codes = arrays.distinct_rows(occasions.then(layout.occasions.take(own)))[1]
        self.known = own[codes[len(query) :] > codes[: len(query)].max()]
        self.rows = Query.stack([layout.rows[self.known].on_link(), query.on_link()])
        self.occasions = layout.occasions.take(self.known).then(occasions)
        self.outcome = solution.hierarchy.normal_outcome[self.known, None]

    def draw(self, points: Points, rng: np.random.Generator) -> np.ndarray:
        """Jointly, with shape (drawn points, rows)."""
        hierarchy, count = self.solution.hierarchy, len(self.known)
        assert hierarchy.residuals is not None
        eta = hierarchy.conditional.draw(points, self.rows, rng).T
        residuals = hierarchy.residuals.simulate(points, self.occasions, rng, self.outcome - eta[:count])
        return hierarchy.likelihood.link.inverse(eta + residuals)[count:].T


def _whole_subjects(subjects: np.ndarray) -> Iterator[np.ndarray]:
    codes = np.unique(subjects, return_inverse=True)[1]
    blocks = np.cumsum(np.bincount(codes))[codes] // ROWS_AT_ONCE
    return (np.flatnonzero(blocks == block) for block in np.unique(blocks))


def summarise(solution: Solution, query: Query, occasions: Occasions, probs: np.ndarray) -> np.ndarray:
    """Quantiles, mean and sd of each row."""
    found, points = np.empty((len(probs) + 2, len(query))), solution.drawn()
    for rows in _whole_subjects(occasions.subjects):
        forecast = Forecast(solution, query[rows], occasions.take(rows))

        def draw(some: Points, start: int, forecast: Forecast = forecast, key: int = int(rows[0])) -> np.ndarray:
            return forecast.draw(some, solution.rng("forecast", key, start))

        parts = arrays.chunks(len(points["free"]), min(len(forecast.rows), arrays.CHUNK_VALUES // 64))
        draws = np.concatenate(list(in_parts(draw, points, parts, "Predicting")))
        found[:, rows] = ladder.of_draws(draws, probs, solution.tails.of_observation(query[rows]))
    return found
