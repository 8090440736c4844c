"""The fenced blocks that `zensical.toml` hands over. Each stays readable as plain Markdown on GitHub."""

import functools
import html
import itertools
import os
import re
import shutil
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from latex2mathml.converter import convert
from markdown import Markdown
from nbconvert import HTMLExporter
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer
from pymdownx.superfences import SuperFencesException

from hiermodels.cli.program import SECTIONS
from manual import examples

ROOT = Path(__file__).parents[1]
SITE = ROOT / "build" / "site"
# Each page has its own Markdown instance.
_sessions: WeakKeyDictionary[Markdown, examples.Session] = WeakKeyDictionary()


def _fence(render: Callable[[str, Markdown], str]) -> Callable[..., str]:
    """SuperFences would hide any other kind of exception, and show the block as text."""

    @functools.wraps(render)
    def formatter(source: str, language: str, css_class: str, options: Any, md: Markdown, **_: Any) -> str:
        try:
            return render(source, md)
        except Exception as error:
            raise SuperFencesException(f"This block failed:\n{source}\n\n{traceback.format_exc()}") from error

    return formatter


def _published(name: str) -> Path:
    (SITE / name).parent.mkdir(parents=True, exist_ok=True)
    return SITE / name


@_fence
def python(source: str, md: Markdown) -> str:
    """The code with its output and its plots, and a link to any report that it wrote."""
    session, parts = _sessions.setdefault(md, examples.Session()), []
    for step in session.steps(source):
        parts.append(highlight(step.code, PythonLexer(), HtmlFormatter(wrapcode=True)))
        if step.output:
            parts.append(f'<pre class="output" data-search-exclude><samp>{html.escape(step.output)}</samp></pre>')
    drawn_by = html.escape(source.strip().splitlines()[-1])
    parts += [f'<img class="plot" alt="The plot of {drawn_by}" src="{own}">' for own in examples.pictures()]
    for report in session.folder.glob("*.html"):
        shutil.move(report, _published(f"reports/{report.name}"))
        parts.append(f'<p><a class="report" href="reports/{report.name}">Open {report.name}</a></p>')
    return f"<div>{''.join(parts)}</div>"


def _help(command: str) -> str:
    arguments = [sys.executable, "-m", "hiermodels", command, "--help"]
    done = subprocess.run(arguments, env=os.environ | {"COLUMNS": "110"}, capture_output=True, check=True)
    return done.stdout.decode()


@_fence
def commands(source: str, md: Markdown) -> str:
    """Each command and its purpose, with its ``--help`` folded under it."""
    parts = []
    for command in itertools.chain(*SECTIONS.values()):
        name, purpose = command.__name__.replace("_", "-"), (command.__doc__ or "").splitlines()[0]
        text = f'<pre class="output"><samp>{html.escape(_help(name))}</samp></pre>'
        parts.append(f"<details><summary><code>{name}</code> {html.escape(purpose)}</summary>{text}</details>")
    return f"<div>{''.join(parts)}</div>"


@_fence
def math(source: str, md: Markdown) -> str:
    """Browsers typeset MathML themselves, so it needs no script and works offline."""
    # The converter gives "is distributed as" a plain tilde, with no space around it.
    typeset = re.sub(r"<m[io]>(~|&#x0007E;)</m[io]>", "<mo>∼</mo>", convert(source, display="block"))
    return f'<div class="formula">{typeset}</div>'


@_fence
def notebooks(source: str, md: Markdown) -> str:
    """From lines that each have a notebook's name and then what it covers."""
    exporter, items = HTMLExporter(template_name="lab", mathjax_url="", require_js_url=""), []
    for name, covers in (line.split(maxsplit=1) for line in source.splitlines()):
        notebook = shutil.copy(ROOT / "notebooks" / f"{name}.ipynb", _published(f"notebooks/{name}.ipynb"))
        _published(f"notebooks/{name}.html").write_text(exporter.from_filename(str(notebook))[0], "utf-8")
        link = f'<a href="notebooks/{name}.html">{html.escape(covers)}</a>'
        items.append(f'<li>{link} (<a download href="notebooks/{name}.ipynb">download</a>)</li>')
    return f"<ol>{''.join(items)}</ol>"
