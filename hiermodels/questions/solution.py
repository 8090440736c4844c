"""What every question is asked of: a model's parts, and weighted points for its hyperparameters."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from hiermodels import seeds
from hiermodels.data.layout import Effect
from hiermodels.data.query import Query
from hiermodels.engines.base import Integrator
from hiermodels.engines.tails import Tails
from hiermodels.errors import DataError
from hiermodels.hierarchy import Hierarchy
from hiermodels.inference import grid, sampling
from hiermodels.inference.points import Source
from hiermodels.maths import arrays
from hiermodels.parameters import Points, take
from hiermodels.populations.pooling import UNGROUPED
from hiermodels.progress import Progress

DRAWS = 4000
# Nodes times the cost of each, past which NUTS is much quicker than the grid.
CHEAP_GRID = 5e7


def in_parts[Result](
    function: Callable[[Points, int], Result], points: Points, parts: Sequence[slice], activity: str
) -> Iterator[Result]:
    """A function of each part of the points and of where that part starts: in order, on all cores, with progress."""
    with Progress(activity) as progress:
        for done, result in enumerate(arrays.threaded(lambda part: function(take(points, part), part.start), parts)):
            progress.update(done / len(parts))
            yield result


class Solution:
    """A posterior without its provenance.

    Args:
        revise: Gives the hierarchy of the same rows under other ``priors`` or ``pooling``.
        is_fixed: Whether the hyperparameters are taken as known.
        drawn: The drawn points of a fit. Related models are then sampled too, where their grid would be slow.
    """

    def __init__(
        self,
        hierarchy: Hierarchy,
        source: Source,
        revise: Callable[..., Hierarchy],
        seed: int = 0,
        *,
        is_fixed: bool = False,
        drawn: Points | None = None,
    ) -> None:
        self.hierarchy, self.source, self.revise, self.seed = hierarchy, source, revise, seed
        self.is_fixed, self._drawn = is_fixed, drawn
        self.layout, self.parameters = hierarchy.layout, hierarchy.parameters
        self.integrator, self.conditional = hierarchy.integrator, hierarchy.conditional
        # Every moment exists when the hyperparameters are fixed, or confined to a box.
        self.tails = Tails() if is_fixed or isinstance(source, grid.StepGrid) else hierarchy.tails
        self._cache: dict[Hashable, Any] = {}

    def cached[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        if key not in self._cache:
            with Progress("Working"):
                self._cache[key] = compute()
        return self._cache[key]

    def rng(self, purpose: str, *keys: int) -> np.random.Generator:
        return seeds.stream(self.seed, purpose, *keys)

    def drawn(self) -> Points:
        """Some thousands of drawn points, the same each time."""
        return self._drawn or self.cached("drawn", lambda: self.source.draw(DRAWS, self.rng("drawn")))

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """So many drawn points. Where each would cost a solve of the whole model, the same ones serve again."""
        if not self.conditional.coupled:
            return self.source.draw(count, rng)
        drawn = self.drawn()
        available = len(next(iter(drawn.values())))
        return {name: values[np.arange(count) * available // count] for name, values in drawn.items()}

    def distinct_groups(self, effect: Effect) -> tuple[Query, np.ndarray]:
        """A query of the groups whose posteriors differ, and each group's row in it."""

        def find() -> tuple[Query, np.ndarray]:
            groups = self.layout.groups(effect)
            first, codes = self.conditional.distinct(groups)
            return groups[first], codes

        return self.cached(("distinct", effect), find)

    def is_integrated(self, name: str) -> bool:
        if self.is_fixed:
            return self.integrator.still_integrated(name, self.source.full.points)
        return name in self.parameters.integrated

    # Related posteriors

    def solve(self, integrator: Integrator) -> Source:
        dimensions = integrator.parameters.dimensions
        cheap = (3000 if dimensions <= 2 else 50_000) * integrator.cost < CHEAP_GRID
        if not dimensions or (integrator.has_grid and (cheap or self._drawn is None)):
            return grid.solve(integrator)
        return sampling.sample(integrator, sampling.Settings(), self.seed).source

    def related(self, hierarchy: Hierarchy, source: Source | None = None) -> "Solution":
        hierarchy.require_proper()
        return Solution(hierarchy, source or self.solve(hierarchy.integrator), self.revise, self.seed)

    def exact(self) -> "Solution":
        """The same model on the adaptive grid."""
        if isinstance(self.source, grid.AdaptiveGrid):
            return self
        return self.cached("exact", lambda: Solution(self.hierarchy, grid.solve(self.integrator), self.revise))

    # What a question may need

    def require_population(self, question: str) -> None:
        if not self.hierarchy.pooling.has_centre:
            raise DataError(f"{question} needs a population, and pooling='none' has none. Use pooling='partial'.")

    @property
    def has_group_term(self) -> bool:
        """A formula with correlated residuals needs none."""
        return self.hierarchy.pooling is not UNGROUPED

    def require_groups(self, question: str) -> None:
        if not self.has_group_term:
            raise DataError(
                f"{question} needs a group term, and this formula has none. For the effects of covariates, see means() "
                "and pairwise(); for one subject's rows, see predict()."
            )

    def require_spread(self, question: str) -> None:
        self.require_groups(question)
        if not self.hierarchy.pooling.has_spread:
            raise ValueError(f"{question} needs pooling='partial', not {self.hierarchy.pooling.name!r}.")

    def require_uncertainty(self, question: str) -> None:
        if self.is_fixed:
            raise ValueError(f"{question} needs a posterior for the hyperparameters: use fit() or exact().")
