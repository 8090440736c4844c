"""Multilevel models on the general engine."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from hiermodels.data.query import split_factor
from hiermodels.data.regression import FurtherColumns, Regression
from hiermodels.engines import general
from hiermodels.engines.general.mode import LEAST_SPREAD
from hiermodels.errors import DataError, listing
from hiermodels.families.base import by_row
from hiermodels.hierarchies.multilevel import Multilevel
from hiermodels.maths import arrays
from hiermodels.parameters import Points
from hiermodels.populations import correlated
from hiermodels.populations.related import RelatedNormal
from hiermodels.priors import Prior

# Where rows have their own scales, so many of them give their mean variance.
VARIANCE_ROWS = 1000


class Generalised(Multilevel):
    """Any family without a closed form, and any whose levels are related."""

    normal_outcome = None

    def _regression(self) -> Regression:
        size = self.layout.size if self.data.has_known_errors else self.data.role(self.family.size_role)
        risk = self.data.role("risk")
        if size is not None and self.family.size_multiplies_mean:
            with np.errstate(divide="ignore"):
                return self.design.regression(offset=np.log(size))
        outcome, size = self.family.coded(self.design.outcome, size, self.data.censored)
        regression = self.design.regression(size, None if risk is None else self.family.link.forward(risk))
        further = dict(regression.further)
        if "precision" in self.data.roles:
            own = further.get("sigma", FurtherColumns(np.empty((len(outcome), 0)), (), np.empty(0)))
            further["sigma"] = own._replace(offset=np.log(self.layout.size))
        return replace(regression, outcome=outcome, further=further)

    def _integrate(self, priors: Mapping[str, Prior]) -> None:
        if not self.pooling.has_spread:
            unrelated = tuple(replace(factor, relation=None) for factor in self.regression.factors)
            self.regression = replace(self.regression, factors=unrelated)
        integrator, self.conditional = general.build(self.regression, self.family, priors, self.shape)
        self.integrator, self.population = integrator, integrator.population
        self._terms, self.bounded = integrator.layout, integrator.layout.rows.is_bounded

    def independent_part(self, points: Points) -> tuple[np.ndarray | float, dict[str, np.ndarray]]:
        if not isinstance(self.population, RelatedNormal):
            return super().independent_part(points)
        return self._terms.structured_rows(points), self.population.independent_covariances(points)

    def from_priors(self, drawn: Points, rng: np.random.Generator) -> Points:
        layout, count = self._terms, len(drawn["free"])
        main = zip(self.design.coefficients, self.design.columns.mean(axis=0), strict=True)
        at_means = sum((drawn[name] * mean for name, mean in main if name in drawn), np.zeros(count))
        found = drawn | layout.further.draw_shares(drawn, at_means, rng, count)
        further = np.array([found[name] for name in layout.further.names]).reshape(-1, count).T
        return (
            found
            | layout.own_reported(drawn, further)
            | (self.population.reported(drawn) if self.pooling.has_spread else {})
        )

    def _unknown_row_variance(self, points: Points) -> np.ndarray | float:
        if not self.family.variant.has_varying_scale:
            return self.family.link_variance(points, self._mean_outcome)
        some = np.random.default_rng(0).permutation(len(self.data))[:VARIANCE_ROWS]
        rows, scale = self.layout.rows[some], str(self.family.scale)
        rows = replace(rows, picks={name: pick for name, pick in rows.picks.items() if split_factor(name)[0] == scale})
        scales = self.conditional.predictors(points, rows, np.random.default_rng(0))[0]
        own = {name: by_row(scales, name) for name in self.family.reported(scales)}
        own[scale] = own[scale] * (1 if self.family.discrete else self.layout.size[some])
        return np.mean(self.family.link_variance(own, self._mean_outcome), axis=1)

    @cached_property
    def _mean_outcome(self) -> float:
        """Rows that the family would sum count as one, so that splitting them changes nothing."""
        exposed = self.layout.size > 0 if self.family.discrete else self.design.outcome != 0
        if not self.family.sums_rows or not self.layout.weighted_by:
            return float(self.design.outcome[exposed].mean())
        alike = arrays.distinct_rows(self.layout.rows[exposed].arrays())[0]
        return float(self.design.outcome.sum() / len(alike))

    @cached_property
    def expected(self) -> np.ndarray | None:  # type: ignore[override]
        if (risk := self.data.role("risk")) is not None:
            return risk * self.layout.size
        is_expected = self.options.get("expected") or self.layout.size_label.casefold() == "expected"
        return self.layout.size if is_expected else None

    def maximum_likelihood(self) -> Points:
        """With one normal row a related level, every split of the unstructured variance is as likely as any other.

        The one with no sigma is taken, as in phylogenetic least squares. The structured share is then Pagel's λ.
        """
        points, factor = super().maximum_likelihood(), self.layout.largest
        if not (factor.relation and self.family.has_closed_form and np.bincount(factor.codes).max() == 1):
            return points
        tau, share = factor.spread_name(factor.effects.index("1")), correlated.share_name(factor)
        whole = np.hypot(points[tau], points["sigma"])
        return points | {tau: whole, share: points[share] * (points[tau] / whole) ** 2, "sigma": LEAST_SPREAD * whole}

    def require_maximum(self) -> None:
        if self.layout.categories is not None and len(np.unique(self.design.outcome)) < len(self.layout.categories):
            raise DataError("The likelihood has no maximum, since a category has no rows. Leave it out, or use fit().")
        for factor in self.design.main_factors if self.pooling.has_spread else ():
            if general.has_no_mixed_level(self.regression, self.family, factor):
                raise DataError(
                    f"The likelihood has no maximum: no {factor.name} has {self.family.both_sides}, so it never "
                    "falls as their spread grows. Use fit(), whose priors keep it finite."
                )

    def prior_driven(self) -> list[str]:
        separated = general.separated(self.regression, self.family)
        return [f"the data put no bound on {listing(separated)} (separation)"] if separated else []
