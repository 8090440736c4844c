"""What the plots draw is what the tables, or a direct calculation, say."""

import numpy as np
import pandas as pd
import pytest
import real_data
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from reading_output import band, line
from scipy import stats

import hiermodels as hm

FOR_EVERY_FAMILY = ["shrinkage", "forest", "funnel", "ranks", "pooling", "tau_density", "conditional_means"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def bars(ax, number=0):
    """With shape (bars, ends, x and y)."""
    return np.array(ax.collections[number].get_segments())


def row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def simulated_studies(count, seed=0):
    rng = np.random.default_rng(seed)
    studies = pd.DataFrame({"se": np.exp(rng.normal(-1.5, 1.2, count)), "dose": rng.uniform(0, 10, count)})
    studies["arm"] = np.resize(["a", "b"], count)
    centre = 0.1 * studies["dose"] + 0.5 * (studies["arm"] == "b")
    return studies.assign(y=rng.normal(centre, np.hypot(0.2, studies["se"])))


@pytest.mark.parametrize("name", FOR_EVERY_FAMILY)
def test_draws_on_the_given_axes_and_opens_no_figure(exacts, example, name):
    ax = Figure().subplots()
    assert getattr(hm.plots, name)(exacts[example], ax=ax) is ax
    assert ax.has_data()
    assert not pyplot.get_fignums()
    column = {"rat_tumors": "tumors", "pumps": "failures", "eight_schools": "effect", "rat_growth": "weight"}[example]
    assert column in ax.get_xlabel() + ax.get_ylabel()


def test_shrinkage_shows_means_and_intervals_against_observed_rates(fits):
    fit = fits["rat_tumors"]
    ax, table = hm.plots.shrinkage(fit, prob=0.8, scale=100), fit.groups(prob=0.8, scale=100)
    np.testing.assert_allclose(np.transpose(line(ax, "posterior mean")), table[["observed", "mean"]])
    np.testing.assert_allclose(np.sort(bars(ax)[..., 1], axis=0), np.sort(table[["lower", "upper"]], axis=0))
    np.testing.assert_allclose(*line(ax, "no shrinkage"))


def test_forest_shows_groups_then_the_centre_then_a_new_group(exacts):
    exact = exacts["eight_schools"]
    ax, table = hm.plots.forest(exact), exact.groups()
    assert row_labels(ax) == [*"ABCDEFGH", "Population centre", "New group"]
    np.testing.assert_allclose(line(ax, "median")[0], table["median"])
    np.testing.assert_allclose(line(ax, "observed")[0], hm.datasets.eight_schools()["effect"])
    for number, rows in enumerate([table, exact.population().loc[["mu"]], exact.new_group()]):
        np.testing.assert_allclose(bars(ax, number)[..., 0], rows[["lower", "upper"]])


def test_forest_of_log_ratios_has_a_log_axis():
    exact = hm.normal_normal(simulated_studies(8), estimate="y", se="se").exact()
    ax = hm.plots.forest(exact, scale="exp")
    assert ax.get_xscale() == "log"
    np.testing.assert_allclose(line(ax, "median")[0], np.exp(exact.groups()["median"]))


def test_forest_of_many_groups_shows_the_extremes_and_says_so():
    exact = hm.normal_normal(simulated_studies(3000), estimate="y", se="se").exact()
    ax, order = hm.plots.forest(exact, most=6), exact.groups()["median"].sort_values(ascending=False).index
    assert row_labels(ax)[:6] == [str(label) for label in [*order[:3], *order[-3:]]]
    assert ax.get_title(loc="right") == "the 3 highest and 3 lowest of 3,000"


def test_ranks_are_those_of_the_table_best_first(exacts):
    ax = hm.plots.ranks(exacts["pumps"])
    table = exacts["pumps"].ranks().loc[list(map(int, row_labels(ax)))]
    assert table["median"].is_monotonic_increasing
    np.testing.assert_array_equal(bars(ax)[..., 0], table[["lower", "upper"]])


def test_pooling_shows_all_four_methods(exacts):
    model, ax = exacts["pumps"].model, hm.plots.pooling(exacts["pumps"])
    methods = {
        "no pooling": model.replace(pooling="none").exact(),
        "partial": exacts["pumps"],
        "empirical Bayes": model.empirical_bayes(),
        "complete": model.replace(pooling="complete").exact(),
    }
    for name, posterior in methods.items():
        np.testing.assert_allclose(line(ax, name)[0], posterior.groups().loc[list(map(int, row_labels(ax))), "median"])


def test_pooling_of_empirical_bayes_still_shows_the_full_posterior(exacts):
    exact = exacts["eight_schools"]
    ax = hm.plots.pooling(exact.model.empirical_bayes())
    np.testing.assert_allclose(line(ax, "partial")[0], exact.groups().loc[row_labels(ax), "median"])


def test_pooling_names_a_method_that_is_undefined():
    ax = hm.plots.pooling(hm.beta_binomial(successes=[0, 0, 0], trials=[12, 30, 7]))
    assert ax.get_title(loc="right") == "empirical Bayes is undefined for these data"
    assert len(ax.lines) == 3


def test_funnel_limits_are_those_of_a_new_study(exacts):
    exact = exacts["eight_schools"]
    ax = hm.plots.funnel(exact)
    precision, lower, upper = band(ax.collections[0])
    predicted = exact.predict({"se": precision**-0.5})
    np.testing.assert_allclose(np.column_stack([lower, upper]), predicted[["lower", "upper"]], atol=0.1)
    outer = exact.predict({"se": precision**-0.5}, prob=0.998)
    np.testing.assert_allclose(line(ax, "99.8%")[1], outer["lower"], rtol=0.01)
    assert ax.get_ylim()[0] < outer["lower"].min() < outer["upper"].max() < ax.get_ylim()[1]


def test_funnel_limits_for_counts_interpolate_the_distribution_function(exacts):
    ax = hm.plots.funnel(exacts["rat_tumors"].conditional(alpha=20, beta=40))
    for trials, lower, upper in zip(*band(ax.collections[0]), strict=True):
        counts = np.arange(-1, trials + 1)
        limits = np.interp([0.025, 0.975], stats.betabinom.cdf(counts, round(trials), 20, 40), counts + 0.5)
        np.testing.assert_allclose([lower, upper], np.maximum(limits, 0) / trials, atol=1e-6)


def test_funnel_limits_for_large_counts_are_those_of_a_new_group():
    trials = np.array([100, 500, 2000, 5000, 20_000, 100_000])
    exact = hm.beta_binomial(successes=[5, 60, 150, 700, 1500, 9000], trials=trials).exact()
    sizes, lower, upper = (values[::10] for values in band(hm.plots.funnel(exact).collections[0]))
    expected = exact.predict({"trials": sizes})[["lower", "upper"]].to_numpy() / sizes[:, None]
    assert (np.abs(np.column_stack([lower, upper]) - expected) < 0.5 / sizes[:, None] + 0.002).all()


def test_funnel_names_every_one_of_a_few_outliers():
    rng = np.random.default_rng(0)
    counts = np.concatenate([[80, 81], rng.binomial(200, 0.1, 300)])
    exact = hm.beta_binomial(successes=counts, trials=[200] * 302, group=[f"unit {i}" for i in range(302)]).exact()
    flagged = exact.outliers().query("outlier").index
    assert {"unit 0", "unit 1"} <= set(flagged)
    assert {text.get_text() for text in hm.plots.funnel(exact).texts} == set(flagged)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_funnel_limits_about_a_target_are_exact(family):
    events, size = np.array([2, 9, 30, 14, 60, 3]), np.array([40, 150, 260, 300, 1100, 400])
    if family == "binomial":
        model, law = hm.beta_binomial(successes=events, trials=size), lambda n: stats.binom(n, 0.05)
    else:
        model, law = hm.gamma_poisson(events=events, exposure=size), lambda n: stats.poisson(n * 0.05)
    ax, counts = hm.plots.funnel(model.exact(), target=5, scale=100), np.arange(-1, 200)
    for (n, lower, upper), outer in zip(zip(*band(ax.collections[0]), strict=True), line(ax, "99.8%")[1], strict=True):
        limits = np.interp([0.025, 0.975, 0.001], law(n).cdf(counts), counts + 0.5)
        np.testing.assert_allclose([lower, upper, outer], 100 * np.maximum(limits, 0) / n, atol=1e-6)
    mid_p = law(size).cdf(events) - law(size).pmf(events) / 2
    named = {text.get_text() for text in ax.texts}
    assert named == set(map(str, np.flatnonzero(np.abs(mid_p - 0.5) > 0.499))) == {"2", "5"}


def test_funnel_limits_about_a_target_for_estimates_and_for_raw_measurements(exacts):
    precision, lower, _ = band(hm.plots.funnel(exacts["eight_schools"], target=3).collections[0])
    np.testing.assert_allclose(lower, stats.norm(3, precision**-0.5).ppf(0.025))
    raw = hm.normal_normal({"y": np.arange(24.0) % 7, "g": np.arange(24) // 4}, value="y", group="g", sigma=2).exact()
    rows, lower, _ = band(hm.plots.funnel(raw, target=3).collections[0])
    np.testing.assert_allclose(lower, stats.norm(3, 2 / np.sqrt(rows)).ppf(0.025))


@pytest.mark.parametrize("target", [1.5, 0, np.nan, "mean", True])
def test_a_target_that_no_rate_can_be_is_refused(exacts, target):
    with pytest.raises(ValueError, match="target must"):
        hm.plots.funnel(exacts["rat_tumors"], target=target)


@pytest.mark.parametrize("target", [None, "centre"])
def test_one_wild_limit_does_not_flatten_a_funnel(target):
    exposure = np.array([0.02, *np.linspace(100, 900, 11)])
    events = np.array([0, *np.random.default_rng(0).poisson(0.1 * exposure[1:])])
    ax = hm.plots.funnel(hm.gamma_poisson(events=events, exposure=exposure).exact(), target=target)
    assert band(ax.collections[0])[2].max() > 10
    assert np.ptp((events / exposure)[1:]) > 0.15 * np.ptp(ax.get_ylim())


def test_tiny_groups_do_not_set_the_funnels_scale():
    studies = simulated_studies(3000)
    ax = hm.plots.funnel(hm.normal_normal(studies, estimate="y", se="se").exact())
    off = (~studies["y"].between(*ax.get_ylim())).sum()
    assert np.ptp(ax.get_ylim()) < np.ptp(studies["y"]) / 2
    assert 0 < off < 100
    assert sum(len(each.get_xdata()) for each in ax.lines if each.get_marker() in ("^", "v")) == off


@pytest.mark.parametrize("trials", [[20] * 5, [20, 30, 40, 50, 60], [20, 200, 2000, 20_000, 2_000_000]])
def test_funnel_has_enough_ticks_in_one_format(trials):
    ax = hm.plots.funnel(hm.beta_binomial(successes=np.array(trials) // 4, trials=trials).empirical_bayes())
    shown = [tick for tick in ax.get_xticklabels() if ax.get_xlim()[0] <= tick.get_position()[0] <= ax.get_xlim()[1]]
    assert 3 <= len(shown) <= 10
    assert [tick.get_text() for tick in shown] == [f"{tick.get_position()[0]:,.0f}" for tick in shown]


def test_contours_are_at_the_stated_shares_of_the_mode(fits):
    fit, data = fits["rat_tumors"], hm.datasets.rat_tumors()

    def log_density(x, y):
        alpha, beta = np.exp(y) / (1 + np.exp(-x)), np.exp(y) / (1 + np.exp(x))
        likelihood = stats.betabinom.logpmf(data["tumors"], data["rats"], alpha, beta).sum()
        return likelihood + np.log(alpha * beta) - 2.5 * y

    ax, peak = hm.plots.contours(fit), log_density(-1.7858, 2.7415)
    for level, path in zip(np.arange(0.05, 1, 0.1), ax.collections[0].get_paths(), strict=True):
        heights = [np.exp(log_density(*vertex) - peak) for vertex in path.vertices[::40]]
        np.testing.assert_allclose(heights, level, atol=0.005)
    alpha, beta = (fit.idata["posterior"][name].to_numpy().ravel()[::2] for name in ("alpha", "beta"))
    np.testing.assert_allclose(line(ax, "NUTS"), np.log([alpha / beta, alpha + beta]))


def schools_given(tau):
    """The unnormalised density of tau, and each school's conditional mean (BDA section 5.4)."""
    y, se = hm.datasets.eight_schools()[["effect", "se"]].to_numpy().T
    weights = 1 / (se**2 + tau[:, None] ** 2)
    mu = (weights @ y / weights.sum(axis=1))[:, None]
    density = np.sqrt(weights.prod(axis=1) / weights.sum(axis=1)) * np.exp(-(weights * (y - mu) ** 2).sum(axis=1) / 2)
    return density, y + se**2 * weights * (mu - y)


def test_tau_density_is_the_closed_form(exacts):
    tau, drawn = line(hm.plots.tau_density(exacts["eight_schools"]), "exact")
    everywhere = np.linspace(0, 500, 20_000)
    expected = schools_given(tau)[0] / np.trapezoid(schools_given(everywhere)[0], everywhere)
    np.testing.assert_allclose(drawn, expected, atol=0.01 * expected.max())


def test_tau_density_of_growth_is_smooth(exacts):
    tau, density = line(hm.plots.tau_density(exacts["rat_growth"]), "exact")
    assert np.count_nonzero(np.diff(np.sign(np.diff(density)))) == 1
    assert np.trapezoid(density, tau) == pytest.approx(1, abs=0.005)


def test_conditional_means_are_the_closed_form(exacts):
    ax = hm.plots.conditional_means(exacts["eight_schools"])
    by_end = {text.xy[1]: text.get_text() for text in ax.texts}
    assert len(ax.lines) == 8
    for curve in ax.lines:
        tau, means = curve.get_data()
        np.testing.assert_allclose(means, schools_given(tau)[1][:, "ABCDEFGH".index(by_end[means[-1]])], atol=1e-6)


def test_conditional_means_average_over_the_centre(exacts):
    data = hm.datasets.pumps()
    y, time = data["failures"].to_numpy(), data["time"].to_numpy()
    tau, drawn = hm.plots.conditional_means(exacts["pumps"], most=1).lines[0].get_data()
    beta = np.geomspace(1e-3, 50, 600)
    for alpha, mean in zip(tau[::10] ** -2, drawn[::10], strict=True):
        likelihood = stats.nbinom.pmf(y, alpha, beta[:, None] / (beta[:, None] + time)).prod(axis=1)
        weights = likelihood * stats.gamma.pdf(beta, 0.1) * beta
        assert mean == pytest.approx(np.average((alpha + y[9]) / (beta + time[9]), weights=weights), rel=0.01)


def test_growth_bands_are_the_predicted_curves(exacts):
    exact, ax = exacts["rat_growth"], Figure().subplots()
    assert hm.plots.growth(exact, groups=[9], ax=ax) is ax
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("day", "weight")
    for rat, collection in zip([99, 9], ax.collections, strict=True):
        days, lower, upper = band(collection)
        expected = exact.predict({"rat": [rat] * len(days), "day": days}, effect=True)
        np.testing.assert_allclose(np.column_stack([lower, upper]), expected[["lower", "upper"]], atol=0.1)


def test_growth_by_arm_is_each_arms_average_line():
    data = hm.datasets.rat_growth().assign(arm=lambda rows: np.where(rows["rat"] <= 15, "first", "second"))
    data["weight"] += data["day"] * (data["arm"] == "second")
    exact = hm.linear_growth(data, value="weight", time="day", group="rat", covariates=["arm"]).exact()
    ax = hm.plots.growth(exact, covariate="arm")
    curves = [each for each in ax.lines if each.get_linestyle() == "-"]
    for curve, (_, rows) in zip(curves, data.groupby("arm"), strict=True):
        days, weights = curve.get_data()
        # The median of 4,000 draws with an sd of at most 5.3 has an error of 0.1.
        np.testing.assert_allclose(weights, np.polyval(np.polyfit(rows["day"], rows["weight"], 1), days), atol=0.4)


@pytest.fixture(scope="module")
def regression():
    return hm.normal_normal(simulated_studies(30), estimate="y", se="se", covariates=["dose", "arm"]).exact()


def test_numeric_covariate_shows_a_new_group_along_it(regression):
    ax = Figure().subplots()
    assert hm.plots.covariate(regression, "dose", ax=ax) is ax
    doses, lower = line(ax, "new group")
    assert lower[-1] == pytest.approx(regression.new_group(dose=doses[-1])["lower"].item(), abs=1e-3)
    coefficient = regression.population().loc["dose"]
    slope = np.polyfit(*line(ax, "centre"), 1)[0]
    assert slope == pytest.approx(coefficient["median"], abs=5 * coefficient["sd"] / np.sqrt(4000))


def test_categorical_covariate_shows_each_level_and_adjusts_for_the_others(regression):
    ax, studies = hm.plots.covariate(regression, "arm"), simulated_studies(30)
    assert row_labels(ax) == ["a", "b"]
    expected = [regression.new_group(arm=arm)["median"].item() for arm in "ab"]
    np.testing.assert_allclose(line(ax, "new group")[0], expected, atol=1e-3)
    explained = regression.population().loc["dose", "median"] * (studies["dose"] - studies["dose"].mean())
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 0], studies["y"] - explained, atol=0.01)


@pytest.mark.parametrize("name", FOR_EVERY_FAMILY)
def test_users_text_is_not_typeset(name):
    labels = ["$x$", r"$\frac{$", "<b>", "_hidden", "=1+1", "007", "Zürich", r"$\nosuch$"]
    data = pd.DataFrame({r"$\unit$": labels, r"$\y$": [0, 1, 0, 2, 1, 0, 1, 40], r"$\se$": 1.0})
    exact = hm.normal_normal(data, estimate=r"$\y$", se=r"$\se$", group=r"$\unit$").exact()
    figure = getattr(hm.plots, name)(exact).figure
    figure.draw_without_rendering()
    own = [text for text in figure.findobj(Text) if "$" in text.get_text()]
    assert own
    assert not any(text.get_parse_math() for text in own)


def test_long_labels_stay_distinct_and_inside_the_figure():
    labels = [f"The Royal Hospital, {wing} wing, surgical ward for children" for wing in ("north", "south", "east")]
    labels += [f"The Royal Infirmary of the county, second site, ward {name}, for children" for name in "AB"]
    ax = hm.plots.forest(hm.beta_binomial(successes=[1, 2, 3, 4, 5], trials=[20] * 5, group=labels).exact())
    ax.figure.draw_without_rendering()
    assert len(set(row_labels(ax))) == 7
    assert ax.get_position().width > 0.5
    assert all(label.get_window_extent().x0 >= 0 for label in ax.get_yticklabels())


@pytest.mark.parametrize(
    ("name", "pooling", "message"),
    [
        ("growth", "partial", "linear_growth"),
        ("covariate", "partial", "no covariates"),
        ("contours", "partial", "two dimensions"),
        ("funnel", "none", "needs a population"),
        ("tau_density", "complete", "pooling='partial'"),
    ],
)
def test_a_plot_that_does_not_apply_says_why_and_leaves_no_figure(name, pooling, message):
    with pytest.raises(ValueError, match=message):
        getattr(hm.plots, name)(hm.examples.eight_schools().replace(pooling=pooling).exact())
    assert not pyplot.get_fignums()


@pytest.fixture(scope="module")
def trial():
    return hm.multilevel(real_data.depression_trial(), "score ~ baseline + arm * visit + (1 | patient)").exact()


def heights(ax, name):
    (found,) = (each for each in ax.lines if each.get_gid() == name)
    return np.asarray(found.get_ydata())


def test_a_factorial_plot_has_the_table_of_means_over_the_data(trial):
    ax, table, rows = hm.plots.means(trial, "visit", by="arm"), trial.means(["arm", "visit"]), trial.model.data
    assert [label.get_text() for label in ax.get_xticklabels()] == ["m2", "m4", "m6", "m8"]
    for arm in ("TAU", "BtheB"):
        np.testing.assert_allclose(heights(ax, arm), table.loc[arm, "median"])
    drawn = [np.asarray(each.get_ydata()) for each in ax.lines] + [x.get_offsets()[:, 1] for x in ax.collections]
    for own in (rows.loc[rows["arm"] == "TAU", "score"], rows[rows["arm"] == "TAU"].groupby("visit")["score"].mean()):
        assert any(len(y) == len(own) and np.allclose(np.sort(y), np.sort(own)) for y in drawn)


def test_a_number_can_be_the_axis_or_the_moderator(trial):
    at = {"baseline": [10, 20, 40], "visit": "m8"}
    table = trial.means("arm", at)["median"]
    along = hm.plots.means(trial, "baseline", by="arm", at=at)
    np.testing.assert_allclose(heights(along, "TAU"), table.loc["TAU"])
    across = hm.plots.means(trial, "arm", by="baseline", at=at)
    np.testing.assert_allclose(heights(across, "40"), table.xs(40, level="baseline"))
    assert "visit = m8" in across.get_title("right")


def test_replicates_show_zeros_that_the_model_lacks():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": np.arange(400) % 10, "y": rng.poisson(4, 400) * (rng.random(400) < 0.7)})
    fit = hm.multilevel(rows, "y ~ 1 + (1 | g)", family="poisson").fit(seed=1)
    ax = hm.plots.predictive(fit)
    values, observed = line(ax, "observed")
    assert values[0] == 0 and observed[0] == (rows["y"] == 0).sum() and line(ax, "outside")[0][0] == 0
    zeros = (fit.predict_draws(rows, 2000, seed=1) == 0).sum("row")
    assert bars(ax)[0, :, 1] == pytest.approx(np.quantile(zeros, [0.025, 0.975]), abs=2)
    np.testing.assert_allclose(line(hm.plots.predictive(fit, "g"), "observed")[1], rows.groupby("g")["y"].mean())
