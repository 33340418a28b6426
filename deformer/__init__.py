"""The DEformer: one model that scores, samples and fills in data in any order."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deformer.deformer import DEformer, DEformerCSDI, DEformerTabular, DEformerTabularARDM
    from deformer.images.fitting import fit_images, load_images
    from deformer.images.model import ImageModel
    from deformer.inference import Predictor
    from deformer.loading import load
    from deformer.storage import build_model
    from deformer.tables.estimator import DEformerImputer
    from deformer.tables.fitting import load_table
    from deformer.tables.model import TableModel
    from deformer.tables.series_model import TimeSeriesModel
    from deformer.training.loop import train
    from deformer.training.table_task import TableTask
    from deformer.training.tasks import DensityTask, SeriesTask
    from deformer.training.timeline_task import TimelineTask

# Names are imported on first use, so that help and errors in a job file need not wait for torch.
_MODULES = {
    "DEformer": "deformer",
    "DEformerCSDI": "deformer",
    "DEformerImputer": "tables.estimator",
    "DEformerTabular": "deformer",
    "DEformerTabularARDM": "deformer",
    "DensityTask": "training.tasks",
    "ImageModel": "images.model",
    "Predictor": "inference",
    "SeriesTask": "training.tasks",
    "TableModel": "tables.model",
    "TableTask": "training.table_task",
    "TimeSeriesModel": "tables.series_model",
    "TimelineTask": "training.timeline_task",
    "build_model": "storage",
    "fit_images": "images.fitting",
    "load": "loading",
    "load_images": "images.fitting",
    "load_table": "tables.fitting",
    "train": "training.loop",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'deformer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"deformer.{_MODULES[name]}"), name)
