"""Models in which each group's likelihood depends on one scalar effect, under a population of any shape.

A shape is a finite mixture of normals, and each is updated as a normal population would be. So the effects are
integrated out, even where a group's own posterior has two modes, and NUTS samples the rest.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hiermodels.data.design import Design
from hiermodels.data.query import GROUP
from hiermodels.data.regression import Regression
from hiermodels.engines.tabulated.conditional import TabulatedConditional
from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.engines.tabulated.marginals import GroupMarginals
from hiermodels.engines.tabulated.one_level import OneLevelIntegrator
from hiermodels.engines.tabulated.priors import resolve_priors
from hiermodels.engines.tabulated.regression import RegressionIntegrator
from hiermodels.populations.pooling import PARTIAL, Pooling
from hiermodels.populations.shapes import Shape
from hiermodels.priors import Prior

if TYPE_CHECKING:
    from hiermodels.engines.gaussian import GaussianIntegrator

__all__ = ["OneLevelIntegrator", "RegressionIntegrator", "TabulatedConditional", "build", "build_regression"]


def build(
    likelihood: GroupLikelihood,
    design: Design,
    design_matrix: np.ndarray,
    shape: Shape,
    pooling: Pooling = PARTIAL,
    priors: Mapping[str, Prior] | None = None,
) -> tuple[OneLevelIntegrator, TabulatedConditional]:
    """The two halves of a model with one row a group. ``priors`` are the user's; the rest take their defaults.

    Only partial pooling has a population, so the other poolings ignore its shape.
    """
    resolved = resolve_priors(likelihood, design, design_matrix, shape, pooling, priors or {})
    groups = GroupMarginals(likelihood, design_matrix, shape if pooling.has_spread else Shape())
    conditional = TabulatedConditional(groups, GROUP, np.eye(design_matrix.shape[1]))
    return OneLevelIntegrator(groups, design, pooling, resolved), conditional


def build_regression(
    regression: Regression, normal: "GaussianIntegrator", shape: Shape
) -> tuple[RegressionIntegrator, TabulatedConditional]:
    """The two halves of the model that has the rows and priors of ``normal``, and a population of this shape.

    The regression has one factor with one effect, and the shape has no spike.
    """
    integrator = RegressionIntegrator(regression, normal, shape)
    to_user, within = integrator.standardisation.to_user, integrator.within
    return integrator, TabulatedConditional(integrator.groups, regression.largest.name, to_user, within)
