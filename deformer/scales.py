"""A user's column as a model sees it: each value becomes a place, its bin's number plus how far through it.

Values stay in float64 here, so neither a column's units nor its offset costs the model any precision.
"""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel, ConfigDict

SAMPLE = 200_000  # Values that decide where the bins lie.
MARGIN = 1e-4  # Keeps a place inside its bin in float32.
FINEST = 1e-6  # The precision of a column that has none, as a share of its typical spread.


class Scale(BaseModel):
    """A category has a bin for each level. A number has bins between its `edges`, and a tail on each side."""

    model_config = ConfigDict(extra="forbid", frozen=True, ignored_types=(cached_property,))

    levels: int = 0
    edges: tuple[float, ...] = ()
    means: tuple[float, ...] = ()  # Of the training values in each bin between the edges.
    step: float = 0.0  # A bin this narrow holds one value.
    low: float = 0.0  # The range of the training values.
    high: float = 0.0
    # A coarser precision that most values have, such as whole years among ages, and their share.
    habit: tuple[float, float] = (0.0, 0.0)

    @property
    def size(self) -> int:
        return self.levels or len(self.edges) + 1

    @cached_property
    def bounds(self) -> np.ndarray:
        """The edges, with the reach of each tail beyond them."""
        reach = (self.edges[-1] - self.edges[0]) / 4
        return np.array([self.edges[0] - reach, *self.edges, self.edges[-1] + reach])

    @cached_property
    def centres(self) -> np.ndarray:
        return np.array([self.low, *self.means, self.high])

    @cached_property
    def single(self) -> np.ndarray:
        """Which bins hold one value."""
        if self.levels:
            return np.ones(self.levels, bool)
        return np.pad(np.diff(self.edges) < 1.5 * self.step, 1)

    def places(self, values: np.ndarray) -> np.ndarray:
        if self.levels:
            return values + 0.5
        bins, fraction, beyond = self._locate(values)
        squeezed = beyond / (1 + beyond)
        fraction = np.where(bins == 0, 1 - squeezed, np.where(bins == self.size - 1, squeezed, fraction))
        return bins + fraction.clip(MARGIN, 1 - MARGIN)

    def log_slopes(self, values: np.ndarray) -> np.ndarray:
        """What turns the log-density of a place into that of its value."""
        if self.levels:
            return values * 0
        return -np.log(np.diff(self.bounds))[self._locate(values)[0]] - self.depths(values)

    def depths(self, values: np.ndarray) -> np.ndarray:
        """How far the log-density has fallen in a tail, which it does as an inverse square."""
        return values * 0 if self.levels else 2 * np.log1p(self._locate(values)[2])

    def values(self, places: np.ndarray) -> np.ndarray:
        """Undo `places`, staying within the training values' range so that any fill is a possible one."""
        bins = np.nan_to_num(places).astype(int).clip(0, self.size - 1)
        if self.levels:
            return bins + places * 0
        values = np.interp(places, np.arange(self.size + 1), self.bounds)
        return np.where(self.single[bins], self.centres[bins] + places * 0, values).clip(self.low, self.high)

    def interval_end(self, places: np.ndarray, medians: np.ndarray) -> np.ndarray:
        """`values`, half a step nearer the median. An interval includes its ends, so one that took in every
        value that it touches would hold too much; this takes in those that it holds the most of."""
        ends = np.interp(places, np.arange(self.size + 1), self.bounds)
        middles = self.values(medians)
        return self.values(self.places(ends + (middles - ends).clip(-self.step / 2, self.step / 2)))

    def drawn(self, places: np.ndarray) -> np.ndarray:
        """`values`, as often round as the training values were. A place's last digits toss the coin."""
        values, (step, share) = self.values(places), self.habit
        if not step:
            return values
        is_round = ~self.single[places.astype(int).clip(0, self.size - 1)] & (places * 997 % 1 < share)
        return np.where(is_round, ((values / step).round() * step).clip(self.low, self.high), values)

    def _locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each value's bin, how far through it, and how many reaches beyond the edges."""
        bins = np.searchsorted(self.bounds[1:-1], values, side="right")
        fraction = (values - self.bounds[bins]) / np.diff(self.bounds)[bins]
        return bins, fraction, np.where(bins == 0, 1 - fraction, fraction * (bins == self.size - 1))


