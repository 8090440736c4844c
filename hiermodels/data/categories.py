"""Columns of categories: which they are, their order, slips in their spelling, and outcomes with two levels."""

import re
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data import labels, numbers
from hiermodels.data.table import Table
from hiermodels.errors import MOST_SHOWN, DataError, listing

# AA, Aa and aa differ on purpose.
GENOTYPE = r"([A-Za-z])/?\1"
MOST_PLACES = 3
# A few levels such as 0, 1, 2 and "3+" are a category.
BAND = r"(?i)\s*([0-9]+\s*(\+|or more|plus|(-|–|to)\s*[0-9]+)|([<>]=?|[≤≥])\s*[0-9]+)\s*"
FEW_LEVELS = 12


def is_category(table: Table, name: Any) -> bool:
    """Whether a covariate holds categories: words, bands, codes such as 007, or digits that were meant as text."""
    column = table.column(name)
    if column.dtype.kind in "iuf":
        return False
    return not table.is_numeric(name) or table.once(("coded", name), lambda: _is_coded(column, table.is_typed))


def _is_coded(column: pd.Series, is_typed: bool) -> bool:
    """Of a column that could be read as numbers. Its first cells settle most cases, and spare a look at the rest."""
    has_few = column.head(1000).nunique() <= FEW_LEVELS and column.nunique() <= FEW_LEVELS
    if has_few and column.drop_duplicates().astype(str).str.fullmatch(BAND).any():
        return True
    pattern = (numbers.PLAIN if has_few and is_typed else r"[0-9]+(\.0)?") + "|"
    if not column.head(1000).dropna().astype(str).str.fullmatch(pattern).all():
        return False
    cells = column.dropna().drop_duplicates()
    is_text, texts = is_typed and pd.api.types.infer_dtype(cells) == "string", cells.astype(str)
    return bool(texts.str.fullmatch(pattern).all() and (is_text or texts.str.match("0[0-9]").any()))


def level_order(column: pd.Series, found: pd.Index) -> np.ndarray:
    """The positions of a column's labels in a Categorical's own order, or else sorted: as numbers if they all are."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        positions = labels.locate(found, column.dtype.categories)
        return pd.unique(np.concatenate([positions[positions >= 0], np.arange(len(found))]))
    order = found.argsort()
    as_numbers = pd.to_numeric(found[order], errors="coerce")
    return order[as_numbers.argsort(kind="stable")] if as_numbers.notna().all() else order


def refuse_stray_spellings(table: Table, name: Any) -> None:
    """Male, MALE and Male. are one level of a covariate, but only the user can say so."""
    codes, found = table.labels([name])
    counts = np.bincount(codes[codes >= 0], minlength=len(found))
    used = np.flatnonzero(counts)
    alike = used[labels.alike(found[used])]
    if all(re.fullmatch(GENOTYPE, label, re.IGNORECASE) for label in found[alike]):
        return
    usual, *strays = alike[np.argsort(-counts[alike], kind="stable")]

    def where(code: int) -> str:
        places = ", ".join(table.place(row) for row in np.flatnonzero(codes == code)[:MOST_PLACES])
        more = f" and {counts[code] - MOST_PLACES:,} more" if counts[code] > MOST_PLACES else ""
        return f"{found[code]!r} ({places}{more})"

    raise DataError(
        f"Column {name!r} has {found[usual]!r}, and also {' and '.join(map(where, strays[:MOST_SHOWN]))}, which differ "
        "from it only in case, spaces or punctuation. Spell them one way or, if they are different levels, name the "
        "column in categorical= (--categorical)."
    )


def with_events(table: Table, name: Any, is_factor: bool, reference: Any = None) -> tuple[Table, str | None]:
    """The table with an outcome of two levels as 0 and 1, and the level that is the event: the second, as in R.

    Numbers, and words such as yes and no, stay as they are, unless the outcome ``is_factor`` or has a ``reference``.
    """
    column = table.column(name)
    if reference is None and not is_factor and not np.isnan(table.whole().numbers(name, count=True).values).all():
        return table, None
    codes, found = table.whole().labels([name])
    # Many levels are more likely numbers that could not be read, which the check of each cell explains.
    if not len(found) or (len(found) > MOST_SHOWN and not is_factor):
        return table, None
    refuse_stray_spellings(table.whole(), name)
    order = level_order(column, found)
    if len(found) != 2:
        raise DataError(
            f"The outcome {name!r} has the level{'s' * (len(found) > 1)} {listing(found[order].tolist())}. Expected "
            "two, such as alive and dead, or 0 and 1. Recode it, or name any level that means missing in na_values=."
        )
    answers = table.whole().numbers(name, count=True).values
    # Yes is the event, in whatever order a Categorical lists it.
    failure = codes[np.argmax(answers == 0)] if set(answers[codes >= 0]) == {0, 1} else order[0]
    if reference is not None and (failure := labels.locate(found, [reference])[0]) < 0:
        raise DataError(f"{name!r} has no level {reference!r} to be the reference. It has {listing(found.tolist())}.")
    events = np.where(codes < 0, np.nan, codes != failure)
    return table.with_columns({column.name: events}), labels.as_text(found[1 - failure])


def has_two_words(table: Table, name: Any) -> bool:
    is_text = not table.is_numeric(name) and bool(np.isnan(table.numbers(name).values).all())
    return is_text and len(table.labels([name])[1]) == 2
