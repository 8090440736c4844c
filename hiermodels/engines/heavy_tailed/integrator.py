"""The posterior of the spread, the coefficients, and sigma or the dispersion, under a Student-t population."""

import copy
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hiermodels.engines.base import Integrator
from hiermodels.engines.gaussian import GaussianIntegrator
from hiermodels.engines.general.integrator import ERROR_POINTS, REFERENCE_DEPTH, QuadratureIntegrator
from hiermodels.engines.general.layout import TERMS
from hiermodels.engines.heavy_tailed.levels import CountLevels, NormalLevels, Update
from hiermodels.errors import listing
from hiermodels.maths import arrays, newton
from hiermodels.parameters import Points
from hiermodels.populations.shapes import Shape

# Wider normals are left out once all of them together could add no more than exp(−DEPTH) of a level's likelihood.
DEPTH = 10.0
# A normal's log marginal changes with its log sd at the rate E[u²] − 1. Below this, it is falling for good.
FALLING = 0.95
USUAL_NORMALS = 12


class Rung(NamedTuple):
    """One normal of the mixture, for the levels at the positions ``open`` that still need it.

    Its ``term`` of each one's likelihood, and the ``total`` so far, are logs with shape (points, open levels).
    """

    open: np.ndarray
    factor: float
    update: Update
    term: np.ndarray
    total: np.ndarray


