"""A spread with two modes: neither fit() nor exact() may lose one, however deep the valley between them."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats
from toy_integrator import Toy

import hiermodels as hm
from benchmarks import two_modes
from hiermodels.inference import grid, nuts, sampling

# Groups that agree, their precision, and the noisy group's distance. The valleys are about 10 to 400 deep.
CASES = [
    ("normal_normal", 8, 100, 8.5),
    ("normal_normal", 30, 1e6, 29.7),
    ("linear_growth", 8, 100, 9.2),
    ("linear_growth", 20, 1e5, 33.1),
    ("gamma_poisson", 8, 30, 14),
    ("gamma_poisson", 16, 150, 32),
    ("beta_binomial", 8, 30, 13),
    ("beta_binomial", 16, 150, 30),
]


@cache
def build(family, *arguments):
    return two_modes.FAMILIES[family](*arguments)


@pytest.fixture(params=CASES, ids=str)
def case(request):
    case = build(*request.param)
    assert 0.03 < case.wide_share < 0.97
    return case


def assert_share(inside, expected, size):
    assert inside.mean() == pytest.approx(expected, abs=4 * np.sqrt(expected * (1 - expected) / size))


def test_the_grid_agrees_with_brute_force(case):
    exact = case.model.exact()
    row = exact.population().loc[case.spread]
    assert case.below(row[["lower", "median", "upper"]].to_numpy(float)) == pytest.approx([0.025, 0.5, 0.975], abs=1e-3)
    assert row["mean"] == pytest.approx(case.weights @ two_modes.TAU, rel=2e-3)


def test_every_seed_draws_both_modes_in_the_right_shares(case):
    for seed in range(3):
        fit = case.model.fit(seed=seed)
        ranks = case.below(fit.idata["posterior"][case.spread].to_numpy())
        for prob in (0.025, 0.5, 0.975, 1 - case.wide_share):
            assert_share(ranks < prob, prob, ranks.size)
        assert fit.method.startswith("Draws from the grid")
        assert "2 separate modes" in fit.diagnostics.advice


def test_the_noisy_groups_own_estimate_mixes_both_modes(tmp_path):
    case = build(*CASES[0])
    estimates, variances = case.model.data["estimate"].to_numpy(), case.model.data["se"].to_numpy() ** 2
    weights = 1 / (variances + two_modes.TAU[:, None] ** 2)
    centre, pull = weights @ estimates / weights.sum(axis=1), variances[-1] * weights[:, -1]
    mean = pull * centre + (1 - pull) * estimates[-1]
    sd = np.sqrt(variances[-1] * (1 - pull) + pull**2 / weights.sum(axis=1))
    fit = case.model.fit(seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded = hm.load(tmp_path / "fit.nc")
    assert (loaded.method, loaded.diagnostics) == (fit.method, fit.diagnostics)

    probs = np.array([0.025, 0.5, 0.975])
    noise = 4 * np.sqrt(probs * (1 - probs) / 4000)
    for posterior, allowed in [(case.model.exact(), 1e-3), (fit, noise), (loaded, noise)]:
        ends = posterior.groups().iloc[-1][["lower", "median", "upper"]].to_numpy(float)
        assert (np.abs(stats.norm.cdf(ends[:, None], mean, sd) @ case.weights - probs) < allowed).all()


def test_the_plotted_surface_covers_both_modes():
    case = build(*CASES[4])
    stated, height = grid.AdaptiveGrid(case.model.hierarchy.integrator).surface()
    log_alpha = stated[:, 0, 1]
    mass = np.trapezoid(height, stated[..., 0], axis=1) * np.abs(np.gradient(log_alpha))
    assert mass[log_alpha < -2 * np.log(case.valley)].sum() / mass.sum() == pytest.approx(case.wide_share, abs=0.005)


def test_growth_with_a_correlation_finds_a_second_mode_of_its_second_spread():
    case = build(*CASES[3])
    model = hm.linear_growth(
        case.model.data,
        value="value",
        time="time",
        group="group",
        origin=0,
        priors=case.model.priors | {"rho": hm.priors.Uniform(-0.001, 0.001)},
    )
    assert_share(model.fit(seed=1).idata["posterior"]["tau_slope"].to_numpy() > case.valley, case.wide_share, 4000)


def test_counts_with_a_covariate_have_no_grid_and_are_still_right():
    """The covariate is zero but in two empty groups, so the spread's posterior is the one without it."""
    case = build(*CASES[4])
    rows = case.model.data
    data = {"y": [*rows["events"], 0, 0], "e": [*rows["exposure"], 1e-9, 1e-9], "x": [0] * len(rows) + [-1, 1]}
    model = hm.gamma_poisson(
        data, events="y", exposure="e", covariates=["x"], priors=case.model.priors | {"x": hm.priors.Normal(0, 1)}
    )
    for seed in range(3):
        fit = model.fit(seed=seed)
        assert fit.method.startswith("Importance resampling")
        wide = fit.idata["posterior"]["tau"].to_numpy() > case.valley
        assert_share(wide, case.wide_share, fit.diagnostics.ess_bulk["tau"])


