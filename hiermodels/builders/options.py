"""What the builders share: their options, and the way from a table to checked rows."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from hiermodels.data import calls, categories, dataset
from hiermodels.data.dataset import Dataset, Kind
from hiermodels.data.labels import as_text
from hiermodels.data.table import READING, Table, open_table
from hiermodels.errors import DataError, did_you_mean
from hiermodels.io import header
from hiermodels.model import Model, Priors, freeze_priors


class Options(TypedDict, total=False):
    """What every builder takes besides its columns.

    Attributes
    ----------
    priors : str or mapping
        "textbook", or a mapping such as ``{"tau": hm.priors.HalfNormal(0.5)}`` that replaces some defaults.
    pooling : str
        "partial" (the hierarchy, and the default), "complete" (one common effect) or "none" (each group alone).
    covariates : list of str
        Columns that describe whole groups and shift the population's centre. With no table, a mapping from names to
        arrays. For ``multilevel``, write them in the formula.
    categorical : list of str
        The covariates whose numbers are codes for categories.
    reference : mapping
        The level of each category with which the others are compared, such as ``{"arm": "placebo"}``. For an outcome
        with two levels, the one that is not the event.
    missing : str
        "raise" (the default), or "drop" to leave out rows with missing values and say how many.
    totals : str
        "drop" to leave out rows that seem to be totals but are not proved so, or "keep" to fit every row.
    na_values : list or mapping
        The values that stand for a missing one, such as ``[999]``, or ``{"age": [999]}`` for one column. Texts take
        the place of a file's usual ones, so ``[]`` makes ``NA`` a name.
    sep, sheet, encoding, decimal, date_order : str
        How to read a file, where that is not clear from the file itself.
    """

    priors: Priors
    pooling: str
    covariates: Sequence[str] | Mapping[str, Any] | str | None
    categorical: Sequence[str] | str | None
    reference: Mapping[str, Any] | None
    missing: str
    totals: str | None
    na_values: Any
    sep: str | None
    sheet: str | int | None
    encoding: str | None
    decimal: str | None
    date_order: str | None


def documented[Builder: Callable[..., Model]](builder: Builder) -> Builder:
    """Add the shared options to what ``help`` shows for a builder."""
    shared = (inspect.getdoc(Options) or "").partition("Attributes\n----------\n")[2]
    builder.__doc__ = f"{inspect.getdoc(builder)}\n\nOther Parameters\n----------------\n{shared}"
    return builder


def as_list(names: Any) -> list[Any]:
    return [] if names is None else list(names) if pd.api.types.is_list_like(names) else [names]


def covariate_names(options: Options) -> list[Any]:
    return list(dict.fromkeys(as_list(options.get("covariates")) + as_list(options.get("categorical"))))


def open_columns(
    data: Any, group: Any, columns: Mapping[str, Any], options: Options
) -> tuple[Table, list[Any], dict[str, Any]]:
    """The table, its label columns, and the column for each role that was given."""
    for name in set(options) - set(Options.__annotations__):
        raise TypeError(f"Unknown option {name!r}.{did_you_mean(name, [*Options.__annotations__, *columns, 'group'])}")
    named = {role: column for role, column in columns.items() if column is not None}
    if data is None:
        if any(isinstance(column, str) for column in (*named.values(), group)):
            raise DataError("Column names need a table: give data, or give arrays in place of the names.")
        covariates = options.get("covariates")
        data = dict(covariates) if isinstance(covariates, Mapping) else {}
        if clash := data.keys() & {*named, "group"}:
            raise DataError(f"A covariate given as an array cannot be called {clash.pop()!r}. Rename it.")
        data |= named | ({} if group is None else {"group": group})
        named, group = {role: role for role in named}, None if group is None else "group"
    elif isinstance(options.get("covariates"), Mapping) or any(np.ndim(column) for column in named.values()):
        raise DataError("With a table, give the names of its columns. To give arrays, leave the table out.")
    elif isinstance(group, pd.Series | np.ndarray):
        raise DataError("With a table, group is the name of a column or a list of names. Add the labels to the table.")
    wanted = [*as_list(group), *named.values(), *covariate_names(options)]
    if len(set(map(header.key, named.values()))) < len(named):
        raise DataError(f"Each role needs its own column, but found {named}.")
    reading: dict[str, Any] = {name: options.get(name) for name in READING}
    return open_table(data, wanted, **reading), as_list(group), named


def with_events(
    table: Table, outcome: Any, reference: Any, is_factor: bool = False
) -> tuple[Table, dict[str, str], Mapping[str, Any] | None]:
    """The table with an outcome of two levels as 0 and 1, the model's option that says so, and the other references."""
    level = None
    if isinstance(reference, Mapping):
        level = next((own for name, own in reference.items() if header.key(name) == header.key(outcome)), None)
        reference = {name: own for name, own in reference.items() if header.key(name) != header.key(outcome)}
    table, event = categories.with_events(table, outcome, is_factor, level)
    return table, {} if event is None else {"event": event}, reference


def _for_row_covariates(names: Mapping[str, Any], covariates: Sequence[Any], group: Sequence[Any]) -> str:
    """The call that fits these columns when a covariate describes rows, not groups."""
    options: dict[str, Any] = {}
    if "successes" in names and "failures" not in names:
        outcome, options["family"] = names["successes"], "binomial"
        options["trials"] = names.get("trials")
    elif "events" in names:
        outcome, options["family"] = names["events"], "poisson"
        options["exposure"] = names.get("exposure", names.get("expected"))
    elif "value" in names:
        outcome = names["value"]
    else:
        return ""
    options = {option: value for option, value in options.items() if value is not None}
    terms = [names["time"], *covariates] if "time" in names else covariates
    advice = f" For one that describes rows, use {calls.multilevel(outcome, terms, group, **options)}"
    if options:
        advice += " If each patient's risk is already predicted, give it to gamma_poisson(expected=)."
    return advice


def collect_rows(
    table: Table, group: list[Any], named: Mapping[str, Any], kinds: Mapping[str, Kind], options: Options, **rules: Any
) -> Dataset:
    return dataset.collect(
        table,
        group,
        {role: (column, kinds[role]) for role, column in named.items()},
        covariates=covariate_names(options),
        categorical=as_list(options.get("categorical")),
        missing=options.get("missing", "raise"),
        totals=options.get("totals"),
        if_varying=_for_row_covariates(named, covariate_names(options), group),
        **rules,
    )


def one_level_model(family: str, rows: Dataset, options: Options, **own: Any) -> Model:
    if reference := options.get("reference"):
        if not isinstance(reference, Mapping):
            raise TypeError(f"reference maps a covariate to a level, as in {{'arm': 'placebo'}}, not {reference!r}.")
        rows = replace(rows, reference={str(name): as_text(level) for name, level in reference.items()})
    priors, pooling = freeze_priors(options.get("priors")), options.get("pooling", "partial")
    return Model(family, rows, tuple(own.items()), priors, pooling)
