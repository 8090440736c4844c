"""What the beta-binomial and the gamma-Poisson share.

A group has ``events`` in some ``size``. With ``rest`` for its failures or its exposure, a population with parameters
(a, b) updates to (a + events, b + rest) in both. Covariates move the centre on the link scale and leave tau alone.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hiermodels import limits
from hiermodels.errors import DataError, listing
from hiermodels.families import within
from hiermodels.families.hierarchy import REAL, Check, Hierarchy, Moments, Points, Replicates, Score, Stats
from hiermodels.families.tails import POSITIVE, UNIT
from hiermodels.maths import mixture, newton
from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Distribution
from hiermodels.priors import Exponential, Normal, Prior

# Complete pooling is the limit tau → 0. At this value it is reached to within rounding.
NO_SPREAD = 1e-11
SD_PER_COVARIATE_SD = 2.5
SD_BETWEEN_CATEGORIES = 5.0


class CountHierarchy(Hierarchy):
    counts = True
    derived = ("alpha", "beta")
    count_type: ClassVar[type[Compound]]
    event_role: ClassVar[str]
    size_roles: ClassVar[tuple[str, ...]]
    jeffreys: ClassVar[tuple[float, float]]
    default_mu: ClassVar[Prior]
    pairs: ClassVar[tuple[tuple[str, str], ...]]
    bounded: ClassVar[bool]
    second_coordinate: ClassVar[tuple[str, str]]

    @abstractmethod
    def _rest(self, events: np.ndarray, size: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _centre_and_tau(self, values: Points) -> tuple[np.ndarray, np.ndarray]:
        """From any of the family's ``pairs`` of parameters, or from mu alone."""

    @abstractmethod
    def _conjugate_shapes(self, prior: Prior) -> tuple[float, float] | None: ...

    @abstractmethod
    def _unit_variance(self, rate: np.ndarray) -> np.ndarray:
        """The variance of a count of size one. It is also the slope of the inverse link."""

    @property
    def size_role(self) -> str | None:
        return next((role for role in self.size_roles if role in self.data.values), None)

    @cached_property
    def row_sizes(self) -> np.ndarray:
        return self.data.values[self.size_role] if self.size_role else np.ones(len(self.data.codes))

    def _statistics(self) -> Stats:
        events, size = self.data.sum(self.data.values[self.event_role]), self.data.sum(self.row_sizes)
        if not size.any():
            raise DataError(
                f"Column {self.data.names[self.size_role or '']!r} is zero in every row: nothing was observed."
            )
        huge = (size if self.bounded else events) > limits.COUNT
        if huge.any():
            raise DataError(f"The counts of {listing(self.data.labels[huge].tolist())} sum past the limit of 1e13.")
        return {"events": events, "size": size}

    @cached_property
    def totals(self) -> tuple[float, float]:
        events, size = self.stats["events"].sum(), self.stats["size"].sum()
        return events, float(self._rest(events, size))

    @property
    def pooled_rate(self) -> float:
        return float(self.effect_type(*np.add(self.jeffreys, self.totals)).moments()[0])

    # Priors

    def _ranges(self) -> dict[str, tuple[float, float]]:
        ranges = {name: POSITIVE for pair in self.pairs for name in pair}
        return ranges | {"mu": UNIT if self.bounded else POSITIVE} | dict.fromkeys(self.design.terms, REAL)

    def _check_prior(self, name: str, prior: Prior) -> None:
        if name in self.design.terms and not isinstance(prior, Normal):
            raise ValueError(f"The coefficient {name!r} takes a Normal prior, which stays proper under separation.")

    def _base_priors(self, textbook: bool, given: Mapping[str, Prior]) -> dict[str, Prior]:
        named = set(given) - set(self.design.terms)
        pair = next((pair for pair in self.pairs if named <= set(pair)), None)
        if pair is None or not set(pair) <= named | {"mu", "tau"}:
            pairs = " or ".join(f"({centre}, {spread})" for spread, centre in self.pairs)
            raise ValueError(
                f"Give priors for {pairs}, with alpha and beta together, not for {listing(sorted(named))}."
            )
        defaults = {"mu": self.default_mu, "tau": Exponential(1)}
        chosen = self.textbook if textbook else {name: prior for name, prior in defaults.items() if name in pair}
        return chosen | self._default_coefficients

    @property
    def _default_coefficients(self) -> dict[str, Prior]:
        design = self.design
        return {
            term: Normal(0, SD_BETWEEN_CATEGORIES if design.levels[owner] else SD_PER_COVARIATE_SD / scale)
            for term, owner, scale in zip(design.terms, design.owners, design.scale, strict=True)
        }

    @cached_property
    def coefficient_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of the standardised coefficients."""
        design, priors = self.design, [self.all_priors[term] for term in self.design.terms]
        mean, sd = np.array([(prior.mu, prior.sigma) for prior in priors if isinstance(prior, Normal)]).T * design.scale
        changed = {
            o
            for t, o in zip(design.terms, design.owners, strict=True)
            if self.all_priors[t] != self._default_coefficients[t]
        }
        # Default contrasts share their reference level. A correlation of ½ makes the choice of that level irrelevant.
        shared = [[a == b and a not in changed for a in design.owners] for b in design.owners]
        return mean, np.outer(sd, sd) * np.maximum(0.5 * np.array(shared), np.eye(len(sd)))

    @cached_property
    def priors(self) -> dict[str, Prior]:
        if self.pooling == "partial":
            return self.all_priors
        coefficients = {term: self.all_priors[term] for term in self.design.terms}
        return {"mu": self.all_priors.get("mu", self.default_mu)} | coefficients if self.pooling == "complete" else {}

    @cached_property
    def conjugate(self) -> np.ndarray | None:
        """The posterior parameters of the one common rate, where they have a closed form."""
        if self.pooling != "complete" or self.design.terms:
            return None
        shapes = self._conjugate_shapes(self.priors["mu"])
        return None if shapes is None else np.add(shapes, self.totals)

    @cached_property
    def sampled(self) -> dict[str, Prior]:
        if self.pooling == "partial":
            pair = next(pair for pair in self.pairs if set(pair) <= set(self.priors))
            return {name: self.priors[name] for name in pair}
        return {"mu": self.priors["mu"]} if self.pooling == "complete" and self.conjugate is None else {}

    @property
    def sampled_coefficients(self) -> int:
        return len(self.design.terms)

    @property
    def _tail_priors(self) -> dict[str, Prior]:
        return {name: prior for name, prior in self.priors.items() if name not in self.design.terms}

    def typical(self, name: str) -> float:
        if name == "mu":
            return self.pooled_rate
        own = self.effect_type(*self._updated(*self.jeffreys, self.stats))[self.stats["size"] > 0]
        return max(0.5, float(np.std(self.effect_type.link(own.moments()[0]))))

    def replacing(self, replacements: dict[str, Prior]) -> dict[str, Prior]:
        cure = super().replacing(replacements)
        if "tau" in replacements:
            return {name: prior for name, prior in cure.items() if name not in ("alpha", "beta", "concentration")}
        return cure

    def _unidentified(self) -> tuple[np.ndarray, str]:
        return self._updated(*self.jeffreys, self.stats)[1] == 0, "some exposure"

    def effect_moments(self, stats: Stats, functional: np.ndarray) -> np.ndarray:
        unseen = np.array([[self.has_moment("mu", 1)], [self.has_moment("new_sd", 2)]])
        return unseen | self.has_data(stats) | self.bounded

    def between_sd_moments(self, spread: str) -> Moments:
        return (True, True) if self.bounded else self.parameter_moments("new_sd")

    def has_data(self, stats: Stats) -> np.ndarray:
        return stats["size"] > 0

    def _is_mixed(self, stats: Stats) -> np.ndarray:
        """Whether a group has both events and non-events (or exposure)."""
        return (stats["events"] > 0) & (self._rest(stats["events"], stats["size"]) > 0)

    def indispensable(self, stats: Stats) -> np.ndarray:
        return super().indispensable(stats) | (self._is_mixed(stats) & (self._is_mixed(self.stats).sum() < 3))

    def reciprocal_moments(self, stats: Stats) -> Moments:
        events = self.totals[0] if self.pooling == "complete" else stats["events"][0]
        return bool(events > 1), bool(events > 2)

    # The marginal density

    @property
    def terms(self) -> int:
        return len(self.distinct[0]["size"])

    def _updated(self, a: Any, b: Any, stats: Stats, sign: int = 1) -> tuple[np.ndarray, np.ndarray]:
        return a + sign * stats["events"], b + sign * self._rest(stats["events"], stats["size"])

    def _population(self, points: Points, stats: Stats, included: bool = True) -> Distribution:
        """The distribution of each group's rate before its own data."""
        column = np.ones((len(points["coefficients"]), 1))
        if self.pooling == "none":
            return self.effect_type(self.jeffreys[0] * column, self.jeffreys[1])
        if "centre" not in points and self.conjugate is not None:
            return self.effect_type(*self._updated(self.conjugate[0] * column, self.conjugate[1], stats, -included))
        centre = self.centre(points, stats) if self.design.terms else points["centre"][:, None]
        return self.effect_type.from_link_mode(centre, np.maximum(points["tau"], NO_SPREAD)[:, None])

    def group_log_likelihood(self, points: Points, stats: Stats) -> np.ndarray:
        return self.count_type(self._population(points, stats), stats["size"]).log_probability(stats["events"])

    def _data_log_likelihood(self, points: Points) -> np.ndarray:
        return self.group_log_likelihood(points, self.distinct[0]) @ self._repeats

    @cached_property
    def _repeats(self) -> np.ndarray:
        return np.bincount(self.distinct[1]).astype(float)

    def log_likelihood(self, values: Points) -> np.ndarray:
        if self.conjugate is None:
            return self._data_log_likelihood(self.derive(values))
        # Prior × likelihood ÷ posterior is the same at every rate.
        posterior = self.effect_type(*self.conjugate[:, None])
        rate = posterior.moments()[0]
        density = posterior.link_density(posterior.link(rate)) / self._unit_variance(rate)
        joint = self._data_log_likelihood(self.fixed({"mu": rate[0]})) + self.priors["mu"].log_density(rate, 1 - rate)
        return joint - np.log(density)

    def guess(self) -> dict[str, float]:
        centre, tau = self.effect_type.link(np.array([self.pooled_rate])), np.array([self.typical("tau")])
        return {name: float(value[0]) for name, value in self._named(centre, tau).items()}

    def _named(self, centre: np.ndarray, tau: np.ndarray) -> Points:
        population = self.effect_type.from_link_mode(centre, tau)
        alpha, beta = population.a, population.b
        named = {"mu": self.effect_type.unlink(centre), "tau": tau, "alpha": alpha, "beta": beta}
        return named | {"centre": centre, "concentration": alpha + beta}

    @property
    def coordinates(self) -> tuple[str, ...]:
        if self.pooling == "partial":
            return "log(alpha/beta)", self.second_coordinate[0]
        return (f"{self.link_name}(mu)",) * len(self.sampled)

    def to_coordinates(self, values: Points) -> tuple[np.ndarray, np.ndarray]:
        points = self.derive(values)
        slopes = points | {"mu": self._unit_variance(points["mu"]), "tau": points["tau"] / 2}
        stated = np.column_stack([points["centre"], np.log(points[self.second_coordinate[1]])])
        return stated[:, : len(self.sampled)], np.log([slopes[name] for name in self.sampled]).sum(axis=0)

    def maximum_likelihood(self) -> Points:
        if not (self._is_mixed(self.stats).any() if self.pooling == "partial" else all(self.totals)):
            raise DataError(
                "The marginal likelihood has no maximum, because no group has both events and non-events. "
                "Use fit() or exact(), where the prior keeps the answer finite."
            )
        spread = float(self.pooling == "partial")

        def unpack(x: np.ndarray) -> Points:
            return self._named(x[:, 1], np.abs(x[:, 0]) * spread) | {"coefficients": x[:, 2:]}

        def objective(x: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self._data_log_likelihood(unpack(x)), nan=-np.inf)

        guess = self.guess()
        starts = [[guess["tau"] * share, guess["centre"], *[0] * self.sampled_coefficients] for share in (1, 0.03)]
        return unpack(newton.best_maximum(objective, np.array(starts), range(1))[None])

    # Conditional distributions

    def derive(self, values: Points) -> Points:
        return self._derive(values) if self.sampled else values

    def _derive(self, values: Points) -> Points:
        with np.errstate(divide="ignore"):
            return self._named(*self._centre_and_tau(values)) | values

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        given = set(hyperparameters) - set(self.design.terms)
        choices = [set(pair) for pair in self.pairs] if self.pooling == "partial" else [{"mu"}]
        if given not in choices or not set(self.design.terms) <= set(hyperparameters):
            names = " or ".join(listing([*sorted(choice), *self.design.terms]) for choice in choices)
            raise ValueError(f"Give values for {names}, not for {listing(list(hyperparameters))}.")
        coefficients = np.array([[hyperparameters[term] for term in self.design.terms]]) * self.design.scale
        values = {name: np.array([hyperparameters[name]], float) for name in given}
        return self._derive(values | {"coefficients": coefficients})

    def draw_integrated(self, points: Points, rng: np.random.Generator) -> Points:
        if self.conjugate is None or "mu" in points:
            return points
        return self._derive(points | {"mu": self.integrated_parameter("mu", points).sample(rng)[:, 0]})

    @property
    def coefficient_names(self) -> list[str]:
        return self.design.terms

    @property
    def parameter_names(self) -> list[str]:
        names = {"partial": ["mu", "tau", "alpha", "beta"], "complete": ["mu"], "none": []}[self.pooling]
        return names + self.design.terms

    @property
    def integrated(self) -> list[str]:
        return [] if self.conjugate is None else ["mu"]

    def parameter(self, name: str, points: Points) -> np.ndarray:
        if name in self.design.terms:
            index = self.design.terms.index(name)
            return points["coefficients"][:, index] / self.design.scale[index]
        return points[name] if name in points else self.integrated_parameter(name, points).moments()[0][:, 0]

    def integrated_parameter(self, name: str, points: Points) -> Distribution:
        return self._population(points, self.unseen(np.ones((1, 1))))

    def effect(self, points: Points, stats: Stats, functional: np.ndarray | None = None) -> Distribution:
        population = self._population(points, stats)
        return self.effect_type(*self._updated(population.a, population.b, stats))

    def draw_effects(self, points: Points, stats: Stats, rng: np.random.Generator) -> np.ndarray:
        if self.pooling == "none" or points["tau"].any():
            return self.effect(points, stats).sample(rng)[..., None]
        return self.effect_type.unlink(self.centre(points, stats))[..., None]

    def centre(self, points: Points, stats: Stats, functional: np.ndarray | None = None) -> np.ndarray:
        return points["centre"][:, None] + points["coefficients"] @ stats["design"][:, 1:].T

    def side_of_centre(
        self, points: Points, stats: Stats, functional: np.ndarray, design: np.ndarray, margin: float, below: bool
    ) -> np.ndarray:
        cut = self.centre(points, {"design": design}) + margin
        under, gap = self.effect(points, stats).link_cdf(cut), self.centre(points, stats) - cut
        return np.where(points["tau"][:, None] > 0, under if below else 1 - under, gap < 0 if below else gap > 0)

    def mean_centre(self, points: Points, functional: np.ndarray) -> np.ndarray:
        return (
            points["centre"] if "centre" in points else self.integrated_parameter("mu", points).link_moments()[0][:, 0]
        )

    def spread_integrated(self, points: Points, names: Sequence[str], nodes: int) -> tuple[Points, np.ndarray]:
        rate, steps = self.integrated_parameter("mu", points), np.linspace(-4, 4, 20_001)
        mean, variance = rate.link_moments()
        x = mean + np.sqrt(variance) * 2 * np.sinh(steps)
        weights = (rate.link_density(x) * np.cosh(steps))[0]
        return {"mu": rate.unlink(x[0])}, weights / weights.sum()

    def still_integrated(self, name: str, points: Points) -> bool:
        return name in self.integrated and name not in points

    def shrinkage(self, points: Points, stats: Stats, functional: np.ndarray) -> np.ndarray:
        population = self._population(points, stats)
        prior_size = population.b + (population.a if self.bounded else 0)
        share = 1 / (1 + stats["size"] / prior_size)
        return share if self.pooling == "partial" else np.full(share.shape, float(self.pooling == "complete"))

    def between_variance(self, points: Points, functional: np.ndarray) -> np.ndarray:
        population = self.effect_type.from_link_mode(points["centre"], np.maximum(points["tau"], NO_SPREAD))
        return population.moments()[1] * (points["tau"] > 0)

    def score(self, points: Points, stats: Stats, functional: np.ndarray | None, included: bool) -> Score:
        population = self._population(points, stats, included)
        count = self.count_type(population, stats["size"])
        predictive, lower = count.log_probability(stats["events"]), count.cdf(stats["events"])
        centre = points["centre"][:, None] if "centre" in points else population.link_moments()[0]
        return Score(predictive, predictive, lower, np.clip(1 - lower, 0, 1) + np.exp(predictive), centre)

    # Observations

    def future(self, values: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        return values[self.size_role] if self.size_role else np.ones(count)

    def observation(self, points: Points, rows: Stats) -> Compound:
        return self.count_type(self.effect(points, rows), rows["future"])

    def own_estimate(self, points: Points, stats: Stats, functional: np.ndarray, size: np.ndarray) -> Compound:
        return self.observation(points, stats | {"future": size})

    def observe(self, points: Points, effect: np.ndarray, future: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.count_type.observe(effect, future, rng)

    @property
    def replicates(self) -> Replicates:
        events = self.stats["events"]
        return Replicates(self.event_role, events, np.arange(len(events)), self.stats["size"], by_group=True)

    # Description

    @property
    def size_label(self) -> str:
        return self.data.names[self.size_role] if self.size_role else self.size_roles[0]

    def group_columns(self) -> dict[str, np.ndarray]:
        size = self.stats["size"].astype(np.int64 if self.bounded else float)
        return {self.data.names[self.event_role]: self.stats["events"].astype(np.int64), self.size_label: size}

    def observed(self, functional: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = np.where(self.stats["size"] > 0, self.stats["size"], np.nan)
        return self.stats["events"] / size, size

    def own_limits(self, functional: np.ndarray) -> tuple[float, float]:
        stats = self.distinct[0]
        own = self.effect_type(*self._updated(*self.jeffreys, stats))[None, self.has_data(stats)]
        with np.errstate(all="ignore"):
            lower, upper = own.unlink(mixture.link_quantiles(own, np.ones(1), np.array([0.005, 0.995]), None, 0.01))
        return lower.min() * self.stats["events"].all(), upper.max()

    def effect_label(self, parameter: str) -> str:
        return f"{self.data.names[self.event_role]} / {self.size_label}"

    def _covariate_text(self) -> str:
        return f", with {self.link_name}(mu[j]) = {self.link_name}(mu) + x[j]·coefficient" if self.design.terms else ""

    def notes(self) -> list[str]:
        rows, groups = len(self.data.codes), len(self.data.labels)
        return [f"Rows with the same label were summed: {rows:,} rows in {groups:,} groups."] if rows > groups else []

    def prior_driven(self) -> list[str]:
        if not self.totals[0]:
            return ["there are no events"]
        return [] if self._is_mixed(self.stats).any() else ["no group has both successes and failures"]

    def checks(self) -> list[Check]:
        return within.count_checks(self.data, self.data.values[self.event_role], self.row_sizes, self.bounded)

    def unit_sd(self, population: Any) -> tuple[float, str]:
        return 1.0, self.size_label

    # Graphs

    def graph_inputs(self) -> dict[str, np.ndarray]:
        if self.design.terms:
            mean, covariance = self.coefficient_prior
            stats = self.distinct[0]
            inputs = {"coefficient_mean": mean, "coefficient_precision": np.linalg.inv(covariance)}
            rows = {"events": stats["events"], "size": stats["size"], "repeats": self._repeats}
            return inputs | {
                name: x[stats["size"] > 0] for name, x in (rows | {"design": stats["design"][:, 1:]}).items()
            }
        if self.pooling == "complete":
            return {"events": self.stats["events"].sum(keepdims=True), "size": self.stats["size"].sum(keepdims=True)}
        return self._compressed_inputs()

    @abstractmethod
    def _compressed_inputs(self) -> dict[str, np.ndarray]: ...
