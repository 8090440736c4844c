"""Whether measurements scatter as their family says: in shape, by covariate, and from group to group.

A row's quantile residual is the normal score of its place in its own distribution (Dunn and Smyth, 1996). At one draw
from the posterior these are independent and standard normal, if the model is right (Yuan and Johnson, 2012). A censored
row gets a random place in its tail. Where residuals are correlated, a row's distribution is given the earlier ones.
"""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from hiermodels.checks import unequal_variance
from hiermodels.checks.base import Check, bonferroni
from hiermodels.data import calls
from hiermodels.data.formula import editing, limits, quote
from hiermodels.data.formula.series import US
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.data.query import ZERO, further_factor
from hiermodels.errors import listing
from hiermodels.families import FAMILIES
from hiermodels.families.continuous import Continuous
from hiermodels.parameters import take

if TYPE_CHECKING:
    from hiermodels.questions.solution import Solution

LEVEL = 0.002
FEWEST_ROWS = 20
# These do no harm: a skewness, an excess kurtosis, and the sd over the rows of the log of their scale.
HARMLESS_SKEW, HARMLESS_KURTOSIS, HARMLESS_SCALE = 0.25, 1.0, 0.1
# Skew is measured within so many sds, so that it is not that of a few outliers.
CLIP = 2.5
MOST_TERMS, MOST_RATINGS = 3, 11


def quantile_residuals(solution: "Solution", family: Continuous) -> tuple[np.ndarray, np.ndarray]:
    """Each row's linear predictor at one draw, and its residual there, which is NaN for an extra zero."""
    layout, rng = solution.layout, np.random.default_rng(0)
    points, eta = solution.conditional.predictors(take(solution.drawn(), slice(1)), layout.rows, rng)
    if (residuals := solution.hierarchy.residuals) and layout.occasions:
        steps = residuals.innovations(layout.occasions).at(points)
        return eta[0], steps.whitened((family.link.forward(layout.outcome) - eta).T)[:, 0]
    with np.errstate(all="ignore"):
        own, outcome = family.own_values(points, layout.size), family.link.forward(layout.outcome)
        below, above = (family.log_tail(outcome, eta, own, np.full(1, side))[0] for side in (-1.0, 1.0))
    is_low = below < above
    if layout.censored is not None:
        is_low, shares = np.where(layout.censored, layout.censored < 0, is_low), np.log(rng.random(len(outcome)))
        below, above = below + shares * (layout.censored < 0), above + shares * (layout.censored > 0)
    scores = np.where(is_low, special.ndtri_exp(below), -special.ndtri_exp(above))
    return eta[0], np.where(np.isfinite(outcome), scores, np.nan)


def _call(layout: FormulaLayout, family: str, formula: str | None = None) -> str:
    rows = layout.design.rows
    formula = formula or rows.formula
    if (scale := FAMILIES[family].scale) and scale != layout.family.scale:
        formula = editing.with_scale_named(formula, scale)
    kept = {name: column for name, column in rows.keywords.items() if name != "weights"}
    return calls.with_formula(formula, family=family, **kept)


def _for_skew(layout: FormulaLayout, is_right: bool) -> str:
    """The family that the outcome's values allow."""
    y, name, formula = layout.outcome, layout.family.name, layout.design.rows.formula
    if layout.occasions:
        if is_right and layout.link.is_identity and layout.log_base is None and y.min() > 0:
            return f"Use {_call(layout, 'lognormal')}"
    elif layout.link.is_exponential:
        others = ["lognormal"] if is_right else ["gamma", "weibull"]
        better = [own for own in others if own != name and not (own == "weibull" and y.min() == 0)]
        if better and not (name == "weibull" and not is_right):
            return f"Try {_call(layout, better[0])}"
    elif layout.link.is_identity and layout.log_base is None:
        is_plain = layout.censored is None and not layout.scheme.further
        if is_plain and len(np.unique(y)) <= MOST_RATINGS:
            return f"For ratings, use {_call(layout, 'ordinal')}"
        if y.min() >= 0 and (is_right or y.max() < 1):
            with_zeros = editing.with_further(formula, ZERO, ["1"]) if y.min() == 0 else formula
            counts = " For counts, use family='negative_binomial'." * bool(
                is_plain and y.min() == 0 and (y % 1 == 0).all()
            )
            return f"Use {_call(layout, 'lognormal' if is_right else 'beta', with_zeros)}{counts}"
    return "Look for a transformation of the outcome, or a limit at which it is censored (censored=)."


