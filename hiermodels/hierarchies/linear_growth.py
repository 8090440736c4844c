"""A straight line for each group, with intercepts and slopes from a bivariate normal population."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from hiermodels.data import dates
from hiermodels.data import design as designs
from hiermodels.data.dataset import TIME, Dataset
from hiermodels.data.labels import as_text
from hiermodels.data.layout import Effect, Fitted
from hiermodels.data.one_level import OneLevel, RowSize
from hiermodels.data.query import GROUP
from hiermodels.engines.gaussian import own_fits
from hiermodels.engines.gaussian.classic import EffectNames
from hiermodels.engines.statistics import Stats
from hiermodels.errors import DataError
from hiermodels.hierarchies.normal import NormalHierarchy
from hiermodels.hierarchy import Equation, Given
from hiermodels.maths import links
from hiermodels.populations.pooling import Pooling


class LinearGrowth(NormalHierarchy):
    name, title = "linear_growth", "Linear growth"

    def __init__(self, data: Dataset, options: Mapping[str, Any], priors: Given, pooling: Pooling) -> None:
        self.data, self.pooling, self.origin = data, pooling, float(options["origin"])
        if np.ptp(data.values["time"]) == 0:
            raise DataError(
                f"Column {data.names['time']!r} is constant, so there is no slope. Use normal_normal(value=)."
            )
        self.names = EffectNames(
            effects=("intercept", "slope"),
            centres=("mu_intercept", "mu_slope"),
            spreads=("tau_intercept", "tau_slope"),
            correlations=("rho",) if options["correlated"] else (),
        )
        stats = self._statistics()
        self.layout = self._layout(stats)
        self._integrate(own_fits.OwnFits(stats | {"design": self.layout.matrix}, data.values["value"], None), priors)

    def _centred_times(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's mean time, and each row's distance from it: exactly zero where a group has one time."""
        data, time = self.data, self.data.values["time"]
        anchor = np.empty(len(data.labels))
        anchor[data.codes] = time
        since = time - anchor[data.codes]
        mean = data.sum(since) / data.rows_in_group
        return anchor - self.origin + mean, since - mean[data.codes]

    def _statistics(self) -> Stats:
        data, (mean_time, time) = self.data, self._centred_times()
        mean, spread = data.sum(data.values["value"]) / data.rows_in_group, data.sum(time**2)
        centred = data.values["value"] - mean[data.codes]
        slope = np.divide(data.sum(time * centred), spread, out=np.zeros(len(mean)), where=spread > 0)
        return {
            "estimate": np.column_stack([mean - slope * mean_time, slope]),
            "rows": data.rows_in_group,
            "mean_time": mean_time,
            "time_spread": spread,
            "within": data.sum((centred - slope[data.codes] * time) ** 2),
        }

    def _layout(self, stats: Stats) -> OneLevel:
        data, ones = self.data, np.ones(len(self.data.codes))
        value, time = data.names["value"], data.names["time"]
        start, rate = f"{value} at {time} {self._origin_text}", f"{value} per {'day' if data.dated else time}"

        since_origin = np.column_stack([ones, data.values["time"] - self.origin])
        return OneLevel(
            data,
            designs.build(data.covariates, data.reference),
            [
                Effect("intercept", GROUP, (1.0, 0.0), start, links.IDENTITY, "mu_intercept", "tau_intercept"),
                Effect("slope", GROUP, (0.0, 1.0), rate, links.IDENTITY, "mu_slope", "tau_slope"),
            ],
            fitted=Fitted("value", data.values["value"], ones, data.codes, since_origin),
            columns={"n": stats["rows"].astype(np.int64)},
            observed=partial(own_fits.observed, stats),
            row_size=RowSize({"time": (time, TIME)}),
            origin=self.origin,
        )

    @property
    def _origin_text(self) -> str:
        return as_text(dates.as_dates(self.origin)) if "time" in self.data.dated else f"{self.origin:.10g}"

    def notes(self) -> list[str]:
        intercept, slope = self.layout.effects.values()
        return [f"The intercept is {intercept.label}, and the slope is {slope.label}.", *super().notes()]

    def equations(self) -> list[Equation]:
        value, time = self.data.names["value"], self.data.names["time"]
        line = f"{value}[i] ~ Normal(intercept[j] + slope[j] · ({time}[i] - {self._origin_text}), sigma²)"
        centre = "(mu_intercept, mu_slope)" + (" + x[j]·coefficient" if self.layout.covariates else "")
        correlation = "rho" if self.names.correlations else "0"
        population = {
            "partial": f"~ Normal({centre}; sds tau_intercept, tau_slope; correlation {correlation})",
            "complete": f"= {centre}",
            "none": "~ Flat()",
        }[self.pooling.name]
        above = tuple(name for name in self.parameters.priors if name != "sigma")
        return [
            Equation(value, line, ("line", "sigma"), "data"),
            Equation("line", f"(intercept[j], slope[j]) {population}", above, "group"),
        ]

    def joint_graph(self, observed: bool) -> Any:
        import pymc as pm

        from hiermodels.graphs import hyperpriors, joint
        from hiermodels.hierarchies.normal_variables import bivariate_normal_lines, centres, separate_effects

        rows = self.layout.fitted
        with joint.model(self) as graph:
            values = hyperpriors.variables(self.parameters, list(self.parameters.sampled))
            if not self.pooling.has_centre:
                intercept, slope = separate_effects(self)
            else:
                mu = pm.math.stack(centres(self), axis=-1)
                if self.pooling.has_spread:
                    tau, rho = pm.math.stack([values["tau_intercept"], values["tau_slope"]]), values.get("rho", 0.0)
                    line = bivariate_normal_lines(mu, tau, rho, self)
                else:
                    line = mu + np.zeros((len(self.data.labels), 2))
                intercept = pm.Deterministic("intercept", line[:, 0], dims="group")
                slope = pm.Deterministic("slope", line[:, 1], dims="group")
            time = rows.weights[:, 1]
            mean = intercept[rows.levels] + slope[rows.levels] * time
            joint.linear_predictor(mean, "row")
            if observed:
                pm.Normal("value", mean, values["sigma"], observed=rows.outcome, dims="row")
        return graph
