"""The two halves of every engine: the density that is sampled, and the effects given each of its points."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

import numpy as np

from hiermodels.data.query import Pick, Query
from hiermodels.maths import arrays
from hiermodels.maths.distributions import LEAST_VARIANCE, Distribution
from hiermodels.parameters import Parameters, Points

MOST_GRID_DIMENSIONS = 4


class Integrator(ABC):
    """The posterior of the sampled parameters, in NumPy and as a graph. It is all that NUTS and the grid see.

    *Values* are what ``Parameters.constrain`` gives. *Points* also hold the other reported parameters, and the
    conditional distribution of those that are integrated out. *Drawn points* hold draws in place of that distribution,
    and of any effects that link the levels of the largest factor, which are then independent.
    """

    parameters: Parameters
    is_own_guide = False
    """Whether the graph's density, with the whitened coordinates at zero, serves as ``log_guide``."""

    @property
    def samples_effects(self) -> bool:
        """Whether NUTS samples every group effect, with none integrated out."""
        return False

    @property
    def has_grid(self) -> bool:
        """Whether ``exact()`` applies."""
        return self.parameters.dimensions == len(self.parameters.sampled) <= MOST_GRID_DIMENSIONS

    @property
    def has_rival_centres(self) -> bool:
        """Whether the free coordinates can have separate modes, and so need scanning as the spreads do."""
        return False

    @property
    def table_tolerance(self) -> float:
        """The share of an interval's width past which the conditional's own error makes finer tables pointless."""
        return 0.0

    @property
    @abstractmethod
    def cost(self) -> int:
        """Roughly how many numbers one evaluation of the likelihood works through."""

    @abstractmethod
    def log_likelihood(self, values: Points) -> np.ndarray:
        """The log probability of the data, with its constants, plus the log prior density of ``values["free"]``."""

    def log_posterior(self, u: np.ndarray) -> np.ndarray:
        """Prior times likelihood, as a density on the unconstrained coordinates."""
        parameters = self.parameters

        def evaluate(rows: slice) -> np.ndarray:
            values = parameters.constrain(u[rows])
            total = self.log_likelihood(values) + parameters.log_stretch(u[rows]) + parameters.log_prior(values)
            return np.where(np.isfinite(total), total, -inf)

        return arrays.in_chunks(evaluate, len(u), self.cost)

    def log_guide(self, u: np.ndarray) -> np.ndarray:
        """With whitened coordinates: roughly the log marginal density of the others, from which they are reshaped."""
        return self.log_posterior(np.hstack([u, np.zeros((len(u), self.parameters.whitened))]))

    def marginalised(self) -> "Integrator":
        """The same posterior on its leading coordinates, with as many of the last ones integrated out as can be."""
        return self

    def other_modes(self) -> list[tuple[str, Callable[[np.ndarray], np.ndarray], float]]:
        """Any that a scan of the spreads would not find: its words, which coordinates lie in it, and its share."""
        return []

    def log_weights(self, u: np.ndarray) -> np.ndarray | None:
        """If the graph only approximates the density: what corrects its draws."""
        return None

    def errors(self, u: np.ndarray) -> dict[str, float]:
        """Measured numerical errors of the density at these draws, by name, for the diagnostics."""
        return {}

    # The graph

    @abstractmethod
    def graph_structure(self) -> Hashable:
        """Equal, with a stable ``repr``, for integrators whose graph likelihoods differ in their inputs alone."""

    @abstractmethod
    def graph_inputs(self) -> dict[str, np.ndarray]:
        """The data and constants of the graph, as floats."""

    @abstractmethod
    def graph_likelihood(self, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
        """``log_likelihood`` in PyTensor, up to a constant. There, "1-name" is one minus the parameter.

        If it reads values by name, and not by ``graphs.monomials``, their names and kinds are part of its structure.
        """

    # Points

    @abstractmethod
    def derive(self, values: Points) -> Points:
        """Add the reported parameters that are functions of the sampled ones."""

    def points(self, values: Points) -> Points:
        return self.derive(values)

    def draw_integrated(self, points: Points, rng: np.random.Generator) -> Points:
        """Drawn points."""
        return points

    def points_and_draws(self, values: Points, rng: np.random.Generator) -> tuple[Points, Points]:
        """Both, for an integrator that can share their work."""
        points = self.points(values)
        return points, self.draw_integrated(points, rng)

    def parameter(self, name: str, points: Points) -> np.ndarray:
        """A reported parameter at each point; its conditional mean if it is still integrated out."""
        return points[name]

    def still_integrated(self, name: str, points: Points) -> bool:
        return False

    def integrated_parameter(self, name: str, points: Points) -> Distribution:
        """The conditional distribution, with shape (points, 1), of a parameter that is still integrated out."""
        raise NotImplementedError

    def spread_integrated(self, points: Points, names: Sequence[str], nodes: int) -> tuple[Points, np.ndarray]:
        """Each point repeated over about ``nodes`` values of these integrated-out parameters, and their weights."""
        raise NotImplementedError

    @abstractmethod
    def fixed(self, hyperparameters: Mapping[str, float]) -> Points:
        """One point, from values of the reported parameters."""

    @abstractmethod
    def maximum_likelihood(self, with_errors: bool = False) -> Points:
        """One point, with every reported parameter at the marginal maximum likelihood.

        ``with_errors`` fixes only the spreads, and gives the coefficients their normal sampling distribution: as
        equally likely points, or as a conditional distribution where they integrate out.
        """

    # What a saved fit holds

    def named_free(self, u: np.ndarray) -> dict[str, np.ndarray]:
        """What the free and whitened coordinates stand for, in the user's units. First axes run over points."""
        return {}

    def free_from_named(self, u: np.ndarray, named: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of ``named_free``, given the coordinates of the sampled parameters."""
        return np.empty((len(u), 0))

    # The coordinates in which a grid is stated

    @property
    def coordinates(self) -> tuple[str, ...]:
        """By default, the log of each positive parameter and the logit of each bounded one within its range."""
        ranges = self.parameters.ranges
        return tuple(f"{'log' if ranges[name][1] == inf else 'logit'}({name})" for name in self.parameters.sampled)

    def to_coordinates(self, values: Points) -> tuple[np.ndarray, np.ndarray]:
        """The stated coordinates, and the log Jacobian of the sampled parameters with respect to them."""
        stated, log_slope = [], np.zeros(len(values["free"]))
        for name in self.parameters.sampled:
            x, (low, high) = values[name], self.parameters.ranges[name]
            stated.append(np.log(x) if high == inf else np.log((x - low) / (high - x)))
            log_slope += np.log(x) if high == inf else np.log((x - low) * (high - x) / (high - low))
        return np.column_stack(stated), log_slope

    def from_coordinates(self, coordinates: np.ndarray) -> Points:
        values = {}
        for name, x in zip(self.parameters.sampled, coordinates.T, strict=True):
            low, high = self.parameters.ranges[name]
            values[name] = np.exp(x) if high == inf else low + (high - low) / (1 + np.exp(-x))
        return values


class Score(NamedTuple):
    """How each group's data compare with what the other groups predict, with shape (points, groups).

    Attributes:
        log_predictive: Their log probability given the point and the other groups.
        log_likelihood: The mean, over whatever the point leaves integrated out, of their log probability.
        lower_tail, upper_tail: The probabilities of data at least as low, and at least as high, given the same.
        centre: The conditional mean of the effect's centre without the group, on the link scale.
    """

    log_predictive: np.ndarray
    log_likelihood: np.ndarray
    lower_tail: np.ndarray
    upper_tail: np.ndarray
    centre: np.ndarray


class Conditional(ABC):
    """The effects given the hyperparameters. Results have shape (points, rows of the query).

    Without ``has_marginals``, tables come from draws. Where rows are ``coupled``, each call first solves the whole
    model at each point, so callers ask for many rows at a time. With ``has_ties``, effects can be exactly equal.
    """

    has_marginals = True
    coupled = False
    has_ties = False

    def marginal(self, points: Points, query: Query) -> Distribution:
        raise NotImplementedError

    @abstractmethod
    def draw(self, points: Points, query: Query, rng: np.random.Generator) -> np.ndarray:
        """One joint draw of all the rows at each drawn point."""

    def predictors(self, points: Points, query: Query, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
        """The same for the main linear predictor. The points gain a value for each row from any further predictor."""
        return points, self.draw(points, query.on_link(), rng)

    def draw_rows(self, points: Points, query: Query, rng: np.random.Generator) -> tuple[Points, np.ndarray]:
        """The points and the means that a ``Likelihood`` takes."""
        return points, self.draw(points, query, rng)

    def draw_afresh(
        self, points: Points, query: Query, counts: Mapping[str, int], rng: np.random.Generator
    ) -> tuple[Points, np.ndarray]:
        """The same, with every effect drawn anew from its population. ``counts`` has each factor's count of levels."""
        picks = {name: Pick(counts[name] + pick.levels, pick.weights) for name, pick in query.picks.items()}
        return self.draw_rows(points, replace(query, picks=picks), rng)

    def probability(self, points: Points, query: Query, cut: float, below: bool) -> np.ndarray:
        """That each row is strictly above ``cut`` on the link scale, or strictly below it. It needs marginals."""
        under = self.marginal(points, query).link_cdf(np.array(cut))
        return under if below else 1 - under

    def mean_centre(self, points: Points, centre: Query) -> np.ndarray:
        """The conditional mean, on the link scale, of a query of one centre. It needs marginals."""
        return self.marginal(points, centre).link_moments()[0][:, 0]

    def distinct(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """The first of each set of rows that have the same marginal, and each row's position among those."""
        return arrays.distinct_rows(query.arrays())

    def rounding_sd(self, mean: np.ndarray) -> np.ndarray:
        """With a spread of zero, ``marginal`` keeps an sd below this, so that it has a density."""
        return np.full_like(mean, 2 * np.sqrt(LEAST_VARIANCE))

    # These take a query of groups: seen levels of one factor, all with the same weights.

    @abstractmethod
    def shrinkage(self, points: Points, groups: Query) -> np.ndarray:
        """The population's share in each estimate, from 0 to 1."""

    @abstractmethod
    def score(self, points: Points, groups: Query, included: bool, whole: bool = False) -> Score:
        """``included`` says whether the points were conditioned on these groups.

        With ``whole``, ``upper_tail`` tests all of a level's effects together, and ``lower_tail`` is NaN.
        """

    @abstractmethod
    def group_log_likelihood(self, points: Points, levels: np.ndarray) -> np.ndarray:
        """Of all the rows of these levels of the largest factor, with its effects integrated out, at drawn points."""
