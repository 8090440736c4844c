"""What is particular to a mean for each group, and to a line."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from hiermodels.engines.statistics import Stats
from hiermodels.maths import matrices
from hiermodels.maths.compress import LOG_PANEL_WIDTH, compress, compress_panels
from hiermodels.parameters import Points


class Shape(ABC):
    """Every group has the statistics ``estimate``, ``rows`` and ``within``, its residual sum of squares."""

    effects: ClassVar[tuple[str, ...]]
    spreads: ClassVar[tuple[str, ...]]
    centres: ClassVar[tuple[str, ...]]
    correlations: tuple[str, ...] = ()

    @abstractmethod
    def gram(self, stats: Stats) -> tuple[np.ndarray, np.ndarray]:
        """G, with shape (effects, effects, 1, groups), and its determinant."""

    @abstractmethod
    def relative_spread(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Σ/σ², with shape (effects, effects, points, 1), and its determinant."""

    @abstractmethod
    def determinant(self, points: Points, stats: Stats) -> np.ndarray:
        """det(I + ΣG/σ²), as a sum of positive terms."""

    @abstractmethod
    def patterns(self, stats: Stats, rows: np.ndarray) -> tuple[Stats, np.ndarray]:
        """The statistics that fix G, and for each distinct value of them the sum of r r' over groups."""

    @abstractmethod
    def rank(self, stats: Stats) -> np.ndarray: ...

    @abstractmethod
    def determined(self, stats: Stats, weights: np.ndarray) -> np.ndarray:
        """Whether each group's own data estimate the effect with these weights."""

    @abstractmethod
    def precision(self, stats: Stats, weights: np.ndarray) -> np.ndarray:
        """Of each group's own estimate of that effect, for σ = 1. NaN where it has none."""

    @abstractmethod
    def from_factor(self, factor: np.ndarray, typical: Mapping[str, float]) -> Points:
        """The spreads from entries of a square root of Σ, in which every boundary is an ordinary point."""

    def observed(self, stats: Stats, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's own estimate of an effect, and its precision."""
        precision = self.precision(stats, weights)
        return np.where(np.isnan(precision), np.nan, stats["estimate"] @ weights), precision

    def row_constant(self, stats: Stats) -> np.ndarray:
        """What a group's log likelihood holds beyond the formula for rows with equal variance."""
        return np.zeros(len(stats["rows"]))


class Means(Shape):
    """G is the ``size``. An estimate counts as one row with σ = 1 and a size of 1/se²."""

    effects, spreads, centres = ("theta",), ("tau",), ("mu",)

    def gram(self, stats: Stats) -> tuple[np.ndarray, np.ndarray]:
        return stats["size"][None, None, None], stats["size"][None]

    def relative_spread(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        ratio = (points["tau"] / points["sigma"])[:, None] ** 2
        return ratio[None, None], ratio

    def determinant(self, points: Points, stats: Stats) -> np.ndarray:
        return 1 + self.relative_spread(points)[1] * stats["size"]

    def patterns(self, stats: Stats, rows: np.ndarray) -> tuple[Stats, np.ndarray]:
        size, sums = compress(stats["size"], rows)
        return {"size": size}, sums

    def rank(self, stats: Stats) -> np.ndarray:
        return 1 * (stats["size"] > 0)

    def determined(self, stats: Stats, weights: np.ndarray) -> np.ndarray:
        return stats["size"] > 0

    def precision(self, stats: Stats, weights: np.ndarray) -> np.ndarray:
        return stats["size"]

    def from_factor(self, factor: np.ndarray, typical: Mapping[str, float]) -> Points:
        return {"tau": np.abs(factor[:, 0]) * typical["tau"]}

    def row_constant(self, stats: Stats) -> np.ndarray:
        return np.log(stats["size"] / stats["rows"]) / 2


class Lines(Shape):
    """Times are measured from the origin. ``time_spread`` is a group's sum of squares about its ``mean_time``.

    ``highest_rho`` is the upper end of rho's prior, from which the exact distance to 1 follows.
    """

    effects = ("intercept", "slope")
    spreads = ("tau_intercept", "tau_slope")
    centres = ("mu_intercept", "mu_slope")

    def __init__(self, correlated: bool, highest_rho: float) -> None:
        self.correlations, self.highest_rho = ("rho",) if correlated else (), highest_rho

    def gram(self, stats: Stats) -> tuple[np.ndarray, np.ndarray]:
        n, time, spread = stats["rows"][None], stats["mean_time"], stats["time_spread"]
        return matrices.symmetric(n, n * time, n * time**2 + spread), n * spread

    def _relative_sds(self, points: Points) -> tuple[np.ndarray, ...]:
        """Both spreads over σ, ρ, and 1 − ρ²."""
        rho = points["rho"]
        gap = 1 - self.highest_rho + points["1-rho"] if "1-rho" in points else 1 - rho
        columns = *(points[name] / points["sigma"] for name in self.spreads), rho, gap * (1 + rho)
        return tuple(column[:, None] for column in columns)

    def relative_spread(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        level, slope, rho, unexplained = self._relative_sds(points)
        return matrices.symmetric(level**2, rho * level * slope, slope**2), (level * slope) ** 2 * unexplained

    def determinant(self, points: Points, stats: Stats) -> np.ndarray:
        level, slope, rho, unexplained = self._relative_sds(points)
        n, time, spread = stats["rows"], stats["mean_time"], stats["time_spread"]
        at_mean_time = (level + rho * slope * time) ** 2 + unexplained * (slope * time) ** 2
        return 1 + n * at_mean_time + spread * slope**2 * (1 + n * level**2 * unexplained)

    def patterns(self, stats: Stats, rows: np.ndarray) -> tuple[Stats, np.ndarray]:
        """Whatever the parameters, ``determinant`` has no zero within one sd of a group's times of its mean time.

        So on panels of that width, interpolation is good to 1e-10. Groups seen at one time only keep their own terms.
        """
        names = ("rows", "mean_time", "time_spread")
        n, time, spread = (stats[name] for name in names)
        with np.errstate(divide="ignore", invalid="ignore"):
            band = np.floor(np.log(spread / (spread.max() or 1)) / LOG_PANEL_WIDTH)
            least_sd = np.sqrt(spread.max() * np.exp(band * LOG_PANEL_WIDTH) / n)
            keys = [n, band, np.where(spread > 0, np.floor(time / least_sd + 0.5), time)]
        nodes, sums = compress_panels(np.column_stack([n, time, spread]), rows, keys, (1, 16, 12), (False, False, True))
        return dict(zip(names, nodes.T.copy(), strict=True)), sums

    def rank(self, stats: Stats) -> np.ndarray:
        return 1 * (stats["rows"] > 0) + (stats["time_spread"] > 0)

    def determined(self, stats: Stats, weights: np.ndarray) -> np.ndarray:
        at_own_time = (weights[..., 1] == weights[..., 0] * stats["mean_time"]) & (stats["rows"] > 0)
        return at_own_time | (stats["time_spread"] > 0)

    def precision(self, stats: Stats, weights: np.ndarray) -> np.ndarray:
        level, slope = weights
        reach = (slope - level * stats["mean_time"]) ** 2 / np.maximum(stats["time_spread"], 1e-200)
        return np.where(self.determined(stats, weights), 1, np.nan) / (level**2 / stats["rows"] + reach)

    def from_factor(self, factor: np.ndarray, typical: Mapping[str, float]) -> Points:
        shared = factor[:, 2] if factor.shape[1] > 2 else 0
        own = np.hypot(factor[:, 1], shared)
        return {
            "tau_intercept": np.abs(factor[:, 0]) * typical["tau_intercept"],
            "tau_slope": own * typical["tau_slope"],
            "rho": np.sign(factor[:, 0]) * shared / np.where(own > 0, own, 1),
        }
