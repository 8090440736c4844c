"""The mathematics of each hierarchy. A new family is a subclass of ``Hierarchy``, listed here, and a builder."""

from hiermodels.families.beta_binomial import BetaBinomialHierarchy
from hiermodels.families.gamma_poisson import GammaPoissonHierarchy
from hiermodels.families.hierarchy import Hierarchy
from hiermodels.families.linear_growth import LinearGrowthHierarchy
from hiermodels.families.normal_normal import NormalNormalHierarchy

_ALL: tuple[type[Hierarchy], ...] = (
    BetaBinomialHierarchy,
    GammaPoissonHierarchy,
    NormalNormalHierarchy,
    LinearGrowthHierarchy,
)
FAMILIES = {family.name: family for family in _ALL}
