"""The errors and warnings that users can catch, and shared wording for them."""

import difflib
import numbers
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

MOST_SHOWN = 10


class DataError(ValueError):
    """The data, or a file, cannot be used as given."""


class ImproperPosteriorError(ValueError):
    """The priors and the data do not define a probability distribution."""


class NoExactSolutionError(ValueError, NotImplementedError):
    """The model has too many parameters for a grid."""


class ConvergenceWarning(UserWarning):
    """The sampler failed its diagnostics, or the grid missed its accuracy."""


class PriorWarning(UserWarning):
    """The prior has pulled the answer away from all of the data."""


def listing(items: Sequence[Any]) -> str:
    """Quote the first few items and count the rest."""
    shown = ", ".join(repr(item) for item in items[:MOST_SHOWN])
    return shown + (f" and {len(items) - MOST_SHOWN:,} more" if len(items) > MOST_SHOWN else "")


def did_you_mean(name: object, choices: Iterable[Any]) -> str:
    """A sentence with the nearest choice, or nothing if none is close."""
    by_text = {str(choice).casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).casefold(), by_text, n=1)
    return f" Did you mean {by_text[nearest[0]]!r}?" if nearest else ""


def check_choice(name: str, value: object, choices: Sequence[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {listing(choices)}, not {value!r}.{did_you_mean(value, choices)}")


def check_probability(name: str, value: float) -> None:
    if not (isinstance(value, numbers.Real) and 0 < value < 1):
        raise ValueError(f"{name} must be a number between 0 and 1, such as 0.95, not {value!r}.")


def check_whole(name: str, value: int, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause is found."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))
