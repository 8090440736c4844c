"""The questions for multilevel models of measurements, against one dense normal distribution over everything."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import hiermodels as hm

FORMULA = "score ~ hours + kind + (1 | district/school)"
SPREADS = {"tau[1|district]": 2.0, "tau[1|district:school]": 1.0, "sigma": 1.5}


def pupils(seed=0):
    rng = np.random.default_rng(seed)
    district, school = np.repeat(np.arange(6), 24), np.tile(np.repeat(np.arange(4), 6), 6)
    hours, kind = rng.normal(5, 2, 144), rng.choice(list("abc"), 144)
    effects = rng.normal(0, 2, 6)[district] + rng.normal(0, 1, 24)[4 * district + school]
    score = 10 + 0.5 * hours + (kind == "c") + effects + rng.normal(0, 1.5, 144)
    names = np.array(list("ABCDEF"))[district]
    return pd.DataFrame({"district": names, "school": school, "hours": hours, "kind": kind, "score": score})[5:]


DATA = pupils()


def columns(rows):
    return np.column_stack([np.ones(len(rows)), rows["hours"], rows["kind"] == "b", rows["kind"] == "c"])


def shared(left, right, spreads=SPREADS):
    """The covariance of the rows' group effects."""
    district = np.equal.outer(left["district"].to_numpy(), right["district"].to_numpy())
    school = district & np.equal.outer(left["school"].to_numpy(), right["school"].to_numpy())
    return spreads["tau[1|district]"] ** 2 * district + spreads["tau[1|district:school]"] ** 2 * school


def kriging(x, with_data, own):
    """The mean and covariance of x·β + u, where u has these covariances with the data and with itself."""
    precision = np.linalg.inv(shared(DATA, DATA) + SPREADS["sigma"] ** 2 * np.eye(len(DATA)))
    uncertain = np.linalg.inv(columns(DATA).T @ precision @ columns(DATA))
    beta = uncertain @ columns(DATA).T @ precision @ DATA["score"]
    gain = with_data @ precision
    rest = x - gain @ columns(DATA)
    mean = x @ beta + gain @ (DATA["score"] - columns(DATA) @ beta)
    return mean, own - gain @ with_data.T + rest @ uncertain @ rest.T


@pytest.fixture(scope="module")
def exact():
    return hm.multilevel(DATA, FORMULA).exact()


@pytest.fixture(scope="module")
def known(exact):
    return exact.conditional(SPREADS)


NEW = pd.DataFrame(
    {
        "district": ["A", "A", "A", "Z", "Z", "Z"],
        "school": [1, 9, 9, 1, 1, 2],
        "hours": [3.0, 4, 5, 6, 7, 8],
        "kind": list("abcabc"),
    }
)


def test_predictions_for_any_mix_of_seen_and_unseen_levels(known):
    mean, covariance = kriging(columns(NEW), shared(NEW, DATA), shared(NEW, NEW))
    table = known.predict(NEW, effect=True)
    assert list(table["seen"]) == [True] + [False] * 5
    assert_allclose(table[["mean", "sd"]].T, [mean, np.sqrt(np.diag(covariance))], rtol=1e-8)
    assert_allclose(known.predict(NEW)["sd"] ** 2, np.diag(covariance) + SPREADS["sigma"] ** 2, rtol=1e-8)
    total, sd = known.predict_total(NEW), np.sqrt(covariance.sum() + 6 * SPREADS["sigma"] ** 2)
    assert total["unseen_rows"] == 5
    assert abs(total["mean"] - mean.sum()) < 4 * sd / np.sqrt(4000)
    assert total["sd"] == pytest.approx(sd, rel=4 / np.sqrt(8000))
    draws = known.predict_draws(NEW, 4000, effect=True).to_numpy()
    sds = np.sqrt(np.diag(covariance))
    assert_allclose(np.corrcoef(draws.T), covariance / np.outer(sds, sds), atol=4 / np.sqrt(4000))


def district_effects():
    members = np.equal.outer(np.array(list("ABCDEF")), DATA["district"].to_numpy())
    return kriging(np.zeros((6, 4)), 4.0 * members, 4.0 * np.eye(6))


def test_the_questions_about_an_outer_factor(known):
    mean, covariance = district_effects()
    sd = np.sqrt(np.diag(covariance))
    assert known.groups().index.name == "district:school"
    assert_allclose(known.groups("1|district")[["mean", "sd"]].T, [mean, sd], rtol=1e-8)
    assert known.groups("district").equals(known.groups("(1 | district)"))
    assert_allclose(known.exceedance(0.5, "1|district")["probability"], stats.norm.sf(0.5, mean, sd), atol=1e-8)
    assert_allclose(known.exceedance(parameter="1|district", below=True)["probability"], stats.norm.cdf(0, mean, sd))
    gap = stats.norm(mean[0] - mean[1], np.sqrt(covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1]))
    row = known.contrast("A", "B", "1|district").loc["difference"]
    assert gap.cdf(row[["lower", "median", "upper"]].to_list()) == pytest.approx([0.025, 0.5, 0.975], abs=0.03)
    draws = np.random.default_rng(0).multivariate_normal(mean, covariance, 100_000)
    highest = np.bincount(draws.argmax(axis=1), minlength=6) / len(draws)
    assert_allclose(known.ranks("1|district")["p_highest"], highest, atol=2 / np.sqrt(4000))


