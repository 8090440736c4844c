"""The table of a manuscript: several models' coefficients, spreads and fit, side by side."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.scope import Options
from hiermodels.errors import check_whole
from hiermodels.formatting import number
from hiermodels.inference import ladder
from hiermodels.questions import comparison, explained, meaning, summaries, tables
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution

# The blocks of the table, in order.
COEFFICIENTS, SPREADS, SHARES, COUNTS = range(4)


def _cell(row: pd.Series, digits: int | None, is_share: bool = False) -> str:
    limits, width = row[["median", "lower", "upper"]], row["upper"] - row["lower"]
    if digits is None and not is_share and 1e-6 < width < 1e9:
        # Enough decimals for two figures of the interval's width, and of the value nearest to zero in a wide one.
        digits = max(0, 1 - int(np.floor(np.log10(min(width, max(abs(row["median"]), width / 10))))))
    digits = 2 if digits is None and is_share else digits
    median, lower, upper = (number(x, width, 3) if digits is None else f"{x:z,.{digits}f}" for x in limits)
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
            found.append(pd.DataFrame(explained.r2(solution, Options(), probs)).rename("R² ({})".format))
    return pd.concat(found)


def _rows(solution: Solution, probs: np.ndarray, scale: Scale, digits: int | None) -> Iterator[tuple[int, str, str]]:
    layout, parameters = solution.layout, solution.parameters
    for name, row in tables.population(solution, probs, scale).iterrows():
        if name not in parameters.derived:
            is_coefficient = name in parameters.centres or name in parameters.coefficients
            yield COEFFICIENTS if is_coefficient else SPREADS, name, _cell(row, digits)
    for name, row in _shares(solution, probs).iterrows():
        yield SHARES, name, _cell(row, digits, is_share=True)
    for factor in layout.groupings:
        labels = layout.levels(factor).labels
        yield COUNTS, f"Groups: {labels.name}", f"{len(labels):,}"
    yield COUNTS + 1, "Rows", f"{layout.row_count:,}"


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
        The number of decimals. By default each cell has as many as its interval needs.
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
    {'line': '6.19 (6.05, 6.32)', 'curve': '7.9 (7.3, 8.6)'}
    """
    entries, probs = comparison.by_name(fits, named), ladder.interval(prob)
    if not entries:
        raise ValueError("Give one or more fits, as in hm.table(crude=first, adjusted=second).")
    if digits is not None:
        check_whole("digits", digits, 0)
    columns = {}
    blocks: dict[str, tuple[int, bool, bool]] = {}
    for title, entry in entries.items():
        rows = list(_rows(comparison.solved(entry).solution, probs, scale, digits))
        columns[title] = {name: text for _, name, text in rows}
        blocks |= {name: (block, name.startswith("R²"), name in ("sigma", "dispersion")) for block, name, _ in rows}
    names = sorted(blocks, key=blocks.__getitem__)
    shown = f" Coefficients are shown as {scales.plural(scale)}." if scales.is_curved(scale) else ""
    text = (
        f"Posterior medians with {100 * prob:g}% equal-tailed intervals.{shown} tau is the sd between groups. ICC is a "
        "factor's share of the variance that the covariates leave, and R² is that of Nakagawa and Schielzeth."
    )
    cells = {title: [own.get(name, "") for name in names] for title, own in columns.items()}
    return meaning.answer(cells, {"": pd.Index(names, dtype=str)}, text).rename_axis("parameter")
