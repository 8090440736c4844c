"""Calls to ``hm.multilevel``, ready to paste, for the messages of builders whose model does not suit the data."""

import json
from collections.abc import Iterable, Sequence

from hiermodels.data.formula.syntax import quote


def with_formula(formula: str, **options: object) -> str:
    arguments = [json.dumps(formula, ensure_ascii=False)]
    for name, value in options.items():
        arguments.append(f"{name}={'...' if value is ... else json.dumps(str(value), ensure_ascii=False)}")
    return f"hm.multilevel(data, {', '.join(arguments)})."


def _factor(group: Sequence[object]) -> str:
    return ":".join(map(quote, group)) or "group"


def multilevel(
    outcome: object, covariates: Iterable[object], group: Sequence[object], inner: str | None = None, **options: object
) -> str:
    """An intercept for each group, and for each ``inner`` unit within it."""
    factor = _factor(group)
    terms = [*map(quote, covariates)] or ["1"]
    terms += [f"(1 | {factor})", *([f"(1 | {factor}:{inner})"] if inner else [])]
    return with_formula(f"{quote(outcome)} ~ {' + '.join(terms)}", **options)


def curved(outcome: object, time: object, covariates: Iterable[object], group: Sequence[object]) -> str:
    """A quadratic in time for each group, which each covariate moves."""
    curve, others = f"poly({quote(time)}, 2)", " + ".join(map(quote, covariates))
    fixed = f"{curve} * ({others})" if others else curve
    return with_formula(f"{quote(outcome)} ~ {fixed} + ({curve} | {_factor(group)})")
