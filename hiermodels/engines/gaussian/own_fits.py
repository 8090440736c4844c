"""Each group's own least-squares mean or line, which is all that the classic normal models need of their rows.

Every group has the statistics ``estimate``, ``rows``, and ``within``, its residual sum of squares. The estimate has
precision G/σ², with G = R'R.

- For a mean, G is the ``size``. An estimate with a standard error counts as one row with σ = 1 and a size of 1/se².
- For a line, G follows from ``rows``, the ``mean_time`` since the origin, and ``time_spread``, which is the sum of
  squares about it.
"""

from functools import cached_property

import numpy as np

from hiermodels.engines.statistics import Stats


def rank(stats: Stats) -> np.ndarray:
    return 1 * (stats["size"] > 0) if "size" in stats else 1 * (stats["rows"] > 0) + (stats["time_spread"] > 0)


def determined(stats: Stats, weights: np.ndarray) -> np.ndarray:
    """Whether each group's own data estimate the effect with these weights."""
    if "size" in stats:
        return stats["size"] > 0
    at_own_time = (weights[..., 1] == weights[..., 0] * stats["mean_time"]) & (stats["rows"] > 0)
    return at_own_time | (stats["time_spread"] > 0)


def observed(stats: Stats, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's own estimate of an effect, and its precision for σ = 1. Both are NaN where it has none."""
    if "size" in stats:
        return stats["estimate"] @ weights, stats["size"]
    (level, slope), known = weights, np.where(determined(stats, weights), 1, np.nan)
    reach = (slope - level * stats["mean_time"]) ** 2 / np.maximum(stats["time_spread"], 1e-200)
    return known * (stats["estimate"] @ weights), known / (level**2 / stats["rows"] + reach)


class OwnFits:
    """What the groups' own fits say, before any prior. Matrices have shape (effects, effects, groups).

    ``outcome`` is every row's value. It gives the size of rounding errors, and a scale when nothing else does.
    """

    def __init__(self, stats: Stats, outcome: np.ndarray, known_sigma: float | None) -> None:
        self.stats, self.outcome, self.known_sigma = stats, outcome, known_sigma
        self.rows, self.within = stats["rows"].sum(), stats["within"].sum()
        self.ranks = rank(stats)
        self.freedom = float(self.rows - self.ranks.sum())

    @property
    def triangles(self) -> np.ndarray:
        """R."""
        stats = self.stats
        if "size" in stats:
            return np.sqrt(stats["size"])[None, None]
        first = np.sqrt(stats["rows"])
        return np.array([[first, first * stats["mean_time"]], [0 * first, np.sqrt(stats["time_spread"])]])

    @property
    def gram(self) -> np.ndarray:
        """G."""
        stats = self.stats
        if "size" in stats:
            return stats["size"][None, None]
        rows, total = stats["rows"], stats["rows"] * stats["mean_time"]
        return np.array([[rows, total], [total, total * stats["mean_time"] + stats["time_spread"]]])

    def is_rounding(self, sum_of_squares: float) -> bool:
        return bool(sum_of_squares <= self.rows * (1e-14 * self._largest_value) ** 2)

    @cached_property
    def _largest_value(self) -> float:
        return float(np.abs(self.outcome).max())

    def information(self, gram: np.ndarray) -> np.ndarray:
        """The sum over groups of G ⊗ x x'."""
        design = self.stats["design"]
        return np.block([[(design.T * weight) @ design for weight in row] for row in gram])

    def _residuals(self, coefficients: np.ndarray) -> np.ndarray:
        """The estimates' distances from their centres, with shape (effects, groups)."""
        design = self.stats["design"]
        return self.stats["estimate"].T - coefficients.reshape(-1, design.shape[1]) @ design.T

    @cached_property
    def pooled_fit(self) -> np.ndarray:
        """The pooled least-squares coefficients. Sums of squares are taken about them, to keep their digits."""
        gram = self.gram
        information = self.information(gram)
        scale = np.sqrt(np.where(np.diag(information) > 0, np.diag(information), 1))
        inverse = np.linalg.pinv(information / np.outer(scale, scale), hermitian=True) / np.outer(scale, scale)
        fit = np.zeros(len(scale))
        for _ in range(2):  # The second pass removes the first one's rounding.
            fit = fit + inverse @ (np.einsum("ijg,jg->ig", gram, self._residuals(fit)) @ self.stats["design"]).ravel()
        return fit

    def pooled_misfit(self) -> np.ndarray:
        """R times each estimate's distance from the pooled fit, with shape (effects, groups)."""
        return np.einsum("ijg,jg->ig", self.triangles, self._residuals(self.pooled_fit))

    def guess(self) -> tuple[float, np.ndarray]:
        """Rough values of sigma and of the effects' covariance, which that of the estimates bounds."""
        if self.known_sigma:
            sigma = self.known_sigma
        elif self.is_rounding(self.within):
            sigma = 0.5 * float(np.std(self.outcome) or self._largest_value or 1)
        else:
            sigma = float(np.sqrt(self.within / self.freedom))
        triangles = self.triangles
        full = np.flatnonzero(self.ranks == len(triangles))
        if not len(full):
            return sigma, np.diag(sigma**2 / np.diagonal(self.gram.mean(axis=-1)))
        typical = full[np.argsort(-triangles[-1, -1, full])[len(full) // 2]]
        noise = sigma * np.linalg.inv(triangles[:, :, typical])
        estimates = self.stats["estimate"][full] - self.stats["estimate"][full].mean(axis=0)
        return sigma, estimates.T @ estimates / max(len(full) - 1, 1) + 0.25 * noise @ noise.T

    def exact_fits(self, own: bool, common: bool) -> dict[str, str]:
        """Why sigma could be zero, if the groups' ``own`` fits, or one ``common`` fit, pass through every row."""
        if self.known_sigma or not self.is_rounding(self.within):
            return {}
        causes = {}
        if own:
            causes["own"] = (
                "no group has more rows than its own fit needs, so nothing measures the residual sd sigma"
                if self.freedom == 0
                else "there is no residual variation: each group's rows lie exactly on its fit, so sigma could be 0"
            )
        if common and self.is_rounding((self.pooled_misfit() ** 2).sum()):
            causes["common"] = (
                "there is no residual variation: one common fit passes through every row, so sigma could be 0"
            )
        return causes
