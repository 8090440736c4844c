"""Counts with an uncertain rate: the beta-binomial and the negative binomial."""

from typing import Self

import numpy as np
from scipy import special

from hiermodels.maths.distributions import Beta, Distribution, Gamma

LONGEST_SUM = 256
NODES = np.linspace(-3.6, 3.6, 37)


def _log_gamma_excess(x: np.ndarray) -> np.ndarray:
    """log Γ(x) − (x log x − x), which is small however large x is."""
    inverse, logarithm = 1 / np.maximum(x, 30), np.log(x)
    square = inverse * inverse
    excess = inverse * (1 / 12 - square * (1 / 360 - square / 1260)) + 0.5 * (np.log(2 * np.pi) - logarithm)
    small = x < 30
    excess[small] = special.gammaln(x[small]) - x[small] * (logarithm[small] - 1)
    return excess


def _log_factorial_excess(k: np.ndarray) -> np.ndarray:
    positive = np.maximum(k, 1)
    return np.where(k > 0, _log_gamma_excess(positive) + np.log(positive), 0)


def _deviance(x: np.ndarray, fitted: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """x log(x / fitted), given x − fitted without rounding."""
    smaller = np.maximum(np.minimum(np.where(x > 0, x, 1), fitted), 1e-290)
    return x * np.copysign(np.log1p(np.abs(gap) / smaller), gap)


class Compound:
    """A count, given a distribution for its ``rate`` and its ``size`` (trials or exposure) in each row."""

    def __init__(self, rate: Distribution, size: np.ndarray) -> None:
        self.rate, self.size = rate, size

    def columns(self, rows: np.ndarray) -> Self:
        return type(self)(self.rate[:, rows], self.size[rows])

    def pooled(self, size: int) -> Self:
        return type(self)(self.rate.pooled(size), self.size)

    def largest(self) -> np.ndarray:
        raise NotImplementedError

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def log_probability(self, k: np.ndarray) -> np.ndarray:
        """Written as a sum of deviances, so that nothing cancels at large counts or shapes."""
        raise NotImplementedError

    def cdf(self, k: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class NegativeBinomialCount(Compound):
    rate: Gamma

    def largest(self) -> np.ndarray:
        return np.where(self.size > 0, 1e300, 0)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.rate.moments()
        return self.size * mean, self.size * (mean + self.size * variance)

    def log_probability(self, k: np.ndarray) -> np.ndarray:
        a, b, t = self.rate.a, self.rate.b, self.size
        total = b + t
        rate, gap = (a + k) / total, k * (b / total) - a * (t / total)
        small = _log_gamma_excess(a + k) - _log_gamma_excess(a) - _log_factorial_excess(k)
        return small - _deviance(k, t * rate, gap) - _deviance(a, b * rate, -gap)

    def cdf(self, k: np.ndarray) -> np.ndarray:
        below = Beta(self.rate.a, np.maximum(k, 0) + 1).link_cdf(np.log(self.rate.b / self.size))
        return np.where(k < 0, 0, np.where(self.size > 0, below, 1))


class BetaBinomialCount(Compound):
    rate: Beta

    def largest(self) -> np.ndarray:
        return self.size

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.rate.moments()
        return self.size * mean, self.size * variance * (self.rate.a + self.rate.b + self.size)

    def log_probability(self, k: np.ndarray) -> np.ndarray:
        a, b, n = self.rate.a, self.rate.b, self.size
        rest, prior_size = n - k, a + b
        total = prior_size + n
        p, q, gap = (a + k) / total, (b + rest) / total, k * (b / total) - rest * (a / total)
        small = _log_factorial_excess(n) - _log_factorial_excess(k) - _log_factorial_excess(rest)
        small = small + _log_gamma_excess(a + k) + _log_gamma_excess(b + rest) - _log_gamma_excess(total)
        small += _log_gamma_excess(prior_size) - _log_gamma_excess(a) - _log_gamma_excess(b)
        small -= _deviance(k, n * p, gap) + _deviance(rest, n * q, -gap)
        return small - _deviance(a, prior_size * p, -gap) - _deviance(b, prior_size * q, gap)

    def cdf(self, k: np.ndarray) -> np.ndarray:
        a, b, n = (np.broadcast_to(x, (len(self.rate.a), len(k))) for x in (self.rate.a, self.rate.b, self.size))
        result = np.broadcast_to(k >= self.size, a.shape).astype(float)
        inside = (k >= 0) & (k < self.size)
        mirrored = self.size - k - 1
        low = inside & (k <= LONGEST_SUM) & (k <= mirrored)
        high = inside & ~low & (mirrored <= LONGEST_SUM)
        rest = inside & ~low & ~high
        result[:, low] = _summed(a[:, low], b[:, low], self.size[low], k[low])
        result[:, high] = 1 - _summed(b[:, high], a[:, high], self.size[high], mirrored[high])
        result[:, rest] = _integrated(a[:, rest], b[:, rest], n[:, rest], k[rest])
        return np.clip(result, 0, 1)


def _summed(a: np.ndarray, b: np.ndarray, n: np.ndarray, k: np.ndarray) -> np.ndarray:
    """P(Y ≤ k) term by term. Rows go in falling order of k, so that those still being summed come first."""
    order = np.argsort(-k)
    a, b, n, k = a.T[order], b.T[order], n[order, None], k[order]
    term = np.exp(BetaBinomialCount(Beta(a, b), n).log_probability(np.zeros_like(n)))
    total = term.copy()
    for i in range(int(k.max(initial=0))):
        live = slice(np.count_nonzero(k > i))
        term = term[live] * ((n[live] - i) / (i + 1)) * (a[live] + i) / (b[live] + (n[live] - i - 1))
        total[live] += term
    return total[np.argsort(order)].T


def _integrated(a: np.ndarray, b: np.ndarray, n: np.ndarray, k: np.ndarray) -> np.ndarray:
    """P(Y ≤ k) = P(θ < B) with B ~ Beta(k + 1, n − k), by quadrature over whichever of the two is narrower."""
    rate, order = Beta(a, b), Beta(k + 1, n - k)
    over_rate = rate.link_moments()[1] < order.link_moments()[1]
    narrow = Beta(np.where(over_rate, a, order.a), np.where(over_rate, b, order.b))
    wide = Beta(np.where(over_rate, order.a, a), np.where(over_rate, order.b, b))
    mean, variance = narrow.link_moments()
    below, mass = np.zeros(a.shape), np.zeros(a.shape)
    for node in NODES if a.size else ():
        x = mean + np.sqrt(variance) * 3 * np.sinh(node / 2)
        weight = narrow.link_density(x) * np.cosh(node / 2)
        below += weight * wide.link_cdf(x)
        mass += weight
    return np.where(over_rate, 1 - below / mass, below / mass)
