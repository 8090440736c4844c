"""The NumPy densities against arbitrary-precision arithmetic, and the compressed sums against the plain ones."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from pytest import approx
from scipy import special

import hiermodels as hm
from hiermodels.maths.compound import BetaBinomialCount, NegativeBinomialCount
from hiermodels.maths.compress import compress
from hiermodels.maths.distributions import Beta, Gamma

SHAPES = [1e-12, 1e-3, 0.7, 29.9, 30.1, 1e4, 1e9, 1e18]


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(80):
        yield


def log_probability(count, rate, a, b, size, k):
    return count(rate(np.array([[a]]), b), np.array([size], float)).log_probability(np.array([k], float)).item()


def log_rising(a, k):
    return mp.loggamma(mp.mpf(a) + k) - mp.loggamma(a)


@pytest.mark.parametrize(("k", "n"), [(0, 0), (0, 12), (6, 20), (9, 9), (3, 4 * 10**9), (10**9, 4 * 10**9)])
def test_beta_binomial_density(k, n):
    for a, b in itertools.product(SHAPES, SHAPES):
        true = mp.log(mp.binomial(n, k)) + log_rising(a, k) + log_rising(b, n - k) - log_rising(mp.mpf(a) + b, n)
        assert log_probability(BetaBinomialCount, Beta, a, b, n, k) == approx(float(true), rel=1e-11, abs=1e-10)


@pytest.mark.parametrize(("k", "t"), [(0, 1e-9), (4, 1), (22, 10.5), (1, 1e12), (4 * 10**9, 3e9)])
def test_negative_binomial_density(k, t):
    for a, b in itertools.product(map(mp.mpf, SHAPES), repeat=2):
        true = log_rising(a, k) - mp.loggamma(k + 1) + a * mp.log(b / (b + t)) + k * mp.log(t / (b + t))
        found = log_probability(NegativeBinomialCount, Gamma, float(a), float(b), t, k)
        assert found == approx(float(true), rel=1e-11, abs=1e-10)


@pytest.mark.parametrize("size", [1e12, 1e14, 1e16, 1e18])
def test_groups_that_look_alike_tend_to_the_binomial_and_the_poisson(size):
    assert log_probability(BetaBinomialCount, Beta, 0.3 * size, 0.7 * size, 20, 6) == approx(-1.652141975, abs=1e-9)
    assert log_probability(NegativeBinomialCount, Gamma, size, size / 4, 1, 4) == approx(-1.632876386, abs=1e-9)


def dense_log_likelihood(y, design, covariance):
    """The density of all rows at once, with flat coefficients integrated out."""
    y, design, precision = mp.matrix(y), mp.matrix(design), covariance**-1
    information, score = design.T * precision * design, design.T * precision * y
    distance = (y.T * precision * y - score.T * information**-1 * score)[0]
    constant = (len(y) - design.cols) * mp.log(2 * mp.pi)
    return float(-(constant + mp.log(mp.det(covariance) * mp.det(information)) + distance) / 2)


def log_likelihood(model, **values):
    point = {name: np.array([value], float) for name, value in values.items()}
    return model.hierarchy.integrator.log_likelihood(point | {"free": np.empty((1, 0))}).item()


@pytest.mark.parametrize("tau", [0, 1e-12, 1, 1e12])
def test_normal_normal_density_with_a_large_offset_and_uneven_errors(tau):
    y, se = 1e6 + np.array([0.3, -2, 40, 0.301]), [1e-3, 1, 1e3, 2e-3]
    true = dense_log_likelihood(y.tolist(), [[1]] * 4, mp.diag([mp.mpf(s) ** 2 + mp.mpf(tau) ** 2 for s in se]))
    assert log_likelihood(hm.normal_normal(estimate=y, se=se), tau=tau) == approx(true, abs=1e-9)


@pytest.mark.parametrize(
    ("level", "slope", "rho", "sigma"),
    [(2, 0.5, 0.3, 1), (1e-9, 1e-9, 0, 1), (1e5, 1e-6, -0.9, 0.1), (3, 3, 1 - 1e-9, 0.5), (1e6, 1e6, 0.5, 1e-2)],
)
def test_unbalanced_growth_density(level, slope, rho, sigma):
    group, time = [0, 0, 0, 0, 1, 1, 1, 2, 3, 3, 4, 4], [0, 1, 2, 7, 1, 2, 5, 3, 4, 4, -1, 6]
    y = np.random.default_rng(0).normal(time, 2).tolist()
    a, b = mp.mpf(level), mp.mpf(slope)
    covariance = mp.eye(len(y)) * mp.mpf(sigma) ** 2
    for (i, s), (j, t) in itertools.product(enumerate(time), repeat=2):
        covariance[i, j] += (group[i] == group[j]) * (a * a + rho * a * b * (s + t) + b * b * s * t)
    model = hm.linear_growth(value=y, time=time, group=group, origin=0)
    found = log_likelihood(model, tau_intercept=level, tau_slope=slope, rho=rho, sigma=sigma)
    assert found == approx(dense_log_likelihood(y, [[1, t] for t in time], covariance), rel=1e-9)


@pytest.mark.parametrize(("a", "b"), [(0.01, 3), (3, 1e15), (1e15, 0.5), (1.9e4, 5e4), (2.1e4, 5e4), (3e17, 7e17)])
def test_beta_distribution_function_where_scipy_gives_up(a, b):
    rate = Beta(np.array([a]), b)
    mean, variance = rate.link_moments()
    a, b, middle, sd = mp.mpf(a), mp.mpf(b), mean.item(), np.sqrt(variance.item())

    def density(x):
        return mp.exp(a * x - (a + b) * mp.log1p(mp.exp(x)) - log_beta)

    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)
    with mp.workdps(40):
        true = mp.quad(density, [middle + z * sd for z in (-30, -8, -3, -1, 0.5)], method="gauss-legendre")
    assert rate.link_cdf(np.array([middle + 0.5 * sd])).item() == approx(float(true), abs=1e-5)


def test_compressed_sums_equal_plain_sums():
    rng = np.random.default_rng(1)
    x, rows = rng.lognormal(0, 4, 20_000), rng.normal(1, 1, (20_000, 2))
    nodes, sums = compress(x, rows)
    assert len(nodes) < 400
    for shift, function in itertools.product([1e-9, 1, 1e9], [np.log, np.reciprocal, special.gammaln]):
        assert np.tensordot(function(shift + nodes), sums, 1) == approx(
            (rows.T * function(shift + x)) @ rows, rel=1e-11
        )


@pytest.mark.parametrize(
    "build",
    [lambda rows: hm.linear_growth(**rows), lambda rows: hm.multilevel(rows, "value ~ time + (time | group)")],
    ids=["linear_growth", "multilevel"],
)
def test_growth_with_irregular_times_is_compressed_without_loss(build):
    rng, group = np.random.default_rng(2), np.arange(10_000).repeat(4)
    time = np.tile(np.arange(4.0), 10_000) + rng.uniform(-0.4, 0.4, len(group))
    value = rng.normal(10, 2, 10_000)[group] + rng.normal(1, 0.3, 10_000)[group] * time + rng.normal(0, 1, len(group))
    seen = rng.random(len(group)) < 0.95
    rows = {"value": value[seen], "time": time[seen], "group": group[seen]}
    hierarchy = build(rows).hierarchy
    integrator, levels = hierarchy.integrator, np.arange(len(np.unique(rows["group"])))
    assert len(integrator.solver.node_sums.counts) < 2500
    points = integrator.points(hierarchy.parameters.constrain(rng.normal(0, [4, 4, 4, 0.3], (8, 4))))
    # Under a flat prior, the marginal density is the likelihood at the best coefficients over their density there.
    scale = integrator.products.unit * integrator.products.basis @ integrator.solve(points).coefficient_moments()[1]
    at_best = integrator.log_likelihood(points) - np.linalg.slogdet(np.sqrt(2 * np.pi) * scale)[1]
    group_by_group = hierarchy.conditional.group_log_likelihood(points, levels).sum(axis=1)
    assert at_best == approx(group_by_group, abs=1e-6, rel=0)
