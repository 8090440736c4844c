import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats

import hiermodels as hm
from hiermodels import cli

TERMS = ["hours", "kind[b]"]


def schools(**changes):
    """The eight schools with made-up covariates, and with errors small enough to leave some spread."""
    data = hm.datasets.eight_schools()
    return data.assign(se=data["se"] / 8, hours=[30, 12, 8, 15, 5, 10, 25, 9], kind=list("abbababa")).assign(**changes)


def meta_regression(data=None, covariates=("hours", "kind"), **options):
    data = schools() if data is None else data
    return hm.normal_normal(data, estimate="effect", se="se", group="school", covariates=covariates, **options)


def diets():
    """The growth data in three made-up arms, with some rows left out."""
    data = hm.datasets.rat_growth()
    data = data.assign(diet=(data["rat"] - 1) % 3 + 1)[(data["rat"] + data["day"]) % 11 != 0]
    return hm.linear_growth(data, value="weight", time="day", group="rat", origin=22, categorical="diet")


def wards(seed=1, groups=24):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"age": rng.normal(60, 8, groups), "kind": np.resize(["a", "b"], groups)})
    data["size"] = rng.integers(20, 200, groups)
    link = -2 + 0.05 * (data["age"] - 60) + 0.8 * (data["kind"] == "b") + rng.normal(0, 0.4, groups)
    return data.assign(count=rng.binomial(data["size"], special.expit(link)))


def count_model(family, data, **options):
    columns = {"beta_binomial": ("successes", "trials"), "gamma_poisson": ("events", "exposure")}[family]
    roles = dict(zip(columns, ("count", "size"), strict=True))
    return getattr(hm, family)(data, **roles, covariates=["age", "kind"], **options)


@pytest.fixture(scope="module", params=["beta_binomial", "gamma_poisson"])
def counts(request):
    return count_model(request.param, wards()).fit(seed=1)


@pytest.fixture(scope="module")
def growth():
    return diets().exact()


# The figures are from metafor 4.8.0, rma(effect, sei=se, mods=~hours + kind, method=...), with blup() and predict().


def test_empirical_bayes_matches_metafor_by_maximum_likelihood():
    fitted = meta_regression().empirical_bayes()
    assert_allclose(fitted.population()["median"][[*TERMS, "tau"]], [1.052495684, -2.186699534, 3.210803568], rtol=1e-5)
    blups = [27.56284989, 7.62480867, -1.898799411, 7.541391881, -1.133194915, 1.655686138, 18.10947302, 9.424097161]
    assert_allclose(fitted.groups()["mean"], blups, rtol=1e-5)


def test_complete_pooling_matches_metafor_with_equal_effects():
    table = meta_regression(pooling="complete").exact().population().loc[TERMS]
    assert_allclose(table[["mean", "sd"]], [[1.048810821, 0.06541305379], [-0.3162234291, 1.052353436]], rtol=1e-8)


def test_with_tau_held_at_its_reml_estimate_the_posterior_matches_metafor():
    exact = meta_regression(priors={"tau": hm.priors.Uniform(4.38956, 4.38958)}).exact()
    expected = [[1.049185974, 0.2063457949], [-2.444848398, 3.374363874]]
    assert_allclose(exact.population().loc[TERMS, ["mean", "sd"]], expected, rtol=1e-5)
    new = exact.new_group(hours=20, kind="b").loc["theta", ["median", "lower", "upper"]]
    assert_allclose(new, [13.47520206, 3.3036867, 23.64671743], rtol=1e-4)
    assert_allclose(exact.groups()["sd"][:3], [1.818001235, 1.214643831, 1.869857146], rtol=1e-5)


