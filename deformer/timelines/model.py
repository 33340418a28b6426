"""The network: quantiles around linear interpolation for a number, and a softmax for a category.

Its data is a float64 array with a row for each time: the series' number, the time, and the values.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.members import MemberLinear, member_encoder, member_matrices
from deformer.models import Model
from deformer.precision import float32, working_dtype
from deformer.settings import ModelSpec
from deformer.timelines import statistics
from deformer.timelines.context import GAPS, LAGS, Context, Traits, context_sizes, describe
from deformer.timelines.curves import LEVELS, MIDDLE, levels_on
from deformer.timelines.timeline import Question, Timeline


class Prediction(NamedTuple):
    """In standard units. A number's quantiles are `base + shift + spread`."""

    base: Tensor  # (cells,)
    scale: Tensor
    gap: Tensor
    lowest: Tensor
    highest: Tensor
    nearest: Tensor  # The variable's nearest visible value.
    shift: Tensor  # (members, cells)
    spread: Tensor  # (members, cells, quantiles)
    logits: Tensor  # (members, cells, levels)


class TunedTimeline(Model):
    ordered: Tensor  # (variables,): which are numbers.
    categories: Tensor
    first_level: Tensor
    centre: Tensor
    unit: Tensor
    precision: Tensor
    limits: Tensor  # (2, variables): what no fill may pass, in the data's units.
    roughness: Tensor
    log_shares: Tensor
    step: Tensor  # The usual time between two rows.
    periods: Tensor
    trust: Tensor  # (gaps, variables): how much of the network's departure from interpolation is used.
    caution: Tensor  # Likewise: widens the quantiles.

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        settings, levels = spec.settings, torch.tensor([scale.levels for scale in spec.scales])
        variables, members, width = len(levels), settings.members, settings.width
        self.register_buffer("ordered", levels == 0, persistent=False)
        self.register_buffer("categories", levels.nonzero()[:, 0], persistent=False)
        self.register_buffer("first_level", (levels.cumsum(0) - levels)[levels > 0], persistent=False)
        exact = {"centre": (variables,), "unit": (variables,), "limits": (2, variables), "step": ()}
        for name, shape in (exact | {"periods": (len(LAGS),)}).items():
            self.register_buffer(name, torch.ones(shape, dtype=torch.float64))
        for name in ("trust", "caution"):
            self.register_buffer(name, torch.ones(len(GAPS), variables))
        self.register_buffer("roughness", torch.ones(variables))
        steps = torch.tensor([scale.step for scale in spec.scales], dtype=torch.float64)
        self.register_buffer("precision", steps, persistent=False)
        self.register_buffer("log_shares", torch.zeros(variables, max(int(levels.max()), 1)))

        inputs, pulls, copies = context_sizes(variables, settings.neighbours)
        self.levels = int(levels.sum())
        self.sizes = [pulls, 2, len(LEVELS) - 1, copies * bool(self.levels), self.log_shares.shape[1]]
        self.summary = nn.Parameter(torch.randn(members, width, inputs + self.levels) * 0.7 / inputs**0.5)
        # For each variable: a shift and a scale before the encoder, and a scale after it.
        identity = F.pad(torch.randn(variables, members, width) * 0.3, (0, 2 * width))
        self.identity = nn.Parameter(identity.flatten(1))
        self.transformer = member_encoder(settings)
        self.head = MemberLinear(members, width, sum(self.sizes), 0.0)
        self.habits = nn.Parameter(torch.zeros(variables, members * sum(self.sizes)))
        self.cycles = 0
        self.register_load_state_dict_post_hook(TunedTimeline._count_cycles)

    def _count_cycles(self, *_: object) -> None:
        """On the host, where a step can read it without waiting for a GPU."""
        self.cycles = int(self.periods.count_nonzero())

    def matrices(self) -> list[Tensor]:
        return [self.summary, *member_matrices(self.transformer)]

    def prepare(self, train: Tensor) -> None:
        self.step.copy_(statistics.usual_step(train[:, 0], train[:, 1]))
        for variable, scale in enumerate(self.spec.scales):
            cells = train[:, [0, 1, 2 + variable]]
            series, times, values = cells[~cells[:, 2].isnan()].T
            centre, unit = (0.0, 1.0) if scale.levels else statistics.units(values)
            self.centre[variable], self.unit[variable] = centre, unit
            self.limits[:, variable] = statistics.limits(values)
            self.roughness[variable] = statistics.roughness(series, times / self.step, values / unit)
            self.log_shares[variable, max(scale.levels, 1) :] = -1e4
            if scale.levels:
                shares = (values.long().bincount(minlength=scale.levels) + 0.2) / len(values)
                self.log_shares[variable, : scale.levels] = shares.log()
        periods = statistics.periods(train, float(self.step), self.spec.table["dated"], self.ordered)
        self.periods.copy_(F.pad(periods, (0, len(LAGS) - len(periods))))
        self._count_cycles()

    def timeline(self, data: Tensor) -> Timeline:
        data = data.to(self.device)
        values = self.standardised(data[:, 2:], slice(None)).contiguous()
        return Timeline(data[:, 0].contiguous(), data[:, 1] / self.step, values)

    def standardised(self, values: Tensor, variable: Tensor | slice | int) -> Tensor:
        return (values - self.centre[variable]) / self.unit[variable]

    def calibrated(self, predicted: Prediction, variable: Tensor) -> Prediction:
        trust, caution = (each[predicted.gap, variable] for each in (self.trust, self.caution))
        return predicted._replace(shift=predicted.shift * trust, spread=predicted.spread * caution[:, None])

    def forward(self, timeline: Timeline, question: Question) -> Prediction:
        variable, members, dtype = question.variable, len(self.summary), working_dtype(self.summary)
        with float32(variable):
            traits = Traits(self.ordered, self.roughness, self.periods, self.cycles)
            context = describe(timeline, question, traits, self.spec.settings.neighbours)

        def of_variable(table: Tensor) -> Tensor:
            return F.embedding(variable, table.to(dtype)).unflatten(1, (members, -1)).transpose(0, 1)

        shift, before, after = of_variable(self.identity).chunk(3, dim=2)
        summary = self._inputs(context).to(dtype) @ self.summary.mT
        encoded = self.transformer((shift + summary).addcmul(summary, before).contiguous())
        outputs = 0.04 * self.head(encoded.addcmul(encoded, after)) + 0.3 * of_variable(self.habits)
        with float32(variable):
            return self._prediction(outputs.float(), context, variable)

    def _inputs(self, context: Context) -> Tensor:
        if not self.levels:
            return context.inputs
        level = self.first_level + context.nearest[:, self.categories].long()
        seen = context.inputs.new_zeros(len(level), self.levels)
        return torch.cat(
            [context.inputs, seen.scatter_(1, level, context.closeness[:, self.categories])], dim=1
        )

    def _prediction(self, outputs: Tensor, context: Context, variable: Tensor) -> Prediction:
        gates, dials, widths, copying, logits = outputs.split(self.sizes, dim=2)
        scale = context.scale * (3 * dials[..., 0]).clamp(-8, 4).exp()
        shift = (gates * context.pulls).sum(2) / 2 + scale * dials[..., 1]
        usual = levels_on(outputs.device).float().logit().diff() * 0.6
        heights = F.pad((usual * (2 * widths).clamp(-6, 4).exp()).cumsum(2), (1, 0))
        spread = (heights - heights[..., MIDDLE, None]) * scale[..., None]
        if self.levels:
            copied = (context.copies * ~self.ordered[variable, None]).long().expand_as(copying)
            logits = (3 * logits + self.log_shares[variable]).scatter_add(
                2, copied, 3 * copying * context.copy_weights
            )
        nearest = context.nearest.gather(1, variable[:, None])[:, 0]
        return Prediction(
            context.base,
            context.scale,
            context.gap,
            context.lowest,
            context.highest,
            nearest,
            shift,
            spread,
            logits,
        )
