"""Groups' own estimates, moved to other covariates."""

import numpy as np

from hiermodels.data.layout import Effect
from hiermodels.data.query import Query
from hiermodels.parameters import median_point
from hiermodels.questions.solution import Solution


def _centres(solution: Solution, query: Query) -> np.ndarray:
    """On the link scale, at the posterior medians."""
    typical = median_point(solution.drawn())
    return solution.conditional.draw(typical, query.centre().on_link(), solution.rng("centre"))[0]


@np.errstate(divide="ignore")
def moved(solution: Solution, effect: Effect, observed: np.ndarray, centres: np.ndarray | None = None) -> np.ndarray:
    """Each group's own estimate, as far from these ``centres`` as it is from its own. By default they are mu."""
    layout, link = solution.layout, effect.link
    target = _centres(solution, layout.unseen(effect)) if centres is None else link.forward(centres)
    return link.inverse(link.forward(observed) - _centres(solution, layout.groups(effect)) + target)
