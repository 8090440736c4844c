import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hiermodels as hm

PROBS = [0.5, 0.025, 0.975]
QUANTILES = ["median", "lower", "upper"]


def new_rows(posterior):
    """A row of a seen group, and the same row for a new one."""
    rows = posterior.model.data.iloc[[-1, -1]].reset_index(drop=True).astype({posterior.labels.name: object})
    rows.loc[1, posterior.labels.name] = "unseen"
    return rows


def assert_quantiles(draws, row):
    """Each stated quantile has its share of the draws on either side, to within four standard errors."""
    for prob, value in zip(PROBS, row[QUANTILES], strict=True):
        error = 4 * np.sqrt(prob * (1 - prob) / len(draws))
        assert np.mean(draws < value) - error <= prob <= np.mean(draws <= value) + error


def test_counts_follow_the_beta_binomial_given_the_hyperparameters(exacts):
    table = exacts["rat_tumors"].conditional(alpha=2, beta=14).predict({"experiment": [71, 99], "rats": [30, 30]})
    for (_, row), twin in zip(table.iterrows(), [stats.betabinom(30, 6, 24), stats.betabinom(30, 2, 14)], strict=True):
        assert list(row[QUANTILES]) == list(twin.ppf(PROBS))
        assert list(row[["mean", "sd", "p_zero"]]) == pytest.approx([twin.mean(), twin.std(), twin.pmf(0)])
    assert list(table["seen"]) == [True, False]


def test_a_pooled_total_is_negative_binomial():
    pooled = hm.examples.pumps().replace(priors="default", pooling="complete").exact()
    exposure = hm.datasets.pumps()["time"].sum()
    twin = stats.nbinom(75, exposure / (exposure + 60))
    total = pooled.predict_total({"pump": [1, 2, 99], "time": [10, 20, 30]}, prob=0.9)
    assert total["mean"] == pytest.approx(twin.mean(), abs=4 * twin.std() / 200)
    assert total["sd"] == pytest.approx(twin.std(), rel=0.02)
    assert list(total[["at_least", "at_most", "lower", "upper"]]) == list(twin.ppf([0.1, 0.9, 0.05, 0.95]))


def test_a_pooled_line_gives_the_least_squares_prediction_interval():
    data = hm.datasets.rat_growth()
    design = np.column_stack([np.ones(150), data["day"]])
    line, (squares,), *_ = np.linalg.lstsq(design, data["weight"])
    leverage = [1, 50] @ np.linalg.inv(design.T @ design) @ [1, 50]
    pooled = hm.examples.rat_growth().replace(pooling="complete").exact()
    for effect, variance in (True, leverage), (False, 1 + leverage):
        twin = stats.t(148, line @ [1, 50], np.sqrt(squares / 148 * variance))
        row = pooled.predict({"rat": 1, "day": 50}, effect=effect).iloc[0]
        assert list(row[QUANTILES]) == pytest.approx(twin.ppf(PROBS), abs=1e-3 * twin.std())


@pytest.mark.parametrize("effect", [False, True])
@pytest.mark.parametrize("method", ["fits", "exacts"])
def test_summaries_agree_with_draws(request, method, example, effect):
    posterior = request.getfixturevalue(method)[example]
    rows = new_rows(posterior)
    table, draws = posterior.predict(rows, effect=effect), posterior.predict_draws(rows, 40_000, effect=effect)
    assert draws.dims == ("draw", "row")
    for i, row in table.iterrows():
        assert_quantiles(draws.sel(row=i).to_numpy(), row)
        if "p_zero" in row:
            assert row["p_zero"] == pytest.approx(float((draws.sel(row=i) == 0).mean()), abs=4 * 0.5 / 200)


def test_the_effect_is_that_of_the_tables(exacts):
    exact = exacts["eight_schools"]
    table = exact.predict({"school": ["C", "new"]}, effect=True)[QUANTILES].to_numpy()
    assert table[0] == pytest.approx(exact.groups().loc["C", QUANTILES].to_numpy(float), abs=1e-2)
    assert table[1] == pytest.approx(exact.new_group()[QUANTILES].to_numpy()[0], abs=1e-2)


def test_rows_of_one_new_group_share_its_effect_and_other_new_groups_do_not(exacts):
    given = exacts["eight_schools"].conditional(mu=0, tau=3)
    rows = {"school": ["x", "y", "x"], "se": [4, 4, 4]}
    covariance = np.cov(given.predict_draws(rows, 40_000).T)
    assert covariance == pytest.approx(np.array([[25, 0, 9], [0, 25, 0], [9, 0, 25]]), abs=4 * 25 * np.sqrt(2 / 40_000))
    assert given.predict_total(rows)["sd"] == pytest.approx(np.sqrt(93), rel=4 / np.sqrt(80_000))


