"""A posterior sampled with NUTS."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hiermodels import seeds
from hiermodels.inference import sampling
from hiermodels.io.writing import PathLike
from hiermodels.progress import Progress
from hiermodels.questions import validation
from hiermodels.results.base import Posterior

if TYPE_CHECKING:
    import xarray as xr

    from hiermodels.model import Model


class Fit(Posterior):
    """A ``Posterior`` that was sampled: the result of ``model.fit()``.

    Attributes
    ----------
    diagnostics : Diagnostics
        The sampler's checks.
    settings : dict
        The arguments of ``model.fit`` that, with ``seed``, repeat the fit.
    shape : tuple of int
        The numbers of chains and of draws in each.

    Examples
    --------
    >>> fit = hm.examples.eight_schools().fit(seed=1)
    >>> fit.shape, fit.seed
    ((4, 1000), 1)
    """

    libraries = ("numpy", "scipy", "pymc", "pytensor", "nutpie", "arviz")

    def __init__(self, model: "Model", sampled: sampling.CheckedRun, seed: int, settings: dict[str, Any]) -> None:
        super().__init__(model, sampled.source, seed, sampled.points)
        self.run, self.diagnostics, self.settings = sampled.run, sampled.diagnostics, settings
        self.shape: tuple[int, int] = self.run.unconstrained.shape[0], self.run.unconstrained.shape[1]
        self.method = f"{self.diagnostics.sampler}, {self.shape[0]} × {self.shape[1]:,} draws, seed {seed}"

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The draws as an ``xarray.DataTree``, for ArviZ. It is made once, by ``to_idata()``.

        Examples
        --------
        >>> fit = hm.examples.eight_schools().fit(seed=1)
        >>> fit.idata.posterior["theta"].shape
        (4, 1000, 8)
        """
        return self.to_idata()

    def to_idata(self, new_groups: bool = False) -> "xr.DataTree":
        """A fresh ``idata``.

        Parameters
        ----------
        new_groups
            Draw the replicates for new groups, as LOO-PIT needs, and not for the fitted ones.

        Returns
        -------
        xarray.DataTree
            ``posterior`` and ``observed_data`` and, where the model has them, ``sample_stats``,
            ``posterior_predictive``, ``log_likelihood``, ``prior`` and ``log_prior``.

        Examples
        --------
        >>> fit = hm.examples.eight_schools().fit(seed=1)
        >>> "posterior_predictive" in fit.to_idata(new_groups=True).children
        True
        """
        from hiermodels.results.idata import Simulation

        if new_groups:
            self.solution.require_population("A new group")
        simulation = Simulation(self.model.hierarchy, self.solution.drawn(), self.shape, self.seed, new_groups)
        return simulation.tree(self.run.statistics, {"inference_library": "hiermodels", "method": self.method})

    def validate(self, exact: Posterior | None = None) -> validation.Validation:
        """Compare five quantiles of each hyperparameter, and of some groups, with an answer computed another way.

        That is the exact posterior or, where there is no grid, importance sampling on the NumPy density. The threshold
        allows for the number of comparisons: a correct fit fails about once in a thousand.

        Parameters
        ----------
        exact
            The exact posterior, if you have it already.

        Returns
        -------
        Validation
            The verdict, and each comparison.

        Examples
        --------
        >>> hm.examples.eight_schools().fit(seed=1).validate().ok
        True
        """
        with Progress("Validating"):
            return validation.validate(self.solution, self.shape, None if exact is None else exact.solution)

    def verdict(self) -> tuple[bool, str]:
        return self.diagnostics.ok, self.diagnostics.advice

    def save(self, path: PathLike) -> Path:
        from hiermodels.results import saving

        with Progress("Saving"):
            return saving.save_fit(self, path)


def sample(model: "Model", settings: sampling.Settings, seed: seeds.Seed) -> Fit:
    settings.check()
    model.hierarchy.require_proper()
    seed = seeds.as_integer(seed)
    with Progress("Fitting"):
        sampled = sampling.sample(model.hierarchy.integrator, settings, seed)
    stated: dict[str, Any] = {"draws": int(settings.draws), "chains": int(settings.chains)}
    if sampled.diagnostics.attempts and (settings.tune is not None or settings.target_accept is not None):
        stated |= {name: sampled.diagnostics.attempts[0][name] for name in ("tune", "target_accept")}
    return Fit(model, sampled, seed, stated)
