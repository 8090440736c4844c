"""The marginal density of the hyperparameters, under each of the three poolings."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hiermodels.data.design import Design
from hiermodels.engines.base import Integrator
from hiermodels.engines.conjugate.coefficients import StandardisedPriors
from hiermodels.engines.statistics import Statistics, Stats
from hiermodels.errors import DataError, listing
from hiermodels.maths import newton
from hiermodels.maths.compress import compress
from hiermodels.maths.distributions import Distribution
from hiermodels.parameters import POSITIVE, REAL, Parameters, Points, Range
from hiermodels.populations.conjugate import Rates
from hiermodels.priors import Prior

# Complete pooling is the limit tau → 0. At this value it is reached to within rounding.
NO_SPREAD = 1e-11


def ranges(rates: Rates, design: Design) -> dict[str, Range]:
    found: dict[str, Range] = {name: POSITIVE for pair in rates.pairs for name in pair}
    return found | {"mu": rates.mu_range} | dict.fromkeys(design.terms, REAL)


def _compressed(name: str, counts: np.ndarray) -> dict[str, np.ndarray]:
    positive = counts[counts > 0]
    nodes, weights = compress(positive, np.ones((len(positive), 1)))
    return {name: nodes, f"{name}_weight": weights[:, 0, 0]}


class VaryingRates(Integrator):
    """Partial pooling. The subclasses below are its limits, and change only what the limit changes."""

    reported: tuple[str, ...] = ("mu", "tau", "alpha", "beta")
    integrated: tuple[str, ...] = ()

    def __init__(
        self, rates: Rates, stats: Stats, design: Design, priors: Mapping[str, Prior], shared_reference: Sequence[str]
    ) -> None:
        self.rates, self.statistics, self.design = rates, Statistics(stats), design
        self.events, self.size = stats["events"], stats["size"]
        self.totals = self.events.sum(), float(rates.rest(self.events.sum(), self.size.sum()))
        self.coefficient_priors = StandardisedPriors(design, priors, shared_reference)
        own, sampled = self._priors(priors)
        guess = rates.named(rates.distribution.link(np.array([self.pooled_rate])), np.array([self._rough_spread()]))
        self.parameters = Parameters(
            names=[*self.reported, *design.terms],
            priors=own | {term: priors[term] for term in design.terms},
            sampled={name: own[name] for name in sampled},
            ranges=ranges(rates, design),
            guess={name: float(value[0]) for name, value in guess.items()},
            free=len(design.terms),
            integrated=self.integrated,
            derived=("alpha", "beta"),
            centres=("mu",),
            coefficients=design.terms,
            spreads=("tau",),
        )

    def _priors(self, priors: Mapping[str, Prior]) -> tuple[dict[str, Prior], Sequence[str]]:
        """The priors on the population that play a part, and which of those parameters are sampled."""
        pair = next(pair for pair in self.rates.pairs if set(pair) <= set(priors))
        return {name: prior for name, prior in priors.items() if name in pair}, pair

    @property
    def pooled_rate(self) -> float:
        return float(self.rates.distribution(*np.add(self.rates.jeffreys, self.totals)).moments()[0])

    def _rough_spread(self) -> float:
        own = self.rates.update(*self.rates.jeffreys, self.events, self.size)[self.size > 0]
        return max(0.5, float(np.std(own.link(own.moments()[0])))) if own.a.size else 0.5

    @property
    def is_mixed(self) -> np.ndarray:
        """Whether each group has both events and non-events (or exposure)."""
        return (self.events > 0) & (self.rates.rest(self.events, self.size) > 0)

    # The population

    def centre(self, points: Points, design: np.ndarray) -> np.ndarray:
        """On the link scale, with shape (points, rows of the design)."""
        return points["centre"][:, None] * design[:, 0] + points["free"] @ design[:, 1:].T

    def population(self, points: Points, stats: Stats, included: bool = True) -> Distribution:
        """The distribution of each group's rate before its own data."""
        centre = self.centre(points, stats["design"]) if self.design.terms else points["centre"][:, None]
        return self.rates.distribution.from_link_mode(centre, np.maximum(points["tau"], NO_SPREAD)[:, None])

    def shrinkage(self, points: Points, stats: Stats) -> np.ndarray:
        return 1 / (1 + stats["size"] / self.rates.size(self.population(points, stats)))

    def group_log_likelihood(self, points: Points, stats: Stats) -> np.ndarray:
        return self.rates.count(self.population(points, stats), stats["size"]).log_probability(stats["events"])

    # The density

    @property
    def cost(self) -> int:
        return len(self._repeats)

    @cached_property
    def _repeats(self) -> np.ndarray:
        return np.bincount(self.statistics.distinct[1]).astype(float)

    def _data_log_likelihood(self, points: Points) -> np.ndarray:
        return self.group_log_likelihood(points, self.statistics.distinct[0]) @ self._repeats

    def log_likelihood(self, values: Points) -> np.ndarray:
        total = self._data_log_likelihood(self.derive(values))
        return total + self.coefficient_priors.log_density(values["free"]) if self.design.terms else total

    # Points

    def derive(self, values: Points) -> Points:
        return self._complete(values) if self.parameters.sampled else values

    def _complete(self, values: Points) -> Points:
        top = self.parameters.supports.get("mu", (0, 1))[1]
        with np.errstate(divide="ignore"):
            return self.rates.named(*self.rates.centre_and_tau(values, top)) | values

    def parameter(self, name: str, points: Points) -> np.ndarray:
        if name not in self.design.terms:
            return points[name]
        index = self.design.terms.index(name)
        return points["free"][:, index] / self.design.scale[index]

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        terms = self.design.terms
        given = set(hyperparameters) - set(terms)
        choices = [set(pair) for pair in self.rates.pairs] if "tau" in self.reported else [{"mu"}]
        if given not in choices or not set(terms) <= set(hyperparameters):
            names = " or ".join(listing([*sorted(choice), *terms]) for choice in choices)
            raise ValueError(f"Give values for {names}, not for {listing(list(hyperparameters))}.")
        coefficients = np.array([[hyperparameters[term] for term in terms]]) * self.design.scale
        values = {name: np.array([hyperparameters[name]], float) for name in given}
        return self._complete(values | {"free": coefficients})

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        spread = float("tau" in self.reported)
        mixed = self.is_mixed.any() if spread else all(self.totals)
        if reasons := self.separated() if mixed else ["no group has both events and non-events"]:
            raise DataError(
                f"The marginal likelihood has no maximum, because {' and '.join(reasons)}. "
                "Use fit(), where the prior keeps the answer finite."
            )

        def unpack(x: np.ndarray) -> Points:
            return self.rates.named(x[:, 1], np.abs(x[:, 0]) * spread) | {"free": x[:, 2:]}

        def objective(x: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self._data_log_likelihood(unpack(x)), nan=-np.inf)

        guess, coefficients = self.parameters.guess, [0] * self.parameters.free
        starts = [[guess["tau"] * share, guess["centre"], *coefficients] for share in (1, 0.03)]
        best = newton.best_maximum(objective, np.array(starts), range(1))
        # With no covariates, the textbook's method fixes both alpha and beta.
        return unpack(newton.around_maximum(objective, best, 1) if with_errors and coefficients else best[None])

    def separated(self) -> list[str]:
        """The categories whose coefficient only the prior keeps finite."""
        outcomes = {"events": self.events} | ({"failures": self.size - self.events} if self.rates.bounded else {})
        return [
            f"category {level!r} of {name!r} has no {outcome}"
            for name, levels in self.design.levels.items()
            for level in levels or ()
            for outcome, counts in outcomes.items()
            if not counts[self.design.members(self.statistics.all["design"], name, level)].any()
        ]

    def named_free(self, u: np.ndarray) -> dict[str, np.ndarray]:
        return {"coefficient": u[:, len(self.parameters.sampled) :] / self.design.scale} if self.design.terms else {}

    def free_from_named(self, u: np.ndarray, named: Mapping[str, np.ndarray]) -> np.ndarray:
        return named["coefficient"] * self.design.scale if self.design.terms else np.empty((len(u), 0))

    # The grid's coordinates

    @property
    def coordinates(self) -> tuple[str, ...]:
        return "log(alpha/beta)", self.rates.second_coordinate[0]

    def to_coordinates(self, values: Points) -> tuple[np.ndarray, np.ndarray]:
        points, sampled = self.derive(values), self.parameters.sampled
        jacobians = points | {"mu": self.rates.unit_variance(points["mu"]), "tau": points["tau"] / 2}
        stated = np.column_stack([points["centre"], np.log(points[self.rates.second_coordinate[1]])])
        return stated[:, : len(sampled)], np.log([jacobians[name] for name in sampled]).sum(axis=0)

    def from_coordinates(self, coordinates: np.ndarray) -> Points:
        return self.rates.from_coordinates(coordinates)

    # The graph

    def graph_structure(self) -> Hashable:
        return type(self).__name__, self.rates.link_name, tuple(self.parameters.sampled), self.parameters.are_bounded

    def graph_inputs(self) -> dict[str, np.ndarray]:
        if not self.design.terms:
            return self._summed_inputs()
        stats = self.statistics.distinct[0]
        rows = stats | {"repeats": self._repeats, "design": stats["design"][:, 1:]}
        inputs = {name: x[stats["size"] > 0] for name, x in rows.items()}
        inputs["coefficient_priors"] = self.coefficient_priors.table
        return inputs if self.rates.bounded else inputs | _compressed("counts", self.events)

    def _summed_inputs(self) -> dict[str, np.ndarray]:
        """With no covariates the likelihood is a sum of functions of one count each, which compress to a few terms."""
        events, size = self.events, self.size
        counted = {"successes": events, "failures": size - events, "trials": size}
        inputs: dict[str, np.ndarray] = {}
        for name, counts in (counted if self.rates.bounded else {"events": events}).items():
            inputs |= _compressed(name, counts)
        if not self.rates.bounded:
            exposure, sums = compress(size[size > 0], np.column_stack([np.ones_like(size), events])[size > 0])
            inputs |= {"exposure": exposure, "exposure_weight": sums[:, 0, 0], "exposure_events": sums[:, 0, 1]}
        return inputs

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.engines.conjugate import graph

        likelihood = graph.beta_binomial if self.rates.bounded else graph.gamma_poisson
        return likelihood(values, inputs, varying="tau" in self.reported)


