"""A meta-analysis as users ask about it, and the same model fitted to some of its studies."""

import html
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hiermodels.data.dataset import Dataset
from hiermodels.errors import DataError
from hiermodels.evidence import each_study
from hiermodels.hierarchy import Hierarchy
from hiermodels.progress import Progress
from hiermodels.questions import decisions, meta
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution
from hiermodels.questions.wording import Wording

MOST_REFITS = 2000
REFIT_COLUMNS = ["studies", *meta.LIMITS, "p_below", "prediction_lower", "prediction_upper", "tau", "I2"]


def _some_studies(data: Dataset, kept: np.ndarray) -> Dataset:
    values = {role: column[kept] for role, column in data.values.items()}
    return replace(data, labels=data.labels[kept], codes=np.arange(len(kept)), values=values)


class MetaAnalysis:
    """What ``posterior.meta_analysis()`` returns. Print it for the findings.

    Attributes
    ----------
    findings : Findings
        The pooled effect, the prediction interval, tau and I², as a table, sentences or a mapping.

    Examples
    --------
    >>> hm.examples.eight_schools().exact().meta_analysis()
    Pooled effect: 7.89 (-2.09 to 18.2); P(pooled effect < 0) = 0.056.
    95% prediction interval for a new study's effect: -12.4 to 28.9.
    Heterogeneity: tau = 5.24 (0.243 to 20.8), I² = 17% (0% to 76%).
    """

    def __init__(self, solution: Solution, rebuild: Callable[[Dataset], Hierarchy], prob: float, scale: Scale) -> None:
        meta.require(solution, "A meta-analysis")
        self._solution, self._rebuild, self._prob, self._scale = solution, rebuild, prob, scale
        self.findings = self._findings(solution)

    def _findings(self, solution: Solution) -> meta.Findings:
        found = meta.findings(solution, self._prob, self._scale)
        assert found is not None
        return found

    def studies(self) -> pd.DataFrame:
        """The numbers of the forest plot.

        Returns
        -------
        DataFrame
            By study: its own estimate ``observed``, with the normal interval ``observed_lower`` to ``observed_upper``;
            the shrunken ``median``, ``lower`` and ``upper``; and its ``weight``, which is NaN with several levels or
            heavy tails.

        Examples
        --------
        >>> review = hm.examples.eight_schools().exact().meta_analysis()
        >>> review.studies().loc["A", ["observed", "median", "weight"]].round(1).tolist()
        [28.0, 10.2, 0.1]
        """
        return each_study.table(self._solution, self._prob, self._scale)

    def small_study_effects(self) -> pd.DataFrame:
        """Two regressions of the estimates on their standard errors, and on any covariates.

        A small p-value says that small studies differ from large ones, as they do under publication bias. With under
        ten studies there is little power.

        Returns
        -------
        DataFrame
            The rows "random effects" and "Egger", with the ``slope``, its ``statistic``, ``df`` and ``p_value``; and
            ``limit``, the effect that the line gives a study with no error, from ``limit_lower`` to ``limit_upper``.

        Examples
        --------
        >>> review = hm.examples.eight_schools().exact().meta_analysis()
        >>> review.small_study_effects()["p_value"].round(2).to_dict()
        {'random effects': 0.57, 'Egger': 0.53}
        """
        return each_study.small_study_effects(self._solution, self._prob, self._scale)

    def subset(self, studies: Sequence[Any]) -> meta.Findings | None:
        """The analysis of some studies alone. It needs one effect a study, and no covariates.

        Parameters
        ----------
        studies
            Their labels.

        Returns
        -------
        Findings or None
            None if their posterior is improper.

        Examples
        --------
        >>> review = hm.examples.eight_schools().exact().meta_analysis()
        >>> print(review.subset(list("BCDEFGH")).table.loc["pooled effect", "median"].round(1))
        6.1
        """
        self._require_refits("A subset's analysis")
        return self._refit(np.unique(self._positions(studies)))

    def leave_one_out(self) -> pd.DataFrame:
        """The analysis without each study in turn. It needs one effect a study, and no covariates.

        Returns
        -------
        DataFrame
            By the study left out: the number of ``studies``; the pooled effect's ``median``, ``lower`` and ``upper``;
            ``p_below``, its probability of being below no effect; ``prediction_lower`` and ``prediction_upper``; and
            the medians of ``tau`` and ``I2``. A row is NaN where the other studies leave it improper.

        Examples
        --------
        >>> review = hm.examples.eight_schools().exact().meta_analysis()
        >>> review.leave_one_out()["median"].head(3).round(1).to_dict()
        {'A': 6.1, 'B': 7.9, 'C': 8.8}
        """
        self._require_refits("Leaving one study out")
        everyone = np.arange(self._solution.layout.row_count)
        return self._refits(everyone, lambda step: np.delete(everyone, step))

    def cumulative(self, order: Sequence[Any] | None = None) -> pd.DataFrame:
        """The analysis as each study is added. It needs one effect a study, and no covariates.

        Parameters
        ----------
        order
            Every study's label, once. The default is the data's order.

        Returns
        -------
        DataFrame
            By the study added, the columns of ``leave_one_out``. Under a flat prior on tau, the first two rows are NaN.

        Examples
        --------
        >>> review = hm.examples.eight_schools().exact().meta_analysis()
        >>> review.cumulative()["median"].tail(3).round(1).to_dict()
        {'F': 5.5, 'G': 7.6, 'H': 7.9}
        """
        self._require_refits("A cumulative analysis")
        count = self._solution.layout.row_count
        positions = np.arange(count) if order is None else self._positions(order)
        if not np.array_equal(np.sort(positions), np.arange(count)):
            raise DataError(f"order must hold the label of each of the {count:,} studies, once.")
        return self._refits(positions, lambda step: positions[: step + 1])

    def _positions(self, studies: Sequence[Any]) -> np.ndarray:
        return decisions.locate(self._solution.layout, self._solution.layout.effect(), list(studies))

    def _require_refits(self, question: str) -> None:
        self._solution.require_uncertainty(question)
        if self._solution.layout.covariates or not self._solution.layout.fitted.by_group:
            raise ValueError(
                f"{question} needs one effect a study and no covariates. For each study's influence in this model, "
                "see outliers()."
            )

    def _refit(self, kept: np.ndarray) -> meta.Findings | None:
        if not len(kept):
            return None
        hierarchy = self._rebuild(_some_studies(self._solution.hierarchy.data, kept))
        return None if hierarchy.impropriety else self._findings(self._solution.related(hierarchy))

    def _refits(self, positions: np.ndarray, kept: Callable[[int], np.ndarray]) -> pd.DataFrame:
        if len(positions) > MOST_REFITS:
            raise ValueError(f"{len(positions):,} studies is past the limit of {MOST_REFITS:,} refits. See outliers().")
        rows = []
        with Progress("Refitting") as progress:
            for step in range(len(positions)):
                progress.update(step / len(positions))
                rows.append({"studies": len(kept(step))} | _row(self._refit(kept(step))))
        layout = self._solution.layout
        return pd.DataFrame(rows, index=layout.labels(layout.effect())[positions], columns=REFIT_COLUMNS)

    def _sentences(self) -> list[str]:
        pooled, *others = self.findings.sentences()
        return [Wording(self._solution).doubted(pooled, centre=True), *others]

    def __repr__(self) -> str:
        return "\n".join(self._sentences())

    def _repr_html_(self) -> str:
        return f"<p>{'<br>'.join(map(html.escape, self._sentences()))}</p>"


def _row(found: meta.Findings | None) -> dict[Any, float]:
    if found is None:
        return {}
    table = found.table.reindex([meta.POOLED, meta.PREDICTION, meta.TAU, meta.I_SQUARED])
    return table.loc[meta.POOLED].to_dict() | {
        "p_below": np.nan if found.probability is None else found.probability,
        "prediction_lower": table["lower"][meta.PREDICTION],
        "prediction_upper": table["upper"][meta.PREDICTION],
        "tau": table["median"][meta.TAU],
        "I2": table["median"][meta.I_SQUARED],
    }
