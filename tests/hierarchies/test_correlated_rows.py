"""ar1() and us(), against the dense covariance of all the rows, and against nlme."""

import re

import numpy as np
import pandas as pd
import pytest
import real_data
from scipy import special, stats

import hiermodels as hm
from benchmarks import calibration, correlated, model_checks, simulate
from hiermodels.engines.gaussian import kernel, serial_kernel
from hiermodels.inference import nuts
from hiermodels.questions.unit_likelihood import UnitLikelihood

ROWS = correlated.trial(24, 4, np.random.default_rng(1), missed=0.2).sample(frac=1, random_state=1)
ROWS = ROWS.assign(site=ROWS["patient"] % 5, day=7 * ROWS["week"] + np.resize([0, 1, 2.5], len(ROWS))).reset_index()
VISITS = [f"v0{visit}" for visit in range(4)]
SERIAL = {"sigma": 1.3, "ar1[day|patient]": 0.6}
UNSTRUCTURED = {f"sigma[{visit}]": 1 + k / 4 for k, visit in enumerate(VISITS)}
UNSTRUCTURED |= {
    f"rho[{a},{b}]": 0.6 - 0.25 * (j - i) for i, a in enumerate(VISITS) for j, b in enumerate(VISITS) if i < j
}
CASES = {
    "ar1(day | patient)": SERIAL,
    "(1 | site) + (1 | patient) + ar1(day | patient)": SERIAL | {"tau[1|site]": 0.5, "tau[1|patient]": 0.8},
    "(1 | week) + ar1(day | patient)": SERIAL | {"tau[1|week]": 0.4},
    "us(visit | patient)": UNSTRUCTURED,
    "(1 | site) + us(visit | patient)": UNSTRUCTURED | {"tau[1|site]": 0.5},
}
GAP = ROWS.sort_values("day").groupby("patient")["day"].diff().median()


def model_of(terms, rows=ROWS, **options):
    return hm.multilevel(rows, f"y ~ baseline + arm + {terms}", **options)


def columns(rows):
    return np.column_stack([np.ones(len(rows)), rows["baseline"], rows["arm"] == "placebo"])


def covariance(rows, values, factors=("site", "patient", "week")):
    def same(name):
        return np.equal.outer(rows[name].to_numpy(), rows[name].to_numpy())

    if "sigma" in values:
        gaps = np.abs(np.subtract.outer(rows["day"].to_numpy(), rows["day"].to_numpy()))
        own = values["sigma"] ** 2 * values["ar1[day|patient]"] ** (gaps / GAP)
    else:
        sds, visits = [values[f"sigma[{visit}]"] for visit in rows["visit"]], rows["visit"].tolist()
        own = np.outer(sds, sds) * [[values.get(f"rho[{min(a, b)},{max(a, b)}]", 1) for a in visits] for b in visits]
    return own * same("patient") + sum(values.get(f"tau[1|{name}]", 0) ** 2 * same(name) for name in factors)


@pytest.mark.parametrize("terms", CASES)
def test_the_likelihood_and_the_coefficients_are_the_dense_ones(terms):
    integrator, x, total = model_of(terms).hierarchy.integrator, columns(ROWS), covariance(ROWS, CASES[terms])
    uncertain = np.linalg.inv(x.T @ np.linalg.solve(total, x))
    best = uncertain @ x.T @ np.linalg.solve(total, ROWS["y"])
    wanted = (
        stats.multivariate_normal.logpdf(ROWS["y"], x @ best, total) + np.linalg.slogdet(2 * np.pi * uncertain)[1] / 2
    )
    point = integrator.fixed(CASES[terms])
    assert integrator.log_likelihood(point) == pytest.approx(wanted, abs=1e-6)
    found = integrator.integrated_parameter("arm[placebo]", point)
    assert (found.a.item(), found.b.item()) == pytest.approx((best[2], np.sqrt(uncertain[2, 2])))


def test_the_serial_kernel_has_the_slope_of_its_own_values():
    inputs = model_of("(day | patient) + (1 | site) + ar1(day | patient)").hierarchy.integrator.graph_inputs()

    def deviance(x):
        return serial_kernel._serial_deviance(x, *(inputs[name] for name in (*kernel.INPUTS, "gaps")))

    x = np.array([0.7, 0.01, 0.03, 0.4, 1.1, 0.6])
    slopes = [(deviance(x + step)[0] - deviance(x - step)[0]).item() / 2e-6 for step in 1e-6 * np.eye(6)]
    assert deviance(x)[1] == pytest.approx(slopes, rel=1e-5)


