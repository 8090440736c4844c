"""The chance of lasting to a time, and the time to which some share lasts."""

from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.scope import ScopeOptions
from hiermodels.errors import check_probability
from hiermodels.formatting import number
from hiermodels.inference import ladder
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.questions import drawing, meaning, means
from hiermodels.questions.averages import Average, average
from hiermodels.questions.solution import Solution, in_parts

# The search for a time evaluates the curve about this often.
SEARCH_COST, FEWEST_DRAWS = 10, 1000


def require_times(solution: Solution) -> None:
    layout = solution.layout
    if (
        layout.counts_events
        or layout.categories is not None
        or solution.hierarchy.has_known_errors
        or layout.effect().centre
    ):
        raise ValueError(
            "A survival curve needs a multilevel model of times or other measurements, such as "
            "hm.multilevel(data, 'Surv(time, event) ~ x + (1 | group)', family='weibull')."
        )


def round_times(solution: Solution) -> np.ndarray:
    from matplotlib.ticker import MaxNLocator

    outcome = solution.layout.outcome
    times = np.round(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(outcome.min(), outcome.max()), 12)
    times = times[(times > solution.layout.link.support[0]) & (times <= outcome.max())]
    return times.astype(int) if (times == np.round(times)).all() else times


def _beyond_data(solution: Solution, times: np.ndarray) -> str:
    longest = solution.layout.outcome.max()
    if not (times > longest).any():
        return ""
    return f" The data end at {number(longest, least=3)}, so anything later rests on the family's shape alone."


def curve(solution: Solution, times: Any, options: ScopeOptions, probs: np.ndarray) -> pd.DataFrame:
    require_times(solution)
    layout, times = solution.layout, round_times(solution) if times is None else times
    table = means.means(solution, options.setting(layout.outcome_name, times), probs, None)
    table.attrs["meaning"] += _beyond_data(solution, layout.outcome_values(times)[1])
    return table


def _times(solution: Solution, found: Average, surviving: float, points: Points, start: int) -> np.ndarray:
    """Where each cell's curve falls to this share, at each point. It is NaN if it starts lower, as with many zeros."""
    from scipy.optimize import elementwise

    hierarchy, link, cells = solution.hierarchy, solution.layout.link, found.weights.tocsc().indices
    points, centres = solution.conditional.predictors(points, found.rows, solution.rng("survival", 1 + start))
    middle, width = (found.weights @ centres.T).T, hierarchy.width(points)
    trial = middle.copy()

    def excess(x: np.ndarray, places: np.ndarray) -> np.ndarray:
        # SciPy asks only about the searches that are not yet done.
        trial.flat[places] = middle.flat[places] + width * x
        chances = hierarchy.population_chance(points, centres, found.averaged, link.inverse(trial[:, cells]))
        return (found.weights @ chances.T).T.flat[places] - surviving

    places, reach = np.arange(middle.size), np.full(middle.size, 3.0)
    with np.errstate(all="ignore"):
        for _ in range(12):
            if not (is_short := excess(-reach, places) * excess(reach, places) > 0).any():
                break
            reach[is_short] *= 3
        root = elementwise.find_root(excess, (-reach, reach), args=(places,), tolerances={"xatol": 1e-3})
        return link.inverse(middle + width * np.where(root.success, root.x, np.nan).reshape(middle.shape))


def time_to(solution: Solution, surviving: float, options: ScopeOptions, probs: np.ndarray) -> pd.DataFrame:
    require_times(solution)
    check_probability("surviving", surviving)
    layout = solution.layout
    if options.names(layout.outcome_name):
        raise ValueError(f"The answer is a value of {layout.outcome_name!r}, so leave that out of by= and at=.")
    scope = means.scope_of(solution, options.setting(layout.outcome_name, layout.outcome[0]), "A survival time")
    found = average(solution, scope)
    cost = SEARCH_COST * len(found.rows) * (drawing.CHANCE_COST if found.averaged else 1)
    count = int(np.clip(drawing.VALUES / cost, FEWEST_DRAWS, drawing.DRAWS))
    points, parts = solution.draw(count, solution.rng("survival")), arrays.chunks(count, len(found.rows))
    times = in_parts(lambda some, start: _times(solution, found, surviving, some, start), points, parts, "Solving")
    summary = ladder.of_draws(np.concatenate(list(times)), probs, np.array(False))
    summary = np.where(found.is_estimable(layout), summary, np.nan)
    name = layout.outcome_name
    subject = f"median {name}" if surviving == 0.5 else f"value of {name} that {100 * surviving:g}% exceed"
    text = meaning.of(solution, scope, subject) + _beyond_data(solution, summary[1])
    return meaning.answer(ladder.five(summary), scope.labels([name]) or {"surviving": [surviving]}, text)
