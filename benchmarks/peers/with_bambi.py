"""Bambi's nearest models. They are other posteriors, so only the wait is compared."""

import os
from typing import Any

import arviz as az
import bambi
import numpy as np
import pandas as pd

from benchmarks.peers import CHAINS, DRAWS

# Bambi takes no known standard errors, so the schools' nearest model estimates one.
MODELS = {
    "beta_binomial": ("p(y, x) ~ 1 + (1|group)", "binomial"),
    "gamma_poisson": ("y ~ 1 + offset(log(x)) + (1|group)", "poisson"),
    "normal_normal": ("y ~ 1 + (1|group)", "gaussian"),
    "linear_growth": ("y ~ 1 + x + (1 + x|group)", "gaussian"),
}
FAMILIES = {
    "normal": "gaussian",
    "binomial": "bernoulli",
    "negative_binomial": "negativebinomial",
    "ordinal": "cumulative",
    "student_t": "t",
}
ZEROS = "; zero ~ 1"


def _summary(model: bambi.Model) -> Any:
    trace = model.fit(DRAWS, chains=CHAINS, cores=os.cpu_count(), inference_method="nutpie", progressbar=False)
    return az.summary(trace)


def tables(family: str, data: dict[str, Any]) -> Any:
    frame = pd.DataFrame({"x": data["x"], "y": data["y"], "group": data.get("group", np.arange(data["J"]))})
    formula, likelihood = MODELS[family]
    return _summary(bambi.Model(formula, frame, family=likelihood))


def _nearest(frame: pd.DataFrame, formula: str, family: str) -> bambi.Model:
    if family == "weibull":
        frame = frame.assign(side=np.where(frame["event"], "none", "right"))
        formula = formula.replace("Surv(y, event)", "censored(y, side)")
    if family == "ordinal":
        frame = frame.assign(y=pd.Categorical(frame["y"], ordered=True))
    if formula.endswith(ZEROS):
        formula, family = formula.removesuffix(ZEROS), f"zero_inflated_{family}"
    return bambi.Model(formula, frame, family=FAMILIES.get(family, family), link="log" if family == "gamma" else None)


def formula_tables(frame: pd.DataFrame, arguments: dict[str, str]) -> Any:
    """For a multilevel model's arguments. Without a formula the rows are two-arm trials, each with its own baseline."""
    if "formula" in arguments:
        return _summary(_nearest(frame, arguments["formula"], arguments["family"]))
    arms = pd.concat(
        frame[["trial"]].assign(events=frame[f"{arm}_events"], total=frame[f"{arm}_total"], treated=treated)
        for arm, treated in {"treated": 1, "control": 0}.items()
    )
    formula = "p(events, total) ~ C(trial) + treated + (0 + treated | trial)"
    return _summary(bambi.Model(formula, arms.reset_index(drop=True), family="binomial"))
