"""Large crossed models, in which NUTS samples the effects of the factors that would fill in.

Everything else is integrated out given those effects (Lai, Sheldon and Domke, 2024). The sampler sees them whitened.
Each level is treated as if it had data of its own, with information H and score h, and is measured from the posterior
mean that those would give at the current variance parameters, in posterior sds. So a level is centred or not as its
data require. H and h are fixed beforehand, so that the means are exact at the most probable variance parameters.

Levels are not quite independent: all of them can rise while the intercept falls. The few directions in which the
posterior is much wider than this suggests are found by Lanczos iteration, and rescaled. None of this changes the
posterior, only how easily it is sampled.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, eigsh

from hiermodels.data.query import Query
from hiermodels.engines.gaussian import kernel_inputs
from hiermodels.engines.gaussian.blocks import BlockStructure, check_integrable
from hiermodels.engines.gaussian.integrator import COEFFICIENTS, GaussianIntegrator
from hiermodels.engines.gaussian.products import FactorEffects, Spreads
from hiermodels.engines.gaussian.solver import BlockCholesky, Solver
from hiermodels.engines.gaussian.stacks import (
    apply,
    identity_like,
    inverse_cholesky,
    posterior_scale,
    product,
    transposed,
)
from hiermodels.maths import arrays, newton
from hiermodels.parameters import Parameters, Points, take
from hiermodels.populations.correlated import CorrelatedNormal

MOST_ROUNDS = 8
# A direction is rescaled if its precision is below this, where one is expected.
WIDE = 0.5
MOST_DIRECTION_VALUES = 3_000_000
DIRECTION_COUNTS = (8, 32, 128, 384)


class LevelWhitening(NamedTuple):
    """H and h for each sampled factor, in units of 1/σ², and orthonormal rows along which to rescale by these gains."""

    information: list[np.ndarray]
    scores: list[np.ndarray]
    directions: np.ndarray
    gains: np.ndarray


def _stacked(term: FactorEffects, flat: np.ndarray) -> np.ndarray:
    return transposed(flat.reshape(term.levels, term.size, -1))


def _flat(stacks: list[np.ndarray]) -> np.ndarray:
    return np.vstack([transposed(stack).reshape(-1, stack.shape[-1]) for stack in stacks])


class PartlySampled(GaussianIntegrator):
    """Points from ``fixed`` and ``maximum_likelihood`` hold no effects, and are solved with all integrated out."""

    def __init__(self, structure: BlockStructure, population: CorrelatedNormal, parameters: Parameters) -> None:
        super().__init__(structure, population, parameters)
        self._cuts = np.cumsum([term.total for term in structure.sampled])[:-1]
        with np.errstate(all="ignore"):
            self._fit_whitening()

    @cached_property
    def integrating_solver(self) -> Solver:
        structure = BlockStructure(self.products, [])
        check_integrable(structure)
        return Solver(structure)

    def solver_at(self, points: Points) -> Solver:
        return self.solver if points["free"].shape[1] else self.integrating_solver

    def solve(self, points: Points) -> BlockCholesky:
        if not points["free"].shape[1]:
            return super().solve(points)
        spreads = self.spreads(points)
        effects = self._effects(self.whitening, spreads, points["free"])[0]
        return BlockCholesky(self.solver, spreads, effects, points.get(COEFFICIENTS))

    def log_likelihood(self, values: Points) -> np.ndarray:
        spreads = self.spreads(values)
        effects, log_prior = self._effects(self.whitening, spreads, values["free"])
        return self._log_likelihood(BlockCholesky(self.solver, spreads, effects)) + log_prior

    # From whitened coordinates to effects, and back

    def _split(self, flat: np.ndarray) -> list[np.ndarray]:
        return [_stacked(*pair) for pair in zip(self.structure.sampled, np.split(flat, self._cuts), strict=True)]

    def _levels(self, whitening: LevelWhitening, spreads: Spreads) -> list[tuple[np.ndarray, ...]]:
        """For each factor, Λ, K, c and log determinants: a level's effects are Λ K'(c + z)."""
        found: list[tuple[np.ndarray, ...]] = []
        for term, information, score in zip(
            self.structure.sampled, whitening.information, whitening.scores, strict=True
        ):
            cholesky = spreads.choleskys[term.name]
            inverse, logs = inverse_cholesky(
                product(transposed(cholesky), product(information, cholesky)) * spreads.weight
            )
            found.append((cholesky, inverse, apply(inverse, apply(transposed(cholesky), score * spreads.weight)), logs))
        return found

    def _effects(self, whitening: LevelWhitening, spreads: Spreads, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The effects, with shape (effects, points), and the log prior density of the whitened coordinates."""
        rescaled = free + (free @ whitening.directions.T * (whitening.gains - 1)) @ whitening.directions
        log_prior = np.log(whitening.gains).sum() - free.shape[1] * np.log(2 * np.pi) / 2
        effects = []
        for (cholesky, inverse, centre, logs), z in zip(
            self._levels(whitening, spreads), self._split(rescaled.T), strict=True
        ):
            spherical = apply(transposed(inverse), centre + z)
            log_prior = log_prior - ((spherical**2).sum(axis=0) + logs).sum(axis=0) / 2
            effects.append(apply(cholesky, spherical))
        return _flat(effects), log_prior

    def _names(self, term: FactorEffects) -> list[str]:
        (factor,) = (factor for factor in self.population.factors if factor.name == term.name)
        return [f"{effect}|{term.name}" for effect in factor.effects]

    def named_free(self, u: np.ndarray) -> dict[str, np.ndarray]:
        named = {name: np.empty((len(u), term.levels)) for term in self.structure.sampled for name in self._names(term)}
        for rows in arrays.chunks(len(u), u.shape[1]):
            values = self.parameters.constrain(u[rows])
            effects = self._effects(self.whitening, self.spreads(values), values["free"])[0]
            for term, stack in zip(self.structure.sampled, self._split(effects), strict=True):
                own = np.tensordot(self.products.unit * self.products.bases[term.name], stack, 1)
                for name, effect in zip(self._names(term), own, strict=True):
                    named[name][rows] = effect.T
        return named

    def free_from_named(self, u: np.ndarray, named: Mapping[str, np.ndarray]) -> np.ndarray:
        whitening, free = self.whitening, np.empty((len(u), self.parameters.whitened))
        for rows in arrays.chunks(len(u), free.shape[1]):
            stacks, levels = [], self._levels(whitening, self.spreads(self.parameters.constrain(u[rows])))
            for term, (cholesky, inverse, centre, _) in zip(self.structure.sampled, levels, strict=True):
                effects = np.array([named[name][rows].T for name in self._names(term)]) / self.products.unit
                standard = np.tensordot(np.linalg.inv(self.products.bases[term.name]), effects, 1)
                stacks.append(_divide(product(cholesky, transposed(inverse)), standard) - centre)
            free[rows] = _flat(stacks).T
        return free + (free @ whitening.directions.T * (1 / whitening.gains - 1)) @ whitening.directions

    def sampled_moments(self, points: Points, groups: Query) -> np.ndarray:
        """The mean and variance of some sampled levels' effects by H and h, which is nearly their posterior."""
        ((name, pick),) = groups.picks.items()
        index = [term.name for term in self.structure.sampled].index(name)
        information = self.whitening.information[index][:, :, pick.levels]
        score = self.whitening.scores[index][:, pick.levels]
        weights = self.products.unit * (pick.weights @ self.products.bases[name]).T[:, :, None]
        found = np.empty((2, len(points["free"]), len(groups)))
        for rows in arrays.chunks(len(points["free"]), information.size):
            spreads = self.spreads(take(points, rows))
            cholesky = transposed(posterior_scale(spreads.choleskys[name], information * spreads.weight)[0])
            loadings = apply(cholesky, weights)
            found[0, rows] = (loadings * apply(cholesky, score * spreads.weight)).sum(axis=0).T
            found[1, rows] = (loadings**2).sum(axis=0).T
        return found

    # Fitting the whitening

    def _fit_whitening(self) -> None:
        """Solve for the effects, climb in the variance parameters, and repeat until these stay put."""
        u = self.parameters.start()
        for _ in range(MOST_ROUNDS):
            self.whitening = self._whitening_at(u, rescale=False)
            before, (u, basis) = u, newton.maximise(self.log_guide, u, 0.1)
            if np.abs(np.linalg.solve(basis, u - before)).max() < 0.5:
                break
        self.whitening = self._whitening_at(u, rescale=True)

    def _own_information(self, spreads: Spreads) -> list[np.ndarray]:
        """H: each level's block of the cross-products, once the largest factor is integrated out."""
        products, largest = self.products, self.products.largest
        precision = products.precisions(spreads)[0]
        absorbed = (identity_like(precision) - precision / spreads.weight)[:, :, products.pattern, 0]
        positions = np.arange(largest.levels + 1)
        absorbing = sparse.bsr_array((absorbed.transpose(2, 0, 1), positions[:-1], positions)).tocsr()
        found = []
        for term in self.structure.sampled:
            columns = [slice(term.start + effect, term.span.stop, term.size) for effect in range(term.size)]
            found.append(np.empty((term.size, term.size, term.levels, 1)))
            for a, b in np.ndindex(term.size, term.size):
                lost = (products.summaries[:, columns[a]] * (absorbing @ products.summaries[:, columns[b]])).sum(axis=0)
                found[-1][a, b, :, 0] = products.effect_products[columns[a], columns[b]].diagonal() - lost
        return found

    def _whitening_at(self, u: np.ndarray, rescale: bool) -> LevelWhitening:
        products, count = self.products, self.parameters.whitened
        spreads = self.spreads(self.parameters.constrain(u[None]))
        information = self._own_information(spreads)
        plain = LevelWhitening(information, [0 * own[0] for own in information], np.empty((0, count)), np.empty(0))
        levels = self._levels(plain, spreads)
        precision = products.precisions(spreads)[0][:, :, products.pattern]

        def gradient(z: np.ndarray) -> np.ndarray:
            """Of minus the log posterior in z, with everything else integrated out. It is linear in z."""
            effects = self._effects(plain, spreads, z.reshape(1, -1))[0]
            shared = BlockCholesky(self.solver, spreads, effects).posterior().shared()
            misfit = _flat([apply(precision, _stacked(products.largest, products.summaries @ shared))])
            data = spreads.weight * products.remainder_times(shared[:, 0])[:, None] + products.summaries.T @ misfit
            parts = zip(levels, self._split(data[self.structure.sampled_effects]), self._split(z), strict=True)
            return _flat(
                [
                    apply(k, apply(transposed(cholesky), g) + apply(transposed(k), own))
                    for (cholesky, k, _, _), g, own in parts
                ]
            )[:, 0]

        at_zero = gradient(np.zeros(count))
        # Long steps keep the digits of the difference.
        step = 1 + np.linalg.norm(at_zero)
        curvature = LinearOperator((count, count), lambda z: (gradient(step * z) - at_zero) / step, dtype=float)
        mean = cg(curvature, -at_zero, rtol=0, atol=1e-2, maxiter=500)[0]
        # At this point c = K Λ' h / σ² must equal that mean.
        scores = [
            _divide(product(inverse, transposed(cholesky)) * spreads.weight, centre)
            for (cholesky, inverse, _, _), centre in zip(levels, self._split(mean), strict=True)
        ]
        if not rescale:
            return plain._replace(scores=scores)
        for wanted in DIRECTION_COUNTS:
            # The solver judges convergence relative to the eigenvalue, which the shift keeps away from zero.
            shifted = LinearOperator((count, count), lambda z: 2 * z - curvature @ z, dtype=float)
            start = np.random.default_rng(0).standard_normal(count)
            values, vectors = eigsh(shifted, min(wanted, count - 1), which="LA", v0=start, tol=1e-4)
            values = 2 - values
            if values.max() > WIDE or wanted * count > MOST_DIRECTION_VALUES / 3:
                break
        wide = values < WIDE
        return LevelWhitening(information, scores, vectors.T[wide], np.maximum(values[wide], 1e-12) ** -0.5)

    # The graph

    def _kernel_inputs(self) -> dict[str, np.ndarray]:
        whitening, structure = self.whitening, self.structure
        pairs = zip(whitening.information, whitening.scores, strict=True)
        return super()._kernel_inputs() | {
            "sampled_shapes": np.array([(term.size, term.levels) for term in structure.sampled], float),
            "own_data": np.concatenate([part.ravel() for pair in pairs for part in pair]),
            "directions": kernel_inputs.as_runs(sparse.csr_array(whitening.directions)),
            "gains": whitening.gains,
            "coupling": kernel_inputs.as_rows(structure.coupling),
            "summaries": kernel_inputs.as_runs(sparse.csr_array(self.solver.summaries.T)),
            "outcome_entries": structure.outcome_entries.astype(float),
            "pattern": self.products.pattern.astype(float),
        }

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.engines.gaussian import sampled_kernel

        return sampled_kernel.likelihood(values, inputs)


def _divide(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solve a stack of small systems."""
    return np.linalg.solve(matrix.transpose(2, 3, 0, 1), vector.transpose(1, 2, 0)[..., None])[..., 0].transpose(
        2, 0, 1
    )
