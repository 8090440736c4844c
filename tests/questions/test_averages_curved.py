"""Averages of risks and rates, against brute-force averages of every row's draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hiermodels as hm
from hiermodels.data import scope
from hiermodels.maths import links
from hiermodels.questions import averages, drawing

DRAWS = 4000


def patients(family):
    rng, count = np.random.default_rng(3), 600
    rows = pd.DataFrame({"site": rng.integers(12, size=count), "arm": rng.choice(["drug", "placebo"], count)})
    rows["age"], rows["dose"] = 40 + rng.gamma(3, 6, count), rng.uniform(0, 2, count)
    rows["size"] = 1 + rng.poisson(np.where(rows["age"] < 55, 12, 1))
    eta = -2 + 0.07 * (rows["age"] - 58) - 0.8 * (rows["arm"] == "drug") + rng.normal(0, 0.9, 12)[rows["site"]]
    eta += 0.3 * rows["dose"]
    is_binomial = family == "binomial"
    rows["y"] = (
        rng.binomial(rows["size"], special.expit(eta)) if is_binomial else rng.poisson(rows["size"] * np.exp(eta))
    )
    return rows


@pytest.fixture(scope="module", params=["binomial", "poisson"])
def fit(request):
    size = {"trials" if request.param == "binomial" else "exposure": "size"}
    formula = "y ~ arm * age + I(dose * age) + (1 | site)"
    return hm.multilevel(patients(request.param), formula, family=request.param, **size).fit(seed=1)


def brute(fit, rows, weights="size", **values):
    """Each draw's weighted mean of the rows. With one seed, rows in the same groups have the same draws."""
    draws = fit.predict_draws(rows.assign(**values), DRAWS, effect=True, seed=5).to_numpy()
    return draws @ rows[weights].to_numpy() / rows[weights].sum()


def agrees(row, draws):
    """Within four Monte Carlo errors at each quantile. The answer has 2,000 draws or more."""
    for name, p in {"lower": 0.025, "median": 0.5, "upper": 0.975}.items():
        assert abs(np.mean(draws <= row[name]) - p) < 4 * np.sqrt(p * (1 - p) * (1 / len(draws) + 1 / 2000))


def over_population(fit, rows, **values):
    """Each draw's mean over the rows and over sites, from the stored coefficients by a fine rule."""
    posterior = fit.to_idata().posterior
    draws = {
        str(x["term"].item()): x.to_numpy().reshape(-1, 1) for x in posterior["coefficient"].transpose("term", ...)
    }
    draws["tau[1|site]"] = posterior["tau[1|site]"].to_numpy().reshape(-1, 1)
    x = rows.assign(**values)
    age, placebo = x["age"].to_numpy(), (x["arm"] == "placebo").to_numpy()
    eta = draws["Intercept"] + draws["age"] * age + draws["I(dose * age)"] * (x["dose"].to_numpy() * age)
    eta += (draws["arm[placebo]"] + draws["arm[placebo]:age"] * age) * placebo
    inverse = special.expit if "binomial" in fit.model.title else np.exp
    nodes, weights = special.roots_hermitenorm(20)
    means = sum(
        w * inverse(eta + z * draws["tau[1|site]"]) for z, w in zip(nodes, weights / weights.sum(), strict=True)
    )
    return means @ rows["size"].to_numpy() / rows["size"].sum()


def test_arms_are_averaged_over_the_rows_and_the_population(fit):
    rows = fit.model.data
    drug, placebo = (over_population(fit, rows, arm=arm) for arm in ("drug", "placebo"))
    agrees(fit.means("arm").loc["drug"], drug)
    table = fit.contrast("drug", "placebo", covariate="arm")
    agrees(table.loc["difference"], drug - placebo)
    agrees(table.loc["ratio"], drug / placebo)
    assert fit.means(groups="typical")["median"].item() < 0.9 * fit.means()["median"].item()


def test_a_value_is_set_inside_a_function_of_several_columns(fit):
    table = fit.means(at={"dose": [0.2, 1.8]})
    for dose in table.index:
        agrees(table.loc[dose], over_population(fit, fit.model.data, dose=dose))


def test_a_slope_is_the_mean_of_the_rows_derivatives(fit):
    rows = fit.model.data.assign(arm="placebo", site=3)
    below, above = (brute(fit, rows, age=rows["age"] + step) for step in (-0.01, 0.01))
    agrees(fit.slopes("age", at={"arm": "placebo", "site": 3}).iloc[0], (above - below) / 0.02)


