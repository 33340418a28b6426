"""The job of TAB-VAE and its baselines."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from deformer.allocator import keep_freed_memory
from deformer.companions.energy import protocol
from deformer.companions.energy.settings import EnergySettings, EnergySpec
from deformer.companions.job import CompanionJob
from deformer.datasets import Dataset
from deformer.errors import DeformerError
from deformer.files import data_dir

if TYPE_CHECKING:
    from deformer.companions.energy.disaggregator import Disaggregator
    from deformer.companions.energy.network import Network
    from deformer.companions.energy.task import EnergyTask

KERNELS = 1024  # A step has a few hundred shapes of product, and compiling them anew takes a third of it.
SHAPING_KEYS = {"appliances", "step", "input_dim", "mains_cutoff"}  # Those of `train` that a model keeps.


class EnergyJob(CompanionJob[EnergySettings]):
    kind, schema, spec_schema = "tab_vae", EnergySettings, EnergySpec
    own_data = "a file or folder of meter readings, such as ./houses"

    @classmethod
    def complete(cls, job: dict[str, Any]) -> dict[str, Any]:
        train = job["train"]
        if "dataset" not in train and "data_path" in train:  # The original has only the two paths.
            train["dataset"] = f"./{train['data_path']}"
        defaults = protocol.BENCHMARKS.get(str(train.get("dataset")), protocol.OWN_DATA)
        return job | {"train": defaults | train}

    @property
    def data_location(self) -> Path:
        train = self.settings.train
        path = train.data_path or train.dataset
        if train.root_path:
            root = self.find(train.root_path)
            is_the_folder = not train.data_path and path in protocol.BENCHMARKS and not (root / path).exists()
            return root if is_the_folder else root / Path(path).expanduser()
        return (
            data_dir() / Path(path).expanduser() if train.dataset in protocol.BENCHMARKS else self.find(path)
        )

    def read_data(self) -> Dataset:
        from deformer.companions.energy.recordings import find_files, read_recordings

        train, location = self.settings.train, self.data_location
        if not (files := find_files(location)):
            source = protocol.SOURCES.get(train.dataset)
            raise DeformerError(
                f"there are no CSV or NILMTK files at {location}: put them there"
                + f" (they come from {source})" * bool(source)
                + ", or say where they are with train.root_path and train.data_path"
            )
        if not (recordings := [each for file in files for each in read_recordings(file, train)]):
            raise DeformerError(f"every recording at {location} was left out, as the notes say")
        return protocol.split(Path(train.dataset).name, recordings, train)

    def model_spec(self, data: Dataset) -> EnergySpec:
        train = self.settings.train
        mains = np.minimum(data.streams["train"][:, 0], train.mains_cutoff, dtype=float)
        return EnergySpec(
            settings=self.settings.model,
            mean=round(np.nanmean(mains), 1),
            deviation=max(round(np.nanstd(mains), 1), 1),
            **train.model_dump(include=SHAPING_KEYS),
        )

    def check_same_model(self, saved: Any) -> None:
        super().check_same_model(saved)
        before = self._saved_spec(self.folder).model_dump(include=SHAPING_KEYS)
        for key, now in self.settings.train.model_dump(include=SHAPING_KEYS).items():
            if str(now) != str(before[key]):  # As text, since the appliances' order counts.
                raise self.changed(f"train.{key}", before[key], now)

    @classmethod
    def new_model(cls, spec: EnergySpec) -> "Network":
        from deformer.companions.energy.baselines import Convolutional, DenoisingAutoencoder
        from deformer.companions.tab_vae import TabVAE

        if spec.settings.is_vae:
            return TabVAE(spec)
        return DenoisingAutoencoder(spec) if spec.settings.network == "dae" else Convolutional(spec)

    def task(self, model: "Network", data: Dataset) -> "EnergyTask":
        from deformer.companions.energy.task import EnergyTask

        keep_freed_memory(KERNELS)
        return EnergyTask(model, data, self.settings.train)

    def report(self, model: "Network", data: Dataset, results: dict[str, Any]) -> None:
        from deformer.companions.energy.report import score_table, write_pictures

        print(score_table(data.columns, results["test"]))
        write_pictures(self.folder, model, data)

    @classmethod
    def for_use(cls, model: "Network") -> "Disaggregator":
        from deformer.companions.energy.disaggregator import Disaggregator

        return Disaggregator(model)


JOB = EnergyJob
