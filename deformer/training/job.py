"""A job: a folder, its checked job file, and the lock that keeps other processes out."""

import argparse
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import filelock
import yaml

from deformer import datasets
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
from deformer.settings import Kind, ModelSpec, check_job, find_job_file, is_data_file, read_job
from deformer.training.processes import Processes, launched


class Job:
    """Use as a context manager, which holds the folder's lock. `own_datasets` are further names to accept."""

    def __init__(self, folder: Path, kind: Kind, own_datasets: tuple[str, ...] = ()) -> None:
        self.processes = Processes()
        self.folder, self.kind, self.file = folder, kind, find_job_file(folder)
        self.settings = read_job(self.file, kind, own_datasets)
        self.reads_file = is_data_file(self.settings.train.dataset, kind, own_datasets)
        self.reads_table = self.reads_file and kind == "tabular"
        self._lock = filelock.FileLock(folder / LOCK, timeout=0.3)  # `deformer jobs` holds it for an instant.

    @property
    def dataset_path(self) -> Path:
        """What `train.dataset` names, if `reads_file`: in the job's folder if it is there, else as given."""
        path = Path(self.settings.train.dataset).expanduser()
        return self.folder / path if (self.folder / path).exists() else path

    @classmethod
    def from_command_line(
        cls, kind: Kind, own_datasets: tuple[str, ...] = (), default_job: str | None = None
    ) -> Self:
        """Read `JOB [GPU]`. Without JOB, the job file text `default_job` runs under the kind's name.

        Under torchrun, this also joins the other processes.
        """
        parser = argparse.ArgumentParser(
            description="Train the job in $DEFORMER_EXPERIMENTS_DIR/JOB/JOB.yaml."
        )
        parser.add_argument("job", metavar="JOB", nargs="?" if default_job else None, help="the job's folder")
        parser.add_argument("gpu", metavar="GPU", nargs="?", help="sets CUDA_VISIBLE_DEVICES")
        arguments = parser.parse_args()
        if arguments.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = arguments.gpu
        folder = experiments_dir() / (arguments.job or kind)
        processes = launched()
        with processes.one_message():
            if arguments.job is None and default_job:
                processes.from_leader(lambda: _write_if_absent(folder, default_job.encode()))
            job = cls(folder, kind, own_datasets)
        job.processes = processes
        return job

    @classmethod
    def create(cls, folder: Path, kind: Kind, content: dict[str, Any]) -> Self:
        """Write a job file with this content, or find it already written."""
        check_job(content, kind)
        text, path = yaml.safe_dump(content, sort_keys=False).encode(), find_job_file(folder)
        if path.exists() and path.read_bytes() != text:
            raise DeformerError(
                f"{path} is a different job: run it with its script, or choose another folder with -o"
            )
        if not path.exists():
            check_no_strays(folder)
        _write_if_absent(folder, text)
        return cls(folder, kind)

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

    def load_data(self) -> datasets.Dataset:
        """The leader goes first, so that a file is downloaded and prepared once."""
        data = self._load_data() if self.processes.leads else None
        self.processes.gather(None)
        return data or self._load_data()

    def _load_data(self) -> datasets.Dataset:
        train = self.settings.train
        return datasets.load(
            train.dataset, train_prop=train.train_prop, missing_ratio=train.missing_ratio, fold=train.fold
        )

    def model_spec(self, data: datasets.Dataset) -> ModelSpec:
        """The model that this job asks for. Weights already in the folder must be of that model."""
        from deformer.storage import read_model

        saved, _ = read_model(self.folder) or (None, None)
        spec = ModelSpec(
            kind=self.kind,
            shape=data.shape,
            levels=data.levels,
            columns=data.columns,
            scales=data.scales,
            table=data.table,
            settings=self.settings.model,
            own_images=self.reads_file and self.kind == "image",
            imported=saved is not None and saved.imported,
        )
        if saved is None:
            return spec
        if saved.kind != spec.kind:
            raise DeformerError(
                f"{self.folder} holds a model of kind {saved.kind}, and this script trains {spec.kind}"
            )
        # A habit only rounds draws, and format 2 has none.
        old, new = ([scale.model_dump(exclude={"habit"}) for scale in each.scales] for each in (saved, spec))
        if old != new or saved.table != spec.table:
            raise DeformerError(
                f"train.dataset: the model in {self.folder} was fitted to other data, or to another reading "
                "of it; choose a new folder"
            )
        if (saved.shape, saved.levels) != (spec.shape, spec.levels):
            raise DeformerError(f"train.dataset: the weights in {self.folder} are for data of another shape")
        for key, value in spec.settings:
            if key not in ("dropout", "cells_per_example", "lookahead") and value != (
                before := getattr(saved.settings, key)
            ):
                raise self.changed(f"model.{key}", before, value)
        return spec

    def changed(self, key: str, before: object, now: object) -> DeformerError:
        return DeformerError(
            f"{self.file}: {key} was {before} when this job began and is now {now}; "
            "change it back, or start a new job"
        )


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
