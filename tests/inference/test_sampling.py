"""Running NUTS: defaults, diagnostics, reruns, seeds, threads, interruption and progress."""

import _thread
import io
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import arviz as az
import numpy as np
import pytest
from toy_integrator import Toy

import hiermodels as hm
from benchmarks import multilevel_cases
from hiermodels import progress
from hiermodels.inference import cache, native, nuts, sampling, transport
from hiermodels.inference.diagnostics import diagnose
from hiermodels.maths import arrays


def draws_of(fit, name="tau"):
    return fit.idata["posterior"][name].to_numpy()


def test_the_classic_examples_pass_their_checks_at_the_first_attempt(example, fits):
    diagnostics = fits[example].diagnostics
    assert (diagnostics.ok, diagnostics.divergences, diagnostics.reruns) == (True, 0, 0)


def test_the_diagnostics_are_those_of_arviz(example, fits):
    fit = fits[example]
    for name, row in fit.diagnostics.table.iterrows():
        draws = draws_of(fit, name)
        expected = [az.rhat(draws), az.ess(draws, method="bulk"), az.ess(draws, method="tail", prob=(0.05, 0.95))]
        assert row.tolist() == pytest.approx(np.array(expected))


def run_schools(**options):
    sampler = nuts.Sampler(hm.examples.eight_schools().hierarchy.integrator)
    tuning = options.pop("tuning", nuts.ATTEMPTS[0])
    run = sampler.run(options.pop("draws", 1000), 4, tuning, 1, None, **options)
    return diagnose({"tau": run.unconstrained[..., 0]}, run.statistics)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"max_energy_error": 0.05}, "diverged"),
        ({"maxdepth": 1, "tuning": nuts.Tuning(150, 0.99)}, "maximum tree depth"),
        ({"draws": 30}, "bulk ESS"),
        ({"draws": 30}, "tail ESS"),
        ({"tuning": nuts.Tuning(150, 0.0001)}, "R-hat"),
    ],
)
def test_each_check_fires_on_a_broken_run(options, complaint):
    diagnostics = run_schools(**options)
    assert not diagnostics.ok
    assert complaint in diagnostics.advice


def test_arviz_sees_draws_at_the_maximum_tree_depth():
    sampler = nuts.Sampler(hm.examples.eight_schools().hierarchy.integrator)
    statistics = sampler.run(200, 4, nuts.Tuning(150, 0.99), 1, None, maxdepth=1).statistics
    tree = az.from_dict({"posterior": {"x": statistics["logp"]}, "sample_stats": statistics})
    found = az.diagnose(tree, return_diagnostics=True, show_diagnostics=False)[1]
    assert found["treedepth"]["n_max"] == statistics["maxdepth_reached"].sum() > 0


def test_the_energy_check_fires_when_energy_wanders(fits):
    fit = fits["eight_schools"]
    wandering = fit.run.statistics | {"energy": fit.run.statistics["energy"].cumsum(axis=1)}
    assert diagnose({"tau": draws_of(fit)}, wandering).problems == [
        "a chain explored the tails poorly (E-BFMI below 0.3)"
    ]


def test_a_failed_run_is_repeated_more_strictly_and_recorded(monkeypatch):
    monkeypatch.setattr(nuts, "ATTEMPTS", (nuts.Tuning(150, 0.0001), *nuts.ATTEMPTS[1:]))
    diagnostics = hm.examples.eight_schools().fit(seed=1).diagnostics
    assert (diagnostics.ok, diagnostics.reruns) == (True, 1)
    assert diagnostics.attempts[0]["problems"]
    assert "2 runs" in diagnostics.advice


def test_the_grid_stands_in_when_every_run_fails(monkeypatch):
    monkeypatch.setattr(nuts, "ATTEMPTS", (nuts.Tuning(150, 0.0001),) * 2)
    fit = hm.examples.eight_schools().fit(seed=1)
    assert fit.method.startswith("Draws from the grid")
    assert "NUTS failed its checks" in fit.diagnostics.advice
    assert len(fit.diagnostics.attempts) == 2
    assert fit.validate().ok


