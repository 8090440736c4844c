"""The rays of the beta-binomial and the gamma-Poisson. They are directions in (log α, log β)."""

from math import inf

import numpy as np

from hiermodels.data.query import Query
from hiermodels.engines.conjugate.marginal import VaryingRates
from hiermodels.engines.tails import Ray, RayTails

_ALIKE = "the likelihood stays level as the groups become alike ({}), where the prior has infinite mass"
_EXTREME = (
    "the prior has infinite mass where every rate is 0 or 1 (alpha + beta → 0), and too few groups have both "
    "successes and failures to rule that out"
)
_ONE_SIDED = "the prior has infinite mass as mu goes to 0 or 1, and the data do not rule that out"
_NO_EVENTS = "there are too few events to keep mu away from zero, where its prior has infinite mass"
_LARGE_MU = "when tau is large the likelihood barely falls as mu grows, and the prior on mu has infinite mass there"
_LARGE_TAU = "too few groups have events to keep tau from growing, where its prior has infinite mass"


class RateTails(RayTails):
    def __init__(self, integrator: VaryingRates) -> None:
        parameters, self.integrator = integrator.parameters, integrator
        self.varying = "tau" in parameters.names
        priors = {name: prior for name, prior in parameters.priors.items() if name not in parameters.coefficients}
        super().__init__(parameters, priors, self._rays())

    def _rays(self) -> list[Ray]:
        raise NotImplementedError

    def of_reciprocal(self, query: Query) -> np.ndarray:
        statistics = self.integrator.statistics
        if not query.picks:
            # A ratio of centres is bounded by the exponential of the coefficients, which the data keep finite.
            return np.full((2, len(query)), not self.integrator.separated())
        pooled = "mu" in self.parameters.names and not self.varying
        events = self.integrator.totals[0] if pooled else statistics.at(statistics.levels(query))["events"]
        return np.broadcast_to(events > np.array([[1], [2]]), (2, len(query)))


class BetaTails(RateTails):
    def _rays(self) -> list[Ray]:
        """Γ(a + k)/Γ(a) grows as a^k for large a, and as a for small a if k > 0."""
        if not self.varying:
            return []
        events, size = self.integrator.events, self.integrator.size
        growth = [{1: x.sum(), 0: 0, -1: -np.count_nonzero(x)} for x in (events, size - events, size)]
        directions = {(1, 1): _ALIKE.format("alpha + beta → ∞"), (-1, -1): _EXTREME}
        directions |= dict.fromkeys([(1, 0), (0, 1), (-1, 0), (0, -1)], _ONE_SIDED)
        rays = []
        for (a, b), cause in directions.items():
            total = max(a, b)
            orders = {"alpha": a, "beta": b, "concentration": total, "tau": -min(a, b) / 2}
            orders |= {"mu": a - total, "1-mu": b - total}
            rays.append(Ray(orders, growth[0][a] + growth[1][b] - growth[2][total], cause, ("tau",)))
        return rays


class GammaTails(RateTails):
    """The quantity "new_sd" is the sd of the population of rates."""

    def _rays(self) -> list[Ray]:
        """The first two are those that ``orders`` adjusts."""
        events, with_events = self.integrator.totals[0], int(np.count_nonzero(self.integrator.events))
        if not self.varying:
            return [Ray({"mu": -1}, -events, _NO_EVENTS, ("mu",))] if self.integrator.reported else []
        supports = self.integrator.parameters.supports
        least_alpha = supports["alpha"][0] if "alpha" in supports else supports["tau"][1] ** -2
        directions: dict[tuple[int, int], tuple[float, str]] = {
            (0, -1): (-least_alpha * np.count_nonzero(self.integrator.size), _LARGE_MU),
            (-1, -1): (-with_events, _LARGE_TAU),
            (0, 1): (-events, _NO_EVENTS),
            (-1, 0): (-with_events, _LARGE_TAU if events else _NO_EVENTS),
            (1, 1): (0, _ALIKE.format("tau → 0")),
            (1, 0): (-inf, ""),
        }
        rays = []
        for (a, b), (likelihood, cause) in directions.items():
            orders = {"alpha": a, "beta": b, "mu": a - b, "tau": -a / 2, "new_sd": a - b + max(-a / 2, 0)}
            rays.append(Ray(orders, likelihood, cause, ("tau",) if a and cause != _NO_EVENTS else ("mu",)))
        return rays

    def orders(self, quantity: str = "", power: int = 0) -> list[float]:
        orders = super().orders(quantity, power)
        if self.varying and orders[0] == 0 and self.rays[0].likelihood == 0:
            # The likelihood falls as mu^(−Jα), so on this knife-edge the integral over log mu is finite, at 1/(Jα).
            return [-1, orders[1] + 1, *orders[2:]]
        return orders

    def blamed(self) -> list[str]:
        return ["mu", "tau"] if "alpha" in self.priors and self.failing else super().blamed()

    def of_query(self, query: Query) -> np.ndarray:
        statistics = self.integrator.statistics
        mean, sd = self.of_parameter("mu")[0], self.of_parameter("new_sd" if query.picks else "mu")[1]
        return np.array([[mean], [sd]]) | (statistics.at(statistics.levels(query))["size"] > 0)
