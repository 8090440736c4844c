"""Whitened coordinates, and rules for posteriors with too many dimensions for cells."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from toy_integrator import Toy

from hiermodels.inference import native, sampling
from hiermodels.inference.points import Draws


def assert_right(toy):
    sampled = sampling.sample(toy, sampling.Settings(), 1)
    u, spreads = np.moveaxis(sampled.run.unconstrained, -1, 0), len(toy.parameters.sampled)
    standard = (u - np.r_[np.zeros(spreads), toy.means][:, None, None]) / np.where(np.arange(len(u)) < spreads, 0.5, 1)[
        :, None, None
    ]
    for moment in (standard, standard**2 - 1):
        assert (np.abs(moment.mean(axis=(1, 2))) < 4.5 * array_stats.mcse(moment)).all()
    assert sampled.diagnostics.ok
    return sampled


@pytest.mark.parametrize(("spreads", "free"), [(1, 0), (0, 0), (2, 1)])
def test_any_number_of_whitened_coordinates_runs_on_one_compilation(spreads, free, monkeypatch):
    sampled = assert_right(Toy(spreads, [0.5, -0.5], free))
    assert sampled.diagnostics.errors == {"quadrature": 0.0012}
    assert "quadrature 0.0012" in sampled.diagnostics.advice
    monkeypatch.setattr(native, "compile_graph", None)
    assert_right(Toy(spreads, np.linspace(-1, 1, 60), free))


def test_an_input_that_the_sampler_would_overwrite_is_refused(monkeypatch):
    monkeypatch.setattr(Toy, "graph_inputs", lambda self: {"drift": self.means})
    with pytest.raises(ValueError, match="'drift'.*Rename"):
        sampling.sample(Toy(1), sampling.Settings(), 1)


@pytest.mark.parametrize(("spreads", "whitened"), [(5, 0), (12, 0), (13, 0), (2, 30)])
def test_rules_grow_finer_and_end_with_every_draw(spreads, whitened):
    u = np.random.default_rng(0).gamma(8, 0.1, (4000, spreads + whitened))
    rules = [rule for rule, _ in Draws(Toy(spreads, np.zeros(whitened)), u).rules()]
    sizes = [len(rule.point_weights) for rule in rules]
    assert sizes == sorted(set(sizes)) and sizes[-1] == 4000 and len(sizes) > 2
    for rule, size in zip(rules, sizes, strict=True):
        x = np.log(rule.points["tau1"])
        allowed = 1e-9 if spreads <= 12 and not whitened else 4 * u.std() / np.sqrt(size)
        assert rule.point_weights @ x == pytest.approx(u[:, 1].mean(), abs=allowed)
        assert x.std() == pytest.approx(u[:, 1].std(), abs=allowed)
