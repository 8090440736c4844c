"""What the report says. For how it behaves, see test_report_browser.py."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

import hiermodels as hm


def written(posterior, folder, **options):
    return posterior.report(folder / "report.html", **options).read_text(encoding="utf-8")


def prose(page):
    return html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.S)))


def group_tables(page):
    data = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page, re.S)[1])
    return [pd.DataFrame({column["name"]: column["cells"] for column in table["columns"]}) for table in data["tables"]]


@pytest.fixture(scope="module")
def page(fits, tmp_path_factory):
    return written(fits["pumps"], tmp_path_factory.mktemp("report"), scale=1000)


def test_has_every_section(page):
    assert re.findall(r"<h2>(.*?)</h2>", page) == [
        "Findings",
        "Plots",
        "Groups",
        "Model and priors",
        "Diagnostics",
        "Check against the exact solution",
        "Prior sensitivity",
        "Methods",
    ]


def test_refers_to_nothing_outside_itself(page):
    sources = re.findall(r'(?:src|href)="(.{22})', page)
    assert len(sources) == 5
    assert set(sources) == {"data:image/png;base64,"}


def test_table_is_the_fits_on_the_display_scale(page, fits):
    fit, (table,) = fits["pumps"], group_tables(page)
    expected = fit.groups(scale=1000).drop(columns=["mean", "sd"]).reset_index()
    expected = expected.assign(rank=fit.ranks()["median"].array, **{"p-value": fit.outliers()["p_value"].array})
    np.testing.assert_allclose(table[expected.columns].replace(",", "", regex=True).astype(float), expected, rtol=1e-3)


def test_states_the_findings_the_checks_and_how_to_reproduce_it(page, fits):
    fit, text = fits["pumps"], prose(page)
    assert f"The highest estimate is for pump 10, at {fit.groups(scale=1000).loc[10, 'median']:,.0f} " in text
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
    exact = hm.normal_normal(estimate=[0, 1, 0, 2, 1, 0, 1, 40], se=[1] * 8, group=list("abcdefgh")).exact()
    page = written(exact, tmp_path)
    assert group_tables(page)[0]["outlier"].tolist() == [""] * 7 + ["yes"]
    assert "Out of line with the rest in estimate: h " in prose(page)
    assert "being the highest is over 99%" in prose(page)


def test_warns_before_the_findings_when_the_prior_drives_the_answer(tmp_path):
    text = prose(written(hm.beta_binomial(successes=[0, 0, 0], trials=[12, 30, 7]).exact(), tmp_path))
    assert text.index("Warning. The prior drives the answer") < text.index("Findings")


def test_empirical_bayes_carries_a_warning_and_no_interval_for_the_centre(tmp_path):
    text = prose(written(hm.examples.eight_schools().empirical_bayes(), tmp_path))
    assert "Warning. The hyperparameters are taken as known" in text
    assert "centre for effect is 7.69." in text


def test_growth_has_a_table_for_each_effect(exacts, tmp_path):
    exact = exacts["rat_growth"]
    for table, effect in zip(group_tables(written(exact, tmp_path)), ["intercept", "slope"], strict=True):
        np.testing.assert_allclose(table["median"].astype(float), exact.groups(effect)["median"], rtol=1e-3)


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
    assert "The coefficient of rank is" in prose(page)
    assert "centre moves with rank" in prose(page)
    assert {"rank", "rank (data)"} <= set(group_tables(page)[0])


def test_users_text_is_escaped(tmp_path):
    labels = ["</script><u>", "<!--", "{{ 7 * 7 }}", "a & b", '"quoted"']
    data = pd.DataFrame({"<u>unit": labels, "<u>y": [9, 1, 2, 3, 4], "<u>se": 1.0, '"><u>x': [1, 3, 2, 5, 4]})
    model = hm.normal_normal(data, estimate="<u>y", se="<u>se", group="<u>unit", covariates=['"><u>x'])
    page = written(model.exact(), tmp_path, title="</title><u>")
    assert "<u>" not in page
    assert "<!--" not in page
    assert group_tables(page)[0]["<u>unit"].tolist() == labels


def test_a_failure_leaves_the_old_report_whole(exacts, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(ValueError, match="prob"):
        exacts["pumps"].report(path, prob=95)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
