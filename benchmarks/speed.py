"""Run hiermodels and its peers side by side, and write the tables in docs/speed.md.

python -m benchmarks.speed [--data FOLDER] [TABLE ...]
"""

import argparse
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import cases, efficiency, many_fits, scale, waiting

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"


def many_fits_table() -> Iterator[list[str]]:
    yield ["Measure", "Value"]
    for name, value in many_fits.measure().items():
        yield [name, f"{value:,.4g}"]


def tables(folder: Path | None) -> dict[str, Callable[[], Iterator[list[str]]]]:
    return {
        "small": lambda: efficiency.small_table(cases.small(folder)),
        "large": lambda: efficiency.large_table(cases.large(folder)),
        "large-growth": lambda: efficiency.large_table([cases.simulated("linear_growth", 3000)]),
        "second-data-set": waiting.second_data_set,
        "new-process": waiting.new_process,
        "start-up": waiting.start_up,
        "million": scale.million_groups,
        "calls": scale.public_calls,
        "many-fits": many_fits_table,
    }


def write(name: str, rows: list[list[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in [rows[0], ["---"] + ["---:"] * (len(rows[0]) - 1), *rows[1:]]]
    print(*lines, "", sep="\n", flush=True)
    place = re.compile(rf"(<!-- {name} -->\n)(\|.*\n)*")
    page = place.sub(lambda found: found[1] + "\n".join(lines) + "\n", PAGE.read_text("utf-8"))
    PAGE.write_text(page, "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=list(tables(None)), help="all of them, if none is named")
    parser.add_argument("--data", type=Path, help="a folder of real data sets; without it they are simulated")
    options = parser.parse_args()
    for name, table in tables(options.data).items():
        if name in options.tables or not options.tables:
            write(name, list(table()))


if __name__ == "__main__":
    main()
