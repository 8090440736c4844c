"""A posterior's results in plain sentences."""

import numpy as np
import pandas as pd

from hiermodels.posterior import scale as scales
from hiermodels.posterior.base import Posterior
from hiermodels.posterior.scale import Scale
from hiermodels.posterior.summary import POOLING, number

MOST_NAMED = 5


def _span(row: pd.Series) -> str:
    return " to ".join(number(row[limit], row["upper"] - row["lower"], 3) for limit in ("lower", "upper"))


def _estimate(row: pd.Series, prob: float) -> str:
    return f"{number(row['median'], row['upper'] - row['lower'], 3)} ({100 * prob:g}% interval {_span(row)})"


def _names(labels: pd.Index) -> str:
    return ", ".join(map(str, labels[:MOST_NAMED])) + (
        f" and {len(labels) - MOST_NAMED:,} more" * (len(labels) > MOST_NAMED)
    )


def findings(posterior: Posterior, tables: dict[str, pd.DataFrame], prob: float, scale: Scale) -> list[str]:
    hierarchy, pooling, unit = posterior.hierarchy, posterior.model.pooling, posterior.labels.name
    population, sentences = posterior.population(prob, scale=scale), []
    for effect, centre in zip(hierarchy.effects, hierarchy.centres, strict=True):
        table, label = tables[effect], scales.label(hierarchy.effect_label(effect), scale)
        if pooling != "none":
            where = " at the average covariates" * bool(hierarchy.design.terms)
            sentences.append(
                f"The population's centre for {label}{where} is {_estimate(population.loc[centre], prob)}."
            )
        if pooling == "partial":
            new = posterior.new_group(prob, scale=scale).loc[effect]
            sentences.append(
                f"For a new {unit}, it would lie from {_span(new)}, with {100 * prob:g}% probability. On average, an "
                f"estimate here takes {np.clip(table['shrinkage'].mean(), 0, 1):.0%} of its value from the population."
            )
        if pooling != "complete" and table["median"].nunique() > 1:
            top, bottom = table.iloc[table["median"].argmax()], table.iloc[table["median"].argmin()]
            sentences.append(
                f"The highest estimate is for {unit} {top.name}, at {_estimate(top, prob)}; its probability of truly being "
                f"the highest is {top['P(highest)']:.0%}. The lowest is for {unit} {bottom.name}, at {_estimate(bottom, prob)}."
            )
        if "outlier" in table:
            flagged = table.index[table["outlier"] == "yes"]
            found = (
                f"Out of line with the rest in {label}: {_names(flagged)}"
                if len(flagged)
                else f"No {unit} is out of line with the rest in {label}"
            )
            sentences.append(f"{found} (at a false-discovery rate of 5%).")
    link = f" on the {hierarchy.link_name} scale" * (hierarchy.link_name != "identity")
    return sentences + [
        f"The coefficient of {name}{link} is {_estimate(population.loc[name], prob)}."
        for name in hierarchy.coefficient_names
    ]


def methods(posterior: Posterior, prob: float) -> str:
    """A paragraph for a paper."""
    model, hierarchy = posterior.model, posterior.hierarchy
    priors = "; ".join(f"{name} ~ {prior}" for name, prior in model.priors.items())
    covariates = f", with covariates {', '.join(hierarchy.design.levels)}" * bool(hierarchy.design.terms)
    stated = f" The hyperpriors were {priors}." * bool(priors and not posterior.is_fixed)
    return (
        f"We fitted a Bayesian model ({hierarchy.title.lower()}, {POOLING[model.pooling]}) to {len(model.dataset.codes):,} rows in "
        f"{len(posterior.labels):,} groups{covariates}, using hiermodels {posterior.versions['hiermodels']}.{stated} Group "
        f"effects were integrated out, and recovered from their exact conditional distributions. Computation: "
        f"{posterior.method}. We report posterior medians with {100 * prob:g}% equal-tailed intervals."
    )
