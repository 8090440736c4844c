"""Outcomes that come with words: ordered categories, and the side on which a measurement is censored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.dataset import BINARY, Kind
from hiermodels.data.formula import limits
from hiermodels.data.labels import locate
from hiermodels.data.table import Table
from hiermodels.errors import DataError, listing
from hiermodels.text import as_text

SIDES = {"none": 0.0, "right": 1.0, "left": -1.0}
SIDE = Kind("one of the words left, right and none", np.isfinite)
EVENT = Kind(
    "1 for an event, or 0 for a time that is censored (for codes of 1 and 2, write Surv(time, status - 1))",
    BINARY.valid,
    count=True,
)


def with_sides(table: Table, name: Any) -> Table:
    """The table with a column of the words for censoring as numbers."""
    whole = table.whole()
    codes, found = whole.labels([name])
    sides = np.append(found.astype(str).str.strip().str.casefold().map(SIDES).to_numpy(float), 0)[codes]
    if len(wrong := np.flatnonzero(np.isnan(sides))):
        raise DataError(
            f"Column {name!r}, {whole.place(wrong[0])}: expected {SIDE.expected}, found {whole.cell(name, wrong[0])}. "
            "Codes such as 0 and 1 could mean either. If 1 marks an event, write Surv(time, event) in the formula."
        )
    return table.with_columns({table.column(name).name: np.where(codes < 0, np.nan, sides)})


def censoring_words(sides: np.ndarray) -> np.ndarray:
    return np.array(list(SIDES), object)[sides.astype(int)]


def with_scores(table: Table, name: str, order: Sequence[Any] | None) -> tuple[Table, tuple[str, ...]]:
    """The table with an outcome of ordered words as 1, 2, 3 and so on, and those words. Numbers stay as they are."""
    column, whole = table.column(name), table.whole()
    if order is None and isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        order = column.dtype.categories.tolist()
    codes, found = whole.labels([name])
    if order is None:
        if len(found) and np.isnan(whole.numbers(name).values).all():
            raise DataError(
                f"The outcome {name!r} holds words with no order, such as {found[codes[codes >= 0][0]]!r} in "
                f"{whole.place(int(np.argmax(codes >= 0)))}. List them from the lowest to the highest in order= "
                f"(--order), or make the column an ordered Categorical. They are {listing(found.tolist())}."
            )
        return table, ()
    words = tuple(map(as_text, order))
    if len(set(words)) < len(words):
        raise DataError(f"order= lists a category twice: {listing(list(words))}.")
    scored = np.append(locate(pd.Index(words), found) + 1.0, np.nan)[codes]
    if len(wrong := np.flatnonzero(scored == 0)):
        raise DataError(
            f"Column {name!r}, {whole.place(wrong[0])}: found {whole.cell(name, wrong[0])}, which order= does not "
            "list. Add it in its place, or name it in na_values= if it means no answer."
        )
    return table.with_columns({column.name: scored}), words


def as_categories(outcome: np.ndarray, words: Sequence[str]) -> pd.Categorical:
    return pd.Categorical.from_codes(outcome.astype(int) - 1, list(words), ordered=True)


def scores(categories: pd.Index) -> np.ndarray:
    """Numbers stand for themselves, and words for 1, 2, 3 and so on."""
    return categories.to_numpy(float) if categories.dtype.kind in "if" else np.arange(1.0, len(categories) + 1)


def categories_of(name: str, outcome: np.ndarray, words: Sequence[str]) -> list[Any]:
    """The words, or else the numbers that occur."""
    numbers = np.unique(outcome)
    if len(numbers) < 2:
        raise DataError(f"The outcome {name!r} is the same in every row, so there is no variation to model.")
    if len(words or numbers) > limits.CATEGORIES:
        raise DataError(
            f"The outcome {name!r} has {len(words or numbers):,} categories, past the limit of {limits.CATEGORIES}. "
            "For so fine a scale, use family='normal' or 'beta'."
        )
    return list(words) or (numbers.astype(np.int64) if (numbers == np.round(numbers)).all() else numbers).tolist()
