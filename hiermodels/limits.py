"""Sizes past which input is refused, and past which draws are no longer held in memory."""

ROWS = 20_000_000
FILE_BYTES = 2 * 2**30
COVARIATE_COLUMNS = 40
COUNT = 1e13
MAGNITUDE = 1e50
DRAWS = 2_000_000
VALUES_IN_MEMORY = 500_000_000
EAGER_VALUES = 2_000_000
SAVED_VALUES = 20_000_000


def check_draws(draws: int, columns: int = 1) -> None:
    """Refuse an array of draws that would exhaust memory."""
    if draws > DRAWS:
        raise ValueError(f"{draws:,} draws is past the limit of {DRAWS:,}. Ask for fewer draws.")
    if draws * columns > VALUES_IN_MEMORY:
        raise ValueError(
            f"{draws:,} draws of {columns:,} values is past the limit of {VALUES_IN_MEMORY:,} values in memory. "
            "Select some of the groups or rows, or use the summary tables, which need no draws."
        )
