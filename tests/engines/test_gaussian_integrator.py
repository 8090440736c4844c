"""The structured solver for normal outcomes against a plain dense one."""

from dataclasses import replace

import numpy as np
import pytest
from dense_twin import DESIGNS, Dense, covariance, design, factor, random_query, regression
from numpy.testing import assert_allclose
from scipy import optimize, stats

from hiermodels import priors
from hiermodels.data.query import Pick, Query
from hiermodels.engines import gaussian
from hiermodels.errors import DataError, ImproperPosteriorError
from hiermodels.parameters import take


class Case:
    """A model, three points near its start, and the dense twin at each."""

    def __init__(self, data, given):
        self.data, self.given, self.rng = data, given, np.random.default_rng(1)
        self.integrator, self.conditional = gaussian.build(data, given)
        parameters = self.integrator.parameters
        self.u = 0.7 * self.rng.normal(size=(3, parameters.dimensions))
        self.u[:, : parameters.transported] += parameters.start()
        self.values = parameters.constrain(self.u)
        self.points = self.integrator.points(self.values)
        names = [name for name in parameters.names if name not in parameters.coefficients]
        self.reported = [{name: self.points[name][i] for name in names} for i in range(3)]
        self.twins = [Dense(data, given, reported) for reported in self.reported]

    def groups(self, own, column=0):
        count = len(own.labels)
        weights = np.tile(np.eye(len(own.effects))[column], (count, 1))
        return Query(np.ones((count, len(self.data.coefficients))), {own.name: Pick(np.arange(count), weights)})


@pytest.fixture(scope="module", params=DESIGNS)
def case(request):
    return Case(*design(request.param))


def assert_draws_match(draws, mean, covariance):
    """Every mean and covariance is within five Monte Carlo errors."""
    variance, count = np.diag(covariance), len(draws)
    assert np.abs((draws.mean(axis=0) - mean) / np.sqrt(variance / count)).max() < 5
    error = np.sqrt((np.outer(variance, variance) + covariance**2) / count)
    assert np.abs((np.cov(draws.T) - covariance) / error).max() < 5


def test_the_designs_take_the_routes_they_are_named_for():
    routes = {kind: gaussian.build(*design(kind))[0].structure for kind in ("nested", "crossed", "mixed")}
    found = {kind: ([t.name for t in own.nested], [t.name for t in own.crossed]) for kind, own in routes.items()}
    assert found == {"nested": (["b", "c"], []), "crossed": ([], ["d", "e"]), "mixed": (["b"], ["d"])}


def test_density(case):
    assert_allclose(case.integrator.log_likelihood(case.values), [t.log_likelihood for t in case.twins], rtol=1e-9)


def test_many_distinct_variances_are_interpolated():
    rng = np.random.default_rng(0)
    variances, x = np.exp(rng.normal(size=300)), rng.normal(size=300)
    case = Case(regression(x + 2 * rng.normal(size=300), [factor("a", np.arange(300))], [x], variances), {})
    assert len(case.integrator.solver.node_sums.counts) < 100
    test_density(case)
    test_marginals_of_any_levels(case)


def test_marginals_of_any_levels(case):
    for query in (random_query(case.data, case.rng), case.data.query()):
        mean, variance = case.conditional.marginal(case.points, query).moments()
        for i, twin in enumerate(case.twins):
            assert_allclose(mean[i], twin.moments(query)[0], rtol=1e-7, atol=1e-7)
            assert_allclose(variance[i], np.diag(twin.moments(query)[1]), rtol=1e-7)


def test_coefficients(case):
    for j, name in enumerate(case.data.coefficients):
        mean, variance = case.integrator.integrated_parameter(name, case.points).moments()
        assert_allclose(mean[:, 0], [twin.mean[j] for twin in case.twins], rtol=1e-7)
        assert_allclose(variance[:, 0], [twin.covariance[j, j] for twin in case.twins], rtol=1e-7)


def test_draws_are_joint(case):
    query, rng = random_query(case.data, case.rng), np.random.default_rng(2)
    drawn = case.integrator.draw_integrated(take(case.points, np.zeros(4000, int)), rng)
    assert_draws_match(case.conditional.draw(drawn, query, rng), *case.twins[0].moments(query))


