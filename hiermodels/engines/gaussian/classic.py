"""Normal-normal and linear growth on the Gaussian engine: their names, their priors and the grid's coordinates.

Unlike a model from a formula, they allow improper priors on the spreads, and their points keep the coefficients'
conditional distribution, so that no question solves the model again.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hiermodels.data.design import Design
from hiermodels.data.query import GROUP, Query
from hiermodels.engines.base import Integrator, Score
from hiermodels.engines.gaussian.blocks import BlockStructure
from hiermodels.engines.gaussian.conditional import GaussianConditional
from hiermodels.engines.gaussian.fit_products import FitProducts
from hiermodels.engines.gaussian.integrator import MEANS, SCALE, SHARED, GaussianIntegrator
from hiermodels.engines.gaussian.own_fits import OwnFits
from hiermodels.engines.gaussian.posterior import SharedPosterior
from hiermodels.engines.statistics import Statistics
from hiermodels.parameters import CORRELATION, POSITIVE, REAL, Parameters, Points, Range
from hiermodels.populations.correlated import NamedNormal
from hiermodels.populations.pooling import Pooling
from hiermodels.priors import Normal, Prior


class EffectNames(NamedTuple):
    """A group's one or two effects, and their population's parameters."""

    effects: tuple[str, ...]
    centres: tuple[str, ...]
    spreads: tuple[str, ...]
    correlations: tuple[str, ...] = ()

    def slots(self, design: Design) -> dict[str, tuple[int, float]]:
        """Each mean's and coefficient's position in the vector of them, and its scale there."""
        slots: dict[str, tuple[int, float]] = {}
        for centre, effect in zip(self.centres, self.effects, strict=True):
            prefix = f"{effect}:" if len(self.effects) > 1 else ""
            names = [centre, *(prefix + term for term in design.terms)]
            for name, scale in zip(names, [1.0, *design.scale], strict=True):
                slots[name] = len(slots), scale
        return slots

    def ranges(self, design: Design, known_sigma: float | None) -> dict[str, Range]:
        """Every parameter that takes a prior, in the order in which they are reported."""
        found: dict[str, Range] = dict.fromkeys(self.centres, REAL) | dict.fromkeys(self.spreads, POSITIVE)
        found |= dict.fromkeys(self.correlations, CORRELATION) | ({} if known_sigma else {"sigma": POSITIVE})
        return found | dict.fromkeys(self.slots(design), REAL)


def _with_outcome(coefficients: np.ndarray) -> np.ndarray:
    """The shared unknowns, whose last entry is −1."""
    return np.column_stack([coefficients, np.full(len(coefficients), -1.0)])


class ClassicIntegrator(GaussianIntegrator):
    """``flat`` says which of the ``slots`` have flat priors."""

    def __init__(
        self, fits: OwnFits, names: EffectNames, design: Design, priors: Mapping[str, Prior], pooling: Pooling
    ) -> None:
        self.fits, self.names, self.pooling, self.slots = fits, names, pooling, names.slots(design)
        unused = [] if pooling.has_spread else [*names.spreads, *names.correlations]
        unused += [] if pooling.has_centre else self.slots
        used = {name: prior for name, prior in priors.items() if name not in unused}
        sigma, covariance = fits.guess()
        sizes = dict(zip(names.spreads, np.sqrt(np.diag(covariance)), strict=True))
        parameters = Parameters(
            names=list(used),
            priors=used,
            sampled={name: prior for name, prior in used.items() if name not in self.slots},
            ranges=names.ranges(design, fits.known_sigma),
            guess=sizes | {"sigma": sigma, "rho": covariance[0, -1] / np.prod(list(sizes.values()))},
            integrated=[name for name in used if name in self.slots],
            centres=names.centres,
            coefficients=[name for name in self.slots if name not in names.centres],
            spreads=names.spreads,
            unitless=names.correlations,
        )
        population = NamedNormal(sizes, 1.0 if fits.known_sigma else sigma, used, pooling)
        # With no pooling the coefficients play no part, and any proper prior will do.
        means, sds = self._coefficient_prior(used) if pooling.has_centre else (fits.pooled_fit, np.r_[*sizes.values()])
        self.flat = np.isinf(sds)
        structure = BlockStructure(FitProducts(fits, population, means, sds), [])
        super().__init__(structure, population, parameters, {name: scale for name, (_, scale) in self.slots.items()})

    def _coefficient_prior(self, priors: Mapping[str, Prior]) -> tuple[np.ndarray, np.ndarray]:
        """Means and sds, for the columns of the design."""
        means, sds = np.zeros(len(self.slots)), np.full(len(self.slots), np.inf)
        for name, (index, scale) in self.slots.items():
            if isinstance(prior := priors[name], Normal):
                means[index], sds[index] = prior.mu * scale, prior.sigma * scale
        return means, sds

    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        """No other factor can be added, so only the kernel that compiles quickly is needed."""
        from hiermodels.engines.gaussian import one_factor_kernel

        return one_factor_kernel.likelihood(values, inputs)

    # Points

    def derive(self, values: Points) -> Points:
        return {"sigma": np.full(len(values["free"]), float(self.fits.known_sigma or 0))} | super().derive(values)

    def _keeps_scales(self, count: int) -> bool:
        return True

    points_and_draws = Integrator.points_and_draws

    def coefficient_moments(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """The points may come from the other groups alone, whose standard coefficients differ only in their origin."""
        if SCALE not in points:
            return super().coefficient_moments(points)
        return points[MEANS] * self._scales - self.products.origin, points[SCALE]

    def posterior(self, points: Points) -> SharedPosterior:
        if SCALE not in points:
            return super().posterior(points)
        mean, scale = self.coefficient_moments(points)
        return SharedPosterior(self.structure, _with_outcome(mean), np.concatenate([scale, 0 * scale[:, :1]], axis=1))

    def draw_integrated(self, points: Points, rng: np.random.Generator) -> Points:
        """By the lower Cholesky factor. A saved fit's seed must give the draws of the coefficients that it stores."""
        if SCALE not in points:
            return super().draw_integrated(points, rng)
        mean, scale = self.coefficient_moments(points)
        lower = np.linalg.qr(scale.mT, mode="r").mT if len(self.slots) > 1 else scale
        drawn = mean + np.matvec(lower, np.sign(np.diagonal(lower, 0, 1, 2)) * rng.standard_normal(mean.T.shape).T)
        return self._with_coefficients(points, drawn) | {SHARED: _with_outcome(drawn)}

    @property
    def exact_fits(self) -> dict[str, str]:
        own = self.pooling.has_spread or not self.pooling.has_centre
        return self.fits.exact_fits(own, common=self.pooling.has_centre)

    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        for cause in self.exact_fits.values():
            raise ValueError(f"The marginal likelihood has no maximum: {cause}.")
        if self.pooling.has_centre:
            return super().maximum_likelihood(with_errors)
        # Each group's flat effects use up as many of its rows.
        sigma = {} if self.fits.known_sigma else {"sigma": np.sqrt([self.fits.within / self.fits.freedom])}
        return self.points(sigma | {"free": np.empty((1, 0))})

    # The grid's coordinates

    @property
    def coordinates(self) -> tuple[str, ...]:
        return tuple({"tau": "tau", "rho": "atanh(rho)"}.get(name, f"log({name})") for name in self.parameters.sampled)

    def to_coordinates(self, values: Points) -> tuple[np.ndarray, np.ndarray]:
        stated, log_jacobian = [], np.zeros(len(values["free"]))
        for name in self.parameters.sampled:
            x = values[name]
            stated.append(x if name == "tau" else np.arctanh(x) if name == "rho" else np.log(x))
            log_jacobian += 0 if name == "tau" else np.log1p(-x * x) if name == "rho" else np.log(x)
        return np.column_stack(stated), log_jacobian

    def from_coordinates(self, coordinates: np.ndarray) -> Points:
        inverse = {"tau": np.positive, "rho": np.tanh}
        columns = zip(self.parameters.sampled, coordinates.T, strict=True)
        return {name: inverse.get(name, np.exp)(x) for name, x in columns}


class ClassicConditional(GaussianConditional):
    coupled = False
    classic_draws = True
    integrator: ClassicIntegrator

    def __init__(self, integrator: ClassicIntegrator, statistics: Statistics) -> None:
        super().__init__(integrator)
        self.statistics = statistics

    def distinct(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        return self.statistics.distinct_rows(query)

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        if not self.integrator.pooling.has_centre:
            return np.zeros((len(points["free"]), len(groups)))
        return super().shrinkage(points, groups)

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """The centre is that at the covariates' means. One effect is tested only in groups that determine all."""
        levels, weights = groups.picks[GROUP]
        at_means = np.zeros((*weights.shape, len(self.integrator.slots) // weights.shape[1]))
        at_means[:, :, 0] = weights
        found = super().score(points, replace(groups, coefficients=at_means.reshape(len(groups), -1)), included, whole)
        if not whole:
            short = self.integrator.fits.ranks[levels] < weights.shape[1]
            found.lower_tail[:, short] = found.upper_tail[:, short] = np.nan
        return found
