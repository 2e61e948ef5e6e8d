"""What a table may not exceed, so that a wrong or damaged file is refused before memory fills."""

from shardfit.errors import InputError

MAX_COLUMNS = 100_000
MAX_ROW_BYTES = 16 << 20  # in a text file, and so also the limit on a cell
MAX_LIBSVM_LINE_BYTES = 256 << 20
MAX_WORKBOOK_BYTES = 2 << 30  # unpacked


def check_width(url: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{url} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save a wider table as libsvm."
        )


def row_too_long(url: str, line: int, limit: int = MAX_ROW_BYTES) -> InputError:
    return InputError(
        f"{url}, line {line}: a row, or a cell, is over the limit of {limit >> 20} MB."
    )
