"""Weights for leaving data out of a posterior, smoothed and diagnosed by ArviZ (Vehtari et al., 2024)."""

from typing import NamedTuple

import numpy as np
from scipy import special

FEWEST_DRAWS = 25


class Smoothed(NamedTuple):
    """Log weights that sum to 1 for each unit, and each unit's log predictive density, Pareto k, and verdict on k."""

    log_weights: np.ndarray
    elpd: np.ndarray
    k: np.ndarray
    reliable: np.ndarray


def _good_k(draws: int) -> float:
    """ArviZ's limit on the Pareto shape k, past which the weights cannot be trusted."""
    return min(1 - 1 / np.log10(max(draws, FEWEST_DRAWS)), 0.7)


def leave_out(log_likelihood: np.ndarray) -> Smoothed:
    """From equally likely draws, with shape (draws, units)."""
    from arviz_stats.base import array_stats

    log_weights = -log_likelihood - special.logsumexp(-log_likelihood, axis=0)
    shapes = np.full(log_likelihood.shape[1], np.nan if len(log_weights) >= FEWEST_DRAWS else np.inf)
    # ArviZ refuses weights whose largest are all equal. They have no tail, and need no smoothing.
    tail = np.sort(log_weights, axis=0)[-5:]
    varied = np.isfinite(tail).all(axis=0) & (tail[-1] > tail[0]) & (len(log_weights) >= FEWEST_DRAWS)
    if varied.any():
        with np.errstate(all="ignore"):
            smoothed, shapes[varied] = array_stats.psislw(np.ascontiguousarray(log_likelihood.T[varied]))
        log_weights[:, varied] = smoothed.T - special.logsumexp(smoothed, axis=1)
    elpd = special.logsumexp(log_weights + log_likelihood, axis=0)
    return Smoothed(log_weights, elpd, shapes, ~(shapes > _good_k(len(log_weights))))
