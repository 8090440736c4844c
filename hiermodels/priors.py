"""Priors on hyperparameters, as small immutable values. Arguments are named as in PyMC.

Each prior states its ``support`` and its ``decay``, a pair of powers: the mass within ε of the lower end shrinks as
ε^decay[0], and the mass beyond x (or within 1/x of a finite upper end) as x^-decay[1]. Infinity means faster than any
power; zero or less means infinite mass. Families derive propriety and moments from these.
"""

import ast
import math
import numbers
from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields
from math import inf, lgamma, log, pi
from typing import Any, ClassVar

import numpy as np

from hiermodels.errors import did_you_mean

__all__ = [
    "LKJ",
    "Beta",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "LogFlat",
    "LogNormal",
    "Normal",
    "PowerLaw",
    "Prior",
    "StudentT",
    "Uniform",
    "parse",
]


@dataclass(frozen=True, repr=False)
class Prior:
    """The base of all priors.

    Attributes
    ----------
    proper : bool
        Whether the prior has finite mass.

    Examples
    --------
    >>> hm.priors.HalfNormal(1).proper, hm.priors.Flat().proper
    (True, False)
    """

    proper: ClassVar[bool] = True
    _signed: ClassVar[tuple[str, ...]] = ("mu", "lower", "upper", "exponent")

    def __post_init__(self) -> None:
        for field in fields(self):
            value, signed = getattr(self, field.name), field.name in self._signed
            if not (isinstance(value, numbers.Real) and math.isfinite(value) and (signed or float(value) > 0)):
                kind = "finite" if signed else "positive, finite"
                raise ValueError(f"{type(self).__name__}: {field.name} must be a {kind} number, not {value!r}.")
            object.__setattr__(self, field.name, float(value))

    def __repr__(self) -> str:
        return self._call(astuple(self))

    def __str__(self) -> str:
        """Numbers that were typed are shown in full, and computed ones to six figures."""
        values = (value if float(f"{value:.13g}") == value else float(f"{value:.6g}") for value in astuple(self))
        return self._call(values)

    def _call(self, values: Iterable[float]) -> str:
        return f"{type(self).__name__}({', '.join(repr(value).removesuffix('.0') for value in values)})"

    @property
    def support(self) -> tuple[float, float]:
        """The lower and upper ends of the prior's range.

        Examples
        --------
        >>> hm.priors.HalfNormal(1).support
        (0.0, inf)
        """
        return 0.0, inf

    @property
    def decay(self) -> tuple[float, float]:
        """The powers at which the prior's mass vanishes at each end, from which propriety and moments follow.

        Examples
        --------
        >>> hm.priors.HalfStudentT(3, 1).decay
        (1.0, 3.0)
        """
        return inf, inf

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        """The log density inside the support.

        Parameters
        ----------
        x
            The values.
        above
            The exact distance from each to the support's upper end. It is used only where that end is finite.

        Returns
        -------
        ndarray
            A log density for each value.

        Examples
        --------
        >>> import numpy as np
        >>> hm.priors.Exponential(1).log_density(np.array([0.5, 2]), np.full(2, np.inf)).tolist()
        [-0.5, -2.0]
        """
        raise NotImplementedError

    def to_scipy(self) -> Any:
        """The same distribution in SciPy, for its quantiles and draws. The prior must be proper.

        Returns
        -------
        rv_frozen
            A frozen ``scipy.stats`` distribution.

        Examples
        --------
        >>> print(hm.priors.HalfNormal(0.5).to_scipy().ppf(0.95).round(2))
        0.98
        """
        from scipy import stats

        if not self.proper:
            raise ValueError(f"{self} is improper, so it has no quantiles and cannot be sampled.")
        return self._frozen(stats)

    def _frozen(self, stats: Any) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """Constant density over the parameter's whole range. It is improper.

    Examples
    --------
    >>> hm.priors.Flat().proper
    False
    """

    proper = False
    support = (-inf, inf)
    decay = (1.0, -1.0)

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return np.zeros_like(x)


@dataclass(frozen=True, repr=False)
class LogFlat(Prior):
    """Flat on the logarithm: p(x) ∝ 1/x. It is improper.

    Examples
    --------
    >>> hm.priors.LogFlat().proper
    False
    """

    proper = False
    decay = (0.0, 0.0)

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return -np.log(x)


@dataclass(frozen=True, repr=False)
class PowerLaw(Prior):
    """p(x) ∝ x^exponent on the positive numbers. It is improper.

    Parameters
    ----------
    exponent
        The power. 0 is flat, and −1 is flat on the logarithm.

    Examples
    --------
    >>> hm.priors.PowerLaw(-1.5)
    PowerLaw(-1.5)
    """

    exponent: float
    proper = False

    @property
    def decay(self) -> tuple[float, float]:
        return self.exponent + 1, -(self.exponent + 1)

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return self.exponent * np.log(x)


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """The normal distribution.

    Parameters
    ----------
    mu
        The mean.
    sigma
        The standard deviation.

    Examples
    --------
    >>> hm.priors.Normal(0, 10).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [-19.6, 19.6]
    """

    mu: float
    sigma: float
    support = (-inf, inf)

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return -0.5 * ((x - self.mu) / self.sigma) ** 2 - log(self.sigma) - 0.5 * log(2 * pi)

    def _frozen(self, stats: Any) -> Any:
        return stats.norm(self.mu, self.sigma)