def test_growth_matches_lme4_by_maximum_likelihood():
    """From lme4 2.0.6: lmer(weight ~ I(day - 22) * factor(diet) + (I(day - 22) | rat), REML=FALSE)."""
    expected = {
        "intercept:diet[2]": 5.959201328,
        "intercept:diet[3]": 12.598895517,
        "slope:diet[2]": 0.471302712,
        "slope:diet[3]": 0.090105484,
        "tau_intercept": 13.312775351,
        "tau_slope": 0.468514410,
        "rho": 0.753016509,
        "sigma": 5.754921041,
    }
    fitted = diets().empirical_bayes()
    assert fitted.population()["median"][list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
    assert_allclose(fitted.new_group(diet=1)["mean"], [236.781037007, 5.980491903], rtol=1e-6)


@pytest.mark.parametrize("build", [meta_regression, diets])
def test_nuts_agrees_with_the_grid_in_the_normal_families(build):
    assert build().fit(seed=1).validate().ok


def test_two_diets_are_contrasted_at_any_time(growth):
    mean = growth.population()["mean"]
    for time in (8, 36):
        found = growth.contrast(1, 3, covariate="diet", time=time).loc["difference"]
        expected = -(mean["intercept:diet[3]"] + (time - 22) * mean["slope:diet[3]"])
        assert abs(found["mean"] - expected) < 4 * found["sd"] / np.sqrt(10_000)


def test_units_and_the_choice_of_reference_change_no_conclusion():
    plain = meta_regression().exact()
    other = meta_regression(schools(hours=lambda d: 1e9 + 3600 * d["hours"], kind=list("zbbzbzbz"))).exact()
    assert_allclose(other.groups()["median"], plain.groups()["median"], rtol=1e-6)
    coefficients = other.population()["mean"][["hours", "kind[z]"]] * [3600, -1]
    assert_allclose(coefficients, plain.population()["mean"][TERMS], rtol=1e-6)


def test_the_summary_says_how_each_covariate_was_read():
    data = schools(kind=[10, 2, 2, 10, 2, 10, 2, 10])
    assert "'kind' is numeric" in repr(meta_regression(data).exact())
    coded = meta_regression(data, categorical=["kind"]).exact()
    assert "'kind' is categorical, with 2 levels; '2' is the reference" in repr(coded)
    assert "kind[10]" in coded.population().index


@pytest.mark.parametrize("name", ["tau", "rho", "centre", "dose (mg/kg)", "I(1/0)", "prob"])
def test_a_covariate_may_have_any_name(name):
    exact = meta_regression(schools().rename(columns={"hours": name}), [name, "kind"]).exact()
    plain = meta_regression().exact()
    assert_allclose(exact.population(), plain.population())
    assert exact.population().index[2].startswith(name)
    assert_allclose(exact.new_group(covariates={name: 3}), plain.new_group(hours=3))


@pytest.mark.parametrize(
    ("changes", "covariates", "message"),
    [
        ({"hours": 3}, ["hours", "kind"], "'hours' is constant"),
        ({"hours": [0.3, 0.1 + 0.2] * 4}, ["hours"], "'hours' is constant"),
        ({"kind": "a"}, ["kind"], "'kind' is constant"),
        ({"days": lambda d: 1 + d["hours"] / 24}, ["hours", "kind", "days"], "'hours', 'days' are collinear"),
        ({"flag": [0, 1, 1, 0, 1, 0, 1, 0]}, ["hours", "kind", "flag"], "'kind', 'flag' are collinear"),
        ({"kind": list("abcdefgh")}, ["hours", "kind"], "9 coefficients, and there are only 8 groups"),
        ({"hours": [np.nan, *range(7)]}, ["hours"], "column 'hours', row 0"),
    ],
)
def test_unusable_covariates_are_named(changes, covariates, message):
    with pytest.raises(hm.DataError, match=message):
        meta_regression(schools(**changes), covariates)


def test_a_patient_level_risk_score_is_sent_to_expected():
    patients = {"died": [0, 1, 0, 0], "risk": [0.1, 0.4, 0.2, 0.2], "hospital": list("AABB")}
    with pytest.raises(hm.DataError, match="'risk' varies within a group.*'A'.*expected="):
        hm.beta_binomial(patients, successes="died", group="hospital", covariates=["risk"])


def test_each_coefficient_uses_up_a_group_under_flat_priors():
    assert meta_regression(schools()[:5]).exact().population()["median"].notna().all()
    with pytest.raises(hm.ImproperPosteriorError):
        meta_regression(schools()[:4]).exact()


def test_new_groups_need_known_covariates(growth):
    with pytest.raises(hm.DataError, match="'diet', row 0: the fitted data have no category 4"):
        growth.predict({"rat": [99], "day": [21], "diet": [4]})
    with pytest.raises(hm.DataError, match="'diet'"):
        growth.predict({"rat": [99], "day": [21]})
    with pytest.raises(hm.DataError, match="Did you mean 'diet'"):
        growth.new_group(deit=1)
    predicted = growth.predict({"rat": [98, 99], "day": [22, 22], "diet": [3, 1]})
    assert_allclose(predicted["mean"], [growth.new_group(diet=diet)["mean"]["intercept"] for diet in (3, 1)], rtol=1e-4)


def test_adjusted_questions_ignore_what_the_covariates_explain():
    plain = meta_regression().exact()
    tilted = meta_regression(schools(effect=lambda d: d["effect"] - 5 * d["hours"])).exact()
    assert_allclose(tilted.exceedance(adjusted=True), plain.exceedance(adjusted=True), atol=1e-4)
    highest = [each.ranks(adjusted=True)["p_highest"] for each in (plain, tilted)]
    assert_allclose(*highest, atol=4 * np.sqrt(2 * 0.25 / 10_000))
    assert (plain.ranks()["median"]["A"], tilted.ranks()["median"]["A"]) == (1, 8)


def log_rising(a, k):
    """log Γ(a + k) − log Γ(a). SciPy's compound distributions lose their digits when a is very large."""
    return np.where(k > 0, special.gammaln(k) - special.betaln(a, k), 0)


def reference(family, data, fit, count=20_000):
    """The default model written afresh: importance weights and draws. The fit only shapes the proposal."""
    link = special.logit if family == "beta_binomial" else np.log
    drawn = fit.idata.posterior.dataset.stack(sample=("chain", "draw"))
    u = np.vstack([link(drawn["mu"]), np.log(drawn["tau"]), drawn["coefficient"]])
    proposal = stats.multivariate_t(u.mean(axis=1), 1.5 * np.cov(u), df=5, seed=0)
    u = proposal.rvs(count)
    centre, tau, age, kind = u[:, :1], np.exp(u[:, 1:2]), u[:, 2:3], u[:, 3:]
    y, size, years, is_b = (x.to_numpy() for x in (data["count"], data["size"], data["age"], data["kind"] == "b"))
    centres = centre + age * (years - years.mean()) + kind * (is_b - is_b.mean())
    prior = (
        np.log(tau) - tau + stats.t.logpdf(age, 3, 0, 2.5 / years.std()) + stats.t.logpdf(kind, 3, 0, 2.5 / is_b.std())
    )
    if family == "beta_binomial":
        mu, expected = special.expit(centre), special.expit(centres)
        a, b = 1 / (tau**2 * (1 - expected)), 1 / (tau**2 * expected)
        prior += 0.5 * np.log(mu * (1 - mu))
        likelihood = log_rising(a, y) + log_rising(b, size - y) - log_rising(a + b, size)
        theta = stats.beta(a + y, b + size - y)
    else:
        mu, expected = np.exp(centre), np.exp(centres)
        a, b = tau**-2, tau**-2 / expected
        likelihood = log_rising(a, y) - a * np.log1p(size / b) - y * np.log1p(b / size)
        theta = stats.gamma(a + y, scale=1 / (b + size))
    weights = special.softmax(np.nan_to_num(prior[:, 0] + likelihood.sum(axis=1), nan=-np.inf) - proposal.logpdf(u))
    return weights, {"mu": mu, "tau": tau, "age": age, "kind[b]": kind}, theta, expected


@pytest.mark.parametrize("separated", [False, True])
def test_count_families_match_an_independent_importance_sampler(counts, separated):
    family, data = counts.model.family, wards()
    if separated:
        data.loc[data["kind"] == "b", "count"] = 0
    # A separated coefficient keeps its prior's long tail, which needs more draws for the same precision.
    fit = count_model(family, data).fit(draws=4000, seed=1) if separated else counts
    with np.errstate(all="ignore"):
        weights, parameters, theta, expected = reference(family, data, fit)
        means, above = np.nan_to_num(theta.mean()), np.nan_to_num(theta.sf(expected))
    least = min(*fit.diagnostics.ess_bulk.values(), *fit.diagnostics.ess_tail.values())
    error = 4 * np.sqrt(1 / least + weights @ weights)
    assert error < 0.15
    for name, values in parameters.items():
        for column, level in {"lower": 0.025, "median": 0.5, "upper": 0.975}.items():
            below = weights @ (values[:, 0] < fit.population().loc[name, column])
            assert abs(below - level) < error * np.sqrt(level * (1 - level)), (name, column)
    assert np.all(np.abs(fit.groups()["mean"] - weights @ means) < error * fit.groups()["sd"])
    assert_allclose(fit.exceedance(adjusted=True)["probability"], weights @ above, atol=error / 2)


def test_count_families_match_the_joint_graph(counts):
    import arviz as az
    import pymc as pm

    settings = {"draws": 1000, "chains": 2, "random_seed": 1, "progressbar": False, "nuts_sampler": "nutpie"}
    joint = pm.sample(model=counts.model.to_pymc(), **settings)
    for name in ("tau", "coefficient", "theta"):
        both = [run.posterior.dataset[[name]] for run in (joint, counts.idata)]
        means = [draws[name].mean(["chain", "draw"]).to_numpy() for draws in both]
        assert np.all(np.abs(np.subtract(*means)) < 4 * np.hypot(*(az.mcse(draws)[name].to_numpy() for draws in both)))


@pytest.mark.filterwarnings("ignore::hiermodels.errors.ConvergenceWarning", "ignore::hiermodels.errors.PriorWarning")
def test_beta_binomial_coefficients_are_calibrated_under_the_default_priors():
    rng, data, ranks = np.random.default_rng(0), wards(groups=10), []
    design = np.column_stack([data["age"], data["kind"] == "b"])
    for seed in range(80):
        truth, tau = rng.normal(0, [2.5 / design[:, 0].std(), 5]), rng.exponential()
        odds = np.exp(special.logit(rng.beta(0.5, 0.5)) + (design - design.mean(axis=0)) @ truth)
        data["count"] = rng.binomial(data["size"], rng.beta((1 + odds) / tau**2, (1 + 1 / odds) / tau**2))
        fit = count_model("beta_binomial", data).fit(draws=300, chains=1, tune=150, seed=seed)
        drawn = fit.idata.posterior
        ranks.append([*(drawn["coefficient"][0] < truth).mean("draw").to_numpy(), float((drawn["tau"] < tau).mean())])
    assert stats.kstest(ranks, "uniform", axis=0).pvalue.min() > 0.001


def test_the_default_prior_on_a_coefficient_is_student_t_per_sd_or_half_range():
    data = wards().assign(kind=list("abc") * 8)
    priors = count_model("beta_binomial", data.assign(age=1000 + 12 * data["age"])).priors
    for name, unit in {"age": 12 * data["age"].std(ddof=0), "kind[c]": 0.5}.items():
        assert vars(priors[name]) == pytest.approx({"nu": 3, "mu": 0, "sigma": 2.5 / unit})


def test_the_default_prior_yields_to_the_data_when_a_covariate_is_skewed():
    rng = np.random.default_rng(4)
    x = rng.lognormal(0, 2.5, 100)
    events = rng.poisson(50 * np.exp(-1 - 0.5 * x) * rng.gamma(10, 0.1, 100))
    model = hm.gamma_poisson(events=events, exposure=np.full(100, 50), covariates={"x": x})
    row = model.fit(seed=1).population().loc["x"]
    assert abs(row["median"] - model.empirical_bayes().population().loc["x", "median"]) < 0.5 * row["sd"]
    overruled = model.replace(priors={"x": hm.priors.Normal(0, 0.5 / x.std())}).fit(seed=1)
    assert any("The prior x ~ Normal" in caution and "conflicts" in caution for caution in overruled.cautions())


def test_count_families_say_that_they_have_no_grid(counts):
    with pytest.raises(hm.NoExactSolutionError, match="coefficients do not integrate out"):
        counts.model.exact()


def test_covariates_reach_storage_plots_and_the_report(counts, tmp_path):
    loaded = hm.load(counts.save(tmp_path / "fit.nc"))
    assert_frame_equal(loaded.population(), counts.population())
    assert_frame_equal(loaded.new_group(age=70, kind="b"), counts.new_group(age=70, kind="b"))
    axes = hm.plots.covariate(loaded, "age")
    assert axes.get_xlabel() == "age"
    plt.close(axes.figure)
    assert "kind[b]" in loaded.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_command_line_takes_covariates(tmp_path, capfd):
    schools(kind=[1, 2, 2, 1, 2, 1, 2, 1]).to_csv(tmp_path / "schools.csv", index=False)
    options = "--estimate effect --se se --covariates hours --categorical kind --method exact --format json"
    assert cli.main(["normal-normal", str(tmp_path / "schools.csv"), *options.split()]) == 0
    found = {row["parameter"]: row["median"] for row in json.loads(capfd.readouterr().out)["population"]}
    assert_allclose([found["hours"], found["kind[2]"]], meta_regression().exact().population()["median"][TERMS])
