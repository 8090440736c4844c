"""What a printed posterior says about its priors and its fit, and the calls behind that."""

import warnings
from unittest import mock

import numpy as np
import pytest
from scipy import integrate, stats

import hiermodels as hm
from hiermodels.formatting import cells, column_format, number
from hiermodels.inference.points import Draws
from hiermodels.questions import sensitivity
from hiermodels.questions.marginal_likelihood import log_evidence

HALF_NORMAL = {"tau": hm.priors.HalfNormal(5)}


def said(posterior):
    return " ".join(repr(posterior).split())


def three_studies(unit=1, **options):
    data = {"y": np.array([0.2, 0.9, -1]) * unit, "se": np.array([0.3, 0.3, 0.2]) * unit}
    return hm.normal_normal(data, estimate="y", se="se", **options).exact()


def test_an_ordinary_posterior_carries_no_caution(fits, exacts):
    for posterior in fits["rat_tumors"], exacts["rat_tumors"]:
        assert posterior.cautions() == []
        assert "Warning" not in said(posterior)


@pytest.mark.parametrize("studies", [5, 6, 8, 12, 20, 40])
def test_the_prior_caution_follows_the_sensitivity(studies):
    estimates = np.random.default_rng(0).normal(0, 0.7, 40)[:studies]
    exact = hm.normal_normal(estimate=estimates, se=np.full(studies, 0.3)).exact()
    warned = any("The prior drives the answer" in caution for caution in exact.cautions())
    assert warned == exact.sensitivity().prior_driven
    assert warned or studies > 6
    assert not warned or studies < 40


@pytest.mark.parametrize("name", ["rat_tumors", "pumps"])
def test_draws_are_reweighted_to_priors_that_name_the_population_in_another_way(name):
    model = getattr(hm.examples, name)().replace(priors="textbook")
    other = model.replace(priors={"tau": hm.priors.HalfNormal(1)})
    solution = model.exact().solution
    points = solution.source.draw(40_000, np.random.default_rng(0))
    weights = sensitivity._weights(solution.parameters, points, other.hierarchy.parameters.sampled)
    for parameter, row in other.exact().population().loc[["mu", "tau"]].iterrows():
        gaps = np.where(points[parameter] < row["median"], 0.5, -0.5)
        assert abs(weights @ gaps) < 4 * np.sqrt(weights**2 @ gaps**2)


@pytest.mark.parametrize(("name", "moves_centre"), [("eight_schools", False), ("pumps", True)])
def test_a_warning_says_when_the_prior_drives_only_a_new_group(name, moves_centre, exacts):
    limits = exacts[name].sensitivity().table.loc["mu", ["lower", "upper"]].to_numpy()
    change, (caution,) = np.ptp(limits, axis=0).max() / np.diff(limits).min(), exacts[name].cautions()
    assert (change > 0.25) == moves_centre
    assert ("drives the answer for a new group" in caution) == (f"up to {change:.0%} of" in caution) == (change < 0.25)


def test_the_summary_names_a_group_far_out_of_line():
    model = hm.beta_binomial(successes=[1, 2, 3] * 100 + [12], trials=[100] * 301)
    assert "Far out of line with the rest: group 300 (unusually high)." in said(model.exact())
    assert "Far out of line" not in said(hm.beta_binomial(successes=[1, 2, 3] * 100, trials=[100] * 300).exact())


def test_few_groups_bring_a_caution_and_the_sensitivity_table():
    exact = three_studies()
    for text in said(exact), exact._repr_html_():
        assert "fewer than five groups" in text
        assert "Prior sensitivity" in text
        assert "No mean or sd exists for mu, tau, new group" in text


def test_no_events_bring_a_caution():
    exact = hm.beta_binomial({"y": [0] * 5, "n": [12, 30, 7, 9, 20]}, successes="y", trials="n").exact()
    assert exact.cautions() == ["The prior drives the answer, because there are no events."]


def test_sensitivity_says_which_other_prior_it_had_to_change():
    model = hm.gamma_poisson({"y": [0, 0, 0], "t": [1, 2, 3]}, events="y", exposure="t", priors="textbook")
    assert "tau ~ HalfNormal(1); mu ~ Gamma(0.5, " in said(model.exact())


def test_a_centre_far_from_every_group_brings_a_warning():
    model = hm.beta_binomial({"y": [0, 1, 0, 2, 1], "n": [1000] * 5}, successes="y", trials="n")
    with pytest.warns(hm.PriorWarning, match="outside every group's own interval"):
        textbook = model.replace(priors="textbook").exact()
    assert "The prior drives the answer" in textbook.cautions()[0]
    assert "outside every" not in said(model.exact())


