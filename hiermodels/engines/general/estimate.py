"""Maximum likelihood. The largest factor is integrated out by quadrature, and the others by Laplace's method."""

import numpy as np

from hiermodels.engines.general.mode import Local, climb, factorise, regular
from hiermodels.maths import newton

DEPTH = 22.0


def _log_volume(here: Local) -> float:
    """What Laplace's approximation over the joint effects adds to the log density at their mode."""
    count = here.layout.joint_effects
    return -factorise(here.precision[:count, :count])[1] / 2 if count else 0.0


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
    return here.terms + newton.normal_scores(len(root)) @ root.T @ axes


def maximum_likelihood(start: Local, with_errors: bool) -> tuple[np.ndarray, np.ndarray]:
    """The spreads, and one or many rows of terms. Joint effects are integrated out by Laplace's approximation."""
    layout, best = start.layout, (-np.inf, start.terms)
    free = [
        place.first_spread + row * place.effects + column
        for place in layout.places
        for block in place.factor.blocks
        for position, row in enumerate(block)
        for column in block[: position + 1]
    ] + list(range(layout.first_own, len(start.spreads)))

    def spreads_at(x: np.ndarray) -> np.ndarray:
        spreads = start.spreads.copy()
        spreads[free] = x
        return spreads

    def solved(x: np.ndarray) -> Local:
        return climb(Local(layout, regular(layout, spreads_at(x)), best[1], DEPTH, False, start.population), 1e-10)

    def profile(x: np.ndarray) -> float:
        nonlocal best
        here = solved(x)
        value = here.value + _log_volume(here)
        best = (value, here.terms) if value > best[0] else best
        return value if np.isfinite(value) else -np.inf

    x, root = newton.maximise(lambda points: np.array([profile(x) for x in points]), start.spreads[free], 1e-3)
    for index in np.flatnonzero(np.abs(x) < 0.01):
        zeroed = np.where(np.arange(len(x)) == index, 0, x)
        x = zeroed if profile(zeroed) > profile(x) - 1e-6 else x
    here = _with_volume(solved(x))
    if not with_errors:
        return spreads_at(x), here.terms
    shifts = np.array([solved(x + step / 4).terms - solved(x - step / 4).terms for step in root.T]) * 2
    return spreads_at(x), _with_sampling_errors(here, shifts)
