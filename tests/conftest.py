import matplotlib
import pytest

import hiermodels as hm

matplotlib.use("Agg")

EXAMPLES = ["rat_tumors", "pumps", "eight_schools", "rat_growth"]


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