def test_fixed_coefficients_condition_the_effects(case):
    twin, count = case.twins[0], len(case.data.coefficients)
    coefficients = twin.mean[:count] + np.sqrt(np.diag(twin.covariance)[:count])
    points = case.integrator.fixed(case.reported[0] | dict(zip(case.data.coefficients, coefficients, strict=True)))
    query = random_query(case.data, case.rng)
    gain = twin.matrix(query) @ twin.covariance[:, :count] @ np.linalg.inv(twin.covariance[:count, :count])
    mean, joint = twin.moments(query)
    found = case.conditional.marginal(points, query).moments()
    assert_allclose(found[0][0], mean + gain @ (coefficients - twin.mean[:count]), rtol=1e-6, atol=1e-6)
    assert_allclose(found[1][0], np.diag(joint - gain @ twin.covariance[:count, :count] @ gain.T), rtol=1e-6)


def test_spreading_a_coefficient_keeps_its_moments():
    case = Case(*design("crossed"))
    spread, weights = case.integrator.spread_integrated(case.points, ["x0", "Intercept"], 100)
    values = np.array([case.integrator.parameter(name, spread) for name in ("Intercept", "x0")]).reshape(2, 3, -1)
    for i, twin in enumerate(case.twins):
        assert_allclose(values[:, i] @ weights, twin.mean[:2], rtol=1e-7)
        assert_allclose(np.cov(values[:, i], aweights=weights, ddof=0), twin.covariance[:2, :2], rtol=1e-7)


def test_scores_match_a_solution_without_the_group(case):
    own, twin = case.data.largest, case.twins[1]
    score, whole = (case.conditional.score(case.points, case.groups(own), True, whole) for whole in (False, True))
    for level in (0, 3, 7, len(own.labels) - 1):
        rows = own.codes == level
        without = Dense(case.data, case.given, case.reported[1], ~rows)
        assert score.log_predictive[1, level] == pytest.approx(twin.log_likelihood - without.log_likelihood, rel=1e-6)
        assert score.centre[1, level] == pytest.approx(without.mean[: len(case.data.coefficients)].sum(), rel=1e-6)

        mean, joint = without.moments(case.data.query()[rows])
        scaled = own.columns[rows] / np.sqrt(twin.noise[rows, None])
        estimator = np.linalg.pinv(scaled) / np.sqrt(twin.noise[rows])
        gap = estimator @ (case.data.outcome[rows] - mean)
        spread = estimator @ (joint + np.diag(twin.noise[rows])) @ estimator.T
        rank = np.linalg.matrix_rank(scaled)
        tail = stats.norm.sf(gap[0] / np.sqrt(spread[0, 0])) if rank == len(gap) else np.nan
        assert_allclose([score.upper_tail[1, level], score.lower_tail[1, level]], [tail, 1 - tail], atol=1e-7)
        distance = gap @ np.linalg.pinv(spread, rtol=1e-10) @ gap
        assert whole.upper_tail[1, level] == pytest.approx(stats.chi2.sf(distance, rank), rel=1e-5)


def test_group_log_likelihood_and_its_posterior_mean(case):
    own, rng = case.data.largest, np.random.default_rng(3)
    drawn = case.integrator.draw_integrated(take(case.points, np.zeros(2000, int)), rng)
    found = case.conditional.group_log_likelihood(drawn, np.arange(len(own.labels)))
    rest = case.data.query()
    del rest.picks[own.name]
    centre = case.conditional.draw(take(drawn, [0]), rest, rng)[0]
    for level in (0, 5, len(own.labels) - 1):
        rows = own.codes == level
        joint = own.columns[rows] @ covariance(own, case.reported[0]) @ own.columns[rows].T
        density = stats.multivariate_normal(centre[rows], joint + np.diag(case.twins[0].noise[rows]))
        assert found[0, level] == pytest.approx(density.logpdf(case.data.outcome[rows]), rel=1e-7)
    expected = case.conditional.score(case.points, case.groups(own), True).log_likelihood[0]
    assert (np.abs(found.mean(axis=0) - expected) < 5 * found.std(axis=0) / np.sqrt(len(found))).all()


