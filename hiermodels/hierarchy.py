"""A model's parts, bound to its data and priors. Each builder has a subclass that assembles them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from hiermodels.data import stored
from hiermodels.data.layout import Effect, Layout, Occasions
from hiermodels.engines.base import Conditional, Integrator
from hiermodels.engines.tails import Moments, Tails
from hiermodels.errors import ImproperPosteriorError
from hiermodels.families.base import Likelihood
from hiermodels.maths.arrays import mean_products
from hiermodels.maths.links import Link
from hiermodels.parameters import Parameters, Points, rounded
from hiermodels.populations.correlated import CorrelatedNormal
from hiermodels.populations.pooling import POOLINGS, Pooling
from hiermodels.priors import HalfNormal, Prior

if TYPE_CHECKING:
    from hiermodels.checks.base import Check
    from hiermodels.engines.gaussian.innovations import Residuals
    from hiermodels.questions.solution import Solution

type Given = Mapping[str, Prior] | str
"""The user's priors by name, or "default" or "textbook"."""


class Equation(NamedTuple):
    """One line of a model: a variable, its distribution, and the variables that it depends on."""

    name: str
    text: str
    parents: tuple[str, ...] = ()
    role: str = "population"


class Measure(NamedTuple):
    """A function of the hyperparameters to report. It ``has_unit`` if it is on the outcome's own scale."""

    function: Callable[[Points], np.ndarray]
    moments: Moments = (True, True)
    has_unit: bool = False


class Others(NamedTuple):
    """The model of all groups but one. Its conditional still scores the group that is left out."""

    integrator: Integrator
    conditional: Conditional


