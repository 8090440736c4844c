"""Designs that are refused, because they are too large or the data cannot tell their parts apart."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations, combinations_with_replacement

import numpy as np
import pandas as pd

from hiermodels.data.formula import limits
from hiermodels.data.formula.coding import CodedTerm
from hiermodels.data.formula.rows import Rows
from hiermodels.data.formula.syntax import quote
from hiermodels.data.regression import Factor
from hiermodels.errors import DataError, listing
from hiermodels.maths.arrays import determines, distinct_rows

_LEVELS_EXAMINED = 20_000
_MOST_RECURRING = 5


def check_size(rows: int, fixed: Sequence[CodedTerm], varying: Mapping[str, Sequence[CodedTerm]]) -> None:
    """Refuse, before any column is built, a design past the limits."""
    width = sum(term.width for term in fixed)
    if width > limits.COEFFICIENTS:
        widest = max(fixed, key=lambda term: term.width)
        group = ":".join(map(quote, widest.categories))
        advice = f"For a category with many levels, use a group term: (1 | {group})." if group else "Use fewer terms."
        raise DataError(
            f"The formula needs {width:,} coefficients, past the limit of {limits.COEFFICIENTS}; {widest.name!r} "
            f"needs {widest.width:,}. {advice}"
        )
    for name, terms in varying.items():
        effects = sum(term.width for term in terms)
        if effects > limits.EFFECTS:
            raise DataError(
                f"The formula gives each level of {name!r} {effects:,} effects, past the limit of {limits.EFFECTS}. "
                "Let fewer terms vary. For a category with many levels, write (1 | group/category)."
            )
        width += effects
    if rows * width > limits.CELLS:
        raise DataError(
            f"{rows:,} rows of {width:,} columns are past the limit of {limits.CELLS:,} cells. Use fewer terms or rows."
        )


def check_names(names: Sequence[str], factor: str | None = None) -> None:
    """Refuse a repeated column, among the coefficients or one ``factor``'s effects."""
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        what = "columns" if factor is None else f"effects of {factor!r}"
        advice = "Keep one, or rename a column." if factor is None else "Keep one: (0 + x | g) has no intercept."
        raise DataError(f"Among the {what}, the formula gives {listing(twice)} twice. {advice}")


def check_factors(factors: Sequence[Factor], fixed: Sequence[CodedTerm], rows: Rows) -> None:
    for factor in factors:
        if factor.codes.max() == 0:
            raise DataError(
                f"The grouping factor {factor.name!r} has only one level, {factor.labels.tolist()[0]!r}, so there is "
                "no spread to estimate. Leave its term out."
            )
    for first, second in combinations(factors, 2):
        if first.codes.max() == second.codes.max() and determines(first.codes, second.codes):
            raise DataError(
                f"The grouping factors {first.name!r} and {second.name!r} divide the rows into the same groups, so "
                "their effects cannot be told apart. Keep one of them."
            )
    for term in fixed:
        if not term.parts or len(term.categories) < len(term.parts):
            continue
        categories = [rows.labelled[name].codes for name in term.categories]
        cells = categories[0] if len(categories) == 1 else distinct_rows(categories)[1]
        for factor in factors:
            if "1" in factor.effects and factor.codes.max() <= cells.max() and determines(cells, factor.codes):
                raise DataError(
                    f"The term {term.name!r} already gives each level of {factor.name!r} its own coefficient, which "
                    f"leaves nothing for the intercepts that vary over {factor.name!r}. Remove one of the two; "
                    "(0 + x | g) lets only a slope vary."
                )


def check_related(factor: Factor, keyword: str, is_category: bool) -> None:
    group = quote(factor.name)
    if is_category:
        raise DataError(f"With {keyword}=, {factor.name!r} can only be a grouping factor. Leave out its other terms.")
    if "1" not in factor.effects:
        raise DataError(f"{keyword}= relates the intercepts of {factor.name!r}, which has none. Add (1 | {group}).")
    if (factor.effects.index("1"),) not in factor.blocks:
        raise DataError(
            f"{keyword}= relates the intercepts of {factor.name!r} alone, so no slope can be correlated with them. "
            f"Write the slopes apart, as in (1 | {group}) + (0 + x | {group})."
        )


