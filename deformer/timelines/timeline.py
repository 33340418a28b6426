"""Series laid end to end, indexed so that any cell's visible neighbours are found in constant time."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

FAR = 1e6  # The distance to a value that does not exist, in steps.


class Question(NamedTuple):
    """Cells to predict, each as if there were a hole in the data around it. The first axis is the cell."""

    row: Tensor
    variable: Tensor
    start: Tensor  # The hole's rows, which include the cell's own.
    stop: Tensor
    shared: Tensor  # (cells, variables): the others that have the hole too.
    shown: Tensor  # (cells, variables): of those, the ones that are still seen in the cell's row.
    stride: Tensor  # Only every so many of the variable's values beyond the hole are seen.

    def part(self, cells: slice | Tensor) -> "Question":
        return Question(*(each[cells] for each in self))


def changes(series: Tensor, times: Tensor, values: Tensor) -> Tensor:
    """From each value to the next in its series, scaled to one step of a random walk."""
    return (values.diff().abs().clamp(max=10) / (times.diff() + 0.1).sqrt()).where(series.diff() == 0, 0)


class Timeline:
    """Rows are sorted by series and then by time. `times` and `values` are float64, with NaN for gaps.

    A variable's visible cells are numbered in the order of their rows. Those numbers are called positions.
    """

    def __init__(self, series: Tensor, times: Tensor, values: Tensor) -> None:
        self.times, self.values, (rows, variables) = times, values, values.shape
        self.first = torch.searchsorted(series, series)
        self.end = torch.searchsorted(series, series, right=True)
        elapsed = times - times[self.first]
        self.key = elapsed + series * (elapsed.max() + 1)  # Ascends through all the series.
        self.variables = torch.arange(variables, device=values.device)
        self._before = values.new_zeros(rows + 1, variables, dtype=torch.int32)
        self._rows = values.new_zeros(variables, rows + 1, dtype=torch.int32)
        self._sums, self._changes = values.new_zeros(2, variables, rows + 1)
        self._nearest = values.new_empty(2, 2, rows, variables, dtype=torch.float32)
        for variable in range(variables):
            self.index(variable)

    def index(self, variable: int) -> None:
        """Call this after filling some of the variable's gaps."""
        values = self.values[:, variable].contiguous()
        visible = ~values.isnan()
        rows = visible.nonzero()[:, 0]
        self._before[1:, variable] = upto = visible.cumsum(0)
        self._rows[variable, : len(rows)] = rows
        self._sums[variable, : len(rows) + 1] = F.pad(values[rows].cumsum(0), (1, 0))
        self._changes[variable, 1 : len(rows)] = changes(
            self.first[rows], self.times[rows], values[rows]
        ).cumsum(0)
        for side, position in enumerate((upto - 1, upto - visible.long())):
            row = self._rows[variable].index_select(0, position.clamp(min=0))
            exists = (
                (position >= 0) & (position < len(rows)) & (self.first.index_select(0, row) == self.first)
            )
            distance = (self.times.index_select(0, row) - self.times).abs()
            self._nearest[side, 0, :, variable] = values.index_select(0, row).where(exists, 0)
            self._nearest[side, 1, :, variable] = distance.where(exists, FAR)

    def nearest(self, rows: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
        """Every variable's last visible value up to `rows[0]` and its first from `rows[1]` on, in the series
        of `origin`; and their distances from it. Each is (2, cells, variables), in float32."""
        inside = (self.first[origin] <= rows) & (rows < self.end[origin])
        rows = rows.where(inside, origin)
        values, distances = (
            torch.stack([self._nearest[side, part].index_select(0, rows[side]) for side in (0, 1)])
            for part in (0, 1)
        )
        further = (self.times[rows] - self.times[origin]).abs().float().where(inside, FAR)
        return values * inside[..., None], distances + further[..., None]

    def means(self, start: Tensor, stop: Tensor) -> Tensor:
        """Of every variable, between two rows; NaN if there is nothing."""
        first, end = (F.embedding(row, self._before).long() for row in (start, stop))
        return self.mean(first, end, self.variables)

    def position(self, row: Tensor, variable: Tensor) -> Tensor:
        """Of the first visible cell from this row on."""
        return self._before.take(row * len(self.variables) + variable).long()

    def row_of(self, position: Tensor, variable: Tensor) -> Tensor:
        rows = len(self.times)
        return self._rows.take(variable * (rows + 1) + position.clamp(0, rows)).long()

    def value(self, row: Tensor, variable: Tensor) -> Tensor:
        return self.values.take(row * len(self.variables) + variable)

    def mean(self, start: Tensor, stop: Tensor, variable: Tensor) -> Tensor:
        """Between two positions; NaN if there is nothing."""
        offset = variable * (len(self.times) + 1)
        return (self._sums.take(offset + stop) - self._sums.take(offset + start)) / (stop - start)

    def change(self, start: Tensor, stop: Tensor, variable: Tensor) -> Tensor:
        """The sum of the `changes` between two positions."""
        offset = variable * (len(self.times) + 1)
        return self._changes.take(offset + (stop - 1).maximum(start)) - self._changes.take(offset + start)

    def alone(self, row: Tensor, variable: Tensor) -> Question:
        """Each cell given all the others."""
        none = row.new_zeros(len(row), len(self.variables), dtype=torch.bool)
        return Question(row, variable, row, row + 1, none, none, torch.ones_like(row))

    def in_order(self, row: Tensor, variable: Tensor) -> Question:
        """Each cell given the earlier rows of its series, and the earlier variables of its row."""
        shown = self.variables < variable[:, None]
        return Question(
            row, variable, row, self.end[row], torch.ones_like(shown), shown, torch.ones_like(row)
        )
