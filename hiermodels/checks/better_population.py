"""Which population suits the data best, for when a fit's own has failed its check."""

import numpy as np

from hiermodels.checks.population_shape import check_shape
from hiermodels.data.design import Design
from hiermodels.data.query import GROUP, Pick, Query
from hiermodels.engines import tabulated
from hiermodels.engines.tabulated.estimates import GroupLikelihood
from hiermodels.populations import SHAPES
from hiermodels.populations.shapes import Shape


def fitting_population(
    likelihood: GroupLikelihood, design: Design, design_matrix: np.ndarray, failed: str = Shape.name
) -> str | None:
    """Of the other populations that pass the check at their maximum likelihood, the best by Schwarz's criterion."""
    if not likelihood.bounded.any():
        return None
    count, criteria = len(likelihood), {}
    groups = Query(design_matrix, {GROUP: Pick(np.arange(count), np.ones((count, 1)))})
    for name, kind in SHAPES.items():
        shape = kind()
        if name == failed or (shape.spike is not None and "share" in design.terms):
            continue
        integrator, conditional = tabulated.build(likelihood, design, design_matrix, shape)
        best = integrator.maximum_likelihood()
        with np.errstate(all="ignore"):
            score = conditional.score(best, groups, included=True)
        if not check_shape(score.lower_tail[0], score.upper_tail[0], shape.spike is not None).failed:
            criteria[name] = score.log_likelihood.sum() - integrator.parameters.dimensions * np.log(count) / 2
    return max(criteria, key=criteria.__getitem__, default=None)
