"""Several models of the same data, side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.errors import ImproperPosteriorError
from hiermodels.model import Model
from hiermodels.posterior.base import Posterior
from hiermodels.posterior.summary import POOLING

type Candidate = Model | Posterior


def solved(candidate: Candidate) -> Posterior:
    if isinstance(candidate, Posterior):
        return candidate
    return candidate.exact() if candidate.hierarchy.has_grid else candidate.fit(seed=0)


def model_of(candidate: Candidate) -> Model:
    if not isinstance(candidate, Model | Posterior):
        raise TypeError(f"Expected models, fits or exact posteriors, not {type(candidate).__name__}.")
    return candidate if isinstance(candidate, Model) else candidate.model


def poolings(candidate: Candidate) -> dict[str, Candidate]:
    model = model_of(candidate)
    return {name: candidate if name == model.pooling else model.replace(pooling=name) for name in POOLING}


def _named(candidates: tuple[Any, ...], named: Mapping[str, Candidate]) -> dict[str, Candidate]:
    if len(candidates) == 1 and isinstance(candidates[0], Mapping):
        return {**candidates[0], **named}
    if len(candidates) == 1 and isinstance(candidates[0], list | tuple):
        candidates = tuple(candidates[0])
    if len(candidates) == 1 and not named:
        return poolings(candidates[0])
    names = [model_of(candidate).pooling for candidate in candidates]
    if len(set(names)) < len(names):
        names = [f"{i}: {name}" for i, name in enumerate(names, 1)]
    return dict(zip(names, candidates, strict=True)) | dict(named)


def _outcomes(model: Model) -> pd.DataFrame:
    data = model.dataset
    rows = pd.DataFrame(
        {"label": data.labels[data.codes]} | {role: x for role, x in sorted(data.values.items()) if role != "period"}
    )
    return rows.sort_values(list(rows.columns), ignore_index=True)


def _describe(candidate: Candidate, prob: float) -> tuple[dict[str, Any], pd.Series | None]:
    try:
        posterior = solved(candidate)
    except ImproperPosteriorError as error:
        return {"note": str(error).split("\n")[0].removesuffix(" These priors cure it:")}, None
    hierarchy, population = posterior.hierarchy, posterior.population(prob)
    row: dict[str, Any] = {
        name: population["median"].get(name, np.nan) for name in (*hierarchy.centres, *hierarchy.spreads)
    }
    groups = posterior.groups(hierarchy.effects[-1], prob)
    row |= {"interval_width": (groups["upper"] - groups["lower"]).mean(), "note": ""}
    if posterior.model.pooling == "none":
        return row | {
            "note": "Not scored: with no pooling, the other groups say nothing about one that is left out."
        }, None
    if posterior.is_fixed:
        return row | {
            "note": "Not scored: the hyperparameters are fixed, and were not refitted without each group."
        }, None
    scores = posterior.loo()
    if scores.isna().any():
        return row | {"note": "Not scored: with some group left out, the posterior is improper."}, None
    return row, scores


def compare(*candidates: Any, prob: float = 0.95, **named: Candidate) -> pd.DataFrame:
    """Score models of the same data by leave-one-group-out prediction, best first.

    Give one model to compare its three poolings, or several models or posteriors, in a mapping or by keyword to name
    them. Models are solved exactly where they can be. ``elpd`` is the summed log probability of each group given the
    others, ``elpd_diff`` its distance from the best, and ``diff_se`` the standard error of that. The other columns are
    posterior medians, the mean width of the groups' intervals, and a ``note`` where there is no score.
    """
    entries = _named(candidates, named)
    if not entries:
        raise ValueError("Give one model, to compare its poolings, or several.")
    first, *others = (_outcomes(model_of(candidate)) for candidate in entries.values())
    if not all(first.equals(other) for other in others):
        raise ValueError("Scores are comparable only for models of the same family, groups and rows.")
    described = {name: _describe(candidate, prob) for name, candidate in entries.items()}
    scores = pd.DataFrame({name: score for name, (_, score) in described.items() if score is not None}, dtype=float)
    gaps = scores.sub(scores[scores.sum().idxmax()], axis=0) if scores.size else scores
    root = np.sqrt(len(scores))
    table = pd.DataFrame(
        {"elpd": scores.sum(), "se": root * scores.std(), "elpd_diff": gaps.sum(), "diff_se": root * gaps.std()}
    )
    table = table.reindex(list(entries)).join(pd.DataFrame([row for row, _ in described.values()], index=list(entries)))
    table["note"] = table.pop("note")
    return table.sort_values("elpd", ascending=False, kind="stable").rename_axis("model")
