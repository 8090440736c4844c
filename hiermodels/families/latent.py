"""The links of binomial and ordinal outcomes. Each is the distribution of a latent variable, which thresholds cut."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hiermodels.maths import links
from hiermodels.maths.elementary import (
    LOG_ROOT_2_PI,
    exp,
    formula,
    log,
    log1mexp,
    log1p,
    log_ndtr,
    log_normal_tail,
    sign,
    softplus,
    step,
)


class Latent(NamedTuple):
    """The link's inverse is its distribution function F. The rest are formulas, as in ``maths.elementary``.

    Attributes:
        log_binomial: From events, trials and x, the log of F(x)^events × (1 − F(x))^(trials − events).
        log_between: From low, high and the gap between them, the log of F(high) − F(low).
    """

    link: links.Link
    variance: float
    log_density: Callable[[Any], Any]
    log_binomial: Callable[[Any, Any, Any], Any]
    log_between: Callable[[Any, Any, Any], Any]
    function_name: str

    def quantile(self, chance: Any, pt: Any) -> Any:
        """The link in PyTensor, which is given as ``pt``."""
        if self.link is links.PROBIT:
            return -np.sqrt(2) * pt.erfcinv(2 * chance)
        return pt.log(-pt.log1p(-chance)) if self.link is links.CLOGLOG else pt.log(chance) - pt.log1p(-chance)


def logistic_log_density(x: Any) -> Any:
    return x - 2 * softplus(x)


@formula
def _logistic_binomial(events: Any, trials: Any, x: Any) -> Any:
    is_above = step(x)
    return (events - trials * is_above) * x - trials * log1p(exp((1 - 2 * is_above) * x))


@formula
def _logistic_between(low: Any, high: Any, gap: Any) -> Any:
    """The product F(high) × (1 − F(low)) × (1 − exp(−gap)), mirrored as in ``softplus``, with one logarithm."""
    rest = (1 - exp(-gap) + 1e-300) / ((1 + exp(-sign(low) * low)) * (1 + exp(sign(-high) * high)))
    return log(rest) - step(low) * low + step(-high) * high


def _normal_log_density(x: Any) -> Any:
    return -x * x / 2 - LOG_ROOT_2_PI


@formula
def _normal_binomial(events: Any, trials: Any, x: Any) -> Any:
    smaller, is_above = log_normal_tail(sign(x) * x), step(x)
    in_smaller = is_above * (trials - events) + (1 - is_above) * events
    return in_smaller * smaller + (trials - in_smaller) * log1p(-exp(smaller))


@formula
def _normal_between(low: Any, high: Any, gap: Any) -> Any:
    """Mirrored so that the interval's middle is below zero, where the logs keep their digits."""
    is_above = step(low + high)
    top = (1 - is_above) * high - is_above * low
    below_top = log_ndtr(top)
    return below_top + log1mexp(below_top - log_normal_tail(gap - top))


def _extreme_log_density(x: Any) -> Any:
    return x - exp(x)


@formula
def _extreme_binomial(events: Any, trials: Any, x: Any) -> Any:
    return events * log1mexp(exp(x)) - (trials - events) * exp(x)


@formula
def _extreme_between(low: Any, high: Any, gap: Any) -> Any:
    return log1mexp(exp(high + log1mexp(gap))) - exp(low)


LOGISTIC = Latent(links.LOGIT, np.pi**2 / 3, logistic_log_density, _logistic_binomial, _logistic_between, "expit")
NORMAL = Latent(links.PROBIT, 1.0, _normal_log_density, _normal_binomial, _normal_between, "Phi")
EXTREME = Latent(
    links.CLOGLOG, np.pi**2 / 6, _extreme_log_density, _extreme_binomial, _extreme_between, "inverse cloglog"
)
LATENTS = {latent.link.name: latent for latent in (LOGISTIC, NORMAL, EXTREME)}
