"""The tuned recipe's tokens for series: what the visible cells say about a cell, without that cell."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.context import embedding
from deformer.precision import working_dtype
from deformer.settings import ModelSpec


class SeriesFeatures(NamedTuple):
    """A row for each cell, except in `whole_series`, which has one for each example."""

    own: Tensor  # The nearest visible values of the cell's own variable, and its mean and spread.
    same_hour: Tensor  # Every variable at that hour.
    whole_series: Tensor
    interpolated: Tensor  # Linear interpolation between the nearest visible values.
    departures: Tensor  # The visible values on each side, less that.


def series_features(
    x: Tensor, example: Tensor, hour: Tensor, variable: Tensor, neighbours: int
) -> SeriesFeatures:
    """`x` is (batch, hours, variables), scaled, and NaN where not visible. The indices list the cells."""
    x = x.transpose(1, 2).contiguous()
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
    base, side = interpolated[cell], torch.arange(-neighbours, neighbours, device=x.device)
    slots = before[cell][:, None] + side + visible[cell][:, None] * (side >= 0)
    real, slots = ((slots >= 0) & (slots < count[example, variable])).float(), slots.clamp(0, last)
    departures = (values[(*series, slots)] - base[:, None]) * real
    distance = (times[(*series, slots)] - hour[:, None]).abs().clamp(min=1)
    own_mean, own_deviation, own_count = torch.cat([mean, deviation, count], dim=2)[example, variable].unbind(
        1
    )
    level = [_squash(base), _squash(own_mean - base), _squash(2 * own_deviation), own_count.log1p() / 2]
    own = [
        _squash(2 * departures),
        (20 * departures).tanh() / 2,
        real,
        real / distance,
        real * distance.log() / 2,
    ]
    own.append(torch.stack([*level, (3 * base).sin(), (3 * base).cos()], dim=1))

    course, dtype = x.where(visible, interpolated), working_dtype(x)
    planes = [
        _squash(2 * (x - interpolated)) * visible,
        _squash(x - left_value) * (visible & has_left) / 2,
        _squash(x - right_value) * (visible & has_right) / 2,
        _squash(course) / 2,
        _squash(right_value - left_value) * between * 0.3,
        visible / 2,
        0.5 / left_gap.where(has_left, 99).minimum(right_gap.where(has_right, 99)),
    ]
    # How the other variables have moved since this one's last reading, and will until its next.
    anchors = ((hour - left_gap[cell], has_left[cell]), (hour + right_gap[cell], has_right[cell]))
    moves = [(course[example, :, hour] - course[example, :, at]) * exists[:, None] for at, exists in anchors]
    same_hour = [torch.cat(planes, dim=1).to(dtype)[example, :, hour], 0.7 * _squash(torch.cat(moves, dim=1))]
    whole = torch.cat([_squash(mean), _squash(deviation), 0.3 * count.log1p()], dim=1)[..., 0] / 2
    return SeriesFeatures(
        torch.cat(own, dim=1).to(dtype), torch.cat(same_hour, dim=1).to(dtype), whole, base, departures
    )


def _squash(x: Tensor) -> Tensor:
    """Linear near zero and logarithmic beyond."""
    return (1 + x.abs()).log().copysign(x)


class SeriesContext(nn.Module):
    """Features to tokens. The variable's embedding shifts a token and scales its parts."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        (hours, variables), width = spec.shape, spec.settings.width
        self.variable = embedding(variables, width, 0.3)
        self.hour = embedding(2 * hours, width, 0.1)  # A series that runs backwards has the second half.
        self.own = nn.Linear(10 * spec.settings.neighbours + 6, width)
        self.same_hour = nn.Linear(9 * variables, width)
        self.whole_series = nn.Linear(3 * variables, width)
        self.gains = embedding(variables, 2 * width, 0.0)

    def forward(self, features: SeriesFeatures, example: Tensor, stamp: Tensor, variable: Tensor) -> Tensor:
        others = self.same_hour(features.same_hour) + F.embedding(
            example, self.whole_series(features.whole_series)
        )
        own_gain, others_gain = F.embedding(variable, (1 + self.gains.weight).to(others.dtype)).chunk(
            2, dim=1
        )
        identity = (self.variable(variable) + self.hour(stamp)).to(others.dtype)
        return identity.addcmul(self.own(features.own), own_gain).addcmul(others, others_gain)
