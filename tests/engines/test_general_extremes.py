"""Models of counts at their extremes: separated outcomes, and the tails of levels whose rows differ."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from test_general import SCALAR, VECTOR, build, effects_query, rows_distribution, simulate

import hiermodels as hm
from hiermodels.inference import nuts
from hiermodels.questions.validation import PROBS, standard_scores


def separated_model(kind, **options):
    rng, count = np.random.default_rng(5), 60
    table = pd.DataFrame({"g": np.arange(count) % 10, "c": rng.choice(list("abcd"), count)})
    table["x"], table["w"] = rng.normal(size=(2, count))
    y, c, x = rng.integers(2, size=count), table["c"], table["x"]
    table["high"], table["h"] = 1 * (x > 0), np.arange(count) // 12
    outcome, terms = {
        "two levels": (np.where(c == "b", 1, y * (c != "c")), "c + w"),
        "reference level": (y * (c != "a"), "c + w"),
        "crossed levels": (y * (c != "a"), "c + w + (1 | h)"),
        "a line": (1 * (x + table["w"] > 0), "x + w"),
        "a category": (table["high"], "high + w"),
        "a threshold": (table["high"], "x"),
    }[kind]
    return hm.multilevel(table.assign(y=outcome), f"y ~ {terms} + (1 | g)", family="binomial", **options)


@pytest.mark.parametrize("kind", ["two levels", "reference level", "crossed levels", "a line", "a category"])
def test_separation_gives_a_caution_and_clean_draws(kind):
    model = separated_model(kind)
    fit, integrator = model.fit(seed=0), model.hierarchy.integrator
    assert fit.diagnostics.ok and "separation" in model.hierarchy.prior_driven()[0]
    assert not (kind in ("two levels", "reference level") and fit.diagnostics.reruns)
    u = fit.run.unconstrained[0, :40]
    assert np.ptp(nuts.Sampler(integrator).log_density(u) - integrator.log_posterior(u)) < 0.05
    np.testing.assert_allclose(
        integrator.free_from_named(u, integrator.named_free(u)), u[:, integrator.parameters.transported :], atol=1e-6
    )


def test_the_long_tail_of_complete_separation_matches_a_grid():
    """With next to no spread, the posterior is that of a logistic regression."""
    model = separated_model("a threshold", priors={"tau[1|g]": hm.priors.HalfNormal(1e-3)})
    x, y = model.data["x"].to_numpy(), model.data["y"].to_numpy(float)
    slopes, cuts = np.geomspace(1, 1e5, 600), np.linspace(-1, 1, 1001)
    log_mass = np.array([special.log_expit((2 * y - 1) * s * (x - cuts[:, None])).sum(axis=1) for s in slopes])
    # One power of the slope is for its logarithmic steps, and one for the intercept, which is −slope × cut.
    mass = np.exp(log_mass).sum(axis=1) * slopes**2 * stats.t.pdf(slopes * x.std() / 2.5, 3)
    quantiles = np.interp(PROBS, (np.cumsum(mass) - mass / 2) / mass.sum(), slopes)
    draws = model.fit(seed=0).solution.drawn()["x"].reshape(4, -1)
    assert np.abs(standard_scores(draws, quantiles)).max() < 4


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
@pytest.mark.parametrize("tau", [0.1, 0.9])
def test_tails_with_unequal_risks_match_simulation(family, tau):
    table = simulate(family, groups=8, rows=15, tau=0.7, centre=-1, size=1)
    at, rng, count = (
        SCALAR | {"Intercept": -1.7, "x": 1.0, "tau[1|g]": tau, "dispersion": 0.5},
        np.random.default_rng(1),
        20_000,
    )
    integrator, conditional = build(table, "y ~ x + (1 | g)", family)
    point, groups = integrator.fixed(at), effects_query(range(8), [1.0])
    score, whole = (conditional.score(point, groups, True, whole) for whole in (False, True))
    for level, rows in table.groupby("g"):
        eta = at["Intercept"] + rows["x"].to_numpy() + tau * rng.normal(size=(count, 1))
        totals = rows_distribution(family, rows, eta, 0.5).rvs(random_state=rng).sum(axis=1)
        simulated = np.array([np.mean(totals <= rows["y"].sum()), np.mean(totals >= rows["y"].sum())])
        # Matching two moments is exact only for Poisson rows. For the others it may cost a tenth of the smaller tail.
        smaller = np.minimum(simulated, 1 - simulated) + 1 / count
        allowed = 4.5 * np.sqrt(smaller / count) + (0.01 if family == "poisson" else 0.1) * smaller
        found = np.array([score.lower_tail[0, level], score.upper_tail[0, level]])
        assert (np.abs(found - simulated) < allowed).all(), (found, simulated)
        assert whole.upper_tail[0, level] == pytest.approx(min(2 * found.min(), 1))
    assert np.isnan(whole.lower_tail).all()


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_the_joint_tail_of_two_effects_is_uniform_and_sees_an_odd_slope(family):
    levels, rng = 1000, np.random.default_rng(2)
    table = simulate(family, groups=levels, rows=12, size=10)
    covariance = [[0.9**2, -0.5 * 0.9 * 0.6], [-0.5 * 0.9 * 0.6, 0.6**2]]
    effects = rng.multivariate_normal([0, 0], covariance, levels)
    # Each is within two sds or so, but together they defy the correlation.
    effects[0] = 1.9, 1.3
    eta = -0.3 + effects[table["g"], 0] + (0.5 + effects[table["g"], 1]) * table["x"].to_numpy()
    table["y"] = rows_distribution(family, table, eta).rvs(random_state=rng)
    integrator, conditional = build(table, "y ~ x + (x | g)", family)
    score = conditional.score(integrator.fixed(VECTOR), effects_query(range(levels), [1.0, 0]), True, whole=True)
    p_values = score.upper_tail[0]
    assert np.isnan(score.lower_tail).all() and p_values[0] < 0.02
    assert stats.kstest(p_values[1:], "uniform").pvalue > 0.001
    assert stats.binomtest(int((p_values[1:] < 0.05).sum()), levels - 1, 0.05).pvalue > 0.001
