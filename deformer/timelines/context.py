"""What a cell's token is told. Nearly all of it is a difference, so that a trend or a new level is no news.

The anchors are the variable's nearest visible cells on each side, and the base is the line between them.
Whatever else is known (another variable, the same hour of another day) is measured against its own line
between the same two rows.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from deformer.timelines.timeline import FAR, Question, Timeline

WINDOWS = (6, 24, 96, 1024)  # Visible cells in the means on each side.
LAGS = ((1, 2, 3), (1, 2), (1,))  # Of each cycle, from the shortest.
HARMONICS = 4
GAPS = ("short", "long", "open")  # An open gap lacks an anchor, as a forecast does.
SHORT = 4.5  # Steps between the anchors.
QUIET = (
    1 / 8
)  # A stretch this much smoother than its variable, as a far smaller series is, sets its own scale.
CLIP = 20.0  # Records hold impossible values, such as a pH of 735.


class Traits(NamedTuple):
    """What the training data says of the variables."""

    ordered: Tensor  # (variables,): which are numbers.
    roughness: Tensor  # (variables,): the mean change over one step.
    periods: Tensor  # Of the cycles, in steps; 0 for none.
    cycles: int  # How many there are.


class Context(NamedTuple):
    base: Tensor  # (cells,), in float64: a small series may lie far from its variable's centre.
    scale: Tensor  # (cells,): a first guess at the size of the base's error.
    gap: Tensor  # (cells,): an index in GAPS.
    lowest: Tensor  # (cells,): of the variable's nearest values, or infinite.
    highest: Tensor
    inputs: Tensor  # (cells, n)
    pulls: Tensor  # (cells, m): differences, of which the network adds any multiples to the base.
    nearest: Tensor  # (cells, variables): for categories, the level in this row or the nearest.
    closeness: Tensor  # (cells, variables): 1 if that is from this row, 0 if there is none.
    copies: Tensor  # (cells, k): the variable's own values nearby and at the lags.
    copy_weights: Tensor


class Others(NamedTuple):
    """Every variable in the cell's row. Each is (cells, variables)."""

    value: Tensor  # Interpolated, or for a category the nearest, where it is not seen.
    closeness: Tensor  # 1 where it is seen, and 0 where it has no value at all.
    jump: Tensor  # From the line between its own neighbours.
    departure: Tensor  # From the line between its values at the cell's anchors.
    unusual: Tensor  # From its mean beside the hole.


def context_sizes(variables: int, neighbours: int) -> tuple[int, int, int]:
    """Of `inputs`, `pulls` and `copies`."""
    values = torch.zeros(1, variables, dtype=torch.float64)
    timeline, cell = Timeline(values[:, 0], values[:, 0], values), torch.zeros(1, dtype=torch.long)
    traits = Traits(values[0] == 0, values[0] + 1, torch.zeros(len(LAGS)), 0)
    found = describe(timeline, timeline.alone(cell, cell), traits, neighbours)
    return found.inputs.shape[1], found.pulls.shape[1], found.copies.shape[1]


def _line(distances: Tensor, exists: Tensor) -> Tensor:
    """The weights of linear interpolation between two sides, which are the first axis."""
    weights = (distances.flip(0) + 1e-6) * exists
    return weights / weights.sum(0).clamp(min=1e-12)


def _squeezed(x: Tensor) -> Tensor:
    return x.abs().log1p().copysign(x) * 0.7


