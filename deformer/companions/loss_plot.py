"""A job's training and validation losses, as a picture."""

from pathlib import Path

from deformer.errors import DeformerError
from deformer.files import METRICS
from deformer.plots import learning_curve, write_png


def draw_losses(folder: Path, out: Path | None = None) -> Path:
    """Write `learning_curve.png` into the folder `out`, or the job's own, and return its path."""
    if (figure := learning_curve(folder / METRICS, "loss")) is None:
        raise DeformerError(f"there is nothing to draw: {folder} has no losses in {METRICS}")
    (out := out or folder).mkdir(parents=True, exist_ok=True)
    return write_png(out / "learning_curve.png", figure)
