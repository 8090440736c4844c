"""What the plots, the summary and the report of a multilevel model show, against direct calculations."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from plug_in import at_maximum
from reading_output import band, group_tables, line, numbers, prose, written
from scipy import special, stats

import hiermodels as hm


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def pupils():
    """Balanced, so that least squares gives the coefficients."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"school": np.arange(12).repeat(10), "hours": np.tile(np.arange(10.0), 12)})
    rows["sector"] = np.where(rows["school"] % 2, "state", "private")
    slope = 2 + 1.5 * (rows["sector"] == "state")
    return rows.assign(score=rng.normal(50 + rng.normal(0, 4, 12)[rows["school"]] + slope * rows["hours"], 2))


@pytest.fixture(scope="module")
def scores(pupils):
    return hm.multilevel(pupils, "score ~ hours * sector + (1 | school)").exact()


@pytest.fixture(scope="module")
def stays():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"hospital": np.append(np.arange(12).repeat(60), 12), "urgent": np.arange(721) % 3 == 1})
    risk = special.expit(np.linspace(-2.2, 0.2, 13)[rows["hospital"]] + rows["urgent"])
    rows["died"] = np.append(rng.binomial(1, risk[:-1]), 1)
    return rows.astype(int)


@pytest.fixture(scope="module")
def deaths(stays):
    return hm.multilevel(stays, "died ~ urgent + (1 | hospital)", family="binomial").fit(seed=1)


def stated(sentences, opening):
    """The first number after these words."""
    return float(re.search(re.escape(opening) + r" (-?[\d.]+\d)", " ".join(sentences))[1])


def own_lines(pupils):
    return {sector: np.polyfit(rows["hours"], rows["score"], 1) for sector, rows in pupils.groupby("sector")}


def test_coefficients_say_per_what_against_what_and_where(scores, pupils):
    found, lines = scores.summary().findings, own_lines(pupils)
    gap = lines["state"] - lines["private"]
    expected = {
        "hours 9 against 0": 9 * (lines["private"][0] + lines["state"][0]) / 2,
        "sector state against private, at hours 0": np.polyval(gap, 0),
        "sector state against private, at hours 9": np.polyval(gap, 9),
    }
    table = scores.summary().tables["Effects on the score, averaged over the data"]
    assert table["difference"].to_dict() == pytest.approx(expected, rel=1e-4)
    typical = stated(found, "averaged over the data's hours and sector, the mean score is")
    assert typical == pytest.approx(pupils["score"].mean(), rel=0.01)
    share = scores.heterogeneity().loc["share[school]", "median"]
    assert stated(found, "that the covariates leave,") == round(100 * share)


def test_a_report_of_counts_has_odds_ratios_and_the_standardised_table(deaths, tmp_path):
    page, expected = written(deaths, tmp_path), deaths.standardized()
    (table,) = group_tables(page)
    assert table["verdict"].tolist() == expected["verdict"].tolist()
    assert {"higher", "lower", "as expected"} == set(table["verdict"])
    names = {"estimate": "ratio", "observed": "observed", "expected": "expected", "rate": "rate"}
    np.testing.assert_allclose(numbers(table[list(names)]), expected[list(names.values())], atol=0.051)
    ratio = np.exp(deaths.population().loc["urgent", "median"])
    assert stated([prose(page)], "For urgent 1 against 0, the odds ratio for died is") == pytest.approx(ratio, rel=0.01)


def test_a_report_has_a_table_for_each_term(pupils, tmp_path):
    rows = pupils.assign(district=pupils["school"] // 2, se=2.0)
    exact = hm.multilevel(rows, "score ~ hours + (1 | district/school)", se="se").exact()
    page = written(exact, tmp_path)
    for table, term in zip(group_tables(page), ["district", "district:school"], strict=True):
        np.testing.assert_allclose(numbers(table["estimate"]), exact.groups(term)["median"], atol=0.051)
    assert "between one school and another" in prose(page)
    assert "The verdict is against a typical school with the same hours." in prose(page)


def test_curves_are_the_predictions(scores, pupils):
    ax = hm.plots.curves(scores, by="sector", groups=[3])
    drawn = {each.get_gid(): each.get_data() for each in ax.lines if each.get_gid()}
    assert list(drawn) == ["private", "state", "3"]
    for sector, own in own_lines(pupils).items():
        np.testing.assert_allclose(drawn[sector][1], np.polyval(own, drawn[sector][0]), atol=0.01)
    hours, curve = drawn["3"]
    rows = pd.DataFrame({"hours": hours, "school": 3, "sector": "state"})
    np.testing.assert_allclose(curve, scores.predict(rows, effect=True)["median"], atol=0.01)


def test_curves_of_counts_lie_over_the_rates(deaths, stays):
    ax = hm.plots.curves(deaths, scale=100, groups=[])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 100 * stays.groupby("urgent")["died"].mean())
    typical = 100 * special.expit(deaths.population().loc["Intercept", "median"])
    assert ax.lines[1].get_ydata()[0] == pytest.approx(typical, rel=0.02)


