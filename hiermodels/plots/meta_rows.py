"""What each line of a review's forest plot says."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels import formatting
from hiermodels.data import labels
from hiermodels.data.table import Table, open_table
from hiermodels.errors import DataError, listing
from hiermodels.plots import canvas
from hiermodels.questions import meta
from hiermodels.questions.scale import Scale

if TYPE_CHECKING:
    from hiermodels.results.base import Posterior

ARMS = ("treated", "control")
LONGEST_NAME = 44


class Row(NamedTuple):
    """``kind`` is "study", "heading", "pooled", "prediction" or "note". Intervals are a centre and two limits."""

    kind: str
    name: str = ""
    left: Sequence[str] = ()
    right: Sequence[str] = ()
    own: np.ndarray | None = None
    fitted: np.ndarray | None = None
    weight: float = np.nan


class Sheet(NamedTuple):
    """The headings of the studies' names and of the columns on each side, the rows, and what the axis shows."""

    name: str
    left: list[str]
    right: list[str]
    rows: list[Row]
    pooled: float
    label: str


def _matched(posterior: "Posterior", data: Any, wanted: Sequence[str]) -> Table:
    """The user's rows, in the order of the fit's."""
    layout, own = posterior.solution.layout, posterior.model.data
    if data is None:
        return open_table(own, wanted)
    group = list(posterior.model.dataset.group) if layout.fitted.by_group else []
    table = open_table(data, [*group, *wanted])
    if group and all(map(table.has, group)):
        codes, found = table.labels(group)
        positions = labels.locate(found, posterior.labels)
        if (absent := positions < 0).any():
            raise DataError(f"data has no row for {listing(posterior.labels[absent].tolist())}.")
        if (repeated := np.bincount(codes[codes >= 0])[positions] > 1).any():
            raise DataError(f"data has several rows for {listing(posterior.labels[repeated].tolist())}.")
        return table.take(np.array([np.flatnonzero(codes == position)[0] for position in positions]))
    if len(table) != len(own):
        raise DataError(f"data must have one row for each of the {len(own):,} fitted, not {len(table):,}.")
    return table


def _cells(table: Table, name: Any) -> list[str]:
    def text(value: Any) -> str:
        return "" if pd.isna(value) else f"{value:.10g}" if isinstance(value, float) else canvas.short(value, 24)

    return [text(value) for value in table.column(name).iloc[table.rows]]


def _text_columns(
    posterior: "Posterior", table: Table, columns: Sequence[str] | None, counted: Sequence[str]
) -> dict[str, list[str]]:
    """Each arm's events over its size, where the model or the table has them, and then the named columns."""
    solution, found = posterior.solution, {}
    if solution.hierarchy.likelihood.discrete:
        counts = [
            [f"{x:.10g}" for x in each] for each in solution.layout.group_columns(solution.layout.effect()).values()
        ]
    else:
        usual = [[f"{arm}_{part}" for arm in ARMS for part in ("events", size)] for size in ("total", "exposure")]
        choices = filter(None, [counted, *usual])
        counts = [_cells(table, name) for name in next((names for names in choices if all(map(table.has, names))), [])]
    for name in columns or ():
        found[canvas.short(name, 24)] = _cells(table, name)
    for arm, events, sizes in zip(ARMS, counts[::2], counts[1::2], strict=False):
        found[arm.title()] = [f"{count}/{size}" for count, size in zip(events, sizes, strict=True)]
    return found


def _formatter(pooled: np.ndarray, own: np.ndarray) -> Callable[[np.ndarray | None], str]:
    """One number of decimals for the whole table: two, or as many as the narrowest interval needs."""
    widths = np.append(own[:, 2] - own[:, 1], pooled[2] - pooled[1])
    width = widths[widths > 0].min() if (widths > 0).any() else 1
    decimals = int(np.clip(np.ceil(-np.log10(width)) + 1, 2 if width < 10 else 0, 12))

    def one(value: float) -> str:
        plain = f"{value:z.{decimals}f}" if abs(value) < 1e4 * max(abs(pooled[0]), width, 1) else f"{value:.1e}"
        return plain.replace("-", "−")

    def interval(values: np.ndarray | None) -> str:
        if values is None:
            return ""
        return "zero cell" if np.isnan(values[0]) else "{} [{}, {}]".format(*map(one, values))

    return interval


