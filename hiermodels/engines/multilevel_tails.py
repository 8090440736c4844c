"""Which moments a multilevel posterior has. Its priors on the spreads are proper, so the posterior is too.

As a spread grows, the likelihood falls as its power −(levels − 1), one level going to the flat intercept. Under a log
link, the mean of exp(tau · z) grows faster than any such tail falls, so only rates that the data pin down have moments.
"""

from collections.abc import Mapping
from math import inf

import numpy as np

from hiermodels.data.query import Query
from hiermodels.engines.tails import Moments, Tails
from hiermodels.families.base import Family
from hiermodels.parameters import Parameters


class MultilevelTails(Tails):
    """``levels`` counts each factor's levels, and ``factors`` names the factor of each sampled spread."""

    def __init__(
        self, parameters: Parameters, family: Family, levels: Mapping[str, int], factors: Mapping[str, str]
    ) -> None:
        self.parameters, self.family, self.link, self.levels = parameters, family, family.link, levels
        self.unbounded = [name for name in factors if parameters.supports[name][1] == inf]
        decays = [parameters.sampled[name].decay[1] + levels[factors[name]] - 1 for name in self.unbounded]
        self.moments: Moments = min(decays, default=inf) > 1, min(decays, default=inf) > 2

    def of_parameter(self, name: str) -> Moments:
        return (True, True) if name in self.parameters.unitless or name == "sigma" else self.moments

    def of_query(self, query: Query) -> np.ndarray:
        pinned = np.full(len(query), query.natural and query.picks.keys() == self.levels.keys())
        for name, pick in query.picks.items():
            pinned &= pick.levels < self.levels[name]
        if query.natural and self.is_bounded:
            return super().of_query(query)
        if query.natural and self.family.mean_needs_scale:
            return np.zeros((2, len(query)), bool)
        if query.natural and self.link.is_exponential and self.unbounded:
            return np.array([pinned, pinned])
        return np.array(self.moments)[:, None] | pinned

    def of_observation(self, query: Query) -> np.ndarray:
        return self.of_query(query) & np.array([[True], [self.family.has_variance]])

    @property
    def is_bounded(self) -> bool:
        return self.link.is_bounded or self.family.is_ordered


class StudentTails(Tails):
    """An effect keeps the tails of its Student-t population, unless its level is ``bounded`` by its rows."""

    def __init__(self, normal: MultilevelTails, freedom: float, bounded: np.ndarray) -> None:
        self.normal, self.freedom, self.bounded = normal, freedom, np.append(bounded, False)

    def of_parameter(self, name: str) -> Moments:
        return self.normal.of_parameter(name)

    def of_query(self, query: Query) -> np.ndarray:
        exists = self.normal.of_query(query)
        if query.natural and self.normal.is_bounded:
            return exists
        is_rate = query.natural and self.normal.link.is_exponential
        for levels, _ in query.picks.values():
            # A rate that was seen has a bound above even with no events, and an unseen one has no moments at all.
            held = (
                levels < len(self.bounded) - 1 if is_rate else self.bounded[np.minimum(levels, len(self.bounded) - 1)]
            )
            exists = exists & (held | ((self.freedom > np.array([[1], [2]])) & (not is_rate)))
        return exists
