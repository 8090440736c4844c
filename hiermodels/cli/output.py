"""Results on stdout, notes on stderr, and the check that a command's files can be written."""

import sys
import textwrap
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from hiermodels.cli.messages import say
from hiermodels.cli.options import Display, Format, Summarising
from hiermodels.errors import DataError
from hiermodels.formatting import WIDTH, as_text
from hiermodels.inference import ladder
from hiermodels.io import export, writing
from hiermodels.questions import every_term, meta
from hiermodels.questions.wording import Wording
from hiermodels.results.base import Posterior
from hiermodels.text import printable

if TYPE_CHECKING:
    from hiermodels.batch import Fits


def write(text: str) -> None:
    """As UTF-8 whatever the locale, so that a label is never lost on its way to a file."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    print((printable(text) if sys.stdout.isatty() else text).removesuffix("\n"))


def table(frame: pd.DataFrame, format: Format) -> None:
    """Its meaning, if it has one, follows a readable table, and goes to stderr beside any other format."""
    write({"table": as_text, "csv": export.to_csv, "json": export.to_json}[format](frame))
    if meaning := frame.attrs.get("meaning"):
        write(f"\n{textwrap.fill(printable(meaning), WIDTH)}") if format == "table" else say(meaning)


def status(posterior: Posterior) -> int:
    return int(not posterior.verdict()[0])


def check_paths(outputs: list[Path | None], inputs: list[Path]) -> None:
    taken = [path.expanduser().resolve() for path in inputs]
    for path in filter(None, outputs):
        if str(path) == "-":
            raise DataError("A saved fit or a report cannot go to standard output. Name a file.")
        target = writing.check_writable(path)
        if any(target == other or (target.exists() and other.exists() and target.samefile(other)) for other in taken):
            raise DataError(f"Cannot write {path}: this command already uses that file. Choose another name.")
        taken.append(target)


def all_groups(result: Posterior, display: Display) -> pd.DataFrame:
    return every_term.groups(result.solution, ladder.interval(display.prob), display.shown["scale"])


def _summary(result: Posterior, printing: Summarising) -> None:
    if not printing.all_groups:
        write(repr(result.summary(**printing.shown, brief=True)))
        return
    write(repr(result.summary(**printing.shown, rows=None)))
    # A multilevel model's summary lists the groups of one term only.
    layout = result.solution.layout
    for effect in Wording(result.solution).group_effects:
        if effect not in layout.unnamed:
            write(f"\nGroups: {printable(effect.name)}\n{as_text(result.groups(effect.name, **printing.shown))}")


def posterior(result: Posterior, printing: Summarising) -> int:
    if printing.format == "table":
        _summary(result, printing)
        return status(result)
    document: dict[str, Any] = {"population": result.population(**printing.shown)}
    if result.solution.has_group_term:
        document["groups"] = all_groups(result, printing)
    cautions = result.cautions()
    for line in [*result.model.notes, *(f"Warning: {caution}" for caution in cautions)]:
        say(line)
    if printing.format == "csv":
        table(document.get("groups", document["population"]), "csv")
        return status(result)
    if result.model.pooling != "none":
        document["new_group"] = result.new_group(**printing.shown)
    # Without partial pooling there is no spread, and a population with very heavy tails has no variance.
    with suppress(ValueError):
        document["heterogeneity"] = result.heterogeneity(**printing.shown)
    if findings := meta.findings(result.solution, **printing.shown):
        document["meta_analysis"] = findings.to_dict()
    trusted, verdict = result.verdict()
    details = asdict(result.diagnostics) | {"seed": result.seed} if hasattr(result, "diagnostics") else {}
    document["diagnostics"] = {"ok": trusted, "advice": verdict, "method": result.method, **details}
    write(export.to_json(document | {"notes": result.model.notes, "warnings": cautions}))
    return status(result)


def many(fits: "Fits", keys: int, printing: Summarising) -> int:
    format = printing.format
    for line in fits.messages():
        say(line)
    if format == "json":
        names = ("population", "groups", "new_group", "diagnostics", "seed")
        write(export.to_json({name: getattr(fits, name) for name in names}))
    elif format == "csv":
        table(fits.groups if len(fits.groups) else fits.population, format)
    elif len(fits.population):
        table(fits.population.set_index(list(fits.population.columns[: keys + 1])), format)
        if printing.all_groups and len(fits.groups):
            write("")
            table(fits.groups.set_index(list(fits.groups.columns[: keys + 1])), format)
        elif len(fits.groups):
            say("For the groups, add --all-groups or --format csv.")
    say(repr(fits).split("\n")[0])
    return int(not fits.ok)
