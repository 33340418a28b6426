"""The tuned recipe's tokens for series: what the visible cells say about a cell, without that cell."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.context import embedding
from deformer.precision import working_dtype
from deformer.settings import ModelSpec

CLIP = 30  # Records hold impossible values, such as a pH of 735.
# Some training series run backwards, with hour embeddings of their own. That delays overfitting.
REVERSED_SHARE = 0.4


class SeriesTokens(NamedTuple):
    tokens: Tensor  # (n, width)
    interpolated: Tensor  # (n,): linear interpolation between the nearest visible values
    departures: Tensor  # (n, 2 * neighbours): the visible values on each side, less that


class SeriesContext(nn.Module):
    """Values are in robust units here: the distance from the median, over its 80th percentile."""

    centre: Tensor
    spread: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        (hours, variables), width = spec.shape, spec.settings.width
        self.neighbours = spec.settings.neighbours
        self.register_buffer("centre", torch.zeros(variables))
        self.register_buffer("spread", torch.ones(variables))
        self.variable = embedding(variables, width, 0.3)
        self.hour = embedding(2 * hours, width, 0.1)
        self.own = nn.Linear(10 * self.neighbours + 6, width)
        self.same_hour = nn.Linear(9 * variables, width)
        self.whole_series = nn.Linear(3 * variables, width)
        self.gains = embedding(variables, 2 * width, 0.0)

    def prepare(self, train: Tensor) -> None:
        cells = train.flatten(0, 1)
        self.centre.copy_(cells.nanmedian(0).values.nan_to_num())
        self.spread.copy_((cells - self.centre).abs().nanquantile(0.8, dim=0).nan_to_num(1).clamp(min=0.02))

    def forward(self, x: Tensor, example: Tensor, hour: Tensor, variable: Tensor) -> SeriesTokens:
        """`x` is NaN wherever it is not visible. The other arguments list the cells that get a token."""
        x = ((x - self.centre) / self.spread).clamp(-CLIP, CLIP).transpose(1, 2).contiguous()
        stamp = hour
        if self.training:
            flip = torch.rand(len(x), device=x.device) < REVERSED_SHARE
            x = x.flip(2).where(flip[:, None, None], x)
            hour, stamp = (
                (x.shape[2] - 1 - hour).where(flip[example], hour),
                hour + x.shape[2] * flip[example],
            )
        visible, x, last = ~x.isnan(), x.nan_to_num(), x.shape[2] - 1
        hours = torch.arange(last + 1, device=x.device)
        # Each variable's visible hours and values, packed to the left; and how many precede each hour.
        count, before = visible.sum(2, keepdim=True), visible.cumsum(2) - visible.long()
        times = torch.empty_like(before).scatter_(
            2, before.where(visible, count + hours - before), hours.expand_as(x)
        )
        values = x.gather(2, times)
        mean = x.sum(2, keepdim=True) / count.clamp(min=1)
        deviation = ((x - mean).abs() * visible).sum(2, keepdim=True) / count.clamp(min=1)

        left, right = before - 1, before + visible
        has_left, has_right = left >= 0, right < count
        left, right = left.clamp(min=0), right.clamp(max=last)
        left_value, right_value = values.gather(2, left), values.gather(2, right)
        left_gap, right_gap = hours - times.gather(2, left), times.gather(2, right) - hours
        between = has_left & has_right
        weight = (left_gap / (left_gap + right_gap).clamp(min=1)).where(between, has_right)
        interpolated = left_value.lerp(right_value, weight) * (has_left | has_right)

        cell, series = (example, variable, hour), (example[:, None], variable[:, None])
        base, side = interpolated[cell], torch.arange(-self.neighbours, self.neighbours, device=x.device)
        slots = before[cell][:, None] + side + visible[cell][:, None] * (side >= 0)
        real, slots = ((slots >= 0) & (slots < count[example, variable])).float(), slots.clamp(0, last)
        departures = (values[(*series, slots)] - base[:, None]) * real
        distance = (times[(*series, slots)] - hour[:, None]).abs().clamp(min=1)
        summary = torch.cat([mean, deviation, count], dim=2)
        own_mean, own_deviation, own_count = summary[example, variable].unbind(1)
        level = [_squash(base), _squash(own_mean - base), _squash(2 * own_deviation), own_count.log1p() / 2]
        own = [
            _squash(2 * departures),
            (20 * departures).tanh() / 2,
            real,
            real / distance,
            real * distance.log() / 2,
        ]
        own.append(torch.stack([*level, (3 * base).sin(), (3 * base).cos()], dim=1))

        nearest = left_gap.where(has_left, 99).minimum(right_gap.where(has_right, 99))
        planes = [
            _squash(2 * (x - interpolated)) * visible,
            _squash(x - left_value) * (visible & has_left) / 2,
            _squash(x - right_value) * (visible & has_right) / 2,
            _squash(x.where(visible, interpolated)) / 2,
            _squash(right_value - left_value) * between * 0.3,
            visible / 2,
            0.5 / nearest,
        ]
        dtype = working_dtype(x)
        same_hour = torch.cat(planes, dim=1).to(dtype).transpose(1, 2)[example, hour]
        # How the other variables have moved since this one's last reading, and will until its next.
        course = x.where(visible, interpolated).transpose(1, 2)
        anchors = ((hour - left_gap[cell], has_left[cell]), (hour + right_gap[cell], has_right[cell]))
        moves = [(course[example, hour] - course[example, at]) * exists[:, None] for at, exists in anchors]
        same_hour = torch.cat([same_hour, _squash(torch.cat(moves, dim=1)).to(dtype) * 0.7], dim=1)
        whole = torch.cat([_squash(mean), _squash(deviation), 0.3 * count.log1p()], dim=1)[..., 0] / 2
        others = self.same_hour(same_hour) + F.embedding(example, self.whole_series(whole))
        own_gain, others_gain = (1 + self.gains(variable)).chunk(2, dim=1)
        tokens = self.own(torch.cat(own, dim=1)) * own_gain + others * others_gain
        return SeriesTokens((tokens + self.variable(variable) + self.hour(stamp)).to(dtype), base, departures)


def _squash(x: Tensor) -> Tensor:
    """Linear near zero and logarithmic beyond."""
    return (1 + x.abs()).log().copysign(x)
