"""New data from a model, with stated values of its parameters or with values from their priors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.layout import Layout
from hiermodels.errors import did_you_mean, listing
from hiermodels.hierarchy import Hierarchy
from hiermodels.parameters import Points
from hiermodels.questions import prior_draws


def _numbers(hierarchy: Hierarchy, given: Mapping[str, Any]) -> dict[str, float]:
    known = list(hierarchy.parameters.names)
    for name, value in given.items():
        if name not in known:
            raise ValueError(
                f"The model has no parameter {name!r}.{did_you_mean(name, known)} It has {listing(known)}."
            )
        if isinstance(value, bool) or not (isinstance(value, int | float | np.number) and np.isfinite(value)):
            raise ValueError(f"{name} must be one finite number, not {value!r}.")
    hierarchy.parameters.check_values(given)
    return {name: float(value) for name, value in given.items()}


def _values(hierarchy: Hierarchy, given: Mapping[str, float], rng: np.random.Generator) -> dict[str, float]:
    """A value of every parameter: as given, or else from its prior."""
    parameters = hierarchy.parameters
    wanted = [name for name in parameters.names if name not in parameters.derived]
    # A beta or a gamma population can be stated by alpha and beta, in place of mu and tau.
    if not given.keys() >= set(wanted) and given.keys() & set(parameters.derived):
        if given.keys() & {"mu", "tau"}:
            raise ValueError("State the population by mu and tau, or by alpha and beta.")
        wanted = [name for name in parameters.names if name not in ("mu", "tau")]
    drawn = {} if given.keys() >= set(wanted) else prior_draws.draws(hierarchy, 1, rng)
    if lacking := [name for name in wanted if name not in given and name not in drawn]:
        line = ", ".join(f'"{name}": ...' for name in lacking)
        raise ValueError(
            f"{listing(lacking)} cannot be drawn from an improper prior. State values, as in simulate({{{line}}}), or "
            "give the model proper priors, such as Normal for a coefficient and HalfNormal for a spread."
        )
    return {name: given[name] if name in given else float(drawn[name][0]) for name in wanted}


def _with_grouping_columns(layout: Layout, frame: pd.DataFrame) -> pd.DataFrame:
    """A classic model joins several grouping columns into one label, but its builder takes them apart."""
    lacking = [name for name in layout.grouping_columns if name not in frame]
    return frame.assign(**{name: layout.column_labels(name)[layout.values.codes[name]] for name in lacking})


def simulate(
    hierarchy: Hierarchy, frame: pd.DataFrame, new_data: Any, given: Mapping[str, Any], rng: np.random.Generator
) -> pd.DataFrame:
    """``frame`` has the model's own rows, which are used if there are no ``new_data``."""
    layout = hierarchy.layout
    if not hierarchy.pooling.has_centre:
        raise ValueError("Simulation draws groups from a population, and pooling='none' has none. Use 'partial'.")
    values = _values(hierarchy, _numbers(hierarchy, given), rng)
    rows, size, occasions = layout.rows, layout.size, layout.occasions
    if new_data is None:
        frame = _with_grouping_columns(layout, frame)
    else:
        frame, _, rows, size, _, occasions = layout.planned(layout.open(new_data))
        if layout.inestimable(rows).any():
            raise ValueError("The model has no coefficient for some of these rows' combinations. Leave them out.")
    with np.errstate(all="ignore"):
        points: Points = hierarchy.integrator.draw_integrated(hierarchy.stated(values), rng)
        counts = {name: len(layout.levels(name).labels) for name in rows.picks}
        points, means = hierarchy.conditional.draw_afresh(points, rows, counts, rng)
        outcome = hierarchy.simulate(points, means, size, occasions, rng)[0]
    if not np.isfinite(outcome).all() or (hierarchy.likelihood.discrete and outcome.max() >= 2**62):
        stated = ", ".join(f"{name} = {value:.3g}" for name, value in values.items())
        raise ValueError(f"With {stated}, some outcomes are too large to hold. Use smaller values or narrower priors.")
    found = frame.assign(
        **layout.outcome_columns(outcome.astype(np.int64) if hierarchy.likelihood.discrete else outcome, size)
    )
    found.attrs["values"] = values
    return found
