"""Cross-products from each group's own fit, for the classic models.

Their covariates describe whole groups, so T is R ⊗ x and only the outcome has a remainder. The coefficients are
measured from the pooled fit, but are not made orthogonal: each must stay with its own effect, whose spread may be any
number of times the other's. Nor need they be of full rank, which ``propriety`` judges.
"""

from math import log, pi

import numpy as np

from hiermodels.data.query import GROUP
from hiermodels.engines.gaussian.own_fits import OwnFits
from hiermodels.engines.gaussian.products import CrossProducts, FactorEffects, LevelProducts
from hiermodels.populations.correlated import NamedNormal


class FitProducts(CrossProducts):
    """``prior_means`` and ``prior_sds`` are those of the design's coefficients. A flat prior has an infinite sd."""

    def __init__(self, fits: OwnFits, population: NamedNormal, prior_means: np.ndarray, prior_sds: np.ndarray) -> None:
        self.fits, self.population, stats = fits, population, fits.stats
        count, (levels, effects), noise = len(prior_sds), stats["estimate"].shape, fits.known_sigma or 1.0
        self.unit, self.origin, self.basis, self.bases = 1.0, fits.pooled_fit, np.eye(count), population.basis
        self.largest, self.others, self.effect_count = FactorEffects(GROUP, effects, levels, 0, np.empty(0, int)), [], 0

        proper = np.isfinite(prior_sds)
        self.prior = np.column_stack([np.eye(count), prior_means - self.origin])[proper] / prior_sds[proper, None]
        self.prior_log_sds = float(np.log(prior_sds[proper]).sum())

        self.has_sigma, self.row_counts = fits.known_sigma is None, stats["rows"]
        self.log_constants = population.log_flat_volume - stats["rows"] * log(2 * pi * noise**2) / 2
        if "size" in stats:
            self.log_constants += np.log(stats["size"] / stats["rows"]) / 2

        triangles = fits.triangles / noise
        on_coefficients = (triangles[:, :, None] * stats["design"].T).reshape(effects, count, levels)
        self.column_summaries = np.concatenate([on_coefficients, fits.pooled_misfit()[:, None] / noise], axis=1)
        triangles *= np.diag(population.basis[GROUP])[:, None]
        self._find_patterns(triangles, *triangles[np.triu_indices(effects)])
        self.remainder = np.zeros((count + 1, count + 1))
        self.remainder[-1, -1] = fits.within / noise**2

    def without_priors(self) -> "FitProducts":
        return FitProducts(self.fits, self.population, self.origin, np.full(len(self.origin), np.inf))

    def widths(self, levels: np.ndarray) -> np.ndarray:
        return np.full(len(levels), self.width)

    def of_levels(self, levels: np.ndarray, slots: np.ndarray) -> LevelProducts:
        within = self.fits.stats["within"][levels, None, None] / (self.fits.known_sigma or 1.0) ** 2
        return LevelProducts(np.arange(self.width)[None], self.column_summaries.take(levels, axis=2), within)