@pytest.fixture(scope="module", params=["(1 | patient) + ar1(day | patient)", "us(visit | patient)"])
def fit(request):
    return model_of(request.param).fit(seed=1)


def test_a_fit_samples_that_density(fit):
    integrator, u = fit.solution.integrator, fit.run.unconstrained[0, :50]
    assert np.ptp(nuts.Sampler(integrator).log_density(u) - integrator.log_posterior(u)) < 1e-6
    assert fit.diagnostics.ok and fit.validate().ok


def test_a_saved_fit_forecasts_as_before(fit, tmp_path):
    again, new = hm.load(fit.save(tmp_path / "fit.nc")), ROWS.head(3).assign(day=40, visit="v03")
    assert again.model == fit.model and again.predict(new).equals(fit.predict(new))
    assert fit.report(tmp_path / "fit.html").stat().st_size > 10_000


def test_replicates_are_correlated_as_the_model_says(fit):
    """A subject's rows are far apart in the table, and so in different blocks of draws."""
    draws = fit.idata["posterior_predictive"]["outcome"].to_numpy().reshape(-1, len(ROWS))
    noise = draws - fit.predict_draws(ROWS, 4000, effect=True).to_numpy()
    points = simulate.named_draws(fit)
    names = [name for name in fit.population().index if name.startswith(("sigma", "rho", "ar1"))]
    wanted = np.mean([covariance(ROWS, {x: points[x].flat[i] for x in names}, ()) for i in range(0, 4000, 10)], axis=0)
    wanted /= np.sqrt(np.outer(np.diag(wanted), np.diag(wanted)))
    assert np.abs(np.corrcoef(noise.T) - wanted).max() < 0.1 and np.triu(wanted, 1).max() > 0.5


@pytest.mark.parametrize(
    ("rows", "formula", "nlme"),
    [
        (
            real_data.ovaries,
            "follicles ~ sine + cosine + (1 | mare) + ar1(day | mare)",
            {"sine": -2.958613, "tau[1|mare]": 2.663726, "sigma": 3.616763, "ar1[day|mare]": 0.597466},
        ),
        (
            real_data.ovaries,
            "follicles ~ sine + cosine + ar1(day | mare)",
            {"Intercept": 12.216219, "cosine": -0.898176, "sigma": 4.522814, "ar1[day|mare]": 0.743804},
        ),
        (
            real_data.depression_trial,
            "score ~ baseline + arm * visit + us(visit | patient)",
            {"arm[TAU]:visit[m8]": -2.895898, "sigma[m4]": 9.252508, "rho[m2,m8]": 0.644925, "rho[m6,m8]": 0.740758},
        ),
    ],
)
def test_maximum_likelihood_is_that_of_lme_and_gls(rows, formula, nlme):
    """With corCAR1, or corSymm and varIdent, and method="ML"."""
    found = hm.multilevel(rows(), formula).empirical_bayes().population()["median"]
    assert found[list(nlme)].to_dict() == pytest.approx(nlme, rel=1e-4)


@pytest.mark.parametrize("terms", ["(1 | patient) + ar1(day | patient)", "us(visit | patient)"])
def test_a_forecast_is_given_the_subject_s_own_rows(terms):
    """A visit that was missed, one after dropout, one that was fitted, and two of a new patient."""
    held = ROWS.sort_values("day").groupby("patient").filter(lambda own: len(own) == 4).groupby("patient").nth([1, 3])
    held = held.sort_values("patient").iloc[[0, 3]]
    fitted = ROWS.drop(held.index)
    again, others = fitted[~fitted["patient"].isin(held["patient"])].head(1), held.assign(patient=99)
    new, posterior = pd.concat([held, again, others]), model_of(terms, fitted).empirical_bayes()
    values = posterior.population()["median"].to_dict()
    if "sigma" in values:
        values["ar1[day|patient]"] **= GAP / fitted.sort_values("day").groupby("patient")["day"].diff().median()
    both = pd.concat([fitted, new])
    total, count = covariance(both, values) + 1e6 * columns(both) @ columns(both).T, len(fitted)
    gain = np.linalg.solve(total[:count, :count], total[:count, count:]).T
    mean, left = gain @ fitted["y"], total[count:, count:] - gain @ total[:count, count:]

    draws, fresh = posterior.predict_draws(new, 4000, seed=1).to_numpy(), [0, 1, 3, 4]
    sds = np.sqrt(np.diag(left)[fresh])
    for found in draws.mean(axis=0), posterior.predict(new)["mean"].to_numpy():
        assert np.abs((found - mean)[fresh] / sds).max() < 4 / np.sqrt(4000)
    assert np.abs((np.cov(draws.T) - left)[np.ix_(fresh, fresh)] / np.outer(sds, sds)).max() < 4 * np.sqrt(2 / 4000)
    assert draws[:, 2].std() > sds.min() / 3 and posterior.predict(new)["seen"].tolist() == [True] * 3 + [False] * 2


