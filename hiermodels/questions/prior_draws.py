"""The hyperparameters' priors: their log density at posterior draws, and draws from the proper ones."""

import numpy as np

from hiermodels.hierarchy import Hierarchy
from hiermodels.parameters import Points
from hiermodels.priors import Prior

TILT = 1e-9


def _independent_priors(hierarchy: Hierarchy) -> dict[str, Prior]:
    """The factors of the joint prior, by name. None are given for format 1's correlated prior on a category."""
    if "shared_reference" in getattr(hierarchy, "options", {}):
        return {}
    parameters = hierarchy.parameters
    reported = {name: prior for name, prior in parameters.priors.items() if name in parameters.names}
    if not hierarchy.pooling.has_spread:
        return reported
    # The prior on a correlation matrix is a product over the partial correlations, which are sampled in its place.
    unrestricted = (*parameters.centres, *parameters.coefficients)
    return {name: prior for name, prior in reported.items() if name in unrestricted} | dict(parameters.sampled)


def log_densities(hierarchy: Hierarchy, points: Points) -> Points:
    """Each prior's log density at drawn points. That of an improper prior is known up to a constant."""
    found = {}
    for name, prior in _independent_priors(hierarchy).items():
        x = hierarchy.integrator.parameter(name, points) if name in hierarchy.parameters.names else points[name]
        with np.errstate(all="ignore"):
            found[name] = prior.log_density(x, points.get(f"1-{name}", prior.support[1] - x))
    # ArviZ refuses to smooth equal weights. A negligible tilt lets it report no sensitivity to flat priors.
    if found and all((x == x[0]).all() for x in found.values()):
        found = {name: x + np.linspace(0, TILT, len(x)) for name, x in found.items()}
    return found


def draws(hierarchy: Hierarchy, count: int, rng: np.random.Generator) -> Points:
    """Of each reported parameter that depends on proper priors alone."""
    parameters, priors = hierarchy.parameters, _independent_priors(hierarchy)
    if not any(prior.proper for prior in priors.values()):
        return {}
    # An improper prior gives NaN, which passes to whatever is worked out from it.
    values = {
        name: prior.to_scipy().rvs(count, random_state=rng) if prior.proper else np.full(count, np.nan)
        for name, prior in priors.items()
    }
    if not values.keys() >= set(parameters.names):
        sampled = values | {"free": np.zeros((count, parameters.free))}
        sampled |= {f"1-{name}": high - values[name] for name, (_, high) in parameters.supports.items()}
        with np.errstate(all="ignore"):
            values = hierarchy.from_priors(sampled, rng) | values
    return {name: values[name] for name in parameters.names if not np.isnan(values[name]).all()}
