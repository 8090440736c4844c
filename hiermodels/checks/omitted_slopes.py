"""Whether a covariate's effect varies from group to group, in a formula that gives it one coefficient.

This is the score test for a variance component (Lin, 1997). Each level's residuals are regressed on the covariate,
after the level's own effects, and the squared slopes are weighted and summed. The sum's distribution is a scaled
chi-squared with the same two moments (Satterthwaite, 1946).
"""

from collections.abc import Collection, Iterator

import numpy as np
from scipy import special

from hiermodels.checks.base import Check, Doubt, bonferroni
from hiermodels.checks.covariates import Covariate, varying_within
from hiermodels.checks.within_levels import WithinLevels
from hiermodels.checks.working_model import WorkingModel
from hiermodels.data.formula import editing, limits
from hiermodels.data.multilevel import FormulaLayout
from hiermodels.errors import listing
from hiermodels.maths.arrays import determines, value_by_code

# A coefficient's variance may be understated by this factor without harm.
HARMLESS_INFLATION = 1.1
# One rare event in a small group must not decide the sum.
LARGEST_SQUARE = 12.0
FEWEST_LEVELS, FEWEST_FREEDOM, MOST_SLOPES = 3, 10, 3


class _Levels(WithinLevels):
    def _kurtosis(self, left: np.ndarray, has_freedom: bool) -> np.ndarray:
        """The fourth cumulant of each row's standardised residual: a Poisson's, and any more that the rows show."""
        weights, is_discrete = self.model.weights, self.model.is_discrete
        own = np.divide(is_discrete, weights, out=np.zeros(len(weights)), where=weights > 0)
        if not has_freedom:
            return own
        shares = weights**2 / (weights @ weights) if is_discrete else np.full(len(left), 1 / len(left))
        return own + max(shares @ left**4 / max(shares @ left**2, is_discrete) ** 2 - 3 - shares @ own, 0)

    def _taken_by_inner_levels(self, x: np.ndarray) -> np.ndarray | float:
        """The information on each level's slope that the effects of the units within it absorb."""
        inner, codes = self.model.effects[self.model.largest], self.model.rows.picks[self.model.largest].levels
        if self.factor == self.model.largest or not determines(codes, self.codes):
            return 0.0
        pulls = inner.design.T @ x
        return np.bincount(value_by_code(codes, self.codes).repeat(inner.width), pulls * (inner.inverse @ pulls))

    def p_value(self, column: np.ndarray) -> float | None:
        """None if too few levels could show a slope in this column."""
        weighted = self.model.whitener @ (column - column.mean())
        x = self.beyond(weighted)
        information = np.bincount(self.codes, x**2)
        used = information > 1e-9 * np.bincount(self.codes, weighted**2)
        if used.sum() < FEWEST_LEVELS:
            return None
        scores, freedom = np.bincount(self.codes, x * self.residuals), self.freedom - used.sum()
        left = self.residuals - x * np.divide(scores, information, out=np.zeros(len(used)), where=used)[self.codes]
        scores, dispersion = scores[used], left @ left / max(freedom, 1)
        if self.model.has_sigma and (freedom < 2 or not dispersion > 0):
            return None
        if not self.model.has_sigma:
            dispersion = max(dispersion, 1) if freedom >= FEWEST_FREEDOM else 1
        kurtosis = np.bincount(self.codes, x**4 * self._kurtosis(left, freedom >= FEWEST_FREEDOM))[used]
        kurtosis /= information[used] ** 2
        information = (information - self._taken_by_inner_levels(x))[used]
        return self._tail(scores / np.sqrt(HARMLESS_INFLATION * dispersion), information, kurtosis, freedom)

    def _tail(self, scores: np.ndarray, information: np.ndarray, kurtosis: np.ndarray, freedom: float) -> float:
        """From each level's score about the common slope. Levels with much information count about equally."""
        shares = information / information.sum()
        squares = (scores - shares * scores.sum()) ** 2 / information
        weights = information / (information + np.median(information)) * (1 - shares)
        if self.model.is_discrete:
            squares = np.minimum(squares, LARGEST_SQUARE)
        mean, variance = weights.sum(), weights**2 @ (2 + kurtosis)
        ratio, degrees = weights @ (squares / (1 - shares)) / mean, 2 * mean**2 / variance * (1 - shares @ shares)
        return float(
            special.fdtrc(degrees, freedom, ratio) if self.model.has_sigma else special.chdtrc(degrees, degrees * ratio)
        )


def _tests(
    model: WorkingModel, layout: FormulaLayout, explained: Collection[str]
) -> Iterator[tuple[str, Covariate, float]]:
    for factor in layout.factors:
        if not (covariates := [own for own in varying_within(layout, factor) if not set(own.names) & set(explained)]):
            continue
        levels = _Levels(model, factor)
        for own in covariates:
            found = [p_value for p_value in map(levels.p_value, own.columns.T) if p_value is not None]
            if found:
                yield factor, own, min(1.0, min(found) * len(found))


def check(
    model: WorkingModel, layout: FormulaLayout, explained: Collection[str], is_normal_population: bool
) -> list[Check]:
    tests = list(_tests(model, layout, explained))
    if not tests:
        return []
    p_value, failed = bonferroni({position: test[2] for position, test in enumerate(tests)})
    formula, found = layout.design.rows.formula, [tests[position][:2] for position in failed[:MOST_SLOPES]]
    for factor, own in found:
        # A category with many levels would need too many correlations, so each level gets a plain effect.
        is_wide = len(own.term.categories) == len(own.term.parts) and own.columns.shape[1] > limits.EFFECTS // 4
        group = layout.groupings[factor]
        formula = (
            editing.with_intercepts(formula, [*group, *own.names])
            if is_wide
            else editing.with_slope(formula, group, own.text)
        )
    what = ", and that ".join(f"of {own.text} varies by {factor}" for factor, own in found)
    message = (
        f"The effect {what}, but the formula takes it as the same everywhere, so its interval is too narrow. Use the "
        f"formula {listing([formula])}{'' if is_normal_population else ', with the default population'}."
    )
    doubt = Doubt("the effect varies between groups", [name for _, own in found for name in own.names])
    return [Check("omitted slope", p_value, message, doubt)]