@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """Student's t, for coefficients.

    Parameters
    ----------
    nu
        The degrees of freedom.
    mu
        The centre.
    sigma
        The scale.

    Examples
    --------
    >>> hm.priors.StudentT(3, 0, 2.5).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [-7.96, 7.96]
    """

    nu: float
    mu: float
    sigma: float
    support = (-inf, inf)

    @property
    def decay(self) -> tuple[float, float]:
        return self.nu, self.nu

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        constant = lgamma((self.nu + 1) / 2) - lgamma(self.nu / 2) - log(self.sigma) - 0.5 * log(self.nu * pi)
        return constant - (self.nu + 1) / 2 * np.log1p(((x - self.mu) / self.sigma) ** 2 / self.nu)

    def _frozen(self, stats: Any) -> Any:
        return stats.t(self.nu, self.mu, self.sigma)


@dataclass(frozen=True, repr=False)
class HalfNormal(Prior):
    """The absolute value of a normal with mean zero.

    Parameters
    ----------
    sigma
        That normal's standard deviation.

    Examples
    --------
    >>> hm.priors.HalfNormal(0.5).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [0.02, 1.12]
    """

    sigma: float
    decay = (1.0, inf)

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return -0.5 * (x / self.sigma) ** 2 - log(self.sigma) + 0.5 * log(2 / pi)

    def _frozen(self, stats: Any) -> Any:
        return stats.halfnorm(scale=self.sigma)


@dataclass(frozen=True, repr=False)
class HalfCauchy(Prior):
    """The absolute value of a Cauchy with centre zero.

    Parameters
    ----------
    beta
        The scale, which is the median.

    Examples
    --------
    >>> hm.priors.HalfCauchy(5).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [0.2, 127.26]
    """

    beta: float
    decay = (1.0, 1.0)

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return log(2 / (pi * self.beta)) - np.log1p((x / self.beta) ** 2)

    def _frozen(self, stats: Any) -> Any:
        return stats.halfcauchy(scale=self.beta)


@dataclass(frozen=True, repr=False)
class HalfStudentT(Prior):
    """The absolute value of a Student's t with centre zero.

    Parameters
    ----------
    nu
        The degrees of freedom.
    sigma
        The scale.

    Examples
    --------
    >>> hm.priors.HalfStudentT(3, 2.5).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [0.09, 10.44]
    """

    nu: float
    sigma: float

    @property
    def decay(self) -> tuple[float, float]:
        return 1.0, self.nu

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return log(2) + StudentT(self.nu, 0, self.sigma).log_density(x, above)

    def _frozen(self, stats: Any) -> Any:
        return _half_t(stats)(self.nu, scale=self.sigma)


def _half_t(stats: Any) -> Any:
    class HalfT(stats.rv_continuous):
        def _pdf(self, x: np.ndarray, nu: float) -> np.ndarray:
            return 2 * stats.t.pdf(x, nu)

        def _cdf(self, x: np.ndarray, nu: float) -> np.ndarray:
            return 2 * stats.t.cdf(x, nu) - 1

        def _ppf(self, p: np.ndarray, nu: float) -> np.ndarray:
            return stats.t.ppf((1 + p) / 2, nu)

    return HalfT(a=0)


@dataclass(frozen=True, repr=False)
class Exponential(Prior):
    """The exponential distribution.

    Parameters
    ----------
    lam
        The rate. The mean is its reciprocal.

    Examples
    --------
    >>> hm.priors.Exponential(2).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [0.01, 1.84]
    """

    lam: float
    decay = (1.0, inf)

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return log(self.lam) - self.lam * x

    def _frozen(self, stats: Any) -> Any:
        return stats.expon(scale=1 / self.lam)


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """The gamma distribution.

    Parameters
    ----------
    alpha
        The shape.
    beta
        The rate.

    Examples
    --------
    >>> hm.priors.Gamma(2, 1).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [0.24, 5.57]
    """

    alpha: float
    beta: float

    @property
    def decay(self) -> tuple[float, float]:
        return self.alpha, inf

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return self.alpha * log(self.beta) - lgamma(self.alpha) + (self.alpha - 1) * np.log(x) - self.beta * x

    def _frozen(self, stats: Any) -> Any:
        return stats.gamma(self.alpha, scale=1 / self.beta)


@dataclass(frozen=True, repr=False)
class InverseGamma(Prior):
    """The inverse gamma, on the parameter itself and not its square.

    Parameters
    ----------
    alpha
        The shape.
    beta
        The scale.

    Examples
    --------
    >>> hm.priors.InverseGamma(3, 2).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [0.28, 3.23]
    """

    alpha: float
    beta: float

    @property
    def decay(self) -> tuple[float, float]:
        return inf, self.alpha

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return self.alpha * log(self.beta) - lgamma(self.alpha) - (self.alpha + 1) * np.log(x) - self.beta / x

    def _frozen(self, stats: Any) -> Any:
        return stats.invgamma(self.alpha, scale=self.beta)


