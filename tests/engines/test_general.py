"""Multilevel models of counts: the density, the graph, the conditionals and the sampler, against brute force."""

import numpy as np
import pandas as pd
import pytest
from marginal_graph import assert_graph_matches
from scipy import optimize, special, stats

from hiermodels import priors
from hiermodels.data.formula import FormulaDesign, read
from hiermodels.data.query import Pick, Query
from hiermodels.engines import general
from hiermodels.engines.general import layout, mode, routes, whitening
from hiermodels.engines.general.integrator import TERMS
from hiermodels.errors import DataError, ImproperPosteriorError
from hiermodels.families import FAMILIES
from hiermodels.inference import sampling
from hiermodels.parameters import take
from hiermodels.populations.shapes import NORMAL
from hiermodels.populations.student_t import StudentTShape

COUNTS = ["binomial", "poisson", "negative_binomial"]


def simulate(family, groups=6, rows=4, tau=0.8, centre=0.0, size=3.0, seed=0):
    rng = np.random.default_rng(seed)
    g, count = np.repeat(np.arange(groups), rows), groups * rows
    table = pd.DataFrame({"g": g, "outer": g // 2, "c": np.arange(count) % 3, "n": size})
    table["x"], table["w"] = rng.normal(1, 1, (2, count))
    eta = centre + 0.4 * table["x"] + tau * rng.normal(size=groups)[g]
    noise = rng.gamma(4, 1 / 4, count) if family == "negative_binomial" else 1
    binomial = family == "binomial"
    table["y"] = rng.binomial(int(size), special.expit(eta)) if binomial else rng.poisson(size * np.exp(eta) * noise)
    return table


def regression_of(table, formula, family):
    design, size = FormulaDesign(read(table, formula), residual=False), table["n"].to_numpy(float)
    with np.errstate(divide="ignore"):
        return design.regression(size) if family == "binomial" else design.regression(None, np.log(size))


def build(table, formula, family, given=None, shape=NORMAL):
    return general.build(regression_of(table, formula, family), FAMILIES[family], given or {}, shape)


def rows_distribution(family, table, eta, dispersion=None):
    size = table["n"].to_numpy()
    if family == "binomial":
        return stats.binom(size.astype(int), special.expit(eta))
    if family == "poisson":
        return stats.poisson(size * np.exp(eta))
    return stats.nbinom(dispersion**-2, 1 / (1 + size * np.exp(eta) * dispersion**2))


def on_a_grid(family, table, at, nodes=4001):
    """A level's effects (intercept, slope) on a fine grid, and the log of prior mass times likelihood at each."""
    axis, tau = np.linspace(-8, 8, nodes), at["tau[1|g]"]
    if "tau[x|g]" in at:
        u, v = (x.ravel() for x in np.meshgrid(axis, axis))
        rho = at["rho[1,x|g]"]
        effects = np.column_stack([tau * u, at["tau[x|g]"] * (rho * u + np.sqrt(1 - rho**2) * v)])
        log_mass = -(u**2 + v**2) / 2
    else:
        effects, log_mass = np.column_stack([tau * axis, 0 * axis]), -(axis**2) / 2
    eta = at["Intercept"] + effects[:, :1] + (at["x"] + effects[:, 1:]) * table["x"].to_numpy()
    log_likelihood = rows_distribution(family, table, eta, at.get("dispersion")).logpmf(table["y"].to_numpy())
    return effects, special.log_softmax(log_mass) + log_likelihood.sum(axis=1)


def effects_query(levels, weights, factor="g", coefficients=2):
    levels = np.asarray(levels)
    return Query(np.zeros((len(levels), coefficients)), {factor: Pick(levels, np.tile(weights, (len(levels), 1)))})


def copies(integrator, point, count, seed=0):
    return integrator.draw_integrated(take(point, np.zeros(count, int)), np.random.default_rng(seed))


SCALAR = {"Intercept": -0.3, "x": 0.5, "tau[1|g]": 0.9}
VECTOR = SCALAR | {"tau[x|g]": 0.6, "rho[1,x|g]": -0.5}
LEVEL_CASES = {
    "binomial": ("binomial", {"size": 5}, SCALAR),
    "one trial, tau of 4": ("binomial", {"size": 1, "tau": 4, "rows": 7}, SCALAR | {"tau[1|g]": 4.0}),
    "one row, tau of 12": ("binomial", {"size": 1, "rows": 1, "groups": 12}, SCALAR | {"tau[1|g]": 12.0}),
    "long groups": ("binomial", {"size": 1, "rows": 300, "groups": 2, "centre": 6}, SCALAR | {"Intercept": 7.0}),
    "few events": ("poisson", {"centre": -3.5, "tau": 2}, SCALAR | {"tau[1|g]": 3.0}),
    "negative binomial": ("negative_binomial", {}, SCALAR | {"dispersion": 0.6}),
    "binomial slopes": ("binomial", {"size": 1, "groups": 3, "rows": 6}, VECTOR | {"tau[1|g]": 3.0}),
    "poisson slopes": ("poisson", {"groups": 3, "size": 1}, VECTOR),
}


@pytest.mark.parametrize("name", LEVEL_CASES)
def test_levels_match_a_fine_grid(name):
    family, options, at = LEVEL_CASES[name]
    table, effects = simulate(family, **options), 2 if "tau[x|g]" in at else 1
    integrator, conditional = build(table, "y ~ x + (x | g)" if effects == 2 else "y ~ x + (1 | g)", family)
    point, levels, count = integrator.fixed(at), np.unique(table["g"]), 20_000
    query = effects_query(levels, np.eye(effects)[-1])
    found = conditional.group_log_likelihood(point, levels)[0]
    draws = conditional.draw(copies(integrator, point, count), query, np.random.default_rng(1))
    shrinkage, prior_sd = conditional.shrinkage(point, query)[0], at["tau[x|g]" if effects == 2 else "tau[1|g]"]
    for level, own in table.groupby("g"):
        grid, log_mass = on_a_grid(family, own, at, 241 if effects == 2 else 2001)
        assert found[level] == pytest.approx(special.logsumexp(log_mass), abs=3e-4)
        x, mass = grid[:, effects - 1], special.softmax(log_mass)
        mean = mass @ x
        sd = np.sqrt(mass @ (x - mean) ** 2)
        assert shrinkage[level] == pytest.approx((sd / prior_sd) ** 2, rel=5e-3)
        # Beyond two moments: a normal approximation would fail the third.
        for function in (lambda t: t, np.square, lambda t: t**3, np.cos):
            values = function((draws[:, level] - mean) / sd)
            assert abs(values.mean() - mass @ function((x - mean) / sd)) < 4.5 * values.std() / np.sqrt(count)
        assert len(np.unique(draws[:, level])) == count


@pytest.mark.parametrize("family", COUNTS)
def test_density_is_prior_times_likelihood_times_jacobian(family):
    table = simulate(family)
    table = pd.concat([table, table.iloc[:7]], ignore_index=True)
    integrator = build(table, "y ~ x + (1 | g)", family)[0].marginalised()
    u = np.random.default_rng(0).normal(0, 0.7, integrator.parameters.dimensions)
    nearby = u + 1e-6 * np.vstack([np.zeros(len(u)), np.eye(len(u))])
    points = integrator.points(integrator.parameters.constrain(nearby))
    reported = np.column_stack([points[name] for name in integrator.parameters.names])
    at = dict(zip(integrator.parameters.names, reported[0], strict=True))
    expected = np.linalg.slogdet((reported[1:] - reported[0]) / 1e-6)[1] - at["tau[1|g]"] - at.get("dispersion", 0)
    expected += stats.t.logpdf(at["x"], 3, 0, 2.5 / table["x"].std(ddof=0))
    expected += sum(special.logsumexp(on_a_grid(family, own, at)[1]) for _, own in table.groupby("g"))
    assert integrator.log_posterior(u[None])[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", COUNTS)
def test_density_with_sampled_effects_is_the_joint_one_times_the_jacobian(family):
    table = simulate(family, size=12)
    integrator, _ = build(table, "y ~ x + (x || g)", family)
    u = np.random.default_rng(0).normal(0, 0.7, integrator.parameters.dimensions)
    nearby = u + 1e-6 * np.vstack([np.zeros(len(u)), np.eye(len(u))])
    points, names = integrator.points(integrator.parameters.constrain(nearby)), integrator.parameters.names
    effects = integrator.named_free(nearby)["effects|g"]
    reported = np.column_stack([*(points[name] for name in names), effects.reshape(len(nearby), -1)])
    at, sd = dict(zip(names, reported[0], strict=False)), table["x"].std(ddof=0)
    expected = np.linalg.slogdet((reported[1:] - reported[0]) / 1e-6)[1] + stats.t.logpdf(at["x"], 3, 0, 2.5 / sd)
    expected += np.log(sd) - at["tau[1|g]"] - sd * at["tau[x|g]"] - at.get("dispersion", 0)
    expected += stats.norm.logpdf(effects[0], 0, [at["tau[1|g]"], at["tau[x|g]"]]).sum()
    intercept, slope = (effects[0] + [at["Intercept"], at["x"]])[table["g"]].T
    rows = rows_distribution(family, table, intercept + slope * table["x"].to_numpy(), at.get("dispersion"))
    assert integrator.log_posterior(u[None])[0] == pytest.approx(expected + rows.logpmf(table["y"]).sum(), abs=1e-4)


GRAPH_CASES = {
    "summed": ("negative_binomial", "y ~ x + (1 | g) + (1 | c)", {}),
    "summed slopes": ("poisson", "y ~ x + (x | g)", {}),
    "heavy tails": ("poisson", "y ~ x + (1 | g)", {}),
    "tables": ("binomial", "y ~ x + w + (1 | g)", {}),
    "slopes": ("binomial", "y ~ x + (x | g)", {}),
    "nested and crossed": ("negative_binomial", "y ~ x + (1 | g) + (1 | outer) + (x | c)", {}),
    "all sampled": ("poisson", "y ~ x + (x + w | g)", {"Intercept": priors.Normal(1, 2), "x": priors.Flat()}),
    "separated": ("binomial", "y ~ C(c) + (1 | g)", {}),
    "simplified": ("poisson", "y ~ x + (1 | g) + (1 | d)", {}),
}


@pytest.mark.parametrize("name", GRAPH_CASES)
def test_graph_and_gradient_match_numpy(name, monkeypatch):

    family, formula, given = GRAPH_CASES[name]
    table = simulate(family, **({"groups": 40, "rows": 8, "size": 30} if name in ("simplified", "tables") else {}))
    table["d"] = np.random.default_rng(0).integers(35, size=len(table))
    table["y"] *= 1 + table["d"] % 3 if name == "simplified" else 1
    table["y"] = np.where((name == "separated") & (table["c"] == 0), 0, table["y"])
    if name == "simplified":
        monkeypatch.setattr(whitening, "UPDATES_ANYWAY", 0)
        monkeypatch.setattr(whitening, "UPDATES_A_ROW", 0)
    monkeypatch.setattr(routes, "suits_nodes", lambda *_: name in ("summed", "summed slopes", "heavy tails"))
    monkeypatch.setattr(routes, "suits_tables", lambda _: name == "tables")
    monkeypatch.setattr(routes, "NODE_COUNTS", (128 if name == "heavy tails" else 32,))
    shape = StudentTShape(3.0) if name == "heavy tails" else NORMAL
    integrator, _ = build(table, formula, family, given, shape)
    parameters = integrator.parameters
    assert isinstance(integrator.route, routes.Tabulated) == (name == "tables")
    if shape.is_normal:
        assert bool(len(integrator.whitening.stretch)) == (name == "simplified")
        assert integrator.whitening.skew.bends.any() or name != "separated"

    def log_posterior(u):
        corrections = integrator.log_weights(u)
        return integrator.log_posterior(u) - (0 if corrections is None else corrections)

    u = np.random.default_rng(1).normal(-0.3, 0.6, (2, parameters.dimensions))
    assert_graph_matches(integrator, u, log_posterior, 1e-4 if integrator.is_summed else 1e-8, 1e-3)

    spreads = u[:, : len(parameters.sampled)]
    np.testing.assert_allclose(integrator.free_from_named(spreads, integrator.named_free(u)), u[:, len(spreads.T) :])
    again, _ = build(table, formula, family, parameters.priors, shape)
    np.testing.assert_allclose(again.log_posterior(u), integrator.log_posterior(u))


def assert_mean(draws, expected, extra_error=0.0):
    effective = effective_draws(draws)
    assert abs(draws.mean() - expected) < 4 * np.hypot(draws.std() / np.sqrt(effective), extra_error)


def effective_draws(draws):
    from arviz_stats.base import array_stats

    return array_stats.ess(draws.reshape(4, -1), chain_axis=0, draw_axis=1, method="mean")


def fit(integrator):
    sampled = sampling.sample(integrator, sampling.Settings(), 1)
    assert sampled.diagnostics.ok and sampled.diagnostics.errors["quadrature"] < 0.01
    return sampled


def test_crossed_posterior_matches_importance_sampling_of_the_joint_model():
    table = simulate("binomial", groups=4, rows=3, size=2)
    given = {"Intercept": priors.Normal(0, 1), "x": priors.Normal(0, 0.7)}
    integrator, conditional = build(table, "y ~ x + (1 | g) + (1 | c)", "binomial", given)
    points, rng, count = fit(integrator).points, np.random.default_rng(2), 400_000
    taus, betas = rng.exponential(size=(2, count, 1)), rng.normal(0, [1, 0.7], (count, 2))
    first, second = taus[0] * rng.normal(size=(count, 4)), taus[1] * rng.normal(size=(count, 3))
    eta = betas[:, :1] + betas[:, 1:] * table["x"].to_numpy() + first[:, table["g"]] + second[:, table["c"]]
    weights = special.softmax(eta @ table["y"].to_numpy() - 2 * np.logaddexp(0, eta).sum(axis=1))
    row = conditional.draw(points, integrator.layout.regression.query()[[0]], rng)[:, 0]
    pairs = [(points["tau[1|g]"], taus[0, :, 0]), (points["tau[1|c]"], taus[1, :, 0]), (row, eta[:, 0])]
    for draws, prior_draws in [*pairs, (points["Intercept"], betas[:, 0]), (points["x"], betas[:, 1])]:
        for power in (1, 2):
            mean = weights @ prior_draws**power
            assert_mean(draws**power, mean, np.linalg.norm(weights * (prior_draws**power - mean)))


def test_tables_give_the_posterior_that_the_rows_give(monkeypatch):
    """The tables are tilted by 0.3 sds, so that their draws would fail without the weights."""
    table, formula = simulate("binomial", groups=30, rows=40, size=1), "y ~ x + w + (1 | g)"
    exact = fit(build(table, formula, "binomial")[0]).points
    monkeypatch.setattr(routes, "suits_tables", lambda _: True)
    integrator, _ = build(table, formula, "binomial")
    integrator.route.tables.shared.dense[0, 1] += 0.3 / (exact["x"].std() * table["x"].std())
    points = fit(integrator).points
    for name in ("x", "w", "Intercept", "tau[1|g]"):
        assert_mean(points[name], exact[name].mean(), exact[name].std() / np.sqrt(effective_draws(exact[name])))
    monkeypatch.setattr(integrator, "log_weights", lambda u: None)
    assert fit(integrator).points["x"].mean() - exact["x"].mean() > 0.2 * exact["x"].std()


@pytest.mark.parametrize(
    ("options", "formula", "route"),
    [
        ({"groups": 20, "rows": 30}, "y ~ x + (1 | g)", routes.Sampled),
        ({"groups": 100, "rows": 3, "size": 1, "tau": 3}, "y ~ x + (1 | g)", routes.Summed),
        ({"groups": 2500, "rows": 2, "size": 20}, "y ~ x + (1 | g)", routes.Summed),
        ({"groups": 100, "rows": 120, "size": 1}, "y ~ x + (1 | g)", routes.Tabulated),
        ({"groups": 100, "rows": 120, "size": 1}, "y ~ x + (1 | g) + (1 | c)", routes.Tabulated),
        ({"groups": 100, "rows": 120, "size": 1}, "y ~ x + (x | g)", routes.Sampled),
    ],
)
def test_the_route_goes_by_the_data(options, formula, route):
    assert type(build(simulate("binomial", **options), formula, "binomial")[0].route) is route


@pytest.mark.parametrize(("events", "route"), [(0, routes.Sampled), (10, routes.Sampled), (100, routes.Tabulated)])
def test_a_category_with_few_events_keeps_the_rows_in_the_sampler(events, route):
    table = simulate("binomial", groups=100, rows=120, size=1)
    table["rare"] = 1.0 * (np.arange(len(table)) % 29 == 0)
    table.loc[table["rare"] == 1, "y"] = 1 * (np.arange(table["rare"].sum()) < events)
    assert type(build(table, "y ~ x + rare + (1 | g)", "binomial")[0].route) is route


def test_a_fit_without_the_largest_factor_s_effects_gets_them_from_their_conditional():
    table = simulate("poisson", size=10)
    integrator, _ = build(table, "y ~ x + (1 | g)", "poisson")
    count, at = 4000, SCALAR | {"Intercept": 0.0}
    spreads, named = np.full((count, 1), np.log(at["tau[1|g]"])), {"coefficients": np.tile([0.0, 0.5], (count, 1))}
    effects = integrator.named_free(np.hstack([spreads, integrator.free_from_named(spreads, named)]))["effects|g"]
    for level, own in table.groupby("g"):
        grid, log_mass = on_a_grid("poisson", own, at)
        for power in (1, 2):
            assert_mean(effects[:, level, 0] ** power, special.softmax(log_mass) @ grid[:, 0] ** power)


def test_billions_of_trials_match_the_normal_limit():
    table = simulate("binomial", groups=10, rows=1, size=5e9)
    points = fit(build(table, "y ~ 1 + (1 | g)", "binomial")[0]).points
    logits, tau = special.logit(table["y"] / table["n"]), np.linspace(0.05, 12, 4000)
    mass = special.softmax(-tau - 9 * np.log(tau) - 10 * logits.var(ddof=0) / (2 * tau**2))
    assert_mean(points["tau[1|g]"], mass @ tau)
    assert_mean((points["Intercept"] - logits.mean()) ** 2, mass @ tau**2 / 10)


def test_separation_has_a_posterior_but_no_maximum():
    table = simulate("binomial", groups=10, rows=6, size=1)
    table["rare"] = (table["c"] == 0) * 1.0
    assert general.separated(regression_of(table, "y ~ x + rare + (1 | g)", "binomial"), FAMILIES["binomial"]) == []
    table.loc[table["c"] == 0, "y"] = 0
    integrator, _ = build(table, "y ~ x + rare + (1 | g)", "binomial")
    for family in ("binomial", "poisson"):
        assert general.separated(regression_of(table, "y ~ x + rare + (1 | g)", family), FAMILIES[family]) == ["rare"]
    assert np.quantile(fit(integrator).points["rare"], 0.975) < -2
    with pytest.raises(DataError, match=r"'rare'.*fit\(\)"):
        integrator.maximum_likelihood()
    with pytest.raises(ImproperPosteriorError, match='"rare": hm.priors.Normal'):
        build(table, "y ~ x + rare + (1 | g)", "binomial", {"rare": priors.Flat()})


@pytest.mark.parametrize("family", COUNTS)
def test_maximum_likelihood_matches_brute_force(family):
    table = simulate(family, groups=8, rows=5)
    integrator, _ = build(table, "y ~ x + (1 | g)", family)
    names, point = integrator.parameters.names, integrator.maximum_likelihood()

    def loss(x):
        at = dict(zip(names, x, strict=True))
        return -sum(special.logsumexp(on_a_grid(family, own, at, 301)[1]) for _, own in table.groupby("g"))

    found = np.array([point[name][0] for name in names])
    np.testing.assert_allclose(found, optimize.minimize(loss, found + 0.03, tol=1e-3).x, atol=1e-3)


def test_a_spread_of_zero_and_sampled_factors_serve_draws():
    table = simulate("poisson", groups=8, rows=6, size=50)
    integrator, conditional = build(table, "y ~ x + (1 | g) + (1 | c)", "poisson")
    rng, at = np.random.default_rng(0), {"Intercept": 0.1, "x": 0.4, "tau[1|g]": 0.0, "tau[1|c]": 0.5}
    points = copies(integrator, integrator.fixed(at), 4000)
    assert not conditional.draw(points, effects_query([0, 99], [1.0]), rng).any()
    own = table[table["c"] == 0]
    grid, log_mass = on_a_grid("poisson", own, at | {"tau[1|g]": 0.5})
    mass, draws = special.softmax(log_mass), conditional.draw(points, effects_query([0], [1.0], "c"), rng)[:, 0]
    mean = mass @ grid[:, 0]
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, mass @ (grid[:, 0] - mean) ** 2)
    shrinkage = conditional.shrinkage(take(points, slice(50)), effects_query([0], [1.0], "c"))
    assert shrinkage.mean() == pytest.approx(mass @ (grid[:, 0] - mean) ** 2 / 0.25, rel=0.05)
    score = conditional.score(take(points, slice(50)), effects_query([0], [1.0], "c"), True)
    assert score.lower_tail.mean() == pytest.approx(special.ndtr(mean / 0.5), abs=0.01)


def test_unseen_levels_offsets_and_the_inverse_link():
    integrator, conditional = build(simulate("poisson"), "y ~ x + (x | g)", "poisson")
    weights = np.array([[1.0, 2], [1, 2], [1, 2]])
    query = Query(weights, {"g": Pick(np.array([6, 6, 7]), weights)}, np.array([0.0, 1, 0]), natural=True)
    draws = np.log(
        conditional.draw(copies(integrator, integrator.fixed(VECTOR), 8000), query, np.random.default_rng(0))
    )
    np.testing.assert_allclose(draws[:, 1], draws[:, 0] + 1)
    deviations = draws - 0.7
    assert_mean(deviations[:, 0] ** 2, 0.9**2 + 4 * 0.6**2 - 4 * 0.5 * 0.9 * 0.6)
    assert_mean(deviations[:, 0] * deviations[:, 2], 0)


@pytest.mark.parametrize("family", COUNTS)
@pytest.mark.parametrize("tau", [0.05, 0.5, 2.0])
def test_tails_are_those_of_the_total_and_count_the_observed_value(family, tau):
    table = simulate(family, groups=8, rows=3, tau=1.5, centre=-1.5, size=6)
    at = {"Intercept": -1.0, "x": 0.0, "tau[1|g]": tau, "dispersion": 0.5}
    integrator, conditional = build(table, "y ~ x + (1 | g)", family)
    score = conditional.score(integrator.fixed(at), effects_query(range(8), [1.0]), True)
    u, totals = np.linspace(-9, 9, 2001)[:, None], table.groupby("g")[["y", "n"]].sum()
    total = rows_distribution(family, totals, -1 + tau * u, 0.5 / np.sqrt(3))
    mass = special.softmax(-(u[:, 0] ** 2) / 2)
    np.testing.assert_allclose(score.lower_tail[0], mass @ total.cdf(totals["y"]), rtol=0.02, atol=1e-7)
    np.testing.assert_allclose(score.upper_tail[0], mass @ total.sf(totals["y"] - 1), rtol=0.02, atol=1e-7)


def test_three_effects_a_level_are_scored_with_their_effects_integrated_out():
    table = simulate("binomial", groups=4, rows=8)
    integrator, conditional = build(table, "y ~ x + (x + w | g)", "binomial")
    at = VECTOR | {"tau[w|g]": 1e-3, "rho[1,w|g]": 0.0, "rho[x,w|g]": 0.0}
    points = copies(integrator, integrator.fixed(at), 2)
    assert points[TERMS].shape == (2, 14)
    expected = [special.logsumexp(on_a_grid("binomial", own, at, 161)[1]) for _, own in table.groupby("g")]
    score = conditional.score(points, effects_query(range(4), [1.0, 0, 0]), True)
    np.testing.assert_allclose(score.log_predictive, [expected] * 2, atol=0.03)


@pytest.mark.parametrize("family", COUNTS)
def test_rows_without_trials_or_exposure_change_nothing(family):
    table = simulate(family)
    empty = table.iloc[:3].assign(n=0.0, y=0, g=[0, 6, 6])
    found = []
    for data in (table, pd.concat([table, empty], ignore_index=True)):
        integrator, conditional = build(data, "y ~ x + (1 | g)", family)
        point = integrator.fixed(SCALAR | {"dispersion": 0.5})
        found.append(conditional.score(point, effects_query(np.unique(data["g"]), [1.0]), True))
    np.testing.assert_allclose(found[1].log_predictive[0], [*found[0].log_predictive[0], 0], atol=1e-4)
    assert found[1].lower_tail[0, -1] == found[1].upper_tail[0, -1] == 1


def test_refusals(monkeypatch):
    table, formula = simulate("binomial"), "y ~ x + (1 | g)"
    for outcome, reason in ((0, "no events at all"), (3, "Every trial is an event")):
        with pytest.raises(ImproperPosteriorError, match=f'{reason}.*"Intercept": hm.priors.Normal'):
            build(table.assign(y=outcome), formula, "binomial")
        build(table.assign(y=outcome), formula, "binomial", {"Intercept": priors.Normal(0, 10)})
    with pytest.raises(ImproperPosteriorError, match="proper prior"):
        build(table, formula, "binomial", {"tau[1|g]": priors.Flat()})
    with pytest.raises(ValueError, match="Flat, Normal or StudentT"):
        build(table, formula, "binomial", {"x": priors.HalfNormal(1)})
    monkeypatch.setattr(layout, "MOST_CROSSED_EFFECTS", 2)
    build(table, formula + " + (1 | outer)", "binomial")
    with pytest.raises(DataError, match="3 effects of 'c' are past the limit of 2 crossed"):
        build(table, formula + " + (1 | c)", "binomial")


def test_maximum_likelihood_on_the_boundary_serves_draws():
    table = simulate("poisson", groups=6, rows=3).assign(y=lambda table: 2 + table["c"], x=lambda table: table["c"])
    for formula, weights in (("y ~ x + (x | g)", [1.0, 0]), ("y ~ x + (1 | g) + (1 | outer)", [1.0])):
        integrator, conditional = build(table, formula, "poisson")
        point = integrator.maximum_likelihood()
        assert all(point[name][0] == 0 for name in integrator.parameters.spreads)
        query = effects_query(range(7), weights)
        assert not conditional.draw(copies(integrator, point, 5), query, np.random.default_rng(0)).any()


def test_sparse_and_dense_solvers_agree(monkeypatch):
    table, found = simulate("poisson", groups=400, rows=2, size=20), []
    at = SCALAR | {"Intercept": 0.0, "tau[1|outer]": 0.5}
    for always_dense in (0, 1000):
        monkeypatch.setattr(mode, "ALWAYS_DENSE", always_dense)
        integrator, _ = build(table, "y ~ x + (1 | g) + (1 | outer)", "poisson")
        found.append(copies(integrator, integrator.fixed(at), 3)[TERMS])
    np.testing.assert_allclose(*found, atol=1e-6)
