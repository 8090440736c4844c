"""A smooth, increasing change of coordinates, flexible enough to turn a skewed funnel into a standard normal.

Each coordinate z is warped by a broken line with rounded corners: a sum of *ramps*, each of which rises with slope 1
between two neighbouring whole numbers and is level elsewhere. With a positive multiple of each ramp, the line can send
-4, -3, ..., 4 close to any nine rising values, such as a distribution's quantiles at those normal scores.

The first coordinate is the spread between groups. The centre and the slopes of every other coordinate change with it,
which is what removes the funnel. The map is triangular, so its Jacobian is the product of the warps' slopes (Parno and
Marzouk, 2018, "Transport map accelerated Markov chain Monte Carlo").
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

KNOTS = np.arange(-4.0, 5.0)
# One ramp gives way to the next at each edge. The outer two go on as straight lines.
EDGES = KNOTS[1:-1]
RAMPS = len(EDGES) + 1
STEEPNESS = 2.5


def _unshifted_ramps(z: np.ndarray) -> np.ndarray:
    """A hinge is a rounded max(z - edge, 0), and a ramp is the difference between two neighbouring hinges."""
    x = STEEPNESS * (z[..., None] - EDGES)
    hinges = (np.maximum(x, 0) + np.log(1 + np.exp(-np.abs(x)))) / STEEPNESS
    return -np.diff(hinges, prepend=z[..., None], append=0)


AT_ZERO = _unshifted_ramps(np.zeros(()))


def _ramps(z: np.ndarray) -> np.ndarray:
    """On a new last axis. They are all zero at z = 0, and they add up to z."""
    return _unshifted_ramps(z) - AT_ZERO


def _ramp_slopes(z: np.ndarray) -> np.ndarray:
    hinge_slopes = special.expit(STEEPNESS * (z[..., None] - EDGES))
    return -np.diff(hinge_slopes, prepend=1, append=0)


def width(dimensions: int) -> int:
    """The length of the graph's ``z``. On a line NUTS turns back early, so a lone one gets a standard normal too."""
    return max(dimensions, 2)


class Transport(NamedTuple):
    """The map from z to u. With r(z) for the ramps,

        u = origin + drift · r(z[0]) + mix · w,    w[i] = exp(log_slopes[i] + log_slope_drift[i] · r(z[0])) · r(z[i]).

    Its methods take an array for each coordinate of z, and these broadcast together.

    Attributes:
        origin: The image of z = 0, with shape (coordinates,).
        drift: How the centre moves with the first coordinate, with shape (coordinates, ramps).
        log_slopes: Of each coordinate's ramps, with shape (coordinates, ramps).
        log_slope_drift: How those change with the first coordinate, with shape (coordinates, ramps, ramps).
        mix: A lower triangular matrix, which gives the correlations.
    """

    origin: Any
    drift: Any
    log_slopes: Any
    log_slope_drift: Any
    mix: Any

    @classmethod
    def identity(cls, dimensions: int) -> Self:
        zeros = np.zeros((dimensions, RAMPS))
        return cls(np.zeros(dimensions), zeros, zeros, np.zeros((dimensions, RAMPS, RAMPS)), np.eye(dimensions))

    def _slopes(self, coordinate: int, first_ramps: np.ndarray) -> np.ndarray:
        return np.exp(self.log_slopes[coordinate] + first_ramps @ self.log_slope_drift[coordinate].T)

    def __call__(self, z: Any) -> np.ndarray:
        """The coordinates of u, on a last axis."""
        first_ramps = _ramps(z[0])
        warped = [np.vecdot(self._slopes(i, first_ramps), _ramps(own)) for i, own in enumerate(z)]
        centre = self.origin + first_ramps @ self.drift.T
        return centre + np.stack(np.broadcast_arrays(*warped), axis=-1) @ self.mix.T

    def log_jacobian(self, z: Any) -> np.ndarray:
        first_ramps = _ramps(z[0])
        total = np.log(np.diag(self.mix)).sum()
        for i, own in enumerate(z):
            total = total + np.log(np.vecdot(self._slopes(i, first_ramps), _ramp_slopes(own)))
        return total
