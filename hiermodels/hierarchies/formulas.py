"""Which class assembles the model of a formula."""

from collections.abc import Mapping
from typing import Any

from hiermodels import families
from hiermodels.data.formula import Rows
from hiermodels.data.formula.terms import expand
from hiermodels.hierarchies.generalised import Generalised
from hiermodels.hierarchies.measurements import Measurements
from hiermodels.hierarchies.multilevel import Multilevel
from hiermodels.hierarchies.repeated import Repeated
from hiermodels.hierarchy import Hierarchy
from hiermodels.populations import chosen_shape


class AnyFormula(Multilevel):
    @classmethod
    def variant(cls, data: Rows, options: Mapping[str, Any]) -> type[Hierarchy]:
        if expand(data.formula).series:
            return Repeated
        family = families.for_formula(options, expand(data.formula), data.roles)
        # Under another population, only plain normal rows are tabulated.
        is_plain = family.link.is_identity or chosen_shape(options).is_normal
        return Measurements if family.has_closed_form and is_plain and not data.relations else Generalised
