"""A search for every mode of the posterior, which cuts it into pieces that have one each.

Precise groups that agree, with one noisy group far away, give a spread two modes: either the spread is tiny and that
group is a fluke, or it is large. The valley between them can be of any depth, so nothing that starts at one mode and
works outwards will find the other (Liu and Hodges, 2003, "Posterior bimodality in the balanced one-way random-effects
model").

So each spread's marginal density is scanned over 26 orders of magnitude, in steps laid out from the data's own scale
and not from any mode. A bump is noticed by its shape, however low the scan happened to strike it. Where a valley
separates two bumps, the posterior is cut there, and each side is searched again. The cuts are smooth steps that add up
to one, so the pieces are smooth and add up to the posterior exactly.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.inference.ridge import IRRELEVANT, Peak, Ridge
from hiermodels.maths import newton
from hiermodels.parameters import POSITIVE

# In logs, from the rough estimate. The further off a mode is, the wider its slopes are, so the steps can lengthen.
_ONE_WAY = np.array([1.0, 2, 3, 4, 5, 6.5, 8, 10, 12, 15, 18, 22, 26, 30])
STEPS = np.concatenate([-_ONE_WAY[::-1], [0], _ONE_WAY])
# NUTS and a single grid both cope with a dip in log density that is shallower than this.
SHALLOW = 2.0
MOST_CUTS = 4
MOST_REFINEMENTS = 12
# Climbing at every step of every spread is done if it takes few evaluations, or few numbers in all.
FEW_EVALUATIONS, FEW_NUMBERS = 6000, 2e7


class Cut(NamedTuple):
    """A smooth step on one coordinate. It keeps what lies above ``at``, or below if ``width`` is negative."""

    axis: int
    at: float
    width: float


def log_kept(cuts: tuple[Cut, ...], u: np.ndarray) -> np.ndarray:
    """The log of the share of the density, at each row, that the cuts keep."""
    total = np.zeros(len(u))
    for axis, at, width in cuts:
        total += special.log_ndtr((u[:, axis] - at) / width)
    return total


class Piece(NamedTuple):
    """A part of the posterior with one mode. The ridge runs along the first coordinate, and has the cuts applied."""

    cuts: tuple[Cut, ...]
    ridge: Ridge


def pieces(integrator: Integrator, log_density: newton.BatchFunction) -> list[Piece]:
    """The pieces of a density on the integrator's transported coordinates. Most posteriors are one, with no cuts."""
    with np.errstate(all="ignore"):
        return list(_search(integrator, log_density, (), integrator.parameters.start()))


def _search(
    integrator: Integrator, whole: newton.BatchFunction, cuts: tuple[Cut, ...], start: np.ndarray
) -> Iterator[Piece]:
    log_density = partial(_cut_density, whole, cuts) if cuts else whole
    peak, ridges = Peak.near(log_density, start), []
    for axis in _scanned_axes(integrator):
        ridges.append(scan(integrator, log_density, peak, axis))
        if len(cuts) < MOST_CUTS and (sides := _sides(ridges[-1])):
            for cut, summit in sides:
                yield from _search(integrator, whole, (*cuts, cut), summit)
            return
    yield Piece(cuts, ridges[0])


def _cut_density(whole: newton.BatchFunction, cuts: tuple[Cut, ...], u: np.ndarray) -> np.ndarray:
    return whole(u) + log_kept(cuts, u)


def _scanned_axes(integrator: Integrator) -> list[int]:
    """The first coordinate, and every other that is a scale, and any free one that can have modes of its own."""
    parameters = integrator.parameters
    scales = [
        axis
        for axis, name in enumerate(parameters.sampled)
        if parameters.ranges[name] == POSITIVE and name not in parameters.centres
    ]
    free = range(len(parameters.sampled), parameters.transported) if integrator.has_rival_centres else ()
    return sorted({0, *scales, *free})


