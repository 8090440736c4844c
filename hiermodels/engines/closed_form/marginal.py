"""The marginal density of the variance parameters, and the coefficients' distribution given them."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from math import inf, pi
from typing import Any

import numpy as np
from scipy import special

from hiermodels.data.design import Design
from hiermodels.engines.base import Integrator
from hiermodels.engines.closed_form.least_squares import LeastSquares
from hiermodels.engines.closed_form.shapes import Shape
from hiermodels.engines.statistics import Stats
from hiermodels.errors import listing
from hiermodels.maths import arrays, matrices, newton
from hiermodels.maths.distributions import Normal
from hiermodels.parameters import CORRELATION, POSITIVE, REAL, Parameters, Points, Range, take
from hiermodels.populations.pooling import Pooling
from hiermodels.priors import Normal as NormalPrior
from hiermodels.priors import Prior


def coefficient_slots(shape: Shape, design: Design) -> dict[str, tuple[int, float]]:
    """Each mean's and coefficient's position in the vector of them, and its scale there."""
    slots: dict[str, tuple[int, float]] = {}
    for centre, effect in zip(shape.centres, shape.effects, strict=True):
        prefix = f"{effect}:" if len(shape.effects) > 1 else ""
        for name, scale in zip([centre, *(prefix + term for term in design.terms)], [1.0, *design.scale], strict=True):
            slots[name] = len(slots), scale
    return slots


def ranges(shape: Shape, design: Design, known_sigma: float | None) -> dict[str, Range]:
    """Every parameter that takes a prior, in the order in which they are reported."""
    found: dict[str, Range] = dict.fromkeys(shape.centres, REAL) | dict.fromkeys(shape.spreads, POSITIVE)
    found |= dict.fromkeys(shape.correlations, CORRELATION) | ({} if known_sigma else {"sigma": POSITIVE})
    return found | dict.fromkeys(coefficient_slots(shape, design), REAL)


class ClosedForm(Integrator):
    """Points hold the coefficients' conditional ``means`` and, until those are drawn, their ``means_covariance``."""

    def __init__(self, fits: LeastSquares, design: Design, priors: Mapping[str, Prior], pooling: Pooling) -> None:
        self.fits, self.shape, self.pooling = fits, fits.shape, pooling
        self.slots = coefficient_slots(self.shape, design)
        unused = [] if pooling.has_spread else [*self.shape.spreads, *self.shape.correlations]
        unused += [] if pooling.has_centre else self.slots
        used = {name: prior for name, prior in priors.items() if name not in unused}
        self.parameters = Parameters(
            names=list(used),
            priors=used,
            sampled={name: prior for name, prior in used.items() if name not in self.slots},
            ranges=ranges(self.shape, design, fits.known_sigma),
            guess=fits.guess(),
            integrated=[name for name in used if name in self.slots],
            centres=self.shape.centres,
            coefficients=[name for name in self.slots if name not in self.shape.centres],
            spreads=self.shape.spreads,
            unitless=self.shape.correlations,
        )

    @cached_property
    def coefficient_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Means and precisions. With no pooling the coefficients play no part, and any proper prior will do."""
        mean, precision = np.zeros((2, len(self.slots)))
        for name, (index, scale) in self.slots.items():
            prior = self.parameters.priors.get(name, NormalPrior(0, 1))
            if isinstance(prior, NormalPrior):
                mean[index], precision[index] = prior.mu * scale, (prior.sigma * scale) ** -2
        return mean, precision

    @cached_property
    def _prior_matrix(self) -> np.ndarray:
        """The coefficients' prior, as the matrix [[A, b], [b', q]] of c'Ac − 2b'c + q."""
        mean, precision = self.coefficient_prior
        gap = mean - self.fits.pooled_fit if self.pooling.has_centre else np.zeros_like(mean)
        rows = np.column_stack([np.eye(len(mean)), gap])
        return (rows.T * precision) @ rows

    # The density

    @property
    def cost(self) -> int:
        return len(self.fits.patterns[1]) * len(self.shape.effects) ** 2 + len(self._prior_matrix) ** 2

    def precision(self, points: Points, stats: Stats) -> tuple[np.ndarray, np.ndarray]:
        """The precision of a group's estimate about its centre, and the log determinant that goes with it."""
        variance = points["sigma"][:, None] ** 2
        gram, gram_determinant = self.shape.gram(stats)
        if not self.pooling.has_centre:
            return 0 * gram / variance, np.log(gram_determinant) - len(gram) * np.log(2 * pi * variance)
        determinant = self.shape.determinant(points, stats)
        if len(gram) > 1:
            gram = gram + gram_determinant * matrices.adjugate(self.shape.relative_spread(points)[0])
        return gram / (variance * determinant), np.log(determinant)

    @cached_property
    def _row_constant(self) -> float:
        return self.shape.row_constant(self.fits.stats).sum()

    def _solve(self, points: Points, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Generalised least squares: the swept matrix, its log determinant, and the likelihood at the best fit."""
        patterns, sums = self.fits.patterns
        precision, log_determinants = self.precision(points, patterns)
        effects = len(self.shape.effects)
        width = len(self.slots) // effects
        # A pattern's sums are over (design, estimates). The matrix is over (each effect's coefficients, the outcome).
        in_sums = [[*range(width), width + e] for e in range(effects)]
        in_matrix = [[*range(e * width, (e + 1) * width), -1] for e in range(effects)]
        weighted = (precision @ sums.reshape(len(sums), -1)).reshape(*precision.shape[:3], *sums.shape[1:])
        matrix = np.repeat(prior[:, :, None], precision.shape[2], axis=2)
        for a, b in np.ndindex(effects, effects):
            part = weighted[a, b].transpose(1, 2, 0)[np.ix_(in_sums[a], in_sums[b])]
            matrix[np.ix_(in_matrix[a], in_matrix[b])] += part
        swept, log_determinant = matrices.sweep(matrix)
        variance = points["sigma"] ** 2
        within = self.fits.rows * np.log(2 * pi * variance) + self.fits.within / variance
        deviance = within + log_determinants @ sums[:, 0, 0] + swept[-1, -1]
        return swept, log_determinant, self._row_constant - deviance / 2

    def log_likelihood(self, values: Points) -> np.ndarray:
        _, log_determinant, best = self._solve(self.derive(values), self._prior_matrix)
        precision = self.coefficient_prior[1]
        return best + (np.log(np.where(precision > 0, precision, 2 * pi)).sum() - log_determinant) / 2

    # Points

    def derive(self, values: Points) -> Points:
        zero = np.zeros(len(values["free"]))
        absent = dict.fromkeys([*self.shape.spreads, "rho"], zero) | {"sigma": zero + (self.fits.known_sigma or 0)}
        return absent | values

    def points(self, values: Points) -> Points:
        points = self.derive(values)
        parts = arrays.chunks(len(points["sigma"]), self.cost)
        solved = arrays.threaded(lambda rows: self._solve(take(points, rows), self._prior_matrix)[0], parts)
        swept = np.concatenate([part.transpose(2, 0, 1) for part in solved])
        return points | {"means": self.fits.pooled_fit + swept[:, :-1, -1], "means_covariance": -swept[:, :-1, :-1]}

    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        names, sampled = list(self.parameters.names), list(self.parameters.sampled)
        if set(hyperparameters) not in (set(names), set(sampled)):
            raise ValueError(
                f"Give values for {listing(names)}, or for {listing(sampled)} to average over the rest, not for "
                f"{listing(list(hyperparameters))}."
            )
        values = {name: np.array([hyperparameters[name]], float) for name in sampled}
        points = self.points(values | {"free": np.empty((1, 0))})
        if self.shape.centres[0] in hyperparameters:
            del points["means_covariance"]
            points["means"] = np.array([[hyperparameters[name] * scale for name, (_, scale) in self.slots.items()]])
        return points

    def draw_integrated(self, points: Points, rng: np.random.Generator) -> Points:
        points = dict(points)
        if "means_covariance" in points:
            covariance = points.pop("means_covariance").transpose(1, 2, 0)
            points["means"] = points["means"] + matrices.normal_noise(covariance, rng, covariance.shape[2:]).T
        return points

    def parameter(self, name: str, points: Points) -> np.ndarray:
        if name not in self.slots:
            return points[name]
        index, scale = self.slots[name]
        return points["means"][:, index] / scale

    def still_integrated(self, name: str, points: Points) -> bool:
        return name in self.parameters.integrated and "means_covariance" in points

    def integrated_parameter(self, name: str, points: Points) -> Normal:
        index, scale = self.slots[name]
        variance = points["means_covariance"][:, index, index, None] / scale**2
        return Normal.from_moments(self.parameter(name, points)[:, None], variance)

    def spread_integrated(self, points: Points, names: Sequence[str], nodes: int) -> tuple[Points, np.ndarray]:
        index = [self.slots[name][0] for name in names]
        count = int(np.clip(nodes ** (1 / len(index)), 2, 2001))
        # Even steps cope with a function that jumps; with room for only a few nodes, Gauss–Hermite does better.
        if count < 30:
            z, weights = special.roots_hermitenorm(count)
        else:
            z = np.linspace(-7, 7, count)
            weights = np.exp(-z * z / 2)
        mesh = np.indices([count] * len(index)).reshape(len(index), -1)
        root = np.linalg.cholesky(points["means_covariance"][:, index][:, :, index])
        kept = {name: values for name, values in points.items() if name != "means_covariance"}
        spread = take(kept, np.arange(len(root)).repeat(mesh.shape[1]))
        spread["means"][:, index] += (root @ z[mesh]).transpose(0, 2, 1).reshape(-1, len(index))
        return spread, (weights / weights.sum())[mesh].prod(axis=0)

    @property
    def exact_fits(self) -> dict[str, str]:
        own = self.pooling.has_spread or not self.pooling.has_centre
        return self.fits.exact_fits(own, common=self.pooling.has_centre)

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        for cause in self.exact_fits.values():
            raise ValueError(f"The marginal likelihood has no maximum: {cause}.")
        sampled, guess = self.parameters.sampled, self.parameters.guess
        count, no_prior = len(set(sampled) - {"sigma"}), 0 * self._prior_matrix

        def unpack(x: np.ndarray) -> Points:
            values = self.shape.from_factor(x[:, :count], guess) if count else {}
            sigma = {"sigma": guess["sigma"] * np.exp(x[:, -1])} if "sigma" in sampled else {}
            return self.derive(values | sigma | {"free": x[:, :0]})

        def objective(x: np.ndarray) -> np.ndarray:
            return np.nan_to_num(self._solve(unpack(x), no_prior)[2], nan=-inf)

        ones = [float(name in self.shape.spreads) for name in sampled]
        best = unpack(newton.best_maximum(objective, np.outer([1, 0.2, 0.01], ones), range(count))[None])
        if with_errors:
            return self.points(best)
        return best | {"means": self.fits.pooled_fit + self._solve(best, no_prior)[0][:-1, -1].T}

    # The grid's coordinates

    @property
    def coordinates(self) -> tuple[str, ...]:
        return tuple({"tau": "tau", "rho": "atanh(rho)"}.get(name, f"log({name})") for name in self.parameters.sampled)

    def to_coordinates(self, values: Points) -> tuple[np.ndarray, np.ndarray]:
        stated, log_slope = [], np.zeros(len(values["free"]))
        for name in self.parameters.sampled:
            x = values[name]
            stated.append(x if name == "tau" else np.arctanh(x) if name == "rho" else np.log(x))
            log_slope += 0 if name == "tau" else np.log1p(-x * x) if name == "rho" else np.log(x)
        return np.column_stack(stated), log_slope

    def from_coordinates(self, coordinates: np.ndarray) -> Points:
        inverse = {"tau": np.positive, "rho": np.tanh}
        columns = zip(self.parameters.sampled, coordinates.T, strict=True)
        return {name: inverse.get(name, np.exp)(x) for name, x in columns}

    # The graph

    def graph_structure(self) -> Hashable:
        return type(self).__name__, self.shape.effects, self.pooling.name, tuple(self.parameters.sampled)

    def graph_inputs(self) -> dict[str, np.ndarray]:
        fits = self.fits
        if not self.pooling.has_centre:
            return {"totals": np.array([fits.freedom, fits.within, fits.known_sigma or 0])}
        patterns, sums = fits.patterns
        inputs = patterns | {"groups": sums[:, 0, 0], "coefficient_prior": self._prior_matrix}
        inputs["sums"] = np.ascontiguousarray(sums.transpose(1, 2, 0))
        inputs["totals"] = np.array([fits.rows, fits.within, fits.known_sigma or 0])
        if len(self.shape.effects) > 1:
            inputs["gram"] = self.shape.gram(patterns)[0][[0, 0, 1], [0, 1, 1], 0]
        return inputs

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        from hiermodels.engines.closed_form import graph

        return graph.likelihood(values, inputs)
