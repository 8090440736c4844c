"""Each misfit is found, says so in the finding that it undermines, and gives a formula that fits."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
import real_data
from scipy import stats

import hiermodels as hm
from benchmarks import model_checks as study
from hiermodels.checks import population_shape, working_model
from hiermodels.data.formula import editing
from hiermodels.data.formula.terms import expand


def made(name, seed=0):
    return study.WRONG[name][0](np.random.default_rng(seed))


def offered(message):
    return ast.literal_eval(re.search(r"""formula ('[^']*'|"[^"]*")""", message)[1])


def doubted(posterior):
    return [sentence for sentence in posterior.summary().findings if "do not rely on this" in sentence]


@pytest.mark.parametrize(
    ("name", "family", "subject"),
    [
        ("Slope sd 0.7, 30 groups of 20", "normal", "unit of x"),
        ("Effect sd 0.7, binomial trial in 20 centres", "binomial", "arm 1 against 0"),
        ("Confounded means, 50 groups of 12", "normal", "unit of x"),
        ("Curved age, 4,000 patients", "binomial", "unit of age"),
    ],
)
def test_the_offered_formula_cures_the_misfit(name, family, subject):
    model, check = made(name), study.WRONG[name][1]
    found = model.empirical_bayes()
    assert found.checks().loc[check, "failed"]
    assert any(subject in sentence for sentence in doubted(found))
    assert f"that failed: {check}" in found.summary().footnotes[-1]
    cured = hm.multilevel(model.data, offered(found.checks().loc[check, "message"]), family=family).empirical_bayes()
    assert not cured.checks()["failed"].any() and not doubted(cured)


def test_a_missed_curve_puts_the_comparison_of_hospitals_in_doubt():
    assert any("typical g" in sentence for sentence in doubted(made("Curved age, 4,000 patients").empirical_bayes()))


def test_the_row_that_decides_a_coefficient_is_named():
    found = made("One age of 6500, 4,000 patients").fit(seed=1)
    assert found.checks().query("failed").index.tolist() == ["influential row"]
    assert "row 0 of model.data (g 0, y = 0, age = 6500)" in found.cautions()[-1]


def test_the_shift_without_a_row_is_that_of_a_refit():
    sleep = real_data.sleep_study()
    sleep.loc[40, "day"] = 150
    model = hm.multilevel(sleep, "reaction ~ day + (1 | subject)")
    found, without = model.exact(), hm.multilevel(sleep.drop(40), model.dataset.formula).exact().population()
    shift = (without.loc["day", "median"] - found.population().loc["day", "median"]) / found.population().loc[
        "day", "sd"
    ]
    # The stated shift is in sds that leave the row's own misfit out of sigma.
    shift *= found.population().loc["sigma", "median"] / without.loc["sigma", "median"]
    stated = float(re.search(r"moves by (\d+)", found.checks().loc["influential row", "message"])[1])
    assert stated == pytest.approx(shift, rel=0.1)


def test_a_classic_model_s_covariates_are_checked():
    rng = np.random.default_rng(0)
    w = rng.uniform(-2, 2, 40)
    events, columns = rng.poisson(60 * np.exp(0.4 * w**2 + rng.normal(0, 0.15, 40))), {"w": w}
    for covariates, failed in ((columns, True), (columns | {"w2": w**2}, False)):
        checks = hm.gamma_poisson(events=events, covariates=covariates).empirical_bayes().checks()
        assert checks.query("check == 'curvature'")["failed"].any() == failed
    estimates = hm.normal_normal(estimate=rng.normal(w, 0.3), se=np.full(40, 0.3), covariates={"w": [80, *w[1:]]})
    assert estimates.exact().checks().loc["influential row", "failed"]


def test_studies_chosen_for_significance(tmp_path):
    model = made("30 studies chosen for significance")
    found = model.exact()
    assert doubted(found)[0].startswith("Pooled effect")
    assert "small studies differ" in repr(found.meta_analysis())
    assert "Small studies have higher estimates" in found.report(tmp_path / "report.html").read_text()
    levels = hm.multilevel(model.data, "estimate ~ (1 | group)", se="se").exact()
    cured = hm.multilevel(model.data, offered(levels.checks().loc["small-study effects", "message"]), se="se").exact()
    assert cured.population().loc["Intercept", "lower"] < 0 < cured.population().loc["Intercept", "upper"]


@pytest.mark.parametrize("scale", [lambda k, n: 100 * k / n, lambda k, n: np.log((k + 0.5) / (n - k + 0.5))])
def test_the_observed_control_risk_as_a_covariate(scale):
    rows = made("Observed control risk, 25 trials").data
    found = hm.two_arm(rows.assign(w=scale(rows["control_events"], rows["control_total"])), covariates="w")
    assert "observed control risk" in doubted(found.empirical_bayes())[0]
    honest = study.trials(observed=False)(np.random.default_rng(0)).empirical_bayes()
    assert not honest.checks().loc["control risk as a covariate", "failed"]


def test_fdr_is_withheld_if_the_errors_are_understated():
    with pytest.warns(UserWarning, match="fdr is withheld.*1.[23]. times as widely"):
        assert made("Errors 30% too small, 1,000 tests").exact().exceedance(0)["fdr"].isna().all()
    assert study.portfolio(1)(np.random.default_rng(0)).exact().exceedance(0)["fdr"].notna().all()


