"""A fit against an answer computed another way, quantile by quantile.

That answer is the grid where there is one, and otherwise importance sampling on the NumPy density. The draws only
shape the proposal, and the weights correct whatever they got wrong within its reach.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from hiermodels.data.query import Query
from hiermodels.inference.points import Draws
from hiermodels.maths import arrays
from hiermodels.questions import marginal_likelihood, summaries
from hiermodels.questions.solution import Solution

PROBS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
FALSE_ALARM = 0.001
MOST_GROUPS = 12
EXACT, IMPORTANCE = "the exact posterior", "importance sampling"
# Importance sampling can judge a fit if it is worth this many independent draws.
LEAST_WORTH = 200
MOST_DIMENSIONS = 300
BUDGET, QUICK_BUDGET = 3e7, 3e6


@dataclass(frozen=True)
class Validation:
    """What ``fit.validate()`` returns. It is true if it is ``ok``.

    Attributes
    ----------
    ok : bool
        Whether the draws agree with the other answer.
    table : DataFrame
        By parameter and quantile: the ``sampled`` and ``exact`` values, their gap ``z`` in Monte Carlo standard errors,
        and whether it is ``ok``.
    threshold : float
        The largest ``z`` that chance allows.
    method : str
        What the draws were compared with.
    conclusive : bool
        False if the check was too weak to judge. It is then not ``ok`` either, and its table is empty.

    Examples
    --------
    >>> hm.examples.eight_schools().fit(seed=1).validate().method
    'the exact posterior'
    """

    ok: bool
    table: pd.DataFrame
    threshold: float
    method: str = EXACT
    conclusive: bool = True

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if not self.conclusive:
            return (
                "This model has no grid, and too many parameters for importance sampling, which is too weak to judge "
                "the draws. Rely on the diagnostics."
            )
        name, prob = self.table["z"].abs().idxmax()
        return (
            f"The draws {'agree' if self.ok else 'DISAGREE'} with {self.method}. The largest of "
            f"{len(self.table)} gaps is {self.table['z'].abs().max():.1f} Monte Carlo errors, at the {prob:.1%} point "
            f"of {name}; chance allows {self.threshold:.1f}."
        )


def standard_scores(
    draws: np.ndarray, quantiles: np.ndarray, probs: np.ndarray = PROBS, worth: np.ndarray | float = np.inf
) -> np.ndarray:
    """How far the share of draws (chains, draws) below each true quantile is from its probability, as a z score.

    Quantiles that were themselves simulated are ``worth`` so many independent draws.
    """
    from arviz_stats.base import array_stats

    slack = 1e-300 + 4e-16 * np.abs(quantiles)
    below, not_above = draws < (quantiles - slack)[:, None, None], draws <= (quantiles + slack)[:, None, None]
    # Draws that round to the quantile itself (a rate of exactly 0 or 1) may count on either side.
    share = np.clip(probs, below.mean(axis=(1, 2)), not_above.mean(axis=(1, 2)))
    with np.errstate(all="ignore"):
        size = 1 / (1 / np.fmin(array_stats.ess(not_above.astype(float), method="mean"), draws.size) + 1 / worth)
    # The signed root of the binomial deviance is close to normal even far out in a tail.
    return np.sign(share - probs) * np.sqrt(
        2 * size * np.abs(special.rel_entr(share, probs) + special.rel_entr(1 - share, 1 - probs))
    )


def _some_groups(solution: Solution) -> dict[str, Query]:
    """Up to twelve groups for each effect, across its range, by name."""
    layout = solution.layout
    chosen: dict[str, Query] = {}
    for effect in layout.effects.values() if solution.has_group_term else ():
        observed, labels = layout.observed(effect), layout.labels(effect)
        order = np.argsort(observed[0]) if observed else np.arange(len(labels))
        positions = np.unique(order[np.linspace(0, len(order) - 1, MOST_GROUPS).round().astype(int)])
        groups = layout.groups(effect)[positions]
        chosen |= {f"{effect.name}[{label}]": groups[[i]] for i, label in enumerate(labels[positions])}
    return chosen


def _named_draws(solution: Solution, points: dict[str, np.ndarray], purpose: str) -> dict[str, np.ndarray]:
    draws, rng = (
        {name: solution.integrator.parameter(name, points) for name in solution.parameters.names},
        solution.rng(purpose),
    )
    if groups := _some_groups(solution):
        with np.errstate(all="ignore"):
            draws |= zip(groups, solution.conditional.draw(points, Query.stack([*groups.values()]), rng).T, strict=True)
    return draws


type Reference = Callable[[str], tuple[np.ndarray, np.ndarray | float]]
"""From a name, its quantiles and how many independent draws each is worth."""


def _exact_reference(solution: Solution, exact: Solution) -> Reference:
    groups = _some_groups(solution)

    def reference(name: str) -> tuple[np.ndarray, float]:
        if name in groups:
            return summaries.of_query(exact, groups[name], PROBS)[:-2, 0], np.inf
        return summaries.of_parameter(exact, name, PROBS)[:-2], np.inf

    return reference


def _importance_reference(solution: Solution, budget: float) -> Reference | None:
    if not isinstance(solution.source, Draws):
        return None
    source, rng = solution.source.marginalised(), solution.rng("importance")
    if source.u.shape[1] > min(MOST_DIMENSIONS, len(source.u) / 5):
        return None
    power = int(np.clip(np.log2(budget / source.integrator.cost), 10, 13))
    u, log_weights = marginal_likelihood.importance_sample(source, power, rng)
    usable = np.isfinite(log_weights)
    weights = special.softmax(log_weights[usable])
    if not 1 / (weights @ weights) >= LEAST_WORTH:
        return None
    draws = _named_draws(solution, solution.integrator.draw_integrated(source.points_at(u[usable]), rng), "importance")

    def reference(name: str) -> tuple[np.ndarray, np.ndarray]:
        quantiles = arrays.weighted_quantiles(draws[name], weights, PROBS)
        variance = ((draws[name] <= quantiles[:, None]) - PROBS[:, None]) ** 2 @ weights**2
        return quantiles, np.minimum(PROBS * (1 - PROBS) / variance, 1 / (weights @ weights))

    return reference


def validate(solution: Solution, shape: tuple[int, ...], exact: Solution | None, is_quick: bool = False) -> Validation:
    """``shape`` is the fit's (chains, draws). If it ``is_quick``, a grid of over two dimensions is passed over."""
    is_slow = is_quick and solution.parameters.dimensions > 2 and solution.conditional.coupled
    on_grid = exact is not None or (solution.integrator.has_grid and not is_slow)
    if on_grid:
        reference: Reference | None = _exact_reference(solution, exact or solution.exact())
    else:
        reference = _importance_reference(solution, QUICK_BUDGET if is_quick else BUDGET)
    if reference is None:
        return Validation(False, pd.DataFrame(columns=["sampled", "exact", "z", "ok"]), np.nan, IMPORTANCE, False)
    rows = {}
    for name, draws in _named_draws(solution, solution.drawn(), "validation").items():
        quantiles, worth = reference(name)
        scores = standard_scores(draws.reshape(shape), quantiles, PROBS, worth)
        rows[name] = np.column_stack([np.quantile(draws, PROBS), quantiles, scores])
    index = pd.MultiIndex.from_product([list(rows), PROBS], names=["parameter", "quantile"])
    table = pd.DataFrame(np.vstack(list(rows.values())), index=index, columns=["sampled", "exact", "z"])
    threshold = float(-special.ndtri(FALSE_ALARM / (2 * len(table))))
    table["ok"] = table["z"].abs() <= threshold
    return Validation(bool(table["ok"].all()), table, threshold, EXACT if on_grid else IMPORTANCE)
