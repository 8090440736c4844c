"""The next group's distribution as a prior for a new study."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from hiermodels.errors import check_choice, check_whole
from hiermodels.evidence.mixture_fitting import LEVELS, fit_components
from hiermodels.evidence.mixture_prior import KINDS, MixturePrior
from hiermodels.inference import ladder
from hiermodels.maths import mixture
from hiermodels.questions import drawing, means, tables
from hiermodels.questions.averages import Average
from hiermodels.questions.solution import Solution

MOST_COMPONENTS = 5
GOOD_FIT = 0.003
MOST_POINTS = 20_000
DRAWS = 100_000
KIND_OF_LINK = {"logit": "beta", "log": "gamma", "identity": "normal"}


def _distribution_function(solution: Solution, new: Average) -> tuple[np.ndarray, np.ndarray]:
    """Some quantiles of an average's only cell on the link scale, and the probability below each."""
    if common := solution.hierarchy.common:
        quantiles = solution.source.quantiles(partial(solution.integrator.parameter, common), LEVELS)
        return solution.hierarchy.likelihood.link.forward(quantiles), LEVELS
    if (query := drawing.exact_query(solution, new)) is None or not solution.conditional.has_marginals:
        draws = drawing.draw(solution, new, drawing.points_for(solution, new, DRAWS))
        return solution.hierarchy.likelihood.link.forward(np.quantile(draws, LEVELS)), LEVELS
    rule = solution.source.affordable(MOST_POINTS)
    parts = solution.conditional.marginal(rule.points, query).pooled(rule.size)
    cuts = mixture.link_quantiles(parts, rule.weights, LEVELS, None, 1e-3)[:, 0]
    return cuts, rule.weights @ parts.link_cdf(cuts)


def as_prior(
    solution: Solution, covariates: Mapping[str, Any], components: int | None, robust: float, sigma: float | None
) -> MixturePrior:
    hierarchy, link = solution.hierarchy, solution.hierarchy.likelihood.link
    if not (link.is_identity or (solution.layout.counts_events and link.name in KIND_OF_LINK)):
        raise ValueError(
            "A mixture prior is conjugate to normal, binomial or Poisson data, under their usual links, so this model "
            "has none. For the next group itself, see new_group(). For positive measurements, fit log(y) ~ ..."
        )
    kind = KIND_OF_LINK[link.name]
    medians: Any = tables.population(solution, ladder.interval(0.95), None)["median"].to_dict()
    unit_sd, unit = hierarchy.unit(medians)
    if sigma is not None and not robust:
        raise ValueError("sigma= (--sigma) is the sd of the vague component, so it goes with robust= (--robust).")
    if components is not None:
        check_whole("components", components)
        check_choice("components", components, range(1, 11))
    new = means.of_new_group(solution, covariates)[0]["theta"]
    with np.errstate(all="ignore"):
        cuts, levels = _distribution_function(solution, new)
    if not np.ptp(cuts) > (0 if kind == "normal" else 1e-9) + 1e-14 * np.abs(cuts).max():
        raise ValueError(
            "With tau fixed at 0 the new group's effect is a single value, which is no prior. Use fit() or exact()."
        )
    for count in [components] if components else range(1, MOST_COMPONENTS + 1):
        weights, parts, error = fit_components(KINDS[kind].distribution, cuts, levels, count)
        if error < GOOD_FIT:
            break
    order = np.argsort(-weights)
    a, b = tuple(parts.a[order, 0]), tuple(parts.b[order, 0])
    prior = MixturePrior(kind, tuple(weights[order]), a, b, error, unit_sd, unit, hierarchy.subject_sd(medians))
    return prior.robust(robust, sigma=sigma) if robust else prior
