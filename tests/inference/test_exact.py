"""model.exact() against plain quadrature written here with scipy.stats."""

import subprocess
import sys

import numpy as np
import pytest
from pytest import approx
from scipy import integrate, optimize, special, stats

import hiermodels as hm
from hiermodels import priors
from hiermodels.questions.validation import PROBS, standard_scores

LIMITS, LEVELS = ["lower", "median", "upper"], [0.025, 0.5, 0.975]


def assert_quantiles(row, cdf):
    """Each limit is within 1e-4 of the interval's width of where the distribution function reaches its level."""
    allowed = 1e-4 * (row["upper"] - row["lower"])
    for limit, level in zip(row[LIMITS], LEVELS, strict=True):
        assert cdf(max(limit - allowed, limit / 2 if limit > 0 else -np.inf)) < level < cdf(limit + allowed)


def legendre(low, high, count=160):
    x, weights = special.roots_legendre(count)
    return low + (high - low) * (x + 1) / 2, weights * (high - low) / 2


@pytest.mark.parametrize(
    "prior",
    [
        priors.Flat(),
        priors.HalfNormal(0.5),
        priors.HalfCauchy(0.2),
        priors.HalfStudentT(3, 1),
        priors.Exponential(2),
        priors.Gamma(0.5, 1),
        priors.InverseGamma(1, 1),
        priors.LogNormal(0, 1),
        priors.Beta(2, 2),
        priors.Uniform(0.5, 3),
    ],
    ids=str,
)
def test_three_studies_under_each_prior(prior):
    y, se = np.array([0.2, 0.9, -0.4]), np.array([0.3, 0.1, 0.5])
    exact = hm.normal_normal(estimate=y, se=se, priors={"tau": prior}).exact()
    low, high = np.log(np.clip(prior.support, 1e-14, 1e9))

    def integral(top=high, function=lambda tau, mean, variance: 1):
        x, weights = legendre(low, min(top, high), 1500)
        tau = np.exp(x)
        precision = 1 / (se**2 + tau[:, None] ** 2)
        variance = 1 / precision.sum(axis=1)
        mean = precision @ y * variance
        likelihood = stats.norm.pdf(y, mean[:, None], precision**-0.5).prod(axis=1) * np.sqrt(variance)
        density = likelihood * tau * (prior.to_scipy().pdf(tau) if prior.proper else 1)
        return weights @ (density * function(tau, mean, variance))

    def first_study(x, tau, mean, variance):
        pull = se[0] ** 2 / (se[0] ** 2 + tau**2)
        return stats.norm.cdf(x, y[0] + pull * (mean - y[0]), np.sqrt(pull * tau**2 + pull**2 * variance))

    total = integral()
    assert_quantiles(exact.population().loc["tau"], lambda x: integral(np.log(x)) / total)
    assert_quantiles(exact.groups().iloc[0], lambda x: integral(high, lambda *given: first_study(x, *given)) / total)
    assert exact.error < 1e-4


def test_beta_binomial_with_priors_on_alpha_and_beta():
    y, n = np.array([0, 3, 7, 12]), np.array([10, 12, 9, 40])
    exact = hm.beta_binomial(successes=y, trials=n, priors={"alpha": "Gamma(2, 1)", "beta": "Gamma(3, 0.5)"}).exact()

    def integral(top=1, function=lambda a, b: 1):
        (mu, across), (total, along) = legendre(0, top), legendre(0, 90)
        a, b = np.outer(mu, total), np.outer(1 - mu, total)
        likelihood = stats.betabinom.pmf(y, n, a[..., None], b[..., None]).prod(axis=-1)
        density = likelihood * stats.gamma.pdf(a, 2) * stats.gamma.pdf(b, 3, scale=2) * total
        return across @ (density * function(a, b)) @ along

    evidence = integral()
    assert exact.log_marginal_likelihood == approx(np.log(evidence), abs=1e-6)
    assert_quantiles(exact.population().loc["mu"], lambda x: integral(x) / evidence)
    assert_quantiles(
        exact.groups().iloc[1], lambda x: integral(1, lambda a, b: special.betainc(a + 3, b + 9, x)) / evidence
    )
    assert exact.expectation(lambda h: h["alpha"] * h["beta"]) == approx(integral(1, np.multiply) / evidence)


