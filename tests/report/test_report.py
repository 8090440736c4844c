"""What the report says. For how it behaves, see test_report_browser.py."""

import re

import numpy as np
import pandas as pd
import pytest
from reading_output import group_tables, numbers, prose, written

import hiermodels as hm


@pytest.fixture(scope="module")
def page(fits, tmp_path_factory):
    return written(fits["pumps"], tmp_path_factory.mktemp("report"), scale=1000)


def test_has_every_section(page):
    assert re.findall(r"<h2>(.*?)</h2>", page) == [
        "Findings",
        "Groups",
        "Plots",
        "Population",
        "Model and priors",
        "Diagnostics",
        "Check against another method",
        "Prior sensitivity",
        "Methods",
    ]


def test_refers_to_nothing_outside_itself(page):
    sources = re.findall(r'(?:src|href)="(.{22})', page)
    assert len(sources) == 5
    assert set(sources) == {"data:image/png;base64,"}


def test_table_is_the_fits_on_the_display_scale(page, fits):
    fit, (table,) = fits["pumps"], group_tables(page)
    expected = fit.groups(scale=1000).assign(rank=fit.ranks()["median"]).rename(columns={"median": "estimate"})
    assert list(table)[:4] == ["pump", "estimate", "95% interval", "verdict"]
    table[["lower", "upper"]] = table["95% interval"].str.split(" to ", expand=True)
    names = ["estimate", "lower", "upper", "observed", "failures", "time", "rank"]
    np.testing.assert_allclose(numbers(table[names]), expected[names], atol=0.5)
    np.testing.assert_allclose(numbers(table["p-value"]), fit.outliers()["p_value"], atol=0.00051)


def test_columns_have_one_format_and_a_meaning_and_claim_no_certainty(page):
    (table,), text = group_tables(page), prose(page)
    for name in "estimate", "observed", "time", "p-value":
        assert table[name].str.partition(".")[2].str.len().nunique() == 1
    assert all(f"{name}: " in text for name in table.columns[1:])
    assert set(table["outlier"]) == {"no"}
    assert table["chance highest"][0] == "<1%"


def test_verdicts_are_those_of_exceedance(page, fits):
    above = fits["pumps"].exceedance()["probability"]
    expected = np.select([above > 0.975, above < 0.025], ["higher", "lower"], "as expected")
    assert group_tables(page)[0]["verdict"].tolist() == expected.tolist()
    assert len(set(expected)) > 1


def test_states_the_findings_the_checks_and_how_to_reproduce_it(page, fits):
    fit, text = fits["pumps"], prose(page)
    assert f"is highest for pump 10, at {fit.groups(scale=1000).loc[10, 'median']:,.0f} " in text
    assert "No pump is out of line" in text
    assert "a Bayesian gamma-Poisson model with partial pooling to 10 rows" in text
    for statement in (
        "alpha ~ Exponential(1)",
        repr(fit.validate()),
        fit.sensitivity().statement,
        "seed 1, draws 1000",
    ):
        assert statement in text
    assert all(f"{name} {version}" in text for name, version in fit.versions.items())


def test_flags_an_outlier_and_claims_no_certainty(tmp_path):
    data = {"county": range(1, 103), "y": [*np.linspace(-1, 1, 100), -30, 40], "se": [1] * 102}
    page = written(hm.normal_normal(data, estimate="y", se="se", group="county").exact(), tmp_path)
    assert group_tables(page)[0]["outlier"].tolist() == ["no"] * 100 + ["yes, low", "yes, high"]
    assert re.search(r"unusually high y: county 102\.", prose(page))
    assert re.search(r"unusually low y: county 101\.", prose(page))
    assert "truly is the highest is over 99%" in prose(page)


def test_the_user_names_the_outcome_and_its_unit(exacts, tmp_path):
    text = prose(written(exacts["rat_growth"], tmp_path, outcome="body mass", unit="g"))
    assert "In a typical rat, the body mass at day 22 is 242.7 g (95% interval" in text
    assert "In a typical rat, the change in body mass per day is 6.186 g (95% interval" in text
    assert not re.search(r"\b(mu|theta|tau)(\b|_)|exp\(", text[text.index("Findings") : text.index("Plots")])
    with pytest.raises(ValueError, match="unit must be text"):
        exacts["rat_growth"].report(tmp_path / "report.html", unit=1000)


def test_warns_before_the_findings_when_the_prior_drives_the_answer(tmp_path):
    text = prose(written(hm.beta_binomial(successes=[0, 0, 0], trials=[12, 30, 7]).exact(), tmp_path))
    assert text.index("Warning. The prior drives the answer") < text.index("Findings")


def test_empirical_bayes_carries_a_warning_and_an_interval_for_the_centre(tmp_path):
    text = prose(written(hm.examples.eight_schools().empirical_bayes(), tmp_path))
    assert "Warning. What has no interval is taken as known" in text
    assert "the effect is 7.69 (95% interval -0.295 to 15.7)" in text


def test_growth_has_a_table_for_each_effect(exacts, tmp_path):
    exact = exacts["rat_growth"]
    for table, effect in zip(group_tables(written(exact, tmp_path)), ["intercept", "slope"], strict=True):
        np.testing.assert_allclose(numbers(table["estimate"]), exact.groups(effect)["median"], rtol=1e-3)


@pytest.mark.parametrize(("kind", "absent"), [("none", "p-value"), ("complete", "rank"), ("empirical", "outlier")])
def test_leaves_out_what_a_posterior_cannot_answer(kind, absent, tmp_path):
    model = hm.examples.pumps()
    page = written(model.empirical_bayes() if kind == "empirical" else model.replace(pooling=kind).exact(), tmp_path)
    (table,) = group_tables(page)
    assert len(table) == 10
    assert absent not in table
    assert "Prior sensitivity" not in page


def test_covariates_get_a_finding_a_column_and_a_plot(tmp_path):
    data = hm.datasets.eight_schools().assign(rank=[3, 1, 4, 1, 5, 9, 2, 6])
    page = written(hm.normal_normal(data, estimate="effect", se="se", covariates=["rank"]).exact(), tmp_path)
    assert "For each extra unit of rank, the difference in effect is" in prose(page)
    assert "typical effect moves with rank" in prose(page)
    assert {"rank", "rank (data)"} <= set(group_tables(page)[0])


def test_users_text_is_escaped(tmp_path):
    labels = ["</script><u>", "<!--", "{{ 7 * 7 }}", "a & b", '"quoted"']
    data = pd.DataFrame({"<u>unit": labels, "<u>y": [9, 1, 2, 3, 4], "<u>se": 1.0, '"><u>x': [1, 3, 2, 5, 4]})
    model = hm.normal_normal(data, estimate="<u>y", se="<u>se", group="<u>unit", covariates=['"><u>x'])
    page = written(model.exact(), tmp_path, title="</title><u>", outcome="<u>outcome", unit="<u>$unit")
    assert "<u>" not in page
    assert "<!--" not in page
    assert group_tables(page)[0]["<u>unit"].tolist() == labels


def test_a_failure_leaves_the_old_report_whole(exacts, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(ValueError, match="prob"):
        exacts["pumps"].report(path, prob=95)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
