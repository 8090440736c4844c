"""The kernels and the joint graph of multilevel models against NumPy, and the route that samples crossed effects."""

from dataclasses import replace

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import xarray
from dense_twin import DESIGNS, Dense, design, factor, random_query, regression
from marginal_graph import assert_graph_matches
from numpy.testing import assert_allclose
from scipy import special, stats

from hiermodels import families, priors
from hiermodels.data.query import Pick, Query
from hiermodels.engines import gaussian
from hiermodels.errors import DataError
from hiermodels.hierarchies import multilevel_graph
from hiermodels.inference import grid, sampling
from hiermodels.parameters import take

PYTHON = pytensor.compile.Mode("py", None)
PARTLY_SAMPLED = [("crossed", "d"), ("crossed", "de"), ("mixed", "d"), ("known", "b"), ("bare", "d"), ("priors", "d")]


def build_sampling(monkeypatch, data, given, names):
    """A model that samples these factors' effects, however few they are."""
    monkeypatch.setattr(gaussian, "choose_sampled", lambda own: [term for term in own.others if term.name in names])
    return gaussian.build(data, given)


def near_start(integrator, count, seed=0):
    u = 0.5 * np.random.default_rng(seed).normal(size=(count, integrator.parameters.dimensions))
    u[:, : integrator.parameters.transported] += integrator.parameters.start()
    return u


def assert_kernel_matches(integrator):
    assert_graph_matches(integrator, near_start(integrator, 3))


@pytest.mark.parametrize("kind", DESIGNS)
def test_kernel(kind):
    assert_kernel_matches(gaussian.build(*design(kind))[0])


@pytest.mark.parametrize(("kind", "names"), PARTLY_SAMPLED)
def test_kernel_with_sampled_effects(monkeypatch, kind, names):
    assert_kernel_matches(build_sampling(monkeypatch, *design(kind), names)[0])


def gaussian_integral(log_density, size):
    """The log integral, the mean and the precision of a density that is normal."""
    axes, (i, j) = np.eye(size), np.indices((size, size)).reshape(2, -1)
    centre, up, down = log_density(np.zeros((1, size)))[0], log_density(axes), log_density(-axes)
    precision = (up[i] + up[j] - centre - log_density(axes[i] + axes[j])).reshape(size, size)
    mean = np.linalg.solve(precision, (up - down) / 2)
    return centre + (mean @ precision @ mean - np.linalg.slogdet(precision / (2 * np.pi))[1]) / 2, mean, precision


@pytest.mark.parametrize(("kind", "names"), PARTLY_SAMPLED)
def test_sampled_effects_leave_the_posterior_as_it_is(monkeypatch, kind, names):
    data, given = design(kind)
    integrator, conditional = build_sampling(monkeypatch, data, given, names)
    parameters, rng = integrator.parameters, np.random.default_rng(1)
    u = near_start(integrator, 1)[0, : parameters.transported]

    def values(free):
        return parameters.constrain(np.hstack([np.tile(u, (len(free), 1)), free]))

    total, mean, precision = gaussian_integral(lambda z: integrator.log_likelihood(values(z)), parameters.whitened)
    points = integrator.points(values(rng.multivariate_normal(mean, np.linalg.inv(precision), 4000)))
    reported = {name: points[name][0] for name in parameters.names if name not in data.coefficients}
    twin, query = Dense(data, given, reported), random_query(data, rng)
    assert total == pytest.approx(twin.log_likelihood, rel=1e-8)
    draws, (mean, covariance) = conditional.draw(points, query, rng), twin.moments(query)
    assert np.abs((draws.mean(axis=0) - mean) / np.sqrt(np.diag(covariance) / 4000)).max() < 5
    assert np.abs(draws.var(axis=0) / np.diag(covariance) - 1).max() < 5 * np.sqrt(2 / 4000)
    assert_allclose(conditional.marginal(integrator.fixed(reported), query).moments()[0][0], mean, atol=1e-7)

    own = data.largest
    levels = np.arange(len(own.labels))
    groups = Query(data.columns[: len(levels)], {own.name: Pick(levels, np.ones((len(levels), len(own.effects))))})
    whole = conditional.score(integrator.fixed(reported), groups, True).log_likelihood[0]
    given_effects = conditional.score(take(points, slice(500)), groups, True).log_likelihood
    assert (np.abs(given_effects.mean(axis=0) - whole) < 5 * given_effects.std(axis=0) / np.sqrt(500)).all()


