"""Successes in trials, with a logit link."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import special

from hiermodels.data.dataset import BINARY, COUNT, Kind, RowRule
from hiermodels.data.formula.trials import PROPORTION
from hiermodels.families.base import Family, Grouped, Total
from hiermodels.maths import compound, links
from hiermodels.maths.distributions import Beta, Distribution
from hiermodels.maths.elementary import exp, log1p
from hiermodels.parameters import Points


def _is_risk(x: np.ndarray) -> np.ndarray:
    return (x > 0) & (x < 1)


RISK = Kind("a predicted risk strictly between 0 and 1 (for expected counts, use family='poisson')", _is_risk)


class Binomial(Family):
    name, other_names, title = "binomial", ("bernoulli",), "binomial"
    link, discrete, conjugate = links.LOGIT, True, Beta
    keywords = {"trials": "trials", "failures": "failures", "weights": "weights", "expected": "risk"}
    kinds = {"trials": COUNT, "failures": COUNT, "weights": COUNT, "risk": RISK}
    size_role, sums_rows = "trials", True

    def outcome_kind(self, roles: Mapping[str, Any], is_pair: bool) -> Kind:
        if "weights" in roles:
            return PROPORTION
        return COUNT if is_pair or roles.keys() & {"trials", "failures"} else BINARY

    def rules(self, values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        if "trials" in values:
            yield RowRule("outcome", values["outcome"] > values["trials"], "no more than the row's trials")

    @staticmethod
    def log_density(outcome: Any, size: Any, eta: Any, own: Any) -> Any:
        """y·eta − n·log(1 + exp(eta)), mirrored above zero so that nothing overflows or cancels."""
        is_above = (eta > 0) * 1.0
        return (outcome - size * is_above) * eta - size * log1p(exp((1 - 2 * is_above) * eta))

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
        return special.logit((outcome + share) / (size + 1)), size * share * (1 - share)

    def observe(self, name: str, outcome: np.ndarray, size: np.ndarray | None, eta: Any, own: Any) -> None:
        import pymc as pm

        if size is None:
            pm.Bernoulli(name, logit_p=eta, observed=outcome.astype(np.int64), dims="row")
        else:
            pm.Binomial(name, size.astype(np.int64), logit_p=eta, observed=outcome.astype(np.int64), dims="row")

    def equation(self, roles: Mapping[str, str]) -> str:
        trials = f"{roles['trials']}[i]" if "trials" in roles else "1"
        return f"Binomial({trials}, expit(eta[i]))"

    def link_variance(self, points: Points, mean_outcome: float) -> float:
        return np.pi**2 / 3
