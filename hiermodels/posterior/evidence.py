"""The probability of the data under a model, up to the constants of any improper priors."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from hiermodels.inference import grid
from hiermodels.inference.points import Draws, Source

if TYPE_CHECKING:
    from hiermodels.posterior.base import Posterior


def best_source(self: "Posterior") -> Source:
    """The adaptive grid for this model if that is at hand or cheap, and otherwise draws."""
    if isinstance(self.source, grid.AdaptiveGrid):
        return self.source
    return self.cached(("best source",), lambda: self.solve(self.hierarchy))


def log_evidence(source: Source, rng: np.random.Generator) -> float:
    """From the grid or, given draws, by importance sampling from a Student t that is fitted to them."""
    if not isinstance(source, Draws):
        return grid.log_evidence(source)
    from scipy import stats

    count, centre = int(np.clip(5e7 / source.hierarchy.terms, 500, 40_000)), source.u.mean(axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(source.u.T)))
    proposal = stats.multivariate_t(np.zeros(len(centre)), df=5)
    z = proposal.rvs(count, rng).reshape(count, -1)
    log_ratio = source.hierarchy.log_posterior(centre + z @ root.T) - proposal.logpdf(z)
    return float(special.logsumexp(log_ratio) - np.log(count) + np.log(np.diag(root)).sum())
