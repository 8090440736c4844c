"""The chance of data as low, or as high, as a level's, with its effects integrated out.

For counts the statistic is the level's total. Given the effects, each of its tails is the chance that the logit of a
beta variable lies below some value (``families.base.Total``). Under a normal population that value is normal, so the
tail is an integral over the narrower of the two. Any other population is a mixture of normals. This is exact for an
intercept when the level's rows are alike, and otherwise the total is matched at the level's estimated effects.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from hiermodels.engines.general import quadrature
from hiermodels.engines.general.quadrature import Integrals
from hiermodels.maths import small
from hiermodels.populations.shapes import NORMAL

NORMAL_NODES, NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
STEPS = np.linspace(-2.7, 2.7, 37)
# A mixture's wider normals are left out once they hold this share of the smaller tail.
PRECISION = 1e-3
# A population this many times wider is as good as flat. Its nodes must be fine, and reach far into the tails.
FLAT, FINE_DEPTH = 100.0, 20.0


def _chance_below(a: np.ndarray, b: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """That the logit of a Beta(a, b) variable is below a normal one."""
    chance, width = np.empty(a.shape), np.sqrt(1 / a + 1 / b)
    narrow = sd < 0.7 * width
    own_a, own_b, x = a[narrow, None], b[narrow, None], mean[narrow, None] + sd[narrow, None] * NORMAL_NODES
    chance[narrow] = special.betainc(own_a, own_b, special.expit(x)) @ NORMAL_WEIGHTS / NORMAL_WEIGHTS.sum()

    a, b, mean, sd, width = (x[~narrow, None] for x in (a, b, mean, sd, width))
    # Mirrored, so that the density's terms are of the size of the smaller shape.
    smaller, sign, distance = np.minimum(a, b), np.where(a < b, 1, -1), 2.5 * width * np.sinh(STEPS)
    weights = np.cosh(STEPS) * np.exp(smaller * distance - (a + b) * np.log1p(smaller / (a + b) * np.expm1(distance)))
    above = special.ndtr((mean - np.log(a / b) - sign * distance) / sd)
    chance[~narrow] = np.vecdot(weights, above) / weights.sum(axis=1)
    return chance


def of_normal(means: np.ndarray, variances: np.ndarray, weights: np.ndarray, whole: bool) -> tuple[np.ndarray, ...]:
    """Of the conditional means of standardised effects, which have these variances if the level is like the rest."""
    if whole:
        sizes, axes = np.linalg.eigh(variances)
        seen = sizes > 1e-6 * sizes[..., -1:]
        statistic = np.where(seen, np.matvec(axes.mT, means) ** 2 / sizes, 0).sum(axis=-1)
        return np.full(statistic.shape, np.nan), special.chdtrc(np.maximum(seen.sum(axis=-1), 1), statistic)
    variance = np.vecdot(weights, np.matvec(variances, weights))
    distance = np.where(variance > 0, np.vecdot(weights, means) / np.sqrt(variance), 0)
    return special.ndtr(distance), special.ndtr(-distance)


def _of_estimates(integrals: Integrals, log_predictive: np.ndarray) -> Callable[[float], np.ndarray]:
    """For one effect a level: the chance that a new level's effect lies beyond a draw from this one's own likelihood.

    That is exact where the effect only shifts the rows (Fisher, 1934). If no data could be more extreme than a level's,
    as when all its rows are censored, the tail is the probability of those data.
    """
    integrand, (below, above) = integrals.integrand, integrals.integrand.rows.bounds
    ends = np.where(np.array([above & ~below, below & ~above])[:, None], np.exp(np.minimum(log_predictive, 0)), 1)
    if not len(bounded := np.flatnonzero(below & above)):
        return lambda width: ends
    integrand = integrand.of_levels(bounded)
    wide = FLAT * (1 + integrand.root)
    own = quadrature.integrate(replace(integrand, root=wide), NORMAL, FINE_DEPTH)
    # A population that is narrower than the nodes' spacing is widened to it.
    narrowest = np.sqrt(own.covariances[0, 0]) / 3

    def tails(width: float) -> np.ndarray:
        found, sds = ends.copy(), np.maximum(width * integrand.root[0, 0] / wide[0, 0], narrowest)
        distances = [batch.u[0] / sds[:, batch.levels] for batch in own.batches]
        found[..., bounded] = own.mean([special.ndtr([x, -x]) for x in distances])
        return found

    return tails


def _of_totals(integrals: Integrals) -> Callable[[float], np.ndarray]:
    integrand, means, rows = integrals.integrand, integrals.means, integrals.integrand.rows
    total = rows.family.total(rows, integrand.predictors(means[:, None])[0], integrand.own.T[..., None])
    loadings = small.apply(small.transposed(integrand.root), rows.total(total.weights * rows.columns[:, None]))
    mean, sd = total.centre - small.dot(loadings, means), np.sqrt(small.dot(loadings, loadings))
    is_extreme = [rows.sum(1.0 * bounded) == 0 for bounded in rows.family.bounds(rows.outcome, rows.size)]

    def tails(width: float) -> np.ndarray:
        lower = _chance_below(*np.broadcast_arrays(*total.lower, -mean, width * sd))
        upper = _chance_below(*np.broadcast_arrays(*total.upper, mean, width * sd))
        return np.array([np.where(is_extreme[1], 1, lower), np.where(is_extreme[0], 1, upper)])

    return tails


def of_levels(integrals: Integrals, log_predictive: np.ndarray, by_total: bool) -> np.ndarray:
    """The lower and upper tails, with shape (2, points, levels)."""
    under_normal = _of_totals(integrals) if by_total else _of_estimates(integrals, log_predictive)
    tails = np.zeros((2, *integrals.integrand.shape))
    for log_weight, width, log_wider in integrals.population.ladder:
        # Only a normal too wide for the arithmetic fails, and it puts half of its mass on each side.
        tails += np.exp(log_weight) * np.nan_to_num(under_normal(width), nan=0.5)
        if np.exp(log_wider) < PRECISION * tails.min():
            break
    return np.minimum(tails, 1)
