"""What is measured once in the training series: units, limits, roughness and cycles."""

import sys

import numpy as np
import torch
from torch import Tensor

from deformer.timelines.timeline import changes

DAY = 86_400.0
CALENDAR = (DAY, 7 * DAY, 365.25 * DAY)
SEARCHED_ROWS = 20_000  # For a cycle.


def usual_step(series: Tensor, times: Tensor) -> Tensor:
    steps = times.diff()[series.diff() == 0]
    return steps[steps > 0].nanmedian().nan_to_num(1)


def units(values: Tensor) -> tuple[float, float]:
    """A centre and a spread that outliers do not move."""
    low, centre, high = np.quantile(values.numpy(), [0.005, 0.5, 0.995])
    usual = values.clamp(low, high) if high > low else values
    span = float(usual.max() - usual.min())  # Divided out first, or a square might underflow.
    return centre, span * float(((usual - centre) / span).std())


def limits(values: Tensor) -> Tensor:
    """A trend may leave the range seen so far, but keeps its sign, and stops at an often met extreme."""
    ends = []
    for side in (-values, values):
        top = side.max()
        piled = (side == top).sum() >= len(side) / 50 and (side.unique_consecutive() == top).sum() >= 5
        ends.append(float(top) if piled else 0.0 if top <= 0 else sys.float_info.max)
    return torch.tensor([-ends[0], ends[1]], dtype=torch.float64)


def roughness(series: Tensor, times: Tensor, values: Tensor) -> Tensor:
    return (changes(series, times, values).sum() / (series.diff() == 0).sum()).nan_to_num(1).clamp(min=1e-4)


def periods(data: Tensor, step: float, dated: bool, ordered: Tensor) -> Tensor:
    """In steps, shortest first: the calendar's cycles that the data can show, or else one found in it."""
    series, times = data[:, 0].long(), data[:, 1] / step
    spans = times.diff() * (series.diff() == 0)
    found = [period / step for period in CALENDAR if dated and 2.5 <= period / step <= spans.sum() / 2]
    if not found:
        longest = data[series == series.bincount().argmax()][:SEARCHED_ROWS]
        found = _strongest_cycle(longest[:, 1].numpy() / step, longest[:, 2:][:, ordered].numpy())
    return torch.tensor(found, dtype=torch.float64)


def _strongest_cycle(times: np.ndarray, values: np.ndarray) -> list[float]:
    """The peak in the spectrum of the changes that stands highest above its surroundings, if it is clear."""
    grid = times[0] + np.arange(min(times[-1] - times[0] + 1, SEARCHED_ROWS))
    seen = [(each, ~np.isnan(each)) for each in values.T]
    moves = [np.diff(np.interp(grid, times[own], each[own])) for each, own in seen if own.sum() > 16]
    moves = [(each - each.mean()) / each.std() for each in moves if len(each) > 16 and each.std() > 0]
    if not moves:
        return []
    size = 8 * len(grid)  # Padded, so that a period between two frequencies is found too.
    power = (np.abs(np.fft.rfft(moves, size)) ** 2).mean(0)
    cycles = np.arange(len(power)) / 8
    octave = np.log2(cycles.clip(16)).astype(int)
    floor = np.array([np.median(power[octave == each]) for each in range(4, octave[-1] + 1)])[octave - 4]
    height = power / floor.clip(1e-9 * power.max()) * (cycles >= 3)
    if height.max() < 20:
        return []
    period = (
        size
        / np.flatnonzero((height >= 20) & (height >= height.max() / 4) & (power >= np.roll(power, -1)))[0]
    )
    return [float(round(period)) if abs(period - round(period)) < period**2 / len(grid) / 4 else period]
