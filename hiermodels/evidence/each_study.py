"""Each study's own estimate, and the regression of those on their standard errors.

If small studies with dull results go unpublished, the estimates drift with their standard errors. Egger et al. (1997)
test that slope with a multiplicative dispersion, and Sterne and Egger (2005) with an additive tau², here by REML. These
are metafor's ``regtest`` with ``model="lm"`` and with its default.

A log odds ratio and its standard error are correlated even when nothing is hidden. So counts enter as efficient scores
over their information, which depends on the margins alone (after Harbord, Egger and Sterne, 2006).
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from hiermodels.inference import ladder
from hiermodels.questions import scale as scales
from hiermodels.questions import summaries, tables
from hiermodels.questions.scale import Scale
from hiermodels.questions.solution import Solution


class Estimates(NamedTuple):
    """For each row, on the scale of the fit. NaN where a study has none."""

    estimate: np.ndarray
    se: np.ndarray


def own_estimates(solution: Solution) -> Estimates:
    layout = solution.layout
    if observed := layout.observed(layout.effect()):
        return Estimates(observed[0], observed[1] ** -0.5)
    return Estimates(layout.fitted.outcome, layout.fitted.size)


def funnel_estimates(solution: Solution) -> Estimates:
    """The studies' own estimates. For counts, one scoring step from the pooled effect, which a zero cell also has."""
    likelihood, fitted = solution.hierarchy.likelihood, solution.layout.fitted
    if not likelihood.discrete:
        return own_estimates(solution)
    pooled = summaries.of_parameter(solution, str(solution.layout.effect().centre), ladder.interval(0.95))
    centre = ladder.five(pooled)["median"]
    expected, information = likelihood.moments({}, np.full(len(fitted.outcome), centre), fitted.size)
    information = np.where(information > 0, information, np.nan)
    return Estimates(centre + (fitted.outcome - expected) / information, information**-0.5)


def table(solution: Solution, prob: float, scale: Scale) -> pd.DataFrame:
    layout, probs, own = solution.layout, ladder.interval(prob), own_estimates(solution)
    margin = special.ndtri((1 + prob) / 2) * own.se
    shrunken = ladder.five(summaries.of_query(solution, layout.rows, probs))
    columns = {"observed": own.estimate, "observed_lower": own.estimate - margin}
    columns |= {"observed_upper": own.estimate + margin} | {name: shrunken[name] for name in ladder.FIVE[:3]}
    columns = {name: scales.shown(values, scale) for name, values in columns.items()}
    try:
        with np.errstate(invalid="ignore"):
            columns["weight"] = tables.weights(solution).to_numpy()
    # With several levels or heavy tails, the pooled effect is no fixed weighting of the studies.
    except ValueError:
        columns["weight"] = np.full(len(margin), np.nan)
    return pd.DataFrame(columns, index=layout.labels(layout.effect())[layout.fitted.levels])


class _Regression(NamedTuple):
    coefficients: np.ndarray
    se: np.ndarray
    misfit: float
    restricted_deviance: float


def _regress(design: np.ndarray, outcome: np.ndarray, variances: np.ndarray) -> _Regression:
    root = variances**-0.5
    orthogonal, triangle = np.linalg.qr(design * root[:, None])
    inverse = np.linalg.inv(triangle)
    coefficients = inverse @ (orthogonal.T @ (root * outcome))
    misfit = float(((outcome - design @ coefficients) ** 2 / variances).sum())
    deviance = misfit + np.log(variances).sum() + 2 * np.log(np.abs(np.diag(triangle))).sum()
    return _Regression(coefficients, np.linalg.norm(inverse, axis=1), misfit, deviance)


def _reml(design: np.ndarray, outcome: np.ndarray, variances: np.ndarray) -> _Regression:
    from scipy import optimize

    def deviance(tau: float) -> float:
        return _regress(design, outcome, variances + tau**2).restricted_deviance

    # There may be two minima, so a scan comes first.
    smallest = np.sqrt(variances.min())
    taus = np.append(0, np.geomspace(smallest / 100, 10 * (np.ptp(outcome) + smallest), 60))
    best = int(np.argmin([deviance(tau) for tau in taus]))
    bounds = taus[max(best - 1, 0)], taus[min(best + 1, len(taus) - 1)]
    tau = optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-8 * bounds[1]}).x
    return _regress(design, outcome, variances + tau**2)


def small_study_effects(solution: Solution, prob: float, scale: Scale) -> pd.DataFrame:
    layout = solution.layout
    if not layout.fitted.by_group:
        raise ValueError(
            "The regression for small-study effects takes the estimates as independent, and a multilevel model's are "
            "not. Add the column of standard errors to the formula, and read its coefficient."
        )
    estimate, se = funnel_estimates(solution)
    known = np.isfinite(se)
    design = np.column_stack([layout.groups(layout.effect()).coefficients, se])[known]
    estimate, se, freedom = estimate[known], se[known], len(design) - design.shape[1]
    if freedom < 1 or np.linalg.matrix_rank(design / np.maximum(np.abs(design).max(axis=0), 1e-300)) < design.shape[1]:
        raise ValueError(
            f"The regression for small-study effects needs at least {design.shape[1] + 1} informative studies, "
            "whose standard errors differ."
        )
    egger = _regress(design, estimate, se**2)
    fits = {
        "random effects": (_reml(design, estimate, se**2), np.inf),
        "Egger": (egger._replace(se=egger.se * np.sqrt(egger.misfit / freedom)), freedom),
    }
    rows = {}
    for name, (fit, df) in fits.items():
        with np.errstate(all="ignore"):
            statistic = fit.coefficients[-1] / fit.se[-1]
        limits = fit.coefficients[0] + special.stdtrit(df, (1 + prob) / 2) * fit.se[0] * np.array([0, -1, 1])
        p_value = 2 * special.stdtr(df, -abs(statistic))
        rows[name] = fit.coefficients[-1], statistic, df, p_value, *scales.shown(limits, scale)
    columns = ["slope", "statistic", "df", "p_value", "limit", "limit_lower", "limit_upper"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("test")
