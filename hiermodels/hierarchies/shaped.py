"""What the models on the tabulated integrator share: two-arm studies, and estimates under a population of any shape."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from math import floor, inf, log10
from typing import Any

import numpy as np

from hiermodels.checks.better_population import fitting_population
from hiermodels.data.dataset import Dataset
from hiermodels.data.layout import Effect
from hiermodels.data.one_level import OneLevel
from hiermodels.data.query import GROUP
from hiermodels.engines import tabulated
from hiermodels.engines.tabulated.effects import Effects
from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.engines.tabulated.tails import TabulatedTails
from hiermodels.families.normal import NormalRows
from hiermodels.hierarchies.rates import FEW_GROUPS
from hiermodels.hierarchy import Equation, Given, Hierarchy, Measure, Others
from hiermodels.maths.distributions import Distribution
from hiermodels.maths.heterogeneity import typical_variance
from hiermodels.parameters import Points, rounded
from hiermodels.populations import chosen_shape
from hiermodels.populations.pooling import COMPLETE
from hiermodels.priors import Normal, Prior


class EstimateRows(NormalRows):
    conjugate = Effects

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> Any:
        return mean.plus_noise(size) if isinstance(mean, Effects) else super().predictive(points, mean, size)


def call_that_fits(builder: str, layout: OneLevel, groups: GroupLikelihood, failed: str) -> str | None:
    """The builder's call, ready to paste, with the population that suits the data in place of one that has failed."""
    population, data = fitting_population(groups, layout.design, layout.matrix, failed), layout.data
    if population is None:
        return None
    categories = [name for name, levels in layout.covariates.items() if levels]
    arguments: dict[str, Any] = data.names | {"group": data.group[0] if len(data.group) == 1 else data.group}
    arguments |= {"covariates": list(data.covariates), "categorical": categories, "reference": data.reference}
    arguments["population"] = population
    listed = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items() if value)
    return f"hm.{builder}(data, {listed}), or --population {population}"


