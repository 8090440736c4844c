"""Group labels: integers stay integers, and everything else becomes text."""

import datetime
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.errors import DataError

JOINER = " / "
PLAIN_INTEGER = r"0|-?[1-9][0-9]{0,17}"


def as_text(value: Any) -> str:
    """One spelling for a value, whichever type a reader gave it."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, tuple):
        return JOINER.join(map(as_text, value))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime | np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return str(value)


def factorize(column: pd.Series, from_file: bool) -> tuple[np.ndarray, pd.Index]:
    """Codes (-1 where missing) and labels, in order of first appearance."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise DataError(f"Column {column.name!r} holds lists or the like. Expected one label in each cell.") from None
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    if distinct.dtype.kind in "iu" and np.all(distinct < 2**63):
        return codes, pd.Index(distinct.to_numpy("int64"))
    was_text = isinstance(distinct.dtype, pd.StringDtype)
    text = pd.Index(distinct if was_text else [as_text(value) for value in distinct], dtype=str)
    merged, labels = pd.factorize(text.where(text.str.strip() != ""))
    # "7" in a file is a number that was never typed; in a frame it is text that the user chose.
    may_be_integers = from_file or not (was_text or any(isinstance(value, str) for value in distinct))
    if may_be_integers and labels.str.fullmatch(PLAIN_INTEGER).all():
        labels = labels.astype("int64")
    return np.append(merged, -1)[codes], labels


def combine(parts: Sequence[tuple[np.ndarray, pd.Index]]) -> tuple[np.ndarray, pd.Index]:
    """One label, such as "North / 3", for each combination of several label columns."""
    if len(parts) == 1:
        return parts[0]
    stacked = np.column_stack([codes for codes, _ in parts])
    complete = (stacked >= 0).all(axis=1)
    codes = np.full(len(stacked), -1)
    combinations, codes[complete] = np.unique(stacked[complete], axis=0, return_inverse=True)
    pieces = [labels.astype(str)[combinations[:, i]] for i, (_, labels) in enumerate(parts)]
    joined = pd.Index([JOINER.join(piece) for piece in zip(*pieces, strict=True)], dtype=str)
    if joined.has_duplicates:
        raise DataError(
            f"Different combinations of the label columns both read {joined[joined.duplicated()][0]!r}. "
            f"Remove {JOINER!r} from the labels, or make one label column."
        )
    return codes, joined


def locate(labels: pd.Index, keys: Sequence[Any] | pd.Index) -> np.ndarray:
    """The position of each key among the labels, or -1. Keys are never positions."""
    if isinstance(keys, pd.Index) and keys.dtype == labels.dtype:
        return labels.get_indexer(keys)
    text = [as_text(key) for key in keys]
    if labels.dtype.kind != "i":
        return labels.get_indexer(text)
    return labels.get_indexer(pd.Index([int(t) if re.fullmatch(r"0|-?[1-9]\d*", t) else t for t in text], dtype=object))
