"""The marginal density of one coordinate, found by following the ridge of the posterior.

Hold that coordinate at some value, and climb to the highest point in the others. The mass of this *cross-section* is
about its height times its standard deviations (Laplace's method; Tierney and Kadane, 1986). All the cross-sections
climb together, because the density is far cheaper to evaluate in batches.
"""

from typing import NamedTuple

import numpy as np

from hiermodels.maths import newton

# Depths are in log density, below the highest point. Mass deeper than this is too little to matter.
IRRELEVANT = 20.0
MOST_ROUNDS = 30
# Newton's step is tried at these lengths. Where a level stretch ends in a cliff, the full one lands far down it.
TRIALS = np.array([2.5, 1, 0.3, 0.05])
# A direction in which the density is straight has no curvature to take a standard deviation from.
LARGEST_SD = 4.0


class Peak(NamedTuple):
    """A local maximum, and a square root of the covariance of the normal approximation there."""

    mode: np.ndarray
    root: np.ndarray

    @classmethod
    def near(cls, log_density: newton.BatchFunction, start: np.ndarray) -> "Peak":
        return cls(*newton.maximise(log_density, start, 0.3))


def interpolate(x: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Linearly along the first axis, going on for at most one more interval past each end."""
    left = np.clip(np.searchsorted(known, x) - 1, 0, len(known) - 2)
    share = np.clip((x - known[left]) / (known[left + 1] - known[left]), -1, 2)
    share = share.reshape(-1, *[1] * (values.ndim - 1))
    return values[left] + share * (values[left + 1] - values[left])


class Ridge:
    """Cross-sections of a log density along one coordinate. It starts with none.

    Attributes:
        sd: The coordinate's standard deviation at the peak.
        directions: Columns that span a cross-section. At the peak they are independent, and each is one sd long.
        x: The coordinate's value at each cross-section, in rising order.
        log_mass: Each one's log mass, up to a constant.
    """

    def __init__(self, log_density: newton.BatchFunction, peak: Peak, axis: int = 0) -> None:
        self.log_density, self.peak, self.axis = log_density, peak, axis
        # The Cholesky factor with this coordinate first. Its first column is the regression of the others on it.
        order = np.argsort(np.arange(len(peak.mode)) != axis, kind="stable")
        root = np.linalg.qr(peak.root[order].T)[1].T
        root = (root * np.sign(np.diag(root)))[np.argsort(order)]
        self.sd, self.directions = root[axis, 0], root[:, 1:]
        self._lean = root[:, 0] / self.sd
        self.x, self.log_mass = np.empty(0), np.empty(0)
        # Each cross-section's summit and its sds, both counted along the directions.
        self._offsets = self._log_sds = np.empty((0, len(order) - 1))

    def sections(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The summit, and the sd along each direction, at any values of the coordinate, by interpolation."""
        offsets, log_sds = (interpolate(x, self.x, known) for known in (self._offsets, self._log_sds))
        return self._point(x, offsets), np.exp(log_sds)

    def add(self, x: np.ndarray, climb: bool = True) -> None:
        """More cross-sections. Without ``climb``, each is judged by its first guess at the summit alone."""
        x = np.unique(x)
        if len(self.x):
            x = x[np.abs(x[:, None] - self.x).min(axis=1) > 1e-4 * min(self.sd, 1)]
        if not len(x):
            return
        offsets, log_sds = np.zeros((2, len(x), self.directions.shape[1]))
        if len(self.x) > 1:
            inside = np.clip(x, self.x[0], self.x[-1])
            offsets, log_sds = (interpolate(inside, self.x, known) for known in (self._offsets, self._log_sds))
        heights = self.log_density(self._point(x, offsets))
        if climb and offsets.size:
            self._climb(x, offsets, log_sds, heights)

        order = np.argsort(np.concatenate([self.x, x]))
        self.x = np.concatenate([self.x, x])[order]
        self.log_mass = np.concatenate([self.log_mass, heights + log_sds.sum(axis=1)])[order]
        self._offsets = np.concatenate([self._offsets, offsets])[order]
        self._log_sds = np.concatenate([self._log_sds, log_sds])[order]

    def _point(self, x: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        # The regression is trusted only near the peak.
        near = np.clip(x - self.peak.mode[self.axis], -5 * self.sd, 5 * self.sd)
        points = self.peak.mode + near[:, None] * self._lean + offsets @ self.directions.T
        points[:, self.axis] = x
        return points

    def _heights(self, points: np.ndarray) -> np.ndarray:
        return self.log_density(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])

    def _climb(self, x: np.ndarray, offsets: np.ndarray, log_sds: np.ndarray, heights: np.ndarray) -> None:
        """Newton's method along each direction separately. It updates its last three arguments in place."""
        live = np.flatnonzero(np.isfinite(heights))
        largest_log_sds = np.log(LARGEST_SD / np.abs(self.directions).max(axis=0))
        for _ in range(MOST_ROUNDS):
            if not len(live):
                break
            points, sds = self._point(x[live], offsets[live]), np.exp(log_sds[live])
            slope, bend = self._derivatives(points, sds, heights[live])
            move = slope / bend * sds
            move /= np.maximum(1, np.abs(move @ self.directions.T).max(axis=1, keepdims=True) / newton.LONGEST_MOVE)

            tried = self._heights(points[:, None] + TRIALS[:, None] * (move @ self.directions.T)[:, None])
            rise = np.maximum(tried.max(axis=1) - heights[live], 0)
            offsets[live] += np.where(rise > 0, TRIALS[tried.argmax(axis=1)], 0)[:, None] * move
            # Adding the rise would lose every digit of a height that was far below zero.
            heights[live] = np.maximum(tried.max(axis=1), heights[live])
            widening = np.minimum(-np.log(np.minimum(bend, 1e4)) / 2, largest_log_sds - log_sds[live])
            log_sds[live] += widening

            log_mass = heights + log_sds.sum(axis=1)
            depth = max(log_mass.max(), self.log_mass.max(initial=-np.inf)) - log_mass[live]
            settled = (rise < 0.05 * sds.shape[1]) & (np.abs(widening) < 0.5).all(axis=1)
            hopeless = rise + np.abs(widening).sum(axis=1) < (depth - IRRELEVANT) / 10
            live = live[~settled & ~hopeless]

    def _derivatives(self, points: np.ndarray, sds: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope, and the downward curvature, along each direction and in units of its sd."""
        half_steps = 0.5 * sds[:, :, None] * self.directions.T
        up, down = self._heights(points[:, None] + np.array([half_steps, -half_steps])) - heights[:, None]
        # Beside an overflow, stay put and look again more closely.
        usable = np.isfinite(up + down)
        return np.where(usable, up - down, 0), np.where(usable, np.maximum(-4 * (up + down), 1 / 100), 16)
