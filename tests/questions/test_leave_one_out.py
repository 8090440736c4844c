import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hiermodels as hm

TAU = np.exp(np.linspace(-12, 14, 20_001))


def normal_model(y, se, **options):
    return hm.normal_normal({"y": y, "se": np.broadcast_to(se, len(y))}, estimate="y", se="se", **options)


def normal_refit(y, se, left):
    """By plain quadrature without the group: its log density, its upper tail, and the mean of mu."""
    y, se = np.array(y, float), np.broadcast_to(se, len(y))
    others, precision = np.delete(y, left), 1 / (np.delete(se, left) ** 2 + TAU[:, None] ** 2)
    total = precision.sum(axis=1)
    mu = precision @ others / total
    log_mass = (np.log(precision) - precision * (others - mu[:, None]) ** 2).sum(axis=1) / 2 - np.log(total) / 2
    weights = special.softmax(log_mass + np.log(TAU))
    predictive = stats.norm(mu, np.sqrt(1 / total + TAU**2 + se[left] ** 2))
    return np.log(weights @ predictive.pdf(y[left])), weights @ predictive.sf(y[left]), weights @ mu


NOISE = list(np.random.default_rng(0).normal(size=20))
CASES = {
    "one precise row a group": ([-6, -2, 0, 3, 7, 12], 0.5),
    "an outlier": ([*NOISE, 6], 0.8),
    "an outlier that moves the posterior off the grid": ([*NOISE, 60], 0.8),
    "four groups": ([0.2, 0.9, -1, 3], [0.3, 0.2, 0.5, 0.4]),
}


@pytest.mark.parametrize("case", CASES)
def test_normal_groups_agree_with_refits(case):
    y, se = CASES[case]
    exact = normal_model(y, se).exact()
    density, upper, mu = np.array([normal_refit(y, se, left) for left in range(len(y))]).T
    table = exact.outliers()
    assert list(exact.loo()) == pytest.approx(density, abs=1e-3)
    assert list(table["upper_tail"]) == pytest.approx(upper, rel=1e-3)
    assert list(table["centre_shift"]) == pytest.approx(exact.population().loc["mu", "mean"] - mu, abs=1e-3)


@pytest.mark.parametrize("case", list(CASES)[:3])
def test_a_fit_agrees_with_refits(case):
    y, se = CASES[case]
    density = [normal_refit(y, se, left)[0] for left in range(len(y))]
    # Accepted weights have a relative sd of at most 0.82, and about 2,000 draws count.
    assert list(normal_model(y, se).fit(seed=1).loo()) == pytest.approx(density, abs=4 * 0.82 / np.sqrt(2000))


@pytest.mark.parametrize(("example", "left"), [("rat_tumors", 1), ("rat_tumors", 70), ("pumps", 1), ("pumps", 10)])
def test_counts_agree_with_refits_and_both_tails_hold_the_observed_value(exacts, example, left):
    data = getattr(hm.datasets, example)()
    data = data.set_index(data.columns[0])
    (events, size), (y, n) = data.columns, data.loc[left]
    if example == "pumps":
        refit = hm.gamma_poisson(data.drop(left), events=events, exposure=size, priors="textbook").exact()
    else:
        refit = hm.beta_binomial(data.drop(left), successes=events, trials=size, priors="textbook").exact()

    def count(h):
        if example == "pumps":
            return stats.nbinom(h["alpha"], h["beta"] / (h["beta"] + n))
        return stats.betabinom(n, h["alpha"], h["beta"])

    chances = [refit.expectation(lambda h, k=k: count(h).pmf(k)) for k in range(int(y) + 1)]
    row = exacts[example].outliers().loc[left]
    assert exacts[example].loo()[left] == pytest.approx(np.log(chances[-1]), abs=1e-3)
    assert row["lower_tail"] == pytest.approx(sum(chances), rel=1e-3)
    assert row["upper_tail"] == pytest.approx(1 - sum(chances[:-1]), rel=1e-3)


