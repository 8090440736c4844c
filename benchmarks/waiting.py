"""How long a user waits: in a running process, in a new one, and on the first run ever."""

import importlib
import importlib.util
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks import cases
from benchmarks.peers import with_jags

COMMAND = str(Path(sys.executable).with_name("hiermodels"))
SCRIPT = """
import pickle, sys
from benchmarks.peers import {module}
print({module}.tables(*pickle.loads(bytes.fromhex(sys.argv[1]))))
"""
COLUMNS = ("PyMC", "Bambi")
PEERS = {"PyMC": "with_pymc"} | ({"Bambi": "with_bambi"} if importlib.util.find_spec("bambi") else {})


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def process(
    command: Sequence[str], environment: Mapping[str, str] | None = None, repeats: int = 1, limit: float | None = None
) -> float:
    run = partial(subprocess.run, command, env=environment, capture_output=True, check=True, timeout=limit)
    return seconds(run, repeats)


def from_empty_caches(commands: Sequence[Sequence[str]], limit: float | None = None) -> list[float]:
    """Each in turn. Every disk cache is empty for the first."""
    with tempfile.TemporaryDirectory() as cache:
        folders = {"HIERMODELS_CACHE": cache, "NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        return [process(command, os.environ | folders, limit=limit) for command in commands]


def _row(name: str, ours: float, theirs: Mapping[str, float]) -> list[str]:
    cells = [f"{theirs[peer]:.3g} ({theirs[peer] / ours:.1f}×)" if peer in theirs else "skipped" for peer in COLUMNS]
    return [name, f"{ours:.3g}", *cells]


def _our_tables(case: cases.Case) -> None:
    fit = case.model().fit()
    fit.population()
    fit.groups()


def second_data_set(chosen: list[cases.Case]) -> Iterator[list[str]]:
    yield ["Data", "hiermodels", *COLUMNS]
    tools = {name: importlib.import_module(f"benchmarks.peers.{module}") for name, module in PEERS.items()}
    for case in chosen:
        first, theirs = cases.simulated(case.family, 20), {}
        _our_tables(first)
        for name, tool in tools.items():
            tool.tables(first.family, first.arrays())
            theirs[name] = seconds(partial(tool.tables, case.family, case.arrays()))
        yield _row(case.name, seconds(partial(_our_tables, case), 5), theirs)


def new_process(chosen: list[cases.Case]) -> Iterator[list[str]]:
    yield ["Data and caches", "hiermodels", *COLUMNS]
    for case in chosen:
        data = pickle.dumps((case.family, case.arrays())).hex()
        commands = {name: [sys.executable, "-c", SCRIPT.format(module=module), data] for name, module in PEERS.items()}
        cold, warm = {}, {}
        for name, command in (commands | {"hiermodels": [COMMAND, "example", case.name.replace(" ", "-")]}).items():
            cold[name], warm[name] = from_empty_caches([command] * 2)
        yield _row(f"{case.name}, empty", cold["hiermodels"], cold)
        yield _row(f"{case.name}, warm", warm["hiermodels"], warm)


def start_up() -> Iterator[list[str]]:
    yield ["Command", "Seconds", "Over the import"]
    commands = {
        '`python -c "import pandas, scipy.special"`': [sys.executable, "-c", "import pandas, scipy.special"],
        "`hiermodels --help`": [COMMAND, "--help"],
    }
    for name in ("rat-tumors", "pumps", "eight-schools"):
        commands[f"`hiermodels example {name} --method exact`"] = [COMMAND, "example", name, "--method", "exact"]
    rounds = [[process(command) for command in commands.values()] for _ in range(7)]
    times = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    times["`hiermodels example pumps`"] = process([COMMAND, "example", "pumps"], repeats=3)
    if with_jags.installed():
        pumps = cases.classic()[1]
        run = with_jags.prepare(pumps.family, pumps.arrays(), "centred")
        times["JAGS on the pumps, from starting R to the draws"] = seconds(partial(run, 1), 3)
    baseline = next(iter(times.values()))
    for name, taken in times.items():
        yield [name, f"{taken:.2f}", f"{taken / baseline:.2f}"]
