"""The posterior of a multilevel model of counts, with the largest factor's effects integrated out numerically."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hiermodels.engines.base import Integrator
from hiermodels.engines.general import mode, plain, separation
from hiermodels.engines.general.compiled import USUAL_DEPTH, Levels
from hiermodels.engines.general.layout import TERMS, Layout
from hiermodels.engines.general.whitening import Whitening
from hiermodels.errors import DataError, listing
from hiermodels.maths import arrays
from hiermodels.parameters import Parameters, Points, take

# Marks points whose sampled effects are still at their mode.
AT_MODE = "[effects at their mode]"

DEPTHS, REFERENCE_DEPTH = (7.0, 8.0, 9.0, 11.0, 14.0, 18.0, 22.0), 26.0
# An error of this sd in the log density moves no posterior mean by more than this share of its sd.
TOLERANCE = 0.004
PROBES, ERROR_POINTS = 8, 24


class _Prepared(NamedTuple):
    """What is worked out once, at a point in the middle of the posterior."""

    middle: mode.Local
    coordinates: np.ndarray
    scales: np.ndarray
    whitening: Whitening
    levels: Levels


class QuadratureIntegrator(Integrator):
    """NUTS samples the spreads, and the coefficients and other factors' effects as whitened coordinates.

    Points hold the terms (see ``layout.py``) under ``TERMS``, beside the reported parameters.
    """

    def __init__(self, layout: Layout, parameters: Parameters) -> None:
        self.layout, self.parameters, self.population = layout, parameters, layout.population

    @cached_property
    def _prepared(self) -> _Prepared:
        with np.errstate(all="ignore"):
            middle, coordinates, scales = mode.middle(self.layout, self.parameters)
            levels = self.layout.levels
            # Under separation the predictors range so far that a start from the middle would mislead each search.
            if not separation.separated(self.layout.regression, self.layout.family):
                levels = levels.started_at(middle.eta, middle.root, middle.found)
            return _Prepared(middle, coordinates, scales, Whitening(middle), levels)

    @property
    def levels(self) -> Levels:
        return self._prepared.levels

    @property
    def cost(self) -> int:
        return 4 * len(self.layout.rows) + self.layout.size

    def log_likelihood(self, values: Points) -> np.ndarray:
        layout, spreads = self.layout, self.layout.spreads(values)
        terms, log_jacobian = self._prepared.whitening.terms(spreads, values["free"])
        by_level = plain.log_likelihood(layout.rows, layout.rows.predictors(terms), *layout.given(spreads))
        return by_level.sum(axis=1) + layout.log_prior(spreads, terms) + log_jacobian

    def _by_kernel(self, spreads: np.ndarray, terms: np.ndarray, depth: float) -> np.ndarray:
        """The log probability of the data, as the sampler computes it."""
        levels, (roots, shapes) = self.levels, self.layout.given(spreads)

        def evaluate(some: slice) -> np.ndarray:
            eta = levels.rows.predictors(terms[some])
            return levels.integrate(eta, roots[some], shapes[some], depth).log_likelihood.sum(axis=1)

        return np.concatenate([np.empty(0), *arrays.threaded(evaluate, arrays.chunks(len(terms), len(levels.rows)))])

    def log_guide(self, u: np.ndarray) -> np.ndarray:
        """The density where the whitened coordinates are zero, which is Laplace's approximation over the terms."""
        layout, parameters, prepared = self.layout, self.parameters, self._prepared
        with np.errstate(all="ignore"):
            values = parameters.constrain(u)
            spreads, total = layout.spreads(values), parameters.log_prior(values) + parameters.log_stretch(u)
            terms, log_jacobian = prepared.whitening.terms(spreads, np.zeros((len(u), layout.size)))
            total += layout.log_prior(spreads, terms) + log_jacobian
            # Absurd spreads would take the most nodes, and guide nothing.
            largest = np.abs(layout.given(spreads)[0]).max(axis=(1, 2), initial=0)
            near = np.isfinite(total) & (largest < 20 * np.abs(prepared.middle.root).max(initial=1))
            total[near] += self._by_kernel(spreads[near], terms[near], self.depth)
        return np.where(near & np.isfinite(total), total, -np.inf)

    def _points_of(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self.parameters.constrain(u)
        spreads = self.layout.spreads(values)
        return spreads, self._prepared.whitening.terms(spreads, values["free"])[0]

    @cached_property
    def depth(self) -> float:
        """The coarsest lattice whose error hardly varies over points strewn more widely than the posterior."""
        prepared, count = self._prepared, len(self.parameters.sampled)
        u = np.random.default_rng(0).standard_normal((PROBES // 2, self.parameters.dimensions))
        u[:, :count] = np.clip(2 * u[:, :count] @ prepared.scales.T, -1.5, 1.5)
        u = np.vstack([u, -u])
        u[:, :count] += prepared.coordinates
        with np.errstate(all="ignore"):
            points = self._points_of(u)
            reference = self._by_kernel(*points, REFERENCE_DEPTH)
            errors = (np.std(self._by_kernel(*points, depth) - reference) for depth in DEPTHS)
            return next((depth for depth, error in zip(DEPTHS, errors, strict=True) if error < TOLERANCE), DEPTHS[-1])

    def errors(self, u: np.ndarray) -> dict[str, float]:
        """The sd over the draws of the log density's error, against a much finer lattice. A constant does no harm."""
        points = self._points_of(u[:: max(1, len(u) // ERROR_POINTS)])
        error = self._by_kernel(*points, self.depth) - self._by_kernel(*points, REFERENCE_DEPTH)
        return {"quadrature": float(np.std(error))}

    def graph_structure(self) -> Hashable:
        return "quadrature", self.layout.has_dispersion, self.population.structure()

    def graph_inputs(self) -> dict[str, np.ndarray]:
        layout, rows, levels = self.layout, self.layout.rows, self.levels
        inputs = self._prepared.whitening.graph_inputs() | {
            "rule": np.array(levels.rule(self.depth)),
            "rows": levels.row_table,
            "levels": levels.level_table,
            "offset": rows.offset,
            "columns": rows.columns.T,
            "effect_places": rows.places.T,
            "effect_columns": rows.effect_columns.T,
            "coefficient_priors": layout.prior_table,
            "sds": np.concatenate([self.population.sds[place.factor.name] for place in layout.places]),
        }
        if layout.has_dispersion:
            inputs |= {"counts": rows.distinct_counts, "count_repeats": rows.counts.sum(axis=0)}
        return {name: np.ascontiguousarray(values, float) for name, values in inputs.items()}

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.graphs import quadrature_density

        entries, first = [], 0
        for place in self.layout.places:
            sds = [inputs["sds"][first + k] for k in range(place.effects)]
            root = self.population.root_entries(place.factor.name, values, sds)
            entries += [root.get((i, j), 0.0) for i, j in np.ndindex(place.effects, place.effects)]
            first += place.effects
        return quadrature_density.likelihood(entries, values, inputs)

    def _with_terms(self, values: Points, terms: np.ndarray) -> Points:
        coefficients = dict(zip(self.parameters.coefficients, self.layout.coefficients(terms).T, strict=True))
        return coefficients | values | self.population.reported(values) | {TERMS: terms}

    def derive(self, values: Points) -> Points:
        return self._with_terms(values, self._prepared.whitening.terms(self.layout.spreads(values), values["free"])[0])

    def parameter(self, name: str, points: Points) -> np.ndarray:
        return self.layout.parameter(name, points)

    def _fixed_at(self, values: Points, terms: np.ndarray) -> Points:
        """The same values with each row of the terms."""
        terms = np.atleast_2d(terms)
        values = take(values | {"free": np.zeros((1, self.layout.size))}, np.zeros(len(terms), int))
        return self._with_terms(values, terms) | ({AT_MODE: np.ones(len(terms))} if self.layout.sampled else {})

    def _at_mode(self, points: Points, terms: np.ndarray) -> mode.Local:
        """The sampled effects at their mode, given the first point's spreads and these coefficients."""
        spreads = mode.regular(self.layout, self.layout.spreads(points)[0])
        with np.errstate(all="ignore"):
            start = mode.Local(self.layout, spreads, terms, USUAL_DEPTH, False)
            return mode.climb(start, 1e-8, self.layout.sampled_effects)

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        layout, terms = self.layout, np.zeros(self.layout.size)
        coefficients = [hyperparameters[name] for name in self.parameters.coefficients]
        terms[layout.sampled_effects :] = np.linalg.solve(layout.to_user, coefficients)
        values = self.population.from_reported(hyperparameters) | {"free": np.empty((1, 0))}
        if layout.has_dispersion:
            values["dispersion"] = np.array([hyperparameters["dispersion"]], float)
        return self._fixed_at(values, self._at_mode(values, terms).terms)

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        layout = self.layout
        if unbounded := separation.separated(layout.regression, layout.family):
            raise DataError(
                f"The likelihood has no maximum: it keeps rising as the coefficients {listing(unbounded)} grow, since "
                "they separate the rows with events from those without. Use fit(), whose priors keep them finite."
            )
        with np.errstate(all="ignore"):
            spreads, terms = mode.maximum_likelihood(self._prepared.middle, with_errors)
        values = self.population.from_roots({p.factor.name: p.roots(spreads[None]) for p in layout.places})
        if layout.has_dispersion:
            values["dispersion"] = np.maximum(np.abs(spreads[-1:]), mode.LEAST_SPREAD)
        return self._fixed_at(values, terms)

    def draw_integrated(self, points: Points, rng: np.random.Generator) -> Points:
        """Copies of a fixed point get draws of the sampled effects, from the normal approximation at their mode."""
        if AT_MODE not in points:
            return points
        here, count = self._at_mode(points, points[TERMS][0]), self.layout.sampled_effects
        terms = points[TERMS].copy()
        terms[:, :count] += mode.normal_draws(here.precision[:count, :count], len(terms), rng)
        spreads = self.layout.spreads(points)[0]
        for place in self.layout.sampled:
            place.of(terms)[..., ~place.roots(spreads).any(axis=1)] = 0
        return {name: values for name, values in points.items() if name != AT_MODE} | {TERMS: terms}

    def named_free(self, u: np.ndarray) -> dict[str, np.ndarray]:
        """The "coefficients", and for each sampled factor its "effects|name" with shape (points, levels, effects)."""
        terms, basis = self._points_of(u)[1], self.population.basis
        effects = {f"effects|{p.factor.name}": p.of(terms) @ basis[p.factor.name].T for p in self.layout.sampled}
        return {"coefficients": self.layout.coefficients(terms), **effects}

    def free_from_named(self, u: np.ndarray, named: Mapping[str, np.ndarray]) -> np.ndarray:
        layout, basis = self.layout, self.population.basis
        parts = [named[f"effects|{p.factor.name}"] @ np.linalg.inv(basis[p.factor.name]).T for p in layout.sampled]
        parts.append(named["coefficients"] @ np.linalg.inv(layout.to_user).T)
        terms = np.hstack([part.reshape(len(u), -1) for part in parts])
        return self._prepared.whitening.whitened(layout.spreads(self.parameters.constrain(u)), terms)
