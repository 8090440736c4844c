"""Data at the edges of what a model can learn from, and changes to the data that must change nothing."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import hiermodels as hm

LIMITS = ["lower", "median", "upper"]


def assert_same(found, expected, share=1e-4):
    found, expected = (np.asarray(table[LIMITS], float) for table in (found, expected))
    assert np.abs((found - expected) / np.ptp(expected, axis=-1, keepdims=True)).max() < share


@pytest.mark.parametrize(("successes", "trials"), [([0, 0, 0], [12, 30, 7]), ([0, 9, 0], [5, 9, 4])])
def test_no_interior_group_fits_by_default_and_says_that_the_prior_drives_it(successes, trials):
    fit = hm.beta_binomial(successes=successes, trials=trials).fit(seed=1)
    assert fit.validate().ok
    assert "prior drives" in repr(fit)


def test_rare_events_in_few_groups():
    model = hm.beta_binomial(successes=[0, 1, 0, 2, 1], trials=[1000] * 5)
    assert model.exact().population().loc["mu", "median"] == approx(0.0009, abs=1e-4)
    with pytest.warns(hm.PriorWarning, match="outside every group"):
        assert model.replace(priors="textbook").exact().population().loc["mu", "median"] == approx(0.12, abs=0.005)


def test_a_category_with_no_events_is_named():
    table = {"y": [0, 0, 3, 5, 2, 4], "n": [9] * 6, "arm": list("aabbbb")}
    model = hm.beta_binomial(table, successes="y", trials="n", covariates=["arm"])
    assert model.hierarchy.prior_driven() == ["category 'a' of 'arm' has no events"]
    with pytest.raises(hm.DataError, match="no maximum, because category 'a'"):
        model.empirical_bayes()


@pytest.mark.parametrize(
    "build",
    [
        lambda unit: hm.normal_normal(estimate=[0.2 * unit, 0.9 * unit], se=[0.3 * unit] * 2),
        lambda unit: hm.gamma_poisson(events=[0, 0, 0], exposure=np.array([12, 30, 7]) / unit),
    ],
    ids=["two studies", "no events"],
)
def test_the_suggested_prior_scales_with_the_data(build):
    small, large = (model.replace(priors=model.hierarchy.cured_priors()).exact() for model in (build(1), build(1000)))
    assert_same(large.groups(), 1000 * small.groups())


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (hm.normal_normal(value=[1, 4, 2, 8], group=list("abcd")), "nothing measures the residual sd"),
        (
            hm.linear_growth(
                value=np.outer([0.1, 0.7, 0.3], [1, 2, 3]).ravel(), time=[1, 2, 3] * 3, group=list("aaabbbccc")
            ),
            "no residual variation",
        ),
    ],
)
def test_no_residual_variation_is_refused_with_the_cause(model, cause):
    with pytest.raises(hm.ImproperPosteriorError, match=cause):
        model.fit()


@pytest.mark.parametrize(
    "model",
    [
        hm.beta_binomial(successes=[6] * 4, trials=[20] * 4, priors="textbook"),
        hm.beta_binomial(successes=[1_200_000_000] * 6, trials=[4_000_000_000] * 6),
        hm.gamma_poisson(events=[4] * 50, exposure=[1] * 50),
    ],
    ids=["textbook", "huge counts", "events"],
)
def test_groups_that_look_alike(model):
    assert model.fit(seed=1).validate().ok
    assert model.exact().error < 1e-4


@pytest.mark.parametrize(
    "build",
    [
        lambda y, size: hm.beta_binomial(successes=y, trials=size),
        lambda y, size: hm.gamma_poisson(events=y, exposure=size),
    ],
    ids=["successes", "events"],
)
def test_an_empty_group_gets_the_populations_distribution_and_changes_nothing(build):
    with_empty, without = build([3, 9, 1, 0], [20, 25, 14, 0]).exact(), build([3, 9, 1], [20, 25, 14]).exact()
    empty = with_empty.groups().iloc[-1]
    assert_same(empty, without.new_group().iloc[0])
    assert_same(with_empty.population(), without.population())
    assert empty["shrinkage"] == approx(1)
    assert np.isnan(empty["observed"])


def test_variance_is_se_squared():
    y, se = [0.1, 0.5, -0.3, 0.9], np.array([0.2, 0.1, 0.3, 0.2])
    assert_same(
        *(hm.normal_normal(estimate=y, **error).exact().groups() for error in ({"se": se}, {"variance": se**2}))
    )


def test_raw_rows_with_known_sigma_match_their_means():
    rng = np.random.default_rng(1)
    group = np.arange(6).repeat([1, 2, 3, 5, 8, 13])
    value = pd.Series(rng.normal(group, 2.5))
    raw = hm.normal_normal(value=value, group=group, sigma=2.5).exact()
    means = hm.normal_normal(estimate=value.groupby(group).mean(), se=2.5 / np.sqrt(np.bincount(group))).exact()
    assert_same(raw.population(), means.population())
    assert_same(raw.groups(), means.groups())


UNITS = [1e-9, 1e9]


@pytest.mark.parametrize("unit", UNITS)
def test_the_unit_of_exposure_changes_nothing(unit):
    pumps = hm.datasets.pumps()
    base, scaled = (hm.gamma_poisson(events=pumps["failures"], exposure=pumps["time"] * u).exact() for u in (1, unit))
    assert_same(scaled.groups() * unit, base.groups())
    assert_same(scaled.population().loc["tau"], base.population().loc["tau"])


@pytest.mark.parametrize("unit", UNITS)
def test_the_unit_and_zero_of_an_estimate_change_nothing(exacts, unit):
    schools = hm.datasets.eight_schools()
    moved = hm.normal_normal(estimate=(schools["effect"] + 1e7) * unit, se=schools["se"] * unit).exact()
    assert_same(moved.groups() / unit - 1e7, exacts["eight_schools"].groups())
    assert_same(moved.population().loc["tau"] / unit, exacts["eight_schools"].population().loc["tau"])


@pytest.mark.parametrize("unit", UNITS)
def test_the_units_and_zeros_of_growth_change_nothing(exacts, unit):
    rats, base = hm.datasets.rat_growth(), exacts["rat_growth"]
    moved = hm.linear_growth(
        value=(rats["weight"] + 1e6) * unit, time=(rats["day"] - 1e6) / unit, group=rats["rat"]
    ).exact()
    assert_same(moved.groups("intercept") / unit - 1e6, base.groups("intercept"))
    assert_same(moved.groups("slope") / unit**2, base.groups("slope"))
    assert_same(moved.population().loc["rho"], base.population().loc["rho"])


COLUMNS = {
    "rat_tumors": (hm.beta_binomial, {"successes": "tumors", "trials": "rats", "group": "experiment"}),
    "pumps": (hm.gamma_poisson, {"events": "failures", "exposure": "time", "group": "pump"}),
    "eight_schools": (hm.normal_normal, {"estimate": "effect", "se": "se", "group": "school"}),
    "rat_growth": (hm.linear_growth, {"value": "weight", "time": "day", "group": "rat"}),
}


def test_row_order_changes_nothing(exacts, example):
    (builder, columns), base = COLUMNS[example], exacts[example]
    rows = getattr(hm.datasets, example)().sample(frac=1, random_state=1)
    shuffled = builder(rows, **columns, priors="textbook")
    assert_same(shuffled.exact().population(), base.population())
    assert_same(shuffled.exact().groups().loc[base.groups().index], base.groups())


def test_swapping_successes_and_failures_mirrors_the_rates():
    y, n = np.array([0, 1, 5, 2]), np.array([10**6, 10**5, 10**7, 10**6])
    low, high = (hm.beta_binomial(successes=k, trials=n).exact().groups() for k in (y, n - y))
    assert_same((1 - high[LIMITS[::-1]]).set_axis(LIMITS, axis=1), low)
