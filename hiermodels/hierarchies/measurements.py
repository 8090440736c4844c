"""Multilevel models of normal and lognormal rows, on the Gaussian engine."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hiermodels.data.regression import Regression
from hiermodels.engines import gaussian, tabulated
from hiermodels.engines.transformed import Transformed
from hiermodels.hierarchies.multilevel import Multilevel
from hiermodels.hierarchies.shaped import EstimateRows
from hiermodels.hierarchy import Hierarchy
from hiermodels.maths.distributions import Distribution
from hiermodels.parameters import Points
from hiermodels.populations.pooling import PARTIAL
from hiermodels.priors import Prior


class _MixtureRows(EstimateRows):
    """Normal rows about a mean that is a mixture of normals."""

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> Any:
        return super().predictive({}, mean, points["sigma"][:, None] * size if "sigma" in points else size)


class Measurements(Multilevel):
    """Outcomes that are normal on the link scale, with sigma unknown or each row's error known."""

    _integrate_all = False

    def _regression(self) -> Regression:
        regression = self.design.regression(self.layout.size**2 if self.data.roles else None)
        outcome = self.family.link.forward(regression.outcome)
        return replace(regression, outcome=outcome, is_weighted="precision" in self.data.roles)

    def _integrate(self, priors: Mapping[str, Prior]) -> None:
        normal, self.conditional = gaussian.build(self.regression, priors, self._integrate_all)
        self.integrator, self.population = normal, normal.population
        if not self.family.link.is_identity:
            self.conditional = Transformed(self.conditional, self.regression, self.family)
        if not self.shape.is_normal:
            shaped, self.conditional = tabulated.build_regression(self.regression, normal, self.shape)
            self.integrator, self.bounded, self.likelihood = shaped, shaped.bounded, _MixtureRows()

    def _with_spreads(self) -> Hierarchy:
        return (
            self
            if self.pooling.has_spread
            else Measurements(self.data, {"family": self.family.name}, "default", PARTIAL)
        )

    @property
    def normal_outcome(self) -> np.ndarray:
        return self.regression.outcome

    def without_sampled_effects(self) -> Hierarchy:
        if not self.parameters.whitened:
            return self
        whole = copy.copy(self)
        whole._integrate_all = True
        whole._assemble()
        return whole

    def _unknown_row_variance(self, points: Points) -> np.ndarray | float:
        return self.family.link_variance(points, float(self.design.outcome.mean())) * np.mean(self.layout.size**2)
