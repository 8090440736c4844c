"""How each group compares with what the others predict.

Dividing a group's likelihood out of the points' weights gives the posterior without it. A coarse rule serves the groups
that move the weights little. The rest are reweighted on all of a fit's draws, where ArviZ's Pareto k says whether that
can be trusted, or on the whole grid. Where it cannot, the model is solved again without the group, if it can be.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hiermodels.data.layout import Effect
from hiermodels.data.query import Query
from hiermodels.engines.base import Score
from hiermodels.errors import check_probability
from hiermodels.inference import pareto
from hiermodels.inference.grid import AdaptiveGrid
from hiermodels.inference.points import Draws, Rule
from hiermodels.maths import arrays
from hiermodels.progress import Progress
from hiermodels.questions.marginal_likelihood import best_source, log_evidence
from hiermodels.questions.solution import DRAWS, Solution

# Below this effective share of a coarse rule's points, a group needs all of them.
LEAST_OVERLAP = 0.6
# A grid's rim is the nodes past this share of its depth in log density.
RIM = 0.6
MOST_ON_RIM = 1e-3
EVALUATIONS, SCREEN_EVALUATIONS = 400_000, 20_000
MOST_COSTLY_POINTS = 1000
# A screen solves the model again for no more than this many groups, those with the smallest p-values below 0.05.
MOST_SUSPECTS = 2


class LeftOut(NamedTuple):
    """By group; NaN where the other groups alone give an improper posterior, and for a k that was not needed."""

    log_predictive: np.ndarray
    lower_tail: np.ndarray
    upper_tail: np.ndarray
    centre: np.ndarray
    log_likelihood: np.ndarray
    pareto_k: np.ndarray
    reliable: np.ndarray

    @property
    def p_value(self) -> np.ndarray:
        """Twice the smaller tail, or the upper tail where that is the only one."""
        both = 2 * np.minimum(self.lower_tail, self.upper_tail)
        return np.minimum(self.upper_tail if np.isnan(self.lower_tail).all() else both, 1)


def _averages(score: Score, weights: np.ndarray) -> np.ndarray:
    values = score.lower_tail, score.upper_tail, score.centre
    return np.array([(weights * np.where(weights > 0, x, 0)).sum(axis=0) for x in values])


def _reweight(
    solution: Solution, rule: Rule, groups: Query, whole: bool, rim: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The first five rows of ``LeftOut``, and the effective share of the points that each group's weights leave.

    On a whole grid, the second is instead the new weights' share on the ``rim``, past which there are no nodes.
    """
    weights, conditional = rule.point_weights[:, None], solution.conditional

    def part(rows: slice) -> np.ndarray:
        score = conditional.score(rule.points, groups[rows], True, whole)
        log_weights = np.log(weights) - score.log_predictive
        log_total = special.logsumexp(log_weights, axis=0)
        shares = np.exp(log_weights - log_total)
        share = 1 / (shares**2 / weights).sum(axis=0) if rim is None else rim @ shares
        return np.vstack([-log_total, _averages(score, shares), rule.point_weights @ score.log_likelihood, share])

    parts = arrays.chunks(len(groups), len(weights) // 16 if conditional.coupled else 2 * len(weights))
    values = np.hstack(list(arrays.threaded(part, parts)))
    return values[:-1], values[-1]


def _smoothed(solution: Solution, groups: Query, whole: bool) -> np.ndarray:
    """The rows of ``LeftOut``, from Pareto-smoothed weights on equally likely points."""
    if not len(groups):
        return np.empty((len(LeftOut._fields), 0))
    source = solution.source
    points = source.full.points if isinstance(source, Draws) else source.resample(DRAWS, solution.rng("leave out"))

    def part(rows: slice) -> np.ndarray:
        score = solution.conditional.score(points, groups[rows], True, whole)
        log_weights, log_predictive, shapes, reliable = pareto.leave_out(score.log_predictive)
        reliable &= np.isfinite(log_predictive)
        averages = _averages(score, np.exp(log_weights))
        return np.vstack([log_predictive, averages, score.log_likelihood.mean(axis=0), shapes, reliable])

    parts = arrays.chunks(len(groups), DRAWS // 16 if solution.conditional.coupled else 2 * DRAWS)
    return np.hstack(list(arrays.threaded(part, parts)))


def _refit(solution: Solution, group: Query, level: int, whole: bool) -> np.ndarray:
    """The first four of ``LeftOut``, from solving the model without the group."""
    alone = len(solution.layout.labels(solution.layout.effect())) == 1
    if alone or (others := solution.hierarchy.without(level)) is None:
        return np.full(4, np.nan)
    everyone, rest = best_source(solution), solution.solve(others.integrator)
    # An outlier's density and tail come from hyperparameters so far out in the others' posterior that it has no points
    # there. So the density is a ratio of evidences, and the averages use the points of both posteriors.
    log_everyone = solution.cached("evidence", lambda: log_evidence(everyone, solution.rng("evidence")))
    log_predictive = log_everyone - log_evidence(rest, solution.rng("evidence"))
    sums, total = np.zeros((3, 1)), 0.0
    for source, conditional in ((everyone, solution.conditional), (rest, others.conditional)):
        score = conditional.score(source.full.points, group, source is everyone, whole)
        shares = np.nan_to_num(source.full.weights[:, None] * special.expit(log_predictive - score.log_predictive))
        sums, total = sums + _averages(score, shares), total + shares.sum()
    return np.append(log_predictive, sums / total)


def _refined(solution: Solution, groups: Query, levels: np.ndarray, whole: bool, needed: np.ndarray) -> np.ndarray:
    """The first four of ``LeftOut`` for a model that can be solved again: on the whole grid, or else by a refit."""
    values, doubtful = np.empty((4, len(groups))), np.ones(len(groups), bool)
    rows = np.flatnonzero(~needed)
    if len(rows) and isinstance(source := best_source(solution), AdaptiveGrid):
        depth = np.log(source.full.weights.max() / source.full.weights)
        found, on_rim = _reweight(solution, source.full, groups[rows], whole, depth > RIM * depth.max())
        values[:, rows], doubtful[rows] = found[:4], ~(on_rim < MOST_ON_RIM)
    with Progress("Leaving each group out") as progress:
        for done, row in enumerate(np.flatnonzero(doubtful)):
            progress.update(done / doubtful.sum())
            values[:, row] = _refit(solution, groups[[row]], int(levels[row]), whole)
    return values


@np.errstate(all="ignore")
def _left_out(solution: Solution, effect: Effect, whole: bool, screen: bool, diagnosed: int) -> LeftOut:
    hierarchy, source, (groups, codes) = solution.hierarchy, solution.source, solution.distinct_groups(effect)
    levels = groups.picks[effect.factor].levels
    # With few groups, one may be all that bounds a tail, which no weights would show.
    needed = hierarchy.indispensable(levels)
    is_costly = solution.conditional.coupled or not solution.conditional.has_marginals
    points = min(EVALUATIONS / len(groups), MOST_COSTLY_POINTS if is_costly else np.inf)
    rule = source.rough(SCREEN_EVALUATIONS / len(groups)) if screen else source.affordable(points)
    values, overlap = solution.cached(
        ("reweighted", effect, whole, screen), lambda: _reweight(solution, rule, groups, whole)
    )
    values = np.vstack([values, np.full(len(groups), np.nan), np.ones(len(groups))])
    doubtful = ~(overlap > LEAST_OVERLAP) | needed
    if screen:
        p_value = np.where(doubtful, LeftOut(*values).p_value, 1)
        suspects = np.argsort(p_value)[:MOST_SUSPECTS]
        doubtful = np.isin(np.arange(len(groups)), suspects[p_value[suspects] < 0.05])

    rows = np.union1d(np.flatnonzero(doubtful), np.argsort(overlap)[:diagnosed])
    if isinstance(source, Draws):
        smoothed = _smoothed(solution, groups[rows], whole)
        values[5:, rows], values[:, doubtful] = smoothed[5:], smoothed[:, doubtful[rows]]
        doubtful = (values[-1] == 0) | (needed & doubtful)
    elif not hierarchy.can_refit:
        # A grid's own weights are more exact than draws from it, which serve only for the diagnosis.
        if doubtful.any():
            values[:5, doubtful] = _reweight(solution, source.affordable(DRAWS), groups[doubtful], whole)[0]
        if not screen:
            values[5:, rows] = _smoothed(solution, groups[rows], whole)[5:]
    if hierarchy.can_refit and len(rows := np.flatnonzero(doubtful)):
        values[:4, rows], values[-1, rows] = _refined(solution, groups[rows], levels[rows], whole, needed[rows]), 1
    return LeftOut(*values[:, codes])


def left_out(
    solution: Solution, effect: Effect, whole: bool = False, screen: bool = False, diagnosed: int = 0
) -> LeftOut:
    """A ``screen`` is quicker, and takes care only over the groups that look most surprising.

    The ``diagnosed`` groups that move the weights most have a Pareto k even if they move them little.
    """
    solution.require_population("Leaving a group out")
    solution.require_uncertainty("Leaving a group out")
    key = effect.own, whole, screen, diagnosed
    return solution.cached(("left out", *key), lambda: _left_out(solution, *key))


def q_values(p_value: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's, among the groups that have a p-value."""
    from scipy import stats

    tested, found = np.isfinite(p_value), np.full(len(p_value), np.nan)
    found[tested] = stats.false_discovery_control(p_value[tested].clip(0, 1))
    return found


def outliers(solution: Solution, effect: Effect, whole: bool, fdr: float) -> pd.DataFrame:
    check_probability("fdr", fdr)
    layout, result, columns = solution.layout, left_out(solution, effect, whole), {}
    if observed := layout.observed(effect):
        columns["observed"] = observed[0]
    if not whole:
        columns |= {"lower_tail": result.lower_tail, "upper_tail": np.minimum(result.upper_tail, 1)}
    q_value = q_values(result.p_value)
    columns |= {"p_value": result.p_value, "q_value": q_value, "outlier": q_value <= fdr}
    if effect.centre:
        rule = solution.source.full
        centre = rule.weights @ solution.conditional.mean_centre(rule.points, layout.unseen(effect).centre())
        columns["centre_shift"] = centre - result.centre
    columns["influence"] = np.maximum(result.log_likelihood - result.log_predictive, 0)
    return pd.DataFrame(columns, index=layout.labels(effect))
