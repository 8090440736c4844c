"""The posterior of the population and the coefficients, with every group's effect integrated out on its own."""

import copy
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.engines.coefficient_priors import NORMAL_FREEDOM, CoefficientPriors
from hiermodels.engines.tabulated.marginals import NOISE, STANDARDISED, GroupMarginals
from hiermodels.engines.tabulated.within import WithinLevels
from hiermodels.errors import listing
from hiermodels.maths import arrays, newton, tabulated
from hiermodels.parameters import Parameters, Points, take

COMPRESS_FROM = 1000
# Nodes a panel, for the estimate and its standard error. The first that is accurate enough is used.
PANEL_NODES = ((4, 3), (6, 4), (8, 6), (11, 8))
COMPRESSION_ERROR = 2e-3
MANY_TABLES = 100
FINER_NODES = 3 * tabulated.NODES
# In the search for a maximum, as a share of its rough value.
LEAST_SIGMA = 1e-5


class Standardisation(NamedTuple):
    """The design matrix has the coefficients ``origin + unit * free``, which ``to_user`` takes to those reported."""

    origin: np.ndarray
    unit: float
    to_user: np.ndarray

    def free(self, reported: np.ndarray) -> np.ndarray:
        """The free coordinates of each row of reported coefficients."""
        return (np.linalg.solve(self.to_user, reported.T).T - self.origin) / self.unit


class GroupInputs(NamedTuple):
    """The columns of the kernel's table of groups. They travel as one input, since each input is slow to compile.

    Attributes:
        distance: Of the group's centre from its estimate, when the free coordinates are zero.
        unit: Of distances for this group, when sigma is one.
        weight: In the sum over groups.
        ceiling, at_spike: Its highest log likelihood, and that at the spike.
    """

    distance: np.ndarray
    unit: np.ndarray
    weight: np.ndarray
    ceiling: np.ndarray
    at_spike: np.ndarray


class _WeightedGroups(NamedTuple):
    """Groups, or stand-ins for many groups, whose weighted log marginal likelihoods add up to the whole."""

    groups: GroupMarginals
    weights: np.ndarray

    def log_likelihood(self, points: Points) -> np.ndarray:
        every, parts = np.arange(len(self.weights)), arrays.chunks(len(points["tau"]), 2 * len(self.weights))
        with np.errstate(all="ignore"):
            totals = [self.groups.log_marginal(take(points, rows), every) @ self.weights for rows in parts]
        return np.concatenate(totals)


