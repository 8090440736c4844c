"""Multilevel models with one effect a level, from a Student-t population.

The t is a finite mixture of normals (``populations/student_t.py``), and each is updated as a normal population would
be. So the effects are integrated out, even where a level's own posterior has two modes, and NUTS samples the rest.
"""

from hiermodels.data.regression import Regression
from hiermodels.engines.gaussian import GaussianIntegrator
from hiermodels.engines.general import QuadratureIntegrator
from hiermodels.engines.general.layout import Layout
from hiermodels.engines.heavy_tailed.conditional import HeavyTailedConditional
from hiermodels.engines.heavy_tailed.integrator import HeavyTailedIntegrator
from hiermodels.engines.heavy_tailed.levels import CountLevels, NormalLevels
from hiermodels.populations.shapes import Shape


def build(
    regression: Regression, normal: GaussianIntegrator | QuadratureIntegrator, shape: Shape
) -> tuple[HeavyTailedIntegrator, HeavyTailedConditional]:
    """The two halves of the model that has the rows and priors of ``normal``, and a population of this shape."""
    if isinstance(normal, QuadratureIntegrator):
        integrator = HeavyTailedIntegrator(CountLevels(normal), normal, shape)
    else:
        priors = {name: normal.parameters.priors[name] for name in regression.coefficients}
        levels = NormalLevels(Layout(regression, "normal", normal.population, priors))
        integrator = HeavyTailedIntegrator(levels, normal, shape)
    return integrator, HeavyTailedConditional(integrator)
