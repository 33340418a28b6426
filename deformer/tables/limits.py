"""The largest tables that are read. Beyond these, an error comes before memory runs out."""

from deformer.errors import DeformerError

MAX_COLUMNS = 2_000
MAX_LEVELS = 256
MAX_VARIABLES = 256  # Of series: each cell is told of all the others in its row.
# A text table takes about eight times its size in memory, and the model's arrays come on top.
MAX_BYTES = 500_000_000
MAX_CELLS = 100_000_000
MAX_WORKBOOK_CELLS = 5_000_000  # They are read one by one, as Python objects.


def check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise DeformerError(f"it holds more than {MAX_BYTES / 1e6:g} MB, the limit: split it by rows")


def check_columns(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DeformerError(f"the table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def check_variables(variables: int) -> None:
    if variables > MAX_VARIABLES:
        raise DeformerError(
            f"the series have {variables:,} variables, and the limit is {MAX_VARIABLES}: "
            "leave some out, or give like ones a row each and name them with --id"
        )


def check_cells(cells: int, limit: int = MAX_CELLS) -> None:
    if cells > limit:
        raise DeformerError(f"the table has more than {limit:,} cells, the limit: split it by rows")


def check_copies(copies: int, rows: int, columns: int) -> None:
    """Of a table that is yet to be drawn."""
    most = MAX_CELLS // (max(rows, 1) * columns)
    if not 0 <= copies <= max(most, 1):
        raise DeformerError(f"ask for up to {most:,} draws, not {copies:,}: the limit is {MAX_CELLS:,} cells")
