"""Ordered categories, such as ratings: P(y ≤ k) = F(threshold[k] − predictor) (McCullagh, 1980)."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from hiermodels.data.dataset import NUMBER, Kind
from hiermodels.data.formula import outcomes
from hiermodels.families.base import Density, Family
from hiermodels.families.latent import LATENTS, LOGISTIC
from hiermodels.maths.elementary import exp, formula, step
from hiermodels.maths.links import Link
from hiermodels.parameters import Points
from hiermodels.text import as_text

# The first and the last category are this wide, which is as good as endless.
OUTER_GAP = 300.0


def _unmoved(link: Link) -> Link:
    """A row has no one mean, so the predictor stands for it. Only under the logit is exp of a change a usual ratio."""
    ratio = link.ratio if link is LOGISTIC.link else None
    return link._replace(forward=np.asarray, inverse=np.asarray, derivative=np.ones_like, ratio=ratio)


class Ordinal(Family):
    """An outcome is its category's *score*: the number itself, or for words 1, 2, 3 and so on.

    The density takes its position. Its further predictors are a threshold beside the row's category, and the gap to the
    other one.
    """

    name, other_names, title = "ordinal", ("cumulative",), "ordinal"
    link, links, latent = _unmoved(LOGISTIC.link), LATENTS, LOGISTIC
    keywords: ClassVar[dict[str, str]] = {}
    kinds: ClassVar[dict[str, Kind]] = {}
    size_role, may_have_zeros, further = "", False, ("threshold", "gap")
    is_ordered = True
    both_sides, split = "rows that are not all at one end", "rows that are all at one end of the scale from the rest"
    categories: pd.Index

    @classmethod
    def with_latent(cls, latent: Any) -> dict[str, Any]:
        return {"latent": latent, "link": _unmoved(latent.link)}

    @property
    def scores(self) -> np.ndarray:
        return outcomes.scores(self.categories)

    @property
    def glossary(self) -> dict[str, str]:  # type: ignore[override]
        pairs = zip(self.threshold_names, self.categories, strict=False)
        return {
            name: f"{self.link.quantity} of {as_text(low)} or lower, with every term at zero" for name, low in pairs
        }

    @property
    def noted_values(self) -> dict[str, float]:
        return {f"p[{as_text(label)}]": score for label, score in zip(self.categories, self.scores, strict=True)}

    def outcome_kind(self, roles: Mapping[str, Any], is_pair: bool) -> Kind:
        return NUMBER

    def coded(
        self, outcome: np.ndarray, size: np.ndarray | None, censored: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        return np.searchsorted(self.scores, outcome).astype(float), None

    @classmethod
    @cache
    def density(cls) -> Density:
        log_between = cls.latent.log_between

        @formula
        def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
            """The threshold is the upper one of the first category, and the lower one of any other."""
            (threshold, gap), is_first = further, step(0.5 - outcome)
            return log_between(threshold - eta - is_first * gap, threshold - eta + (1 - is_first) * gap, gap)

        return log_density

    def log_constant(self, outcome: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.zeros(len(outcome))

    def _thresholds(self, points: Points) -> np.ndarray:
        return np.column_stack([points[name] for name in self.threshold_names])

    def further_values(self, points: Points, outcome: np.ndarray) -> tuple[Any, Any]:
        thresholds, positions = self._thresholds(points), outcome.astype(int)
        gaps = np.pad(np.diff(thresholds), ((0, 0), (1, 1)), constant_values=OUTER_GAP)
        return thresholds[:, np.maximum(positions - 1, 0)], gaps[:, positions]

    def further_widths(self, further: np.ndarray) -> np.ndarray:
        return np.stack([np.ones_like(further[:, 1]), np.minimum(further[:, 1], 1)], axis=1)

    def bounds(self, outcome: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outcome > 0, outcome < len(self.categories) - 1

    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each category's middle quantile, from the median threshold."""
        counts = np.bincount(outcome.astype(int), minlength=len(self.categories)) + 1.0
        middles = self.latent.link.forward((np.cumsum(counts) - counts / 2) / counts.sum())
        return middles[outcome.astype(int)], np.full(len(outcome), 0.8 / self.latent.variance)

    def _at_most(self, points: Points, mean: np.ndarray) -> Iterator[np.ndarray]:
        """The chance of each category but the last, or of a lower one."""
        return (self.latent.link.inverse(points[name][:, None] - mean) for name in self.threshold_names)

    def _mean_of(self, values: np.ndarray, points: Points, mean: np.ndarray) -> np.ndarray:
        return values[-1] - sum(map(np.multiply, np.diff(values), self._at_most(points, mean)))

    def expected(self, points: Points, mean: np.ndarray) -> np.ndarray:
        return self._mean_of(self.scores, points, mean)

    def chance(self, points: Points, mean: np.ndarray, at: np.ndarray) -> np.ndarray:
        ends = np.pad(self._thresholds(points), ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        positions, below = np.searchsorted(self.scores, at), self.latent.link.inverse
        return below(ends[:, positions + 1] - mean) - below(ends[:, positions] - mean)

    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        latent = mean + self.latent.link.forward(rng.random(mean.shape))
        return self.scores[sum((latent > points[name][:, None]).astype(int) for name in self.threshold_names)]

    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        expected = self.expected(points, mean)
        return expected, np.maximum(self._mean_of(self.scores**2, points, mean) - expected**2, 0)

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        """``further`` has the thresholds, and the outcome is a category's position."""
        import pymc as pm
        import pytensor.tensor as pt

        if self.latent is LOGISTIC:
            return pm.OrderedLogistic.dist(eta, further)
        below = exp(self.latent.log_binomial(1, 1, further - eta[:, None]))
        return pm.Categorical.dist(pt.diff(pt.concatenate([0 * below[:, :1], below, 1 + 0 * below[:, :1]], axis=1)))

    def equation(self, roles: Mapping[str, str]) -> str:
        return f"Ordinal(P(at most k) = {self.latent.function_name}(threshold[k] − eta[i]))"

    def link_variance(self, points: Points, mean_outcome: float) -> float:
        return self.latent.variance
