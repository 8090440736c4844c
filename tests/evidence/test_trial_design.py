"""Mixtures and trial designs, against SciPy, closed forms and simulated trials."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import hiermodels as hm

HISTORY = {
    "beta": hm.MixturePrior("beta", (0.8, 0.2), (12, 1), (36, 1)),
    "gamma": hm.MixturePrior("gamma", (0.8, 0.2), (12, 1), (40, 3)),
    "normal": hm.MixturePrior("normal", (0.8, 0.2), (0.25, 0.3), (0.06, 0.5)),
}
VAGUE = {
    "beta": hm.MixturePrior("beta", [1], [0.5], [0.5]),
    "gamma": hm.MixturePrior("gamma", [1], [0.5], [1]),
    "normal": hm.MixturePrior("normal", [1], [0], [5]),
}
SCIPY = {"beta": stats.beta, "gamma": lambda a, b: stats.gamma(a, scale=1 / b), "normal": stats.norm}
SIGMA = 0.45
kinds = pytest.mark.parametrize("kind", HISTORY)


def parts(prior):
    return [(w, SCIPY[prior.kind](a, b)) for w, a, b in zip(prior.weights, prior.a, prior.b, strict=True)]


def observe(kind, truth, size, rng):
    if kind == "normal":
        return rng.normal(truth, SIGMA / np.sqrt(size)), SIGMA / np.sqrt(size)
    return (rng.binomial(size, truth) if kind == "beta" else rng.poisson(size * truth)), size


@kinds
def test_density_quantiles_and_draws_agree(kind):
    prior, probs = HISTORY[kind], np.array([0.001, 0.3, 0.99])
    x = prior.quantile(probs)
    assert_allclose(sum(w * part.cdf(x) for w, part in parts(prior)), probs, rtol=1e-7)
    assert integrate.quad(prior.pdf, x[0], x[2])[0] == pytest.approx(0.989)
    assert stats.kstest(prior.sample(5000, seed=1), prior.cdf).pvalue > 0.001
    density = hm.plots.prior_density(prior).lines[0]
    assert np.trapezoid(density.get_ydata(), density.get_xdata()) == pytest.approx(0.99, abs=1e-3)
    plt.close("all")


@pytest.mark.parametrize("kind", ["beta", "gamma"])
def test_predictive_counts_match_scipy(kind):
    prior, k = HISTORY[kind], np.arange(2000)
    for size, row in prior.predict([3, 60], 0.9).iterrows():
        count = (
            (lambda a, b, n: stats.betabinom(n, a, b))
            if kind == "beta"
            else lambda a, b, t: stats.nbinom(a, b / (b + t))
        )
        chances = sum(w * count(a, b, size).pmf(k) for w, a, b in zip(prior.weights, prior.a, prior.b, strict=True))
        limits = np.searchsorted(np.cumsum(chances), [0.05, 0.5, 0.9, 0.95])
        assert row[["lower", "median", "at_most", "upper"]].tolist() == limits.tolist()
        assert_allclose(row[["mean", "p_zero"]], [chances @ k, chances[0]])


@kinds
def test_arrays_give_a_posterior_for_each_study(kind):
    prior = HISTORY[kind]
    assert prior.update([1, 9], [20, 10]) == [prior.update(1, 20), prior.update(9, 10)]
    assert prior.update([1, 9], 10)[1] == prior.update(9, 10)
    with pytest.raises(hm.DataError, match="position 1"):
        prior.update([1, 2], [5, -1])
    with pytest.raises(hm.DataError, match="one length"):
        prior.update([1, 2], [5, 5, 5])


def test_sigma_sets_the_robust_part_and_the_unit():
    robust = hm.MixturePrior("normal", [1], [2], [0.5]).robust(0.1, sigma=4)
    assert robust.components.iloc[-1].tolist() == [0.1, 2, 4]
    assert robust.effective_sample_size() == robust.effective_sample_size(sigma=4)
    with pytest.raises(ValueError, match="normal mixtures only"):
        HISTORY["beta"].robust(sigma=1)


@kinds
@pytest.mark.parametrize("margin", [-0.3, 0, 0.12])
def test_the_probability_of_beating_another_arm_is_the_integral(kind, margin):
    for first, second in ((VAGUE[kind], HISTORY[kind]), (HISTORY[kind].update(2, 9), VAGUE[kind].update(0, 12))):
        u = (np.arange(20_000) + 0.5) / 20_000
        expected = sum(v * w * a.sf(b.ppf(u) + margin).mean() for v, a in parts(first) for w, b in parts(second))
        assert first.probability_above(second, margin) == pytest.approx(expected, abs=2e-5)


@kinds
@pytest.mark.parametrize(
    ("better", "margin", "control_size"), [("higher", 0.02, 20), ("lower", -0.1, 30), ("higher", 0, None)]
)
def test_designs_agree_with_simulated_trials(kind, better, margin, control_size):
    rng, trials, sign = np.random.default_rng(0), 1500, 1 if better == "higher" else -1
    control = HISTORY[kind] if control_size else 0.25
    rule = {"margin": margin, "probability": 0.9, "better": better, "sigma": SIGMA if kind == "normal" else None}
    design = hm.TrialDesign(VAGUE[kind], control, 40, control_size, **rule)
    decided = {}

    def succeeds(*data):
        if data not in decided:
            other = control.update(*data[2:]) if control_size else control
            above = VAGUE[kind].update(*data[:2]).probability_above(other, sign * margin)
            decided[data] = (above if better == "higher" else 1 - above) > 0.9
        return decided[data]

    belief, known = HISTORY[kind].update(4, 10) if kind != "normal" else HISTORY[kind], np.ones(trials)
    cases = [
        (design.type_one_error(0.25), (0.25 + sign * margin) * known, 0.25 * known),
        (design.power(0.3 + sign * 0.1, 0.3), (0.3 + sign * 0.1) * known, 0.3 * known),
        (design.probability_of_success(belief), belief.sample(trials, 1), HISTORY[kind].sample(trials, 2)),
    ]
    for found, treated, controls in cases:
        simulated = np.mean(
            [
                succeeds(
                    *observe(kind, first, 40, rng), *(observe(kind, second, control_size, rng) if control_size else ())
                )
                for first, second in zip(treated, controls, strict=True)
            ]
        )
        assert abs(simulated - found) < 3.7 * np.sqrt(found * (1 - found) / trials)


def test_a_small_trial_is_the_sum_over_every_table():
    design = hm.TrialDesign(VAGUE["beta"], HISTORY["beta"], 24, 12, probability=0.95)
    treated, control = VAGUE["beta"].update(np.arange(25), 24), HISTORY["beta"].update(np.arange(13), 12)
    wins = np.array([[first.probability_above(second) > 0.95 for second in control] for first in treated])
    expected = stats.binom.pmf(np.arange(25), 24, 0.6) @ wins @ stats.binom.pmf(np.arange(13), 12, 0.3)
    assert design.power(0.6, 0.3) == pytest.approx(expected, abs=1e-8)
    assert_allclose(design.critical_value(np.arange(13)), np.where(wins.any(axis=0), wins.argmax(axis=0), np.nan))


def test_flat_priors_give_the_z_test():
    flat = hm.MixturePrior("normal", [1], [0], [1e6])
    design, se = hm.TrialDesign(flat, flat, 60, 30, sigma=2), 2 * np.sqrt(1 / 60 + 1 / 30)
    ax = hm.plots.operating_characteristics(design, 1.2, [-3, 0, 50])
    assert_allclose(ax.lines[0].get_ydata(), 0.025, atol=1e-6)
    assert_allclose(ax.lines[1].get_ydata(), special.ndtr(1.2 / se - special.ndtri(0.975)), atol=1e-6)
    plt.close("all")


def test_a_million_users_an_arm_give_the_normal_approximation():
    design = hm.TrialDesign(VAGUE["beta"], VAGUE["beta"], 1e6, 1e6)
    expected = special.ndtr(0.001 / np.sqrt((0.1 * 0.9 + 0.101 * 0.899) / 1e6) - special.ndtri(0.975))
    assert_allclose(design.power([0.1, 0.101], 0.1), [0.025, expected], atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hm.TrialDesign(VAGUE["beta"], HISTORY["gamma"], 9, 9), "one kind"),
        (lambda: hm.TrialDesign(VAGUE["beta"], HISTORY["beta"], 9), "Give control_size"),
        (lambda: hm.TrialDesign(VAGUE["normal"], 0, 9), "Give sigma"),
        (lambda: hm.TrialDesign(VAGUE["beta"], 0.2, 9.5), "whole number"),
        (lambda: hm.TrialDesign(VAGUE["beta"], 0.2, 9).power(30), "between 0 and 1"),
        (lambda: hm.TrialDesign(VAGUE["gamma"], 0.2, 1e9).probability_of_success(), "limit"),
    ],
)
def test_bad_designs_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
