"""Parts of the joint graphs of normal-normal and linear growth: centres, and effects that NUTS moves well.

The effects have the textbook's distributions. Their transforms let the sampler move them about their conditional means,
in conditional sds, so a group with little data ends up non-centred and one with much data centred. A transform sees
only its variable's own parameters, so it takes sigma at its least-squares estimate, which changes no density.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from hiermodels import priors
from hiermodels.graphs import hyperpriors

if TYPE_CHECKING:
    from hiermodels.hierarchies.normal import NormalHierarchy

type Line = Sequence[Any]
"""An intercept and a slope."""


def centres(hierarchy: "NormalHierarchy") -> list[Any]:
    """Variables for the means and coefficients, and from them each group's centre for each effect."""
    design, coefficients = hierarchy.layout.matrix, {}
    for name, (index, scale) in hierarchy.integrator.slots.items():
        spread = hierarchy.typical(hierarchy.parameters.spreads[index // design.shape[1]]) / np.sqrt(len(design))
        label = name if name in hierarchy.parameters.centres else f"coefficient_{index}"
        start = hierarchy.fits.pooled_fit[index] / scale
        coefficients[name] = hyperpriors.variable(label, hierarchy.parameters.priors[name], start, spread / scale)
    if not hierarchy.parameters.coefficients:
        return list(coefficients.values())
    pm.Deterministic(
        "coefficient", pt.stack([coefficients[name] for name in hierarchy.parameters.coefficients]), dims="term"
    )
    scaled = [coefficients[name] * scale for name, (_, scale) in hierarchy.integrator.slots.items()]
    width = design.shape[1]
    return [
        sum(c * x for c, x in zip(scaled[i : i + width], design.T, strict=True)) for i in range(0, len(scaled), width)
    ]


def separate_effects(hierarchy: "NormalHierarchy") -> list[Any]:
    """With no pooling: each effect of each group, under a flat prior."""
    effects = []
    for name, effect in hierarchy.layout.effects.items():
        estimate, size = hierarchy.layout.observed(effect)
        sd = hierarchy.typical("sigma") / np.sqrt(size)
        effects.append(hyperpriors.variable(name, priors.Flat(), estimate, sd, dims="group"))
    return effects


class ConditionalMean(Transform):
    """For θ ~ Normal(centre, tau²), given each group's own estimate and its precision."""

    name = "offset"
    ndim_supp = 0

    def __init__(self, stats: Mapping[str, np.ndarray], sigma: float) -> None:
        self.estimate, self.precision = stats["estimate"][:, 0], stats["size"] / sigma**2

    def _locate(self, centre: Any, tau: Any) -> tuple[Any, Any]:
        gain = self.precision * tau**2
        return centre + (self.estimate - centre) * gain / (1 + gain), tau / pt.sqrt(1 + gain)

    def forward(self, value: Any, *inputs: Any) -> Any:
        mean, sd = self._locate(*inputs[-2:])
        return (value - mean) / sd

    def backward(self, value: Any, *inputs: Any) -> Any:
        mean, sd = self._locate(*inputs[-2:])
        return mean + sd * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self._locate(*inputs[-2:])[1])


class _ConditionalLine(Transform):
    """For (intercept, slope) ~ Normal(centre, L L'). The line is centre + L ε, and the offsets whiten ε."""

    name = "offset"
    ndim_supp = 1

    def __init__(self, stats: Mapping[str, np.ndarray], sigma: float) -> None:
        self.estimate, self.time = stats["estimate"], stats["mean_time"]
        # A group's rows amount to two independent ones: its level at its mean time, and its slope.
        self.precisions = stats["rows"] / sigma**2, stats["time_spread"] / sigma**2

    def _dot(self, x: Line, y: Line) -> Any:
        """The product of two lines under the precision of a group's rows."""
        levels = (x[0] + x[1] * self.time) * (y[0] + y[1] * self.time)
        return self.precisions[0] * levels + self.precisions[1] * x[1] * y[1]

    def _locate(self, centre: Any, tau: Any, rho: Any) -> tuple[Line, Line, Line, Any]:
        """The conditional mean, the line that each of the two offsets adds, and the area that those span."""
        first, second = (tau[..., 0], rho * tau[..., 1]), (0, pt.sqrt(1 - rho**2) * tau[..., 1])
        root_1 = pt.sqrt(1 + self._dot(first, first))
        cross = self._dot(first, second) / root_1
        root_2 = pt.sqrt(1 + self._dot(second, second) - cross**2)
        step_1 = first[0] / root_1, first[1] / root_1
        step_2 = -cross * step_1[0] / root_2, (second[1] - cross * step_1[1]) / root_2
        gap = self.estimate[:, 0] - centre[..., 0], self.estimate[:, 1] - centre[..., 1]
        pulls = self._dot(step_1, gap), self._dot(step_2, gap)
        mean = [centre[..., i] + step_1[i] * pulls[0] + step_2[i] * pulls[1] for i in range(2)]
        return mean, step_1, step_2, first[0] * second[1] / (root_1 * root_2)

    def forward(self, value: Any, *inputs: Any) -> Any:
        mean, first, second, area = self._locate(*inputs[-3:])
        gap = value[..., 0] - mean[0], value[..., 1] - mean[1]
        by_cramer = gap[0] * second[1] - gap[1] * second[0], gap[1] * first[0] - gap[0] * first[1]
        return pt.stack([part / area for part in by_cramer], axis=-1)

    def backward(self, value: Any, *inputs: Any) -> Any:
        mean, first, second, _ = self._locate(*inputs[-3:])
        return pt.stack([mean[i] + first[i] * value[..., 0] + second[i] * value[..., 1] for i in range(2)], axis=-1)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self._locate(*inputs[-3:])[3])


def _line_density(line: Any, centre: Any, tau: Any, rho: Any) -> Any:
    """Written out, since ``pm.MvNormal`` would factorise a matrix for each group."""
    first, second = ((line[..., i] - centre[..., i]) / tau[..., i] for i in range(2))
    distance = first**2 + (second - rho * first) ** 2 / (1 - rho**2)
    return -distance / 2 - pt.log(2 * np.pi * tau[..., 0] * tau[..., 1] * pt.sqrt(1 - rho**2))


def _draw_lines(
    centre: np.ndarray, tau: np.ndarray, rho: np.ndarray, rng: np.random.Generator, size: Any
) -> np.ndarray:
    first, second = rng.standard_normal((2, *size))
    return centre + tau * np.stack([first, rho * first + np.sqrt(1 - rho**2) * second], axis=-1)


def bivariate_normal_lines(centre: Any, tau: Any, rho: Any, hierarchy: "NormalHierarchy") -> Any:
    """line ~ Normal(centre; sds tau; correlation rho). The data only choose the sampler's coordinates."""
    transform = _ConditionalLine(hierarchy.fits.stats, hierarchy.typical("sigma"))
    pm.modelcontext(None).add_coord("effect", list(hierarchy.layout.effects))
    return pm.CustomDist(
        "line",
        centre,
        tau,
        rho,
        logp=_line_density,
        random=_draw_lines,
        support_point=lambda rv, size, *parameters: transform.backward(pt.zeros_like(rv), *parameters),
        signature="(k),(k),()->(k)",
        default_transform=transform,
        class_name="BivariateNormal",
        dims=("group", "effect"),
    )
