"""Group labels: integers stay integers, and everything else becomes text."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.errors import DataError, listing
from hiermodels.text import JOINER
from hiermodels.text import as_text as as_text

IGNORED = " \t\n.,;:'’*_\u200b"
PLAIN_INTEGER = r"0|-?[1-9][0-9]{0,17}"
WHOLE = rf"({PLAIN_INTEGER})(\.0)?"


def factorize(column: pd.Series, from_file: bool) -> tuple[np.ndarray, pd.Index]:
    """Codes (-1 where missing) and labels, in order of first appearance."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise DataError(f"Column {column.name!r} holds lists or the like. Expected one label in each cell.") from None
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    if distinct.dtype.kind in "iu" and int(distinct.to_numpy().max(initial=0)) < 2**63:
        return codes, pd.Index(distinct.to_numpy("int64"))
    was_text = isinstance(distinct.dtype, pd.StringDtype)
    text = pd.Index(distinct if was_text else [as_text(value) for value in distinct], dtype=str)
    if not was_text:
        _check_apart(column.name, distinct, text, from_file)
    labels = _as_seen(text) if from_file else text
    # "7" in a file is a number that was never typed; in a frame it is text that the user chose.
    may_be_integers = from_file or not (was_text or any(isinstance(value, str) for value in distinct))
    blank = labels.str.strip() == ""
    integers = may_be_integers and (labels.str.fullmatch(WHOLE) | blank).all()
    labels = labels.str.removesuffix(".0") if integers else labels
    if blank.any() or not (was_text and labels.equals(text)):
        merged, labels = pd.factorize(labels.where(~blank))
        codes = np.append(merged, -1)[codes]
    return codes, pd.Index(labels.astype("int64[pyarrow]").to_numpy("int64")) if integers else labels


def _check_apart(name: Any, distinct: pd.Index, text: pd.Index, from_file: bool) -> None:
    """Refuse labels that would be merged, or may already have been."""
    if distinct.dtype.kind in "fO":
        for value in distinct:
            if isinstance(value, float) and 2**53 <= abs(value) < np.inf:
                raise DataError(
                    f"Column {name!r} holds the label {value:.0f} as a float, which cannot tell such long identifiers "
                    "apart. Read the column as text or as integers."
                )
    # In a workbook, 7 and "7" look the same, and Table.doubts says that they were taken so.
    if text.has_duplicates and not from_file:
        alike = distinct[text == text[text.duplicated()][0]].tolist()
        raise DataError(f"Column {name!r} holds the labels {listing(alike)}, which read the same. Give them one type.")


def loose(labels: pd.Index) -> pd.Index:
    """What is left of text labels once case, spaces, punctuation and the width of letters are ignored."""
    # Between digits a mark has a meaning: 1.1 is not 11. So has a minus sign at either end.
    plain = _folded(labels).str.replace(r"(\d)[.,-](\d)", r"\1/\2", regex=True)
    return plain.str.replace(r"(.)-(.)", r"\1\2", regex=True).str.replace(f"[{IGNORED}]", "", regex=True)


def _folded(labels: pd.Index) -> pd.Index:
    return (labels if labels.str.isascii().all() else labels.str.normalize("NFKC")).str.lower()


def _as_seen(text: pd.Index) -> pd.Index:
    """One spelling for text that looks the same: composed accents, and plain spaces."""
    if text.str.isascii().all():
        return text
    return text.str.normalize("NFC").str.replace("[\u00a0\u202f]", " ", regex=True)


def alike(labels: pd.Index) -> np.ndarray:
    """The positions of the largest set of labels that differ only in case, spaces or punctuation, if there is one."""
    if labels.dtype.kind == "i":
        return np.zeros(0, int)
    # The exact comparison is slow, so it is kept for the few labels that a rough one cannot tell apart.
    rough = _folded(labels).str.replace(f"[{IGNORED}-]", "", regex=True)
    suspects = np.flatnonzero(rough.duplicated(keep=False))
    codes, distinct = pd.factorize(loose(labels[suspects]))
    return suspects[codes == np.bincount(codes).argmax()] if len(distinct) < len(suspects) else suspects[:0]


def doubts(labels: pd.Index) -> list[str]:
    """A note on labels that may not be the groups that the user meant."""
    found = labels[alike(labels)].tolist()
    return [f"The labels {listing(found)} differ only in case, spaces or punctuation, and are kept apart."] * bool(
        found
    )


def combine(parts: Sequence[tuple[np.ndarray, pd.Index]]) -> tuple[np.ndarray, pd.Index]:
    """One label, such as "North / 3", for each combination of several label columns."""
    codes, joined = parts[0][0], parts[0][1].astype(str)
    for own, labels in parts[1:]:
        complete, size = (codes >= 0) & (own >= 0), max(1, len(labels))
        pairs, codes = codes[complete] * size + own[complete], np.full(len(own), -1)
        codes[complete], found = pd.factorize(pairs)
        joined = joined[found // size] + JOINER + labels.astype(str)[found % size]
    if joined.has_duplicates:
        raise DataError(
            f"Different combinations of the label columns both read {joined[joined.duplicated()][0]!r}. "
            f"Remove {JOINER!r} from the labels, or make one label column."
        )
    return codes, joined


def locate(labels: pd.Index, keys: Sequence[Any] | pd.Index) -> np.ndarray:
    """The position of each key among the labels, or -1. Keys are never positions."""
    if isinstance(keys, pd.Index) and keys.dtype == labels.dtype:
        found = labels.get_indexer(keys)
    elif labels.dtype.kind == "i":
        whole = [
            int(t.removesuffix(".0")) if re.fullmatch(r"(0|-?[1-9]\d*)(\.0)?", t) else t for t in map(as_text, keys)
        ]
        found = labels.get_indexer(pd.Index(whole, dtype=object))
    else:
        found = labels.get_indexer([as_text(key) for key in keys])
    lost = np.flatnonzero(found < 0)
    if len(lost) and labels.dtype.kind != "i":
        # A file's labels were tidied as they were read, so the same text may be spelled two ways.
        tidy = _as_seen(labels).str.replace(rf"^({PLAIN_INTEGER})\.0$", r"\1", regex=True)
        single = np.flatnonzero(~tidy.duplicated(keep=False))
        asked = _as_seen(pd.Index([as_text(key) for key, at in zip(keys, found, strict=True) if at < 0], dtype=str))
        found[lost] = np.append(single, -1)[tidy[single].get_indexer(asked)]
    return found
