"""A group's marginal likelihood as a sum over the parts of its population: the spike, then ever wider normals."""

from collections.abc import Iterator

import numpy as np

from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.parameters import Points
from hiermodels.populations.shapes import Shape

# The sum stops when all the wider normals together could add no more than e to the minus this, as a share of it.
DEPTH = 14.0


def log_add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """``np.logaddexp``, from functions that NumPy vectorises, which is several times faster."""
    larger = np.maximum(first, second)
    return larger + np.log(1 + np.exp(np.fmax(np.minimum(first, second) - larger, -40)))


def log_shares(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """The log prior probabilities of the spike and of the rest, as columns."""
    with np.errstate(divide="ignore"):
        return np.log(points["null share"])[:, None], np.log(points["slab share"])[:, None]


def log_terms(
    likelihood: GroupLikelihood, shape: Shape, points: Points, groups: np.ndarray, centres: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each part's log term, and the log of the sum so far, with the shape (points, groups) of ``centres``.

    A term is −inf where the sum has already stopped.
    """
    log_null, log_slab = log_shares(points)
    tau, total, live = points["tau"][:, None], None, np.ones(centres.shape, bool)
    if shape.spike is not None:
        total = log_null + likelihood.log_likelihood(groups, np.full(len(groups), shape.spike))
        yield total, total
    for log_weight, factor, log_wider in shape.ladder:
        if live.all():
            term = likelihood.log_marginal(groups, centres, factor * tau)
        else:
            term, (point, group) = np.full(centres.shape, -np.inf), np.nonzero(live)
            term[live] = likelihood.log_marginal(groups[group], centres[live], factor * tau[point, 0])
        term += log_slab + log_weight
        total = term if total is None else log_add(total, term)
        yield term, total
        if log_wider == -np.inf or not (live := log_wider + likelihood.ceiling[groups] > total - DEPTH).any():
            return


def log_marginal(
    likelihood: GroupLikelihood, shape: Shape, points: Points, groups: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    for _, total in log_terms(likelihood, shape, points, groups, centres):  # noqa: B007
        pass
    return total
