"""Shapes of a population of scalar effects.

Each is a mixture of normals about the centre, whose sds are fixed multiples of ``tau``, and may have a point mass too.
So whatever can update a normal prior can update all of them, and a new shape only has to list its normals.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from math import inf
from typing import Any, ClassVar

import numpy as np

from hiermodels.priors import Prior


@dataclass(frozen=True)
class Shape:
    """The normal population, and the base of the others. A subclass's fields are its options in the builders."""

    name: ClassVar[str] = "normal"
    title: ClassVar[str] = "normal"

    @property
    def is_normal(self) -> bool:
        return type(self) is Shape

    @property
    def options(self) -> dict[str, Any]:
        """What a model stores in order to choose this shape again. The default needs nothing."""
        constants = {name: float(value) for name, value in asdict(self).items()}
        return {} if self.is_normal else {"population": self.name} | constants

    @property
    def spike(self) -> float | None:
        """The value that an effect takes exactly, with probability 1 − ``share``."""
        return None

    @property
    def freedom(self) -> float:
        """Moments exist below this order. It is the degrees of freedom, if the continuous part is a Student's t."""
        return inf

    def require_variance(self) -> None:
        if self.freedom <= 2:
            raise ValueError("With nu of 2 or less the effects have no variance. See tau in population().")

    def normals(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight of each normal, and its sd over ``tau``, narrowest first."""
        return np.ones(1), np.ones(1)

    def default_priors(self, scale: float) -> dict[str, Prior]:
        """Those that replace the model's own, given the size of a large effect."""
        return {}

    def titled(self, model: str) -> str:
        """A model's title, which names the population unless it is normal."""
        return model if self.is_normal else f"{model}, {self.title}"

    def notation(self, arguments: str) -> str:
        """The continuous part, with this text for its centre and spread."""
        return f"Normal({arguments})"

    def equation(self, centre: str) -> str:
        return self.notation(f"{centre}, tau²")

    def variable(self, name: str, centre: Any = 0.0, scale: Any = 1.0, **options: Any) -> Any:
        """The continuous part as a PyMC variable. ``options`` are PyMC's, such as ``dims``."""
        import pymc as pm

        return pm.Normal(name, centre, scale, **options)

    @cached_property
    def ladder(self) -> np.ndarray:
        """A row for each normal: its log weight, its sd over ``tau``, and the log weight of all the wider ones."""
        weights, factors = self.normals()
        wider = np.append(np.cumsum(weights[:0:-1])[::-1], 0)
        with np.errstate(divide="ignore"):
            return np.column_stack([np.log(weights), factors, np.log(wider)])