class CommonRate(VaryingRates):
    """Complete pooling: tau is zero."""

    reported: tuple[str, ...] = ("mu",)

    def _priors(self, priors: Mapping[str, Prior]) -> tuple[dict[str, Prior], Sequence[str]]:
        return {"mu": priors.get("mu", self.rates.default_mu)}, ["mu"]

    def shrinkage(self, points: Points, stats: Stats) -> np.ndarray:
        return np.ones((len(points["free"]), len(stats["size"])))

    @property
    def coordinates(self) -> tuple[str, ...]:
        return (f"{self.rates.link_name}(mu)",) * len(self.parameters.sampled)

    def _summed_inputs(self) -> dict[str, np.ndarray]:
        return {"events": self.events.sum(keepdims=True), "size": self.size.sum(keepdims=True)}


class ConjugateCommonRate(CommonRate):
    """Complete pooling with a conjugate prior and no covariates, where the one rate integrates out too."""

    integrated = ("mu",)

    def _priors(self, priors: Mapping[str, Prior]) -> tuple[dict[str, Prior], Sequence[str]]:
        return super()._priors(priors)[0], []

    @cached_property
    def _shapes(self) -> np.ndarray:
        return np.add(self.rates.conjugate_shapes(self.parameters.priors["mu"]) or (), self.totals)

    def population(self, points: Points, stats: Stats, included: bool = True) -> Distribution:
        if "centre" in points:
            return super().population(points, stats)
        a, b = self._shapes[0] * np.ones((len(points["free"]), 1)), self._shapes[1]
        sign = -1 if included else 0
        return self.rates.update(a, b, sign * stats["events"], sign * stats["size"])

    def log_likelihood(self, values: Points) -> np.ndarray:
        # Prior × likelihood ÷ posterior is the same at every rate.
        posterior = self.rates.distribution(*self._shapes[:, None])
        rate = posterior.moments()[0]
        density = posterior.link_density(posterior.link(rate)) / self.rates.unit_variance(rate)
        prior = self.parameters.priors["mu"].log_density(rate, 1 - rate)
        return self._data_log_likelihood(self.fixed({"mu": rate[0]})) + prior - np.log(density)

    def still_integrated(self, name: str, points: Points) -> bool:
        return name == "mu" and name not in points

    def integrated_parameter(self, name: str, points: Points) -> Distribution:
        return self.rates.distribution(self._shapes[0] * np.ones((len(points["free"]), 1)), self._shapes[1])

    def parameter(self, name: str, points: Points) -> np.ndarray:
        return points[name] if name in points else self.integrated_parameter(name, points).moments()[0][:, 0]

    def draw_integrated(self, points: Points, rng: np.random.Generator) -> Points:
        if "mu" in points:
            return points
        return self._complete(points | {"mu": self.integrated_parameter("mu", points).sample(rng)[:, 0]})

    def spread_integrated(self, points: Points, names: Sequence[str], nodes: int) -> tuple[Points, np.ndarray]:
        rate, steps = self.integrated_parameter("mu", points), np.linspace(-4, 4, 20_001)
        mean, variance = rate.link_moments()
        x = mean + np.sqrt(variance) * 2 * np.sinh(steps)
        weights = (rate.link_density(x) * np.cosh(steps))[0]
        return {"mu": rate.unlink(x[0])}, weights / weights.sum()


class SeparateRates(CommonRate):
    """No pooling: every rate has Jeffreys' prior."""

    reported = ()

    def _priors(self, priors: Mapping[str, Prior]) -> tuple[dict[str, Prior], Sequence[str]]:
        return {}, []

    def population(self, points: Points, stats: Stats, included: bool = True) -> Distribution:
        a, b = self.rates.jeffreys
        return self.rates.distribution(np.full((len(points["free"]), 1), a), b)

    def shrinkage(self, points: Points, stats: Stats) -> np.ndarray:
        return np.zeros((len(points["free"]), len(stats["size"])))
