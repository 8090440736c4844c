"""A group's marginal likelihood as a sum over the components of its population: the spike, then ever wider normals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.populations.shapes import Shape

# What points hold for this engine: the coefficients of the design matrix, and any common factor on the errors.
STANDARDISED, NOISE = "standardised coefficients", "noise factor"
# The sum stops when all the wider normals together could add no more than e to the minus this, as a share of it.
DEPTH = 14.0
# A normal's log marginal changes with its log sd at the rate E[z²] − 1. Once E[z²] is below this, it falls for good.
FALLING = 0.95


def log_add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """``np.logaddexp``, from functions that NumPy vectorises, which is several times faster."""
    larger = np.maximum(first, second)
    return larger + np.log(1 + np.exp(np.fmax(np.minimum(first, second) - larger, -40)))


def log_shares(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """The log prior probabilities of the spike and of the rest, as columns."""
    with np.errstate(divide="ignore"):
        return np.log(points["null share"])[:, None], np.log(points["slab share"])[:, None]


class Location(NamedTuple):
    """Of the population: each group's centre, with shape (points, groups), and the scale ``tau`` as a column."""

    centres: np.ndarray
    tau: np.ndarray


@dataclass(frozen=True, eq=False)
class GroupMarginals:
    """Groups whose effects have this ``shape``, about centres that are linear in the rows of ``design_matrix``."""

    likelihood: GroupLikelihood
    design_matrix: np.ndarray
    shape: Shape

    def __len__(self) -> int:
        return len(self.likelihood)

    def __getitem__(self, groups: Any) -> Self:
        return replace(self, likelihood=self.likelihood[groups], design_matrix=self.design_matrix[groups])

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The first of each set of groups with the same data and covariates, and each group's position among those."""
        return arrays.distinct_rows([*self.likelihood.data, self.design_matrix])

    def location(self, points: Points, groups: np.ndarray) -> Location:
        """Multiplying the errors by a factor is the same as shrinking the population towards each estimate by it.

        So the likelihoods stay as they are. An update, which is in prior sds, is unchanged, and a marginal likelihood
        lacks only one over the factor, which ``WithinLevels`` supplies.
        """
        centres, tau = points[STANDARDISED] @ self.design_matrix[groups].T, points["tau"][:, None]
        if NOISE not in points:
            return Location(centres, tau)
        estimates, noise = self.likelihood.estimate[groups], points[NOISE][:, None]
        return Location(estimates + (centres - estimates) / noise, tau / noise)

    def at_spike(self, groups: np.ndarray) -> np.ndarray:
        """Each group's log likelihood there, or −inf if there is none."""
        if self.shape.spike is None:
            return np.full(len(groups), -np.inf)
        return self.likelihood.log_likelihood(groups, np.full(len(groups), self.shape.spike))

    def log_terms(self, points: Points, groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each component's log term, and the log of the sum so far, with shape (points, groups).

        A term is −inf where the sum has already stopped.
        """
        (log_null, log_slab), (centres, tau) = log_shares(points), self.location(points, groups)
        likelihood, total, live = self.likelihood, None, np.ones(centres.shape, bool)
        if self.shape.spike is not None:
            total = log_null + self.at_spike(groups)
            yield total, total
        for log_weight, factor, log_wider in self.shape.ladder:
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

    def log_marginal(self, points: Points, groups: np.ndarray) -> np.ndarray:
        for _, total in self.log_terms(points, groups):  # noqa: B007
            pass
        return total
