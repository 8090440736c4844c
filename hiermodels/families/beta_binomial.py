"""Successes in trials, with rates from a beta population."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hiermodels.data.dataset import COUNT, Rule
from hiermodels.families.rates import RateHierarchy
from hiermodels.hierarchy import Equation
from hiermodels.integrators.conjugate.propriety import BetaTails
from hiermodels.likelihoods.counts import Binomial
from hiermodels.populations.conjugate import BETA

POPULATIONS = {
    "partial": "~ Beta(alpha, beta), where mu = alpha/(alpha+beta) and tau² = 1/alpha + 1/beta",
    "complete": "= mu",
    "none": "~ Beta(0.5, 0.5)",
}


def rules(values: Mapping[str, np.ndarray]) -> Iterator[Rule]:
    if "trials" in values:
        yield Rule("successes", values["successes"] > values["trials"], "no more than the row's trials")


class BetaBinomial(RateHierarchy):
    name, title = "beta_binomial", "Beta-binomial"
    likelihood, rates, tails_type, textbook = Binomial(), BETA, BetaTails, BETA.textbook
    event_role, size_roles, size_kind = "successes", ("trials",), COUNT

    def equations(self) -> list[Equation]:
        population = POPULATIONS[self.pooling.name]
        if self.parameters.priors == self.textbook:
            population += ", with concentration = alpha+beta, so that p(alpha, beta) ∝ (alpha+beta)^-5/2"
        return self._equations(f"Binomial({self.layout.size_label}[j], theta[j])", population)

    def joint_graph(self, observed: bool) -> Any:
        from hiermodels.graphs import joint, joint_rates

        return joint.build(self, joint_rates.beta_binomial, observed)
