"""Differences and ratios between groups or between averages, draw by draw."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels import limits
from hiermodels.data import cells
from hiermodels.data.formula.reading import spelled
from hiermodels.data.layout import Effect
from hiermodels.data.scope import Scope, ScopeOptions, open_over
from hiermodels.errors import DataError, did_you_mean
from hiermodels.inference import ladder
from hiermodels.questions import decisions, drawing, meaning, summaries
from hiermodels.questions import scale as scales
from hiermodels.questions.averages import Average, average
from hiermodels.questions.means import scope_of
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import DRAWS, Solution
from hiermodels.text import as_text

DIFFERENCE, RATIO = "difference", "ratio"
# A ratio of measurements is NaN if either is below zero in more than this share of the draws.
MOST_NEGATIVE = 0.005


class Comparison(NamedTuple):
    """A function of two cells' draws, and whether it has a mean and an sd for each pair."""

    function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    exists: np.ndarray


class Compared(NamedTuple):
    """For each pair: a summary of each comparison, and the probabilities that the first is higher, and is equal."""

    summaries: dict[str, np.ndarray]
    higher: np.ndarray
    equal: np.ndarray


def _quotient(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    is_positive = (np.minimum(first, second) < 0).mean(axis=0) <= MOST_NEGATIVE
    return np.where(is_positive, np.nan_to_num(first / second, nan=1), np.nan)


def _comparisons(
    solution: Solution, found: Average, pairs: np.ndarray, scale: Scale, is_mean: bool
) -> dict[str, Comparison]:
    """The difference and, where it means something, the ratio. Without ``is_mean`` the cells are deviations."""
    layout, exists = solution.layout, drawing.moments_exist(solution, found)[:, pairs].all(axis=1)
    never = np.zeros_like(exists)
    shown = scale if is_mean or scale != "exp" else None
    comparisons = {
        DIFFERENCE: Comparison(
            lambda a, b: scales.shown(a, shown) - scales.shown(b, shown), never if scales.is_curved(shown) else exists
        )
    }
    # A difference of logarithms is the logarithm of a ratio.
    base = np.e if scale == "exp" or not (is_mean or layout.link.is_identity) else layout.log_base
    if found.outcome is not None:
        comparisons[RATIO] = Comparison(_quotient, never)
    elif base is not None and (is_mean or scale == "exp" or layout.link.ratio):
        comparisons[RATIO] = Comparison(lambda a, b: base ** (a - b), never)
    elif scale == "expit" and is_mean:
        comparisons[RATIO] = Comparison(lambda a, b: scales.shown(a, scale) / scales.shown(b, scale), never)
    elif is_mean and layout.has_ratios and not scales.is_curved(scale):
        inverse_exists = drawing.moments_exist(solution, found, solution.hierarchy.tails.of_reciprocal)
        comparisons[RATIO] = Comparison(_quotient, exists & inverse_exists[:, pairs[1]])
    return comparisons


def _differences(found: Average, pairs: np.ndarray) -> Average:
    return replace(found, rows=found.rows.main(), weights=found.weights[pairs[0]] - found.weights[pairs[1]]).collapsed()


def _exact_differences(
    solution: Solution, found: Average, pairs: np.ndarray, probs: np.ndarray, with_chances: bool
) -> Compared | None:
    """Where each difference is one linear function, as that of two arms in a normal model is, it needs no draws."""
    if (
        not solution.layout.link.is_identity
        or found.averaged
        or found.outcome is not None
        or solution.conditional.has_ties
    ):
        return None
    if (query := _differences(found, pairs).query) is None:
        return None
    query = query.on_link()
    higher = summaries.chance(solution, query, 0.0, below=False) if with_chances else np.full(len(query), np.nan)
    return Compared({DIFFERENCE: summaries.of_query(solution, query, probs)}, higher, np.zeros(len(query)))


def compare(
    solution: Solution,
    found: Average,
    pairs: np.ndarray,
    probs: np.ndarray,
    scale: Scale,
    kinds: tuple[str, ...] = (DIFFERENCE, RATIO),
    is_mean: bool = True,
    with_chances: bool = True,
) -> Compared:
    """``pairs`` has two rows of positions among the cells. A ratio that means nothing is left out.

    Without ``with_chances``, the probabilities may be NaN: exact ones cost more than the differences do.
    """
    compared = _compare(solution, found, pairs, probs, scale, kinds, is_mean, with_chances)
    if (both := found.is_estimable(solution.layout)[pairs].all(axis=0)).all():
        return compared
    # A linear difference may be estimable even so, where the two cells lack the same thing.
    difference = both
    if solution.layout.link.is_identity and found.outcome is None and not scales.is_curved(scale):
        difference = _differences(found, pairs).is_estimable(solution.layout)
    return Compared(
        {
            name: np.where(difference if name == DIFFERENCE else both, x, np.nan)
            for name, x in compared.summaries.items()
        },
        *(np.where(difference, chances, np.nan) for chances in compared[1:]),
    )


def _compare(
    solution: Solution,
    found: Average,
    pairs: np.ndarray,
    probs: np.ndarray,
    scale: Scale,
    kinds: tuple[str, ...],
    is_mean: bool,
    with_chances: bool,
) -> Compared:
    scale = scales.of_values(scale, solution.hierarchy, is_mean)
    wanted = {name: own for name, own in _comparisons(solution, found, pairs, scale, is_mean).items() if name in kinds}
    exact = None if scales.is_curved(scale) else _exact_differences(solution, found, pairs, probs, with_chances)
    results = {DIFFERENCE: scales.summary(exact.summaries[DIFFERENCE], scale)} if exact and DIFFERENCE in wanted else {}
    if exact and results.keys() == wanted.keys():
        return exact._replace(summaries=results)

    drawn: dict[str, list[np.ndarray]] = {name: [] for name in wanted if name not in results}
    chances = []
    with np.errstate(all="ignore"):
        for draws in drawing.in_blocks(solution, found, pairs, 10 * DRAWS if pairs.shape[1] == 1 else DRAWS):
            first, second = draws.swapaxes(0, 1)
            chances.append([(first > second).mean(axis=0), (first == second).mean(axis=0)])
            for name, blocks in drawn.items():
                blocks.append(ladder.of_draws(wanted[name].function(first, second), probs, np.array(True)))
    for name, blocks in drawn.items():
        results[name] = np.hstack(blocks)
        results[name][-2:][~wanted[name].exists] = np.nan
    return Compared(results, *(exact[1:] if exact else np.hstack(chances)))


def _columns(solution: Solution, compared: Compared) -> dict[str, np.ndarray]:
    """With a row for each comparison of each pair."""
    rows = len(compared.summaries)
    columns = ladder.five(np.stack(list(compared.summaries.values()), axis=-1).reshape(5, -1))
    columns["probability"] = compared.higher.repeat(rows)
    return columns | ({"p_equal": compared.equal.repeat(rows)} if solution.conditional.has_ties else {})


def _of_groups(solution: Solution, effect: Effect, a: Any, b: Any, probs: np.ndarray, scale: Scale) -> pd.DataFrame:
    layout, positions = solution.layout, decisions.locate(solution.layout, effect, [a, b])
    if positions[0] == positions[1]:
        raise DataError(f"A contrast needs two different groups, not {str(a)!r} twice.")
    pair = layout.groups(effect)[positions]
    compared = compare(solution, Average.of(pair), np.array([[0], [1]]), probs, scale, is_mean=pair.natural)
    name = layout.labels(effect).name
    text = f"{name} {as_text(a)} against {name} {as_text(b)}, in {meaning.of_effect(solution, effect)}"
    labels = {"contrast": pd.Index(list(compared.summaries), dtype=str)}
    return meaning.answer(_columns(solution, compared), labels, text)


def pairs_of(scope: Scope, column: str, against_first: bool) -> np.ndarray:
    """The cells that differ in this column alone, each with the first such cell or with every earlier one."""
    strata, positions = scope.strata(column), scope.positions[column]
    order = np.lexsort((positions, strata))
    starts = np.searchsorted(strata[order], strata[order])
    earlier = np.arange(len(order)) - starts
    if against_first:
        later = np.flatnonzero((earlier > 0) & (positions[order[starts]] == 0))
        return order[np.array([later, starts[later]])]
    if earlier.sum() > limits.ANSWER_CELLS:
        raise DataError(
            f"{column!r} makes {earlier.sum():,} pairs, past the limit of {limits.ANSWER_CELLS:,}. Compare each with "
            "one by against= (--against), or see ranks()."
        )
    later = np.arange(len(order)).repeat(earlier)
    other = starts[later] + np.arange(len(later)) - (np.cumsum(earlier) - earlier)[later]
    return order[np.array([later, other])[:, np.lexsort((later, other))]]


def _require_pairs(pairs: np.ndarray, column: str) -> None:
    if not pairs.size:
        raise DataError(f"No two values of {column!r} were fitted in the same group, so there is nothing to compare.")


def _of_values(
    solution: Solution,
    column: str,
    a: Any,
    b: Any,
    options: ScopeOptions,
    effect: Effect | None,
    probs: np.ndarray,
    scale: Scale,
) -> pd.DataFrame:
    """The mean outcome, or the mean of an ``effect`` of lines, with a column set to a against the same at b."""
    layout = solution.layout
    column = cells.resolve(layout, column)
    if options.names(column):
        raise DataError(f"The contrast sets {column!r} to its two values, so leave it out of by= and at=.")
    scope = scope_of(solution, options.setting(column, [b, a]), "A contrast of means", scale)
    if len(scope.shown[column]) < 2:
        raise DataError(f"A contrast needs two different values of {column!r}, not {str(a)!r} twice.")
    pairs, term = pairs_of(scope, column, against_first=True), layout.term_of(effect) if effect else None
    _require_pairs(pairs, column)
    compared = compare(solution, average(solution, scope, term), pairs, probs, scale)
    quantity = f"mean {effect.label}" if effect and term else meaning.outcome(solution, scope)
    subject = f"{scales.label(quantity, scale)} with {column} set to {as_text(a)}, against {as_text(b)}"
    labels = meaning.repeated(scope, "contrast", list(compared.summaries), pairs[0], [column])
    text = meaning.of(solution, scope, subject, [column, *(term.predictors if term else ())])
    return meaning.answer(_columns(solution, compared), labels, text)


def contrast(
    solution: Solution,
    a: Any,
    b: Any,
    covariate: str | None,
    parameter: str | None,
    time: Any,
    options: ScopeOptions,
    probs: np.ndarray,
    scale: Scale,
) -> pd.DataFrame:
    layout = solution.layout
    effect = layout.effect(parameter, time)
    if covariate is None and options.is_default:
        return _of_groups(solution, effect, a, b, probs, scale)
    if parameter is not None and not effect.centre and (covariate or effect != layout.unit(effect.factor)):
        raise ValueError(
            f"parameter={parameter!r} compares two groups' deviations, so it goes with no covariate=, at=, by= or "
            "over=. For slopes, use slopes(column, by=...)."
        )
    column = covariate or str(layout.labels(effect).name)
    if (term := layout.term_of(effect)) is None:
        return _of_values(solution, column, a, b, options, None, probs, scale)
    # Lines are compared by their slopes, unless the time is given in some other way.
    (name,) = term.predictors
    is_timed = options.names(name) or spelled(column, [name]) or options.over is not None
    if is_timed and (time is not None or (parameter is not None and options.over is None)):
        raise ValueError(f"The question gives {name!r} already, so leave out parameter= and time=.")
    return _of_values(solution, column, a, b, options, None if is_timed and parameter is None else effect, probs, scale)


def _in_order(solution: Solution, column: str, options: ScopeOptions, against: Any) -> ScopeOptions:
    """With the column set to each of its values, starting from ``against``."""
    given = next((own for name, own in (options.at or {}).items() if spelled(name, [column])), None)
    values = cells.usual_values(solution.layout, column) if given is None else given
    values = values if pd.api.types.is_list_like(values) else [values]
    return options.setting(column, values if against is None else [against, *values])


def _split_scope(solution: Solution, column: str, options: ScopeOptions, against: Any) -> Scope:
    """The parts of a table, with ``against`` first."""
    if options.over is None:
        raise DataError("split=True (--split) compares the parts of a table. Give that as over= (--over).")
    options = replace(options, by=[*options.by_names, column])
    options = replace(options, over=open_over(solution.layout, options))
    options.over.column(column)
    scope = scope_of(solution, options, "A comparison of means")
    name = scope.split[-1]
    if against is None:
        return scope
    shown = scope.shown[name]
    texts = [as_text(label) for label in shown]
    if as_text(against) not in texts:
        raise DataError(f"The table has no {name} {against!r}.{did_you_mean(against, texts[:5000])}")
    first = texts.index(as_text(against))
    order = np.append(first, np.delete(np.arange(len(shown)), first))
    positions = scope.positions | {name: np.argsort(order)[scope.positions[name]]}
    return replace(scope, shown=scope.shown | {name: shown[order]}, positions=positions)


def pairwise(
    solution: Solution,
    column: str,
    options: ScopeOptions,
    against: Any,
    ratio: bool,
    split: bool,
    probs: np.ndarray,
    scale: Scale,
) -> pd.DataFrame:
    layout = solution.layout
    if split:
        scope = _split_scope(solution, column, options, against)
        column = scope.split[-1]
    else:
        column = cells.resolve(layout, column)
        scope = scope_of(solution, _in_order(solution, column, options, against), "A comparison of means", scale)
    if len(scope.shown[column]) < 2:
        raise DataError(f"A comparison needs two different values of {column!r}. Give more in at=, or leave it out.")
    pairs, kind = pairs_of(scope, column, against is not None), RATIO if ratio else DIFFERENCE
    _require_pairs(pairs, column)
    compared = compare(solution, average(solution, scope), pairs, probs, scale, (kind,))
    if not compared.summaries:
        raise ValueError(
            f"A ratio of means of {layout.mean_name} has no meaning, since that is not an amount that starts from "
            'zero. For logarithms, give scale="exp".'
        )
    columns, labels = _columns(solution, compared), scope.labels()
    index = {name: own[pairs[0]] for name, own in labels.items() if name != column}
    index |= {
        column: labels[column][pairs[0]],
        "against (level)" if "against" in labels else "against": labels[column][pairs[1]],
    }
    how = "between the parts of the table by" if split else "between two values of"
    subject = f"{kind} in the {scales.label(meaning.outcome(solution, scope), None if ratio else scale)} {how} {column}"
    table = meaning.answer(columns, index, meaning.of(solution, scope, subject, [column]))
    if scope.own and solution.hierarchy.pooling.has_spread:
        # A flag claims a direction, which is false with the probability of any other.
        sure = np.maximum(compared.higher, 1 - compared.higher - compared.equal)
        innermost = max(scope.own, key=lambda name: len(layout.levels(name).labels))
        decisions.add_fdr(solution, layout.unit(innermost), table, sure)
    return table
