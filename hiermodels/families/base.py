"""What every likelihood offers, and what a family adds to be fitted under a formula."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from hiermodels.data.dataset import Kind, RowRule
from hiermodels.maths.compound import Compound
from hiermodels.maths.distributions import Distribution
from hiermodels.maths.links import Link
from hiermodels.parameters import Points
from hiermodels.priors import Prior

# Past this, a mean has rounded to the end of its range.
LARGEST_PREDICTOR = 700.0


class Likelihood(ABC):
    """A row given its ``mean`` (a rate, for counts), with shape (points, rows), and its ``size``.

    The size is a row's trials, its exposure, or the multiple of sigma that is its sd.
    """

    link: ClassVar[Link]
    discrete: ClassVar[bool] = False
    conjugate: ClassVar[type[Distribution] | None] = None
    """The kind of distribution for the mean under which a row has a closed form."""

    def predictive(self, points: Points, mean: Distribution, size: np.ndarray) -> Distribution | Compound:
        """A row whose mean has the ``conjugate`` distribution."""
        raise NotImplementedError

    @abstractmethod
    def simulate(self, points: Points, mean: np.ndarray, size: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def moments(self, points: Points, mean: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row's expected value and variance."""

    def log_probability(self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def score(
        self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A count's score for its linear predictor, and the expected information (Wedderburn, 1974)."""
        expected, variance = self.moments(points, mean, size)
        change = size * self.link.derivative(mean)
        ratio = np.divide(change, variance, out=np.ones_like(variance), where=variance > 0)
        return ratio * (outcome - expected), ratio * change

    def chance_of_zero(self, points: Points, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.exp(self.log_probability(points, np.zeros(len(size)), mean, size))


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
    has_closed_form: ClassVar[bool] = False
    """Whether normal effects integrate out by linear algebra."""
    priors: ClassVar[dict[str, Prior]] = {}
    """The default prior of each of its own parameters, which are positive."""
    overdispersed: ClassVar[str | None] = None
    """The family to try when rows vary more than this one allows."""

    @property
    def options(self) -> dict[str, str]:
        """What a call must say in order to choose it."""
        return {"family": self.name}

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

    @staticmethod
    def log_density(outcome: Any, size: Any, eta: Any, own: Any) -> Any:
        """The terms of a row's log density that hold its linear predictor.

        It is made of arithmetic and ``maths.elementary`` alone. So PyTensor can differentiate it for the sampler, and
        Numba can compile it for quadrature.
        """
        raise NotImplementedError

    def log_normaliser(self, outcome: Any, own: Any) -> Any:
        """The other terms that hold the family's own parameters, written in the same way."""
        return 0 * outcome

    def log_constant(self, outcome: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The terms that hold no parameter."""
        raise NotImplementedError

    def log_probability(self, points: Points, outcome: np.ndarray, mean: np.ndarray, size: np.ndarray) -> np.ndarray:
        own = [np.maximum(points[name][:, None], 1e-9) for name in self.priors]
        with np.errstate(divide="ignore"):
            eta = np.clip(self.link.forward(mean), -LARGEST_PREDICTOR, LARGEST_PREDICTOR)
        rest = self.log_normaliser(outcome, own) + self.log_constant(outcome, size)
        return self.log_density(outcome, size, eta, own) + rest

    def bounds(self, outcome: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row's likelihood vanishes as its predictor falls without end, and as it rises."""
        return np.ones(len(outcome), bool), np.ones(len(outcome), bool)

    def total(self, rows: Grouped, eta: np.ndarray, own: Any) -> Total | None:
        """For a group's tail probabilities. With None, they come from a normal approximation."""
        return None

    @abstractmethod
    def rough_rows(self, outcome: np.ndarray, size: np.ndarray, own: Any) -> tuple[np.ndarray, np.ndarray]:
        """Roughly what each row says of its linear predictor, and the precision of that."""

    @abstractmethod
    def observe(self, name: str, outcome: np.ndarray, size: np.ndarray | None, eta: Any, own: Any) -> None:
        """Add the observed rows to the current PyMC model, with one of PyMC's own distributions."""

    # Words and summaries

    @abstractmethod
    def equation(self, roles: Mapping[str, str]) -> str:
        """A row's distribution given eta[i]. ``roles`` names the columns."""

    @abstractmethod
    def link_variance(self, points: Points, mean_outcome: float) -> np.ndarray | float:
        """What a row varies by about its mean, on the link scale (Nakagawa, Johnson and Schielzeth, 2017)."""
