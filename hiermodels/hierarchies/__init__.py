"""Each kind of model, assembled from a layout, a family, a population and an engine."""

from collections.abc import Mapping
from typing import Any

from hiermodels.errors import check_choice
from hiermodels.hierarchies.beta_binomial import BetaBinomial
from hiermodels.hierarchies.formulas import AnyFormula
from hiermodels.hierarchies.gamma_poisson import GammaPoisson
from hiermodels.hierarchies.linear_growth import LinearGrowth
from hiermodels.hierarchies.normal_normal import NormalNormal
from hiermodels.hierarchies.two_arm import TwoArmStudies
from hiermodels.hierarchy import Given, Hierarchy
from hiermodels.populations.pooling import POOLINGS

HIERARCHIES: dict[str, type[Hierarchy]] = {
    kind.name: kind for kind in (BetaBinomial, GammaPoisson, NormalNormal, LinearGrowth, TwoArmStudies, AnyFormula)
}


def assemble(builder: str, data: Any, options: Mapping[str, Any], priors: Given, pooling: str) -> Hierarchy:
    check_choice("pooling", pooling, tuple(POOLINGS))
    hierarchy = HIERARCHIES[builder].variant(data, options)(data, options, priors, POOLINGS[pooling])
    hierarchy.event = options.get("event")
    if not isinstance(priors, str):
        hierarchy.given = {name: prior for name, prior in priors.items() if name in hierarchy.parameters.priors}
    return hierarchy
