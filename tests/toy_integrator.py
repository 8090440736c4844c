"""The smallest integrator, with any number of spreads and of whitened coordinates, and a known posterior."""

import numpy as np

from hiermodels import priors
from hiermodels.engines.base import Integrator
from hiermodels.parameters import POSITIVE, Parameters


class Toy(Integrator):
    """No data, so each spread keeps its LogNormal(0, 0.5) prior. Coordinate j past those is Normal(means[j], 1)."""

    cost = 1

    def __init__(self, spreads, means=(), free=0):
        names, self.means = [f"tau{i}" for i in range(spreads)], np.array(means, float)
        sampled = dict.fromkeys(names, priors.LogNormal(0, 0.5))
        self.parameters = Parameters(
            [*names, "last"] if len(means) else names,
            sampled,
            sampled,
            dict.fromkeys(names, POSITIVE),
            dict.fromkeys(names, 1.0),
            free=free,
            whitened=len(means) - free,
            spreads=names,
        )

    def log_likelihood(self, values):
        return -((values["free"] - self.means) ** 2).sum(axis=1) / 2

    def errors(self, u):
        return {"quadrature": 0.0012}

    def graph_structure(self):
        return "toy"

    def graph_inputs(self):
        return {"means": self.means}

    def graph_likelihood(self, values, inputs):
        return -((values["free"] - inputs["means"]) ** 2).sum() / 2

    def derive(self, values):
        return values | {"last": values["free"][:, -1]} if len(self.means) else values

    def fixed(self, hyperparameters):
        raise NotImplementedError

    def maximum_likelihood(self):
        raise NotImplementedError
