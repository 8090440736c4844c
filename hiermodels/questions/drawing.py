"""Draws and summaries of averages."""

from collections.abc import Callable, Iterator

import numpy as np

from hiermodels.data.query import Query
from hiermodels.inference import ladder
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.progress import Progress
from hiermodels.questions import summaries
from hiermodels.questions.averages import Average
from hiermodels.questions.solution import DRAWS, Solution, in_parts

# Rows times draws. There are fewer draws past this, but never fewer than the next.
VALUES, FEWEST_DRAWS = 20_000_000, 400
HELD_VALUES = 4_000_000
# A chance that is averaged over a population costs about this many values.
CHANCE_COST = 100


def points_for(solution: Solution, average: Average, most: int = DRAWS) -> Points:
    """As many drawn points as the average can afford."""
    # Draws past the usual number repeat a costly model's points, so they help only with the effects of a few groups.
    if solution.conditional.coupled or not solution.conditional.has_marginals:
        levels = sum(len(np.unique(pick.levels[:1000])) for pick in average.rows.picks.values())
        is_worth_it = 0 < levels <= 2 * len(average.rows.picks) and most * solution.parameters.whitened <= HELD_VALUES
        most = most if is_worth_it else min(most, DRAWS)
    count = int(np.clip(VALUES / len(average.rows), FEWEST_DRAWS, most))
    if average.outcome is not None and average.averaged:
        count = min(count, max(count // 4, VALUES // (CHANCE_COST * len(average.rows)), FEWEST_DRAWS))
    return solution.cached(("points", count), lambda: solution.draw(count, solution.rng("averages")))


def draw_at(solution: Solution, average: Average, points: Points, rng: np.random.Generator) -> np.ndarray:
    """One joint draw of all the cells at each of a few drawn points."""
    if average.query is not None:
        return solution.conditional.draw(points, average.query, rng)
    if average.outcome is not None:
        points, centres = solution.conditional.predictors(points, average.rows, rng)
        values = solution.hierarchy.population_chance(points, centres, average.averaged, average.outcome)
    elif average.averaged:
        points, centres = solution.conditional.predictors(points, average.rows, rng)
        values = solution.hierarchy.population_mean(points, centres, average.averaged)
    else:
        values = solution.conditional.draw(points, average.rows, rng)
    return (average.weights @ values.T).T


def draw(solution: Solution, average: Average, points: Points, *keys: int) -> np.ndarray:
    """The same at any number of points."""
    count, rows = len(next(iter(points.values()))), average.rows

    def part(some: Points, start: int) -> np.ndarray:
        return draw_at(solution, average, some, solution.rng("averages", *keys, 1 + start))

    # Several draws at a time even for very many rows, since each call first gathers the rows' statistics.
    parts = arrays.chunks(count, min(len(rows), arrays.CHUNK_VALUES // 16))
    return np.concatenate(list(in_parts(part, points, parts, "Averaging")))


def in_blocks(solution: Solution, average: Average, cells: np.ndarray, most: int = DRAWS) -> Iterator[np.ndarray]:
    """Draws with shape (draws, rows of ``cells``, some columns). The cells in one column are drawn jointly."""
    points = points_for(solution, average, most)
    count = len(next(iter(points.values())))
    size = max(1, HELD_VALUES // (len(cells) * count))
    # Every pair of a few cells makes many columns, but each cell need be drawn only once.
    whole = draw(solution, average, points, 0) if len(average) * count <= HELD_VALUES else None
    with Progress("Averaging") as progress:
        for start in range(0, cells.shape[1], size):
            block = cells[:, start : start + size]
            if whole is None:
                needed, places = np.unique(block, return_inverse=True)
                yield draw(solution, average[needed], points, start)[:, places.reshape(block.shape)]
            else:
                yield whole[:, block]
            progress.update(start / cells.shape[1])


def moments_exist(solution: Solution, average: Average, of: Callable[[Query], np.ndarray] | None = None) -> np.ndarray:
    """For each cell, whether it has a mean and an sd."""
    if average.outcome is not None:
        return np.full((2, len(average)), of is None)
    lacking = ~(of or solution.tails.of_query)(average.rows)
    return (abs(average.weights) @ lacking.T.astype(float)).T == 0


def exact_query(solution: Solution, average: Average) -> Query | None:
    """The cells as one query, if they are, and if the conditional can summarise that without draws."""
    query = average.query
    if query is None or not query.picks or solution.hierarchy.likelihood.link.is_identity:
        return query
    # A seen group's rate has a closed form only at its own covariates.
    counts = {name: len(solution.layout.levels(name).labels) for name in query.picks}
    is_seen = any((pick.levels < counts[name]).any() for name, pick in query.picks.items())
    return query if query.natural and not (is_seen and solution.layout.covariates) else None


def summarise(solution: Solution, average: Average, probs: np.ndarray) -> np.ndarray:
    """Quantiles, mean and sd of each cell, or NaN if the data cannot estimate it."""
    return np.where(average.is_estimable(solution.layout), _summarise(solution, average, probs), np.nan)


def _summarise(solution: Solution, average: Average, probs: np.ndarray) -> np.ndarray:
    if (query := exact_query(solution, average)) is not None:
        return summaries.of_query(solution, query, probs)
    most = 10 * DRAWS if len(average) == 1 else DRAWS
    found = [
        ladder.of_draws(own[:, 0], probs, np.array(True))
        for own in in_blocks(solution, average, np.arange(len(average))[None], most)
    ]
    summary = np.hstack(found)
    summary[-2:][~moments_exist(solution, average)] = np.nan
    return summary
