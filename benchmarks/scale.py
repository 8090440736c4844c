"""Time and memory as the groups grow."""

import multiprocessing
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from benchmarks import cases
from benchmarks.waiting import seconds


def peak_memory() -> float:
    """Of this process so far, in GiB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20)


def fresh_processes() -> ProcessPoolExecutor:
    """A process that is forked, or spawned from a large one, starts with that one's peak."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1)


def _to_groups(family: str, groups: int) -> tuple[float, float]:
    """Seconds from the frame to ``groups()``, and the whole process's peak in GiB."""
    cases.simulated(family, 30).model().fit(seed=1).groups()
    case = cases.simulated(family, groups)
    taken = seconds(lambda: case.model().fit(seed=1).groups())
    return taken, peak_memory()


def million_groups(families: list[str]) -> Iterator[list[str]]:
    yield ["Family", "100,000 groups", "1,000,000 groups", "Ratio", "Peak memory, GiB"]
    with fresh_processes() as pool:
        for family in families:
            (tenth, _), (whole, peak) = pool.map(_to_groups, [family] * 2, [100_000, 1_000_000])
            yield [f"`{family}`", f"{tenth:.2f}", f"{whole:.1f}", f"{whole / tenth:.1f}", f"{peak:.2f}"]
