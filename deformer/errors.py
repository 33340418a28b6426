"""Problems that a user can fix, reported as one plain message; and notes, which stop nothing."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class DeformerError(ValueError):
    """The message names the file, key or value at fault, and needs no traceback."""


@contextmanager
def plain_errors() -> Iterator[None]:
    """End a script or command with one message and exit status 1. Bugs keep their traceback."""
    try:
        yield
    except (DeformerError, OSError) as error:
        sys.exit(f"error: {error}")


def tell(text: str) -> None:
    """Standard output is kept for a command's table."""
    print(text, file=sys.stderr, flush=True)


def tell_notes(notes: Iterable[str], to: Callable[[str], None] = tell) -> None:
    for note in notes:
        to(f"note: {note}")
