"""Effective draws per second for multilevel and two-arm models, with every answer checked against a reference."""

import importlib.util
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats

from benchmarks import efficiency, simulate
from benchmarks.multilevel_cases import Case
from benchmarks.page import Choice, figure
from benchmarks.peers import CHAINS, DRAWS, Draws, capped, joint_design

FORMS = ("centred", "noncentred")
PEERS = ("PyMC", "Stan")
REFERENCE_DRAWS = 2500
# Seeds are added, up to three, until a tool has run for this many seconds.
MOST_SEEDS, ENOUGH_SECONDS = 3, 1.5


class Result(NamedTuple):
    """The median rate of the runs that were right, or NaN. A run that gave too few draws has a rate below ``bound``."""

    rate: float
    wrong: int = 0
    stopped: bool = False
    bound: float = 0.0


class Reference(NamedTuple):
    quantiles: efficiency.Quantiles
    worth: dict[tuple[str, int | None], float]


def _reference(case: Case) -> Reference:
    """From the grid where it is quick, and otherwise from a long run that passes its checks. Either one compiles."""
    model = case.model()
    on_grid = model.hierarchy.prefers_grid
    fit = model.fit(DRAWS if on_grid else REFERENCE_DRAWS, seed=0)
    draws = simulate.named_draws(fit)
    if on_grid:
        return Reference(efficiency.exact_quantiles(model.exact(), draws), {})
    validation = fit.validate()
    print(case.name, validation, file=sys.stderr)
    if not fit.diagnostics.ok or (validation.conclusive and not validation.ok):
        raise RuntimeError(f"The reference run failed its checks. {fit.diagnostics.advice} {validation}")
    reference = Reference({}, {})
    for name, values in draws.items():
        for j in [None] if values.ndim == 2 else efficiency.checked_groups(values.shape[-1]):
            own = values if j is None else values[..., j]
            reference.quantiles[name, j] = np.quantile(own, efficiency.PROBS)
            worth = min(array_stats.ess(own, method="quantile", prob=prob) for prob in efficiency.PROBS)
            reference.worth[name, j] = float(min(worth, own.size))
    return reference


def _ours(case: Case, divergences: list[int]) -> capped.Run:
    def run(seed: int, limit: float) -> capped.Outcome:
        start = time.perf_counter()
        fit = case.model().fit(DRAWS, CHAINS, seed)
        draws = simulate.named_draws(fit)
        divergences.append(fit.diagnostics.divergences)
        return capped.Outcome(draws, time.perf_counter() - start)

    return run


def _theirs(prepare: Callable[[joint_design.Design], capped.Run], case: Case, form: str) -> capped.Run:
    design = joint_design.build(case, form)
    sample = prepare(design)

    def run(seed: int, limit: float) -> capped.Outcome:
        outcome = sample(seed, limit)
        if outcome.draws is None:
            return outcome
        draws = joint_design.reported(design, outcome.draws)
        checking = efficiency.diagnostic_seconds([values for values in draws.values() if values.ndim == 2])
        return outcome._replace(draws=draws, seconds=outcome.seconds + checking)

    return run


def _installed() -> dict[str, Callable[[joint_design.Design], capped.Run]]:
    from benchmarks.peers import joint_pymc

    tools = {"PyMC": joint_pymc.prepare}
    if importlib.util.find_spec("cmdstanpy"):
        from benchmarks.peers import joint_stan, with_stan

        if with_stan.installed():
            tools["Stan"] = joint_stan.prepare
    return tools


def _ess_of_whole_run(draws: Draws) -> float:
    chains, length = next(iter(draws.values())).shape[:2]
    return efficiency.least_ess(draws) * CHAINS * DRAWS / (chains * length)


