"""What a finished job shows: its scores by appliance, and pictures."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from deformer.companions.energy.network import Network
from deformer.companions.energy.plot import masking_figure, split_figure
from deformer.companions.energy.windows import appliance_watts, read_curves
from deformer.companions.loss_plot import draw_losses
from deformer.datasets import Dataset
from deformer.errors import DeformerError
from deformer.plots import write_png
from deformer.printing import aligned

SHOWN_SAMPLES = 4000
COLUMNS = {
    "f1": ("F1", ".3f"),
    "mae": ("MAE", ".1f"),
    "zero_mae": ("always 0", ".1f"),
    "mse": ("MSE", ".0f"),
    "zero_mse": ("always 0", ".0f"),
    "alone_share": ("share alone", ".3f"),
    "alone_f1": ("F1 alone", ".3f"),
}


def score_table(appliances: Sequence[str], scores: Mapping[str, float]) -> str:
    scored = [name for name in appliances if f"{name}_f1" in scores]
    columns = {key: column for key, column in COLUMNS.items() if any(f"{n}_{key}" in scores for n in scored)}
    rows = [
        [name, *(format(scores[f"{name}_{k}"], form) for k, (_, form) in columns.items())] for name in scored
    ]
    return aligned([["", *(title for title, _ in columns.values())], *rows], left=1)


def write_pictures(folder: Path, model: Network, data: Dataset) -> None:
    with suppress(DeformerError):  # A job of no steps has no losses.
        draw_losses(folder)
    stream, names = _busiest(data.streams["test"], model), data.columns
    mains, hours = stream[:, 0], np.arange(len(stream)) * model.spec.step / 3600

    def predicted(only: int | None = None) -> np.ndarray:
        return appliance_watts(model, read_curves(model, mains, only))

    write_png(folder / "predictions.png", split_figure(hours, mains, names, predicted(), stream[:, 1:]))
    if model.settings.is_vae:
        alone = [predicted(row) for row in range(len(names))]
        write_png(folder / "masking.png", masking_figure(hours, names, alone, stream[:, 1:]))


def _busiest(stream: np.ndarray, model: Network) -> np.ndarray:
    """The part in which the most appliances run."""
    on = stream[:, 1:] >= model.thresholds[:-1].cpu().numpy()
    starts = np.flatnonzero(~np.isnan(stream[:, 0]))[:: SHOWN_SAMPLES // 4]
    start = max(starts, key=lambda start: np.log1p(on[start : start + SHOWN_SAMPLES].sum(0)).sum())
    return stream[start : start + SHOWN_SAMPLES]
