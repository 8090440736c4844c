"""A posterior with every hyperparameter fixed, whose answers can be worked out by hand."""

import numpy as np

from hiermodels.inference.points import Fixed
from hiermodels.results.exact import GivenHyperparameters


def at_maximum(model):
    integrator = model.solvable.integrator
    with np.errstate(all="ignore"):
        return GivenHyperparameters(model, Fixed(integrator, integrator.maximum_likelihood()))
