"""Runs a page's examples as a notebook would, and gives each piece of code with what it printed and drew."""

import ast
import base64
import contextlib
import io
import tempfile
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from matplotlib import pyplot

from hiermodels.formatting import WIDTH, number

matplotlib.use("agg")
TABLES = ("display.max_rows", 16, "display.width", WIDTH, "display.max_columns", 20, "display.float_format", number)


class Step(NamedTuple):
    code: str
    output: str


class Session:
    """The names and the files that one page's examples share."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {"__name__": "__main__"}
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)

    def _output(self, statement: ast.stmt) -> str:
        with (
            contextlib.chdir(self.folder),
            contextlib.redirect_stdout(io.StringIO()) as printed,
            warnings.catch_warnings(record=True) as warned,
            pd.option_context(*TABLES),
        ):
            if isinstance(statement, ast.Expr):
                value = eval(compile(ast.Expression(statement.value), "example", "eval"), self.names)
                # Writing a file gives its path or its length, and axes show nothing but their class.
                if not isinstance(value, Path | int | None) and not repr(value).startswith("<"):
                    print(value)
            else:
                exec(compile(ast.Module([statement], []), "example", "exec"), self.names)
        ours = [f"Warning: {own.message}\n" for own in warned if own.category.__module__.startswith("hiermodels")]
        lines = ("".join(ours) + printed.getvalue()).rstrip().splitlines()
        # A terminal would fold a long sentence. A table's line has runs of spaces, and stays whole.
        return "\n".join(line if "  " in line else textwrap.fill(line, WIDTH) for line in lines)

    def steps(self, source: str) -> Iterator[Step]:
        """The code, cut after each statement that has output."""
        lines, start = source.splitlines(), 0
        for statement in ast.parse(source).body:
            if output := self._output(statement):
                yield Step("\n".join(lines[start : statement.end_lineno]).strip("\n"), output)
                start = statement.end_lineno or 0
        if rest := "\n".join(lines[start:]).strip("\n"):
            yield Step(rest, "")


def pictures() -> Iterator[str]:
    """Each open figure, as the address of an image. It is then closed."""
    for figure in map(pyplot.figure, pyplot.get_fignums()):
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=110)
        pyplot.close(figure)
        yield f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
