import gc
import os

import matplotlib
import pytest

import hiermodels as hm

matplotlib.use("Agg")

EXAMPLES = ["rat_tumors", "pumps", "eight_schools", "rat_growth"]
# These folders compile little, so their files are short.
QUICK = ("data", "evidence", "io")


def pytest_configure(config):
    # Workers fill the cores between them, so BLAS's own threads would only spin and wait for each other.
    if config.getoption("numprocesses", None):
        for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
            os.environ.setdefault(name, "1")
    # Compiled graphs leave millions of live objects, which every full collection goes over.
    gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """Short files come last, so that the workers finish together."""
    items.sort(key=lambda item: item.path.parent.name in QUICK)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Tests never touch the user's cache. Parallel workers share one; HIERMODELS_CACHE keeps one between runs."""
    if os.environ.get("HIERMODELS_CACHE"):
        yield
        return
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIERMODELS_CACHE", str(shared / "compiled"))
        yield


class Solved(dict):
    """The classic examples by name, each solved when it is first asked for."""

    def __init__(self, solve):
        self.solve = solve

    def __missing__(self, name):
        self[name] = self.solve(getattr(hm.examples, name)())
        return self[name]


@pytest.fixture(params=EXAMPLES)
def example(request):
    return request.param


@pytest.fixture(scope="session")
def fits():
    return Solved(lambda model: model.fit(seed=1))


@pytest.fixture(scope="session")
def exacts():
    return Solved(lambda model: model.exact())
