"""Studies that compare a treated arm with a control arm, by the exact likelihood of each one's events."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hiermodels.checks import control_risk
from hiermodels.checks.base import Check
from hiermodels.data import design as designs
from hiermodels.data.dataset import Dataset, RowRule
from hiermodels.data.layout import Effect, Fitted, Request
from hiermodels.data.one_level import OneLevel, RowSize
from hiermodels.data.query import GROUP
from hiermodels.data.table import Table
from hiermodels.engines.tabulated.two_arm import OddsRatios, RateRatios, TwoArm
from hiermodels.errors import DataError, listing
from hiermodels.families.base import Likelihood
from hiermodels.hierarchies.shaped import EstimateRows, ShapedHierarchy
from hiermodels.hierarchy import Given
from hiermodels.maths import links
from hiermodels.maths.distributions import Distribution
from hiermodels.parameters import Points
from hiermodels.populations.pooling import Pooling

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

ARMS = ("treated", "control")


def rules(values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
    for arm in ARMS:
        if f"{arm}_total" in values:
            yield RowRule(
                f"{arm}_events", values[f"{arm}_events"] > values[f"{arm}_total"], "no more than the arm's total"
            )


class _TreatedEvents(Likelihood):
    """A study's treated events given its total. A row's "size" is the study's position, which fixes its margins."""

    link, discrete = links.IDENTITY, True

    def __init__(self, studies: TwoArm) -> None:
        self.studies = studies

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> Any:
        """For a funnel plot: roughly, the raw log ratio of a study whose precision is ``size``."""
        return EstimateRows().predictive(points, mean, size**-0.5)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.studies.simulate(size.astype(int), mean, rng)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.studies.count_moments(size.astype(int), mean)


class _Studies(OneLevel):
    """The model has no control rates, so it speaks of effects and never of future counts."""

    def __init__(self, data: Dataset, studies: TwoArm, label: str) -> None:
        self.studies, events = studies, data.values["treated_events"]
        counted = {role: x if role.endswith("exposure") else x.astype(np.int64) for role, x in data.values.items()}
        super().__init__(
            data,
            designs.build(data.covariates, data.reference),
            [Effect("theta", GROUP, (1.0,), label, links.IDENTITY, "mu", "tau")],
            fitted=Fitted(
                "treated_events", events, 1.0 * data.codes, data.codes, np.ones((len(events), 1)), by_group=True
            ),
            columns={data.names[role]: values for role, values in counted.items()},
            observed=lambda _: studies.own_estimates(),
            row_size=RowSize(),
            size_label=f"1 / variance of the {label}",
        )
        self.log_base = math.e

    def has_data(self, effect: Effect) -> np.ndarray:
        return self.studies.informative

    def outcome_columns(self, outcome: np.ndarray, size: np.ndarray) -> dict[str, np.ndarray]:
        """Each study keeps its total of events, on which the model conditions."""
        total = (self.outcome + self.data.values["control_events"]).astype(np.int64)
        return {self.outcome_name: outcome, self.data.names["control_events"]: total - outcome}

    def planned(self, table: Table) -> Request:
        raise ValueError(
            "A two-arm model leaves the control arms' rates unmodelled, so it can simulate only its own studies, each "
            "with its total of events. Leave new_data out."
        )

    def request(self, table: Table, needs_size: bool) -> Request:
        if needs_size:
            raise ValueError(
                "A two-arm model leaves the control arms' rates unmodelled, so it cannot predict counts. For the "
                "studies' effects, give effect=True (--effect), or see new_group()."
            )
        return super().request(table, needs_size)


class TwoArmStudies(ShapedHierarchy):
    without_data = "no information"
    name = "two_arm"

    def __init__(self, data: Dataset, options: Mapping[str, Any], priors: Given, pooling: Pooling) -> None:
        if (repeated := data.rows_in_group > 1).any():
            raise DataError(
                f"Column {data.group_name!r} repeats {listing(data.labels[repeated].tolist())}: expected one row a "
                "study. Give each row its own label, with group=[...] if it takes several columns."
            )
        self.data, self.pooling, self.rates = data, pooling, "treated_exposure" in data.values
        parts = "events", "exposure" if self.rates else "total"
        columns = [data.values[f"{arm}_{part}"] for arm in ARMS for part in parts]
        self.studies = RateRatios(*columns) if self.rates else OddsRatios(*columns)
        self.layout = _Studies(data, self.studies, "log rate ratio" if self.rates else "log odds ratio")
        self.likelihood, self.arm_link = _TreatedEvents(self.studies), links.LOG if self.rates else links.LOGIT
        self._integrate(self.studies, options, priors, "Two-arm")

    def _data_equation(self) -> str:
        names = self.data.names
        if self.rates:
            odds = f"exp(theta[j]) {names['treated_exposure']}[j] / {names['control_exposure']}[j]"
            return f"{names['treated_events']}[j] ~ Binomial(both arms' events, odds = {odds})"
        return (
            f"{names['treated_events']}[j] ~ NoncentralHypergeometric(the table's margins, odds ratio = exp(theta[j]))"
        )

    def _precisions(self, levels: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self.studies.count_moments(levels, theta)[1]

    def subject_sd(self, medians: Mapping[str, float]) -> float | None:
        """The unit information sd (Röver and others, 2021). For rates, the unit is an event."""
        part, known = "events" if self.rates else "total", self.studies.informative
        subjects = sum(self.data.values[f"{arm}_{part}"][known].sum() for arm in ARMS)
        return float(np.sqrt(subjects / np.sum(self.studies.se[known] ** -2.0))) if known.any() else None

    def checks(self, solution: "Solution") -> list[Check]:
        return control_risk.check(self.data)

    def findings(self) -> list[str]:
        if not (silent := int((~self.studies.informative).sum())):
            return []
        why = "no events" if self.rates else "no events, or nothing but events,"
        return [
            f"Studies with {why} in both arms say nothing about a ratio: here {silent:,} of {len(self.studies):,}. "
            "No cell was corrected."
        ]

    def notes(self) -> list[str]:
        return super().notes() + self.findings()

    def prior_driven(self) -> list[str]:
        if self.studies.informative.any() and not self.studies.bounded.any():
            return ["every study has an empty cell"]
        return []
