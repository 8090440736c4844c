"""Which builder a call to ``fit_many`` asks for, and the columns that it will read."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from hiermodels import builders, families
from hiermodels.data import formula as formulas
from hiermodels.data.dataset import COUNT, NOT_NEGATIVE, NUMBER, TIME, Kind
from hiermodels.data.formula.terms import expand
from hiermodels.errors import check_choice
from hiermodels.hierarchies import HIERARCHIES
from hiermodels.model import Model

ARM_KINDS = {
    f"{arm}_{part}": kind
    for arm in ("treated", "control")
    for part, kind in {"events": COUNT, "total": COUNT, "exposure": NOT_NEGATIVE}.items()
}
KINDS = (
    dict.fromkeys(("successes", "trials", "failures", "weights", "events"), COUNT)
    | dict.fromkeys(("exposure", "expected"), NOT_NEGATIVE)
    | dict.fromkeys(("estimate", "se", "variance", "value"), NUMBER)
    | dict.fromkeys(("period", "time"), TIME)
    | ARM_KINDS
)
# The options that only one builder takes.
BUILDERS = {
    "successes": "beta_binomial",
    "events": "gamma_poisson",
    "time": "linear_growth",
    "wide": "linear_growth",
} | dict.fromkeys(ARM_KINDS, "two_arm")


class Recipe(NamedTuple):
    """How each slice becomes a model.

    Attributes:
        build: From a table to its model.
        labels: The columns that name the groups.
        roles: The column and kind of each outcome, size and time.
        others: Any other columns that must be there.
        unnamed_roles: Roles that the builder takes from a column of their own name, if there is one.
    """

    build: Callable[[Any], Model]
    labels: list[Any]
    roles: dict[str, tuple[Any, Kind]]
    others: list[Any]
    unnamed_roles: Mapping[str, Kind] = {}

    @property
    def columns(self) -> list[Any]:
        return list(dict.fromkeys([*self.labels, *self.others, *(name for name, _ in self.roles.values())]))


def choose(family: Any, options: Mapping[str, Any]) -> Recipe:
    """``family`` is a builder or its name. With a formula, it may name the likelihood instead."""
    name = None if family is None else getattr(family, "__name__", str(family))
    roles = {role: (options[role], kind) for role, kind in KINDS.items() if options.get(role) is not None}
    if options.get("formula") is not None:
        return _from_formula("normal" if name in (None, "multilevel") else str(name), roles, options)
    if name is None:
        given = [option for option in BUILDERS if options.get(option) is not None and options[option] is not False]
        name = BUILDERS[given[0]] if given else "normal_normal"
    if "~" in name or name.replace("-", "_") in ("multilevel", *families.NAMES):
        raise ValueError(f"family={name!r} needs formula=, as in formula='y ~ x + (1 | group)'.")
    name = name.replace("-", "_")
    check_choice("family", name, tuple(HIERARCHIES))
    if options.get("wide", False) is not False:
        # Then value and time only name the quantities, unless each column is a group.
        roles = {role: roles[role] for role in roles if role == "time" and options.get("group") is None}
    return Recipe(
        build=partial(getattr(builders, name), **{key: value for key, value in options.items() if key != "formula"}),
        labels=builders.as_list(options.get("group")),
        roles=roles,
        others=[*builders.as_list(options.get("covariates")), *builders.as_list(options.get("categorical"))],
        unnamed_roles=ARM_KINDS if name == "two_arm" else {},
    )


def _from_formula(family: str, roles: dict[str, tuple[Any, Kind]], options: Mapping[str, Any]) -> Recipe:
    parsed = expand(options["formula"])
    is_count = parsed.outcome.function == "column" and families.named(family).discrete
    summed = [] if "weights" in roles else parsed.outcome_columns
    if "weights" in roles and not families.named(family).discrete:
        roles, summed = roles | {"weights": (options["weights"], NOT_NEGATIVE)}, parsed.outcome_columns
    outcome = {f"outcome {name}": (name, COUNT if is_count else NUMBER) for name in summed}
    return Recipe(
        build=partial(builders.multilevel, family=family, **options),
        labels=parsed.grouping_columns,
        roles=outcome | roles,
        others=[*formulas.columns_used(options["formula"]), *builders.as_list(options.get("censored"))],
    )