@pytest.mark.parametrize(
    ("priors", "conflict"),
    [
        ({"mu": hm.priors.Normal(100, 2)}, True),
        ({"tau": hm.priors.LogNormal(6, 0.2)}, True),
        ({"mu": hm.priors.Normal(0, 5), "tau": hm.priors.HalfCauchy(5)}, False),
        ({"tau": hm.priors.HalfNormal(5000)}, False),
    ],
)
def test_a_prior_that_conflicts_with_the_data_is_named(priors, conflict):
    with warnings.catch_warnings(action="ignore", category=hm.PriorWarning):
        exact = hm.examples.eight_schools().replace(priors=priors).exact()
    assert ("conflicts with the data" in said(exact)) == conflict


def test_growth_states_its_origin_and_a_failed_check(exacts):
    assert "The intercept is weight at day 22" in said(exacts["rat_growth"])
    assert "Warning: 'weight' curves over 'day'" in said(exacts["rat_growth"])


def test_the_curvature_check_is_the_f_test_for_a_shared_square():
    rat, day = np.arange(8).repeat(5), np.tile(np.arange(5.0), 8)
    weight = np.random.default_rng(1).normal(rat + day)
    lines = np.hstack([np.eye(8)[rat], np.eye(8)[rat] * day[:, None]])
    straight, bent = (np.linalg.lstsq(x, weight)[1].item() for x in (lines, np.column_stack([lines, day**2])))
    model = hm.linear_growth({"r": rat, "d": day, "w": weight}, value="w", time="d", group="r", pooling="none")
    row = model.exact().checks().loc["curvature"]
    assert row["p_value"] == pytest.approx(stats.f(1, 23).sf((straight - bent) / bent * 23), rel=1e-4)
    assert not row["failed"]


@pytest.mark.parametrize(
    ("trend", "noise", "failed"), [(0, 0, []), (0.03, 0, ["trend"]), (0, 0.5, ["extra variation"])]
)
def test_rows_of_counts_are_checked_for_extra_variation_and_trend(trend, noise, failed):
    rng, site, year = np.random.default_rng(2), np.arange(40).repeat(6), np.tile(np.arange(6), 40)
    events = rng.poisson(rng.gamma(20, 1.5, 40)[site] * np.exp(trend * year + rng.normal(0, noise, 240)))
    exact = hm.gamma_poisson({"s": site, "year": year, "y": events}, events="y", group="s", period="year").exact()
    checks = exact.checks()
    assert list(checks.index[checks["failed"]]) == failed
    assert exact.summary().cautions == list(checks.loc[failed, "message"])
    assert "Rows with the same label were summed" in said(exact)


def test_labels_stay_text():
    labels = ["<b>", "$x$", "=1+1", "007", "a\x1b[31m"]
    exact = hm.normal_normal({"<i>": labels, "y": range(5), "se": [2] * 5}, estimate="y", se="se", group="<i>").exact()
    page = exact._repr_html_()
    assert "<th>&lt;b&gt;</th>" in page
    assert "<i>" not in page
    assert all(label in repr(exact) for label in labels[:4])
    assert "\x1b" not in repr(exact)


def test_a_long_table_shows_its_extremes(exacts):
    exact = exacts["rat_tumors"]
    (_, short), (_, whole) = (exact.summary(rows=rows).tables.values() for rows in (12, None))
    assert len(whole) == 71
    assert "rows=None" in said(exact)
    assert "rows=None" not in repr(exact.summary(rows=None))
    assert list(short["median"][:-1]) == list(
        whole["median"].sort_values(ascending=False).iloc[[*range(5), *range(-5, 0)]]
    )


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [(0.123456, np.inf, "0.1235"), (4e9, np.inf, "4,000,000,000"), (1000.01234, 0.01, "1000.0123"), (np.nan, 1, "-")],
)
def test_numbers_show_enough_digits_for_their_interval(value, spread, text):
    assert number(value, spread) == text


@pytest.mark.parametrize(
    ("values", "widths", "text"),
    [
        ([0.05, 1234.5, np.nan], [0.1, 900, 1], ["0.050", "1,234.500", "-"]),
        ([-1e-9, 30], [20, 20], ["0.0", "30.0"]),
        ([2.5e-9, 4e-8], [1e-9, 1e-8], ["2.5000e-09", "4.0000e-08"]),
        ([1.5, 300], None, ["1.5", "300.0"]),
        ([2, 30_000], None, ["2", "30,000"]),
    ],
)
def test_a_column_has_one_format(values, widths, text):
    values = np.array(values, float)
    assert cells(values, column_format(values, widths and np.array(widths, float))) == text


def test_the_answer_fills_the_first_screen(exacts):
    lines = repr(exacts["rat_tumors"]).splitlines()
    assert len(lines) < 40
    first = " ".join(lines[:24])
    assert first.index("In an average experiment, the rate (tumors / rats) is 0.144") < first.index("Population")
    assert "new group's theta" in first
    growth = repr(exacts["rat_growth"])
    assert growth.index("Warning") < growth.index("In a typical rat") < growth.index("Population")


