"""The commands that fit a model."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from hiermodels.cli import entries
from hiermodels.cli.options import (
    ArmColumns,
    Columns,
    Common,
    File,
    FormulaFlags,
    Method,
    Modelling,
    OneLevelFlags,
    OnePrior,
    Output,
    Pooling,
    Population,
    Priors,
    Textbook,
)


def _analyse(builder: str, file: Path, modelling: Modelling, common: Common | None, columns: dict[str, Any]) -> int:
    from hiermodels.cli import fitting

    return fitting.analyse(builder, file, modelling, common or Common(), columns)


def beta_binomial(
    file: File,
    /,
    *,
    successes: str,
    trials: str | None = None,
    failures: str | None = None,
    group: list[str] | None = None,
    period: str | None = None,
    modelling: Textbook | None = None,
    common: Common | None = None,
) -> int:
    """Rates, from successes in trials.

    Args:
        file: The data, or - for standard input.
        successes: The column of successes.
        trials: The column of trials. Leave it out for rows of 0 or 1.
        failures: The column of failures, in place of --trials.
        group: The column of labels, which may be repeated. Leave it out for one group a row.
        period: A column of times, to check for a trend.
    """
    columns = {"successes": successes, "trials": trials, "failures": failures, "group": group, "period": period}
    return _analyse("beta_binomial", file, modelling or Textbook(), common, columns)


def gamma_poisson(
    file: File,
    /,
    *,
    events: str,
    exposure: str | None = None,
    expected: str | None = None,
    group: list[str] | None = None,
    period: str | None = None,
    modelling: Textbook | None = None,
    common: Common | None = None,
) -> int:
    """Rates, from events in some exposure.

    Args:
        file: The data, or - for standard input.
        events: The column of events.
        exposure: The column of time or population at risk.
        expected: The column of expected events, in place of exposure.
        group: The column of labels, which may be repeated. Leave it out for one group a row.
        period: A column of times, to check for a trend.
    """
    columns = {"events": events, "exposure": exposure, "expected": expected, "group": group, "period": period}
    return _analyse("gamma_poisson", file, modelling or Textbook(), common, columns)


def normal_normal(
    file: File,
    /,
    *,
    estimate: str | None = None,
    se: str | None = None,
    variance: str | None = None,
    value: str | None = None,
    sigma: float | None = None,
    group: list[str] | None = None,
    shape: Population | None = None,
    modelling: Textbook | None = None,
    common: Common | None = None,
) -> int:
    """Means, from estimates with standard errors or from raw measurements.

    Args:
        file: The data, or - for standard input.
        estimate: The column of estimates, one for each group.
        se: The column of their standard errors.
        variance: The column of their variances, in place of --se.
        value: The column of raw measurements, in place of --estimate.
        sigma: The sd of one raw measurement, if it is known.
        group: The column of labels, which may be repeated.
    """
    columns = {"estimate": estimate, "se": se, "variance": variance, "value": value, "sigma": sigma, "group": group}
    return _analyse("normal_normal", file, modelling or Textbook(), common, columns | asdict(shape or Population()))


def linear_growth(
    file: File,
    /,
    *,
    group: list[str] | None = None,
    value: str | None = None,
    time: str | None = None,
    origin: str | None = None,
    correlated: Annotated[bool, Parameter(negative=("--no-correlated", "--uncorrelated"))] = True,
    wide: bool = False,
    times: Annotated[Columns, Parameter(alias="--columns")] = None,
    modelling: Textbook | None = None,
    common: Common | None = None,
) -> int:
    """A straight line over time for each group.

    Args:
        file: The data, or - for standard input.
        group: The column of labels, which may be repeated.
        value: The column of measurements.
        time: The column of times or dates.
        origin: The time at which the intercept is measured. The default is the mean time.
        correlated: Whether intercepts and slopes may be correlated.
        wide: The file has a column for each time or, with --time and no --group, for each group.
        times: Those columns, if there are others. Give a time that a header lacks as in baseline=0.
    """
    columns: dict[str, Any] = {"group": group, "value": value, "time": time, "origin": origin, "correlated": correlated}
    columns["wide"] = entries.wide_columns(times) if times else wide
    return _analyse("linear_growth", file, modelling or Textbook(), common, columns)


def multilevel(
    file: File,
    formula: str,
    /,
    *,
    family: str = "normal",
    link: str | None = None,
    trials: str | None = None,
    failures: str | None = None,
    weights: str | None = None,
    exposure: str | None = None,
    expected: str | None = None,
    se: str | None = None,
    variance: str | None = None,
    censored: str | None = None,
    order: list[str] | None = None,
    population: str = "normal",
    nu: float | None = None,
    neighbours: list[str] | None = None,
    similarity: list[str] | None = None,
    modelling: FormulaFlags | None = None,
    common: Common | None = None,
) -> int:
    """Nested or crossed groups, and covariates of rows, from a formula.

    Args:
        file: The data, or - for standard input.
        formula: In lme4's notation and in quotes, as in 'maths ~ ses + (1 | school)'.
        family: normal, student-t, lognormal, gamma, beta, weibull, binomial, poisson, negative-binomial or ordinal.
        link: For binomial and ordinal: logit, probit or cloglog.
        trials: For binomial, the column of trials. Leave it out for rows of 0 or 1, or of two levels.
        failures: For binomial, the column of failures, in place of --trials.
        weights: For normal, the column of precisions. For a binomial proportion, that of its trials.
        exposure: For poisson and negative-binomial, the column of time or population at risk.
        expected: The column of predicted risks for binomial, or of expected events for the other counts.
        se: For normal, the column of each row's known standard error.
        variance: The column of known variances, in place of --se.
        censored: For measurements, a column of the words left, right and none.
        order: For ordinal, the categories from the lowest to the highest, as in poor,fair,good.
        population: The shape of the effects: normal or, for one term with one effect, student-t.
        nu: For student-t, the degrees of freedom. The default is 4.
        neighbours: A grouping column and a file with a pair of neighbours in each row, as in district=pairs.csv.
        similarity: A grouping column and a file with a labelled correlation matrix, as in species=matrix.csv.
    """
    if "~" in str(file) and "~" not in formula:
        raise ValueError("The file comes first and the formula second: multilevel data.csv 'y ~ x + (1 | g)'.")
    columns = {"trials": trials, "exposure": exposure, "expected": expected, "se": se, "variance": variance}
    columns |= {"failures": failures, "weights": weights, "censored": censored}
    choices: dict[str, Any] = {
        "formula": formula,
        "family": family,
        "population": population.replace("-", "_"),
        "nu": nu,
    }
    choices |= {"link": link, "order": entries.names(order) or None}
    choices |= {
        "neighbours": entries.files("--neighbours", neighbours),
        "similarity": entries.files("--similarity", similarity),
    }
    return _analyse("multilevel", file, modelling or FormulaFlags(), common, choices | columns)


def two_arm(
    file: File,
    /,
    *,
    group: list[str] | None = None,
    columns: ArmColumns | None = None,
    shape: Population | None = None,
    modelling: OneLevelFlags | None = None,
    common: Common | None = None,
) -> int:
    """Odds or rate ratios, from the events in each study's two arms.

    Args:
        file: The studies, or - for standard input.
        group: The column of labels, which may be repeated. Leave it out to number the studies.
    """
    named = {"group": group} | asdict(columns or ArmColumns()) | asdict(shape or Population())
    return _analyse("two_arm", file, modelling or OneLevelFlags(), common, named)


def example(
    name: Literal["rat-tumors", "pumps", "eight-schools", "rat-growth"],
    /,
    *,
    priors: Priors = "textbook",
    prior: OnePrior = None,
    pooling: Pooling = "partial",
    method: Method | None = None,
    output: Output | None = None,
) -> int:
    """Fit one of the four classic data sets, with its textbook priors.

    Args:
        name: The data set.
    """
    from hiermodels.cli import fitting

    return fitting.example(name, priors, prior, pooling, method or Method(), output or Output())


COMMANDS: list[Callable[..., int]] = [
    beta_binomial,
    gamma_poisson,
    normal_normal,
    linear_growth,
    multilevel,
    two_arm,
    example,
]
