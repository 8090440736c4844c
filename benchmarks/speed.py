"""Run hiermodels and its peers side by side, and write the tables in docs/speed.md, a row at a time.

python -m benchmarks.speed [TABLE ...] [--data FOLDER] [--cases WORD ...] [--limit SECONDS]
"""

import argparse
import compileall
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import hiermodels
from benchmarks import (
    calls,
    cases,
    efficiency,
    many_fits,
    multilevel_cases,
    multilevel_efficiency,
    multilevel_scale,
    multilevel_waiting,
    page,
    questions,
    scale,
    waiting,
)
from benchmarks.page import Choice

type Tables = dict[str, Callable[[], Iterator[list[str]]]]


def many_fits_table() -> Iterator[list[str]]:
    yield ["Measure", "Value"]
    for name, value in many_fits.measure().items():
        yield [name, f"{value:,.4g}"]


def multilevel_tables(folder: Path | None, choice: Choice) -> Tables:
    return {
        "point-estimates": lambda: multilevel_waiting.against_r(multilevel_cases.multilevel(folder), choice),
        "measurements": lambda: multilevel_efficiency.table(multilevel_cases.measurements(folder), choice),
        "counts": lambda: multilevel_efficiency.table(multilevel_cases.counts(folder), choice),
        "families": lambda: multilevel_efficiency.against_the_joint_graph(multilevel_cases.families(folder), choice),
        "correlated": lambda: multilevel_efficiency.against_the_joint_graph(
            multilevel_cases.correlated_cases(folder), choice
        ),
        "two-arm": lambda: multilevel_efficiency.table(multilevel_cases.two_arm(folder), choice),
        "rows": lambda: multilevel_scale.ten_times_the_rows(choice),
        "questions": lambda: questions.against_the_fit(choice),
        "bambi": lambda: multilevel_waiting.new_process(choice),
        "calls": lambda: calls.table(choice),
    }


def classic_tables(folder: Path | None, choice: Choice) -> Tables:
    def chosen(every: list[cases.Case]) -> list[cases.Case]:
        return [case for case in every if choice.wants(case.name)]

    return {
        "small": lambda: efficiency.small_table(chosen(cases.small(folder))),
        "large": lambda: efficiency.large_table(chosen(cases.large(folder))),
        "large-growth": lambda: efficiency.large_table(chosen([cases.simulated("linear_growth", 3000)])),
        "second-data-set": lambda: waiting.second_data_set(chosen(cases.classic())),
        "new-process": lambda: waiting.new_process(chosen(cases.classic())),
        "start-up": waiting.start_up,
        "million": lambda: scale.million_groups([family for family in cases.ROLES if choice.wants(family)]),
        "many-fits": many_fits_table,
    }


def main() -> None:
    sets = {"multilevel": list(multilevel_tables(None, Choice())), "classic": list(classic_tables(None, Choice()))}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = [*sets, *sets["multilevel"], *sets["classic"]]
    parser.add_argument("tables", nargs="*", choices=names, help="tables or sets of them; all, if none is named")
    parser.add_argument("--data", type=Path, help="a folder of real data sets; without it they are simulated")
    parser.add_argument("--cases", nargs="+", default=(), help="only the rows whose names hold one of these words")
    parser.add_argument("--limit", type=float, default=Choice.limit, help="seconds for a run of a multilevel peer")
    parser.add_argument("--page", type=Path, default=page.PAGE, help="a copy of the page, to write in its place")
    options = parser.parse_args()
    # The peers' bytecode was written when they were installed, but a clone may have none.
    compileall.compile_dir(Path(hiermodels.__file__).parent, quiet=1)
    choice = Choice(options.cases, options.limit)
    tables = multilevel_tables(options.data, choice) | classic_tables(options.data, choice)
    for asked in options.tables or sets:
        for name in sets.get(asked, [asked]):
            page.write(options.page, name, tables[name]())
    if choice.failed:
        sys.exit(f"These failed: {', '.join(choice.failed)}.")


if __name__ == "__main__":
    main()
