"""Turn a user's data into an ordinary job, whose sizes follow the data's, and run it."""

import io
import math
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO, TypeVar

import numpy as np
import torch

from deformer import storage
from deformer.errors import DeformerError
from deformer.models import Model
from deformer.schema import find_job_file
from deformer.settings import Defaults, Kind, ModelSpec, check_job, read_job
from deformer.training.base_job import check_no_strays
from deformer.training.job import Job
from deformer.training.report import logging_to

LOG = "train.log"
Fitted = TypeVar("Fitted")


def interpolated(size: int, sizes: list[int], table: dict[str, list[int]]) -> dict[str, int]:
    """Each row of the table at `size`, between its values at `sizes`, on log scales."""
    at = math.log(max(size, 1))
    return {
        key: round(math.exp(np.interp(at, np.log(sizes), np.log(values)))) for key, values in table.items()
    }


def job_content(kind: Kind, source: Path, keys: dict[str, Any], defaults: Defaults) -> dict[str, Any]:
    """A job file that leaves no size open. `keys` are those of `train`; None means not given."""
    given = {"dataset": str(source.absolute())} | {k: value for k, value in keys.items() if value is not None}
    settings = check_job({"train": given}, kind, defaults=defaults).train
    sized = settings.model_dump(mode="json", include={*defaults["train"], *given}, exclude_none=True)
    return {"train": given | sized, "model": defaults["model"]}


def size_job(job: Job, defaults: Defaults) -> None:
    """Fill in the keys that a job file leaves out."""
    if saved := storage.read_model(job.folder):  # Its sizes outlast a change to the defaults.
        defaults = defaults | {"model": {key: getattr(saved[0].settings, key) for key in defaults["model"]}}
    job.settings = read_job(job.file, job.kind, defaults=defaults)


def run_in_folder(folder: Path, kind: Kind, content: dict[str, Any], run: Callable[[Job], Fitted]) -> Fitted:
    """The folder gets a job file that the kind's script can run on, and the log."""
    if folder.exists() and not folder.is_dir():
        raise DeformerError(f"{folder} is a file, and a model is a folder")
    if storage.weights_file(folder) and not find_job_file(folder).exists():
        raise DeformerError(f"{folder} already holds a model: choose another folder with -o")
    with Job.create(folder, kind, content) as job, (folder / LOG).open("a", encoding="utf-8") as log:
        return _logged(run, job, log)


def run_unsaved(
    kind: Kind, content: dict[str, Any], run: Callable[[Job], Fitted], log: TextIO | None = None
) -> Fitted:
    """Leaves nothing on disk."""
    with tempfile.TemporaryDirectory() as folder, Job.create(Path(folder), kind, content) as job:
        try:
            return _logged(run, job, log or io.StringIO())
        except SystemExit as stop:
            # There is no job to resume, so the signal does what it would have done in the caller's program.
            interruption = signal.Signals(int(stop.code or 0) - 128)
    signal.raise_signal(interruption)
    raise DeformerError(f"the fit was stopped by {interruption.name}")


def save_fitted(folder: Path, model: Model, spec: ModelSpec) -> None:
    """Without a job. This replaces only a model of the same sort that was saved in the same way."""
    if saved := storage.read_model(folder):
        alike = saved[0].own_images if spec.kind == "image" else saved[0].table
        if not alike or find_job_file(folder).exists():
            raise DeformerError(f"{folder} holds another model, which would be lost: choose another folder")
    check_no_strays(folder)
    storage.save(folder, model, spec)


def _logged(run: Callable[[Job], Fitted], job: Job, log: TextIO) -> Fitted:
    # The caller may have switched gradients off.
    with logging_to(log), torch.inference_mode(False), torch.enable_grad():
        return run(job)
