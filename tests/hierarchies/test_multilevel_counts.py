"""The questions for multilevel models of counts, against sums over a fine grid of each group's effect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plug_in import at_maximum
from scipy import special, stats

import hiermodels as hm

DRAWS = 4000
EFFECT = np.linspace(-6, 6, 2401)


def stays(seed=1):
    rng = np.random.default_rng(seed)
    hospital, risk = np.repeat(np.arange(20), 80), rng.beta(3, 7, 1600)
    effect = np.append([1.5, -1.5], rng.normal(0, 0.4, 18))
    died = rng.random(1600) < special.expit(special.logit(risk) + effect[hospital])
    return pd.DataFrame({"hospital": hospital, "risk": risk, "died": died.astype(int)})


STAYS = stays()


@pytest.fixture(scope="module")
def model():
    return hm.multilevel(STAYS, "died ~ 1 + (1 | hospital)", family="binomial", expected="risk")


@pytest.fixture(scope="module")
def estimate(model):
    return at_maximum(model)


def on_grid(estimate, hospital):
    """A hospital's rows, their risks at each value of its effect, and the posterior weight of each value."""
    intercept, tau = estimate.population()["median"]
    rows = STAYS[STAYS["hospital"] == hospital]
    risks = special.expit(special.logit(rows["risk"].to_numpy()) + intercept + EFFECT[:, None])
    log_likelihood = stats.bernoulli.logpmf(rows["died"], risks).sum(axis=1)
    return rows, risks, special.softmax(log_likelihood + stats.norm.logpdf(EFFECT, 0, tau))


def assert_quantiles(found, values, weights):
    below = [weights @ (values <= limit) for limit in found]
    levels = np.array([0.025, 0.5, 0.975])
    assert np.all(np.abs(below - levels) < 4 * np.sqrt(levels * (1 - levels) / DRAWS) + weights.max())


@pytest.mark.parametrize("hospital", [0, 1, 7])
def test_standardised_ratios(estimate, hospital):
    rows, risks, weights = on_grid(estimate, hospital)
    row, expected = estimate.standardized(scale=100).loc[hospital], risks[len(EFFECT) // 2].sum()
    assert (row["observed"], row["expected"]) == pytest.approx((rows["died"].sum(), expected))
    assert_quantiles(row[["ratio_lower", "ratio", "ratio_upper"]], risks.sum(axis=1) / expected, weights)
    typical = sum(on_grid(estimate, j)[1][len(EFFECT) // 2].sum() for j in STAYS["hospital"].unique()) / len(STAYS)
    assert row["rate"] == pytest.approx(100 * row["ratio"] * typical)
    above = weights @ (EFFECT > 0)
    assert row["verdict"] == ("higher" if above > 0.975 else "lower" if above < 0.025 else "as expected")


def test_effects_as_odds_ratios_and_predictions_as_risks(estimate):
    rows, risks, weights = on_grid(estimate, 0)
    assert_quantiles(estimate.groups(scale="exp").loc[0, ["lower", "median", "upper"]], np.exp(EFFECT), weights)
    assert estimate.exceedance(3, scale="exp").loc[0, "probability"] == pytest.approx(
        weights @ (np.log(3) < EFFECT), abs=2 / np.sqrt(DRAWS) + weights.max()
    )
    row = estimate.predict(rows[:1], effect=True).iloc[0]
    assert_quantiles(row[["lower", "median", "upper"]], risks[:, 0], weights)
    p_zero = estimate.predict(rows[:1]).iloc[0]["p_zero"]
    assert abs(p_zero - (1 - weights @ risks[:, 0])) < 4 * row["sd"] / np.sqrt(DRAWS)


def test_a_fit_agrees_with_importance_sampling_and_a_wrong_one_does_not(model):
    from hiermodels.inference.sampling import from_run

    fit = model.fit(seed=1)
    assert fit.diagnostics.ok
    assert "agree with importance sampling" in repr(fit.validate())
    shifted = fit.run._replace(
        unconstrained=fit.run.unconstrained + 0.1 * np.eye(model.hierarchy.parameters.dimensions)[0]
    )
    wrong = hm.Fit(model, from_run(model.hierarchy.integrator, shifted, 1, fit.diagnostics), 1, fit.settings)
    assert "DISAGREE" in repr(wrong.validate())
    assert fit.bayes_factor() < 1e-6


def visits(shape, seed=2):
    rng = np.random.default_rng(seed)
    clinic, years = np.repeat(np.arange(15), 12), rng.uniform(1, 3, 180)
    rate = 3 * np.exp(rng.normal(0, 0.3, 15))[clinic] * rng.gamma(shape, 1 / shape, 180)
    return pd.DataFrame({"clinic": clinic, "years": years, "visits": rng.poisson(rate * years)})


def test_extra_variation_gets_the_negative_binomial_call():
    def checks(data, family):
        return hm.multilevel(data, "visits ~ (1 | clinic)", family=family, exposure="years").empirical_bayes().checks()

    assert not checks(visits(1e9), "poisson")["failed"].any()
    call = 'hm.multilevel(data, "visits ~ (1 | clinic)", family="negative_binomial", exposure="years")'
    assert call in checks(visits(2), "poisson").loc["extra variation", "message"]
    assert not checks(visits(2), "negative_binomial")["failed"].any()


def test_a_new_clinics_count_under_the_negative_binomial():
    model = hm.multilevel(visits(2), "visits ~ (1 | clinic)", family="negative_binomial", exposure="years")
    estimate = model.empirical_bayes()
    intercept, tau, dispersion = estimate.population()["median"]
    mean, shape = 0.7 * np.exp(intercept + EFFECT), dispersion**-2
    counts, weights = stats.nbinom(shape, shape / (shape + mean)), special.softmax(stats.norm.logpdf(EFFECT, 0, tau))
    row = estimate.predict({"years": [0.7]}).iloc[0]
    second = weights @ (counts.var() + mean**2)
    expected = [weights @ mean, np.sqrt(second - (weights @ mean) ** 2), weights @ counts.pmf(0)]
    assert_allclose(row[["mean", "sd", "p_zero"]].astype(float), expected, rtol=4 * tau / np.sqrt(DRAWS))
    assert weights @ counts.cdf(row["upper"]) > 0.965 > weights @ counts.cdf(row["upper"] - 2)


def test_a_risk_must_be_a_probability():
    with pytest.raises(hm.DataError, match="strictly between 0 and 1"):
        hm.multilevel(STAYS.assign(risk=3.0), "died ~ (1 | hospital)", family="binomial", expected="risk")


def test_a_graph_with_many_inputs_runs_from_stored_code(recwarn):
    """The negative binomial's has over 30."""
    fit = hm.multilevel(visits(2), "visits ~ (1 | clinic)", family="negative_binomial", exposure="years").fit(seed=1)
    assert not recwarn.list
    assert fit.validate().ok
