"""Answers in the user's terms, and the errors for outcomes that do not suit a family."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import real_data
from matplotlib.figure import Figure
from reading_output import prose, written
from scipy import optimize, special, stats

import hiermodels as hm
from hiermodels.cli.program import main
from hiermodels.errors import ImproperPosteriorError

NODES, WEIGHTS = special.roots_hermitenorm(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
WORDS = ["none", "faint", "some", "strong", "intense"]
TIMES = "Surv(months, blind) ~ treated + risk + (1 | patient)"


def ratings():
    return real_data.wine().assign(rating=lambda rows: np.array(WORDS)[rows["rating"] - 1])


@pytest.fixture(scope="module")
def tasting():
    return hm.multilevel(ratings(), "rating ~ temp + contact + (1 | judge)", family="ordinal", order=WORDS).fit(seed=1)


@pytest.fixture(scope="module")
def eyes():
    return hm.multilevel(real_data.retinopathy(), TIMES, family="weibull").empirical_bayes()


def test_an_ordinal_model_gives_each_category_s_probability(tasting):
    points, table = tasting.solution.drawn(), tasting.means(by="temp")
    cuts = np.array([points[name] for name in tasting.population().index[3:]])
    eta = (
        points["temp[warm]"]
        + np.array([0, 1])[:, None, None] * points["contact[yes]"]
        + NODES[:, None] * points["tau[1|judge]"]
    )
    below = np.array([WEIGHTS @ special.expit(cut - eta).mean(axis=0) for cut in cuts])
    shares = np.diff(below, axis=0, prepend=0, append=1)
    warm = table.loc["warm"]
    assert warm.index.tolist() == WORDS and "probability of each rating" in table.attrs["meaning"].lower()
    assert (np.abs(warm["mean"] - shares.mean(axis=1)) < 4 * shares.std(axis=1) / np.sqrt(1000)).all()
    score = tasting.means(at={"temp": "warm", "rating": "mean"})["mean"].item()
    assert score == pytest.approx(np.arange(1, 6) @ shares.mean(axis=1), abs=0.03)
    differences = tasting.contrast("warm", "cold", covariate="temp").xs("difference", level="contrast")["mean"]
    np.testing.assert_allclose(differences, warm["mean"] - table.loc["cold"]["mean"], atol=0.01)


def test_an_ordinal_forecast_and_simulation_are_in_the_user_s_words(tasting):
    forecast = tasting.predict({"temp": ["warm"], "contact": ["yes"], "judge": [1]})
    chances = forecast[[f"p[{word}]" for word in WORDS]].iloc[0].to_numpy()
    np.testing.assert_allclose(
        chances, tasting.means(at={"temp": "warm", "contact": "yes", "judge": 1})["mean"], atol=0.01
    )
    assert forecast["median"].item() == WORDS[np.searchsorted(np.cumsum(chances), 0.5)]
    assert tasting.model.simulate(seed=1)["rating"].cat.categories.tolist() == WORDS
    assert tasting.model.data["rating"].tolist() == ratings()["rating"].tolist()
    assert "odds ratio for a higher rating" in " ".join(
        hm.questions.findings.coefficients(hm.questions.wording.Wording(tasting.solution), 2)
    )
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(tasting)).population(), tasting.population())


def test_the_command_line_fits_saves_and_asks(tmp_path, capsys):
    ratings().to_csv(tmp_path / "wine.csv", index=False)
    fitting = ["multilevel", str(tmp_path / "wine.csv"), "rating ~ temp + (1 | judge)", "--family", "ordinal"]
    options = ["--order", ",".join(WORDS), "--link", "probit", "--method", "empirical-bayes", "--format", "json"]
    assert main([*fitting, *options, "--save", str(tmp_path / "wine.nc")]) == 0
    capsys.readouterr()
    assert main(["means", str(tmp_path / "wine.nc"), "--at", "rating=intense,none", "--format", "csv"]) == 0
    assert [line.split(",")[0] for line in capsys.readouterr().out.split()] == ["rating", "intense", "none"]


def survival_by_hand(eyes, time, treated, tau):
    at, risk = eyes.population()["median"], real_data.retinopathy()["risk"].to_numpy()
    eta = at["Intercept"] + at["treated"] * treated + at["risk"] * risk + tau * NODES[:, None]
    return WEIGHTS @ stats.weibull_min.sf(time, 1 / at["dispersion"], scale=np.exp(eta)).mean(axis=1)


@pytest.mark.parametrize("groups", ["population", "typical"])
def test_survival_curves_and_times_are_averaged_over_rows_and_groups(eyes, groups):
    tau = eyes.population().loc["tau[1|patient]", "median"] * (groups == "population")
    table = eyes.survival([12, 60], by="treated", groups=groups)
    expected = [survival_by_hand(eyes, time, treated, tau) for treated, time in table.index]
    np.testing.assert_allclose(table["median"], expected, atol=0.005)
    for share in (0.5, 0.9):
        times = [optimize.brentq(lambda t, x=x: survival_by_hand(eyes, t, x, tau) - share, 0.01, 1e4) for x in (0, 1)]  # noqa: B023
        np.testing.assert_allclose(eyes.survival_time(share, "treated", groups=groups)["median"], times, rtol=0.02)
    assert "The data end at 75" in eyes.survival(200).attrs["meaning"]


def test_survival_follows_the_data_and_is_drawn(eyes, tmp_path, capsys):
    rows = real_data.retinopathy().query("treated == 0")
    observed = stats.ecdf(stats.CensoredData.right_censored(rows["months"], rows["blind"] == 0)).sf.evaluate(
        [12, 24, 48]
    )
    np.testing.assert_allclose(eyes.survival([12, 24, 48], at={"treated": 0})["median"], observed, atol=0.04)
    assert len(hm.plots.survival(eyes, "treated", ax=Figure().subplots()).lines) == 4
    assert "the median of months is" in str(eyes).replace("\n ", "")
    assert main(["survival", str(eyes.save(tmp_path / "eyes.nc")), "--surviving", "0.9", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)


def test_means_and_forecasts_include_the_extra_zeros():
    rng, site = np.random.default_rng(2), np.arange(40).repeat(25)
    wet = rng.integers(2, size=1000)
    count = rng.poisson(np.exp(1.5 + rng.normal(0, 0.3, 40)[site])) * (rng.random(1000) > 0.2 + 0.4 * wet)
    rows = pd.DataFrame({"count": count, "wet": wet, "site": site})
    fit = hm.multilevel(rows, "count ~ wet + (1 | site); zero ~ wet", family="poisson").empirical_bayes()
    np.testing.assert_allclose(fit.means(by="wet")["median"], rows.groupby("wet")["count"].mean(), rtol=0.06)
    assert fit.contrast(1, 0, covariate="wet").loc["ratio", "median"] == pytest.approx(0.5, abs=0.06)
    assert fit.predict(rows)["p_zero"].mean() == pytest.approx(np.mean(count == 0), abs=0.01)
    many = hm.fit_many(
        rows.assign(half=site // 20),
        "half",
        formula=fit.model.dataset.formula,
        family="poisson",
        method="empirical-bayes",
        workers=1,
    )
    assert many.ok


def test_a_row_s_forecast_has_its_own_scale():
    rows = real_data.sleep_study()
    fit = hm.multilevel(rows, "reaction ~ day + (day | subject); sigma ~ day").empirical_bayes()
    at, new = fit.population()["median"], {"day": [0, 9], "subject": [308, 308]}
    noise = np.sqrt(fit.predict(new)["sd"] ** 2 - fit.predict(new, effect=True)["sd"] ** 2)
    np.testing.assert_allclose(noise, at["sigma"] * np.exp(at["sigma:day"] * np.array([0, 9])), rtol=0.04)


ROWS = pd.DataFrame(
    {"y": [0.2, 0.5, 0.7, 0.3, 0.9, 0.4], "g": list("aabbcc"), "x": [0, 0, 0, 0, 1, 1], "e": [1, 1, 0, 1, 0, 0]}
)
PLAIN = "y ~ 1 + (1 | g)"
REFUSED = [
    ({"y": [1, 2, 0, 3, 4, 5]}, PLAIN, {"family": "gamma"}, "(?s)row.* 2.*zero ~ 1"),
    ({"y": [0.1, 0.2, 0.3, 1, 0.5, 0.6]}, PLAIN, {"family": "beta"}, "(?s)row.* 3.*family='binomial'"),
    ({"y": [1, 2, -1, 0, 4, 5]}, PLAIN + "; zero ~ 1", {"family": "lognormal"}, "zero, or a number above zero"),
    ({"y": ["low", "high", "mid"] * 2}, PLAIN, {"family": "ordinal"}, "no order.*'low'.*order="),
    ({"y": pd.Categorical(["low", "high", "mid"] * 2)}, PLAIN, {"family": "ordinal"}, "no order"),
    ({"y": ["low", "high", "mid"] * 2}, PLAIN, {"family": "ordinal", "order": ["low", "high"]}, "'mid'.*does not list"),
    ({}, "y ~ 0 + x + (1 | g)", {"family": "ordinal"}, "thresholds are its intercepts"),
    ({"e": [1, 2, 2, 1, 1, 2]}, "Surv(y, e) ~ 1 + (1 | g)", {"family": "weibull"}, "status - 1"),
    ({}, PLAIN, {"censored": "e"}, "could mean either"),
    ({}, "Surv(e, e) ~ 1 + (1 | g)", {"family": "poisson"}, "does not apply"),
    ({}, PLAIN + "; zero ~ 1", {}, "does not apply.*'gamma'"),
    ({}, PLAIN + "; sigma ~ x", {"family": "gamma"}, "Write 'dispersion ~'"),
    ({}, PLAIN + "; zi ~ x", {"family": "gamma"}, "For zi, write zero"),
    ({}, PLAIN + "; sigma ~ 0 + x", {}, "needs its intercept"),
    ({}, "e ~ 1 + (1 | g); zero ~ 1", {"family": "binomial"}, "cannot be told"),
    ({}, PLAIN, {"family": "gamma", "weights": "y"}, "over="),
    ({}, PLAIN, {"family": "gamma", "link": "probit"}, "no link 'probit'"),
]


@pytest.mark.parametrize(("columns", "formula", "options", "message"), REFUSED)
def test_what_does_not_suit_a_family_is_refused(columns, formula, options, message):
    with pytest.raises(ValueError, match=message):
        hm.multilevel(ROWS.assign(**columns), formula, **options)


def test_times_that_are_all_censored_are_refused_only_where_no_posterior_is_left():
    with pytest.raises(ImproperPosteriorError, match="'x' separate rows that are all censored.*priors="):
        hm.multilevel(ROWS, "Surv(y, e) ~ x + (1 | g)", family="lognormal")
    with pytest.raises(ImproperPosteriorError, match="Every row is censored on the right"):
        hm.multilevel(ROWS.assign(e=0), "Surv(y, e) ~ 1 + (1 | g)", family="weibull")
    assert "separation" in hm.multilevel(ROWS, "Surv(y, e) ~ x + (1 | g)", family="weibull").hierarchy.prior_driven()[0]


def test_a_question_that_makes_no_sense_says_why(tasting, eyes):
    for question, why in (
        (tasting.survival, "times or other measurements"),
        (tasting.standardized, "model of counts"),
        (eyes.as_prior, "conjugate"),
        (lambda: hm.plots.predictive(eyes), "plots.survival"),
        (lambda: eyes.survival(-1), "from 0 to inf"),
        (lambda: tasting.means(at={"rating": "odd"}), "categories of 'rating'"),
    ):
        with pytest.raises(ValueError, match=why):
            question()


def test_a_measured_proportion_is_not_called_a_probability():
    fitted = hm.multilevel(real_data.gasoline(), "fraction ~ temp + (1 | batch)", family="beta").empirical_bayes()
    assert "Effects on the mean fraction" in str(fitted)
    assert "probability of" not in " ".join(str(fitted).split())


def test_rows_that_may_have_no_variance_get_no_icc():
    rng, groups = np.random.default_rng(0), np.arange(400) % 20
    effects = 3 * rng.normal(size=20)[groups]
    for df, has_icc in (1.5, False), (20, True):
        rows = {"y": effects + rng.standard_t(df, 400), "g": groups}
        text = " ".join(str(hm.multilevel(rows, "y ~ 1 + (1 | g)", family="student_t").fit(seed=1)).split())
        assert ("That is the ICC" in text, "no ICC is given" in text) == (has_icc, not has_icc)


def test_a_report_has_a_survival_curve_for_each_arm_of_a_treatment_coded_as_numbers(eyes, tmp_path):
    assert "beyond each value, for each treated." in prose(written(eyes, tmp_path))


def test_a_report_s_methods_say_whether_the_effects_were_sampled(tasting, eyes, tmp_path):
    sampled, integrated = (prose(written(own, tmp_path)) for own in (tasting, eyes))
    assert "sampled jointly" in sampled and "integrated out" not in sampled
    assert "integrated out" in integrated and "sampled jointly" not in integrated
