"""Which effects are handled level by level and which jointly, and where each number sits.

Given everything else, the levels of the largest factor are independent, so they are handled one by one if each has one
or two effects. The *terms* are all the other unknowns: the other effects, factor by factor from the largest and level
by level, then those of ``further.py``, and then the coefficients. Effects are in their population's basis, and
coefficients are for centred and scaled columns. The *spreads* are the entries of every factor's Cholesky factor, row by
row from the largest, and then the family's own parameters.

The structured part of a related factor is one more factor among the terms: its twin (``populations/related.py``).
"""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from hiermodels.data.query import Query
from hiermodels.data.regression import INTERCEPT, Factor, Regression
from hiermodels.engines.coefficient_priors import CoefficientPriors
from hiermodels.engines.general import rows, separation
from hiermodels.engines.general.further import Further, centring
from hiermodels.engines.general.quadrature import Integrand
from hiermodels.errors import DataError
from hiermodels.families.base import Family
from hiermodels.maths import arrays, small
from hiermodels.maths.affine import Affine
from hiermodels.maths.elementary import LOG_ROOT_2_PI
from hiermodels.maths.matrices import level_columns
from hiermodels.parameters import Points
from hiermodels.populations.correlated import CENTRED, CorrelatedNormal
from hiermodels.populations.related import Dependence, RelatedNormal, twin_name
from hiermodels.priors import Prior

TERMS = "[terms]"
MOST_BY_LEVEL = 2
MOST_SAMPLED_EFFECTS = 20_000
MOST_CROSSED_EFFECTS = 4_000


class Place(NamedTuple):
    """A factor with its levels and effects a level, and where its spreads and terms start (-1 if it has no terms).

    A twin has a ``dependence``, and its levels are then the unknowns of that.
    """

    factor: Factor
    levels: int
    effects: int
    first_spread: int
    first_term: int
    dependence: Dependence | None = None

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

    def level_effects(self, terms: np.ndarray, levels: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The same for some levels at several points, where those of a twin are worked out from its unknowns."""
        if self.dependence is None:
            return self.of(terms)[:, levels]
        return self.dependence.effects(terms[:, self.terms], levels)[..., None]

    def log_density(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Of its effects, at several points."""
        if self.dependence is None:
            roots = self.stacked_roots(spreads)
            standard = small.solve_lower(roots, self.of(terms).transpose(2, 0, 1))
            squares, log_volume = small.dot(standard, standard).sum(axis=1), np.log(small.determinant(roots))[:, 0]
            return -squares / 2 - self.levels * (log_volume + self.effects * LOG_ROOT_2_PI)
        unknowns, root = terms[:, self.terms], self.roots(spreads)[:, 0, 0]
        squares = np.vecdot(unknowns, unknowns @ self.dependence.quick_precision) / root**2
        return (self.dependence.log_determinant - squares) / 2 - self.levels * (np.log(root) + LOG_ROOT_2_PI)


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
                f"The {total:,} effects of {names} are past the limit of {limit:,} {kind} effects. "
                f"Only the factor with the most levels has no limit, if it has at most {MOST_BY_LEVEL} effects a "
                "level. Drop a term, merge levels, or fit parts of the data apart."
            )