def test_a_growth_curve_agrees_with_a_refit(exacts):
    data = hm.datasets.rat_growth()
    refit = hm.linear_growth(data[data["rat"] != 9], value="weight", time="day", group="rat").exact()
    h = {name: x.to_numpy()[0] for name, x in refit.sample(20_000, seed=1).posterior.items() if x.ndim == 2}
    design = np.column_stack([np.ones(5), np.arange(-14, 15, 7)])
    level, slope, shared = h["tau_intercept"], h["tau_slope"], h["rho"] * h["tau_intercept"] * h["tau_slope"]
    between = np.array([[level**2, shared], [shared, slope**2]]).T
    covariance = design @ between @ design.T + h["sigma"][:, None, None] ** 2 * np.eye(5)
    gap = (
        data.loc[data["rat"] == 9, "weight"].to_numpy() - np.column_stack([h["mu_intercept"], h["mu_slope"]]) @ design.T
    )
    distance = (gap * np.linalg.solve(covariance, gap[..., None])[..., 0]).sum(axis=1)
    density = np.exp(-(distance + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)
    error = 4 * density.std() / np.sqrt(len(density))
    assert np.exp(exacts["rat_growth"].loo()[9]) == pytest.approx(density.mean(), abs=error, rel=0)


def test_complete_pooling_in_closed_form():
    data = hm.datasets.pumps()
    y, t = data["failures"], data["time"]
    twin = stats.nbinom(y.sum() - y, 1 - t / t.sum())
    assert list(hm.examples.pumps().replace(pooling="complete").exact().loo()) == pytest.approx(twin.logpmf(y))


def test_an_outlier_is_flagged_and_a_group_above_average_is_not():
    y = [*NOISE, 9]
    exact = normal_model(y, 0.1).exact()
    table = exact.outliers()
    assert list(table.index[table["outlier"]]) == [20] == [table["influence"].idxmax()]
    assert (exact.exceedance()["probability"] > 0.9).sum() > 2
    assert list(table["q_value"]) == pytest.approx(stats.false_discovery_control(table["p_value"]))


def test_an_empty_group_is_no_surprise_and_has_no_influence():
    exact = hm.beta_binomial({"y": [0, 1, 3, 5, 9, 2, 4], "n": [0, *[20] * 6]}, successes="y", trials="n").exact()
    assert list(exact.outliers().loc[0, ["p_value", "influence"]]) == pytest.approx([1, 0], abs=1e-9)


def test_a_group_without_which_the_posterior_is_improper_has_no_score():
    model = hm.gamma_poisson({"y": [0, 4, 0, 0, 0, 0, 0], "t": [1] * 7}, events="y", exposure="t")
    assert list(np.flatnonzero(model.exact().loo().isna())) == [1]
    assert "improper" in hm.compare(model).loc["partial", "note"]


def test_leaving_out_needs_a_population_that_can_move():
    model = hm.examples.eight_schools()
    with pytest.raises(ValueError, match="needs a population"):
        model.replace(pooling="none").exact().outliers()
    with pytest.raises(ValueError, match="use fit"):
        model.empirical_bayes().loo()


def test_compare_scores_the_poolings_against_refits():
    y, se = CASES["one precise row a group"]
    table = hm.compare(normal_model(y, se))
    partial = np.array([normal_refit(y, se, left)[0] for left in range(6)])
    complete = stats.norm((sum(y) - np.array(y)) / 5, se * np.sqrt(1.2)).logpdf(y)
    assert list(table.index) == ["partial", "complete", "none"]
    assert list(table["elpd"].iloc[:2]) == pytest.approx([partial.sum(), complete.sum()], abs=1e-3)
    gap = complete - partial
    assert list(table.loc["complete", ["elpd_diff", "diff_se"]]) == pytest.approx([gap.sum(), 6 * stats.sem(gap)])
    assert np.isnan(table.loc["none", "elpd"])
    assert table.loc["none", "note"].startswith("Not scored")


def test_compare_names_models_by_their_priors_and_matches_groups_by_label():
    data = hm.datasets.eight_schools()
    narrow, wide, shuffled = (
        hm.normal_normal(rows, estimate="effect", se="se", group="school", priors={"tau": hm.priors.HalfNormal(size)})
        for rows, size in [(data, 1), (data, 50), (data[::-1], 1)]
    )
    assert list(hm.compare(wide, narrow).index) == ["partial, tau ~ HalfNormal(1)", "partial, tau ~ HalfNormal(50)"]
    assert hm.compare(a=narrow, b=shuffled)["diff_se"].max() < 1e-6


def test_compare_takes_another_offset_but_not_other_outcomes():
    data = hm.datasets.pumps()
    timed, untimed = (
        hm.gamma_poisson(data, events="failures", exposure="time"),
        hm.gamma_poisson(data, events="failures"),
    )
    assert hm.compare({"timed": timed, "untimed": untimed})["elpd"].notna().all()
    with pytest.raises(hm.DataError, match="same groups and outcomes"):
        hm.compare(timed, hm.gamma_poisson(data.assign(failures=1), events="failures", exposure="time"))
    with pytest.raises(TypeError, match="not DataFrame"):
        hm.compare(timed, pd.DataFrame())
