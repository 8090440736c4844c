"""Events in some exposure, with rates from a gamma population."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hiermodels import priors
from hiermodels.data.dataset import NOT_NEGATIVE, RowRule
from hiermodels.engines.conjugate.propriety import GammaTails
from hiermodels.families.poisson import Poisson
from hiermodels.hierarchies.rates import RateHierarchy
from hiermodels.hierarchy import Equation
from hiermodels.parameters import rounded
from hiermodels.populations.conjugate import GAMMA

POPULATIONS = {
    "partial": "~ Gamma(shape alpha, rate beta), where mu = alpha/beta and tau² = 1/alpha",
    "complete": "= mu",
    "none": "has density ∝ theta^-1/2",
}


def rules(values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
    for role in GammaPoisson.size_roles:
        if role in values:
            yield RowRule(
                "events", (values["events"] > 0) & (values[role] == 0), f"no events, as the row's {role} is 0"
            )


class GammaPoisson(RateHierarchy):
    name, title = "gamma_poisson", "Gamma-Poisson"
    likelihood, rates, tails_type, textbook = Poisson(), GAMMA, GammaTails, GAMMA.textbook
    event_role, size_roles, size_kind = "events", ("exposure", "expected"), NOT_NEGATIVE

    def suggestion(self, name: str) -> priors.Prior:
        if name == "mu":
            return priors.Gamma(0.5, rounded(0.05 / self.integrator.pooled_rate))
        return super().suggestion(name)

    def equations(self) -> list[Equation]:
        return self._equations(f"Poisson({self.layout.size_label}[j] · theta[j])", POPULATIONS[self.pooling.name])

    def joint_graph(self, observed: bool) -> Any:
        import pymc as pm

        from hiermodels.engines.conjugate.graph import gamma_shapes
        from hiermodels.graphs import hyperpriors, joint
        from hiermodels.hierarchies.rate_variables import gamma_rates, hyperparameters, named

        events, exposure = self.events, self.size
        with joint.model(self) as graph:
            if not self.pooling.has_centre:
                theta = hyperpriors.variable("theta", priors.PowerLaw(-0.5), (events + 0.5) / exposure, dims="group")
            else:
                values, shift = hyperparameters(self)
                alpha, beta = gamma_shapes(values)
                if self.pooling.has_spread:
                    alpha, beta, _, _ = named(values, alpha=alpha, beta=beta, mu=alpha / beta, tau=alpha**-0.5)
                    if self.design.terms:
                        beta = beta * pm.math.exp(-shift)
                    theta = gamma_rates(alpha, beta, events, exposure)
                else:
                    theta = pm.Deterministic("theta", alpha / beta * pm.math.exp(shift), dims="group")
            joint.linear_predictor(pm.math.log(theta) + np.log(exposure + 1e-300), "group")
            if observed:
                # A mean of exactly zero has no gradient.
                pm.Poisson("events", theta * exposure + 1e-300, observed=events, dims="group")
        return graph