def test_means_average_over_the_other_covariates(known):
    table = known.means("kind", at={"hours": [2, 8]})
    rows = table.index.to_frame(index=False)
    mean, covariance = kriging(columns(rows), np.zeros((6, len(DATA))), np.zeros((6, 6)))
    assert_allclose(table[["mean", "sd"]].T, [mean, np.sqrt(np.diag(covariance))], rtol=1e-8)
    average = columns(DATA).mean(axis=0)[None]
    mean, covariance = kriging(average, np.zeros((1, len(DATA))), np.array([[5.0]]))
    assert_allclose(known.new_group().loc["theta", ["mean", "sd"]], [mean[0], covariance[0, 0] ** 0.5], rtol=1e-8)


def test_shares_of_the_variance(known):
    table = known.heterogeneity()["median"]
    expected = {"share[district]": 4 / 7.25, "share[district:school]": 1 / 7.25, "residual share": 2.25 / 7.25}
    assert table[list(expected)].to_dict() == pytest.approx(expected)


def test_a_slope_adds_its_variance_at_each_row():
    estimate = hm.multilevel(DATA, "score ~ hours + (hours | district)").empirical_bayes()
    a, b, rho = estimate.population()["median"][["tau[1|district]", "tau[hours|district]", "rho[1,hours|district]"]]
    variance = np.mean(a**2 + 2 * rho * a * b * DATA["hours"] + (b * DATA["hours"]) ** 2)
    assert estimate.heterogeneity().loc["sd[district]", "median"] == pytest.approx(np.sqrt(variance))


def test_one_level_with_known_errors_is_normal_normal():
    data = hm.datasets.eight_schools().assign(x=np.arange(8.0) % 3)
    prior = hm.priors.HalfNormal(8)
    classic = hm.normal_normal(data, estimate="effect", se="se", group="school", covariates="x", priors={"tau": prior})
    general = hm.multilevel(data, "effect ~ x + (1 | school)", se="se", priors={"tau[1|school]": prior})
    classic, general = classic.exact(), general.exact()
    assert_allclose(general.population().loc[["tau[1|school]", "x"]], classic.population().loc[["tau", "x"]], rtol=1e-3)
    assert_allclose(general.heterogeneity().loc["I2"], classic.heterogeneity().loc["I2"], rtol=1e-3)
    assert_allclose(general.predict(data, effect=True)["upper"], classic.groups()["upper"], rtol=1e-3)
    assert_allclose(general.loo(), classic.loo(), atol=0.02)
    assert_allclose(general.outliers()["p_value"], classic.outliers()["p_value"], atol=0.01)
    assert general.bayes_factor() == pytest.approx(classic.bayes_factor(), rel=1e-3)


def test_empirical_bayes_maximises_the_dense_likelihood():
    def deviance(x):
        spreads = dict(zip(SPREADS, np.exp(x[:3]), strict=True))
        covariance = shared(DATA, DATA, spreads) + spreads["sigma"] ** 2 * np.eye(len(DATA))
        return -stats.multivariate_normal.logpdf(DATA["score"], columns(DATA) @ x[3:], covariance)

    best = optimize.minimize(deviance, [0, 0, 0, 10, 0, 0, 0], tol=1e-9).x
    found = hm.multilevel(DATA, FORMULA).empirical_bayes().population()["median"]
    assert_allclose(found[list(SPREADS)], np.exp(best[:3]), rtol=1e-4)
    assert_allclose(found[["Intercept", "hours", "kind[b]", "kind[c]"]], best[3:], atol=1e-4)


def test_complete_pooling_is_ordinary_regression():
    pooled = hm.multilevel(DATA, "score ~ hours + (1 | district)", pooling="complete", priors={"sigma": "LogFlat()"})
    line, table = stats.linregress(DATA["hours"], DATA["score"]), pooled.exact().population()
    assert list(table.index) == ["Intercept", "hours", "sigma"]
    limits = stats.t.ppf([0.025, 0.975], len(DATA) - 2, line.slope, line.stderr)
    assert_allclose(table.loc["hours", ["lower", "upper"]], limits, rtol=1e-4)


