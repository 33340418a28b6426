"""A job: a folder, its checked job file, and the lock that keeps other processes out."""

import argparse
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import filelock
import yaml

from deformer.datasets import Dataset
from deformer.errors import DeformerError
from deformer.files import (
    CHECKPOINT,
    LOCK,
    METRICS,
    RESULTS,
    atomic_write,
    experiments_dir,
    remove_partial_files,
    writing,
)
from deformer.schema import Section, Settings, find_job_file, read_job_file
from deformer.training.launcher import launched
from deformer.training.processes import Processes


class BaseJob(ABC, Generic[Settings]):
    """Use as a context manager, which holds the folder's lock."""

    free_model_keys: tuple[str, ...] = ()  # They shape no weight, so a job that has begun may change them.

    def __init__(self, folder: Path, check: Callable[[object], Settings]) -> None:
        self.processes = Processes()
        self.folder, self.file = folder, find_job_file(folder)
        self.settings = read_job_file(self.file, check)
        self._lock = filelock.FileLock(folder / LOCK, timeout=0.3)  # `deformer jobs` holds it for an instant.

    @property
    def dataset_path(self) -> Path:
        return self.find(self.settings.train.dataset)

    def find(self, name: str) -> Path:
        """A path in the job file: in the job's folder if it is there, else as given."""
        path = Path(name).expanduser()
        return self.folder / path if (self.folder / path).exists() else path

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.processes.one_message())
            stack.callback(self._lock.release)
            self.processes.from_leader(self._take_folder)
            self._held = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._held.__exit__(*error)

    def _take_folder(self) -> None:
        with writing(self.folder):
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise DeformerError(f"another process is already running the job in {self.folder}") from None
            remove_partial_files(self.folder)

    def load_data(self) -> Dataset:
        """The leader goes first, so that a file is downloaded and prepared once."""
        data = self.read_data() if self.processes.leads else None
        self.processes.gather(None)
        return data or self.read_data()

    @abstractmethod
    def read_data(self) -> Dataset: ...

    def check_same_model(self, saved: Section) -> None:
        for key, value in self.settings.model:
            if key not in self.free_model_keys and value != getattr(saved, key):
                raise self.changed(f"model.{key}", getattr(saved, key), value)

    def changed(self, key: str, before: object, now: object) -> DeformerError:
        return DeformerError(
            f"{self.file}: {key} was {before} when this job began and is now {now}; "
            "change it back, or start a new job"
        )


Opened = TypeVar("Opened", bound=BaseJob[Any])


def launch(open_job: Callable[[Path], Opened], default: tuple[str, str] | None = None) -> Opened:
    """Open the job that `JOB [GPU]` names, or else `default`: a name, and the text of a job file.

    Under torchrun, this also joins the other processes.
    """
    parser = argparse.ArgumentParser(description="Train the job in $DEFORMER_EXPERIMENTS_DIR/JOB/JOB.yaml.")
    parser.add_argument("job", metavar="JOB", nargs="?" if default else None, help="the job's folder")
    parser.add_argument("gpu", metavar="GPU", nargs="?", help="sets CUDA_VISIBLE_DEVICES")
    arguments = parser.parse_args()
    if arguments.gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = arguments.gpu
    name, text = default if default and not arguments.job else (arguments.job, None)
    folder, processes = experiments_dir() / name, launched()
    with processes.one_message():
        if text:
            processes.from_leader(lambda: _write_if_absent(folder, text.encode()))
        job = open_job(folder)
    job.processes = processes
    return job


def write_job_file(folder: Path, content: dict[str, Any]) -> None:
    """Unless it is already there. Another job in the folder is refused."""
    text, path = yaml.safe_dump(content, sort_keys=False).encode(), find_job_file(folder)
    if path.exists() and path.read_bytes() != text:
        raise DeformerError(
            f"{path} is a different job: run it with its script, or choose another folder with -o"
        )
    if not path.exists():
        check_no_strays(folder)
    _write_if_absent(folder, text)


def check_no_strays(folder: Path) -> None:
    """Other programs give their files these names too, and a job would replace them."""
    from deformer.storage import SPEC, weights_file

    for name in () if weights_file(folder) else (SPEC, CHECKPOINT, METRICS, RESULTS):
        if (folder / name).exists():
            raise DeformerError(f"{folder / name} is no model's, and would be lost: choose another folder")


def _write_if_absent(folder: Path, text: bytes) -> None:
    if not (path := find_job_file(folder)).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(text)