def scan(integrator: Integrator, log_density: newton.BatchFunction, peak: Peak, axis: int = 0) -> Ridge:
    """The wide scan of one coordinate. In a large model, those after the first are straight cuts through the peak."""
    parameters = integrator.parameters
    # About three rounds of climbing, each with two evaluations a direction and a few trial steps.
    evaluations = len(_scanned_axes(integrator)) * len(STEPS) * 3 * (2 * parameters.transported + 2)
    # A guide may cost far more than a gradient does, so there the count alone says little.
    cheap = evaluations * integrator.cost < FEW_NUMBERS or (evaluations < FEW_EVALUATIONS and not parameters.whitened)
    steps = parameters.start()[axis] + STEPS
    steps = steps[np.abs(steps - peak.mode[axis]) > 0.1]
    ridge = Ridge(log_density, peak, axis)
    ridge.add(np.append(steps, peak.mode[axis]), climb=cheap or axis == 0)
    return ridge


def _bumps(ridge: Ridge) -> tuple[np.ndarray, np.ndarray]:
    """The local maxima of a scan that may matter, and how much higher each may rise between its neighbours.

    Near its top a bump is concave, so it lies under the line that arrives from either side.
    """
    height = np.maximum(ridge.log_mass - ridge.log_mass.max(), -1e100)
    gaps = np.diff(ridge.x)
    slopes = np.diff(height) / gaps
    # A density that is still rising at an end of the scan may go on for a long way.
    from_left, gap_right = np.append(0, slopes), np.append(gaps, 50)
    from_right, gap_left = np.append(-slopes, 0), np.append(50, gaps)
    headroom = np.maximum(from_left * gap_right, from_right * gap_left)
    found = np.flatnonzero((from_left >= 0) & (from_right >= 0) & (height + headroom > -IRRELEVANT))
    return found, headroom[found]


def _resolve_bumps(ridge: Ridge) -> np.ndarray:
    """If there are rival bumps, add cross-sections beside them until their heights are known."""
    for _ in range(MOST_REFINEMENTS):
        found, headroom = _bumps(ridge)
        unsure = found[headroom > 0.5]
        if len(found) < 2 or not len(unsure):
            return found
        padded = np.concatenate([[ridge.x[0] - 8], ridge.x, [ridge.x[-1] + 8]])
        middles = (padded[:-1] + padded[1:]) / 2
        ridge.add(np.concatenate([middles[unsure], middles[unsure + 1]]))
    return _bumps(ridge)[0]


def _sides(ridge: Ridge) -> list[tuple[Cut, np.ndarray]]:
    """The cut and the highest point for each side of the deepest valley, leaving out a side that holds no mass."""
    if not np.isfinite(ridge.log_mass.max()):
        return []
    bumps = _resolve_bumps(ridge)
    x, height = ridge.x, ridge.log_mass - ridge.log_mass.max()
    # The peak that the search began from is a rival even if it holds no mass, so that the search can leave it.
    rivals = [*bumps[height[bumps] > -IRRELEVANT], np.abs(x - ridge.peak.mode[ridge.axis]).argmin()]
    top = height.argmax()
    floors = [min(rival, top) + height[min(rival, top) : max(rival, top) + 1].argmin() for rival in rivals]
    depths = np.nan_to_num(height[rivals] - height[floors])
    if depths.max() < SHALLOW:
        return []

    rival, floor = rivals[depths.argmax()], floors[depths.argmax()]
    # At ten widths from the cut, each side keeps e^-53 of the other's mode.
    width = np.abs(x[[rival, top]] - x[floor]).min() / 10
    sides = []
    for sign in (-1, 1):
        own = np.where(sign * (x - x[floor]) > 0, height, -np.inf)
        if own.max() > -IRRELEVANT:
            summit = ridge.sections(x[[own.argmax()]])[0][0]
            sides.append((Cut(ridge.axis, x[floor], sign * width), summit))
    return sides
