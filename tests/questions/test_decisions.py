import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hiermodels as hm
from hiermodels.questions import ranking

DRAWS = 20_000
# Four standard errors of the difference between two shares of that many draws.
SHARE = 4 * 0.5 * np.sqrt(2 / DRAWS)


@pytest.fixture(scope="module")
def joint(exacts):
    """Joint draws of the last effect and of its centre, for brute-force answers."""
    made = {}

    def draws(example):
        if example not in made:
            posterior = exacts[example].sample(DRAWS, seed=5).posterior
            names = ("slope", "mu_slope") if example == "rat_growth" else ("theta", "mu")
            made[example] = [posterior[name].to_numpy()[0] for name in names]
        return made[example]

    return draws


@pytest.fixture(scope="module")
def separate():
    """Independent normal posteriors."""
    data = {"g": ["a", "b", "c"], "y": [1.0, 0.0, -2.0], "se": [0.6, 0.8, 2.0]}
    return hm.normal_normal(data, estimate="y", se="se", group="g", pooling="none").exact()


def test_exceedance_is_the_share_of_draws_past_the_threshold(exacts, joint, example):
    effects, centre = joint(example)
    threshold = float(np.median(effects))
    exact = exacts[example]
    assert exact.exceedance(threshold)["probability"].to_numpy() == pytest.approx(
        (effects > threshold).mean(axis=0), abs=SHARE
    )
    assert exact.exceedance("centre", below=True)["probability"].to_numpy() == pytest.approx(
        (effects < centre[:, None]).mean(axis=0), abs=SHARE
    )


def test_exceedance_in_closed_form_with_its_false_discovery_rate(separate):
    table, chance = separate.exceedance(0.5), stats.norm([1, 0, -2], [0.6, 0.8, 2]).sf(0.5)
    assert list(table["probability"]) == pytest.approx(chance)
    assert list(table["fdr"]) == pytest.approx(np.cumsum(1 - chance) / [1, 2, 3])


def test_groups_with_the_same_data_are_flagged_together(exacts):
    table = exacts["pumps"].exceedance(1)
    flagged = table[table["probability"] >= table.loc[7, "probability"]]
    assert table.loc[7, "fdr"] == table.loc[8, "fdr"] == pytest.approx(1 - flagged["probability"].mean())


def test_ranks_and_losses_match_brute_force(exacts, joint, example):
    effects, exact = joint(example)[0], exacts[example]
    ranks, table = stats.rankdata(-effects, axis=1), exact.ranks(top=3)
    for column, event in {"p_highest": ranks == 1, "p_lowest": ranks == ranks.max(), "p_top": ranks <= 3}.items():
        assert table[column].to_numpy() == pytest.approx(event.mean(axis=0), abs=SHARE)
    for column, prob in {"lower": 0.025, "median": 0.5, "upper": 0.975}.items():
        error = 2 * SHARE * np.sqrt(prob * (1 - prob))
        assert ((ranks < table[column].to_numpy()).mean(axis=0) < prob + error).all()
        assert ((ranks <= table[column].to_numpy()).mean(axis=0) > prob - error).all()
    for best, loss in {"highest": effects.max(axis=1) - effects.T, "lowest": effects.T - effects.min(axis=1)}.items():
        assert (np.abs(exact.expected_loss(best) - loss.mean(axis=1)) < 2 * SHARE * loss.std(axis=1)).all()


def test_ranks_that_share_levels_stay_exact_at_the_ends(monkeypatch):
    monkeypatch.setattr(ranking, "RANK_LEVELS", 200)
    apart = {"y": -np.arange(500.0), "se": np.full(500, 1e-3)}
    monkeypatch.setattr(ranking, "_rank_draws", lambda groups: 100)
    table = hm.normal_normal(apart, estimate="y", se="se", pooling="none").exact().ranks()
    gap = table["median"].to_numpy() - np.arange(1, 501)
    exact = int((199 / np.pi) ** 2 / 500)
    assert not gap[:exact].any()
    assert not gap[-exact:].any()
    assert 0 < gap.max() < 500 * np.pi / 2 / 199


def test_under_complete_pooling_no_group_is_ahead():
    pooled = hm.examples.eight_schools().replace(pooling="complete").exact()
    assert pooled.ranks()["p_highest"].to_numpy() == pytest.approx(1 / 8, abs=SHARE)
    assert (pooled.expected_loss() == 0).all()
    assert list(pooled.contrast("A", "B")["upper"]) == [0]


def test_a_contrast_of_independent_normals(separate):
    row, twin = separate.contrast("a", "b").loc["difference"], stats.norm(1, 1)
    assert row["probability"] == pytest.approx(twin.sf(0), abs=SHARE)
    assert twin.cdf(row[["lower", "median", "upper"]].to_list()) == pytest.approx([0.025, 0.5, 0.975], abs=SHARE)
    assert list(separate.contrast("a", "b").index) == ["difference"]


def test_a_ratio_of_independent_rates_is_an_f_variable():
    row = hm.examples.pumps().replace(pooling="none").exact().contrast(10, 6).loc["ratio"]
    twin = stats.f(45, 39, scale=(22.5 / 10.5) / (19.5 / 31.4))
    assert twin.cdf(row[["lower", "median", "upper"]].to_list()) == pytest.approx([0.025, 0.5, 0.975], abs=SHARE)
    assert row["mean"] == pytest.approx(twin.mean(), abs=2 * SHARE * twin.std())


def test_a_contrast_allows_for_the_shared_population(exacts, joint, example):
    effects, (a, b) = joint(example)[0], exacts[example].labels[[0, -1]]
    row, gap = exacts[example].contrast(a, b).loc["difference"], effects[:, 0] - effects[:, -1]
    assert row["probability"] == pytest.approx(np.mean(gap > 0), abs=SHARE)
    assert np.mean(gap < row["upper"]) == pytest.approx(0.975, abs=SHARE / 3)


