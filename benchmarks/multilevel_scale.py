"""Time and memory of multilevel models as the rows grow, and the time of each public call of the newer models."""

import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import hiermodels as hm
from benchmarks import multilevel_cases, scale
from benchmarks.multilevel_cases import Case
from benchmarks.page import Choice
from benchmarks.waiting import seconds

# The rows and the groups of each kind at its larger size.
LARGEST = {
    "slopes": (1_000_000, 5000),
    "nested": (1_000_000, 5000),
    "crossed": (1_000_000, 5000),
    "binomial": (300_000, 3000),
    "ordinal": (300_000, 3000),
    "Weibull": (300_000, 3000),
    "us": (50_000, 5000),
    "ar1": (50_000, 5000),
    "ar1 with intercepts": (50_000, 5000),
    "map": (3000, 3000),
}
USUAL_ROWS = {
    "slopes": 1000,
    "crossed": 1000,
    "binomial": 1000,
    "negative binomial": 400,
    "two arms": 20,
    "student_t": 20,
    "spike_slab": 200,
}


def _to_groups(kind: str, rows: int, groups: int) -> tuple[float, float]:
    def answer(case: Case) -> object:
        fit = case.model().fit(seed=1)
        return fit.groups() if "(1 |" in case.arguments["formula"] or kind == "slopes" else fit.population()

    # A fit of the same kind and shape comes first, so that the timed one does not compile.
    case = multilevel_cases.simulated(kind, rows, groups)
    if kind == "map":
        with warnings.catch_warnings(action="ignore", category=hm.ConvergenceWarning):
            case.model().fit(10, 1, seed=1, tune=1)
    else:
        answer(multilevel_cases.simulated(kind, 2000, 200 if kind in multilevel_cases.TRIAL_TERMS else None))
    return seconds(partial(answer, case)), scale.peak_memory()


def _growth_row(name: str, kind: str, rows: int, groups: int) -> list[list[str]]:
    with scale.fresh_processes() as pool:
        (tenth, _), (whole, peak) = pool.map(partial(_to_groups, kind), [rows // 10, rows], [groups // 10, groups])
    return [[name, f"{tenth:.2f}", f"{whole:.2f}", f"{whole / tenth:.1f}", f"{peak:.2f}"]]


def ten_times_the_rows(choice: Choice) -> Iterator[list[str]]:
    yield ["Data (rows, groups)", "A tenth of both", "All", "Ratio", "Peak memory, GiB"]
    for kind, (rows, groups) in LARGEST.items():
        name = f"simulated {kind} ({rows:,}, {groups:,})"
        yield from choice.rows(name, partial(_growth_row, name, kind, rows, groups))


class Fitted(NamedTuple):
    case: Case
    fit: hm.Fit
    folder: Path

    @property
    def rows(self) -> Any:
        return self.case.frame.head(100)


def _on_fit(name: str) -> Callable[[Fitted], object]:
    return lambda x: getattr(x.fit, name)()


def _plot(name: str) -> Callable[[Fitted], object]:
    import matplotlib.pyplot as plt

    return lambda x: plt.close(getattr(hm.plots, name)(x.fit).figure)


def _calls() -> dict[str, Callable[[Fitted], object]]:
    """Any question or plot that is not named here is called with no arguments, so that a new one is timed too."""
    named: dict[str, Callable[[Fitted], object]] = {
        "fit": lambda x: x.case.model().fit(seed=2),
        "exact": lambda x: x.case.model().exact(),
        "empirical_bayes": lambda x: x.case.model().empirical_bayes(),
        "to_pymc": lambda x: x.case.model().to_pymc(),
        **{name: _on_fit(name) for name in ("population", "groups", "outliers")},
        "predict": lambda x: x.fit.predict(x.rows),
        "predict_draws": lambda x: x.fit.predict_draws(x.rows),
        "predict_total": lambda x: x.fit.predict_total(x.case.frame),
        "contrast": lambda x: x.fit.contrast(*x.fit.labels[:2]),
        "save": lambda x: x.fit.save(x.folder / "fit.nc"),
        "load": lambda x: hm.load(x.folder / "fit.nc"),
    }
    last: dict[str, Callable[[Fitted], object]] = {
        "summary": lambda x: repr(x.fit),
        "compare": lambda x: hm.compare(x.fit.model),
        "report": lambda x: x.fit.report(x.folder / "report.html"),
    }
    public = [name for name in dir(hm.Fit) if not name.startswith("_") and callable(getattr(hm.Fit, name))]
    questions = {name: _on_fit(name) for name in public if name not in (*named, *last, "verdict", "warn_if_doubtful")}
    of_fits = [name for name in hm.plots.__all__ if name not in ("prior_density", "operating_characteristics")]
    return named | questions | {f"plots.{name}": _plot(name) for name in of_fits} | last


class _OutOfTime(KeyboardInterrupt):
    """Stops a call as Ctrl-C would."""


def _interrupt(*_: object) -> None:
    raise _OutOfTime


def _cell(name: str, call: Callable[[Fitted], object], fitted: Fitted, choice: Choice) -> str:
    """A call that the model refuses, or that needs an argument, is a dash."""
    signal.signal(signal.SIGALRM, _interrupt)
    signal.setitimer(signal.ITIMER_REAL, choice.limit)
    try:
        return f"{seconds(partial(call, fitted)):.2f}"
    except KeyboardInterrupt:
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            raise
        return f"> {choice.limit:g}"
    except Exception as error:
        print(name, fitted.case.title, repr(error), file=sys.stderr)
        if isinstance(error, ValueError) or "required positional" in str(error):
            return "–"
        choice.failed.append(f"{name} on {fitted.case.title}")
        return "failed"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def public_calls(choice: Choice) -> Iterator[list[str]]:
    yield ["Call", *(f"{kind} ({rows:,})" for kind, rows in USUAL_ROWS.items())]
    with tempfile.TemporaryDirectory() as parent:

        def fitted(kind: str, rows: int) -> Fitted:
            case = multilevel_cases.simulated(kind, rows)
            return Fitted(case, case.model().fit(seed=1), Path(tempfile.mkdtemp(dir=parent)))

        pairs = [[fitted(kind, rows), fitted(kind, 10 * rows)] for kind, rows in USUAL_ROWS.items()]
        # Imports are paid for here, on a fit of its own.
        spare = fitted("two arms", 10)
        spare.fit.model.to_pymc(), spare.fit.save(spare.folder / "fit.nc"), spare.fit.report(spare.folder / "a.html")
        for name, call in _calls().items():
            if choice.wants(name):
                cells = [[_cell(name, call, one, choice) for one in pair] for pair in pairs]
                if any(pair != ["–", "–"] for pair in cells):
                    yield [f"`{name}`", *("–" if pair == ["–", "–"] else " / ".join(pair) for pair in cells)]
