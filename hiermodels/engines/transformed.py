"""The effects of a model whose outcome is normal only on the link scale, as a lognormal one is."""

import numpy as np

from hiermodels.data.query import Query
from hiermodels.data.regression import Regression
from hiermodels.engines.base import Conditional, Score
from hiermodels.families.base import Family
from hiermodels.parameters import Points


class Transformed(Conditional):
    """``normal`` belongs to the regression, which has the outcome on the link scale. Answers are in its own units."""

    has_marginals = False

    def __init__(self, normal: Conditional, regression: Regression, family: Family) -> None:
        self.normal, self.family, self.coupled, self.largest = normal, family, normal.coupled, regression.largest.name
        log_jacobians = family.log_constant(regression.outcome, np.ones(len(regression.outcome)))
        self.log_jacobians = {factor.name: np.bincount(factor.codes, log_jacobians) for factor in regression.factors}

    def draw_rows(self, points: Points, query: Query, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
        points, eta = self.predictors(points, query, rng)
        return points, self.family.link.inverse(eta)

    def predictors(self, points: Points, query: Query, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
        return self.normal.predictors(points, query, rng)

    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        if not query.natural:
            return self.normal.draw(points, query, rng)
        return self.family.expected(*self.draw_rows(points, query, rng))

    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        return self.normal.shrinkage(points, groups)

    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        found, (name, pick) = self.normal.score(points, groups, included, whole), next(iter(groups.picks.items()))
        change = self.log_jacobians[name][pick.levels]
        return found._replace(
            log_predictive=found.log_predictive + change, log_likelihood=found.log_likelihood + change
        )

    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        return self.normal.group_log_likelihood(points, levels) + self.log_jacobians[self.largest][levels]