def test_a_fit_answers_as_the_exact_posterior_does(fits, exacts, example):
    fit, exact = fits[example], exacts[example]
    # A conditional probability has an sd of at most ½ over draws, of which about 2,000 count.
    error = 4 * 0.5 / np.sqrt(2000)
    for ask in lambda p: p.exceedance()["probability"], lambda p: p.ranks()["p_highest"]:
        pd.testing.assert_series_equal(ask(fit), ask(exact), atol=error, rtol=0)


def test_growth_answers_at_a_time(exacts):
    exact = exacts["rat_growth"]
    limit = exact.predict({"rat": 9, "day": 40}, effect=True)["upper"].item()
    assert exact.exceedance(limit, time=40).loc[9, "probability"] == pytest.approx(0.025, abs=1e-3)
    assert exact.exceedance(250, time=22).equals(exact.exceedance(250, "intercept"))


def test_adjusted_questions_compare_each_group_with_its_own_centre():
    data = hm.datasets.eight_schools().assign(x=np.arange(8.0))
    exact = hm.normal_normal(data, estimate="effect", se="se", group="school", covariates=["x"]).exact()
    posterior = exact.sample(DRAWS, seed=1).posterior
    centres = posterior["mu"].to_numpy().T + posterior["coefficient"].to_numpy()[0] * (np.arange(8) - 3.5)
    gaps = posterior["theta"].to_numpy()[0] - centres
    assert list(exact.exceedance(2, adjusted=True)["probability"]) == pytest.approx((gaps > 2).mean(axis=0), abs=SHARE)
    highest = np.bincount(gaps.argmax(axis=1)) / DRAWS
    assert list(exact.ranks(adjusted=True)["p_highest"]) == pytest.approx(highest, abs=SHARE)
    step = exact.contrast(3, 1, covariate="x").loc["difference"]
    assert step["mean"] == pytest.approx(2 * exact.population().loc["x", "mean"], abs=2 * SHARE * step["sd"])


def test_heterogeneity_and_weights_given_tau(exacts):
    given, precision = exacts["eight_schools"].conditional(tau=5), hm.datasets.eight_schools()["se"] ** -2.0
    typical = 7 * precision.sum() / (precision.sum() ** 2 - (precision**2).sum())
    assert list(given.heterogeneity()["median"]) == pytest.approx([5, 25 / (25 + typical)])
    weights = 1 / (1 / precision + 25)
    assert list(given.weights()) == pytest.approx(list(weights / weights.sum()))
    rates = exacts["rat_tumors"].conditional(alpha=2, beta=14).heterogeneity()
    assert rates["median"].item() == pytest.approx(stats.beta(2, 14).std())


def test_a_display_scale_changes_no_conclusion(exacts):
    pumps, schools = exacts["pumps"], exacts["eight_schools"]
    pd.testing.assert_frame_equal(pumps.exceedance(500, scale=1000), pumps.exceedance(0.5))
    for adjusted in False, True:
        logged = schools.exceedance(2, adjusted=adjusted)
        pd.testing.assert_frame_equal(schools.exceedance(np.exp(2), adjusted=adjusted, scale="exp"), logged)
    plain, shown = pumps.contrast(10, 6), pumps.contrast(10, 6, scale=1000)
    assert list(shown["upper"] / plain["upper"]) == pytest.approx([1000, 1])
    assert shown["probability"].equals(plain["probability"])
    ratio = schools.contrast("A", "B", scale="exp").loc["ratio", "median"]
    assert np.log(ratio) == pytest.approx(schools.contrast("A", "B").loc["difference", "median"])
    assert list(pumps.expected_loss(scale=1000)) == pytest.approx(list(1000 * pumps.expected_loss()))


def test_a_group_with_no_data_takes_no_part_in_losses_or_ranks():
    data = pd.DataFrame({"y": [0, 30, 90, 40, 60], "t": [0, 10, 10, 10, 10]})
    exact, without = (hm.gamma_poisson(rows, events="y", exposure="t").exact() for rows in (data, data[1:]))
    for best in ("highest", "lowest"):
        loss = exact.expected_loss(best)
        assert np.isnan(loss[0])
        assert loss[1:].to_numpy() == pytest.approx(without.expected_loss(best).to_numpy(), abs=0.03)
    assert exact.ranks().loc[0].isna().all()
    assert exact.ranks().loc[2, "p_highest"] == pytest.approx(without.ranks().loc[2, "p_highest"], abs=SHARE)
    assert "Groups with no data: 1." in repr(exact)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda p: p.exceedance(20), "between 0 and 1.*scale=100"),
        (lambda p: p.exceedance(np.nan), "finite number"),
        (lambda p: p.exceedance(np.array([0.1, 0.2])), "finite number"),
        (lambda p: p.exceedance(0.2, "slope"), "'theta', not 'slope'"),
        (lambda p: p.exceedance(0.2, scale="exp"), "give a multiplier"),
        (lambda p: p.exceedance(0.2, scale=-1), "positive multiplier"),
        (lambda p: p.ranks(top=0), "top must be"),
        (lambda p: p.ranks(prob=95), "between 0 and 1"),
        (lambda p: p.ranks(time=3), "growth models only"),
        (lambda p: p.contrast(0, 1), "no experiment 0"),
        (lambda p: p.contrast(1, 1), "two different groups"),
        (lambda p: p.expected_loss("largest"), "best must be"),
        (lambda p: p.weights(), "one estimate or mean"),
    ],
)
def test_bad_arguments_are_refused(exacts, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(exacts["rat_tumors"])
