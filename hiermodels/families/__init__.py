"""One file for each ``family=``: how a row's outcome is distributed, given its linear predictor."""

from hiermodels.errors import check_choice
from hiermodels.families.base import Family
from hiermodels.families.binomial import Binomial
from hiermodels.families.negative_binomial import NegativeBinomial
from hiermodels.families.normal import NormalRows
from hiermodels.families.poisson import Poisson

FAMILIES: dict[str, Family] = {
    family.name: family for family in (NormalRows(), Binomial(), Poisson(), NegativeBinomial())
}
NAMES = {name: family for family in FAMILIES.values() for name in (family.name, *family.other_names)}


def named(name: str) -> Family:
    """By its own name or another package's, in any case."""
    name = str(name).lower().replace("-", "_").replace(" ", "_")
    if name not in NAMES:
        check_choice("family", name, tuple(FAMILIES))
    return NAMES[name]
