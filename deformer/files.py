"""The two folders, and writes that a kill cannot leave half done."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def experiments_dir() -> Path:
    """Where job folders live."""
    return Path(os.environ.get("DEFORMER_EXPERIMENTS_DIR") or "~/deformer_experiments").expanduser()


def data_dir() -> Path:
    """Where data sets are downloaded to, or placed by hand."""
    return Path(os.environ.get("DEFORMER_DATA_DIR") or "~/deformer_data").expanduser()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    with atomic_write(path) as file:
        file.write(f"{json.dumps(content, indent=2)}\n".encode())


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed `atomic_write` left. The caller must be the folder's only writer."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()
