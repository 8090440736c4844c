"""How the group effects are distributed, given the hyperparameters. ``SHAPES`` lists what ``population=`` can name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from hiermodels.errors import check_choice
from hiermodels.populations.shapes import Shape
from hiermodels.populations.spike_slab import SpikeSlabShape
from hiermodels.populations.student_t import StudentTShape

SHAPES: dict[str, type[Shape]] = {shape.name: shape for shape in (Shape, StudentTShape, SpikeSlabShape)}
_OWNERS = {option.name: name for name, shape in SHAPES.items() for option in fields(shape)}


def chosen_shape(options: Mapping[str, Any]) -> Shape:
    """From ``population`` and the shape's own options, among any others. Those that are None take their defaults."""
    population = options.get("population", Shape.name)
    check_choice("population", population, list(SHAPES))
    given = {option: options[option] for option in _OWNERS if options.get(option) is not None}
    for option in given:
        if (owner := _OWNERS[option]) != population:
            raise ValueError(f"{option} belongs to population={owner!r}, not to {population!r}. Leave it out.")
    return SHAPES[population](**given)
