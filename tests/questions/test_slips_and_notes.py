"""Likely slips are refused, and a reader is told what could mislead."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hiermodels as hm
from hiermodels import priors as p
from hiermodels.checks import unequal_variance

WARDS = {"ward": ["Oak", "Elm", "Ash", "Yew", "Fir", "Box"], "falls": [4, 19, 7, 1, 12, 30], "days": [50.0] * 6}


def wards(**options):
    return hm.gamma_poisson(WARDS, events="falls", exposure="days", group="ward", **options)


@pytest.fixture(scope="module")
def exact():
    return wards().exact()


@pytest.mark.parametrize("ask", ["predict", "predict_total", "predict_draws"])
@pytest.mark.parametrize(
    ("labels", "near"),
    [
        ({"ward": ["elm"]}, "Elm"),
        ({"ward": ["Elm "]}, "Elm"),
        ({"ward_id": ["Elm"]}, "ward_id"),
        ({"wards": ["Elm"]}, "wards"),
    ],
)
def test_a_mistaken_label_or_column_is_not_taken_for_a_new_group(exact, ask, labels, near):
    with pytest.raises(hm.DataError, match=f"Did you mean '{near}'"):
        getattr(exact, ask)(labels | {"days": [10]})


def test_a_total_counts_the_rows_of_unseen_groups(exact):
    assert exact.predict_total({"ward": ["Elm", "Pine", "Pine", "Lime"], "days": [5] * 4})["unseen_rows"] == 3
    assert exact.predict_total({"ward": ["Elm", "Oak"], "days": [5] * 2})["unseen_rows"] == 0
    assert exact.predict_total({"days": [5] * 2, "notes": ["a", "b"]})["unseen_rows"] == 2


@pytest.mark.parametrize(
    ("build", "pooling", "name"),
    [
        (wards, "none", "mu"),
        (wards, "complete", "tau"),
        (lambda **options: hm.beta_binomial(successes=[1, 4], trials=[9, 9], **options), "complete", "concentration"),
        (lambda **options: hm.normal_normal(estimate=[1, 4], se=[1, 1], **options), "complete", "tau"),
    ],
)
def test_a_prior_that_plays_no_part_is_refused(build, pooling, name):
    with pytest.raises(ValueError, match=f"A prior on '{name}' plays no part"):
        build(pooling=pooling, priors={name: p.Gamma(2, 3)})


def test_the_textbooks_priors_are_not_ignored_when_they_are_typed_out():
    with pytest.raises(ValueError, match="plays no part"):
        wards(pooling="none", priors={"alpha": p.Exponential(1), "beta": p.Gamma(0.1, 1)})


def test_another_pooling_of_the_same_model_drops_such_a_prior():
    priors = {"mu": p.Gamma(2, 3), "tau": p.HalfNormal(1)}
    assert wards(priors=priors).replace(pooling="complete").priors == {"mu": priors["mu"]}


def test_groups_that_scatter_more_are_named():
    rng, group = np.random.default_rng(1), np.arange(25).repeat(8)
    value = rng.normal(0, np.where(np.isin(group, [3, 17]), 5, 1))
    rows = {"y": value, "g": group, "t": np.tile(np.arange(8), 25)}
    for model in hm.normal_normal(rows, value="y", group="g"), hm.linear_growth(rows, value="y", time="t", group="g"):
        cautions = " ".join(model.replace(pooling="none").exact().cautions())
        assert "g 3, 17 scatter" in cautions or "g 17, 3 scatter" in cautions


def test_for_two_groups_the_variance_check_is_the_f_test():
    rng = np.random.default_rng(2)
    first, second = rng.normal(0, 2, 7), rng.normal(5, 1, 12)
    model = hm.normal_normal(value=[*first, *second], group=[0] * 7 + [1] * 12, pooling="none")
    upper = stats.f(6, 11).sf(first.var(ddof=1) / second.var(ddof=1))
    assert model.exact().checks().loc["unequal variance", "p_value"] == pytest.approx(2 * min(upper, 1 - upper))


def test_the_variance_check_raises_false_alarms_at_its_stated_rate():
    rng, runs = np.random.default_rng(3), 3000
    freedom, labels = rng.integers(1, 12, 30), pd.RangeIndex(30, name="g")
    found = [unequal_variance.check(labels, within, freedom, "")[0] for within in rng.chisquare(freedom, (runs, 30))]
    assert stats.binomtest(sum(check.failed for check in found), runs, 0.005).pvalue > 1e-3
    assert stats.binomtest(sum(int(check.p_value < 0.05) for check in found), runs, 0.05).pvalue > 1e-3


@pytest.fixture(scope="module")
def lines():
    child, week = np.arange(8).repeat(4), np.tile([10, 12, 16, 20], 8)
    rows = {"child": child, "week": week, "dose": 10.0 + child, "y": np.random.default_rng(1).normal(child % 3 + week)}
    return hm.linear_growth(rows, value="y", time="week", group="child", covariates=["dose"]).empirical_bayes()


EXTRAPOLATIONS = {
    "predict": ("week", lambda fit, x: fit.predict({"child": [1], "week": [x]})),
    "total": ("week", lambda fit, x: fit.predict_total({"child": [1], "week": [x]}, draws=10)),
    "level": ("week", lambda fit, x: fit.exceedance(time=x)),
    "mean level": ("week", lambda fit, x: fit.means(at={"week": x})),
    "new row": ("dose", lambda fit, x: fit.predict({"week": [12], "dose": [x]})),
    "new group": ("dose", lambda fit, x: fit.new_group(dose=x)),
    "contrast": ("dose", lambda fit, x: fit.contrast(12, x, covariate="dose")),
    "means": ("dose", lambda fit, x: fit.means(at={"dose": [12, x]})),
}


@pytest.mark.parametrize(("name", "ask"), EXTRAPOLATIONS.values(), ids=EXTRAPOLATIONS)
def test_an_answer_far_outside_the_data_has_a_note(lines, name, ask):
    for far in (-5, 30):
        with pytest.warns(UserWarning, match=f"'{name}' = {far} is far outside the fitted data"):
            ask(lines, far)
    with warnings.catch_warnings(action="error"):
        ask(lines, 9)


def test_contours_are_drawn_on_the_box_of_a_step_grid(exact):
    centre, size = exact.mode
    box = [(centre - 1, centre + 0.1), (size - 0.2, size + 1)]
    with pytest.warns(hm.ConvergenceWarning, match="cuts off"):
        step = wards().exact(box, 60)
    ax = hm.plots.contours(step)
    assert [ax.get_xlim(), ax.get_ylim()] == [pytest.approx(side) for side in box]
    outermost = ax.collections[0].get_paths()[0].vertices
    assert ((outermost >= np.min(box, axis=1) - 1e-9) & (outermost <= np.max(box, axis=1) + 1e-9)).all()
    # On these coordinates the default prior is exp(-tau) · tau, where alpha = 1/tau².
    mu, alpha = np.exp(np.vstack([[centre, size], outermost])).T
    counts = stats.nbinom(alpha[:, None], 1 / (1 + 50 * mu / alpha)[:, None])
    height = counts.logpmf(WARDS["falls"]).sum(axis=1) - alpha**-0.5 - np.log(alpha) / 2
    np.testing.assert_allclose(np.exp(height[1:] - height[0]), 0.05, rtol=0.02)
    plt.close("all")


def test_an_ordinary_summary_explains_a_missing_mean_without_alarm(exact):
    text = " ".join(repr(exact).split())
    assert np.isnan(exact.population().loc["mu", "mean"])
    assert "No mean or sd exists for mu" in text
    assert "medians and intervals are not affected" in text
    assert "too heavy" not in text
