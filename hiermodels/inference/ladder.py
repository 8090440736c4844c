"""Summaries of many mixtures, each on the coarsest rule that a finer one confirms."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hiermodels.errors import check_probability
from hiermodels.inference.points import Rule, Source
from hiermodels.maths import arrays, mixture
from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Distribution
from hiermodels.parameters import Points
from hiermodels.progress import Progress

FIVE = ["median", "lower", "upper", "mean", "sd"]
# Where every call solves the whole model, it is given this many times the usual number of rows.
COUPLED_CHUNKS = 16

type Components = Callable[[Points, np.ndarray], Distribution | Compound]
type Step = Callable[[Rule, np.ndarray, np.ndarray | None], tuple[np.ndarray, np.ndarray]]


def interval(prob: float) -> np.ndarray:
    """The probabilities of an equal-tailed interval and of the median, in rising order."""
    check_probability("prob", prob)
    return np.array([(1 - prob) / 2, 0.5, (1 + prob) / 2])


def five(summary: np.ndarray) -> dict[str, np.ndarray]:
    """Name the rows of (lower, median, upper, mean, sd), median first."""
    return dict(zip(FIVE, summary[[1, 0, 2, 3, 4]], strict=True))


def of_draws(draws: np.ndarray, probs: np.ndarray, exists: np.ndarray, method: str = "linear") -> np.ndarray:
    """Quantiles, then mean and sd where they exist. The first axis runs over draws."""
    columns = draws.reshape(len(draws), -1)

    def part(some: slice) -> np.ndarray:
        # Sorting rows that lie together in memory is several times quicker than selecting within columns.
        ordered = np.sort(np.ascontiguousarray(columns[:, some].T), axis=-1)
        quantiles = np.quantile(ordered, probs, axis=-1, method=method)  # type: ignore[call-overload]
        return np.vstack([quantiles, ordered.mean(axis=-1), ordered.std(axis=-1, ddof=1)])

    found = arrays.in_chunks(part, max(columns.shape[1], 1), len(draws), axis=1).reshape(
        len(probs) + 2, *draws.shape[1:]
    )
    found[-2:] = np.where(exists, found[-2:], np.nan)
    return found


def _climb(source: Source, count: int, step: Step, coupled: bool = False) -> np.ndarray:
    """``step`` takes a rule, some rows and their values on the rule before. It gives new values and which are final."""
    live, state = np.arange(count), None
    with Progress("Summarising") as progress:
        for rule, last in source.rules():
            cost = len(rule.weights) * rule.size // (COUPLED_CHUNKS if coupled else 1)
            parts = [live[part] for part in arrays.chunks(len(live), cost)]
            results = []
            for result in arrays.threaded(partial(_advance, step, rule, state), parts):
                results.append(result)
                progress.update(len(results) / len(parts))
            values, settled = (np.concatenate(pieces, axis=-1) for pieces in zip(*results, strict=True))
            state = np.empty((len(values), count)) if state is None else state
            state[:, live] = values
            live = live[~settled]
            if last or not len(live):
                break
    assert state is not None
    return state


def _advance(step: Step, rule: Rule, state: np.ndarray | None, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return step(rule, rows, None if state is None else state[:, rows])


def _merged_variation(components: Distribution | Compound, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """What merging a cell's points hides: the share of variance in their means, and the spread of their variances."""
    means, variances = (x.reshape(len(rule.weights), rule.size, -1) for x in components.moments())
    typical, between = variances.mean(axis=1), means.var(axis=1)
    total = typical + between
    return rule.weights @ (between / total), np.sqrt(rule.weights @ (variances.var(axis=1) / total**2))


def summarise(
    source: Source, build: Components, probs: np.ndarray, exists: np.ndarray, coupled: bool = False
) -> np.ndarray:
    """Rows of quantiles at ``probs``, then the mean and the sd. ``exists`` says which of those two each column has."""
    count, tolerance = len(probs), source.tolerance

    def step(rule: Rule, rows: np.ndarray, before: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        components = build(rule.points, rows)
        merged = components.pooled(rule.size)
        # The guide shows changes that the quantiles hide: those near zero, and those between whole numbers.
        if isinstance(merged, Compound):
            quantiles, guide = mixture.count_quantiles(
                merged, rule.weights, probs, None if before is None else before[:count]
            )
            guide_tolerance = tolerance
        else:
            start = None if before is None else before[count + 2 :]
            guide = mixture.link_quantiles(merged, rule.weights, probs, start, np.sqrt(tolerance) / 2)
            quantiles, guide_tolerance = merged.unlink(guide), 5 * tolerance * (guide[-1] - guide[0])
        mean, variance = mixture.moments(merged, rule.weights)
        values = np.vstack([quantiles, np.where(exists[:, rows], [mean, np.sqrt(variance)], 0), guide])
        share, variation = _merged_variation(components, rule) if rule.size > 1 else np.zeros((2, len(rows)))
        if before is None:
            # These bound the skewness and kurtosis that merging loses.
            return values, (share**1.5 + np.sqrt(share) * variation + variation**2 < tolerance / 4) & (rule.size > 1)
        change = np.abs(values - before)
        # The sd stands in for the interval where all three quantiles sit on one point mass.
        width = np.where(quantiles[-1] > quantiles[0], quantiles[-1] - quantiles[0], values[count + 1])
        width = np.maximum(width, isinstance(merged, Compound))
        steady = (change[: count + 2] <= tolerance * width).all(axis=0) & (change[count + 2 :] <= guide_tolerance).all(
            axis=0
        )
        return values, steady & (share < 0.25)

    summary = _climb(source, exists.shape[1], step, coupled)[: count + 2]
    summary[count:][~exists] = np.nan
    return summary


def average(
    source: Source, count: int, function: Callable[[Points, np.ndarray], np.ndarray], coupled: bool = False
) -> np.ndarray:
    """The posterior mean, for each row, of a smooth function with values between 0 and 1."""

    def step(rule: Rule, rows: np.ndarray, before: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        values = function(rule.points, rows)
        mean = (rule.point_weights @ values)[None]
        spread = rule.weights @ values.reshape(len(rule.weights), rule.size, -1).var(axis=1)
        if before is None:
            return mean, (spread < source.tolerance**2) & (rule.size > 1) & (count > 10_000)
        return mean, (np.abs(mean - before)[0] < source.tolerance / 4) & (spread < 0.01) & (
            len(rule.weights) * count > 1000
        )

    return _climb(source, count, step, coupled)[0]


def probability(source: Source, count: int, build: Components, event: Callable[..., np.ndarray]) -> np.ndarray:
    """The posterior probability, for each row, of an event whose probability ``event`` finds from a distribution."""

    def step(rule: Rule, rows: np.ndarray, before: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        components = build(rule.points, rows)
        value = (rule.weights @ event(components.pooled(rule.size), rows))[None]
        if before is None or len(rule.weights) * count < 5000:
            return value, np.zeros(len(rows), bool)
        return value, (np.abs(value - before)[0] < source.tolerance / 4) & ~(
            _merged_variation(components, rule)[0] > 0.25
        )

    return np.clip(_climb(source, count, step)[0], 0, 1)


def on_rule(rule: Rule, components: Distribution | Compound, probs: np.ndarray) -> np.ndarray:
    """Quantiles on one rule, for when plotting accuracy is enough."""
    merged = components.pooled(rule.size)
    with np.errstate(all="ignore"):
        if isinstance(merged, Compound):
            return mixture.count_quantiles(merged, rule.weights, probs, None)[0]
        return merged.unlink(mixture.link_quantiles(merged, rule.weights, probs, None, 0.01))
