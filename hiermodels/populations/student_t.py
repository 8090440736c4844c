"""A Student-t population: a few groups may lie far from the rest.

mu + tau × t is Normal(mu, tau²/w) with w ~ Gamma(nu/2, rate nu/2) (Andrews and Mallows, 1974). The trapezoid rule in
log w turns that into a finite mixture. At every distance from mu the integrand has the same form, only shifted, so the
density has the same relative error in the far tails as at the centre. By Poisson's summation formula, that error is
2 |Γ(a + 2πi/step)| / Γ(a), with a = (nu + 1)/2.
"""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hiermodels.populations.shapes import Shape

DENSITY_ERROR = 2e-5
WIDEST = 1e15
MOST_NORMALS = 400
MOST_FREEDOM = 100


@dataclass(frozen=True)
class StudentTShape(Shape):
    nu: float = 4.0
    name, title = "student_t", "Student-t"

    def __post_init__(self) -> None:
        if isinstance(self.nu, bool) or not (isinstance(self.nu, numbers.Real) and 1 <= float(self.nu) <= MOST_FREEDOM):
            raise ValueError(
                f"nu must be a number from 1 to {MOST_FREEDOM}, not {self.nu!r}. For more, use population='normal'."
            )

    @property
    def freedom(self) -> float:
        return float(self.nu)

    def normals(self) -> tuple[np.ndarray, np.ndarray]:
        half, steps = self.nu / 2, np.geomspace(1.5, 0.01, 200)
        log_errors = special.loggamma(half + 0.5 + 2j * np.pi / steps).real - special.gammaln(half + 0.5)
        step = steps[np.argmax(log_errors < np.log(DENSITY_ERROR / 2))]
        highest = np.log(special.gammainccinv(half + 0.5, DENSITY_ERROR / 10) / half)
        log_precision = np.arange(highest, -2 * np.log(WIDEST), -step)[:MOST_NORMALS]
        weights = special.softmax(half * (log_precision - np.exp(log_precision)))
        return weights[weights > 0], np.exp(-log_precision[weights > 0] / 2)

    def notation(self, arguments: str) -> str:
        return f"StudentT({self.nu:g}, {arguments})"

    def equation(self, centre: str) -> str:
        return self.notation(f"{centre}, tau")

    def variable(self, name: str, centre: Any = 0.0, scale: Any = 1.0, **options: Any) -> Any:
        import pymc as pm

        return pm.StudentT(name, nu=self.freedom, mu=centre, sigma=scale, **options)
