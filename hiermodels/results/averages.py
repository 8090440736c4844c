"""The questions that average over rows, as users ask them. ``Posterior`` inherits them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from hiermodels.data.layout import Effect
from hiermodels.data.scope import POPULATION, ScopeOptions
from hiermodels.inference.ladder import interval
from hiermodels.questions import contrasts, explained, joint_tests, means, survival, tables
from hiermodels.questions.risk_difference import risk_difference
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution

type Columns = str | Sequence[str] | None
type Values = Mapping[str, Any] | None


class Averages:
    solution: Solution

    def _effect(self, parameter: str | None = None, time: Any = None) -> Effect:
        self.solution.require_groups("A question about groups")
        return self.solution.layout.effect(parameter, time)

    def _shown(self, table: pd.DataFrame) -> pd.DataFrame:
        return tables.without_fixed_limits(self.solution, table)

    def means(
        self,
        by: Columns = None,
        at: Values = None,
        prob: float = 0.95,
        *,
        over: Any = None,
        weights: str | None = None,
        groups: str = POPULATION,
        scale: Scale = None,
    ) -> pd.DataFrame:
        """The mean outcome, risk or rate by arm, subgroup, time or group: marginal means.

        It sets the columns of ``by`` and ``at`` in every fitted row, finds each row's expected outcome, and averages.
        Rows of counts are weighted by their trials or exposure, and extra zeros count. An ordinal outcome gives each
        category's probability.

        Parameters
        ----------
        by
            One or more predictors or grouping columns, with a row of the answer for each value. A group that is named
            has its own effect, and keeps the predictors that are constant within it.
        at
            A value, or several, for each of some columns. Values of a measured outcome ask for the probability of
            exceeding them. For an ordinal outcome, they choose categories, or "mean" asks for the mean score.
        prob
            The probability inside each equal-tailed interval.
        over
            A table to average over in place of the fitted rows, such as a census. Its grouping columns name their
            groups, and ``by`` splits it by any column that it has.
        weights
            The column of ``over`` that weights its rows. The default is the trials or exposure, if it has them.
        groups
            For the factors that are not named: "population" averages over their groups, "typical" sets their effects
            to zero, and "new" gives them one new group's.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        DataFrame
            For each combination of ``by`` and ``at``: ``median``, ``lower``, ``upper``, ``mean`` and ``sd``.
            ``attrs["meaning"]`` says what was held and what was averaged, and is printed below the table.

        Examples
        --------
        >>> growth = hm.multilevel(hm.datasets.rat_growth(), "weight ~ day + (1 | rat)").exact()
        >>> growth.means(at={"day": [8, 36]}).round()
             median  lower  upper   mean   sd
        day
        8     156.0  150.0  162.0  156.0  3.0
        36    329.0  323.0  335.0  329.0  3.0
        Mean weight, for each day. Effects of rat are averaged over their population.
        """
        return self._shown(
            means.means(
                self.solution, ScopeOptions(by, at, over, weights, groups, each_category=True), interval(prob), scale
            )
        )

    def contrast(
        self,
        a: Any,
        b: Any,
        parameter: str | None = None,
        prob: float = 0.95,
        *,
        covariate: str | None = None,
        by: Columns = None,
        at: Values = None,
        over: Any = None,
        weights: str | None = None,
        groups: str = POPULATION,
        time: Any = None,
        scale: Scale = None,
    ) -> pd.DataFrame:
        """Compare two groups, or the mean outcome at two values of a covariate.

        Parameters
        ----------
        a, b
            Two labels or, with ``covariate``, two of its values.
        parameter
            For growth, "intercept" or "slope". The default is the slope, unless ``at``, ``by`` or ``over`` gives the
            time. For the groups of a multilevel model, a factor or a term.
        prob
            The probability inside each equal-tailed interval.
        covariate
            The column that is set to ``a`` and to ``b`` in every row.
        by, at, over, weights, groups
            As for ``means``. With any of these, two groups are compared by their mean outcomes too.
        time
            For growth, ask about the level at this time.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        DataFrame
            The rows ``difference`` (a − b) and, where it has a meaning, ``ratio`` (a / b), for each cell of ``by``
            and ``at``. They have the columns of ``means``, and the ``probability`` that a > b. Spike and slab adds
            ``p_equal``.

        Examples
        --------
        >>> schools = hm.examples.eight_schools().exact()
        >>> print(schools.contrast("A", "C").loc["difference", "probability"].round(1))
        0.7
        """
        options = ScopeOptions(by, at, over, weights, groups, each_category=True)
        return self._shown(
            contrasts.contrast(self.solution, a, b, covariate, parameter, time, options, interval(prob), scale)
        )

    def pairwise(
        self,
        column: str,
        by: Columns = None,
        at: Values = None,
        prob: float = 0.95,
        *,
        against: Any = None,
        ratio: bool = False,
        split: bool = False,
        over: Any = None,
        weights: str | None = None,
        groups: str = POPULATION,
        scale: Scale = None,
    ) -> pd.DataFrame:
        """Differences in the mean outcome between the values of a column: pairwise comparisons and simple effects.

        Parameters
        ----------
        column
            A predictor or a grouping column. For a number, ``at`` may choose its values.
        by, at, over, weights, groups
            As for ``means``.
        prob
            The probability inside each equal-tailed interval.
        against
            The value to compare each other one with. By default there is a row for every pair.
        ratio
            Give ratios in place of differences.
        split
            Compare the parts into which the column splits ``over``, in place of setting it in every row.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.

        Returns
        -------
        DataFrame
            By ``by``, ``at``, the column's value and the one that it is ``against``: the columns of ``means``, and the
            ``probability`` that the first is higher. Where groups have their own effects, ``fdr`` is the expected
            share of wrong directions if this row and all surer ones are flagged.

        Examples
        --------
        >>> growth = hm.multilevel(hm.datasets.rat_growth(), "weight ~ C(day) + (1 | rat)").exact()
        >>> growth.pairwise("day", against=8)["median"].round().to_dict()
        {(15, 8): 50.0, (22, 8): 93.0, (29, 8): 137.0, (36, 8): 173.0}
        """
        options = ScopeOptions(by, at, over, weights, groups, each_category=True)
        return self._shown(
            contrasts.pairwise(self.solution, column, options, against, ratio, split, interval(prob), scale)
        )

    def slopes(
        self,
        column: str,
        by: Columns = None,
        at: Values = None,
        prob: float = 0.95,
        *,
        over: Any = None,
        weights: str | None = None,
        groups: str = POPULATION,
        scale: Scale = None,
    ) -> pd.DataFrame:
        """The change in the mean outcome for one more unit of a number, averaged over the rows: marginal effects.

        Parameters
        ----------
        column
            A numeric predictor. Its slope runs through every curve and interaction that it is in.
        by, at, over, weights, groups
            As for ``means``. By a factor, each group has its whole slope, and not its deviation.
        prob
            The probability inside each equal-tailed interval.
        scale
            A multiplier. For an outcome that is a logarithm, "exp" gives the factor for each unit.

        Returns
        -------
        DataFrame
            As for ``means``.

        Examples
        --------
        >>> growth = hm.multilevel(hm.datasets.rat_growth(), "weight ~ day + I(day**2) + (1 | rat)").exact()
        >>> growth.slopes("day", at={"day": [8, 36]})["median"].round(1).to_dict()
        {8: 7.3, 36: 5.1}
        """
        return self._shown(
            means.slopes(
                self.solution,
                column,
                ScopeOptions(by, at, over, weights, groups, each_category=True),
                interval(prob),
                scale,
            )
        )

    def survival(
        self,
        times: Any = None,
        by: Columns = None,
        at: Values = None,
        prob: float = 0.95,
        *,
        over: Any = None,
        weights: str | None = None,
        groups: str = POPULATION,
    ) -> pd.DataFrame:
        """The probability of lasting beyond each of some times: the survival or reliability curve.

        To compare two arms at a time, give the outcome's column in ``at`` to ``contrast``.

        Parameters
        ----------
        times
            One or several. The default is a few round ones that span the data.
        by, at, over, weights, groups
            As for ``means``.
        prob
            The probability inside each equal-tailed interval.

        Returns
        -------
        DataFrame
            As for ``means``, for each time.

        Examples
        --------
        >>> lives = {"hours": [31, 47, 55, 62, 70, 84, 90, 118], "lot": list("aaabbbcc")}
        >>> fit = hm.multilevel(lives, "hours ~ 1 + (1 | lot)", family="lognormal").exact()
        >>> fit.survival([40, 65])["median"].round(1).to_dict()
        {40: 0.8, 65: 0.5}
        """
        return self._shown(
            survival.curve(self.solution, times, ScopeOptions(by, at, over, weights, groups), interval(prob))
        )

    def survival_time(
        self,
        surviving: float = 0.5,
        by: Columns = None,
        at: Values = None,
        prob: float = 0.95,
        *,
        over: Any = None,
        weights: str | None = None,
        groups: str = POPULATION,
    ) -> pd.DataFrame:
        """The time at which the survival curve falls to some share: by default, the median time.

        Parameters
        ----------
        surviving
            The share that lasts longer. An engineer's B10 life is 0.9.
        by, at, over, weights, groups
            As for ``means``.
        prob
            The probability inside each equal-tailed interval.

        Returns
        -------
        DataFrame
            As for ``means``, with no mean or sd. Its meaning says if a time lies beyond the data.

        Examples
        --------
        >>> lives = {"hours": [31, 47, 55, 62, 70, 84, 90, 118], "lot": list("aaabbbcc")}
        >>> fit = hm.multilevel(lives, "hours ~ 1 + (1 | lot)", family="lognormal").exact()
        >>> print(fit.survival_time()["median"].round(-1).item())
        70.0
        """
        options = ScopeOptions(by, at, over, weights, groups)
        return self._shown(survival.time_to(self.solution, surviving, options, interval(prob)))

    def joint_test(
        self,
        term: str | None = None,
        *,
        by: Columns = None,
        at: Values = None,
        over: Any = None,
        weights: str | None = None,
        groups: str = POPULATION,
    ) -> pd.DataFrame:
        """Whether a term, such as a category with all its levels, could have no effect on the link scale.

        A main effect is averaged over the terms that it interacts with, so no reference level or zero changes it.

        Parameters
        ----------
        term
            A term's name. The default is every term whose columns are not in ``by`` or ``at``.
        by, at, over, weights, groups
            As for ``means``.

        Returns
        -------
        DataFrame
            By term, for each cell of ``by`` and ``at``: ``df``, the number of differences tested; ``chi2``, the
            squared Mahalanobis distance of zero from their posterior mean; and ``p_value``, the posterior probability
            of lying farther out, which is never less than the chi-squared tail.

        Examples
        --------
        >>> growth = hm.multilevel(hm.datasets.rat_growth(), "weight ~ day + (1 | rat)").exact()
        >>> print(growth.joint_test().loc["day", "p_value"] < 0.001)
        True
        """
        return joint_tests.joint_test(self.solution, term, ScopeOptions(by, at, over, weights, groups))

    def r2(
        self,
        prob: float = 0.95,
        *,
        by: Columns = None,
        at: Values = None,
        over: Any = None,
        weights: str | None = None,
        groups: str = POPULATION,
    ) -> pd.DataFrame:
        """The share of the variance that the model explains, on the link scale (Nakagawa and Schielzeth, 2013).

        Parameters
        ----------
        prob
            The probability inside each equal-tailed interval.
        by, at, over, weights, groups
            As for ``means``. A column that is set no longer varies, so it explains nothing. Groups count by their
            population's variance, or with "typical" not at all.

        Returns
        -------
        DataFrame
            The rows ``marginal``, for the covariates alone, and ``conditional``, with the groups too. They have the
            columns of ``means``.

        Examples
        --------
        >>> growth = hm.multilevel(hm.datasets.rat_growth(), "weight ~ day + (1 | rat)").exact()
        >>> growth.r2()["median"].round(2).to_dict()
        {'marginal': 0.93, 'conditional': 0.98}
        """
        return self._shown(explained.r2(self.solution, ScopeOptions(by, at, over, weights, groups), interval(prob)))

    def risk_difference(
        self,
        control_risk: float | Sequence[float],
        prob: float = 0.95,
        *,
        by: Columns = None,
        at: Values = None,
        scale: Scale = None,
    ) -> pd.DataFrame:
        """For two-arm studies, the treated risk minus the control risk, where the control risk is as you state.

        Parameters
        ----------
        control_risk
            One or several risks, on the display scale. With exposures, they are rates.
        prob
            The probability inside each equal-tailed interval.
        by, at
            As for ``means``.
        scale
            A multiplier, such as 1000 for risks per 1,000.

        Returns
        -------
        DataFrame
            By control risk and ``study``: a "typical" one, which has the pooled ratio, and a "new" one. They have the
            columns of ``means``, and the ``probability`` that the treated risk is higher.

        Examples
        --------
        >>> events = {"treated_events": [4, 9, 12, 6], "control_events": [9, 15, 26, 11]}
        >>> trials = hm.two_arm(events | {"treated_total": 100, "control_total": 100}).exact()
        >>> print(trials.risk_difference(20, scale=100).loc[(20, "typical"), "median"].round())
        -10.0
        """
        return self._shown(risk_difference(self.solution, control_risk, ScopeOptions(by, at), interval(prob), scale))

    def new_group(
        self, prob: float = 0.95, *, scale: Scale = None, covariates: Mapping[str, Any] | None = None, **named: Any
    ) -> pd.DataFrame:
        """The effect of a group that has not been seen.

        Parameters
        ----------
        prob
            The probability inside each equal-tailed interval.
        scale
            The display scale: a multiplier, "exp", "tanh" or "expit". See ``Posterior.population``.
        covariates
            The new group's covariates, by name. Any that are left out are averaged over the fitted rows.
        **named
            The same by keyword, such as ``dose=20``.

        Returns
        -------
        DataFrame
            The five for each of the group's effects.

        Examples
        --------
        >>> rats = hm.examples.rat_tumors().exact()
        >>> rats.new_group(scale=100).round()
                   median  lower  upper  mean   sd
        parameter
        theta        13.0    2.0   36.0  14.0  9.0
        Rate (tumors / rats) × 100. It is for one new experiment.
        """
        return self._shown(means.new_group(self.solution, {**(covariates or {}), **named}, interval(prob), scale))