def fit_scale(values: np.ndarray, step: float, bins: int) -> Scale:
    """For at least two different numbers with the precision `step`, or 0. A common value, such as the zero
    of a count, gets a bin of its own, so there may be about twice `bins`."""
    values = values[~np.isnan(values)]
    ends = [values.min(), values.max()]
    distinct, counts = np.unique(np.r_[values[:: -(-len(values) // SAMPLE)], ends], return_counts=True)
    counts[[0, -1]] -= counts[[0, -1]] > 1
    low, high = np.quantile(distinct, [0.25, 0.75], method="nearest" if len(distinct) > 3 else "linear")
    finest = max(FINEST * (high - low), 8 * np.spacing(max(-low, high)))
    edges = _edges(distinct, counts, max(step, finest), bins)

    where = (np.searchsorted(edges, distinct, side="right") - 1).clip(0, len(edges) - 2)
    first = distinct[np.searchsorted(where, where)]  # Measured from here, a lone value's mean is exact.
    means, sizes = (edges[:-1] + edges[1:]) / 2, np.bincount(where, counts)
    means[where] = first + np.bincount(where, counts * (distinct - first))[where] / sizes[where]
    step = max(step, finest)
    habit = _habit(distinct, counts * (np.diff(edges)[where] >= 1.5 * step), step)
    return Scale(edges=tuple(edges), means=tuple(means), step=step, low=ends[0], high=ends[1], habit=habit)


def _habit(distinct: np.ndarray, counts: np.ndarray, step: float) -> tuple[float, float]:
    """Values that have a bin of their own are drawn exactly anyway, and have no count here."""
    for coarser in 10.0 ** (np.ceil(np.log10(2 * step)) + np.arange(8, -1, -1)):
        is_round = (np.abs((distinct / coarser).round() * coarser - distinct) < step / 2) & (distinct != 0)
        if counts[is_round].sum() > max(0.7 * counts.sum(), 10):
            return float(coarser), round(float(counts[is_round].sum() / counts.sum()), 3)
    return 0.0, 0.0


def _edges(distinct: np.ndarray, counts: np.ndarray, step: float, bins: int) -> np.ndarray:
    # Half by count and half by the root of the density: pure quantiles would leave the tails coarse.
    roots = np.sqrt(counts * np.gradient(distinct))
    weights = counts / counts.sum() + roots / roots.sum()
    for _ in range(8):  # No value can use more than one bin.
        weights = np.minimum(weights / weights.sum() * bins, 1)
    cut, gaps = np.diff(np.floor(weights.cumsum() - weights / 2)) > 0, np.diff(distinct)

    # How far each value's bin reaches into the gap beside it: halfway, unless that would blur a common value
    # or spread ordinary ones over a void, such as the one before an outlier.
    nearby = np.median(sliding_window_view(np.pad(gaps, 5, "reflect"), 11), axis=1)
    void = (gaps > 20 * nearby) & (gaps >= np.sort(gaps)[-max(bins // 8, 1) :][0])
    common = counts >= (3 if len(distinct) <= bins else max(counts.sum() / bins, 3))
    tight = common[:-1] | common[1:]
    reach = np.where(void, 2 * nearby, gaps / 2)
    reach = (np.floor(reach / step - 0.25).clip(0) + 0.5) * step  # Edges lie between the points of a grid.
    half = np.maximum(step / 2, 4 * np.spacing(np.abs(distinct)))
    edges = [
        (distinct - half)[common | (distinct == distinct[0])],
        (distinct + half)[common | (distinct == distinct[-1])],
        (distinct[:-1] + np.maximum(reach, half[:-1]))[(cut & ~tight) | (void & ~common[:-1])],
        (distinct[1:] - np.maximum(reach, half[1:]))[void & ~common[1:]],
    ]
    ordered = np.sort(np.concatenate(edges))
    return ordered[np.r_[True, np.diff(ordered) > step / 2]]