def _measure(run: capped.Run, reference: Reference, limit: float) -> Result:
    rates, wrong, stopped, spent = [], 0, False, 0.0
    for seed in range(1, MOST_SEEDS + 1):
        outcome = run(seed, limit)
        if outcome.draws is None:
            return Result(np.nan, stopped=True, bound=CHAINS * DRAWS / outcome.seconds)
        if efficiency.is_right(outcome.draws, *reference):
            rates.append(_ess_of_whole_run(outcome.draws) / outcome.seconds)
        else:
            wrong += 1
        stopped, spent = stopped or outcome.stopped, spent + outcome.seconds
        if spent > ENOUGH_SECONDS:
            break
    return Result(statistics.median(rates or [np.nan]), wrong, stopped)


def _better(results: list[Result]) -> Result:
    """The highest rate, with any bound that leaves room for a higher one."""
    best = max(results, key=lambda result: np.nan_to_num(result.rate))
    bound = max(result.bound for result in results)
    return best._replace(bound=0.0 if bound <= best.rate else bound)


def _cell(result: Result | None) -> str:
    if result is None:
        return "skipped"
    if np.isnan(result.rate):
        return f"< {figure(result.bound)}" if result.bound else "wrong answer"
    notes = [f"{result.wrong} wrong"] if result.wrong else []
    notes += [f"other form < {figure(result.bound)}"] if result.bound else []
    rate = ("~" if result.stopped else "") + figure(result.rate)
    return f"{rate} ({', '.join(notes)})" if notes else rate


def _our_cell(result: Result, divergences: list[int]) -> str:
    return _cell(result) + f" ({sum(divergences)} divergences)" * any(divergences)


def _ratio(ours: Result, best: Result) -> str:
    if np.isnan(ours.rate) or (np.isnan(best.rate) and not best.bound):
        return "–"
    if np.isnan(best.rate):
        return f"**> {ours.rate / best.bound:,.1f}×**"
    least = f" (at least {ours.rate / best.bound:,.1f}×)" if best.bound else ""
    return f"**{ours.rate / best.rate:,.1f}×**{least}"


def _row(case: Case, limit: float) -> list[str]:
    reference, divergences, theirs = _reference(case), [], {}
    ours = _measure(_ours(case, divergences), reference, limit)
    for name, prepare in _installed().items():
        results = [_measure(_theirs(prepare, case, form), reference, limit) for form in FORMS]
        print(case.name, name, *zip(FORMS, results, strict=True), file=sys.stderr)
        theirs[name] = _better(results)
    cells = [_cell(theirs.get(name)) for name in PEERS]
    return [case.title, _our_cell(ours, divergences), *cells, _ratio(ours, _better(list(theirs.values())))]


def table(cases: list[Case], choice: Choice) -> Iterator[list[str]]:
    yield ["Data (rows)", "hiermodels", *PEERS, "Over the best peer"]
    for case in cases:
        yield from choice.rows(case.title, lambda case=case: [_row(case, choice.limit)])


def _joint_graph(case: Case, names: list[str]) -> capped.Run:
    """The model's own ``to_pymc()``, which has PyMC's distributions, on nutpie."""
    import nutpie

    compiled = nutpie.compile_pymc_model(case.model().to_pymc())

    def run(seed: int, limit: float) -> capped.Outcome:
        start = time.perf_counter()
        posterior = nutpie.sample(compiled, draws=DRAWS, chains=CHAINS, seed=seed, progress_bar=False)["posterior"]
        seconds, draws = time.perf_counter() - start, {name: posterior[name].to_numpy() for name in names}
        return capped.Outcome(
            draws, seconds + efficiency.diagnostic_seconds([x for x in draws.values() if x.ndim == 2])
        )

    return run


def _family_row(case: Case, limit: float) -> list[str]:
    reference, divergences = _reference(case), []
    ours = _measure(_ours(case, divergences), reference, limit)
    theirs = _measure(_joint_graph(case, list({name for name, _ in reference.quantiles})), reference, limit)
    return [case.title, _our_cell(ours, divergences), _cell(theirs), _ratio(ours, theirs)]


def against_the_joint_graph(cases: list[Case], choice: Choice) -> Iterator[list[str]]:
    yield ["Data (rows)", "hiermodels", "PyMC", "Over PyMC"]
    for case in cases:
        yield from choice.rows(case.title, lambda case=case: [_family_row(case, choice.limit)])
