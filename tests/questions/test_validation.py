"""fit.validate(), calibration and the sweep: each passes a right sampler and catches a wrong one."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import hiermodels as hm
from benchmarks import calibration, page, prior_predictive, simulate, sweep
from benchmarks.peers import capped
from hiermodels.inference.sampling import from_run
from hiermodels.questions.validation import PROBS, standard_scores
from hiermodels.results.fit import Fit


def test_a_correct_fit_is_accepted(fits, example):
    validation = fits[example].validate()
    assert validation.ok
    assert list(validation.table) == ["sampled", "exact", "z", "ok"]
    assert set(fits[example].hyperparameters) < set(validation.table.index.unique("parameter"))
    assert "The draws agree" in repr(validation)


def sampled_under(model, priors):
    """A fit of ``model`` by a sampler that in truth used other priors."""
    wrong = model.replace(priors=priors).fit(seed=1)
    assert wrong.diagnostics.ok
    return Fit(model, from_run(model.hierarchy.integrator, wrong.run, wrong.seed), wrong.seed, wrong.settings)


def test_a_dropped_jacobian_is_caught():
    """Leaving out the Jacobian of log(α+β) divides the density by α+β."""
    priors = {"mu": "Uniform(0, 1)", "concentration": "PowerLaw(-2.5)"}
    validation = sampled_under(hm.examples.rat_tumors(), priors).validate()
    assert not validation.ok
    assert "DISAGREE" in repr(validation)


def test_a_wrong_prior_exponent_is_caught():
    """(α+β)^-3 in place of (α+β)^-5/2."""
    model = hm.examples.rat_tumors()
    assert not sampled_under(model, {"mu": "Uniform(0, 1)", "concentration": "PowerLaw(-2)"}).validate().ok


def test_scores_allow_for_autocorrelation():
    noise = np.random.default_rng(1).normal(size=(100, 4, 1050))
    chains = signal.lfilter([0.6], [1, -0.8], noise)[..., 50:]
    scores = np.array([standard_scores(draws, stats.norm.ppf(PROBS)) for draws in chains])
    assert scores.std() == pytest.approx(1, abs=0.15)


def replicates(family, count, assumed=None):
    return pd.DataFrame([calibration.replicate(family, index, assumed) for index in range(count)])


@pytest.mark.filterwarnings("ignore::hiermodels.ConvergenceWarning", "ignore::hiermodels.PriorWarning")
class TestCalibration:
    @pytest.mark.parametrize("family", simulate.FAMILIES)
    def test_ranks_are_uniform(self, family):
        table = calibration.table(replicates(family, 50), bins=5)
        assert table["uniform ranks, p"].min() > 0.001 / len(table)
        assert table["80%"].min() >= stats.binom.ppf(1e-4, 50, 0.8) / 50

    def test_the_wrong_prior_is_caught(self):
        assumed = calibration.PRIORS["normal_normal"] | {"mu": hm.priors.Normal(10, 2)}
        assert calibration.table(replicates("normal_normal", 50, assumed), bins=5).loc["mu", "uniform ranks, p"] < 1e-4


def test_the_grid_ignores_a_spike_that_its_own_map_makes_far_out_in_a_tail():
    data = sweep.draw_data("linear_growth", simulate.generator("linear_growth", sweep.FIRST_SEED + 129))[1]
    assert simulate.build("linear_growth", data).exact().error < 5e-3


@pytest.mark.parametrize("family", simulate.FAMILIES)
def test_the_sweeps_first_data_set(family):
    result = sweep.check(family, 0)
    assert not any(result[fault] for fault in ("wrong_refusal", "stray_nans", "diverged", "failed_validate"))


@pytest.mark.parametrize("family", prior_predictive.STUDIES)
def test_a_calibration_study_fits_the_priors_that_it_draws_from(family):
    study, rng = prior_predictive.STUDIES[family], simulate.generator(family, 0)
    data = study.simulate(prior_predictive.draw_truth(study.priors, rng), rng)
    assert simulate.build(study.builder, data, priors=study.priors).priors == study.priors


def chain(warm_up, draws):
    """Thirty gradients an iteration in warm-up, and ten after it."""
    return capped.Chain(np.full(warm_up, 30), np.full(draws, 10), {"x": np.arange(draws)})


class TestStoppedPeers:
    def test_a_whole_run_keeps_its_time(self):
        outcome = capped.outcome([chain(400, 1000)] * 4, 7.0, cores=2)
        assert (outcome.draws["x"].shape, outcome.seconds, outcome.stopped) == ((4, 1000), 7.0, False)

    def test_time_is_scaled_by_the_gradients_left(self):
        """At 1,000 gradients a second, four chains of 22,000 take 88 seconds."""
        outcome = capped.outcome([chain(400, 200), chain(400, 300), chain(0, 0)], 29.0, cores=2)
        assert (outcome.draws["x"].shape, outcome.seconds, outcome.stopped) == ((2, 200), pytest.approx(88), True)

    def test_too_few_draws_give_only_a_bound(self):
        assert capped.outcome([chain(400, 99), chain(350, 0)], 15.0, cores=2) == (None, 30.0, True)


def test_a_stopped_benchmark_keeps_its_rows_and_the_others(tmp_path):
    def table():
        yield ["Data", "Rate"]
        yield ["b", "5"]
        yield ["c", "6"]
        raise KeyboardInterrupt

    top = "<!-- rates -->\n| Data | Rate |\n| --- | ---: |\n| a | 1 |\n"
    (path := tmp_path / "speed.md").write_text(f"{top}| b | 2 |\n\nText.\n")
    with pytest.raises(KeyboardInterrupt):
        page.write(path, "rates", table())
    assert path.read_text() == f"{top}| b | 5 |\n| c | 6 |\n\nText.\n"
