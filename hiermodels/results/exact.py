"""Posteriors that need no sampler: the grid, and hyperparameters held fixed."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hiermodels import limits, seeds
from hiermodels.errors import NoExactSolutionError, check_whole, listing
from hiermodels.inference import grid, ladder
from hiermodels.inference.points import Fixed
from hiermodels.io.writing import PathLike
from hiermodels.questions import expectations, tables
from hiermodels.results.base import Posterior

if TYPE_CHECKING:
    import xarray as xr

    from hiermodels.model import Model

TOO_MUCH_CUT_OFF = 1e-3
MOST_GRID_WORK = 1e11


class Direct(Posterior):
    """A posterior that can be drawn from directly."""

    def sample(self, draws: int = 4000, seed: seeds.Seed = None, *, chains: int = 1) -> "xr.DataTree":
        """Independent draws for ArviZ: the hyperparameters first, then each effect from its conditional.

        Parameters
        ----------
        draws
            The number of draws in each chain.
        seed
            A whole number or a NumPy ``Generator``.
        chains
            The number of chains to arrange them in.

        Returns
        -------
        xarray.DataTree
            Like ``Fit.idata``, with no sampler statistics.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.sample(500, seed=1).posterior["theta"].shape
        (1, 500, 8)
        """
        from hiermodels.results.idata import Simulation

        check_whole("draws", draws)
        check_whole("chains", chains)
        limits.check_draws(draws * chains)
        seed = seeds.as_integer(seed)
        points = self.solution.source.draw(draws * chains, seeds.stream(seed, "hyperparameters"))
        return Simulation(self.solution.hierarchy, points, (chains, draws), seed).tree({}, {"method": self.method})


class GivenHyperparameters(Direct):
    """The groups' posteriors with the hyperparameters fixed, so with no allowance for uncertainty in them."""

    is_fixed = True
    method = "Hyperparameters fixed"

    def verdict(self) -> tuple[bool, str]:
        return True, "What has no interval is taken as known, so the other intervals are narrower than in a full fit."


class EmpiricalBayes(GivenHyperparameters):
    """The result of ``model.empirical_bayes()``."""

    method = "Empirical Bayes"

    def verdict(self) -> tuple[bool, str]:
        parameters, points = self.solution.parameters, self.solution.source.full.points
        sentence = super().verdict()[1]
        if zero := [name for name in parameters.spreads if name in parameters.names and points[name][0] == 0]:
            sentence += (
                f" The likelihood is highest at {' and '.join(zero)} = 0, so the intervals allow no difference there "
                "between groups."
            )
        return True, sentence

    def save(self, path: PathLike) -> Path:
        from hiermodels.results import saving

        return saving.save_direct(self, path, "empirical-bayes", {})


