"""The four textbook hierarchies."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from scipy import special

from hiermodels.builders.options import (
    Options,
    as_list,
    collect_rows,
    covariate_names,
    documented,
    one_level_model,
    open_columns,
    with_events,
)
from hiermodels.data import calls, dates
from hiermodels.data import wide as wide_data
from hiermodels.data.dataset import BINARY, COUNT, NOT_NEGATIVE, NUMBER, POSITIVE, TIME, Dataset
from hiermodels.errors import DataError
from hiermodels.hierarchies import beta_binomial as beta_binomial_model
from hiermodels.hierarchies import gamma_poisson as gamma_poisson_model
from hiermodels.model import Model
from hiermodels.populations import chosen_shape

HIGHEST_POISSON_RISK = 0.15
REPEATS_DUE = 5


@documented
def beta_binomial(
    data: Any = None,
    *,
    successes: Any,
    trials: Any = None,
    failures: Any = None,
    group: Any = None,
    period: Any = None,
    **options: Unpack[Options],
) -> Model:
    """Rates from successes in trials: y ~ Binomial(n, θ), θ ~ Beta(α, β).

    Parameters
    ----------
    data
        A pandas, Polars or Arrow frame, a mapping of arrays, or the path of a CSV, TSV, Excel or Parquet file.
        Leave it out to give arrays in place of column names.
    successes
        The column of successes.
    trials, failures
        The column of trials, or else of failures. With neither, each row is one trial, scored 0 or 1.
    group
        The column of labels, or a list of columns. Rows of one group are summed; with none, each row is a group.
    period
        A column with each row's time, to check for a trend.
    **options
        The options that all builders share, such as ``priors``, ``pooling``, ``covariates`` and ``missing``.

    Returns
    -------
    Model
        Call its ``fit()`` or ``exact()``.

    Examples
    --------
    >>> model = hm.beta_binomial(hm.datasets.rat_tumors(), successes="tumors", trials="rats", group="experiment")
    >>> print(model.exact().population().loc["mu", "median"].round(2))
    0.14
    """
    if trials is not None and failures is not None:
        raise DataError("Give trials (--trials) or failures (--failures), not both.")
    columns = {"successes": successes, "trials": trials, "failures": failures, "period": period}
    table, labels, named = open_columns(data, group, columns, options)
    outcome = BINARY if trials is None and failures is None else COUNT
    kinds = {"successes": outcome, "trials": COUNT, "failures": COUNT, "period": TIME}
    event: dict[str, str] = {}
    if outcome is BINARY:
        table, event, options["reference"] = with_events(table, named["successes"], options.get("reference"))
    rows = collect_rows(table, labels, named, kinds, options, rules=beta_binomial_model.rules)
    return one_level_model("beta_binomial", rows if failures is None else _with_trials(rows), options, **event)


def _with_trials(rows: Dataset) -> Dataset:
    """The rows with their trials in place of their failures."""
    taken = [*rows.names.values(), *rows.group, *rows.covariates]
    name = f"{rows.names['successes']} + {rows.names['failures']}" if "trials" in taken else "trials"
    values = rows.values | {"trials": rows.values["successes"] + rows.values["failures"]}
    names = rows.names | {"trials": name}
    roles = [role for role in ("successes", "trials", "period") if role in values]
    return replace(rows, values={role: values[role] for role in roles}, names={role: names[role] for role in roles})


@documented
def gamma_poisson(
    data: Any = None,
    *,
    events: Any,
    exposure: Any = None,
    expected: Any = None,
    group: Any = None,
    period: Any = None,
    **options: Unpack[Options],
) -> Model:
    """Rates from events in some exposure: y ~ Poisson(θ t), θ ~ Gamma(α, β).

    Parameters
    ----------
    data
        A pandas, Polars or Arrow frame, a mapping of arrays, or the path of a CSV, TSV, Excel or Parquet file.
        Leave it out to give arrays in place of column names.
    events
        The column of counts.
    exposure
        The column of exposures, such as time at risk. With neither this nor ``expected``, each row has exposure 1.
    expected
        In its place, the column of expected events. θ is then the ratio of observed to expected. For 0/1 rows with high
        risks, use ``multilevel(family="binomial")``.
    group
        The column of labels, or a list of columns. Rows of one group are summed; with none, each row is a group.
    period
        A column with each row's time, to check for a trend.
    **options
        The options that all builders share, such as ``priors``, ``pooling``, ``covariates`` and ``missing``.

    Returns
    -------
    Model
        Call its ``fit()`` or ``exact()``.

    Examples
    --------
    >>> model = hm.gamma_poisson(hm.datasets.pumps(), events="failures", exposure="time", group="pump")
    >>> model.exact().groups()["median"].head(2).round(2).to_dict()
    {1: 0.06, 2: 0.09}
    """
    if exposure is not None and expected is not None:
        raise DataError("Give exposure or expected, not both.")
    columns = {"events": events, "exposure": exposure, "expected": expected, "period": period}
    table, labels, named = open_columns(data, group, columns, options)
    kinds = {"events": COUNT, "exposure": NOT_NEGATIVE, "expected": NOT_NEGATIVE, "period": TIME}
    rows = collect_rows(table, labels, named, kinds, options, rules=gamma_poisson_model.rules)
    if expected is not None:
        _refuse_common_outcomes(rows)
    return one_level_model("gamma_poisson", rows, options)


def _refuse_common_outcomes(rows: Dataset) -> None:
    """A 0/1 outcome with risk p has the variance p(1 − p), and a Poisson model takes it to be p."""
    events, risks = rows.values["events"], rows.values["expected"]
    if events.max() != 1 or risks.max() > 1:
        return
    risk = risks @ risks / risks.sum()
    # True counts may all be 0 or 1 by chance, but hardly when several of 2 or more were due.
    repeats_due = special.pdtrc(1, risks * events.sum() / risks.sum()).sum()
    if risk > HIGHEST_POISSON_RISK and repeats_due > REPEATS_DUE:
        outcome, name = rows.names["events"], rows.names["expected"]
        call = calls.multilevel(outcome, rows.covariates, rows.group, family="binomial", expected=name)
        raise DataError(
            f"Column {outcome!r} holds 0 or 1, and the risks in {name!r} average {risk:.0%} among expected events. A "
            f"Poisson model holds up to about {HIGHEST_POISSON_RISK:.0%}; past that it overstates chance variation, "
            f"and hides real differences between groups. Use {call}"
        )


@documented
def normal_normal(
    data: Any = None,
    *,
    estimate: Any = None,
    se: Any = None,
    variance: Any = None,
    value: Any = None,
    sigma: float | None = None,
    group: Any = None,
    population: str = "normal",
    nu: float | None = None,
    null: float | None = None,
    **options: Unpack[Options],
) -> Model:
    """Means from estimates or raw measurements: y ~ Normal(θ, se²), θ ~ Normal(mu, tau²).

    Give an ``estimate`` for each group with its ``se`` or ``variance``; or give raw rows with ``value`` and ``group``.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow frame, a mapping of arrays, or the path of a CSV, TSV, Excel or Parquet file.
        Leave it out to give arrays in place of column names.
    estimate
        The column of estimates, one for each group.
    se, variance
        The column of their standard errors, or else of their variances.
    value
        The column of raw measurements.
    sigma
        The sd of one measurement, if it is known.
    group
        The column of labels, or a list of columns.
    population
        For estimates: "normal"; "student_t", if a few groups lie far from the rest; or "spike_slab", if most effects
        are exactly ``null``.
    nu
        The degrees of freedom of "student_t", 4 by default.
    null
        The value of no effect under "spike_slab", 0 by default.
    **options
        The options that all builders share, such as ``priors``, ``pooling``, ``covariates`` and ``missing``.

    Returns
    -------
    Model
        Call its ``fit()`` or ``exact()``.

    Examples
    --------
    >>> model = hm.normal_normal(hm.datasets.eight_schools(), estimate="effect", se="se", group="school")
    >>> model.exact().population()["median"].round(1).to_dict()
    {'mu': 7.9, 'tau': 5.2}
    """
    shape = chosen_shape({"population": population, "nu": nu, "null": null}).options
    columns = {"estimate": estimate, "se": se, "variance": variance, "value": value}
    given = {role for role, column in (columns | {"sigma": sigma}).items() if column is not None}
    if given not in ({"estimate", "se"}, {"estimate", "variance"}, {"value"}, {"value", "sigma"}):
        raise DataError(f"Give estimate with se or variance, or value with or without sigma, not {sorted(given)}.")
    if value is not None and group is None:
        raise DataError("Raw rows need group, the column that says which group each row belongs to.")
    if sigma is not None and not (isinstance(sigma, numbers.Real) and POSITIVE.valid(np.array(float(sigma)))):
        raise DataError(f"sigma must be {POSITIVE.expected}, the sd of one row, not {sigma!r}.")
    table, labels, named = open_columns(data, group, columns, options)
    rows = collect_rows(
        table, labels, named, {"estimate": NUMBER, "se": POSITIVE, "variance": POSITIVE, "value": NUMBER}, options
    )
    return one_level_model("normal_normal", rows, options, sigma=None if sigma is None else float(sigma), **shape)


@documented
def linear_growth(
    data: Any = None,
    *,
    value: Any = None,
    time: Any = None,
    group: Any = None,
    origin: Any = None,
    correlated: bool = True,
    wide: bool | Sequence[Any] | Mapping[Any, Any] = False,
    **options: Unpack[Options],
) -> Model:
    """A line for each group: y ~ Normal(a + b (time − origin), σ²), with (a, b) bivariate normal.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow frame, a mapping of arrays, or the path of a CSV, TSV, Excel or Parquet file.
        Leave it out to give arrays in place of column names.
    value, time
        The columns of measurements and of their times. Dates count in days. With a column for each time, they only name
        the quantities.
    group
        The column of labels, or a list of columns.
    origin
        The time at which the intercept is taken. It defaults to the mean time, and is part of the prior.
    correlated
        False fixes the correlation of intercepts and slopes at 0.
    wide
        For a column for each time: True, a list of those columns, or a mapping from them to their times. For a column
        for each group, give ``wide`` and ``time``, and no ``group``.
    **options
        The options that all builders share, such as ``priors``, ``pooling``, ``covariates`` and ``missing``.

    Returns
    -------
    Model
        Call its ``fit()`` or ``exact()``.

    Examples
    --------
    >>> model = hm.linear_growth(hm.datasets.rat_growth(), value="weight", time="day", group="rat")
    >>> print(model.exact().population().loc["mu_slope", "median"].round(1))
    6.2
    """
    listed: Any = None
    if wide is not None and not isinstance(wide, bool):
        listed = wide if isinstance(wide, Mapping) else as_list(wide)
    is_wide = listed is not None or bool(wide) or (value is None and time is None)
    if group is None and not (is_wide and data is not None):
        raise DataError("Growth needs group= (--group), the column that says which subject each row belongs to.")
    if group is None and time is not None:
        if covariate_names(options):
            raise DataError("With a column for each group, no column can be a covariate. Give a row an observation.")
        table, _, _ = open_columns(data, None, {"time": time}, options)
        labels, named = ["group"], {"value": value or "value", "time": time}
        table = wide_data.groups_to_long(table, time, listed, "group", named["value"])
    elif is_wide:
        table, labels, _ = open_columns(data, "" if group is None else group, {}, options)
        if group is None and not table.has(""):
            raise DataError(
                "Name the column of labels with group= (--group) or, if each column is a group, the column of times "
                "with time= (--time)."
            )
        named = {"value": value or "value", "time": time or "time"}
        table = wide_data.to_long(table, labels + covariate_names(options), listed, **named)
    elif value is None or time is None:
        raise DataError(
            "Give both value= (--value) and time= (--time), or wide=True (--wide) if there is a column for each time."
        )
    else:
        table, labels, named = open_columns(data, group, {"value": value, "time": time}, options)
    rows = collect_rows(table, labels, named, {"value": NUMBER, "time": TIME}, options)
    times = rows.values["time"]
    start = (
        times.min() + np.sort(times - times.min()).mean()
        if origin is None
        else dates.as_time(origin, "origin", bool(rows.dated))
    )
    return one_level_model("linear_growth", rows, options, origin=float(start), correlated=bool(correlated))
