"""The rays of a mean or a line for each group. The quantity "new slope" is an unseen group's slope, and so on."""

from itertools import combinations
from math import inf

import numpy as np

from hiermodels.data.query import GROUP, Query
from hiermodels.engines.gaussian import own_fits
from hiermodels.engines.gaussian.classic import ClassicIntegrator
from hiermodels.engines.statistics import Statistics
from hiermodels.engines.tails import Ray, RayTails
from hiermodels.errors import listing
from hiermodels.maths.matrices import null_space


class NormalTails(RayTails):
    def __init__(self, integrator: ClassicIntegrator, statistics: Statistics) -> None:
        self.integrator, self.statistics = integrator, statistics
        self.fits, self.names, self.flat = integrator.fits, integrator.names, integrator.flat
        rays = self._small_sigma_rays() + self._spread_rays()
        if "rho" in integrator.parameters.sampled:
            rays.append(self._correlation_ray())
        # A coefficient that the data cannot estimate is the first thing to report.
        rays.sort(key=lambda ray: ray.likelihood < inf)
        super().__init__(integrator.parameters, integrator.parameters.sampled, rays)

    def _estimable(self, gram: np.ndarray, free: tuple[int, ...]) -> tuple[float, np.ndarray]:
        """As the spreads in ``free`` grow: the likelihood's order, and which coefficients grow with them."""
        stats = self.fits.stats
        left, lost = np.zeros_like(gram), float(self.fits.ranks.sum())
        if not free:
            left, lost = gram, 0
        elif len(free) < len(gram):
            own, other = gram[free[0], free[0]], 1 - free[0]
            determinant = stats["rows"] * stats["time_spread"]
            left[other, other] = np.where(own > 0, determinant / np.where(own > 0, own, 1), gram[other, other])
            lost = float(np.count_nonzero(own))
        information = self.fits.information(left / gram[0, 0])
        rank, undetermined = null_space(information[np.ix_(self.flat, self.flat)])
        growing = np.zeros(len(self.flat), bool)
        growing[self.flat] = undetermined
        return self.flat.sum() - lost - rank, growing

    def _growing_ray(self, names: tuple[str, ...], likelihood: float, coefficients: np.ndarray, cause: str) -> Ray:
        orders = dict.fromkeys(names, 1.0) | dict(zip(self.integrator.slots, coefficients * 1.0, strict=True))
        blocks = np.split(coefficients, len(self.names.effects))
        for effect, spread, block in zip(self.names.effects, self.names.spreads, blocks, strict=True):
            orders[f"new {effect}"] = float(spread in names or block.any())
        return Ray(orders, likelihood, cause, names)

    def _spread_rays(self) -> list[Ray]:
        pooling, gram, rays = self.integrator.pooling, self.fits.gram, []
        spreads = self.names.spreads if pooling.has_spread else ()
        subsets = [subset for size in range(len(spreads) + 1) for subset in combinations(range(len(spreads)), size)]
        for free in subsets:
            names = tuple(spreads[i] for i in free)
            likelihood, growing = self._estimable(gram, free)
            if free:
                cause = (
                    f"{len(self.fits.stats['rows'])} groups are too few to bound {' and '.join(names)} under a prior "
                    "that does not fall off (a flat prior needs three groups, and one more for each covariate column)"
                )
                rays.append(self._growing_ray(names, likelihood, growing, cause))
            elif growing.any():
                lost = tuple(name for name, grows in zip(self.integrator.slots, growing, strict=True) if grows)
                rays.append(Ray({}, inf, f"the data cannot separate {listing(lost)}", lost))
            if self.fits.known_sigma is None:
                order = self.flat.sum() - self.fits.rows if pooling.has_centre else -self.fits.freedom
                cause = "there are too few rows to bound sigma"
                rays.append(self._growing_ray((*names, "sigma"), order, self.flat, cause))
        cause = "the likelihood stays level as {} goes to zero, where its prior has infinite mass"
        return rays + [Ray({name: -1}, 0, cause.format(name), (name,)) for name in spreads]

    def _small_sigma_rays(self) -> list[Ray]:
        causes, rays = self.integrator.exact_fits, []
        if "own" in causes:
            rays.append(Ray({"sigma": -1}, self.fits.freedom, causes["own"], ("sigma",)))
        if "common" in causes:
            shrinking = dict.fromkeys([*self.names.spreads, "sigma"], -1)
            rays.append(Ray(shrinking, self.fits.rows - len(self.flat), causes["common"], ("sigma",)))
        return rays

    def _correlation_ray(self) -> Ray:
        """Both spreads grow while |rho| → 1, so that the lines vary in one direction only."""
        both = self.flat.reshape(2, -1).all(axis=0)
        cause = "there are too few groups to bound the spreads when the prior favours a correlation near ±1"
        order = int(both.sum()) - len(self.fits.stats["rows"])
        ray = self._growing_ray(self.names.spreads, order, np.tile(both, 2), cause)
        return ray._replace(orders={**ray.orders, "1-rho": -2})

    def of_query(self, query: Query) -> np.ndarray:
        if not query.picks:
            exists = np.array([self.of_parameter(name) for name in self.integrator.slots]).T
            return (exists[:, None] | (query.coefficients == 0)).all(axis=-1)
        levels, weights = query.picks[GROUP]
        exists = np.array([self.of_parameter(f"new {effect}") for effect in self.names.effects]).T
        from_population = (exists[:, None] | (weights == 0)).all(axis=-1)
        if from_population.all():
            return from_population
        determined = own_fits.determined(self.statistics.at(levels), weights)
        return from_population | (np.array(self.of_parameter("sigma"))[:, None] & determined)

    def of_observation(self, query: Query) -> np.ndarray:
        return self.of_query(query) & np.array(self.of_parameter("sigma"))[:, None]
