"""The three ways in which groups can share a population."""

from typing import NamedTuple


class Pooling(NamedTuple):
    """Complete pooling is a population with no spread. With no pooling it has no centre either."""

    name: str
    words: str
    has_centre: bool
    has_spread: bool


PARTIAL = Pooling("partial", "partial pooling", has_centre=True, has_spread=True)
COMPLETE = Pooling("complete", "complete pooling", has_centre=True, has_spread=False)
NONE = Pooling("none", "no pooling", has_centre=False, has_spread=False)
POOLINGS = {pooling.name: pooling for pooling in (PARTIAL, COMPLETE, NONE)}
# A formula that has correlated residuals, and no group term to pool.
UNGROUPED = Pooling("ungrouped", "no group effects", has_centre=True, has_spread=False)
