"""What the commands that start from a saved fit do, once their options are read."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

import hiermodels as hm
from hiermodels.cli import entries, output
from hiermodels.cli.messages import say
from hiermodels.cli.options import (
    Averaging,
    CellsFlags,
    Display,
    EffectFlags,
    Format,
    Printing,
    Reading,
    Summarising,
    WordingFlags,
)
from hiermodels.data import cells, scope
from hiermodels.data.formula.reading import spelled
from hiermodels.evidence.review import MetaAnalysis
from hiermodels.io import export
from hiermodels.results.base import Posterior


def _load(path: Path) -> Posterior:
    fit = hm.load(path)
    fit.warn_if_doubtful(fit.verdict()[0])
    return fit


def answer(path: Path, format: Format, question: Callable[[Posterior], pd.DataFrame]) -> int:
    """Print the table that a question makes of a saved fit."""
    fit = _load(path)
    output.table(question(fit), format)
    return output.status(fit)


def review(path: Path, printing: Printing, question: Callable[[MetaAnalysis], pd.DataFrame]) -> int:
    return answer(path, printing.format, lambda fit: question(fit.meta_analysis(**printing.shown)))


def summary(path: Path, printing: Summarising) -> int:
    return output.posterior(_load(path), printing)


def predict(path: Path, file: Path, effect: bool, total: bool, reading: Reading, printing: Printing) -> int:
    if total and printing.scale:
        raise ValueError("--total is in the data's own units, so it takes no --scale.")
    fit = _load(path)
    rows = fit.solution.layout.open(file, **reading.given)
    if total:
        table = pd.DataFrame([fit.predict_total(rows, printing.prob, effect=effect)])
    else:
        table = fit.predict(rows, effect=effect, **printing.shown)
    output.table(table, printing.format)
    return output.status(fit)


def report(path: Path, target: Path, display: Display, wording: WordingFlags) -> int:
    output.check_paths([target], [path])
    fit = _load(path)
    say(f"Wrote {fit.report(target, **display.shown, **wording.given)}")
    return output.status(fit)


def groups(path: Path, parameter: str | None, printing: Printing) -> int:
    if parameter is None:
        return answer(path, printing.format, lambda fit: output.all_groups(fit, printing))
    return answer(path, printing.format, lambda fit: fit.groups(parameter, **printing.shown))


def _threshold(text: str | None) -> float | str | None:
    """A number, or a word for ``exceedance`` to accept or refuse."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def exceedance(
    path: Path, above: str | None, below: str | None, adjusted: bool, effect: EffectFlags, printing: Printing
) -> int:
    if above is not None and below is not None:
        raise ValueError("Give --above or --below, not both.")
    threshold = _threshold(above if below is None else below)
    options = {"adjusted": adjusted, "below": below is not None, "scale": printing.shown["scale"], **asdict(effect)}
    return answer(path, printing.format, lambda fit: fit.exceedance(threshold, **options))


def standardized(path: Path, parameter: str | None, against: str, printing: Printing) -> int:
    fit = _load(path)
    table = fit.standardized(parameter, against=against, **printing.shown)
    if printing.format == "json":
        output.write(export.to_json({"method": table.attrs["method"], "groups": table}))
    else:
        output.table(table, printing.format)
    return output.status(fit)


def averaged(fit: Posterior, options: CellsFlags | None) -> dict[str, Any]:
    """The options of an average, as keywords."""
    if options is None:
        return {}
    layout, values = fit.solution.layout, dict[str, list[str]]()
    for name, text in entries.pairs("--at", options.at, "day=0,7,14"):
        # A label may itself hold a comma.
        if spelled(name, [layout.outcome_name]):
            is_label = layout.categories is not None and text in layout.categories.astype(str)
        else:
            name = cells.resolve(layout, name)
            is_label = name not in layout.values.numbers and text in cells.usual_values(layout, name).astype(str)
        values.setdefault(name, []).extend([text] if is_label else entries.names([text]))
    found: dict[str, Any] = {"by": entries.names(options.by), "at": values}
    if isinstance(options, Averaging):
        found |= {"over": options.over, "weights": options.weights, "groups": options.groups}
        if options.over is not None:
            found["over"] = scope.open_over(layout, scope.ScopeOptions(**found), **options.reading.given)
    return found


def average(
    path: Path, question: str, options: CellsFlags | None, printing: Printing | None, *given: Any, **named: Any
) -> int:
    """Print the table of a posterior's method that averages."""
    printing = printing or Printing()

    def ask(fit: Posterior) -> pd.DataFrame:
        return getattr(fit, question)(*given, **named, **averaged(fit, options), **printing.shown)

    return answer(path, printing.format, ask)


def survival(
    path: Path, times: list[str] | None, surviving: float | None, options: Averaging | None, printing: Printing
) -> int:
    if (times and surviving is not None) or printing.scale is not None:
        raise ValueError("Give --times or --surviving, not both, and no --scale.")

    def ask(fit: Posterior) -> pd.DataFrame:
        named = averaged(fit, options) | {"prob": printing.shown["prob"]}
        return (
            fit.survival(entries.names(times) or None, **named)
            if surviving is None
            else fit.survival_time(surviving, **named)
        )

    return answer(path, printing.format, ask)


def _load_all(paths: Sequence[Path]) -> dict[str, Posterior]:
    """Under their files' names or, if two of those are the same, their paths."""
    is_distinct = len({path.stem for path in paths}) == len(paths)
    return {path.stem if is_distinct else str(path): _load(path) for path in paths}


def table(paths: Sequence[Path], digits: int | None, printing: Printing) -> int:
    fits = _load_all(paths)
    found = hm.table(fits, digits=digits, **printing.shown)
    # A spreadsheet takes text that starts with a hyphen for a formula. A true minus sign stays as it is.
    output.table(found.replace("-", "−", regex=True) if printing.format == "csv" else found, printing.format)
    return max(map(output.status, fits.values()))


def compare(paths: Sequence[Path], by: str | None, format: Format) -> int:
    fits = _load_all(paths)
    output.table(hm.compare(list(fits.values()) if len(fits) == 1 else fits, by=by), format)
    return max(map(output.status, fits.values()))


def ranks(
    path: Path,
    above: float | None,
    top: int | None,
    by: list[str] | None,
    adjusted: bool,
    effect: EffectFlags,
    printing: Printing,
) -> int:
    if by and above is not None:
        raise ValueError("--above is about groups, and --by ranks means. Give one of them.")
    fit = _load(path)
    table = fit.ranks(prob=printing.prob, by=entries.names(by) or None, top=top, adjusted=adjusted, **asdict(effect))
    if above is not None:
        chances = fit.exceedance(above, adjusted=adjusted, scale=printing.shown["scale"], **asdict(effect))
        table = table.assign(p_above=chances["probability"], fdr=chances["fdr"])
    output.table(table, printing.format)
    return output.status(fit)


def as_prior(
    path: Path,
    components: int | None,
    robust: float,
    sigma: float | None,
    at: list[str] | None,
    update: tuple[float, float] | None,
    format: Format,
) -> int:
    covariates, fit = entries.mapping("--at", at, "dose=10"), _load(path)
    prior = fit.as_prior(components, robust=robust, sigma=sigma, covariates=covariates)
    prior = prior.update(*update) if update else prior
    if format == "csv":
        output.table(prior.components, format)
    else:
        output.write(prior.to_json() if format == "json" else repr(prior))
    return output.status(fit)
