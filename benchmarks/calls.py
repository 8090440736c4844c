"""The time of every public call on a fit, for every kind of model, at a usual size and at a large one."""

import itertools
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import hiermodels as hm
from benchmarks import cases, multilevel_cases
from benchmarks.page import Choice
from benchmarks.waiting import seconds

CLASSIC_GROUPS = (30, 10_000)
USUAL_ROWS = {
    "slopes": 1000,
    "crossed": 1000,
    "binomial": 1000,
    "negative binomial": 400,
    "ordinal": 400,
    "Weibull": 400,
    "ar1": 400,
    "two arms": 20,
    "student_t": 20,
    "spike_slab": 200,
}
# A call is quick if it takes no longer than the fit, or than this.
UNNOTICED = 0.5
# These three are timed on a fit that nothing else has asked.
FIRST = ("print", "save", "report")
# The rest of a fit's methods fit other models, or answer nothing.
NOT_QUESTIONS = ("bayes_factor", "verdict", "warn_if_doubtful", "summary")


class Fitted(NamedTuple):
    frame: pd.DataFrame
    fit: hm.Fit
    folder: Path


type Call = Callable[[Fitted], object]


def _on_fit(name: str) -> Call:
    return lambda x: getattr(x.fit, name)()


def _plot(name: str) -> Call:
    import matplotlib.pyplot as plt

    return lambda x: plt.close(getattr(hm.plots, name)(x.fit).figure)


def _calls() -> dict[str, Call]:
    """Any question or plot that is not named here is called with no arguments, so that a new one is timed too."""
    named: dict[str, Call] = {
        "print": lambda x: repr(x.fit),
        "save": lambda x: x.fit.save(x.folder / "fit.nc"),
        "report": lambda x: x.fit.report(x.folder / "report.html"),
        "load": lambda x: hm.load(x.folder / "fit.nc"),
        "predict": lambda x: x.fit.predict(x.frame.head(100)),
        "predict_draws": lambda x: x.fit.predict_draws(x.frame.head(100)),
        "predict_total": lambda x: x.fit.predict_total(x.frame),
        "contrast": lambda x: x.fit.contrast(*x.fit.labels[:2]),
    }
    public = [name for name in dir(hm.Fit) if not name.startswith("_") and callable(getattr(hm.Fit, name))]
    questions = {name: _on_fit(name) for name in public if name not in (*named, *NOT_QUESTIONS)}
    of_fits = [name for name in hm.plots.__all__ if name not in ("prior_density", "operating_characteristics")]
    return named | questions | {f"plots.{name}": _plot(name) for name in of_fits}


class _OutOfTime(KeyboardInterrupt):
    """Stops a call as Ctrl-C would."""


def _interrupt(*_: object) -> None:
    raise _OutOfTime


def _seconds(call: Call, fitted: Fitted, limit: float) -> float | None:
    """At most the limit. None for a call that the model refuses, or that needs an argument."""
    signal.signal(signal.SIGALRM, _interrupt)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        return seconds(partial(call, fitted))
    except KeyboardInterrupt:
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            raise
        return limit
    except (ValueError, TypeError) as error:
        if isinstance(error, ValueError) or "required positional" in str(error):
            return None
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _row(title: str, frame: pd.DataFrame, build: Callable[[], hm.Model], limit: float) -> list[list[str]]:
    def fitted() -> Fitted:
        return Fitted(frame, build().fit(seed=1), Path(folder))

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        shared, calls = fitted(), _calls()
        of_fit = seconds(fitted)
        found = {name: _seconds(call, fitted() if name in FIRST else shared, limit) for name, call in calls.items()}
    times = {name: taken for name, taken in found.items() if taken is not None}
    print(title, *(f"{name} {taken:.2f}" for name, taken in times.items()), sep="; ", file=sys.stderr)

    def cell(name: str) -> str:
        return f"> {limit:g}" if times[name] >= limit else f"{times[name]:.2f}"

    others = [name for name in times if name not in FIRST]
    slowest, quick = max(others, key=times.__getitem__), sum(times[name] <= max(of_fit, UNNOTICED) for name in others)
    return [[title, f"{of_fit:.2f}", *map(cell, FIRST), f"{quick} of {len(others)}", f"`{slowest}` {cell(slowest)}"]]


def _models() -> Iterator[tuple[str, pd.DataFrame, Callable[[], hm.Model]]]:
    for family, groups in itertools.product(cases.ROLES, CLASSIC_GROUPS):
        classic = cases.simulated(family, groups)
        yield family, classic.frame, partial(classic.model, "default")
    for kind, usual in USUAL_ROWS.items():
        for rows in (usual, 10 * usual):
            case = multilevel_cases.simulated(kind, rows, rows // 10 if kind in multilevel_cases.TRIAL_TERMS else None)
            yield kind, case.frame, case.model


def table(choice: Choice) -> Iterator[list[str]]:
    yield ["Model (rows)", "`fit`", *(f"`{name}`" for name in FIRST), "Other calls that are quick", "The slowest"]
    for place, (kind, frame, build) in enumerate(_models()):
        title = f"{kind} ({len(frame):,})"
        if not place:
            # This pays for the imports.
            _row(title, frame, build, choice.limit)
        yield from choice.rows(title, partial(_row, title, frame, build, choice.limit))
