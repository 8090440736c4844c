"""Models from a formula: any nested or crossed factors, and any family."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hiermodels import families
from hiermodels.checks import of_family
from hiermodels.checks.base import Check
from hiermodels.data import calls
from hiermodels.data.formula import FormulaDesign, Rows, outcomes
from hiermodels.data.formula.terms import expand
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.query import ZERO, split_factor
from hiermodels.data.regression import INTERCEPT, FurtherColumns, Regression
from hiermodels.engines import gaussian, general, tabulated
from hiermodels.engines.multilevel_tails import MultilevelTails, StudentTails
from hiermodels.engines.transformed import Transformed
from hiermodels.errors import DataError, listing
from hiermodels.families.base import Family, by_row
from hiermodels.families.continuous import Continuous
from hiermodels.families.ordinal import Ordinal
from hiermodels.hierarchies import multilevel_means, multilevel_words
from hiermodels.hierarchies.shaped import EstimateRows
from hiermodels.hierarchy import Equation, Given, Hierarchy, Measure
from hiermodels.maths import arrays
from hiermodels.maths.distributions import Distribution
from hiermodels.maths.heterogeneity import typical_variance
from hiermodels.parameters import Points
from hiermodels.populations import chosen_shape, correlated
from hiermodels.populations.pooling import PARTIAL, Pooling
from hiermodels.populations.shapes import Shape
from hiermodels.priors import HalfNormal, Prior

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

# Complete pooling is the limit of no spread, which a prior this narrow reaches to within rounding.
NO_SPREAD = 1e-8
# Nodes times the cost of each, past which a question that may choose takes a fit over the grid.
QUICK_GRID = 3e8
# Where rows have their own scales, so many of them give their mean variance.
VARIANCE_ROWS = 1000


def _for_outcome(family: Family, design: FormulaDesign) -> Family:
    """The family with any categories that the outcome has. It is refused if these rows cannot tell its parts apart."""
    rows = design.rows
    if ZERO in design.further and family.discrete and family.link.is_bounded and design.outcome.max() <= 1:
        raise DataError("With rows of 0 or 1, an extra zero cannot be told from any other. Leave out 'zero ~'.")
    if not isinstance(family, Ordinal):
        return family
    if design.coefficients[:1] != (INTERCEPT,):
        raise DataError("An ordinal model's thresholds are its intercepts. Leave out the 0 or the -1.")
    return family.with_categories(outcomes.categories_of(rows.outcome_name, design.outcome, rows.categories))


class Multilevel(Hierarchy):
    """What the models on the Gaussian and the general engines share."""

    name = "multilevel"
    poolings = ("partial", "complete")
    data: Rows
    layout: FormulaLayout
    population: correlated.CorrelatedNormal
    bounded: np.ndarray

    @classmethod
    def variant(cls, data: Rows, options: Mapping[str, Any]) -> type[Hierarchy]:
        family = families.for_formula(options, expand(data.formula), data.roles)
        # Under another population, only plain normal rows are tabulated.
        is_plain = family.link.is_identity or chosen_shape(options).is_normal
        return Measurements if family.has_closed_form and is_plain else Generalised

    def __init__(self, data: Rows, options: Mapping[str, Any], priors: Given, pooling: Pooling) -> None:
        if not pooling.has_centre:
            raise ValueError(
                "A multilevel model has no pooling='none'. For each group alone, use a classic builder, such as "
                "normal_normal or beta_binomial."
            )
        if priors == "textbook":
            raise ValueError("Multilevel models have no textbook priors. Leave priors out, or give a mapping.")
        self.data, self.options, self.pooling = data, options, pooling
        family = families.for_formula(options, expand(data.formula), data.roles)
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
        shape = [] if self.shape.is_normal else [self.shape.name]
        return ", ".join(
            [self.data.formula, *family, *shape, *([] if self.pooling.has_spread else [self.pooling.words])]
        )

    @property
    def prefers_grid(self) -> bool:
        nodes = 3000 if self.parameters.dimensions <= 2 else 100_000
        return self.integrator.has_grid and nodes * self.integrator.cost < QUICK_GRID

    @property
    def size_words(self) -> str:
        levels = ", ".join(dict.fromkeys(f"{own.grouping}: {len(own.labels):,}" for own in self.design.factors))
        return f"{len(self.data):,} rows ({levels})"

    def notes(self) -> list[str]:
        return multilevel_words.notes(self.layout, self.parameters)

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
        return {name: own / (1 - 2 / self.freedom) for name, own in self.population.covariances(points).items()}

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
        sds = multilevel_means.sds(self.population.covariances(points), columns)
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

        measures = {f"sd[{name}]": sd(variance) for name, variance in self.group_variances().items()}
        if self.has_known_errors:
            return (
                measures | {f"I2[{name}]": Measure(share) for name, share in shares.items()} | {"I2": Measure(between)}
            )
        measures |= {f"share[{name}]": Measure(share) for name, share in shares.items()}
        return measures | {"residual share": Measure(lambda points: 1 - between(points))}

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

    def row_variance(self, points: Points) -> np.ndarray | float:
        if self.has_known_errors:
            return typical_variance(self.layout.size**-2.0, self.design.columns)
        return self.family.link_variance(points, float(self.design.outcome.mean())) * np.mean(self.layout.size**2)

    def unit(self, medians: Mapping[str, float]) -> tuple[float, str]:
        if self.has_known_errors:
            return float(np.median(self.layout.size)), "rows with the median standard error"
        return medians["sigma"], "rows"


class Generalised(Multilevel):
    """Any family without a closed form."""

    normal_outcome = None

    def _regression(self) -> Regression:
        size, risk = self.data.role(self.family.size_role), self.data.role("risk")
        if size is not None and self.family.size_multiplies_mean:
            with np.errstate(divide="ignore"):
                return self.design.regression(offset=np.log(size))
        outcome, size = self.family.coded(self.design.outcome, size, self.data.censored)
        regression = self.design.regression(size, None if risk is None else self.family.link.forward(risk))
        further = dict(regression.further)
        if "precision" in self.data.roles:
            own = further.get("sigma", FurtherColumns(np.empty((len(outcome), 0)), (), np.empty(0)))
            further["sigma"] = own._replace(offset=np.log(self.layout.size))
        return replace(regression, outcome=outcome, further=further)

    def _integrate(self, priors: Mapping[str, Prior]) -> None:
        integrator, self.conditional = general.build(self.regression, self.family, priors, self.shape)
        self.integrator, self.population = integrator, integrator.population
        self._terms, self.bounded = integrator.layout, integrator.layout.rows.is_bounded

    def from_priors(self, drawn: Points, rng: np.random.Generator) -> Points:
        layout, count = self._terms, len(drawn["free"])
        main = zip(self.design.coefficients, self.design.columns.mean(axis=0), strict=True)
        at_means = sum((drawn[name] * mean for name, mean in main if name in drawn), np.zeros(count))
        found = drawn | layout.further.draw_shares(drawn, at_means, rng, count)
        further = np.array([found[name] for name in layout.further.names]).reshape(-1, count).T
        return (
            found
            | layout.own_reported(drawn, further)
            | (self.population.reported(drawn) if self.pooling.has_spread else {})
        )

    def row_variance(self, points: Points) -> np.ndarray | float:
        if not self.family.variant.has_varying_scale:
            return self.family.link_variance(points, self._mean_outcome)
        some = np.random.default_rng(0).permutation(len(self.data))[:VARIANCE_ROWS]
        rows, scale = self.layout.rows[some], str(self.family.scale)
        rows = replace(rows, picks={name: pick for name, pick in rows.picks.items() if split_factor(name)[0] == scale})
        scales = self.conditional.predictors(points, rows, np.random.default_rng(0))[0]
        own = {name: by_row(scales, name) for name in self.family.reported(scales)}
        own[scale] = own[scale] * (1 if self.family.discrete else self.layout.size[some])
        return np.mean(self.family.link_variance(own, self._mean_outcome), axis=1)

    @cached_property
    def _mean_outcome(self) -> float:
        """Rows that the family would sum count as one, so that splitting them changes nothing."""
        exposed = self.layout.size > 0 if self.family.discrete else self.design.outcome != 0
        if not self.family.sums_rows or not self.layout.weighted_by:
            return float(self.design.outcome[exposed].mean())
        alike = arrays.distinct_rows(self.layout.rows[exposed].arrays())[0]
        return float(self.design.outcome.sum() / len(alike))

    @cached_property
    def expected(self) -> np.ndarray | None:  # type: ignore[override]
        if (risk := self.data.role("risk")) is not None:
            return risk * self.layout.size
        is_expected = self.options.get("expected") or self.layout.size_label.casefold() == "expected"
        return self.layout.size if is_expected else None

    def require_maximum(self) -> None:
        if self.layout.categories is not None and len(np.unique(self.design.outcome)) < len(self.layout.categories):
            raise DataError("The likelihood has no maximum, since a category has no rows. Leave it out, or use fit().")
        for factor in self.design.main_factors if self.pooling.has_spread else ():
            if general.has_no_mixed_level(self.regression, self.family, factor):
                raise DataError(
                    f"The likelihood has no maximum: no {factor.name} has {self.family.both_sides}, so it never "
                    "falls as their spread grows. Use fit(), whose priors keep it finite."
                )

    def prior_driven(self) -> list[str]:
        separated = general.separated(self.regression, self.family)
        return [f"the data put no bound on {listing(separated)} (separation)"] if separated else []

    def unit(self, medians: Mapping[str, float]) -> tuple[float, str]:
        if self.family.link.is_identity:
            return medians["sigma"], "rows"
        return 1.0, self.layout.size_label
