"""Normal models in which a subject's residuals are correlated.

The residuals take the place of the largest factor, whose summary rows have a precision for each pattern. Every true
factor is then one of the others, and the blocks, the solver and the queries work as they always do.

- Under ``us``, a level is a subject. It has an effect for each visit, and rows with next to no noise of their own.
- Under ``ar1``, a level is a row with the one before it, and its pattern is the gap between them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.formula.series import Series
from hiermodels.data.layout import Occasions
from hiermodels.data.query import Query
from hiermodels.data.regression import Factor, Regression
from hiermodels.engines.base import Score
from hiermodels.engines.gaussian import estimate
from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.conditional import GaussianConditional
from hiermodels.engines.gaussian.innovations import Given, Residuals
from hiermodels.engines.gaussian.integrator import GaussianIntegrator
from hiermodels.engines.gaussian.products import Spreads
from hiermodels.engines.gaussian.queries import StandardQuery
from hiermodels.engines.gaussian.row_products import RowProducts
from hiermodels.errors import DataError
from hiermodels.graphs import monomials
from hiermodels.graphs.monomials import Monomial
from hiermodels.parameters import Parameters, Points
from hiermodels.populations.correlated import CorrelatedNormal
from hiermodels.priors import Prior
from hiermodels.text import as_text

RESIDUALS = "[residuals]"
# Under us, the sd of a row's own noise, over that of the visit that varies least.
NOISE = 1e-5


@dataclass(frozen=True, eq=False)
class Visits(Factor):
    """Its effects are a subject's residuals."""

    visits: Sequence[str] = ()

    @classmethod
    def of(cls, series: Series) -> "Visits":
        names = [as_text(visit) for visit in series.visits]
        effects, columns = tuple(f"visit {name}" for name in names), np.eye(len(names))[series.times]
        blocks = (tuple(range(len(names))),)
        return cls(RESIDUALS, series.subjects.labels, series.subjects.codes, columns, effects, blocks, visits=names)

    def effect_name(self, *columns: int) -> str:
        return ",".join(self.visits[column] for column in columns)

    def spread_name(self, column: int) -> str:
        return f"sigma[{self.visits[column]}]"