@dataclass(frozen=True, repr=False)
class LogNormal(Prior):
    """The exponential of a normal.

    Parameters
    ----------
    mu, sigma
        The mean and standard deviation of the logarithm.

    Examples
    --------
    >>> hm.priors.LogNormal(0, 1).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [0.14, 7.1]
    """

    mu: float
    sigma: float

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return Normal(self.mu, self.sigma).log_density(np.log(x), above) - np.log(x)

    def _frozen(self, stats: Any) -> Any:
        return stats.lognorm(self.sigma, scale=math.exp(self.mu))


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """The beta distribution on (0, 1).

    Parameters
    ----------
    alpha, beta
        The shapes. The mean is alpha / (alpha + beta).

    Examples
    --------
    >>> hm.priors.Beta(2, 8).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [0.03, 0.48]
    """

    alpha: float
    beta: float
    support = (0.0, 1.0)

    @property
    def decay(self) -> tuple[float, float]:
        return self.alpha, self.beta

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        constant = lgamma(self.alpha + self.beta) - lgamma(self.alpha) - lgamma(self.beta)
        return constant + (self.alpha - 1) * np.log(x) + (self.beta - 1) * np.log(above)

    def _frozen(self, stats: Any) -> Any:
        return stats.beta(self.alpha, self.beta)


@dataclass(frozen=True, repr=False)
class Uniform(Prior):
    """The uniform distribution.

    Parameters
    ----------
    lower, upper
        The ends of its range.

    Examples
    --------
    >>> hm.priors.Uniform(0, 100).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [2.5, 97.5]
    """

    lower: float
    upper: float
    decay = (1.0, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower >= self.upper:
            raise ValueError(f"Uniform: lower ({self.lower:g}) must be below upper ({self.upper:g}).")

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return np.full_like(x, -log(self.upper - self.lower))

    def _frozen(self, stats: Any) -> Any:
        return stats.uniform(self.lower, self.upper - self.lower)


@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """For a correlation: p(ρ) ∝ (1 − ρ²)^(eta − 1). With more than two effects, it is on their whole matrix.

    Parameters
    ----------
    eta
        The shape. 1 is uniform, and more favours correlations near zero.

    Examples
    --------
    >>> hm.priors.LKJ(2).to_scipy().ppf([0.025, 0.975]).round(2).tolist()
    [-0.81, 0.81]
    """

    eta: float
    support = (-1.0, 1.0)

    @property
    def decay(self) -> tuple[float, float]:
        return self.eta, self.eta

    def log_density(self, x: np.ndarray, above: np.ndarray) -> np.ndarray:
        return Beta(self.eta, self.eta).log_density((1 + x) / 2, above / 2) - log(2)

    def _frozen(self, stats: Any) -> Any:
        return stats.beta(self.eta, self.eta, loc=-1, scale=2)


def column_units(columns: np.ndarray) -> np.ndarray:
    """The unit of a prior on each column's coefficient: its sd or, if it has two values, half its range.

    A rare category has a tiny sd, and a prior per sd would let one row put its odds ratio at zero.
    """
    low, high = columns.min(axis=0), columns.max(axis=0)
    has_two = ((columns == low) | (columns == high)).all(axis=0)
    return np.where(high == low, np.abs(high), np.where(has_two, (high - low) / 2, columns.std(axis=0)))


def coefficient_default(unit: float) -> StudentT:
    """For a coefficient on the logit or log scale. Its tails are heavy enough to yield to any data that disagree."""
    return StudentT(3, 0, 2.5 / unit)


def parse(text: str) -> Prior:
    """Read a prior from text. Nothing is evaluated.

    Parameters
    ----------
    text
        A prior's name and its numbers, such as ``"HalfNormal(0.5)"``.

    Returns
    -------
    Prior
        The prior that the text names.

    Examples
    --------
    >>> hm.priors.parse("half-normal(sigma=0.5)")
    HalfNormal(0.5)
    """
    kinds = {kind.__name__.casefold(): kind for kind in Prior.__subclasses__()}
    name, _, rest = text.strip().removeprefix("hm.priors.").partition("(")
    kind = kinds.get(name.strip().replace("-", "").replace("_", "").casefold())
    if kind is None:
        names = [kind.__name__ for kind in kinds.values()]
        raise ValueError(f"Unknown prior {name!r}.{did_you_mean(name, names)} The priors are {', '.join(names)}.")
    try:
        call: Any = ast.parse(f"prior({rest or ')'}", mode="eval").body
        named = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return kind(*map(ast.literal_eval, call.args), **named)
    except (SyntaxError, TypeError, AttributeError, ValueError) as error:
        expected = f"{kind.__name__}({', '.join(field.name for field in fields(kind))})"
        raise ValueError(f"Cannot read the prior {text!r}: expected {expected} with numbers ({error}).") from None
