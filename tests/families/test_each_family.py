"""Each family's one formula, in NumPy, Numba and PyTensor, against PyMC's own distribution and exact arithmetic."""

import mpmath
import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from hiermodels.engines.general.rows import LevelRows
from hiermodels.families import FAMILIES
from hiermodels.graphs import ops  # noqa: F401
from hiermodels.maths import elementary, vectorised  # noqa: F401

GENERAL = [name for name, family in FAMILIES.items() if not family.has_closed_form]
PLAIN = pytensor.compile.Mode("py", "stabilize")


def rows_of(family, own):
    """Outcomes that the family itself gives, and predictors near and very far from theirs."""
    rng, size = np.random.default_rng(0), np.resize([1.0, 7.0, 4000.0], 60)
    points = {name: np.array([own]) for name in family.priors}
    outcome = family.simulate(points, family.link.inverse(rng.normal(0, 2, (1, 60))), size, rng)[0]
    return points, outcome, size, np.append(rng.normal(0, 2, 48), np.linspace(-25, 25, 12))


@pytest.mark.parametrize("name", GENERAL)
@pytest.mark.parametrize("own", [0.01, 0.7, 20.0])
def test_the_density_and_its_gradient_are_pymc_s(name, own):
    family = FAMILIES[name]
    points, outcome, size, at = rows_of(family, own)
    eta, parameter = pt.vector(), pt.scalar()
    parameters = [parameter] * len(family.priors)
    with pm.Model() as model:
        model.add_coord("row", range(len(size)))
        given = (None, eta + np.log(size)) if family.size_multiplies_mean else (size, eta)
        family.observe("y", outcome, *given, parameters)
    theirs = pm.logp(model["y"], outcome.astype(model["y"].dtype))
    ours = family.log_density(outcome, size, eta, parameters) + family.log_normaliser(outcome, parameters)
    ours += family.log_constant(outcome, size)
    results = [[x, *pytensor.grad(x.sum(), [eta, *parameters])] for x in (ours, theirs)]
    found, expected = (
        pytensor.function([eta, parameter], x, PLAIN, on_unused_input="ignore")(at, own) for x in results
    )
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-6)

    rest = family.log_normaliser(outcome, [own]) + family.log_constant(outcome, size)
    rows = LevelRows(family, outcome, size, np.ones(60), np.ones((1, 60)), np.array([60]), np.ones((1, 1, 1)))
    compiled = rows.log_densities(at[None, None].copy(), np.array([[own]]))[0, 0]
    np.testing.assert_allclose(compiled + rest, found[0], rtol=1e-9, atol=1e-9)
    in_numpy = family.log_probability(points, outcome, family.link.inverse(at[None]), size)[0]
    np.testing.assert_allclose(in_numpy[:48], found[0][:48], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", GENERAL)
def test_bounds_say_on_which_sides_the_likelihood_vanishes(name):
    family = FAMILIES[name]
    _, outcome, size, _ = rows_of(family, 0.7)
    for bounded, side in zip(family.bounds(outcome, size), (-1, 1), strict=True):
        near, far = (family.log_density(outcome, size, np.full(60, side * x), [0.7]) for x in (40.0, 80.0))
        assert np.array_equal(bounded, far < near - 1)


def test_compiled_exp_and_log_are_right_to_the_last_few_places():
    @numba.njit
    def apply(x):
        return [(elementary.exp(v), elementary.log(np.exp(v)), elementary.log1p(np.expm1(v))) for v in x]

    x = np.concatenate([np.linspace(-30, 700, 5001), np.geomspace(1e-300, 1, 301), -np.geomspace(1e-300, 1, 301)])
    expected = np.column_stack([np.exp(x), np.log(np.exp(x)), np.log1p(np.expm1(x))])
    np.testing.assert_allclose(apply(x), expected, rtol=2e-15)
    assert np.isnan(apply(np.array([np.nan]))).all()


@pytest.mark.parametrize("a", [1e-6, 0.3, 12.0, 1e7, 1e18])
@pytest.mark.parametrize("k", [0.0, 1.0, 37.0, 1e12])
def test_log_rising_keeps_its_digits(a, k):
    with mpmath.workdps(60):
        expected = float(mpmath.loggamma(mpmath.mpf(a) + k) - mpmath.loggamma(a))
    assert elementary.log_rising(np.array(a), k) == pytest.approx(expected, rel=1e-12, abs=1e-11)
