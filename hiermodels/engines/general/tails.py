"""The chance that a level's total count is as low, or as high, as it is, with the level's effects integrated out.

Given the effects, a binomial total is at least t exactly when its log odds exceed the logit of a Beta(t, n − t + 1)
variable; Poisson and negative binomial totals have like forms. So each tail is the chance that such a variable lies
below a normal one, and it is integrated over the narrower of the two. This is exact for an intercept when the level's
rows have equal risks, and for any Poisson rows. Otherwise the total is matched in mean and variance at the level's
estimated effects.
"""

import numpy as np
from scipy import special

from hiermodels.engines.general.rows import Rows

NORMAL_NODES, NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
STEPS = np.linspace(-2.7, 2.7, 37)
# A Poisson count is a negative binomial one whose shape is this many times its size.
POISSON_SHAPE = 1e7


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


def total_tails(
    rows: Rows, eta: np.ndarray, roots: np.ndarray, shapes: np.ndarray, estimates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper tails, with shape (points, levels). ``estimates`` are of the standardised effects."""

    def sums(x: np.ndarray) -> np.ndarray:
        return rows.level_sums(x.swapaxes(0, 1)).swapaxes(0, 1)

    columns = rows.own @ roots
    eta = eta + np.vecdot(columns, estimates[:, rows.codes])
    events = np.broadcast_to(rows.level_sums(rows.events), estimates.shape[:2])
    if rows.family == "binomial":
        trials, chance, rest = rows.level_sums(rows.size), special.expit(eta), special.expit(-eta)
        expected, others, weights = sums(rows.size * chance), sums(rows.size * rest), rows.size * chance * rest
        evenly = expected * others / trials
        centre, narrowing = np.log(expected / others), np.minimum(sums(weights) / evenly, 1)
        slopes = sums(weights[..., None] * columns) / evenly[..., None]
        # Unequal risks make the total vary less, as would more trials that each counted for less.
        events_more, others_more = (events - 0.5) / narrowing + 0.5, (trials - events - 0.5) / narrowing + 0.5
        upper = events_more, (trials - events + 0.5) / narrowing + 0.5
        lower = others_more, (events + 0.5) / narrowing + 0.5
        is_highest = events >= trials - 0.5
    else:
        weights = rows.size * np.exp(eta)
        expected = sums(weights)
        shape = POISSON_SHAPE * (1 + events + expected)
        if rows.family == "negative_binomial":
            shape = np.minimum(shape, shapes[:, None] * expected**2 / sums(weights**2 / rows.size))
        centre, slopes = np.log(expected / shape), sums(weights[..., None] * columns) / expected[..., None]
        upper, lower, is_highest = (events, shape), (shape, events + 1), np.diff(rows.starts) == 0
    mean, sd = centre - np.vecdot(slopes, estimates), np.linalg.norm(slopes, axis=-1)
    return (
        np.where(is_highest, 1, _chance_below(*lower, -mean, sd)),
        np.where(events < 0.5, 1, _chance_below(*upper, mean, sd)),
    )
