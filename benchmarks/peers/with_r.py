"""R's point estimate, from the package that people use for each model, at its default settings."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.multilevel_cases import Case

SCRIPT = Path(__file__).with_name("point_estimate.R")
TMB_FAMILIES = {
    "normal": "gaussian",
    "poisson": "poisson",
    "negative_binomial": "nbinom2",
    "student_t": "t_family",
    "gamma": "Gamma('log')",
    "beta": "beta_family",
}


class Call(NamedTuple):
    package: str
    text: str


def _series(formula: str, kind: str, time: str, subject: str) -> Call:
    fixed = re.sub(r" \+ (ar1|us)?\([^()]*\|[^()]*\)", "", formula)
    if kind == "ar1":
        structure = f"correlation = corCAR1(form = ~ {time} | {subject})"
    else:
        structure = f"correlation = corSymm(form = ~ as.integer({time}) | {subject})"
        structure += f", weights = varIdent(form = ~ 1 | {time})"
    if f"(1 | {subject})" in formula:
        return Call("nlme", f"lme({fixed}, data, ~ 1 | {subject}, {structure})")
    return Call("nlme", f"gls({fixed}, data, {structure})")


def call(case: Case) -> Call | None:
    """None for known variances, censored times, maps and phylogenies, which these packages do not fit."""
    arguments, family = case.arguments, case.family
    if family == "weibull" or arguments.keys() & {"variance", "neighbours", "similarity"}:
        return None
    formula, _, further = re.sub(r"\bC\(", "factor(", arguments["formula"]).partition("; ")
    if "exposure" in arguments:
        formula += f" + offset(log({arguments['exposure']}))"
    outcome, predictor = formula.split(" ~ ")
    if series := re.search(r"(ar1|us)\((\w+) \| (\w+)\)", formula):
        return _series(formula, *series.groups())
    if family == "ordinal":
        return Call("ordinal", f"clmm(factor({outcome}) ~ {predictor}, data = data)")
    if family == "lognormal":
        return Call("lme4", f"lmer(log({outcome}) ~ {predictor}, data)")
    if family == "normal" and not further:
        return Call("lme4", f"lmer({formula}, data)")
    if family in ("binomial", "poisson") and not further:
        link = repr(arguments["link"]) if "link" in arguments else ""
        return Call("lme4", f"glmer({formula}, data, {family}({link}))")
    further = further.replace("zero", ", ziformula =").replace("sigma", ", dispformula =")
    return Call("glmmTMB", f"glmmTMB({formula}, data, {TMB_FAMILIES[family]}{further})")


def installed(package: str) -> bool:
    command = ["Rscript", "-e", f"stopifnot(nzchar(system.file(package = '{package}')))"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def seconds(case: Case, call: Call, limit: float) -> float | None:
    """From the call to its summary and effects, once R is warm. None if that takes over ``limit``."""
    with tempfile.TemporaryDirectory() as folder:
        case.frame.to_csv(path := Path(folder, "data.csv"), index=False)
        command = ["Rscript", SCRIPT, path, *call, str(limit)]
        taken = float(subprocess.run(command, capture_output=True, check=True).stdout)
    return taken if taken < limit else None
