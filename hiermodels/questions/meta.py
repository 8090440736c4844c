"""What a meta-analysis reports, under the words of that field."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hiermodels.data.query import Query
from hiermodels.formatting import number
from hiermodels.inference import ladder
from hiermodels.parameters import Points
from hiermodels.questions import means, summaries
from hiermodels.questions import scale as scales
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution

POOLED, PREDICTION, TAU, I_SQUARED = "pooled effect", "prediction interval", "tau", "I²"
LIMITS = ["median", "lower", "upper"]
SCORES = np.linspace(-4, 4, 81)


def is_meta_analysis(solution: Solution) -> bool:
    """Whether the rows are studies' effects with known errors, from a population whose centre is their pooled one."""
    hierarchy, layout = solution.hierarchy, solution.layout
    if not (hierarchy.has_known_errors and hierarchy.pooling.has_centre and hierarchy.null is None):
        return False
    # Raw measurements under a given sigma are several rows to one observed mean.
    return layout.fitted.by_group or layout.observed(layout.effect()) is None


def require(solution: Solution, question: str) -> None:
    if not is_meta_analysis(solution):
        raise ValueError(
            f"{question} needs studies with a pooled effect: normal_normal(estimate=, se=), two_arm, or multilevel "
            "with se= or variance=, and neither pooling='none' nor population='spike_slab'."
        )


def _centre(solution: Solution) -> Query:
    """The mean over the studies' covariates."""
    return means.typical(solution).rows


def _pooled(solution: Solution, probs: np.ndarray) -> np.ndarray:
    if centre := solution.layout.effect().centre:
        return summaries.of_parameter(solution, centre, probs)
    return summaries.of_query(solution, _centre(solution), probs)[:, 0]


def _probability_below_zero(solution: Solution) -> float:
    centre = solution.layout.effect().centre
    if centre is None or solution.is_integrated(centre):
        return float(summaries.chance(solution, _centre(solution), 0.0, below=True)[0])
    # A sum over a grid's nodes would move in steps, so the smooth quantiles are inverted.
    quantiles = _pooled(solution, special.ndtr(SCORES))[:-2]
    return float(special.ndtr(np.interp(0, quantiles, SCORES, left=-np.inf, right=np.inf)))


def _heterogeneity(solution: Solution, probs: np.ndarray) -> dict[str, np.ndarray]:
    """With several levels, tau is the sd of them all together."""
    try:
        measures = solution.hierarchy.heterogeneity()
    # A population with very heavy tails has no variance, and so no I².
    except ValueError:
        measures = {}

    def total_sd(points: Points) -> np.ndarray:
        return np.sqrt(sum(measure.function(points) ** 2 for measure in measures.values() if measure.has_unit))

    effect = solution.layout.effect()
    if effect.centre and effect.spread:
        rows = {TAU: summaries.of_parameter(solution, effect.spread, probs)}
    else:
        rows = {TAU: summaries.of_function(solution, total_sd, probs, (False, False))}
    if "I2" in measures:
        rows[I_SQUARED] = summaries.of_function(solution, measures["I2"].function, probs, (True, True))
    return rows


