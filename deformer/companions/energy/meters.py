"""A house's meters, whatever file they came from, and their readings on one grid."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from deformer.companions.energy.grid import Grid

# Names that the data sets give to one kind of appliance, without spaces and underscores.
SYNONYMS = (
    {"fridge", "refrigerator", "fridgefreezer"},
    {"washerdryer", "washingmachine", "washer"},
    {"dishwasher", "dishwaser"},  # REDD's own spelling.
)


class Meter(NamedTuple):
    times: np.ndarray  # Seconds, in any order.
    watts: np.ndarray
    step: float  # The usual time between readings.
    hold: float  # A longer silence is a gap.


class House(Protocol):
    """The mains, or an appliance, is the sum of its meters."""

    notes: list[str]

    def mains(self) -> list[Meter]: ...

    def appliance(self, name: str, given: Sequence[str]) -> list[Meter]:
        """Those that are `given`, or else those of this name. There may be none."""


def is_appliance(label: str, name: str) -> bool:
    pair = {re.sub(r"[\W_]", "", each.casefold()) for each in (label, name)}
    return len(pair) == 1 or any(pair <= synonyms for synonyms in SYNONYMS)


def on_grid(groups: Sequence[Sequence[Meter]], step: float) -> tuple[Grid, np.ndarray]:
    """The sum of each group, as (slots, groups). NaN where any of its meters has a gap, or if it has none."""
    meters = [meter for group in groups for meter in group]
    clocks = {id(meter.times): meter.times for meter in meters}  # The columns of a table share one.
    grid = Grid(np.concatenate(list(clocks.values())), step, max(meter.hold for meter in meters))
    watts = np.full((grid.size, len(groups)), np.nan, np.float32)
    for column, group in enumerate(groups):
        if group:
            watts[:, column] = sum(grid.averaged(meter.times, meter.watts, meter.hold) for meter in group)
    return grid, watts


def without_outages(watts: np.ndarray, notes: list[str]) -> np.ndarray:
    """No house draws nothing, but loggers write zeros while they hear nothing."""
    for found, what in (
        (watts == 0, "exactly 0, as in an outage"),
        (watts < 0, "negative, as in solar export"),
    ):
        if found.any():
            notes.append(f"{found.sum():,} mains readings are {what}, and count as gaps")
    return np.where(watts > 0, watts, np.nan)
