"""One line of progress in a terminal or a notebook, and silence elsewhere."""

import sys
import threading
import time
from contextvars import ContextVar
from typing import Any, Self

PATIENCE = 0.7
muted: ContextVar[bool] = ContextVar("muted", default=False)
_innermost: ContextVar["Progress | None"] = ContextVar("innermost", default=None)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def tick() -> None:
    """Let the task that is running show itself, if it is due to."""
    if task := _innermost.get():
        task.update()


class Progress:
    """Shows itself once the work has taken ``patience`` seconds, and clears itself at the end.

    One that is nested in another speaks through the outermost, so there is one line, which names the innermost task.
    """

    def __init__(self, task: str, patience: float = PATIENCE) -> None:
        self.task, self.due, self.share = task, time.monotonic() + patience, ""
        self.display: Any = None
        self.notebook = _in_notebook()
        seen = self.notebook or (sys.stderr is not None and sys.stderr.isatty())
        self.wanted = seen and not muted.get() and threading.current_thread() is threading.main_thread()
        self.outermost: Progress = outer.outermost if (outer := _innermost.get()) else self
        self.outermost.due = min(self.outermost.due, self.due)

    def __enter__(self) -> Self:
        self.token = _innermost.set(self)
        self.update()
        return self

    def update(self, share: float | None = None) -> None:
        self.share = self.share if share is None else f" {share:.0%}"
        if self.wanted and time.monotonic() >= self.outermost.due:
            self.outermost._show(f"{self.task}…{self.share}")

    def _show(self, text: str) -> None:
        self.due = time.monotonic() + 0.1
        if self.display is None:
            self.display = self._open()
        self.display.update({"text/plain": text}, raw=True) if self.notebook else self.display.update(text)

    def _open(self) -> Any:
        if self.notebook:
            from IPython.display import display

            return display({"text/plain": ""}, raw=True, display_id=True)
        from rich.console import Console

        status = Console(stderr=True).status("")
        status.start()
        return status

    def __exit__(self, *exception: object) -> None:
        _innermost.reset(self.token)
        if self.display is not None:
            self.display.update({"text/plain": ""}, raw=True) if self.notebook else self.display.stop()
