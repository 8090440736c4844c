"""Which effects are integrated out and which are sampled, and where each number sits.

The *terms* are the sampled effects, factor by factor from the largest and level by level, and then the coefficients.
Effects are in their population's basis, and coefficients are for centred and scaled columns. The *spreads* are the
entries of every factor's root, row by row from the largest factor, and then the dispersion (1 if there is none).
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hiermodels.data.query import Query
from hiermodels.data.regression import INTERCEPT, Factor, Regression
from hiermodels.engines.general import rows
from hiermodels.engines.general.compiled import Levels
from hiermodels.errors import DataError
from hiermodels.parameters import Points
from hiermodels.populations.correlated import CorrelatedNormal, column_sds
from hiermodels.priors import Normal, Prior, StudentT

TERMS = "[terms]"
MOST_INTEGRATED = 2
MOST_SAMPLED_EFFECTS = 20_000
MOST_CROSSED_EFFECTS = 4_000


class Place(NamedTuple):
    """A factor with its levels and effects a level, and where its spreads and terms start (-1 if it has no terms)."""

    factor: Factor
    levels: int
    effects: int
    first_spread: int
    first_term: int

    @property
    def terms(self) -> slice:
        return slice(self.first_term, self.first_term + self.levels * self.effects)

    def roots(self, spreads: np.ndarray) -> np.ndarray:
        entries = spreads[..., self.first_spread : self.first_spread + self.effects**2]
        return entries.reshape(*spreads.shape[:-1], self.effects, self.effects)

    def of(self, terms: np.ndarray) -> np.ndarray:
        """This factor's effects, with last axes (levels, effects)."""
        return terms[..., self.terms].reshape(*terms.shape[:-1], self.levels, self.effects)


def _nested(inner: Factor, outer: Factor) -> bool:
    parents = np.zeros(len(inner.labels), int)
    parents[inner.codes] = outer.codes
    return bool((parents[inner.codes] == outer.codes).all())


def _check_size(places: list[Place]) -> None:
    sampled = [place for place in places if place.first_term >= 0]
    crossed = [
        place
        for index, place in enumerate(places)
        if not all(_nested(larger.factor, place.factor) for larger in places[:index])
    ]
    for kind, some, limit in (("sampled", sampled, MOST_SAMPLED_EFFECTS), ("crossed", crossed, MOST_CROSSED_EFFECTS)):
        total = sum(place.levels * place.effects for place in some)
        if total > limit:
            names = " and ".join(repr(place.factor.name) for place in some)
            raise DataError(
                f"The {total:,} effects of {names} are past the limit of {limit:,} {kind} effects for counts. "
                f"Only the factor with the most levels has no limit, if it has at most {MOST_INTEGRATED} effects a "
                "level. Drop a term, merge levels, or fit parts of the data apart."
            )


