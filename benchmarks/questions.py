"""The time of each question that averages or leaves out, beside that of the fit which it asks."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

import hiermodels as hm
from benchmarks import multilevel_cases, scale
from benchmarks.page import Choice
from benchmarks.waiting import seconds

# The kind of data, the rows and the groups.
SIZES = [
    ("slopes", 1000, 50),
    ("binomial", 2000, 100),
    ("crossed binomial", 5000, 250),
    ("slopes", 1_000_000, 5000),
    ("crossed", 1_000_000, 5000),
    ("binomial", 1_000_000, 5000),
]
CENSUS_CELLS, STATES = 100_000, 50


def _model(kind: str, rows: int, groups: int) -> hm.Model:
    """With three arms, whose slopes in x1 may differ."""
    case = multilevel_cases.simulated(kind, rows, groups)
    case.frame["arm"] = np.random.default_rng(0).choice(list("abc"), rows)
    case.arguments["formula"] = case.arguments["formula"].replace("x1 +", "arm * x1 +")
    return case.model()


def _census(groups: int) -> pd.DataFrame:
    """No two cells are alike, which is the worst case."""
    rng = np.random.default_rng(1)
    group = rng.integers(groups, size=CENSUS_CELLS)
    columns = {"group": group, "state": group % STATES, "arm": rng.choice(list("abc"), CENSUS_CELLS)}
    numbers = {name: rng.standard_normal(CENSUS_CELLS) for name in ("x1", "x2")}
    return pd.DataFrame(columns | numbers | {"people": rng.integers(1, 5000, CENSUS_CELLS)})


QUESTIONS: dict[str, Callable[[hm.Fit, pd.DataFrame], object]] = {
    "`means` by arm": lambda fit, _: fit.means("arm"),
    "`means` by group": lambda fit, _: fit.means("group"),
    "`means` of a census": lambda fit, census: fit.means("state", over=census, weights="people"),
    "`pairwise`": lambda fit, _: fit.pairwise("arm", at={"x1": [-1, 0, 1]}),
    "`slopes`": lambda fit, _: fit.slopes("x1", "arm"),
    "`joint_test`": lambda fit, _: fit.joint_test(),
    "`r2`": lambda fit, _: fit.r2(),
    "`table`": lambda fit, _: hm.table(fit),
    "`plots.means`": lambda fit, _: hm.plots.means(fit, "x1", "arm"),
    "`plots.predictive`": lambda fit, _: hm.plots.predictive(fit),
    "`loo` by group": lambda fit, _: fit.loo("group"),
    "`loo` by row": lambda fit, _: fit.loo("row"),
}


def _column(kind: str, rows: int, groups: int) -> list[str]:
    warnings.simplefilter("ignore")
    # Imports and compilation are paid for here, on a fit of its own.
    spare = _model(kind, 600, 30).fit(seed=1)
    hm.plots.predictive(spare), spare.loo("row")
    fits, census = [], _census(groups)
    model = _model(kind, rows, groups)
    times = [seconds(lambda: fits.append(model.fit(seed=1)))]
    times += [seconds(partial(question, fits[0], census)) for question in QUESTIONS.values()]
    return [*(f"{own:.2f}" for own in times), f"{scale.peak_memory():.2f}"]


def against_the_fit(choice: Choice) -> Iterator[list[str]]:
    chosen = {f"{size[0]} ({size[1]:,})": size for size in SIZES}
    chosen = {name: size for name, size in chosen.items() if choice.wants(name)}
    yield ["Call", *chosen]
    with scale.fresh_processes() as pool:
        columns = list(pool.map(_column, *zip(*chosen.values(), strict=True)))
    yield from map(list, zip(["**`fit`**", *QUESTIONS, "Peak memory, GiB"], *columns, strict=True))
