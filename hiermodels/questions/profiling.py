"""Risk-standardised ratios: each group's predicted events over those expected of its own rows.

This is indirect standardisation with shrinkage, as the US Centers for Medicare & Medicaid Services use it (Normand and
Shahian, 2007). The rate is the ratio times the standard's rate on all the rows, so that with nothing to adjust for,
each group has its own rate under every standard.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from hiermodels.data import scope as scopes
from hiermodels.data.layout import Effect
from hiermodels.data.query import Pick, Query, split_factor
from hiermodels.errors import check_choice
from hiermodels.inference import ladder
from hiermodels.questions import drawing, meaning
from hiermodels.questions import scale as scales
from hiermodels.questions.averages import Average, average
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import DRAWS, Solution

STANDARDS = {
    "typical": ("those expected of a typical group with the same rows", "a typical group's rate on all the rows"),
    "expected": ("the expected events that were given for its rows", "the expected rate of all the rows"),
    "overall": ("its rows' share of all the observed events", "the observed rate of all the rows"),
}
VALUES = 50_000_000
HELD_VALUES = 20_000_000


def method(against: str = "typical") -> str:
    expected, rate = STANDARDS[against]
    return (
        f"Indirect standardisation: the ratio of a group's predicted events to {expected}. The rate is that ratio "
        f"times {rate}."
    )


def without(rows: Query, effect: Effect) -> Query:
    """The rows with this effect at zero: one term, or all that makes up a whole unit."""
    picks = {name: pick for name, pick in rows.picks.items() if name not in effect.parts}
    if not effect.is_unit and 0 in effect.weights:
        levels, columns = rows.picks[effect.factor]
        picks[effect.factor] = Pick(levels, columns * np.equal(effect.weights, 0))
    return replace(rows, picks=picks)


def _rate_draws(solution: Solution, effect: Effect) -> tuple[np.ndarray, np.ndarray]:
    """The predicted rate of each group that has data, and a typical group's on its rows, by draw and group.

    Units within the group are averaged over, and the effects of all other factors are adjusted for.
    """
    layout = solution.layout
    factors = [name for name in layout.groupings if effect.factor not in layout.parents(name)]
    own = average(solution, scopes.of_levels(layout, effect, factors), unmerged=VALUES // DRAWS)
    rows = without(own.rows, effect)
    # A typical group has none of this one's effects in any further predictor either.
    further = [name for name in rows.picks if split_factor(name)[0] and split_factor(name)[1] in effect.parts]
    typical = replace(own, rows=replace(rows, picks={k: pick for k, pick in rows.picks.items() if k not in further}))
    draws = int(np.clip(min(VALUES / len(own.rows), HELD_VALUES / len(own)), drawing.FEWEST_DRAWS, DRAWS))
    points = solution.draw(draws, solution.rng("standardised"))
    if typical.rows.picks:
        predicted, expected = np.split(drawing.draw(solution, Average.stack([own, typical]), points), 2, axis=1)
        return predicted, expected
    return drawing.draw(solution, own, points), drawing.draw(solution, typical, points)


def _rates(solution: Solution, effect: Effect) -> tuple[np.ndarray, np.ndarray]:
    if solution.hierarchy.arm_link is not None:
        raise ValueError("A two-arm model has no expected events to standardise by. See groups() and exceedance().")
    if not solution.hierarchy.likelihood.discrete:
        raise ValueError("Standardised ratios compare observed with expected events, so they need a model of counts.")
    return solution.cached(("rates", effect), lambda: _rate_draws(solution, effect))


def _given_expected(solution: Solution) -> np.ndarray:
    if solution.hierarchy.expected is None:
        raise ValueError(
            'against="expected" needs a model that was built with expected=. Compare with "typical" or "overall".'
        )
    return solution.hierarchy.expected


def standardized(
    solution: Solution, effect: Effect, probs: np.ndarray, scale: Scale, against: str = "typical"
) -> pd.DataFrame:
    check_choice("against", against, tuple(STANDARDS))
    layout, has_data = solution.layout, solution.layout.has_data(effect)
    solution.require_spread("A standardised ratio")
    predicted, standard = _rates(solution, effect)
    scale = scales.of_values(scale, solution.hierarchy, natural=True)
    size = layout.totals(effect, layout.size)[has_data]
    if against == "expected":
        standard = layout.totals(effect, _given_expected(solution))[None, has_data] / size
    elif against == "overall":
        standard = standard * (layout.outcome.sum() / (standard @ size))[:, None]
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = predicted / standard
    lower, median, upper = ladder.of_draws(ratios, probs, np.array(False))[:3]
    rates = ladder.of_draws(ratios * (standard @ size / size.sum())[:, None], probs, np.array(False))
    rates = scales.shown(rates, scale)
    columns = {"expected": np.median(standard, axis=0) * size}
    columns |= {"ratio": median, "ratio_lower": lower, "ratio_upper": upper}
    columns |= {"rate": rates[1], "rate_lower": rates[0], "rate_upper": rates[2], "p_higher": (ratios > 1).mean(axis=0)}
    columns["verdict"] = np.select([lower > 1, upper < 1], ["higher", "lower"], "as expected")
    labels = layout.labels(effect)
    table = meaning.Answer(columns, labels[has_data]).reindex(labels).fillna({"expected": 0.0, "verdict": "no data"})
    table.insert(0, "observed", layout.totals(effect, layout.outcome).astype(np.int64))
    table.attrs = {"method": method(against), "meaning": f"{method(against)} {meaning.of_unit(layout, effect)}".strip()}
    return table


def overall_ratio(solution: Solution, probs: np.ndarray) -> np.ndarray:
    """A summary of all the rows' predicted events, over the expected events that were given for them."""
    layout, effect = solution.layout, solution.layout.effect()
    events = _rates(solution, effect)[0] @ layout.totals(effect, layout.size)[layout.has_data(effect)]
    return ladder.of_draws(events / _given_expected(solution).sum(), probs, np.array(True))
