"""Averages of linear models, against emmeans 2.0.4 and performance 0.18.2 on fits by lme4 2.0.6.

With the spreads held at lme4's estimates, the posterior is emmeans' asymptotic distribution.
"""

import numpy as np
import pandas as pd
import pytest
import real_data

import hiermodels as hm
from hiermodels import limits

TRIAL = "score ~ baseline + arm * visit + (1 | patient)"


@pytest.fixture(scope="module")
def trial():
    return hm.multilevel(real_data.depression_trial(), TRIAL).exact()


@pytest.fixture(scope="module")
def at_reml(trial):
    return trial.conditional({"tau[1|patient]": 7.2877651, "sigma": 5.0288818})


@pytest.fixture(scope="module")
def chicks():
    exact = hm.multilevel(real_data.chicks(), "weight ~ diet * day + I(day**2) + (day | chick)").exact()
    spreads = {"tau[1|chick]": 11.0043113, "tau[day|chick]": 3.2505712, "rho[1,day|chick]": -0.9474136503}
    return exact.conditional(spreads | {"sigma": 11.561409})


def agrees(table, estimates, errors):
    np.testing.assert_allclose(table[["mean", "sd"]], np.transpose([estimates, errors]), rtol=2e-5)
    np.testing.assert_allclose(table["upper"] - table["median"], 1.959964 * np.array(errors), rtol=1e-3)


def test_means_by_arm_and_visit(at_reml):
    table = at_reml.means(by="arm", at={"visit": ["m2", "m8"]})
    assert table.index.tolist() == [("BtheB", "m2"), ("BtheB", "m8"), ("TAU", "m2"), ("TAU", "m8")]
    agrees(table, [14.98755, 12.05903, 18.92302, 12.97966], [1.228368, 1.479256, 1.321667, 1.549208])


def test_the_fitted_rows_give_proportional_weights_and_a_table_gives_any_others(at_reml):
    agrees(at_reml.means("arm"), [13.66357, 16.74946], [1.125536, 1.193526])
    visits = pd.DataFrame({"visit": ["m2", "m4", "m6", "m8"], "baseline": 10})
    agrees(at_reml.means("arm", over=visits), [5.382474, 8.235447], [1.488449, 1.603436])


def test_simple_effects_and_every_pair(at_reml):
    simple = at_reml.pairwise("arm", by="visit", against="BtheB")
    agrees(simple, [3.935471, 3.613236, 2.942543, 0.920639], [1.805634, 1.955817, 2.081055, 2.143359])
    pairs = at_reml.pairwise("visit")
    assert len(pairs) == 6
    chosen = pairs.loc[[("m4", "m2"), ("m8", "m2"), ("m8", "m6")]]
    agrees(chosen, [-1.427722, -4.3821, -1.738757], [0.8158512, 0.9252215, 0.9681325])


def test_one_call_gives_the_difference_at_the_last_visit(trial, at_reml):
    question = {"a": "BtheB", "b": "TAU", "covariate": "arm", "at": {"visit": "m8"}}
    agrees(at_reml.contrast(**question).loc[["difference"]], [-0.920639], [2.143359])
    table = trial.contrast(**question)
    assert table.index.tolist() == ["difference", "ratio"]
    assert table.loc["difference", ["median", "lower", "upper"]].tolist() == pytest.approx([-0.92, -5.2, 3.3], abs=0.06)
    assert table.loc["ratio", "median"] == pytest.approx(12.05903 / 12.97966, abs=0.005)
    assert "visit = m8" in table.attrs["meaning"] and "baseline" in table.attrs["meaning"]
    assert table.attrs["meaning"].split()[:4] == repr(table).splitlines()[4].split()[:4]


def test_slopes_run_through_curves_and_interactions(chicks):
    table = chicks.slopes("day", "diet", at={"day": [4, 20]}).loc[["d1", "d3"]]
    agrees(table, [4.708425, 8.841749, 9.681382, 13.814706], [0.7616924, 0.7865901, 1.0530646, 1.0648083])
    # lme4's coef() has each chick's whole slope at day 0.
    own = chicks.slopes("day", "chick", at={"day": 0})["mean"]
    assert own.iloc[:2].tolist() == pytest.approx([5.028801, 5.877145], rel=1e-4)


def test_joint_tests(trial):
    """The posterior also carries the uncertainty of the spreads, which takes about 2% off each statistic."""
    assert trial.joint_test()["df"].to_dict() == {"baseline": 1, "arm": 1, "visit": 3, "arm:visit": 3}
    assert trial.joint_test()["chi2"].tolist() == pytest.approx([64.898, 3.532, 23.886, 2.943], rel=0.05)
    assert trial.joint_test("visit", by="arm")["chi2"].tolist() == pytest.approx([5.880, 20.958], rel=0.05)
    balanced = pd.DataFrame({"visit": ["m2", "m4", "m6", "m8"], "baseline": 10})
    assert trial.joint_test("arm", over=balanced)["chi2"].item() == pytest.approx(2.945, rel=0.05)


def test_r2(at_reml, chicks):
    """The coefficients' uncertainty adds a little to the variance that they explain."""
    assert at_reml.r2().index.tolist() == ["marginal", "conditional"]
    assert at_reml.r2()["median"].tolist() == pytest.approx([0.377388, 0.7991657], abs=0.015)
    assert chicks.r2()["median"].tolist() == pytest.approx([0.7579582, 0.9735657], abs=0.008)