def test_sampled_effects_are_saved_in_the_users_units(monkeypatch):
    data, given = design("crossed")
    integrator, conditional = build_sampling(monkeypatch, data, given, "de")
    u, count = near_start(integrator, 4), integrator.parameters.transported
    named = integrator.named_free(u)
    slopes = Query(np.zeros((5, 3)), {"d": Pick(np.arange(5), np.tile([0.0, 1.0], (5, 1)))})
    points = integrator.points(integrator.parameters.constrain(u))
    assert_allclose(named["x0|d"], conditional.draw(points, slopes, np.random.default_rng(0)))
    assert_allclose(integrator.free_from_named(u[:, :count], named), u[:, count:], atol=1e-9)


def crossed(first, second, rows, tau=1.0):
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(first, size=rows), rng.integers(second, size=rows), rng.normal(size=rows)
    outcome = x + rng.normal(size=first)[a] + tau * rng.normal(size=second)[b] + rng.normal(size=rows)
    return regression(outcome, [factor("a", a), factor("b", b)], [x])


def test_the_route_follows_the_cost(monkeypatch):
    assert gaussian.build(crossed(300, 60, 2000), {})[0].has_grid
    large = crossed(900, 400, 5000)
    integrator, conditional = gaussian.build(large, {})
    assert (integrator.parameters.whitened, integrator.has_grid, conditional.has_marginals) == (400, False, False)
    assert gaussian.build(large, {}, integrate_all=True)[0].has_grid
    with pytest.raises(DataError, match="past the limit"):
        gaussian.build(crossed(9000, 4000, 30_000), {}, integrate_all=True)
    with pytest.raises(DataError, match="past the limit of 20,000 crossed"):
        gaussian.build(crossed(40_000, 25_000, 150_000), {})


def test_nuts_with_sampled_effects_agrees_with_the_grid(monkeypatch):
    """The crossed effects are well determined but for their mean, which is the hard case for the whitening."""
    data = crossed(80, 40, 1500, tau=5)
    exact = grid.solve(gaussian.build(data, {})[0]).full
    integrator = build_sampling(monkeypatch, data, {}, "b")[0]
    sampled = sampling.sample(integrator, sampling.Settings(), 1)
    assert sampled.diagnostics.ok
    assert len(sampled.diagnostics.attempts) == 1
    for name in integrator.parameters.names:
        draws = integrator.parameter(name, sampled.points)
        error = draws.std() / np.sqrt(sampled.diagnostics.ess_bulk[name])
        assert abs(draws.mean() - exact.weights @ integrator.parameter(name, exact.points)) < 4 * error


# The joint graph


def shape_of(graph, value):
    return [len(graph.coords[dimension]) for dimension in graph.named_vars_to_dims.get(value.name, ())]


