"""The DEformer: one model that scores, samples and fills in data in any order."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deformer.deformer import DEformer, DEformerCSDI, DEformerTabular, DEformerTabularARDM
    from deformer.inference import Predictor
    from deformer.storage import build_model, load
    from deformer.training.loop import train
    from deformer.training.tasks import DensityTask, SeriesTask

# Names are imported on first use, so that help and errors in a job file need not wait for torch.
_MODULES = {
    "DEformer": "deformer",
    "DEformerCSDI": "deformer",
    "DEformerTabular": "deformer",
    "DEformerTabularARDM": "deformer",
    "DensityTask": "training.tasks",
    "Predictor": "inference",
    "SeriesTask": "training.tasks",
    "build_model": "storage",
    "load": "storage",
    "train": "training.loop",
}
__all__ = [
    "DEformer",
    "DEformerCSDI",
    "DEformerTabular",
    "DEformerTabularARDM",
    "DensityTask",
    "Predictor",
    "SeriesTask",
    "build_model",
    "load",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'deformer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"deformer.{_MODULES[name]}"), name)
