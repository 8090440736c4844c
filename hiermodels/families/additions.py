"""What a call can add to a family: known errors, censoring, a predictor for its scale, and extra zeros.

Each is a class that goes in front of the family's own, in that order from the inside, and wraps its density.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from hiermodels.data.dataset import Kind
from hiermodels.families.base import Density, Family
from hiermodels.families.continuous import LEFT, MEASURED, RIGHT, ZERO, Continuous
from hiermodels.maths.elementary import exp, formula, log1p, sign, softplus, step
from hiermodels.parameters import Points

# Under this key, points hold each row's log odds of an extra zero.
ZERO_LOGIT = "[zero]"
IMPOSSIBLE = -1e4


class Censored(Continuous):
    """Some rows are known only to lie above, or below, their outcome."""

    has_closed_form, has_usual_score = False, False

    def coded(
        self, outcome: np.ndarray, size: np.ndarray | None, censored: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        codes = None if censored is None else np.array([MEASURED, RIGHT, LEFT])[censored.astype(int)]
        return super().coded(outcome, size)[0], codes

    @classmethod
    @cache
    def density(cls) -> Density:
        of_measured, log_tail = super().density(), cls.log_tail

        @formula
        def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
            is_censored = step(size - MEASURED)
            tail = log_tail(outcome, eta, own, is_censored - 2 * step(size - RIGHT))
            return (1 - is_censored) * of_measured(outcome, size, eta, own, further) + is_censored * tail

        return log_density

    def log_constant(self, outcome: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.where(size == MEASURED, super().log_constant(outcome, size), 0)

    def width(self, own: Any, further: Any) -> Any:
        return np.minimum(super().width(own, further), own[0])

    def bounds(self, outcome: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return size != LEFT, size != RIGHT

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        estimates, precisions = super().rough_rows(outcome, np.ones(len(size)), own)
        return estimates, np.where(size == MEASURED, precisions, precisions / 4)

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm

        lower = np.where(size == LEFT, observed, -np.inf) if np.any(size == LEFT) else None
        upper = np.where(size == RIGHT, observed, np.inf) if np.any(size == RIGHT) else None
        return pm.Censored.dist(super().distribution(observed, None, eta, own, further), lower, upper)


class KnownErrors(Continuous):
    """Normal rows with no sigma, where the closed form does not apply. The density's size is a row's variance."""

    has_closed_form, priors, scale = False, {}, None

    def coded(
        self, outcome: np.ndarray, size: np.ndarray | None, censored: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return outcome, None if size is None else size**2

    @classmethod
    @cache
    def density(cls) -> Density:
        inner = super().density()

        @formula
        def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
            return inner(outcome, size, eta, (size**0.5,), further)

        return log_density


class VaryingScale(Family):
    """A row's scale is the family's own times exp of the first further predictor."""

    has_closed_form, has_total, log_normaliser = False, False, None

    @classmethod
    @cache
    def density(cls) -> Density:
        inner, normaliser = super().density(), super().log_normaliser or _nothing

        @formula
        def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
            own_row = own[0] * exp(further[0]), own[-1]
            return inner(outcome, size, eta, own_row, further) + normaliser(outcome, own_row)

        return log_density

    def width(self, own: Any, further: Any) -> Any:
        return super().width([own[0] * np.exp(further[0]), own[-1]], further)


@formula
def _nothing(outcome: Any, own: Any) -> Any:
    return 0.0


class ExtraZeros(Family):
    """A row is zero with a chance whose logit is the last further predictor, and otherwise from the family."""

    has_closed_form, has_total, has_usual_score, sums_rows, conjugate = False, False, False, False, None

    @staticmethod
    def zero_cases(outcome: Any, size: Any) -> tuple[Any, Any]:
        """A formula for whether a row could be an extra zero, and whether it must be."""
        raise NotImplementedError

    @classmethod
    @cache
    def density(cls) -> Density:
        inner, zero_cases = super().density(), cls.zero_cases

        @formula
        def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
            """log(could × exp(logit) + the family's probability) − log(1 + exp(logit))."""
            (could, must), logit = zero_cases(outcome, size), further[1]
            usual = (1 - must) * inner(outcome, size, eta, own, further) + must * IMPOSSIBLE
            is_likelier, gap = could * step(logit - usual), sign(logit - usual) * (logit - usual)
            return is_likelier * logit + (1 - is_likelier) * usual + could * log1p(exp(-gap)) - softplus(logit)

        return log_density

    @property
    def noted_values(self) -> dict[str, float]:
        return {"p_zero": 0.0}

    def further_values(self, points: Points, outcome: np.ndarray) -> tuple[Any, Any]:
        return 0.0, points[ZERO_LOGIT]

    def expected(self, points: Points, mean: np.ndarray) -> np.ndarray:
        return special.expit(-points[ZERO_LOGIT]) * super().expected(points, mean)

    def chance(self, points: Points, mean: np.ndarray, at: np.ndarray) -> np.ndarray:
        return special.expit(-points[ZERO_LOGIT]) * super().chance(points, mean, at)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        is_extra = rng.logistic(size=mean.shape) < points[ZERO_LOGIT]
        return np.where(is_extra, 0.0, super().simulate(points, mean, size, rng))  # type: ignore[safe-super]

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        expected, variance = super().moments(points, mean, size)  # type: ignore[safe-super]
        kept = special.expit(-points[ZERO_LOGIT])
        return kept * expected, kept * (variance + (1 - kept) * expected**2)

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        inner, codes = super().distribution, np.ones(len(observed)) if size is None else size

        def draw(logit: Any, eta: Any, *rest: Any) -> Any:
            usual = inner(observed, size, eta, rest[:-1], further)
            return pt.switch(pm.Bernoulli.dist(logit_p=logit), 0, usual)

        def logp(value: Any, logit: Any, eta: Any, *own: Any) -> Any:
            could, must = self.zero_cases(value, codes)
            usual = pm.logp(inner(observed, size, eta, own, further), pt.switch(must, 0.5, value))
            either = pt.switch(must, logit, pt.switch(could, pt.logaddexp(logit, usual), usual))
            return either - pt.softplus(logit)

        dtype = "int64" if self.discrete else "float64"
        return pm.CustomDist.dist(further, eta, *own, dist=draw, logp=logp, dtype=dtype, class_name="ExtraZeros")

    def equation(self, roles: Mapping[str, str]) -> str:
        return f"0 with chance expit(zero[i]), or else {super().equation(roles)}"  # type: ignore[safe-super]


class ZeroInflated(ExtraZeros):
    """For counts, whose family gives zeros too (Lambert, 1992)."""

    is_log_concave = False

    @staticmethod
    @formula
    def zero_cases(outcome: Any, size: Any) -> tuple[Any, Any]:
        return step(0.5 - outcome), 0.0


class Hurdle(ExtraZeros, Continuous):
    """For measurements. A row that is censored on the left could be a zero."""

    def outcome_kind(self, roles: Mapping[str, Any], is_pair: bool) -> Kind:
        expected = "zero, or " + self.outcome.expected.partition(" (")[0]
        return Kind(expected, self._is_valid)

    def _is_valid(self, x: np.ndarray) -> np.ndarray:
        return (x == 0) | self.outcome.valid(x)

    def coded(
        self, outcome: np.ndarray, size: np.ndarray | None, censored: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """A zero has no place on the link scale, so a usual value stands in for it, which the density ignores."""
        is_zero = outcome == 0
        usual = 0.5 if is_zero.all() else np.median(outcome[~is_zero])
        coded, codes = super().coded(np.where(is_zero, usual, outcome), size, censored)
        return coded, np.where(is_zero, ZERO, MEASURED if codes is None else codes)

    @staticmethod
    @formula
    def zero_cases(outcome: Any, size: Any) -> tuple[Any, Any]:
        return step(size - RIGHT), step(size - LEFT)

    def log_constant(self, outcome: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.where(size == ZERO, 0, super().log_constant(outcome, size))

    def bounds(self, outcome: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below, above = super().bounds(outcome, size)
        return below & (size != ZERO), above & (size != ZERO)

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        estimates, precisions = super().rough_rows(outcome, size, own)
        return estimates, np.where(size == ZERO, 0, precisions)
