"""Several models of the same data, side by side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hiermodels.data.query import GROUP
from hiermodels.errors import DataError, ImproperPosteriorError, check_probability
from hiermodels.maths.arrays import determines, first_positions
from hiermodels.populations.pooling import POOLINGS
from hiermodels.questions import cross_validation

if TYPE_CHECKING:
    from hiermodels.model import Model
    from hiermodels.results.base import Posterior

type Candidate = Model | Posterior


def model_of(candidate: Any) -> "Model":
    model = candidate.model if hasattr(candidate, "solution") else candidate
    if not hasattr(model, "hierarchy"):
        raise TypeError(f"Expected models, fits or exact posteriors, not {type(candidate).__name__}.")
    return model


def solved(candidate: Any) -> "Posterior":
    """A model is solved exactly where that is quick."""
    if candidate is not model_of(candidate):
        return candidate
    return candidate.exact() if candidate.hierarchy.prefers_grid else candidate.fit(seed=0)


def poolings(candidate: Candidate) -> dict[str, Candidate]:
    model = model_of(candidate)
    names = [name for name in POOLINGS if name in model.hierarchy.poolings]
    return {name: candidate if name == model.pooling else model.replace(pooling=name) for name in names}


def by_name(candidates: tuple[Any, ...], named: Mapping[str, Candidate]) -> dict[str, Candidate]:
    """From models or posteriors that are given singly, in a list, in a mapping or by keyword."""
    if len(candidates) == 1 and isinstance(candidates[0], Mapping):
        return {**candidates[0], **named}
    if len(candidates) == 1 and isinstance(candidates[0], list | tuple):
        candidates = tuple(candidates[0])
    names = _names([model_of(candidate) for candidate in candidates], list(named))
    return dict(zip(names, candidates, strict=True)) | dict(named)


def _names(models: list["Model"], taken: list[str]) -> list[str]:
    """What each model is called, then if need be the priors that are not common to all, then a number."""

    def with_priors(model: "Model") -> str:
        alike = [other for other in models if other.hierarchy.short_name == model.hierarchy.short_name]
        own = [f"{k} ~ {prior}" for k, prior in model.priors.items() if any(m.priors.get(k) != prior for m in alike)]
        return ", ".join([model.hierarchy.short_name, *own])

    for names in ([model.hierarchy.short_name for model in models], list(map(with_priors, models))):
        if len({*names, *taken}) == len(names) + len(taken):
            return names
    return [f"{i}: {name}" for i, name in enumerate(names, 1)]


def _outcomes(model: "Model", by: str | None) -> pd.DataFrame:
    """What a score is the probability of. Offsets, standard errors and covariates belong to the model."""
    layout, fitted = model.hierarchy.layout, model.hierarchy.layout.fitted
    codes, labels = cross_validation.units(layout, by)
    kind = model.hierarchy.likelihood.discrete, model.hierarchy.arm_link is None, layout.categories is None
    # A whole group of a classic model of counts is scored by its total, and any smaller unit by its rows.
    if fitted.by_group and determines(layout.levels(GROUP).codes, codes):
        codes, outcome = codes[first_positions(layout.levels(GROUP).codes)], fitted.outcome
    else:
        outcome = layout.outcome
    rows = pd.DataFrame({"label": labels[codes], str(kind): outcome})
    if layout.censored is not None and layout.censored.any():
        rows["censored"] = layout.censored
    return rows.sort_values(list(rows.columns), ignore_index=True)


def _describe(candidate: Candidate, by: str | None, prob: float) -> tuple[dict[str, Any], pd.Series | None]:
    try:
        posterior = solved(candidate)
    except ImproperPosteriorError as error:
        cause = str(error).split("\n")[0].removesuffix(" These priors cure it:")
        return {"interval_width": np.nan, "note": cause}, None
    parameters, population = posterior.solution.parameters, posterior.population(prob)
    row: dict[str, Any] = {
        name: population["median"].get(name, np.nan) for name in (*parameters.centres, *parameters.spreads)
    }
    layout, row = posterior.solution.layout, row | {"interval_width": np.nan, "note": ""}
    if posterior.solution.has_group_term:
        groups = posterior.groups(layout.effect().name, prob)
        row["interval_width"] = (groups["upper"] - groups["lower"]).mean()
    has_whole_groups = determines(layout.levels(layout.effect().factor).codes, cross_validation.units(layout, by).codes)
    if has_whole_groups and not posterior.solution.hierarchy.pooling.has_centre:
        reason = "with no pooling, the other groups say nothing about one that is left out"
    elif posterior.is_fixed:
        reason = "the hyperparameters are fixed, and were not refitted without each group"
    elif (scores := cross_validation.scores(posterior.solution, by, diagnosed=3))["elpd"].isna().any():
        reason = "with some group left out, the posterior is improper"
    else:
        return row | {"pareto_k": scores["pareto_k"].max(), "note": cross_validation.doubt(scores)}, scores["elpd"]
    return row | {"note": f"Not scored: {reason}."}, None


def compare(*candidates: Any, by: str | None = None, prob: float = 0.95, **named: Candidate) -> pd.DataFrame:
    """Score models of the same data by how well they predict what is left out, best first.

    Models are solved exactly where that is quick, and are otherwise fitted.

    Parameters
    ----------
    *candidates
        One model, to compare its poolings; or several models or posteriors, singly, in a list or in a mapping from
        names.
    by
        What to leave out, as for ``Posterior.loo``: "row", or a factor. The default is the largest factor.
    prob
        The probability inside each equal-tailed interval.
    **named
        Models or posteriors, named by keyword.

    Returns
    -------
    DataFrame
        By model: ``elpd``, the summed log probability of each unit given the others, and its ``se``; ``elpd_diff``,
        its distance from the best, and ``diff_se``, the standard error of that; the hyperparameters' medians; the
        groups' mean ``interval_width``; the largest ``pareto_k``; what is ``left_out``; and a ``note`` where there is
        no score, or one that cannot be trusted.

    Examples
    --------
    >>> hm.compare(hm.examples.pumps())["elpd"].round().to_dict()
    {'partial': -34.0, 'complete': -88.0, 'none': nan}
    """
    entries = by_name(candidates, named)
    if len(entries) == 1 and not named and not isinstance(candidates[0], Mapping):
        entries = poolings(*entries.values())
    if not entries:
        raise ValueError("Give one model, to compare its poolings, or several.")
    check_probability("prob", prob)
    first, *others = (_outcomes(model_of(candidate), by) for candidate in entries.values())
    if not all(first.equals(other) for other in others):
        raise DataError(
            "Scores are comparable only for models of the same groups and outcomes. By default, each model leaves out "
            'the groups of its own largest factor: give by="row", or by= a factor that they all have.'
        )
    described = {name: _describe(candidate, by, prob) for name, candidate in entries.items()}
    scores = pd.DataFrame({name: score for name, (_, score) in described.items() if score is not None}, dtype=float)
    gaps = scores.sub(scores[scores.sum().idxmax()], axis=0) if scores.size else scores
    root = np.sqrt(len(scores))
    table = pd.DataFrame(
        {"elpd": scores.sum(), "se": root * scores.std(), "elpd_diff": gaps.sum(), "diff_se": root * gaps.std()}
    )
    table = table.reindex(list(entries)).join(pd.DataFrame([row for row, _ in described.values()], index=list(entries)))
    last = ["interval_width", "pareto_k", "note"]
    table = table.reindex(columns=[*table.columns.drop(last, errors="ignore"), *last])
    layout = model_of(next(iter(entries.values()))).hierarchy.layout
    left_out = f"one {cross_validation.units(layout, by).labels.name} at a time"
    table = table.sort_values("elpd", ascending=False, kind="stable").rename_axis(index="model")
    table.insert(len(table.columns) - 1, "left_out", left_out)
    return table
