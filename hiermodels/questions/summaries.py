"""Quantiles, mean and sd of a function of the hyperparameters, of a query, or of future observations.

Each summary has a row for each of ``probs``, then the mean and the sd, which are NaN where they do not exist.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd

from hiermodels.data.layout import Effect
from hiermodels.data.query import Query
from hiermodels.engines.tails import Moments
from hiermodels.inference import ladder
from hiermodels.inference.points import Function
from hiermodels.maths import arrays
from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Distribution
from hiermodels.parameters import Points
from hiermodels.progress import Progress
from hiermodels.questions.solution import Solution

DRAWN_VALUES = 2**20


def frame(rows: Mapping[str, np.ndarray], name: str = "parameter") -> pd.DataFrame:
    """A row of the five for each summary."""
    summaries = np.array(list(rows.values())).reshape(-1, 5).T
    return pd.DataFrame(ladder.five(summaries), index=pd.Index(list(rows), name=name, dtype=str))


def of_function(solution: Solution, function: Function, probs: np.ndarray, exists: Moments) -> np.ndarray:
    rule = solution.source.full
    with np.errstate(all="ignore"):
        values = function(rule.points)
        mean = rule.weights @ values
        moments = np.where(exists, [mean, np.sqrt(rule.weights @ (values - mean) ** 2)], np.nan)
        return np.concatenate([solution.source.quantiles(function, probs), moments])


def of_parameter(solution: Solution, name: str, probs: np.ndarray) -> np.ndarray:
    integrator = solution.integrator

    def build(points: Points, _: np.ndarray) -> Distribution:
        return integrator.integrated_parameter(name, points)

    def compute() -> np.ndarray:
        exists = solution.tails.of_parameter(name)
        if solution.is_integrated(name):
            return ladder.summarise(solution.source, build, probs, np.array(exists)[:, None])[:, 0]
        return of_function(solution, partial(integrator.parameter, name), probs, exists)

    return solution.cached(("parameter", name, *probs), compute)


def over_draws(solution: Solution, query: Query, use: Callable[..., np.ndarray]) -> np.ndarray:
    """What ``use(draws, rows)`` makes of the draws of each few rows, side by side. They are not joint."""

    def of_rows(rows: slice, rng: np.random.Generator) -> np.ndarray:
        return use(solution.conditional.draw(solution.drawn(), query[rows], rng), rows)

    return _in_blocks(solution, len(query), of_rows)


def _in_blocks(
    solution: Solution, count: int, of_rows: Callable[[slice, np.random.Generator], np.ndarray]
) -> np.ndarray:
    step = max(1, DRAWN_VALUES // len(next(iter(solution.drawn().values()))))

    def block(start: int) -> np.ndarray:
        return of_rows(slice(start, start + step), solution.rng("marginal draws", start))

    starts, results = range(0, count, step), []
    with Progress("Summarising") as progress:
        for result in arrays.threaded(block, starts):
            results.append(result)
            progress.update(len(results) / len(starts))
    return np.concatenate(results, axis=-1)


def _of_plain_centres(solution: Solution, query: Query, probs: np.ndarray, exists: np.ndarray) -> np.ndarray:
    """Where nothing is integrated out, a centre is a function of the points, and not a mixture over them."""

    def centre(row: int, points: Points) -> np.ndarray:
        return solution.conditional.draw(points, query[[row]], solution.rng("centre"))[:, 0]

    rows = range(len(query))
    return np.column_stack([of_function(solution, partial(centre, row), probs, tuple(exists[:, row])) for row in rows])


def of_query(solution: Solution, query: Query, probs: np.ndarray) -> np.ndarray:
    conditional, exists = solution.conditional, solution.tails.of_query(query)
    if common := solution.hierarchy.common:
        # The parameter's own quantiles are more exact than those of a mixture of points.
        return of_parameter(solution, common, probs)[:, None].repeat(len(query), axis=1)
    if not (query.picks or solution.parameters.integrated or solution.parameters.whitened):
        return _of_plain_centres(solution, query, probs, exists)
    if not conditional.has_marginals:
        return over_draws(solution, query, lambda draws, rows: ladder.of_draws(draws, probs, exists[:, rows]))

    def build(points: Points, rows: np.ndarray) -> Distribution:
        return conditional.marginal(points, query[rows])

    summary = ladder.summarise(solution.source, build, probs, exists, conditional.coupled)
    if solution.is_fixed:
        known = summary[-1] <= conditional.rounding_sd(summary[-2])
        summary[:-1, known], summary[-1, known] = summary[-2, known], 0
    return summary


def of_groups(solution: Solution, effect: Effect, probs: np.ndarray) -> np.ndarray:
    groups, codes = solution.distinct_groups(effect)
    return solution.cached(("groups", effect, *probs), lambda: of_query(solution, groups, probs))[:, codes]


def has_closed_predictive(solution: Solution, query: Query) -> bool:
    conjugate = solution.hierarchy.likelihood.conjugate
    if conjugate is None or not solution.conditional.has_marginals:
        return False
    with np.errstate(all="ignore"):
        return type(solution.conditional.marginal(solution.source.affordable(1).points, query[:1])) is conjugate


def of_observations(solution: Solution, query: Query, size: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """There is one more row for each of the likelihood's ``noted_values``, with its probability."""
    likelihood, conditional = solution.hierarchy.likelihood, solution.conditional
    exists = solution.tails.of_observation(query)

    def simulated(rows: slice, rng: np.random.Generator) -> np.ndarray:
        points, means = conditional.draw_rows(solution.drawn(), query[rows], rng)
        draws, noted = likelihood.simulate(points, means, size[rows], rng), likelihood.noted_values.values()
        is_stepped = likelihood.discrete or likelihood.categories is not None
        summary = ladder.of_draws(draws, probs, exists[:, rows], "inverted_cdf" if is_stepped else "linear")
        # The rest needs no simulated noise.
        with np.errstate(over="ignore", invalid="ignore"):
            expected, variance = likelihood.moments(points, means, size[rows])
            moments = [expected.mean(axis=0), np.sqrt(variance.mean(axis=0) + expected.var(axis=0))]
        summary[-2:] = np.where(exists[:, rows], moments, np.nan)
        chances = (likelihood.log_probability(points, np.full(draws.shape[1], x), means, size[rows]) for x in noted)
        return np.vstack([summary, *(np.exp(own).mean(axis=0) for own in chances)])

    def build(points: Points, rows: np.ndarray) -> Distribution | Compound:
        return likelihood.predictive(points, conditional.marginal(points, query[rows]), size[rows])

    def no_events(count: Compound, rows: np.ndarray) -> np.ndarray:
        return np.exp(count.log_probability(np.zeros(len(rows))))

    if not has_closed_predictive(solution, query):
        return _in_blocks(solution, len(query), simulated)
    summary = ladder.summarise(solution.source, build, probs, exists, conditional.coupled)
    if likelihood.discrete:
        return np.vstack([summary, ladder.probability(solution.source, len(query), build, no_events)])
    return summary


def chance(solution: Solution, query: Query, cut: float, below: bool) -> np.ndarray:
    """The probability that each row is strictly above ``cut`` on the link scale, or strictly below it."""
    conditional, source = solution.conditional, solution.source

    def share(draws: np.ndarray, *_: object) -> np.ndarray:
        limit = solution.hierarchy.likelihood.link.inverse(cut) if query.natural else cut
        return (draws < limit if below else draws > limit).mean(axis=0)

    def given_points(points: Points, rows: np.ndarray) -> np.ndarray:
        return conditional.probability(points, query[rows], cut, below)

    def side(effect: Distribution, _: np.ndarray) -> np.ndarray:
        return effect.link_cdf(np.array(cut)) if below else 1 - effect.link_cdf(np.array(cut))

    if not conditional.has_marginals:
        return over_draws(solution, query, share)
    if conditional.has_ties or not query.natural:
        return np.clip(ladder.average(source, len(query), given_points, conditional.coupled), 0, 1)
    return ladder.probability(source, len(query), lambda points, rows: conditional.marginal(points, query[rows]), side)
