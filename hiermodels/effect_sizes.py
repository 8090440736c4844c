"""Estimates and standard errors from study tables, ready for ``normal_normal(estimate="estimate", se="se")``.

Each function takes a table (or a path) and the names of its columns, and returns a copy with the columns ``estimate``
and ``se`` set. A column that is named after its role need not be given. The builders' options for reading a file and
for ``missing`` values and ``totals`` apply. Effects are treated against control.

Zero cells: in a study with any, ½ is added to each of its cells, as in R's ``metafor::escalc``, and a warning counts
them. Counts so small that they would bias the pooled effect by over half its standard error are refused, with the
call that fits them exactly. Giving ``add``, the amount to add, accepts them as they are.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hiermodels.data import labels, sparse_counts, sums, totals
from hiermodels.data.dataset import COUNT, NOT_NEGATIVE, NUMBER, POSITIVE, Kind, RowRule, Rules, collect
from hiermodels.data.table import READING, Table, open_table
from hiermodels.errors import DataError, check_probability, did_you_mean, listing, warn

__all__ = [
    "fisher_z",
    "from_confidence_interval",
    "hedges_g",
    "log_odds_ratio",
    "log_rate_ratio",
    "log_risk_ratio",
    "logit_proportion",
    "mean_difference",
    "risk_difference",
]

ARMS = ("treated", "control")
# In half-widths. Exact intervals of small studies are a little lopsided even on the right scale.
FAR_FROM_THE_MIDDLE = 0.2
# In standard errors of the pooled effect. At this bias, a 95% interval misses 8% of the time.
MOST_BIAS = 0.5


def _is_size(x: np.ndarray) -> np.ndarray:
    return COUNT.valid(x) & (x >= 1)


def _is_correlation(x: np.ndarray) -> np.ndarray:
    return np.abs(x) < 1


SIZE = Kind("a whole number from 1 up", _is_size, count=True)
CORRELATION = Kind("a correlation strictly between -1 and 1", _is_correlation)


def _open(data: Any, roles: list[str], options: Mapping[str, Any]) -> Table:
    return open_table(data, [options.get(role, role) for role in roles], **{key: options.get(key) for key in READING})


def _read(
    data: Any, kinds: Mapping[str, Kind], options: Mapping[str, Any], rules: Rules = lambda _: (), log: bool = False
) -> tuple[Table, list[np.ndarray]]:
    """The studies' rows, and their columns in the order of ``kinds``."""
    for name in set(options) - {*kinds, *READING, "missing", "totals"}:
        raise TypeError(f"Unknown option {name!r}.{did_you_mean(name, kinds)} The columns are {listing(list(kinds))}.")
    roles = {role: (options.get(role, role), kind) for role, kind in kinds.items()}
    table = _open(data, list(kinds), options)
    for role, (name, _) in roles.items():
        if role not in options and not table.has(name):
            option = "--" + role.replace("_", "-")
            raise DataError(
                f"Name the column of {role} with {role}= ({option}). The columns are {listing(list(table.frame))}."
            )
    # A total adds up the sizes of the arms, but not their means, sds or correlations.
    summed = {role: column for role, column in roles.items() if not role.endswith(("_mean", "_sd", "correlation"))}
    names = [name for name, _ in roles.values()]
    cells = {role: table.numbers(name, names, kind.count).values for role, (name, kind) in roles.items()}
    with np.errstate(all="ignore"):
        estimates = _from_limits(cells, log, 0.95) if "lower" in roles else None
    table, notes = totals.without_totals(table, [], summed, options.get("totals"), estimates)
    rows = collect(table, [], roles, rules, missing=options.get("missing", "raise"), summary_rows=False)
    for note in (*notes, *rows.notes):
        warn(note)
    gaps = np.any([np.isnan(table.numbers(name, names, kind.count).values) for name, kind in roles.values()], axis=0)
    return table.take(np.flatnonzero(~gaps)), list(rows.values.values())


def _typed(table: Table, name: Any, cells: pd.Series) -> Any:
    """A file's cells are text. A column of numbers becomes numbers, but codes such as 007 stay as they are."""
    if not table.is_numeric(name) or cells.astype(str).str.match(r"0\d").any():
        return cells
    codes, found = labels.factorize(cells, from_file=True)
    if found.dtype.kind == "i" and codes.min() >= 0:
        return found[codes]
    try:
        values, missing = table.numbers(name, list(table.frame))
    # An ambiguous column that the effect does not need is left for whatever reads it next.
    except DataError:
        return cells
    return cells if (np.isnan(values) & ~missing).any() else values


