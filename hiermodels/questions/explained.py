"""R²: the share of the variance on the link scale that the model explains (Nakagawa and Schielzeth, 2013).

The variance of the rows has three parts: that of the covariates' predictor, that of the group effects averaged over the
rows (Johnson, 2014), and that of a row about its mean. Marginal R² counts the first, and conditional R² the first two.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.predictors import Predictors
from hiermodels.data.query import Query
from hiermodels.data.scope import TYPICAL, Scope, ScopeOptions
from hiermodels.inference import ladder
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.questions import averages, meaning
from hiermodels.questions.means import scope_of
from hiermodels.questions.solution import DRAWS, Solution

# Cells times draws, past which there are fewer draws.
VALUES = 4_000_000


def _variances(
    coefficients: np.ndarray, covariances: dict[str, np.ndarray], settings: Query, rows: Query, weights: np.ndarray
) -> Iterator[np.ndarray]:
    """For each setting, the variance from the covariates and that from the groups, at each draw."""
    columns = rows.coefficients if rows.offset is None else np.column_stack([rows.coefficients, rows.offset])
    spread = arrays.mean_products(columns, weights, weights @ columns / weights.sum())
    products = {name: arrays.mean_products(pick.weights, weights) for name, pick in rows.picks.items()}
    for i in range(len(settings)):
        slopes = np.ones((len(coefficients), len(spread)))
        slopes[:, : coefficients.shape[1]] = coefficients * settings.coefficients[i]
        between = np.zeros(len(slopes))
        for name, pick in settings.picks.items():
            between += np.tensordot(covariances[name], products[name] * np.outer(pick.weights[i], pick.weights[i]))
        yield np.array([np.vecdot(slopes @ spread, slopes), between])


def _by_cell(solution: Solution, scope: Scope, points: Points) -> np.ndarray:
    """With shape (cells, the two variances, draws)."""
    layout, rows = solution.layout, averages.distinct(scope.rows)
    coefficients = averages.coefficient_draws(solution, points, layout.columns(Predictors(1)).coefficients.shape[1])
    covariances, order = solution.hierarchy.covariances(points), np.argsort(rows.parts, kind="stable")
    starts = np.flatnonzero(np.diff(rows.parts[order])) + 1
    parts: list[Any] = np.split(order, starts) if len(starts) else [slice(None)]
    found = np.empty((len(parts), scope.settings.count, 2, len(coefficients)))
    for block in averages.blocks(layout, scope.settings, rows.values):
        settings, design = layout.columns(block.settings).main(), layout.columns(block.rows).main()
        for part, members in zip(found, parts, strict=True):
            part[block.positions] = list(
                _variances(coefficients, covariances, settings, design[members], rows.weights[members])
            )
    return found[scope.part, scope.setting]


def r2(solution: Solution, options: ScopeOptions, probs: np.ndarray) -> pd.DataFrame:
    hierarchy = solution.hierarchy
    solution.require_population("R²")
    if hierarchy.null is not None:
        raise ValueError(
            "Under spike and slab, covariates explain only the groups that have an effect, so there is no R²."
        )
    scope = scope_of(solution, options, "R²")
    if scope.outcome is not None:
        raise ValueError("R² is not about any one value of the outcome. Leave that out of by= and at=.")
    points = solution.draw(int(np.clip(VALUES / len(scope), 400, DRAWS)), solution.rng("r2"))
    fixed, between = _by_cell(solution, scope, points).swapaxes(0, 1)
    between = between * (scope.groups != TYPICAL)
    shares = np.stack([fixed, fixed + between], axis=1) / (fixed + between + hierarchy.row_variance(points))[:, None]
    summary = ladder.of_draws(shares.reshape(2 * len(scope), -1).T, probs, np.array(True))
    on_link = "" if solution.layout.link.is_identity else f" on the {solution.layout.link.name} scale"
    by_groups = (
        "within a typical group" if scope.groups == TYPICAL else "alone (marginal) and with the groups (conditional)"
    )
    subject = f"share of the variance{on_link} that the covariates explain {by_groups}"
    labels = meaning.repeated(scope, "r2", ["marginal", "conditional"], np.arange(len(scope)))
    return meaning.answer(
        ladder.five(summary), labels, meaning.of(solution, replace(scope, own=[]), subject, has_groups=False)
    )
