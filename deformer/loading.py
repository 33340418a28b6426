"""Open a saved model of any kind."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch

from deformer import storage
from deformer.inference import Predictor

if TYPE_CHECKING:
    from deformer.tables.frame_model import FrameModel


def load(
    folder: str | Path, device: str | torch.device | None = None, edit: storage.Edit | None = None
) -> "Predictor | FrameModel":
    """Open a job folder's best model, on CUDA when there is one unless `device` says otherwise.

    The model of a user's table or series takes and returns data frames, and any other model arrays.
    A model of images takes pictures and their files too. `edit` is what its script gave `job.build_model`.
    """
    predictor = storage.load(folder, device, edit)
    if predictor.spec.kind == "image":
        from deformer.images.model import ImageModel

        return ImageModel(predictor.model).eval()
    if not predictor.spec.table:
        return predictor
    from deformer.tables.loading import load_frame_model

    return load_frame_model(Path(folder).expanduser(), predictor.model)