class Exact(Direct):
    """A ``Posterior`` on a grid or in closed form: the result of ``model.exact()``.

    Examples
    --------
    >>> pumps = hm.examples.pumps().exact()
    >>> pumps.error < 1e-3
    True
    """

    def expectation(self, function: expectations.Function) -> float:
        """The posterior mean of a function of the hyperparameters.

        Parameters
        ----------
        function
            It gets a mapping from each hyperparameter's name to an array, and returns an array.

        Returns
        -------
        float
            NaN, with a warning, if the function grows as fast as the posterior's tail falls, and so has no mean.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> round(schools.expectation(lambda values: values["tau"] > 10), 1)
        0.2
        """
        return expectations.expectation(self.solution, function)

    def save(self, path: PathLike) -> Path:
        from hiermodels.results import saving

        return saving.save_direct(self, path, "exact", self.box)

    @property
    def box(self) -> dict[str, Any]:
        """The arguments of ``model.exact`` that give this grid again. An adaptive grid needs none.

        Examples
        --------
        >>> hm.examples.eight_schools().exact(bounds=[(0, 60)], points=100).box
        {'bounds': [[0.0, 60.0]], 'points': [100]}
        """
        if not isinstance(self.solution.source, grid.StepGrid):
            return {}
        return {"bounds": self.solution.source.box.tolist(), "points": list(self.solution.source.log_mass.shape)}

    @property
    def method(self) -> str:  # type: ignore[override]
        if not isinstance(self.solution.source, grid.Grid):
            return "Exact, in closed form"
        kind = "A step function" if isinstance(self.solution.source, grid.StepGrid) else "Exact"
        return f"{kind}, on a grid of {' × '.join(map(str, self.solution.source.log_mass.shape))} points"

    @property
    def _grid(self) -> grid.Grid:
        if not isinstance(self.solution.source, grid.Grid):
            raise ValueError("This posterior has a closed form, so it has no grid. See population() and groups().")
        return self.solution.source

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The names of the coordinates of ``mode``, ``density`` and ``bounds=``.

        Examples
        --------
        >>> hm.examples.rat_tumors().exact().coordinates
        ('log(alpha/beta)', 'log(alpha+beta)')
        """
        return self.solution.integrator.coordinates

    @cached_property
    def error(self) -> float:
        """The estimated error of the hyperparameters' quantiles, as a share of their 95% intervals' width.

        Growth can miss its target under a prior with a very sharp spike or a very heavy tail, such as ``Gamma(0.1, b)``
        on a spread.

        Examples
        --------
        >>> hm.examples.eight_schools().exact().error < 1e-4
        True
        """
        if isinstance(self.solution.source, grid.StepGrid):
            derived, probs = list(self.solution.parameters.derived), ladder.interval(0.95)
            both = self.solution, self.solution.exact()
            own, true = (tables.population(each, probs, None).drop(derived, errors="ignore") for each in both)
            return float((own - true).iloc[:, :3].abs().div(true["upper"] - true["lower"], axis=0).max(axis=None))
        return self.solution.source.error if isinstance(self.solution.source, grid.AdaptiveGrid) else 0.0

    @cached_property
    def mass_outside(self) -> float:
        """The share of the posterior that the grid cuts off.

        Examples
        --------
        >>> round(hm.examples.eight_schools().exact(bounds=[(0, 60)], points=100).mass_outside, 4)
        0.0001
        """
        if not isinstance(self.solution.source, grid.StepGrid):
            return self.solution.source.lost_mass if isinstance(self.solution.source, grid.AdaptiveGrid) else 0.0
        return max(
            0.0,
            -float(np.expm1(self.solution.source.log_mass_in_box() - grid.log_evidence(self.solution.exact().source))),
        )

    @property
    def mode(self) -> pd.Series:
        """Where the density on the stated ``coordinates`` is highest.

        Examples
        --------
        >>> hm.examples.rat_tumors().exact().mode.round(2).tolist()
        [-1.79, 2.74]
        """
        stated = self.solution.integrator.to_coordinates(self.solution.parameters.constrain(self._grid.mode()[None]))[
            0
        ][0]
        mode = pd.Series(stated, index=self.coordinates, name="mode")
        if "tau" in mode and mode["tau"] < 1e-30 * self.model.hierarchy.typical("tau"):
            mode["tau"] = 0
        return mode

    def density(self) -> pd.DataFrame:
        """The hyperparameters' posterior at the grid's nodes.

        Returns
        -------
        DataFrame
            A row for each node: its ``coordinates``, the normalised ``density`` on them, and its ``weight``. The
            weights sum to 1.

        Examples
        --------
        >>> list(hm.examples.eight_schools().exact().density())
        ['tau', 'density', 'weight']
        """
        u, weights = self._grid.nodes
        with np.errstate(all="ignore"):
            stated = self.solution.integrator.to_coordinates(self.solution.parameters.constrain(u))[0]
        return pd.DataFrame(stated, columns=self.coordinates).assign(
            density=np.exp(self._grid.log_density(u)), weight=weights
        )

    def conditional(self, values: Mapping[str, float] | None = None, **named: float) -> GivenHyperparameters:
        """The posterior given values of the hyperparameters.

        Parameters
        ----------
        values
            A mapping from names to values, for names such as "tau[1|school]" that cannot be keywords.
        **named
            The same by keyword, such as ``alpha=2.3, beta=14`` or ``tau=5``.

        Returns
        -------
        Posterior
            It makes no allowance for uncertainty in those values.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.conditional(tau=10).groups()["mean"].head(2).round(1).to_dict()
        {'A': 14.2, 'B': 8.1}
        """
        self.solution.require_population("Conditioning on hyperparameters")
        given = {**(values or {}), **named}
        self.solution.parameters.check_values(given)
        with np.errstate(all="ignore"):
            return GivenHyperparameters(
                self.model, Fixed(self.solution.integrator, self.solution.integrator.fixed(given))
            )

    @property
    def log_marginal_likelihood(self) -> float:
        """The log probability of the data under the model. It needs proper priors.

        Examples
        --------
        >>> round(hm.examples.pumps().exact().log_marginal_likelihood, 1)
        -36.6
        """
        improper = [name for name, prior in self.model.priors.items() if not prior.proper]
        self.solution.require_population("The marginal likelihood")
        if improper:
            raise ValueError(f"The marginal likelihood needs proper priors, and those on {listing(improper)} are not.")
        return grid.log_evidence(self.solution.exact().source)

    def verdict(self) -> tuple[bool, str]:
        if isinstance(self.solution.source, grid.StepGrid):
            return self.mass_outside < TOO_MUCH_CUT_OFF, f"The grid cuts off {self.mass_outside:.2%} of the posterior."
        if not isinstance(self.solution.source, grid.Grid):
            return True, "The posterior has a closed form."
        trusted = self.error < 50 * self.solution.source.tolerance
        advice = "" if trusted else " That is more than usual: a prior with lighter tails would bring it down."
        return trusted, f"The grid's estimated error is {self.error:.1g} of an interval's width.{advice}"


def estimate(model: "Model") -> EmpiricalBayes:
    # Coefficients that integrate out would take their priors along.
    integrated = [model.priors[name] for name in model.solvable.parameters.integrated if name in model.priors]
    plain = model.replace(priors="default") if any(prior.proper for prior in integrated) else model
    with np.errstate(all="ignore"):
        result = EmpiricalBayes(plain, Fixed(plain.solvable.integrator, plain.solvable.maximum_likelihood()))
    result.model = model
    return result


def solve(model: "Model", bounds: Any, points: Any) -> Exact:
    model.hierarchy.require_proper()
    integrator = model.solvable.integrator
    if integrator.has_grid and 100_000 * integrator.cost > MOST_GRID_WORK and model.solvable is not model.hierarchy:
        raise NoExactSolutionError(
            "This model has so many crossed levels that a grid would take hours. Use fit() (--method nuts)."
        )
    if bounds is None:
        if points is not None:
            raise ValueError("points= goes with bounds=. With neither, the grid finds its own range and resolution.")
        exact = Exact(model, grid.solve(integrator))
    else:
        grid.require_grid(integrator)
        default = 200 if integrator.parameters.dimensions <= 2 else 24
        exact = Exact(model, grid.StepGrid(integrator, bounds, default if points is None else points))
    # Estimating the error costs more than the grid does, so it waits for a sign of trouble.
    settled = (
        isinstance(exact.solution.source, grid.AdaptiveGrid)
        and exact.solution.source.resolved
        and exact.mass_outside < 1e-5
    )
    exact.warn_if_doubtful(trusted=settled or exact.verdict()[0])
    return exact