@pytest.mark.parametrize("formula", ["y ~ x + w + (1 | g) + (1 | h)", "y ~ x + (x | g)"])
def test_a_score_is_that_of_generalised_least_squares(formula):
    model = study.two_factors(formula)(np.random.default_rng(0))
    found, rows = model.empirical_bayes(), model.data
    solution, added = found.solution, rows[["x"]].to_numpy() ** 3
    covariance = found.population().loc["sigma", "median"] ** 2 * np.eye(len(rows))
    for name, own in solution.hierarchy.covariances(solution.drawn()).items():
        codes, z = solution.layout.rows.picks[name]
        covariance += (codes[:, None] == codes) * (z @ own[0] @ z.T)
    design = np.hstack([solution.layout.rows.coefficients, added])
    weighted = np.linalg.solve(covariance, design)
    expected = np.linalg.solve(weighted.T @ design, weighted.T @ rows["y"])[-1]
    assert working_model.WorkingModel(solution).test_of_adding(added).coefficients[0] == pytest.approx(expected, 1e-4)


def test_data_from_the_model_seldom_alarm():
    make, runs = study.RIGHT["Normal, 30 groups of 20"], 150
    tables = [make(np.random.default_rng(seed)).empirical_bayes().checks() for seed in range(runs)]
    assert sum(table["failed"].any() for table in tables) <= stats.binom.ppf(0.999, runs, 0.03)
    # A check that could never fail would pass that too.
    small = (pd.concat(tables)["p_value"] < 0.2).groupby("check").mean()
    assert small[["curvature", "omitted slope", "within and between"]].between(0.03, 0.3).all()


def test_a_slope_between_the_units_of_an_outer_factor():
    rng = np.random.default_rng(0)
    patient = np.arange(400).repeat(4)
    rows = pd.DataFrame({"site": patient // 20, "patient": patient, "arm": patient % 2})
    rows["y"] = rng.normal(0, 1.2, 20)[rows["site"]] * (rows["arm"] - 0.5) + rng.normal(rng.normal(size=400)[patient])
    found = hm.multilevel(rows, "y ~ arm + (1 | site/patient)").empirical_bayes()
    assert offered(found.checks().loc["omitted slope", "message"]).endswith("(1 | site/patient) + (0 + arm | site)")


def test_dropout_is_not_taken_for_confounding():
    found = hm.multilevel(real_data.depression_trial(), "score ~ baseline + arm * visit + (1 | patient)").exact()
    assert "within and between" not in found.checks().index


def test_real_slopes_are_found_and_the_closing_lines_say_what_they_cover():
    found = hm.multilevel(real_data.sleep_study(), "reaction ~ day + (1 | subject)").fit(seed=1)
    assert offered(found.checks().loc["omitted slope", "message"]) == "reaction ~ day + (1 + day | subject)"
    sampler, model = found.summary().footnotes[-2:]
    assert sampler.startswith("The sampler converged") and "All checks passed" not in repr(found)
    assert re.search("failed: omitted slope.*passed: influential row, curvature", model)


def test_a_curve_replaces_its_column_in_the_fixed_terms_alone():
    formula = "y ~ `my x` * a + I(`my x` * z) + (`my x` | g)"
    curved = editing.with_curve(formula, expand(formula).predictors[0], "ns(`my x`, 3)")
    assert curved == "y ~ ns(`my x`, 3) * a + I(`my x` * z) + (`my x` | g)"


# Messages


def test_a_mild_skew_is_called_a_skew():
    scores = stats.skewnorm(1.2).ppf((np.arange(20_000) + 0.5) / 20_000)
    scores = stats.zscore(np.minimum(scores, 3.2))
    found = population_shape.check_shape(stats.norm.cdf(scores), stats.norm.sf(scores))
    assert found.failed and "longer upper tail" in found.finding


def test_a_logged_outcome_is_not_told_to_be_transformed():
    sleep = real_data.sleep_study()
    for outcome, is_told in (("reaction", True), ("log(reaction)", False)):
        checks = hm.multilevel(sleep, f"{outcome} ~ day + (day | subject)").empirical_bayes().checks()
        assert checks.loc["unequal variance", "failed"]
        assert ("logarithm" in checks.loc["unequal variance", "message"]) == is_told


def test_a_student_t_fit_does_not_warn_of_shrinking_its_outlier():
    estimates = {"estimate": [*np.random.default_rng(0).normal(size=30), 60], "se": np.full(31, 0.3)}
    assert "much too far" in " ".join(hm.normal_normal(**estimates).exact().cautions())
    assert "much too far" not in " ".join(hm.normal_normal(**estimates, population="student_t").exact().cautions())


def test_no_check_depends_on_where_time_starts():
    rats = hm.datasets.rat_growth()
    near, far = (
        hm.multilevel(rats.assign(day=rats["day"] + shift), "weight ~ day + (day | rat)").exact().checks()["p_value"]
        for shift in (0, 2000)
    )
    np.testing.assert_allclose(np.log(far["curvature"]), np.log(near["curvature"]), rtol=0.02)
