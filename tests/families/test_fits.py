"""Posteriors with thresholds, zeros, scales or censoring, against answers that are found another way."""

import numpy as np
import pandas as pd
import pytest
import real_data
from marginal_graph import assert_graph_matches
from scipy import special, stats

import hiermodels as hm
from benchmarks import calibration, multilevel_cases
from hiermodels.engines.general import routes
from hiermodels.inference import coverage, nuts
from hiermodels.maths.arrays import weighted_quantiles
from hiermodels.questions.validation import PROBS, standard_scores

PRIOR_DRAWS = 1_000_000
GROUP, ARM = np.arange(4).repeat(3), np.resize([0, 1, 1], 12)


def against_the_prior(fit, values, log_likelihood):
    """Draws from the prior, weighted by the likelihood, are the posterior of a small data set."""
    weights = special.softmax(log_likelihood)
    worth = 1 / (weights @ weights)
    assert worth > 500 and fit.diagnostics.ok
    for name, prior_draws in values.items():
        draws = fit.solution.integrator.parameter(name, fit.solution.drawn()).reshape(fit.shape)
        assert np.abs(standard_scores(draws, weighted_quantiles(prior_draws, weights, PROBS), PROBS, worth)).max() < 4.2


def assert_twins(fit):
    integrator, u = fit.solution.integrator, fit.run.unconstrained[0, :50]
    assert np.ptp(nuts.Sampler(integrator).log_density(u) - integrator.log_posterior(u)) < 0.02


def test_an_ordinal_posterior_has_uniform_shares_for_its_prior():
    rng, y = np.random.default_rng(0), np.array([0, 1, 1, 1, 3, 3, 0, 0, 1, 1, 3, 1])
    words = pd.Categorical.from_codes(y, ["none", "some", "much", "all"], ordered=True)
    fit = hm.multilevel({"y": words, "arm": ARM, "g": GROUP}, "y ~ arm + (1 | g)", family="ordinal").fit(2000, seed=1)
    slope, tau = 5 * rng.standard_t(3, PRIOR_DRAWS), rng.exponential(1, PRIOR_DRAWS)
    cuts = special.logit(np.cumsum(rng.dirichlet(np.ones(4), PRIOR_DRAWS), axis=1)[:, :3]).T + slope * ARM.mean()
    eta, ends = (
        slope * ARM[:, None] + (tau * rng.standard_normal((4, PRIOR_DRAWS)))[GROUP],
        np.full((1, PRIOR_DRAWS), np.inf),
    )
    edges = np.vstack([-ends, cuts, ends])
    log_likelihood = np.log(special.expit(edges[y + 1] - eta) - special.expit(edges[y] - eta) + 1e-300).sum(axis=0)
    names = "threshold[none|some]", "threshold[some|much]", "threshold[much|all]"
    against_the_prior(fit, {"arm": slope, "tau[1|g]": tau} | dict(zip(names, cuts, strict=True)), log_likelihood)
    assert_twins(fit)