@pytest.mark.parametrize("terms", CASES)
@pytest.mark.parametrize("unit", ["patient", "site", "week", "index"])
def test_a_unit_that_is_left_out_has_its_density_given_the_other_rows(terms, unit):
    """Weights of one over a likelihood that is given some drawn effects average to one over that density."""
    hierarchy, rng, units = model_of(terms).hierarchy, np.random.default_rng(0), pd.factorize(ROWS[unit])[0]
    point = hierarchy.stated(CASES[terms] | {"Intercept": 0.1, "baseline": 0.5, "arm[placebo]": 0.2})
    points = hierarchy.integrator.draw_integrated({name: x.repeat(4000, axis=0) for name, x in point.items()}, rng)
    values = UnitLikelihood(hierarchy, units, np.arange(len(ROWS)))(points, rng)
    total, residuals = covariance(ROWS, CASES[terms]), ROWS["y"].to_numpy() - columns(ROWS) @ [0.1, 0.5, 0.2]
    for code in range(4):
        rest, weights = units != code, special.softmax(-values[:, code])
        wanted = stats.multivariate_normal.logpdf(residuals, cov=total)
        wanted -= stats.multivariate_normal.logpdf(residuals[rest], cov=total[np.ix_(rest, rest)])
        error = np.sqrt(max(weights @ weights - 1 / 4000, 0))
        assert np.log(4000) - special.logsumexp(-values[:, code]) == pytest.approx(wanted, abs=1e-6 + 4.5 * error)


@pytest.mark.parametrize("terms", ["(1 | patient) + ar1(day | patient)", "us(visit | patient)"])
def test_the_joint_graph_has_the_same_density_of_the_rows(terms):
    graph = model_of(terms).to_pymc()
    point = {name: x + 0.2 for name, x in graph.initial_point().items()}
    names = [name for name in graph.named_vars if name.startswith(("sigma", "rho", "ar1", "eta"))]
    outputs = [*graph.replace_rvs_by_values([graph[name] for name in names]), graph.observedlogp]
    found = graph.compile_fn(outputs, inputs=graph.value_vars, on_unused_input="ignore", mode="FAST_COMPILE")(point)
    values = dict(zip(names, found, strict=False))
    assert found[-1] == pytest.approx(
        stats.multivariate_normal.logpdf(ROWS["y"], values["eta"], covariance(ROWS, values))
    )


@pytest.mark.parametrize("terms", ["(1 | site) + (1 | patient) + ar1(day | patient)", "us(visit | patient)"])
def test_simulated_rows_have_that_covariance(terms):
    one = pd.DataFrame({"visit": VISITS, "day": [0, 5, 6, 20], "baseline": 0, "arm": "drug", "week": 0})
    plan = one.merge(pd.DataFrame({"patient": 100 + np.arange(4000), "site": 100 + np.arange(4000)}), how="cross")
    values = CASES[terms] | {"Intercept": 0, "baseline": 1, "arm[placebo]": 1}
    drawn = model_of(terms).simulate(values, plan, seed=1)["y"].to_numpy().reshape(4, -1)
    wanted = covariance(one.assign(patient=0, site=0), values)
    assert np.abs(np.cov(drawn) - wanted).max() < 4 * wanted.max() * np.sqrt(2 / 4000)


def test_a_lognormal_mean_has_its_own_visit_s_sigma():
    rows = ROWS.assign(y=np.exp(ROWS["y"] * (1 + ROWS["week"]) / 4))
    posterior = hm.multilevel(rows, "y ~ 1 + us(visit | patient)", family="lognormal").empirical_bayes()
    values, means = posterior.population()["median"], posterior.means(by="visit")["median"]
    ratios = np.exp(values[[f"sigma[{visit}]" for visit in VISITS]].to_numpy() ** 2 / 2)
    assert (means / means.iloc[0]).to_numpy() == pytest.approx(ratios / ratios[0]) and ratios[3] > 1.2 * ratios[0]


