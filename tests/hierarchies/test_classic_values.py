"""The four classic data sets against values from independent quadrature and from the literature."""

import pytest
from pytest import approx

import hiermodels as hm

LIMITS = ["lower", "median", "upper"]


def printed(*texts):
    """Numbers as they are printed, each good to one unit in its last digit."""
    return [approx(float(text), abs=10.0 ** -len(text.partition(".")[2])) for text in texts]


def test_rat_tumor_mode(exacts):
    mode = exacts["rat_tumors"].mode
    assert list(mode.index) == ["log(alpha/beta)", "log(alpha+beta)"]
    assert list(mode) == printed("-1.7858", "2.7415")


def test_the_textbooks_first_grid_cuts_off_mass_and_says_so():
    with pytest.warns(hm.ConvergenceWarning, match=r"cuts off 22\.9"):
        step = hm.examples.rat_tumors().exact([(-2.5, -1), (1.5, 3)], 50)
    assert [1 - step.mass_outside] == printed("0.771")


def test_the_textbooks_second_grid_gives_means_for_alpha_and_beta():
    step = hm.examples.rat_tumors().exact([(-2.3, -1.3), (1, 5)], 100)
    assert list(step.population().loc[["alpha", "beta"], "mean"]) == printed("2.4026", "14.319")
    assert [step.expectation(lambda h: h["alpha"])] == printed("2.4026")


def test_current_rat_experiment(exacts):
    row = exacts["rat_tumors"].groups().loc[71]
    assert list(row[["mean", "sd", "lower", "upper"]]) == printed("0.21086", "0.07526", "0.08653", "0.37841")


def test_current_rat_experiment_at_the_marginal_maximum_likelihood():
    estimate = hm.examples.rat_tumors().empirical_bayes()
    assert list(estimate.population().loc[["alpha", "beta"], "mean"]) == printed("2.3416", "14.115")
    assert list(estimate.groups().loc[71, ["mean", "sd"]]) == printed("0.20822", "0.07239")


def test_pumps(exacts):
    assert list(exacts["pumps"].population().loc[["alpha", "beta"], "mean"]) == printed("0.69717", "0.92681")
    assert list(exacts["pumps"].groups().loc[[1, 10], "mean"]) == printed("0.059818", "1.98983")


def test_pooled_pumps():
    pooled = hm.examples.pumps().replace(pooling="complete").exact()
    assert [pooled.population().loc["mu", "mean"]] == printed("0.21414")


def test_eight_schools(exacts):
    population = exacts["eight_schools"].population()
    assert list(population.loc["tau", LIMITS]) == printed("0.2427", "5.2385", "20.752")
    assert list(population.loc["mu", ["mean", "sd"]]) == printed("7.9324", "5.1784")
    assert list(exacts["eight_schools"].groups().loc["A", ["mean", "sd"]]) == printed("11.400", "8.3414")


def test_eight_schools_against_posteriordb_within_its_monte_carlo_error():
    priors = {"mu": hm.priors.Normal(0, 5), "tau": hm.priors.HalfCauchy(5)}
    means = hm.examples.eight_schools().replace(priors=priors).exact().population()["mean"]
    assert means["mu"] == approx(4.411, abs=3 * 0.033)
    assert means["tau"] == approx(3.602, abs=3 * 0.032)


def test_rat_growth(exacts):
    population = exacts["rat_growth"].population()
    assert list(population.loc["mu_slope", ["mean", "sd"]]) == printed("6.1857", "0.111")
    medians = population.loc[["sigma", "tau_intercept", "tau_slope", "rho"], "median"]
    assert list(medians) == printed("6.06", "14.7", "0.526", "0.64")


def test_pooled_rat_growth_is_the_least_squares_line():
    columns = {"value": "weight", "time": "day", "group": "rat"}
    pooled = hm.linear_growth(hm.datasets.rat_growth(), **columns, origin=0, pooling="complete").exact()
    assert list(pooled.population().loc[["mu_intercept", "mu_slope"], "mean"]) == printed("106.568", "6.18571")
