"""A row's expected outcome, or one of its chances, averaged over the populations of its effects.

The effects in each predictor add up to one variable, independent of the other predictors', so each is summed over
nodes.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from hiermodels.data.query import ZERO, split_factor
from hiermodels.families.additions import ZERO_LOGIT
from hiermodels.families.base import Family
from hiermodels.maths import links
from hiermodels.parameters import Points
from hiermodels.populations.correlated import CENTRED


def width(family: Family, points: Points) -> float:
    """``Hierarchy.width``."""
    if not family.scale:
        return 1.0
    scales = points[family.scale]
    scales = scales if scales.ndim == 2 else points.get(family.scale + CENTRED, scales)
    # On the logit scale, a proportion's sd is at least twice its dispersion.
    return float(np.median(scales)) * (2 if family.link.is_bounded else 1)


def sds(covariances: Mapping[str, np.ndarray], columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """By predictor, that of the sum of the effects with these columns. Their shape is (points, rows or 1)."""
    variances = {"": np.zeros((len(next(iter(covariances.values()))), 1))}
    for name, own in columns.items():
        own, predictor = own[:1] if (own == own[0]).all() else own, split_factor(name)[0]
        added = np.tensordot(covariances[name], own[:, :, None] * own[:, None], ((1, 2), (1, 2)))
        variances[predictor] = variances.get(predictor, 0) + added
    return {name: np.sqrt(np.maximum(variance, 0)) for name, variance in variances.items()}


def averaged(
    family: Family,
    points: Points,
    centres: np.ndarray,
    sds: Mapping[str, np.ndarray],
    freedom: float,
    at: np.ndarray | None,
) -> np.ndarray:
    """``freedom`` is that of the population. With values of the outcome ``at`` the rows, it is their chances."""

    def over_main(points: Points) -> np.ndarray:
        if at is None and not family.is_ordered:
            return family.expected(points, links.mean(family.link, centres, sds[""], freedom))
        given = family.expected if at is None else partial(family.chance, at=at)
        return links.averaged(
            lambda eta: given(points, family.link.inverse(eta)), centres, sds[""], freedom, width(family, points)
        )

    # Everything is in proportion to the chance of no extra zero.
    if ZERO in sds:
        points = points | {ZERO_LOGIT: links.LOGIT.forward(links.mean(links.LOGIT, points[ZERO_LOGIT], sds[ZERO]))}
    if (scale := str(family.scale)) not in sds or (at is None and not family.mean_needs_scale):
        return over_main(points)
    return links.averaged(lambda x: over_main(points | {scale: np.exp(x)}), np.log(points[scale]), sds[scale])
