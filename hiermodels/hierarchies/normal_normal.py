"""Estimates with standard errors, or raw measurements, with means from a normal population."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hiermodels.checks import stated_errors
from hiermodels.checks.base import Check
from hiermodels.data import calls
from hiermodels.data import design as designs
from hiermodels.data.dataset import POSITIVE, Dataset, Kind
from hiermodels.data.layout import Effect, Fitted
from hiermodels.data.one_level import OneLevel, RowSize
from hiermodels.data.query import GROUP
from hiermodels.engines.gaussian import own_fits
from hiermodels.engines.gaussian.classic import EffectNames
from hiermodels.engines.statistics import Stats
from hiermodels.engines.tabulated.estimates import NormalEstimates
from hiermodels.errors import DataError, listing
from hiermodels.hierarchies.normal import NormalHierarchy
from hiermodels.hierarchies.shaped import EstimateRows, ShapedHierarchy, call_that_fits
from hiermodels.hierarchy import Equation, Given, Hierarchy, Measure
from hiermodels.maths import links
from hiermodels.maths.heterogeneity import typical_variance
from hiermodels.parameters import Points
from hiermodels.populations import chosen_shape
from hiermodels.populations.pooling import Pooling

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution


def _standard_errors(values: Mapping[str, np.ndarray]) -> np.ndarray:
    return values["se"] if "se" in values else np.sqrt(values["variance"])


def _estimates(data: Dataset) -> NormalEstimates:
    return NormalEstimates(data.values["estimate"], _standard_errors(data.values))


def _estimate_equation(data: Dataset) -> str:
    names = data.names
    variance = f"{names['se']}[j]²" if "se" in names else f"{names['variance']}[j]"
    return f"{names['estimate']}[j] ~ Normal(theta[j], {variance})"


def statistics(data: Dataset) -> Stats:
    rows = data.rows_in_group
    if "value" in data.values:
        mean = data.sum(data.values["value"]) / rows
        within = data.sum((data.values["value"] - mean[data.codes]) ** 2)
        return {"estimate": mean[:, None], "size": rows, "rows": rows, "within": within}
    if (rows > 1).any():
        errors = {role: data.names[role] for role in ("se", "variance") if role in data.names}
        call = calls.multilevel(data.names["estimate"], data.covariates, data.group, inner="effect", **errors)
        raise DataError(
            f"Column {data.group_name!r} repeats {listing(data.labels[rows > 1].tolist())}: expected one estimate a "
            f"group. For several effects from one study, number the rows in a column 'effect' and use {call} For raw "
            "measurements, use value= (--value)."
        )
    size = _standard_errors(data.values) ** -2.0
    return {"estimate": data.values["estimate"][:, None], "size": size, "rows": rows, "within": 0 * rows}


def layout(data: Dataset, stats: Stats) -> OneLevel:
    names, raw = data.names, "value" in data.values
    role = "value" if raw else "estimate"
    size = np.ones(len(data.codes)) if raw else _standard_errors(data.values)
    errors: dict[str, tuple[str, Kind]] = {
        role: (names[role], POSITIVE) for role in ("se", "variance") if role in names
    }
    if raw:
        columns, size_label = {"n": stats["rows"].astype(np.int64)}, "rows in the group"
    else:
        columns = {names[role]: values for role, values in data.values.items()}
        size_label = f"1 / {names['se']}²" if "se" in names else f"1 / {names['variance']}"
    return OneLevel(
        data,
        designs.build(data.covariates, data.reference),
        [Effect("theta", GROUP, (1.0,), names[role], links.IDENTITY, "mu", "tau")],
        fitted=Fitted(role, data.values[role], size, data.codes, np.ones((len(size), 1)), by_group=not raw),
        columns=columns,
        observed=partial(own_fits.observed, stats),
        row_size=RowSize() if raw else RowSize(errors, _standard_errors),
        size_label=size_label,
    )


class NormalNormal(NormalHierarchy):
    name, title = "normal_normal", "Normal-normal"
    names = EffectNames(effects=("theta",), centres=("mu",), spreads=("tau",))

    def __init__(self, data: Dataset, options: Mapping[str, Any], priors: Given, pooling: Pooling) -> None:
        self.data, self.pooling, self.raw = data, pooling, "value" in data.values
        stats = statistics(data)
        self.layout = layout(data, stats)
        stats = stats | {"design": self.layout.matrix}
        known_sigma = options.get("sigma") if self.raw else 1.0
        self._integrate(own_fits.OwnFits(stats, self.layout.fitted.outcome, known_sigma), priors)

    @classmethod
    def variant(cls, data: Any, options: Mapping[str, Any]) -> type[Hierarchy]:
        return cls if chosen_shape(options).is_normal else ShapedEstimates

    def better_call(self) -> str | None:
        return None if self.raw else call_that_fits(self.name, self.layout, _estimates(self.data), "normal")

    def row_variance(self, points: Points) -> np.ndarray | float:
        return (
            super().row_variance(points) if self.raw else typical_variance(self.fits.stats["size"], self.layout.matrix)
        )

    def heterogeneity(self) -> dict[str, Measure]:
        typical = typical_variance(self.fits.stats["size"], self.layout.matrix)

        def i_squared(points: Points) -> np.ndarray:
            return points["tau"] ** 2 / (points["tau"] ** 2 + typical * points["sigma"] ** 2)

        return super().heterogeneity() | {"I2": Measure(i_squared)}

    def weights(self, points: Points, levels: np.ndarray) -> np.ndarray:
        variances = points["tau"][:, None] ** 2 + points["sigma"][:, None] ** 2 / self.fits.stats["size"][levels]
        return self.pooling.has_centre / variances

    def unit(self, medians: Mapping[str, float]) -> tuple[float, str]:
        if self.raw:
            return self.fits.known_sigma or medians["sigma"], "rows"
        return float(np.median(self.layout.fitted.size)), "studies with the median standard error"

    def equations(self) -> list[Equation]:
        outcome, known = self.layout.effect().label, self.fits.known_sigma
        if self.raw:
            sigma = f"{known:g}" if known else "sigma"
            noise = f"{outcome}[i] ~ Normal(theta[group of i], {sigma}²)"
        else:
            noise = _estimate_equation(self.data)
        centre = "mu + x[j]·coefficient" if self.layout.covariates else "mu"
        population = {"partial": f"~ Normal({centre}, tau²)", "complete": f"= {centre}", "none": "~ Flat()"}
        above = tuple(name for name in self.parameters.priors if name != "sigma")
        return [
            Equation(outcome, noise, ("theta",) if known else ("theta", "sigma"), "data"),
            Equation("theta", f"theta[j] {population[self.pooling.name]}", above, "group"),
        ]

    def joint_graph(self, observed: bool) -> Any:
        import pymc as pm

        from hiermodels.graphs import hyperpriors, joint
        from hiermodels.hierarchies.normal_variables import ConditionalMean, centres, separate_effects

        rows, stats = self.layout.fitted, self.fits.stats
        with joint.model(self) as graph:
            values = hyperpriors.variables(self.parameters, list(self.parameters.sampled))
            if not self.pooling.has_centre:
                (theta,) = separate_effects(self)
            elif not self.pooling.has_spread:
                theta = pm.Deterministic("theta", centres(self)[0] + np.zeros(len(self.data.labels)), dims="group")
            else:
                (mu,), tau = centres(self), values["tau"]
                about_mean = ConditionalMean(stats, self.typical("sigma"))
                theta = pm.Normal("theta", mu, tau, default_transform=about_mean, dims="group")
            if self.raw:
                mean, sd, dimension = theta[rows.levels], values.get("sigma", self.fits.known_sigma), "row"
            else:
                mean, sd, dimension = theta, rows.size, "group"
            joint.linear_predictor(mean, dimension)
            if observed:
                pm.Normal(rows.name, mean, sd, observed=rows.outcome, dims=dimension)
        return graph


class ShapedEstimates(ShapedHierarchy):
    """Estimates with standard errors, from a population that is not normal."""

    name = NormalNormal.name
    likelihood = EstimateRows()

    def __new__(cls, data: Dataset, options: Mapping[str, Any], priors: Given, pooling: Pooling) -> Any:
        """With no spread there is no shape, and the classic model is the same one."""
        if pooling.has_spread:
            return super().__new__(cls)
        kept = priors if isinstance(priors, str) else {name: prior for name, prior in priors.items() if name != "share"}
        return NormalNormal(data, options, kept, pooling)

    def __init__(self, data: Dataset, options: Mapping[str, Any], priors: Given, pooling: Pooling) -> None:
        if "value" in data.values:
            raise DataError(
                f"population={options['population']!r} needs one estimate for each group. Give each group's mean and "
                "its standard error as estimate= and se=, in place of value=."
            )
        self.data, self.pooling, self.layout = data, pooling, layout(data, statistics(data))
        self._integrate(_estimates(data), options, priors, "Normal")

    def _data_equation(self) -> str:
        return _estimate_equation(self.data)

    def _precisions(self, levels: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self.integrator.likelihood.se[levels] ** -2.0

    def checks(self, solution: "Solution") -> list[Check]:
        if self.null is None:
            return []
        return stated_errors.check(self.integrator.likelihood, self.layout.matrix, self.null)
