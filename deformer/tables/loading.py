"""Open the saved model of a user's table or series."""

import json
from pathlib import Path

import pydantic

from deformer import storage
from deformer.errors import DeformerError
from deformer.files import RESULTS
from deformer.models import Model
from deformer.tables.frame_model import FrameModel
from deformer.tables.model import TableModel
from deformer.tables.series_model import TimeSeriesModel


def load_frame_model(folder: Path, model: Model | None = None) -> FrameModel:
    """`model` is the folder's, if that has been read already."""
    model, results = model or storage.load(folder).model, folder / RESULTS
    if not model.spec.table:
        raise DeformerError(f"{folder} holds no model that was fitted to a table or series in a file")
    kind = TimeSeriesModel if model.spec.kind == "csdi" else TableModel
    try:
        return kind(model, json.loads(results.read_bytes()) if results.exists() else {})
    except (pydantic.ValidationError, DeformerError, json.JSONDecodeError):
        raise DeformerError(f"{folder} is damaged: its {storage.SPEC} or {RESULTS} is not whole") from None
