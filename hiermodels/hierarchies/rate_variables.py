"""Parts of the joint graphs of the beta-binomial and the gamma-Poisson: priors, and rates that NUTS moves well."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from hiermodels.engines.conjugate.graph import Variables
from hiermodels.graphs import hyperpriors

if TYPE_CHECKING:
    from hiermodels.hierarchies.rates import RateHierarchy


def hyperparameters(hierarchy: "RateHierarchy") -> tuple[dict[str, Any], Any]:
    """The hyperparameters' variables, and each group's shift."""
    parameters, prior = hierarchy.parameters, hierarchy.integrator.coefficient_priors
    values = hyperpriors.variables(
        parameters, [name for name in parameters.priors if name not in parameters.coefficients]
    )
    if not parameters.coefficients:
        return values, np.zeros(len(hierarchy.data.labels))
    standardised = pt.zeros(len(prior.mean))
    if (normal := np.flatnonzero(prior.nu == np.inf)).size:
        factor = prior.sd[normal, None] * prior.cholesky[np.ix_(normal, normal)]
        standardised = standardised[normal].set(pm.MvNormal("normal_coefficient", prior.mean[normal], chol=factor))
    if (heavy := np.flatnonzero(prior.nu < np.inf)).size:
        variable = pm.StudentT("standardised_coefficient", prior.nu[heavy], prior.mean[heavy], sigma=prior.sd[heavy])
        standardised = standardised[heavy].set(variable)
    pm.Deterministic("coefficient", standardised / hierarchy.layout.design.scale, dims="term")
    return values, pt.dot(hierarchy.layout.matrix[:, 1:], standardised)


def named(values: Variables, **derived: Any) -> list[Any]:
    """The variables of these names, with any that have no prior recorded as functions of those that do."""
    return [values[name] if name in values else pm.Deterministic(name, value) for name, value in derived.items()]


class _AboutMode(Transform):
    """Lets the sampler move θ on the link scale, about its conditional mode and in units of its conditional sd.

    A group with little data ends up non-centred, and one with much data centred. ``locate`` gives the mode and the sd
    from θ's own two parameters, which are the last of its inputs.
    """

    name = "offset"
    ndim_supp = 0

    def __init__(self, locate: Callable[[Any, Any], tuple[Any, Any]], is_proportion: bool) -> None:
        self.locate, self.is_proportion = locate, is_proportion

    def _link(self, value: Any, *inputs: Any) -> Any:
        mode, sd = self.locate(*inputs[-2:])
        return mode + sd * value

    def forward(self, value: Any, *inputs: Any) -> Any:
        mode, sd = self.locate(*inputs[-2:])
        return ((pm.math.logit(value) if self.is_proportion else pt.log(value)) - mode) / sd

    def backward(self, value: Any, *inputs: Any) -> Any:
        link = self._link(value, *inputs)
        return pt.sigmoid(link) if self.is_proportion else pt.exp(link)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        link = self._link(value, *inputs)
        log_jacobian = -pt.softplus(link) - pt.softplus(-link) if self.is_proportion else link
        return log_jacobian + pt.log(self.locate(*inputs[-2:])[1])


def _effects(
    kind: str, shapes: tuple[Any, Any], transform: _AboutMode, logp: Callable[..., Any], random: Callable[..., Any]
) -> Any:
    """θ, starting at its conditional mode. PyMC's own densities lose their digits as tau nears zero."""
    return pm.CustomDist(
        "theta",
        *shapes,
        logp=logp,
        random=random,
        support_point=lambda rv, size, a, b: transform.backward(pt.zeros_like(rv), a, b),
        default_transform=transform,
        class_name=kind,
        dims="group",
    )


def _log_gamma_excess(x: Any) -> Any:
    """log Γ(x) − (x log x − x), which stays small. Stock operations only, so that any backend can sample it."""
    small, large = pt.minimum(x, 1000), pt.maximum(x, 1000)
    series = (np.log(2 * np.pi) - pt.log(large)) / 2 + 1 / (12 * large) - 1 / (360 * large**3)
    return pt.where(x < 1000, pt.gammaln(small) - small * (pt.log(small) - 1), series)


def _beta_density(theta: Any, a: Any, b: Any) -> Any:
    """By way of the density of logit θ, at its distance from log(a/b)."""
    # PyTensor rewrites these two forms in terms of the logit, so they stay finite where θ rounds to 0 or 1.
    log_theta, log_rest = pt.log(theta), pt.log(1 - theta)
    distance = log_theta - log_rest - pt.log(a / b)
    # Mirrored so that the exponential cannot overflow.
    own, x = pt.where(distance < 0, a, b), -pt.abs(distance)
    kernel = own * x - (a + b) * pt.log1p(own / (a + b) * pt.expm1(x)) - log_theta - log_rest
    return kernel + _log_gamma_excess(a + b) - _log_gamma_excess(a) - _log_gamma_excess(b)


def _gamma_density(theta: Any, a: Any, b: Any) -> Any:
    distance = pt.log(theta) - pt.log(a / b)
    return a * (distance - pt.expm1(distance)) - _log_gamma_excess(a) - pt.log(theta)


def beta_rates(alpha: Any, beta: Any, events: np.ndarray, trials: np.ndarray) -> Any:
    """theta ~ Beta(alpha, beta). The data only choose the sampler's coordinates."""

    def locate(alpha: Any, beta: Any) -> tuple[Any, Any]:
        a, b = alpha + events, beta + (trials - events)
        return pt.log(a / b), pt.sqrt(1 / a + 1 / b)

    def random(alpha: np.ndarray, beta: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        return rng.beta(alpha, beta, size)

    return _effects("Beta", (alpha, beta), _AboutMode(locate, is_proportion=True), _beta_density, random)


def gamma_rates(alpha: Any, beta: Any, events: np.ndarray, exposure: np.ndarray) -> Any:
    """theta ~ Gamma(shape alpha, rate beta). The data only choose the sampler's coordinates."""

    def locate(alpha: Any, beta: Any) -> tuple[Any, Any]:
        return pt.log((alpha + events) / (beta + exposure)), (alpha + events) ** -0.5

    def random(alpha: np.ndarray, beta: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        return rng.gamma(alpha, 1 / beta, size)

    return _effects("Gamma", (alpha, beta), _AboutMode(locate, is_proportion=False), _gamma_density, random)
