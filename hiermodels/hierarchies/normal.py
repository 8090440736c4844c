"""What normal-normal and linear growth share."""

from collections.abc import Mapping
from math import floor, log, log10
from typing import TYPE_CHECKING

import numpy as np

from hiermodels.checks import unequal_variance
from hiermodels.checks.base import Check
from hiermodels.data.dataset import Dataset
from hiermodels.data.layout import Effect
from hiermodels.data.one_level import OneLevel
from hiermodels.data.query import GROUP
from hiermodels.engines.gaussian.classic import ClassicConditional, ClassicIntegrator, EffectNames
from hiermodels.engines.gaussian.own_fits import OwnFits
from hiermodels.engines.gaussian.propriety import NormalTails
from hiermodels.engines.statistics import Statistics
from hiermodels.engines.tails import Unidentified
from hiermodels.errors import listing
from hiermodels.families.normal import NormalRows
from hiermodels.hierarchies.rates import FEW_GROUPS
from hiermodels.hierarchy import Given, Hierarchy, Measure, Others
from hiermodels.parameters import Points, checked_priors, rounded
from hiermodels.priors import LKJ, Flat, LogFlat, LogNormal, Normal, Prior, Uniform

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution


def _default(name: str) -> Prior:
    return {"sigma": LogFlat(), "rho": Uniform(-1, 1)}.get(name, Flat())


class NormalHierarchy(Hierarchy):
    """A subclass sets ``data``, ``pooling``, ``names`` and ``layout``, and then calls ``_integrate``."""

    data: Dataset
    layout: OneLevel
    integrator: ClassicIntegrator
    names: EffectNames
    likelihood = NormalRows()
    can_refit = True

    def _integrate(self, fits: OwnFits, priors: Given) -> None:
        names, design = self.names, self.layout.design
        ranges, slots = names.ranges(design, fits.known_sigma), names.slots(design)
        given = {} if isinstance(priors, str) else dict(priors)
        for name in given.keys() & slots.keys():
            if not isinstance(given[name], Flat | Normal):
                raise ValueError(
                    f"{name} takes a Flat or a Normal prior, so that it integrates out, not {given[name]}."
                )
        chosen = {name: _default(name) for name in ranges} | checked_priors(given, ranges)
        self.fits, self.statistics = fits, Statistics(fits.stats)
        self.integrator = ClassicIntegrator(fits, names, design, chosen, self.pooling)
        self.conditional = ClassicConditional(self.integrator, self.statistics)
        self.tails = NormalTails(self.integrator, self.statistics)
        if not self.pooling.has_centre and (short := fits.ranks < len(names.effects)).any():
            self.tails = Unidentified("rows at two different times", listing(self.data.labels[short].tolist()))

    def suggestion(self, name: str) -> Prior:
        if name in self.integrator.slots:
            index, scale = self.integrator.slots[name]
            spread = self.typical(self.parameters.spreads[index // self.layout.matrix.shape[1]])
            sd = rounded(10 * spread / scale)
            return Normal(round(float(self.fits.pooled_fit[index] / scale), 2 - floor(log10(sd))), sd)
        if name == "sigma":
            return LogNormal(round(log(self.typical(name)), 1), 1)
        return LKJ(2) if name == "rho" else super().suggestion(name)

    def replacing(self, replacements: Mapping[str, Prior]) -> dict[str, Prior]:
        kept = {name: prior for name, prior in self.parameters.priors.items() if prior != _default(name)}
        return kept | dict(replacements)

    def notes(self) -> list[str]:
        return self.layout.design.describe()

    def checks(self, solution: "Solution") -> list[Check]:
        stats = self.fits.stats
        cure = "give each group's own estimate and standard error to normal_normal(estimate=, se=)"
        return unequal_variance.check(
            self.layout.labels(self.layout.effect()), stats["within"], stats["rows"] - self.fits.ranks, cure
        )

    def covariances(self, points: Points) -> dict[str, np.ndarray]:
        taus = np.column_stack([points[str(effect.spread)] for effect in self.layout.effects.values()])
        rho = np.reshape(points.get("rho", 0.0), (-1, 1, 1))
        return {GROUP: taus[:, :, None] * taus[:, None] * np.where(np.eye(taus.shape[1]), 1, rho)}

    def row_variance(self, points: Points) -> np.ndarray | float:
        return points["sigma"] ** 2

    def heterogeneity(self) -> dict[str, Measure]:
        def sd(spread: str) -> Measure:
            def value(points: Points) -> np.ndarray:
                return points[spread]

            return Measure(value, self.tails.of_parameter(spread), has_unit=True)

        return {f"sd_{name}": sd(str(effect.spread)) for name, effect in self.layout.effects.items()}

    def own_limits(self, effect: Effect) -> tuple[float, float]:
        estimate, size = self.layout.observed(effect)
        margin = 2.576 * self.typical("sigma") / np.sqrt(size)
        return np.nanmin(estimate - margin), np.nanmax(estimate + margin)

    def without(self, level: int) -> Others | None:
        fits = OwnFits(self.statistics.without(level), self.fits.outcome, self.fits.known_sigma)
        others = ClassicIntegrator(fits, self.names, self.layout.design, self.parameters.priors, self.pooling)
        if NormalTails(others, self.statistics).cause:
            return None
        return Others(others, self.conditional)

    def indispensable(self, levels: np.ndarray) -> np.ndarray:
        return np.full(len(levels), len(self.data.labels) < FEW_GROUPS + len(self.layout.design.terms))
