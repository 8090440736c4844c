"""Whether a covariate has the same effect between groups as within them.

If its group means go with the group effects, its coefficient is a blend of the two, and the spread between groups is
wrong too. The test is of adding those means (Mundlak, 1978), which is Hausman's test in another form.
"""

from collections.abc import Collection

import numpy as np

from hiermodels.checks.base import Check, Doubt, bonferroni
from hiermodels.checks.covariates import Covariate, varying_within
from hiermodels.checks.working_model import WorkingModel
from hiermodels.data.formula import editing, group_means
from hiermodels.data.formula.syntax import quote
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.regression import Factor
from hiermodels.errors import listing
from hiermodels.maths.arrays import distinct_rows

FEWEST_LEVELS, MOST_MEANS = 5, 3
# The test has about as much power as the false finding that it guards against, so it gets a larger share.
LEVEL = 0.01


def _is_schedule(layout: FormulaLayout, codes: np.ndarray, name: str) -> bool:
    """Whether a column is the time of each visit, whose mean tells only of dropout, which the model allows for."""
    values = (layout.values.codes | layout.values.numbers)[name]
    first_visits = np.unique(codes[values == values.min()])
    if layout.weighted_by or len(first_visits) < 0.9 * (codes.max() + 1) or np.bincount(codes).max() < 3:
        return False
    return len(distinct_rows([codes, values])[0]) > 0.95 * len(codes)


def _written(own: Covariate, group: tuple[str, ...]) -> list[str]:
    part, by = own.term.parts[0], ":".join(map(quote, group))
    if part.labels is None or len(part.labels) == 2:
        return [f"group_mean({own.text}, {by})"]
    return [f"group_mean({own.text}, {by}, level={str(label)!r})" for label in part.labels[part.kept]]


def _covariates(layout: FormulaLayout, factor: Factor) -> list[Covariate]:
    """The first main effect of each column that varies within the factor's levels."""
    found: dict[str, Covariate] = {}
    for own in varying_within(layout, factor.name) if len(factor.labels) >= FEWEST_LEVELS else ():
        if len(own.term.parts) == len(own.names) == 1 and not _is_schedule(layout, factor.codes, own.names[0]):
            found.setdefault(own.names[0], own)
    return list(found.values())


def _means(layout: FormulaLayout, factor: Factor, columns: np.ndarray) -> np.ndarray:
    """About their own mean. In a balanced design they are all zero."""
    means = np.column_stack([group_means.averaged(x, factor.codes, layout.weights) for x in columns.T])
    return (means - means.mean(axis=0)) * (np.ptp(means, axis=0) > 1e-9 * np.ptp(columns, axis=0))


def check(model: WorkingModel, layout: FormulaLayout, explained: Collection[str]) -> list[Check]:
    tests, covariates = {}, {}
    for name, levels in layout.factors.items():
        for own in _covariates(layout, levels):
            if own.names[0] in explained:
                continue
            if found := model.test_of_adding(_means(layout, levels, own.columns)):
                tests[name, own.text], covariates[name, own.text] = found.p_value, own
    if not tests:
        return []
    p_value, failed = bonferroni(tests, LEVEL)
    failed, formula = failed[:MOST_MEANS], layout.design.rows.formula
    for factor, text in failed:
        formula = editing.with_terms(formula, _written(covariates[factor, text], layout.groupings[factor]))
    what = "; ".join(
        f"{text} has another effect between one {factor} and the next than within each" for factor, text in failed
    )
    message = (
        f"Within and between groups differ: {what}. Its coefficient blends the two, and the groups' effects are off. "
        f"To separate them, use the formula {listing([formula])}."
    )
    names = [name for key in failed for name in covariates[key].names]
    reason = f"the effects of {' and '.join(dict.fromkeys(names))} within and between groups differ"
    return [Check("within and between", p_value, message, Doubt(reason, names, groups=True), LEVEL)]
