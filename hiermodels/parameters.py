"""A model's hyperparameters: their names, priors and roles, and the unconstrained coordinates of those sampled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

import numpy as np
from scipy import special

from hiermodels.errors import did_you_mean, listing
from hiermodels.priors import Flat, Prior, Uniform

type Points = dict[str, np.ndarray]
"""Hyperparameters by name. The first axis of every array runs over points."""

type Range = tuple[float, float]

REAL, POSITIVE, UNIT, CORRELATION = (-inf, inf), (0.0, inf), (0.0, 1.0), (-1.0, 1.0)


def take(arrays_by_name: dict[str, np.ndarray], index: Any) -> dict[str, np.ndarray]:
    return {name: values[index] for name, values in arrays_by_name.items()}


def median_point(points: Points) -> Points:
    return {name: np.median(values, axis=0, keepdims=True) for name, values in points.items()}


def variable_name(name: str) -> str:
    """A name that xarray and netCDF accept. They take a slash for a path."""
    return name.replace("/", "÷")


def rounded(value: float) -> float:
    """Two significant figures, for a line to paste."""
    return float(f"{value:.2g}")


def checked_priors(given: Mapping[str, Prior], ranges: Mapping[str, Range]) -> dict[str, Prior]:
    """A user's priors, refused if they name no parameter or reach outside its range. Flat on a range is uniform."""
    for name, prior in given.items():
        if name not in ranges:
            hint = did_you_mean(name, ranges)
            raise ValueError(f"This model has no prior on {name!r}.{hint} It takes {listing(list(ranges))}.")
        low, high = ranges[name]
        if not isinstance(prior, Flat) and (prior.support[0] < low or prior.support[1] > high):
            example = "HalfNormal or LogNormal" if high == inf else "Uniform, or " + ("LKJ" if low else "Beta")
            raise ValueError(f"{name} lies between {low:g} and {high:g}, but {prior} reaches outside. Use {example}.")
    return {
        name: Uniform(*ranges[name]) if isinstance(prior, Flat) and ranges[name][1] < inf else prior
        for name, prior in given.items()
    }


def _within_reach(prior: Prior, guess: float) -> float:
    """The guess for a positive parameter or, if its prior all but rules that out, the nearest value that it allows."""
    values = guess * np.exp(np.arange(-60.0, 61.0))
    with np.errstate(all="ignore"):
        height = np.nan_to_num(prior.log_density(values, values), nan=-inf)
    allowed = np.flatnonzero(height > height.max() - 1e4)
    return float(values[allowed[np.abs(allowed - 60).argmin()]]) if len(allowed) else guess


def untraded(columns: list[Any], traded: Sequence[int], log_sum: Any = np.logaddexp) -> list[Any]:
    """The usual coordinates of a spread, its structured share and a row's scale, in NumPy or PyTensor.

    With one row a level, the data give only the sum of the independent variance and the row's, which is a thin curved
    ridge in those. So the ``traded`` coordinates are the log of the structured sd, the logit of the row's part in that
    sum, and the log of the sum's root. The Jacobian is one.
    """
    if not traded:
        return columns
    structured, part, whole = (columns[axis] for axis in traded)
    independent, own = 2 * whole - log_sum(0, part), 2 * whole - log_sum(0, -part)
    usual = log_sum(2 * structured, independent) / 2, 2 * structured - independent, own / 2
    return [dict(zip(traded, usual, strict=True)).get(axis, column) for axis, column in enumerate(columns)]


