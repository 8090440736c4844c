"""Which effects are handled level by level and which jointly, and where each number sits.

Given everything else, the levels of the largest factor are independent, so they are handled one by one if each has one
or two effects. The *terms* are all the other unknowns: the other effects, factor by factor from the largest and level
by level, and then the coefficients. Effects are in their population's basis, and coefficients are for centred and
scaled columns. The *spreads* are the entries of every factor's Cholesky factor, row by row from the largest, and then
the family's own parameters.
"""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from hiermodels.data.query import Query
from hiermodels.data.regression import INTERCEPT, Factor, Regression
from hiermodels.engines.coefficient_priors import CoefficientPriors
from hiermodels.engines.general import rows
from hiermodels.engines.general.quadrature import Integrand
from hiermodels.errors import DataError
from hiermodels.families.base import Family
from hiermodels.maths import arrays, small
from hiermodels.maths.affine import Affine
from hiermodels.maths.elementary import log
from hiermodels.parameters import Points
from hiermodels.populations.correlated import CorrelatedNormal, column_sds
from hiermodels.priors import Prior

TERMS = "[terms]"
MOST_BY_LEVEL = 2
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
        """The Cholesky factor of the effects' covariance, on the last two axes."""
        entries = spreads[..., self.first_spread : self.first_spread + self.effects**2]
        return entries.reshape(*spreads.shape[:-1], self.effects, self.effects)

    def stacked_roots(self, spreads: np.ndarray) -> np.ndarray:
        """The same for ``maths.small``, with shape (effects, effects, points, 1)."""
        return self.roots(spreads).transpose(1, 2, 0)[..., None]

    def of(self, terms: np.ndarray) -> np.ndarray:
        """This factor's effects, with last axes (levels, effects)."""
        return terms[..., self.terms].reshape(*terms.shape[:-1], self.levels, self.effects)


def log_normal_density(root: small.Matrix, effects: small.Vector) -> Any:
    """Of each level's effects, in NumPy or PyTensor."""
    standard = small.solve_lower(root, effects)
    return -small.dot(standard, standard) / 2 - log((2 * np.pi) ** (len(root) / 2) * small.determinant(root))


def _check_size(places: list[Place]) -> None:
    sampled = [place for place in places if place.first_term >= 0]
    crossed = [
        place
        for index, place in enumerate(places)
        if not all(arrays.determines(larger.factor.codes, place.factor.codes) for larger in places[:index])
    ]
    for kind, some, limit in (("sampled", sampled, MOST_SAMPLED_EFFECTS), ("crossed", crossed, MOST_CROSSED_EFFECTS)):
        total = sum(place.levels * place.effects for place in some)
        if total > limit:
            names = " and ".join(repr(place.factor.name) for place in some)
            raise DataError(
                f"The {total:,} effects of {names} are past the limit of {limit:,} {kind} effects for counts. "
                f"Only the factor with the most levels has no limit, if it has at most {MOST_BY_LEVEL} effects a "
                "level. Drop a term, merge levels, or fit parts of the data apart."
            )


