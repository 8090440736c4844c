"""Events in some exposure, with rates from a gamma population."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hiermodels import priors
from hiermodels.data.dataset import NOT_NEGATIVE, Rule
from hiermodels.families.rates import RateHierarchy
from hiermodels.hierarchy import Equation
from hiermodels.integrators.conjugate.propriety import GammaTails
from hiermodels.likelihoods.counts import Poisson
from hiermodels.parameters import rounded
from hiermodels.populations.conjugate import GAMMA

POPULATIONS = {
    "partial": "~ Gamma(shape alpha, rate beta), where mu = alpha/beta and tau² = 1/alpha",
    "complete": "= mu",
    "none": "has density ∝ theta^-1/2",
}


def rules(values: Mapping[str, np.ndarray]) -> Iterator[Rule]:
    for role in GammaPoisson.size_roles:
        if role in values:
            yield Rule("events", (values["events"] > 0) & (values[role] == 0), f"no events, as the row's {role} is 0")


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
        from hiermodels.graphs import joint, joint_rates

        return joint.build(self, joint_rates.gamma_poisson, observed)
