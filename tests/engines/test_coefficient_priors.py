"""The prior on the coefficients, against SciPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import stats

from hiermodels.data import design as designs
from hiermodels.engines.coefficient_priors import CoefficientPriors, expression
from hiermodels.engines.conjugate.coefficients import StandardisedPriors
from hiermodels.priors import Flat, Normal, StudentT

X = np.random.default_rng(0).normal(size=(5, 3)) * [[1], [1], [1], [30], [1e4]]


def in_a_graph(priors):
    return np.array([expression(pt.constant(priors.table), pt.constant(x)).eval(mode="FAST_COMPILE") for x in X])


def test_the_density_is_that_of_the_reported_coefficients_times_the_jacobian():
    to_user, origin = np.array([[2, -1, 0.5], [0, 3, 0], [0, 1, -0.25]]), np.array([1.0, -2, 0.3])
    priors = CoefficientPriors([Flat(), Normal(1, 2), StudentT(3, -1, 0.5)], to_user, origin)
    _, second, third = (origin + X @ to_user.T).T
    expected = stats.norm.logpdf(second, 1, 2) + stats.t.logpdf(third, 3, -1, 0.5) + np.log(1.5)
    np.testing.assert_allclose(priors.log_density(X), expected)
    graph = in_a_graph(priors)
    np.testing.assert_allclose(graph - graph[0], expected - expected[0])


def test_flat_priors_add_nothing_to_a_graph():
    assert in_a_graph(CoefficientPriors([Flat()] * 3, np.eye(3))) == pytest.approx(0)


def test_categories_with_a_shared_reference_are_correlated():
    design = designs.build({"kind": np.array(list("abcabc"), object), "x": np.array([1.0, 4, 2, 8, 3, 3])})
    given = {"kind[b]": Normal(1, 2), "kind[c]": Normal(-1, 3), "x": StudentT(4, 0, 1)}
    expected = stats.multivariate_normal([1, -1], [[4, 3], [3, 9]]).logpdf(X[:, :2])
    expected += stats.t.logpdf(X[:, 2], 4, 0, design.scale[2])
    np.testing.assert_allclose(StandardisedPriors(design, given, ["kind"]).log_density(X), expected)
