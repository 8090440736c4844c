"""The terms that move something other than a row's main predictor: its scale, its chance of a zero, or its thresholds.

They lie between the joint effects and the main coefficients (see ``layout.py``). Each further predictor is an affine
map of the ``inputs``. By default, the shares of the categories, or of extra zeros, are uniform at the columns' means.
That is the latent density at each threshold (Betancourt, 2019, "Ordinal regression"), so ``cut_points`` gives those.
"""

from collections.abc import Mapping

import numpy as np
from scipy import linalg, sparse

from hiermodels import priors
from hiermodels.data.query import ZERO
from hiermodels.data.regression import INTERCEPT, Regression
from hiermodels.families.base import Family
from hiermodels.families.latent import LOGISTIC
from hiermodels.families.ordinal import OUTER_GAP
from hiermodels.maths.affine import Affine
from hiermodels.parameters import Points
from hiermodels.populations.correlated import column_sds

ZERO_INTERCEPT = f"{ZERO}:{INTERCEPT}"


def centring(columns: np.ndarray, has_intercept: bool) -> np.ndarray:
    """The matrix from the coefficients of centred and scaled columns to those of the columns as they are."""
    sds = column_sds(columns)
    to_user = np.diag(1 / sds)
    if has_intercept:
        to_user[0, 1:] = -columns[:, 1:].mean(axis=0) / sds[1:]
    return to_user


