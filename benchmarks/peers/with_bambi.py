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


def tables(family: str, data: dict[str, Any]) -> Any:
    frame = pd.DataFrame({"x": data["x"], "y": data["y"], "group": data.get("group", np.arange(data["J"]))})
    formula, likelihood = MODELS[family]
    model = bambi.Model(formula, frame, family=likelihood)
    trace = model.fit(DRAWS, chains=CHAINS, cores=os.cpu_count(), inference_method="nutpie", progressbar=False)
    return az.summary(trace)
