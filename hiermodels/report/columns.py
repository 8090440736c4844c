"""The tables of groups, as columns for the page's script: the answer first, and a note on what each column means."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hiermodels import formatting
from hiermodels.questions import profiling, tables
from hiermodels.questions.standing import Standing
from hiermodels.questions.wording import Wording, capital, joined

MOST_GROUPS = 100_000


@dataclass(frozen=True)
class Column:
    """``kind`` is "text", "number", or "range" for cells such as "1 to 2".

    Attributes:
        exported: Its headings in a download: two for a range.
        order: What it sorts by, where the cells are too rounded for that.
        ascending: Whether its first sort starts from the smallest.
    """

    name: str
    kind: str
    cells: list[str]
    meaning: str = ""
    exported: tuple[str, ...] = ()
    order: list[float | None] | None = None
    ascending: bool = False


def _numbers(values: Any, spec: str | None = None) -> list[str]:
    values = np.asarray(values, float)
    return formatting.cells(values, spec or formatting.column_format(values))


def _ranges(lower: Any, upper: Any, spec: str) -> list[str]:
    pairs = zip(_numbers(lower, spec), _numbers(upper, spec), strict=True)
    return ["-" if low == "-" else f"{low} to {high}" for low, high in pairs]


def _probabilities(name: str, values: pd.Series, meaning: str, is_p_value: bool = False) -> Column:
    cells = list(map(formatting.probability if is_p_value else formatting.percentage, values))
    order = [None if np.isnan(value) else float(f"{value:.3g}") for value in values]
    return Column(name, "number", cells, meaning, order=order, ascending=is_p_value)


def _estimates(words: Wording, name: str, what: str, median: Any, lower: Any, upper: Any) -> tuple[list[Column], str]:
    """An estimate and its interval, and the format that they share."""
    spec = formatting.column_format(median.to_numpy(), (upper - lower).to_numpy())
    interval = f"{words.percent} interval" if name == "estimate" else f"{name}'s interval"
    limits = tuple(f"{side} limit of {words.percent} interval: {what}" for side in ("lower", "upper"))
    within = f"The true value lies in this range with {words.percent} probability."
    return [
        Column(name, "number", _numbers(median, spec), f"The {what}, as a posterior median.", (f"{name}: {what}",)),
        Column(interval, "range", _ranges(lower, upper, spec), within, limits),
    ], spec


def _verdict(words: Wording, found: Standing) -> list[Column]:
    if found.against is None:
        return []
    meaning = (
        f"Higher or lower than {found.against}, if the probability of that is over {100 * words.probs[-1]:g}%. "
        "Otherwise the data cannot tell, which does not show that there is no difference."
    )
    return [Column("verdict", "text", found.table["verdict"].tolist(), meaning, (f"verdict, against {found.against}",))]


def _data(values: dict[Any, Any], found: Standing, rows: np.ndarray) -> list[Column]:
    columns = []
    for name, own in values.items():
        own, meaning = np.asarray(own)[rows], "From the data."
        if name == "n":
            meaning = f"The number of rows for the {found.table.index.name}."
        is_number = own.dtype.kind in "iuf"
        cells = _numbers(own) if is_number else list(map(str, own))
        columns.append(Column(str(name), "number" if is_number else "text", cells, meaning))
    return columns


def _standardised(words: Wording, found: Standing) -> list[Column]:
    table, unit = found.table, words.unit.strip()
    what = f"standardised {words.mean_name}" + (f" ({unit})" if unit else "")
    return [
        Column("observed", "number", _numbers(table["observed"]), "Its events.", ("observed events",)),
        Column(
            "expected",
            "number",
            _numbers(table["expected"]),
            f"The events expected of a typical {table.index.name} with the same rows.",
            ("expected events",),
        ),
        *_estimates(words, "rate", what, table["rate"], table["rate_lower"], table["rate_upper"])[0],
        _probabilities("chance higher", table["p_higher"], "The probability that the true ratio is above 1."),
    ]


def _pooling(found: Standing, spec: str) -> list[Column]:
    table, columns = found.table, []
    if "observed" in table:
        meaning = f"What its own data say, with no help from any other {table.index.name}."
        exported = (f"observed: {found.heading}",)
        columns.append(Column("observed", "number", _numbers(table["observed"], spec), meaning, exported))
    if found.against is not None:
        meaning = "How much of the estimate comes from the other groups. It is larger where there are few data."
        columns.append(_probabilities("shrinkage", table["shrinkage"], meaning))
    if "p_effect" in table:
        columns.append(_probabilities("chance of effect", table["p_effect"], "The probability of any effect at all."))
    return columns


def _ranks(words: Wording, ranks: pd.DataFrame) -> list[Column]:
    limits = tuple(f"rank: {side} limit of {words.percent} interval" for side in ("lower", "upper"))
    spread = f"The {words.percent} interval of its rank. If it is wide, the order is uncertain."
    return [
        Column("rank", "number", _numbers(ranks["median"], ",.0f"), "1 is the highest.", ascending=True),
        Column("rank range", "range", _ranges(ranks["lower"], ranks["upper"], ",.0f"), spread, limits, ascending=True),
        _probabilities("chance highest", ranks["p_highest"], "The probability that it truly is the highest."),
    ]


def _outliers(outliers: pd.DataFrame) -> list[Column]:
    side = np.where(outliers["upper_tail"] < outliers["lower_tail"], "yes, high", "yes, low")
    cells = np.select([outliers["p_value"].isna(), outliers["outlier"]], ["-", side], "no").tolist()
    return [
        _probabilities(
            "p-value",
            outliers["p_value"],
            "How surprising its data are, given all the other groups. Up to one group in 20 is below 0.05 by chance.",
            is_p_value=True,
        ),
        _probabilities(
            "adjusted p-value",
            outliers["q_value"],
            "The same, allowing for the number of groups (Benjamini–Hochberg).",
            is_p_value=True,
        ),
        Column(
            "outlier",
            "text",
            cells,
            "Yes if the adjusted p-value is 0.05 or less: it lies outside the usual spread between groups. A group can "
            "be clearly higher than typical and still be no outlier.",
        ),
    ]


def _note(words: Wording, found: Standing) -> str:
    sentences = [f"The verdict is against {found.against}."] if found.against else []
    sentences += [profiling.method()] if found.is_standardised else []
    if outer := [words.noun(words.layout.unit(parent)) for parent, _ in found.effect.parents]:
        sentences.append(f"The estimate includes the effect of the {joined(outer)}; the test for outliers does not.")
    return " ".join(sentences)


def table(words: Wording, found: Standing, ranks: pd.DataFrame | None, outliers: pd.DataFrame | None) -> dict[str, Any]:
    noun, rows = str(found.table.index.name), np.arange(len(found.table))
    heading = f"{capital(found.heading)}, by {noun}"
    if len(rows) > MOST_GROUPS:
        order = np.argsort(found.table["median"].to_numpy())
        rows = np.sort(np.concatenate([order[: MOST_GROUPS // 2], order[-MOST_GROUPS // 2 :]]))
        heading += f": the {MOST_GROUPS // 2:,} highest and lowest of {len(order):,}"
    found = found._replace(table=found.table.iloc[rows])
    shown = found.table
    answer, spec = _estimates(words, "estimate", found.heading, shown["median"], shown["lower"], shown["upper"])
    answer += _verdict(words, found)
    details = _standardised(words, found) if found.is_standardised else _pooling(found, spec)
    details += [] if ranks is None else _ranks(words, ranks.iloc[rows])
    details += [] if outliers is None else _outliers(outliers.iloc[rows])
    data = words.layout.group_columns(found.effect)
    if found.is_standardised:
        data = {name: values for name, values in data.items() if name != words.layout.outcome_name}
    data = tables.beside(data, [column.name for column in answer + details])
    labels = Column(noun, "text", list(map(str, shown.index)), ascending=True)
    return {
        "heading": heading,
        "noun": noun,
        "note": _note(words, found),
        "file": "-".join(re.findall(r"\w+", f"{found.heading[:60]} by {noun[:30]}".lower())) + ".csv",
        "columns": [vars(column) for column in [labels, *answer, *_data(data, found, rows), *details]],
    }
