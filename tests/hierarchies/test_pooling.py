"""The alternatives to a hierarchy: complete pooling, no pooling and empirical Bayes."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import hiermodels as hm

LEVELS = [0.025, 0.5, 0.975]


def assert_follows(row, distribution):
    allowed = 1e-4 * (row["upper"] - row["lower"])
    assert row[["lower", "median", "upper"]].tolist() == approx(distribution.ppf(LEVELS), abs=allowed)
    assert row[["mean", "sd"]].tolist() == approx([distribution.mean(), distribution.std()], abs=allowed)


def solved(example, pooling):
    return getattr(hm.examples, example)().replace(pooling=pooling).exact()


SCHOOLS = hm.datasets.eight_schools()
PRECISION = SCHOOLS["se"] ** -2.0


@pytest.mark.parametrize(
    ("example", "distribution"),
    [
        ("rat_tumors", stats.beta(1 + 267, 1 + 1739 - 267)),
        ("pumps", stats.gamma(75, scale=1 / 350.24)),
        ("eight_schools", stats.norm(np.average(SCHOOLS["effect"], weights=PRECISION), PRECISION.sum() ** -0.5)),
    ],
)
def test_complete_pooling_gives_every_group_one_conjugate_posterior(example, distribution):
    exact = solved(example, "complete")
    for row in (
        exact.population().loc["mu"],
        exact.groups().iloc[0],
        exact.groups().iloc[-1],
        exact.new_group().iloc[0],
    ):
        assert_follows(row, distribution)
    assert (exact.groups()["shrinkage"] == 1).all()


@pytest.mark.parametrize(
    ("example", "label", "distribution"),
    [
        ("rat_tumors", 1, stats.beta(0.5, 20.5)),
        ("pumps", 10, stats.gamma(22.5, scale=1 / 10.5)),
        ("eight_schools", "A", stats.norm(28, 15)),
    ],
)
def test_no_pooling_gives_each_group_its_jeffreys_posterior(example, label, distribution):
    groups = solved(example, "none").groups()
    assert_follows(groups.loc[label], distribution)
    assert (groups["shrinkage"] == 0).all()


def test_one_line_is_ordinary_regression():
    rats = hm.datasets.rat_growth()
    line = stats.linregress(rats["day"], rats["weight"])
    assert_follows(solved("rat_growth", "complete").population().loc["mu_slope"], stats.t(148, line.slope, line.stderr))


def test_separate_lines_share_sigma():
    lines = [stats.linregress(own["day"], own["weight"]) for _, own in hm.datasets.rat_growth().groupby("rat")]
    error = np.sqrt(np.mean([line.stderr**2 for line in lines]))
    assert_follows(solved("rat_growth", "none").groups("slope").loc[1], stats.t(90, lines[0].slope, error))


@pytest.mark.parametrize("pooling", ["complete", "none"])
def test_fits_agree_with_the_closed_forms(example, pooling):
    assert getattr(hm.examples, example)().replace(pooling=pooling).fit(seed=1).validate().ok


def test_no_pooling_has_no_new_group():
    with pytest.raises(ValueError, match="needs a population"):
        solved("pumps", "none").new_group()


def test_no_pooling_names_the_groups_that_cannot_identify_their_effect():
    growth = hm.linear_growth(value=[1, 2, 4, 3, 5], time=[0, 1, 2, 1, 1], group=list("aaabb"), pooling="none")
    unexposed = hm.gamma_poisson(events=[2, 0], exposure=[1, 0], group=list("ab"), pooling="none")
    for model in (growth, unexposed):
        with pytest.raises(hm.ImproperPosteriorError, match="have not: 'b'"):
            model.exact()
    assert "'b' show the prior" in repr(
        hm.beta_binomial(successes=[2, 0], trials=[4, 0], group=list("ab"), pooling="none")
    )


def maximum(log_likelihood, start):
    options = {"xatol": 1e-7, "fatol": 1e-12, "maxiter": 5000}
    return optimize.minimize(lambda x: -log_likelihood(*x).sum(), start, method="Nelder-Mead", options=options).x


def test_empirical_bayes_for_counts():
    y, t = hm.datasets.pumps()[["failures", "time"]].to_numpy().T
    a, b = maximum(lambda a, b: stats.nbinom.logpmf(y, a, b / (b + t)), [1, 1])
    assert_follows(hm.examples.pumps().empirical_bayes().groups().loc[1], stats.gamma(a + 5, scale=1 / (b + 94.3)))


def test_empirical_bayes_for_estimates():
    y, se = np.array([-6, -2, 0, 3, 7, 12]), np.array([0.5, 1, 2, 3, 2, 5])
    best = maximum(lambda mu, tau: stats.norm.logpdf(y, mu, np.hypot(se, tau)), [1, 3])
    assert hm.normal_normal(estimate=y, se=se).empirical_bayes().population()["mean"].tolist() == approx(best, abs=1e-4)


def test_empirical_bayes_for_balanced_growth_has_a_closed_form():
    weights = hm.datasets.rat_growth().pivot(index="day", columns="rat", values="weight")
    (slopes, levels), residuals, *_ = np.polyfit(weights.index - 22, weights, 1, full=True)
    variance = residuals.sum() / 90
    covariance = np.cov([levels, slopes], bias=True) - variance * np.diag([1 / 5, 1 / 490])
    sds = np.sqrt(np.diag(covariance))
    expected = [levels.mean(), slopes.mean(), *sds, covariance[0, 1] / sds.prod(), np.sqrt(variance)]
    assert hm.examples.rat_growth().empirical_bayes().population()["mean"].tolist() == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "common"),
    [
        (hm.examples.eight_schools(), np.average(SCHOOLS["effect"], weights=PRECISION)),
        (hm.beta_binomial(successes=[6, 5, 7, 6], trials=[20] * 4), 0.3),
        (hm.gamma_poisson(events=[4, 3, 5], exposure=[1e-6] * 3), 4e6),
        (hm.linear_growth(value=[0, 2, 2, 1, 0, 3, 0, 2, 2], time=[0, 1, 2] * 3, group=list("aaabbbccc")), 1),
    ],
    ids=["estimates", "successes", "events", "lines"],
)
def test_empirical_bayes_with_its_maximum_at_tau_zero(model, common):
    estimate, effect = model.empirical_bayes(), model.hierarchy.layout.effect().name
    groups = estimate.groups(effect)
    assert estimate.population().loc[model.hierarchy.parameters.spreads[-1], "mean"] == 0
    assert groups[["median", "mean"]].to_numpy() == approx(common, rel=1e-6)
    # Every group is the centre, with its interval if it has one.
    centre = estimate.population().loc[model.hierarchy.layout.effect().centre, ["lower", "upper"]]
    np.testing.assert_allclose(groups[["lower", "upper"]], [centre] * len(groups), rtol=1e-5)
    assert groups["shrinkage"].to_numpy() == approx(1)
    draws = estimate.sample(10, seed=1)["posterior"][effect].to_numpy()
    assert np.ptp(draws, axis=-1) == approx(0, abs=1e-6 * common)
    assert "= 0" in estimate.verdict()[1]


def test_empirical_bayes_says_when_there_is_no_maximum():
    with pytest.raises(ValueError, match="no maximum"):
        hm.beta_binomial(successes=[0, 9, 0], trials=[5, 9, 4]).empirical_bayes()
