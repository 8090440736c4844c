"""The exact posterior, by quadrature on a grid. It uses NumPy and SciPy alone.

``adaptive`` is the default grid, made of a ``patch`` for each mode. ``step`` is the textbook's, on a given box.
"""

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.errors import NoExactSolutionError
from hiermodels.inference.grid.adaptive import AdaptiveGrid
from hiermodels.inference.grid.base import Grid, stated_log_density
from hiermodels.inference.grid.patch import FEW, MANY, MOST_NODES, PatchSettings
from hiermodels.inference.grid.step import StepGrid
from hiermodels.inference.points import Fixed, Source

__all__ = [
    "FEW",
    "MANY",
    "AdaptiveGrid",
    "Grid",
    "PatchSettings",
    "StepGrid",
    "log_evidence",
    "mass_by_range",
    "require_grid",
    "solve",
    "stated_log_density",
]


def solve(integrator: Integrator) -> Source:
    """The exact posterior of the hyperparameters."""
    require_grid(integrator)
    return AdaptiveGrid(integrator) if integrator.parameters.dimensions else Fixed(integrator)


def require_grid(integrator: Integrator) -> None:
    if not integrator.has_grid:
        parameters = integrator.parameters
        reason = (
            "its coefficients do not integrate out"
            if parameters.dimensions > len(parameters.sampled)
            else f"it has {parameters.dimensions} variance parameters, and a grid can take {max(MOST_NODES)}"
        )
        raise NoExactSolutionError(f"This model has no exact solution, because {reason}. Use fit() (--method nuts).")


def log_evidence(source: Source) -> float:
    """The log of the integral of prior times likelihood."""
    if isinstance(source, Grid):
        return source.log_evidence
    return float(source.integrator.log_posterior(np.empty((1, 0)))[0])


def mass_by_range(integrator: Integrator, groups: int, steps: int) -> dict[str, np.ndarray]:
    """The log mass within 2, 4, 8, … of a rough estimate, and the log of what each step adds."""
    require_grid(integrator)
    if not integrator.parameters.dimensions > 0 or steps > 7:
        raise ValueError("mass_by_range needs a model with sampled hyperparameters, and at most 7 steps.")
    dimensions, centre = integrator.parameters.dimensions, integrator.parameters.start()
    # Nodes are about an sd apart at the centre, and ever further apart outwards.
    scale = 0.5 / np.sqrt(groups)
    reach = np.arcsinh(2.0**steps / scale)
    x = np.linspace(-reach, reach, {1: 4000, 2: 240, 3: 70}.get(dimensions, 30))
    mesh = np.stack(np.meshgrid(*[x] * dimensions, indexing="ij"), axis=-1).reshape(-1, dimensions)
    offsets = scale * np.sinh(mesh)
    log_volume = np.log(scale * np.cosh(mesh) * (x[1] - x[0])).sum(axis=1)
    log_mass = integrator.log_posterior(centre + offsets) + log_volume
    shell = np.ceil(np.log2(np.abs(offsets).max(axis=1))).clip(1, steps)
    added = np.array([special.logsumexp(log_mass[shell == step]) for step in range(1, steps + 1)])
    return {
        "half_width": 2.0 ** np.arange(1, steps + 1),
        "log_mass": np.logaddexp.accumulate(added),
        "log_added": added,
    }
