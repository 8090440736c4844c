"""The priors of a tabulated model: the defaults, and the user's in their place."""

from collections.abc import Mapping

import numpy as np

from hiermodels.data.design import Design
from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.errors import DataError
from hiermodels.parameters import POSITIVE, REAL, UNIT, Range, checked_priors
from hiermodels.populations.pooling import Pooling
from hiermodels.populations.shapes import Shape
from hiermodels.priors import Exponential, Flat, Normal, Prior, StudentT

COUNT_PRIOR_SD = 2.5


def ranges(design: Design, shape: Shape) -> dict[str, Range]:
    own = {"mu": REAL, "tau": POSITIVE} | ({} if shape.spike is None else {"share": UNIT})
    if "share" in own and "share" in design.terms:
        raise DataError("A covariate and a parameter would both be called 'share'. Rename the covariate.")
    return own | dict.fromkeys(design.terms, REAL)


def default_priors(likelihood: GroupLikelihood, design: Design, matrix: np.ndarray, shape: Shape) -> dict[str, Prior]:
    """Flat for estimates, and weakly informative for counts. A shape may replace them."""
    priors: dict[str, Prior] = dict.fromkeys(ranges(design, shape), Flat())
    if likelihood.is_unitless:
        priors |= {"mu": Normal(0, COUNT_PRIOR_SD), "tau": Exponential(1)} | design.default_priors(matrix)
    # The slab may hold too few groups to bound a flat coefficient.
    if not likelihood.is_unitless and shape.spike is not None:
        priors |= {term: StudentT(3, 0, likelihood.scale / unit) for term, unit in design.prior_units(matrix).items()}
    return priors | shape.default_priors(likelihood.scale)


def resolve_priors(
    likelihood: GroupLikelihood,
    design: Design,
    matrix: np.ndarray,
    shape: Shape,
    pooling: Pooling,
    given: Mapping[str, Prior],
) -> dict[str, Prior]:
    """The priors that play a part under this pooling."""
    priors = default_priors(likelihood, design, matrix, shape) | checked_priors(given, ranges(design, shape))
    for name in ("mu", *design.terms):
        if not isinstance(priors[name], Flat | Normal | StudentT):
            raise ValueError(f"{name} takes a Flat, Normal or StudentT prior, not {priors[name]}.")
    if not pooling.has_centre and not isinstance(priors["mu"], Normal):
        raise ValueError(f"With no pooling each effect has the prior of mu, which must be Normal, not {priors['mu']}.")
    if pooling.has_spread:
        return priors
    return {name: priors[name] for name in ("mu", *(design.terms if pooling.has_centre else ()))}
