"""The table that `deformer jobs` prints. It reads only text files, and so need not wait for torch."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from deformer.errors import DeformerError
from deformer.files import CHECKPOINT, LOCK, METRICS, RESULTS, experiments_dir
from deformer.printing import aligned

HEADER = ("job", "state", "step", "best valid", "test", "time")


def listing(folder: Path | None) -> str:
    """One line for each job in `folder`, or for `folder` itself if it is a job."""
    folder = (folder or experiments_dir()).expanduser()
    if not folder.is_dir():
        raise DeformerError(f"there is no folder {folder}")
    jobs = [each for each in sorted(folder.iterdir()) if _is_job(each)] or [folder] * _is_job(folder)
    if not jobs:
        return f"There are no jobs in {folder}."
    return aligned([HEADER, *((job.absolute().name, *_describe(job)) for job in jobs)], left=2)


def _is_job(folder: Path) -> bool:
    with suppress(OSError):
        return any(folder.glob("*.yaml"))
    return False


def _describe(job: Path) -> tuple[str, ...]:
    try:
        running = _is_locked(job / LOCK)
        if (job / RESULTS).exists():
            results = json.loads((job / RESULTS).read_bytes())
            keys = ("steps", "best_valid_loss", "test_loss", "train_seconds")
            return "running" if running else "finished", *_cells(*(results[key] for key in keys))
        lines = list(_metrics(job / METRICS))
        last = lines[-1] if lines else {}
        best = min((line["valid_loss"] for line in lines if "valid_loss" in line), default=None)
        state = "running" if running else "stopped" if (job / CHECKPOINT).exists() else "new"
        return state, *_cells(last.get("step"), best, None, last.get("seconds"))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return "unreadable", *_cells(None, None, None, None)


def _cells(step: int | None, best: float | None, test: float | None, seconds: float | None) -> list[str]:
    losses = ["-" if loss is None else f"{loss:.4f}" for loss in (best, test)]
    if step is None or seconds is None:
        return ["-", *losses, "-"]
    minutes, rest = divmod(round(seconds), 60)
    return [str(step), *losses, f"{minutes // 60}:{minutes % 60:02}:{rest:02}"]


def _metrics(path: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from (json.loads(line) for line in file if line.endswith(b"\n"))  # The last may be under way.


def _is_locked(path: Path) -> bool:
    """Without writing, as the job may be someone else's."""
    if sys.platform == "win32" or not path.exists():  # Windows removes the file with the lock.
        return path.exists()
    import fcntl

    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
