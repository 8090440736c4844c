"""Fitting one slice, so that its result depends on its rows and its seed alone. This is what a worker runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hiermodels import progress
from hiermodels.data.dataset import Dataset
from hiermodels.data.formula import Rows
from hiermodels.inference import grid, ladder
from hiermodels.inference.sampling import Settings
from hiermodels.io import export
from hiermodels.model import Model
from hiermodels.questions import every_term
from hiermodels.questions.scale import Scale
from hiermodels.results import fit
from hiermodels.results.base import Posterior
from hiermodels.results.exact import Exact


class Job(NamedTuple):
    method: str
    prob: float
    scale: Scale
    sampling: Mapping[str, Any]
    cores: int | None = None


class Outcome(NamedTuple):
    """One slice's row of the diagnostics, and its tables as plain columns."""

    status: dict[str, Any]
    tables: dict[str, dict[str, np.ndarray]]


type Task = tuple[int, Model, int]
"""A slice's position, its model and its seed."""
type Finished = list[tuple[int, Outcome]]


def failure(error: BaseException) -> Outcome:
    return Outcome({"ok": False, "error": str(error) if isinstance(error, ValueError) else repr(error)}, {})


def _sorted_dataset(data: Dataset) -> tuple[Dataset, np.ndarray]:
    """The rows in a fixed order, and where each group went."""
    cells = [*data.values.values(), *(values[data.codes] for values in data.covariates.values())]
    # With no label column, the labels are row numbers, which say nothing about a row.
    if data.group:
        cells.append(data.labels.astype(str).to_numpy()[data.codes])
    rows = np.lexsort([pd.factorize(column, sort=True)[0] for column in cells])
    codes, groups = pd.factorize(data.codes[rows])
    ordered = replace(
        data,
        labels=data.labels[groups],
        codes=codes,
        values={role: values[rows] for role, values in data.values.items()},
        covariates={name: values[groups] for name, values in data.covariates.items()},
    )
    return ordered, np.argsort(groups)


def _in_fixed_order(model: Model) -> tuple[Model, np.ndarray]:
    """The model with its rows sorted, and where each group went. Rounding in another order would change the draws."""
    data = model.dataset
    if not isinstance(data, Rows):
        dataset, positions = _sorted_dataset(data)
        return replace(model, dataset=dataset), positions
    # A formula's labels are sorted as they are read, so their codes do not depend on the order of the rows.
    rows = np.lexsort([*data.numbers.values(), *(column.codes for column in data.labelled.values())])
    ordered = replace(model, dataset=data.take(rows))
    return ordered, every_term.index(ordered.hierarchy.layout).get_indexer(every_term.index(model.hierarchy.layout))


def _solve_quietly(model: Model, seed: int, job: Job) -> Posterior:
    """Without the warnings of a single fit, which go in the slice's row."""
    if job.method == "nuts":
        return fit.sample(model, Settings(cores=job.cores, **job.sampling), seed)
    if job.method == "empirical-bayes":
        return model.empirical_bayes()
    if model.solvable is not model.hierarchy:
        # With this many crossed levels a grid may take hours, which exact() checks first.
        return model.exact()
    model.hierarchy.require_proper()
    return Exact(model, grid.solve(model.hierarchy.integrator))


def _fit_one(model: Model, seed: int, job: Job) -> Outcome:
    model, positions = _in_fixed_order(model)
    posterior = _solve_quietly(model, seed, job)
    tables = {"population": _columns(posterior.population(job.prob, scale=job.scale))}
    if posterior.solution.has_group_term:
        groups = _columns(every_term.groups(posterior.solution, ladder.interval(job.prob), job.scale))
        tables["groups"] = {name: own.reshape(len(positions), -1)[positions].ravel() for name, own in groups.items()}
    if model.pooling != "none":
        tables["new_group"] = _columns(posterior.new_group(job.prob, scale=job.scale))
    trusted, verdict = posterior.verdict()
    status: dict[str, Any] = {
        "ok": trusted,
        "error": "" if trusted else verdict,
        "warning": " ".join(posterior.cautions(thorough=False)),
        "note": " ".join(model.notes),
    }
    if isinstance(posterior, fit.Fit):
        found = posterior.diagnostics
        status |= {
            "divergences": found.divergences,
            "rhat": max(found.rhat.values(), default=np.nan),
            "ess_bulk": min(found.ess_bulk.values(), default=np.nan),
        }
    return Outcome(status, tables)


def _try_one(model: Model, seed: int, job: Job) -> Outcome:
    try:
        return _fit_one(model, seed, job)
    # One slice must not stop the rest, whatever went wrong in it.
    except Exception as error:
        return failure(error)


def _columns(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    return {str(name): column.to_numpy() for name, column in export.flat(frame).items()}


def fit_some(tasks: Sequence[Task], job: Job) -> Finished:
    token = progress.muted.set(True)
    try:
        return [(position, _try_one(model, seed, job)) for position, model, seed in tasks]
    finally:
        progress.muted.reset(token)