@dataclass(frozen=True, eq=False)
class Parameters:
    """A reported parameter is sampled, integrated out, or worked out from those that are sampled.

    A point's coordinates are, in order: the log (or logit, if bounded) of each of ``sampled``; then ``free`` real
    numbers; then ``whitened`` real numbers, which the integrator has already made nearly standard normal. The last two
    kinds travel together under the key "free", and their prior is the integrator's business.

    Attributes:
        names: What ``population()`` reports, in order.
        priors: Every prior that plays a part, as it is shown to the user.
        sampled: The priors of the positive or bounded parameters that are sampled. The first is the spread on which
            the others' scales depend most.
        ranges: The range of each parameter that takes a prior or is sampled.
        guess: A rough value of each of ``sampled``, and of each spread.
        integrated: The names whose conditional distribution travels with each point.
        derived: The names that only restate others, and so need no diagnostics.
        centres, coefficients: The names on the link scale: means at the average covariates, and regression terms.
        spreads: The names of the standard deviations between groups.
        unitless: The names that a change of the outcome's unit leaves alone, such as correlations.
        traded: The positions of three coordinates that are mixed, as ``untraded`` says. Usually there are none.
    """

    names: Sequence[str]
    priors: Mapping[str, Prior]
    sampled: Mapping[str, Prior]
    ranges: Mapping[str, Range]
    guess: Mapping[str, float] = field(default_factory=dict)
    free: int = 0
    whitened: int = 0
    integrated: Sequence[str] = ()
    derived: Sequence[str] = ()
    centres: Sequence[str] = ()
    coefficients: Sequence[str] = ()
    spreads: Sequence[str] = ()
    unitless: Sequence[str] = ()
    traded: tuple[int, ...] = ()

    @property
    def transported(self) -> int:
        """How many leading coordinates the sampler reshapes for itself."""
        return len(self.sampled) + self.free

    @property
    def dimensions(self) -> int:
        return self.transported + self.whitened

    @cached_property
    def supports(self) -> dict[str, Range]:
        return {
            name: (max(prior.support[0], self.ranges[name][0]), prior.support[1])
            for name, prior in self.sampled.items()
        }

    @property
    def are_bounded(self) -> tuple[bool, ...]:
        """For each of ``sampled``."""
        return tuple(high < inf for _, high in self.supports.values())

    def _columns(self, u: np.ndarray) -> list[np.ndarray]:
        return untraded(list(u.T[: len(self.sampled)]), self.traded)

    def constrain(self, u: np.ndarray) -> Points:
        """Values from coordinates. A bounded one also gives "1-name", its exact distance from the upper end."""
        values = {"free": u[:, len(self.sampled) :]}
        for (name, (low, high)), column in zip(self.supports.items(), self._columns(u), strict=False):
            if high == inf:
                values[name] = np.exp(column)
            else:
                values[name] = low + (high - low) * special.expit(column)
                values[f"1-{name}"] = (high - low) * special.expit(-column)
        return values

    def unconstrain(self, values: Mapping[str, Any]) -> np.ndarray:
        """The coordinates of ``sampled`` alone. Values outside a prior's support give NaN."""
        columns = [
            np.log(values[name]) if high == inf else special.logit((values[name] - low) / (high - low))
            for name, (low, high) in self.supports.items()
        ]
        if self.traded:
            spread, share, scale = (columns[axis] for axis in self.traded)
            independent = 2 * spread + special.log_expit(-share)
            mixed = (independent + share) / 2, 2 * scale - independent, np.logaddexp(independent, 2 * scale) / 2
            for axis, column in zip(self.traded, mixed, strict=True):
                columns[axis] = column
        return np.stack(columns, axis=-1) if columns else np.empty((*np.shape(values.get("free", ()))[:-1], 0))

    def log_stretch(self, u: np.ndarray) -> np.ndarray:
        """The log Jacobian of ``constrain``."""
        total = np.zeros(len(u))
        for (low, high), x in zip(self.supports.values(), self._columns(u), strict=False):
            total += x if high == inf else np.log(high - low) + special.log_expit(x) + special.log_expit(-x)
        return total

    def log_prior(self, values: Points) -> np.ndarray:
        """Of the ``sampled`` parameters."""
        total = np.zeros(len(values["free"]))
        for name, prior in self.sampled.items():
            total += prior.log_density(values[name], values.get(f"1-{name}", values[name]))
        return total

    def start(self) -> np.ndarray:
        """Where to begin looking for the posterior, on the ``transported`` coordinates."""
        inside = {}
        for name, (low, high) in self.supports.items():
            guess = _within_reach(self.sampled[name], self.guess[name]) if high == inf else self.guess[name]
            margin = 0 if high == inf or low < guess < high else 0.05 * (high - low)
            inside[name] = np.clip(guess, low + margin, high - margin)
        return np.concatenate([self.unconstrain(inside), np.zeros(self.free)])

    def check_values(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            low, high = self.ranges.get(name, REAL)
            if not (low < value < high or (name in self.spreads and value == 0)):
                raise ValueError(f"{name} must lie between {low:g} and {high:g}, not at {value!r}.")
