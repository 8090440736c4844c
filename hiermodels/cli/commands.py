"""What each command does, once its options are read."""

import sys
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

import hiermodels as hm
from hiermodels import batch, export, files
from hiermodels.cli import say
from hiermodels.cli.options import Common, Display, Method, Modelling, Output, Printing, Reading
from hiermodels.families import FAMILIES
from hiermodels.posterior import ladder, prediction
from hiermodels.posterior import scale as scales
from hiermodels.posterior.base import Posterior
from hiermodels.posterior.fit import Fit
from hiermodels.posterior.summary import as_text


def _print(text: str) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(text.removesuffix("\n").encode() + b"\n")


def _check_outputs(outputs: list[Path | None], inputs: list[Path]) -> None:
    taken = [path.expanduser().resolve() for path in inputs]
    for path in filter(None, outputs):
        target = files.check_writable(path)
        if any(target == other or (target.exists() and other.exists() and target.samefile(other)) for other in taken):
            raise hm.DataError(f"Cannot write {path}: this command already uses that file. Choose another name.")
        taken.append(target)


def _priors(family: str, modelling: Modelling) -> Any:
    given = {}
    for entry in modelling.prior or ():
        name, separator, prior = entry.partition("(")[0].replace("~", "=").rpartition("=")
        if not separator:
            raise ValueError(f'--prior takes a name and a prior, as in "tau=HalfNormal(0.5)", not {entry!r}.')
        given[name.strip()] = hm.priors.parse(entry[len(name) + 1 :])
    if not given or modelling.priors == "default":
        return given or modelling.priors
    return FAMILIES[family].textbook | given


def _show(posterior: Posterior, printing: Printing) -> int:
    trusted, verdict = posterior.verdict()
    if printing.format == "table":
        _print(repr(posterior.summary(**printing.shown, rows=100)))
        return int(not trusted)
    cautions = posterior.cautions()
    for line in [*posterior.model.notes, *(f"Warning: {caution}" for caution in cautions)]:
        say(line)
    if printing.format == "csv":
        _print(export.to_csv(posterior.groups(**printing.shown)))
        return int(not trusted)
    document = {
        name: getattr(posterior, name)(**printing.shown)
        for name in batch.TABLES[: 2 + (posterior.model.pooling != "none")]
    }
    details = asdict(posterior.diagnostics) | {"seed": posterior.seed} if isinstance(posterior, Fit) else {}
    document["diagnostics"] = {"ok": trusted, "advice": verdict, "method": posterior.method, **details}
    _print(export.to_json(document | {"notes": posterior.model.notes, "warnings": cautions}))
    return int(not trusted)


def _check_options(method: Method, output: Output, inputs: list[Path], by: list[str] | None) -> None:
    ladder.interval(output.shown["prob"])
    if output.save and method.method != "nuts":
        raise ValueError(
            "--save keeps the draws of a fit, so it needs --method nuts. Other methods are quick to repeat."
        )
    if by and (output.save or output.report):
        raise ValueError("--save and --report are for one fit. With --by, use --format csv or json.")
    if method.scheduler and not by:
        raise ValueError("--scheduler shares out many fits, so it needs --by.")
    _check_outputs([output.save, output.report], inputs)


def _run(model: hm.Model, method: Method, output: Output) -> int:
    scales.check(output.shown["scale"], model.hierarchy)
    posterior = batch.solve(model, method.method, method.seed, **method.sampling)
    if output.save and isinstance(posterior, Fit):
        say(f"Saved {posterior.save(output.save)}")
    if output.report:
        say(f"Wrote {posterior.report(output.report, **output.shown)}")
    return _show(posterior, output)


def _cluster(address: str | None) -> Any:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask. Install hiermodels with its 'dask' extra.") from None
    return Client(address, set_as_default=False)


def _show_many(fits: hm.Fits, printing: Printing) -> int:
    for _, row in fits.diagnostics.iterrows():
        for message in filter(None, (row["error"], row["note"])):
            say(f"{' / '.join(map(str, row.iloc[:-6]))}: {message}")
    if printing.format == "json":
        _print(export.to_json({name: getattr(fits, name) for name in (*batch.TABLES, "diagnostics", "seed")}))
    elif printing.format == "csv":
        _print(export.to_csv(fits.groups))
    elif len(fits.population):
        _print(as_text(fits.population.set_index(list(fits.population.columns[:-5]))))
    say(repr(fits).split("\n")[0])
    return int(not fits.ok)


def analyse(family: str, file: Path, common: Common | None, **columns: Any) -> int:
    common = common or Common()
    modelling, method, output = common.modelling, common.method, common.output
    _check_options(method, output, [file], modelling.by)
    options = columns | asdict(common.reading) | {"missing": common.missing, "priors": _priors(family, modelling)}
    options |= {"pooling": modelling.pooling, "covariates": modelling.covariates, "categorical": modelling.categorical}
    if not modelling.by:
        return _run(getattr(hm, family)(file, **options), method, output)
    with _cluster(method.scheduler) as client:
        settings = {"method": method.method, "seed": method.seed, "client": client, **method.sampling, **output.shown}
        return _show_many(hm.fit_many(file, modelling.by, family, **settings, **options), output)


def example(name: str, method: Method, output: Output) -> int:
    _check_options(method, output, [], [])
    return _run(getattr(hm.examples, name.replace("-", "_"))(), method, output)


def _load(path: Path) -> Fit:
    fit = hm.load(path)
    fit.warn_if_doubtful(fit.diagnostics.ok)
    return fit


def summary(path: Path, printing: Printing) -> int:
    return _show(_load(path), printing)


def predict(path: Path, file: Path, effect: bool, total: bool, reading: Reading, printing: Printing) -> int:
    if total and (effect or printing.scale):
        raise ValueError("--total sums observations, so it takes neither --effect nor --scale.")
    fit = _load(path)
    rows = prediction.open_new_data(fit.hierarchy, file, **asdict(reading))
    table = (
        pd.DataFrame([fit.predict_total(rows, printing.prob)])
        if total
        else fit.predict(rows, effect=effect, **printing.shown)
    )
    _print({"table": as_text, "csv": export.to_csv, "json": export.to_json}[printing.format](table))
    return int(not fit.diagnostics.ok)


def report(path: Path, target: Path, display: Display) -> int:
    _check_outputs([target], [path])
    fit = _load(path)
    say(f"Wrote {fit.report(target, **display.shown)}")
    return int(not fit.diagnostics.ok)
