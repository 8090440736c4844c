"""A spike and a slab: most groups have exactly no effect, and the rest are normal (Mitchell and Beauchamp, 1988)."""

import math
import numbers
from dataclasses import dataclass

from hiermodels.populations.shapes import Shape
from hiermodels.priors import Exponential, Normal, Prior, Uniform


@dataclass(frozen=True)
class SpikeSlabShape(Shape):
    null: float = 0.0
    name, title = "spike_slab", "spike-and-slab"

    def __post_init__(self) -> None:
        if isinstance(self.null, bool) or not (isinstance(self.null, numbers.Real) and math.isfinite(self.null)):
            raise ValueError(f"null must be a finite number, not {self.null!r}.")

    @property
    def spike(self) -> float:
        return float(self.null)

    def default_priors(self, scale: float) -> dict[str, Prior]:
        """They are proper, because the slab may hold no group at all."""
        return {"mu": Normal(self.null, scale), "tau": Exponential(1 / scale), "share": Uniform(0, 1)}

    def equation(self, centre: str) -> str:
        return f"{self.null:g}, or with probability share {super().equation(centre)}"