class TermLayout:
    """``priors`` has one for each coefficient.

    Attributes:
        places: Of every factor, from the largest. ``joint`` are those whose effects are terms.
        by_level: The number of effects of a level that are handled on their own: the largest factor's, or none.
        joint_effects, size: How many of the terms are effects, and how many there are in all.
        to_user: The matrix that takes the last terms to the coefficients as reported.
    """

    def __init__(
        self, regression: Regression, family: Family, population: CorrelatedNormal, priors: Mapping[str, Prior]
    ) -> None:
        self.regression, self.family, self.population, self.priors = regression, family, population, priors
        self.places: list[Place] = []
        spreads = terms = 0
        for factor in sorted(regression.factors, key=lambda factor: -len(factor.labels)):
            levels, effects = len(factor.labels), len(factor.effects)
            is_joint = bool(self.places) or effects > MOST_BY_LEVEL
            self.places.append(Place(factor, levels, effects, spreads, terms if is_joint else -1))
            spreads, terms = spreads + effects**2, terms + (levels * effects if is_joint else 0)
        _check_size(self.places)
        self.largest, self.joint = self.places[0], [place for place in self.places if place.first_term >= 0]
        self.by_level = 0 if self.largest.first_term >= 0 else self.largest.effects
        self.first_own, self.joint_effects, self.size = spreads, terms, terms + len(regression.coefficients)

        sds = column_sds(regression.columns)
        self.to_user = np.diag(1 / sds)
        if regression.coefficients[:1] == (INTERCEPT,):
            self.to_user[0, 1:] = -regression.columns[:, 1:].mean(axis=0) / sds[1:]
        self.coefficient_priors = CoefficientPriors(list(priors.values()), self.to_user)

    # The rows

    @cached_property
    def merged(self) -> rows.MergedRows:
        return rows.merge(self.regression, self.family, self.population.basis[self.largest.factor.name])

    @cached_property
    def rows(self) -> rows.LevelRows:
        return self.merged.rows

    def columns(self, place: Place) -> np.ndarray:
        """A factor's, in its population's basis, for the merged rows."""
        return place.factor.columns[self.merged.source] @ self.population.basis[place.factor.name]

    @cached_property
    def predictor(self) -> Affine:
        """From the terms to each row's linear predictor, without the effects that are handled by level."""
        source = self.merged.source
        effects = sparse.csr_array((len(source), self.joint_effects))
        for place in self.joint:
            places = place.first_term + place.factor.codes[source, None] * place.effects + np.arange(place.effects)
            entries = self.columns(place).ravel(), places.ravel(), place.effects * np.arange(len(source) + 1)
            effects += sparse.csr_array(entries, effects.shape)
        return Affine(self.merged.offset, (self.to_user.T @ self.regression.columns[source].T).T, effects)

    @cached_property
    def design(self) -> sparse.csr_array:
        return self.predictor.matrix()

    @cached_property
    def design_transposed(self) -> sparse.csr_array:
        return self.design.T.tocsr()

    # Points

    def spreads(self, values: Points) -> np.ndarray:
        roots, count = self.population.roots(values), len(values["free"])
        entries = [roots[place.factor.name].reshape(count, -1) for place in self.places]
        return np.column_stack([*entries, *(values[name] for name in self.family.priors)])

    def own(self, spreads: np.ndarray) -> np.ndarray:
        """The family's own parameters."""
        return spreads[..., self.first_own :]

    def level_roots(self, spreads: np.ndarray) -> np.ndarray:
        """``stacked_roots`` of the effects that are handled by level."""
        return self.largest.stacked_roots(spreads)[: self.by_level, : self.by_level]

    def integrand(self, spreads: np.ndarray, terms: np.ndarray) -> Integrand:
        return Integrand(self.rows, self.predictor(terms), self.level_roots(spreads), self.own(spreads))

    def of_levels(self, levels: np.ndarray) -> Self:
        """With the ``rows`` and the ``predictor`` of these levels of the largest factor alone."""
        if np.array_equal(levels, np.arange(self.largest.levels)):
            return self
        part = copy.copy(self)
        part.rows, part.predictor = self.rows.of_levels(levels), self.predictor[self.rows.positions(levels)]
        return part

    def coefficients(self, terms: np.ndarray) -> np.ndarray:
        return terms[..., self.joint_effects :] @ self.to_user.T

    def centre(self, points: Points, query: Query) -> np.ndarray:
        """The query on the link scale, without any group's effects."""
        centre = self.coefficients(points[TERMS]) @ query.coefficients.T
        return centre if query.offset is None else centre + query.offset

    def log_prior(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The density of the terms at several points."""
        of_coefficients = self.coefficient_priors.log_density(terms[:, self.joint_effects :])
        return of_coefficients + self.log_effect_prior(spreads, terms)

    def log_effect_prior(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        parts: Sequence[np.ndarray] = [
            log_normal_density(place.stacked_roots(spreads), place.of(terms).transpose(2, 0, 1)).sum(axis=1)
            for place in self.joint
        ]
        return sum(parts, np.zeros(len(terms)))
