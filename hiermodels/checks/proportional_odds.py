"""Whether a covariate moves every threshold of an ordered outcome alike, as the model supposes.

It is the score test of Peterson and Harrell (1990), with the effect a quadratic in the threshold, so that rare
categories cost no power. At one draw from the posterior the rows are independent, and their scores have the variance
that the model gives them (Yuan and Johnson, 2012). A mean over several draws varies less, so the test is cautious.
"""

import json
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from hiermodels.checks.base import Check, Doubt, bonferroni
from hiermodels.checks.residuals import main_effects
from hiermodels.checks.working_model import drawn_predictors
from hiermodels.data import calls
from hiermodels.data.formula import editing
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.families.base import Family

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

# Draws times rows times thresholds, past which there are fewer draws.
VALUES, MOST_DRAWS = 2_000_000, 50
# A misfit does no harm if its sd over the rows is below this, on the link's scale.
HARMLESS = 0.05


def _scores(family: Family, positions: np.ndarray, thresholds: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's scores and their covariance, for a shift, a stretch and a bend of the thresholds at one draw."""
    moves = np.vander(thresholds - thresholds.mean(), min(len(thresholds), 3), increasing=True)
    scores, information = np.zeros((len(eta), moves.shape[1])), np.zeros((len(eta), moves.shape[1], moves.shape[1]))
    below, change_below, link = 0.0, 0.0, family.latent.link
    for position, (threshold, move) in enumerate(zip([*thresholds, np.inf], [*moves, moves[0]], strict=True)):
        at_most = link.inverse(threshold - eta)
        change = np.nan_to_num(link.derivative(at_most))[:, None] * move
        chance = np.maximum(at_most - below, 1e-12)[:, None]
        own = (change - change_below) / chance
        scores[positions == position] = own[positions == position]
        information += (chance * own)[:, :, None] * own[:, None]
        below, change_below = at_most, change
    return scores, information


def _mean_scores(solution: "Solution", family: Family) -> tuple[np.ndarray, np.ndarray]:
    points, predictors = drawn_predictors(solution)
    thresholds = np.column_stack([points[name] for name in family.threshold_names])
    positions = family.coded(solution.layout.outcome, None)[0]
    count = int(np.clip(VALUES / len(positions) / thresholds.shape[1], 1, min(MOST_DRAWS, len(predictors))))
    chosen = np.linspace(0, len(predictors) - 1, count).astype(int)
    with np.errstate(all="ignore"):
        found = [_scores(family, positions, thresholds[draw], predictors[draw]) for draw in chosen]
    scores, information = (np.mean(own, axis=0) for own in zip(*found, strict=True))
    return scores, information


def _totals(columns: np.ndarray, scores: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The score for each move times each column, and their covariance. The first column is the intercept."""
    x, moves = columns - columns.mean(axis=0), range(scores.shape[1])
    x /= x.std(axis=0) + 1e-300
    x[:, 0] = 1
    return scores.T @ x, np.block([[(information[:, a, b] * x.T) @ x for b in moves] for a in moves])


def _p_value(totals: np.ndarray, covariance: np.ndarray, tested: slice) -> float:
    """The model has a shift by every column, and one stretch and bend. The ``tested`` columns get their own."""
    places = np.arange(totals.size).reshape(totals.shape)
    known, added = np.union1d(places[0], places[:, 0]), places[1:, tested].ravel()
    explained = covariance[np.ix_(added, known)] @ np.linalg.pinv(covariance[np.ix_(known, known)], hermitian=True)
    left = covariance[np.ix_(added, added)] - explained @ covariance[np.ix_(known, added)]
    score = totals.flat[added] - explained @ totals.flat[known]
    solved, _, rank, _ = np.linalg.lstsq(left, score, 1e-9)
    is_harmless = not rank or score @ solved < HARMLESS**2 * covariance[0, 0]
    return 1.0 if is_harmless else float(special.chdtrc(rank, score @ solved))


def _call(layout: FormulaLayout) -> str:
    """A model of whether a row is above the threshold nearest the median.

    It takes the rows that were fitted, since in the user's table a missing outcome would count as below.
    """
    rows, family = layout.design.rows, layout.family
    positions = family.coded(layout.outcome, None)[0]
    first = int(np.clip(np.ceil(np.median(positions)), positions.min() + 1, positions.max()))
    categories = [] if layout.categories is None else layout.categories.tolist()
    name, higher = (json.dumps(x, ensure_ascii=False) for x in (rows.outcome_name, categories[first:]))
    call = calls.with_formula(
        editing.with_outcome(rows.formula, "is_above"), **family.options | {"family": "binomial"}, **rows.keywords
    )
    return call.replace("(data,", f"(model.data.assign(is_above=model.data[{name}].isin({higher})),", 1)


def check(solution: "Solution", layout: FormulaLayout) -> list[Check]:
    terms = {term.text: term for term in main_effects(layout)}
    if not terms or len(np.unique(layout.outcome)) < 3:
        return []
    totals = _totals(layout.design.columns, *_mean_scores(solution, layout.family))
    p_value, failed = bonferroni({text: _p_value(*totals, term.places) for text, term in terms.items()})
    message = (
        f"The effect of {' and that of '.join(failed)} is not the same at every threshold of {layout.outcome_name}, "
        "as the model supposes. The coefficient is an average, and the chances of single categories are off. Fit each "
        f"threshold that matters on its own, as in {_call(layout)}"
    )
    columns = [name for text in failed for name in terms[text].predictors]
    return [Check("proportional odds", p_value, message, Doubt("its effect differs between thresholds", columns))]