class Hierarchy(ABC):
    """A subclass's constructor sets the parts."""

    name: ClassVar[str]
    title: str
    poolings: tuple[str, ...] = tuple(POOLINGS)
    textbook: ClassVar[dict[str, Prior]] = {}

    data: Any
    layout: Layout
    likelihood: Likelihood
    pooling: Pooling
    integrator: Integrator
    conditional: Conditional
    tails: Tails = Tails()
    given: Mapping[str, Prior] = {}
    """The priors that the user named."""
    null: float | None = None
    """The value that a group's effect may equal exactly, if there is one."""
    freedom: float = np.inf
    """The degrees of freedom of a multilevel model's Student-t population."""
    arm_link: Link | None = None
    """For two-arm studies: the scale on which a study's effect is the difference between its arms."""
    event: str | None = None
    """The level that counts as an event, if the outcome was given as two levels."""
    without_data = "no data"
    """What is said of a group whose rows tell nothing about its effect."""
    expected: np.ndarray | None = None
    """Each row's expected events, if the user gave them."""
    residuals: "Residuals | None" = None
    """If those of a subject's rows are correlated."""

    @abstractmethod
    def __init__(self, data: Any, options: Mapping[str, Any], priors: Given, pooling: Pooling) -> None: ...

    @classmethod
    def variant(cls, data: Any, options: Mapping[str, Any]) -> type["Hierarchy"]:
        """The class that assembles this builder's model under these options."""
        return cls

    @property
    def parameters(self) -> Parameters:
        return self.integrator.parameters

    def without_sampled_effects(self) -> "Hierarchy":
        """The same model with every effect integrated out, where that is possible but NUTS is quicker without it."""
        return self

    def require_maximum(self) -> None:  # noqa: B027
        """Refuse data on which the search for a maximum would stop at some meaningless point."""

    def maximum_likelihood(self) -> Points:
        return self.integrator.maximum_likelihood(with_errors=True)

    def stated(self, values: Mapping[str, float]) -> Points:
        """One point, from a value of each reported parameter."""
        return self.integrator.fixed(values)

    def simulate(
        self, points: Points, means: np.ndarray, size: np.ndarray, occasions: Occasions | None, rng: np.random.Generator
    ) -> np.ndarray:
        """``Likelihood.simulate``, with any correlation between the rows."""
        return self.likelihood.simulate(points, means, size, rng)

    def further_coefficients(self, points: Points, count: int) -> np.ndarray:
        """What multiplies a query's ``count`` further columns, at drawn points."""
        names = self.parameters.coefficients[len(self.parameters.coefficients) - count :]
        return np.array([points[name] for name in names]).reshape(count, len(points["free"])).T

    # The populations of effects

    @abstractmethod
    def covariances(self, points: Points) -> dict[str, np.ndarray]:
        """By factor, of a level's effects on the link scale, with shape (points, effects, effects)."""

    def independent_part(self, points: Points) -> tuple[np.ndarray | float, dict[str, np.ndarray]]:
        """The mean of what related levels share, in each row, and the ``covariances`` of what is left to each level."""
        return 0.0, self.covariances(points)

    @abstractmethod
    def row_variance(self, points: Points) -> np.ndarray | float:
        """What a row varies by about its mean, on the link scale."""

    @property
    def is_population_normal(self) -> bool:
        """Or as light-tailed, as the beta and the gamma are."""
        return self.freedom == np.inf

    @property
    def has_variance(self) -> bool:
        return self.freedom > 2

    @property
    def has_known_errors(self) -> bool:
        return self.likelihood.link.is_identity and "sigma" not in self.parameters.names

    def group_variances(self) -> dict[str, Callable[[Points], np.ndarray]]:
        """By its labels' name: the variance that each factor adds to a row, averaged over the rows (Johnson, 2014)."""
        layout, weights = self.layout, self.layout.weights

        def of_factor(name: str, columns: np.ndarray) -> Callable[[Points], np.ndarray]:
            products = mean_products(columns, weights)
            return lambda points: np.tensordot(self.covariances(points)[name], products)

        return {
            str(layout.levels(name).labels.name): of_factor(name, x.weights)
            for name, x in layout.rows.main().picks.items()
        }

    def variance_shares(self) -> dict[str, Callable[[Points], np.ndarray]]:
        """Each factor's share of the variance that the covariates leave: its ICC, or I² where errors are known."""
        variances = self.group_variances()

        def share(part: Callable[[Points], np.ndarray]) -> Callable[[Points], np.ndarray]:
            return lambda x: part(x) / (sum(own(x) for own in variances.values()) + self.row_variance(x))

        return {name: share(part) for name, part in variances.items()}

    @property
    def has_mean(self) -> bool:
        """Whether a row's expected outcome has a mean over the population."""
        return True

    @property
    def centre_is_mean(self) -> bool:
        """Whether a row with no effects stands for that mean."""
        return True

    def population_mean(self, points: Points, centres: np.ndarray, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Otherwise: that mean, from ``Conditional.predictors`` without the factors whose ``columns`` are given."""
        raise NotImplementedError

    def population_chance(
        self, points: Points, centres: np.ndarray, columns: Mapping[str, np.ndarray], at: np.ndarray
    ) -> np.ndarray:
        """The same for ``Family.chance``, with a value of the outcome ``at`` each row."""
        raise NotImplementedError

    def width(self, points: Points) -> float:
        """Roughly the change in the linear predictor over which a row's chance goes from small to large."""
        return 1.0

    @property
    def normal_outcome(self) -> np.ndarray | None:
        """The outcome on the link scale, if it is normal there with one sigma or with known errors."""
        return self.layout.outcome if self.likelihood.link.is_identity and not self.likelihood.discrete else None

    # Storage

    def stored_data(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The rows as a description for JSON, and arrays of one dimension."""
        return stored.to_stored(self.data)

    @staticmethod
    def restored_data(description: Mapping[str, Any], columns: Mapping[str, np.ndarray]) -> Any:
        return stored.from_stored(description, columns)

    # Description

    @property
    def outcome_words(self) -> str:
        """Such as "deaths", or "status = dead"."""
        return self.layout.outcome_name + ("" if self.event is None else f" = {self.event}")

    @property
    def short_name(self) -> str:
        """What tells this model from others of the same rows."""
        return self.pooling.name

    @property
    def prefers_grid(self) -> bool:
        """Whether a question that may choose should take the exact solution."""
        return self.integrator.has_grid

    @property
    def size_words(self) -> str:
        """Such as "71 groups"."""
        count = len(self.layout.labels(self.layout.effect()))
        return f"{count:,} group{'' if count == 1 else 's'}"

    @abstractmethod
    def equations(self) -> list[Equation]:
        """The lines for the data and the populations, without the priors."""

    @abstractmethod
    def joint_graph(self, observed: bool) -> Any:
        """A ``pm.Model`` of the hyperparameters, the effects and, if they are ``observed``, the data."""

    def findings(self) -> list[str]:
        """The ``notes`` that belong beside a pooled effect."""
        return []

    def notes(self) -> list[str]:
        """What a reader should know about how the data were read."""
        return []

    def glossary(self) -> dict[str, str]:
        """A few words for any parameters that this kind of model adds."""
        return {}

    def checks(self, solution: "Solution") -> list["Check"]:
        """The tests that belong to this likelihood. ``checks.suite`` has those that models share."""
        return []

    def better_call(self) -> str | None:
        """If the population's shape has failed its check: the call with one that fits, if there is one."""
        return None

    @abstractmethod
    def heterogeneity(self) -> dict[str, Measure]: ...

    def weights(self, points: Points, levels: np.ndarray) -> np.ndarray:
        """In proportion to each study's weight in the pooled estimate, with shape (points, levels)."""
        raise ValueError("Study weights are defined for models with one estimate or mean for each group.")

    def unit(self, medians: Mapping[str, float]) -> tuple[float, str]:
        """For a prior on a new group: the sd of one unit of information (one for counts), and what that unit is."""
        raise ValueError("as_prior() is not defined for growth models, whose groups have two effects.")

    def subject_sd(self, medians: Mapping[str, float]) -> float | None:
        """What one subject's outcome varies by, on the scale of the effects, if the data say."""
        sd, unit = self.unit(medians)
        return sd if self.likelihood.link.is_identity and unit == "rows" else None

    def own_limits(self, effect: Effect) -> tuple[float, float]:
        """The lowest and highest limits of the groups' own 99% intervals."""
        return -np.inf, np.inf

    @property
    def common(self) -> str | None:
        """The sampled parameter that every group's effect equals, if there is one."""
        return None

    # Priors

    def from_priors(self, drawn: Points, rng: np.random.Generator) -> Points:
        """The other reported parameters, from draws of those that have a prior each."""
        population = getattr(self, "population", None)
        return population.reported(drawn) if isinstance(population, CorrelatedNormal) else self.integrator.derive(drawn)

    def typical(self, name: str) -> float:
        """A generous size for a parameter, in the data's units."""
        return float(self.parameters.guess[name])

    def suggestion(self, name: str) -> Prior:
        """A weak, proper prior scaled to the data."""
        return HalfNormal(rounded(2 * self.typical(name)))

    @abstractmethod
    def replacing(self, replacements: Mapping[str, Prior]) -> dict[str, Prior]:
        """The whole ``priors=`` argument that makes these replacements."""

    @property
    def spread_priors(self) -> list[str]:
        """The names under which a prior on each spread is given."""
        return list(self.parameters.spreads)

    def prior_driven(self) -> list[str]:
        """Features of the data that leave the answer to the prior."""
        return []

    def cured_priors(self) -> dict[str, Prior]:
        """A ``priors=`` argument that is as near to these as a proper posterior allows."""
        return self.replacing({name: self.suggestion(name) for name in self.tails.blamed()})

    @property
    def impropriety(self) -> str | None:
        """Why the posterior is improper and what cures it, or None."""
        if not self.tails.cause:
            return None
        if not self.tails.blamed():
            return self.tails.cause
        cure = self.cured_priors()
        line = ", ".join(f'"{name}": hm.priors.{prior!r}' for name, prior in cure.items())
        flags = " ".join(f'--prior "{name}={prior!r}"' for name, prior in cure.items())
        return f"{self.tails.cause} These priors cure it:\n    priors={{{line}}}\nor, on the command line,\n    {flags}"

    def require_proper(self) -> None:
        if self.impropriety:
            raise ImproperPosteriorError(self.impropriety)

    # Leaving a group out

    can_refit = False

    def without(self, level: int) -> Others | None:
        """If the model ``can_refit``: all the other groups, or None if their posterior is improper."""
        raise NotImplementedError

    def indispensable(self, levels: np.ndarray) -> np.ndarray:
        """Which groups might be all that keeps the posterior proper, or its tails light."""
        return np.zeros(len(levels), bool)
