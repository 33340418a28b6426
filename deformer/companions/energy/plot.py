"""Pictures of a split. Times are datetime64, or else hours from the start."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from deformer.plots import legend, panels

PANEL = (11.0, 1.5)
MAX_POINTS = 200_000  # A longer line is thinned, as it is far denser than the pixels.


def split_figure(
    times: np.ndarray, mains: np.ndarray, names: Sequence[str], predicted: np.ndarray, truth: np.ndarray
) -> Figure:
    """The mains, and below it each appliance. `truth` is NaN where there is no meter."""
    figure, (top, *others) = panels(1 + len(names), 1, PANEL)
    _line(top, times, mains, color="black")
    top.set_title("mains", loc="left")
    for axes, name, ours, metered in zip(others, names, predicted.T, truth.T, strict=True):
        if not np.isnan(metered).all():
            _line(axes, times, metered, color="0.7", label="metered")
        _line(axes, times, ours, label="predicted")
        axes.set_title(name, loc="left", parse_math=False)
        axes.legend(loc="upper right", ncols=2)
    return _finish(figure, times)


def masking_figure(
    times: np.ndarray, names: Sequence[str], alone: list[np.ndarray], truth: np.ndarray
) -> Figure:
    """For each latent row, all the curves that it gives alone."""
    figure, all_axes = panels(len(names), 1, PANEL)
    for axes, kept, curves, metered in zip(all_axes, names, alone, truth.T, strict=True):
        _line(axes, times, metered, color="0.7", label="metered")
        for name, curve in zip(names, curves.T, strict=True):
            _line(axes, times, curve, label=name)
        axes.set_title(f"only the latent row of {kept}", loc="left", parse_math=False)
    legend(figure)
    return _finish(figure, times)


def _line(axes: Axes, times: np.ndarray, watts: np.ndarray, **style: str) -> None:
    every = len(times) // MAX_POINTS + 1
    axes.plot(times[::every], watts[::every], linewidth=0.8, **style)  # type: ignore[arg-type]


def _finish(figure: Figure, times: np.ndarray) -> Figure:
    for axes in figure.axes:
        axes.set(ylabel="W", ylim=(0, max(axes.get_ylim()[1], 10)))
        axes.sharex(figure.axes[0])
        axes.label_outer()
    if times.dtype.kind == "M":
        figure.axes[-1].xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    else:
        figure.axes[-1].set_xlabel("hours")
    return figure
