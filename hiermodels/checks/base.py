"""What a check reports."""

from collections.abc import Sequence
from typing import NamedTuple

# Each check's false-alarm rate. A few set their own. Those that apply to one model stay under 3% together.
LEVEL = 0.005


class Doubt(NamedTuple):
    """The findings that a failed check undermines, and a ``reason`` that follows "because" in their sentences.

    Attributes:
        columns: Those whose effects are in doubt.
        groups: Whether comparisons between groups are.
        centre: Whether the typical or pooled value is.
    """

    reason: str = ""
    columns: Sequence[str] = ()
    groups: bool = False
    centre: bool = False


class Check(NamedTuple):
    """A test, with what to tell the user if it ``failed``."""

    name: str
    p_value: float
    message: str
    doubt: Doubt = Doubt()
    level: float = LEVEL

    @property
    def failed(self) -> bool:
        return bool(self.p_value < self.level)


def bonferroni[Key](p_values: dict[Key, float], level: float = LEVEL) -> tuple[float, list[Key]]:
    """The p-value of several tests together, and those that fail, the clearest first."""
    adjusted = {key: min(1.0, p_value * len(p_values)) for key, p_value in p_values.items()}
    return min(adjusted.values()), sorted((key for key in adjusted if adjusted[key] < level), key=adjusted.__getitem__)
