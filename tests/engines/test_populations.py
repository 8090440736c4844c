"""The tabulated integrator under each shape of population, against brute-force integration."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from hiermodels import priors
from hiermodels.checks.better_population import fitting_population
from hiermodels.checks.population_shape import check_shape
from hiermodels.data import design as designs
from hiermodels.data.query import Pick, Query
from hiermodels.engines import tabulated
from hiermodels.engines.tabulated.estimates import NormalEstimates
from hiermodels.engines.tabulated.tails import TabulatedTails
from hiermodels.engines.tabulated.two_arm import OddsRatios
from hiermodels.inference import grid, ladder, sampling
from hiermodels.populations import SHAPES, chosen_shape

PROBS = np.array([0.025, 0.5, 0.975])
ESTIMATES = NormalEstimates([0.1, -0.3, 0.05, 1.2, 6.0, 0.4], [0.2, 0.5, 0.02, 0.4, 1.0, 3.0])
COUNTS = OddsRatios([0, 3, 0, 30, 9, 1], [40, 60, 25, 300, 20, 90], [4, 2, 0, 41, 0, 5], [44, 55, 30, 310, 22, 85])
LIKELIHOODS = {"estimates": ESTIMATES, "counts": COUNTS}


def shape_named(population, **options):
    return chosen_shape({"population": population} | options)


def build(likelihood, population="normal", given=None, **covariates):
    design, shape = designs.build(covariates), shape_named(population) if isinstance(population, str) else population
    return tabulated.build(likelihood, design, design.matrix(covariates, len(likelihood)), shape, priors=given)


def groups(*levels):
    levels = np.hstack(levels)
    return Query(np.ones((len(levels), 1)), {"group": Pick(levels, np.ones((len(levels), 1)))})


def point(integrator, tau=0.3):
    return integrator.fixed({name: {"mu": 0.2, "tau": tau, "share": 0.4}[name] for name in integrator.parameters.names})


def portfolio(count, seed=0):
    rng = np.random.default_rng(seed)
    se, theta = rng.uniform(0.01, 0.03, count), (rng.random(count) < 0.1) * rng.exponential(0.06, count)
    return NormalEstimates(rng.normal(theta, se), se)


def brute_force(likelihood, group, population, tau):
    """Fine steps in theta, the joint probability of each, and that of the spike."""
    u = np.linspace(-1, 1, 200_001) * np.arcsinh(3000 / min(tau, 0.1))
    theta, steps = 0.2 + min(tau, 0.1) * np.sinh(u), min(tau, 0.1) * np.cosh(u) * (u[1] - u[0])
    prior = stats.t(4, 0.2, tau) if population == "student_t" else stats.norm(0.2, tau)
    mass = steps * prior.pdf(theta) * np.exp(likelihood.log_likelihood(np.array([group]), theta))
    at_null = np.exp(likelihood.log_likelihood(np.array([group]), np.zeros(1)))[0]
    return (theta, 0.4 * mass, 0.6 * at_null) if population == "spike_slab" else (theta, mass, 0)


@pytest.mark.parametrize("kind", LIKELIHOODS)
@pytest.mark.parametrize("population", SHAPES)
@pytest.mark.parametrize("tau", [0.01, 0.3, 8.0])
def test_conditionals_match_brute_force(kind, population, tau):
    """The fifth estimate is a far outlier, which has two modes under a narrow Student-t."""
    integrator, conditional = build(LIKELIHOODS[kind], population)
    at, query = point(integrator, tau), groups(range(6))
    found = conditional.group_log_likelihood(at, np.arange(6))[0]
    means, variances = conditional.marginal(at, query).moments()
    above = conditional.probability(at, query, 0.0, below=False)[0]
    below = conditional.probability(at, query, 0.0, below=True)[0]
    for group in range(6):
        theta, mass, spike = brute_force(LIKELIHOODS[kind], group, population, tau)
        total = mass.sum() + spike
        mean = mass @ theta / total
        variance = (mass @ (theta - mean) ** 2 + spike * mean**2) / total
        negative = np.interp(0, theta, mass.cumsum() - mass / 2) / total
        assert found[group] == pytest.approx(np.log(total), abs=1e-4)
        assert means[0, group] == pytest.approx(mean, abs=3e-4 * np.sqrt(variance))
        assert variances[0, group] == pytest.approx(variance, rel=1e-3)
        assert below[group] == pytest.approx(negative, abs=1e-4)
        assert above[group] == pytest.approx(mass.sum() / total - negative, abs=1e-4)
        assert above[group] + below[group] == pytest.approx(mass.sum() / total, abs=1e-6)


@pytest.mark.parametrize("nu", [1, 4, 30])
def test_a_new_group_is_student_t_far_into_the_tails(nu):
    far = np.array([0, 1, 5, 300, 1e6][: 5 if nu < 30 else 4])
    integrator, conditional = build(NormalEstimates(0.2 + far, 1e-7 + 0 * far), shape_named("student_t", nu=nu))
    at = point(integrator, 1.0)
    np.testing.assert_allclose(
        conditional.group_log_likelihood(at, np.arange(len(far)))[0], stats.t.logpdf(far, nu), atol=1e-4
    )
    assert conditional.probability(at, groups(9), 2.2, below=False)[0, 0] == pytest.approx(stats.t.sf(2, nu), rel=1e-4)


@pytest.mark.parametrize("kind", LIKELIHOODS)
@pytest.mark.parametrize("population", SHAPES)
def test_draws_agree_with_marginals(kind, population):
    integrator, conditional = build(LIKELIHOODS[kind], population)
    at, count = point(integrator, 1.0), 3000
    query = groups(0, 4, 7, 7, 8, 4)
    query.picks["group"].weights[-1] = -2
    many = {name: values.repeat(count, axis=0) for name, values in at.items()}
    draws = conditional.draw(many, query, np.random.default_rng(3))
    assert (draws[:, 2] == draws[:, 3]).all() and (draws[:, 2] != draws[:, 4]).any()
    # The second half comes from the marginals' own sampler.
    draws[count // 2 :] = conditional.marginal(at, query)[np.zeros(count // 2, int)].sample(np.random.default_rng(4))
    for cut in (-1.5, 0.0, 0.9):
        for below, seen in ((True, draws < cut), (False, draws > cut)):
            chance = conditional.probability(at, query, cut, below)[0]
            assert (np.abs(seen.mean(axis=0) - chance) < 4.5 * np.sqrt(chance * (1 - chance) / count) + 1 / count).all()


def test_with_covariates_a_null_group_is_exactly_null_and_distances_follow():
    x = np.array([0.3, 1.0, -2.0, 0.7, 5.0, 0.1])
    integrator, conditional = build(ESTIMATES, shape_named("spike_slab", null=0.1), x=x)
    at = integrator.fixed({"mu": 0.2, "tau": 0.3, "share": 0.4, "x": 0.37})
    query = replace(groups(range(6)), coefficients=integrator.groups.design_matrix)
    centres = 0.2 + 0.37 * (x - x.mean())
    slab = 0.4 * stats.norm.pdf(ESTIMATES.estimate, centres, np.hypot(0.3, ESTIMATES.se))
    spike = 0.6 * stats.norm.pdf(ESTIMATES.estimate, 0.1, ESTIMATES.se)
    sides = sum(conditional.probability(at, query, 0.1, below) for below in (True, False))
    np.testing.assert_allclose(sides[0], slab / (slab + spike), atol=1e-12)
    distance = conditional.marginal(at, query.relative_to(query.centre())).moments()[0]
    np.testing.assert_allclose(distance, conditional.marginal(at, query).moments()[0] - centres, atol=1e-12)


@pytest.mark.parametrize("method", ["grid", "nuts"])
def test_spike_and_slab_matches_a_plain_sum(method):
    data = portfolio(40, seed=4)
    integrator, conditional = build(data, "spike_slab")
    s, middles = data.scale, (np.arange(70) + 0.5) / 70
    share, tau, mu = (x.reshape(-1, 1) for x in np.meshgrid(middles**2, 6 * s * middles**2, 8 * s * (middles - 0.5)))
    slab = share * stats.norm.pdf(data.estimate, mu, np.hypot(tau, data.se))
    both = slab + (1 - share) * stats.norm.pdf(data.estimate, 0, data.se)
    weights = special.softmax(np.log(both).sum(axis=1) + (np.log(share * tau) / 2 - tau / s - (mu / s) ** 2 / 2)[:, 0])
    source = grid.solve(integrator) if method == "grid" else sampling.sample(integrator, sampling.Settings(), 5).source
    query = groups(range(40))

    def either_side(points, rows):
        return sum(conditional.probability(points, query[rows], 0.0, below) for below in (True, False))

    found = ladder.average(source, 40, either_side)
    chances = slab / both
    expected = weights @ chances
    # 4,000 draws are worth at least 1,000 independent ones.
    error = np.sqrt(weights @ (chances - expected) ** 2 / 1000)
    assert (np.abs(found - expected) < 1e-3 + (4 * error if method == "nuts" else 0)).all()


@pytest.mark.parametrize(
    "kind, population", [("counts", "normal"), ("counts", "student_t"), ("estimates", "student_t")]
)
def test_the_kernel_and_its_gradient_match_the_numpy_density(kind, population):
    import pytensor
    import pytensor.tensor as pt

    given = {"x": priors.StudentT(3, 0.1, 2), "mu": priors.Normal(0.5, 2)}
    integrator, _ = build(LIKELIHOODS[kind], population, given=given, x=np.array([0.3, 1.0, -2.0, 0.7, 5.0, 0.1]))
    inputs = integrator.graph_inputs()
    u = np.column_stack([np.log([1e-6, 0.05, 0.5, 3, 20]), np.random.default_rng(6).normal(size=(5, 2))])

    def density(u):
        return integrator.log_likelihood(integrator.parameters.constrain(u))

    x = pt.dvector()
    value = integrator.graph_likelihood(
        {"tau": pt.exp(x[0]), "free": x[1:]}, {name: pt.constant(values) for name, values in inputs.items()}
    )
    # This mode runs the kernel as plain Python.
    graph = pytensor.function([x], [value, pytensor.grad(value, x)], mode="FAST_COMPILE")
    with np.errstate(all="ignore"):
        values, gradients = (np.array(results) for results in zip(*map(graph, u), strict=True))
    assert np.ptp(values - density(u)) < 1e-4
    expected = np.column_stack([(density(u + step) - density(u - step)) / 2e-3 for step in 1e-3 * np.eye(3)])
    np.testing.assert_allclose(gradients, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("population", ["student_t", "spike_slab"])
def test_many_estimates_are_compressed_with_no_error_that_matters(population):
    integrator, conditional = build(portfolio(20_000), population, given={"mu": priors.Normal(0, 1e6)})
    assert len(integrator.graph_inputs()["groups"]) < 4000
    u = grid.solve(integrator).nodes
    values = integrator.parameters.constrain(u[0][np.random.default_rng(7).choice(len(u[1]), 8, p=u[1])])
    whole = conditional.group_log_likelihood(integrator.derive(values), np.arange(20_000)).sum(axis=1)
    assert np.ptp(integrator.log_likelihood(values) - whole) < 5e-3


def test_maximum_likelihood_matches_scipy():
    data = portfolio(300)
    integrator, _ = build(data, "spike_slab")

    def deviance(x):
        slab = x[0] * stats.norm.pdf(data.estimate, x[1], np.hypot(x[2], data.se))
        return -np.log(slab + (1 - x[0]) * stats.norm.pdf(data.estimate, 0, data.se)).sum()

    expected = optimize.minimize(deviance, [0.1, 0.05, 0.05], method="Nelder-Mead", tol=1e-9).x
    best = integrator.maximum_likelihood()
    np.testing.assert_allclose([best[name][0] for name in ("share", "mu", "tau")], expected, rtol=1e-4)


def test_shrinkage_and_tails_are_the_textbooks_for_a_normal_population():
    integrator, conditional = build(ESTIMATES)
    at, query, total = point(integrator), groups(range(6)), ESTIMATES.se**2 + 0.09
    np.testing.assert_allclose(conditional.shrinkage(at, query)[0], ESTIMATES.se**2 / total)
    upper = stats.norm.sf(ESTIMATES.estimate, 0.2, np.sqrt(total))
    np.testing.assert_allclose(conditional.score(at, query, included=True).upper_tail[0], upper)


def test_leaving_a_group_out_removes_its_term_alone():
    integrator, conditional = build(COUNTS, "student_t")
    rest = integrator.without(3)
    at = point(integrator)
    own = conditional.group_log_likelihood(at, np.array([3]))[0]
    assert integrator.log_likelihood(at) - rest.log_likelihood(at) == pytest.approx(own)


def test_flat_priors_that_nothing_bounds_are_named():
    def tails(*arguments, **options):
        return TabulatedTails(build(*arguments, **options)[0])

    assert tails(ESTIMATES[:3], "student_t").cause is None
    assert tails(ESTIMATES[:2], "student_t").blamed() == ["tau"]
    assert "null" in tails(ESTIMATES, "spike_slab", given={"mu": priors.Flat()}).cause
    assert tails(COUNTS[[0, 2]], given={"mu": priors.Flat()}).blamed() == ["mu"]
    assert tails(ESTIMATES[:4], "student_t").of_parameter("tau") == (True, False)


def test_options_of_another_population_are_refused():
    with pytest.raises(ValueError, match="nu belongs to population='student_t'"):
        shape_named("normal", nu=3)
    with pytest.raises(ValueError, match="Did you mean 'spike_slab'"):
        shape_named("spike-slab")


def test_the_shape_check_catches_a_portfolio_and_names_the_spike():
    data = portfolio(2000)
    integrator, conditional = build(data)
    score = conditional.score(integrator.maximum_likelihood(), groups(range(2000)), included=True)
    check = check_shape(score.lower_tail[0], score.upper_tail[0])
    assert check.failed and "upper tail" in check.finding
    assert fitting_population(data, designs.build({}), np.ones((2000, 1))) == "spike_slab"


@pytest.mark.parametrize("count", [20, 150])
def test_the_shape_check_keeps_its_level_on_counts(count):
    rng, runs = np.random.default_rng(8), 600
    means = rng.uniform(0.5, 5, count)
    events = rng.poisson(means, (runs, count))
    tails = zip(stats.poisson.cdf(events, means), stats.poisson.sf(events - 1, means), strict=True)
    p_values = np.array([check_shape(lower, upper).p_value for lower, upper in tails])
    assert stats.binomtest(int((p_values < 0.05).sum()), runs, 0.05).pvalue > 1e-3
