"""Normal-normal and linear growth on the Gaussian engine: the limits of pooling, extreme spreads and seeded draws."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from marginal_graph import assert_graph_matches
from numpy.testing import assert_allclose

import hiermodels as hm

ROWS = hm.datasets.rat_growth().head(40).drop(index=[0, 1, 7, 13]).assign(litter=lambda rows: rows.index // 5 % 3 * 1.0)


def growth(**options):
    return hm.linear_growth(ROWS, value="weight", time="day", group="rat", origin=3, **options).hierarchy


def means(**options):
    return hm.normal_normal(ROWS, value="weight", group="rat", **options).hierarchy


MODELS = {
    "lines with a covariate": lambda: growth(covariates=["litter"], priors={"mu_slope": "Normal(5, 0.1)"}),
    "uncorrelated lines": lambda: growth(correlated=False),
    "one line": lambda: growth(pooling="complete"),
    "separate lines": lambda: growth(pooling="none"),
    "means with a covariate": lambda: means(covariates=["litter"]),
    "known sigma": lambda: means(sigma=40),
    "separate means": lambda: means(pooling="none"),
}


@pytest.mark.parametrize("kind", MODELS)
def test_the_kernel_matches_numpy(kind):
    integrator = MODELS[kind]().integrator
    start = integrator.parameters.start()
    assert_graph_matches(integrator, start + 0.5 * np.random.default_rng(0).normal(size=(3, len(start))))


def assert_own_slopes(hierarchy, values):
    slope = hierarchy.layout.effect("slope")
    points, (estimate, precision) = hierarchy.integrator.fixed(values), hierarchy.layout.observed(slope)
    mean, variance = hierarchy.conditional.marginal(points, hierarchy.layout.groups(slope)).moments()
    assert_allclose(mean[0], estimate, rtol=1e-10)
    assert_allclose(variance[0], values["sigma"] ** 2 / precision, rtol=1e-8)


def test_no_pooling_is_each_groups_least_squares():
    assert_own_slopes(growth(pooling="none"), {"sigma": 6.0})


@pytest.mark.parametrize("rho", [0, 0.9])
def test_huge_spreads_leave_each_group_its_own_fit(rho):
    assert_own_slopes(growth(), {"tau_intercept": 1e8, "tau_slope": 1e10, "rho": rho, "sigma": 6.0})


def test_the_density_falls_as_a_power_of_one_huge_spread():
    """With a flat mean, each group but one costs a factor of the spread."""
    spreads = np.array([1e8, 1e10, 1e12])
    values = {"tau_intercept": np.full(3, 5.0), "tau_slope": spreads, "rho": np.full(3, 0.3), "sigma": np.full(3, 6.0)}
    density = growth().integrator.log_likelihood(values | {"free": np.empty((3, 0))})
    assert np.ptp(density + (ROWS["rat"].nunique() - 1) * np.log(spreads)) < 1e-6


@pytest.mark.parametrize("name", ["normal_normal", "linear_growth"])
def test_a_fit_from_the_first_release_makes_the_same_draws_again(name):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        hm.load(Path(__file__).parents[1] / "saved_fits" / f"{name}.nc")
