"""Simulated data, against the moments that their stated values imply, and the graph without its likelihood."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import real_data
from scipy import special, stats

import hiermodels as hm

GROUPS = 20_000


def near(values, mean, variance):
    """The mean and the variance are each within four of their standard errors."""
    values = np.asarray(values, float)
    squares = (values - mean) ** 2
    assert abs(values.mean() - mean) < 4 * values.std() / np.sqrt(len(values))
    assert abs(squares.mean() - variance) < 4 * squares.std() / np.sqrt(len(values))


def test_the_classic_models():
    labels = np.arange(GROUPS)
    found = hm.examples.rat_tumors().simulate({"alpha": 2, "beta": 6}, {"experiment": labels, "rats": 30}, seed=1)
    near(found["tumors"], *stats.betabinom.stats(30, 2, 6))
    found = hm.examples.pumps().simulate({"alpha": 2, "beta": 4}, {"pump": labels, "time": 10}, seed=1)
    near(found["failures"], 5, 5 + 25 / 2)
    found = hm.examples.eight_schools().simulate(new_data={"school": labels, "se": 3}, mu=8, tau=4, seed=1)
    near(found["effect"], 8, 25)


def test_lines_in_the_units_of_the_users_columns():
    model = hm.multilevel(real_data.sleep_study(), "log(reaction / 1000) ~ day + (day | subject)")
    values = {"Intercept": -1, "day": 0.05, "tau[1|subject]": 0.2, "tau[day|subject]": 0.04, "sigma": 0.1}
    plan = pd.DataFrame({"subject": np.arange(GROUPS).repeat(2), "day": [0, 10] * GROUPS})
    found = model.simulate(values | {"rho[1,day|subject]": -0.5}, plan, seed=1)
    first, last = np.log(found["reaction"] / 1000).to_numpy().reshape(-1, 2).T
    near(first, -1, 0.2**2 + 0.1**2)
    near(last, -0.5, 0.2**2 + 0.4**2 - 0.2 * 0.4 + 0.1**2)
    near(last - first, 0.5, 0.4**2 + 2 * 0.1**2)


def test_two_arms_have_the_stated_odds_ratios():
    totals = {"treated_total": 20_000, "control_total": 20_000}
    model = hm.two_arm({"treated_events": [5000] * 500, "control_events": 5000} | totals)
    found = model.simulate(mu=-0.4, tau=0.3, seed=1)
    ratios = special.logit(found["treated_events"] / 20_000) - special.logit(found["control_events"] / 20_000)
    near(ratios, -0.4, 0.3**2 + 2 / 3750)


def test_values_that_are_left_out_come_from_the_prior():
    priors = {"mu": hm.priors.Normal(3, 2), "tau": hm.priors.HalfNormal(5)}
    model = hm.examples.eight_schools().replace(priors=priors)
    values = pd.DataFrame([model.simulate(seed=seed).attrs["values"] for seed in range(300)])
    near(values["mu"], 3, 4)
    near(values["tau"], *stats.halfnorm.stats(0, 5))
    assert model.simulate(tau=0, seed=1).attrs["values"]["tau"] == 0
    pd.testing.assert_frame_equal(model.simulate(seed=7), model.simulate(seed=7))


def test_simulated_rows_go_back_into_their_builder():
    rows = pd.DataFrame({"ward": list("aabb"), "year": [1, 2] * 2, "k": [3, 5, 2, 9], "n": 40})
    roles = {"successes": "k", "trials": "n", "group": ["ward", "year"]}
    model = hm.beta_binomial(rows, **roles)
    again = hm.beta_binomial(model.simulate(mu=0.9, tau=0.1, seed=1), **roles)
    assert again.data["ward / year"].tolist() == model.data["ward / year"].tolist() and again.data["k"].min() > 25


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tau": 5}, "'mu' cannot be drawn from an improper prior"),
        ({"mu": 0, "tau": -1}, "tau must lie between 0 and inf"),
        ({"mean": 0}, "no parameter 'mean'"),
        ({"mu": [0, 1], "tau": 1}, "one finite number"),
    ],
)
def test_impossible_values_are_explained(values, message):
    with pytest.raises(ValueError, match=message):
        hm.examples.eight_schools().simulate(values)


def growth():
    return hm.examples.rat_growth(), "weight", lambda graph: pm.Normal.dist(graph["eta"], graph["sigma"])


def rates():
    return hm.examples.pumps(), "failures", lambda graph: pm.Poisson.dist(np.exp(graph["eta"]))


def risks():
    rows = real_data.depression_trial().assign(well=lambda rows: (rows["score"] < 10).astype(int))
    model = hm.multilevel(rows, "well ~ baseline + arm + (1 | patient)", family="binomial")
    return model, "well", lambda graph: pm.Bernoulli.dist(logit_p=graph["eta"])


@pytest.mark.parametrize("case", [growth, rates, risks])
def test_a_likelihood_on_eta_completes_the_graph(case):
    model, outcome, likelihood = case()
    whole, bare, rng = model.to_pymc(), model.to_pymc(likelihood=False), np.random.default_rng(0)
    assert not bare.observed_RVs
    bare.register_rv(likelihood(bare), "y", observed=model.data[outcome].to_numpy())
    point = {name: x + rng.normal(0, 0.1, x.shape) for name, x in whole.initial_point().items()}
    ours, theirs = (graph.compile_logp(mode="FAST_COMPILE")(point) for graph in (whole, bare))
    assert theirs == pytest.approx(ours)
