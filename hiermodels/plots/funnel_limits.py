"""A funnel's limits: quantiles of a group's own estimate at each size.

About a fixed target they allow for chance alone, exactly for counts (Spiegelhalter, 2005, Statistics in Medicine 24).
Otherwise they are those of a new group, and so allow for the spread between groups too. Each count is spread over ±½,
so a count lies past a limit just if its mid-p tail probability is below that limit's.
"""

from collections.abc import Callable

import numpy as np
from scipy import special, stats

from hiermodels.data.layout import Effect
from hiermodels.inference import ladder
from hiermodels.inference.points import Rule
from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Distribution, Normal
from hiermodels.plots.own_estimates import Own
from hiermodels.questions import summaries
from hiermodels.questions.solution import Solution

PROBS = np.array([0.001, 0.025, 0.975, 0.999])
# Past this sd, a continuous rate with the same moments is within a line's width of a count, and far quicker.
WIDE_COUNT_SD = 25
SCORES = np.linspace(-4.5, 4.5, 120)


def _interpolated(quantiles: np.ndarray, before: np.ndarray, at: np.ndarray) -> np.ndarray:
    """From the distribution function just before each quantile and at it."""
    return quantiles - 0.5 + np.clip(np.nan_to_num((PROBS[:, None] - before) / (at - before), nan=0.5), 0, 1)


def _count_limits(rule: Rule, counts: Compound) -> np.ndarray:
    """Quantiles with each count spread over ±½, which smooths away the steps."""
    quantiles, merged = ladder.on_rule(rule, counts, PROBS), counts.pooled(rule.size)
    before, at = (np.array([rule.weights @ merged.cdf(k) for k in quantiles - step]) for step in (1, 0))
    return np.clip(_interpolated(quantiles, before, at), 0, merged.largest())


@np.errstate(all="ignore")
def _of_new_group(solution: Solution, effect: Effect, sizes: np.ndarray) -> np.ndarray:
    """Quantiles of a new group's own estimate at each size."""
    # With more groups the hyperparameters are better known, and fewer points describe them.
    likelihood = solution.hierarchy.likelihood
    rule = solution.source.affordable(600 if len(solution.layout.labels(effect)) < 50 else 160)
    new = solution.conditional.marginal(rule.points, solution.layout.unseen(effect)[np.zeros(len(sizes), int)])
    # The size of a measured effect is its precision, in units of sigma.
    estimate = likelihood.predictive(rule.points, new, sizes if likelihood.discrete else sizes**-0.5)
    if not isinstance(estimate, Compound):
        return ladder.on_rule(rule, estimate, PROBS)
    mean, variance = estimate.moments()
    wide = rule.point_weights @ np.log(variance) > 2 * np.log(WIDE_COUNT_SD)
    limits = np.empty((len(PROBS), len(sizes)))
    if wide.any():
        rates = type(new).from_moments((mean / sizes)[:, wide], (variance / sizes**2)[:, wide])
        limits[:, wide] = ladder.on_rule(rule, rates, PROBS)
    if not wide.all():
        limits[:, ~wide] = _count_limits(rule, estimate.columns(np.flatnonzero(~wide))) / sizes[~wide]
    return limits


def _sigma(solution: Solution) -> float:
    """The sd of an estimate whose precision is one. It is known, estimated, or absent."""
    rule = solution.source.affordable(400)
    return float(rule.point_weights @ rule.points["sigma"]) if "sigma" in rule.points else 1.0


def _search(cdf: Callable[[np.ndarray], np.ndarray], count: int) -> np.ndarray:
    """The limits for so many counts, by doubling and then halving, from their distribution function."""
    probs = PROBS[:, None]
    low, high = np.full((len(PROBS), count), -1.0), np.ones((len(PROBS), count))
    while (short := (cdf(high) < probs) & (high < 1e15)).any():
        low, high = np.where(short, high, low), np.where(short, 8 * high, high)
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        reached = cdf(middle) >= probs
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.maximum(_interpolated(high, cdf(high - 1), cdf(high)), 0)