def test_a_quantile_whose_contours_run_along_the_grids_lines():
    y, n = np.array([2, 9, 4]), np.array([10, 12, 30])
    exact = hm.beta_binomial(successes=y, trials=n, priors={"concentration": "Uniform(0, 2)"}).exact()

    def mass_with_tau_below(tau):
        edge = np.arcsin(np.sqrt(0.5 - np.sqrt(0.25 - 0.5 / tau**2)))
        angle, across = legendre(edge, np.pi / 2 - edge)
        mu = np.sin(angle[:, None]) ** 2
        total, along = legendre(1 / (tau**2 * mu * (1 - mu)), 2)
        likelihood = stats.betabinom.pmf(y, n, (mu * total)[..., None], ((1 - mu) * total)[..., None]).prod(axis=-1)
        return across @ (likelihood * along).sum(axis=1)

    assert_quantiles(exact.population().loc["tau"], lambda x: mass_with_tau_below(x) / mass_with_tau_below(1e5))


def test_gamma_poisson_marginal_likelihood(exacts):
    pumps = hm.datasets.pumps()
    (x, across), (y, along) = legendre(-7, 3), legendre(-30, 4)
    a, b = np.exp(x)[:, None, None], np.exp(y)[:, None]
    likelihood = stats.nbinom.pmf(pumps["failures"].to_numpy(), a, b / (b + pumps["time"].to_numpy())).prod(axis=-1)
    prior = (stats.expon.pdf(a) * stats.gamma.pdf(b, 0.1) * a * b)[..., 0]
    assert exacts["pumps"].log_marginal_likelihood == approx(np.log(across @ (likelihood * prior) @ along), abs=1e-6)


def test_the_marginal_likelihood_needs_proper_priors(exacts):
    with pytest.raises(ValueError, match="'mu', 'tau' are not"):
        _ = exacts["eight_schools"].log_marginal_likelihood


def test_density_is_normalised_on_the_stated_coordinates(exacts):
    table, rats = exacts["rat_tumors"].density(), hm.datasets.rat_tumors()

    def unnormalised(centre, log_total):
        a, b = np.exp(log_total) * special.expit(centre), np.exp(log_total) * special.expit(-centre)
        likelihood = stats.betabinom.logpmf(
            rats["tumors"].to_numpy(), rats["rats"].to_numpy(), a[..., None], b[..., None]
        )
        return np.exp(likelihood.sum(axis=-1)) * a * b * (a + b) ** -2.5

    (x, across), (y, along) = legendre(-2.6, -1, 50), legendre(0.5, 7, 50)
    top = table.nlargest(20, "weight").to_numpy()
    assert top[:, 2] == approx(unnormalised(*top.T[:2]) / (across @ unnormalised(x[:, None], y) @ along), rel=1e-4)
    assert table["weight"].sum() == approx(1)


def test_a_mode_at_tau_zero(exacts):
    assert exacts["eight_schools"].mode.to_dict() == {"tau": 0}


def test_expectations_average_over_integrated_parameters(exacts):
    exact = exacts["eight_schools"]
    mu = exact.population().loc["mu"]
    assert exact.expectation(lambda h: h["mu"] ** 2) == approx(mu["mean"] ** 2 + mu["sd"] ** 2, rel=1e-5)
    assert exact.expectation(lambda h: h["mu"] < mu["upper"]) == approx(0.975, abs=2e-4)


@pytest.mark.parametrize(
    ("example", "name", "power"), [("rat_tumors", "alpha", 1), ("pumps", "mu", 1), ("eight_schools", "tau", 6)]
)
def test_an_expectation_that_does_not_exist_is_nan(exacts, example, name, power):
    with pytest.warns(hm.ConvergenceWarning, match="no mean"):
        assert np.isnan(exacts[example].expectation(lambda h: h[name] ** power))


def test_a_far_tail_probability_is_not_taken_for_a_divergence(exacts):
    assert 0 < exacts["eight_schools"].expectation(lambda h: h["tau"] > 1000) < 1e-8


@pytest.mark.parametrize(("example", "name"), [("rat_tumors", "tau"), ("eight_schools", "tau"), ("rat_growth", "rho")])
def test_the_probability_of_a_region_agrees_with_the_quantiles(exacts, example, name):
    median = exacts[example].population().loc[name, "median"]
    found = exacts[example].expectation(lambda h: h[name] < median)
    assert found == approx(0.5, abs=2e-3 if example == "rat_growth" else 1e-3)


