"""fit() needs only nutpie's public interface, and uses stored machine code only where that is known to work."""

import numpy as np
import pytensor
import pytest
from test_many_dimensions import assert_right
from toy_integrator import Toy

import hiermodels as hm
from hiermodels.inference import cache, native
from hiermodels.maths import arrays


def schools(groups):
    return hm.normal_normal(hm.datasets.eight_schools().head(groups), estimate="effect", se="se")


@pytest.fixture
def no_private_names(monkeypatch):
    """Stands for releases of the libraries in which every private name has changed."""
    for name in ("machine", "compile_graph", "Code"):
        monkeypatch.setattr(native, name, None)
    monkeypatch.setattr(cache, "_loaded", {})


def test_untested_releases_take_the_public_interface(no_private_names, monkeypatch):
    monkeypatch.setattr(native, "_is_tested", native._is_tested.__wrapped__)
    monkeypatch.setattr(native, "version", lambda name: "99.0.0")
    first = schools(8).fit(seed=1)
    assert cache._loaded == {}
    assert first.diagnostics.sampler == "NUTS"
    assert first.validate().ok

    monkeypatch.setattr(cache, "PublicCode", None)
    assert schools(6).fit(seed=1).validate().ok
    assert np.array_equal(schools(8).fit(seed=1, cores=1).run.unconstrained, first.run.unconstrained)


def test_whitened_coordinates_run_through_the_public_interface(no_private_names, monkeypatch):
    monkeypatch.setenv("HIERMODELS_BACKEND", "public")
    assert_right(Toy(1, np.linspace(-1, 1, 5)))


@pytest.mark.skipif(not native.is_wanted(), reason="code is not stored with these libraries")
def test_code_that_fails_its_self_check_is_neither_used_nor_stored(monkeypatch, tmp_path):
    monkeypatch.setenv("HIERMODELS_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_loaded", {})
    monkeypatch.setattr(native._Density, "__call__", lambda self, z: np.zeros(len(z)))
    with pytest.warns(UserWarning, match="cannot be stored here.*disagree"):
        fit = schools(8).fit(seed=1)
    assert fit.validate().ok
    assert not list(tmp_path.iterdir())


def test_an_unknown_backend_is_named(monkeypatch):
    monkeypatch.setenv("HIERMODELS_BACKEND", "publik")
    with pytest.raises(ValueError, match="Did you mean 'public'"):
        schools(8).fit()


def test_the_marginal_graph_keeps_double_precision_under_the_users_float32():
    model = hm.gamma_poisson(events=[41_000_001, 3, 17], exposure=[1e7, 1, 3])
    with pytensor.config.change_flags(floatX="float32"):
        graph = model.to_pymc(marginal=True)
        assert pytensor.config.floatX == "float32"
    assert {variable.dtype for variable in [*graph.data_vars, *graph.free_RVs]} == {"float64"}
    assert any(41_000_001 in variable.get_value() for variable in graph.data_vars)


def test_the_core_count_follows_a_limit_on_the_process(monkeypatch):
    # joblib reads this limit alongside the container's quota.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert arrays.cores.__wrapped__() == 1