def _of_counts(solution: Solution, rates: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For a mixture of true rates, with shape (nodes, 1, sizes). Any extra variation acts on each row."""
    if solution.hierarchy.likelihood.link.support[1] == 1:
        counts, largest = stats.binom(sizes, rates), sizes
    elif "dispersion" in solution.parameters.names:
        dispersion = summaries.of_parameter(solution, "dispersion", ladder.interval(0.95))[1]
        exposure = solution.layout.fitted.size
        shape = np.maximum(sizes * exposure.sum() / (exposure @ exposure), 1) / max(dispersion, 1e-6) ** 2
        counts, largest = stats.nbinom(shape, shape / (shape + sizes * rates)), np.full(len(sizes), np.inf)
    else:
        counts, largest = stats.poisson(sizes * rates), np.full(len(sizes), np.inf)
    return np.minimum(_search(lambda k: np.tensordot(weights, counts.cdf(k), 1), len(sizes)), largest)


def _spreads(solution: Solution, effect: Effect, points: int) -> tuple[np.ndarray, Rule]:
    """At each point of a rule, the sd (or t's scale) of the effect between groups, on the link scale."""
    rule = solution.source.affordable(points)
    if solution.hierarchy.freedom < np.inf:
        return rule.points[str(effect.spread)], rule
    covariances = solution.hierarchy.covariances(rule.points)
    return np.sqrt(sum(covariances[name] @ own @ own for name, own in effect.parts.items())), rule


def _of_ratios(
    solution: Solution, effect: Effect, expected: np.ndarray, target: float | None, sizes: np.ndarray | None
) -> np.ndarray:
    """Observed over expected events. A group's rows share its mean risk, which by default is the overall one."""
    fitted, link = solution.layout.fitted, solution.hierarchy.likelihood.link
    if sizes is None:
        sizes = expected * fitted.size.sum() / max(fitted.outcome.sum(), 0.5)
        sizes = np.maximum(sizes.round(), np.floor(expected) + 1) if link.support[1] == 1 else sizes
    if target is not None:
        rates = np.minimum(target * expected / sizes, link.support[1])
        return _of_counts(solution, rates[None, None], np.ones(1), sizes) / expected
    sds, rule = _spreads(solution, effect, 200)
    shares = rule.point_weights
    # Nodes are close where the true ratios are likely, and reach far into their tails.
    freedom = solution.hierarchy.freedom
    edges = 1.5 * np.sinh(SCORES * (0.5 + 1.5 / freedom)) * max(np.sqrt(shares @ sds**2), 1e-9)
    weights = np.diff(shares @ special.stdtr(freedom, edges / np.maximum(sds, 1e-12)[:, None]))
    middles = np.clip((edges[1:] + edges[:-1]) / 2, -30, 30)
    rates = link.inverse(link.forward(expected / sizes) + middles[:, None, None])
    return _of_counts(solution, rates, weights / weights.sum(), sizes) / expected


def _of_deviations(solution: Solution, effect: Effect, precision: np.ndarray) -> np.ndarray:
    tau, rule = _spreads(solution, effect, 400)
    true: Distribution = Normal.from_moments(np.zeros((len(tau), len(precision))), tau[:, None] ** 2 + 0 * precision)
    if solution.hierarchy.freedom < np.inf:
        unseen = solution.layout.unseen(effect)[np.zeros(len(precision), int)]
        true = solution.conditional.marginal(rule.points, unseen)
    return ladder.on_rule(rule, solution.hierarchy.likelihood.predictive(rule.points, true, precision**-0.5), PROBS)


@np.errstate(all="ignore")
def limits(solution: Solution, effect: Effect, own: Own, sizes: np.ndarray, target: float | None) -> np.ndarray:
    """With a row for each of ``PROBS``, and a column for each size."""
    if own.is_ratio:
        return _of_ratios(solution, effect, sizes, target, None)
    if target is None:
        return (_of_new_group if effect.centre else _of_deviations)(solution, effect, sizes)
    if not effect.link.is_identity:
        return _of_counts(solution, np.full((1, 1, 1), target), np.ones(1), sizes) / sizes
    sigma = _sigma(solution)
    return target + special.ndtri(PROBS)[:, None] * sigma / np.sqrt(sizes)


@np.errstate(all="ignore")
def of_groups(solution: Solution, effect: Effect, own: Own, groups: np.ndarray, target: float) -> np.ndarray:
    """The limits about a target for these groups themselves."""
    if own.is_ratio:
        sizes = solution.layout.totals(effect, solution.layout.size)
        return _of_ratios(solution, effect, own.size[groups], target, sizes[groups])
    sizes, codes = np.unique(own.size[groups], return_inverse=True)
    return limits(solution, effect, own, sizes, target)[:, codes]
