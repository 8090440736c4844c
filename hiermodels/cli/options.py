"""The options that commands share. Nothing heavy is imported, so that ``--help`` is instant."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

MODEL, METHOD, READING, OUTPUT = (Group.create_ordered(name) for name in ("Model", "Method", "Reading", "Output"))

File = Annotated[Path, Parameter(allow_leading_hyphen=True)]


@Parameter(name="*", group=MODEL)
@dataclass
class Modelling:
    priors: Literal["default", "textbook"] = "default"
    "The set of hyperpriors."
    prior: list[str] | None = None
    'Replace one prior, as in `--prior "tau=HalfNormal(0.5)"`. May be repeated.'
    pooling: Literal["partial", "complete", "none"] = "partial"
    "The hierarchy, one common effect, or each group alone."
    covariates: list[str] | None = None
    "A column that describes whole groups. May be repeated."
    categorical: list[str] | None = None
    "A covariate whose numbers are codes for categories. May be repeated."
    by: list[str] | None = None
    "Fit one hierarchy for each value of this column. May be repeated."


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
    scheduler: str | None = None
    "With --by, the address of a Dask scheduler to run on."

    @property
    def sampling(self) -> dict[str, Any]:
        return {"draws": self.draws, "chains": self.chains, "tune": self.tune, "target_accept": self.target_accept}


@Parameter(name="*", group=READING)
@dataclass
class Reading:
    sheet: str | None = None
    "The workbook's sheet, if more than one has the columns."
    encoding: str | None = None
    "The text file's encoding, if it is not UTF-8, such as cp1252."
    decimal: Literal[".", ","] | None = None
    "The decimal mark, if the numbers leave it in doubt."


@Parameter(name="*", group=OUTPUT)
@dataclass
class Display:
    prob: Annotated[float, Parameter(alias="--interval")] = 0.95
    "The probability inside each interval."
    scale: str | None = None
    "Show effects times a number, such as 1000, or `exp` for log ratios."

    @property
    def shown(self) -> dict[str, Any]:
        try:
            return {"prob": self.prob, "scale": self.scale if self.scale in (None, "exp") else float(self.scale or "")}
        except ValueError:
            raise ValueError(f"--scale must be a number, such as 1000, or exp, not {self.scale!r}.") from None


@Parameter(name="*", group=OUTPUT)
@dataclass
class Printing(Display):
    format: Literal["table", "csv", "json"] = "table"
    "A readable summary, the groups table as CSV, or every table as JSON."


@Parameter(name="*", group=OUTPUT)
@dataclass
class Output(Printing):
    save: Path | None = None
    "Save the fit to this netCDF file."
    report: Path | None = None
    "Write an HTML report to this file."


@Parameter(name="*")
@dataclass
class Common:
    modelling: Modelling = field(default_factory=Modelling)
    method: Method = field(default_factory=Method)
    reading: Reading = field(default_factory=Reading)
    missing: Annotated[Literal["raise", "drop"], Parameter(group=READING)] = "raise"
    "Stop at missing values, or drop their rows and say how many."
    output: Output = field(default_factory=Output)
