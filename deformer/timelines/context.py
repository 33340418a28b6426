"""What a cell's token is told. Nearly all of it is a difference, so that a trend or a new level is no news.

The anchors are the variable's nearest visible cells on each side, and the base is the line between them.
Whatever else is known (another variable, the same hour of another day) is measured against its own line
between the same two rows.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from deformer.timelines.timeline import Question, Timeline

WINDOWS = (6, 24, 96, 1024)  # Visible cells in the means on each side.
LAGS = ((1, 2, 3), (1, 2), (1,))  # Of each cycle, from the shortest.
HARMONICS = 4
GAPS = ("short", "long", "open")  # An open gap lacks an anchor, as a forecast does.
SHORT = 4.5  # Steps between the anchors.
FAR = 1e6  # The distance to a value that does not exist, in steps.
CLIP = 20.0  # Records hold impossible values, such as a pH of 735.


class Traits(NamedTuple):
    """What the training data says of the variables."""

    ordered: Tensor  # (variables,): which are numbers.
    roughness: Tensor  # (variables,): the mean change over one step.
    periods: Tensor  # Of the cycles, in steps; 0 for none.


class Context(NamedTuple):
    base: Tensor  # (cells,)
    scale: Tensor  # (cells,): a first guess at the size of the base's error.
    gap: Tensor  # (cells,): an index in GAPS.
    inputs: Tensor  # (cells, n)
    pulls: Tensor  # (cells, m): differences, of which the network adds any multiples to the base.
    nearest: Tensor  # (cells, variables): for categories, the level in this row or the nearest.
    closeness: Tensor  # (cells, variables): 1 if that is from this row, 0 if there is none.
    copies: Tensor  # (cells, k): the variable's own values nearby and at the lags.
    copy_weights: Tensor


def context_sizes(variables: int, neighbours: int) -> tuple[int, int, int]:
    """Of `inputs`, `pulls` and `copies`."""
    values = torch.zeros(1, variables)
    timeline, cell = Timeline(values[:, 0], values[:, 0].double(), values), torch.zeros(1, dtype=torch.long)
    traits = Traits(values[0] == 0, values[0] + 1, torch.zeros(len(LAGS)))
    found = describe(timeline, timeline.alone(cell, cell), traits, neighbours)
    return found.inputs.shape[1], found.pulls.shape[1], found.copies.shape[1]


class _View:
    """The timeline as each question's cell may see it."""

    def __init__(self, timeline: Timeline, question: Question, ordered: Tensor) -> None:
        self.timeline, self.ordered = timeline, ordered
        row, every = question.row, timeline.variables
        self.own = every == question.variable[:, None]
        edges = torch.stack([timeline.first[row], question.start, question.stop, timeline.end[row]])
        first, start, stop, end = timeline.position(edges[..., None], every)
        # (4, cells, variables), as positions: where the series begins, the hole, and where the series ends.
        self.edges = torch.stack([first, start, stop.where(question.shared | self.own, start), end])

    def at(self, row: Tensor, time: Tensor, variable: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """The value interpolated at `time`, which is in or just before `row`, and how close a real one is."""
        timeline, (first, start, stop, end) = self.timeline, edges
        right = timeline.position(row, variable)
        left = right - 1
        left = (start - 1).where((start <= left) & (left < stop), left)
        right = stop.where((start <= right) & (right < stop), right)
        rows = timeline.row_of(torch.stack([left, right]), variable)
        exists = torch.stack([left >= first, right < end])
        values = timeline.value(rows, variable).where(exists, 0)
        distances = (timeline.times.take(rows) - time).abs().float().where(exists, FAR)
        weights = _line(distances, exists)
        nearer = values[1].where(distances[1] <= distances[0], values[0])
        value = (weights * values).sum(0).where(self.ordered[variable], nearer)
        return value, (1 + distances.amin(0)).rsqrt() * exists.any(0)


def _line(distances: Tensor, exists: Tensor) -> Tensor:
    """The weights of linear interpolation between two sides, which are the first axis."""
    weights = (distances.flip(0) + 1e-6) * exists
    return weights / weights.sum(0).clamp(min=1e-12)


def _squeezed(x: Tensor) -> Tensor:
    return x.abs().log1p().copysign(x) * 0.7


def describe(timeline: Timeline, question: Question, traits: Traits, neighbours: int) -> Context:
    view, (row, variable), device = (
        _View(timeline, question, traits.ordered),
        question[:2],
        question.row.device,
    )
    now, own = timeline.times[row], variable[:, None]
    edges = view.edges.gather(2, own.expand(4, -1, -1))
    first, start, stop, end = edges

    # The variable's nearest values. The first axis is the side: before, after.
    steps = torch.arange(neighbours, device=device) * question.stride[:, None]
    positions = torch.stack([start - 1 - steps, stop + steps])
    exists, rows = (first <= positions) & (positions < end), timeline.row_of(positions, own)
    rows = rows.where(exists, row[:, None])
    values = timeline.value(rows, own).where(exists, 0)
    distances = (timeline.times.take(rows) - now[:, None]).abs().float().where(exists, FAR)
    sides, anchors, reach = exists[..., :1], rows[..., :1], distances[..., :1]
    weights = _line(reach, sides)
    base = (weights * values[..., :1]).sum(0)
    # The deviation of a Brownian bridge, which levels off at that of the variable itself.
    scales = (traits.roughness / (reach + 0.1).reciprocal().sum(0).sqrt()).tanh()
    scale = scales.gather(1, own)
    near = (values - base) * exists
    changes = (values.diff().abs() / (distances.diff().abs() + 0.1).sqrt() * exists[..., 1:]).sum(2, True)
    roughness = changes / exists[..., 1:].sum(2, True).clamp(min=1) / traits.roughness[own]

    # Its means on each side, and the slopes between their halves, carried on to this row.
    room = torch.stack([start - first, end - stop])
    lengths = torch.cat([room.clamp(max=window) for window in WINDOWS], dim=2)
    lows = torch.stack([start - lengths[0], stop.expand_as(lengths[1])])
    middles, highs = lows + lengths // 2, lows + lengths
    means = (timeline.mean(lows, highs, own) - base).nan_to_num()
    quarters = timeline.times.take(timeline.row_of(torch.stack([lows + middles, middles + highs]) // 2, own))
    rise = timeline.mean(middles, highs, own) - timeline.mean(lows, middles, own)
    onwards = (now[:, None] - timeline.times.take(anchors)).float()
    slopes = (rise / (quarters[1] - quarters[0]).float().clamp(min=0.1)).nan_to_num() * onwards
    slopes = slopes * (weights * (lengths > 2))

    # The other variables, in this row and at the anchors, and their means beside the hole.
    three = torch.cat([row[None, :, None], anchors])
    times, every = timeline.times.take(three), timeline.variables
    others, closeness = view.at(three, times, every, view.edges)
    here = timeline.values[row]
    shown = question.shown & ~view.own & ~here.isnan()
    current, closeness = here.where(shown, others[0]), closeness[0].masked_fill(shown, 1)
    departures = (current - (weights * others[1:]).sum(0)) * ~view.own
    outer = timeline.row_of(torch.stack([lows[0], highs[1] - 1])[..., 1:2], own).where(sides, anchors)
    spans = torch.stack([outer[0], anchors[1], anchors[0] + 1, outer[1] + 1])
    begins, ends = timeline.position(spans, every).chunk(2)
    usual = timeline.mean(begins, ends, every).where(sides, torch.nan)
    unusual = (current - usual.nanmean(0)).nan_to_num() * ~view.own * (closeness > 0)

    # The variable whole cycles earlier and later.
    shifts = [
        sign * lag * traits.periods[i] for i, lags in enumerate(LAGS) for lag in lags for sign in (-1, 1)
    ]
    shift = torch.stack(shifts).double()
    found = torch.searchsorted(timeline.key, timeline.key.take(three) + (shift - 1e-6))
    found = found.clamp(timeline.first[row, None], timeline.end[row, None])
    lagged, trust = view.at(found, times + shift, own, edges)
    trust = trust.square() * (shift != 0) / question.stride[:, None].sqrt()
    swings = (lagged[0] - (weights * lagged[1:]).sum(0)) * trust[0] * (weights * trust[1:]).sum(0)
    levels = (lagged[0] - base) * trust[0]

    active = (traits.periods > 0)[:, None]
    harmonics = torch.arange(1, HARMONICS + 1, device=device)
    turns = (times / traits.periods.clamp(min=1)).frac().float()[..., None] * harmonics * (2 * torch.pi)
    waves = torch.cat([turns.sin() * active, turns.cos() * active], dim=-1).flatten(2)
    turned = waves[0] - (weights * waves[1:]).sum(0)

    own_pulls = torch.cat([*near, *means, *slopes, swings, levels], dim=1)
    levels_now = torch.cat([base, current], dim=1).clamp(-4, 4)
    age = (now - timeline.times[timeline.first[row]]).float().clamp(max=100)[:, None]
    inputs = [
        _squeezed(own_pulls / scale),
        _squeezed(departures / scales),
        _squeezed(2 * unusual),
        levels_now / 2,
        closeness,
        *((1 + distances).rsqrt() * 2),
        *(reach.clamp(max=4096).log1p() / 4),
        *weights,
        *((roughness + 0.05).log().clamp(max=4) / 2),
        ((near[0, :, :1] - near[1, :, :1]).abs() / scale + 0.05).log().clamp(max=4) / 2,
        trust[0],
        waves[0] / 2,
        age.log1p() / 4,
    ]
    across = torch.cat([departures, unusual * scale], dim=1) * (closeness.square() * traits.ordered).repeat(
        1, 2
    )
    pulls = torch.cat([own_pulls, across, turned / 2, -levels_now[:, :1] * scale], dim=1).clamp(-CLIP, CLIP)
    copies = torch.cat([*values, lagged[0]], dim=1)
    copy_weights = torch.cat([*exists.float(), trust[0]], dim=1)
    gap = (reach.sum(0) > SHORT).long().masked_fill(~sides.all(0), 2)[:, 0]
    return Context(
        base[:, 0], scale[:, 0], gap, torch.cat(inputs, 1), pulls, current, closeness, copies, copy_weights
    )