class ShapedHierarchy(Hierarchy):
    """A subclass sets ``data``, ``pooling`` and ``layout``, and then calls ``_integrate``."""

    data: Dataset
    layout: OneLevel
    integrator: tabulated.OneLevelIntegrator
    can_refit = True

    def _integrate(self, groups: GroupLikelihood, options: Mapping[str, Any], priors: Given, kind: str) -> None:
        self._named = {} if isinstance(priors, str) else dict(priors)
        self.integrator, self.conditional = tabulated.build(
            groups, self.layout.design, self.layout.matrix, chosen_shape(options), self.pooling, self._named
        )
        self.tails, self.null = TabulatedTails(self.integrator), self.integrator.shape.spike
        self.title = self.integrator.shape.titled(kind)

    @abstractmethod
    def _data_equation(self) -> str: ...

    @abstractmethod
    def _precisions(self, levels: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """The information that these groups' data hold on their effects, if those are ``theta``."""

    # Description

    @property
    def short_name(self) -> str:
        return self.pooling.name if self.is_population_normal else self.integrator.shape.name

    def equations(self) -> list[Equation]:
        centre = "mu + x[j]·coefficient" if self.layout.covariates else "mu"
        population = f"= {centre}" if self.pooling.has_centre else "~ the prior of mu"
        if self.pooling.has_spread:
            population = f"~ {self.integrator.shape.equation(centre)}"
        return [
            Equation(self.layout.outcome_name, self._data_equation(), ("theta",), "data"),
            Equation("theta", f"theta[j] {population}", tuple(self.parameters.priors), "group"),
        ]

    def joint_graph(self, observed: bool) -> Any:
        from hiermodels.hierarchies import shaped_graph

        return shaped_graph.build(self.integrator, self.data.labels.tolist(), observed)

    def notes(self) -> list[str]:
        slab = ["mu and tau describe the groups that have an effect, and share is their proportion."]
        return self.layout.design.describe() + ([] if self.null is None else slab)

    def better_call(self) -> str | None:
        return call_that_fits(self.name, self.layout, self.integrator.likelihood, self.integrator.shape.name)

    @property
    def common(self) -> str | None:
        return "mu" if self.pooling == COMPLETE and not self.layout.covariates else None

    # Summaries

    def _variance(self, points: Points) -> np.ndarray:
        """Of the effects, among groups with the average covariates."""
        freedom, slab = self.integrator.shape.freedom, points["slab share"]
        between = 0 if self.null is None else slab * points["null share"] * (points["mu"] - self.null) ** 2
        return slab * points["tau"] ** 2 / (1 - 2 / freedom) + between

    def covariances(self, points: Points) -> dict[str, np.ndarray]:
        self.integrator.shape.require_variance()
        return {GROUP: self._variance(points)[:, None, None]}

    @cached_property
    def _typical_variance(self) -> float:
        groups, known = self.integrator.likelihood, self.integrator.likelihood.informative
        precisions = self._precisions(np.arange(len(groups)), groups.estimate)
        return typical_variance(precisions[known], self.layout.matrix[known]) if known.any() else inf

    def row_variance(self, points: Points) -> np.ndarray | float:
        return self._typical_variance

    @property
    def is_population_normal(self) -> bool:
        return self.integrator.shape.is_normal

    @property
    def has_variance(self) -> bool:
        return self.integrator.shape.freedom > 2

    @property
    def centre_is_mean(self) -> bool:
        return self.null is None

    def population_mean(self, points: Points, centres: np.ndarray, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return points["slab share"][:, None] * centres + points["null share"][:, None] * self.null

    def heterogeneity(self) -> dict[str, Measure]:
        """A Student's t with two degrees of freedom or fewer has no variance."""
        self.integrator.shape.require_variance()

        def sd(points: Points) -> np.ndarray:
            return np.sqrt(self._variance(points))

        def i_squared(points: Points) -> np.ndarray:
            return self._variance(points) / (self._variance(points) + self._typical_variance)

        measures = {"sd_theta": Measure(sd, self.tails.of_parameter("tau"), has_unit=True)}
        return measures | ({"I2": Measure(i_squared)} if self._typical_variance < inf else {})

    def weights(self, points: Points, levels: np.ndarray) -> np.ndarray:
        if not self.is_population_normal:
            raise ValueError(
                "Study weights are defined for population='normal'. Under another, a study's weight depends on its "
                "own result: see centre_shift in outliers()."
            )
        precisions = self._precisions(levels, self.integrator.groups.location(points, levels).centres)
        return precisions / (1 + precisions * points["tau"][:, None] ** 2)

    def unit(self, medians: Mapping[str, float]) -> tuple[float, str]:
        if self.null is not None:
            raise ValueError("A mixture of normals cannot hold the spike, so as_prior() needs another population.")
        groups = self.integrator.likelihood
        se = groups.se[groups.informative] if groups.informative.any() else groups.se
        return float(np.median(se)), "studies with the median standard error"

    def own_limits(self, effect: Effect) -> tuple[float, float]:
        groups = self.integrator.likelihood
        if not groups.bounded.all():
            return -inf, inf
        return (groups.estimate - 2.576 * groups.se).min(), (groups.estimate + 2.576 * groups.se).max()

    # Priors

    def typical(self, name: str) -> float:
        return self.integrator.likelihood.scale / (1 if self.integrator.likelihood.is_unitless else 2.5)

    def suggestion(self, name: str) -> Prior:
        if name not in self.integrator.coefficients:
            return super().suggestion(name)
        index = self.integrator.coefficients.index(name)
        sd = rounded(2.5 * self.typical("tau") / self.integrator.scales[index])
        return Normal(round(float(self.integrator.standardisation.origin[index]), 2 - floor(log10(sd))), sd)

    def replacing(self, replacements: Mapping[str, Prior]) -> dict[str, Prior]:
        kept = {name: prior for name, prior in self._named.items() if name in self.parameters.priors}
        return kept | dict(replacements)

    # Leaving a group out

    def without(self, level: int) -> Others | None:
        others = self.integrator.without(level)
        return None if TabulatedTails(others).cause else Others(others, self.conditional)

    def indispensable(self, levels: np.ndarray) -> np.ndarray:
        improper = not all(prior.proper for prior in self.parameters.priors.values())
        bounded = self.integrator.likelihood.bounded
        return bounded[levels] & (improper and bounded.sum() < FEW_GROUPS + len(self.layout.design.terms))
