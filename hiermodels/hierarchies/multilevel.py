"""Models from a formula: any nested or crossed factors, and any family."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hiermodels import families
from hiermodels.checks import of_family
from hiermodels.checks.base import Check
from hiermodels.data import calls
from hiermodels.data.formula import FormulaDesign, Rows, outcomes
from hiermodels.data.formula.terms import expand
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.query import ZERO
from hiermodels.data.regression import INTERCEPT, Regression
from hiermodels.engines.multilevel_tails import MultilevelTails, StudentTails
from hiermodels.errors import DataError
from hiermodels.families.base import Family
from hiermodels.families.continuous import Continuous
from hiermodels.hierarchies import multilevel_means, multilevel_words
from hiermodels.hierarchy import Equation, Given, Hierarchy, Measure
from hiermodels.maths.heterogeneity import typical_variance
from hiermodels.parameters import Points
from hiermodels.populations import chosen_shape, correlated
from hiermodels.populations.pooling import UNGROUPED, Pooling
from hiermodels.populations.shapes import Shape
from hiermodels.priors import HalfNormal, Prior

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

# Complete pooling is the limit of no spread, which a prior this narrow reaches to within rounding.
NO_SPREAD = 1e-8
# Nodes times the cost of each, past which a question that may choose takes a fit over the grid.
QUICK_GRID = 3e8


def _for_outcome(family: Family, design: FormulaDesign) -> Family:
    """The family with any categories that the outcome has. It is refused if these rows cannot tell its parts apart."""
    rows = design.rows
    if ZERO in design.further and family.discrete and family.link.is_bounded and design.outcome.max() <= 1:
        raise DataError("With rows of 0 or 1, an extra zero cannot be told from any other. Leave out 'zero ~'.")
    if not family.is_ordered:
        return family
    if design.coefficients[:1] != (INTERCEPT,):
        raise DataError("An ordinal model's thresholds are its intercepts. Leave out the 0 or the -1.")
    return family.with_categories(outcomes.categories_of(rows.outcome_name, design.outcome, rows.categories))


class Multilevel(Hierarchy):
    """What the models on the Gaussian and the general engines share."""

    name = "multilevel"
    poolings: tuple[str, ...] = ("partial", "complete")
    data: Rows
    layout: FormulaLayout
    population: correlated.CorrelatedNormal
    bounded: np.ndarray

    def __init__(self, data: Rows, options: Mapping[str, Any], priors: Given, pooling: Pooling) -> None:
        if not pooling.has_centre:
            raise ValueError(
                "A multilevel model has no pooling='none'. For each group alone, use a classic builder, such as "
                "normal_normal or beta_binomial."
            )
        if priors == "textbook":
            raise ValueError("Multilevel models have no textbook priors. Leave priors out, or give a mapping.")
        self.data, self.options, self.pooling = data, options, pooling
        if expand(data.formula).is_ungrouped:
            self.pooling, self.poolings = UNGROUPED, ("partial",)
        family = families.for_formula(options, expand(data.formula), data.roles, bool(data.relations))
        self.design = FormulaDesign(data, residual=isinstance(family, Continuous) and not data.has_known_errors)
        self.likelihood = self.family = _for_outcome(family, self.design)
        self.layout = FormulaLayout(self.design, self.family)
        self.regression, self._priors = self._regression(), {} if isinstance(priors, str) else dict(priors)
        self.shape = self._chosen_shape()
        self.title, self.freedom = self.shape.titled(f"Multilevel {self.family.title}"), self.shape.freedom
        self._assemble()

    def _chosen_shape(self) -> Shape:
        """Only partial pooling has a population, so complete pooling ignores its shape."""
        shape = chosen_shape(self.options)
        for relation in () if shape.is_normal else self.data.relations.values():
            raise ValueError(f"{relation.kind}= needs a normal population. Leave out population={shape.name!r}.")
        if not shape.is_normal and sum(len(factor.effects) for factor in self.design.factors) > 1:
            call = calls.with_formula(self.data.formula, **self.family.options, **self.data.arguments)
            raise ValueError(
                f"population={shape.name!r} needs one group term with one effect, such as 'y ~ x + (1 | g)'. Keep one "
                f"such term, or use normal populations: {call}"
            )
        return shape if self.pooling.has_spread else Shape()

    def _regression(self) -> Regression:
        raise NotImplementedError

    def _integrate(self, priors: Mapping[str, Prior]) -> None:
        """Set the integrator, the conditional, the ``population``, and which levels are ``bounded`` by their rows."""
        raise NotImplementedError

    def _assemble(self) -> None:
        self._integrate(self._priors if self.pooling.has_spread else self._pooled_priors())
        self.all_priors = dict(self.parameters.priors)
        if not self.pooling.has_spread:
            hidden = correlated.prior_ranges(self.design.factors)
            self.integrator.parameters = replace(
                self.parameters,
                names=[name for name in self.parameters.names if name not in hidden],
                priors={name: prior for name, prior in self.all_priors.items() if name not in hidden},
            )
        factors = {
            name: factor.name
            for factor in self.design.factors
            for column in range(len(factor.effects))
            for name in (factor.spread_name(column), factor.spread_name(column) + correlated.CENTRED)
            if name in self.parameters.sampled and self.pooling.has_spread
        }
        levels = {factor.name: len(factor.labels) for factor in self.design.factors}
        self._sampled_spreads = list(factors)
        self.tails = MultilevelTails(self.parameters, self.family, levels, factors)
        if not self.shape.is_normal:
            self.tails = StudentTails(self.tails, self.shape.freedom, self.bounded)

    def _pooled_priors(self) -> dict[str, Prior]:
        hidden = correlated.prior_ranges(self.design.factors)
        unit = float(self.regression.outcome.std() or 1) if self.family.has_scaled_priors else 1.0
        priors = {name: prior for name, prior in self._priors.items() if name not in hidden}
        for factor in self.design.factors:
            for column, sd in enumerate(correlated.column_sds(factor.columns)):
                priors[factor.spread_name(column)] = HalfNormal(NO_SPREAD * (1 if factor.predictor else unit) / sd)
        return priors

    def maximum_likelihood(self) -> Points:
        if not self.pooling.has_spread:
            raise ValueError("For a multilevel model, empirical Bayes needs pooling='partial'. Use fit().")
        return super().maximum_likelihood()

    def stated(self, values: Mapping[str, float]) -> Points:
        """Complete pooling reports no spreads, which are zero."""
        hidden = {} if self.pooling.has_spread else dict.fromkeys(correlated.ranges(self.design.factors), 0.0)
        return self._with_spreads().integrator.fixed(hidden | dict(values))

    def _with_spreads(self) -> Hierarchy:
        """A model whose integrator takes every spread, and whose points serve this one."""
        return self

    # Storage

    def stored_data(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self.data.to_stored()

    @staticmethod
    def restored_data(description: Mapping[str, Any], columns: Mapping[str, np.ndarray]) -> Rows:
        return Rows.from_stored(description, columns)

    # Description

    @property
    def short_name(self) -> str:
        family = [name.replace("_", " ") for name in self.family.options.values()]
        shape = [own.kind for own in self.data.relations.values()] if self.shape.is_normal else [self.shape.name]
        return ", ".join(
            [self.data.formula, *family, *shape, *([] if self.pooling.has_spread else [self.pooling.words])]
        )

    @property
    def prefers_grid(self) -> bool:
        nodes = 3000 if self.parameters.dimensions <= 2 else 100_000
        return self.integrator.has_grid and nodes * self.integrator.cost < QUICK_GRID

    @property
    def size_words(self) -> str:
        counts = {own.grouping: len(own.labels) for own in self.design.factors}
        counts |= {str(subjects.labels.name): len(subjects.labels)} if (subjects := self.layout.subjects) else {}
        levels = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
        return f"{len(self.data):,} rows ({levels})"

    def notes(self) -> list[str]:
        return multilevel_words.notes(self.layout, self.parameters)

    def glossary(self) -> dict[str, str]:
        return multilevel_words.glossary(self.layout)

    def equations(self) -> list[Equation]:
        factors = self.design.factors if self.pooling.has_spread else ()
        return multilevel_words.equations(self.layout, self.parameters, factors, self.shape)

    def joint_graph(self, observed: bool) -> Any:
        from hiermodels.hierarchies import multilevel_graph

        parameters = replace(self.parameters, priors=self.all_priors)
        outcome = self.layout.outcome_name if observed else None
        shown = self.regression.outcome if self.family.is_ordered else self.design.outcome
        return multilevel_graph.build(
            self.regression, self.family, self.population, parameters, outcome, self.shape, shown
        )

    def covariances(self, points: Points) -> dict[str, np.ndarray]:
        self.shape.require_variance()
        return {name: own / (1 - 2 / self.freedom) for name, own in self._scale_covariances(points).items()}

    def _scale_covariances(self, points: Points) -> dict[str, np.ndarray]:
        """Under a Student-t population, these are its scales squared."""
        return self.population.covariances(points)

    def row_variance(self, points: Points) -> np.ndarray | float:
        if self.has_known_errors:
            return typical_variance(self.layout.size**-2.0, self.design.columns)
        return self._unknown_row_variance(points)

    def _unknown_row_variance(self, points: Points) -> np.ndarray | float:
        raise NotImplementedError

    def unit(self, medians: Mapping[str, float]) -> tuple[float, str]:
        if self.has_known_errors:
            return float(np.median(self.layout.size)), "rows with the median standard error"
        if self.family.link.is_identity or self.family.has_closed_form:
            return medians["sigma"], "rows"
        return 1.0, self.layout.size_label

    @property
    def has_mean(self) -> bool:
        if self.family.mean_needs_scale and any(own.predictor == self.family.scale for own in self.design.factors):
            return False
        return not (self.freedom < np.inf and self.likelihood.link.is_exponential)

    @property
    def centre_is_mean(self) -> bool:
        return self.likelihood.link.is_identity or not (self.pooling.has_spread and self.has_mean)

    def population_mean(self, points: Points, centres: np.ndarray, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.population_chance(points, centres, columns, None)

    def population_chance(
        self, points: Points, centres: np.ndarray, columns: Mapping[str, np.ndarray], at: np.ndarray | None
    ) -> np.ndarray:
        sds = multilevel_means.sds(self._scale_covariances(points), columns)
        return multilevel_means.averaged(self.family, points, centres, sds, self.freedom, at)

    def width(self, points: Points) -> float:
        return multilevel_means.width(self.family, points)

    def heterogeneity(self) -> dict[str, Measure]:
        self.shape.require_variance()
        moments, shares = self.tails.of_parameter(self.parameters.spreads[0]), self.variance_shares()

        def sd(part: Callable[[Points], np.ndarray]) -> Measure:
            return Measure(lambda points: np.sqrt(part(points)), moments, has_unit=self.family.link.is_identity)

        def between(points: Points) -> np.ndarray:
            return np.sum([share(points) for share in shares.values()], axis=0)

        def structured(name: str) -> Measure:
            """The related intercepts' part of the whole variance."""
            return Measure(lambda points: shares[name](points) * self._structured_part(name, points))

        measures = {f"sd[{name}]": sd(variance) for name, variance in self.group_variances().items()}
        measures |= {f"structured share[{name}]": structured(name) for name in self.layout.related}
        if self.has_known_errors:
            return (
                measures | {f"I2[{name}]": Measure(share) for name, share in shares.items()} | {"I2": Measure(between)}
            )
        measures |= {f"share[{name}]": Measure(share) for name, share in shares.items()}
        return measures | {"residual share": Measure(lambda points: 1 - between(points))}

    def _structured_part(self, name: str, points: Points) -> np.ndarray:
        """Of all the variance that a related factor adds to a row."""
        factor, whole = self.layout.factors[name], self.group_variances()[name](points)
        structured = points[correlated.share_name(factor)] * points[factor.spread_name(factor.effects.index("1"))] ** 2
        return structured / np.where(whole > 0, whole, 1)

    def checks(self, solution: "Solution") -> list[Check]:
        return of_family.check(solution, self.layout, {} if self.shape.is_normal else {"population": self.shape.name})

    # Priors

    @property
    def spread_priors(self) -> list[str]:
        return self._sampled_spreads

    def typical(self, name: str) -> float:
        """Two fifths of the default prior's mean for measurements, which is the outcome's sd; under a link, all."""
        default = correlated.CorrelatedNormal(self.design.factors, self.population.scale, {}).sampled
        prior = default.get(name) or default.get(name + correlated.CENTRED)
        if prior is None:
            return super().typical(name)
        is_main = name in correlated.prior_ranges(self.design.main_factors)
        return float(prior.to_scipy().mean()) * (0.4 if self.family.has_scaled_priors and is_main else 1)

    def replacing(self, replacements: Mapping[str, Prior]) -> dict[str, Prior]:
        return dict(self.given) | dict(replacements)
