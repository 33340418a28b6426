"""What all plots share, and the one that every job has. No window is ever opened."""

import json
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from deformer.files import atomic_write

MAX_HISTOGRAMS = 24


def write_png(path: Path, picture: Image.Image | Figure) -> Path:
    with atomic_write(path) as file:
        if isinstance(picture, Figure):
            picture.savefig(file, format="png", dpi=120)
        else:
            picture.save(file, format="png")
    return path


def panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def legend(figure: Figure) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)


def learning_curve(metrics: Path, unit: str) -> Figure | None:
    records = []
    for line in metrics.read_text().splitlines() if metrics.exists() else []:
        with suppress(json.JSONDecodeError):  # A running job may be in the middle of a line.
            records.append(json.loads(line))
    curves = {
        name: np.array(points)
        for name, key in (("training", "train_loss"), ("validation", "valid_loss"))
        if (points := [(record["step"], record[key]) for record in records if key in record])
    }
    if not curves:
        return None
    figure, (axes,) = panels(1, 1, (6, 3.6))
    for name, curve in curves.items():
        axes.plot(*curve.T, "o-" if name == "validation" else "-", markersize=4, linewidth=1, label=name)
    # The first steps' losses are so high that they would flatten the rest.
    steps, losses = np.concatenate(list(curves.values())).T
    if spread := np.ptp(late := losses[steps >= 0.02 * steps.max()]):
        axes.set_ylim(losses.min() - 0.05 * spread, late.max() + 0.2 * spread)
    axes.set(xlabel="step", ylabel=unit)
    axes.legend()
    return figure
