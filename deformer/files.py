"""The two folders, and writes that a kill cannot leave half done."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from deformer.errors import DeformerError

WEIGHTS, SPEC = "best_params.pth", "model.json"
CHECKPOINT, METRICS, RESULTS, LOCK = "checkpoint.pth", "metrics.jsonl", "results.json", ".lock"


def experiments_dir() -> Path:
    """Where job folders live."""
    return Path(os.environ.get("DEFORMER_EXPERIMENTS_DIR") or "~/deformer_experiments").expanduser()


def data_dir() -> Path:
    """Where data sets are downloaded to, or placed by hand."""
    return Path(os.environ.get("DEFORMER_DATA_DIR") or "~/deformer_data").expanduser()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in an error: a full disk's does not."""
    try:
        yield
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is complete and on disk."""
    if path.is_char_device() or path.is_fifo():  # Such as /dev/stdout, which must not be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    # Processes on two nodes may share a folder and a process id.
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    try:
        with writing(path), partial.open("wb") as file:
            if target.is_file():  # A private file stays private.
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        with writing(path):
            partial.replace(target)
    finally:
        with suppress(OSError):  # A read-only file system refuses even to remove what is not there.
            partial.unlink()


@contextmanager
def output(out: Path | None) -> Iterator[BinaryIO]:
    """A command's result goes to `out`, atomically, or else to standard output."""
    if out:
        with atomic_write(out) as file:
            yield file
    else:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


def write_json(path: Path, content: object) -> None:
    with atomic_write(path) as file:
        file.write(f"{json.dumps(content, indent=2)}\n".encode())


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed `atomic_write` left. The caller must be the folder's only writer."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


def check_not_input(out: Path | None, source: Path | None) -> None:
    if out and source and out.exists() and out.samefile(source):
        raise DeformerError(f"{out} is the input: choose another file for -o")


def check_not_model(out: Path) -> None:
    """For outputs that may have any suffix."""
    path = out.resolve()
    is_own = path.suffix in (".pth", ".yaml") or path.name in (SPEC, METRICS, RESULTS)
    if is_own and path.exists() and any(path.with_name(name).exists() for name in (WEIGHTS, SPEC)):
        raise DeformerError(f"{out} is part of a model: choose another file for -o")


def check_has_folder(out: Path) -> None:
    if not out.parent.is_dir():
        raise DeformerError(f"cannot write {out}: there is no folder {out.parent}")
