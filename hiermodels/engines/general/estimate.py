"""Maximum likelihood. The largest factor is integrated out by quadrature, and the others by Laplace's method."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from hiermodels.engines.general.mode import Local, climb, factorise, regular
from hiermodels.maths import newton

DEPTH = 17.0
# In sds: the step of a difference in the spreads, and the gradient at which the search stops.
STEP, TOLERANCE = 0.01, 3e-4
# As a share of its estimate.
LEAST_GAP = 1e-3


def _log_volume(here: Local) -> float:
    """What Laplace's approximation over the joint effects adds to the log density at their mode."""
    count = here.layout.joint_effects
    return -factorise(here.observed().precision[:count, :count])[1] / 2 if count else 0.0


def _coefficient_axes(here: Local) -> np.ndarray:
    """Independent steps of one sd in the coefficients, each with the joint effects following at their mode."""
    count, size = here.layout.joint_effects, len(here.terms)
    covariances = factorise(here.precision)[0](np.eye(size, size - count, -count))
    return np.linalg.solve(np.linalg.cholesky(covariances[count:]), covariances.T)


def _with_volume(here: Local) -> Local:
    """From the joint mode, a Newton step of the coefficients that also counts how the volume changes with them."""
    count, size = here.layout.joint_effects, len(here.terms)
    if not 0 < count < size:
        return here
    axes = _coefficient_axes(here)
    gradient = np.array([_log_volume(here.moved(axis / 2)) - _log_volume(here.moved(-axis / 2)) for axis in axes])
    return climb(here.moved(gradient @ axes), 1e-10, count)


def _with_sampling_errors(here: Local, shifts: np.ndarray) -> np.ndarray:
    """Terms whose coefficients have their normal sampling distribution, with the joint effects at their mode.

    ``shifts`` are how far the coefficients move with one sd of each spread. Their curvature is taken from the exact
    gradient, since that of least squares is too high where levels have a few 0/1 rows.
    """
    count, size = here.layout.joint_effects, len(here.terms)
    if count == size:
        return here.terms
    axes = _coefficient_axes(here)
    curvature = np.array([here.moved(-axis / 4).gradient - here.moved(axis / 4).gradient for axis in axes]) @ axes.T
    along_axes = np.linalg.solve(axes[:, count:].T, shifts[:, count:].T)
    root = np.linalg.cholesky(np.linalg.inv(curvature + curvature.T) + along_axes @ along_axes.T)
    errors = newton.normal_scores(len(root)) @ root.T @ axes
    if here.layout.further.is_logged:
        # It is the thresholds that are normal, and not the logs of their gaps.
        own = here.layout.further_terms
        errors[:, own] = np.log(np.maximum(1 + errors[:, own], LEAST_GAP))
    return here.terms + errors


class _Profile:
    """The log likelihood as a function of the free entries x of the spreads, at the best coefficients."""

    def __init__(self, start: Local) -> None:
        self.layout, self.best = start.layout, replace(start, depth=DEPTH, with_priors=False)
        self.highest, self.free = -np.inf, list(range(self.layout.first_own, len(start.spreads)))
        for place in self.layout.places:
            pairs = [
                (row, column) for block in place.factor.blocks for row in block for column in block if column <= row
            ]
            self.free += [place.first_spread + row * place.effects + column for row, column in pairs]

    def spreads(self, x: np.ndarray) -> np.ndarray:
        spreads = self.best.spreads.copy()
        spreads[self.free] = x
        return spreads

    def _moved(self, here: Local, x: np.ndarray) -> Local:
        return replace(here, spreads=regular(self.layout, self.spreads(x)))

    def solved(self, x: np.ndarray) -> Local:
        return climb(self._moved(self.best, x), 1e-10)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return np.array([self._height(self.solved(x)) for x in points])

    def _height(self, here: Local) -> float:
        value = here.value + _log_volume(here)
        if value > self.highest:
            self.highest, self.best = value, here
        return value if np.isfinite(value) else -np.inf

    def near(self, here: Local, points: np.ndarray) -> np.ndarray:
        """Right to first order. Unless there is a volume to count, the terms need not follow the spreads."""
        return self(points) if self.layout.joint else np.array([self._moved(here, x).value for x in points])

    def maximum(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By BFGS, in coordinates that are roughly in sds. It returns their basis too."""
        here = self.solved(start)
        # The family's own parameters come first. A scale may be in any unit.
        sizes = np.where(np.arange(len(start)) < len(self.layout.own_names), start, 1)
        basis = np.diag(sizes) @ newton.inverse_curvature_root(
            lambda x: self.near(here, x * sizes), start / sizes, 0.1 * np.eye(len(start)), STEP
        )

        def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
            here = self.solved(x := start + basis @ z)
            value, gradient = (
                self._height(here),
                self.near(here, x + STEP * basis.T) - self.near(here, x - STEP * basis.T),
            )
            return -value, -np.nan_to_num(gradient) / (2 * STEP)

        found = optimize.minimize(loss, np.zeros(len(start)), jac=True, method="BFGS", tol=TOLERANCE)
        return start + basis @ found.x, basis


def maximum_likelihood(start: Local, with_errors: bool) -> tuple[np.ndarray, np.ndarray]:
    """The spreads, and one or many rows of terms."""
    profile = _Profile(start)
    x, basis = profile.maximum(start.spreads[profile.free])
    units = np.append(start.layout.own_units, np.ones(len(x)))[: len(x)]
    for index in np.flatnonzero(np.abs(x) < 0.01 * units):
        zeroed = np.where(np.arange(len(x)) == index, 0, x)
        at_zero, at_best = profile(np.array([zeroed, x]))
        x = zeroed if at_zero > at_best - 1e-6 else x
    here = _with_volume(profile.solved(x))
    if not with_errors:
        return profile.spreads(x), here.terms
    steps = (
        units
        * newton.inverse_curvature_root(lambda y: profile(y * units), x / units, basis / units[:, None], STEP).T
        / 4
    )
    shifts = np.array([profile.solved(x + step).terms - profile.solved(x - step).terms for step in steps]) * 2
    return profile.spreads(x), _with_sampling_errors(here, shifts)