def test_scores_of_other_factors_use_the_cavity():
    case = Case(*design("nested"))
    own, twin = case.data.factors[2], case.twins[0]
    prior = covariance(own, case.reported[0])
    slopes = replace(case.groups(own, 1), coefficients=np.zeros((len(own.labels), 3)))
    mean, joint = twin.moments(slopes)
    z = mean / np.sqrt(prior[1, 1] - np.diag(joint))
    assert_allclose(case.conditional.score(case.points, slopes, True).lower_tail[0], stats.norm.cdf(z), atol=1e-7)
    mean, joint = twin.moments(Query(np.zeros((2, 3)), {own.name: Pick(np.array([2, 2]), np.eye(2))}))
    tail = stats.chi2.sf(mean @ np.linalg.solve(prior - joint, mean), 2)
    assert case.conditional.score(case.points, slopes, True, True).upper_tail[0, 2] == pytest.approx(tail, rel=1e-6)


def test_points_from_a_fit_to_other_rows_are_read_as_reported():
    case = Case(*design("slopes"))
    own = case.data.largest
    kept = own.codes > 5
    x = case.data.columns[kept, 1]
    other = gaussian.build(regression(case.data.outcome[kept], [factor("a", own.codes[kept], [x])], [x]), {})[0]
    found = case.conditional.score(other.fixed(case.reported[0]), case.groups(own), False).log_predictive[0]
    assert_allclose(found, case.conditional.score(case.points, case.groups(own), True).log_predictive[0], rtol=1e-8)


def test_a_group_that_alone_fixes_a_coefficient_has_no_score():
    data, _ = design("one")
    own = data.largest
    case = Case(regression(data.outcome, [own], [(own.codes == 2).astype(float)]), {})
    predictive = case.conditional.score(case.points, case.groups(own), True).log_predictive
    assert (np.isnan(predictive) == (np.arange(len(own.labels)) == 2)).all()


def test_shrinkage_of_a_nested_model():
    case = Case(*design("known"))
    outer, inner = case.data.factors
    tau, outer_tau = (case.reported[0][f"tau[1|{name}]"] for name in "ab")
    information = np.bincount(inner.codes, 1 / case.data.size)
    assert_allclose(case.conditional.shrinkage(case.points, case.groups(inner))[0], 1 / (1 + information * tau**2))
    parents = outer.codes[np.unique(inner.codes, return_index=True)[1]]
    pooled = np.bincount(parents, 1 / (1 / information + tau**2))
    assert_allclose(case.conditional.shrinkage(case.points, case.groups(outer))[0], 1 / (1 + pooled * outer_tau**2))


@pytest.mark.parametrize("name", ["a", "b"])
def test_a_spread_of_zero(name):
    case = Case(*design("known"))
    reported = case.reported[0] | {f"tau[1|{name}]": 0.0}
    points = case.integrator.fixed(reported)
    twin = Dense(case.data, {}, reported)
    assert case.integrator.log_likelihood(points)[0] == pytest.approx(twin.log_likelihood, rel=1e-9)
    (own,) = (own for own in case.data.factors if own.name == name)
    deviations = replace(case.groups(own), coefficients=np.zeros((len(own.labels), 3)))
    for cut, below, expected in [(0, True, 0), (0, False, 0), (0.1, True, 1), (-0.1, False, 1)]:
        assert (case.conditional.probability(points, deviations, cut, below) == expected).all()
    assert (case.conditional.shrinkage(points, deviations) == 1).all()
    nearly = case.integrator.fixed(reported | {f"tau[1|{name}]": 1e-3})
    at_zero, near = (case.conditional.score(own, deviations, True).upper_tail for own in (points, nearly))
    assert_allclose(at_zero, near, atol=1e-4)


@pytest.mark.parametrize("kind", ["one", "known", "priors"])
def test_maximum_likelihood(kind):
    data, given = design(kind)
    integrator = gaussian.build(data, given)[0]
    best = integrator.maximum_likelihood()
    names = [name for name in integrator.parameters.names if name not in data.coefficients]
    found = np.array([best[name][0] for name in names])

    def deviance(x):
        return -Dense(data, {}, dict(zip(names, x, strict=True))).profile

    bounds = [(-1, 1) if name.startswith("rho") else (0, None) for name in names]
    other = optimize.minimize(deviance, 0.9 * found + 0.05, bounds=bounds, method="SLSQP", tol=1e-12)
    assert deviance(found) <= other.fun + 1e-8
    assert_allclose(found, other.x, atol=1e-3)
    twin = Dense(data, {}, dict(zip(names, found, strict=True)))
    assert_allclose([integrator.parameter(name, best)[0] for name in data.coefficients], twin.mean[:3], rtol=1e-7)


