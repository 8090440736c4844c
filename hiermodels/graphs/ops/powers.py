"""The values of ``graphs.monomials``, from the coordinates u of the sampled parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hiermodels.graphs.monomials import Factor
from hiermodels.graphs.ops.loop import ArrayLoop
from hiermodels.graphs.prior_table import COORDINATES

MONOMIAL, POSITION, SIGN, LEAST, RANGE, POWER = range(len(Factor._fields))


def _multiply(u: np.ndarray, constants: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And the derivative of each factor's log in its coordinate."""
    values, rates = np.empty(len(constants)), np.empty(len(factors))
    for i in range(len(values)):
        values[i] = constants[i]
    for k in range(len(factors)):
        t, power = factors[k, SIGN] * u[int(factors[k, POSITION])], factors[k, POWER]
        if factors[k, RANGE] == np.inf:
            factor, rates[k] = np.exp(power * t), power
        else:
            share, rest = 1 / (1 + np.exp(-t)), 1 / (1 + np.exp(t))
            # A correlation of exactly zero would have no rate.
            base = factors[k, LEAST] + factors[k, RANGE] * share or 1e-100
            factor, rates[k] = base**power, power * factors[k, SIGN] * factors[k, RANGE] * share * rest / base
        values[int(factors[k, MONOMIAL])] *= factor
    return values, rates


def _multiply_gradient(
    of_values: np.ndarray, values: np.ndarray, rates: np.ndarray, u: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    gradient = np.zeros(len(u))
    for k in range(len(factors)):
        i = int(factors[k, MONOMIAL])
        gradient[int(factors[k, POSITION])] += of_values[i] * values[i] * rates[k]
    return gradient


def _backward(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    return [ArrayLoop(_multiply_gradient, [1])(cotangents[0], *outputs, inputs[0], inputs[2])]


def monomials(values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
    tables = inputs["monomial_constants"], inputs["monomial_factors"]
    return ArrayLoop(_multiply, [1, 1], _backward)(values[COORDINATES], *tables)[0]
