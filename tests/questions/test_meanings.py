"""Answers that are easy to get right in the posterior and wrong for the reader, each held against its own data."""

import re

import numpy as np
import pandas as pd
import pytest
import real_data
from scipy import special

import hiermodels as hm


def numbers(sentence):
    return [float(text.replace(",", "")) for text in re.findall(r"(?<![\w.])-?\d[\d,]*\.?\d*(?![\d%])", sentence)]


@pytest.fixture(scope="module")
def bands():
    """Most people are young, and most deaths are of the old."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"area": np.repeat(range(15), 3), "band": ["young", "middle", "old"] * 15})
    rows["people"] = [700, 150, 20] * 15
    eta = np.tile([-4, -2, 0], 15) + rng.normal(0, 0.25, 15).repeat(3)
    return rows.assign(deaths=rng.binomial(rows["people"], special.expit(eta)))


@pytest.fixture(scope="module")
def by_person(bands):
    rows = bands.loc[bands.index.repeat(bands["people"])]
    rows = rows.assign(deaths=(rows.groupby(level=0).cumcount() < rows["deaths"]).astype(int))
    return hm.multilevel(rows.drop(columns="people"), "deaths ~ band + (1 | area)", family="binomial").fit(seed=1)


def test_every_headline_rate_is_near_the_observed_one_however_rows_are_split(bands, by_person):
    summed = hm.multilevel(bands, "deaths ~ band + (1 | area)", family="binomial", trials="people").fit(seed=1)
    observed = bands["deaths"].sum() / bands["people"].sum()
    for fit in (summed, by_person):
        headline = numbers(next(text for text in fit.summary().findings if text.startswith("In a typical")))[0]
        found = [fit.means()["median"].item(), fit.new_group().loc["theta", "median"], headline]
        assert found == pytest.approx([observed] * 3, rel=0.05)
        assert fit.as_prior().cdf(observed) == pytest.approx(0.5, abs=0.1)


def test_new_rows_bring_their_trials_to_a_fit_of_single_people(by_person):
    rows = {"area": [0], "band": "old"}
    risk = by_person.predict(rows, effect=True)["mean"].item()
    assert by_person.predict_total(rows | {"trials": 1000})["mean"] == pytest.approx(1000 * risk, rel=0.01)


def test_arms_with_a_few_severe_cases_have_their_observed_risks():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"site": rng.integers(10, size=4000), "arm": ["a", "b"] * 2000})
    rows["severe"] = np.arange(4000) % 10 < 2
    rows["died"] = rng.binomial(1, np.where(rows["severe"], 0.4, 0.006))
    fit = hm.multilevel(rows, "died ~ arm + severe + (1 | site)", family="binomial").fit(seed=1)
    assert fit.means("arm")["median"].tolist() == pytest.approx(rows.groupby("arm")["died"].mean().tolist(), rel=0.03)


def test_the_mean_of_a_curve_is_not_the_curve_at_the_mean():
    rows = hm.datasets.rat_growth()
    exact = hm.multilevel(rows, "weight ~ day + I(day**2) + (1 | rat)").exact()
    assert exact.means()["mean"].item() == pytest.approx(rows["weight"].mean())
    assert exact.means(at={"day": rows["day"].mean()})["mean"].item() > rows["weight"].mean() + 3


def test_a_main_effect_is_tested_where_the_data_are():
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({"g": np.arange(300) % 12, "arm": rng.choice(["a", "b"], 300), "age": rng.uniform(40, 80, 300)})
    rows["y"] = rng.normal((rows["arm"] == "b") * rows["age"] / 60)
    exact = hm.multilevel(rows, "y ~ arm * age + (1 | g)").exact()
    at_zero = exact.population().loc["arm[b]"]
    assert at_zero["lower"] < 0 < at_zero["upper"] and exact.joint_test("arm")["p_value"].item() < 1e-10


def test_a_ratio_is_of_amounts_and_never_of_logarithms():
    rows = real_data.sleep_study()
    logged = hm.multilevel(rows, "log(reaction / 1000) ~ day + (1 | subject)").exact()
    expected = np.exp(9 * np.polyfit(rows["day"], np.log(rows["reaction"]), 1)[0])
    assert logged.contrast(9, 0, covariate="day").loc["ratio", "median"] == pytest.approx(expected, rel=2e-3)
    changes = hm.multilevel(rows.assign(reaction=rows["reaction"] - 240), "reaction ~ day + (1 | subject)").exact()
    assert changes.contrast(9, 0, covariate="day").index.tolist() == ["difference"]
    with pytest.raises(ValueError, match="has no meaning"):
        changes.pairwise("day", ratio=True)


def test_a_factors_name_is_the_whole_unit_and_a_terms_name_its_own_part():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"school": np.arange(800) // 80, "year": np.arange(800) % 4})
    rows["y"] = rng.normal(2 * rows["school"] + rng.normal(0, 0.7, (10, 4))[rows["school"], rows["year"]])
    exact = hm.multilevel(rows, "y ~ 1 + (1 | school/year)").exact()
    observed, a, b = rows.groupby(["school", "year"])["y"].mean(), "9 / 0", "0 / 0"
    gap = observed[9, 0] - observed[0, 0]
    assert exact.contrast(a, b).loc["difference", "median"] == pytest.approx(gap, abs=0.5)
    assert abs(exact.contrast(a, b, "1|school:year").loc["difference", "median"]) < 3
    whole = exact.groups("school:year")
    assert whole["median"].to_numpy() == pytest.approx(observed.to_numpy() - rows["y"].mean(), abs=0.5)
    assert exact.ranks()["p_highest"].idxmax() == whole["median"].idxmax()
    assert (exact.exceedance()["probability"] > 0.975).tolist() == (whole["lower"] > 0).tolist()
    assert "includes the effect of the school" in whole.attrs["meaning"]


def test_the_formula_says_what_a_unit_is_and_one_patient_does_not():
    rng = np.random.default_rng(4)
    rows = pd.DataFrame({"surgeon": np.arange(40), "hospital": np.arange(40) // 4, "patients": 500})
    eta = -2 + rng.normal(0, 0.7, 10)[rows["hospital"]] + rng.normal(0, 0.15, 40)
    rows["deaths"] = rng.binomial(500, special.expit(eta))
    moved = pd.concat([rows, pd.DataFrame([{"surgeon": 0, "hospital": 5, "patients": 1, "deaths": 0}])])
    formula = "deaths ~ 1 + (1 | hospital) + (1 | surgeon)"
    before, after = (
        hm.multilevel(own, formula, family="binomial", trials="patients").fit(seed=1).standardized()
        for own in (rows, moved)
    )
    assert (abs(before["ratio"] - after["ratio"]) < 0.1 * (before["ratio_upper"] - before["ratio_lower"])).all()


def test_calendar_years_are_reported_where_the_data_are():
    rng = np.random.default_rng(5)
    rows = pd.DataFrame({"g": np.arange(240) // 8, "year": 2015 + np.arange(240) % 8})
    rows["arm"], time = np.where(rows["g"] % 2, "b", "a"), rows["year"] - 2018.5
    rows["y"] = rng.normal(rng.normal(0, 1, 30)[rows["g"]] + (rng.normal(0, 0.4, 30)[rows["g"]] + rows["g"] % 2) * time)
    fit = hm.multilevel(rows, "y ~ arm * year + (year | g)").fit(seed=1)
    assert not any("year is 0" in finding for finding in fit.summary().findings)
    assert fit.groups("g")["median"].abs().max() < 4 < fit.groups("1|g")["median"].abs().max()


@pytest.fixture(scope="module")
def exposures():
    rng = np.random.default_rng(6)
    rows = pd.DataFrame({"g": np.arange(60) % 12, "t": rng.uniform(100, 5000, 60)})
    return rows.assign(y=rng.poisson(0.02 * rows["t"] * rng.lognormal(0, 0.2, 12)[rows["g"]]))


def test_an_offset_of_log_time_gives_the_rates_of_an_exposure(exposures):
    offset = hm.multilevel(exposures, "y ~ offset(log(t)) + (1 | g)", family="poisson").fit(seed=1)
    exposure = hm.multilevel(exposures, "y ~ 1 + (1 | g)", family="poisson", exposure="t").fit(seed=1)
    for ask in (lambda x: x.means()["median"], lambda x: x.means("g")["median"], lambda x: x.standardized()["rate"]):
        assert ask(offset).tolist() == pytest.approx(ask(exposure).tolist(), rel=0.01)
    assert offset.means()["median"].item() == pytest.approx(exposures["y"].sum() / exposures["t"].sum(), rel=0.05)


def test_an_excess_over_the_expected_risks_is_the_first_finding():
    rng = np.random.default_rng(7)
    rows = pd.DataFrame({"g": np.arange(3000) % 10, "risk": rng.uniform(0.02, 0.2, 3000)})
    rows["died"] = rng.binomial(1, 1.6 * rows["risk"])
    fit = hm.multilevel(rows, "died ~ 1 + (1 | g)", family="binomial", expected="risk").fit(seed=1)
    excess = rows["died"].sum() / rows["risk"].sum()
    assert pytest.approx(excess, rel=0.02) in numbers(fit.summary().findings[0])
    given, overall = fit.standardized(against="expected"), fit.standardized(against="overall")
    assert given["expected"].tolist() == pytest.approx(rows.groupby("g")["risk"].sum().tolist())
    assert given["ratio"].mean() == pytest.approx(excess, rel=0.02) and set(given["verdict"]) == {"higher"}
    assert overall["expected"].sum() == pytest.approx(rows["died"].sum())
    assert overall["rate"].mean() == pytest.approx(rows["died"].mean(), rel=0.02)


def test_a_total_of_true_effects_has_no_noise_of_a_rerun(exacts):
    exact = exacts["eight_schools"]
    rows = exact.model.data
    true, rerun = exact.predict_total(rows[["school"]], effect=True, seed=1), exact.predict_total(rows, seed=1)
    assert true["mean"] == pytest.approx(exact.groups()["mean"].sum(), abs=4 * true["sd"] / np.sqrt(4000))
    assert rerun["sd"] ** 2 - true["sd"] ** 2 == pytest.approx((rows["se"] ** 2).sum(), rel=0.2)


@pytest.fixture(scope="module")
def trial():
    return hm.multilevel(real_data.depression_trial(), "score ~ baseline + arm * visit + (1 | patient)").exact()


def test_draws_of_rows_in_no_group_point_to_contrast(trial):
    with pytest.warns(UserWarning, match="each row is a different new group.*use contrast"):
        trial.predict_draws({"arm": ["TAU", "BtheB"], "visit": "m8", "baseline": 20}, 10, effect=True)


def test_a_known_subject_keeps_their_own_covariates(trial):
    stated = trial.predict({"patient": [2], "visit": "m8", "arm": "BtheB", "baseline": 32})
    assert trial.predict({"patient": [2], "visit": "m8"})["median"].item() == pytest.approx(stated["median"].item())
    with pytest.raises(hm.DataError, match="new group"):
        trial.predict({"patient": [2, 999], "visit": "m8"})


def test_the_fastest_growing_chick_is_named_whatever_its_diet(tmp_path):
    rows = real_data.chicks()
    fit = hm.multilevel(rows, "weight ~ diet * day + (day | chick)").fit(seed=1)
    fastest = rows.groupby("chick").apply(lambda own: np.polyfit(own["day"], own["weight"], 1)[0]).idxmax()
    assert fit.slopes("day", "chick")["median"].idxmax() == fastest
    fit.report(tmp_path / "report.html")
    assert f"each extra unit of day is highest for chick {fastest}," in (tmp_path / "report.html").read_text("utf-8")


def test_each_providers_change_has_a_false_discovery_rate():
    rng = np.random.default_rng(8)
    rows = pd.DataFrame({"provider": np.arange(120) // 2, "period": ["before", "during"] * 60, "n": 800})
    risk = special.expit(-2 + rng.normal(0, 0.5, 60).repeat(2) + rng.normal(0, 0.2, 120))
    rows["k"] = rng.binomial(800, risk)
    fit = hm.multilevel(rows, "k ~ period + (1 | provider/period)", family="binomial", trials="n").fit(seed=1)
    table = fit.pairwise("period", by="provider", against="before")
    draws = fit.predict_draws(rows, effect=True, seed=1).to_numpy()
    higher = (draws[:, 1::2] > draws[:, ::2]).mean(axis=0)
    assert table["probability"].to_numpy() == pytest.approx(higher, abs=4 * np.sqrt(2 * 0.25 / 4000))
    flagged = (table["fdr"] <= 0.05).to_numpy()
    assert np.minimum(higher, 1 - higher)[flagged].mean() == pytest.approx(0.05, abs=0.01)
    is_wrong = np.sign(table["median"].to_numpy()) != np.sign(risk[1::2] - risk[::2])
    assert flagged.sum() > 15 and is_wrong[flagged].mean() < 0.15


def test_the_best_arm_of_each_test():
    rows = pd.DataFrame({"test": np.arange(18) // 3, "arm": list("ABC") * 6, "n": 2000})
    rows["k"] = np.random.default_rng(9).binomial(2000, np.random.default_rng(9).beta(20, 180, 18))
    exact = hm.beta_binomial(rows, successes="k", trials="n", group=["test", "arm"]).exact()
    draws = exact.predict_draws(rows, 20_000, effect=True, seed=1).to_numpy().reshape(-1, 6, 3)
    best, loss = draws == draws.max(axis=2, keepdims=True), draws.max(axis=2, keepdims=True) - draws
    assert exact.ranks(by="test")["p_highest"].to_numpy() == pytest.approx(best.mean(axis=0).ravel(), abs=0.02)
    assert exact.expected_loss(by="test").to_numpy() == pytest.approx(loss.mean(axis=0).ravel(), abs=4e-4)
