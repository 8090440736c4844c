"""The posterior of mu, tau, share and the coefficients, with every group's effect integrated out on its own."""

import copy
from collections.abc import Hashable, Mapping
from functools import cached_property
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from hiermodels.data.design import Design
from hiermodels.engines.base import Integrator
from hiermodels.engines.tabulated import terms
from hiermodels.engines.tabulated.estimates import GroupLikelihood, distinct
from hiermodels.engines.tabulated.priors import ranges
from hiermodels.errors import listing
from hiermodels.maths import arrays, newton, tabulated
from hiermodels.parameters import Parameters, Points, take
from hiermodels.populations.shapes import Shape
from hiermodels.priors import Prior

COMPRESS_FROM = 1000
# Nodes a panel, for the estimate and its standard error. The first that is accurate enough is used.
PANEL_NODES = ((4, 3), (6, 4), (8, 6), (11, 8))
COMPRESSION_ERROR = 2e-3
MANY_TABLES = 100
FINER_NODES = 3 * tabulated.NODES


class _Sum(NamedTuple):
    """Groups, or stand-ins for many groups, whose weighted log marginal likelihoods add up to the whole."""

    likelihood: GroupLikelihood
    design_matrix: np.ndarray
    weights: np.ndarray


class TabulatedIntegrator(Integrator):
    """The free coordinates are mu and the standardised coefficients, less ``origin`` and over ``unit``.

    Points hold those under "means", with "tau", and with "slab share" and "null share", which add up to one.
    """

    def __init__(
        self,
        likelihood: GroupLikelihood,
        design: Design,
        design_matrix: np.ndarray,
        shape: Shape,
        pooling: str,
        priors: Mapping[str, Prior],
    ) -> None:
        self.likelihood, self.design_matrix, self.shape, self.pooling = likelihood, design_matrix, shape, pooling
        self.priors = priors
        self.coefficients = [] if pooling == "none" else ["mu", *design.terms]
        self.scales = np.append(1.0, design.scale)[: len(self.coefficients)]
        self.origin, self.spread = self._rough_fit()
        # A prior far from the data can pull mu all the way to it, and the coordinate must still be of modest size.
        middle = float(np.median(likelihood.estimate))
        self.unit = max(self.spread, abs(getattr(priors["mu"], "mu", middle) - middle) / 20)
        # Share comes first, since it decides how tightly the data hold mu and tau.
        sampled = [*([] if shape.spike is None else ["share"]), "tau"] if pooling == "partial" else []
        self.parameters = Parameters(
            names=[] if pooling == "none" else list(priors),
            priors=priors,
            sampled={name: priors[name] for name in sampled},
            ranges=ranges(design, shape),
            guess={"tau": self.spread, "share": 0.3},
            free=len(self.coefficients),
            centres=self.coefficients[:1],
            coefficients=self.coefficients[1:],
            spreads=sampled[-1:],
            unitless=sampled[:-1],
        )

    def _rough_fit(self) -> tuple[np.ndarray, float]:
        """Coefficients to start from, and a spread of the estimates that one outlier cannot move."""
        estimate, se = self.likelihood.estimate, self.likelihood.se
        middle = np.median(estimate)
        spread = np.hypot(1.5 * np.median(np.abs(estimate - middle)), np.median(se) / 2)
        return middle * np.eye(1, len(self.coefficients))[0], float(spread)

    def without(self, level: int) -> Self:
        kept, rest = np.delete(np.arange(len(self.likelihood)), level), copy.copy(self)
        for cached in ("_whole", "_sum"):
            vars(rest).pop(cached, None)
        rest.likelihood, rest.design_matrix = self.likelihood[kept], self.design_matrix[kept]
        return rest

    @property
    def has_grid(self) -> bool:
        return len(self.coefficients) <= 1

    @property
    def has_rival_centres(self) -> bool:
        """Under a spike, mu has a sharp peak at the null between wide shoulders, which cuts would only roughen."""
        return self.has_grid and self.shape.spike is None

    @property
    def table_tolerance(self) -> float:
        """Each count's conditional is itself a quadrature, so a grid's tables stop refining sooner.

        The error that is left, as a share of an interval's width, is about a quarter of this.
        """
        if self.likelihood.curves is None:
            return 0.0
        return 3e-4 if len(self.shape.ladder) == 1 and len(self._whole.weights) <= MANY_TABLES else 1e-3

    # The density

    @cached_property
    def _whole(self) -> _Sum:
        first, codes = distinct(self.likelihood, self.design_matrix)
        return _Sum(self.likelihood[first], self.design_matrix[first], np.bincount(codes).astype(float))

    @cached_property
    def _sum(self) -> _Sum:
        """The shortest sum whose error, measured around the posterior's mode, is too small to matter."""
        whole, probes = self._whole, None
        if len(whole.weights) < COMPRESS_FROM or len(self.coefficients) != 1:
            return whole
        for nodes in PANEL_NODES:
            found = self.likelihood.compressed(self.origin[0] if self.shape.spike is None else self.shape.spike, nodes)
            if found is None or len(found[1]) > 0.7 * len(whole.weights):
                break
            short = _Sum(found[0], np.ones((len(found[1]), 1)), found[1])
            probes = self._probes(short)
            if np.ptp(self._add_up(short, probes) - self._add_up(whole, probes)) < COMPRESSION_ERROR:
                return short
        return whole

    def _probes(self, short: _Sum) -> Points:
        """The mode, and two sds to either side of it along each axis."""
        trial = copy.copy(self)
        trial._sum = short
        with np.errstate(all="ignore"):
            mode, basis = newton.maximise(trial.log_posterior, self.parameters.start(), 0.3)
        return self.derive(self.parameters.constrain(np.vstack([mode, mode + 2 * basis.T, mode - 2 * basis.T])))

    def _add_up(self, over: _Sum, points: Points) -> np.ndarray:
        groups = np.arange(len(over.weights))

        def part(rows: slice) -> np.ndarray:
            own = take(points, rows)
            centres = own["means"] @ over.design_matrix.T
            return terms.log_marginal(over.likelihood, self.shape, own, groups, centres) @ over.weights

        with np.errstate(all="ignore"):
            return np.concatenate([part(rows) for rows in arrays.chunks(len(points["tau"]), 2 * len(groups))])

    @property
    def cost(self) -> int:
        return 2 * len(self._sum.weights)

    def log_likelihood(self, values: Points) -> np.ndarray:
        points = self.derive(values)
        total = self._add_up(self._sum, points)
        for name, scale in zip(self.coefficients, self.scales, strict=True):
            value = self.parameter(name, points)
            total += self.priors[name].log_density(value, value) + np.log(self.unit / scale)
        return total

    def errors(self, u: np.ndarray) -> dict[str, float]:
        """How much the error of the log density varies between draws. A constant error changes nothing."""
        points, found = self.derive(self.parameters.constrain(u[:: max(1, len(u) // 10)])), {}
        if self._sum is not self._whole:
            found["compression"] = float(np.ptp(self._add_up(self._sum, points) - self._add_up(self._whole, points)))
        likelihood, matrix, weights = self._whole
        if likelihood.curves is not None and self.pooling == "partial":
            arguments = likelihood.curves, np.arange(len(weights)), points["means"] @ matrix.T, points["tau"][:, None]
            change = (
                tabulated.multiply(*arguments).log_integral - tabulated.multiply(*arguments, FINER_NODES).log_integral
            )
            found["quadrature"] = float(np.ptp(change @ weights))
        return found

    # The graph

    def graph_structure(self) -> Hashable:
        return "tabulated", *self.parameters.sampled

    def graph_inputs(self) -> dict[str, np.ndarray]:
        likelihood, matrix, weights = self._sum
        groups, curves = np.arange(len(weights)), likelihood.curves
        at_null = np.full(len(groups), -inf)
        if self.shape.spike is not None:
            at_null = likelihood.log_likelihood(groups, np.full(len(groups), self.shape.spike))
        width = likelihood.se if curves is None else curves.unit
        start = matrix @ self.origin - likelihood.estimate
        priors = []
        for name, scale, origin in zip(self.coefficients, self.scales, self.origin, strict=True):
            constants = {"mu": 0, "sigma": inf, "nu": inf} | vars(self.priors[name])
            centre, sd = (constants["mu"] * scale - origin) / self.unit, constants["sigma"] * scale / self.unit
            priors.append([centre, 1 / sd, 1 / constants["nu"]])
        return {
            "groups": np.column_stack([start, width, weights, likelihood.ceiling, at_null]),
            "columns": matrix * self.unit,
            "normals": self.shape.ladder,
            "pieces": np.zeros((0, 0, 6)) if curves is None else curves.pieces.transpose(1, 2, 0),
            "anchors": tabulated.ANCHORS,
            "piece_at_step": tabulated.PIECE_AT_STEP.astype(float),
            "coefficient_priors": np.array(priors, float),
        }

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.engines.tabulated import kernel

        return kernel.likelihood(values, inputs)

    # Points

    def derive(self, values: Points) -> Points:
        zero = np.zeros(len(values["free"]))
        points = {"tau": zero, "slab share": zero + 1, "null share": zero} | values
        if self.pooling == "none":
            prior, means = vars(self.priors["mu"]), np.eye(1, self.design_matrix.shape[1]).repeat(len(zero), axis=0)
            return points | {"tau": zero + prior["sigma"], "means": prior["mu"] * means}
        if "1-share" in values:
            rest = 1 - self.parameters.supports["share"][1] + values["1-share"]
            points |= {"slab share": values["share"], "null share": rest}
        elif "share" in values:
            points |= {"slab share": values["share"], "null share": 1 - values["share"]}
        means = self.origin + self.unit * values["free"]
        return points | {"means": means, "mu": means[:, 0]}

    def parameter(self, name: str, points: Points) -> np.ndarray:
        if name not in self.coefficients:
            return points[name]
        index = self.coefficients.index(name)
        return points["means"][:, index] / self.scales[index]

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        names = list(self.parameters.names)
        if set(hyperparameters) != set(names):
            raise ValueError(f"Give values for {listing(names)}, not for {listing(list(hyperparameters))}.")
        self.parameters.check_values(hyperparameters)
        named = {name: np.array([value], float) for name, value in hyperparameters.items()}
        sampled = {name: named[name] for name in self.parameters.sampled}
        return self.derive(sampled | {"free": self.free_from_named(np.empty((1, 0)), named)})

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        if self.coefficients and not self.likelihood.bounded.any():
            raise ValueError(
                "The marginal likelihood may have no maximum: no group's data bound its effect. Use fit()."
            )
        count = len(self.parameters.sampled)

        def unpack(x: np.ndarray) -> Points:
            values = {"free": x[:, count:]} | ({"tau": np.abs(x[:, 0]) * self.spread} if count else {})
            return self.derive(values | ({"share": special.expit(x[:, 1].clip(-30, 30))} if count > 1 else {}))

        def objective(x: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self._add_up(self._sum, unpack(x)), nan=-inf)

        starts = np.zeros((3, self.parameters.dimensions))
        starts[:, :count] = np.array([[1, 0], [0.2, 0], [3, -2]])[:, :count]
        with np.errstate(all="ignore"):
            best = newton.best_maximum(objective, starts, range(min(count, 1)))
            return unpack(newton.around_maximum(objective, best, count) if with_errors else best[None])

    def named_free(self, u: np.ndarray) -> dict[str, np.ndarray]:
        points = self.derive(self.parameters.constrain(u))
        return {name: self.parameter(name, points) for name in self.coefficients}

    def free_from_named(self, u: np.ndarray, named: Mapping[str, np.ndarray]) -> np.ndarray:
        values = np.array([named[name] for name in self.coefficients]).reshape(-1, len(u)).T
        return (values * self.scales - self.origin) / self.unit

    # The coordinates in which a grid is stated

    @property
    def coordinates(self) -> tuple[str, ...]:
        return (
            *({"tau": "tau", "share": "logit(share)"}[name] for name in self.parameters.sampled),
            *self.coefficients,
        )

    def to_coordinates(self, values: Points) -> tuple[np.ndarray, np.ndarray]:
        points, sampled = self.derive(values), self.parameters.sampled
        stated, log_slope = [], np.zeros(len(points["tau"]))
        if "share" in sampled:
            stated.append(np.log(points["slab share"] / points["null share"]))
            log_slope += np.log(points["slab share"] * points["null share"])
        stated += [self.parameter(name, points) for name in [*self.parameters.spreads, *self.coefficients]]
        return np.column_stack(stated), log_slope + np.log(self.scales / self.unit).sum()

    def from_coordinates(self, coordinates: np.ndarray) -> Points:
        named = dict(zip([*self.parameters.sampled, *self.coefficients], coordinates.T, strict=True))
        values = {
            name: named[name] if name == "tau" else special.expit(named[name]) for name in self.parameters.sampled
        }
        return values | {"free": self.free_from_named(coordinates, named)}
