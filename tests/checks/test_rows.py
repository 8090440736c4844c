"""The checks of the rows' zeros, shape and scale: each finds its own misfit, and the call that it names cures it."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import hiermodels as hm

FORMULA = "y ~ x + arm + (1 | g)"


def rows_with(outcome):
    rng, g = np.random.default_rng(5), np.arange(40).repeat(12)
    rows = pd.DataFrame({"g": g, "x": rng.normal(size=480), "arm": rng.choice(["a", "b"], 480)})
    return rows.assign(y=outcome(rng, 1.2 + 0.2 * rows["x"] + rng.normal(0, 0.3, 40)[g], rows))


MISFITS = {
    "extra zeros": ("poisson", "zero ~ 1", lambda rng, eta, _: rng.poisson(np.exp(eta)) * (rng.random(480) > 0.25)),
    "proportional odds": (
        "ordinal",
        'is_above=model.data["y"].isin([',
        lambda rng, eta, rows: np.digitize(eta + rng.logistic(0, 1 + (rows["arm"] == "b")), [0, 1, 2.5]),
    ),
    "heavy tails": ("normal", 'family="student_t"', lambda rng, eta, _: eta + rng.standard_t(3, 480)),
    "skew": ("normal", 'family="lognormal"', lambda rng, eta, _: rng.lognormal(eta, 0.6)),
    "variance by covariate": (
        "normal",
        "; sigma ~ arm",
        lambda rng, eta, rows: rng.normal(eta, 1 + (rows["arm"] == "b")),
    ),
    "unequal variance": (
        "normal",
        "; sigma ~ (1 | g)",
        lambda rng, eta, rows: rng.normal(eta, 1 + 2 * (rows["g"] == 3)),
    ),
}


@pytest.mark.parametrize("name", MISFITS)
def test_a_misfit_is_found_and_its_cure_passes(name):
    family, cure, outcome = MISFITS[name]
    data = rows_with(outcome)
    model = hm.multilevel(data, FORMULA, family=family)
    failed, message = model.empirical_bayes().checks().loc[name, ["failed", "message"]]
    assert failed and cure in message
    if "hm.multilevel" in message:
        cured = eval(
            message[message.index("hm.multilevel") :].removesuffix("."), {"hm": hm, "data": data, "model": model}
        )
    else:
        cured = hm.multilevel(data, message.split("formula '")[1].split("'")[0])
    assert not cured.empirical_bayes().checks()["failed"].any()


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_rows_from_the_model_pass(family):
    data = rows_with(lambda rng, eta, _: rng.normal(eta) if family == "normal" else rng.poisson(np.exp(eta - 1.5)))
    table = hm.multilevel(data, FORMULA, family=family).empirical_bayes().checks()
    assert {"normal": "skew", "poisson": "extra zeros"}[family] in table.index and not table["failed"].any()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_the_test_of_proportional_odds_is_the_score_test_of_a_wider_model(link):
    """With three categories and no spread, the wider model gives each arm its own two thresholds."""
    counts = np.array([[60, 50, 40], [75, 20, 55]])
    arm, y = np.divmod(np.arange(6).repeat(counts.ravel()), 3)
    # Every group has the same rows, so the spread is zero.
    data = pd.DataFrame({"arm": np.tile(arm, 2), "y": np.tile(y, 2), "g": np.arange(2).repeat(len(y))})
    fitted = hm.multilevel(data, "y ~ arm + (1 | g)", family="ordinal", link=link).empirical_bayes()
    expected = fitted.means(by="arm")["median"].to_numpy().reshape(2, 3) * counts.sum(axis=1, keepdims=True)
    # Against a saturated model, the score statistic is Pearson's.
    pearson = 2 * ((counts - expected) ** 2 / expected).sum()
    assert stats.chi2.isf(fitted.checks().loc["proportional odds", "p_value"], 1) == pytest.approx(pearson, rel=0.02)


def test_positive_rows_with_many_zeros_are_given_a_hurdle():
    data = rows_with(lambda rng, eta, _: rng.lognormal(eta, 0.7) * (rng.random(480) > 0.3))
    assert (
        '; zero ~ 1", family="lognormal"'
        in hm.multilevel(data, FORMULA).empirical_bayes().checks().loc["skew", "message"]
    )


def censored_times(slope_sd, size):
    rng, g = np.random.default_rng(6), np.arange(1200 // size).repeat(size)
    arm, effects = np.tile([0, 1], 600), rng.normal(0, [[1], [slope_sd]], (2, 1200))[:, g]
    times = np.exp(0.8 + effects[0] + (0.9 + effects[1]) * arm) * rng.exponential(size=1200) ** 0.7
    ends = rng.lognormal(0.5, 0.7, 1200)
    rows = {"g": g, "arm": arm, "time": np.minimum(times, ends), "event": times <= ends}
    return hm.multilevel(rows, "Surv(time, event) ~ arm + (1 | g)", family="weibull").empirical_bayes()


@pytest.mark.parametrize(("slope_sd", "size"), [(0, 2), (2, 20)])
def test_censored_times_show_an_omitted_slope_only_if_there_is_one(slope_sd, size):
    assert censored_times(slope_sd, size).checks().loc["omitted slope", "failed"] == (slope_sd > 0)


def test_plotted_residuals_of_censored_times_are_standard_normal_with_no_trend():
    x, residuals = hm.plots.residuals(censored_times(0, 2), ax=Figure().subplots()).lines[1].get_data()
    errors = np.array([np.corrcoef(x, residuals)[0, 1], residuals.mean(), (residuals.var() - 1) / np.sqrt(2)])
    assert len(x) == 1200 and np.all(np.abs(errors) < 3.5 / np.sqrt(1200))
