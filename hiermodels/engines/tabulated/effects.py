"""The distribution of an effect given the hyperparameters: a point mass, normals, and normals tilted by a count."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from hiermodels.maths.distributions import Distribution, normal_density
from hiermodels.maths.tabulated import Product

# A log-concave density has less than e^(1 − k) of its mass past k sds.
REACH = 25.0
NEGLIGIBLE = 1e-10


class Component(NamedTuple):
    """mean + sd × a standardised variable, which is normal unless it has a ``form``.

    An sd of zero is a point mass, and a negative one mirrors the form.
    """

    weight: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    form: Product | None = None

    def at(self, index: Any) -> "Component":
        return Component(self.weight[index], self.mean[index], self.sd[index], self.form and self.form.at(index))

    def below(self, x: np.ndarray, strictly: bool) -> np.ndarray:
        """The weight times the probability of a value below ``x``."""
        step = x > self.mean if strictly else x >= self.mean
        if not self.sd.any():
            return self.weight * step
        score = (x - self.mean) / np.where(self.sd == 0, 1, self.sd)
        if self.form is None:
            smooth = special.ndtr(score)
        else:
            smooth = self._broadcast_form(score.shape).cdf(np.where(self.weight > NEGLIGIBLE, score, np.inf))
        return self.weight * np.where(self.sd > 0, smooth, np.where(self.sd < 0, 1 - smooth, step))

    def density(self, x: np.ndarray) -> np.ndarray:
        """The weight times the density. A point mass has none."""
        sd = np.where(self.sd == 0, np.inf, self.sd)
        score = (x - self.mean) / sd
        return self.weight / np.abs(sd) * (normal_density(score) if self.form is None else self.form.density(score))

    def _broadcast_form(self, shape: tuple[int, ...]) -> Product:
        assert self.form is not None
        return Product(self.form.curves, *(np.broadcast_to(array, shape) for array in self.form[1:]))

    def pooled(self, size: int) -> list["Component"]:
        """Each run of ``size`` takes its joint mean and variance. Tilted members keep their own forms."""
        weight, mean, sd = (array.reshape(-1, size, array.shape[-1]) for array in self[:3])
        shares = (weight + 1e-300) / (weight + 1e-300).sum(axis=1, keepdims=True)
        # By differences, so that a point mass that does not move stays exactly where it is.
        centre = mean[:, 0] + (shares * (mean - mean[:, :1])).sum(axis=1)
        spread = np.copysign(np.sqrt((shares * (sd**2 + (mean - centre[:, None]) ** 2)).sum(axis=1)), sd[:, 0])
        if self.form is None:
            return [Component(weight.mean(axis=1), centre, spread)]
        return [Component(weight[:, i] / size, centre, spread, self.form.at(slice(i, None, size))) for i in range(size)]


class Effects(Distribution):
    """A mixture of ``parts`` for each point and row. ``a`` is its mean, and ``b`` its sd."""

    def __init__(self, parts: Sequence[Component]) -> None:
        self.parts = parts

    @property
    def a(self) -> np.ndarray:  # type: ignore[override]
        return np.sum([part.weight * part.mean for part in self.parts], axis=0)

    @property
    def b(self) -> np.ndarray:  # type: ignore[override]
        return np.sqrt(self.moments()[1])

    def __getitem__(self, index: object) -> Self:
        return type(self)([part.at(index) for part in self.parts])

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean = self.a
        return mean, np.sum([part.weight * (part.sd**2 + (part.mean - mean) ** 2) for part in self.parts], axis=0)

    link_moments = moments

    def link_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        reaches = [(part.mean, REACH * np.abs(part.sd) * (part.weight > NEGLIGIBLE)) for part in self.parts]
        low = np.min([(mean - reach).min(axis=0) for mean, reach in reaches], axis=0)
        return low, np.max([(mean + reach).max(axis=0) for mean, reach in reaches], axis=0)

    def quantile_bounds(self, weights: np.ndarray, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A point mass that is in the same place at every point either is the quantile, or bounds it."""
        low, high = (np.tile(bound, (len(probs), 1)) for bound in self.link_bounds())
        for part in self.parts:
            still = ((part.sd == 0) & (part.mean == part.mean[0])).all(axis=0)
            if still.any():
                place = part.mean[0]
                up_to = weights @ self.link_cdf(place)
                low = np.where(still & (probs[:, None] > up_to - weights @ part.weight), np.maximum(low, place), low)
                high = np.where(still & (probs[:, None] <= up_to), np.minimum(high, place), high)
        return low, high

    def below(self, x: np.ndarray, strictly: bool) -> np.ndarray:
        return np.clip(np.sum([part.below(x, strictly) for part in self.parts], axis=0), 0, 1)

    def link_cdf(self, x: np.ndarray) -> np.ndarray:
        return self.below(x, strictly=False)

    def link_density(self, x: np.ndarray) -> np.ndarray:
        """Of the continuous parts alone."""
        return np.sum([part.density(x) for part in self.parts], axis=0)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        left = rng.random(self.parts[0].weight.shape)
        values = self.parts[0].mean.copy()
        for part in self.parts:
            chosen = (left >= 0) & (left < part.weight)
            own, left = part.at(chosen), left - part.weight
            scores = rng.standard_normal(own.mean.shape) if own.form is None else own.form.sample(rng)
            values[chosen] = own.mean + own.sd * scores
        return values

    def plus_noise(self, sd: np.ndarray) -> Self:
        """With independent normal noise added. It is exact for normal parts; a tilted one is taken as normal."""
        return type(self)([Component(part.weight, part.mean, np.hypot(part.sd, sd)) for part in self.parts])

    def pooled(self, size: int) -> Self:
        return self if size == 1 else type(self)([merged for part in self.parts for merged in part.pooled(size)])
