"""Studies with a treated arm and a control arm."""

from typing import Any, Unpack

import numpy as np

from hiermodels.builders.options import (
    Options,
    as_list,
    collect_rows,
    covariate_names,
    documented,
    one_level_model,
    open_columns,
)
from hiermodels.data.dataset import COUNT, POSITIVE
from hiermodels.data.table import READING, Table, open_table
from hiermodels.errors import DataError, listing
from hiermodels.hierarchies.two_arm import ARMS, rules
from hiermodels.model import Model
from hiermodels.populations import chosen_shape

KINDS = {"events": COUNT, "total": COUNT, "exposure": POSITIVE}


@documented
def two_arm(
    data: Any = None,
    *,
    treated_events: Any = None,
    treated_total: Any = None,
    control_events: Any = None,
    control_total: Any = None,
    treated_exposure: Any = None,
    control_exposure: Any = None,
    group: Any = None,
    population: str = "normal",
    nu: float | None = None,
    null: float | None = None,
    **options: Unpack[Options],
) -> Model:
    """Log odds ratios from each study's events and totals, by their exact likelihood: θ ~ Normal(mu, tau²).

    No cell is corrected, so studies with no events in one arm or in both are welcome. A column that is named after its
    role need not be given.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow frame, a mapping of arrays, or the path of a CSV, TSV, Excel or Parquet file.
        Leave it out to give arrays in place of column names.
    treated_events, control_events
        The columns of each arm's events.
    treated_total, control_total
        The columns of each arm's subjects.
    treated_exposure, control_exposure
        In their place, the columns of each arm's exposure. θ is then the log rate ratio.
    group
        The column of the studies' labels, or a list of columns.
    population, nu, null
        The population's shape, as for ``normal_normal``.
    **options
        The options that all builders share, such as ``priors``, ``pooling``, ``covariates`` and ``missing``.

    Returns
    -------
    Model
        Call its ``fit()`` or ``exact()``.

    Examples
    --------
    >>> sizes = [100, 150, 80, 200]
    >>> model = hm.two_arm(
    ...     treated_events=[0, 3, 1, 5], treated_total=sizes, control_events=[4, 6, 5, 11], control_total=sizes
    ... )
    >>> print(model.exact().population(scale="exp").loc["mu", "median"].round(1))
    0.3
    """
    shape = chosen_shape({"population": population, "nu": nu, "null": null}).options
    given = {
        "treated_events": treated_events,
        "treated_total": treated_total,
        "treated_exposure": treated_exposure,
        "control_events": control_events,
        "control_total": control_total,
        "control_exposure": control_exposure,
    }
    columns = {role: column for role, column in given.items() if column is not None}
    if data is not None and len(columns) < 4:
        # A stream can be read only once, so the table that shows which columns there are is the one that is used.
        wanted = [*as_list(group), *columns.values(), *covariate_names(options)]
        reading: dict[str, Any] = {name: options.get(name) for name in READING}
        data = open_table(data, [name for name in wanted if np.isscalar(name)] or ["treated_events"], **reading)
    columns = _columns(data if isinstance(data, Table) else None, columns)
    table, labels, named = open_columns(data, group, columns, options)
    kinds = {role: KINDS[role.partition("_")[2]] for role in named}
    return one_level_model("two_arm", collect_rows(table, labels, named, kinds, options, rules=rules), options, **shape)


def _columns(table: Table | None, given: dict[str, Any]) -> dict[str, Any]:
    """The four columns, in order. Those not given are looked for under the names of their roles."""
    sizes = {role.partition("_")[2] for role in given} - {"events"}
    if len(sizes) > 1:
        raise DataError("Give both arms' totals, for odds ratios, or both arms' exposures, for rate ratios.")
    if table is not None and not sizes:
        sizes = {size for size in ("total", "exposure") if all(table.has(f"{arm}_{size}") for arm in ARMS)}
    if len(sizes) > 1:
        raise DataError(
            "The table has both totals and exposures. For odds ratios give treated_total='treated_total' "
            "(--treated-total), and for rate ratios treated_exposure='treated_exposure' (--treated-exposure)."
        )
    roles = [f"{arm}_{part}" for arm in ARMS for part in ("events", *(sizes or ["total"]))]
    for role in roles:
        if role not in given and (table is None or not table.has(role)):
            known = "" if table is None else f" The columns are {listing(list(table.frame))}."
            raise DataError(f"Give the column of {role} with {role}= (--{role.replace('_', '-')}).{known}")
    return {role: given.get(role, role) for role in roles}
