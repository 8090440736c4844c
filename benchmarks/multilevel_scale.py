"""Time and memory of multilevel models as the rows grow."""

import warnings
from collections.abc import Iterator
from functools import partial

import hiermodels as hm
from benchmarks import multilevel_cases, scale
from benchmarks.page import Choice
from benchmarks.waiting import seconds

# The rows and the groups of each kind at its larger size.
LARGEST = {
    "slopes": (1_000_000, 5000),
    "nested": (1_000_000, 5000),
    "crossed": (1_000_000, 5000),
    "slopes, 10 covariates": (1_000_000, 100_000),
    "regular visits": (100_000, 20_000),
    "irregular visits": (100_000, 20_000),
    "binomial": (300_000, 3000),
    "patients, 40 covariates": (200_000, 3000),
    "ordinal": (300_000, 3000),
    "Weibull": (300_000, 3000),
    "us": (50_000, 5000),
    "ar1": (50_000, 5000),
    "ar1 with intercepts": (50_000, 5000),
    "map": (3000, 3000),
}


def _to_groups(kind: str, rows: int, groups: int) -> tuple[float, float]:
    case = multilevel_cases.simulated(kind, rows, groups)
    # A very short fit comes first, so that the timed one does not compile.
    with warnings.catch_warnings(action="ignore", category=hm.ConvergenceWarning):
        case.model().fit(10, 1, seed=1, tune=1)
    return seconds(case.tables), scale.peak_memory()


def _growth_row(name: str, kind: str, rows: int, groups: int) -> list[list[str]]:
    with scale.fresh_processes() as pool:
        (tenth, _), (whole, peak) = pool.map(partial(_to_groups, kind), [rows // 10, rows], [groups // 10, groups])
    return [[name, f"{tenth:.2f}", f"{whole:.2f}", f"{whole / tenth:.1f}", f"{peak:.2f}"]]


def ten_times_the_rows(choice: Choice) -> Iterator[list[str]]:
    yield ["Data (rows, groups)", "A tenth of both", "All", "Ratio", "Peak memory, GiB"]
    for kind, (rows, groups) in LARGEST.items():
        name = f"simulated {kind} ({rows:,}, {groups:,})"
        yield from choice.rows(name, partial(_growth_row, name, kind, rows, groups))
