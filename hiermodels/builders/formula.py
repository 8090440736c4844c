"""The builder for models from a formula."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from hiermodels import families
from hiermodels.builders.options import Options, as_list, documented, with_events
from hiermodels.data import categories, relations
from hiermodels.data import formula as formulas
from hiermodels.data.dataset import BINARY, Kind
from hiermodels.data.formula import outcomes
from hiermodels.data.formula.reading import spelled
from hiermodels.data.formula.terms import Formula, expand
from hiermodels.data.table import READING, Table, open_table
from hiermodels.errors import DataError, did_you_mean, listing
from hiermodels.families.base import Family
from hiermodels.model import Model, freeze_priors
from hiermodels.populations import chosen_shape

OTHERS = ("family", "link", "order", "population", "nu", "neighbours", "similarity")


def _roles(family: Family, parsed: Formula, columns: Mapping[str, Any]) -> dict[str, Any]:
    """The column for each role, from the keywords that were given."""
    given, allowed = {name: column for name, column in columns.items() if column is not None}, family.keywords
    for name, column in given.items():
        if name not in allowed:
            suited = [other.name for other in families.FAMILIES.values() if name in other.keywords]
            advice = " For survey weights, see means(over=)." * (name == "weights")
            raise DataError(
                f"{name}= (--{name}) does not apply to family={family.name!r}. It goes with {listing(suited)}.{advice}"
            )
        if np.ndim(column):
            raise DataError(f"{name} must be the name of a column. Add the values to the table.")
    sizes = [name for name in given if allowed[name] not in ("risk", "censored")]
    if parsed.failures and "failures" not in allowed:
        raise DataError("cbind(successes, failures) needs family='binomial' (--family binomial).")
    if len(sizes := ["cbind()"] * bool(parsed.failures) + sizes) > 1:
        raise DataError(f"Give {' or '.join(sizes[:2])}, not both.")
    return {allowed[name]: column for name, column in given.items()}


def _link(family: Family, link: str | None) -> dict[str, str]:
    """The option, unless it is the family's usual link."""
    name = family.link.name if link is None else str(link).lower()
    if name != family.link.name and name not in family.links:
        suited = [other.name for other in families.FAMILIES.values() if name in other.links]
        offered = listing(list(family.links) or [family.link.name])
        others = f" {name!r} goes with {listing(suited)}." if suited else ""
        raise ValueError(f"family={family.name!r} has no link {link!r}. It has {offered}.{others}")
    return {} if name == family.link.name else {"link": name}


def _with_events(
    table: Table, parsed: Formula, kind: Kind, reference: Any
) -> tuple[Table, dict[str, str], Mapping[str, Any] | None]:
    """As ``with_events``, for a binomial model of single trials. Any other refuses an outcome of two levels."""
    name = parsed.outcome.name
    if kind is not BINARY or parsed.outcome.function != "column":
        if parsed.is_factor or (parsed.outcome.function == "column" and categories.has_two_words(table, name)):
            raise DataError(
                f"The outcome {name!r} is a category. For one with two levels, give family='binomial' (--family "
                "binomial), and no trials. For ordered levels, give family='ordinal'."
            )
        return table, {}, reference
    return with_events(table, name, reference, parsed.is_factor)


def _by_factor(keyword: str, given: Any, parsed: Formula) -> dict[str, Any]:
    """A formula with one grouping factor need not name it."""
    names = list(dict.fromkeys(group.columns[0] for group in parsed.groups if len(group.columns) == 1))
    example = f'{keyword}={{"{(names or ["district"])[0]}": ...}}'
    is_map = isinstance(given, Mapping) and not any(spelled(name, names) for name in given) and len(given) > 1
    if not isinstance(given, Mapping) or is_map:
        if len(parsed.factors) != 1 or not names:
            raise DataError(f"Say which grouping column {keyword}= is for, as in {example}.")
        return {names[0]: given}
    for name in (name for name in given if not spelled(name, names)):
        raise DataError(
            f"{keyword}= names {name!r}, but the formula has no term (1 | {formulas.quote(name)})."
            f"{did_you_mean(name, names)} It takes a factor of one column, as in {example}."
        )
    return {str(spelled(name, names)): own for name, own in given.items()}


def _relations(parsed: Formula, rows: formulas.Rows, **given: Any) -> dict[str, relations.Relation]:
    found = {}
    for kind, by_factor in given.items():
        for name, own in ({} if by_factor is None else _by_factor(kind, by_factor, parsed)).items():
            if name in found:
                raise DataError(f"Give neighbours= or similarity= for {name!r}, not both.")
            found[name] = relations.read(kind, own, name, rows.labelled[name].labels)
    return found


