import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import hiermodels as hm

MIXTURES = {
    "beta": hm.MixturePrior("beta", (0.7, 0.3), (12, 2), (40, 3)),
    "gamma": hm.MixturePrior("gamma", (0.7, 0.3), (12, 2), (40, 3)),
    "normal": hm.MixturePrior("normal", (0.7, 0.3), (0.2, 0.6), (0.1, 0.5)),
}
SCIPY = {"beta": stats.beta, "gamma": lambda a, b: stats.gamma(a, scale=1 / b), "normal": stats.norm}


def density(prior, x):
    return sum(w * SCIPY[prior.kind](a, b).pdf(x) for w, a, b in zip(prior.weights, prior.a, prior.b, strict=True))


def assert_same_summary(found, expected, share):
    """To within a share of the interval's width, wherever the expected value exists."""
    expected = expected[found.index].astype(float).dropna()
    assert_allclose(found[expected.index], expected, rtol=0, atol=share * (expected["upper"] - expected["lower"]))


@pytest.fixture(scope="module")
def history():
    return hm.beta_binomial(hm.datasets.rat_tumors()[:70], successes="tumors", trials="rats", priors="textbook")


def test_history_updated_with_the_current_experiment_matches_the_full_fit(history, exacts):
    updated = history.exact().as_prior().update(successes=4, trials=14).summary()
    assert_same_summary(updated, exacts["rat_tumors"].groups().loc[71], 0.002)
    assert_same_summary(updated, pd.Series([np.nan, 0.08653, 0.37841, 0.21086, 0.07526], updated.index), 0.002)


def test_sampled_history_gives_the_same_within_monte_carlo_error(history, exacts):
    fit = history.fit(seed=1)
    found, full = fit.as_prior().update(4, 14).summary(), exacts["rat_tumors"].groups().loc[71]
    assert abs(found["mean"] - full["mean"]) < 4 * full["sd"] / np.sqrt(min(fit.diagnostics.ess_bulk.values()))


def test_updating_matches_the_full_fit_for_rates_and_means(exacts):
    pumps, schools = hm.datasets.pumps(), hm.datasets.eight_schools()
    rates = hm.gamma_poisson(pumps.drop(4), events="failures", exposure="time", priors="textbook").exact()
    assert_same_summary(rates.as_prior().update(3, 5.24).summary(), exacts["pumps"].groups().loc[5], 0.01)
    means = hm.normal_normal(schools[1:], estimate="effect", se="se").exact()
    assert_same_summary(means.as_prior().update(28, 15).summary(), exacts["eight_schools"].groups().loc["A"], 0.01)


@pytest.mark.parametrize("name", ["rat_tumors", "pumps", "eight_schools"])
@pytest.mark.parametrize("components", [None, 1])
def test_fit_error_is_the_gap_from_the_new_groups_distribution(exacts, name, components):
    prior, probs = exacts[name].as_prior(components), np.array([0.1, 0.3, 0.5, 0.7, 0.85, 0.95])
    limits = np.array([exacts[name].new_group(prob).iloc[0][["lower", "upper"]] for prob in probs])
    gap = np.abs(prior.cdf(limits) - np.column_stack([1 - probs, 1 + probs]) / 2).max()
    assert gap == pytest.approx(prior.fit_error, rel=0.2, abs=2e-4)
    assert len(prior.weights) == 1 if components else prior.fit_error < 0.003


def test_complete_pooling_gives_the_conjugate_posterior():
    prior = hm.examples.pumps().replace(pooling="complete").exact().as_prior()
    assert_allclose(prior.components, [[1, 75, 350.24]], rtol=1e-5)
    assert prior.effective_sample_size().value == pytest.approx(350.24, rel=1e-5)


def test_the_prior_follows_the_new_studys_covariates():
    schools = hm.datasets.eight_schools().assign(hours=[30, 12, 8, 15, 5, 10, 25, 9])
    exact = hm.normal_normal(schools, estimate="effect", se="se", covariates="hours").exact()
    assert exact.as_prior(hours=40).cdf(exact.new_group(hours=40)["median"].item()) == pytest.approx(0.5, abs=0.003)


@pytest.mark.parametrize(
    ("kind", "data", "likelihood", "limits"),
    [
        ("beta", (9, 14), lambda x: stats.binom.pmf(9, 14, x), (0, 1)),
        ("gamma", (3, 2.5), lambda x: stats.poisson.pmf(3, 2.5 * x), (0, 15)),
        ("normal", (0.9, 0.3), lambda x: stats.norm.pdf(0.9, x, 0.3), (-4, 5)),
    ],
)
def test_an_update_is_prior_times_likelihood(kind, data, likelihood, limits):
    x = np.linspace(*limits, 20_001)
    product = density(MIXTURES[kind], x) * likelihood(x)
    assert_allclose(density(MIXTURES[kind].update(*data), x), product / integrate.simpson(product, x=x), atol=1e-8)


