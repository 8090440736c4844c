"""Whether a one-level model's posterior is proper, and which moments it has.

As tau grows, each group whose likelihood falls off on both sides gives a factor of 1/tau, and each flat coefficient a
factor of tau. Under a spike no group is bound to give one, since each could be null.
"""

from math import inf

import numpy as np

from hiermodels.data.query import GROUP, Query
from hiermodels.engines.tabulated.one_level import OneLevelIntegrator
from hiermodels.engines.tails import Moments, Ray, RayTails
from hiermodels.errors import listing
from hiermodels.priors import Flat


class TabulatedTails(RayTails):
    def __init__(self, integrator: OneLevelIntegrator) -> None:
        self.integrator, priors = integrator, integrator.priors
        bounding = integrator.bounded & (integrator.shape.spike is None)
        self.bounds = int(bounding.sum())
        columns = [i for i, name in enumerate(integrator.coefficients) if isinstance(priors[name], Flat)]
        flat, rays = tuple(integrator.coefficients[i] for i in columns), []
        few = f"{self.bounds} groups with a finite estimate are too few to bound"
        if integrator.shape.spike is not None:
            few = "every group could be null, and then nothing bounds"
        if flat and (
            not self.bounds or np.linalg.matrix_rank(integrator.groups.design_matrix[bounding][:, columns]) < len(flat)
        ):
            rays.append(Ray({}, inf, f"{few} {listing(flat)} under a flat prior", flat))
        if "tau" in priors:
            growing = dict.fromkeys(("tau", *flat), 1.0)
            rays.append(
                Ray(growing, len(flat) - self.bounds, f"{few} tau under a prior that does not fall off", ("tau",))
            )
            cause = "the likelihood stays level as tau goes to zero, where its prior has infinite mass"
            rays.append(Ray({"tau": -1}, 0, cause, ("tau",)))
        super().__init__(integrator.parameters, {"tau": priors["tau"]} if "tau" in priors else {}, rays)

    def of_parameter(self, name: str) -> Moments:
        mean, sd = super().of_parameter(name)
        order = getattr(self.integrator.priors[name], "nu", inf) + self.bounds
        return mean and order > 1, sd and order > 2

    def of_query(self, query: Query) -> np.ndarray:
        integrator, names = self.integrator, self.integrator.coefficients
        exists = np.all([(True, True), *map(self.of_parameter, names)], axis=0)
        if not query.picks or not integrator.pooling.has_spread:
            return exists[:, None].repeat(len(query), axis=1)
        exists &= np.array(self.of_parameter("tau")) & (integrator.shape.freedom > np.array([1, 2]))
        held = np.append(integrator.bounded, False)
        return exists[:, None] | held[np.minimum(query.picks[GROUP].levels, len(held) - 1)]
