"""The holes that training cuts around a cell: those the data has itself, and those that draws will meet."""

import torch
from torch import Tensor

from deformer.draws import uniform
from deformer.timelines.timeline import Question, Timeline

SHAPES = 256  # Of each variable's own gaps.
LONGEST = 256  # Rows in a made-up outage or forecast, as the data's own gaps may be longer.
# The shares of: the cell alone, a gap of the data's own, an outage, the future, the past, everything.
KINDS = (0.6, 0.08, 0.2, 0.09, 0.02, 0.01)


class Holes:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline, every = timeline, timeline.variables
        self.bounds = torch.tensor(KINDS, device=every.device).cumsum(0)[:-1]
        self.extents = every.new_zeros(len(every), SHAPES, 2)
        self.shared = every.new_zeros(len(every), SHAPES, len(every), dtype=torch.bool)
        for variable in range(len(every)):
            if len(gaps := timeline.values[:, variable].isnan().nonzero()):
                self._learn(variable, gaps[torch.randint(len(gaps), (SHAPES,), device=every.device)])

    def _learn(self, variable: int, row: Tensor) -> None:
        timeline, every = self.timeline, self.timeline.variables
        first, end = timeline.first[row], timeline.end[row]
        after = timeline.position(row, every)
        start = (timeline.row_of(after - 1, every) + 1).where(after > timeline.position(first, every), first)
        stop = timeline.row_of(after, every).where(after < timeline.position(end, every), end)
        extents = torch.stack([row - start, stop - row - 1], dim=2)
        own = extents[:, variable, None]
        # Single gaps meet by chance, and the cell that gets this hole has such neighbours already.
        together = (extents == own).all(2) & (own.sum(2) > 0)
        self.extents[variable], self.shared[variable] = (
            own[:, 0],
            together | (stop > row).all(1, keepdim=True),
        )

    def around(self, row: Tensor, variable: Tensor) -> Question:
        timeline = self.timeline
        first, end = timeline.first[row], timeline.end[row]
        chance, size, place, company, sparse = uniform((len(row), 5), row.device).T.contiguous()
        kind = torch.searchsorted(self.bounds, chance)
        alone, own, outage, future, past, everything = (kind == index for index in range(len(KINDS)))

        length = (end - first).clamp(max=LONGEST) ** size
        made_up = torch.stack([place * length, (1 - place) * length], dim=1).round().long()
        shape = (size * SHAPES).long()
        before, after = (self.extents[variable, shape].where(own[:, None], made_up) * ~alone[:, None]).T
        start = (row - before).maximum(first).where(~(past | everything), first)
        stop = (row + 1 + after).minimum(end).where(~(future | everything), end)

        # Half of the outages strike every variable; the others one, or a few.
        share = torch.where(outage, (4 * company - 1.3).clamp(0, 1), 1.0 * ~alone)
        shared = uniform((len(row), len(timeline.variables)), row.device) < share[:, None]
        shared = self.shared[variable, shape].where(own[:, None], shared)
        # A draw or a score knows the earlier variables of its row, and a draw few rows beyond its anchors.
        ordered = ~(alone | own) & (sparse < torch.where(outage, 0.25, 0.6))
        shown = (timeline.variables < variable[:, None]) & ordered[:, None]
        stride = (before + after + 2).div(2, rounding_mode="floor").where(outage & (sparse < 0.15), 1)
        return Question(row, variable, start, stop, shared, shown, stride)
