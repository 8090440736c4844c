"""Regions that a run must have visited. R-hat cannot see a mode that every chain missed, but the scan can."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from hiermodels.engines.base import Integrator
from hiermodels.inference import survey, transport
from hiermodels.maths import newton
from hiermodels.maths.warp import Transport

# A default run has less than one draw in a mode that is lighter than this.
LEAST_SHARE = 2e-4
# The expected shares are rough, so a region counts as missed only if it has under a twentieth of its draws.
SHORTFALL = 20
TAIL = 0.025


class Mode(NamedTuple):
    """A piece of the posterior, a change of coordinates that suits it, and roughly its probability."""

    piece: survey.Piece
    transport: Transport
    share: float


class Region(NamedTuple):
    """``holds`` says which rows of unconstrained coordinates lie in it, and ``share`` how many should."""

    description: str
    holds: Callable[[np.ndarray], np.ndarray]
    share: float


def find_modes(integrator: Integrator, log_density: newton.BatchFunction) -> list[Mode]:
    """Those that are heavy enough to be drawn from, the heaviest first."""
    pieces = survey.pieces(integrator, log_density)
    transports = [transport.fit(piece.ridge) for piece in pieces]
    if len(pieces) == 1:
        return [Mode(pieces[0], transports[0], 1.0)]
    # In its own coordinates each piece is near a standard normal, so its mass goes with its density at zero.
    zero = np.zeros((integrator.parameters.transported, 1))
    log_masses = [
        piece.ridge.log_density(own(zero))[0] + own.log_jacobian(zero)[0]
        for piece, own in zip(pieces, transports, strict=True)
    ]
    modes = map(Mode, pieces, transports, special.softmax(log_masses))
    return sorted((mode for mode in modes if mode.share >= LEAST_SHARE), key=lambda mode: -mode.share)


def from_scan(integrator: Integrator, modes: Sequence[Mode]) -> list[Region]:
    """Each mode if there are several, and otherwise both tails of the first spread."""
    parameters = integrator.parameters
    if len(modes) > 1:
        return [
            Region(f"a mode with about {mode.share:.1%} of the posterior", partial(_in_piece, mode.piece), mode.share)
            for mode in modes
        ]
    # A guide is too rough to say where the tails lie.
    if parameters.whitened or not parameters.sampled:
        return []
    z = np.zeros((parameters.transported, 2))
    z[0] = special.ndtri([TAIL, 1 - TAIL])
    low, high = modes[0].transport(z)[:, 0]
    return _tails(next(iter(parameters.sampled)), 0, low, high, "the scan of the density found")


def from_run(integrator: Integrator, u: np.ndarray) -> list[Region]:
    """Both tails of each sampled parameter in some draws, so that a rerun cannot pass by covering less."""
    regions = []
    for axis, name in enumerate(integrator.parameters.sampled):
        low, high = np.quantile(u[:, axis], [TAIL, 1 - TAIL])
        regions += _tails(name, axis, low, high, "an earlier run reached")
    return regions


def missed(regions: Sequence[Region], u: np.ndarray) -> list[str]:
    """The regions that hold far fewer of these draws than they should, in words."""
    found = []
    for region in regions:
        least = region.share * len(u) / SHORTFALL
        if least >= 1 and region.holds(u).sum() < least:
            found.append(region.description)
    return list(dict.fromkeys(found))


def _in_piece(piece: survey.Piece, u: np.ndarray) -> np.ndarray:
    return survey.log_kept(piece.cuts, u) > np.log(0.5)


def _tails(name: str, axis: int, low: float, high: float, known_from: str) -> list[Region]:
    return [
        Region(f"the low values of {name} that {known_from}", lambda u: u[:, axis] <= low, TAIL),
        Region(f"the high values of {name} that {known_from}", lambda u: u[:, axis] >= high, TAIL),
    ]
