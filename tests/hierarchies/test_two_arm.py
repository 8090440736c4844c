"""``hm.two_arm`` and ``population=``, through the public names."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hiermodels as hm

TRIALS = pd.DataFrame(
    {
        "trial": list("ABCDEFG"),
        "treated_events": [0, 3, 0, 12, 5, 1, 2],
        "treated_total": [40, 60, 25, 300, 20, 90, 50],
        "control_events": [4, 2, 0, 21, 0, 5, 6],
        "control_total": [44, 55, 30, 310, 22, 85, 48],
    }
)


def log_likelihoods(theta):
    """By SciPy, with a row for each trial."""
    rows = TRIALS.iloc[:, 1:].to_numpy()
    return np.array([stats.nchypergeom_fisher.logpmf(a, n + m, n, a + c, np.exp(theta)) for a, n, c, m in rows])


def quantiles(x, mass):
    return np.interp([0.025, 0.5, 0.975], (mass.cumsum() - mass / 2) / mass.sum(), x)


def portfolio(count=2000):
    rng = np.random.default_rng(0)
    se, theta = rng.uniform(0.01, 0.03, count), (rng.random(count) < 0.1) * rng.exponential(0.06, count)
    return pd.DataFrame({"lift": rng.normal(theta, se), "se": se, "truth": theta})


@pytest.fixture(scope="module")
def spiked():
    return hm.normal_normal(portfolio(), estimate="lift", se="se", population="spike_slab").exact()


def test_the_exact_posterior_matches_a_plain_sum():
    theta, tau = np.linspace(-20, 20, 1601), (np.arange(200) + 0.5) * 0.05
    mu, likelihood = theta[560:1041], np.exp(log_likelihoods(theta))
    mass, first = np.empty((len(tau), len(mu))), np.zeros(len(theta))
    for i, spread in enumerate(tau):
        population = special.softmax(-(((theta - mu[:, None]) / spread) ** 2) / 2, axis=1)
        each = population @ likelihood.T
        mass[i] = each.prod(axis=1) * stats.norm.pdf(mu, 0, 2.5) * np.exp(-spread)
        first += (mass[i] / each[:, 0]) @ population * likelihood[0]
    exact, limits = hm.two_arm(TRIALS, group="trial").exact(), ["lower", "median", "upper"]
    np.testing.assert_allclose(exact.population().loc["mu", limits], quantiles(mu, mass.sum(axis=0)), atol=2e-3)
    np.testing.assert_allclose(exact.population().loc["tau", limits], quantiles(tau, mass.sum(axis=1)), atol=5e-3)
    np.testing.assert_allclose(exact.groups().loc["A", limits].astype(float), quantiles(theta, first), atol=3e-3)


@pytest.mark.parametrize("pooling", ["complete", "none"])
def test_the_other_poolings_match_a_plain_sum(pooling):
    theta = np.linspace(-14, 14, 2801)
    logs = log_likelihoods(theta)
    mass = np.exp(logs.sum(axis=0) if pooling == "complete" else logs[0]) * stats.norm.pdf(theta, 0, 2.5)
    found = hm.two_arm(TRIALS, group="trial", pooling=pooling).exact().groups().loc["A", ["lower", "median", "upper"]]
    np.testing.assert_allclose(found.astype(float), quantiles(theta, mass), atol=1e-3)


def test_a_fit_agrees_with_the_grid_and_survives_saving(tmp_path):
    fit = hm.two_arm(TRIALS, group="trial").fit(seed=1)
    assert fit.diagnostics.ok and fit.validate().ok
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(hm.load(tmp_path / "fit.nc").groups(), fit.groups())
    assert np.isnan(fit.groups().loc["A", "observed"])


def test_the_joint_graph_has_the_exact_likelihood():
    graph = hm.two_arm(TRIALS, group="trial", pooling="none").to_pymc()
    theta = np.linspace(-2, 2, 7)
    expected = np.trace(log_likelihoods(theta)) + stats.norm.logpdf(theta, 0, 2.5).sum()
    assert graph.compile_logp(mode="FAST_COMPILE")({"theta": theta}) == pytest.approx(expected, abs=1e-5)


def test_null_tests_with_unequal_arms_flag_none():
    rng, arms = np.random.default_rng(1), {"treated": 200, "control": 1800}
    columns = {f"{arm}_events": rng.binomial(size, 0.02, 1000) for arm, size in arms.items()}
    columns |= {f"{arm}_total": np.full(1000, size) for arm, size in arms.items()}
    assert (hm.two_arm(columns).exact().exceedance(0)["fdr"] > 0.05).all()


def test_exposures_give_rate_ratios():
    rates = TRIALS.rename(columns=lambda name: name.replace("total", "exposure"))
    stretched = rates.assign(treated_exposure=2 * rates["treated_exposure"])
    flat = {"mu": hm.priors.Flat()}
    before, after = (hm.two_arm(x, priors=flat).exact().population().loc["mu", "median"] for x in (rates, stretched))
    assert before - after == pytest.approx(np.log(2), abs=1e-4)


@pytest.mark.parametrize(
    "data, message",
    [
        (TRIALS.assign(treated_events=41), "no more than the arm's total"),
        (TRIALS.drop(columns="control_total"), "control_total="),
        (TRIALS.assign(treated_exposure=1.0, control_exposure=2.0), "both totals and exposures"),
        (TRIALS.assign(trial="A"), "one row a study"),
    ],
)
def test_bad_tables_are_refused(data, message):
    with pytest.raises(hm.DataError, match=message):
        hm.two_arm(data, group="trial")


def test_a_normal_population_withholds_the_rate_and_names_the_call_that_fits():
    exact = hm.normal_normal(portfolio(), estimate="lift", se="se").exact()
    with pytest.warns(UserWarning, match="fdr is withheld"):
        table = exact.exceedance(0)
    assert table["fdr"].isna().all() and table["probability"].notna().all()
    call = 'hm.normal_normal(data, estimate="lift", se="se", population="spike_slab")'
    assert call in exact.checks().loc["population shape", "message"]
    assert any(call in caution for caution in exact.summary().cautions)


def test_the_spike_keeps_false_flags_near_the_stated_rate(spiked):
    flagged = portfolio()["truth"][spiked.exceedance(0)["fdr"] <= 0.05]
    assert len(flagged) > 50
    assert stats.binomtest(int((flagged <= 0).sum()), len(flagged), 0.05, alternative="greater").pvalue > 0.01


def test_quantiles_and_ties_sit_exactly_on_the_null(spiked):
    groups = spiked.groups()
    above, below = (spiked.exceedance(0, below=side)["probability"] for side in (False, True))
    np.testing.assert_allclose(above + below, groups["p_effect"], atol=1e-9)
    for column, level in (("lower", 0.025), ("median", 0.5), ("upper", 0.975)):
        on_null = (below < level - 0.002) & (1 - above > level + 0.002)
        off_null = (below > level + 0.002) | (1 - above < level - 0.002)
        assert on_null.any() and (groups[column][on_null] == 0).all() and (groups[column][off_null] != 0).all()
    both_null = (1 - groups["p_effect"][0]) * (1 - groups["p_effect"][1])
    assert spiked.contrast(0, 1).loc["difference", "p_equal"] == pytest.approx(both_null, abs=0.01)


def test_common_outcomes_are_sent_to_the_binomial_model():
    rng = np.random.default_rng(2)
    risk = rng.uniform(0.1, 0.7, 400)
    rows = pd.DataFrame({"ward": np.arange(400) % 8, "risk": risk, "long": rng.random(400) < risk})
    with pytest.raises(hm.DataError, match=r'"long ~ 1 \+ \(1 \| ward\)", family="binomial", expected="risk"'):
        hm.gamma_poisson(rows, events="long", expected="risk", group="ward")
    rare = rows.assign(risk=risk / 10, long=rng.random(400) < risk / 10)
    assert len(hm.gamma_poisson(rare, events="long", expected="risk", group="ward").data) == 400
