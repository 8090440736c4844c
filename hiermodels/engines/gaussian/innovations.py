"""Correlated residuals, taken one row at a time.

Given some others of its subject, a row's residual is normal. What is left of it, over its sd, is its *innovation*.
Those are independent, so they give a likelihood, a forecast and a simulation alike. Arrays have rows first and points
last.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hiermodels.data.layout import Occasions
from hiermodels.maths import arrays
from hiermodels.parameters import Points


class Given(NamedTuple):
    """For each row: the ``rows`` that it is given, padded with −1, and the ``times`` of those and last of itself."""

    rows: np.ndarray
    times: np.ndarray


class Residuals(ABC):
    """How a subject's residuals are correlated."""

    @abstractmethod
    def covariance(self, points: Points, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Between two arrays of times, with a new first axis over the points."""

    @abstractmethod
    def given(self, occasions: Occasions, units: np.ndarray) -> Given:
        """As few as say all that the earlier rows of a row's own unit say, with every row of the other units."""

    def innovations(self, occasions: Occasions, units: np.ndarray | None = None) -> "Innovations":
        """Each unit's rows are then given all the others. By default, each row is given the earlier ones."""
        return Innovations(self, occasions, np.zeros(len(occasions.times), int) if units is None else units)

    def simulate(
        self, points: Points, occasions: Occasions, rng: np.random.Generator, known: np.ndarray | None = None
    ) -> np.ndarray:
        """Residuals at the occasions, of which the first are ``known``. Equal occasions share theirs."""
        first, codes = arrays.distinct_rows(occasions)
        known = np.empty((0, len(points["free"]))) if known is None else known
        noise = rng.standard_normal((len(first) - len(known), known.shape[1]))
        steps = self.innovations(occasions.take(first), np.arange(len(first)) >= len(known))
        return steps.at(points).coloured(np.vstack([known, noise]), len(known))[codes]


class Innovations:
    """Rows whose own and given times are alike share a *pattern*, and so their regression."""

    def __init__(self, residuals: Residuals, occasions: Occasions, units: np.ndarray) -> None:
        self.residuals, self.occasions = residuals, occasions
        self.given, times = residuals.given(occasions, units)
        is_used = np.column_stack([self.given >= 0, np.ones(len(times), bool)])
        first, self.pattern = arrays.distinct_rows([is_used, times * is_used])
        self._times, self._is_used = (times * is_used)[first], is_used[first]

    def at(self, points: Points) -> "Regressions":
        times, is_used = self._times, self._is_used
        covariance = self.residuals.covariance(points, times[:, :, None], times[:, None])
        covariance = np.where(is_used[:, :, None] & is_used[:, None], covariance, np.eye(times.shape[1]))
        weights = np.linalg.solve(covariance[..., :-1, :-1], covariance[..., :-1, -1:])[..., 0]
        variances = covariance[..., -1, -1] - np.vecdot(weights, covariance[..., :-1, -1])
        return Regressions(self, weights.transpose(2, 1, 0), np.sqrt(np.maximum(variances, 1e-300)).T[self.pattern])


class Regressions(NamedTuple):
    """At some points. ``weights`` has shape (given rows, patterns, points), and ``sds`` has one for each row."""

    innovations: Innovations
    weights: np.ndarray
    sds: np.ndarray

    def _predicted(self, residuals: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        pattern, given = self.innovations.pattern[rows], self.innovations.given[rows]
        terms = (own[pattern] * residuals[others] for own, others in zip(self.weights, given.T, strict=True))
        return sum(terms, np.zeros((1, 1)))

    def whitened(self, residuals: np.ndarray) -> np.ndarray:
        return (residuals - self._predicted(residuals)) / self.sds

    def coloured(self, values: np.ndarray, known: int = 0) -> np.ndarray:
        """The inverse, in place. The first ``known`` values are residuals already."""
        subjects, times = self.innovations.occasions.take(slice(known, None))
        order = np.lexsort([times, subjects])
        position = np.arange(len(order)) - np.searchsorted(subjects[order], subjects[order])
        in_turn = known + order[np.argsort(position, kind="stable")]
        for rows in np.split(in_turn, np.cumsum(np.bincount(position))[:-1]):
            values[rows] = self._predicted(values, rows) + self.sds[rows] * values[rows]
        return values

    def matrix(self) -> sparse.csr_array:
        """``whitened`` at the first point."""
        given, pattern = self.innovations.given, self.innovations.pattern
        rows, slots = np.nonzero(given >= 0)
        past = sparse.csr_array((self.weights[slots, pattern[rows], 0], (rows, given[rows, slots])), (len(given),) * 2)
        return sparse.csr_array(sparse.diags_array(1 / self.sds[:, 0]) @ (sparse.eye_array(len(given)) - past))
