"""ArviZ's checks of priors and of predictions give on our draws what quadrature and closed forms give."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hiermodels as hm
from hiermodels import priors as p

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")
DRAWS = 4000


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(4)
    group = rng.permutation(np.repeat(np.arange(24), rng.integers(2, 7, 24)))
    x = rng.normal(3, 1, len(group))
    return pd.DataFrame({"g": group, "x": x, "y": x + rng.normal(size=24)[group] + rng.normal(size=len(group))})


def drawn(model):
    return model.exact().sample(DRAWS // 2, seed=1, chains=2)


def assert_drawn_from(draws, distribution):
    assert stats.kstest(np.ravel(draws), distribution.cdf).pvalue > 1e-4


def test_loo_pit_of_a_groups_mean_is_its_tail_given_the_others(rows):
    model = hm.normal_normal(rows, value="y", group="g")
    found = az.loo_pit(drawn(model), var_names="group_value")["group_value"].to_numpy()
    tail = model.exact().outliers()["lower_tail"].to_numpy()
    assert (np.abs(found - tail) < 4.5 * np.sqrt(tail * (1 - tail) / (DRAWS / 2))).all()


def test_loo_score_is_the_crps_of_each_group_given_the_others():
    """With tau all but known, a left-out estimate is normal about the weighted mean of the others."""
    y, se = np.random.default_rng(2).normal(0, 2, 20), np.linspace(0.3, 1.2, 20)
    idata = drawn(hm.normal_normal(estimate=y, se=se, priors={"tau": p.Uniform(1.999, 2.001)}))
    weight = 1 / (se**2 + 4)
    others = weight.sum() - weight
    sd = np.sqrt(1 / weight + 1 / others)
    z = (y - (weight @ y - weight * y) / others) / sd
    crps = sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))
    found = az.loo_score(idata, pointwise=True, round_to="none").pointwise
    assert (np.abs(found + crps) < 4.5 * sd / np.sqrt(DRAWS / 2)).all()


def test_group_totals_of_counts_are_replicated_from_the_population():
    idata = drawn(hm.examples.rat_tumors())
    count = stats.betabinom(
        hm.datasets.rat_tumors()["rats"], *(idata.posterior[name].to_numpy()[..., None] for name in ("alpha", "beta"))
    )
    z = (idata.posterior_predictive["group_successes"].to_numpy() - count.mean()) / count.std()
    assert np.abs(z.mean(axis=(0, 1))).max() < 4.5 / np.sqrt(DRAWS)
    assert list(idata.observed_data["group_successes"]) == list(hm.datasets.rat_tumors()["tumors"])


def test_a_multilevel_groups_mean_is_replicated_with_its_covariates_and_a_new_effect(rows):
    idata, by_group = drawn(hm.multilevel(rows, "y ~ x + (1 | g)")), rows.groupby("g")
    posterior, means = idata.posterior, by_group.mean().to_xarray()
    centre = posterior["coefficient"].sel(term="Intercept") + posterior["coefficient"].sel(term="x") * means["x"]
    variance = posterior["tau[1|g]"] ** 2 + posterior["sigma"] ** 2 / by_group.size().to_xarray()
    z = (idata.posterior_predictive["group_outcome"] - centre) / np.sqrt(variance)
    assert_drawn_from(z, stats.norm())
    np.testing.assert_allclose(idata.observed_data["group_outcome"].sel(g=means["g"]), means["y"])
    assert az.plot_loo_pit(idata, var_names="group_outcome").get_viz("figure").axes[0].lines


def test_the_log_prior_is_that_of_the_stated_priors(rows):
    priors = {"mu": p.Normal(1, 2), "tau": p.HalfCauchy(0.5), "size": p.Normal(0, 0.3)}
    sized = rows.assign(size=10.0 * rows.groupby("g")["x"].transform("mean"))
    idata = drawn(hm.normal_normal(sized, value="y", group="g", covariates=["size"], priors=priors))
    twins = {"mu": stats.norm(1, 2), "tau": stats.halfcauchy(scale=0.5), "coefficient": stats.norm(0, 0.3)}
    for name, twin in twins.items():
        np.testing.assert_allclose(idata.log_prior[name], twin.logpdf(idata.posterior[name]), rtol=1e-9)
        assert_drawn_from(idata.prior[name], twin)
    np.testing.assert_allclose(idata.log_prior["sigma"], -np.log(idata.posterior["sigma"]))
    assert "sigma" not in idata.prior


def test_prior_draws_reach_the_parameters_that_follow_from_proper_priors():
    prior = drawn(hm.examples.rat_tumors().replace(priors={"alpha": p.Gamma(2, 1), "beta": p.Gamma(9, 1)})).prior
    assert_drawn_from(prior["mu"], stats.beta(2, 9))
    prior = drawn(hm.examples.pumps().replace(priors="default")).prior
    assert list(prior) == ["tau", "alpha"]
    assert_drawn_from(prior["alpha"] ** -0.5, stats.expon())


def test_prior_draws_of_a_correlated_term_are_of_the_reported_parameters(rows):
    priors = {"rho[1,x|g]": p.LKJ(3), "tau[1|g]": p.HalfNormal(2)}
    prior = hm.multilevel(rows, "y ~ x + (x | g)", priors=priors).empirical_bayes().sample(DRAWS, seed=1).prior
    assert_drawn_from(prior["rho[1,x|g]"], stats.beta(3, 3, loc=-1, scale=2))
    assert_drawn_from(prior["tau[1|g]"], stats.halfnorm(scale=2))


def test_power_scaling_finds_a_prior_that_conflicts_and_none_in_a_flat_one():
    model = hm.examples.eight_schools()
    flat = az.psense_summary(drawn(model), var_names=["mu", "tau"])
    assert (flat["prior"] < 0.02).all()
    assert (flat["likelihood"] > 0.05).all()
    idata = drawn(model.replace(priors={"mu": p.Normal(-10, 3), "tau": p.HalfNormal(2)}))
    assert "conflict" in az.psense_summary(idata, var_names=["mu"]).loc["mu", "diagnosis"]
    # Raising the prior to the power 1.2 narrows each of its normal factors by the root of that.
    weights = special.softmax(0.2 * (idata.log_prior["mu"] + idata.log_prior["tau"]).to_numpy().ravel())
    narrower = model.replace(priors={"mu": p.Normal(-10, 3 / 1.2**0.5), "tau": p.HalfNormal(2 / 1.2**0.5)})
    mean, sd = narrower.exact().population().loc["mu", ["mean", "sd"]]
    assert weights @ idata.posterior["mu"].to_numpy().ravel() == pytest.approx(
        mean, abs=4 * sd * np.hypot.reduce(weights)
    )


def test_priors_are_plotted_beside_posteriors(rows):
    # ArviZ's plot makes a dimension of its own called "group".
    classic = drawn(hm.examples.pumps()).map_over_datasets(lambda node: node.drop_dims("group", errors="ignore"))
    for idata, name in ((classic, "alpha"), (drawn(hm.multilevel(rows, "y ~ x + (1 | g)")), "tau[1|g]")):
        assert len(az.plot_prior_posterior(idata, var_names=[name]).get_viz("figure").axes[0].lines) == 2


def test_diagnose_checks_the_tree_depth(fits):
    assert "treedepth" in az.diagnose(fits["pumps"].idata, return_diagnostics=True, show_diagnostics=False)[1]