def test_zeros_a_scale_and_censoring_together(tmp_path):
    rng, y = np.random.default_rng(0), np.array([0, 1.2, 2.0, 0.4, 0, 3.0, 0, 0.5, 1.7, 0.9, 3.0, 0])
    side = np.select([y == 3, y == 0.5], ["right", "left"], "none")
    given = {"Intercept": hm.priors.Normal(0, 1), "dispersion:arm": hm.priors.Normal(0, 0.5)}
    formula = "y ~ 1 + (1 | g); zero ~ arm + (1 | g); dispersion ~ arm"
    rows = {"y": y, "arm": ARM, "g": GROUP, "side": side}
    fit = hm.multilevel(rows, formula, family="gamma", censored="side", priors=given).fit(2000, seed=1)

    count = PRIOR_DRAWS // 4
    intercept, of_scale, of_zero = rng.normal(0, 1, count), rng.normal(0, 0.5, count), 5 * rng.standard_t(3, count)
    (tau, zero_tau, scale), centred, effects = (
        rng.exponential(1, (3, count)),
        (ARM - ARM.mean())[:, None],
        rng.standard_normal((2, 4, count)),
    )
    at_means = special.logit(rng.random(count))
    zero, shape = (
        special.expit(at_means + of_zero * centred + (zero_tau * effects[0])[GROUP]),
        (scale * np.exp(of_scale * centred)) ** -2,
    )
    usual, at = (
        stats.gamma(shape, scale=np.exp(intercept + (tau * effects[1])[GROUP]) / shape),
        np.where(y > 0, y, 1)[:, None],
    )
    cases = [own[:, None] for own in (y == 0, side == "right", side == "left")]
    chances = np.select(
        cases, [zero, (1 - zero) * usual.sf(at), zero + (1 - zero) * usual.cdf(at)], (1 - zero) * usual.pdf(at)
    )
    values = {"Intercept": intercept, "tau[1|g]": tau, "tau[zero:1|g]": zero_tau, "zero:arm": of_zero}
    values |= {"zero:Intercept": at_means - of_zero * ARM.mean(), "dispersion": scale * np.exp(-of_scale * ARM.mean())}
    against_the_prior(fit, values | {"dispersion:arm": of_scale}, np.log(chances + 1e-300).sum(axis=0))
    assert_twins(fit)

    assert fit.joint_test().index.tolist() == ["dispersion:arm", "zero:arm"]
    again = hm.load(fit.save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(again.means(by="g"), fit.means(by="g"))
    pd.testing.assert_frame_equal(again.groups("zero:1|g"), fit.groups("zero:1|g"))
    assert again.model.data["side"].tolist() == side.tolist()


TABULATED = {
    "ordinal": "y ~ x1 + x2 + (1 | group)",
    "Weibull": "Surv(y, event) ~ x1 + x2 + (1 | group); dispersion ~ x2",
    "Student-t": "y ~ x1 + x2 + (1 | group)",
    "negative binomial": "y ~ x1 + x2 + (1 | group)",
    "crossed binomial": "y ~ x1 + x2 + (1 | group) + (1 | item)",
}


@pytest.mark.parametrize("kind", TABULATED)
def test_tables_stand_in_closely_for_many_rows_of_any_family(kind):
    """The graph has the tables, and the weights are the rest of the true density."""
    case = multilevel_cases.simulated(kind, 12_000, 40)
    integrator = hm.multilevel(case.frame, TABULATED[kind], family=case.family).hierarchy.integrator
    assert isinstance(integrator.route, routes.Tabulated)
    u = integrator._probes()
    assert 0 < np.std(integrator.log_weights(u)) < 0.2
    assert_graph_matches(
        integrator, u[:3], lambda u: integrator.log_posterior(u) - integrator.log_weights(u), 1e-6, 1e-3
    )


def two_clusters(split_by_group):
    """Rows in two clusters that are far apart: those of one group, or of one rare arm across groups."""
    rng, group = np.random.default_rng(3), np.arange(30).repeat(6)
    arm = (np.arange(180) % 6 == 0) & (group < 8)
    far = (np.arange(180) < 3) if split_by_group else arm & (group < 4)
    y = rng.normal(0, 6 if split_by_group else 0.5, 30)[group] * (group > 0) + rng.standard_t(2, 180).clip(-6, 6) * ~far
    y = np.where(group == 0, np.resize([-0.2, 0, 0.2], 180) + 14 * (far - 0.5), y) if split_by_group else y + 400 * far
    return hm.multilevel({"y": y, "arm": 1 * arm, "g": group}, "y ~ arm + (1 | g); sigma ~ 1", family="student_t")


def test_a_group_with_two_modes_keeps_both():
    fit = two_clusters(split_by_group=True).fit(seed=1)
    assert isinstance(fit.solution.integrator.route, routes.Summed) and fit.diagnostics.ok
    effects, points = fit.idata["posterior"]["1|g"].sel(g=0).to_numpy().ravel(), fit.solution.drawn()
    grid, rows = np.linspace(-25, 25, 1001)[:, None, None], fit.model.data[:6]
    centres = points["Intercept"][:300] + points["arm"][:300] * rows["arm"].to_numpy(float)[:, None] + grid
    heights = stats.t.logpdf(rows["y"].to_numpy()[:, None], points["df"][:300], centres, points["sigma"][:300]).sum(
        axis=1
    )
    upper = special.softmax(heights - (grid[:, 0] / points["tau[1|g]"][:300]) ** 2 / 2, axis=0)[grid.ravel() > 0].sum(
        axis=0
    )
    assert 0.1 < upper.mean() < 0.9
    assert abs(np.mean(effects > 0) - upper.mean()) < 4 * np.hypot(
        0.5 / np.sqrt(len(effects)), upper.std() / np.sqrt(150)
    )


def test_a_coefficient_s_other_mode_is_found_and_draws_without_it_fail():
    integrator = two_clusters(split_by_group=False).hierarchy.integrator
    ((words, holds, share),) = integrator.other_modes()
    assert "arm is near" in words and 0.005 < share <= 0.5
    here = np.append(integrator._middle.coordinates, np.zeros(integrator.parameters.whitened))
    assert coverage.missed([coverage.Region(words, holds, share)], np.tile(here, (4000, 1))) == [words]
    assert not hm.multilevel(
        real_data.sleep_study(), "reaction ~ day + (1 | subject)", family="student_t"
    ).hierarchy.integrator.other_modes()


# From clmm(nAGQ=20) of ordinal, glmmTMB and lmer(REML=FALSE), in the order of population().
MAXIMA = {
    "ordinal": (
        real_data.wine,
        "rating ~ temp + contact + (1 | judge)",
        {"family": "ordinal"},
        [3.0619, 1.8334, 1.1348, -1.6235, 1.5128, 4.2271, 6.0862],
    ),
    "ordinal probit": (
        real_data.wine,
        "rating ~ temp + contact + (1 | judge)",
        {"family": "ordinal", "link": "probit"},
        [1.7999, 1.0481, 0.663, -0.9263, 0.8894, 2.4673, 3.5364],
    ),
    "beta": (
        real_data.gasoline,
        "fraction ~ temp + (1 | batch)",
        {"family": "beta"},
        [-5.1823, 0.01085, 0.5153, 302.232**-0.5],
    ),
    "gamma with a dispersion": (
        real_data.sleep_study,
        "reaction ~ day + (1 | subject); dispersion ~ day",
        {"family": "gamma"},
        [5.5343, 0.0338, 0.1189, np.exp(-4.9936 / 2), 0.0701 / 2],
    ),
    "normal with a sigma": (
        real_data.sleep_study,
        "reaction ~ day + (day | subject); sigma ~ day",
        {},
        [252.8559, 10.0861, 25.4782, 5.9888, np.nan, np.exp(2.8118), 0.0846],
    ),
    "weights": (
        lambda: real_data.sleep_study().eval("w = 1 / (day + 1)"),
        "reaction ~ day + (1 | subject)",
        {"weights": "w"},
        [254.2102, 9.843925, 28.69294, 14.74474],
    ),
    "weights, where nothing is censored": (
        lambda: real_data.sleep_study().eval("w = 1 / (day + 1)").assign(side="none"),
        "reaction ~ day + (1 | subject)",
        {"weights": "w", "censored": "side"},
        [254.2102, 9.843925, 28.69294, 14.74474],
    ),
}


@pytest.mark.parametrize("name", MAXIMA)
def test_empirical_bayes_is_the_maximum_that_r_finds(name):
    rows, formula, options, expected = MAXIMA[name]
    found = hm.multilevel(rows(), formula, **options).empirical_bayes().population()["median"].to_numpy()
    np.testing.assert_allclose(found[np.isfinite(expected)], np.array(expected)[np.isfinite(expected)], rtol=2e-3)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_outcome_s_unit_changes_nothing(unit):
    def solved(rows):
        return hm.multilevel(rows, "reaction ~ day + (1 | subject); sigma ~ day", family="student_t").empirical_bayes()

    rows = real_data.sleep_study()
    usual, scaled = (solved(own).population()["median"] for own in (rows, rows.eval(f"reaction = reaction * {unit}")))
    np.testing.assert_allclose(scaled / np.where(usual.index.isin(["df", "sigma:day"]), 1, unit), usual, rtol=2e-3)


def test_lognormal_is_the_normal_model_of_the_logarithm_with_answers_in_the_outcome_s_units():
    rows = real_data.sleep_study()
    own = hm.multilevel(rows, "reaction ~ day + (1 | subject)", family="lognormal").exact()
    logged = hm.multilevel(rows, "log(reaction) ~ day + (1 | subject)").exact()
    pd.testing.assert_frame_equal(own.population(), logged.population())
    assert own.loo().sum() == pytest.approx(logged.loo().sum() - np.log(rows["reaction"]).sum())
    at = logged.population()["median"]
    expected = np.exp(at["Intercept"] + 9 * at["day"] + (at["tau[1|subject]"] ** 2 + at["sigma"] ** 2) / 2)
    assert own.means(at={"day": 9})["median"].item() == pytest.approx(expected, rel=3e-3)


def test_a_group_far_above_proportions_near_zero_does_not_throw_the_search():
    """In this data set, one group's rows curve the wrong way at the start, so a parabola through them has no top."""
    shares_below_truth = calibration.replicate("beta", 300)["shares"]
    assert all(0 < share < 1 for share in shares_below_truth.values())
