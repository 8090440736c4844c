"""The options that commands share. Nothing heavy is imported, so that ``--help`` is instant."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter, Token

from hiermodels.cli import entries

COLUMNS = Group.create_ordered("Columns, if they are not named like their options")
AVERAGING = Group.create_ordered("Averaging")
MODEL, METHOD, READING, OUTPUT = (Group.create_ordered(name) for name in ("Model", "Method", "Reading", "Output"))

File = Annotated[Path, Parameter(allow_leading_hyphen=True)]
Columns = Annotated[list[str] | None, Parameter(consume_multiple=True)]
Missing = Annotated[
    Literal["raise", "drop"],
    Parameter(group=READING, help="Stop at missing values, or drop their rows and say how many."),
]
Totals = Annotated[
    Literal["drop", "keep"] | None,
    Parameter(group=READING, help="Leave out rows that only seem to be totals, or fit every row."),
]
Priors = Annotated[Literal["default", "textbook"], Parameter(group=MODEL, help="The set of hyperpriors.")]
OnePrior = Annotated[
    list[str] | None,
    Parameter(group=MODEL, help='Replace one prior, as in --prior "tau=HalfNormal(0.5)". May be repeated.'),
]
Pooling = Annotated[
    Literal["partial", "complete", "none"],
    Parameter(group=MODEL, help="The hierarchy, one common effect, or each group alone."),
]
Format = Annotated[Literal["table", "csv", "json"], Parameter(group=OUTPUT, help="Readable text, CSV or JSON.")]
Scale = Annotated[
    str | None,
    Parameter(
        group=OUTPUT,
        help="Show effects times a number, such as 1000; or exp for log ratios, tanh for Fisher's z, expit for logits.",
    ),
]
Probability = Annotated[
    float, Parameter(alias="--interval", group=OUTPUT, help="The probability inside each interval.")
]
Term = Annotated[
    str | None,
    Parameter(help="Which effect: intercept or slope for growth, or a formula's factor or term, such as '1|school'."),
]


@Parameter(name="*", group=MODEL)
@dataclass
class Modelling:
    prior: OnePrior = None
    categorical: Columns = None
    "Covariates whose numbers are codes for categories."
    reference: list[str] | None = None
    "The level with which a category's others are compared, as in --reference arm=placebo. May be repeated."
    by: Columns = None
    "Fit one hierarchy for each value of these columns."


@Parameter(name="*", group=MODEL)
@dataclass
class FormulaFlags(Modelling):
    prior: Annotated[
        list[str] | None,
        Parameter(help='Replace one prior, as in --prior "tau[1|school]=HalfNormal(0.5)". May be repeated.'),
    ] = None
    pooling: Literal["partial", "complete"] = "partial"
    "The hierarchy, or no differences between groups."


@Parameter(name="*", group=MODEL)
@dataclass
class OneLevelFlags(Modelling):
    covariates: Annotated[Columns, Parameter(alias="--covariate")] = None
    "Columns that describe whole groups."
    pooling: Pooling = "partial"


@Parameter(name="*", group=MODEL)
@dataclass
class Textbook(OneLevelFlags):
    priors: Priors = "default"


def _with_underscores(_: type, tokens: Sequence[Token]) -> str:
    return tokens[0].value.replace("-", "_")


@Parameter(name="*", group=MODEL)
@dataclass
class Population:
    population: Annotated[str, Parameter(converter=_with_underscores)] = "normal"
    "The shape of the effects: normal, student-t if a few lie far out, or spike-slab if most are exactly null."
    nu: float | None = None
    "For student-t, the degrees of freedom. The default is 4."
    null: float | None = None
    "For spike-slab, the value of no effect. The default is 0."


@Parameter(name="*", group=METHOD)
@dataclass
class Method:
    method: Literal["nuts", "exact", "empirical-bayes"] = "nuts"
    "Sample, integrate on a grid, or fix the hyperparameters at their best fit."
    seed: int | None = None
    "Makes the draws repeatable."
    draws: int = 1000
    "Draws in each chain."
    chains: int = 4
    "Number of chains."
    tune: int | None = None
    "Tuning steps. Setting this or --target-accept turns off automatic reruns."
    target_accept: float | None = None
    "NUTS's target acceptance rate."

    @property
    def sampling(self) -> dict[str, Any]:
        return {"draws": self.draws, "chains": self.chains, "tune": self.tune, "target_accept": self.target_accept}


@Parameter(name="*", group=METHOD)
@dataclass
class SharedMethod(Method):
    scheduler: str | None = None
    "With --by, the address of a Dask scheduler to run on."
    workers: int | None = None
    "With --by, the number of processes on this machine."


@Parameter(name="*", group=READING)
@dataclass
class Reading:
    sep: str | None = None
    "The character between cells, if it is not a comma, semicolon, tab or |."
    sheet: str | None = None
    "The workbook's sheet, if more than one has the columns."
    encoding: str | None = None
    "The text file's encoding, if it is not UTF-8, such as cp1252."
    decimal: Literal[".", ","] | None = None
    "The decimal mark, if the numbers leave it in doubt."
    date_order: Literal["day-first", "month-first", "year-month"] | None = None
    "How to read a date such as 01/02/2024 or 202401, if the others leave it in doubt."
    na_values: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    "A value that stands for a missing one: 999, or age=999 for one column, or country= for none. May be repeated."

    @property
    def given(self) -> dict[str, Any]:
        return asdict(self) | {"na_values": entries.missing_values(self.na_values)}


@Parameter(name="*", group=OUTPUT)
@dataclass
class Display:
    prob: Probability = 0.95
    scale: Scale = None

    @property
    def shown(self) -> dict[str, Any]:
        from hiermodels.questions.scale import CURVES  # NumPy is slow to import.

        if self.scale is None or self.scale in CURVES:
            return {"prob": self.prob, "scale": self.scale}
        try:
            return {"prob": self.prob, "scale": float(self.scale)}
        except ValueError:
            raise ValueError(f"--scale must be a number or one of {', '.join(CURVES)}, not {self.scale!r}.") from None


@Parameter(name="*", group=OUTPUT)
@dataclass
class Printing(Display):
    format: Format = "table"


@Parameter(name="*", group=OUTPUT)
@dataclass
class Summarising(Printing):
    all_groups: bool = False
    "List every group in the readable summary, however many there are."


@Parameter(name="*", group=OUTPUT)
@dataclass
class WordingFlags:
    title: str | None = None
    "The report's title."
    outcome_name: str | None = None
    "What the report calls the outcome, such as 'death rate'."
    unit: str | None = None
    "Its unit on the scale shown, such as 'per 1,000 operations'."

    @property
    def given(self) -> dict[str, Any]:
        words = {"title": self.title, "outcome": self.outcome_name, "unit": self.unit}
        return {name: text for name, text in words.items() if text is not None}


@Parameter(name="*", group=OUTPUT)
@dataclass
class Output(Summarising):
    save: Path | None = None
    "Save the fit to this netCDF file."
    report: Path | None = None
    "Write an HTML report to this file."
    wording: WordingFlags = field(default_factory=WordingFlags)


@Parameter(name="*")
@dataclass
class Common:
    method: SharedMethod = field(default_factory=SharedMethod)
    reading: Reading = field(default_factory=Reading)
    missing: Missing = "raise"
    totals: Totals = None
    output: Output = field(default_factory=Output)


@Parameter(name="*")
@dataclass
class EffectFlags:
    parameter: Term = None
    time: str | None = None
    "For growth, use the level at this time or date."


@Parameter(name="*", group=AVERAGING)
@dataclass
class CellsFlags:
    by: Columns = None
    "Give an answer for each value of these predictors or grouping columns."
    at: list[str] | None = None
    "Values to set in every row, as in --at day=0,7,14. May be repeated."


@Parameter(name="*", group=AVERAGING)
@dataclass
class Averaging(CellsFlags):
    over: Path | None = None
    "A file of rows to average over in place of the fitted ones, such as a census. --by then splits it."
    weights: str | None = None
    "The column of that file which weights its rows."
    groups: Literal["population", "typical", "new"] = "population"
    "For factors that are not named: average over their groups, set their effects to zero, or take one new group."
    reading: Reading = field(default_factory=Reading)


@Parameter(name="*", group=COLUMNS)
@dataclass
class ArmColumns:
    treated_events: str | None = None
    control_events: str | None = None
    treated_total: str | None = None
    control_total: str | None = None
    treated_exposure: str | None = None
    control_exposure: str | None = None


@Parameter(name="*", group=COLUMNS)
@dataclass
class StudyColumns(ArmColumns):
    treated_mean: str | None = None
    control_mean: str | None = None
    treated_sd: str | None = None
    control_sd: str | None = None
    correlation: str | None = None
    events: str | None = None
    total: str | None = None
    estimate: str | None = None
    lower: str | None = None
    upper: str | None = None
