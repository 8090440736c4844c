"""Repeated measurements whose residuals are correlated, under ar1() or us()."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hiermodels.data.formula.series import US
from hiermodels.data.layout import Occasions
from hiermodels.data.regression import Regression
from hiermodels.engines import gaussian
from hiermodels.engines.gaussian.series import SeriesConditional
from hiermodels.engines.transformed import Transformed
from hiermodels.errors import DataError
from hiermodels.hierarchies.measurements import Measurements
from hiermodels.hierarchy import Hierarchy
from hiermodels.parameters import Points
from hiermodels.populations import chosen_shape, correlated
from hiermodels.priors import Prior


class Repeated(Measurements):
    """With no group terms, the subjects stand as a factor that has no spread, so that they can be left out."""

    _normal: SeriesConditional

    def _check_options(self) -> None:
        assert self.design.series is not None
        term, given = self.design.series.term, [*self.data.keywords, *self.design.further]
        given += [] if chosen_shape(self.options).is_normal else ["population"]
        if not self.family.has_closed_form or given:
            others = f"It cannot go with {given[0]}{' ~' if given[0] in self.design.further else '='}." if given else ""
            subject = ":".join(term.columns)
            raise DataError(
                f"{term.node.text} describes the residuals of plain normal and lognormal rows. {others} Otherwise, "
                f"let each subject have its own course, as in ({term.time} | {subject}).".replace("  ", " ")
            )

    def _regression(self) -> Regression:
        self._check_options()
        return super()._regression()

    def _integrate(self, priors: Mapping[str, Prior]) -> None:
        assert self.design.series is not None
        hidden = {} if self.pooling.has_spread else correlated.prior_ranges(self.design.factors)
        priors = {name: prior for name, prior in priors.items() if name not in hidden}
        integrator, self._normal = gaussian.build_series(self.regression, self.design.series, priors, not hidden)
        self.integrator, self.population, self.residuals = integrator, integrator.population, integrator.residuals
        is_normal = self.family.link.is_identity
        self.conditional = self._normal if is_normal else Transformed(self._normal, self.regression, self.family)

    has_known_errors = False

    def maximum_likelihood(self) -> Points:
        return Hierarchy.maximum_likelihood(self)

    def stated(self, values: Mapping[str, float]) -> Points:
        return Hierarchy.stated(self, values)

    def _scale_covariances(self, points: Points) -> dict[str, np.ndarray]:
        none = {own.name: np.zeros((len(points["free"]), *[len(own.effects)] * 2)) for own in self.design.factors}
        return none | self.population.covariances(points)

    def further_coefficients(self, points: Points, count: int) -> np.ndarray:
        return self._normal.log_sigmas(points)

    def unit(self, medians: Mapping[str, float]) -> tuple[float, str]:
        sigmas = [value for name, value in medians.items() if name.partition("[")[0] == "sigma"]
        return float(np.sqrt(np.mean(np.square(sigmas)))), "rows"

    def simulate(
        self, points: Points, means: np.ndarray, size: np.ndarray, occasions: Occasions | None, rng: np.random.Generator
    ) -> np.ndarray:
        assert self.residuals is not None and occasions is not None
        link = self.family.link
        return link.inverse(link.forward(means) + self.residuals.simulate(points, occasions, rng).T)

    def joint_graph(self, observed: bool) -> Any:
        from hiermodels.hierarchies import multilevel_graph, repeated_graph

        assert self.design.series is not None and self.residuals is not None
        regression = self.regression if self.pooling.has_spread else replace(self.regression, factors=())
        graph, series = (
            (repeated_graph.unstructured if self.design.series.term.kind == US else repeated_graph.serial),
            self.design.series,
        )
        return multilevel_graph.build(
            regression,
            self.family,
            self.population,
            self.parameters,
            self.layout.outcome_name if observed else None,
            observed=self.design.outcome,
            given_the_past=lambda values, eta, report: graph(
                series, self.residuals, values, regression.outcome - eta, report
            ),
        )
