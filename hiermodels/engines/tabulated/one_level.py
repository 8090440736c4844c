"""The parameters of a model with one row a group: mu, tau, share and the coefficients of the groups' covariates."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np
from scipy import special

from hiermodels.data.design import Design
from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.engines.tabulated.integrator import Standardisation, TabulatedIntegrator
from hiermodels.engines.tabulated.marginals import STANDARDISED, GroupMarginals
from hiermodels.engines.tabulated.priors import ranges
from hiermodels.parameters import Parameters, Points
from hiermodels.populations.pooling import Pooling
from hiermodels.priors import Prior


class OneLevelIntegrator(TabulatedIntegrator):
    """``spread`` is a rough sd of the groups' estimates, and ``scales`` has the unit of each column of the design."""

    def __init__(self, groups: GroupMarginals, design: Design, pooling: Pooling, priors: Mapping[str, Prior]) -> None:
        self.pooling, self.priors = pooling, priors
        coefficients = ["mu", *design.terms] if pooling.has_centre else []
        self.scales = np.append(1.0, design.scale)[: len(coefficients)]
        # Medians, which one outlier cannot move.
        estimate, se = groups.likelihood.estimate, groups.likelihood.se
        middle = float(np.median(estimate))
        self.spread = float(np.hypot(1.5 * np.median(np.abs(estimate - middle)), np.median(se) / 2))
        # A prior far from the data can draw mu all the way to it, and the coordinate must still be of modest size.
        unit = max(self.spread, abs(getattr(priors["mu"], "mu", middle) - middle) / 20)
        # Share comes first, since it decides how tightly the data hold mu and tau.
        sampled = [*([] if groups.shape.spike is None else ["share"]), "tau"] if pooling.has_spread else []
        parameters = Parameters(
            names=list(priors) if pooling.has_centre else [],
            priors=priors,
            sampled={name: priors[name] for name in sampled},
            ranges=ranges(design, groups.shape),
            guess={"tau": self.spread, "share": 0.3},
            free=len(coefficients),
            centres=coefficients[:1],
            coefficients=coefficients[1:],
            spreads=sampled[-1:],
            unitless=sampled[:-1],
        )
        origin = middle * np.eye(1, len(coefficients))[0]
        super().__init__(groups, parameters, Standardisation(origin, unit, np.diag(1 / self.scales)))

    @property
    def likelihood(self) -> GroupLikelihood:
        return self.groups.likelihood

    def without(self, level: int) -> Self:
        rest = copy.copy(self)
        for cached in ("_whole", "_shortest"):
            vars(rest).pop(cached, None)
        rest.groups = self.groups[np.delete(np.arange(len(self.groups)), level)]
        return rest

    @property
    def has_rival_centres(self) -> bool:
        """Under a spike, mu has a sharp peak at the null between wide shoulders, which cuts would only roughen."""
        return self.has_grid and self.shape.spike is None

    def derive(self, values: Points) -> Points:
        points = super().derive(values)
        if self.pooling.has_centre:
            return points | {"mu": points[STANDARDISED][:, 0]}
        # With no pooling, the prior of mu is the population.
        count, prior = len(values["free"]), vars(self.priors["mu"])
        centre = prior["mu"] * np.eye(1, self.groups.design_matrix.shape[1])
        return points | {"tau": np.full(count, float(prior["sigma"])), STANDARDISED: centre.repeat(count, axis=0)}

    def _search_starts(self) -> np.ndarray:
        count, starts = len(self.parameters.sampled), np.zeros((3, self.parameters.dimensions))
        starts[:, :count] = np.array([[1, 0], [0.2, 0], [3, -2]])[:, :count]
        return starts

    def named_free(self, u: np.ndarray) -> dict[str, np.ndarray]:
        points = self.derive(self.parameters.constrain(u))
        return {name: self.parameter(name, points) for name in self.coefficients}

    def free_from_named(self, u: np.ndarray, named: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.standardisation.free(np.array([named[name] for name in self.coefficients]).reshape(-1, len(u)).T)

    # The coordinates in which a grid is stated

    @property
    def coordinates(self) -> tuple[str, ...]:
        return (
            *({"tau": "tau", "share": "logit(share)"}[name] for name in self.parameters.sampled),
            *self.coefficients,
        )

    def to_coordinates(self, values: Points) -> tuple[np.ndarray, np.ndarray]:
        points, sampled = self.derive(values), self.parameters.sampled
        stated, log_jacobian = [], np.zeros(len(points["tau"]))
        if "share" in sampled:
            stated.append(np.log(points["slab share"] / points["null share"]))
            log_jacobian += np.log(points["slab share"] * points["null share"])
        stated += [self.parameter(name, points) for name in [*self.parameters.spreads, *self.coefficients]]
        return np.column_stack(stated), log_jacobian + np.log(self.scales / self.standardisation.unit).sum()

    def from_coordinates(self, coordinates: np.ndarray) -> Points:
        named = dict(zip([*self.parameters.sampled, *self.coefficients], coordinates.T, strict=True))
        values = {
            name: named[name] if name == "tau" else special.expit(named[name]) for name in self.parameters.sampled
        }
        return values | {"free": self.free_from_named(coordinates, named)}