@dataclass(frozen=True)
class Findings:
    """A meta-analysis in a few numbers.

    Attributes
    ----------
    table : DataFrame
        The ``median``, ``lower`` and ``upper`` of the pooled effect and, unless pooling is complete, of a new study's
        effect (the prediction interval), tau and I².
    probability : float or None
        That the pooled effect is below no effect. It is None for proportions, and under empirical Bayes.
    prob, scale
        The intervals' probability, and the display scale.
    is_adjusted : bool
        Whether there are covariates, over which the pooled effect is averaged.

    Examples
    --------
    >>> review = hm.examples.eight_schools().exact().meta_analysis()
    >>> round(review.findings.probability, 2)
    0.06
    """

    table: pd.DataFrame
    probability: float | None
    prob: float
    scale: Scale
    is_adjusted: bool

    @property
    def probability_label(self) -> str:
        return f"P(pooled effect < {scales.null(self.scale) or 0:g})"

    def _limits(self, name: str) -> list[str]:
        row = self.table.loc[name]
        if name == I_SQUARED:
            return [f"{value:.0%}" for value in row]
        return [number(value, row["upper"] - row["lower"], least=3) for value in row]

    def _with_interval(self, name: str) -> str:
        median, lower, upper = self._limits(name)
        return median if lower == upper else f"{median} ({lower} to {upper})"

    def heterogeneity_text(self) -> str:
        """Such as "tau = 0.6 (0.37 to 1.1), I² = 93% (84% to 98%)"."""
        names = [name for name in (TAU, I_SQUARED) if name in self.table.index]
        return ", ".join(f"{name} = {self._with_interval(name)}" for name in names)

    def probability_text(self) -> str:
        if self.probability is None:
            return ""
        if not 0.001 <= self.probability <= 0.999:
            return f"{self.probability_label} {'< 0.001' if self.probability < 0.5 else '> 0.999'}"
        return f"{self.probability_label} = {self.probability:.3f}"

    def sentences(self) -> list[str]:
        """The findings in words.

        Returns
        -------
        list of str
            The pooled effect, then any prediction interval and heterogeneity.

        Examples
        --------
        >>> review = hm.examples.eight_schools().exact().meta_analysis()
        >>> review.findings.sentences()[0]
        'Pooled effect: 7.89 (-2.09 to 18.2); P(pooled effect < 0) = 0.056.'
        """
        where = ", averaged over the covariates" if self.is_adjusted else ""
        pooled = f"Pooled effect{where}: {self._with_interval(POOLED)}"
        lines = ["; ".join(filter(None, [pooled, self.probability_text()])) + "."]
        if PREDICTION in self.table.index:
            _, lower, upper = self._limits(PREDICTION)
            lines.append(f"{100 * self.prob:g}% prediction interval for a new study's effect: {lower} to {upper}.")
            lines.append(f"{'Residual h' if self.is_adjusted else 'H'}eterogeneity: {self.heterogeneity_text()}.")
        return lines

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, for JSON.

        Returns
        -------
        dict
            ``pooled_effect``, ``prediction_interval``, ``tau`` and ``I2``, each a mapping of its median and limits, or
            None; the value of ``no_effect``; and ``p_pooled_below_no_effect``.

        Examples
        --------
        >>> review = hm.examples.eight_schools().exact().meta_analysis()
        >>> round(review.findings.to_dict()["I2"]["median"], 2)
        0.17
        """
        keys = {POOLED: "pooled_effect", PREDICTION: "prediction_interval", TAU: "tau", I_SQUARED: "I2"}
        rows: Mapping[Any, Any] = self.table.to_dict("index")
        return {key: rows.get(name) for name, key in keys.items()} | {
            "no_effect": scales.null(self.scale),
            "p_pooled_below_no_effect": self.probability,
        }


def findings(solution: Solution, prob: float = 0.95, scale: Scale = None) -> Findings | None:
    """The pooled effect, the prediction interval, tau and I², or None where the model is no meta-analysis."""
    if not is_meta_analysis(solution):
        return None
    scales.check(scale, solution.hierarchy)
    probs = ladder.interval(prob)
    rows = {POOLED: scales.summary(_pooled(solution, probs), scale)}
    if solution.hierarchy.pooling.has_spread:
        new = means.new_group(solution, {}, probs, scale).loc["theta", ["lower", "median", "upper", "mean", "sd"]]
        rows |= {PREDICTION: new.to_numpy()} | _heterogeneity(solution, probs)
        rows[TAU] = scales.summary(rows[TAU], None if scales.is_curved(scale) else scale)
    probability = None if solution.is_fixed or scales.null(scale) is None else _probability_below_zero(solution)
    table = summaries.frame(rows, "quantity")[LIMITS]
    return Findings(table, probability, prob, scale, bool(solution.layout.covariates))