def test_a_joint_test_does_not_depend_on_the_reference(exact):
    other = hm.multilevel(DATA, FORMULA, reference={"kind": "c"}).exact()
    assert other.population().loc["kind[a]", "median"] == pytest.approx(-exact.population().loc["kind[c]", "median"])
    mean, covariance = kriging(np.eye(4)[2:], np.zeros((2, len(DATA))), np.zeros((2, 2)))
    # The spreads are close to those that made the data, at which the Wald statistic has a closed form.
    for test in (exact.joint_test("kind"), other.joint_test("kind")):
        assert test.loc["kind", "df"] == 2
        assert test.loc["kind", "chi2"] == pytest.approx(mean @ np.linalg.solve(covariance, mean), rel=0.25)


def test_a_fit_agrees_with_the_grid_and_survives_pickling(exact):
    fit = exact.model.fit(seed=1)
    assert fit.diagnostics.ok
    assert fit.validate(exact).ok
    assert pickle.loads(pickle.dumps(fit)).groups().equals(fit.groups())
    posterior = fit.idata.posterior
    assert posterior["1|district"].dims == ("chain", "draw", "district")
    residual = fit.idata.posterior_predictive["outcome"].mean(("chain", "draw")) - fit.predict(DATA)["mean"].to_numpy()
    assert np.abs(residual).max() < 5 * 2 / np.sqrt(4000)


def test_compare_says_what_it_leaves_out(exact):
    table = hm.compare(exact, hm.multilevel(DATA, "score ~ kind + (1 | district/school)"))
    assert table.index[0] == FORMULA
    assert set(table["left_out"]) == {"one district:school at a time"}
    with pytest.raises(hm.DataError, match="largest factor"):
        hm.compare(exact, hm.multilevel(DATA, "score ~ hours + (1 | district)"))


def test_unequal_variance_is_noticed(exact):
    assert not exact.checks()["failed"].any()
    noisy = DATA.assign(score=DATA["score"] + np.where(DATA["district"] == "C", 8 * (-1) ** DATA.index, 0))
    check = hm.multilevel(noisy, "score ~ hours + (1 | district)").exact().checks().loc["unequal variance"]
    assert check["failed"]
    assert "'C'" in check["message"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": "hours"}, "goes with 'binomial'"),
        ({"family": "poison"}, "Did you mean 'poisson'"),
        ({"se": "hours", "variance": "hours"}, "not both"),
        ({"covariates": ["hours"]}, "in the formula"),
        ({"pooling": "none"}, "classic builder"),
        ({"priors": {"tau": "HalfNormal(1)"}}, r"tau\[1\|district\]"),
        ({"pooling": "complete", "priors": {"tau[1|district]": "HalfNormal(1)"}}, "plays no part"),
    ],
)
def test_options_that_do_not_apply_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hm.multilevel(DATA, FORMULA, **options)


def suggested(message, data):
    """The model that a message's call builds."""
    return eval(message[message.index("hm.multilevel(") :].split(").")[0] + ")", {"hm": hm, "data": data})


def test_classic_builders_give_a_call_that_runs():
    data = DATA.rename(columns={"score": "test score"})
    with pytest.raises(hm.DataError) as varying:
        hm.normal_normal(data, value="test score", group="district", covariates="hours")
    assert "hours" in suggested(str(varying.value), data).priors
    with pytest.raises(hm.DataError) as repeated:
        hm.normal_normal(data.assign(se=1.0), estimate="test score", se="se", group="district")
    model = suggested(str(repeated.value), data.assign(se=1.0, effect=range(len(data))))
    assert "tau[1|district:effect]" in model.priors
    message = hm.examples.rat_growth().empirical_bayes().checks().loc["curvature", "message"]
    assert "tau[poly(day, 2)[2]|rat]" in suggested(message, hm.datasets.rat_growth()).priors


@pytest.mark.parametrize("is_normal", [True, False])
def test_a_population_of_the_wrong_shape_loses_its_false_discovery_rates(is_normal):
    rng, school, hours = np.random.default_rng(0), np.repeat(np.arange(200), 8), np.tile(np.arange(8.0), 200)
    effects = rng.normal(size=200) if is_normal else (rng.random(200) < 0.1) * rng.exponential(3, 200)
    rows = pd.DataFrame({"school": school, "hours": hours, "score": rng.normal(hours + effects[school])})
    exact = hm.multilevel(rows, "score ~ hours + (1 | school)").exact()
    assert exact.checks().loc["population shape", "failed"] != is_normal
    if is_normal:
        assert exact.exceedance()["fdr"].notna().all()
    else:
        with pytest.warns(UserWarning, match="fdr is withheld.*longer upper tail"):
            assert exact.exceedance()["fdr"].isna().all()


def test_zeros_and_ones_are_sent_to_the_binomial():
    passes = DATA.assign(passed=1 * (DATA["score"] > 12))
    cautions = hm.multilevel(passes, "passed ~ hours + (1 | district)").exact().cautions()
    assert any('hm.multilevel(data, "passed ~ hours + (1 | district)", family="binomial")' in each for each in cautions)
