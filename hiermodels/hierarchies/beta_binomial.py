"""Successes in trials, with rates from a beta population."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from hiermodels.data.dataset import COUNT, RowRule
from hiermodels.engines.conjugate.propriety import BetaTails
from hiermodels.families.binomial import Binomial
from hiermodels.hierarchies.rates import RateHierarchy
from hiermodels.hierarchy import Equation
from hiermodels.populations.conjugate import BETA

POPULATIONS = {
    "partial": "~ Beta(alpha, beta), where mu = alpha/(alpha+beta) and tau² = 1/alpha + 1/beta",
    "complete": "= mu",
    "none": "~ Beta(0.5, 0.5)",
}


def rules(values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
    if "trials" in values:
        yield RowRule("successes", values["successes"] > values["trials"], "no more than the row's trials")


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
        import pymc as pm

        from hiermodels.engines.conjugate.graph import beta_shapes, shift_beta
        from hiermodels.graphs import joint
        from hiermodels.hierarchies.rate_variables import beta_rates, hyperparameters, named

        with joint.model(self) as graph:
            if not self.pooling.has_centre:
                theta = pm.Beta("theta", *self.rates.jeffreys, dims="group")
            else:
                values, shift = hyperparameters(self)
                alpha, beta = beta_shapes(values)
                if self.pooling.has_spread:
                    mu, tau = alpha / (alpha + beta), pm.math.sqrt(1 / alpha + 1 / beta)
                    alpha, beta, mu, tau = named(values, alpha=alpha, beta=beta, mu=mu, tau=tau)
                    if self.design.terms:
                        alpha, beta = shift_beta(alpha, beta, shift)
                    theta = beta_rates(alpha, beta, self.events, self.size)
                else:
                    theta = pm.Deterministic("theta", pm.math.sigmoid(pm.math.log(alpha / beta) + shift), dims="group")
            joint.linear_predictor(pm.math.logit(theta), "group")
            if observed:
                trials = pm.math.constant(self.size.astype("int64"))
                pm.Binomial("successes", n=trials, p=theta, observed=self.events, dims="group")
        return graph
