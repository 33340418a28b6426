"""A job that trains one of the DEformer's models."""

from functools import partial
from pathlib import Path
from typing import Any, Self

from deformer import datasets
from deformer.errors import DeformerError
from deformer.settings import JobSettings, Kind, ModelSpec, check_job, is_data_file
from deformer.training.base_job import BaseJob, launch, write_job_file


class Job(BaseJob[JobSettings]):
    """`own_datasets` are further names to accept."""

    free_model_keys = ("dropout", "cells_per_example", "lookahead")

    def __init__(self, folder: Path, kind: Kind, own_datasets: tuple[str, ...] = ()) -> None:
        super().__init__(folder, partial(check_job, kind=kind, own_datasets=own_datasets))
        self.kind = kind
        self.reads_file = is_data_file(self.settings.train.dataset, kind, own_datasets)
        self.reads_table = self.reads_file and kind == "tabular"

    @classmethod
    def from_command_line(
        cls, kind: Kind, own_datasets: tuple[str, ...] = (), default_job: str | None = None
    ) -> Self:
        """Read `JOB [GPU]`. Without JOB, the job file text `default_job` runs under the kind's name."""
        default = (kind, default_job) if default_job else None
        return launch(lambda folder: cls(folder, kind, own_datasets), default)

    @classmethod
    def create(cls, folder: Path, kind: Kind, content: dict[str, Any]) -> Self:
        """Write a job file with this content, or find it already written."""
        check_job(content, kind)
        write_job_file(folder, content)
        return cls(folder, kind)

    def read_data(self) -> datasets.Dataset:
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
        self.check_same_model(saved.settings)
        return spec
