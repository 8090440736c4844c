"""The posterior of a multilevel model under any family, in NumPy, and the way to its graph."""

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from hiermodels.engines.base import Integrator
from hiermodels.engines.general import estimate, graph_inputs, mode, nodes, quadrature, rivals, routes, separation
from hiermodels.engines.general.layout import TERMS, Place, TermLayout
from hiermodels.engines.general.stand_ins import Located, StandIns
from hiermodels.engines.general.tables import Tables
from hiermodels.engines.general.whitening import Shift, Whitening
from hiermodels.errors import DataError, listing
from hiermodels.maths import arrays, small
from hiermodels.parameters import Parameters, Points, take, variable_name
from hiermodels.populations.shapes import Shape

# The largest factor's effects in their basis, with shape (points, levels, effects), if they were sampled.
LEVEL_EFFECTS = "[level effects]"
# Marks points whose joint effects are still at their mode.
AT_MODE = "[effects at their mode]"

# An error of this sd in the log density moves no posterior mean by more than this share of its sd.
TOLERANCE = 0.004
# Log weights with this sd waste about a tenth of the draws.
LARGEST_WEIGHT_SD = 0.35
# So many sds along each coefficient, the tables' log density may be off by this much.
TAIL_DISTANCE, LARGEST_TAIL_ERROR = 3.0, 1.0
PROBES, ERROR_POINTS = 16, 24
DRAWING_DEPTH = 9.0
CACHED_ROWS = 2048


class _Unknowns(NamedTuple):
    """At several points. ``log_density`` is that of the free coordinates, before the rows."""

    spreads: np.ndarray
    terms: np.ndarray
    level_effects: np.ndarray | None
    log_density: np.ndarray


