"""The commands that ask any saved fit a question."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import Parameter

from hiermodels.cli.options import (
    Averaging,
    CellsFlags,
    Columns,
    Display,
    EffectFlags,
    File,
    Format,
    Printing,
    Probability,
    Reading,
    Scale,
    Summarising,
    Term,
    WordingFlags,
)

Adjusted = Annotated[bool, Parameter(help="Compare each group with its own expected value, given its covariates.")]


def summary(fit: File, /, *, printing: Summarising | None = None) -> int:
    """Print the results of a saved fit.

    Args:
        fit: A file written by --save.
    """
    from hiermodels.cli import saved

    return saved.summary(fit, printing or Summarising())


def report(fit: File, path: File, /, *, display: Display | None = None, wording: WordingFlags | None = None) -> int:
    """Write an HTML report of a saved fit.

    Args:
        fit: A file written by --save.
        path: The HTML file to write.
    """
    from hiermodels.cli import saved

    return saved.report(fit, path, display or Display(), wording or WordingFlags())


def groups(fit: File, /, *, parameter: Term = None, printing: Printing | None = None) -> int:
    """Each group's estimate, for every term or for one.

    Args:
        fit: A file written by --save.
    """
    from hiermodels.cli import saved

    return saved.groups(fit, parameter, printing or Printing())


def ranks(
    fit: File,
    /,
    *,
    above: float | None = None,
    top: int | None = None,
    by: Columns = None,
    adjusted: Adjusted = False,
    effect: EffectFlags | None = None,
    printing: Printing | None = None,
) -> int:
    """Rank the groups.

    Args:
        fit: A file written by --save.
        above: Add the probability that each effect is above this value, and the false-discovery rate.
        top: Add the probability of being among this many highest.
        by: Rank within each level of these columns. --parameter is then the column whose values compete.
    """
    from hiermodels.cli import saved

    return saved.ranks(fit, above, top, by, adjusted, effect or EffectFlags(), printing or Printing())


def exceedance(
    fit: File,
    /,
    *,
    above: str | None = None,
    below: str | None = None,
    adjusted: Adjusted = False,
    effect: EffectFlags | None = None,
    scale: Scale = None,
    format: Format = "table",
) -> int:
    """The probability that each group passes a threshold, with false-discovery rates.

    Args:
        fit: A file written by --save.
        above: A number on the scale shown, or centre for the population's centre. The default is --above centre.
        below: The same, for the other direction.
    """
    from hiermodels.cli import saved

    return saved.exceedance(fit, above, below, adjusted, effect or EffectFlags(), Printing(scale=scale, format=format))


def outliers(fit: File, /, *, fdr: float = 0.05, effect: EffectFlags | None = None, format: Format = "table") -> int:
    """How surprising each group is, given all the others.

    Args:
        fit: A file written by --save.
        fdr: The share of false flags to allow among the outliers.
    """
    from hiermodels.cli import saved

    return saved.answer(fit, format, lambda posterior: posterior.outliers(fdr=fdr, **asdict(effect or EffectFlags())))


def standardized(
    fit: File,
    /,
    *,
    parameter: Term = None,
    against: Literal["typical", "expected", "overall"] = "typical",
    printing: Printing | None = None,
) -> int:
    """Observed and expected events, with risk-standardised ratios and rates.

    Args:
        fit: A file written by --save.
        against: The standard: a typical group, the model's --expected column, or the pooled rate.
    """
    from hiermodels.cli import saved

    return saved.standardized(fit, parameter, against, printing or Printing())


def contrast(
    fit: File,
    a: str,
    b: str,
    /,
    *,
    covariate: str | None = None,
    averaging: Averaging | None = None,
    effect: EffectFlags | None = None,
    printing: Printing | None = None,
) -> int:
    """Compare two groups, or two values of a covariate.

    Args:
        fit: A file written by --save.
        a: The first label or value.
        b: The second label or value.
        covariate: The covariate whose values A and B are.
    """
    from hiermodels.cli import saved

    options = {"covariate": covariate, **asdict(effect or EffectFlags())}
    return saved.average(fit, "contrast", averaging, printing, a, b, **options)


def means(fit: File, /, *, averaging: Averaging | None = None, printing: Printing | None = None) -> int:
    """The mean outcome, risk or rate by arm, subgroup, time or group.

    Args:
        fit: A file written by --save.
    """
    from hiermodels.cli import saved

    return saved.average(fit, "means", averaging, printing)


def survival(
    fit: File,
    /,
    *,
    times: list[str] | None = None,
    surviving: float | None = None,
    averaging: Averaging | None = None,
    printing: Printing | None = None,
) -> int:
    """The probability of lasting beyond some times, or the time that some share lasts.

    Args:
        fit: A file written by --save.
        times: As in 12,24,36. The default is a few round ones that span the data.
        surviving: Give the time at which the curve falls to this share. For the median time it is 0.5.
    """
    from hiermodels.cli import saved

    return saved.survival(fit, times, surviving, averaging, printing or Printing())


def pairwise(
    fit: File,
    column: str,
    /,
    *,
    against: str | None = None,
    ratio: bool = False,
    split: bool = False,
    averaging: Averaging | None = None,
    printing: Printing | None = None,
) -> int:
    """Differences in the mean outcome between the values of a column.

    Args:
        fit: A file written by --save.
        column: A predictor or a grouping column.
        against: The value to compare each other one with. The default is every pair.
        ratio: Give ratios in place of differences.
        split: Compare the parts into which the column splits --over, in place of setting it in every row.
    """
    from hiermodels.cli import saved

    return saved.average(fit, "pairwise", averaging, printing, column, against=against, ratio=ratio, split=split)


def slopes(fit: File, column: str, /, *, averaging: Averaging | None = None, printing: Printing | None = None) -> int:
    """The change in the mean outcome for one more unit of a number.

    Args:
        fit: A file written by --save.
        column: A numeric predictor.
    """
    from hiermodels.cli import saved

    return saved.average(fit, "slopes", averaging, printing, column)


def joint_test(
    fit: File, /, *, term: str | None = None, averaging: Averaging | None = None, format: Format = "table"
) -> int:
    """Whether a term could have no effect, averaged over the terms that it interacts with.

    Args:
        fit: A file written by --save.
        term: A covariate, or a term of the formula. The default is each in turn.
    """
    from hiermodels.cli import saved

    return saved.answer(fit, format, lambda own: own.joint_test(term, **saved.averaged(own, averaging)))


def r2(fit: File, /, *, prob: Probability = 0.95, averaging: Averaging | None = None, format: Format = "table") -> int:
    """The share of the variance that the covariates explain, alone and with the groups.

    Args:
        fit: A file written by --save.
    """
    from hiermodels.cli import saved

    return saved.answer(fit, format, lambda own: own.r2(prob, **saved.averaged(own, averaging)))


def risk_difference(
    fit: File, /, *risks: float, cells: CellsFlags | None = None, printing: Printing | None = None
) -> int:
    """For two-arm studies, the treated risk minus the control risk.

    Args:
        fit: A file written by --save.
        risks: One or more risks in the control arm, on the scale shown.
    """
    from hiermodels.cli import saved

    return saved.average(fit, "risk_difference", cells, printing, list(risks))


def table(*fits: File, digits: int | None = None, printing: Printing | None = None) -> int:
    """Several models side by side, with spreads, ICC and R², for a manuscript.

    Args:
        fits: Files written by --save. Each column is named after its file.
        digits: The number of decimals. By default each row has as many as its intervals need.
    """
    from hiermodels.cli import saved

    return saved.table(fits, digits, printing or Printing())


def compare(*fits: File, by: str | None = None, format: Format = "table") -> int:
    """Score models of the same data by how well they predict what is left out.

    Args:
        fits: Files written by --save. With only one, its poolings are compared.
        by: What to leave out: row, or a factor. The default is the factor with the most levels.
    """
    from hiermodels.cli import saved

    return saved.compare(fits, by, format)


def heterogeneity(fit: File, /, *, printing: Printing | None = None) -> int:
    """How much the groups differ: each sd, and I² or each level's share of the variance.

    Args:
        fit: A file written by --save.
    """
    from hiermodels.cli import saved

    printing = printing or Printing()
    return saved.answer(fit, printing.format, lambda posterior: posterior.heterogeneity(**printing.shown))


def predict(
    fit: File,
    file: File,
    /,
    *,
    effect: bool = False,
    total: bool = False,
    reading: Reading | None = None,
    printing: Printing | None = None,
) -> int:
    """Predict future observations.

    Args:
        fit: A file written by --save.
        file: New rows, with the fit's columns for the groups, the covariates and any trials, exposure, se or time.
        effect: Give the underlying rate, mean or curve, without the noise of an observation.
        total: Give the sum over all the rows.
    """
    from hiermodels.cli import saved

    return saved.predict(fit, file, effect, total, reading or Reading(), printing or Printing())


COMMANDS: list[Callable[..., int]] = [
    summary,
    report,
    groups,
    ranks,
    exceedance,
    outliers,
    standardized,
    contrast,
    means,
    survival,
    pairwise,
    slopes,
    joint_test,
    r2,
    risk_difference,
    table,
    compare,
    heterogeneity,
    predict,
]
