"""A multilevel model as it is printed: its equations, and notes on its data and priors."""

from collections.abc import Sequence

import numpy as np

from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.query import ZERO
from hiermodels.data.regression import Factor
from hiermodels.engines.general.further import ZERO_INTERCEPT
from hiermodels.hierarchy import Equation
from hiermodels.parameters import Parameters
from hiermodels.populations import correlated
from hiermodels.populations.shapes import Shape
from hiermodels.text import as_text


def notes(layout: FormulaLayout, parameters: Parameters) -> list[str]:
    rows, scale = layout.design.rows, layout.family.scale
    found = [f"Formula: {rows.formula}", *layout.design.notes[len(rows.notes) :]]
    if layout.censored is not None:
        counts = {"right": np.sum(layout.censored > 0), "left": np.sum(layout.censored < 0)}
        sides = " and ".join(f"{count:,} on the {side}" for side, count in counts.items() if count)
        found.append(f"Of {len(rows):,} rows, these are censored: {sides or 'none'}.")
    if layout.categories is not None:
        scored = f", and are scored 1 to {len(rows.categories)} for any mean" if rows.categories else ""
        found.append(
            f"The categories of {rows.outcome_name!r} run {' < '.join(map(as_text, layout.categories))}{scored}. Their "
            "shares have a uniform prior, at the columns' means."
        )
    if ZERO_INTERCEPT in parameters.names and ZERO_INTERCEPT not in parameters.priors:
        found.append("The share of extra zeros has a uniform prior, at the columns' means.")
    if f"{scale}{correlated.CENTRED}" in parameters.sampled:
        found.append(f"The prior on {scale} is for its value at the means of its columns.")
    return found


def _of_rows(layout: FormulaLayout, factors: Sequence[Factor]) -> str:
    design, family, roles = layout.design, layout.family, layout.design.rows.roles

    def sum_of(predictor: str) -> str:
        effects = (f"z[i]·b[{own.name} of i]" for own in factors if own.predictor == predictor)
        return " + ".join(["x[i]·coefficient", *effects])

    text = f"{layout.outcome_name}[i] ~ {family.equation(roles)}" + ", censored" * (layout.censored is not None)
    text += f", where eta[i] = {sum_of('')}" + " + offset[i]" * (design.offset is not None)
    text += f" + {family.link.name}({roles['risk']}[i])" if "risk" in roles else ""
    for name in design.further:
        text += f", and zero[i] = {sum_of(name)}" if name == ZERO else f", and {name} is times exp({sum_of(name)})"
    return text


def equations(layout: FormulaLayout, parameters: Parameters, factors: Sequence[Factor], shape: Shape) -> list[Equation]:
    """``factors`` are those that have a spread."""
    coefficients, own_names = (
        [name for name in names if name in parameters.priors]
        for names in (parameters.coefficients, layout.family.priors)
    )
    parents = *coefficients, *(f"b[{factor.name}]" for factor in factors), *own_names
    lines = [Equation(layout.outcome_name, _of_rows(layout, factors), parents, "data")]
    for factor in factors:
        own, reported = correlated.prior_ranges([factor]), ", ".join(correlated.ranges([factor]))
        text = f"b[{factor.name}] ~ {shape.notation(f'0; {reported}')}, with z = ({', '.join(factor.effects)})"
        lines.append(
            Equation(f"b[{factor.name}]", text, tuple(name for name in parameters.priors if name in own), "group")
        )
    return lines
