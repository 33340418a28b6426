"""A job that trains one of the DEformer's models."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from deformer import datasets
from deformer.errors import DeformerError
from deformer.scales import Scale
from deformer.settings import JobSettings, Kind, ModelSpec, check_job, is_data_file
from deformer.training.base_job import BaseJob, launch, write_job_file

if TYPE_CHECKING:
    from deformer.models import Model
    from deformer.storage import Edit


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

    def build_model(self, data: datasets.Dataset, edit: "Edit | None" = None) -> "Model":
        """The model that this job asks for, after `edit`, with the folder's weights if they fit it."""
        from deformer import storage

        saved, weights = storage.read_model(self.folder) or (None, None)
        model = storage.build_model(self._spec(data, saved), self.settings.train.seed, edit)
        if weights:
            with suppress(DeformerError):  # The script may change it yet. The loop refuses a last misfit.
                storage.load_weights(model, weights, self.folder)
        return model

    def model_spec(self, data: datasets.Dataset) -> ModelSpec:
        """The model that this job asks for. Weights already in the folder must be of that model."""
        from deformer import storage

        saved, _ = storage.read_model(self.folder) or (None, None)
        return self._spec(data, saved)

    def _spec(self, data: datasets.Dataset, saved: ModelSpec | None) -> ModelSpec:
        if self.kind == "image" and not (data.levels and len(data.shape) in (2, 3)):
            raise DeformerError(
                f"{data.name}: images need `levels`, and axes of [channels,] height and width"
            )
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
        if not _same_scales(saved.scales, spec.scales) or saved.table != spec.table:
            raise DeformerError(
                f"train.dataset: the model in {self.folder} was fitted to other data, or to another reading "
                "of it; choose a new folder"
            )
        if (saved.shape, saved.levels) != (spec.shape, spec.levels):
            raise DeformerError(f"train.dataset: the weights in {self.folder} are for data of another shape")
        self.check_same_model(saved.settings)
        return spec


def _same_scales(saved: tuple[Scale, ...], scales: tuple[Scale, ...]) -> bool:
    """In all that was saved: an earlier format lacks some fields."""
    return len(saved) == len(scales) and all(
        getattr(old, key) == getattr(new, key)
        for old, new in zip(saved, scales, strict=True)
        for key in old.model_fields_set
    )