def _result(table: Table, estimate: np.ndarray, variance: np.ndarray, counts: Iterable[Any] = ()) -> pd.DataFrame:
    undefined = ~(np.isfinite(estimate) & np.isfinite(variance) & (variance > 0))
    if undefined.any():
        places = listing([table.place(row) for row in np.flatnonzero(undefined).tolist()])
        raise DataError(
            f"The effect has no standard error in {places}: it has a zero cell with add=0, no spread in either arm, or "
            "fewer than four subjects. Leave such studies out."
        )
    frame = table.frame.iloc[table.rows].copy()
    for name in frame.columns[~frame.columns.duplicated(keep=False)]:
        cells = table.column(name).iloc[table.rows]
        frame[name] = _typed(table, name, cells) if table.from_file else cells.array
    frame = frame.assign(estimate=estimate, se=np.sqrt(variance))
    # A forest plot prints each arm's events and size, whatever their columns are called.
    frame.attrs["counts"] = list(counts)
    return frame.reset_index(drop=True) if table.from_file else frame


def _exact_call(builder: str, columns: Mapping[str, Any], reading: Mapping[str, Any]) -> str:
    given = dict(columns) | {name: reading[name] for name in (*READING, "missing", "totals") if name in reading}
    arguments = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False, default=str)}" for name, value in given.items()
    )
    return f"hm.{builder}(data, {arguments}), or hiermodels {builder.replace('_', '-')}"


def _corrected(cells: np.ndarray, add: float | None, bias: Callable[[], float], cure: str) -> np.ndarray:
    """The cells with ``add`` in each study that has a zero. With no ``add``, counts that are too small are refused."""
    if add is not None and not 0 <= add < np.inf:
        raise ValueError(f"add must be zero or more, not {add!r}.")
    if add is None and abs(found := bias()) > MOST_BIAS:
        raise DataError(
            f"The counts are too small for effect sizes: pooling them would put the answer about {abs(found):.2f} "
            f"standard errors too {'high' if found > 0 else 'low'}. Fit the counts themselves, with {cure}. To "
            "reproduce a published analysis as it was, give add=0.5 (--add 0.5)."
        )
    add = 0.5 if add is None else add
    if add and (count := np.count_nonzero((cells == 0).any(axis=0))):
        warn(f"Added {add:g} to each cell of the studies with a zero cell: {count:,} of {cells.shape[1]:,}.")
    return sparse_counts.corrected(cells, add)