class Twin(Toy):
    """The log of each spread in ``split`` is Normal(0, 0.1) with probability 0.7, and otherwise Normal(9, 0.5)."""

    def __init__(self, spreads, split, whitened=0):
        super().__init__(spreads, np.zeros(whitened))
        self.split = [f"tau{i}" for i in split]

    def _log_ratios(self, x):
        narrow, wide = np.log(0.7 / 0.1) - 50 * x**2, np.log(0.3 / 0.5) - 2 * (x - 9) ** 2
        return narrow + 2 * x**2, wide + 2 * x**2

    def log_likelihood(self, values):
        ratios = [np.logaddexp(*self._log_ratios(np.log(values[name]))) for name in self.split]
        return super().log_likelihood(values) + sum(ratios)

    def graph_structure(self):
        return "twin", *self.split

    def graph_likelihood(self, values, inputs):
        import pytensor.tensor as pt

        ratios = [pt.logaddexp(*self._log_ratios(pt.log(values[name]))) for name in self.split]
        return super().graph_likelihood(values, inputs) + sum(ratios)


def test_two_spreads_with_two_modes_each_give_four_patches():
    shares = grid.AdaptiveGrid(Twin(3, [1, 2])).shares
    assert np.sort(shares) == pytest.approx([0.09, 0.21, 0.21, 0.49], abs=1e-4)


def test_modes_beside_a_few_whitened_coordinates_are_weighed_rightly():
    sampled = sampling.sample(Twin(2, [1], whitened=6), sampling.Settings(), 1)
    assert sampled.diagnostics.ok
    assert_share(sampled.points["tau1"] > np.exp(3), 0.3, sampled.diagnostics.ess_bulk["tau1"])


def test_modes_beside_many_whitened_coordinates_fail_loudly():
    for seed in range(2):
        diagnostics = sampling.sample(Twin(2, [1], whitened=50), sampling.Settings(300), seed).diagnostics
        assert not diagnostics.ok
        assert "2 separate modes" in diagnostics.advice


def scripted(monkeypatch, *runs):
    """Make NUTS return these draws of log tau in turn. Each is independent, so it passes R-hat and ESS."""
    remaining, rng = list(runs), np.random.default_rng(0)

    def run(self, *arguments):
        log_tau, divergences = remaining.pop(0)
        calm = np.zeros((4, 1000), bool)
        statistics = {"energy": rng.normal(size=(4, 1000)), "diverging": calm | divergences, "maxdepth_reached": calm}
        u = rng.normal(size=(4, 1000, self.parameters.dimensions))
        u[..., 0] = rng.permutation(log_tau).reshape(4, 1000)
        return nuts.Run(u, statistics)

    monkeypatch.setattr(nuts.Sampler, "run", run)


LOG_TAU = 0.5 * special.ndtri((np.arange(4000) + 0.5) / 4000)


def test_a_run_that_misses_a_tail_known_to_the_scan_is_not_accepted(monkeypatch):
    scripted(monkeypatch, (np.minimum(LOG_TAU, 0.7), False), (LOG_TAU, False))
    first, second = sampling.sample(Toy(1), sampling.Settings(), 1).diagnostics.attempts
    assert "the draws miss the high values of tau0 that the scan of the density found" in first["problems"]
    assert second["problems"] == []


def test_a_rerun_that_covers_less_than_the_run_before_is_not_accepted(monkeypatch):
    wider = np.where(np.arange(4000) % 10 == 0, LOG_TAU + 8, LOG_TAU)
    scripted(monkeypatch, (wider, True), (LOG_TAU, False), (LOG_TAU, False))
    diagnostics = sampling.sample(Toy(1, [0.0]), sampling.Settings(), 1).diagnostics
    assert diagnostics.problems == ["the draws miss the high values of tau0 that an earlier run reached"]
