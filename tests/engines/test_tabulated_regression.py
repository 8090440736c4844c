"""Normal rows under a formula on the tabulated engine, against brute force."""

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import hiermodels as hm

AT = {"Intercept": 0.2, "x": 0.5, "sigma": 0.9, "tau[1|g]": 0.4, "tau[x|g]": 0.4}
FORMULAS = ["y ~ x + offset(o) + (1 | g)", "y ~ x + offset(o) + (0 + x | g)"]


def simulated(formula, se=None, **options):
    """Level 0 has an outlying effect, level 1 has an x of zero throughout, and level 5 has one row."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(6), 3)[:-2]
    x, offset = rng.normal(1, 1, len(g)) * (g != 1), rng.normal(size=len(g))
    y = rng.normal(offset + 0.5 * x + 6 * (g == 0))
    table = pd.DataFrame({"y": y, "x": x, "o": offset, "g": g, "se": rng.uniform(0.5, 2, len(g))})
    return table, hm.multilevel(table, formula, se=se, population="student_t", **options).hierarchy


@pytest.mark.parametrize("se", [None, "se"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_each_level_and_the_whole_have_the_density_of_a_fine_grid(formula, se):
    table, hierarchy = simulated(formula, se)
    integrator, u = hierarchy.integrator, np.linspace(-18, 18, 12001)
    log_prior, expected = stats.t.logpdf(np.sinh(u), 4) + np.log(np.cosh(u) * (u[1] - u[0])), []
    for _, rows in table.groupby("g"):
        column = 1.0 if "(1 |" in formula else rows["x"].to_numpy()
        means = (0.2 + 0.5 * rows["x"] + rows["o"]).to_numpy() + 0.4 * np.sinh(u)[:, None] * column
        log_rows = stats.norm.logpdf(rows["y"], means, rows["se"] if se else 0.9).sum(axis=1)
        expected.append(special.logsumexp(log_prior + log_rows))
    point = integrator.fixed({name: AT[name] for name in hierarchy.parameters.names})
    np.testing.assert_allclose(hierarchy.conditional.group_log_likelihood(point, np.arange(6))[0], expected, atol=1e-4)
    # The flat priors on the coefficients leave only the Jacobian of the free coordinates.
    moved = integrator.named_free(np.eye(integrator.parameters.dimensions + 1, integrator.parameters.dimensions)[-3:])
    log_jacobian = np.linalg.slogdet(moved["coefficients"][:2] - moved["coefficients"][2]).logabsdet
    assert integrator.log_likelihood(point)[0] == pytest.approx(sum(expected) + log_jacobian, abs=1e-4)
    assert integrator.bounded.tolist() == [True, "(1 |" in formula, True, True, True, True]


@pytest.mark.parametrize("se", [None, "se"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_kernel_and_its_gradient_match_the_numpy_density(formula, se):
    priors = {"Intercept": hm.priors.Normal(1, 2), "x": hm.priors.Normal(0, 0.5)}
    integrator = simulated(formula, se, priors=priors)[1].integrator
    parameters, x = integrator.parameters, pt.dvector()
    symbols = {name: pt.exp(x[i]) for i, name in enumerate(parameters.sampled)} | {"free": x[len(parameters.sampled) :]}
    value = integrator.graph_likelihood(symbols, {k: pt.constant(v) for k, v in integrator.graph_inputs().items()})
    graph = pytensor.function([x], [value, pytensor.grad(value, x)], mode="FAST_COMPILE")
    u = np.random.default_rng(1).normal(size=(5, parameters.dimensions))
    u[:, 0] = np.log([1e-6, 0.05, 0.5, 3, 20])

    def density(u):
        return integrator.log_likelihood(parameters.constrain(u))

    values, gradients = (np.array(results) for results in zip(*map(graph, u), strict=True))
    assert np.ptp(values - density(u)) < 1e-4
    expected = np.column_stack([(density(u + step) - density(u - step)) / 2e-3 for step in 1e-3 * np.eye(u.shape[1])])
    np.testing.assert_allclose(gradients, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("se", [None, "se"])
def test_many_levels_are_compressed_with_no_error_that_matters(se):
    rng, g = np.random.default_rng(2), np.repeat(np.arange(5000), 2)
    table = pd.DataFrame({"g": g, "se": rng.uniform(0.5, 1, len(g))})
    table["y"] = rng.normal(3 + 0.5 * rng.standard_t(4, 5000)[g], table["se"])
    hierarchy = hm.multilevel(table, "y ~ 1 + (1 | g)", se=se, population="student_t").hierarchy
    integrator = hierarchy.integrator
    assert len(integrator.graph_inputs()["groups"]) < 1000
    best = integrator.maximum_likelihood()
    middle = np.append(integrator.parameters.unconstrain(best), best["free"])
    points = integrator.derive(integrator.parameters.constrain(middle + rng.normal(0, 0.02, (8, len(middle)))))
    whole = hierarchy.conditional.group_log_likelihood(points, np.arange(5000)).sum(axis=1)
    assert np.ptp(integrator.log_likelihood(points) - whole) < 5e-3


def test_levels_with_the_same_mean_keep_their_own_scores():
    table = pd.DataFrame({"y": [1.0, 3, 2, 2, 0, 1, 4, 6], "g": np.repeat(np.arange(4), 2)})
    hierarchy = hm.multilevel(table, "y ~ 1 + (1 | g)", population="student_t").hierarchy
    groups = hierarchy.layout.groups(hierarchy.layout.effect())
    assert len(hierarchy.conditional.distinct(groups)[0]) == 4
