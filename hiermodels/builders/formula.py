"""The builder for models from a formula."""

from collections.abc import Iterator, Mapping
from typing import Any, Unpack

import numpy as np

from hiermodels.builders.options import Options, as_list, documented, with_events
from hiermodels.data import categories
from hiermodels.data import formula as formulas
from hiermodels.data.dataset import BINARY, COUNT, NUMBER, Kind, Rule
from hiermodels.data.formula.terms import Formula, expand
from hiermodels.data.formula.trials import PROPORTION
from hiermodels.data.table import READING, Table, open_table
from hiermodels.errors import DataError, check_choice, did_you_mean, listing
from hiermodels.hierarchies.multilevel import LIKELIHOODS, ROLES
from hiermodels.hierarchies.shaped import population_options
from hiermodels.model import Model, freeze_priors

OTHER_NAMES = {"gaussian": "normal", "bernoulli": "binomial", "negbinomial": "negative_binomial"}
SHAPE = ("population", "nu")
# For each family, the role that each keyword gives its column.
KEYWORDS = {
    "normal": {"se": "se", "variance": "variance"},
    "binomial": {"trials": "trials", "failures": "failures", "weights": "weights", "expected": "risk"},
    "poisson": {"exposure": "exposure", "expected": "exposure"},
    "negative_binomial": {"exposure": "exposure", "expected": "exposure"},
}


def _roles(family: str, parsed: Formula, columns: Mapping[str, Any]) -> dict[str, Any]:
    """The column for each role, from the keywords that were given."""
    given, allowed = {name: column for name, column in columns.items() if column is not None}, KEYWORDS[family]
    for name, column in given.items():
        if name not in allowed:
            suited = [own for own, keywords in KEYWORDS.items() if name in keywords]
            advice = " For known errors give se=, and for survey weights see means(over=)." * (name == "weights")
            raise DataError(
                f"{name}= (--{name}) does not apply to family={family!r}. It goes with {listing(suited)}.{advice}"
            )
        if np.ndim(column):
            raise DataError(f"{name} must be the name of a column. Add the values to the table.")
    sizes = [name for name in given if allowed[name] != "risk"]
    if parsed.failures and family != "binomial":
        raise DataError("cbind(successes, failures) needs family='binomial' (--family binomial).")
    if len(sizes := ["cbind()"] * bool(parsed.failures) + sizes) > 1:
        raise DataError(f"Give {' or '.join(sizes[:2])}, not both.")
    return {allowed[name]: column for name, column in given.items()}


def _outcome_kind(family: str, parsed: Formula, roles: Mapping[str, Any]) -> Kind:
    if "weights" in roles:
        return PROPORTION
    if family == "binomial" and not (parsed.failures or roles.keys() & {"trials", "failures"}):
        return BINARY
    return NUMBER if family == "normal" else COUNT


def _with_events(
    table: Table, parsed: Formula, kind: Kind, reference: Any
) -> tuple[Table, dict[str, str], Mapping[str, Any] | None]:
    """As ``with_events``, for a binomial model of single trials. Any other refuses an outcome of two levels."""
    name = parsed.outcome.name
    if kind is not BINARY or parsed.outcome.function != "column":
        if parsed.is_factor or (parsed.outcome.function == "column" and categories.has_two_words(table, name)):
            raise DataError(
                f"The outcome {name!r} is a category. For one with two levels, give family='binomial' (--family "
                "binomial), and no trials."
            )
        return table, {}, reference
    return with_events(table, name, reference, parsed.is_factor)


def _rules(values: Mapping[str, np.ndarray]) -> Iterator[Rule]:
    if "trials" in values:
        yield Rule("outcome", values["outcome"] > values["trials"], "no more than the row's trials")
    if "exposure" in values:
        yield Rule("outcome", (values["outcome"] > 0) & (values["exposure"] == 0), "no events, as the exposure is 0")


@documented
def multilevel(
    data: Any,
    formula: str,
    *,
    family: str = "normal",
    trials: Any = None,
    failures: Any = None,
    weights: Any = None,
    exposure: Any = None,
    expected: Any = None,
    se: Any = None,
    variance: Any = None,
    population: str = "normal",
    nu: float | None = None,
    **options: Unpack[Options],
) -> Model:
    """A model in lme4's notation, with any number of nested or crossed factors. A formula never runs code.

    Parameters
    ----------
    data
        A pandas, Polars or Arrow frame, a mapping of arrays, or the path of a CSV, TSV, Excel or Parquet file.
    formula
        Such as ``"maths ~ ses * sector + (ses | school)"``. It needs at least one group term.
    family
        "normal", "binomial", "poisson" or "negative_binomial".
    trials
        For the binomial, the column of trials. The formula may give them instead, as ``cbind(k, n - k) ~``. With no
        trials, each row is 0 or 1, or one of two levels, of which the second is the event.
    failures
        For the binomial, the column of failures, in place of ``trials``.
    weights
        For a binomial proportion, the column of its trials, as in lme4.
    exposure
        For the Poisson and the negative binomial, the column of exposures.
    expected
        For the binomial, the column of predicted risks, whose logit is an offset. For the other counts, the column of
        expected events, in place of ``exposure``.
    se, variance
        For normal rows, the column of known errors, in one form or the other. There is then no ``sigma``.
    population
        "normal", or "student_t" if a few groups lie far from the rest. That needs one group term with one effect.
    nu
        For "student_t", the degrees of freedom, from 1 to 100. The default is 4.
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
    keywords |= {"failures": failures, "weights": weights}
    if options.get("covariates") or "group" in options:
        raise DataError("Write covariates and groups in the formula, as in 'y ~ age + (1 | hospital)'.")
    for name in set(options) - set(Options.__annotations__):
        raise TypeError(f"Unknown option {name!r}.{did_you_mean(name, [*Options.__annotations__, *keywords, *SHAPE])}")
    if isinstance(data, str) and "~" in data and not (isinstance(formula, str) and "~" in formula):
        raise DataError("The data come first and the formula second: hm.multilevel(data, 'y ~ x + (1 | g)').")
    family = str(family).lower().replace("-", "_").replace(" ", "_")
    family = OTHER_NAMES.get(family, family)
    check_choice("family", family, tuple(LIKELIHOODS))
    if population == "spike_slab":
        raise ValueError(
            "A multilevel model has no population='spike_slab'. For one estimate a group, use hm.normal_normal(data, "
            "estimate=..., se=..., population='spike_slab'), and for the counts of two arms, hm.two_arm."
        )
    check_choice("population", population, ("normal", "student_t"))
    shape = population_options(population, nu, None)

    parsed = expand(formula)
    columns = _roles(family, parsed, keywords)
    outcome = _outcome_kind(family, parsed, columns)
    reading: dict[str, Any] = {name: options.get(name) for name in READING}
    table = open_table(data, [*formulas.columns_used(formula), *columns.values()], **reading)
    table, event, reference = _with_events(table, parsed, outcome, options.get("reference"))
    rows = formulas.read(
        table,
        formula,
        roles={"outcome": outcome} | {role: (column, ROLES[role]) for role, column in columns.items()},
        rules=_rules,
        categorical=as_list(options.get("categorical")),
        reference=reference,
        missing=options.get("missing", "raise"),
        totals=options.get("totals"),
    )
    priors, pooling = freeze_priors(options.get("priors")), options.get("pooling", "partial")
    # Expected events enter as an exposure does, so only this tells the questions which they are.
    is_expected = {"expected": True} if expected is not None and "exposure" in columns else {}
    return Model("multilevel", rows, tuple(({"family": family} | shape | is_expected | event).items()), priors, pooling)
