"""The questions, as users ask them. Each method turns names into a query, and hands that to ``questions``."""

import platform
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from hiermodels import __version__
from hiermodels.data.scope import ScopeOptions
from hiermodels.errors import ConvergenceWarning, PriorWarning, warn
from hiermodels.evidence import borrowing
from hiermodels.evidence.mixture_prior import MixturePrior
from hiermodels.evidence.review import MetaAnalysis
from hiermodels.inference.ladder import interval
from hiermodels.inference.points import Source
from hiermodels.io.writing import PathLike
from hiermodels.parameters import Points, variable_name
from hiermodels.progress import Progress
from hiermodels.questions import (
    cautions,
    cross_validation,
    decisions,
    leave_one_out,
    marginal_likelihood,
    meaning,
    prediction,
    profiling,
    ranking,
    sensitivity,
    summary,
    tables,
)
from hiermodels.questions.scale import Scale
from hiermodels.questions.sensitivity import Sensitivity
from hiermodels.questions.solution import Solution
from hiermodels.questions.summary import Summary
from hiermodels.results.averages import Averages, Columns
from hiermodels.seeds import Seed

if TYPE_CHECKING:
    import xarray as xr

    from hiermodels.model import Model


class Posterior(Averages):
    """The questions that a fit, an exact solution and an empirical Bayes estimate all answer, by the same code.

    Print it for its ``summary()``. Most tables have "the five" columns: the ``median``, the ``lower`` and ``upper``
    limits of an equal-tailed interval, the ``mean`` and the ``sd``. A moment that does not exist is NaN.

    Attributes
    ----------
    model : Model
        The model that was solved.
    method : str
        How it was solved.
    seed : int
        The seed of its draws. Answers that use random numbers take theirs from it, so they repeat.

    Examples
    --------
    >>> schools = hm.examples.eight_schools().exact()
    >>> schools.model.title
    'Normal-normal model of 8 groups, partial pooling'
    """

    method = "Posterior"
    is_fixed = False
    libraries: tuple[str, ...] = ("numpy", "scipy")

    def __init__(self, model: "Model", source: Source, seed: int = 0, drawn: Points | None = None) -> None:
        self.model, self.seed = model, seed
        hierarchy = model.hierarchy if source.integrator is model.hierarchy.integrator else model.solvable
        self.solution = Solution(hierarchy, source, model.revised, seed, is_fixed=self.is_fixed, drawn=drawn)

    # Tables

    def population(self, prob: float = 0.95, *, scale: Scale = None) -> pd.DataFrame:
        """The hyperparameters and any coefficients.

        Parameters
        ----------
        prob
            The probability inside each equal-tailed interval.
        scale
            Changes the numbers shown. A multiplier, such as 1000, gives rates per 1,000. "exp" shows log ratios as
            ratios, and the coefficients of a model of counts as odds or rate ratios. "tanh" is for Fisher's z, and
            "expit" for logits.

        Returns
        -------
        DataFrame
            By parameter: ``median``, ``lower``, ``upper``, ``mean`` and ``sd``.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.population().round(1)
                   median  lower  upper  mean   sd
        parameter
        mu            7.9   -2.1   18.2   7.9  5.2
        tau           5.2    0.2   20.8   6.6  5.7
        """
        return self._shown(tables.population(self.solution, interval(prob), scale))

    def groups(self, parameter: str | None = None, prob: float = 0.95, *, scale: Scale = None) -> pd.DataFrame:
        """Each group's effect.

        Parameters
        ----------
        parameter
            For growth, "intercept" or "slope"; with neither, the index is (label, parameter) and holds both. For a
            multilevel model, a factor's name for its whole units, or a term such as "ses|school" for its own
            deviations. Both are on the link scale. The default is the factor with the most levels.
        prob
            The probability inside each equal-tailed interval.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        DataFrame
            By label: the group's data, its own estimate ``observed`` (in one-level models), the five, and
            ``shrinkage``, the population's share in the estimate. Spike and slab adds ``p_effect``, the probability of
            any effect.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.groups()[["observed", "median", "shrinkage"]].head(2).round(1)
                observed  median  shrinkage
        school
        A           28.0    10.2        0.8
        B            8.0     7.9        0.7
        """
        self.solution.require_groups("groups()")
        effects = self.solution.layout.unnamed if parameter is None else [self._effect(parameter)]
        if len(effects) > 1:
            return self._shown(tables.stacked_groups(self.solution, effects, interval(prob), scale))
        table = tables.groups(self.solution, effects[0], interval(prob), scale)
        return self._shown(meaning.of_groups(self.solution, effects[0], table, scale))

    def heterogeneity(self, prob: float = 0.95, *, scale: Scale = None) -> pd.DataFrame:
        """How much the groups differ.

        Parameters
        ----------
        prob
            The probability inside each equal-tailed interval.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        DataFrame
            The five for each effect's sd between groups, and for ``I2`` or each level's share of the variance, from 0
            to 1.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.heterogeneity()["median"].round(2).to_dict()
        {'sd_theta': 5.24, 'I2': 0.17}
        """
        return self._shown(tables.heterogeneity(self.solution, interval(prob), scale))

    def weights(self) -> pd.Series:
        """Each study's share of the total precision 1/(se² + tau²), averaged over the posterior.

        It is for a normal population with one estimate or mean a group.

        Returns
        -------
        Series
            By label. The weights sum to 1.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.weights().head(3).round(2).to_dict()
        {'A': 0.08, 'B': 0.16, 'C': 0.08}
        """
        return tables.weights(self.solution)

    def standardized(
        self, parameter: str | None = None, prob: float = 0.95, *, against: str = "typical", scale: Scale = None
    ) -> pd.DataFrame:
        """For counts, each group's risk-standardised ratio and rate, by indirect standardisation.

        The ratio is the group's predicted events over those expected of its rows. The rate is that times the
        standard's rate on all the rows.

        Parameters
        ----------
        parameter
            For a multilevel model, the factor to profile. The default has the most levels.
        prob
            The probability inside each equal-tailed interval.
        against
            The standard. "typical" is a typical group, "expected" is the model's own ``expected=`` column, and
            "overall" shares out the observed events, so that the standard's rate is the pooled one.
        scale
            A multiplier for the rates.

        Returns
        -------
        DataFrame
            By label: ``observed`` and ``expected`` events; ``ratio`` and ``rate``, each with its ``_lower`` and
            ``_upper`` limit; ``p_higher``, the probability of a ratio above 1; and the ``verdict``, "higher" or "lower"
            if the ratio's interval leaves out 1, and otherwise "as expected".

        Examples
        --------
        >>> wards = hm.beta_binomial(successes=[50, 48, 53, 47, 51, 120], trials=[500] * 6, group=list("ABCDEF"))
        >>> wards.exact().standardized().loc["F", "verdict"]
        'higher'
        """
        return self._shown(
            profiling.standardized(self.solution, self._effect(parameter), interval(prob), scale, against)
        )

    def meta_analysis(self, prob: float = 0.95, *, scale: Scale = None) -> MetaAnalysis:
        """The posterior as a meta-analysis reports it.

        It is for estimates with known errors, and for two-arm studies.

        Parameters
        ----------
        prob
            The probability inside each equal-tailed interval.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        MetaAnalysis
            The pooled effect, the prediction interval and I², with leave-one-out, cumulative and small-study tables.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.meta_analysis().findings.table["median"].round(1).to_dict()
        {'pooled effect': 7.9, 'prediction interval': 7.8, 'tau': 5.2, 'I²': 0.2}
        """
        return MetaAnalysis(self.solution, lambda rows: replace(self.model, dataset=rows).hierarchy, prob, scale)

    # Prediction

    def predict(self, new_data: Any, prob: float = 0.95, *, effect: bool = False, scale: Scale = None) -> pd.DataFrame:
        """Future observations, from fitted groups or new ones.

        Parameters
        ----------
        new_data
            A table with the fit's columns for the group and for the trials, exposure, standard error or time. A label
            that was not in the fit, or a row with no label column, is a new group, and needs its covariates. A
            fitted group keeps those that are constant within groups.
        prob
            The probability inside each equal-tailed interval.
        effect
            Give the underlying rate, mean or curve in place of a noisy observation.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        DataFrame
            For each row: its inputs, whether its group was ``seen``, the five, and for counts ``p_zero``, the
            probability of no events.

        Examples
        --------
        >>> pumps = hm.examples.pumps().exact()
        >>> pumps.predict({"pump": [1, "spare"], "time": 10})[["pump", "seen", "median", "p_zero"]].round(1)
            pump   seen  median  p_zero
        0      1   True     0.0     0.6
        1  spare  False     4.0     0.2
        """
        probs = interval(prob)
        rows = prediction.request(self.solution, new_data, effect)
        return self._shown(prediction.predict(self.solution, rows, probs, effect, scale))

    def predict_draws(
        self, new_data: Any, draws: int = 4000, *, effect: bool = False, seed: Seed = None
    ) -> "xr.DataArray":
        """Joint draws of future observations.

        Parameters
        ----------
        new_data
            As for ``predict``.
        draws
            The number of draws.
        effect
            Draw the underlying rate, mean or curve in place of a noisy observation.
        seed
            A whole number or a NumPy ``Generator``.

        Returns
        -------
        xarray.DataArray
            With the dimensions ``draw`` and ``row``.

        Examples
        --------
        >>> pumps = hm.examples.pumps().exact()
        >>> pumps.predict_draws({"pump": [1, "spare"], "time": 10}, draws=500).shape
        (500, 2)
        """
        rows = prediction.request(self.solution, new_data, effect, to_compare=effect)
        return prediction.predict_draws(self.solution, rows, draws, effect, seed)

    def predict_total(
        self, new_data: Any, prob: float = 0.95, *, effect: bool = False, draws: int | None = None, seed: Seed = None
    ) -> pd.Series:
        """The sum of future observations over all rows, from joint draws.

        Parameters
        ----------
        new_data
            As for ``predict``.
        prob
            The probability inside the interval, and on the safe side of each one-sided limit.
        effect
            Sum the true values, without the noise of observing them. For counts these are the expected events, and a
            row with no trials or exposure counts as one unit.
        draws
            The default is 40,000, falling to 1,000 for very many rows.
        seed
            A whole number or a NumPy ``Generator``.

        Returns
        -------
        Series
            The five; the one-sided limits ``at_least`` and ``at_most``; for counts ``p_zero``; and ``unseen_rows``, the
            number of rows from new groups.

        Examples
        --------
        >>> pumps = hm.examples.pumps().exact()
        >>> print(pumps.predict_total({"pump": [1, 2], "time": 10})["at_most"])
        5.0
        """
        rows = prediction.request(self.solution, new_data, effect)
        return prediction.predict_total(self.solution, rows, prob, draws, effect, seed)

    # Decisions

    def exceedance(
        self,
        threshold: float | str | None = None,
        parameter: str | None = None,
        *,
        adjusted: bool = False,
        below: bool = False,
        time: Any = None,
        scale: Scale = None,
    ) -> pd.DataFrame:
        """The probability that each group's effect is above a threshold.

        Where ``fdr`` is withheld, ``attrs["fdr_withheld"]`` has the reason. The shape that is checked is that of the
        effect asked about.

        Parameters
        ----------
        threshold
            A number on the display scale, or "centre" (the default) for the population's centre.
        parameter
            For growth, "intercept" or "slope" (the default). For a multilevel model, a factor or a term.
        adjusted
            Compare each group with its own expected value given its covariates. A number is then a margin over that, on
            the link scale.
        below
            Ask whether the effect is below the threshold.
        time
            For growth, ask about the level at this time.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        DataFrame
            By label: ``probability``, and ``fdr``, the expected share of false flags if this group and all more
            probable ones are flagged. If the population fails the check of its shape, ``fdr`` is NaN, with a warning.

        Examples
        --------
        >>> pumps = hm.examples.pumps().exact()
        >>> pumps.exceedance(0.5).query("fdr <= 0.05").index.tolist()
        [9, 10]
        """
        effect = self._effect(parameter, time)
        table = decisions.exceedance(self.solution, effect, threshold, adjusted, below, scale)
        return meaning.of_groups(self.solution, effect, table)

    def ranks(
        self,
        parameter: str | None = None,
        prob: float = 0.95,
        *,
        by: Columns = None,
        top: int | None = None,
        adjusted: bool = False,
        time: Any = None,
    ) -> pd.DataFrame:
        """Each group's rank, where 1 is the highest. A group with no data gets none.

        Under complete pooling every rank is equally likely. Past 40,000 groups, ranks in the middle of the table are
        rounded, by at most the number of groups over 40,000.

        Parameters
        ----------
        parameter
            For growth, "intercept" or "slope" (the default). For a multilevel model, a factor or a term.
        prob
            The probability inside each equal-tailed interval.
        by
            Rank within each level of these columns, such as the arms of each test. ``parameter`` is then the column
            whose values compete, by their mean outcome as in ``means``.
        top
            Add the probability of being among this many highest.
        adjusted
            Rank each group's distance from its own expected value given its covariates.
        time
            For growth, ask about the level at this time.

        Returns
        -------
        DataFrame
            By label: the rank's ``median``, ``lower`` and ``upper``, then ``p_highest``, ``p_lowest`` and, with
            ``top``, ``p_top``.

        Examples
        --------
        >>> pumps = hm.examples.pumps().exact()
        >>> print(pumps.ranks(top=3)["p_top"].idxmax())
        10
        """
        return ranking.ranks(self.solution, self._field(parameter, by, time, adjusted), prob, top)

    def _field(self, parameter: str | None, by: Columns, time: Any, adjusted: bool = False) -> ranking.Field:
        if by is None:
            return ranking.of_groups(self.solution, self._effect(parameter, time), adjusted)
        if adjusted:
            raise ValueError("With by=, units are ranked by their mean outcome. Leave out adjusted=.")
        return ranking.within(self.solution, parameter, time, ScopeOptions(by))

    def expected_loss(
        self,
        best: str = "highest",
        parameter: str | None = None,
        *,
        by: Columns = None,
        time: Any = None,
        scale: Scale = None,
    ) -> pd.Series:
        """How far each group's effect is expected to fall short of the best one.

        Parameters
        ----------
        best
            "highest" or "lowest".
        parameter
            For growth, "intercept" or "slope" (the default). For a multilevel model, a factor or a term.
        by
            Pick within each level of these columns, as for ``ranks``.
        time
            For growth, ask about the level at this time.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        Series
            By label. The smallest marks the group to pick.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.expected_loss().idxmin()
        'A'
        """
        return ranking.expected_loss(self.solution, self._field(parameter, by, time), best, scale)

    def as_prior(
        self,
        components: int | None = None,
        *,
        robust: float = 0.0,
        sigma: float | None = None,
        covariates: Mapping[str, Any] | None = None,
        **named: Any,
    ) -> MixturePrior:
        """The new group's distribution, as a prior for the next study: the meta-analytic-predictive prior.

        Parameters
        ----------
        components
            The default is the fewest, up to five, that fit to 0.003. One component is matched to the quantiles.
        robust
            The weight of a vague component.
        sigma
            For estimates with standard errors, the sd of one subject's outcome, which that component needs.
        covariates
            The new study's covariates, by name. Any that are left out are averaged over the fitted rows.
        **named
            The same by keyword.

        Returns
        -------
        MixturePrior
            A mixture of beta, gamma or normal distributions.

        Examples
        --------
        >>> rats = hm.examples.rat_tumors().exact()
        >>> rats.as_prior(components=1).components.round()
           weight  alpha  beta
        0     1.0    2.0  12.0
        """
        return borrowing.as_prior(self.solution, {**(covariates or {}), **named}, components, robust, sigma)

    # Checking the model

    def outliers(self, parameter: str | None = None, *, fdr: float = 0.05, time: Any = None) -> pd.DataFrame:
        """How surprising each group's data are, given all the other groups.

        It needs a fit or an exact posterior, as do ``loo``, ``sensitivity`` and ``joint_test``. For growth, the test of
        the whole line has no one-sided tails. For counts, a tail is exact for an intercept with Poisson rows or equal
        risks, and otherwise matches the total's mean and variance.

        Parameters
        ----------
        parameter
            For growth, "intercept" or "slope"; the default tests the whole line. For a multilevel model, a term.
        fdr
            The false-discovery rate at which groups are flagged.
        time
            For growth, ask about the level at this time.

        Returns
        -------
        DataFrame
            By label: ``lower_tail`` and ``upper_tail``, which count the observed value, so are valid for counts;
            ``p_value``, twice the smaller; ``q_value``, which allows for the number of groups (Benjamini–Hochberg);
            ``outlier``, whether that is at most ``fdr``; ``centre_shift``, how far the group moves the population's
            centre, on the link scale; and ``influence``, the Kullback–Leibler divergence that it causes in the
            hyperparameters.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.outliers()["p_value"].nsmallest(1).round(2).to_dict()
        {'A': 0.21}
        """
        whole = parameter is None and time is None and len(self.solution.layout.unnamed) > 1
        return leave_one_out.outliers(self.solution, self._effect(parameter, time), whole, fdr)

    def loo(self, by: str | None = None, *, details: bool = False) -> Any:
        """The log probability of each group's data, or each row, given all the rest.

        It warns if ArviZ's Pareto k says that some scores cannot be trusted.

        Parameters
        ----------
        by
            What to leave out: "row", or a factor. The default is the factor with the most levels.
        details
            Give a table, with each unit's diagnosis.

        Returns
        -------
        Series
            By label. Its sum is the score that ``hm.compare`` reports. With ``details`` it is a DataFrame of that
            ``elpd``; ``pareto_k``, which is NaN where none was needed; and whether the score is ``reliable``.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> print(schools.loo().sum().round(1))
        -31.3
        """
        table = cross_validation.scores(self.solution, by, diagnosed=100 if details else 0)
        if doubt := cross_validation.doubt(table):
            warn(doubt)
        return table if details else table["elpd"]

    def bayes_factor(self) -> float:
        """The Bayes factor for tau = 0 against this model.

        It needs a proper prior on tau itself (with several spreads, on each), and depends strongly on that prior.

        Returns
        -------
        float
            Above 1, the data favour complete pooling.

        Examples
        --------
        >>> model = hm.examples.eight_schools().replace(priors={"tau": hm.priors.HalfNormal(5)})
        >>> round(model.exact().bayes_factor(), 1)
        1.2
        """
        return marginal_likelihood.bayes_factor(self.solution)

    def sensitivity(self, prob: float = 0.95, *, scale: Scale = None) -> Sensitivity:
        """The centre, the spread and the new group under this prior and three others on tau, scaled to the data.

        The prior is said to drive the answer if an interval's limit moves by over a quarter of the narrowest interval.

        Parameters
        ----------
        prob
            The probability inside each equal-tailed interval.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        Sensitivity
            The results under each prior, and whether the choice matters.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.sensitivity().prior_driven
        True
        """
        return sensitivity.sensitivity(self.solution, interval(prob), scale)

    def checks(self) -> pd.DataFrame:
        """Tests of the model, where the data allow them, such as for omitted slopes, curvature and extra variation.

        Returns
        -------
        DataFrame
            By check: its ``p_value``, whether it ``failed``, and a ``message`` that says what to do if so.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> schools.checks()["failed"].to_dict()
        {'small-study effects': False, 'population shape': False}
        """
        return cautions.checks_table(self.solution)

    def cautions(self, thorough: bool = True) -> list[str]:
        """What a reader should know about the prior's role and the model's fit.

        Parameters
        ----------
        thorough
            False skips the comparison of your own priors with the data, which needs a refit.

        Returns
        -------
        list of str
            The warnings that the summary prints.

        Examples
        --------
        >>> hm.examples.eight_schools().exact().cautions()
        ["The prior drives the answer for a new group, ..."]
        """
        return cautions.cautions(self.solution, thorough)

    def verdict(self) -> tuple[bool, str]:
        """Whether the computation can be trusted. For the model's fit to the data, see ``cautions``.

        Returns
        -------
        tuple of bool and str
            The verdict, and a sentence on why.

        Examples
        --------
        >>> hm.examples.pumps().exact().verdict()
        (True, "The grid's estimated error is ...")
        """
        return True, ""

    def warn_if_doubtful(self, trusted: bool) -> None:
        if not trusted:
            warn(self.verdict()[1], ConvergenceWarning)
        if message := cautions.centre_far_from_groups(self.solution):
            warn(message, PriorWarning)

    # Output

    def summary(
        self, prob: float = 0.95, *, scale: Scale = None, rows: int | None = 20, brief: bool = False
    ) -> Summary:
        """The findings, the population, the groups and the priors, with a choice of interval and scale.

        Parameters
        ----------
        prob
            The probability inside each equal-tailed interval.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.
        rows
            Past this many groups, only the extremes are listed. None lists every group.
        brief
            For a multilevel model, leave out the groups, the priors and the parts of curves, as printing does.

        Returns
        -------
        Summary
            It prints as text, and as HTML in a notebook.

        Examples
        --------
        >>> pumps = hm.examples.pumps().exact()
        >>> pumps.summary(prob=0.9).title
        'Gamma-Poisson model of 10 groups, ...'
        """
        title = f"{self.model.title}. {self.method}."
        with Progress("Summarising"):
            return summary.summary(self.solution, title, self.model.notes, self.verdict(), prob, scale, rows, brief)

    def save(self, path: PathLike) -> Path:
        """Write a netCDF file that ``hm.load`` and ArviZ can open.

        Parameters
        ----------
        path
            Where to write. An old file is replaced only by a complete one.

        Returns
        -------
        Path
            The file.

        Examples
        --------
        >>> hm.examples.pumps().exact().save("pumps.nc").name
        'pumps.nc'
        """
        raise ValueError("Only the result of fit(), exact() or empirical_bayes() can be saved.")

    def report(
        self,
        path: PathLike,
        prob: float = 0.95,
        *,
        scale: Scale = None,
        title: str | None = None,
        outcome: str | None = None,
        unit: str | None = None,
    ) -> Path:
        """Write one HTML file, which works offline, with the findings, plots, tables and checks.

        Only the factor with the most levels is tested for outliers. Without JavaScript, the page lists the groups of
        ``summary()``.

        Parameters
        ----------
        path
            Where to write.
        prob
            The probability inside each equal-tailed interval.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.
        title
            The page's heading.
        outcome
            What is estimated, such as "death rate".
        unit
            Its unit on the display scale, such as "per 1,000 operations".

        Returns
        -------
        Path
            The file.

        Examples
        --------
        >>> pumps = hm.examples.pumps().exact()
        >>> pumps.report("pumps.html", outcome="failure rate", unit="per 1,000 hours").name
        'pumps.html'
        """
        from hiermodels import report  # Matplotlib is slow to import.

        return report.write(self, path, prob, scale, title, outcome, unit)

    @cached_property
    def labels(self) -> pd.Index:
        """The groups' labels, in order of first appearance. With several factors, those of the largest.

        Examples
        --------
        >>> hm.examples.eight_schools().exact().labels.tolist()
        ['A', 'B', 'C', 'D', 'E', 'F', 'G', 'H']
        """
        return self.solution.layout.labels(self.solution.layout.effect())

    @cached_property
    def versions(self) -> dict[str, str]:
        """The versions of the libraries that computed this, by name.

        Examples
        --------
        >>> list(hm.examples.eight_schools().exact().versions)
        ['hiermodels', 'python', 'numpy', 'scipy']
        """
        own = {"hiermodels": __version__, "python": platform.python_version()}
        return own | {name: version(name) for name in self.libraries}

    @property
    def hyperparameters(self) -> list[str]:
        """The hyperparameters' names in the draws, for ArviZ's ``var_names``.

        Examples
        --------
        >>> hm.examples.eight_schools().exact().hyperparameters
        ['mu', 'tau']
        """
        parameters = self.solution.parameters
        names = [variable_name(name) for name in parameters.names if name not in parameters.coefficients]
        return [*names, "coefficient"] if parameters.coefficients else names

    def __repr__(self) -> str:
        return repr(self.summary(brief=True))

    def _repr_html_(self) -> str:
        return self.summary(brief=True)._repr_html_()