class GeneralIntegrator(Integrator):
    """The free coordinates stand for the terms (see ``layout.py``), and then for the largest factor's effects.

    Those effects are left out if they are summed over nodes (see ``routes.py``). Points hold the terms under ``TERMS``
    and any such effects under ``LEVEL_EFFECTS``, beside the reported parameters.
    """

    is_own_guide = True

    def __init__(self, layout: TermLayout, parameters: Parameters, shape: Shape) -> None:
        self.layout, self.population, self.shape = layout, layout.population, shape
        self.parameters = parameters
        self.is_summed = routes.suits_nodes(layout, shape, lambda: self._middle.point)
        levels = 0 if self.is_summed else layout.by_level * layout.largest.levels
        if self.has_rival_centres:
            self.parameters = replace(parameters, free=layout.size)
        else:
            self.parameters = replace(parameters, whitened=layout.size + levels)

    @property
    def has_rival_centres(self) -> bool:
        return self.shape.freedom < np.inf

    @property
    def samples_effects(self) -> bool:
        return not self.is_summed

    @property
    def _samples_levels(self) -> bool:
        return bool(self.layout.by_level) and not self.is_summed

    def marginalised(self) -> Integrator:
        if not self._samples_levels:
            return self
        other = copy.copy(self)
        other.whitening, other.is_summed = self.whitening, True
        other.parameters = replace(self.parameters, whitened=self.layout.size)
        vars(other).pop("route", None)
        return other

    @property
    def cost(self) -> int:
        return (1 if self._samples_levels else 4 * max(self.layout.by_level, 1) ** 3) * len(
            self.layout.rows
        ) + self.parameters.dimensions

    # What is worked out once

    @cached_property
    def _modes(self) -> list[rivals.Rival]:
        """Under normal populations, whatever the shape."""
        parameters = replace(self.parameters, free=0)
        with np.errstate(all="ignore"):
            first = mode.middle(self.layout, parameters)
            return [rivals.Rival(first, 1.0)] if self.layout.family.is_log_concave else rivals.find(first, parameters)

    @property
    def _middle(self) -> mode.Middle:
        return self._modes[0].middle

    def other_modes(self) -> list[tuple[str, Callable[[np.ndarray], np.ndarray], float]]:
        def holds(other: mode.Middle, u: np.ndarray) -> np.ndarray:
            terms = self._unknowns(self.parameters.constrain(u)).terms
            whole = rivals.progress(self._middle, other, other.coordinates, other.point.terms)
            return rivals.progress(self._middle, other, u[:, : len(other.coordinates)], terms) > whole / 2

        def values(found: mode.Middle) -> np.ndarray:
            points = self._with_terms(self.parameters.constrain(found.coordinates[None]), found.point.terms[None])
            return np.array([points[name][0] for name in self.parameters.names])

        def described(other: rivals.Rival) -> str:
            here, there = values(self._middle), values(other.middle)
            k = int(np.argmax(np.abs(here - there) ** 2 / (np.abs(here) + np.abs(there) + self.layout.unit)))
            return (
                f"a mode with about {other.share:.1%} of the posterior, in which other rows are the unusual ones and "
                f"{self.parameters.names[k]} is near {there[k]:.3g}, not {here[k]:.3g}"
            )

        return [(described(other), partial(holds, other.middle), other.share) for other in self._modes[1:]]

    @cached_property
    def whitening(self) -> Whitening | Shift:
        with np.errstate(all="ignore"):
            return Shift(mode.first_terms(self.layout)) if self.has_rival_centres else Whitening(self._middle.point)

    @cached_property
    def stand_ins(self) -> StandIns:
        layout, point = self.layout, self._middle.point
        if self.has_rival_centres:
            point = replace(point, spreads=np.append(nodes.WIDE_SD, point.spreads[1:]))
        # Under separation some predictors range so far that no fixed weight could describe their rows.
        span = layout.open_cone.span
        with np.errstate(all="ignore"):
            shares = 1.0 * (np.abs(layout.predictor.dense @ span) <= 1e-9 * layout.unit).all(axis=1)
            if layout.by_level and not layout.family.is_log_concave and not self.has_rival_centres:
                # A level with two modes gets a stand-in that spans both.
                excess = rivals.excess_variances(point)
                shares /= layout.rows.by_row(np.where(excess > rivals.EXCESS_VARIANCE, 1 + excess, 1))
            return point.stand_ins(shares)

    def _probes(self) -> np.ndarray:
        """Coordinates that are strewn more widely than the posterior is."""
        middle, count, size = self._middle, len(self.parameters.sampled), self.layout.size
        u = np.random.default_rng(0).standard_normal((PROBES // 2, self.parameters.dimensions))
        u = np.vstack([u, -u])
        u[:, :count] = middle.coordinates + np.clip(2 * u[:, :count] @ middle.scales.T, -1.5, 1.5)
        if self.has_rival_centres:
            # Heavy tails can explain an outlying level with a far smaller spread than the normal needs.
            u[::2, 0] -= np.linspace(1, 8, PROBES // 2)
            terms = middle.point.terms + mode.normal_draws(middle.point.precision, PROBES, np.random.default_rng(0))
            u[:, count : count + size] = self.whitening.whitened(u, terms)
        return u

    @cached_property
    def route(self) -> routes.Sampled:
        """The fewest nodes, or the tables, if their error hardly varies over the probes."""
        layout, stand_ins = self.layout, self.stand_ins
        with np.errstate(all="ignore"):
            if self.is_summed:
                probes = self._unknowns(self.parameters.constrain(self._probes()))
                exact = self._of_rows(probes, routes.REFERENCE_DEPTH)
                # Under heavy tails the probes are further from the posterior, so they get a margin.
                tolerance = TOLERANCE / (8 if self.has_rival_centres else 1)
                sharpness = self._middle.point.integrals.integrand.sharpness
                for count in routes.NODE_COUNTS[: None if layout.by_level == 1 else 5]:
                    summed = routes.Summed(layout, stand_ins, self.shape, count, sharpness)
                    if np.std(summed.log_likelihood(probes.spreads, probes.terms) - exact) < tolerance:
                        break
                return summed
            if routes.suits_tables(layout):
                tabulated = routes.Tabulated(layout, stand_ins, Tables(self._middle.point, stand_ins))
                if self._are_close(tabulated.tables):
                    return tabulated
        return routes.Sampled(layout, stand_ins)

    def _are_close(self, tables: Tables) -> bool:
        """Weights cannot restore a tail that the tables cut short, as they would that of a category with few events."""
        count, axes = len(self.parameters.sampled), np.eye(self.layout.size, self.parameters.whitened)
        free = TAIL_DISTANCE * np.vstack([0 * axes[:1], axes, -axes])
        in_tails = self._table_errors(
            tables, np.hstack([np.broadcast_to(self._middle.coordinates, (len(free), count)), free])
        )
        in_bulk = self._table_errors(tables, self._probes())
        return bool(np.std(in_bulk) < LARGEST_WEIGHT_SD and np.abs(in_tails - in_tails[0]).max() < LARGEST_TAIL_ERROR)

    # The density

    def _located(self, spreads: np.ndarray, terms: np.ndarray) -> Located:
        return Located.at(self.layout.level_roots(spreads), *self.stand_ins.at(self.layout, spreads, terms))

    def _unknowns(self, values: Points) -> _Unknowns:
        layout, spreads = self.layout, self.layout.spreads(values)
        terms, log_density = self.whitening.terms(spreads, values["free"][:, : layout.size])
        log_density += layout.log_prior(spreads, terms)
        if not self._samples_levels:
            return _Unknowns(spreads, terms, None, log_density)
        z = values["free"][:, layout.size :].reshape(len(terms), layout.by_level, -1)
        effects = np.empty(z.mT.shape)
        for some in arrays.chunks(len(z), z[0].size):
            u, of_levels = self._located(spreads[some], terms[some]).effects(z[some].swapaxes(0, 1))
            effects[some] = np.stack(small.apply(layout.level_roots(spreads[some]), u), axis=-1)
            log_density[some] += of_levels.sum(axis=1) - z[0].size * np.log(2 * np.pi) / 2
        return _Unknowns(spreads, terms, effects, log_density)

    def _of_rows(self, at: _Unknowns, depth: float = quadrature.USUAL_DEPTH) -> np.ndarray:
        """Their log likelihood without ``Constants``, given the largest factor's effects or integrated over them."""
        if at.level_effects is not None:
            return self._given_effects(at.spreads, at.terms, np.moveaxis(at.level_effects, -1, 0)[:, None])

        def evaluate(some: slice) -> np.ndarray:
            integrand = self.layout.integrand(at.spreads[some], at.terms[some])
            return quadrature.integrate(integrand, self.shape, depth).log_likelihood.sum(axis=1)

        return arrays.in_chunks(evaluate, len(at.terms), len(self.layout.rows))

    def _given_effects(self, spreads: np.ndarray, terms: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """A few levels at many points, so that their rows are read from memory once."""
        rows = self.layout.rows
        firsts = np.flatnonzero(np.diff(rows.starts // CACHED_ROWS, prepend=-1))

        def of_levels(levels: np.ndarray) -> np.ndarray:
            part, total, own = self.layout.of_levels(levels), np.empty(len(terms)), slice(levels[0], levels[-1] + 1)
            for some in arrays.chunks(len(terms), len(part.rows)):
                integrand = part.integrand(spreads[some], terms[some])
                eta = part.rows.with_effects(integrand.eta, effects[:, :, some, own])
                total[some] = integrand.log_densities(eta)[0].sum(axis=1)
            return total

        return sum(arrays.threaded(of_levels, np.split(np.arange(rows.levels), firsts[1:])), np.zeros(len(terms)))

    def log_likelihood(self, values: Points) -> np.ndarray:
        at = self._unknowns(values)
        return (
            self._of_rows(at) + self.layout.merged.constants(self.layout.own(at.spreads)).sum(axis=1) + at.log_density
        )

    @np.errstate(all="ignore")
    def _table_errors(self, tables: Tables, u: np.ndarray) -> np.ndarray:
        at = self._unknowns(self.parameters.constrain(u))
        own, effects, levels = self.layout.own(at.spreads), at.level_effects, self.layout.rows.levels
        assert effects is not None

        def rest(some: slice) -> np.ndarray:
            constants = self.layout.merged.constants(own[some]).sum(axis=1)
            return constants - tables(at.terms[some], own[some], effects[some, :, 0])

        return self._of_rows(at) + arrays.in_chunks(rest, len(u), 2 * levels)

    def log_weights(self, u: np.ndarray) -> np.ndarray | None:
        return self._table_errors(self.route.tables, u) if isinstance(self.route, routes.Tabulated) else None

    def errors(self, u: np.ndarray) -> dict[str, float]:
        """The sd over the draws of the error in the sampler's log density. A constant does no harm."""
        if not isinstance(self.route, routes.Summed):
            return {"quadrature": 0.0}
        at = self._unknowns(self.parameters.constrain(u[:: max(1, len(u) // ERROR_POINTS)]))
        error = self.route.log_likelihood(at.spreads, at.terms) - self._of_rows(at, routes.REFERENCE_DEPTH)
        return {"quadrature": float(np.std(error))}

    # The graph

    def graph_structure(self) -> Hashable:
        by_level = self.layout.by_level if self.is_summed else None
        return type(self.route).__name__, by_level, self.layout.family.variant, self.shape

    def graph_inputs(self) -> dict[str, np.ndarray]:
        inputs = graph_inputs.of_spreads(self.layout, self.parameters, self._middle.point.spreads)
        inputs |= graph_inputs.of_priors(self.layout) | self.whitening.graph_inputs() | self.route.graph_inputs()
        return {name: np.ascontiguousarray(values, float) for name, values in inputs.items()}

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.engines.general.graph import DensityGraph

        return self.route.graph(DensityGraph(self.layout, values, inputs))

    # Points

    def _with_terms(self, values: Points, terms: np.ndarray) -> Points:
        layout, (further, coefficients) = self.layout, self.layout.reported(terms)
        named = dict(zip((*layout.further.names, *layout.priors), (*further.T, *coefficients.T), strict=True))
        return named | values | self.population.reported(values) | layout.own_reported(values, further) | {TERMS: terms}

    def derive(self, values: Points) -> Points:
        at = self._unknowns(values)
        return self._with_terms(values, at.terms) | (
            {} if at.level_effects is None else {LEVEL_EFFECTS: at.level_effects}
        )

    def parameter(self, name: str, points: Points) -> np.ndarray:
        # A column may be named "free", which points keep for the coordinates.
        if name == "free":
            return self.layout.coefficients(points[TERMS])[:, self.layout.regression.coefficients.index(name)]
        return points[name]

    def _fixed_at(self, values: Points, terms: np.ndarray) -> Points:
        """The same values with each row of the terms."""
        terms = np.atleast_2d(terms)
        values = take(values | {"free": np.empty((1, 0))}, np.zeros(len(terms), int))
        return self._with_terms(values, terms) | ({AT_MODE: np.ones(len(terms))} if self.layout.joint else {})

    def _at_mode(self, points: Points, terms: np.ndarray) -> mode.Local:
        """The joint effects at their mode, given the first point's spreads and these coefficients."""
        spreads = mode.regular(self.layout, self.layout.spreads(points)[0])
        with np.errstate(all="ignore"):
            start = mode.Local(self.layout, spreads, terms, quadrature.USUAL_DEPTH, False)
            return mode.climb(start, 1e-8, self.layout.joint_effects)

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        layout, terms = self.layout, np.zeros(self.layout.size)
        further = np.array([hyperparameters[name] for name in layout.further.names], float)
        coefficients = np.array([hyperparameters.get(name, 0) for name in layout.priors], float)
        terms[layout.joint_effects :] = layout.from_reported(further, coefficients)
        values = self.population.from_reported(hyperparameters) | {"free": np.empty((1, 0))}
        own = layout.family.from_reported(hyperparameters)
        if layout.family.scale:
            own[layout.family.scale] /= layout.further.to_zero(further[None])[0]
        values |= {name: np.array([x], float) for name, x in zip(layout.own_names, own.values(), strict=True)}
        return self._fixed_at(values, self._at_mode(values, terms).terms)

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        layout = self.layout
        if unbounded := separation.separated(layout.regression, layout.family):
            raise DataError(
                f"The likelihood has no maximum: it keeps rising as the coefficients {listing(unbounded)} grow, since "
                f"they separate {layout.family.split}. Use fit(), whose priors keep them finite."
            )
        with np.errstate(all="ignore"):
            start = replace(self._middle.point, population=self.shape)
            spreads, terms = estimate.maximum_likelihood(start, with_errors)
        values = self.population.from_roots({place.factor.name: place.roots(spreads[None]) for place in layout.places})
        own = np.maximum(np.abs(layout.own(spreads)), mode.LEAST_SPREAD * layout.own_units)
        return self._fixed_at(values | dict(zip(layout.own_names, own[:, None], strict=True)), terms)

    def draw_integrated(self, points: Points, rng: np.random.Generator) -> Points:
        """Copies of a fixed point get draws of the joint effects, from the normal approximation at their mode."""
        if AT_MODE not in points:
            return points
        here, count = self._at_mode(points, points[TERMS][0]), self.layout.joint_effects
        terms = points[TERMS].copy()
        terms[:, :count] += mode.normal_draws(here.precision[:count, :count], len(terms), rng)
        spreads = self.layout.spreads(points)[0]
        for place in self.layout.joint:
            place.of(terms)[..., ~place.roots(spreads).any(axis=1)] = 0
        return {name: values for name, values in points.items() if name != AT_MODE} | {TERMS: terms}

    def draw_levels(
        self, levels: np.ndarray, spreads: np.ndarray, terms: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The largest factor's effects from their conditional distribution, with shape (points, levels, effects)."""
        asked = self.layout.of_levels(levels)
        stand_ins = self.stand_ins.of_levels(levels)
        pieces = arrays.chunks(len(terms), len(asked.rows) + len(levels))
        seeds = rng.integers(2**63, size=len(pieces))

        def draw(index: int) -> np.ndarray:
            some, own_rng = pieces[index], np.random.default_rng(seeds[index])
            integrand = asked.integrand(spreads[some], terms[some])
            located = Located.at(integrand.root, *stand_ins.at(asked, spreads[some], terms[some]))
            integrand = replace(integrand, start=np.array(small.solve_transposed(*located)))
            u = quadrature.integrate(integrand, self.shape, DRAWING_DEPTH, own_rng).draw(own_rng)
            return np.stack(small.apply(integrand.root, u), axis=-1)

        return np.concatenate(list(arrays.threaded(draw, range(len(pieces)))))

    # What a saved fit holds

    def _saved_effects(self, place: Place, named: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """In their basis, from one array for the factor or from one for each of its effects."""
        factor = place.factor
        apart = [named.get(variable_name(factor.effect_name(column))) for column in range(place.effects)]
        effects = named.get(f"effects|{factor.name}")
        if effects is None and all(own is not None and own.shape[1:] == (place.levels,) for own in apart):
            effects = np.moveaxis(np.array(apart), 0, -1)
        if effects is None:
            return None
        effects = effects @ np.linalg.inv(self.population.basis[factor.name]).T
        return place.dependence.unknowns(effects[..., 0]) if place.dependence else effects

    def named_free(self, u: np.ndarray) -> dict[str, np.ndarray]:
        """The "coefficients", any "further" ones or thresholds, and for each sampled factor its "effects|name"."""
        at, basis = self._unknowns(self.parameters.constrain(u)), self.population.basis
        effects = {place.factor.name: place.level_effects(at.terms) for place in self.layout.joint}
        effects |= {} if at.level_effects is None else {self.layout.largest.factor.name: at.level_effects}
        named = {f"effects|{name}": values @ basis[name].T for name, values in effects.items()}
        further, coefficients = self.layout.reported(at.terms)
        return {"coefficients": coefficients, **named} | ({"further": further} if further.size else {})

    def free_from_named(self, u: np.ndarray, named: Mapping[str, np.ndarray]) -> np.ndarray:
        layout, spreads = self.layout, self.layout.spreads(self.parameters.constrain(u))
        parts: list[Any] = [self._saved_effects(place, named) for place in layout.joint]
        parts.append(layout.from_reported(named.get("further", np.empty((len(u), 0))), named["coefficients"]))
        terms = np.hstack([part.reshape(len(u), -1) for part in parts])
        free = self.whitening.whitened(spreads, terms)
        if not self._samples_levels:
            return free
        if (effects := self._saved_effects(layout.largest, named)) is None:
            effects = self.draw_levels(np.arange(layout.largest.levels), spreads, terms, np.random.default_rng(0))
        standard = small.solve_lower(layout.level_roots(spreads), np.moveaxis(effects, -1, 0))
        return np.hstack([free, *self._located(spreads, terms).coordinates(standard)])
