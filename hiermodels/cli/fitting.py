"""What the commands that start from data do, once their options are read."""

import inspect
import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import hiermodels as hm
from hiermodels.cli import entries, output
from hiermodels.cli.messages import say
from hiermodels.cli.options import Common, Method, Modelling, Output, Reading, StudyColumns
from hiermodels.hierarchies import HIERARCHIES
from hiermodels.inference import ladder
from hiermodels.questions import scale as scales

CLUSTER_WAIT_SECONDS = 15


def _priors(family: str, base: str, lines: list[str] | None, pooling: str) -> Any:
    given = {}
    for entry in lines or ():
        # A coefficient's name may itself hold brackets.
        match = re.fullmatch(r"(.+?)[=~]\s*([\w.-]+\s*(\(.*\))?)\s*", entry)
        if not match:
            raise ValueError(f'--prior takes a name and a prior, as in "tau=HalfNormal(0.5)", not {entry!r}.')
        name = match[1].strip()
        if name in given:
            raise ValueError(f"--prior gives {name!r} twice. Keep one.")
        given[name] = hm.priors.parse(match[2])
    if not given or base == "default":
        return given or base
    # A model refuses a prior that plays no part, and the user did not type these.
    textbook = HIERARCHIES[family].textbook
    used = {"partial": list(textbook), "complete": ["mu"], "none": []}[pooling]
    return {name: prior for name, prior in textbook.items() if name in used} | given


def _model_options(builder: str, modelling: Modelling) -> dict[str, Any]:
    """The options that this builder's command has, as the builder takes them."""
    options = asdict(modelling)
    del options["by"]
    options["priors"] = _priors(builder, options.get("priors", "default"), options.pop("prior"), options["pooling"])
    options["reference"] = entries.mapping("--reference", modelling.reference, "arm=placebo")
    return options | {name: entries.names(options[name]) for name in ("covariates", "categorical") if name in options}


def _check_output(shown: Output, inputs: list[Path]) -> None:
    ladder.interval(shown.shown["prob"])
    if shown.wording.given and not shown.report:
        raise ValueError("--title, --outcome-name and --unit are words for the report, so they need --report.")
    output.check_paths([shown.save, shown.report], inputs)


def _solve(model: hm.Model, method: Method) -> hm.Posterior:
    if method.method == "nuts":
        return model.fit(seed=method.seed, **method.sampling)
    return model.exact() if method.method == "exact" else model.empirical_bayes()


def _run(model: hm.Model, method: Method, shown: Output) -> int:
    scales.check(shown.shown["scale"], model.hierarchy)
    posterior = _solve(model, method)
    if shown.save:
        say(f"Saved {posterior.save(shown.save)}")
    if shown.report:
        say(f"Wrote {posterior.report(shown.report, **shown.shown, **shown.wording.given)}")
    return output.posterior(posterior, shown)


def _cluster(address: str | None) -> Any:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask. Install hiermodels with its 'dask' extra.") from None
    try:
        return Client(address, timeout=CLUSTER_WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot reach a Dask scheduler at {address}: {error}") from None


def analyse(builder: str, file: Path, modelling: Modelling, common: Common, columns: Mapping[str, Any]) -> int:
    method, shown, by = common.method, common.output, entries.names(modelling.by)
    if by and (shown.save or shown.report):
        raise ValueError("--save and --report are for one fit. With --by, use --format csv or json.")
    if (method.scheduler or method.workers) and not by:
        raise ValueError("--scheduler and --workers share out many fits, so they need --by.")
    related = [columns[name] for name in ("neighbours", "similarity") if columns.get(name)]
    _check_output(
        shown, [file, *(path for own in related for path in (own.values() if isinstance(own, dict) else [own]))]
    )
    options = {**columns, **_model_options(builder, modelling), **common.reading.given}
    options |= {"missing": common.missing, "totals": common.totals}
    if not by:
        return _run(getattr(hm, builder)(file, **options), method, shown)
    # With a formula, fit_many takes the likelihood as the family.
    options.setdefault("family", builder)
    options |= {"method": method.method, "seed": method.seed, "workers": method.workers, **method.sampling}
    with _cluster(method.scheduler) as client:
        fits = hm.fit_many(file, by, client=client, **shown.shown, **options)
    return output.many(fits, len(by), shown)


def example(name: str, priors: str, prior: list[str] | None, pooling: str, method: Method, shown: Output) -> int:
    _check_output(shown, [])
    model = getattr(hm.examples, name.replace("-", "_"))()
    return _run(model.replace(priors=_priors(model.family, priors, prior, pooling), pooling=pooling), method, shown)


def effect_sizes(
    measure: str,
    file: Path,
    options: Mapping[str, Any],
    columns: StudyColumns,
    reading: Reading,
    rows: Mapping[str, Any],
) -> int:
    function = getattr(hm.effect_sizes, measure.replace("-", "_"))
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - inspect.signature(function).parameters.keys():
        raise ValueError(f"--{name} does not apply to {measure}.")
    named = {role: name for role, name in asdict(columns).items() if name is not None}
    try:
        output.table(function(file, **given, **named, **reading.given, **rows), "csv")
    except TypeError as error:
        raise ValueError(f"An option does not apply to {measure}. {error}") from None
    return 0