class TermLayout:
    """``priors`` has one for each main coefficient. ``unit`` is a usual size for a change in the main predictor.

    Attributes:
        places: Of every factor, from the largest. ``joint`` are those whose effects are terms.
        by_level: The number of effects of a level that are handled on their own: the largest factor's, or none.
        twins: By the name of each related factor, the place of its structured part.
        joint_effects, size: How many of the terms are effects, and how many there are in all.
        further_terms, main_terms: Where the rest of them lie.
        to_user: The matrix that takes the main terms to their coefficients.
        own_names: The family's own parameters as they are sampled. A scale is that at the means of its columns.
    """

    def __init__(
        self,
        regression: Regression,
        family: Family,
        population: CorrelatedNormal,
        priors: Mapping[str, Prior],
        further: Further,
        unit: float,
    ) -> None:
        self.regression, self.family, self.population, self.priors = regression, family, population, priors
        self.further, self.unit = further, unit
        self.places: list[Place] = []
        spreads = terms = 0
        factors: list[tuple[Factor, Dependence | None]] = [(factor, None) for factor in regression.factors]
        factors += population.twins() if isinstance(population, RelatedNormal) else []
        for factor, dependence in sorted(factors, key=lambda own: (bool(own[0].predictor), -len(own[0].labels))):
            levels, effects = dependence.size if dependence else len(factor.labels), len(factor.effects)
            is_joint = bool(self.places) or effects > MOST_BY_LEVEL
            self.places.append(Place(factor, levels, effects, spreads, terms if is_joint else -1, dependence))
            spreads, terms = spreads + effects**2, terms + (levels * effects if is_joint else 0)
        _check_size(self.places)
        self.largest, self.joint = self.places[0], [place for place in self.places if place.first_term >= 0]
        self.by_level = 0 if self.largest.first_term >= 0 else self.largest.effects
        by_name = {place.factor.name: place for place in self.places}
        self.twins = {own.name: by_name[twin_name(own.name)] for own in regression.factors if own.relation}
        # With one row a level, sigma trades against the spread over a wide range, so coordinates must follow it too.
        self.follows_scale = bool(self.twins and family.scale and not family.discrete and not further.size)
        self.first_own, self.joint_effects = spreads, terms
        self.further_terms, self.size = slice(terms, terms + further.size), terms + further.size + len(priors)
        self.main_terms = slice(self.further_terms.stop, self.size)
        self.own_names = [
            name + CENTRED * bool(name == family.scale and further.origin.any()) for name in family.priors
        ]
        self.own_units = np.array(
            [unit / regression.typical_sd if name == family.scale else 1.0 for name in family.priors]
        )

        self.to_user = unit * centring(regression.columns, regression.coefficients[:1] == (INTERCEPT,))
        self.coefficient_priors = CoefficientPriors(
            [*further.term_priors, *priors.values()], linalg.block_diag(further.to_user, self.to_user)
        )

    # The rows

    @cached_property
    def merged(self) -> rows.MergedRows:
        return rows.merge(self.regression, self.family, self.population.basis[self.largest.factor.name])

    @cached_property
    def rows(self) -> rows.LevelRows:
        return self.merged.rows

    @cached_property
    def open_cone(self) -> separation.OpenCone:
        """Among the main terms."""
        return separation.open_cone(self.regression, self.family, self.to_user / self.unit)

    def columns(self, place: Place) -> np.ndarray:
        """A factor's, in its population's basis, for the merged rows."""
        return place.factor.columns[self.merged.source] @ self.population.basis[place.factor.name]

    def _effect_columns(self, predictor: str) -> sparse.csr_array:
        """A column for each term before the main ones."""
        source = self.merged.source
        blocks = [sparse.csr_array((len(source), own.levels * own.effects)) for own in self.joint]
        for k, place in enumerate(self.joint):
            if place.factor.predictor == predictor:
                width = len(place.factor.labels) * place.effects
                blocks[k] = level_columns(place.factor.codes[source], self.columns(place), 0, width)
                blocks[k] = blocks[k] @ place.dependence.basis if place.dependence else blocks[k]
        return sparse.hstack([*blocks, sparse.csr_array((len(source), self.further.size))], format="csr")

    @cached_property
    def predictor(self) -> Affine:
        """From the terms to each row's linear predictor, without the effects that are handled by level."""
        dense = (self.to_user.T @ self.regression.columns[self.merged.source].T).T
        return Affine(self.merged.offset, dense, self._effect_columns(""))

    @cached_property
    def further_predictors(self) -> list[Affine]:
        """From ``Further.inputs``."""
        starts = {name: self.joint_effects + place.start for name, place in self.further.places.items()}
        effects = {name: self._effect_columns(name)[:, :start] for name, start in starts.items()}
        return self.further.predictors(self.merged.source, self.rows.outcome, effects)

    def further_values(self, terms: np.ndarray) -> np.ndarray:
        """With shape (points, further predictors, rows)."""
        inputs = self.further.inputs(terms, self.further_terms)
        found = [predictor(inputs) for predictor in self.further_predictors]
        return np.stack(found, axis=1) if found else np.empty((len(terms), 0, len(self.rows)))

    @cached_property
    def _further_matrices(self) -> list[sparse.csr_array]:
        return [predictor.matrix() for predictor in self.further_predictors]

    def further_designs(self, terms: np.ndarray) -> list[sparse.csr_array]:
        """The derivatives of each further predictor in the terms, at one point."""
        if self.further.is_logged:
            rates, first = np.exp(terms[self.further_terms]), self.joint_effects
        else:
            rates, first = np.ones(self.main_terms.start), 0
        inputs = sparse.diags_array(rates, offsets=first, shape=(len(rates), self.size), format="csr")
        return [matrix @ inputs for matrix in self._further_matrices]

    def cut_inputs(self, terms: np.ndarray) -> np.ndarray:
        """What ``Further.cut_points`` takes."""
        inputs = terms[..., self.joint_effects :].copy()
        if self.further.is_logged:
            inputs[..., : self.further.size] = np.exp(terms[..., self.further_terms])
        return inputs

    @cached_property
    def design(self) -> Any:
        """The ``predictor``'s matrix: a dense array if there are only coefficients, and otherwise a sparse one."""
        return self.predictor.matrix() if self.main_terms.start or self.family.further else self.predictor.dense

    @cached_property
    def design_transposed(self) -> Any:
        return self.design.T.tocsr() if sparse.issparse(self.design) else self.design.T

    # Points

    def spreads(self, values: Points) -> np.ndarray:
        roots, count = self.population.roots(values), len(values["free"])
        entries = [roots[place.factor.name].reshape(count, -1) for place in self.places]
        return np.column_stack([*entries, *(values[name] for name in self.own_names)])

    def own(self, spreads: np.ndarray) -> np.ndarray:
        """The family's own parameters."""
        return spreads[..., self.first_own :]

    def level_roots(self, spreads: np.ndarray) -> np.ndarray:
        """``stacked_roots`` of the effects that are handled by level."""
        return self.largest.stacked_roots(spreads)[: self.by_level, : self.by_level]

    def integrand(self, spreads: np.ndarray, terms: np.ndarray) -> Integrand:
        predictors = self.predictor(terms), self.further_values(terms)
        return Integrand(self.rows, *predictors, self.level_roots(spreads), self.own(spreads))

    def of_levels(self, levels: np.ndarray) -> Self:
        """With the ``rows`` and the ``predictor`` of these levels of the largest factor alone."""
        if np.array_equal(levels, np.arange(self.largest.levels)):
            return self
        part, kept = copy.copy(self), self.rows.positions(levels)
        part.rows, part.predictor = self.rows.of_levels(levels), self.predictor[kept]
        part.further_predictors = [predictor[kept] for predictor in self.further_predictors]
        return part

    def reported(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values of ``further.names``, and the main coefficients."""
        return self.further.reported(terms[..., self.further_terms], terms[..., self.main_terms] @ self.to_user.T)

    def own_reported(self, values: Points, further: np.ndarray) -> Points:
        """The family's own parameters, from the sampled ones and the values of ``further.names``."""
        own = {name: values[sampled] for name, sampled in zip(self.family.priors, self.own_names, strict=True)}
        if self.family.scale:
            own[self.family.scale] = own[self.family.scale] * self.further.to_zero(further)
        return self.family.reported(own)

    def from_reported(self, further: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The terms that are not effects."""
        further, coefficients = self.further.from_reported(further, coefficients)
        return np.hstack([further, coefficients @ np.linalg.inv(self.to_user).T])

    def coefficients(self, terms: np.ndarray) -> np.ndarray:
        return self.reported(terms)[1]

    def centre(self, points: Points, query: Query) -> np.ndarray:
        """The query on the link scale, without any group's effects."""
        centre = self.coefficients(points[TERMS]) @ query.coefficients.T
        return centre if query.offset is None else centre + query.offset

    def log_prior(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The density of the terms at several points."""
        of_coefficients = self.coefficient_priors.log_density(terms[:, self.joint_effects :])
        of_shares = self.further.latent.log_density(self.further.cut_points(self.cut_inputs(terms))).sum(axis=1)
        log_jacobian = self.further.is_logged * terms[:, self.further_terms].sum(axis=1)
        return of_coefficients + of_shares + log_jacobian + self.log_effect_prior(spreads, terms)

    def log_effect_prior(self, spreads: np.ndarray, terms: np.ndarray) -> np.ndarray:
        return sum((place.log_density(spreads, terms) for place in self.joint), np.zeros(len(terms)))

    def row_weight(self, spreads: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """How much more a row says than it does at the ``usual`` spreads, with shape (points, 1)."""
        if not self.follows_scale:
            return np.ones((len(spreads), 1))
        return (usual[self.first_own] / spreads[:, [self.first_own]]) ** 2

    # Related factors

    def whole_roots(self, place: Place, spreads: np.ndarray, variances: np.ndarray | float = 1.0) -> np.ndarray:
        """With shape (points, levels or 1, effects, effects). A twin adds these ``variances`` for tau = 1."""
        roots = place.roots(spreads)[:, None]
        if (twin := self.twins.get(place.factor.name)) is None:
            return roots
        roots, i = roots.repeat(np.size(variances), axis=1), place.factor.effects.index("1")
        roots[..., i, i] = np.sqrt(roots[..., i, i] ** 2 + twin.roots(spreads)[:, 0] ** 2 * variances)
        return roots

    def structured_rows(self, points: Points) -> np.ndarray:
        """What the twins add to the predictor of each of the regression's rows, averaged over the points."""
        mean = points[TERMS].mean(axis=0, keepdims=True)
        twins = [(twin, twin.dependence) for twin in self.twins.values() if twin.dependence]
        return self.unit * np.sum(
            [own.effects(mean[:, twin.terms])[0, twin.factor.codes] for twin, own in twins], axis=0
        )
