"""Events in some exposure, with a log link."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import special

from hiermodels.data.dataset import COUNT, NOT_NEGATIVE, Kind, RowRule
from hiermodels.families.base import Family, Grouped, Total
from hiermodels.maths import compound, links
from hiermodels.maths.distributions import Distribution, Gamma
from hiermodels.maths.elementary import exp, formula
from hiermodels.parameters import Points

# A Poisson count is a negative binomial one whose shape is this many times its size.
LIMITING_SHAPE = 1e7


class Poisson(Family):
    name, title = "poisson", "Poisson"
    link, discrete = links.LOG, True
    conjugate: ClassVar[type[Distribution] | None] = Gamma
    keywords, kinds = {"exposure": "exposure", "expected": "exposure"}, {"exposure": NOT_NEGATIVE}
    size_role, size_multiplies_mean, sums_rows = "exposure", True, True
    has_total, has_usual_score = True, True
    overdispersed: ClassVar[str | None] = "negative_binomial"

    def outcome_kind(self, roles: Mapping[str, Any], is_pair: bool) -> Kind:
        return COUNT

    def rules(self, values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        if "exposure" in values:
            impossible = (values["outcome"] > 0) & (values["exposure"] == 0)
            yield RowRule("outcome", impossible, "no events, as the exposure is 0")

    @staticmethod
    @formula
    def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
        return outcome * eta - size * exp(eta)

    def log_constant(self, outcome: np.ndarray, size: np.ndarray) -> np.ndarray:
        return special.xlogy(outcome, size) - special.gammaln(outcome + 1)

    def bounds(self, outcome: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outcome > 0, size > 0

    def total(self, rows: Grouped, eta: np.ndarray, own: Any) -> Total:
        means = rows.size * np.exp(eta)
        events, expected = rows.total(rows.outcome), rows.total(means)
        shape = np.minimum(LIMITING_SHAPE * (1 + events + expected), self._shape_of_total(rows, means, own))
        return Total(np.log(expected / shape), means / rows.by_row(expected), (shape, events + 1), (events, shape))

    def _shape_of_total(self, rows: Grouped, means: np.ndarray, own: Any) -> Any:
        """Of the negative binomial that has the variance of a level's total."""
        return np.inf

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> compound.Compound:
        return compound.NegativeBinomialCount(mean, size)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        expected = np.where(size > 0, mean * size, 0)
        # NumPy refuses means near 2⁶³, where the Poisson noise is a part in a billion.
        return np.where(expected < 1e18, rng.poisson(np.minimum(expected, 1e18)), expected)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return size * mean, size * mean

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        return np.log((outcome + 0.5) / size), outcome + 0.5

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        return pm.Poisson.dist(pm.math.exp(eta))

    def equation(self, roles: Mapping[str, str]) -> str:
        return f"Poisson({self._mean_text(roles)})"

    def _mean_text(self, roles: Mapping[str, str]) -> str:
        return f"{roles['exposure']}[i] · exp(eta[i])" if roles else "exp(eta[i])"

    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray | float:
        return np.log1p(1 / mean_outcome)
