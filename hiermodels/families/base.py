"""What every likelihood offers, and what a family adds to be fitted under a formula."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from hiermodels.data.dataset import Kind, RowRule
from hiermodels.families.latent import Latent
from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Distribution
from hiermodels.maths.links import Link
from hiermodels.parameters import Points
from hiermodels.priors import Prior
from hiermodels.text import as_text

# Past this, a mean has rounded to the end of its range.
LARGEST_PREDICTOR = 700.0
# Of a predictor, for its finite differences.
STEP = 1e-3

type Density = Callable[[Any, Any, Any, Any, Any], Any]
"""From a row's outcome, size, linear predictor, ``own`` and ``further``, the terms of its log density that hold them.

``own`` has the values of the family's own parameters. ``further`` has the first and the last further predictor.
"""


def by_row(points: Points, name: str) -> np.ndarray:
    """A parameter with shape (points, 1) or, if it has a predictor of its own, (points, rows)."""
    return points[name][:, None] if points[name].ndim == 1 else points[name]


class Variant(NamedTuple):
    """A family by name, and what a call adds to it."""

    name: str
    link: str | None = None
    is_censored: bool = False
    has_varying_scale: bool = False
    has_zeros: bool = False
    has_known_errors: bool = False


class Likelihood(ABC):
    """A row given its ``mean``, with shape (points, rows), and its ``size``.

    The mean is the inverse link of the linear predictor: for counts, a rate. The size is a row's trials, its exposure,
    or the multiple of sigma that is its sd. ``points`` have a value for each row of whatever a further predictor moves.
    """

    link: ClassVar[Link]
    discrete: ClassVar[bool] = False
    conjugate: ClassVar[type[Distribution] | None] = None
    """The kind of distribution for the mean under which a row has a closed form."""
    has_variance: ClassVar[bool] = True
    has_usual_score: ClassVar[bool] = False
    """Whether the score is the residual over its variance, as in an exponential family."""
    glossary: ClassVar[dict[str, str]] = {}
    """A few words for each of its own parameters."""
    categories: pd.Index | None = None
    """Of an outcome that is one of some ordered categories."""

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> Distribution | Compound:
        """A row whose mean has the ``conjugate`` distribution."""
        raise NotImplementedError

    @abstractmethod
    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row's expected value and variance."""

    def log_probability(
        self,
        points: Points,
        outcome: np.ndarray,
        mean: np.ndarray,
        size: np.ndarray,
        censored: np.ndarray | None = None,
    ) -> np.ndarray:
        """``censored`` is 1 where the truth lies above the outcome, −1 where below, and otherwise 0."""
        raise NotImplementedError

    def expected(self, points: Points, mean: np.ndarray) -> np.ndarray:
        """A row's expected outcome for one unit of size. It is usually the ``mean`` itself."""
        return mean

    def score(
        self,
        points: Points,
        outcome: np.ndarray,
        mean: np.ndarray,
        size: np.ndarray,
        censored: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row's score for its linear predictor, and the expected information (Wedderburn, 1974)."""
        expected, variance = self.moments(points, mean, size)
        change = size * self.link.derivative(mean)
        ratio = np.divide(change, variance, out=np.ones_like(variance), where=variance > 0)
        return ratio * (outcome - expected), ratio * change

    @property
    def noted_values(self) -> dict[str, float]:
        """The values whose probabilities a prediction gives, by the name of their column."""
        return {"p_zero": 0.0} if self.discrete else {}


class Grouped(Protocol):
    """Rows in levels. Rows and levels run along the last axis."""

    @property
    def outcome(self) -> np.ndarray: ...

    @property
    def size(self) -> np.ndarray: ...

    def total(self, by_row: np.ndarray) -> np.ndarray: ...

    def by_row(self, by_level: np.ndarray) -> np.ndarray: ...


class Total(NamedTuple):
    """The sum of a level's outcomes, as the event that one variable lies below another.

    The sum is at least what was seen exactly when the logit of a Beta(*``upper``) variable is below ``centre``. It is
    at most that when the logit of a Beta(*``lower``) one is below minus ``centre``. A change in the rows' predictors
    moves ``centre`` by their sum with these ``weights``. Arrays have shape (points, levels), or (points, rows).
    """

    centre: np.ndarray
    weights: np.ndarray
    lower: tuple[np.ndarray, np.ndarray]
    upper: tuple[np.ndarray, np.ndarray]


class Family(Likelihood):
    """Everything that is particular to one ``family=``.

    A family without a closed form gives ``log_density``, and the general engine does the rest. The methods that take
    ``own`` get the values of the family's own parameters, in the order of ``priors``.
    """

    name: ClassVar[str]
    other_names: ClassVar[tuple[str, ...]] = ()
    title: ClassVar[str]
    variant: ClassVar[Variant]
    has_closed_form: ClassVar[bool] = False
    """Whether rows are normal on the link scale, so that normal effects integrate out by linear algebra."""
    links: ClassVar[dict[str, Any]] = {}
    """If ``link=`` gives a choice: by name, what becomes ``latent``."""
    latent: ClassVar[Latent]
    priors: ClassVar[dict[str, Prior]] = {}
    """The default prior of each of its own parameters, which are positive."""
    overdispersed: ClassVar[str | None] = None
    """The family to try when rows vary more than this one allows."""
    scale: ClassVar[str | None] = None
    """The first of its own parameters, if that may have a predictor of its own."""
    may_have_zeros: ClassVar[bool] = True
    """Whether ``zero ~`` applies."""
    further: ClassVar[tuple[str, ...]] = ()
    """What else, beside the linear predictor, differs from row to row."""
    has_scaled_priors: ClassVar[bool] = False
    """Whether coefficients have flat priors, and those of the spreads and the scale follow the outcome's sd."""
    is_log_concave: ClassVar[bool] = True
    """In the linear predictor. If not, the posterior can have several modes."""
    mean_needs_scale: ClassVar[bool] = False
    """Whether a row's expected outcome grows with the scale, and so fast that it has no moments."""
    has_total: ClassVar[bool] = False
    """Whether a group's tail probabilities are those of its ``total``."""
    log_normaliser: ClassVar[Any] = None
    """A formula for any costly terms of the outcome and ``own`` alone, to be worked out once for each outcome."""
    is_ordered: ClassVar[bool] = False
    """Whether the outcome is a category, and thresholds take the place of the intercept."""
    is_time: ClassVar[bool] = False
    """Whether the outcome is a time to an event, whatever the formula calls it."""
    # For messages about data that bound a predictor on one side only.
    both_sides: ClassVar[str] = "both events and non-events"
    split: ClassVar[str] = "the rows with events from those without"
    all_at_end: ClassVar[tuple[str, str]] = "There are no events at all", "Every trial is an event"

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            cls.variant = Variant(cls.name)

    @classmethod
    def with_latent(cls, latent: Any) -> dict[str, Any]:
        """The attributes that another of its ``links`` changes."""
        return {"latent": latent, "link": latent.link}

    def with_categories(self, categories: Any) -> Self:
        """For a family that ``is_ordered``, as are the ``threshold_names``."""
        own = type(self)()
        own.categories = pd.Index(list(categories))
        return own

    @property
    def threshold_names(self) -> list[str]:
        pairs = () if self.categories is None else pairwise(self.categories)
        return [f"threshold[{as_text(low)}|{as_text(high)}]" for low, high in pairs]

    @property
    def options(self) -> dict[str, str]:
        """What a call must say in order to choose it."""
        return {"family": self.name} | ({"link": self.variant.link} if self.variant.link else {})

    def reported(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Its own parameters as users see them, from those that have priors."""
        return {name: values[name] for name in self.priors}

    def from_reported(self, reported: Mapping[str, Any]) -> dict[str, Any]:
        return {name: reported[name] for name in self.priors}

    # The columns

    keywords: ClassVar[dict[str, str]]
    """The role that each of the builder's keywords gives its column."""
    kinds: ClassVar[dict[str, Kind]]
    """What the column of each role must hold."""
    size_role: ClassVar[str]
    size_multiplies_mean: ClassVar[bool] = False
    """Whether the size is an exposure, so that its log and an offset are the same thing."""
    sums_rows: ClassVar[bool] = False
    """Whether rows with the same predictor may be replaced by the sums of their outcomes and sizes."""

    @abstractmethod
    def outcome_kind(self, roles: Mapping[str, Any], is_pair: bool) -> Kind:
        """What the outcome must hold. It ``is_pair`` if the formula has ``cbind()``."""

    def rules(self, values: Mapping[str, np.ndarray]) -> Iterator[RowRule]:
        """Conditions between the outcome and the other roles."""
        return iter(())

    # The density

    def coded(
        self, outcome: np.ndarray, size: np.ndarray | None, censored: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The outcome and the size as the methods of this section take them."""
        return outcome, size

    @staticmethod
    def log_density(outcome: Any, size: Any, eta: Any, own: Any, further: Any) -> Any:
        """A ``Density``, made of arithmetic and ``maths.elementary`` alone, and marked as a ``formula``.

        So PyTensor can differentiate it for the sampler, and Numba can compile it for quadrature.
        """
        raise NotImplementedError

    @classmethod
    def density(cls) -> Density:
        """``log_density``, with whatever the variant adds. The same function is returned each time."""
        return cls.log_density

    def log_constant(self, outcome: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The terms that hold no parameter."""
        raise NotImplementedError

    def own_values(self, points: Points, size: np.ndarray) -> list[np.ndarray]:
        """A ``Density``'s ``own``, from points. The next two give its ``further`` and its linear predictor."""
        return [np.maximum(by_row(points, name), 1e-9) for name in self.priors]

    def further_values(self, points: Points, outcome: np.ndarray) -> tuple[Any, Any]:
        return 0.0, 0.0

    def predictor(self, mean: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.nan_to_num(
                self.link.forward(mean), nan=np.nan, posinf=LARGEST_PREDICTOR, neginf=-LARGEST_PREDICTOR
            )

    def log_probability(
        self,
        points: Points,
        outcome: np.ndarray,
        mean: np.ndarray,
        size: np.ndarray,
        censored: np.ndarray | None = None,
    ) -> np.ndarray:
        own, (outcome, coded_size) = self.own_values(points, size), self.coded(outcome, size, censored)
        size, normaliser = np.ones(len(outcome)) if coded_size is None else coded_size, type(self).log_normaliser
        rest = self.log_constant(outcome, size) + (normaliser(outcome, own) if normaliser else 0)
        with np.errstate(over="ignore"):
            return self.density()(outcome, size, self.predictor(mean), own, self.further_values(points, outcome)) + rest

    def score(
        self,
        points: Points,
        outcome: np.ndarray,
        mean: np.ndarray,
        size: np.ndarray,
        censored: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Without ``has_usual_score``, it comes from the density, with the observed information."""
        if self.has_usual_score:
            return super().score(points, outcome, mean, size)
        eta, step = self.predictor(mean), STEP * self.width(self.own_values(points, size), (0.0, 0.0))
        below, here, above = (
            self.log_probability(points, outcome, self.link.inverse(eta + own * step), size, censored)
            for own in (-1, 0, 1)
        )
        return (above - below) / (2 * step), (2 * here - below - above) / step**2

    def width(self, own: Any, further: Any) -> Any:
        """Roughly the least change in the predictor over which a row's log density stops being a parabola."""
        return 1.0

    def further_widths(self, further: np.ndarray) -> np.ndarray:
        """The same for each further predictor, which run along the second axis."""
        return np.ones_like(further)

    def bounds(self, outcome: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row's likelihood vanishes as its predictor falls without end, and as it rises."""
        return np.ones(len(outcome), bool), np.ones(len(outcome), bool)

    def total(self, rows: Grouped, eta: np.ndarray, own: Any) -> Total:
        raise NotImplementedError

    @abstractmethod
    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        """Roughly what each row says of its linear predictor, and the precision of that."""

    def distribution(self, observed: np.ndarray, size: np.ndarray | None, eta: Any, own: Any, further: Any) -> Any:
        """The rows as one of PyMC's own distributions, not yet in any model.

        The scale in ``own`` is already that of each row. ``further`` is the logit of an extra zero, or the thresholds.
        """
        raise NotImplementedError

    # Words and summaries

    def chance(self, points: Points, mean: np.ndarray, at: np.ndarray) -> np.ndarray:
        """What a question gives for a value of the outcome: the chance of that category, or of a higher measurement."""
        raise NotImplementedError

    @abstractmethod
    def equation(self, roles: Mapping[str, str]) -> str:
        """A row's distribution given eta[i]. ``roles`` names the columns."""

    @abstractmethod
    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray | float:
        """What a row varies by about its mean, on the link scale (Nakagawa, Johnson and Schielzeth, 2017)."""
