"""Correlated residuals in a joint graph. Each function gives a row's mean residual and sd, given the rows before it.

So the graph's likelihood is exact, and its replicates are forecasts one step ahead.
"""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pytensor.tensor as pt

from hiermodels.data.formula.series import Series
from hiermodels.engines.gaussian.series import RESIDUALS, Visits
from hiermodels.maths import arrays
from hiermodels.populations.correlated import rho_name

type Report = Callable[[str, Any], Any]


def serial(series: Series, process: Any, values: Mapping[str, Any], residuals: Any, report: Report) -> tuple[Any, Any]:
    rows, times = process.given(series.occasions, np.zeros(len(series.times), int))
    has_past = rows[:, 0] >= 0
    correlation = has_past * values[process.name] ** np.where(has_past, -times[:, 0], 1)
    return correlation * residuals[rows[:, 0]], values["sigma"] * pt.sqrt(1 - correlation**2)


def unstructured(
    series: Series, process: Any, values: Mapping[str, Any], residuals: Any, report: Report
) -> tuple[Any, Any]:
    count, (subjects, times), population = len(series.visits), series.occasions, process.population
    entries = population.root_entries(RESIDUALS, values, [1.0] * count)
    root = pt.stack([entries.get(place, pt.zeros(())) for place in np.ndindex(count, count)]).reshape((count, count))
    covariance, visits = root @ root.T, Visits.of(series)
    for i, j in combinations(range(count), 2):
        if (name := rho_name(visits, i, j)) not in population.sampled:
            report(name, covariance[i, j] / (values[visits.spread_name(i)] * values[visits.spread_name(j)]))

    # One factorisation for each pattern of visits, with the missing ones made independent.
    seen = np.zeros((subjects.max() + 1, count), bool)
    seen[subjects, times] = True
    first, pattern = arrays.distinct_rows([seen])
    lower = pt.linalg.cholesky(pt.where(seen[first, :, None] & seen[first, None], covariance, np.eye(count)))
    inverse = pt.linalg.solve_triangular(lower, pt.eye(count), lower=True, b_ndim=2)
    table = pt.zeros(seen.shape)[subjects, times].set(residuals)
    innovations = (inverse[pattern[subjects], times] * table[subjects]).sum(axis=1)
    sds = lower[pattern[subjects], times, times]
    return residuals - innovations * sds, sds
