"""The commands before and after a meta-analysis."""

from collections.abc import Callable
from typing import Annotated, Literal

from cyclopts import Parameter

from hiermodels.cli.options import Columns, File, Missing, Printing, Reading, StudyColumns, Totals


def effect_sizes(
    measure: Literal[
        "log-odds-ratio",
        "log-risk-ratio",
        "risk-difference",
        "log-rate-ratio",
        "mean-difference",
        "hedges-g",
        "fisher-z",
        "logit-proportion",
        "from-confidence-interval",
    ],
    file: File,
    /,
    *,
    add: float | None = None,
    level: float | None = None,
    log: Annotated[bool | None, Parameter(negative="--no-log")] = None,
    columns: StudyColumns | None = None,
    reading: Reading | None = None,
    missing: Missing = "raise",
    totals: Totals = None,
) -> int:
    """Print a study table as CSV with the columns estimate and se, for normal-normal.

    Args:
        measure: The effect of treated against control, a correlation or a proportion.
        file: The studies, or - for standard input.
        add: For counts, what to add to each cell of a study with a zero cell. By default 0.5, unless events are rare.
        level: For confidence intervals, their level. The default is 0.95.
        log: For confidence intervals of ratios, take logarithms first.
    """
    from hiermodels.cli import fitting

    options = {"add": add, "level": level, "log": log}
    rows = {"missing": missing, "totals": totals}
    return fitting.effect_sizes(measure, file, options, columns or StudyColumns(), reading or Reading(), rows)


def studies(fit: File, /, *, printing: Printing | None = None) -> int:
    """Each study's own and shrunken estimates, and its weight.

    Args:
        fit: A meta-analysis, written by --save.
    """
    from hiermodels.cli import saved

    return saved.review(fit, printing or Printing(), lambda review: review.studies())


def leave_one_out(fit: File, /, *, printing: Printing | None = None) -> int:
    """The pooled effect without each study in turn.

    Args:
        fit: A meta-analysis, written by --save.
    """
    from hiermodels.cli import saved

    return saved.review(fit, printing or Printing(), lambda review: review.leave_one_out())


def cumulative(fit: File, /, *, order: Columns = None, printing: Printing | None = None) -> int:
    """The pooled effect as each study is added.

    Args:
        fit: A meta-analysis, written by --save.
        order: Every study's label, in the order to add them. The default is the order of the rows.
    """
    from hiermodels.cli import saved

    return saved.review(fit, printing or Printing(), lambda review: review.cumulative(order))


def small_study_effects(fit: File, /, *, printing: Printing | None = None) -> int:
    """Whether small studies differ from large ones, as under publication bias.

    Args:
        fit: A meta-analysis, written by --save.
    """
    from hiermodels.cli import saved

    return saved.review(fit, printing or Printing(), lambda review: review.small_study_effects())


def as_prior(
    fit: File,
    /,
    *,
    components: int | None = None,
    robust: float = 0.0,
    sigma: float | None = None,
    at: list[str] | None = None,
    update: tuple[float, float] | None = None,
    format: Literal["table", "csv", "json"] = "table",
) -> int:
    """Turn a saved fit into a prior for the next study.

    Args:
        fit: A file written by --save.
        components: The size of the mixture. The default is the smallest that fits well.
        robust: The weight of an added vague component, such as 0.2.
        sigma: For estimates with standard errors, the sd of one subject's outcome, which --robust needs.
        at: A covariate of the next study, as in --at dose=10. May be repeated.
        update: Give the posterior after these successes and trials, events and exposure, or estimate and se.
        format: Readable text, the components as CSV, or the whole mixture as JSON.
    """
    from hiermodels.cli import saved

    return saved.as_prior(fit, components, robust, sigma, at, update, format)


COMMANDS: list[Callable[..., int]] = [effect_sizes, studies, leave_one_out, cumulative, small_study_effects, as_prior]