class Layout:
    """``priors`` has one for each coefficient.

    Attributes:
        places: Of every factor, from the largest. ``sampled`` are those whose effects are terms.
        integrated: The number of effects of a level that are integrated out: the largest factor's, or none.
        to_user: The matrix that takes the last terms to the coefficients as reported.
        prior_table: For each coefficient 1/nu, and then the constant and slopes of its distance in prior scales.
    """

    def __init__(
        self, regression: Regression, family: str, population: CorrelatedNormal, priors: Mapping[str, Prior]
    ) -> None:
        self.regression, self.family, self.population, self.priors = regression, family, population, priors
        self.places: list[Place] = []
        spreads = terms = 0
        for factor in sorted(regression.factors, key=lambda factor: -len(factor.labels)):
            levels, effects = len(factor.labels), len(factor.effects)
            is_sampled = bool(self.places) or effects > MOST_INTEGRATED
            self.places.append(Place(factor, levels, effects, spreads, terms if is_sampled else -1))
            spreads, terms = spreads + effects**2, terms + (levels * effects if is_sampled else 0)
        _check_size(self.places)
        self.sampled = [place for place in self.places if place.first_term >= 0]
        self.integrated = 0 if self.places[0].first_term >= 0 else self.places[0].effects
        self.sampled_effects, self.size = terms, terms + len(regression.coefficients)

        sds = column_sds(regression.columns)
        self.to_user = np.diag(1 / sds)
        if regression.coefficients[:1] == (INTERCEPT,):
            self.to_user[0, 1:] = -regression.columns[:, 1:].mean(axis=0) / sds[1:]
        self.prior_table = np.zeros((len(sds), 2 + len(sds)))
        for line, prior, slopes in zip(self.prior_table, priors.values(), self.to_user, strict=True):
            if isinstance(prior, Normal | StudentT):
                line[0] = 1 / prior.nu if isinstance(prior, StudentT) else 0
                line[1], line[2:] = -prior.mu / prior.sigma, slopes / prior.sigma

    def _based_columns(self, place: Place) -> np.ndarray:
        return place.factor.columns @ self.population.basis[place.factor.name]

    @cached_property
    def rows(self) -> rows.Rows:
        none = np.empty((len(self.regression.outcome), 0), int)
        places = [p.first_term + p.factor.codes[:, None] * p.effects + np.arange(p.effects) for p in self.sampled]
        return rows.merge(
            self.regression,
            self.family,
            self.regression.columns @ self.to_user,
            np.hstack([none, *places]),
            np.hstack([none * 1.0, *map(self._based_columns, self.sampled)]),
            self._based_columns(self.places[0]),
        )

    @cached_property
    def levels(self) -> Levels:
        return Levels.of(self.rows, self.integrated)

    @cached_property
    def design(self) -> sparse.csr_array:
        """The derivative of each row's predictor with respect to each term."""
        values = np.hstack([self.rows.effect_columns, self.rows.columns])
        coefficients = np.broadcast_to(np.arange(self.sampled_effects, self.size), self.rows.columns.shape)
        places = np.hstack([self.rows.places, coefficients])
        starts = np.arange(len(values) + 1) * values.shape[1]
        return sparse.csr_array((values.ravel(), places.ravel(), starts), (len(values), self.size))

    @cached_property
    def design_transposed(self) -> sparse.csr_array:
        return self.design.T.tocsr()

    def spreads(self, values: Points) -> np.ndarray:
        roots, count = self.population.roots(values), len(values["free"])
        entries = [roots[place.factor.name].reshape(count, -1) for place in self.places]
        return np.column_stack([*entries, values["dispersion"] if self.has_dispersion else np.ones(count)])

    @property
    def has_dispersion(self) -> bool:
        return self.family == "negative_binomial"

    def given(self, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What a level's integral takes from the spreads of several points: the integrated roots, and the shapes."""
        return self.places[0].roots(spreads)[:, : self.integrated, : self.integrated], spreads[:, -1] ** -2.0

    def coefficients(self, terms: np.ndarray) -> np.ndarray:
        return terms[..., self.sampled_effects :] @ self.to_user.T

    def centre(self, points: Points, query: Query) -> np.ndarray:
        """The query on the link scale, without any group's effects."""
        centre = self.coefficients(points[TERMS]) @ query.coefficients.T
        return centre if query.offset is None else centre + query.offset

    def parameter(self, name: str, points: Points) -> np.ndarray:
        # A column may be named "free", which points keep for the coordinates.
        if name == "free":
            return self.coefficients(points[TERMS])[:, self.regression.coefficients.index(name)]
        return points[name]

    def log_prior(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The density of the terms at several points."""
        return self.log_coefficient_prior(terms) + self.log_effect_prior(spreads, terms)

    def log_coefficient_prior(self, terms: np.ndarray) -> np.ndarray:
        total = np.full(len(terms), np.log(np.diag(self.to_user)).sum())
        for prior, values in zip(self.priors.values(), self.coefficients(terms).T, strict=True):
            total += prior.log_density(values, values)
        return total

    def log_effect_prior(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        total = np.zeros(len(terms))
        for place in self.sampled:
            roots, effects = place.roots(spreads), place.of(terms)
            standard = np.zeros_like(effects)
            for k in range(place.effects):
                explained = np.matvec(standard, roots[:, k])
                standard[..., k] = (effects[..., k] - explained) / roots[:, k, k, None]
                total -= place.levels * np.log(np.sqrt(2 * np.pi) * roots[:, k, k])
            total -= (standard**2).sum(axis=(1, 2)) / 2
        return total
