"""The posterior of the variance parameters of a multilevel model, with every effect and coefficient integrated out."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from math import log, pi
from typing import Any

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.engines.gaussian import estimate, kernel_inputs
from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.products import CrossProducts
from hiermodels.engines.gaussian.solver import BlockCholesky, Solver, Spreads
from hiermodels.errors import listing
from hiermodels.maths import arrays
from hiermodels.maths.distributions import Normal
from hiermodels.parameters import Parameters, Points, take
from hiermodels.populations.correlated import CorrelatedNormal

# What a point may hold beyond the variance parameters: the conditional moments of the user's coefficients while they
# are integrated out; values of the standard ones once they are not; and a draw of all the shared unknowns.
MEANS, VARIANCES, COEFFICIENTS, SHARED = "coefficient means", "coefficient variances", "standard values", "shared draw"


class GaussianIntegrator(Integrator):
    """``population`` holds the factors' spreads and correlations, and ``products`` the standardised data."""

    def __init__(self, structure: BlockStructure, population: CorrelatedNormal, parameters: Parameters) -> None:
        self.structure, self.population, self.parameters = structure, population, parameters
        self.products: CrossProducts = structure.products
        self.solver = Solver(structure)
        self._positions = {name: i for i, name in enumerate(parameters.coefficients)}

    @property
    def cost(self) -> int:
        return self.solver.cost

    def spreads(self, values: Points) -> Spreads:
        unit, roots = self.products.unit, self.population.roots(values)
        weight = (unit / values["sigma"]) ** 2 if "sigma" in self.parameters.sampled else np.ones(len(values["free"]))
        stacked = {name: np.ascontiguousarray(root.transpose(1, 2, 0)[:, :, None]) for name, root in roots.items()}
        return Spreads({name: root / unit for name, root in stacked.items()}, weight)

    def solver_at(self, points: Points) -> Solver:
        return self.solver

    def solve(self, points: Points) -> BlockCholesky:
        return BlockCholesky(self.solver_at(points), self.spreads(points), None, points.get(COEFFICIENTS))

    def chunks(self, points: Points) -> list[slice]:
        """Runs of points that are few enough to solve at once."""
        return arrays.chunks(len(points["free"]), self.solver_at(points).cost)

    def _solutions(self, points: Points) -> Iterator[BlockCholesky]:
        return arrays.threaded(lambda rows: self.solve(take(points, rows)), self.chunks(points))

    @cached_property
    def _constant(self) -> float:
        """From the rows' normal densities, the change of units, and the integral over the coefficients."""
        products = self.products
        rows = np.log(products.row_scale / (products.unit * np.sqrt(2 * pi))).sum()
        volume = np.log(np.abs(products.unit * np.diag(products.basis))).sum()
        flat = len(products.basis) - len(products.prior)
        return float(rows + volume + flat * log(2 * pi) / 2 - products.prior_log_sds)

    def _log_likelihood(self, solution: BlockCholesky) -> np.ndarray:
        deviance = solution.log_determinant + solution.coefficient_log_determinant + solution.squares
        return self._constant + (len(self.products.columns) * np.log(solution.spreads.weight) - deviance) / 2

    def log_likelihood(self, values: Points) -> np.ndarray:
        return self._log_likelihood(self.solve(values))

    # The graph

    def graph_structure(self) -> Hashable:
        sizes = tuple(len(block) for blocks in self.population.structure() for block in blocks)
        return "multilevel normal", sizes, "sigma" in self.parameters.sampled, bool(self.structure.sampled)

    def graph_inputs(self) -> dict[str, np.ndarray]:
        return kernel_inputs.integrated(self.structure, self.population)

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.engines.gaussian import kernel

        variances = kernel.variance_vector(kernel_inputs.cholesky_entries(self.population, values), values)
        return kernel.likelihood(variances, inputs)

    # Points

    def derive(self, values: Points) -> Points:
        return values | self.population.reported(values)

    def points(self, values: Points) -> Points:
        products, means, variances = self.products, [], []
        for solution in self._solutions(values):
            mean, root = solution.coefficient_moments()
            means.append(products.user_coefficients(mean))
            variances.append(((products.unit * products.basis @ root) ** 2).sum(axis=2))
        return self.derive(values) | {MEANS: np.concatenate(means), VARIANCES: np.concatenate(variances)}

    def draw_integrated(self, points: Points, rng: np.random.Generator) -> Points:
        if SHARED in points:
            return points
        shared = np.empty((len(points["free"]), self.products.width))
        for rows, solution in zip(self.chunks(points), self._solutions(points), strict=True):
            shared[rows] = solution.shared(rng).T
        return self._with_coefficients(points, shared[:, self.products.coefficients]) | {SHARED: shared}

    def _with_coefficients(self, points: Points, standard: np.ndarray) -> Points:
        kept = {name: values for name, values in points.items() if name != VARIANCES}
        return kept | {COEFFICIENTS: standard, MEANS: self.products.user_coefficients(standard)}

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
        for solution in self._solutions(points):
            mean, root = solution.coefficient_moments()
            axes = np.linalg.qr((named @ root).transpose(0, 2, 1))[0]
            standard.append((mean[:, :, None] + root @ axes @ z[mesh]).transpose(0, 2, 1).reshape(-1, mean.shape[1]))
        repeated = take(points, np.arange(len(points["free"])).repeat(mesh.shape[1]))
        return self._with_coefficients(repeated, np.concatenate(standard)), (weights / weights.sum())[mesh].prod(axis=0)

    def from_reported(self, reported: Mapping[str, Any]) -> Points:
        """Values of the variance parameters from the reported ones, which may come from a fit to other data."""
        values = self.population.from_reported(reported)
        if "sigma" in self.parameters.sampled:
            values["sigma"] = np.atleast_1d(np.asarray(reported["sigma"], float))
        return values | {"free": np.empty((len(next(iter(values.values()))), 0))}

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        names = list(self.parameters.names)
        variances = [name for name in names if name not in self._positions]
        if set(hyperparameters) not in (set(names), set(variances)):
            raise ValueError(
                f"Give values for {listing(names)}, or for {listing(variances)} to average over the rest, "
                f"not for {listing(list(hyperparameters))}."
            )
        self.parameters.check_values(hyperparameters)
        given = {name: np.array([hyperparameters[name]], float) for name in variances}
        points = self.points(self.from_reported(hyperparameters)) | given
        if len(hyperparameters) == len(variances):
            return points
        coefficients = np.array([[hyperparameters[name] for name in self._positions]], float)
        return self._with_coefficients(points, self.products.standard_coefficients(coefficients)) | {
            MEANS: coefficients
        }

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        values, coefficients = estimate.maximum_likelihood(self.integrating_solver, self.population)
        if with_errors:
            return self.points(values)
        return self._with_coefficients(self.derive(values), self.products.standard_coefficients(coefficients))

    @property
    def integrating_solver(self) -> Solver:
        """A solver that integrates every factor out."""
        return self.solver