def _block_findings(
    posterior: "Posterior", by: str, level: Any, members: np.ndarray, prob: float, scale: Scale
) -> tuple[np.ndarray | None, str]:
    """A block's pooled interval, and a note on it."""
    layout = posterior.solution.layout
    if by in layout.covariates:
        return posterior.means(at={by: level}, prob=prob, scale=scale)[meta.LIMITS].to_numpy()[0], ""
    if layout.covariates or not layout.fitted.by_group:
        return None, ""
    found = posterior.meta_analysis(prob, scale=scale).subset(posterior.labels[members])
    if found is None:
        return None, "Too few studies to pool under this prior"
    return found.table.loc[meta.POOLED].to_numpy(), found.heterogeneity_text()


def sheet(
    posterior: "Posterior", prob: float, scale: Scale, data: Any, columns: Sequence[str] | None, by: str | None
) -> Sheet:
    columns = [columns] if isinstance(columns, str) else columns
    review = posterior.meta_analysis(prob, scale=scale)
    table = _matched(posterior, data, [*(columns or ()), *([] if by is None else [by])])
    left = _text_columns(posterior, table, columns, getattr(data, "attrs", {}).get("counts", ()))
    studies, found = review.studies(), review.findings
    own, shrunken = (
        studies[["observed", "observed_lower", "observed_upper"]].to_numpy(),
        studies[meta.LIMITS].to_numpy(),
    )
    # A study that tells nothing has the population's distribution, which would look like evidence.
    layout = posterior.solution.layout
    is_silent = ~layout.has_data(layout.effect()) if layout.fitted.by_group else np.zeros(len(own), bool)
    shrunken = np.where(is_silent[:, None], np.nan, shrunken)
    pooled, weights = found.table.loc[meta.POOLED].to_numpy(), studies["weight"].to_numpy()
    interval, has_spread = _formatter(pooled, own), meta.PREDICTION in found.table.index
    headings = {
        "Weight": bool(np.isfinite(weights).all()),
        f"Estimate [{100 * prob:g}% CI]": True,
        f"Shrunken [{100 * prob:g}% CrI]": has_spread,
    }

    def right(weight: float, first: np.ndarray | None, second: np.ndarray | None = None) -> list[str]:
        cells = "" if np.isnan(weight) else f"{weight:.1%}", interval(first), interval(second)
        return [cell for cell, is_shown in zip(cells, headings.values(), strict=True) if is_shown]

    def summary(kind: str, name: str, values: np.ndarray, weight: float = np.nan) -> Row:
        return Row(kind, name, (), right(weight, values), fitted=values)

    lines = [
        Row(
            "study",
            name,
            [cells[i] for cells in left.values()],
            right(weights[i], own[i], None if is_silent[i] else shrunken[i]),
            own[i],
            shrunken[i] if has_spread else None,
            weights[i],
        )
        for i, name in enumerate(canvas.distinct_short(list(studies.index), LONGEST_NAME))
    ]
    rows = [*lines, Row("heading")] if by is None else []
    codes, levels = (np.array([]), pd.Index([])) if by is None else table.labels([by])
    if (codes < 0).any():
        raise DataError(f"Column {by!r} has no value for {listing(studies.index[codes < 0].tolist())}.")
    for code in pd.unique(codes):
        members = np.flatnonzero(codes == code)
        values, note = _block_findings(posterior, str(by), levels[code], members, prob, scale)
        rows += [Row("heading", canvas.short(levels[code], LONGEST_NAME)), *(lines[i] for i in members)]
        if values is not None:
            rows.append(summary("pooled", "Subgroup", values, weights[members].sum()))
        rows += [Row("note", note), Row("heading")] if note else [Row("heading")]

    if by in layout.covariates:
        test = posterior.joint_test(by).iloc[0]
        p_value = formatting.probability(test["p_value"])
        rows.append(
            Row("note", f"Test of subgroup differences: χ² = {test['chi2']:.2f}, df {test['df']:g}, p {p_value}")
        )

    name = "Pooled effect, at the mean covariates" if found.is_adjusted else "Pooled effect"
    rows.append(summary("pooled", name, pooled, weights.sum()))
    if has_spread:
        new = found.table.loc[meta.PREDICTION].to_numpy()
        line = summary("prediction", "Prediction interval", new)
        rows.append(line._replace(right=[cell[cell.find("[") :] if cell else "" for cell in line.right]))
    notes = "; ".join(filter(None, [found.heterogeneity_text(), found.probability_text()]))
    rows += [Row("note", notes)] if notes else []
    shown = [heading for heading, is_shown in headings.items() if is_shown]
    return Sheet(canvas.short(studies.index.name), list(left), shown, rows, pooled[0], axis_label(posterior))


def axis_label(posterior: "Posterior") -> str:
    """What the estimates are. A multilevel model's effects are deviations, so its outcome is named."""
    layout = posterior.solution.layout
    return layout.effect().label if layout.fitted.by_group else layout.outcome_name
