"""Fit a model to a user's images, as an ordinary job."""

from pathlib import Path
from typing import Any

import numpy as np

from deformer import fitting
from deformer.datasets import SPLITS, Dataset, hold_out
from deformer.errors import DeformerError, tell_notes
from deformer.images.formats import describe, split_of
from deformer.images.model import ImageModel
from deformer.images.reading import read_images
from deformer.images.sizing import defaults_for
from deformer.images.values import Images
from deformer.settings import TrainSettings
from deformer.training.job import Job
from deformer.training.loop import train
from deformer.training.report import say
from deformer.training.tasks import DensityTask


class ImageSet:
    """Images in a model's levels and shape: grey if none has colour, and bits if none has grey."""

    def __init__(self, images: Images) -> None:
        if name := images.first(images.unknown):
            raise DeformerError(
                f"{name} has transparent or NaN pixels, and fitting needs whole images: "
                "put it on a background, or leave it out"
            )
        self.splits = images.splits or {"train": np.arange(len(images.names))}
        if len(self.splits["train"]) < 2:
            raise DeformerError(f"{images.source} has one image to train on, and fitting needs a set of them")
        values = np.ascontiguousarray(images.pixels if images.coloured().any() else images.pixels[:, 0])
        self.levels = 2 if values.ndim == 3 and ((values == 0) | (values == 255)).all() else 256
        self.values = values // 255 if self.levels == 2 else values
        self.notes = list(images.notes)
        named = {split_of(top) for top in {name.split("/")[0] for name in images.names if "/" in name}}
        if not images.splits and "train" in named and named & {"valid", "test"}:
            self.notes.append(
                f"{images.source} has pictures besides one folder for each split, so all are pooled"
            )
        if values.max() == values.min():
            raise DeformerError(
                f"there is nothing to learn from {images.source}: at 8 bits, all is one shade"
            )
        if values.max() < 64:
            self.notes.append(f"the brightest value is {values.max()} of 255, so pictures will look dark")
        self.defaults = defaults_for(len(self.splits["train"]), values.shape[1:], self.levels)

    def describe(self) -> str:
        kind = "colour" if self.values.ndim == 4 else "grey" if self.levels > 2 else "black-and-white"
        counts = ", ".join(f"{len(self.splits[split]):,} {split}" for split in SPLITS if split in self.splits)
        total = f"{len(self.values):,} {kind} images of {describe(self.values.shape[-2:])}"
        return total + f" ({counts})" * (len(self.splits) > 1)

    def dataset(self, settings: TrainSettings) -> Dataset:
        parts = {split: self.values[rows] for split, rows in self.splits.items()}
        if "valid" in parts:  # Shuffled as `hold_out` does, because the first images set the statistics.
            parts["train"] = np.random.RandomState(0).permutation(parts["train"])
        else:
            parts["train"], parts["valid"] = hold_out(parts["train"], settings.train_prop)
        protocol: dict[str, Any] = {f"{split}_size": len(part) for split, part in parts.items()}
        if "test" not in parts:
            parts["test"], protocol["test_rows"] = parts["valid"], "the validation rows"
        name = Path(settings.dataset).name
        return Dataset(name, parts["train"], parts["valid"], parts["test"], self.levels, protocol=protocol)

    def run(self, job: Job) -> ImageModel:
        data, settings = self.dataset(job.settings.train), job.settings.train
        model = job.build_model(data)
        return ImageModel(model, train(job, DensityTask(model, data, settings))).eval()


def load_images(job: Job) -> Dataset:
    """Read what `train.dataset` names, and fit the keys that the job leaves out to its size."""
    images = ImageSet(read_images(job.dataset_path, job.settings.train.array))
    fitting.size_job(job, images.defaults)
    tell_notes(images.notes, say)
    say(f"Read {images.describe()}.")
    return images.dataset(job.settings.train)


def fit_images(
    images: Any,
    *,
    array: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
) -> ImageModel:
    """Fit a model to a folder, a file of arrays, an array, or a list of Pillow's images."""
    found, keys = (
        ImageSet(read_images(images, array)),
        {"max_steps": steps, "max_minutes": minutes, "seed": seed},
    )
    return fitting.run_unsaved(
        "image", fitting.job_content("image", Path("images"), keys, found.defaults), found.run
    )
