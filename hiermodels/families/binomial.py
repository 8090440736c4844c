"""Successes in trials, with a logit, probit or complementary log-log link."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from hiermodels.data.dataset import BINARY, COUNT, Kind, RowRule
from hiermodels.data.formula.trials import PROPORTION
from hiermodels.families.base import Density, Family, Grouped, Total
from hiermodels.families.latent import LATENTS, LOGISTIC
from hiermodels.maths import compound
from hiermodels.maths.distributions import Beta, Distribution
from hiermodels.maths.elementary import exp, formula
from hiermodels.maths.links import LOGIT
from hiermodels.parameters import Points


def _is_risk(x: np.ndarray) -> np.ndarray:
    return (x > 0) & (x < 1)


RISK = Kind("a predicted risk strictly between 0 and 1 (for expected counts, use family='poisson')", _is_risk)


class Binomial(Family):
    name, other_names, title = "binomial", ("bernoulli",), "binomial"
    link, discrete, conjugate = LOGIT, True, Beta
    keywords = {"trials": "trials", "failures": "failures", "weights": "weights", "expected": "risk"}
    kinds = {"trials": COUNT, "failures": COUNT, "weights": COUNT, "risk": RISK}
    size_role, sums_rows = "trials", True
    links, latent, has_usual_score = LATENTS, LOGISTIC, True

    @property
    def has_total(self) -> bool:  # type: ignore[override]
        return self.latent is LOGISTIC

    def outcome_kind(self, roles: Mapping[str, Any], is_pair: bool) -> Kind:
        if "weights" in roles:
            return PROPORTION
        return COUNT if is_pair or roles.keys() & {"trials", "failures"} else BINARY

    def rules(self, values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        if "trials" in values:
            yield RowRule("outcome", values["outcome"] > values["trials"], "no more than the row's trials")

    @classmethod
    @cache
    def density(cls) -> Density:
        log_binomial = cls.latent.log_binomial
        return formula(lambda outcome, size, eta, own, further: log_binomial(outcome, size, eta))

    def log_constant(self, outcome: np.ndarray, size: np.ndarray) -> np.ndarray:
        is_mixed = (outcome > 0) & (outcome < size)
        return np.where(is_mixed, -special.betaln(outcome + 1, size - outcome + 1) - np.log1p(size), 0)

    def bounds(self, outcome: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outcome > 0, outcome < size

    def total(self, rows: Grouped, eta: np.ndarray, own: Any) -> Total:
        """Exact if a level's rows have equal risks. Otherwise the total is matched in mean and variance."""
        events, trials = rows.total(rows.outcome), rows.total(rows.size)
        chance, rest = special.expit(eta), special.expit(-eta)
        expected, others = rows.total(rows.size * chance), rows.total(rows.size * rest)
        weights = rows.size * chance * rest * rows.by_row(trials / (expected * others))
        # Unequal risks make the total vary less, as would more trials that each counted for less.
        narrowing = np.minimum(rows.total(weights), 1)

        def shapes(events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return (events - 0.5) / narrowing + 0.5, (trials - events + 0.5) / narrowing + 0.5

        return Total(np.log(expected / others), weights, shapes(trials - events), shapes(events))

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> compound.Compound:
        return compound.BetaBinomialCount(mean, size)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(size.astype(np.int64), mean).astype(float)

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return size * mean, size * mean * (1 - mean)

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        share = (outcome.sum() + 0.5) / (size.sum() + 1)
        return self.link.forward((outcome + share) / (size + 1)), size * self.link.derivative(share) ** 2 / (
            share * (1 - share)
        )

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        chance = {"logit_p": eta} if self.latent is LOGISTIC else {"p": exp(self.latent.log_binomial(1, 1, eta))}
        return pm.Bernoulli.dist(**chance) if size is None else pm.Binomial.dist(size.astype(np.int64), **chance)

    def equation(self, roles: Mapping[str, str]) -> str:
        trials = f"{roles['trials']}[i]" if "trials" in roles else "1"
        return f"Binomial({trials}, {self.latent.function_name}(eta[i]))"

    def link_variance(self, points: Points, mean_outcome: float) -> float:
        return self.latent.variance
