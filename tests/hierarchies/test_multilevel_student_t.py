"""Multilevel models with a Student-t population, against brute force and against the one-level model."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hiermodels as hm
from hiermodels.errors import NoExactSolutionError
from hiermodels.inference import nuts
from hiermodels.parameters import take

FAMILIES = ["normal", "binomial", "poisson", "negative_binomial"]
AT = {"Intercept": 0.2, "x": 0.5, "sigma": 0.9, "dispersion": 0.6}


def rows_distribution(family, eta, at=AT):
    if family == "normal":
        return stats.norm(eta, at["sigma"])
    if family == "binomial":
        return stats.binom(8, special.expit(eta))
    mean, shape = np.exp(np.clip(eta, -30, 30)), at["dispersion"] ** -2
    return stats.poisson(mean) if family == "poisson" else stats.nbinom(shape, shape / (shape + mean))


def log_probability(family, eta, y):
    rows = rows_distribution(family, eta)
    return rows.logpdf(y) if family == "normal" else rows.logpmf(y)


def simulated(family, formula="y ~ x + (1 | g)", **options):
    """Group 0 lies far above the rest, and group 1 so far below that it has no events."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(8), 4)[:-2]
    x, effects = rng.normal(1, 1, len(g)), np.append([4, -9], 0.3 * rng.normal(size=6))
    y = rows_distribution(family, 0.5 * x + effects[g]).rvs(random_state=rng)
    table, trials = pd.DataFrame({"y": y, "x": x, "g": g, "n": 8}), "n" if family == "binomial" else None
    return table, hm.multilevel(table, formula, family=family, trials=trials, **{"population": "student_t"} | options)


def on_a_grid(family, rows, tau, nu, column=1.0):
    """Values of a level's effect, the log prior mass of each, and the rows' predictors."""
    u = np.linspace(-18, 18, 12001)
    effect = tau * np.sinh(u)
    log_prior = stats.t.logpdf(np.sinh(u), nu) + np.log(np.cosh(u) * (u[1] - u[0]))
    return effect, log_prior, AT["Intercept"] + AT["x"] * rows["x"].to_numpy() + effect[:, None] * column


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("tau", "nu", "term"), [(0.4, 4, "1"), (0.001, 4, "1"), (1.5, 1.5, "1"), (0.2, 4, "x")])
def test_levels_match_a_fine_grid(family, tau, nu, term):
    table, model = simulated(family, "y ~ x + (1 | g)" if term == "1" else "y ~ x + (0 + x | g)", nu=nu)
    hierarchy, at, count = model.hierarchy, AT | {f"tau[{term}|g]": tau}, 3000
    point = hierarchy.integrator.fixed({name: at[name] for name in hierarchy.parameters.names})
    groups, conditional = hierarchy.layout.groups(hierarchy.layout.effect()), hierarchy.conditional
    score = conditional.score(point, groups, True)
    draws = conditional.draw(take(point, np.zeros(count, int)), groups, np.random.default_rng(1)) - score.centre
    for level, rows in table.groupby("g"):
        effect, log_prior, eta = on_a_grid(family, rows, tau, nu, 1.0 if term == "1" else rows["x"].to_numpy())
        log_mass = log_prior + log_probability(family, eta, rows["y"].to_numpy()).sum(axis=1)
        assert score.log_predictive[0, level] == pytest.approx(special.logsumexp(log_mass), abs=2e-3)
        mass = special.softmax(log_mass)
        positions = np.interp(draws[:, level], effect, np.cumsum(mass) - mass / 2)
        assert stats.kstest(positions, "uniform").pvalue > 1e-5
        if family == "poisson" and term == "1":
            total = stats.poisson(np.exp(np.minimum(eta, 30)).sum(axis=1))
            tails = np.exp(log_prior) @ np.transpose([total.cdf(rows["y"].sum()), total.sf(rows["y"].sum() - 1)])
            assert [score.lower_tail[0, level], score.upper_tail[0, level]] == pytest.approx(tails, rel=0.02)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_joint_graph_has_the_same_rows_and_population(family):
    model = simulated(family, nu=3)[1]
    graph = model.to_pymc()
    offsets, tau = graph["1|g offset"], graph["tau[1|g]"]
    effects = graph["1|g"].eval({offsets: np.ones(8), tau: 0.7}, mode="FAST_COMPILE")
    nu, centre, stretch = (
        x.eval({tau: 0.7}, on_unused_input="ignore", mode="FAST_COMPILE") for x in offsets.owner.inputs[2:]
    )
    assert (offsets.owner.op.name, nu.item(), centre.item()) == ("t", 3, 0)
    np.testing.assert_allclose(effects * stretch, 0.7)
    assert "StudentT(3, 0; tau[1|g])" in str(model)