class Unstructured(Residuals):
    def __init__(self, population: CorrelatedNormal) -> None:
        self.population, self.count = population, len(population.sds[RESIDUALS])

    def covariance(self, points: Points, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.population.covariances(points)[RESIDUALS][:, first, second]

    def given(self, occasions: Occasions, units: np.ndarray) -> Given:
        (_, subjects), visits = np.unique(occasions.subjects, return_inverse=True), np.arange(self.count)
        table = np.full((subjects.max() + 1, self.count), -1)
        table[subjects, occasions.times] = np.arange(len(subjects))
        rows = table[subjects]
        rows[(units[rows] == units[:, None]) & (visits >= occasions.times[:, None])] = -1
        return Given(rows, np.column_stack([np.broadcast_to(visits, rows.shape), occasions.times]))


class Autoregressive(Residuals):
    """Residuals that are ``gap`` apart have the correlation that is called ``name``."""

    def __init__(self, series: Series) -> None:
        self.gap, self.name = series.gap, f"ar1[{series.term.time}|{series.term.subject}]"

    def covariance(self, points: Points, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        distances = np.abs(first - second)
        sigma, correlation = (points[name].reshape(-1, *[1] * distances.ndim) for name in ("sigma", self.name))
        return sigma**2 * correlation**distances

    def given(self, occasions: Occasions, units: np.ndarray) -> Given:
        """The nearest on each side."""
        order = np.lexsort([occasions.times, occasions.subjects])
        subjects, units, count = occasions.subjects[order], units[order], len(order)
        runs = np.flatnonzero((np.diff(subjects) != 0) | (np.diff(units) != 0)) + 1
        sides = np.column_stack(
            [np.arange(count) - 1, np.append(runs, -1)[np.searchsorted(runs, range(count), "right")]]
        )
        rows = np.empty_like(sides)
        rows[order] = np.where((sides >= 0) & (subjects[sides] == subjects[:, None]), order[sides], -1)
        rows = rows if (rows[:, 1] >= 0).any() else rows[:, :1]
        distances = (occasions.times[rows] - occasions.times[:, None]) / self.gap
        return Given(rows, np.column_stack([distances, np.zeros(count)]))


class SeriesProducts(RowProducts):
    """The first factor is the residuals'. Each pattern has its own products, so zeros are worth keeping."""

    is_plain = False

    def _by_size(self, factors: Sequence[Factor]) -> list[Factor]:
        return [factors[0], *super()._by_size(factors[1:])]

    def _is_mixed(self, columns: np.ndarray) -> np.ndarray:
        return np.count_nonzero(columns, axis=0) > 0.75 * len(columns)


class PairProducts(SeriesProducts):
    """``gaps`` has one for each pattern, in median gaps. That of a subject's first row is zero."""

    def __init__(
        self, regression: Regression, bases: Mapping[str, np.ndarray], priors: Mapping[str, Prior], given: Given
    ) -> None:
        count, before = len(regression.outcome), given.rows[:, 0]
        self.plain, self.given = regression, given
        rows = np.column_stack([np.arange(count), np.where(before < 0, np.arange(count), before)]).ravel()
        sides = np.tile(np.eye(2), (count, 1))
        pairs = Factor(RESIDUALS, pd.RangeIndex(count), np.arange(count).repeat(2), sides, ("own", "last"), ((0, 1),))
        factors = (replace(own, codes=own.codes[rows], columns=own.columns[rows]) for own in regression.factors)
        doubled = replace(
            regression,
            outcome=regression.outcome[rows],
            offset=None if regression.offset is None else regression.offset[rows],
            columns=regression.columns[rows],
            factors=(pairs, *factors),
        )
        super().__init__(doubled, {**bases, RESIDUALS: np.eye(2)}, priors)
        self.row_counts, self.log_constants = self.row_counts // 2, self.log_constants / 2
        gaps = np.where(before < 0, 0, -given.times[:, 0])
        # Differences of decimal times are equal but for their last digits.
        self._find_patterns(np.broadcast_to(np.eye(2)[..., None], (2, 2, count)), gaps.astype(np.float32))
        self.gaps = np.bincount(self.pattern, gaps) / self.pattern_counts

    def without_priors(self) -> "PairProducts":
        return PairProducts(self.plain, self.bases, self._flat_priors, self.given)

    def precisions(self, spreads: Spreads) -> tuple[np.ndarray, np.ndarray]:
        correlation = np.where(self.gaps[:, None] > 0, spreads.correlation ** self.gaps[:, None], 0)
        left, weights = (1 - correlation) * (1 + correlation), np.array([np.ones_like(correlation), -correlation])
        return weights[:, None] * weights * (spreads.weight / left), np.log(left)


class SeriesIntegrator(GaussianIntegrator):
    def __init__(
        self,
        structure: BlockStructure,
        population: CorrelatedNormal,
        parameters: Parameters,
        series: Series,
        residuals: Residuals,
    ) -> None:
        super().__init__(structure, population, parameters)
        self.series, self.residuals = series, residuals


class VisitIntegrator(SeriesIntegrator):
    """Under us. Points also have a "sigma": the root of the rows' mean variance."""

    def _estimates(self) -> tuple[Points, np.ndarray]:
        guess = self.parameters.constrain(self.parameters.start()[None])
        return estimate.maximum_likelihood(self.solver, self.population, guess=guess)

    def derive(self, values: Points) -> Points:
        variances = np.einsum("pii->pi", self.population.covariances(values)[RESIDUALS])
        return super().derive(values) | {
            "sigma": np.sqrt(variances @ np.bincount(self.series.times) / len(self.series.times))
        }


class SerialIntegrator(SeriesIntegrator):
    """Under ar1."""

    residuals: Autoregressive
    products: PairProducts

    def spreads(self, values: Points) -> Spreads:
        return super().spreads(values)._replace(correlation=values[self.residuals.name])

    def _estimates(self) -> tuple[Points, np.ndarray]:
        return estimate.maximum_likelihood(self.solver, self.population, self.residuals.name)

    def _kernel_values(self) -> list[Monomial | float]:
        return [*super()._kernel_values(), monomials.variables(self.parameters)[self.residuals.name]]

    def _kernel_inputs(self) -> dict[str, np.ndarray]:
        return super()._kernel_inputs() | {"gaps": self.products.gaps}

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.engines.gaussian import serial_kernel

        return serial_kernel.likelihood(values, inputs)

    def from_reported(self, reported: Mapping[str, Any]) -> Points:
        name = self.residuals.name
        return super().from_reported(reported) | {name: np.atleast_1d(np.asarray(reported[name], float))}


class SeriesConditional(GaussianConditional):
    """A query may pick levels of a factor that has no spread, and so is not in the model. Their effects are zero."""

    integrator: SeriesIntegrator

    def _is_modelled(self, name: str) -> bool:
        return name in self.products.bases

    def _standard(self, query: Query) -> StandardQuery:
        return super()._standard(
            replace(query, picks={k: own for k, own in query.picks.items() if self._is_modelled(k)})
        )

    def predictors(self, points: Points, query: Query, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
        points, eta = super().predictors(points, query, rng)
        if query.further is None:
            return points, eta
        return points | {"sigma": np.exp(self.log_sigmas(points) @ query.further.T)}, eta

    def log_sigmas(self, points: Points) -> np.ndarray:
        """Under us, with shape (points, visits)."""
        return np.log(np.einsum("pii->pi", self.integrator.population.covariances(points)[RESIDUALS])) / 2

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        if all(map(self._is_modelled, groups.picks)):
            return super().shrinkage(points, groups)
        return np.ones((len(points["free"]), len(groups)))

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        if not all(map(self._is_modelled, groups.picks)):
            raise DataError("With correlated residuals, only a factor that has a spread has outliers. See loo().")
        return super().score(points, groups, included, whole)
