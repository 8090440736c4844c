"""A multilevel model as it is printed: its equations, and notes on its data and priors."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from hiermodels.data.formula.series import US
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.query import ZERO
from hiermodels.data.regression import Factor
from hiermodels.data.relations import NEIGHBOURS
from hiermodels.engines.general.further import ZERO_INTERCEPT
from hiermodels.errors import listing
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
    if (series := layout.design.series) and series.term.kind != US:
        unit = " days" * (series.term.time in rows.dated)
        found.append(f"ar1 is the correlation at the median gap in {series.term.time}, which is {series.gap:g}{unit}.")
    found += [note for factor in layout.factors.values() for note in _of_relation(layout, factor)]
    if ZERO_INTERCEPT in parameters.names and ZERO_INTERCEPT not in parameters.priors:
        found.append("The share of extra zeros has a uniform prior, at the columns' means.")
    if f"{scale}{correlated.CENTRED}" in parameters.sampled:
        found.append(f"The prior on {scale} is for its value at the means of its columns.")
    return found


def glossary(layout: FormulaLayout) -> dict[str, str]:
    words = {
        correlated.share_name(own): f"share of tau² that follows the {own.relation.kind}"
        for own in layout.factors.values()
        if own.relation
    }
    if (series := layout.design.series) is None:
        return words
    time, subject, visits = series.term.time, series.term.subject, [as_text(own) for own in series.visits]
    on_link = "" if layout.link.is_identity else ", on the log scale"
    words |= {f"sigma[{own}]": f"sd of a row at {time} {own}{on_link}" for own in visits}
    words |= {f"rho[{a},{b}]": f"correlation of a {subject}'s two rows" for a, b in combinations(visits, 2)}
    words |= {"sigma": f"sd of a row about what the formula predicts{on_link}"}
    return words | {f"ar1[{time}|{subject}]": f"correlation of rows {series.gap:g} apart in {time}"}


def _of_relation(layout: FormulaLayout, factor: Factor) -> list[str]:
    if (relation := factor.relation) is None:
        return []
    found, what = [], "map" if relation.kind == NEIGHBOURS else "matrix"
    if len(relation.islands):
        found.append(
            f"With no neighbours, these borrow from the whole map alone: {listing(relation.islands.tolist())}."
        )
    if empty := factor.labels[factor.codes.max() + 1 :].tolist():
        found.append(
            f"The {what} has levels of {factor.name!r} with no rows, which are estimated too: {listing(empty)}."
        )
    if layout.family.scale == "sigma" and np.bincount(factor.codes).max() == 1:
        found.append(
            f"With one row a {factor.name}, the data cannot tell sigma from the part of tau that is not structured. "
            "They do give the 'structured share' in heterogeneity(), which for a phylogeny is Pagel's λ."
        )
    return found


def _of_rows(layout: FormulaLayout, factors: Sequence[Factor]) -> str:
    design, family, roles = layout.design, layout.family, layout.design.rows.roles

    def sum_of(predictor: str) -> str:
        effects = (f"z[i]·b[{own.name} of i]" for own in factors if own.predictor == predictor)
        return " + ".join(["x[i]·coefficient", *effects])

    text = f"{layout.outcome_name}[i] ~ {family.equation(roles)}" + ", censored" * (layout.censored is not None)
    text += f", where eta[i] = {sum_of('')}" + " + offset[i]" * (design.offset is not None)
    text += f" + {family.link.name}({roles['risk']}[i])" if "risk" in roles else ""
    if (series := design.series) and series.term.kind == US:
        text += (
            f", with sigma by {series.term.time}, and a correlation rho for each two of a {series.term.subject}'s rows"
        )
    elif series:
        text += f", with a correlation of ar1^(gap / {series.gap:g}) between a {series.term.subject}'s rows"
    for name in design.further:
        terms = sum_of(name)
        text += f", and zero[i] = {terms}" if name == ZERO else f", and {name} is multiplied by exp({terms})"
    return text


def equations(layout: FormulaLayout, parameters: Parameters, factors: Sequence[Factor], shape: Shape) -> list[Equation]:
    """``factors`` are those that have a spread."""
    coefficients, own_names = (
        [name for name in names if name in parameters.priors]
        for names in (parameters.coefficients, layout.family.priors)
    )
    if layout.design.series:
        own_names = [
            name for name in parameters.priors if name not in (*coefficients, *correlated.prior_ranges(factors))
        ]
    parents = *coefficients, *(f"b[{factor.name}]" for factor in factors), *own_names
    lines = [Equation(layout.outcome_name, _of_rows(layout, factors), parents, "data")]
    for factor in factors:
        own, reported = correlated.prior_ranges([factor]), ", ".join(correlated.ranges([factor]))
        text = f"b[{factor.name}] ~ {shape.notation(f'0; {reported}')}, with z = ({', '.join(factor.effects)})"
        if factor.relation:
            text += ", where intercepts have covariance tau² ((1 − structured) I + structured K)"
        lines.append(
            Equation(f"b[{factor.name}]", text, tuple(name for name in parameters.priors if name in own), "group")
        )
    return lines