class TabulatedIntegrator(Integrator):
    """The density and its graph. A subclass names the parameters, and says where to start.

    The sampled parameters are any of "share", one spread and "sigma". Points hold the spread as "tau", with "slab
    share" and "null share", which add up to one. If the groups are levels of rows, ``within`` has the rest of those.
    """

    def __init__(
        self,
        groups: GroupMarginals,
        parameters: Parameters,
        standardisation: Standardisation,
        within: WithinLevels | None = None,
    ) -> None:
        self.groups, self.parameters, self.standardisation, self.within = groups, parameters, standardisation, within
        self.shape, self.coefficients = groups.shape, [*parameters.centres, *parameters.coefficients]
        origin, unit, to_user = standardisation
        priors = [parameters.priors[name] for name in self.coefficients]
        self._coefficient_priors = CoefficientPriors(priors, unit * to_user, to_user @ origin)

    @property
    def bounded(self) -> np.ndarray:
        """Whether each group's data bound its effect on both sides."""
        return self.groups.likelihood.bounded

    @property
    def has_grid(self) -> bool:
        return len(self.coefficients) <= 1

    @property
    def table_tolerance(self) -> float:
        """Each count's conditional is itself a quadrature, so a grid's tables stop refining sooner.

        The error that is left, as a share of an interval's width, is about a quarter of this.
        """
        if self.groups.likelihood.curves is None:
            return 0.0
        return 3e-4 if len(self.shape.ladder) == 1 and len(self._whole.weights) <= MANY_TABLES else 1e-3

    # The density

    @cached_property
    def _whole(self) -> _WeightedGroups:
        first, codes = self.groups.distinct()
        return _WeightedGroups(self.groups[first], np.bincount(codes).astype(float))

    @cached_property
    def _shortest(self) -> _WeightedGroups:
        """The shortest sum whose error, measured around the posterior's mode, is too small to matter."""
        whole, matrix = self._whole, self.groups.design_matrix
        if len(whole.weights) < COMPRESS_FROM or not self.coefficients or not np.allclose(matrix, matrix[0], 1e-12, 0):
            return whole
        centre = matrix[0] @ self.standardisation.origin if self.shape.spike is None else self.shape.spike
        for nodes in PANEL_NODES:
            found = self.groups.likelihood.compressed(centre, nodes)
            if found is None or len(found[1]) > 0.7 * len(whole.weights):
                break
            stand_ins, weights = found
            short = _WeightedGroups(GroupMarginals(stand_ins, matrix[: len(weights)], self.shape), weights)
            probes = self._probes(short)
            if np.ptp(short.log_likelihood(probes) - whole.log_likelihood(probes)) < COMPRESSION_ERROR:
                return short
        return whole

    def _probes(self, short: _WeightedGroups) -> Points:
        """The mode, and two sds to either side of it along each axis."""
        trial = copy.copy(self)
        trial._shortest = short
        with np.errstate(all="ignore"):
            mode, basis = newton.maximise(trial.log_posterior, self.parameters.start(), 0.3)
        return self.derive(self.parameters.constrain(np.vstack([mode, mode + 2 * basis.T, mode - 2 * basis.T])))

    @property
    def cost(self) -> int:
        return 2 * len(self._shortest.weights)

    def _data_log_likelihood(self, points: Points) -> np.ndarray:
        total = self._shortest.log_likelihood(points)
        return total if self.within is None else total + self.within.log_likelihood(points)

    def log_likelihood(self, values: Points) -> np.ndarray:
        return self._data_log_likelihood(self.derive(values)) + self._coefficient_priors.log_density(values["free"])

    def errors(self, u: np.ndarray) -> dict[str, float]:
        """How much the error of the log density varies between draws. A constant error changes nothing."""
        points, found = self.derive(self.parameters.constrain(u[:: max(1, len(u) // 10)])), {}
        if self._shortest is not self._whole:
            change = self._shortest.log_likelihood(points) - self._whole.log_likelihood(points)
            found["compression"] = float(np.ptp(change))
        groups, weights = self._whole
        if groups.likelihood.curves is not None and self.parameters.spreads:
            every = np.arange(len(groups))
            usual, finer = (
                tabulated.multiply(groups.likelihood.curves, every, *groups.location(points, every), nodes).log_integral
                for nodes in (tabulated.NODES, FINER_NODES)
            )
            found["quadrature"] = float(np.ptp((usual - finer) @ weights))
        return found

    # The graph

    def graph_structure(self) -> Hashable:
        roles = ("tau" if name in self.parameters.spreads else name for name in self.parameters.sampled)
        return "tabulated", self.groups.likelihood.curves is not None, *roles, self.parameters.are_bounded

    def _within_inputs(self) -> dict[str, np.ndarray]:
        """The residuals take the form of normal priors on the free coordinates, for a sigma of one."""
        (origin, unit, _), within = self.standardisation, self.within
        if within is None:
            return {"within": np.zeros((0, 2)), "row_count": np.zeros(1)}
        columns, outcome = within.sigma_unit * within.triangle[:, :-1], within.sigma_unit * within.triangle[:, -1]
        table = np.column_stack([np.full(len(outcome), NORMAL_FREEDOM), columns @ origin - outcome, columns * unit])
        return {"within": table, "row_count": np.array([len(within.rows)], float)}

    def graph_inputs(self) -> dict[str, np.ndarray]:
        (groups, weights), (origin, unit, _) = self._shortest, self.standardisation
        likelihood, curves = groups.likelihood, groups.likelihood.curves
        se = likelihood.se if self.within is None else likelihood.se / self.within.sigma_unit
        own = GroupInputs(
            distance=groups.design_matrix @ origin - likelihood.estimate,
            unit=se if curves is None else curves.unit,
            weight=weights,
            ceiling=likelihood.ceiling,
            at_spike=groups.at_spike(np.arange(len(groups))),
        )
        return self._within_inputs() | {
            "groups": np.column_stack(own),
            "columns": groups.design_matrix * unit,
            "ladder": self.shape.ladder,
            "pieces": np.zeros((0, 0, 6)) if curves is None else curves.pieces.transpose(1, 2, 0),
            "anchors": tabulated.ANCHORS,
            "piece_at_step": tabulated.PIECE_AT_STEP.astype(float),
            "priors": self._coefficient_priors.table,
        }

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.engines.tabulated import kernel

        return kernel.likelihood(self._with_tau(values), inputs, self.groups.likelihood.curves is not None)

    # Points

    def _with_tau(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """A formula names its spread after its term."""
        spreads = self.parameters.spreads
        return dict(values) | ({"tau": values[spreads[0]]} if spreads else {})

    def derive(self, values: Points) -> Points:
        zero, (origin, unit, _) = np.zeros(len(values["free"])), self.standardisation
        points = {"tau": zero, "slab share": zero + 1, "null share": zero} | self._with_tau(values)
        if "1-share" in values:
            rest = 1 - self.parameters.supports["share"][1] + values["1-share"]
            points |= {"slab share": values["share"], "null share": rest}
        elif "share" in values:
            points |= {"slab share": values["share"], "null share": 1 - values["share"]}
        if self.within is not None and "sigma" in values:
            points[NOISE] = values["sigma"] / self.within.sigma_unit
        return points | {STANDARDISED: origin + unit * values["free"]}

    def parameter(self, name: str, points: Points) -> np.ndarray:
        if name not in self.coefficients:
            return points[name]
        return points[STANDARDISED] @ self.standardisation.to_user[self.coefficients.index(name)]

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        names = list(self.parameters.names)
        if set(hyperparameters) != set(names):
            raise ValueError(f"Give values for {listing(names)}, not for {listing(list(hyperparameters))}.")
        sampled = {name: np.array([hyperparameters[name]], float) for name in self.parameters.sampled}
        reported = np.array([[hyperparameters[name] for name in self.coefficients]], float)
        return self.derive(sampled | {"free": self.standardisation.free(reported)})

    # The search for a maximum runs over the spread and sigma, each over its guess; logit(share); and the free ones.

    @abstractmethod
    def _search_starts(self) -> np.ndarray: ...

    def _searched(self, x: np.ndarray) -> Points:
        sampled, guess = self.parameters.sampled, self.parameters.guess
        values = {name: np.abs(x[:, 0]) * guess[name] for name in self.parameters.spreads}
        if "sigma" in sampled:
            values["sigma"] = np.maximum(np.abs(x[:, 1]), LEAST_SIGMA) * guess["sigma"]
        if "share" in sampled:
            values["share"] = special.expit(x[:, len(sampled) - 1].clip(-30, 30))
        return self.derive(values | {"free": x[:, len(sampled) :]})

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        if self.coefficients and not self.bounded.any():
            raise ValueError(
                "The marginal likelihood may have no maximum: no group's data bound its effect. Use fit()."
            )

        def objective(x: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self._data_log_likelihood(self._searched(x)), nan=-inf)

        starts, held = self._search_starts(), len(self.parameters.sampled)
        with np.errstate(all="ignore"):
            best = newton.best_maximum(objective, starts, range(len(self.parameters.spreads)))
            return self._searched(newton.around_maximum(objective, best, held) if with_errors else best[None])
