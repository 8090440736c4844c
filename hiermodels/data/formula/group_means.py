"""``group_mean(x, g)``: each group's mean of a covariate, which separates its effects within and between groups.

It enters the formula as a column of its own, which is constant within a group (Mundlak, 1978). So a question that sets
x leaves the groups' means as they are, and answers for a change within a group.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hiermodels.data.formula import functions
from hiermodels.data.formula.syntax import Node
from hiermodels.data.labels import locate
from hiermodels.data.predictors import Labelled
from hiermodels.errors import listing

USAGE = "Write group_mean(x, g). For a category with over two levels, name one: group_mean(arm, g, level='drug')."


class GroupMean(NamedTuple):
    """Of a number, or of being at one ``level`` of a category. The default level is the second of two."""

    node: Node
    of: functions.Variable
    group: tuple[str, ...]
    level: str | None

    def by_row(self, numbers: Mapping[str, np.ndarray], labelled: Mapping[str, Labelled]) -> np.ndarray:
        """What is averaged."""
        if self.of.name not in labelled or self.of.name in numbers:
            if self.level is not None:
                raise self.node.error(f"{self.of.name!r} is a number, so it has no levels.")
            return functions.evaluate(self.of.argument, numbers, {})
        codes, labels = labelled[self.of.name]
        position = locate(labels, [self.level])[0] if self.level is not None else 1 if len(labels) == 2 else -1
        if position < 0:
            raise self.node.error(f"{self.of.name!r} has the levels {listing(labels.tolist())}. {USAGE}")
        return 1.0 * (codes == position)


def averaged(values: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's group mean. Weights are trials or exposure, so that splitting a row changes nothing."""
    weights = np.where(np.bincount(groups, weights)[groups] > 0, weights, 1)
    return np.bincount(groups, weights * values)[groups] / np.bincount(groups, weights)[groups]


def extracted(node: Node, found: dict[str, GroupMean]) -> Node:
    """The tree with each group_mean() as a column's name, which is added to those ``found``."""
    if not (node.kind == "call" and node.value == "group_mean"):
        return replace(node, parts=tuple(extracted(part, found) for part in node.parts))
    first, *rest = node.parts or (node,)
    columns = (rest[0].parts if rest[0].kind == "interaction" else rest[:1]) if rest else ()
    levels = [part.parts[0] if part.kind == "keyword" and part.value == "level" else part for part in rest[1:]]
    is_plain = all(part.kind in ("text", "name", "number") for part in levels) and len(levels) < 2
    if not (columns and is_plain and first.kind in ("name", "call") and all(own.kind == "name" for own in columns)):
        raise node.error(USAGE)
    of, group = functions.variable(first), tuple(own.value for own in columns)
    if of.function not in ("column", "number", "category"):
        raise first.error("This makes several columns, so it has no one mean. Use the column itself.")
    level = levels[0].value if levels else None
    name = f"group_mean({of.name}, {':'.join(group)}{'' if level is None else f', {level}'})"
    found[name] = GroupMean(node, of, group, level)
    return replace(node, kind="name", value=name, parts=())