class Further:
    """Coefficients of the formulas for a scale and for extra zeros. Most models have none.

    Attributes:
        names: As they are reported.
        priors: Of those that have one each.
        to_user: From these terms to the coefficients.
        cut_points: From these terms, or their exponentials if ``is_logged``, and then the main coefficients' terms.
    """

    is_logged, latent = False, LOGISTIC

    def __init__(self, regression: Regression, given: Mapping[str, priors.Prior]) -> None:
        self.parts = parts = regression.further
        self.names = [name for own in parts.values() for name in own.coefficients]
        units = [unit for own in parts.values() for unit in own.units]
        self.priors = {
            name: given.get(name, priors.coefficient_default(unit))
            for name, unit in zip(self.names, units, strict=True)
            if name != ZERO_INTERCEPT or name in given
        }
        blocks = [centring(own.columns, ZERO_INTERCEPT in own.coefficients) for own in parts.values()]
        self.to_user, self.size = linalg.block_diag(np.empty((0, 0)), *blocks), len(self.names)
        ends = np.cumsum([0, *map(len, blocks)])
        self.places = {name: slice(start, end) for name, start, end in zip(parts, ends, ends[1:], strict=False)}
        self.origin = np.concatenate(
            [np.empty(0), *(own.columns.mean(axis=0) * (k != ZERO) for k, own in parts.items())]
        )
        is_uniform = np.array([name not in self.priors for name in self.names], bool)
        self.cut_points = Affine.of(np.eye(self.size, self.size + len(regression.coefficients))[is_uniform])
        self.start = -1.0 * np.equal(np.array(self.names, str), ZERO_INTERCEPT)

    @property
    def term_priors(self) -> list[priors.Prior]:
        return [self.priors.get(name, priors.Flat()) for name in self.names]

    def inputs(self, terms: np.ndarray, own: slice) -> np.ndarray:
        """From the terms, of which these are ``own``."""
        return terms[..., : own.stop]

    def predictors(
        self, source: np.ndarray, outcome: np.ndarray, effects: Mapping[str, sparse.csr_array]
    ) -> list[Affine]:
        """For these rows of the regression. ``effects`` has each predictor's columns for the joint effects."""
        found = []
        for name, own in self.parts.items():
            place, dense = self.places[name], np.zeros((len(source), self.size))
            dense[:, place] = (own.columns[source] - self.origin[place]) @ self.to_user[place, place]
            offset = np.broadcast_to(own.offset, len(own.columns))[source]
            found.append(Affine(offset, dense[:, place.start :], effects[name]))
        return found

    def of_rows(self, terms: np.ndarray, columns: np.ndarray) -> dict[str, np.ndarray]:
        """Each further predictor without any effects, from these terms at several points and a query's columns."""
        coefficients, centred = terms @ self.to_user.T, columns - self.origin
        return {name: coefficients[:, place] @ centred[:, place].T for name, place in self.places.items()}

    def to_zero(self, reported: np.ndarray) -> np.ndarray:
        """The scale where every column is zero, over that at their means."""
        with np.errstate(over="ignore"):
            return np.exp(-reported @ self.origin) if self.origin.any() else np.ones(len(reported))

    def reported(self, terms: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From these terms and the main coefficients, the values of ``names`` and the coefficients as reported."""
        return terms @ self.to_user.T, coefficients

    def from_reported(self, values: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values @ np.linalg.inv(self.to_user).T, coefficients

    def draw_shares(self, coefficients: Points, main_means: np.ndarray, rng: np.random.Generator, count: int) -> Points:
        """From the uniform prior, given draws of the other coefficients and of the main predictor at the means."""
        if not len(self.cut_points.offset):
            return {}
        own = self.parts[ZERO]
        slopes = zip(own.coefficients[1:], own.columns.mean(axis=0)[1:], strict=True)
        return {ZERO_INTERCEPT: rng.logistic(size=count) - sum(coefficients[name] * mean for name, mean in slopes)}


class Thresholds(Further):
    """The terms are the logs of the gaps between thresholds. The middle one is zero, and the intercept moves all."""

    is_logged = True

    def __init__(self, regression: Regression, family: Family) -> None:
        self.parts, self.places, self.priors, self.latent = {}, {}, {}, family.latent
        self.names, self.size = family.threshold_names, len(family.threshold_names) - 1
        self.to_user, self.origin = np.eye(self.size), np.zeros(self.size)
        counts = np.bincount(regression.outcome.astype(int), minlength=self.size + 2) + 1.0
        shares = np.cumsum(counts)[:-1] / counts.sum()
        self.middle, self.start = int(np.abs(shares - 0.5).argmin()), np.log(np.diff(self.latent.link.forward(shares)))
        below = np.tri(self.size + 1, self.size, -1)
        self.sums = below - below[self.middle]
        intercept = -np.eye(1, len(regression.coefficients)).repeat(self.size + 1, axis=0)
        self.cut_points = Affine.of(np.hstack([self.sums, intercept]))

    @property
    def term_priors(self) -> list[priors.Prior]:
        return [priors.Flat()] * self.size

    def inputs(self, terms: np.ndarray, own: slice) -> np.ndarray:
        return np.exp(terms[..., own])

    def predictors(
        self, source: np.ndarray, outcome: np.ndarray, effects: Mapping[str, sparse.csr_array]
    ) -> list[Affine]:
        position, gaps = outcome.astype(int), np.eye(self.size + 2, self.size, -1)
        threshold = Affine.of(sparse.csr_array(self.sums)[np.maximum(position - 1, 0)])
        return [threshold, Affine.of(sparse.csr_array(gaps)[position], OUTER_GAP * ~gaps.any(axis=1)[position])]

    def reported(self, terms: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The intercept is reported in the thresholds, and so is zero."""
        return np.exp(terms) @ self.sums.T - coefficients[..., :1], _with_intercept(coefficients, 0)

    def from_reported(self, values: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not (np.diff(values) > 0).all():
            raise ValueError("Each threshold must be above the one before it.")
        return np.log(np.diff(values)), _with_intercept(coefficients, -values[..., self.middle])

    def draw_shares(self, coefficients: Points, main_means: np.ndarray, rng: np.random.Generator, count: int) -> Points:
        drawn = self.latent.link.forward(np.sort(rng.random((self.size + 1, count)), axis=0)) + main_means
        return dict(zip(self.names, drawn, strict=True))


def _with_intercept(coefficients: np.ndarray, intercept: np.ndarray | float) -> np.ndarray:
    changed = coefficients.copy()
    changed[..., 0] = intercept
    return changed
