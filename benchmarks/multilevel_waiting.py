"""How long a user of the multilevel and two-arm models waits: against R's point estimate, and against Bambi."""

import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import multilevel_cases, waiting
from benchmarks.multilevel_cases import Case
from benchmarks.page import Choice, figure
from benchmarks.peers import with_r

OURS = """
import json, sys
import hiermodels as hm
fit = getattr(hm, sys.argv[1])(sys.argv[2], **json.loads(sys.argv[3])).fit()
print(fit.population(), fit.groups())
"""
BAMBI = """
import json, sys
import pandas as pd
from benchmarks.peers import with_bambi
print(with_bambi.formula_tables(pd.read_csv(sys.argv[2]), json.loads(sys.argv[3])))
"""
NEW_PROCESSES = {"slopes": 400, "crossed": 400, "binomial": 1000, "two arms": 20}
NEW_PROCESSES |= dict.fromkeys(["ordinal", "Weibull", "Student-t", "gamma", "beta", "lognormal", "extra zeros"], 400)
# These peers give nothing until they finish, so they may run for this many times the limit.
PATIENCE = 4


def _point_estimate_row(case: Case, call: with_r.Call, limit: float) -> list[list[str]]:
    # The first call may compile. A model that is slow even so is timed only once more.
    case.tables()
    times = [waiting.seconds(case.tables)]
    times += [waiting.seconds(case.tables) for _ in range(2 if times[0] < 1 else 0)]
    ours = statistics.median(times)
    if not with_r.installed(call.package):
        cells = ["skipped", "–"]
    elif (theirs := with_r.seconds(case, call, limit)) is None:
        cells = [f"> {figure(limit)}", f"< {ours / limit:.2f}×"]
    else:
        cells = [figure(theirs), f"{ours / theirs:.2f}×"]
    return [[case.title, f"`{call.text.partition('(')[0]}`", figure(ours), *cells]]


def against_r(cases: list[Case], choice: Choice) -> Iterator[list[str]]:
    yield ["Data (rows)", "R's function", "hiermodels", "R", "Our time over R's"]
    for case in cases:
        if call := with_r.call(case):
            yield from choice.rows(case.title, partial(_point_estimate_row, case, call, PATIENCE * choice.limit))


def _processes(script: str, case: Case, path: Path, limit: float | None = None) -> list[float]:
    """The model twice, and then with other covariates and group terms."""
    models = [case.arguments] * 2
    if "formula" in case.arguments:
        changed = case.arguments["formula"].replace("x2", "x1:x2 + (0 + x2 | group)")
        models.append(case.arguments | {"formula": changed})
    commands = [[sys.executable, "-c", script, case.builder, str(path), json.dumps(model)] for model in models]
    return waiting.from_empty_caches(commands, limit)


def _process_row(case: Case, limit: float) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        case.frame.to_csv(path := Path(folder, "data.csv"), index=False)
        ours = _processes(OURS, case, path)
        cells = ["skipped"] * len(ours)
        if importlib.util.find_spec("bambi"):
            try:
                theirs = _processes(BAMBI, case, path, limit)
                cells = [f"{taken:.1f} ({taken / own:.1f}×)" for taken, own in zip(theirs, ours, strict=True)]
            except subprocess.TimeoutExpired:
                cells = ["stopped"] * len(ours)
    return [[case.title, *(f"{own:.1f} / {cell}" for own, cell in zip(ours, cells, strict=True)), "–"][:4]]


def new_process(choice: Choice) -> Iterator[list[str]]:
    yield ["Data (rows)", "First fit ever", "The same again", "Another formula"]
    for kind, rows in NEW_PROCESSES.items():
        case = multilevel_cases.simulated(kind, rows)
        yield from choice.rows(case.title, partial(_process_row, case, PATIENCE * choice.limit))