def check_residual(outcome: np.ndarray, factors: Sequence[Factor], coefficients: int) -> None:
    """Refuse a model in which an unknown sigma cannot be told from something else."""
    rows = len(outcome)
    if np.ptp(outcome) == 0:
        raise DataError(f"The outcome is {outcome[0]:g} in every row, so there is no variation to model.")
    if rows <= coefficients:
        raise DataError(f"{coefficients} coefficients fit {rows} rows exactly, which leaves nothing to estimate sigma.")
    for factor in factors:
        most = np.bincount(factor.codes).max()
        if most <= len(factor.effects) and not factor.relation and _mimics_residual(factor):
            shape = "one row" if most == 1 else f"at most {most} rows for its effects {listing(factor.effects)}"
            raise DataError(
                f"Each level of {factor.name!r} has {shape}, so its variation cannot be told from the residual. "
                f"Leave {'that term' if most == 1 else 'a slope'} out, or give each row's known error with se= or "
                "variance=."
            )


def _mimics_residual(factor: Factor) -> bool:
    """Whether some symmetric S, in the factor's blocks, makes Z S Z' the identity within every level.

    Then a change in sigma can be undone by a change in the effects' covariance. This is least squares for the
    entries of S, whose normal equations need only each level's Z'Z.
    """
    step = -(-len(factor.labels) // _LEVELS_EXAMINED)
    examined = factor.codes % step == 0
    codes, z = factor.codes[examined] // step, factor.columns[examined]
    for block in map(list, factor.blocks):
        z[:, block] = np.linalg.qr(z[:, block]).Q if len(z) >= len(block) else z[:, block]
    crossed = np.array([[np.bincount(codes, first * second) for first in z.T] for second in z.T])
    pairs = [pair for block in factor.blocks for pair in combinations_with_replacement(block, 2)]
    target = np.array([crossed[i, j].sum() for i, j in pairs])
    normal = np.array(
        [[crossed[i, k] @ crossed[j, m] + crossed[i, m] @ crossed[j, k] for k, m in pairs] for i, j in pairs]
    )
    explained = target @ np.linalg.lstsq(normal / 2, target)[0]
    return bool(explained > len(codes) * (1 - 1e-9))


def nesting_notes(groupings: Sequence[tuple[str, ...]], rows: Rows) -> list[str]:
    """A note for each two factors that are crossed as written, but whose labels suggest nesting."""
    notes, written = [], [set(columns) for columns in groupings]
    for first, second in combinations([columns[0] for columns in groupings if len(columns) == 1], 2):
        if any({first, second} <= columns for columns in written):
            continue
        # Where both readings fit, as in a full table, the inner factor is the one with fewer labels.
        outer, inner = sorted([first, second], key=lambda name: -len(rows.labelled[name].labels))
        for one, other in ((outer, inner), (inner, outer)):
            if _looks_nested(rows.labelled[one].codes, rows.labelled[other].codes):
                notes.append(
                    f"{one!r} and {other!r} are crossed, as written: {other} {rows.labelled[other].labels[0]} is one "
                    f"group, whichever {one} it is in. If each {one} has its own, write "
                    f"(1 | {quote(one)}/{quote(other)})."
                )
                break
    return notes


def _looks_nested(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Whether inner labels restart in outer levels of unlike sizes (1, 2, 3; 1, 2), or a few recur with several rows.

    A table that is nearly full is a crossed design if it has one row a cell or many labels, as subjects by items do.
    """
    if determines(inner, outer) or determines(outer, inner):
        return False
    labels = inner.max() + 1
    owner, label = np.divmod(pd.unique(outer * labels + inner), labels)
    counts = np.bincount(owner)
    restarts = np.bincount(owner, label) == counts * (counts - 1) / 2
    is_ragged = restarts.mean() >= 0.8 and np.mean(counts == labels) < 0.5 and counts.mean() < 0.9 * labels
    few_recur = labels <= _MOST_RECURRING and counts.mean() >= labels / 2 and len(outer) >= 1.5 * len(owner)
    return bool(is_ragged or few_recur)