class _View:
    """The timeline as each question's cell may see it. An axis of two is the side: before, after."""

    def __init__(self, timeline: Timeline, question: Question, traits: Traits, neighbours: int) -> None:
        self.timeline, self.question, self.traits = timeline, question, traits
        row, self.own = question.row, question.variable[:, None]
        self.is_own = timeline.variables == self.own
        rows = torch.stack([timeline.first[row], question.start, question.stop, timeline.end[row]])
        # As positions: where the series begins, the hole, and where the series ends.
        self.edges = first, start, stop, end = timeline.position(rows[..., None], self.own)

        # The variable's nearest values.
        steps = torch.arange(neighbours, device=row.device) * question.stride[:, None]
        positions = torch.stack([start - 1 - steps, stop + steps])
        self.exists = (first <= positions) & (positions < end)
        rows = timeline.row_of(positions, self.own).where(self.exists, row[:, None])
        self.values = timeline.value(rows, self.own).where(self.exists, 0)
        self.distances = (timeline.times.take(rows) - timeline.times[row, None]).abs().where(self.exists, FAR)
        self.sides, self.anchors = self.exists[..., :1], rows[..., :1]
        self.weights = _line(self.distances[..., :1], self.sides)
        self.base = (self.weights * self.values[..., :1]).sum(0)
        self.rows = torch.cat([row[None, :, None], self.anchors])  # The cell's, and its anchors'.
        self.times = timeline.times.take(self.rows)

        room = torch.stack([start - first, end - stop])
        self.lengths = torch.cat([room.clamp(max=window) for window in WINDOWS], dim=2)
        self.lows = torch.stack([start - self.lengths[0], stop.expand_as(self.lengths[1])])
        self.highs = self.lows + self.lengths

    def departure(self, values: Tensor) -> Tensor:
        """Of something's value in the cell's row from the line between its values in the anchors' rows."""
        return (values[0] - (self.weights * values[1:]).sum(0)).float()

    def roughness(self) -> Tensor:
        """(sides, cells, windows), as a multiple of the variable's usual."""
        total = self.timeline.change(self.lows, self.highs, self.own)
        return (total / (self.lengths - 1).clamp(min=1)).float() / self.traits.roughness[self.own]

    def trends(self) -> tuple[Tensor, Tensor]:
        """The means of the variable's windows, and the slopes between their halves carried on to the cell."""
        timeline, own, lows, highs = self.timeline, self.own, self.lows, self.highs
        middles = lows + self.lengths // 2
        early, late = timeline.times.take(
            timeline.row_of(torch.stack([lows + middles, middles + highs]) // 2, own)
        )
        rise = timeline.mean(middles, highs, own) - timeline.mean(lows, middles, own)
        slopes = (rise / (late - early).clamp(min=0.1)).nan_to_num() * (self.times[0] - self.times[1:])
        means = (timeline.mean(lows, highs, own) - self.base).nan_to_num()
        return means.float(), (slopes * self.weights * (self.lengths > 2)).float()

    def others(self) -> Others:
        timeline, question, row = self.timeline, self.question, self.question.row
        holed = question.shared | self.is_own
        beside = timeline.nearest(torch.stack([row - 1, row + 1]), row)
        beyond = timeline.nearest(torch.stack([question.start - 1, question.stop]), row)
        values, distances = (far.where(holed, near) for near, far in zip(beside, beyond, strict=True))
        exists = distances < FAR
        nearer = values[1].where(distances[1] <= distances[0], values[0])
        line = (_line(distances, exists) * values).sum(0).where(self.traits.ordered, nearer)
        here = timeline.values.index_select(0, row).float()
        seen, has_line = ~(here.isnan() | self.is_own) & (question.shown | ~holed), exists[0] | exists[1]
        current = here.where(seen, line)
        closeness = ((1 + distances[0].minimum(distances[1])).rsqrt() * has_line).masked_fill(seen, 1)

        # Only what lies outwards of an anchor is sure to be outside the hole.
        anchors, sides = self.anchors[..., 0], self.sides[..., 0]
        values, distances = timeline.nearest(anchors.where(sides, -1), row)
        known = ~self.is_own & (seen | has_line)
        departure = ((current - values) * (self.weights.float() * (distances < FAR))).sum(0) * known
        outer = timeline.row_of(torch.stack([self.lows[0], self.highs[1] - 1])[..., 1], question.variable)
        usual = timeline.means(torch.stack([outer[0], anchors[1]]), torch.stack([anchors[0], outer[1]]) + 1)
        unusual = (current - usual.float().where(self.sides, torch.nan).nanmean(0)).nan_to_num() * known
        return Others(current, closeness, (current - line) * has_line, departure, unusual)

    def seasons(self) -> tuple[Tensor, Tensor, Tensor]:
        """The variable whole cycles earlier and later: its value, how close a real one is, its departure."""
        timeline, row, traits = self.timeline, self.question.row[:, None], self.traits
        lags = [(cycle, sign * lag) for cycle, each in enumerate(LAGS) for lag in each for sign in (-1, 1)]
        shifts = [lag * traits.periods[cycle] for cycle, lag in lags if cycle < traits.cycles]
        shift = torch.stack(shifts) if shifts else traits.periods[:0]
        found = torch.searchsorted(timeline.key, timeline.key.take(self.rows) + (shift - 1e-6))
        values, closeness = self._at(found.clamp(timeline.first[row], timeline.end[row]), self.times + shift)
        closeness = closeness.square() / self.question.stride[:, None].sqrt()
        swings = self.departure(values) * closeness[0] * (self.weights.float() * closeness[1:]).sum(0)
        absent = (0, len(lags) - len(shifts))
        return F.pad(values[0], absent), F.pad(closeness[0], absent), F.pad(swings, absent)

    def waves(self) -> Tensor:
        """Where in each cycle the cell and its anchors are."""
        periods = self.traits.periods
        harmonics = torch.arange(1, HARMONICS + 1, device=periods.device) * (2 * torch.pi)
        turns = (self.times / periods.clamp(min=1)).frac().float()[..., None] * harmonics
        return (torch.cat([turns.sin(), turns.cos()], dim=-1) * (periods > 0)[:, None]).flatten(2)

    def _at(self, row: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """The value interpolated at `time`, which is in or just before `row`, and how close a real one is."""
        timeline, variable, (first, start, stop, end) = self.timeline, self.own, self.edges
        right = timeline.position(row, variable)
        left = right - 1
        left = (start - 1).where((start <= left) & (left < stop), left)
        right = stop.where((start <= right) & (right < stop), right)
        rows = timeline.row_of(torch.stack([left, right]), variable)
        exists = torch.stack([left >= first, right < end])
        values = timeline.value(rows, variable).where(exists, 0)
        distances = (timeline.times.take(rows) - time).abs().where(exists, FAR)
        nearer = values[1].where(distances[1] <= distances[0], values[0])
        value = (_line(distances, exists) * values).sum(0).where(self.traits.ordered[variable], nearer)
        return value, (1 + distances.amin(0).float()).rsqrt() * exists.any(0)


def describe(timeline: Timeline, question: Question, traits: Traits, neighbours: int) -> Context:
    view = _View(timeline, question, traits, neighbours)
    near, distances = ((view.values - view.base) * view.exists).float(), view.distances.float()
    reach, roughness = distances[..., :1], view.roughness()
    widest = roughness[..., -1:].amax(0)
    quiet = widest.where((widest > 0) & (widest < QUIET) & (view.lengths[..., -1:].sum(0) > 8), 1)
    # The deviation of a Brownian bridge, which levels off at that of the variable itself.
    scales = (traits.roughness / (reach + 0.1).reciprocal().sum(0).sqrt()).tanh().where(view.sides.any(0), 1)
    scale = scales.gather(1, view.own) * quiet

    (means, slopes), waves = view.trends(), view.waves()
    current, closeness, jumps, departures, unusual = view.others()
    lagged, lag_closeness, swings = view.seasons()
    own_pulls = torch.cat(
        [*near, *means, *slopes, swings, (lagged - view.base).float() * lag_closeness], dim=1
    )
    levels = torch.cat([view.base.float(), current], dim=1).clamp(-4, 4)
    age = (view.times[0] - timeline.times[timeline.first[question.row], None]).float().clamp(max=100)
    inputs = [
        _squeezed(own_pulls / scale),
        _squeezed(departures / scales),
        _squeezed(jumps / traits.roughness),
        _squeezed(2 * unusual),
        *(near * (20 / scale)).tanh() / 2,  # Which tells a repeated value from a close one.
        levels / 2,
        closeness,
        *((1 + distances).rsqrt() * 2),
        *(reach.clamp(max=4096).log1p() / 4),
        *view.weights.float(),
        *((roughness[..., :2] / quiet + 0.05).log().clamp(max=4) / 2),
        ((near[0, :, :1] - near[1, :, :1]).abs() / scale + 0.05).log().clamp(max=4) / 2,
        lag_closeness,
        waves[0] / 2,
        age.log1p() / 4,
    ]
    sure = closeness.square() * traits.ordered
    pulls = [
        own_pulls,
        departures * sure * quiet,
        jumps * traits.ordered * quiet,
        unusual * sure * scale,
        (levels[:, 1:] - levels[:, :1]) * (closeness == 1) * traits.ordered * quiet,
        view.departure(waves) * (quiet / 2),
        -levels[:, :1] * scale,
    ]
    return Context(
        base=view.base[:, 0],
        scale=scale[:, 0],
        gap=(reach.sum(0) > SHORT).long().masked_fill(~view.sides.all(0), 2)[:, 0],
        lowest=view.values.where(view.exists, torch.inf).amin((0, 2)),
        highest=view.values.where(view.exists, -torch.inf).amax((0, 2)),
        inputs=torch.cat(inputs, dim=1),
        pulls=torch.cat(pulls, dim=1).clamp(-CLIP, CLIP),
        nearest=current,
        closeness=closeness,
        copies=torch.cat([*view.values, lagged], dim=1),
        copy_weights=torch.cat([*view.exists.float(), lag_closeness], dim=1),
    )