@pytest.mark.parametrize(("kind", "size"), [("beta", 20), ("gamma", 8.0)])
def test_elir_grows_on_average_by_the_size_of_the_new_study(kind, size):
    """This is the property that defines the method."""
    prior, counts = MIXTURES[kind], range(21 if kind == "beta" else 80)
    predictive = {
        "beta": lambda a, b: stats.betabinom(size, a, b),
        "gamma": lambda a, b: stats.nbinom(a, b / (b + size)),
    }
    chances = sum(w * predictive[kind](a, b).pmf(counts) for w, a, b in prior.components.to_numpy())
    after = [prior.update(count, size).effective_sample_size("elir").value for count in counts]
    assert chances @ after - size == pytest.approx(prior.effective_sample_size("elir").value, rel=1e-4)


def test_elir_of_a_normal_mixture_is_its_information_over_one_observations():
    x = np.linspace(-4, 5, 40_001)
    height = density(MIXTURES["normal"], x)
    information = integrate.simpson(np.gradient(height, x) ** 2 / height, x=x)
    assert MIXTURES["normal"].effective_sample_size(sigma=2).value == pytest.approx(4 * information, rel=1e-4)


@pytest.mark.parametrize("method", ["elir", "quantile", "moment"])
def test_every_method_agrees_on_one_component(method):
    size = hm.MixturePrior("beta", [1], [3], [17]).effective_sample_size(method)
    assert (size.method, size.value) == (method, pytest.approx(20, rel=1e-4))


@pytest.mark.parametrize("priors", ["default", "textbook"])
def test_sample_size_of_discordant_history_is_positive_and_names_its_method(priors):
    prior = hm.beta_binomial(successes=[0, 1, 14, 2], trials=[25] * 4, priors=priors).exact().as_prior()
    for each in (prior, prior.robust()):
        size = each.effective_sample_size()
        assert 0 < size.value < 25
        assert f"method: {size.method}" in repr(each)
    with pytest.raises(ValueError, match="no positive ELIR"):
        prior.effective_sample_size("elir")


def test_sample_size_of_rare_events_is_not_ruined_by_a_far_tail():
    prior = hm.beta_binomial(successes=[0, 1, 0, 2, 1], trials=[1000] * 5).exact().as_prior()
    assert 500 < prior.effective_sample_size().value < 5000


def test_a_robust_prior_gives_way_to_conflicting_data(exacts):
    plain, robust = exacts["rat_tumors"].as_prior(), exacts["rat_tumors"].as_prior(robust=0.2)
    assert robust.components.iloc[-1].tolist() == [0.2, 1, 1]
    assert robust.update(19, 20).summary()["mean"] == pytest.approx(20 / 22, abs=1e-3)
    assert plain.update(19, 20).summary()["mean"] < 0.75
    assert robust.effective_sample_size().value < plain.effective_sample_size().value


@pytest.mark.parametrize("kind", MIXTURES)
def test_exports_keep_the_distribution(kind):
    import pymc as pm

    prior, x = MIXTURES[kind].robust(sigma=2 if kind == "normal" else None), np.array([0.1, 0.35, 0.9])
    assert hm.MixturePrior.from_json(prior.to_json()) == prior
    assert json.loads(prior.to_json())["weights"] == list(prior.weights)
    for each in (prior, hm.MixturePrior(kind, [1], [2], [3])):
        assert_allclose(np.exp(pm.logp(each.to_pymc(), x).eval(mode="FAST_COMPILE")), density(each, x), rtol=1e-6)
        with pm.Model() as graph:
            theta = each.to_pymc("theta")
        assert graph.free_RVs == [theta]
        assert (graph.rvs_to_transforms[theta] is None) == (kind == "normal")


def test_refusals_say_why(exacts):
    with pytest.raises(ValueError, match="growth"):
        exacts["rat_growth"].as_prior()
    with pytest.raises(ValueError, match="pooling='none'"):
        hm.examples.pumps().replace(pooling="none").exact().as_prior()
    with pytest.raises(ValueError, match="tau fixed at 0"):
        hm.beta_binomial(successes=[6] * 4, trials=[20] * 4).empirical_bayes().as_prior()
    with pytest.raises(hm.DataError, match="15 successes are impossible"):
        MIXTURES["beta"].update(15, 14)
    with pytest.raises(hm.DataError, match="successes must be a whole number"):
        MIXTURES["beta"].update(0.3, 14)
    with pytest.raises(TypeError, match="events and exposure"):
        MIXTURES["gamma"].update(successes=1, trials=2)
    with pytest.raises(hm.DataError, match="sum to 1"):
        hm.MixturePrior.from_json('{"kind": "beta", "weights": [0.5], "a": [1], "b": [1]}')
