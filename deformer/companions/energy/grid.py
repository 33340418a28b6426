"""Readings at any times, on an even grid."""

import numpy as np

DROPOUT_SECONDS, DROPOUT_STEPS = 60.0, 2.5  # A longer silence than both is a gap.


def runs(mask: np.ndarray) -> np.ndarray:
    """The start and stop of each run of True, as (runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def usual_step(times: np.ndarray) -> float:
    """The median time between readings; 0 if there is only one time."""
    steps = np.diff(np.unique(times))
    return float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 0.0


def longest_hold(file_step: float) -> float:
    return max(DROPOUT_SECONDS, DROPOUT_STEPS * file_step)


class Grid:
    """Slots of `step` seconds over `times`. Long silences are cut short, so their length costs no memory.

    A reading holds until the next, if that comes within `hold` seconds.
    """

    def __init__(self, times: np.ndarray, step: float, hold: float) -> None:
        self.origin, self.step, self.reach = times.min(), step, int(np.ceil(hold / step))
        bins = np.sort(self._bins(times))  # np.unique would hash them, at many times the cost.
        self.bins = bins[np.append(True, np.diff(bins) > 0)]
        self.places = np.append(0, np.minimum(np.diff(self.bins), self.reach + 1).cumsum())
        self.size = int(self.places[-1]) + 1

    def _bins(self, times: np.ndarray) -> np.ndarray:
        return np.floor((times - self.origin) / self.step + 1e-4).astype(np.int64)  # Times are rounded.

    def slots(self, times: np.ndarray) -> np.ndarray:
        """Of some of the times that made the grid."""
        return self.places[np.searchsorted(self.bins, self._bins(times))]

    def times(self) -> np.ndarray:
        """When each slot begins."""
        slots = np.arange(self.size)
        last = np.searchsorted(self.places, slots, "right") - 1
        return self.origin + (self.bins[last] + slots - self.places[last]) * self.step

    def averaged(self, times: np.ndarray, values: np.ndarray, hold: float = np.inf) -> np.ndarray:
        """Each slot's mean, and NaN in gaps. A meter may have a shorter `hold` than the grid."""
        slots, values = self.slots(times[known := ~np.isnan(values)]), values[known]
        counts = np.bincount(slots, minlength=self.size)
        means = np.bincount(slots, values, self.size) / np.where(counts, counts, np.nan)
        filled = np.flatnonzero(counts)
        source = np.arange(self.size)
        if len(filled):
            lengths = np.diff(filled)
            held = np.repeat(lengths <= min(self.reach, np.ceil(hold / self.step)), lengths)
            source[filled[0] : filled[-1]][held] = np.repeat(filled[:-1], lengths)[held]
        return means[source].astype(np.float32)

    def at(self, times: np.ndarray, values: np.ndarray, file_step: float) -> np.ndarray:
        """Back from (slots, columns): the mean of the slots that each reading covers."""
        start = self.slots(times)
        stop = np.minimum(start + max(round(file_step / self.step), 1), self.size)
        sums, counts = (
            np.pad(each.cumsum(0, dtype=float), ((1, 0), (0, 0)))
            for each in (np.nan_to_num(values), ~np.isnan(values))
        )
        counts = counts[stop] - counts[start]
        return (sums[stop] - sums[start]) / np.where(counts, counts, np.nan)
