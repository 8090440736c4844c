"""Polynomial and spline bases that equal R's, and that can be evaluated again at new values.

``poly`` is orthonormal over the fitted values, by the three-term recurrence (Kennedy and Gentle, 1980, Statistical
Computing, pp. 343-344). ``bs`` is the B-spline basis without its first function, with knots at quantiles. ``ns`` is the
part of that space with no curvature at the two boundary knots, and goes on as a straight line beyond them (Hastie,
1992, chapter 7 of Statistical Models in S). Where ties would make two knots one, the quantiles are those of the
distinct values.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


class UnsuitableError(Exception):
    """The values cannot support the basis."""


def fit(function: str, x: np.ndarray, options: Mapping[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    width = options["degree" if function == "poly" else "df"]
    distinct = len(np.unique(x))
    if distinct <= width:
        raise UnsuitableError(f"This needs at least {width + 1} distinct values, and the data have {distinct}.")
    if function != "poly":
        return _spline(x, function == "ns", options)
    return _Powers(width) if options["raw"] else _orthonormal(x, width)


@dataclass(frozen=True)
class _Powers:
    degree: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.vander(x, self.degree + 1, increasing=True)[:, 1:]


@dataclass(frozen=True)
class _Orthonormal:
    """p[k+1] = ((x - centre - shifts[k]) p[k] - norms[k] p[k-1]) / norms[k+1], from p[0] = 1 / norms[0]."""

    centre: float
    shifts: list[float]
    norms: list[float]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        p = [np.zeros(len(x)), np.full(len(x), 1 / self.norms[0])]
        for k, shift in enumerate(self.shifts):
            p.append(((x - self.centre - shift) * p[-1] - self.norms[k] * p[-2]) / self.norms[k + 1])
        return np.column_stack(p[2:])


def _orthonormal(x: np.ndarray, degree: int) -> _Orthonormal:
    centred, shifts, norms = x - x.mean(), [], [np.sqrt(len(x))]
    previous, current = np.zeros(len(x)), np.full(len(x), 1 / norms[0])
    for _ in range(degree):
        shifts.append(centred @ current**2)
        following = (centred - shifts[-1]) * current - norms[-1] * previous
        norms.append(np.linalg.norm(following))
        previous, current = current, following / norms[-1]
    return _Orthonormal(x.mean(), shifts, norms)


@dataclass(frozen=True)
class _Natural:
    spline: Any

    def __call__(self, x: np.ndarray) -> np.ndarray:
        inside = np.clip(x, self.spline.t[0], self.spline.t[-1])
        values, beyond = self.spline(inside), inside != x
        values[beyond] += (x - inside)[beyond, None] * self.spline(inside[beyond], nu=1)
        return values


def _spline(x: np.ndarray, natural: bool, options: Mapping[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.interpolate import BSpline

    degree = options["degree"]
    low, high = options.get("Boundary.knots", (x.min(), x.max()))
    inside = x[(x >= low) & (x <= high)]
    if not len(inside):
        raise UnsuitableError(f"No value lies between the boundary knots, {low:g} and {high:g}.")
    count = options["df"] - (1 if natural else degree)
    shares = np.linspace(0, 1, count + 2)[1:-1]
    inner = options.get("knots") or np.quantile(inside, shares)
    if "knots" not in options and np.any(np.diff([low, *inner, high]) <= 0):
        inner = np.quantile(np.unique(inside), shares)
    if np.any(np.diff([low, *inner, high]) <= 0):
        raise UnsuitableError(f"The knots must differ, and lie strictly between {low:g} and {high:g}.")
    knots = np.concatenate([np.full(degree + 1, low), inner, np.full(degree + 1, high)])
    weights = np.eye(count + degree + 1)[:, 1:]
    if not natural:
        return BSpline(knots, weights, degree)
    curvature = BSpline(knots, weights, degree)([low, high], nu=2)
    # Adding zero clears any -0.0, whose sign would flip a Householder reflection away from R's.
    straight = np.linalg.qr(curvature.T + 0.0, mode="complete").Q[:, 2:]
    return _Natural(BSpline(knots, weights @ straight, degree))
