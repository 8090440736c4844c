"""The search for other modes, under a family that is not log-concave.

Outliers can be explained in several ways: as noise, by a wider spread of the groups, or by other coefficients under
which other rows are the outliers. So the search for the middle starts again from a wide and from a narrow spread, and
from the least change that would fit each of the worst outliers. Laplace's approximation gives each mode's mass.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from hiermodels.engines.general import mode
from hiermodels.engines.general.mode import Local, Middle
from hiermodels.families.continuous import Continuous
from hiermodels.parameters import Parameters

# In widths: a row is an outlier past this.
OUTLYING = 4.0
MOST_OUTLIERS, MOST_STARTS = 1000, 5
# Outliers can rival the other rows only if they make up about this much of those that decide some fitted value.
LEAST_PULL = 0.25
# In sds: two points are of one mode within this.
APART = 5.0
LEAST_SHARE = 0.005
# A level's effects may have two modes if their variance is this much more, in units of what its curvature implies.
EXCESS_VARIANCE = 3.0


class Rival(NamedTuple):
    """A mode, and roughly its probability."""

    middle: Middle
    share: float


def excess_variances(here: Local) -> np.ndarray:
    """For each level of the largest factor. It is near zero for one normal peak."""
    precisions = here.level_matrices(1 + here.level_information[0])
    return np.einsum("lab,abl->l", precisions, here.integrals.covariances[:, :, 0]) - here.layout.by_level


def _log_mass(found: Middle, parameters: Parameters) -> float:
    u, point = found.coordinates[None], found.point
    of_spreads = parameters.log_prior(parameters.constrain(u)) + parameters.log_stretch(u)
    log_volume = np.linalg.slogdet(found.scales).logabsdet - mode.factorise(point.precision)[1] / 2
    return float(np.nan_to_num(point.value + of_spreads[0] + log_volume, nan=-np.inf))


def progress(start: Middle, end: Middle, coordinates: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """How far each point is along the way from one mode to another, times their squared distance in the first's sds."""
    to_sds = np.linalg.inv(start.scales)
    of_spreads = (coordinates - start.coordinates) @ to_sds.T @ (to_sds @ (end.coordinates - start.coordinates))
    return of_spreads + (terms - start.point.terms) @ (start.point.precision @ (end.point.terms - start.point.terms))


def _are_apart(one: Middle, other: Middle) -> bool:
    return all(progress(a, b, b.coordinates, b.point.terms) > APART**2 for a, b in ((one, other), (other, one)))


def _other_spreads(first: Middle, parameters: Parameters) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Starts with every spread wide and the rows' tails light, and the other way round."""
    layout, names = first.point.layout, list(parameters.sampled)
    rows = layout.rows
    estimates = layout.family.rough_rows(rows.outcome, rows.size, np.ones(len(layout.own_names)))[0]
    is_spread = np.array([parameters.ranges[name][0] == 0 and name not in layout.own_names for name in names])
    is_shape = np.isin(names, layout.own_names[1:])
    for spread, shape in ((np.ptp(estimates) / layout.unit, 3.0), (0.1, 0.1)):
        u = first.coordinates.copy()
        u[is_spread], u[is_shape] = (
            parameters.start()[is_spread] + np.log(spread),
            parameters.start()[is_shape] + np.log(shape),
        )
        yield u, first.point.terms


def _other_terms(first: Middle) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    here, layout = first.point, first.point.layout
    if not isinstance(layout.family, Continuous):
        return
    residuals = layout.rows.outcome - here.integrals.at_rows().mean(axis=0)[0]
    outliers = np.flatnonzero((np.abs(residuals) > OUTLYING * here.integrals.integrand.widths)[0])
    outliers = outliers[np.argsort(-np.abs(residuals[outliers]))[:MOST_OUTLIERS]]
    if not (len(outliers) and layout.size):
        return
    # By plain least squares, under which a category's row moves that category alone.
    products = sparse.csr_array(layout.design_transposed @ (sparse.diags_array(layout.rows.repeats) @ layout.design))
    columns, signs = layout.predictor[outliers].array(layout.size), np.sign(residuals[outliers])
    directions = mode.factorise(products + 1e-6 * layout.unit**2 * sparse.eye_array(layout.size))[0](columns.T).T
    hat = columns @ directions.T
    shares = signs * (hat @ (signs * layout.rows.repeats[outliers]))
    for _ in range(MOST_STARTS):
        if shares[row := int(shares.argmax())] < LEAST_PULL:
            return
        yield first.coordinates, here.terms + directions[row] * residuals[outliers[row]] / hat[row, row]
        shares[signs[row] * signs * hat[row] > hat[row, row] / 2] = 0


def find(first: Middle, parameters: Parameters) -> list[Rival]:
    """Those that matter, the heaviest first."""
    found = [first]
    for start in (*_other_spreads(first, parameters), *_other_terms(first)):
        other = mode.middle(first.point.layout, parameters, start)
        if np.isfinite(other.point.value) and all(_are_apart(other, known) for known in found):
            found.append(other)
    shares = special.softmax([_log_mass(own, parameters) for own in found]) if len(found) > 1 else [1.0]
    return sorted(
        (Rival(*own) for own in zip(found, shares, strict=True) if own[1] >= LEAST_SHARE), key=lambda own: -own.share
    )