def _shape(layout: FormulaLayout, scores: np.ndarray, evened: np.ndarray) -> list[Check]:
    """Skew brings some kurtosis with it, and so does unequal variance, which is taken out of the ``evened`` scores."""
    from scipy import stats

    clipped = np.clip(scores, *(np.median(scores) + np.array([-CLIP, CLIP]) * scores.std()))
    skew, kurtosis = stats.skew(clipped), stats.kurtosis(evened)
    message = (
        f"The rows are skewed, with a longer {'upper' if skew > 0 else 'lower'} tail than the family allows, so "
        f"predictions and the extreme groups are off. {_for_skew(layout, bool(skew > 0))}"
    )
    p_value = stats.skewtest(clipped).pvalue if abs(skew) > HARMLESS_SKEW else 1.0
    if (of_skew := Check("skew", float(p_value), message, level=LEVEL)).failed or not layout.family.has_variance:
        return [of_skew]
    cure, outcome = "See whether the extreme rows are mistakes.", layout.scheme.formula.outcome.node
    if layout.link.is_identity and not layout.occasions:
        cure = f"Use {_call(layout, 'student_t')}"
    elif (
        layout.link.is_exponential
        and layout.outcome.min() > 0
        and not (ZERO in layout.scheme.further or layout.occasions)
    ):
        logged = editing.with_outcome(layout.design.rows.formula, f"log({outcome.text})")
        cure = f"Use {_call(layout, 'student_t', logged)}"
    message = f"The rows have heavier tails than the family allows, so a few of them sway the estimates. {cure}"
    p_value = stats.kurtosistest(evened, alternative="greater").pvalue if kurtosis > HARMLESS_KURTOSIS else 1.0
    return [of_skew, Check("heavy tails", float(p_value), message, level=LEVEL)]


class MainEffect(NamedTuple):
    """A term as it is written, the data's columns that it uses, and where its own lie in the design."""

    text: str
    predictors: Collection[str]
    places: slice


def main_effects(layout: FormulaLayout) -> Iterator[MainEffect]:
    """Each that the formula of any scale lacks."""
    start, further = 0, layout.scheme.further.get(str(layout.family.scale), ())
    known = {name for term in further for name in term.predictors}
    for term in layout.scheme.fixed:
        places, start = slice(start, start + term.width), start + term.width
        if len(term.parts) == 1 and term.width and not known & set(term.predictors):
            yield MainEffect(term.parts[0].variable.node.text, term.predictors, places)


def _by_covariate(layout: FormulaLayout, scores: np.ndarray, used: np.ndarray) -> tuple[list[Check], np.ndarray]:
    """The test of Fligner and Killeen (1976), which heavy tails do not set off, and the scores evened out."""
    from scipy import stats

    sizes = special.ndtri((1 + stats.rankdata(np.abs(scores)) / (len(scores) + 1)) / 2)
    sizes, tests, log_scales = sizes - sizes.mean(), {}, {}
    for text, _, places in main_effects(layout):
        columns = layout.design.columns[used, places]
        centred = columns - columns.mean(axis=0)
        scaled = centred / (np.ptp(centred, axis=0) + 1e-300)
        slopes, _, rank, _ = np.linalg.lstsq(scaled, sizes)
        fitted = scaled @ slopes
        # A normal's mean size grows by this much for each unit in the log of its sd.
        log_scales[text] = fitted / np.sqrt(2 / np.pi)
        is_harmless = not rank or log_scales[text].std() < HARMLESS_SCALE
        tests[text] = 1.0 if is_harmless else float(special.chdtrc(rank, fitted @ fitted / sizes.var()))
    if not tests:
        return [], scores
    p_value, failed = bonferroni(tests, LEVEL)
    failed, scale = failed[:MOST_TERMS], str(layout.family.scale)
    cure = f"Use the formula {listing([editing.with_further(layout.design.rows.formula, scale, failed or ['1'])])}."
    if series := layout.design.series:
        cure = "Transform the outcome, or fit parts of the data apart."
        if (
            series.term.kind != US
            and len(np.unique(series.times)) <= limits.VISITS
            and series.term.time in "".join(failed)
        ):
            by_visit = editing.with_series(layout.design.rows.formula, US, series.term.time, series.term.columns)
            cure = f"Use the formula {listing([by_visit])}."
    message = (
        f"How widely the rows scatter depends on {' and '.join(failed)}, but the model's {scale} does not, so some "
        f"intervals are too narrow and others too wide. {cure}"
    )
    evened = scores / np.exp(log_scales[failed[0]]) if failed else scores
    return [Check("variance by covariate", p_value, message, level=LEVEL)], evened


def _by_group(layout: FormulaLayout, scores: np.ndarray, used: np.ndarray) -> list[Check]:
    factor, scale = layout.largest, str(layout.family.scale)
    if further_factor(scale, factor.name) in layout.groupings or layout.occasions:
        return []
    term = f"(1 | {':'.join(map(quote, layout.groupings[factor.name]))})"
    cure = f"use the formula {listing([editing.with_further(layout.design.rows.formula, scale, [term])])}"
    if layout.link.is_identity and layout.log_base is None and layout.outcome.min() > 0:
        cure += ", or model the logarithm (family='lognormal') if the higher groups scatter more"
    squares, counts = (np.bincount(factor.codes[used], x, len(factor.labels)) for x in (scores**2, None))
    return unequal_variance.check(layout.labels(layout.effect()), squares, counts, cure)


def check(solution: "Solution", layout: FormulaLayout, family: Continuous) -> list[Check]:
    _, scores = quantile_residuals(solution, family)
    used = np.isfinite(scores)
    scores = scores[used]
    if len(scores) < FEWEST_ROWS or not np.ptp(scores):
        return _by_group(layout, scores, used)
    of_covariates, evened = _by_covariate(layout, scores, used)
    of_shape = _shape(layout, scores, evened)
    # The family that cures skew also changes how the variance goes with the mean.
    return of_shape if of_shape[0].failed else [*of_shape, *of_covariates, *_by_group(layout, evened, used)]