def test_thirteen_studies_are_all_shown_under_the_fields_words():
    labels = [f"study {letter}" for letter in "abcdefghijklm"]
    exact = hm.normal_normal(estimate=np.linspace(-1, 0.4, 13), se=[0.2] * 13, group=labels).exact()
    text = " ".join(repr(exact.summary(scale="exp")).split())
    assert all(label in text for label in labels)
    assert all(words in text for words in ("Pooled effect", "Prediction interval", "I²", "P(pooled effect < 1)"))
    assert "exp(" not in text


def test_sensitivity_holds_the_refits_and_is_free_of_units():
    result, scaled = three_studies().sensitivity(), three_studies(1000).sensitivity()
    refit = three_studies(priors={"tau": hm.priors.HalfNormal(1.9)}).new_group().iloc[0, :3]
    row = result.table.loc["new theta"].loc["tau ~ HalfNormal(1.9)"]
    assert list(row) == pytest.approx(list(refit), abs=sensitivity.TOLERANCE * np.ptp(refit))
    assert scaled.table.to_numpy() == pytest.approx(1000 * result.table.to_numpy(), rel=1e-3, abs=1)
    assert result.prior_driven
    assert scaled.statement == result.statement


def test_with_many_groups_the_prior_makes_little_difference(fits):
    result = fits["rat_tumors"].sensitivity()
    assert not result.prior_driven
    assert "makes little difference" in repr(result)


@pytest.mark.parametrize("solve", [lambda model: model.fit(seed=1), lambda model: model.exact()], ids=["fit", "exact"])
def test_reweighted_draws_give_the_answer_of_a_refit(solve, monkeypatch):
    monkeypatch.setattr(sensitivity, "COSTLY_TERMS", 0)
    model = hm.examples.rat_tumors().replace(priors="default")
    given = {"tau": hm.priors.HalfNormal(0.5)}
    reweighted, refit = sensitivity.under(solve(model).solution, given), model.replace(priors=given).exact()
    assert isinstance(reweighted.source, Draws)
    answer = hm.Posterior(refit.model, reweighted.source)
    own, true, before = (p.population().loc["tau"] for p in (answer, refit, model.exact()))
    error = 4 * true["sd"] / np.sqrt(1500)
    assert abs(own["mean"] - true["mean"]) < error < abs(before["mean"] - true["mean"])


def test_sensitivity_needs_a_prior_on_the_spread():
    model = hm.examples.eight_schools()
    for posterior in model.empirical_bayes(), model.replace(pooling="complete").exact():
        with pytest.raises(ValueError, match="Prior sensitivity needs"):
            posterior.sensitivity()


def test_the_bayes_factor_for_normal_groups_by_quadrature():
    data = hm.datasets.eight_schools()

    def likelihood(tau):
        return stats.multivariate_normal(cov=np.diag(data["se"] ** 2 + tau**2) + 100).pdf(data["effect"]) * 1e14

    average = integrate.quad(lambda tau: likelihood(tau) * stats.halfnorm(scale=5).pdf(tau), 0, 60)[0]
    model = hm.examples.eight_schools().replace(priors=HALF_NORMAL | {"mu": hm.priors.Normal(0, 10)})
    assert model.exact().bayes_factor() == pytest.approx(likelihood(0) / average, rel=1e-4)


def test_the_bayes_factor_for_counts_by_quadrature():
    y, t = np.array([3, 9, 4, 12, 6]), np.array([10.0, 12, 9, 11, 15])
    mu, tau = np.exp(np.linspace(-6, 9, 1500))[:, None], (np.arange(600) + 0.5) / 100
    shape = tau[:, None, None] ** -2
    spread = stats.nbinom(shape, shape / (shape + mu * t)).pmf(y).prod(axis=2).sum(axis=1) @ np.exp(-tau) / 100
    pooled = stats.poisson(mu * t).pmf(y).prod(axis=1).sum()
    exact = hm.gamma_poisson({"y": y, "t": t}, events="y", exposure="t").exact()
    assert exact.bayes_factor() == pytest.approx(pooled / spread, rel=1e-3)


def test_the_evidence_from_draws_agrees_with_the_grid(fits, exacts):
    rng = np.random.default_rng(1)
    sampled, exact = (log_evidence(p["pumps"].solution.source, rng) for p in (fits, exacts))
    assert sampled == pytest.approx(exact, abs=4 / np.sqrt(40_000))


def test_the_evidence_of_a_costly_likelihood_needs_few_points():
    model = hm.examples.rat_tumors()
    source = model.fit(seed=1).solution.source
    with mock.patch.object(type(model.hierarchy.integrator), "cost", 10**6):
        sampled = log_evidence(source, np.random.default_rng(1))
    # Independent points, with weights whose relative sd is about 0.3, would have a standard error of 0.04.
    assert sampled == pytest.approx(model.exact().solution.source.log_evidence, abs=0.04)


def test_a_bayes_factor_needs_a_proper_prior_on_tau(exacts):
    for name in "eight_schools", "pumps":
        with pytest.raises(ValueError, match='proper prior on tau itself, such as priors={"tau"'):
            exacts[name].bayes_factor()