@documented
def multilevel(
    data: Any,
    formula: str,
    *,
    family: str = "normal",
    link: str | None = None,
    trials: Any = None,
    failures: Any = None,
    weights: Any = None,
    exposure: Any = None,
    expected: Any = None,
    se: Any = None,
    variance: Any = None,
    censored: Any = None,
    order: Sequence[Any] | None = None,
    population: str = "normal",
    nu: float | None = None,
    neighbours: Any = None,
    similarity: Any = None,
    **options: Unpack[Options],
) -> Model:
    """A model in lme4's notation, with any number of nested or crossed factors. A formula never runs code.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow frame, a mapping of arrays, or the path of a CSV, TSV, Excel or Parquet file.
    formula
        Such as ``"maths ~ ses * sector + (ses | school)"``. It needs at least one group term. The outcome may be
        ``Surv(time, event)``. After a semicolon may come ``zero ~ ...``, ``sigma ~ ...`` or ``dispersion ~ ...``.
    family
        For measurements, "normal", "student_t", "lognormal", "gamma", "beta" or "weibull". For counts, "binomial",
        "poisson" or "negative_binomial". For ratings, "ordinal".
    link
        For the binomial and the ordinal: "logit", which is the default, "probit" or "cloglog".
    trials
        For the binomial, the column of trials. The formula may give them instead, as ``cbind(k, n - k) ~``. With no
        trials, each row is 0 or 1, or one of two levels, of which the second is the event.
    failures
        For the binomial, the column of failures, in place of ``trials``.
    weights
        As in lme4. For normal rows, the column of precisions: a row's variance is sigma² over its weight. For a
        binomial proportion, the column of its trials.
    exposure
        For the Poisson and the negative binomial, the column of exposures.
    expected
        For the binomial, the column of predicted risks, whose link is an offset. For the other counts, the column of
        expected events, in place of ``exposure``.
    se, variance
        For normal rows, the column of known errors, in one form or the other. There is then no ``sigma``.
    censored
        For measurements, a column of the words "left" (the truth is lower), "right" (it is higher) and "none".
    order
        For an ordinal outcome in words, the categories from the lowest to the highest.
    population
        "normal", or "student_t" if a few groups lie far from the rest. That needs one group term with one effect.
    nu
        For "student_t", the degrees of freedom, from 1 to 100. The default is 4.
    neighbours
        By grouping column, a map, as in ``{"district": pairs}``: a table or file with a pair of labels in each row, or
        a mapping from each label to its neighbours. Each area then borrows from its neighbours (BYM2).
    similarity
        By grouping column, a labelled covariance or correlation matrix of its levels, such as a phylogeny gives.
    **options
        The options that all builders share, such as ``priors``, ``reference`` and ``missing``.

    Returns
    -------
    Model
        Call its ``fit()`` or ``exact()``.

    Examples
    --------
    >>> model = hm.multilevel(hm.datasets.rat_growth(), "weight ~ day + (1 | rat)")
    >>> model.exact().population()["median"].round(1).to_dict()
    {'Intercept': 106.6, 'day': 6.2, 'tau[1|rat]': 14.4, 'sigma': 8.3}
    """
    keywords = {"trials": trials, "exposure": exposure, "expected": expected, "se": se, "variance": variance}
    keywords |= {"failures": failures, "weights": weights, "censored": censored}
    if options.get("covariates") or "group" in options:
        raise DataError("Write covariates and groups in the formula, as in 'y ~ age + (1 | hospital)'.")
    for name in set(options) - set(Options.__annotations__):
        raise TypeError(f"Unknown option {name!r}.{did_you_mean(name, [*Options.__annotations__, *keywords, *OTHERS])}")
    if isinstance(data, str) and "~" in data and not (isinstance(formula, str) and "~" in formula):
        raise DataError("The data come first and the formula second: hm.multilevel(data, 'y ~ x + (1 | g)').")
    chosen = families.named(family)
    shape = chosen_shape({"population": population, "nu": nu})
    if shape.spike is not None:
        raise ValueError(
            f"A multilevel model has no population={population!r}. For one estimate a group, use "
            f"hm.normal_normal(data, estimate=..., se=..., population={population!r}), and for the counts of two "
            "arms, hm.two_arm."
        )

    parsed = expand(formula)
    columns = _roles(chosen, parsed, keywords)
    own_options = {"family": chosen.name} | _link(chosen, link)
    chosen = families.for_formula(own_options, parsed, columns)
    outcome = chosen.outcome_kind(columns, bool(parsed.failures))
    reading: dict[str, Any] = {name: options.get(name) for name in READING}
    table = open_table(data, [*formulas.columns_used(formula), *columns.values()], **reading)
    event: dict[str, str] = {}
    words: tuple[str, ...] = ()
    reference = options.get("reference")
    if order is not None and not (chosen.is_ordered and parsed.outcome.function == "column"):
        raise DataError("order= (--order) lists the categories of a column under family='ordinal'. Leave it out.")
    if not chosen.is_ordered:
        table, event, reference = _with_events(table, parsed, outcome, reference)
    elif parsed.outcome.function == "column":
        table, words = outcomes.with_scores(table, parsed.outcome.name, None if order is None else as_list(order))
    if censored is not None:
        table = outcomes.with_sides(table, censored)
    kinds = chosen.kinds | {"censored": outcomes.SIDE}
    rows = formulas.read(
        table,
        formula,
        roles={"outcome": outcome} | {role: (column, kinds[role]) for role, column in columns.items()},
        rules=chosen.rules,
        categorical=as_list(options.get("categorical")),
        reference=reference,
        missing=options.get("missing", "raise"),
        totals=options.get("totals"),
    )
    priors, pooling = freeze_priors(options.get("priors")), options.get("pooling", "partial")
    # Expected events enter as an exposure does, so only this tells the questions which they are.
    is_expected = {"expected": True} if expected is not None and "exposure" in columns else {}
    return Model(
        "multilevel",
        replace(
            rows, categories=words, relations=_relations(parsed, rows, neighbours=neighbours, similarity=similarity)
        ),
        tuple((own_options | shape.options | is_expected | event).items()),
        priors,
        pooling,
    )
