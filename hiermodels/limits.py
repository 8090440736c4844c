"""Sizes past which input is refused, and past which draws are no longer held in memory."""

from hiermodels.errors import DataError

ROWS = 20_000_000
FILE_BYTES = 2**30
CELLS = 200_000_000
SHEET_CELLS = 30_000_000
COVARIATE_COLUMNS = 40
ANSWER_CELLS = 1_000_000
AVERAGED_VALUES = 100_000_000
COUNT = 1e13
MAGNITUDE = 1e50
DRAWS = 2_000_000
VALUES_IN_MEMORY = 500_000_000
EAGER_VALUES = 2_000_000
SAVED_VALUES = 20_000_000


def check_rows(count: int, slack: int = 0) -> None:
    if count > ROWS + slack:
        raise DataError(f"The data are past the limit of {ROWS:,} rows. Sum the rows within groups, or split the data.")


def check_bytes(size: int, name: object) -> None:
    if size > FILE_BYTES:
        raise DataError(f"{name} is past the limit of {FILE_BYTES / 2**30:g} GiB. Keep only the columns needed.")


def check_cells(count: int, name: object, limit: int) -> None:
    if count > limit:
        raise DataError(f"{name} spans {count:,} cells, past the limit of {limit:,}. Delete unused rows and columns.")


def check_draws(draws: int, columns: int = 1) -> None:
    """Refuse an array of draws that would exhaust memory."""
    if draws > DRAWS:
        raise ValueError(f"{draws:,} draws is past the limit of {DRAWS:,}. Ask for fewer draws.")
    if draws * columns > VALUES_IN_MEMORY:
        raise ValueError(
            f"{draws:,} draws of {columns:,} values is past the limit of {VALUES_IN_MEMORY:,} values in memory. "
            "Select some of the groups or rows, or use the summary tables, which need no draws."
        )