def test_each_group_is_standardised_to_all_the_rows(fit):
    table = fit.means("site")
    for site in (0, 7):
        agrees(table.loc[site], brute(fit, fit.model.data, site=site))
    agrees(fit.new_group().loc["theta"], brute(fit, fit.model.data, site="new"))


def test_a_census_is_split_and_weighted_and_keeps_its_groups(fit):
    rng = np.random.default_rng(0)
    census = fit.model.data.assign(people=rng.integers(0, 900, 600), state=rng.choice(["x", "y"], 600))
    census.loc[census["site"] < 2, "site"] += 100
    table = fit.means("state", over=census, weights="people")
    for state, rows in census.groupby("state"):
        agrees(table.loc[state], brute(fit, rows, "people"))
    draws = fit.predict_draws(census, DRAWS, effect=True, seed=5).to_numpy()
    x, y = (np.average(draws, axis=1, weights=census["people"] * (census["state"] == state)) for state in "xy")
    agrees(fit.pairwise("state", over=census, weights="people", split=True).loc[("y", "x")], y - x)


def test_merged_rows_give_each_draw_of_the_average(fit):
    solution, rng = fit.solution, np.random.default_rng(0)
    many = fit.model.data.sample(20_000, replace=True, random_state=1).drop(columns="site")
    many = many.assign(age=many["age"] + rng.normal(0, 2, len(many)), dose=rng.uniform(0, 2, len(many)))
    asked, points = scope.build(solution.layout, scope.ScopeOptions("arm", over=many)), solution.draw(100, rng)
    merged, whole = (averages.average(solution, asked, unmerged=most) for most in (128, 10**6))
    assert len(merged.rows) < len(whole.rows) / 20
    rough, exact = (drawing.draw(solution, own, points) for own in (merged, whole))
    monte_carlo_error = exact.std(axis=0) / np.sqrt(DRAWS)
    assert (np.sqrt(np.mean((rough - exact) ** 2, axis=0)) < monte_carlo_error / 4).all()


@pytest.mark.parametrize("sd", [0.01, 0.7, 4, 15])
def test_the_mean_risk_of_a_normal_population(sd):
    centres, z = np.array([-14, -6, -1.5, 0, 2, 9]), np.linspace(-12, 12, 200_001)
    expected = special.expit(centres[:, None] + sd * z) @ stats.norm.pdf(z) * (z[1] - z[0])
    found = links.mean(links.LOGIT, centres, np.full(6, float(sd)))
    np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.parametrize("builder", ["beta_binomial", "gamma_poisson"])
def test_classic_rates_with_covariates(builder):
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({"x": rng.normal(0, 1, 40), "kind": list("ab") * 20, "size": rng.integers(20, 400, 40)})
    rows["y"] = rng.binomial(rows["size"], special.expit(rng.normal(rows["x"] - 2, 0.4)))
    roles = {"successes": "y", "trials": "size"} if builder == "beta_binomial" else {"events": "y", "exposure": "size"}
    fit = getattr(hm, builder)(rows, covariates=["x", "kind"], **roles).fit(seed=1)
    # Each row is a new group, so the mean of many copies is the population's.
    copies = pd.concat([rows] * 50, ignore_index=True).assign(group=[f"new {i}" for i in range(2000)])
    agrees(fit.means("kind").loc["b"], brute(fit, copies, kind="b"))


def test_a_risk_difference_applies_each_odds_ratio_to_the_control_risk():
    events = {"treated_events": [4, 19, 12, 6, 30], "control_events": [9, 15, 36, 11, 44]}
    exact = hm.two_arm(events | {"treated_total": 200, "control_total": 200}).exact()
    table = exact.risk_difference([5, 40], scale=100)
    for study, ratio in {"typical": exact.population().loc["mu"], "new": exact.new_group().loc["theta"]}.items():
        for risk in (5, 40):
            limits = ["lower", "median", "upper"]
            treated = 100 * special.expit(special.logit(risk / 100) + ratio[limits].to_numpy())
            found = table.loc[(risk, study), limits].to_numpy()
            assert found == pytest.approx(treated - risk, abs=0.02 * np.ptp(treated))
    with pytest.raises(ValueError, match="add scale=100"):
        exact.risk_difference(5)