def small(kind):
    rng, codes = np.random.default_rng(0), np.arange(24) % 4
    x = 5 + rng.normal(size=24)
    factors = [factor("a", codes, [x, x**2] if kind == "three effects" else [x]), factor("b", np.arange(24) // 8)]
    size = rng.uniform(1, 2, 24) if kind == "known" else None
    return regression(codes + x + rng.normal(size=24), factors, [x], size, 0.1 * rng.normal(size=24))


@pytest.mark.parametrize("kind", ["three effects", "known"])
def test_the_joint_graph_integrates_to_the_marginal_density(kind):
    data = small(kind)
    given = {"Intercept": priors.Normal(1, 2), "tau[1|a]": priors.HalfNormal(1)} if kind == "known" else {}
    integrator = gaussian.build(data, given)[0]
    parameters = integrator.parameters
    graph = multilevel_graph.build(data, families.named("normal"), integrator.population, parameters)
    outer = [graph.rvs_to_values[graph[name]] for name in parameters.sampled]
    inner = [value for value in graph.value_vars if value not in outer]
    reported = graph.replace_rvs_by_values([graph[name] for name in integrator.population.names])
    slopes = pt.concatenate([pt.atleast_1d(slope) for slope in pytensor.grad(graph.logp(), inner)])
    function = pytensor.function([*outer, *inner], [graph.logp(), slopes, *reported], mode=PYTHON)
    shapes = [shape_of(graph, value) for value in inner]
    cuts = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])

    def evaluate(u, x):
        return function(*u, *(part.reshape(shape) for part, shape in zip(np.split(x, cuts[:-1]), shapes, strict=True)))

    u, integrals = near_start(integrator, 3), []
    for i, own in enumerate(u):
        value, slope, *spreads = evaluate(own, np.zeros(cuts[-1]))
        precision = np.array([slope - evaluate(own, axis)[1] for axis in np.eye(cuts[-1])])
        integrals.append(value + (slope @ np.linalg.solve(precision, slope) - np.linalg.slogdet(precision)[1]) / 2)
        points = integrator.derive(parameters.constrain(u))
        assert_allclose(spreads, [points[name][i] for name in integrator.population.names])
    assert np.ptp(integrals - integrator.log_posterior(u)) < 1e-6


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "poisson", "negative_binomial"])
def test_the_joint_graph_for_counts(family):
    plain = small("slopes")
    integrator = gaussian.build(plain, {})[0]
    counts = np.arange(24.0) % (2 if family == "bernoulli" else 5)
    data = replace(plain, outcome=counts, size=counts + 3 if family == "binomial" else None)
    own = families.named(family).priors
    sampled, guess = integrator.population.sampled | own, integrator.parameters.guess | dict.fromkeys(own, 0.5)
    parameters = replace(integrator.parameters, priors={"x0": priors.StudentT(3, 0, 2.5)}, sampled=sampled, guess=guess)
    graph = multilevel_graph.build(data, families.named(family), integrator.population, parameters)
    names = ["Intercept", "x0", "1|a", "x0|a", "1|b", "dispersion" if "_" in family else "x0"]
    outputs = [*graph.logp([graph["outcome"], graph["x0"]], jacobian=False, sum=False)]
    outputs += graph.replace_rvs_by_values([graph[name] for name in names])
    rng = np.random.default_rng(0)
    at = [0.3 * rng.normal(size=shape_of(graph, value)) for value in graph.value_vars]
    function = pytensor.function(graph.value_vars, outputs, mode=PYTHON)
    found, prior, intercept, slope, level, level_slope, other, dispersion = function(*at)
    (a, b), x = (own.codes for own in data.factors), data.columns[:, 1]
    predictor = data.offset + intercept + level[a] + other[b] + (slope + level_slope[a]) * x
    expected = {
        "bernoulli": stats.bernoulli(special.expit(predictor)),
        "binomial": stats.binom(counts + 3, special.expit(predictor)),
        "poisson": stats.poisson(np.exp(predictor)),
        "negative_binomial": stats.nbinom(dispersion**-2, 1 / (1 + dispersion**2 * np.exp(predictor))),
    }[family]
    assert_allclose(found, expected.logpmf(counts), rtol=1e-8)
    assert prior == pytest.approx(stats.t(3, 0, 2.5).logpdf(slope))


def test_the_joint_graph_takes_any_names():
    data = small("slopes")
    factors = (replace(data.factors[0], name="km/h", effects=("1", "a/b")), replace(data.factors[1], name="chain"))
    data = replace(data, factors=factors, coefficients=("Intercept", "km/h"))
    integrator = gaussian.build(data, {})[0]
    graph = multilevel_graph.build(
        data, families.named("normal"), integrator.population, integrator.parameters, outcome="row"
    )
    assert not set(graph.named_vars) & {*graph.coords, "chain", "draw"}
    assert "chain" not in graph.coords
    tree = xarray.DataTree(xarray.Dataset(dict.fromkeys(graph.named_vars, 0.0)))
    assert "tau[a÷b|km÷h]" in tree