def test_conditionals_are_the_conjugate_posteriors(exacts):
    rats = exacts["rat_tumors"].conditional(alpha=1.4, beta=8.6).groups().loc[71]
    assert rats[LIMITS].tolist() == approx(stats.beta.ppf(LEVELS, 5.4, 18.6))
    pump = exacts["pumps"].conditional(mu=0.5, tau=0.5).groups().loc[1]
    assert pump[LIMITS].tolist() == approx(stats.gamma.ppf(LEVELS, 4 + 5, scale=1 / (8 + 94.3)))
    school = exacts["eight_schools"].conditional(mu=8, tau=15).groups().loc["A"]
    assert school[["mean", "sd", "shrinkage"]].tolist() == approx([18, 15 / np.sqrt(2), 0.5])


def test_conditioning_on_tau_alone_averages_over_mu(exacts):
    schools = hm.datasets.eight_schools()
    precision = 1 / (schools["se"] ** 2 + 25)
    mu = exacts["eight_schools"].conditional(tau=5).population().loc["mu"]
    assert [mu["mean"], mu["sd"]] == approx([np.average(schools["effect"], weights=precision), precision.sum() ** -0.5])


@pytest.mark.parametrize(
    ("given", "message"), [({"alpha": 1}, "Give values for"), ({"mu": 2, "tau": 1}, "between 0 and 1")]
)
def test_bad_conditions_are_explained(exacts, given, message):
    with pytest.raises(ValueError, match=message):
        exacts["rat_tumors"].conditional(**given)


def test_two_step_draws_follow_the_tables(exacts, example):
    exact = exacts[example]
    posterior, probs = exact.sample(10_000, seed=1, chains=2)["posterior"], np.array(LEVELS)
    pairs = [(posterior[name], row) for name, row in exact.population().iterrows()]
    pairs += [
        (posterior[name].isel(group=-1), exact.groups(name).iloc[-1]) for name in exact.model.hierarchy.layout.effects
    ]
    for draws, row in pairs:
        assert np.abs(standard_scores(draws.to_numpy(), row[LIMITS].to_numpy(float), probs)).max() < 4


def test_a_seed_fixes_the_draws(exacts):
    first, again, other = (exacts["pumps"].sample(20, seed=seed)["posterior"]["theta"] for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_a_step_grid_is_the_textbooks_step_function():
    schools, step = hm.datasets.eight_schools(), hm.examples.eight_schools().exact((0, 60), 12)
    tau = np.arange(2.5, 60, 5)
    precision = 1 / (schools["se"].to_numpy() ** 2 + tau[:, None] ** 2)
    mean = precision @ schools["effect"] / precision.sum(axis=1)
    height = stats.norm.pdf(schools["effect"], mean[:, None], precision**-0.5).prod(axis=1) / np.sqrt(
        precision.sum(axis=1)
    )
    weights = height / height.sum()
    assert step.density()["weight"].tolist() == approx(weights)
    assert step.population().loc["tau", "mean"] == approx(weights @ tau)
    quantiles = np.interp(PROBS, np.append(0, weights.cumsum()), np.arange(0, 61, 5))
    assert step.population().loc["tau", LIMITS].tolist() == approx(quantiles[::2])
    assert np.abs(standard_scores(step.sample(20_000, seed=1)["posterior"]["tau"].to_numpy(), quantiles)).max() < 4
    assert step.error > 1e-3


@pytest.mark.parametrize(
    ("bounds", "points", "message"),
    [
        ((0, 1), 10, "pair for each of"),
        ([(0, 1), (3, 2)], 10, "pair for each of"),
        ([(0, 1), (2, 3)], 2.5, "whole number"),
        ([(0, 1), (2, 3)], 10_000, "past the limit"),
        (None, 10, "goes with bounds"),
    ],
)
def test_bad_grids_are_explained(bounds, points, message):
    with pytest.raises(ValueError, match=message):
        hm.examples.rat_tumors().exact(bounds, points)


def test_the_grid_never_imports_pymc():
    code = "import sys, hiermodels as hm; repr(hm.examples.pumps().exact());"
    code += "print({'pymc', 'pytensor'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


def test_a_pooled_rate_under_a_prior_with_no_closed_form():
    exact = hm.gamma_poisson(
        events=[1, 0, 3], exposure=[2, 1, 4], priors={"mu": "LogNormal(0, 1)"}, pooling="complete"
    ).exact()

    def mass_below(x):
        return integrate.quad(lambda rate: stats.lognorm.pdf(rate, 1) * rate**4 * np.exp(-7 * rate), 0, x)[0]

    total = mass_below(20)
    for row in (exact.population().loc["mu"], exact.groups().iloc[0], exact.new_group().iloc[0]):
        assert_quantiles(row, lambda x: mass_below(x) / total)
    assert exact.mode.item() == approx(optimize.brentq(lambda x: 4 - x - 7 * np.exp(x), -5, 5), abs=1e-5)
