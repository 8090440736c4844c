"""A prior for a new study, as a small mixture of conjugate components."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hiermodels import limits
from hiermodels.data.dataset import COUNT, NOT_NEGATIVE, NUMBER, POSITIVE, Kind
from hiermodels.errors import DataError, check_choice, check_probability, check_whole
from hiermodels.evidence import mixture_arrays
from hiermodels.evidence.mixture_arrays import Mixtures
from hiermodels.evidence.mixture_fitting import LEVELS, fit_components
from hiermodels.formatting import number
from hiermodels.inference import ladder
from hiermodels.maths import mixture
from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Beta, Distribution, Gamma, Normal
from hiermodels.seeds import Seed, as_integer, stream
from hiermodels.text import printable


class _Conjugacy(NamedTuple):
    distribution: type[Distribution]
    parameters: tuple[str, str]
    data: tuple[str, str]
    valid: tuple[Kind, Kind]


KINDS = {
    "beta": _Conjugacy(Beta, ("alpha", "beta"), ("successes", "trials"), (COUNT, COUNT)),
    "gamma": _Conjugacy(Gamma, ("alpha", "beta"), ("events", "exposure"), (COUNT, NOT_NEGATIVE)),
    "normal": _Conjugacy(Normal, ("mu", "sigma"), ("estimate", "se"), (NUMBER, POSITIVE)),
}


def checked(name: str, values: Any, kind: Kind) -> np.ndarray:
    """Numbers of this kind, as an array of floats."""
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise DataError(f"{name} must be {kind.expected}, not {values!r}.") from None
    with np.errstate(invalid="ignore"):
        if (bad := np.flatnonzero(~kind.valid(array))).size:
            place = f" at position {bad[0]}" if array.ndim else ""
            raise DataError(f"{name} must be {kind.expected}, not {array.flat[bad[0]]:g}{place}.")
    return np.round(array) if kind.count else array


def as_mixtures(prior: "MixturePrior") -> Mixtures:
    parts, weights = prior._parts
    return Mixtures(parts, weights[:, None])


class SampleSize(NamedTuple):
    """How much data a prior is worth, by which ``method``, in which ``unit``."""

    value: float
    method: str
    unit: str

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True)
class MixturePrior:
    """A mixture of beta, gamma or normal distributions. ``posterior.as_prior()`` returns one.

    Parameters
    ----------
    kind
        "beta", "gamma" or "normal".
    weights
        The components' weights, which sum to 1.
    a, b
        Each component's parameters, in PyMC's order: two shapes, a shape and a rate, or a mean and an sd.
    fit_error
        The largest gap between the distribution functions of the fitted mixture and of the new group.
    unit_sd
        For a normal mixture, the sd of one unit of data.
    unit
        What the effective sample size counts.
    subject_sd
        For a normal mixture, the sd of one subject's outcome, if that is known. ``robust`` needs it.

    Examples
    --------
    >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
    >>> print(prior.update(successes=12, trials=30).summary()["mean"].round(2))
    0.33
    """

    kind: str
    weights: tuple[float, ...]
    a: tuple[float, ...]
    b: tuple[float, ...]
    fit_error: float = 0.0
    unit_sd: float = 1.0
    unit: str = "observations"
    subject_sd: float | None = None

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, tuple(KINDS))
        for name in ("weights", "a", "b"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        valid = len(self.weights) == len(self.a) == len(self.b) and np.isfinite(self.a + self.b).all()
        positive = self.b + self.a * (self.kind != "normal")
        if not (valid and abs(sum(self.weights) - 1) < 1e-6 and min(self.weights) >= 0 and min(positive) > 0):
            raise ValueError("A mixture needs weights that sum to 1, and valid parameters for each component.")
        if not 0 < self.unit_sd < np.inf:
            raise ValueError(f"The sd of one observation must be above zero, not {self.unit_sd!r}.")

    @property
    def _parts(self) -> tuple[Distribution, np.ndarray]:
        a, b = np.array([self.a, self.b])[:, :, None]
        return KINDS[self.kind].distribution(a, b), np.array(self.weights)

    @property
    def _range(self) -> np.ndarray:
        return KINDS[self.kind].distribution.support()

    @property
    def components(self) -> pd.DataFrame:
        """A table of each component's ``weight`` and parameters, as PyMC names them.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> prior.components
           weight  alpha  beta
        0     0.8   10.0  30.0
        1     0.2    2.0   4.0
        """
        return pd.DataFrame(
            {"weight": self.weights} | dict(zip(KINDS[self.kind].parameters, (self.a, self.b), strict=True))
        )

    def pdf(self, x: Any) -> Any:
        """The density.

        Parameters
        ----------
        x
            A value or an array.

        Returns
        -------
        float or ndarray
            In the shape of ``x``.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> prior.pdf([0.25, 0.5]).round(2).tolist()
        [5.04, 0.27]
        """
        parts, weights = self._parts
        return (weights @ mixture_arrays.to_scipy(parts).pdf(np.ravel(x))).reshape(np.shape(x))[()]

    def quantile(self, probability: Any) -> Any:
        """The value below which a given share of the distribution lies.

        Parameters
        ----------
        probability
            A number strictly between 0 and 1, or an array of them.

        Returns
        -------
        float or ndarray
            In the shape of ``probability``.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> prior.quantile([0.1, 0.9]).round(2).tolist()
        [0.16, 0.38]
        """
        probs = np.asarray(probability, float)
        if not ((probs > 0) & (probs < 1)).all():
            raise ValueError(f"probability must lie between 0 and 1, not {probability!r}.")
        parts, weights = self._parts
        with np.errstate(all="ignore"):
            quantiles = parts.unlink(mixture.link_quantiles(parts, weights, probs.ravel(), None, 1e-6))
        return quantiles.reshape(probs.shape)[()]

    def sample(self, draws: int = 4000, seed: Seed = None) -> np.ndarray:
        """Independent draws.

        Parameters
        ----------
        draws
            The number of draws.
        seed
            A whole number or a NumPy ``Generator``.

        Returns
        -------
        ndarray
            Of one dimension.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> prior.sample(1000, seed=1).shape
        (1000,)
        """
        check_whole("draws", draws)
        limits.check_draws(draws)
        (parts, weights), rng = self._parts, stream(as_integer(seed), "mixture")
        return parts[rng.choice(len(weights), draws, p=weights / weights.sum()), 0].sample(rng)

    def cdf(self, x: Any) -> Any:
        """The probability below a value.

        Parameters
        ----------
        x
            A value or an array.

        Returns
        -------
        float or ndarray
            In the shape of ``x``.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> prior.cdf([0.25, 0.5]).round(2).tolist()
        [0.49, 0.96]
        """
        parts, weights = self._parts
        with np.errstate(all="ignore"):
            inside = np.clip(np.ravel(x), *self._range)
            return (weights @ parts.link_cdf(parts.link(inside))).reshape(np.shape(x))[()]

    def summary(self, prob: float = 0.95) -> pd.Series:
        """The distribution in five numbers.

        Parameters
        ----------
        prob
            The probability inside each equal-tailed interval.

        Returns
        -------
        Series
            ``median``, ``lower``, ``upper``, ``mean`` and ``sd``.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> prior.summary().round(2).to_dict()
        {'median': 0.25, 'lower': 0.11, 'upper': 0.56, 'mean': 0.27, 'sd': 0.11}
        """
        parts, weights = self._parts
        quantiles = self.quantile(ladder.interval(prob))[:, None]
        mean, variance = mixture.moments(parts, weights)
        return pd.Series(ladder.five(np.vstack([quantiles, mean, np.sqrt(variance)])[:, 0]), name="theta")

    def probability_above(self, other: "MixturePrior | float", margin: float = 0.0) -> float:
        """The probability that this exceeds another quantity by more than a margin.

        Parameters
        ----------
        other
            An independent mixture of the same kind, or a number.
        margin
            A difference, in the mixtures' units.

        Returns
        -------
        float
            P(this − other > margin).

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> round(prior.update(15, 30).probability_above(prior, margin=0.1), 2)
        0.67
        """
        margin = float(checked("margin", margin, NUMBER))
        if not isinstance(other, MixturePrior):
            return float(1 - self.cdf(checked("other", other, NUMBER) + margin))
        if other.kind != self.kind:
            raise ValueError(f"A {self.kind} mixture cannot be compared with a {other.kind} mixture.")
        return float(mixture_arrays.exceeds(as_mixtures(self), as_mixtures(other), margin)[0])

    def predict(self, size: Any, prob: float = 0.95) -> pd.DataFrame:
        """The next study's count or estimate.

        Parameters
        ----------
        size
            Its trials, exposure or standard error: a number or several.
        prob
            The probability inside the interval, and below ``at_most``.

        Returns
        -------
        DataFrame
            By size: ``median``, ``lower``, ``upper``, ``mean`` and ``sd``; ``at_most``, a one-sided limit, such as the
            spares that will suffice; and for counts ``p_zero``, the probability of no events.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> prior.predict([20, 100])["at_most"].tolist()
        [10.0, 47.0]
        """
        conjugacy, (parts, weights) = KINDS[self.kind], self._parts
        sizes, probs = checked(conjugacy.data[1], size, conjugacy.valid[1]).ravel(), ladder.interval(prob)
        future, columns = mixture_arrays.predictive(parts[:, np.zeros(len(sizes), int)], sizes), {}
        with np.errstate(all="ignore"):
            if isinstance(future, Compound):
                quantiles = mixture.count_quantiles(future, weights, np.append(probs, prob), None)[0]
                columns["p_zero"] = weights @ np.exp(future.log_probability(np.zeros(len(sizes))))
            else:
                quantiles = mixture.link_quantiles(future, weights, np.append(probs, prob), None, 1e-6)
        mean, variance = mixture.moments(future, weights)
        five = ladder.five(np.vstack([quantiles[:-1], mean, np.sqrt(variance)]))
        return pd.DataFrame(five | {"at_most": quantiles[-1]} | columns, index=pd.Index(sizes, name=conjugacy.data[1]))

    def robust(self, weight: float = 0.2, mean: float | None = None, sigma: float | None = None) -> "MixturePrior":
        """Add a vague component, so that new data which conflict with history can overrule it.

        It is uniform for a proportion, exponential for a rate, and for a mean it is worth one subject, or has three
        of this prior's sds if that is wider.

        Parameters
        ----------
        weight
            The vague component's weight.
        mean
            Its centre. The default is this prior's mean, or ½ for a proportion.
        sigma
            For a mean, the sd of one patient's outcome. The component has that sd, and the result's effective sample
            size counts patients. It is needed if the fit saw only estimates with their standard errors.

        Returns
        -------
        MixturePrior
            With one more component.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> prior.robust(0.2).components
           weight  alpha  beta
        0    0.64   10.0  30.0
        1    0.16    2.0   4.0
        2    0.20    1.0   1.0
        """
        check_probability("weight", weight)
        base = self if sigma is None else self._in_observations(sigma)
        own = self.summary()
        centre = (0.5 if self.kind == "beta" else own["mean"]) if mean is None else mean
        lowest, highest = self._range
        if not lowest < centre < highest:
            raise ValueError(f"{mean!r} cannot be the mean of a {self.kind} distribution.")
        match self.kind:
            case "beta":
                a, b = 2 * centre, 2 - 2 * centre
            case "gamma":
                a, b = 1, 1 / centre
            case _:
                a, b = centre, sigma or max(self._sd_of_one_subject(), 3 * own["sd"])
        return replace(
            base, weights=(*(w * (1 - weight) for w in self.weights), weight), a=(*self.a, a), b=(*self.b, b)
        )

    def _sd_of_one_subject(self) -> float:
        if self.subject_sd is None and self.unit in ("observations", "rows") and self.unit_sd != 1:
            return self.unit_sd
        if self.subject_sd is None:
            raise ValueError(
                "A vague component is worth one subject, and standard errors do not say how much subjects vary. Give "
                "the sd of one subject's outcome, as in robust(0.2, sigma=15) (--robust 0.2 --sigma 15). It is about a "
                "study's standard error times the square root of its size."
            )
        return self.subject_sd

    def _in_observations(self, sigma: float) -> "MixturePrior":
        if self.kind != "normal":
            raise ValueError(f"sigma applies to normal mixtures only, and this is a {self.kind} mixture.")
        return replace(self, unit_sd=sigma, unit=f"observations with sd {sigma:g}", subject_sd=sigma)

    def update(self, *data: Any, **named: Any) -> Any:
        """The posterior after a new study.

        Parameters
        ----------
        *data
            Successes and trials, events and exposure, or an estimate and its standard error. Arrays are separate
            studies; to pool counts, give their sums.
        **named
            The same by keyword: ``successes`` and ``trials``, ``events`` and ``exposure``, or ``estimate`` and ``se``.

        Returns
        -------
        MixturePrior or list of MixturePrior
            For arrays, a posterior for each study.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> prior.update(successes=12, trials=30).components.round(2)
           weight  alpha  beta
        0    0.76   22.0  48.0
        1    0.24   14.0  22.0
        """
        names, kinds = KINDS[self.kind].data, KINDS[self.kind].valid
        given = dict(zip(names, data, strict=False)) | named
        if set(given) != set(names) or len(data) + len(named) != 2:
            raise TypeError(f"A {self.kind} mixture is updated with {names[0]} and {names[1]}.")
        y, size = (checked(name, given[name], kind) for name, kind in zip(names, kinds, strict=True))
        if max(y.ndim, size.ndim) > 1 or (y.ndim and size.ndim and len(y) != len(size)):
            raise DataError(f"{names[0]} and {names[1]} must be numbers, or lists of one length.")
        is_single, (y, size) = y.ndim == size.ndim == 0, np.broadcast_arrays(y.ravel(), size.ravel())
        future = mixture_arrays.predictive(self._parts[0], size)
        for row in np.flatnonzero(y > future.largest()) if isinstance(future, Compound) else ():
            raise DataError(f"{y[row]:g} {names[0]} are impossible with {names[1]} of {size[row]:g}.")
        parts, weights = mixture_arrays.updated(as_mixtures(self), y, size)
        posteriors = [
            replace(self, weights=tuple(own), a=tuple(a), b=tuple(b))
            for own, a, b in zip(weights.T, parts.a.T, parts.b.T, strict=True)
        ]
        return posteriors[0] if is_single else posteriors

    def effective_sample_size(self, method: str | None = None, sigma: float | None = None) -> SampleSize:
        """How much data the prior is worth.

        Parameters
        ----------
        method
            "elir" is the expected local-information ratio (Neuenschwander et al. 2020). "quantile" and "moment" give
            the size of the single component that matches those. The default is ELIR or, where that is undefined or not
            positive (as with shapes below 1), "quantile", since the moments of such a mixture hang on its far tail.
        sigma
            For a normal mixture, the sd of one observation.

        Returns
        -------
        SampleSize
            A named tuple of the ``value``, the ``method`` and the ``unit``. ``float()`` gives its value.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> round(prior.effective_sample_size().value)
        26
        """
        check_choice("method", method, (None, "elir", "quantile", "moment"))
        if sigma is not None:
            return self._in_observations(sigma).effective_sample_size(method)
        if method in (None, "elir") and (elir := self._elir()) > 0:
            return SampleSize(elir, "elir", self.unit)
        if method == "elir":
            raise ValueError("This mixture has no positive ELIR sample size. Use method='quantile'.")
        parts, weights = self._parts
        if method == "moment":
            matched = type(parts).from_moments(*mixture.moments(parts, weights))
        else:
            with np.errstate(all="ignore"):
                cuts = mixture.link_quantiles(parts, weights, LEVELS, None, 1e-6)[:, 0]
            matched = fit_components(type(parts), cuts, weights @ parts.link_cdf(cuts), 1)[1]
        return SampleSize(self._own_sizes(matched).item(), method or "quantile", self.unit)

    def _own_sizes(self, parts: Distribution) -> np.ndarray:
        return (self.unit_sd / parts.b) ** 2 if self.kind == "normal" else parts.b + parts.a * (self.kind == "beta")

    def _elir(self) -> float:
        """On the link scale: the components' mean information, less the variance of their scores, over one unit's."""
        parts, weights = self._parts
        shapes = {"beta": (self.a, self.b), "gamma": (self.a,), "normal": ()}[self.kind]
        if len(weights) > 1 and any(sorted(shape)[1] <= 1.05 for shape in shapes):
            return np.nan
        mean, variance = parts.link_moments()
        x = np.unique(mean + np.sqrt(variance) * np.sinh(np.linspace(-6, 6, 2001)))
        sizes = self._own_sizes(parts)
        with np.errstate(all="ignore"):
            value, density = parts.unlink(x), weights[:, None] * parts.link_density(x)
            if self.kind == "normal":
                scores, unit = (parts.a - x) / parts.b**2, self.unit_sd**-2
            else:
                scores, unit = parts.a - sizes * value, value * (special.expit(-x) if self.kind == "beta" else 1)
            centred = scores - (density * scores).sum(axis=0) / density.sum(axis=0)
            lost = np.nan_to_num((density * centred**2).sum(axis=0) / unit, posinf=0)
        return float(weights @ sizes[:, 0] - (np.trapezoid(lost, x) if len(weights) > 1 else 0))

    def to_pymc(self, name: str | None = None, **options: Any) -> Any:
        """The mixture in PyMC.

        Parameters
        ----------
        name
            The name of a variable to add to the open PyMC model.
        **options
            For PyMC's distribution, such as ``dims``.

        Returns
        -------
        TensorVariable
            That variable or, with no name, an unregistered distribution.

        Examples
        --------
        >>> import pymc as pm
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> with pm.Model() as graph:
        ...     risk = prior.to_pymc("risk")
        >>> list(graph.named_vars)
        ['risk']
        """
        import pymc as pm

        kind = getattr(pm, self.kind.title())
        arguments = [np.array(self.weights), kind.dist(np.array(self.a), np.array(self.b))]
        if len(self.weights) == 1:
            return kind(name, *self.a, *self.b, **options) if name else kind.dist(*self.a, *self.b, **options)
        return pm.Mixture(name, *arguments, **options) if name else pm.Mixture.dist(*arguments, **options)

    def to_json(self) -> str:
        """The mixture as text to store.

        Returns
        -------
        str
            JSON that ``from_json`` reads.

        Examples
        --------
        >>> hm.MixturePrior("beta", [1], [2], [8]).to_json()
        '{"kind": "beta", "weights": [1.0], "a": [2.0], "b": [8.0], ...}'
        """
        return json.dumps(asdict(self), allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> "MixturePrior":
        """A mixture from stored text.

        Parameters
        ----------
        text
            What ``to_json`` wrote.

        Returns
        -------
        MixturePrior
            Equal to the one that was stored.

        Examples
        --------
        >>> prior = hm.MixturePrior("beta", weights=[0.8, 0.2], a=[10, 2], b=[30, 4])
        >>> hm.MixturePrior.from_json(prior.to_json()) == prior
        True
        """
        try:
            return cls(**json.loads(text))
        except (TypeError, ValueError) as error:
            raise DataError(f"This is not a prior as to_json() writes it: {error}") from None

    def __repr__(self) -> str:
        size, own = self.effective_sample_size(), self.summary()
        median, lower, upper = (number(own[name], own["upper"] - own["lower"]) for name in ladder.FIVE[:3])
        return printable(
            f"A {self.kind} mixture with median {median} and 95% interval {lower} to {upper}\n"
            f"{self.components.to_string(index=False, float_format='{:.5g}'.format)}\n"
            f"Fit error {self.fit_error:.2g}; effective sample size {number(size.value, least=3)} "
            f"({size.unit}; method: {size.method})"
        )
