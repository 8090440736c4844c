"""Products of powers of the sampled parameters, as tables that a graph reads from its inputs.

Each entry of a covariance's Cholesky factor is one, such as tau × √(1 − rho) × √(1 + rho). A population's own formulas,
given ``variables`` in place of numbers, say which. So one graph serves every arrangement of group terms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hiermodels.parameters import Parameters


class _Base(NamedTuple):
    """shift + sign × the sampled parameter at ``position``."""

    position: int
    shift: float = 0.0
    sign: float = 1.0


@dataclass(frozen=True)
class Monomial:
    """A constant times a power of each base."""

    powers: tuple[tuple[_Base, float], ...] = ()
    constant: float = 1.0

    __array_ufunc__ = None

    def __mul__(self, other: "Monomial | float") -> "Monomial":
        other = other if isinstance(other, Monomial) else Monomial((), other)
        return Monomial(self.powers + other.powers, self.constant * other.constant)

    __rmul__ = __mul__

    def __pow__(self, exponent: float) -> "Monomial":
        return Monomial(tuple((base, power * exponent) for base, power in self.powers), self.constant**exponent)

    def _shifted(self, shift: float, sign: float) -> "Monomial":
        ((base, power),) = self.powers
        assert (power, self.constant, base) == (1, 1, _Base(base.position)), "Only a parameter itself can be shifted."
        return Monomial(((_Base(base.position, shift, sign), 1),))

    def __radd__(self, number: float) -> "Monomial":
        return self._shifted(number, 1)

    def __rsub__(self, number: float) -> "Monomial":
        return self._shifted(number, -1)


def variables(parameters: Parameters) -> dict[str, Monomial]:
    return {name: Monomial(((_Base(position), 1),)) for position, name in enumerate(parameters.sampled)}


class Factor(NamedTuple):
    """A base is exp(u) or, if its ``range`` is finite, least + range × expit(sign × u), which keeps its digits."""

    monomial: int
    position: int
    sign: float
    least: float
    range: float
    power: float


def graph_inputs(monomials: Sequence[Monomial | float], parameters: Parameters) -> dict[str, np.ndarray]:
    """What ``ops.monomials`` reads."""
    products, supports, factors = [Monomial() * own for own in monomials], [*parameters.supports.values()], []
    for row, monomial in enumerate(products):
        for (position, shift, sign), power in monomial.powers:
            low, high = supports[position]
            factors.append(Factor(row, position, sign, shift + (low if sign > 0 else -high), high - low, power))
    return {
        "monomial_constants": np.array([own.constant for own in products], float),
        "monomial_factors": np.array(factors, float).reshape(-1, len(Factor._fields)),
    }
