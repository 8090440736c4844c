"""What each group's data say alone, for plots that set this beside the model's answer.

A classic model knows that. In a multilevel model of measurements, it is the weighted least-squares fit of the group's
own terms to its residuals about the rest of the model. For counts, it is observed over expected events.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hiermodels.data.layout import Effect
from hiermodels.data.query import Query
from hiermodels.inference import ladder
from hiermodels.maths import arrays
from hiermodels.parameters import take
from hiermodels.questions import profiling, standing
from hiermodels.questions.solution import Solution
from hiermodels.questions.wording import Wording

VALUES = 20_000_000


class Own(NamedTuple):
    """Estimates, NaN where there is none, and their sizes: trials, exposure, precision or expected events."""

    estimate: np.ndarray
    size: np.ndarray
    size_label: str
    is_ratio: bool = False


def mean_of(solution: Solution, query: Query) -> np.ndarray:
    """The posterior mean of each row, from as many draws as a plot needs."""
    first, codes = arrays.distinct_rows(query.arrays())
    query, count = query[first], int(np.clip(VALUES / len(first), 40, 1000))
    points, rng, total = (
        solution.draw(count, solution.rng("row means")),
        solution.rng("row means", 1),
        np.zeros(len(first)),
    )
    for part in arrays.chunks(count, len(first) // 8):
        total += solution.conditional.draw(take(points, part), query, rng).sum(axis=0)
    return total[codes] / count


def _from_residuals(solution: Solution, effect: Effect) -> Own:
    layout, rows = solution.layout, solution.layout.rows
    rest = replace(rows, picks={name: pick for name, pick in rows.picks.items() if name not in effect.parts})
    residual = layout.fitted.outcome - solution.cached(("rest", *effect.parts), lambda: mean_of(solution, rest))
    (levels, columns), count = rows.picks[effect.factor], len(layout.labels(effect))
    # In units of each column's size, so that one tolerance finds the groups that cannot fix their own terms.
    units = np.sqrt((columns**2).mean(axis=0))
    columns = (columns / units).T
    weighted = columns / layout.fitted.size**2
    products = np.array([[np.bincount(levels, a * b, count) for b in columns] for a in weighted]).transpose(2, 0, 1)
    sums = np.array([np.bincount(levels, a * residual, count) for a in weighted]).T
    wanted = np.array(effect.weights) / units
    solved = np.linalg.pinv(products, rtol=1e-12, hermitian=True) @ wanted
    error = np.abs(np.einsum("gij,gj->gi", products, solved) - wanted).max(axis=1)
    solved[error > 1e-4 * np.abs(wanted).max()] = np.nan
    is_mean = len(columns) == 1 and bool((columns == 1).all() and (layout.fitted.size == 1).all())
    label = "rows in the group" if is_mean else "precision of the group's own estimate"
    return Own((solved * sums).sum(axis=1), 1 / (solved @ wanted), label)


def exists(solution: Solution, effect: Effect) -> bool:
    if own := solution.layout.observed(effect):
        return bool(np.isfinite(own[0]).any())
    if not solution.hierarchy.pooling.has_spread:
        return False
    if solution.hierarchy.likelihood.link.is_identity and solution.hierarchy.normal_outcome is not None:
        return bool(np.isfinite(_from_residuals(solution, effect).estimate).any())
    return standing.is_standardised(Wording(solution), effect)


def find(solution: Solution, effect: Effect) -> Own:
    if not exists(solution, effect):
        raise ValueError(f"No group's data give an estimate of {effect.name} on their own. See effects() or forest().")
    if own := solution.layout.observed(effect):
        return Own(*own, solution.layout.size_label)
    if solution.hierarchy.likelihood.link.is_identity:
        return _from_residuals(solution, effect)
    table = profiling.standardized(solution, effect, ladder.interval(0.95), None)
    ratio = (table["observed"] / table["expected"].where(table["expected"] > 0)).to_numpy()
    return Own(ratio, table["expected"].to_numpy(), f"expected {solution.layout.outcome_name}", is_ratio=True)


def ratio_label(solution: Solution) -> str:
    return f"observed / expected {solution.layout.outcome_name}"


def has_outliers(solution: Solution, effect: Effect) -> bool:
    """Whether ``outliers()`` answers. It leaves out the groups of the largest factor."""
    pooling = solution.hierarchy.pooling
    has_population = pooling.has_centre if effect.centre else pooling.has_spread
    return has_population and not solution.is_fixed and effect.factor == solution.layout.effect().factor