def test_a_total_over_many_rows_keeps_every_row(exacts):
    given = exacts["pumps"].conditional(alpha=2, beta=4)
    total = given.predict_total({"pump": np.arange(100, 600).repeat(2), "time": np.ones(1000)}, draws=2000)
    sd = np.sqrt(500 * (2 * 0.5 + 4 * 2 / 16))
    assert total["mean"] == pytest.approx(500, abs=4 * sd / np.sqrt(2000))
    assert total["sd"] == pytest.approx(sd, rel=4 / np.sqrt(4000))


def test_draws_repeat_unless_the_seed_changes(exacts):
    first, again, other = (exacts["pumps"].predict_draws({"pump": 4, "time": 50}, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_a_moment_that_does_not_exist_is_not_reported(exacts):
    rows = {"pump": [1, 99], "time": [5, 5]}
    assert list(exacts["pumps"].predict(rows)["mean"].isna()) == [False, True]
    assert np.isnan(exacts["pumps"].predict_total(rows)["mean"])


def test_huge_and_empty_rows():
    data = {"y": [4e8, 1e9, 0], "n": [4e9, 4e9, 0], "g": ["a/b", "007", "NA"]}
    separate = hm.beta_binomial(data, successes="y", trials="n", group="g", pooling="none").exact()
    table = separate.predict({"g": ["a/b", "NA"], "n": [4_000_000_000, 0]})
    twin = stats.norm(4e8, np.sqrt(2 * 4e9 * 0.1 * 0.9))
    assert list(table.loc[0, QUANTILES]) == pytest.approx(twin.ppf(PROBS), abs=0.002 * twin.std())
    assert list(table.loc[1, ["upper", "sd", "p_zero"]]) == [0, 0, 1]


def test_a_fit_to_single_patients_predicts_for_a_number_of_trials():
    rows = {"ward": list("aaaabbb"), "died": [0, 1, 0, 0, 1, 1, 0]}
    separate = hm.beta_binomial(rows, successes="died", group="ward", pooling="none").exact()
    assert separate.predict({"ward": "a"})["mean"].item() == pytest.approx(1.5 / 5)
    assert separate.predict({"ward": "a", "trials": 50})["mean"].item() == pytest.approx(15)


def test_two_label_columns_may_come_apart_joined_or_as_the_index():
    data = pd.DataFrame({"site": ["n", "n", "s"], "ward": [1, 2, 1], "y": [1, 5, 9], "t": [10.0, 10, 10]})
    separate = hm.gamma_poisson(data, events="y", exposure="t", group=["site", "ward"], pooling="none").exact()
    for rows in data, separate.model.data, separate.groups():
        assert list(separate.predict(rows)["mean"]) == pytest.approx([1.5, 5.5, 9.5])


def test_labels_that_came_from_an_index_are_found_in_an_index():
    data = hm.datasets.eight_schools().set_index("school")
    exact = hm.normal_normal(data, estimate="effect", se="se").exact()
    assert list(exact.predict(data.iloc[::-1])["mean"]) == pytest.approx(list(exact.groups()["mean"][::-1]), abs=1e-3)
    assert not exact.predict({"se": [10, 10]})["seen"].any()


def test_a_new_group_takes_its_covariates():
    data = hm.datasets.eight_schools().assign(x=np.arange(8.0))
    exact = hm.normal_normal(data, estimate="effect", se="se", group="school", covariates=["x"]).exact()
    given = exact.conditional(mu=1, tau=3, x=2)
    row = given.predict({"school": "new", "se": 4, "x": 5.5}).iloc[0]
    assert list(row[["x", "mean", "sd"]]) == pytest.approx([5.5, 1 + 2 * (5.5 - 3.5), 5])
    with pytest.raises(hm.DataError, match="no column 'x'"):
        given.predict({"school": "new", "se": 4})
    with pytest.raises(hm.DataError, match="another value of 'x'"):
        given.predict({"school": "A", "se": 4, "x": 5.5})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"experiment": [1]}, "no column 'rats'"),
        ({"experiment": [1], "rats": [-2]}, "found -2"),
        ({"experiment": [1], "rats": [2.5]}, "whole number"),
        ({"experiment": [None], "rats": [2]}, "expected a value"),
        ({"experiment": [], "rats": []}, "no rows"),
    ],
)
def test_bad_rows_are_refused(exacts, rows, message):
    with pytest.raises(hm.DataError, match=message):
        exacts["rat_tumors"].predict(rows)


def test_no_pooling_has_no_new_group():
    with pytest.raises(hm.DataError, match="new group \\('Z'\\) needs a population"):
        hm.examples.eight_schools().replace(pooling="none").exact().predict({"school": ["A", "Z"], "se": [1, 2]})