class HeavyTailedIntegrator(Integrator):
    """The free coordinates are the terms, measured from a rough estimate. Points hold the terms under ``TERMS``."""

    def __init__(
        self, levels: NormalLevels | CountLevels, normal: GaussianIntegrator | QuadratureIntegrator, shape: Shape
    ) -> None:
        self.levels, self.layout, self.shape, self.population = levels, levels.layout, shape, normal.population
        self._normal, self.start, self.factor = normal, levels.start, levels.layout.regression.largest
        guess = {**normal.parameters.guess, **self.start.guess}
        self.parameters = replace(normal.parameters, free=self.layout.size, whitened=0, integrated=(), guess=guess)
        self._tau, *self._noise = self.parameters.sampled
        self._column_sd = self.population.sds[self.factor.name][0]

    @property
    def has_grid(self) -> bool:
        return isinstance(self.levels, NormalLevels) and self.layout.size <= 1

    @property
    def has_rival_centres(self) -> bool:
        return True

    @property
    def cost(self) -> int:
        return USUAL_NORMALS * self.levels.cost

    def spreads(self, values: Points, factor: float = 1.0) -> np.ndarray:
        root = factor * self._column_sd * values[self._tau]
        return np.column_stack([root, values[self._noise[0]] if self._noise else np.ones(len(root))])

    def rungs(
        self, points: Points, levels: np.ndarray, rng: np.random.Generator | None = None, depth: float = DEPTH
    ) -> Iterator[Rung]:
        """The normals from the narrowest, for as long as any of these levels needs them."""
        still, total = np.arange(len(levels)), np.full((len(points[TERMS]), len(levels)), -np.inf)
        for log_weight, factor, log_wider in self.shape.ladder:
            if not len(still):
                return
            with np.errstate(all="ignore"):
                update = self.levels.update(levels[still], self.spreads(points, factor), points[TERMS], rng)
                term = np.where(np.isfinite(update.log_marginal), log_weight + update.log_marginal, -np.inf)
                total = np.logaddexp(total, term)
                highest = np.where(update.second_moment < FALLING, update.log_marginal, update.ceiling)
                needed = ((log_wider + highest > total - depth) & np.isfinite(term)).any(axis=0)
            yield Rung(still, factor, update, term, total)
            still, total = still[needed], total[:, needed]

    def by_level(self, points: Points, levels: np.ndarray, depth: float = DEPTH) -> np.ndarray:
        """The log probability of each level's rows."""
        found = np.empty((len(points[TERMS]), len(levels)))
        for rung in self.rungs(points, levels, depth=depth):
            found[:, rung.open] = rung.total
        return found

    def _of_data(self, values: Points, depth: float = DEPTH) -> np.ndarray:
        points = values | {TERMS: self._terms(values["free"])}
        return self.by_level(points, np.arange(len(self.factor.labels)), depth).sum(axis=1)

    def _terms(self, free: np.ndarray) -> np.ndarray:
        return self.start.terms + self.start.unit * free

    def log_likelihood(self, values: Points) -> np.ndarray:
        log_prior = self.layout.log_coefficient_prior(self._terms(values["free"]))
        # Deeper than the sampler's, since a grid would notice the steps where a normal is left out.
        return self._of_data(values, 1.5 * DEPTH) + log_prior + self.layout.size * np.log(self.start.unit)

    def errors(self, u: np.ndarray) -> dict[str, float]:
        if not isinstance(self.levels, CountLevels):
            return {}
        values, finer = self.parameters.constrain(u[:: max(1, len(u) // ERROR_POINTS)]), copy.copy(self)
        finer.levels = levels = copy.copy(self.levels)
        levels.depth = REFERENCE_DEPTH
        return {"quadrature": float(np.std(self._of_data(values) - finer._of_data(values, 2 * DEPTH)))}

    # The graph

    def graph_structure(self) -> Hashable:
        return "heavy tailed", isinstance(self.levels, NormalLevels), bool(self._noise)

    def graph_inputs(self) -> dict[str, np.ndarray]:
        inputs = self.levels.graph_inputs() | {
            "ladder": np.nan_to_num(self.shape.ladder, neginf=-1e300),
            "stopping": np.array([DEPTH, FALLING]),
            "coefficient_priors": self.layout.prior_table,
            "first_terms": self.start.terms,
            "units": np.array([self._column_sd, self.start.unit]),
        }
        return {name: np.ascontiguousarray(values, float) for name, values in inputs.items()}

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.graphs import heavy_tailed

        noise = values[self._noise[0]] if self._noise else 1.0
        terms = inputs["first_terms"] + inputs["units"][1] * values["free"]
        return heavy_tailed.likelihood(values[self._tau] * inputs["units"][0], noise, terms, inputs)

    # Points

    def derive(self, values: Points) -> Points:
        terms = self._terms(values["free"])
        coefficients = dict(zip(self.parameters.coefficients, self.layout.coefficients(terms).T, strict=True))
        return coefficients | values | {TERMS: terms}

    def parameter(self, name: str, points: Points) -> np.ndarray:
        return self.layout.parameter(name, points)

    def _free(self, coefficients: np.ndarray) -> np.ndarray:
        return (np.linalg.solve(self.layout.to_user, coefficients.T).T - self.start.terms) / self.start.unit

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        if set(hyperparameters) != set(self.parameters.names):
            raise ValueError(
                f"Give values for {listing(list(self.parameters.names))}, not for {listing(list(hyperparameters))}."
            )
        free = self._free(np.array([[hyperparameters[name] for name in self.parameters.coefficients]], float))
        sampled = {name: np.array([hyperparameters[name]], float) for name in self.parameters.sampled}
        return self.derive(sampled | {"free": free})

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        """The higher of the climbs from the rough estimate and from the normal population's maximum."""
        names, normal = list(self.parameters.sampled), self._normal.maximum_likelihood()
        sizes = np.array([self.parameters.guess[name] for name in names])

        def values(x: np.ndarray) -> Points:
            spreads = sizes * np.maximum(np.abs(x[:, : len(names)]), [0, 1e-5][: len(names)])
            return dict(zip(names, spreads.T, strict=True)) | {"free": x[:, len(names) :]}

        def height(x: np.ndarray) -> np.ndarray:
            return np.concatenate([self._of_data(values(x[i]), 2 * DEPTH) for i in arrays.chunks(len(x), self.cost)])

        coefficients = np.array([[self._normal.parameter(name, normal)[0] for name in self.parameters.coefficients]])
        starts = (
            np.append(np.ones(len(names)), np.zeros(self.layout.size)),
            np.append([normal[name][0] for name in names] / sizes, self._free(coefficients)),
        )
        peaks = np.array([newton.maximise(height, start, 1e-3)[0] for start in starts])
        best = peaks[[np.argmax(height(peaks))]]
        no_spread = np.column_stack([0, best[:, 1:]])
        best = no_spread if height(no_spread)[0] > height(best)[0] - 1e-4 else best
        return self.derive(values(newton.around_maximum(height, best[0], len(names)) if with_errors else best))

    def named_free(self, u: np.ndarray) -> dict[str, np.ndarray]:
        return {"coefficients": self.layout.coefficients(self._terms(u[:, len(self.parameters.sampled) :]))}

    def free_from_named(self, u: np.ndarray, named: Mapping[str, np.ndarray]) -> np.ndarray:
        return self._free(named["coefficients"])
