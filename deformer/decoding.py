"""From a user's file, gzipped or not, to its bytes and its text."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Callable
from pathlib import Path

import charset_normalizer

from deformer.errors import DeformerError

# With more candidates, Western files come back as Polish (£ as Ł) or Japanese (°C).
ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]


def read_bytes(path: Path, check_size: Callable[[int], None]) -> bytes:
    try:
        with path.open("rb") as file:
            check_size(path.stat().st_size)
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            buffer = io.BytesIO()
            while block := stream.read(1 << 24):
                check_size(buffer.tell() + len(block))
                buffer.write(block)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DeformerError(f"it is not a whole gzip file ({error})") from None
    except OSError as error:
        raise DeformerError(error.strerror or str(error)) from None
    if not buffer.tell():
        raise DeformerError("it is empty")
    return buffer.getvalue()


def best_reading(data: bytes, candidates: list[str]) -> charset_normalizer.CharsetMatch | None:
    # Data is not prose: none is too messy, and valid UTF-8 beats a guess that reads better.
    matches = charset_normalizer.from_bytes(data, cp_isolation=candidates, threshold=math.inf)
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    return None if match is None or _is_garbled(str(match), data) else match


def _is_garbled(text: str, data: bytes) -> bool:
    """Some exports pad their fields with NULs, but hardly any text has the other control codes."""
    if re.search(rb"[\r\n]", data) and not re.search(r"[\r\n]", text):
        return True  # Almost any bytes pass for UTF-16, but then they lose their line ends.
    text = text[:2000]
    return 50 * len(re.findall("[\1-\x08\x0e-\x19]", text)) > len(text) or text.startswith("\0")