def test_dates_and_the_unit_of_time_change_nothing():
    dated = ROWS.assign(day=pd.Timestamp("2026-01-01") + pd.to_timedelta(30 * ROWS["day"], "D"))
    found, wanted = (model_of("ar1(day | patient)", rows).empirical_bayes().population() for rows in (dated, ROWS))
    assert found["median"].to_numpy() == pytest.approx(wanted["median"].to_numpy(), rel=1e-5)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("ar1(site | patient)", {}, r"two rows for patient \d+ at site \d: row \d+ and row \d+"),
        ("us(arm | patient)", {}, "a subject has one row at each time"),
        ("ar1(visit | patient)", {}, "us\\(\\) takes named visits"),
        ("us(index | patient)", {}, "past the limit of 12 visits"),
        ("ar1(day | index)", {}, "Each index has one row"),
        ("ar1(day)", {}, "takes a time and a subject"),
        ("us(0 + visit | patient)", {}, "with no 0 or 1"),
        ("us(visit | arm / patient)", {}, "All subjects share one covariance"),
        ("ar1(day | patient) + us(visit | patient)", {}, "one term for its residuals"),
        ("week:ar1(day | patient)", {}, "added by itself"),
        ("(1 | patient) + us(visit | patient)", {}, "Leave their term out"),
        ("ar1(day | patient)", {"family": "student_t"}, r"normal and lognormal rows. Otherwise.*\(day \| patient\)"),
        ("ar1(day | patient); sigma ~ arm", {}, "cannot go with sigma ~"),
        ("ar1(day | patient)", {"weights": "size"}, "cannot go with weights="),
    ],
)
def test_what_is_refused(terms, options, message):
    with pytest.raises(hm.DataError, match=message):
        model_of(terms, ROWS.assign(size=2), **options)


def test_the_baseline_among_the_outcomes_is_refused():
    with pytest.raises(hm.DataError, match="At visit 'v00' the coefficients fit the outcome exactly"):
        model_of("us(visit | patient)", ROWS.assign(y=ROWS["y"].where(ROWS["week"] > 0, ROWS["baseline"])))


def test_with_no_group_term_there_are_no_groups():
    posterior = model_of("ar1(day | patient)").exact()
    for question in posterior.groups, posterior.ranks, posterior.heterogeneity:
        with pytest.raises(hm.DataError, match="needs a group term"):
            question()
    assert "Groups" not in repr(posterior) and np.isfinite(posterior.loo()).all()
    assert posterior.model.fit(seed=1).validate().ok and posterior.new_group().index.tolist() == ["theta"]


def test_the_check_names_a_formula_that_cures_the_correlation():
    model = model_checks.visits(40, 8, 0.6)(np.random.default_rng(0))
    message = model.exact().checks().loc["serial correlation", "message"]
    (formula,) = re.findall(r"formula '(.*)'", message)
    assert formula == "y ~ week + treated + (1 | g) + ar1(week | g)"
    assert not hm.multilevel(model.data, formula).exact().checks()["failed"].any()


def test_the_check_finds_the_time_in_named_visits_or_in_the_order_of_the_rows():
    trial = correlated.trial(150, 6, np.random.default_rng(0))
    checks = hm.multilevel(trial, "y ~ arm + visit + (1 | site/patient)").empirical_bayes().checks()
    assert "'y ~ arm + visit + (1 | site) + us(visit | site:patient)'" in checks.loc["serial correlation", "message"]
    checks = hm.multilevel(real_data.ovaries(), "follicles ~ sine + cosine + (1 | mare)").exact().checks()
    assert "add ar1(time | mare)" in checks.loc["serial correlation", "message"]


def test_the_check_is_quiet_for_independent_rows_even_if_they_are_sorted_by_the_outcome():
    model = model_checks.visits(40, 8, 0)(np.random.default_rng(0))
    assert not model.exact().checks().loc["serial correlation", "failed"]
    assert not hm.multilevel(model.data.sort_values("y"), "y ~ 1 + (1 | g)").exact().checks()["failed"].any()


@pytest.mark.filterwarnings("ignore::hiermodels.ConvergenceWarning", "ignore::hiermodels.PriorWarning")
@pytest.mark.parametrize("study", ["ar1", "us"])
def test_true_values_lie_inside_their_posteriors(study):
    shares = pd.DataFrame([calibration.replicate(study, index)["shares"] for index in range(15)])
    assert stats.kstest(shares.to_numpy().ravel(), "uniform").pvalue > 1e-4