def _two_by_two(
    data: Any, add: float | None, columns: Mapping[str, Any], measure: sparse_counts.Measure
) -> pd.DataFrame:
    def rules(values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        for arm in ARMS:
            yield RowRule(
                f"{arm}_events", values[f"{arm}_events"] > values[f"{arm}_total"], "no more than the arm's total"
            )

    kinds = {f"{arm}_{part}": kind for arm in ARMS for part, kind in (("events", COUNT), ("total", SIZE))}
    table, (a, treated, c, control) = _read(data, kinds, columns, rules)
    cells = np.array([a, treated - a, c, control - c])
    names = {role: columns.get(role, role) for role in kinds}
    call = _exact_call("two_arm", names, columns)
    with np.errstate(all="ignore"):
        kept = _corrected(cells, add, lambda: sparse_counts.two_by_two_bias(cells, measure), f"{call}, for odds ratios")
        return _result(table, *measure(kept), counts=names.values())


def _log_odds_ratio(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b, c, d = cells
    return np.log(a * d / (b * c)), 1 / a + 1 / b + 1 / c + 1 / d


def _log_risk_ratio(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b, c, d = cells
    return np.log(a / (a + b) * (c + d) / c), b / (a * (a + b)) + d / (c * (c + d))


def _risk_difference(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b, c, d = cells
    return a / (a + b) - c / (c + d), a * b / (a + b) ** 3 + c * d / (c + d) ** 3


def _log_ratio(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, second = cells
    return np.log(first / second), 1 / first + 1 / second


def log_odds_ratio(data: Any, *, add: float | None = None, **columns: Any) -> pd.DataFrame:
    """The log odds ratio, from each arm's events and total. Show results with ``scale="exp"``.

    Parameters
    ----------
    data
        A table of studies, or the path of one.
    add
        What to add to each cell of a study with a zero cell. By default it is ½, and counts so small that they
        would bias the pooled effect are refused. Giving it accepts them.
    **columns
        The columns ``treated_events``, ``treated_total``, ``control_events`` and ``control_total``, where they have
        other names, and the options for reading.

    Returns
    -------
    DataFrame
        A copy of the table, with the columns ``estimate`` and ``se``.

    Examples
    --------
    >>> trial = {"treated_events": [30], "treated_total": [200], "control_events": [50], "control_total": [200]}
    >>> hm.effect_sizes.log_odds_ratio(trial).loc[0, ["estimate", "se"]].round(3).tolist()
    [-0.636, 0.257]
    """
    return _two_by_two(data, add, columns, _log_odds_ratio)


def log_risk_ratio(data: Any, *, add: float | None = None, **columns: Any) -> pd.DataFrame:
    """The log risk ratio, from each arm's events and total. Show results with ``scale="exp"``.

    Parameters
    ----------
    data
        A table of studies, or the path of one.
    add
        What to add to each cell of a study with a zero cell. By default it is ½, and counts so small that they
        would bias the pooled effect are refused. Giving it accepts them.
    **columns
        The columns ``treated_events``, ``treated_total``, ``control_events`` and ``control_total``, where they have
        other names, and the options for reading.

    Returns
    -------
    DataFrame
        A copy of the table, with the columns ``estimate`` and ``se``.

    Examples
    --------
    >>> trial = {"treated_events": [30], "treated_total": [200], "control_events": [50], "control_total": [200]}
    >>> hm.effect_sizes.log_risk_ratio(trial).loc[0, ["estimate", "se"]].round(3).tolist()
    [-0.511, 0.208]
    """
    return _two_by_two(data, add, columns, _log_risk_ratio)


def risk_difference(data: Any, *, add: float | None = None, **columns: Any) -> pd.DataFrame:
    """The difference in risks, from each arm's events and total.

    Parameters
    ----------
    data
        A table of studies, or the path of one.
    add
        What to add to each cell of a study with a zero cell. By default it is ½, and counts so small that they
        would bias the pooled effect are refused. Giving it accepts them.
    **columns
        The columns ``treated_events``, ``treated_total``, ``control_events`` and ``control_total``, where they have
        other names, and the options for reading.

    Returns
    -------
    DataFrame
        A copy of the table, with the columns ``estimate`` and ``se``.

    Examples
    --------
    >>> trial = {"treated_events": [30], "treated_total": [200], "control_events": [50], "control_total": [200]}
    >>> hm.effect_sizes.risk_difference(trial).loc[0, ["estimate", "se"]].round(3).tolist()
    [-0.1, 0.04]
    """
    return _two_by_two(data, add, columns, _risk_difference)


def log_rate_ratio(data: Any, *, add: float | None = None, **columns: Any) -> pd.DataFrame:
    """The log rate ratio, from each arm's events and exposure. Show results with ``scale="exp"``.

    Parameters
    ----------
    data
        A table of studies, or the path of one.
    add
        What to add to each cell of a study with a zero cell. By default it is ½, and counts so small that they
        would bias the pooled effect are refused. Giving it accepts them.
    **columns
        The columns ``treated_events``, ``treated_exposure``, ``control_events`` and ``control_exposure``, where they
        have other names, and the options for reading.

    Returns
    -------
    DataFrame
        A copy of the table, with the columns ``estimate`` and ``se``.

    Examples
    --------
    >>> trial = {"treated_events": [30], "treated_exposure": [900], "control_events": [50], "control_exposure": [850]}
    >>> hm.effect_sizes.log_rate_ratio(trial).loc[0, ["estimate", "se"]].round(3).tolist()
    [-0.568, 0.231]
    """
    kinds = {f"{arm}_{part}": kind for arm in ARMS for part, kind in (("events", COUNT), ("exposure", POSITIVE))}
    table, (a, treated, c, control) = _read(data, kinds, columns)
    events, exposures = np.array([a, c]), np.array([treated, control])
    names = {role: columns.get(role, role) for role in kinds}
    call = _exact_call("two_arm", names, columns)
    with np.errstate(all="ignore"):
        kept = _corrected(events, add, lambda: sparse_counts.rate_ratio_bias(events, exposures, _log_ratio), call)
        estimate, variance = _log_ratio(kept)
        return _result(table, estimate - np.log(treated / control), variance, counts=names.values())


def logit_proportion(data: Any, *, add: float | None = None, **columns: Any) -> pd.DataFrame:
    """The logit of one arm's proportion. Show results with ``scale="expit"``.

    Parameters
    ----------
    data
        A table of studies, or the path of one.
    add
        What to add to each cell of a study with a zero cell. By default it is ½, and counts so small that they
        would bias the pooled effect are refused. Giving it accepts them.
    **columns
        The columns ``events`` and ``total``, where they have other names, and the options for reading.

    Returns
    -------
    DataFrame
        A copy of the table, with the columns ``estimate`` and ``se``.

    Examples
    --------
    >>> hm.effect_sizes.logit_proportion({"cured": [40], "total": [100]}, events="cured").round(3)
       cured  total  estimate     se
    0     40    100    -0.405  0.204
    """

    def rules(values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        yield RowRule("events", values["events"] > values["total"], "no more than the total")

    table, (events, total) = _read(data, {"events": COUNT, "total": SIZE}, columns, rules)
    cells = np.array([events, total - events])
    named = {"successes": columns.get("events", "events"), "trials": columns.get("total", "total")}
    call = _exact_call("beta_binomial", named, columns)
    with np.errstate(all="ignore"):
        kept = _corrected(cells, add, lambda: sparse_counts.proportion_bias(cells, _log_ratio), call)
        return _result(table, *_log_ratio(kept))


def fisher_z(data: Any, **columns: Any) -> pd.DataFrame:
    """Fisher's z, from a correlation. Show results with ``scale="tanh"``.

    Parameters
    ----------
    data
        A table of studies, or the path of one.
    **columns
        The columns ``correlation`` and ``total``, the number of subjects, where they have other names, and the options
        for reading.

    Returns
    -------
    DataFrame
        A copy of the table, with the columns ``estimate`` and ``se``.

    Examples
    --------
    >>> hm.effect_sizes.fisher_z({"correlation": [0.5], "total": [103]}).round(3)
       correlation  total  estimate   se
    0          0.5    103     0.549  0.1
    """

    def rules(values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        yield RowRule("total", values["total"] < 4, "at least 4 subjects")

    table, (correlation, total) = _read(data, {"correlation": CORRELATION, "total": SIZE}, columns, rules)
    return _result(table, np.arctanh(correlation), 1 / (total - 3))


def _means(data: Any, columns: Mapping[str, Any]) -> tuple[Table, list[np.ndarray]]:
    parts = (("mean", NUMBER), ("sd", NOT_NEGATIVE), ("total", SIZE))
    return _read(data, {f"{arm}_{part}": kind for arm in ARMS for part, kind in parts}, columns)


def mean_difference(data: Any, **columns: Any) -> pd.DataFrame:
    """The difference in means. The arms' sds may differ.

    Parameters
    ----------
    data
        A table of studies, or the path of one.
    **columns
        The columns ``treated_mean``, ``treated_sd``, ``treated_total`` and the same for ``control``, where they have
        other names, and the options for reading.

    Returns
    -------
    DataFrame
        A copy of the table, with the columns ``estimate`` and ``se``.

    Examples
    --------
    >>> trial = {"treated_mean": [12], "treated_sd": [4], "treated_total": [40]}
    >>> trial |= {"control_mean": [10], "control_sd": [4], "control_total": [40]}
    >>> hm.effect_sizes.mean_difference(trial).loc[0, ["estimate", "se"]].round(3).tolist()
    [2.0, 0.894]
    """
    table, (mean_1, sd_1, n_1, mean_2, sd_2, n_2) = _means(data, columns)
    return _result(table, mean_1 - mean_2, sd_1**2 / n_1 + sd_2**2 / n_2)


def hedges_g(data: Any, **columns: Any) -> pd.DataFrame:
    """The standardised mean difference, with the exact small-sample correction.

    Parameters
    ----------
    data
        A table of studies, or the path of one.
    **columns
        As for ``mean_difference``.

    Returns
    -------
    DataFrame
        A copy of the table, with the columns ``estimate`` and ``se``.

    Examples
    --------
    >>> trial = {"treated_mean": [12], "treated_sd": [4], "treated_total": [40]}
    >>> trial |= {"control_mean": [10], "control_sd": [4], "control_total": [40]}
    >>> hm.effect_sizes.hedges_g(trial).loc[0, ["estimate", "se"]].round(3).tolist()
    [0.495, 0.227]
    """
    table, (mean_1, sd_1, n_1, mean_2, sd_2, n_2) = _means(data, columns)
    freedom = np.where(n_1 + n_2 > 3, n_1 + n_2 - 2, np.nan)
    pooled = np.sqrt(((n_1 - 1) * sd_1**2 + (n_2 - 1) * sd_2**2) / freedom)
    with np.errstate(all="ignore"):
        g = special.poch((freedom - 1) / 2, 0.5) / np.sqrt(freedom / 2) * (mean_1 - mean_2) / pooled
    return _result(table, g, 1 / n_1 + 1 / n_2 + g**2 / (2 * (n_1 + n_2)))


def _from_limits(values: Mapping[str, np.ndarray], log: bool, level: float) -> tuple[np.ndarray, np.ndarray]:
    scaled = {role: np.log(x) for role, x in values.items()} if log else values
    lower, upper = scaled["lower"], scaled["upper"]
    return scaled.get("estimate", (lower + upper) / 2), (upper - lower) / (2 * special.ndtri((1 + level) / 2))


def _off_centre(lower: np.ndarray, upper: np.ndarray, estimate: np.ndarray, log: bool) -> np.ndarray:
    """How far each estimate is from its interval's middle, beyond what rounding explains, in half-widths."""
    step = min(1, sums.step_of(np.concatenate([lower, upper, estimate])))
    step = 10 ** np.floor(np.log10(step))
    rounding = step / 2 * (1 / estimate + 0.5 / lower + 0.5 / upper) if log else step
    if log:
        lower, upper, estimate = np.log([lower, upper, estimate])
    return np.maximum(0, np.abs(estimate - (lower + upper) / 2) - rounding) / ((upper - lower) / 2)


def _check_not_ratios(table: Table, values: Mapping[str, np.ndarray]) -> None:
    """Ratios lie in the middle of their intervals on the log scale. Unnamed estimates are looked for in the table."""
    lower, upper = values["lower"], values["upper"]
    if lower.min() <= 0:
        return
    candidates = [values["estimate"]] if "estimate" in values else []
    for name in () if candidates else table.frame.columns[~table.frame.columns.duplicated(keep=False)]:
        # A column that cannot be read says nothing either way.
        with suppress(DataError):
            candidates += [table.numbers(name, list(table.frame)).values] if table.is_numeric(name) else []
    for estimate in candidates:
        if np.all((lower < estimate) & (estimate < upper)):
            as_differences, as_ratios = (_off_centre(lower, upper, estimate, log).mean() for log in (False, True))
            if as_differences > max(0.01, 3 * as_ratios):
                raise DataError(
                    "The intervals are lopsided, as those of ratios are: the estimates lie in their middles only on "
                    "the log scale. Give log=True (--log), or log=False (--no-log) if they are not ratios."
                )


def from_confidence_interval(
    data: Any, *, level: float = 0.95, log: bool | None = None, **columns: Any
) -> pd.DataFrame:
    """An estimate and its standard error, from the limits of a normal interval.

    Parameters
    ----------
    data
        A table of studies, or the path of one.
    level
        The intervals' confidence level.
    log
        True is for ratios: their logarithms are taken first, and the result is on the log scale. Intervals that are
        lopsided like those of ratios are refused unless this is given.
    **columns
        The columns ``lower``, ``upper`` and ``estimate``, where they have other names, and the options for reading.
        With no estimate, it is the limits' midpoint.

    Returns
    -------
    DataFrame
        A copy of the table, with the columns ``estimate`` and ``se``.

    Examples
    --------
    >>> reported = {"hr": [0.78], "lower": [0.64], "upper": [0.95]}
    >>> hm.effect_sizes.from_confidence_interval(reported, estimate="hr", log=True).round(3)
         hr  lower  upper  estimate     se
    0  0.78   0.64   0.95    -0.248  0.101
    """
    check_probability("level", level)

    def rules(values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        yield RowRule("upper", values["upper"] <= values["lower"], "more than the lower limit")
        if "estimate" in values:
            outside = (values["estimate"] < values["lower"]) | (values["estimate"] > values["upper"])
            yield RowRule("estimate", outside, "a value inside the interval")

    table = _open(data, ["lower", "upper"], columns)
    roles = ["lower", "upper", "estimate"] if "estimate" in columns or table.has("estimate") else ["lower", "upper"]
    table, read = _read(table, dict.fromkeys(roles, POSITIVE if log else NUMBER), columns, rules, bool(log))
    values = dict(zip(roles, read, strict=True))
    if log is None:
        _check_not_ratios(table, values)
    if "estimate" in values:
        far = _off_centre(values["lower"], values["upper"], values["estimate"], bool(log)) > FAR_FROM_THE_MIDDLE
        if far.any():
            warn(
                f"In {listing([table.place(row) for row in np.flatnonzero(far).tolist()])}, the estimate is far from "
                "the middle of its interval. Look for a slip: the standard error assumes a symmetric interval."
            )
    estimate, se = _from_limits(values, bool(log), level)
    return _result(table, estimate, se**2)
