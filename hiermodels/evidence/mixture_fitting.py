"""A small mixture of conjugate components that matches a distribution's quantiles (after Schmidli et al., 2014)."""

import numpy as np
from scipy import special

from hiermodels.maths.distributions import Distribution

LEVELS = special.ndtr(np.linspace(-3.4, 3.4, 41))


def fit_components(
    kind: type[Distribution], cuts: np.ndarray, levels: np.ndarray, count: int
) -> tuple[np.ndarray, Distribution, float]:
    """The mixture nearest to these quantiles, in Hellinger distance over the bins between them, and its fit error."""
    from scipy import optimize

    # Quantiles that lie past the range of a float come back equal.
    cuts, first = np.unique(cuts, return_index=True)
    levels = levels[first]
    lower, centre, upper = np.interp([0.16, 0.5, 0.84], levels, cuts)
    width, target = (upper - lower) / 2, np.sqrt(np.diff(levels, prepend=0, append=1))

    def unpack(x: np.ndarray) -> tuple[np.ndarray, Distribution]:
        location, log_sd, log_weight = x.reshape(3, count, 1)
        return special.softmax(log_weight[:, 0]), kind.from_link_mode(centre + width * location, width * np.exp(log_sd))

    def cdf(x: np.ndarray) -> np.ndarray:
        weights, parts = unpack(x)
        return weights @ parts.link_cdf(cuts)

    def residuals(x: np.ndarray) -> np.ndarray:
        # The slight pull towards the start keeps components that the bins cannot see from wandering off.
        return np.append(np.sqrt(np.abs(np.diff(cdf(x), prepend=0, append=1))) - target, 1e-4 * (x - start))

    spread = np.linspace(-0.7, 0.35 * count - 0.5, count) * (count > 1)
    start = np.concatenate([np.zeros(count), spread, -np.abs(spread)])
    with np.errstate(all="ignore"):
        best = optimize.least_squares(residuals, start, bounds=(-30, 30), max_nfev=200, ftol=1e-5).x
        return *unpack(best), float(np.abs(cdf(best) - levels).max())
