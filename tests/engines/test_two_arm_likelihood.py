"""The two-arm likelihoods and their quadrature, against SciPy and brute force."""

import numpy as np
import pytest
from scipy import special, stats

from hiermodels.engines.tabulated.two_arm import OddsRatios, RateRatios

TABLES = [(0, 10, 3, 10), (1, 357, 0, 176), (5, 5, 0, 7), (2, 3, 1, 4), (30, 200, 50, 220), (0, 500, 40, 500)]
FIRST = np.zeros(1, int)


def study(table, kind=OddsRatios):
    return kind(*np.array([table]).T)


def fisher(table, theta):
    """The probabilities of every possible count of treated events, and those counts."""
    a, treated, c, control = table
    counts = np.arange(max(0, a + c - control), min(treated, a + c) + 1)
    central = stats.hypergeom.logpmf(counts, treated + control, treated, a + c)
    return special.softmax(central + np.outer(theta, counts), axis=1), counts


@pytest.mark.parametrize("table", [*TABLES, (300, 2000, 500, 2200)])
def test_the_odds_ratio_likelihood_is_fishers_noncentral_hypergeometric(table):
    a, treated, c, control = table
    likelihood = study(table)
    theta = likelihood.estimate + likelihood.se * np.linspace(-5, 5, 23)
    expected = stats.nchypergeom_fisher.logpmf(a, treated + control, treated, a + c, np.exp(theta))
    np.testing.assert_allclose(likelihood.log_likelihood(FIRST, theta), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("table", [(0, 2.5, 4, 9.0), (12, 100.0, 3, 80.0), (3e6, 1e9, 2e6, 7e8)])
def test_the_rate_ratio_likelihood_is_binomial(table):
    a, treated, c, control = table
    likelihood = study(table, RateRatios)
    theta = likelihood.estimate + likelihood.se * np.linspace(-5, 5, 23)
    share = special.expit(theta + np.log(treated / control))
    np.testing.assert_allclose(likelihood.log_likelihood(FIRST, theta), stats.binom.logpmf(a, a + c, share), atol=1e-5)
    lower, upper = likelihood.tails(FIRST, theta[5:-5], np.zeros(1))
    np.testing.assert_allclose(lower, stats.binom.cdf(a, a + c, share[5:-5]), rtol=1e-4)
    np.testing.assert_allclose(upper, stats.binom.sf(a - 1, a + c, share[5:-5]), rtol=1e-4)


def test_a_study_with_no_events_or_no_survivors_says_nothing():
    likelihood = OddsRatios([0, 9], [50, 9], [0, 4], [70, 4])
    update = likelihood.update(np.arange(2), np.array(0.7), np.array(300.0))
    np.testing.assert_allclose([update.log_marginal, update.mean, update.sd - 1], 0, atol=1e-7)
    assert not likelihood.informative.any()


@pytest.mark.parametrize("size", [1e9, 1e13])
def test_huge_arms_reach_the_normal_limit(size):
    likelihood = study((0.03 * size, size, 0.02 * size, size))
    estimate, se = special.logit(0.03) - special.logit(0.02), np.sqrt((1 / (0.03 * 0.97) + 1 / (0.02 * 0.98)) / size)
    for spread in (se / 1000, se, 1.0):
        total = np.hypot(se, spread)
        update = likelihood.update(FIRST, np.array(estimate + 2 * total), np.array(spread))
        assert update.log_marginal == pytest.approx(stats.norm.logpdf(2) + np.log(se**2 / total), abs=2e-3)
        assert update.sd == pytest.approx(se / total, rel=1e-3)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("spread", [1e-6, 0.3, 4.0, 30.0])
def test_quadrature_matches_brute_force(table, spread):
    likelihood, z = study(table), np.linspace(-9, 9, 18_001)
    for distance in (-3, 0, 2):
        centre = likelihood.estimate + distance * np.hypot(spread, likelihood.se)
        chances, counts = fisher(table, centre + spread * z)
        chances *= (stats.norm.pdf(z) * (z[1] - z[0]))[:, None]
        mass = chances[:, counts == table[0]][:, 0]
        weights, update = mass / mass.sum(), likelihood.update(FIRST, centre, np.array(spread))
        mean = weights @ z
        sd = np.sqrt(weights @ (z - mean) ** 2)
        assert update.log_marginal == pytest.approx(np.log(mass.sum()), abs=3e-5)
        np.testing.assert_allclose([(update.mean - mean) / sd, update.sd / sd - 1], 0, atol=1e-4)
        for at in np.searchsorted(weights.cumsum(), [0.025, 0.6, 0.975]):
            below = weights[:at].sum() + weights[at] / 2 - (weights[at + 1] - weights[at - 1]) / 24
            assert update.form.cdf((z[at] - update.mean) / update.sd) == pytest.approx(below, abs=1e-4)
        tails = chances[:, counts <= table[0]].sum(), chances[:, counts >= table[0]].sum()
        np.testing.assert_allclose(likelihood.tails(FIRST, centre, np.array(spread))[:, 0], tails, rtol=1e-3)


def test_draws_of_a_skewed_effect_follow_its_distribution_function():
    form = study(TABLES[-1]).update(np.zeros(20_000, int), np.array(0.0), np.array(6.0)).form
    scores = form.sample(np.random.default_rng(1))
    assert stats.skew(scores) < -0.5
    assert stats.kstest(form.cdf(scores), "uniform").pvalue > 1e-3


@pytest.mark.parametrize("table", [TABLES[0], (300, 2000, 500, 2200)])
def test_simulated_counts_have_the_right_mean_and_variance(table):
    draws = study(table).simulate(np.zeros(5000, int), np.array(0.4), np.random.default_rng(2))
    (chances,), counts = fisher(table, [0.4])
    mean = chances @ counts
    squares = (draws - mean) ** 2
    assert abs(draws.mean() - mean) < 4 * stats.sem(draws)
    assert abs(squares.mean() - chances @ (counts - mean) ** 2) < 4 * stats.sem(squares)
