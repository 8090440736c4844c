"""The table of a manuscript: several models' coefficients, spreads and fit, side by side."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels.data.scope import ScopeOptions
from hiermodels.errors import check_whole
from hiermodels.formatting import number
from hiermodels.inference import ladder
from hiermodels.questions import comparison, explained, meaning, summaries, tables
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution

# The blocks of the table, in order.
COEFFICIENTS, SPREADS, SHARES, GROUPS, ROWS = range(5)


class _Entry(NamedTuple):
    """One model's part of a row: a count, or else a median and its limits."""

    block: int
    value: pd.Series | int


def _decimals(entry: _Entry) -> int:
    """Enough for two figures of the interval's width, and of the value nearest to zero in a wide one."""
    if isinstance(entry.value, int) or entry.block == SHARES:
        return 2
    size, width = abs(entry.value["median"]), entry.value["upper"] - entry.value["lower"]
    resolution = min(width, max(size, width / 10)) if width > 0 else size / 10
    return max(0, 1 - int(np.floor(np.log10(resolution)))) if 0 < resolution < np.inf else 0


def _cell(value: pd.Series | int, decimals: int) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    limits, width = value[["median", "lower", "upper"]], value["upper"] - value["lower"]
    is_extreme = decimals > 7 or width > 1e9
    median, lower, upper = (number(x, width, 3) if is_extreme else f"{x:z,.{decimals}f}" for x in limits)
    return f"{median} ({lower}, {upper})" if width > 0 else median


def _shares(solution: Solution, probs: np.ndarray) -> pd.DataFrame:
    """Each factor's ICC, or I² where errors are known, and R²."""
    hierarchy, found = solution.hierarchy, [summaries.frame({})]
    # A population with very heavy tails has no variance to share out, and spike and slab has no R².
    with suppress(ValueError):
        if hierarchy.pooling.has_spread:
            kind = "I²" if hierarchy.has_known_errors else "ICC"
            shares = {f"{kind}: {name}": share for name, share in hierarchy.variance_shares().items()}
            found.append(
                summaries.frame(
                    {
                        name: summaries.of_function(solution, share, probs, (True, True))
                        for name, share in shares.items()
                    }
                )
            )
        if hierarchy.pooling.has_centre:
            found.append(pd.DataFrame(explained.r2(solution, ScopeOptions(), probs)).rename("R² ({})".format))
    return pd.concat(found)


def _entries(solution: Solution, probs: np.ndarray, scale: Scale) -> Iterator[tuple[str, _Entry]]:
    layout, parameters = solution.layout, solution.parameters
    for name, row in tables.population(solution, probs, scale).iterrows():
        if name not in parameters.derived:
            is_coefficient = name in parameters.centres or name in parameters.coefficients
            yield name, _Entry(COEFFICIENTS if is_coefficient else SPREADS, row)
    for name, row in _shares(solution, probs).iterrows():
        yield name, _Entry(SHARES, row)
    for factor in layout.groupings:
        labels = layout.levels(factor).labels
        yield f"Groups: {labels.name}", _Entry(GROUPS, len(labels))
    yield "Rows", _Entry(ROWS, int(layout.row_count))


def table(*fits: Any, prob: float = 0.95, scale: Scale = None, digits: int | None = None, **named: Any) -> pd.DataFrame:
    """Several models side by side, as text for a manuscript.

    Parameters
    ----------
    *fits
        Posteriors, singly, in a list or in a mapping from names. A model is solved first.
    prob
        The probability inside each equal-tailed interval.
    scale
        The display scale. "exp" shows the coefficients of counts as odds or rate ratios.
    digits
        The number of decimals. By default each row has as many as its intervals need.
    **named
        Posteriors, named by keyword.

    Returns
    -------
    DataFrame
        A column for each model, with cells such as "6.2 (6.0, 6.3)". The rows are the coefficients, the spreads, each
        factor's ICC (or I²), marginal and conditional R², and the numbers of groups and rows. A cell is empty where a
        model has no such row.

    Examples
    --------
    >>> rats = hm.datasets.rat_growth()
    >>> line, curve = (hm.multilevel(rats, f"weight ~ {x} + (1 | rat)").exact() for x in ("day", "day + I(day**2)"))
    >>> hm.table(line=line, curve=curve).loc["day"].to_dict()
    {'line': '6.19 (6.05, 6.32)', 'curve': '7.94 (7.29, 8.60)'}
    """
    entries, probs = comparison.by_name(fits, named), ladder.interval(prob)
    if not entries:
        raise ValueError("Give one or more fits, as in hm.table(crude=first, adjusted=second).")
    if digits is not None:
        check_whole("digits", digits, 0)
    rows: dict[str, dict[str, _Entry]] = {}
    for title, fit in entries.items():
        for name, entry in _entries(comparison.solved(fit).solution, probs, scale):
            rows.setdefault(name, {})[title] = entry
    last = {name: name.startswith("R²") or name in ("sigma", "dispersion") for name in rows}
    names = sorted(rows, key=lambda name: (min(entry.block for entry in rows[name].values()), last[name]))
    cells: dict[str, list[str]] = {title: [] for title in entries}
    for row in map(rows.__getitem__, names):
        decimals = max(map(_decimals, row.values())) if digits is None else digits
        for title, column in cells.items():
            column.append(_cell(row[title].value, decimals) if title in row else "")
    shown = f" Coefficients are shown as {scales.plural(scale)}." if scales.is_curved(scale) else ""
    text = (
        f"Posterior medians with {100 * prob:g}% equal-tailed intervals.{shown} tau is the sd between groups. ICC is a "
        "factor's share of the variance that the covariates leave, and R² is that of Nakagawa and Schielzeth."
    )
    return meaning.answer(cells, {"": pd.Index(names, dtype=str)}, text).rename_axis("parameter")