def test_the_users_own_tuning_is_respected_and_a_failure_warns():
    with pytest.warns(hm.ConvergenceWarning, match="Do not rely on this fit"):
        fit = hm.examples.eight_schools().fit(seed=1, target_accept=0.0001)
    assert (fit.diagnostics.ok, fit.diagnostics.reruns) == (False, 0)


def test_a_run_that_fails_every_attempt_warns():
    with pytest.warns(hm.ConvergenceWarning, match="too few independent draws"):
        assert not hm.examples.eight_schools().fit(draws=20, seed=1).diagnostics.ok


@pytest.mark.parametrize("bad", [{"draws": 0}, {"chains": 1.5}, {"target_accept": 1}, {"seed": -1}, {"draws": 10**9}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        hm.examples.eight_schools().fit(**bad)


def test_a_seed_fixes_the_draws_on_any_number_of_cores(fits):
    model = hm.examples.pumps()
    for cores in (1, 3):
        assert np.array_equal(draws_of(model.fit(seed=1, cores=cores), "theta"), draws_of(fits["pumps"], "theta"))
    assert not np.array_equal(draws_of(model.fit(seed=2)), draws_of(fits["pumps"]))
    first, second = (model.fit(seed=np.random.default_rng(5)) for _ in range(2))
    assert np.array_equal(draws_of(first), draws_of(second))


def test_an_unseeded_fit_records_a_seed_that_repeats_it():
    fit = hm.examples.pumps().fit()
    assert np.array_equal(draws_of(fit), draws_of(fit.model.fit(seed=fit.seed)))


def test_one_chain_can_be_checked():
    assert hm.examples.pumps().fit(4000, 1, seed=1).diagnostics.ok


def test_threads_each_get_their_own_result():
    data = hm.datasets.eight_schools()
    models = [hm.normal_normal(data.assign(effect=data.effect * k), estimate="effect", se="se") for k in range(1, 7)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda model: model.fit(seed=3), models))
    for model, fit in zip(models, together, strict=True):
        assert np.array_equal(draws_of(fit), draws_of(model.fit(seed=3)))


def test_models_and_fits_can_be_pickled(example, fits):
    fit = fits[example]
    assert pickle.loads(pickle.dumps(fit.model)) == fit.model
    assert pickle.loads(pickle.dumps(fit)).groups().equals(fit.groups())


def test_new_data_and_new_prior_constants_never_recompile(monkeypatch):
    def model(groups, rate):
        counts = np.random.default_rng(groups).integers(5, 500, groups)
        data = {"y": counts // 3 + counts % 4, "n": counts}
        return hm.beta_binomial(data, successes="y", trials="n", priors={"tau": hm.priors.Exponential(rate)})

    model(8, 1).fit(seed=1)
    monkeypatch.setattr(native, "compile_graph", None)
    monkeypatch.setattr(cache, "folder", None)
    for groups, rate in [(1, 2), (40, 0.5), (5000, 3)]:
        assert model(groups, rate).fit(seed=1).validate().ok


FORMULAS = [
    ("y ~ x1 + x2 + (x1 | group)", {}),
    ("y ~ x1 * x2 + (1 | group) + (1 | item)", {"tau[1|item]": hm.priors.HalfNormal(0.5)}),
    ("y ~ 1 + (x1 + x2 || group) + (x2 | item)", {"Intercept": hm.priors.Normal(0, 2)}),
]


@pytest.mark.parametrize(("kind", "family"), [("crossed", "normal"), ("crossed binomial", "binomial")])
def test_new_covariates_group_terms_and_kinds_of_prior_never_recompile(kind, family, monkeypatch):
    rows = multilevel_cases.simulated(kind, 800).frame
    hm.multilevel(rows, "y ~ x1 + (1 | group)", family=family).fit(seed=1)
    monkeypatch.setattr(cache, "_compiling", None)
    monkeypatch.setattr(cache, "folder", None)
    for formula, given in FORMULAS:
        fit = hm.multilevel(rows, formula, family=family, priors=given).fit(seed=1)
        integrator, u = fit.solution.integrator, fit.run.unconstrained[0, :20]
        assert np.ptp(nuts.Sampler(integrator).log_density(u) - integrator.log_posterior(u)) < 1e-6


def test_a_poor_change_of_coordinates_leaves_the_posterior_alone(monkeypatch):
    fitted = transport.fit

    def poor(*arguments):
        good = fitted(*arguments)
        return good._replace(origin=good.origin + 0.5, log_slopes=good.log_slopes + np.linspace(-0.4, 0.4, 8))

    monkeypatch.setattr(transport, "fit", poor)
    assert hm.examples.pumps().fit(seed=1).validate().ok


def test_the_change_of_coordinates_reaches_a_spread_that_rare_events_leave_open():
    model = hm.beta_binomial({"y": [0, 1, 5, 2], "n": [1e6, 1e5, 1e7, 1e6]}, successes="y", trials="n")
    fit = model.fit(seed=1)
    assert fit.run.statistics["n_steps"].mean() < 8
    assert fit.validate().ok


def test_an_interrupt_is_never_passed_off_as_a_fit(monkeypatch, request):
    # A run in the background starts with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    run = nuts.Sampler.run

    def interrupted(*arguments, **options):
        threading.Timer(0.05, _thread.interrupt_main).start()
        return run(*arguments, **options)

    monkeypatch.setattr(nuts.Sampler, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        hm.examples.rat_growth().fit(draws=400_000, seed=1)


def test_an_unguarded_script_works_quietly_from_stored_code(tmp_path, fits):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, hiermodels as hm\n"
        "print(hm.examples.pumps().fit(seed=1).population().loc['tau', 'median'])\n"
        "assert 'pymc' not in sys.modules\n"
    )
    expected = fits["pumps"].population().loc["tau", "median"]
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert (float(done.stdout), done.stderr) == (expected, "")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_progress_shows_in_a_terminal_only(monkeypatch, stream, shown):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", seen := stream())
    with progress.Progress("Working", patience=0):
        pass
    assert ("Working" in seen.getvalue()) == shown


def test_a_slow_task_shows_progress_however_quick_its_steps(monkeypatch):
    shown, now = [], [0.0]
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(progress.Progress, "_show", lambda self, text: shown.append((self.task, text)))
    with progress.Progress("Saving"):
        for now[0] in (0.3, 0.6, 0.9):
            with progress.Progress(f"Step at {now[0]}"):
                pass
        arrays.chunks(10, 1)
    assert shown == [("Saving", "Step at 0.9…"), ("Saving", "Saving…")]


def test_chains_that_are_sound_but_slow_run_for_longer_and_are_thinned(monkeypatch):
    """Trees of one step make a random walk."""
    run = nuts.Sampler.run
    monkeypatch.setattr(nuts.Sampler, "run", lambda *arguments: run(*arguments, maxdepth=1))
    sampled = sampling.sample(Toy(1, np.zeros(30)), sampling.Settings(), 1)
    first = sampling.sample(Toy(1, np.zeros(30)), sampling.Settings(tune=1000), 1)
    assert [attempt["thin"] for attempt in sampled.diagnostics.attempts] == [1, 4, 16]
    assert sampled.run.unconstrained.shape == first.run.unconstrained.shape
    assert min(sampled.diagnostics.ess_bulk.values()) > 4 * min(first.diagnostics.ess_bulk.values())
    assert sampled.diagnostics.max_depth_hits >= first.diagnostics.max_depth_hits
