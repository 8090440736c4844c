"""The files of Stata, SPSS, SAS and R. Labelled values come as categories."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from hiermodels import limits
from hiermodels.errors import DataError, listing
from hiermodels.io import header


def _spss(content: io.BytesIO) -> Any:
    import pyreadstat

    return pyreadstat.read_sav(content, apply_value_formats=True, formats_as_ordered_category=True)[0]


def _r(content: io.BytesIO, extension: str) -> Any:
    import rdata

    classes = dict(rdata.conversion.DEFAULT_CLASS_MAP)
    classes["Date"] = lambda days, _: pd.to_datetime(days, unit="D")
    classes["POSIXct"] = lambda seconds, _: pd.to_datetime(seconds, unit="s")
    # A tibble is a data frame.
    classes |= dict.fromkeys(["tbl_df", "data.table"], classes["data.frame"])
    return rdata.conversion.convert(rdata.parser.parse_data(content.read(), extension=extension), classes)


READERS: dict[str, Callable[[io.BytesIO], Any]] = {
    ".dta": pd.read_stata,
    ".sav": _spss,
    ".zsav": _spss,
    ".sas7bdat": lambda content: pd.read_sas(content, format="sas7bdat", encoding="infer"),
    ".xpt": lambda content: pd.read_sas(content, format="xport", encoding="utf-8"),
    ".rds": lambda content: _r(content, ".rds"),
    ".rda": lambda content: _r(content, ".rda"),
    ".rdata": lambda content: _r(content, ".rda"),
}


def read(content: io.BytesIO, name: str, suffix: str, wanted: Sequence[Any]) -> pd.DataFrame:
    try:
        found = READERS[suffix](content)
    except ImportError:
        raise DataError(f"To read {name}, install hiermodels with its 'formats' extra, or save it as CSV.") from None
    # The readers report damage through errors that share no base class.
    except Exception as error:
        raise DataError(f"{name} is not a readable {suffix} file ({error}). Save it again, or as CSV.") from None
    # R can save several objects in one file.
    objects = found if isinstance(found, dict) else {name: found}
    frames = {str(key): frame for key, frame in objects.items() if isinstance(frame, pd.DataFrame)}
    keys = set(map(header.key, wanted))
    matching = [key for key, frame in frames.items() if keys <= set(map(header.key, frame))] or list(frames)
    if len(matching) != 1:
        held = f"the tables {listing(matching)}" if matching else "no table"
        raise DataError(f"{name} holds {held}. Save the one that you want in a file of its own.")
    frame = frames[matching[0]]
    limits.check_cells(frame.size, name, limits.CELLS)
    return frame.rename(columns=str).apply(_unless_partly_labelled)


def _unless_partly_labelled(column: pd.Series) -> pd.Series:
    """An age with a label for 999 alone is still a number, and the label stands in for one."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not all(isinstance(x, str) for x in column.cat.categories):
        return column.astype(object)
    return column
