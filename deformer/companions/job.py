"""What the companions' jobs share. Torch is imported only once a job file has been accepted."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from deformer.companions import SYSTEMS
from deformer.datasets import Dataset
from deformer.errors import DeformerError
from deformer.schema import BaseSpec, Settings, default_schedule, is_path, mappings, validated
from deformer.training.base_job import BaseJob, launch, write_job_file

if TYPE_CHECKING:
    from deformer.trainable import Trainable
    from deformer.training.base_task import BaseTask


class CompanionJob(BaseJob[Settings]):
    """`own_datasets` are further names to accept, for a script that loads its own data."""

    kind: ClassVar[str]
    schema: type[Settings]
    spec_schema: ClassVar[type[BaseSpec]]
    own_data: ClassVar[str]  # What a path in `train.dataset` names.

    def __init__(self, folder: Path, own_datasets: tuple[str, ...] = ()) -> None:
        super().__init__(folder, partial(self.check, own_datasets=own_datasets))

    @classmethod
    def from_command_line(cls, own_datasets: tuple[str, ...] = ()) -> Self:
        return launch(lambda folder: cls(folder, own_datasets))

    @classmethod
    def create(cls, folder: Path, content: dict[str, Any]) -> Self:
        """Write a job file with this content, or find it already written."""
        cls.check(content)
        write_job_file(folder, content)
        return cls(folder)

    @classmethod
    def check(cls, content: object, own_datasets: tuple[str, ...] = ()) -> Settings:
        job = cls.complete(mappings(content))
        job["train"].setdefault("schedule", default_schedule(job["train"]))
        return validated(cls.schema, job, cls._name_problems(job["train"].get("dataset"), own_datasets))

    @classmethod
    def complete(cls, job: dict[str, Any]) -> dict[str, Any]:
        """Fill in the defaults that depend on other keys, before any value has been checked."""
        return job

    @classmethod
    def _name_problems(cls, dataset: object, own_datasets: tuple[str, ...]) -> Iterator[str]:
        names = SYSTEMS[cls.kind][1] + own_datasets
        if dataset is not None and dataset not in names and not is_path(dataset):
            yield f"train.dataset: choose {', '.join(names)} or the path of {cls.own_data}, not {dataset!r}"

    @abstractmethod
    def model_spec(self, data: Dataset) -> BaseSpec:
        """The model that this job asks for. Whatever it takes from the data must not vary by call."""

    @classmethod
    @abstractmethod
    def new_model(cls, spec: Any) -> "Trainable":
        """With random weights."""

    @abstractmethod
    def task(self, model: Any, data: Dataset) -> "BaseTask": ...

    @abstractmethod
    def report(self, model: Any, data: Dataset, results: dict[str, Any]) -> None:
        """Print and draw what a finished job has to show. Only the leading process is asked."""

    @classmethod
    @abstractmethod
    def for_use(cls, model: Any) -> Any:
        """What `deformer.companions.load` returns."""

    def build_model(self, data: Dataset) -> Any:
        """Weights already in the folder must be of this model."""
        import torch

        from deformer import storage
        from deformer.draws import seeded

        spec = self.model_spec(data)
        if storage.weights_file(self.folder):
            saved = self._saved_spec(self.folder)
            self.check_same_model(saved.settings)
            old, new = (each.model_dump(exclude={"format_version", "settings"}) for each in (saved, spec))
            if old != new:
                raise DeformerError(
                    f"train.dataset: the model in {self.folder} was fitted to other data, or to another "
                    "reading of it; choose a new folder"
                )
        with seeded(self.settings.train.seed, torch.device("cpu")):
            return self.new_model(spec)

    @classmethod
    def load(cls, folder: Path, device: Any = None) -> Any:
        import torch

        from deformer import storage
        from deformer.allocator import keep_freed_memory
        from deformer.draws import seeded

        if (path := storage.weights_file(folder)) is None:
            raise DeformerError(f"{folder} is not a saved model: it has no {storage.WEIGHTS}")
        keep_freed_memory()
        with seeded(0, torch.device("cpu")):  # The caller's generator stays as it was.
            model = cls.new_model(cls._saved_spec(folder))
        storage.load_weights(model, storage.read_weights(path)[0], folder)
        return cls.for_use(model.to(device or storage.default_device()).eval())

    @classmethod
    def _saved_spec(cls, folder: Path) -> BaseSpec:
        from deformer import storage

        if not (folder / storage.SPEC).exists():
            raise DeformerError(
                f"the weights in {folder} have no {storage.SPEC}, so they are no {cls.kind}'s"
            )
        return storage.read_spec(folder, cls.spec_schema)
