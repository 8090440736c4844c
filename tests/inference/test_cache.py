"""The disk cache of compiled graphs survives what real machines do to it."""

import os
import runpy
import shutil
import subprocess
import sys

import numba
import numpy as np
import pytest

import hiermodels as hm
from hiermodels.graphs import fingerprint
from hiermodels.inference import cache, native, nuts

pytestmark = pytest.mark.skipif(not native.is_wanted(), reason="code is not stored with these libraries")

SCRIPT = "import hiermodels as hm; print(hm.examples.eight_schools().fit(seed=1).population().loc['tau', 'median'])"


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    """Two processes that start at once on an empty cache: the folder, and what each printed.

    Both run with PyTensor set to single precision, and with a home in which no folder can be made.
    """
    base = tmp_path_factory.mktemp("cache")
    folder, home = base / "new", base / "home"
    home.touch()
    environment = os.environ | {"HIERMODELS_CACHE": str(folder), "HOME": str(home), "PYTENSOR_FLAGS": "floatX=float32"}
    runs = [subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    return folder, [float(run.communicate()[0]) for run in runs]


@pytest.fixture
def compilations(first_runs, tmp_path, monkeypatch):
    """A function that fits as a new process would, and says how often it compiled. The compiler is replayed."""
    code = cache._read(next(first_runs[0].iterdir()))
    monkeypatch.setenv("HIERMODELS_CACHE", str(tmp_path / "cache"))

    def count():
        calls = []
        monkeypatch.setattr(cache, "_loaded", {})
        monkeypatch.setattr(native, "compile_graph", lambda *_: calls.append(1) or code)
        fit = hm.examples.eight_schools().fit(seed=1)
        assert fit.population().loc["tau", "median"] == first_runs[1][0]
        return len(calls)

    return count


def test_two_processes_can_start_at_once_whatever_their_settings(first_runs, fits):
    folder, medians = first_runs
    assert medians == [fits["eight_schools"].population().loc["tau", "median"]] * 2
    assert len(list(folder.iterdir())) == 1


def test_a_second_process_does_not_compile(compilations):
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes(9)])
def test_a_damaged_entry_is_replaced(compilations, damage):
    compilations()
    (entry,) = cache.folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_code_that_others_could_have_changed_is_not_run(compilations):
    compilations()
    next(cache.folder().iterdir()).chmod(0o666)
    assert [compilations(), compilations()] == [1, 0]


def test_a_home_that_cannot_be_written_costs_only_time(compilations, tmp_path, monkeypatch):
    # A file in the folder's place stops even the superuser.
    (tmp_path / "home").touch()
    monkeypatch.setenv("HIERMODELS_CACHE", str(tmp_path / "home" / "cache"))
    assert [compilations(), compilations()] == [1, 1]


def test_a_library_upgrade_compiles_afresh(compilations, monkeypatch):
    compilations()
    monkeypatch.setattr(cache, "_environment", cache._environment.__wrapped__)
    assert compilations() == 0
    installed = cache.version
    monkeypatch.setattr(cache, "version", lambda name: "99" if name == "numba" else installed(name))
    assert compilations() == 1


def test_an_edit_to_any_source_that_a_graph_can_reach_compiles_afresh(compilations, monkeypatch, tmp_path):
    package = shutil.copytree(fingerprint.PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("*.pyc"))
    digests = [fingerprint.of_package(package)]
    for name in ["priors.py", "hierarchies/gamma_poisson.py", "maths/warp.py", "families/brand_new.py"]:
        with (package / name).open("a") as file:
            file.write("EDITED = True\n")
        digests.append(fingerprint.of_package(package))
    assert len(set(digests)) == 5

    compilations()
    monkeypatch.setattr(cache, "_environment", cache._environment.__wrapped__)
    monkeypatch.setattr(fingerprint, "SOURCE", digests[-1])
    assert compilations() == 1


def test_kernels_that_differ_only_in_what_they_were_made_from_have_different_keys():
    def scaled(helper, factor):
        return lambda x: factor * helper(x)

    kernels = [scaled(lambda x: x + 1, 2), scaled(lambda x: x + 1, 3), scaled(lambda x: x - 1, 2)]
    assert len({fingerprint.of_kernel(kernel) for kernel in kernels}) == 3


def test_functions_that_are_compiled_along_with_a_graph_work_and_are_cached_as_ever(tmp_path):
    (tmp_path / "helper.py").write_text("def halve(x):\n    return x / 2\n")
    halve = runpy.run_path(str(tmp_path / "helper.py"), run_name=__name__)["halve"]
    for hits in (0, 1):
        helper = numba.njit(halve, cache=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
        with native._making_machine_code_once():
            assert numba.njit(lambda x: helper(x))(3.0) == 1.5  # noqa: B023
        assert numba.njit(lambda x: helper(x) + 1)(3.0) == 2.5  # noqa: B023
        assert helper.stats.cache_hits.total() == hits


def test_stored_code_gives_minus_infinity_where_the_density_is_undefined():
    density = nuts.Sampler(hm.examples.pumps().hierarchy.integrator).density
    values = density(np.array([[0.0, 0.0], [np.nan, 0.0], [0.1, 0.0]]))
    assert np.isfinite(values).tolist() == [True, False, True]


def test_priors_with_special_functions_run_from_stored_code_in_a_new_process():
    priors = {
        "tau_intercept": "HalfStudentT(3, 20)",
        "tau_slope": "InverseGamma(3, 1)",
        "rho": "LKJ(2)",
        "sigma": "Gamma(4, 0.5)",
    }
    fit = hm.examples.rat_growth().replace(priors=priors).fit(seed=1)
    assert fit.validate().ok
    script = (
        f"import hiermodels as hm; print(hm.examples.rat_growth().replace(priors={priors}).fit(seed=1).diagnostics)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == fit.diagnostics.advice
