"""Formulas as people write them for lme4."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hiermodels as hm
from hiermodels import cli

rng = np.random.default_rng(1)
HERDS = pd.DataFrame({"herd": np.arange(12).repeat(3), "period": [*"abc"] * 12, "n": rng.integers(8, 40, 36)})
HERDS["k"] = rng.binomial(HERDS["n"], expit(-1 + rng.normal(0, 0.6, 12)[HERDS["herd"]]))
HERDS = HERDS.assign(well=HERDS["n"] - HERDS["k"], share=(HERDS["k"] / HERDS["n"]).round(3))
PLOTS = pd.DataFrame(
    [(farm, feed, breed) for farm in range(6) for feed in "pqr" for breed in "XYZ" for _ in range(2)],
    columns=["farm", "feed", "breed"],
)
PLOTS["x"], PLOTS["z"] = rng.normal(size=(2, len(PLOTS)))
PLOTS["y"] = 10 + rng.normal(size=6)[PLOTS["farm"]] + (PLOTS["feed"] == "q") + rng.normal(size=len(PLOTS))
PATIENTS = pd.DataFrame({"ward": rng.integers(8, size=300), "died": rng.binomial(1, 0.25, 300)})


def estimates(model):
    return model.empirical_bayes().population()["median"]


def coefficients(formula, frame=PLOTS):
    return list(hm.multilevel(frame, formula).hierarchy.parameters.coefficients)


SPELLINGS = [
    ("cbind(k, n - k)", {}),
    ("cbind(k, well)", {}),
    ("k", {"failures": "well"}),
    ("share", {"weights": "n"}),
    ("k/n", {"weights": "n"}),
    ("I(k/n)", {"weights": "n"}),
]


@pytest.mark.parametrize(("outcome", "options"), SPELLINGS)
def test_every_spelling_of_a_binomial_outcome_is_one_model(outcome, options, tmp_path):
    plain = hm.multilevel(HERDS, "k ~ period + (1 | herd)", family="binomial", trials="n").empirical_bayes()

    def build(frame):
        return hm.multilevel(frame, f"{outcome} ~ period + (1 | herd)", family="binomial", **options)

    found = hm.load(build(HERDS).empirical_bayes().save(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(found.population(), plain.population())
    assert found.predict(HERDS)["mean"].tolist() == plain.predict(HERDS)["mean"].tolist()
    assert found.means(over=HERDS)["median"].tolist() == plain.means(over=HERDS)["median"].tolist()
    values = plain.population()["median"]
    simulated = build(found.model.simulate(values, seed=1)).hierarchy.layout
    assert simulated.outcome.tolist() == plain.model.simulate(values, seed=1)["k"].tolist()
    assert simulated.size.tolist() == HERDS["n"].tolist()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("cbind(k, n - k) ~ (1 | herd)", {"family": "normal"}, "needs family='binomial'"),
        ("cbind(k, n - k) ~ (1 | herd)", {"trials": "n"}, "not both"),
        ("cbind(n, k - n) ~ (1 | herd)", {}, "row 0.*k - n is a count"),
        ("k ~ (1 | herd)", {"weights": "n"}, "proportion from 0 to 1"),
        ("share ~ (1 | herd)", {"weights": "herd"}, "whole number of successes"),
        ("k ~ (1 | herd)", {"weights": "n", "family": "poisson"}, r"means\(over=\)"),
        ("period ~ (1 | herd)", {}, "levels 'a', 'b', 'c'. Expected two"),
    ],
)
def test_binomial_outcomes_that_cannot_be(formula, options, message):
    with pytest.raises(hm.DataError, match=message):
        hm.multilevel(HERDS, formula, **{"family": "binomial"} | options)


@pytest.mark.parametrize(
    ("levels", "outcome", "options"),
    [
        (["alive", "dead"], "status", {}),
        ([1, 2], "as.factor(status)", {}),
        (["survived", "died"], "status", {"reference": {"status": "survived"}}),
        (pd.Categorical(["well", "ill"], ["well", "ill"]), "status", {}),
        (pd.Categorical(["no", "yes"], ["yes", "no"]), "factor(status)", {}),
    ],
)
def test_an_outcome_with_two_levels(levels, outcome, options, tmp_path):
    frame = PATIENTS.assign(status=pd.Series(levels).take(PATIENTS["died"]).array)
    models = [hm.multilevel(frame, f"{outcome} ~ (1 | ward)", family="binomial", **options)]
    if outcome == "status":
        models.append(hm.beta_binomial(frame, successes="status", group="ward", **options))
    for model in models:
        assert model.data["status"].tolist() == PATIENTS["died"].tolist()
        text = repr(hm.load(model.empirical_bayes().save(tmp_path / "fit.nc")))
        assert f"the event status = {levels[1]}" in text.splitlines()[0]


def test_two_levels_under_the_default_family_name_the_binomial():
    with pytest.raises(hm.DataError, match="family='binomial'"):
        hm.multilevel(PATIENTS.replace({"died": {0: "alive", 1: "dead"}}), "died ~ (1 | ward)")


def test_slices_agree_on_the_event_and_the_command_line_takes_cbind(tmp_path, capfd):
    frame = PATIENTS.assign(status=np.where(PATIENTS["died"], "dead", "alive"), half=PATIENTS.index % 2)
    found = [hm.fit_many(frame, "half", successes=name, group="ward", method="exact") for name in ("status", "died")]
    assert found[0].population["median"].tolist() == found[1].population["median"].tolist()
    HERDS.to_csv(tmp_path / "herds.csv", index=False)
    command = ["multilevel", str(tmp_path / "herds.csv"), "--family", "binomial", "--method", "empirical-bayes"]
    assert cli.main([*command, "share ~ (1 | herd)", "--weights", "n"]) == 0
    assert cli.main([*command, "cbind(k, well) ~ (1 | herd)", "--by", "period"]) == 0


@pytest.mark.parametrize("coding", ["C(feed, Sum)", "C(feed, contr.sum)", "C(feed, contr='contr.sum')"])
def test_sum_coding_gives_deviations_from_the_levels_mean(coding):
    found, means = estimates(hm.multilevel(PLOTS, f"y ~ {coding} + (1 | farm)")), PLOTS.groupby("feed")["y"].mean()
    expected = [means.mean(), *(means - means.mean())[:2]]
    assert found[["Intercept", "feed[S.p]", "feed[S.q]"]].tolist() == pytest.approx(expected)


def test_a_coding_changes_no_answer():
    first, second = (hm.multilevel(PLOTS, f"y ~ {a} * x + (1 | farm)").exact() for a in ("feed", "C(feed, Sum)"))
    pd.testing.assert_frame_equal(first.pairwise("feed"), second.pairwise("feed"), atol=1e-6)
    np.testing.assert_allclose(first.joint_test()["chi2"], second.joint_test()["chi2"], rtol=0.1, atol=0.3)
    assert coefficients("y ~ C(feed, Treatment('q')) + (1 | farm)")[1:] == ["feed[p]", "feed[r]"]


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("y ~ (1 | farm*feed)", "y ~ (1 | farm) + (1 | feed) + (1 | farm:feed)"),
        ("1/y ~ x + (1 | farm)", "I(1/y) ~ x + (1 | farm)"),
        ("y - z ~ x + (1 | farm)", "I(y - z) ~ x + (1 | farm)"),
        ("y ~ splines::ns(x, 3) + (1 | farm)", "y ~ ns(x, 3) + (1 | farm)"),
        ("np.log(y) ~ x + (1 | farm)", "log(y) ~ x + (1 | farm)"),
        ("y ~ x + (z - x) + (1 | farm)", "y ~ x + z + (1 | farm)"),
        ("y ~ (x + z) - x + (1 | farm)", "y ~ z + (1 | farm)"),
    ],
)
def test_other_spellings(written, plain):
    pd.testing.assert_series_equal(*(estimates(hm.multilevel(PLOTS, own)) for own in (written, plain)))


def test_an_intercept_beside_a_category_s_own_effects():
    """That covariance is a special case of (0 + f | g), so the two have the same maximum."""
    formulas = "y ~ x + (1 | farm) + (0 + breed | farm)", "y ~ x + (0 + breed | farm)"
    first, second = (estimates(hm.multilevel(PLOTS, own))[["x", "sigma"]] for own in formulas)
    np.testing.assert_allclose(first, second, atol=1e-3)


@pytest.mark.parametrize("basis", ["ns(dose, 4)", "bs(dose, 5)"])
def test_a_spline_in_a_column_that_is_mostly_zero(basis):
    frame = PLOTS.assign(dose=np.maximum(PLOTS["x"] - 0.5, 0))
    found = hm.multilevel(frame.assign(y=frame["y"] + 50 * frame["dose"] ** 2), f"y ~ {basis} + (1 | farm)").exact()
    assert found.contrast(1, 0, covariate="dose")["median"].iloc[0] == pytest.approx(50, abs=3)


# Columns that the design aliases


@pytest.mark.parametrize("empty", [("p", "X"), ("r", "Y")])
@pytest.mark.parametrize("terms", ["feed * breed", "feed:breed", "feed/breed"])
def test_an_empty_cell_is_nan_and_the_others_are_their_means(empty, terms):
    frame = PLOTS[(PLOTS["feed"] != empty[0]) | (PLOTS["breed"] != empty[1])]
    found = hm.multilevel(frame, f"y ~ {terms} + (1 | farm)").exact()
    assert f"no row has feed {empty[0]!r} with breed {empty[1]!r}" in found.model.notes[-1]
    means = found.means(by=["feed", "breed"])["median"]
    np.testing.assert_allclose(means, frame.groupby(["feed", "breed"])["y"].mean().reindex(means.index), rtol=1e-5)
    assert found.means(by="feed")["median"].isna().tolist() == [feed == empty[0] for feed in "pqr"]
    assert found.pairwise("feed", by="breed")[["median", "probability"]].isna().sum().tolist() == [2, 2]
    with pytest.warns(UserWarning, match="lack the combination"):
        assert found.predict({"feed": [empty[0], "q"], "breed": empty[1]})["upper"].isna().tolist() == [True, False]
    assert "nan" not in repr(found).replace("NaN", "")


def test_a_joint_test_loses_the_degrees_of_freedom_of_an_empty_cell():
    frame = PLOTS.query("feed != 'p' or breed != 'X'")
    tests = [
        hm.multilevel(frame, "y ~ feed * breed + (1 | farm)", reference=reference).exact().joint_test("feed:breed")
        for reference in ({}, {"feed": "q", "breed": "Y"})
    ]
    assert [test["df"].item() for test in tests] == [3, 3]
    assert tests[0]["chi2"].item() == pytest.approx(tests[1]["chi2"].item(), rel=0.1)


def test_an_empty_cell_under_a_link():
    frame = HERDS.assign(size=np.where(HERDS["herd"] % 2, "large", "small")).query("size == 'small' or period != 'c'")
    found = hm.multilevel(frame, "cbind(k, well) ~ size * period + (1 | herd)", family="binomial").empirical_bayes()
    assert found.means(by=["size", "period"])["median"].isna().tolist() == [False, False, True, False, False, False]


def test_rooms_within_a_treatment():
    frame = PLOTS.assign(room=PLOTS["feed"] + PLOTS["breed"])
    found = hm.multilevel(frame, "y ~ feed + room + (1 | farm)").exact()
    assert "'room' overlaps with" in found.model.notes[-1]
    np.testing.assert_allclose(
        found.means(over=frame[["feed", "room"]], by="feed")["median"], frame.groupby("feed")["y"].mean(), 1e-5
    )
    # The coefficient of feed compares two rooms.
    assert not any("feed q against" in sentence for sentence in found.summary().findings)


# Group means


def test_group_mean_is_the_column_that_a_user_would_make():
    frame = PLOTS.sample(80, random_state=0)
    frame = frame.assign(m=frame.groupby("farm")["x"].transform("mean"))
    found, plain = (hm.multilevel(frame, f"y ~ x + {m} + (1 | farm)").exact() for m in ("group_mean(x, farm)", "m"))
    np.testing.assert_allclose(found.population(), plain.population(), rtol=1e-6)
    assert found.slopes("x")["median"].item() == pytest.approx(found.population().loc["x", "median"], abs=1e-6)
    rows = pd.DataFrame({"farm": [2, 9, 9], "x": [5.0, 0.1, 0.3]})
    own = frame.loc[frame["farm"] == 2, "x"].mean()
    with pytest.warns(UserWarning, match="far outside"):
        np.testing.assert_allclose(found.predict(rows)["mean"], plain.predict(rows.assign(m=[own, 0.2, 0.2]))["mean"])


def test_a_group_mean_counts_trials_and_takes_a_category():
    model = hm.multilevel(HERDS, "cbind(k, well) ~ group_mean(period, herd, level='b') + (1 | herd)", family="binomial")
    shares = HERDS["n"].where(HERDS["period"] == "b", 0).groupby(HERDS["herd"]).sum() / HERDS.groupby("herd")["n"].sum()
    np.testing.assert_allclose(model.hierarchy.design.columns[::3, 1], shares)
    for term, message in (("group_mean(period, herd)", "name one"), ("group_mean(n, period)", "those of a group term")):
        with pytest.raises(hm.DataError, match=message):
            hm.multilevel(HERDS, f"k ~ {term} + (1 | herd)")


# Words


def test_subjects_by_items_are_not_offered_nesting():
    frame = pd.DataFrame([(s, i) for s in range(15) for i in range(10) for _ in range(2)], columns=["subject", "item"])
    frame = frame.assign(y=rng.normal(size=300)).query("subject > 2 or item < 8")
    assert len(hm.multilevel(frame, "y ~ (1 | subject) + (1 | item)").notes) == 1


def test_a_nested_unit_keeps_its_whole_name():
    frame = PLOTS.rename(columns={"farm": "school", "feed": "year"})
    assert "from school:year to school:year" in repr(hm.multilevel(frame, "y ~ (1 | school/year)").exact())