def test_residuals_show_a_missing_curve(pupils):
    bent = pupils.assign(score=pupils["score"] + (pupils["hours"] - 4.5) ** 2)
    exact = hm.multilevel(bent, "score ~ hours * sector + (1 | school)").exact()
    ax = hm.plots.residuals(exact, "hours")
    expected = (bent["score"] - exact.predict(bent, effect=True)["mean"]) / exact.population().loc["sigma", "median"]
    np.testing.assert_allclose(line(ax, "rows")[1], expected, atol=0.06)
    assert np.polyfit(*line(ax, "mean of a bin"), 2)[0] > 0.1


def test_effects_are_in_order_and_coloured_by_their_intervals(scores):
    ax, table = hm.plots.effects(scores), scores.groups().sort_values("median")
    assert [label.get_text() for label in ax.get_xticklabels()] == list(map(str, table.index))
    np.testing.assert_allclose(np.sort(line(ax, "clearly lower")[1]), table.query("upper < 0")["median"])


def test_own_estimates_are_each_groups_least_squares_less_the_populations(pupils):
    posterior = at_maximum(hm.multilevel(pupils, "score ~ hours + (hours || school)"))
    own = np.array([np.polyfit(rows["hours"], rows["score"], 1) for _, rows in pupils.groupby("school")])
    population = posterior.population()["median"]
    for term, expected in ("hours", own[:, 0] - population["hours"]), ("1", own[:, 1] - population["Intercept"]):
        np.testing.assert_allclose(line(hm.plots.shrinkage(posterior, f"{term}|school"), "posterior")[0], expected)
    precision, _, upper = band(hm.plots.funnel(posterior, "hours|school").collections[0])
    sd = np.hypot(population["tau[hours|school]"], population["sigma"] / np.sqrt(precision))
    np.testing.assert_allclose(upper, stats.norm(0, sd).ppf(0.975), rtol=1e-3)
    assert precision[0] < np.sum((np.arange(10) - 4.5) ** 2) < precision[-1]


def test_a_funnel_of_counts_has_observed_over_expected_and_spares_a_lone_patient(deaths, stays):
    ax, table = hm.plots.funnel(deaths, target=1), deaths.standardized()
    (dots,) = (each for each in ax.lines if len(each.get_xdata()) == 13)
    np.testing.assert_allclose(dots.get_data(), [table["expected"], table["observed"] / table["expected"]])
    patients = stays.groupby("hospital").size()
    counts = stats.binom(patients, table["expected"] / patients)
    mid_p = counts.cdf(table["observed"]) - counts.pmf(table["observed"]) / 2
    past = table["expected"][np.abs(mid_p - 0.5) > 0.499]
    assert 12 not in past
    assert sorted(line(ax, "past the limits")[0]) == sorted(past)


def test_a_funnel_of_counts_allows_for_the_spread_by_default(deaths, stays):
    expected, lower, upper = (values[-1] for values in band(hm.plots.funnel(deaths).collections[0]))
    rng, patients = np.random.default_rng(0), round(expected / stays["died"].mean())
    tau = rng.choice(deaths.solution.drawn()["tau[1|hospital]"], 200_000)
    counts = rng.binomial(patients, special.expit(rng.normal(special.logit(expected / patients), tau)))
    ratios = (counts + rng.uniform(-0.5, 0.5, len(counts))) / expected
    # The 4,000 draws of tau leave an error of about 0.001 in each tail.
    assert [np.mean(ratios < lower), np.mean(ratios > upper)] == pytest.approx([0.025, 0.025], abs=0.003)


def test_a_funnel_of_counts_allows_for_each_rows_extra_variation():
    rng, site = np.random.default_rng(2), np.arange(15).repeat(8)
    rows = {"site": site, "calls": rng.poisson(rng.gamma(2, 3, 120) * np.exp(rng.normal(0, 0.5, 15))[site])}
    posterior = hm.multilevel(rows, "calls ~ 1 + (1 | site)", family="negative_binomial").empirical_bayes()
    expected, lower, upper = (x[20] for x in band(hm.plots.funnel(posterior, target=1).collections[0]))
    shape = expected / rows["calls"].mean() / posterior.population().loc["dispersion", "median"] ** 2
    counts = rng.poisson(rng.gamma(shape, expected / shape, 200_000)) + rng.uniform(-0.5, 0.5, 200_000)
    tails = [np.mean(counts < lower * expected), np.mean(counts > upper * expected)]
    assert tails == pytest.approx([0.025, 0.025], abs=4 * np.sqrt(0.025 / 200_000))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("growth", {}, "curves"),
        ("covariate", {}, "curves"),
        ("pooling", {}, "shrinkage"),
        ("curves", {"along": "sector"}, "use plots.means"),
        ("curves", {"by": "hours"}, "sector"),
        ("curves", {"groups": [99]}, "no school 99"),
    ],
)
def test_a_plot_that_does_not_apply_names_one_that_does(scores, name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(hm.plots, name)(scores, **options)
    assert not pyplot.get_fignums()
