"""The posterior of the variance parameters of a normal model, with every effect and coefficient integrated out."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import log, pi
from typing import Any

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.engines.gaussian import estimate, kernel_inputs
from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.posterior import SharedPosterior
from hiermodels.engines.gaussian.products import CrossProducts, Spreads
from hiermodels.engines.gaussian.solver import BlockCholesky, Solver
from hiermodels.errors import listing
from hiermodels.graphs import monomials
from hiermodels.graphs.monomials import Monomial
from hiermodels.maths import arrays
from hiermodels.maths.distributions import Normal
from hiermodels.parameters import Parameters, Points, take
from hiermodels.populations.correlated import CorrelatedNormal

# What a point may hold beyond the variance parameters: the conditional moments of the user's coefficients while they
# are integrated out; values of the standard ones once they are not; and a draw of all the shared unknowns.
MEANS, VARIANCES, COEFFICIENTS, SHARED = "coefficient means", "coefficient variances", "standard values", "shared draw"
# A square root of the standard coefficients' covariance. It is kept if it is small, so that a question about the
# coefficients alone needs no solve.
SCALE, MOST_KEPT_VALUES = "coefficient scale", 4_000_000


class GaussianIntegrator(Integrator):
    """``population`` holds the factors' spreads and correlations, and ``products`` the standardised data.

    ``scales`` names a query's coefficients, which are the reported ones times these. By default they are the same.
    """

    def __init__(
        self,
        structure: BlockStructure,
        population: CorrelatedNormal,
        parameters: Parameters,
        scales: Mapping[str, float] | None = None,
    ) -> None:
        self.structure, self.population, self.parameters = structure, population, parameters
        self.products: CrossProducts = structure.products
        self.solver = Solver(structure)
        scales = scales or dict.fromkeys(parameters.coefficients, 1.0)
        self._positions, self._scales = {name: i for i, name in enumerate(scales)}, np.array([*scales.values()])

    @property
    def cost(self) -> int:
        return self.solver.cost

    def spreads(self, values: Points) -> Spreads:
        unit, choleskys = self.products.unit, self.population.roots(values)
        weight = (unit / values["sigma"]) ** 2 if self.products.has_sigma else np.ones(len(values["free"]))
        stacked = {name: np.ascontiguousarray(own.transpose(1, 2, 0)[:, :, None]) for name, own in choleskys.items()}
        return Spreads({name: own / unit for name, own in stacked.items()}, weight)

    def solver_at(self, points: Points) -> Solver:
        return self.solver

    def solve(self, points: Points) -> BlockCholesky:
        return BlockCholesky(self.solver_at(points), self.spreads(points), None, points.get(COEFFICIENTS))

    def posterior(self, points: Points) -> SharedPosterior:
        return self.solve(points).posterior()

    def chunks(self, points: Points) -> list[slice]:
        """Runs of points that are few enough to solve at once."""
        return arrays.chunks(len(points["free"]), self.solver_at(points).cost)

    def _in_chunks[Result](self, function: Callable[[Points], Result], points: Points) -> Iterator[Result]:
        return arrays.threaded(lambda rows: function(take(points, rows)), self.chunks(points))

    @cached_property
    def _constant(self) -> float:
        """From the rows' normal densities, the change of units, and the integral over the coefficients."""
        products = self.products
        volume = np.log(np.abs(products.unit * np.diag(products.basis))).sum()
        flat = len(products.basis) - len(products.prior)
        return float(products.log_constants.sum() + volume + flat * log(2 * pi) / 2 - products.prior_log_sds)

    def _log_likelihood(self, factored: BlockCholesky) -> np.ndarray:
        deviance = factored.log_determinant + factored.coefficient_log_determinant + factored.squares
        return self._constant + (self.products.row_count * np.log(factored.spreads.weight) - deviance) / 2

    def log_likelihood(self, values: Points) -> np.ndarray:
        return self._log_likelihood(self.solve(values))

    # The graph

    def graph_structure(self) -> Hashable:
        """The kernels read the arrangement of terms from their inputs."""
        return self.graph_likelihood.__qualname__

    def _kernel_values(self) -> list[Monomial | float]:
        """The entries of the Cholesky factors, then sigma, which is one if the variances are known."""
        values = monomials.variables(self.parameters)
        return [*self.population.entries(values).values(), values.get("sigma", 1.0)]

    def _kernel_inputs(self) -> dict[str, np.ndarray]:
        """Those of both kernels, so that a factor can be added with no compiling. One kernel's are empty."""
        if self.solver.node_sums:
            own = kernel_inputs.one_factor(self.structure, self.population, self.solver.node_sums)
        else:
            own = kernel_inputs.integrated(self.structure, self.population)
        return kernel_inputs.EMPTY | own

    def graph_inputs(self) -> dict[str, np.ndarray]:
        return self._kernel_inputs() | monomials.graph_inputs(self._kernel_values(), self.parameters)

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.engines.gaussian import one_factor_kernel

        return one_factor_kernel.either_likelihood(values, inputs)

    # Points

    def derive(self, values: Points) -> Points:
        return values | self.population.reported(values)

    def points(self, values: Points) -> Points:
        return self._with_moments(values, self._in_chunks(lambda some: self.solve(some).coefficient_moments(), values))

    def _keeps_scales(self, count: int) -> bool:
        return count * len(self._positions) ** 2 <= MOST_KEPT_VALUES

    def _with_moments(self, values: Points, moments: Iterable[tuple[np.ndarray, np.ndarray]]) -> Points:
        """From the standard coefficients' mean and a square root of their covariance, for each of the ``chunks``."""
        parts, keeps_scales = [], self._keeps_scales(len(values["free"]))
        for mean, scale in moments:
            reported = self.products.unit * self.products.basis / self._scales[:, None] @ scale
            own = {
                MEANS: self.products.user_coefficients(mean) / self._scales,
                VARIANCES: np.vecdot(reported, reported),
            }
            parts.append(own | ({SCALE: scale} if keeps_scales else {}))
        return self.derive(values) | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def points_and_draws(self, values: Points, rng: np.random.Generator) -> tuple[Points, Points]:
        """With one solve at each point."""
        shared = np.empty((len(values["free"]), self.products.width))

        def solve(some: Points) -> tuple[tuple[np.ndarray, np.ndarray], SharedPosterior]:
            solved = self.solve(some)
            return solved.coefficient_moments(), solved.posterior()

        def draw_as_solved() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for rows, (moments, posterior) in zip(self.chunks(values), self._in_chunks(solve, values), strict=True):
                shared[rows] = posterior.shared(rng).T
                yield moments

        points = self._with_moments(values, draw_as_solved())
        return points, self._with_coefficients(points, shared[:, self.products.coefficients]) | {SHARED: shared}

    def coefficient_moments(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The standard coefficients' mean, and a square root of their covariance."""
        if SCALE not in points:
            return self.solve(points).coefficient_moments()
        return self.products.standard_coefficients(points[MEANS] * self._scales), points[SCALE]

    def draw_integrated(self, points: Points, rng: np.random.Generator) -> Points:
        if SHARED in points:
            return points
        shared = np.empty((len(points["free"]), self.products.width))
        for rows, posterior in zip(self.chunks(points), self._in_chunks(self.posterior, points), strict=True):
            shared[rows] = posterior.shared(rng).T
        return self._with_coefficients(points, shared[:, self.products.coefficients]) | {SHARED: shared}

    def _with_coefficients(self, points: Points, standard: np.ndarray) -> Points:
        kept = {name: values for name, values in points.items() if name not in (VARIANCES, SCALE)}
        return kept | {COEFFICIENTS: standard, MEANS: self.products.user_coefficients(standard) / self._scales}

    def parameter(self, name: str, points: Points) -> np.ndarray:
        if name not in self._positions:
            return points[name]
        return (points if MEANS in points else self.points(points))[MEANS][:, self._positions[name]]

    def still_integrated(self, name: str, points: Points) -> bool:
        return name in self._positions and COEFFICIENTS not in points

    def integrated_parameter(self, name: str, points: Points) -> Normal:
        points, own = points if VARIANCES in points else self.points(points), [self._positions[name]]
        return Normal.from_moments(points[MEANS][:, own], points[VARIANCES][:, own])

    def spread_integrated(self, points: Points, names: Sequence[str], nodes: int) -> tuple[Points, np.ndarray]:
        """The coefficients that are not named move to their conditional means."""
        count = int(np.clip(nodes ** (1 / len(names)), 2, 2001))
        # Even steps cope with a function that jumps; with room for only a few nodes, Gauss–Hermite does better.
        steps = np.linspace(-7, 7, count)
        z, weights = special.roots_hermitenorm(count) if count < 30 else (steps, np.exp(-(steps**2) / 2))
        mesh = np.indices([count] * len(names)).reshape(len(names), -1)
        named, standard = self.products.basis[[self._positions[name] for name in names]], []
        for mean, scale in self._in_chunks(self.coefficient_moments, points):
            axes = np.linalg.qr((named @ scale).transpose(0, 2, 1))[0]
            standard.append((mean[:, :, None] + scale @ axes @ z[mesh]).transpose(0, 2, 1).reshape(-1, mean.shape[1]))
        repeated = take(points, np.arange(len(points["free"])).repeat(mesh.shape[1]))
        return self._with_coefficients(repeated, np.concatenate(standard)), (weights / weights.sum())[mesh].prod(axis=0)

    def from_reported(self, reported: Mapping[str, Any]) -> Points:
        """Values of the variance parameters from the reported ones, which may come from a fit to other data."""
        values = self.population.from_reported(reported)
        if self.products.has_sigma:
            values["sigma"] = np.atleast_1d(np.asarray(reported["sigma"], float))
        return values | {"free": np.empty((max(map(len, values.values()), default=1), 0))}

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        names = list(self.parameters.names)
        variances = [name for name in names if name not in self._positions]
        if set(hyperparameters) not in (set(names), set(variances)):
            raise ValueError(
                f"Give values for {listing(names)}, or for {listing(variances)} to average over the rest, "
                f"not for {listing(list(hyperparameters))}."
            )
        given = {name: np.array([hyperparameters[name]], float) for name in variances}
        points = self.points(self.from_reported(hyperparameters)) | given
        if len(hyperparameters) == len(variances):
            return points
        coefficients = np.array([[hyperparameters[name] for name in self._positions]], float)
        standard = self.products.standard_coefficients(coefficients * self._scales)
        return self._with_coefficients(points, standard) | {MEANS: coefficients}

    def _estimates(self) -> tuple[Points, np.ndarray]:
        return estimate.maximum_likelihood(self.integrating_solver, self.population)

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        values, coefficients = self._estimates()
        if with_errors:
            return self.points(values)
        return self._with_coefficients(self.derive(values), self.products.standard_coefficients(coefficients))

    @property
    def integrating_solver(self) -> Solver:
        """A solver that integrates every factor out."""
        return self.solver
