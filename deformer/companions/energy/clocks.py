"""When each row of a table of readings was taken."""

import re

import numpy as np
import pandas as pd

from deformer.companions.energy.grid import usual_step
from deformer.companions.energy.settings import MeterReading
from deformer.errors import DeformerError
from deformer.tables.axes import Axes
from deformer.tables.dates import DAY
from deformer.tables.parsing import looks_timed, mostly
from deformer.tables.spellings import label

_UNIX = re.compile(r"1\d{9}(\d{3}){0,3}([.,]\d*)?")  # From 2001 to 2033, in seconds down to nanoseconds.
_TIME_NAME = re.compile(r"time|date|unix|epoch|^ts$", re.IGNORECASE)
_SECONDS_NAME = re.compile(r"\bsec|[(\[_ ]s[)\]]?$", re.IGNORECASE)
SERIAL_DAYS = (30_000, 60_000)  # A spreadsheet's, from 1982 to 2064.
CLOCK_CHANGE = 1500  # Seconds. Clocks go back by half an hour or more.


class Clock:
    """`seconds` are NaN for empty rows. `columns` are all those that hold times, whether used or not."""

    def __init__(self, frame: pd.DataFrame, reading: MeterReading) -> None:
        heads = {
            str(name): [c for c in cells.head(200).dropna() if label(c)] for name, cells in frame.items()
        }
        unix = [
            name for name, head in heads.items() if mostly(lambda c: bool(_UNIX.fullmatch(label(c))), head)
        ]
        dates = [name for name, head in heads.items() if mostly(looks_timed, head)]
        named = [name for name in heads if _TIME_NAME.search(name) or _SECONDS_NAME.search(name)]
        # Unix times come first, since they know no summer time; but a serial number looks like one.
        unix = [name for name in unix if name in named or not dates]
        wanted = reading.time or unix[:1] or dates or ([] if reading.file_step else named[:1])
        self.columns, self.dated = [*unix, *dates], False
        if wanted:
            axes = Axes(frame, reading.for_table().model_copy(update={"time": tuple(wanted)}))
            self.columns += axes.time
            self.seconds, self.dated = axes.times, len(axes.time) > 1 or axes.columns[0].clock == "date"
            if np.isnan(self.seconds).all():
                raise DeformerError(f"no row has a time in {axes.time[0]!r}")
            if not axes.dated:
                self._from_numbers(axes.time[0], is_chosen=bool(reading.time))
        elif reading.file_step:
            self.seconds = np.arange(len(frame)) * reading.file_step
        else:
            raise DeformerError(
                "no column holds times: name one with --time, "
                "or give the seconds between rows with --file-step"
            )
        self.unfolded = _unfolded(self.seconds)
        placed = self.unfolded[~np.isnan(self.unfolded)]
        if 4 * len(np.unique(placed)) < 3 * len(placed):
            raise DeformerError(
                f"many rows share a time in {wanted[0]!r}: keep one meter's rows, with times to the second"
            )
        self.step = usual_step(placed)

    def _from_numbers(self, name: str, is_chosen: bool) -> None:
        middle = float(np.nanmedian(self.seconds))
        if middle > 1e8:
            self.seconds, self.dated = self.seconds / 1000 ** ((np.log10(middle) - 8) // 3), True
        elif SERIAL_DAYS[0] < middle < SERIAL_DAYS[1] and 0 < usual_step(self.seconds) < 0.02:
            self.seconds, self.dated = ((self.seconds - 25_569) * DAY).round(), True
        elif not (is_chosen or _SECONDS_NAME.search(name)):
            raise DeformerError(
                f"the numbers in {name!r} have no unit: if they are seconds, name the column with --time; "
                "or give the seconds between rows with --file-step"
            )


def _unfolded(seconds: np.ndarray) -> np.ndarray:
    """When clocks go back, an hour comes twice. The rows that follow are moved past all earlier ones."""
    placed = ~np.isnan(seconds)
    steps = np.diff(seconds[placed], prepend=seconds[placed][0])
    onward = 1 if (steps > 0).sum() >= (steps < 0).sum() else -1  # Some exports put the newest row first.
    back = -onward * steps
    changes = (back > CLOCK_CHANGE) & (back <= 3600)
    if 50 * (back > 0).sum() > len(steps):  # The rows are in no order, so theirs says nothing.
        return seconds
    unfolded = seconds.copy()
    unfolded[placed] += onward * (changes * np.ceil(back / 1800) * 1800).cumsum()
    return unfolded
