"""The prior on a model's coefficients: Flat, Normal or StudentT on each, as the user reports it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hiermodels.maths.elementary import log1p
from hiermodels.priors import Normal, Prior, StudentT

# A Student's t with this many degrees of freedom is normal to within rounding, so one formula serves both.
NORMAL_FREEDOM = 1e100


class CoefficientPriors:
    """Independent ``priors`` on ``origin + to_user @ x``, as a density of the working coordinates x."""

    def __init__(self, priors: Sequence[Prior], to_user: np.ndarray, origin: np.ndarray | float = 0.0) -> None:
        self.priors, self.to_user, self.origin = priors, to_user, origin + np.zeros(len(priors))
        self._log_jacobian = np.linalg.slogdet(to_user).logabsdet

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """With its constants, at each row of ``x``."""
        total = np.full(len(x), self._log_jacobian)
        for prior, values in zip(self.priors, (self.origin + x @ self.to_user.T).T, strict=True):
            total += prior.log_density(values, values)
        return total

    @property
    def table(self) -> np.ndarray:
        """The graph's input, with a row for each prior that is not flat.

        A row has the degrees of freedom, and then the constant and the gradient in x of (coefficient − mu) / sigma.
        """
        rows = [
            [getattr(prior, "nu", NORMAL_FREEDOM), (origin - prior.mu) / prior.sigma, *gradient / prior.sigma]
            for prior, origin, gradient in zip(self.priors, self.origin, self.to_user, strict=True)
            if isinstance(prior, Normal | StudentT)
        ]
        return np.array(rows, float).reshape(len(rows), 2 + len(self.priors))


def of_distance(distance: Any, freedom: Any) -> Any:
    """One term of ``log_density`` in PyTensor, up to a constant, from (coefficient − mu) / sigma."""
    return -(freedom + 1) / 2 * log1p(distance**2 / freedom)


def expression(table: Any, x: Any) -> Any:
    """Their sum, from one vector x."""
    return of_distance(table[:, 1] + (table[:, 2:] * x).sum(axis=1), table[:, 0]).sum()