def test_maximum_likelihood_on_the_boundary():
    outcome = np.tile([1.0, 2, 3, 6], 5) + np.repeat([0, 0.1, -0.1, 0, 0.05], 4)
    best = gaussian.build(regression(outcome, [factor("a", np.arange(20) // 4)]), {})[0].maximum_likelihood()
    assert best["tau[1|a]"][0] == 0
    assert best["sigma"][0] == pytest.approx(outcome.std())


def test_shifting_and_scaling_lose_no_digits():
    data, _ = design("slopes")
    x, (own,) = np.round(data.columns[:, 1], 2), data.factors
    outcome = np.round(data.outcome * 64) / 64
    plain = gaussian.build(regression(outcome, [factor("a", own.codes, [x])], [x]), {})[0]
    moved = gaussian.build(regression(1e9 + outcome / 8, [factor("a", own.codes, [x + 2000])], [x + 2000]), {})[0]
    steps = np.random.default_rng(0).normal(size=(5, 4))
    densities = [model.log_posterior(model.parameters.start() + steps) for model in (plain, moved)]
    assert np.ptp(densities[0] - densities[1]) < 1e-6


def test_groups_that_differ_a_million_times_more_than_rows():
    rng, codes = np.random.default_rng(0), np.arange(60) // 5
    outcome = 1e6 * rng.normal(size=12)[codes] + rng.normal(size=60)
    best = gaussian.build(regression(outcome, [factor("a", codes)]), {})[0].maximum_likelihood()
    assert best["sigma"][0] == pytest.approx(np.sqrt(outcome.reshape(12, 5).var(axis=1, ddof=1).mean()), rel=1e-5)


def test_default_priors_and_their_round_trip():
    data, _ = design("three effects")
    parameters = gaussian.build(data, {})[0].parameters
    scale = 2.5 * data.outcome.std(ddof=1)
    assert 1 / parameters.priors["sigma"].lam == pytest.approx(scale)
    assert 1 / parameters.priors["tau[x0|a]"].lam == pytest.approx(scale / data.columns[:, 1].std(), rel=0.01)
    assert gaussian.build(data, parameters.priors)[0].parameters.sampled == parameters.sampled
    assert "tau[1|a]" in gaussian.build(data, {"tau[1|a]": priors.HalfNormal(1)})[0].parameters.sampled


def test_correlations_are_lkj():
    """Under LKJ(2) on three columns, every correlation is a Beta(2.5, 2.5) stretched over (−1, 1)."""
    integrator = gaussian.build(design("three effects")[0], {"rho[1,x0|a]": priors.LKJ(2)})[0]
    rng, sampled = np.random.default_rng(0), integrator.parameters.sampled
    values = {name: prior.to_scipy().rvs(4000, random_state=rng) for name, prior in sampled.items()}
    reported = integrator.derive(values | {"free": np.empty((4000, 0))})
    for name in integrator.population.correlations:
        assert stats.kstest(reported[name], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"tau[1|a]": priors.Flat()}, ImproperPosteriorError, "needs a proper prior"),
        ({"tau[1|a] (centred)": priors.LogFlat()}, ImproperPosteriorError, "needs a proper prior"),
        ({"x0": priors.StudentT(3, 0, 1)}, ValueError, "Flat or a Normal"),
        ({"tau[1|b]": priors.HalfNormal(1)}, ValueError, "no prior on"),
        ({"tau[1|a] (centred)": priors.HalfNormal(1), "rho[1,x0|a]": priors.LKJ(2)}, ValueError, "cannot go with"),
    ],
)
def test_unusable_priors_are_refused(given, error, message):
    with pytest.raises(error, match=message):
        gaussian.build(design("slopes")[0], given)


def test_degenerate_outcomes_are_refused():
    data, _ = design("crossed")
    x, (a, d, _) = data.columns[:, 1], data.factors
    for outcome, message in [
        (np.full(len(x), 3.1), "3.1 in every row"),
        (1e6 + 0.3 * x, "The coefficients fit the outcome exactly"),
        (np.sin(a.codes), "sigma would be zero"),
        (np.sin(a.codes) + np.cos(d.codes) + x, "sigma would be zero"),
    ]:
        with pytest.raises(DataError, match=message):
            gaussian.build(replace(data, outcome=outcome), {})
    nearly = np.sin(a.codes) + np.cos(d.codes) + 1e-4 * np.random.default_rng(0).normal(size=len(x))
    assert 0.5e-4 < gaussian.build(replace(data, outcome=nearly), {})[0].parameters.guess["sigma"] < 2e-4
