"""A model: data, family, priors and pooling, as an immutable value."""

import dataclasses
import html
from collections.abc import Mapping
from dataclasses import InitVar, dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from hiermodels import hierarchies
from hiermodels import priors as prior_kinds
from hiermodels.errors import check_choice, check_whole, listing
from hiermodels.graphs.settings import double_precision
from hiermodels.hierarchy import Equation, Hierarchy
from hiermodels.inference import grid, sampling
from hiermodels.inference.nuts import Sampler
from hiermodels.priors import Prior
from hiermodels.progress import Progress
from hiermodels.questions import simulation
from hiermodels.results import exact, fit
from hiermodels.results.exact import EmpiricalBayes, Exact
from hiermodels.results.fit import Fit
from hiermodels.seeds import Seed, as_integer, stream
from hiermodels.text import printable

type Priors = Mapping[str, Prior | str] | str | None


def freeze_priors(priors: Priors) -> str | tuple[tuple[str, Prior], ...]:
    if priors is None or isinstance(priors, str):
        check_choice("priors", priors or "default", ("default", "textbook"))
        return priors or "default"
    if not isinstance(priors, Mapping):
        raise TypeError(
            f"priors must be 'textbook' or a mapping such as {{'tau': hm.priors.HalfNormal(1)}}, not {priors!r}."
        )
    parsed = {name: prior_kinds.parse(prior) if isinstance(prior, str) else prior for name, prior in priors.items()}
    for name, prior in parsed.items():
        if not isinstance(prior, Prior):
            raise TypeError(f"The prior for {name!r} must be one of hm.priors, such as HalfNormal(1), not {prior!r}.")
    return tuple(parsed.items()) or "default"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Data, a family, priors and a pooling, as an immutable value that can be pickled.

    A builder returns one. Print it to see its equations.

    Attributes
    ----------
    family : str
        The builder's name.
    pooling : str
        "partial", "complete" or "none".

    Examples
    --------
    >>> hm.examples.eight_schools()
    Normal-normal model of 8 groups, partial pooling
        effect[j] ~ Normal(theta[j], se[j]²)
        theta[j] ~ Normal(mu, tau²)
        mu ~ Flat()
        tau ~ Flat()
    """

    family: str
    dataset: Any
    options: tuple[tuple[str, Any], ...]
    given_priors: str | tuple[tuple[str, Prior], ...]
    pooling: str
    lenient: InitVar[bool] = False

    def __post_init__(self, lenient: bool) -> None:
        """Bad data and priors are refused here. ``lenient`` drops, and does not refuse, a prior that plays no part."""
        if self.pooling == "none" and getattr(self.dataset, "covariates", None):
            raise ValueError("Covariates move the population's centre, and pooling='none' has none. Leave them out.")
        hierarchy = self.hierarchy
        if isinstance(self.given_priors, str):
            return
        if (unused := [name for name, _ in self.given_priors if name not in self.priors]) and not lenient:
            used = f"It uses priors on {listing(list(self.priors))}." if self.priors else "It takes no priors."
            raise ValueError(
                f"A prior on {listing(unused)} plays no part with pooling={self.pooling!r}. {used} Leave the prior "
                "out, or choose another pooling."
            )
        if unused:
            object.__setattr__(self, "given_priors", tuple(hierarchy.given.items()) or "default")

    @cached_property
    def hierarchy(self) -> Hierarchy:
        given = self.given_priors if isinstance(self.given_priors, str) else dict(self.given_priors)
        return hierarchies.assemble(self.family, self.dataset, dict(self.options), given, self.pooling)

    @cached_property
    def solvable(self) -> Hierarchy:
        """The hierarchy for methods that cannot sample effects."""
        return self.hierarchy.without_sampled_effects()

    @property
    def title(self) -> str:
        """The kind of model, its size and its pooling.

        Examples
        --------
        >>> hm.examples.pumps().title
        'Gamma-Poisson model of 10 groups, partial pooling'
        """
        hierarchy = self.hierarchy
        event = "" if hierarchy.event is None else f" for the event {hierarchy.outcome_words},"
        return f"{hierarchy.title} model{event} of {hierarchy.size_words}, {hierarchy.pooling.words}"

    @property
    def data(self) -> pd.DataFrame:
        """The rows that the model uses, as they were read.

        Examples
        --------
        >>> hm.examples.eight_schools().data.head(2)
          school  effect    se
        0      A    28.0  15.0
        1      B     8.0  10.0
        """
        return self.dataset.to_frame()

    @property
    def priors(self) -> dict[str, Prior]:
        """The prior on each hyperparameter that plays a part, by name.

        Examples
        --------
        >>> hm.examples.pumps().priors
        {'alpha': Exponential(1), 'beta': Gamma(0.1, 1)}
        """
        return dict(self.hierarchy.parameters.priors)

    @property
    def notes(self) -> list[str]:
        """Sentences on how the data were read, such as which rows were left out.

        Examples
        --------
        >>> hm.beta_binomial(successes=[3, 5, None, 9], trials=[20, 20, 20, 20], missing="drop").notes
        ['Dropped 1 of 4 rows with missing values.']
        """
        return [*self.dataset.notes, *self.hierarchy.notes()]

    def replace(self, *, priors: Priors = None, pooling: str | None = None) -> "Model":
        """The same rows with other priors or another pooling.

        Parameters
        ----------
        priors
            "textbook", "default", or a mapping from names to priors. It takes the place of all that were given before.
        pooling
            "partial", "complete" or "none". Priors that it has no use for are left out, and with "none" so are any
            covariates.

        Returns
        -------
        Model
            A new model.

        Examples
        --------
        >>> hm.examples.eight_schools().replace(priors={"tau": hm.priors.HalfNormal(5)}).priors
        {'mu': Flat(), 'tau': HalfNormal(5)}
        """
        given, dataset = self.given_priors if priors is None else freeze_priors(priors), self.dataset
        if pooling == "none" and getattr(dataset, "covariates", None):
            coefficients, dataset = (
                self.hierarchy.parameters.coefficients,
                dataclasses.replace(dataset, covariates={}, reference={}),
            )
            if not isinstance(given, str):
                given = tuple((name, prior) for name, prior in given if name not in coefficients) or "default"
        # The correlation between old default priors on a category's coefficients goes with those priors.
        options = tuple(pair for pair in self.options if pair[0] != "shared_reference" or not isinstance(priors, str))
        return Model(self.family, dataset, options, given, pooling or self.pooling, lenient=priors is None)

    def revised(self, **changes: Any) -> Hierarchy:
        return self.replace(**changes).hierarchy

    def fit(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: Seed = None,
        *,
        tune: int | None = None,
        target_accept: float | None = None,
        cores: int | None = None,
    ) -> Fit:
        """Sample the posterior with NUTS, on a graph from which the group effects are integrated out.

        A run that fails its diagnostics is repeated with stricter settings, unless ``tune`` or ``target_accept`` is
        given. A fit that still fails warns with ``ConvergenceWarning``. The first fit of each kind of model compiles,
        once.

        Parameters
        ----------
        draws
            The number of draws kept from each chain.
        chains
            The number of chains.
        seed
            A whole number or a NumPy ``Generator``. By default one is chosen, and kept as ``fit.seed``.
        tune
            The number of warm-up steps in each chain.
        target_accept
            The acceptance rate at which the step size aims.
        cores
            The number of threads that run the chains. It never changes the draws.

        Returns
        -------
        Fit
            The posterior, with its draws and diagnostics.

        Raises
        ------
        ImproperPosteriorError
            If the priors and data define no distribution.

        Examples
        --------
        >>> fit = hm.examples.eight_schools().fit(seed=1)
        >>> fit.diagnostics.ok
        True
        """
        result = fit.sample(self, sampling.Settings(draws, chains, tune, target_accept, cores), seed)
        result.warn_if_doubtful(result.diagnostics.ok)
        return result

    def exact(self, bounds: Any = None, points: Any = None) -> Exact:
        """The posterior by quadrature, on a grid that finds its own range and resolution. PyMC is not loaded.

        Parameters
        ----------
        bounds
            A (lower, upper) pair for each of ``Exact.coordinates``. The result is then the textbook's step function on
            that box.
        points
            With ``bounds``, the number of points: one for all axes, or one for each.

        Returns
        -------
        Exact
            The posterior, with no Monte Carlo error.

        Raises
        ------
        NoExactSolutionError
            If the model has too many parameters for a grid.
        ImproperPosteriorError
            If the priors and data define no distribution.

        Examples
        --------
        >>> hm.examples.eight_schools().exact().population()["median"].round(1).to_dict()
        {'mu': 7.9, 'tau': 5.2}
        """
        return exact.solve(self, bounds, points)

    def empirical_bayes(self) -> EmpiricalBayes:
        """The maximum likelihood fit, as lme4 gives it with ``REML=FALSE``. Priors play no part.

        The spreads are fixed at their estimates, and the centre and the coefficients have Wald intervals. A beta or a
        gamma population with no covariates is fixed whole. What is fixed has NaN limits, and the other intervals make
        no allowance for it, so they are too narrow with few groups.

        Returns
        -------
        Posterior
            It also has ``sample``, as an ``Exact`` does.

        Examples
        --------
        >>> hm.examples.eight_schools().empirical_bayes().population()["median"].round(1).to_dict()
        {'mu': 7.7, 'tau': 0.0}
        """
        if self.pooling == "none":
            raise ValueError("Empirical Bayes estimates a population, and pooling='none' has none.")
        self.hierarchy.require_maximum()
        with Progress("Maximising the likelihood"):
            return exact.estimate(self)

    def mass_by_range(self, steps: int = 6) -> pd.DataFrame:
        """The log of the unnormalised posterior mass in ever larger boxes, which keeps growing if it is improper.

        Parameters
        ----------
        steps
            The number of boxes. Each is twice as wide as the last.

        Returns
        -------
        DataFrame
            By ``half_width``, how far the box reaches each way from a rough estimate, in logs (logits, if bounded) of
            the parameters: its ``log_mass``, and ``log_added``, the log of what it adds to the box before.

        Examples
        --------
        >>> hm.examples.eight_schools().mass_by_range(4)["log_mass"].round(1).tolist()
        [-25.3, -25.1, -25.1, -25.1]
        """
        check_whole("steps", steps)
        layout = self.hierarchy.layout
        groups = len(layout.labels(layout.effect()))
        return pd.DataFrame(grid.mass_by_range(self.solvable.integrator, groups, steps)).set_index("half_width")

    def simulate(
        self, values: Mapping[str, float] | None = None, new_data: Any = None, *, seed: Seed = None, **named: float
    ) -> pd.DataFrame:
        """New data from the model, for a power study or a check of the prior. Every group is drawn afresh.

        Parameters
        ----------
        values
            The parameters' values, under the names that ``population()`` gives them, such as
            ``fit.population()["median"]``. Any that are left out are drawn from their priors, which must be proper.
        new_data
            The rows to simulate, as for ``predict``. The default is the model's own.
        seed
            A whole number or a NumPy ``Generator``.
        **named
            Values by keyword, such as ``tau=5``. They take the place of any in ``values``.

        Returns
        -------
        DataFrame
            The rows with a simulated outcome, ready for the builder. ``attrs["values"]`` has every parameter's value.

        Examples
        --------
        >>> hm.examples.eight_schools().simulate(mu=8, tau=5, seed=1).columns.tolist()
        ['school', 'effect', 'se']
        """
        given, rng = {**dict({} if values is None else values), **named}, stream(as_integer(seed), "simulate")
        return simulation.simulate(self.hierarchy, self.data, new_data, given, rng)

    def to_pymc(self, marginal: bool = False, *, likelihood: bool = True) -> Any:
        """The model as a PyMC graph, to inspect or to extend.

        Parameters
        ----------
        marginal
            Give the graph that ``fit()`` samples, with the group effects integrated out. Where nothing is left to
            sample, it is the joint graph.
        likelihood
            False leaves the observed variable out of the joint graph, so that you can add your own on ``eta``.

        Returns
        -------
        pymc.Model
            By default the joint graph, with a variable for the effects, and the linear predictor as ``eta``. That
            includes any offset, such as the logarithm of the exposure.

        Examples
        --------
        >>> "theta" in hm.examples.pumps().to_pymc().named_vars
        True
        """
        if marginal and not likelihood:
            raise ValueError("The marginal graph has its likelihood built in. For likelihood=False, use the joint one.")
        if likelihood:
            self.hierarchy.require_proper()
        integrator = self.hierarchy.integrator
        with double_precision():
            if marginal and integrator.parameters.dimensions:
                from hiermodels.graphs.marginal import build

                return build(integrator, Sampler(integrator).density.arrays)
            return self.hierarchy.joint_graph(likelihood)

    def equations(self) -> list[Equation]:
        """The model's lines, from the data up to the priors.

        Returns
        -------
        list of Equation
            Each has a variable's ``name``, its distribution as ``text``, and the ``parents`` that it depends on.

        Examples
        --------
        >>> hm.examples.eight_schools().equations()[1].text
        'theta[j] ~ Normal(mu, tau²)'
        """
        return self.hierarchy.equations() + [Equation(name, f"{name} ~ {prior}") for name, prior in self.priors.items()]

    def diagram(self) -> Any:
        """The model's equations as a diagram.

        Returns
        -------
        graphviz.Digraph
            A notebook draws it, if the Graphviz program is installed.

        Examples
        --------
        >>> "theta[j]" in hm.examples.pumps().diagram().source
        True
        """
        import graphviz

        data, *rest = equations = self.equations()
        nodes, diagram = {line.name: f"node{i}" for i, line in enumerate(rest, 1)}, graphviz.Digraph()
        labels = self.hierarchy.layout.labels(self.hierarchy.layout.effect())
        with diagram.subgraph(name="cluster") as plate:
            plate.attr(
                label=graphviz.escape(f"{labels.name} ({len(labels):,})"),
                labeljust="r",
                labelloc="b",
            )
            for i, line in enumerate(equations):
                text = graphviz.nohtml(
                    graphviz.escape(line.text)
                    .replace(", where ", r"\n")
                    .replace(", with ", r"\n")
                    .replace(" ~ ", r"\n~ ")
                )
                shape = {"shape": "box", "style": "rounded,filled" if line is data else "rounded"}
                (diagram if line.role == "population" else plate).node(f"node{i}", text, **shape)
                diagram.edges((nodes[parent], f"node{i}") for parent in line.parents)
        return diagram

    def __repr__(self) -> str:
        lines = [
            self.title,
            *(f"    {line.text}" for line in self.equations()),
            *self.notes,
            self.hierarchy.impropriety,
        ]
        return printable("\n".join(filter(None, lines)))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def _identity(self) -> tuple[Any, ...]:
        return self.family, self.options, self.pooling, frozenset(self.priors.items())

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Model) and self._identity() == other._identity() and self.data.equals(other.data)):
            return False
        own, others = (getattr(model.dataset, "relations", {}) for model in (self, other))
        return own.keys() == others.keys() and all(own[name].equals(others[name]) for name in own)

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.family, self.dataset, self.options, self.given_priors, self.pooling)