def test_an_intercept_with_known_errors_is_the_one_level_model():
    table = pd.DataFrame({"y": [0.1, -0.3, 0.4, 0.0, 0.2, -0.1, 6.0], "se": np.linspace(0.2, 0.5, 7), "g": range(7)})
    prior, shape = hm.priors.HalfNormal(1), {"population": "student_t", "nu": 3, "se": "se"}
    ours = hm.multilevel(table, "y ~ 1 + (1 | g)", priors={"tau[1|g]": prior}, **shape).exact()
    theirs = hm.normal_normal(table, estimate="y", group="g", priors={"tau": prior, "mu": hm.priors.Flat()}, **shape)
    theirs, five = theirs.exact(), ["median", "lower", "upper", "mean", "sd"]
    np.testing.assert_allclose(ours.population()[five], theirs.population().loc[["mu", "tau"], five], atol=3e-3)
    np.testing.assert_allclose(ours.predict(table, effect=True)[five], theirs.groups()[five], atol=3e-3)
    np.testing.assert_allclose(ours.groups()["shrinkage"], theirs.groups()["shrinkage"], atol=3e-3)
    new = {"g": [99], "se": [0.5]}
    np.testing.assert_allclose(ours.predict(new)[five[:3]], theirs.predict(new)[five[:3]], atol=0.01)
    for own, other in (("sd[g]", "sd_theta"), ("I2", "I2")):
        assert ours.heterogeneity()["median"][own] == pytest.approx(theirs.heterogeneity()["median"][other], rel=5e-3)
    np.testing.assert_allclose(ours.outliers()["p_value"][:6], theirs.outliers()["p_value"][:6], rtol=0.02)
    best = [each.model.empirical_bayes().predict(table, effect=True)["median"] for each in (ours, theirs)]
    np.testing.assert_allclose(*best, atol=2e-3)


@pytest.mark.parametrize("family", ["normal", "negative_binomial"])
def test_a_fit_has_the_density_of_its_twin_and_survives_saving(family, tmp_path):
    model = simulated(family)[1]
    fit, integrator = model.fit(seed=0), model.hierarchy.integrator
    assert fit.diagnostics.ok and not fit.diagnostics.reruns
    u = fit.run.unconstrained[0, :50].copy()
    u[:10, 0] -= 6
    assert np.ptp(nuts.Sampler(integrator).log_density(u) - integrator.log_posterior(u)) < 2e-3
    loaded = hm.load(fit.save(tmp_path / "fit.nc"))
    assert "Student-t" in loaded.model.title
    pd.testing.assert_frame_equal(loaded.groups(), fit.groups(), atol=1e-6)
    with pytest.raises(NoExactSolutionError, match=r"fit\(\)"):
        model.exact()


def test_moments_that_the_t_lacks_are_not_reported():
    posterior = simulated("normal", "y ~ 1 + (1 | g)", nu=2)[1].empirical_bayes()
    layout = posterior.solution.layout
    exists = posterior.model.hierarchy.tails.of_query(layout.unseen(layout.effect()))
    assert exists[:, 0].tolist() == [True, False]
    with pytest.raises(ValueError, match="no variance"):
        posterior.model.hierarchy.heterogeneity()


def test_fit_many_passes_the_population():
    table, model = simulated("normal", nu=2)
    options = {"formula": "y ~ x + (1 | g)", "population": "student_t", "nu": 2, "method": "empirical-bayes"}
    fits = hm.fit_many(table.assign(site="a"), "site", workers=1, **options)
    np.testing.assert_allclose(fits.population["median"], model.empirical_bayes().population()["median"])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (x | g)", {}, r'hm.multilevel\(data, "y ~ x \+ \(x \| g\)", family="binomial", trials="n"\)'),
        ("y ~ x + (1 | g)", {"population": "spike_slab"}, "hm.normal_normal"),
        ("y ~ x + (1 | g)", {"population": "normal", "nu": 3}, "nu belongs to population='student_t'"),
        ("y ~ x + (1 | g)", {"nu": 0}, "from 1 to 100"),
    ],
)
def test_what_does_not_apply_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        simulated("binomial", formula, **options)
