"""One-level models in which each group's likelihood depends on its own scalar effect alone, under any shape."""

from collections.abc import Mapping

import numpy as np

from hiermodels.data.design import Design
from hiermodels.engines.tabulated.conditional import TabulatedConditional
from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.engines.tabulated.integrator import TabulatedIntegrator
from hiermodels.engines.tabulated.priors import resolve_priors
from hiermodels.errors import check_choice
from hiermodels.populations.shapes import Shape
from hiermodels.populations.spike_slab import SpikeSlabShape
from hiermodels.populations.student_t import StudentTShape
from hiermodels.priors import Prior

SHAPES: dict[str, type[Shape]] = {shape.name: shape for shape in (Shape, StudentTShape, SpikeSlabShape)}


def shape_named(population: str, **options: float | None) -> Shape:
    """A shape from a builder's ``population``, ``nu`` and ``null``. Options that are None take their defaults."""
    check_choice("population", population, list(SHAPES))
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        owner = next(name for name, shape in SHAPES.items() if option in shape.__dataclass_fields__)
        if owner != population:
            raise ValueError(f"{option} belongs to population={owner!r}, not to {population!r}. Leave it out.")
    return SHAPES[population](**given)


def build(
    likelihood: GroupLikelihood,
    design: Design,
    design_matrix: np.ndarray,
    population: str | Shape = "normal",
    pooling: str = "partial",
    priors: Mapping[str, Prior] | None = None,
) -> tuple[TabulatedIntegrator, TabulatedConditional]:
    """The two halves of a model. ``priors`` are the user's; the rest take their defaults.

    Only partial pooling has a population, so the other poolings ignore its shape.
    """
    check_choice("pooling", pooling, ("partial", "complete", "none"))
    shape = shape_named(population) if isinstance(population, str) else population
    resolved = resolve_priors(likelihood, design, design_matrix, shape, pooling, priors or {})
    shape = shape if pooling == "partial" else Shape()
    integrator = TabulatedIntegrator(likelihood, design, design_matrix, shape, pooling, resolved)
    return integrator, TabulatedConditional(likelihood, design_matrix, shape)
