"""What the beta-binomial and the gamma-Poisson share."""

from collections.abc import Mapping
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hiermodels import limits
from hiermodels.checks import extra_variation, trend
from hiermodels.checks.base import Check
from hiermodels.data import design as designs
from hiermodels.data.dataset import COUNT, Dataset, Kind
from hiermodels.data.layout import Effect, Fitted
from hiermodels.data.one_level import OneLevel, RowSize
from hiermodels.data.query import GROUP
from hiermodels.engines.conjugate import marginal
from hiermodels.engines.conjugate.conditional import RateConditional
from hiermodels.engines.conjugate.propriety import RateTails
from hiermodels.engines.statistics import Stats
from hiermodels.engines.tails import Unidentified
from hiermodels.errors import DataError, listing
from hiermodels.hierarchy import Equation, Given, Hierarchy, Measure, Others
from hiermodels.maths import mixture
from hiermodels.parameters import Points, checked_priors
from hiermodels.populations.conjugate import Rates
from hiermodels.populations.pooling import Pooling
from hiermodels.priors import Exponential, Normal, Prior, StudentT

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

# With fewer groups than this, beyond the coefficients, any one of them may be what bounds a tail.
FEW_GROUPS = 6


class RateHierarchy(Hierarchy):
    """Rows with the same label are summed. ``size_roles`` are the columns that can give a row's size."""

    rates: ClassVar[Rates]
    tails_type: ClassVar[type[RateTails]]
    event_role: ClassVar[str]
    size_roles: ClassVar[tuple[str, ...]]
    size_kind: ClassVar[Kind]

    layout: OneLevel
    integrator: marginal.VaryingRates
    can_refit = True

    def __init__(self, data: Dataset, options: Mapping[str, Any], priors: Given, pooling: Pooling) -> None:
        self.data, self.options, self.pooling = data, options, pooling
        self.design = designs.build(data.covariates, data.reference)
        self.size_role = next((role for role in self.size_roles if role in data.values), None)
        self.row_sizes = data.values[self.size_role] if self.size_role else np.ones(len(data.codes))
        self.events, self.size = self._totals()
        self.layout = self._layout()
        if self.layout.size_label.casefold() == "expected" or self.size_role == "expected":
            self.expected = self.row_sizes
        self.all_priors = self._priors(priors)
        self.integrator = self._integrator({"events": self.events, "size": self.size, "design": self.layout.matrix})
        self.conditional = RateConditional(self.integrator, self.integrator.statistics)
        self.tails = self.tails_type(self.integrator)
        if not (pooling.has_centre or self.rates.bounded or self.size.all()):
            self.tails = Unidentified("some exposure", listing(data.labels[self.size == 0].tolist()))

    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        events, size = self.data.sum(self.data.values[self.event_role]), self.data.sum(self.row_sizes)
        if not size.any():
            name = self.data.names[self.size_role or ""]
            raise DataError(f"Column {name!r} is zero in every row: nothing was observed.")
        huge = (size if self.rates.bounded else events) > limits.COUNT
        if huge.any():
            raise DataError(f"The counts of {listing(self.data.labels[huge].tolist())} sum past the limit of 1e13.")
        return events, size

    def _layout(self) -> OneLevel:
        events, size, role = self.events, self.size, self.size_role
        outcome, size_label = self.data.names[self.event_role], self.data.names[role] if role else self.size_roles[0]
        effect = Effect("theta", GROUP, (1.0,), f"{outcome} / {size_label}", self.likelihood.link, "mu", "tau")
        # A fit with one unit a row shows how many under the first role's name, and new rows may use that name.
        columns = {role: (size_label, self.size_kind)} if role else {"size": (size_label, COUNT)}
        return OneLevel(
            self.data,
            self.design,
            [effect],
            fitted=Fitted(self.event_role, events, size, np.arange(len(size)), np.ones((len(size), 1)), by_group=True),
            columns={
                outcome: events.astype(np.int64),
                size_label: size.astype(np.int64 if self.rates.bounded else float),
            },
            observed=self._observed,
            row_size=RowSize(columns, itemgetter(role or "size"), optional=not role),
            size_label=size_label,
            size=self.row_sizes,
        )

    def _observed(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        known = np.where(self.size > 0, self.size, np.nan)
        return self.events / known, known

    def _integrator(self, stats: Stats) -> marginal.VaryingRates:
        kind: type[marginal.VaryingRates] = marginal.VaryingRates
        if not self.pooling.has_spread:
            shapes = self.rates.conjugate_shapes(self.all_priors.get("mu", self.rates.default_mu))
            common = marginal.CommonRate if shapes is None or self.design.terms else marginal.ConjugateCommonRate
            kind = common if self.pooling.has_centre else marginal.SeparateRates
        return kind(self.rates, stats, self.design, self.all_priors, self.options.get("shared_reference", ()))

    # Priors

    def _priors(self, priors: Given) -> dict[str, Prior]:
        """For the hierarchy, whether or not this pooling uses them."""
        terms, pairs = self.design.terms, self.rates.pairs
        given = {} if isinstance(priors, str) else checked_priors(priors, marginal.ranges(self.rates, self.design))
        for name in given.keys() & terms:
            if not isinstance(given[name], Normal | StudentT):
                raise ValueError(
                    f"The coefficient {name!r} takes a Normal or a StudentT prior, which stays proper under separation."
                )
        named = set(given) - set(terms)
        pair = next((pair for pair in pairs if named <= set(pair)), None)
        if pair is None or not set(pair) <= named | {"mu", "tau"}:
            choices = " or ".join(f"({centre}, {spread})" for spread, centre in pairs)
            raise ValueError(
                f"Give priors for {choices}, with alpha and beta together, not for {listing(sorted(named))}."
            )
        defaults = {"mu": self.rates.default_mu, "tau": Exponential(1)}
        base = self.textbook if priors == "textbook" else {name: defaults[name] for name in defaults if name in pair}
        return base | self.design.default_priors(self.layout.matrix) | given

    def suggestion(self, name: str) -> Prior:
        return self.rates.default_mu if name == "mu" else Exponential(1)

    def replacing(self, replacements: Mapping[str, Prior]) -> dict[str, Prior]:
        displaces = {"mu": ("alpha", "beta"), "tau": ("alpha", "beta", "concentration")}
        displaced = {name for new in replacements for name in displaces.get(new, ())}
        defaults = self._priors("default")
        kept = {name: prior for name, prior in self.parameters.priors.items() if prior != defaults.get(name)}
        return {name: prior for name, prior in kept.items() if name not in displaced} | dict(replacements)

    def prior_driven(self) -> list[str]:
        if not self.events.any():
            return ["there are no events"]
        if not self.integrator.is_mixed.any():
            return ["no group has both successes and failures"]
        return self.integrator.separated()

    # Description

    def _equations(self, row: str, population: str) -> list[Equation]:
        outcome, link = self.data.names[self.event_role], self.likelihood.link.name
        if self.design.terms:
            population += f", with {link}(mu[j]) = {link}(mu) + x[j]·coefficient"
        return [
            Equation(outcome, f"{outcome}[j] ~ {row}", ("theta",), "data"),
            Equation("theta", f"theta[j] {population}", tuple(self.parameters.priors), "group"),
        ]

    def notes(self) -> list[str]:
        rows, groups, notes = len(self.data.codes), len(self.data.labels), []
        if rows > groups:
            notes.append(f"Rows with the same label were summed: {rows:,} rows in {groups:,} groups.")
        if not self.pooling.has_centre and self.rates.bounded and not self.size.all():
            empty = self.data.labels[self.size == 0].tolist()
            notes.append(f"With no trials and no pooling, {listing(empty)} show the prior.")
        return notes + self.design.describe()

    def checks(self, solution: "Solution") -> list[Check]:
        if len(self.data.codes) == len(self.data.labels):
            return []
        within = extra_variation.within_groups(self.data, self.layout.outcome, self.row_sizes, self.rates.bounded)
        return within.checks + trend.check(self.data, within)

    def covariances(self, points: Points) -> dict[str, np.ndarray]:
        tau = np.maximum(points["tau"], marginal.NO_SPREAD)
        return {GROUP: self.rates.distribution.from_link_mode(points["centre"], tau).link_moments()[1][:, None, None]}

    def row_variance(self, points: Points) -> np.ndarray | float:
        """The logistic variance, or the log-normal one at a group's mean count."""
        return np.pi**2 / 3 if self.rates.bounded else np.log1p(1 / self.events[self.size > 0].mean())

    def heterogeneity(self) -> dict[str, Measure]:
        def sd(points: Points) -> np.ndarray:
            tau = np.maximum(points["tau"], marginal.NO_SPREAD)
            variance = self.rates.distribution.from_link_mode(points["centre"], tau).moments()[1]
            return np.sqrt(variance) * (points["tau"] > 0)

        return {"sd_theta": Measure(sd, self.tails.of_parameter("new_sd"), has_unit=True)}

    def unit(self, medians: Mapping[str, float]) -> tuple[float, str]:
        return 1.0, self.layout.size_label

    def own_limits(self, effect: Effect) -> tuple[float, float]:
        stats = self.integrator.statistics.distinct[0]
        own = self.rates.update(*self.rates.jeffreys, stats["events"], stats["size"])[None, stats["size"] > 0]
        with np.errstate(all="ignore"):
            lower, upper = own.unlink(mixture.link_quantiles(own, np.ones(1), np.array([0.005, 0.995]), None, 0.01))
        return lower.min() * self.events.all(), upper.max()

    @property
    def common(self) -> str | None:
        return "mu" if list(self.parameters.sampled) == ["mu"] and not self.design.terms else None

    # Leaving a group out

    def without(self, level: int) -> Others | None:
        others = self._integrator(self.integrator.statistics.without(level))
        if self.tails_type(others).cause:
            return None
        return Others(others, RateConditional(others, self.integrator.statistics))

    def indispensable(self, levels: np.ndarray) -> np.ndarray:
        few = np.count_nonzero(self.size) < FEW_GROUPS + len(self.design.terms)
        mixed = self.integrator.is_mixed
        return few | (mixed[levels] & (mixed.sum() < 3))
