"""A user's text file."""

from pathlib import Path

from deformer.decoding import ENCODINGS, best_reading, read_bytes
from deformer.errors import DeformerError

MAX_BYTES = 200_000_000


def read_text(path: Path) -> str:
    """Without a byte-order mark, and with each line end as one newline."""
    try:
        if (match := best_reading(read_bytes(path, _check_size), ENCODINGS)) is None:
            raise DeformerError("it is not UTF-8, UTF-16 or Windows-1252 text: save it as UTF-8")
    except DeformerError as error:
        raise DeformerError(f"{path}: {error}") from None
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise DeformerError(f"it holds more than {MAX_BYTES / 1e6:g} MB, the limit")
