"""Problems that a user can fix, reported as one plain message."""

import sys
from collections.abc import Iterator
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