def test_models_side_by_side(trial):
    plain = hm.multilevel(real_data.depression_trial(), "score ~ baseline + (1 | patient)").exact()
    table = hm.table(plain=plain, full=trial, digits=2)
    assert table.columns.tolist() == ["plain", "full"] and table.loc["arm[TAU]", "plain"] == ""
    row = trial.population().loc["arm[TAU]"]
    assert table.loc["arm[TAU]", "full"] == f"{row['median']:.2f} ({row['lower']:.2f}, {row['upper']:.2f})"
    last = ["tau[1|patient]", "sigma", "ICC: patient", "R² (marginal)", "R² (conditional)", "Groups: patient", "Rows"]
    assert table.index[-7:].tolist() == last
    medians = [float(cell.split()[0]) for cell in table["full"].iloc[-5:]]
    assert medians == pytest.approx([0.6774, 0.3774, 0.7992, 97, 280], abs=0.015)
    decimals = hm.table(plain, trial).loc["Intercept"].map(lambda cell: len(cell.split()[0].partition(".")[2]))
    assert decimals.nunique() == 1


def test_a_growth_model_answers_as_its_formula_does():
    rows = real_data.chicks()
    classic = hm.linear_growth(rows, value="weight", time="day", group="chick", covariates=["diet"]).exact()
    formula = hm.multilevel(rows, "weight ~ diet * day + (day | chick)").exact()
    for ask in (
        lambda fit: fit.means("diet", at={"day": 21}),
        lambda fit: fit.slopes("day", "chick"),
        lambda fit: fit.pairwise("diet", against="d1"),
    ):
        first, second = ask(classic), ask(formula)
        # Their priors on the spreads differ.
        assert (abs(first["median"] - second["median"]) < 0.1 * first["sd"]).all()
    within = classic.ranks(by="diet")["p_highest"].groupby("diet").idxmax()
    fastest = classic.groups("slope")["median"].groupby(rows.groupby("chick")["diet"].first()).idxmax()
    assert [chick for _, chick in within] == fastest.tolist()


CELLS = {"arm": ["TAU", "BtheB"], "visit": "m2", "baseline": 20, "state": ["Ohio", "Utah"]}
IMPOSSIBLE = [
    (lambda x: x.means("sex"), "no column 'sex'.*'baseline', 'arm', 'visit', 'patient'"),
    (lambda x: x.means(at={"visit": "m9"}), "no category 'm9'.*'m2', 'm4', 'm6', 'm8'"),
    (lambda x: x.means(at={"baseline": "high"}), "'baseline' is numeric"),
    (lambda x: x.means(at={"baseline": []}), "no values"),
    (lambda x: x.means(at={"patient": 999}), "no patient 999"),
    (lambda x: x.means(at=["visit"]), "maps a column"),
    (lambda x: x.means(groups="all"), "population"),
    (lambda x: x.means(weights="people"), "column of the table in over="),
    (lambda x: x.means(over=CELLS | {"people": [5, -1]}, weights="people"), "'people', row 1: found -1"),
    (lambda x: x.means(over=CELLS | {"people": [5, None]}, weights="people"), r"drop their rows\.$"),
    (lambda x: x.means("state", over=CELLS | {"n": [5, 0]}, weights="n"), "all zero for state 'Utah'"),
    (lambda x: x.means("stat", over=CELLS), "no column 'stat'.*over= has.*'state'"),
    (lambda x: x.means(over={"arm": ["TAU"], "visit": "m2"}), "'baseline'"),
    (lambda x: x.slopes("arm"), r"no slope in 'arm'.*pairwise\(\)"),
    (lambda x: x.contrast("TAU", "TAU", covariate="arm"), "two different values"),
    (lambda x: x.contrast("TAU", "BtheB", covariate="arm", by="arm"), "leave it out"),
    (lambda x: x.pairwise("arm", against="placebo"), "no category 'placebo'"),
    (lambda x: x.joint_test("sex"), "'sex'"),
    (lambda x: x.risk_difference(0.1), "two_arm"),
    (lambda x: x.means("patient", at={"baseline": np.linspace(0, 40, 20_000)}), "limit of 1,000,000"),
]


@pytest.mark.parametrize(("ask", "message"), IMPOSSIBLE)
def test_an_impossible_request_is_explained(trial, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(trial)


def test_chosen_levels_of_two_factors_are_not_counted_with_all_the_others(monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": np.arange(120) % 12, "b": np.arange(120) // 12, "y": rng.normal(size=120)})
    fixed = hm.multilevel(rows, "y ~ 1 + (1 | a) + (1 | b)").exact()
    expected = fixed.means(by=["a", "b"]).loc[[(3, 4)], "mean"].to_numpy()
    monkeypatch.setattr(limits, "ANSWER_CELLS", 50)
    np.testing.assert_allclose(fixed.means(at={"a": 3, "b": 4})["mean"], expected)


def test_doubtful_values_and_labels_are_pointed_out(trial):
    with pytest.warns(UserWarning, match="'baseline' = 400 is far outside"):
        trial.means(at={"baseline": 400})
    with pytest.warns(UserWarning, match="'Ohio', 'OHIO' differ only in case"):
        trial.means("state", over=CELLS | {"state": ["Ohio", "OHIO"]})


def test_a_meaning_stays_text_in_a_notebook():
    rows = real_data.depression_trial().replace({"m8": "<b>$8$</b>"})
    page = hm.multilevel(rows, TRIAL).exact().means(at={"visit": "<b>$8$</b>"})._repr_html_()
    assert "<b>" not in page and "visit = &lt;b&gt;$8$" in page
