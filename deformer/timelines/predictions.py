"""Fill, draw and score the cells of a timeline, in the data's own units."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from deformer.inference import seeded
from deformer.precision import batch_values
from deformer.timelines.curves import LEVELS, Curves
from deformer.timelines.model import TunedTimeline
from deformer.timelines.timeline import Question, Timeline

DRAWN_CELLS = 2_000_000
FLOOR = 1e-4  # The share of a Cauchy distribution in a likelihood, so that one jump does not outweigh all.


class Answer:
    """The members' joint prediction for some cells. Numbers are in standard units, in float64."""

    def __init__(self, model: TunedTimeline, timeline: Timeline, question: Question) -> None:
        self.model, self.row, self.variable = model, question.row, question.variable
        with torch.no_grad():
            base, self.scale, gap, _, shift, spread, logits = model(timeline, question)
        self.is_number = model.ordered[self.variable]
        self.median = (base + model.trust[gap, self.variable] * shift.mean(0)).double()
        # Quantiles that float32 could not tell apart must still ascend.
        apart = torch.linspace(-1e-9, 1e-9, len(LEVELS), device=base.device, dtype=torch.float64)
        self.curves = Curves(self.median[:, None] + model.caution * spread.mean(0).double() + apart)
        self.shares = logits.softmax(-1).mean(0)

    def statistic(self, name: str | float) -> Tensor:
        """The "median", "mean" or a quantile, in the data's units; for a category, its mode."""
        level = torch.full_like(self.scale, 0.5 if isinstance(name, str) else name, dtype=torch.float64)
        numbers = self.curves.mean() if name == "mean" else self.curves.icdf(level)
        return self._values(numbers, self.shares.argmax(1))

    def draw(self) -> Tensor:
        numbers = self.curves.icdf(torch.rand_like(self.scale, dtype=torch.float64))
        return self._values(numbers, self.shares.multinomial(1)[:, 0])

    def log_prob(self, values: Tensor) -> Tensor:
        """A density in the data's units, which is flat across the precision of the variable."""
        model, variable = self.model, self.variable
        unit, steps = model.unit[variable], values.new_tensor([scale.step for scale in model.spec.scales])
        x, width = (values - model.centre[variable]) / unit, (steps[variable] / unit).clamp(min=1e-6)
        body = self.curves.log_mass(x - width / 2, x + width / 2) - width.log()
        reach = self.scale + width
        tails = -(torch.pi * reach * (1 + ((x - self.median) / reach).square())).log()
        number = torch.logaddexp(body + np.log1p(-FLOOR), tails + np.log(FLOOR)) - unit.log()
        level = self.shares.gather(1, (values * ~self.is_number).long()[:, None])[:, 0]
        return number.where(self.is_number, level.clamp(min=1e-30).log())

    def _values(self, numbers: Tensor, levels: Tensor) -> Tensor:
        model, variable = self.model, self.variable
        numbers = (numbers * model.unit[variable] + model.centre[variable]).clamp(*model.limits[:, variable])
        return numbers.where(self.is_number, levels)


def batch_size(model: TunedTimeline) -> int:
    settings = model.spec.settings
    per_cell = settings.members * (settings.dim_feedforward + sum(model.sizes)) + 40 * len(model.ordered)
    return max(batch_values(model.device) // per_cell, 64)


def answers(
    model: TunedTimeline, timeline: Timeline, cells: Tensor, ask: Callable[[Tensor, Tensor], Question]
) -> Iterator[Answer]:
    """`cells` is (n, 2): rows and variables."""
    for batch in cells.to(model.device).split(batch_size(model)) if len(cells) else ():
        yield Answer(model, timeline, ask(*batch.T))


def estimates(model: TunedTimeline, data: Tensor, gaps: Tensor, wanted: Sequence[str | float]) -> np.ndarray:
    """(wanted, rows, variables), NaN outside `gaps`."""
    timeline, result = (
        model.timeline(data),
        torch.full((len(wanted), *gaps.shape), torch.nan, dtype=data.dtype),
    )
    for answer in answers(model, timeline, gaps.nonzero(), timeline.alone):
        found = torch.stack([answer.statistic(name) for name in wanted])
        result[:, answer.row.cpu(), answer.variable.cpu()] = found.cpu()
    return result.numpy()


def drawn(model: TunedTimeline, data: Tensor, gaps: Tensor, copies: int, seed: int | None) -> np.ndarray:
    """(copies, rows, variables). Copies are drawn together as further series, as many as memory allows."""
    together, parts = max(DRAWN_CELLS // data.numel(), 1), []
    with seeded(seed, model.device):
        for done in range(0, copies, together):
            stacked = data.repeat(min(together, copies - done), 1)
            stacked[:, 0] += torch.arange(len(stacked)) // len(data) * (data[-1, 0] + 1)
            parts.append(_completed(model, stacked, gaps.repeat(len(stacked) // len(data), 1)))
    return np.concatenate(parts).reshape(copies, len(data), -1)


def _completed(model: TunedTimeline, data: Tensor, gaps: Tensor) -> np.ndarray:
    """One completion, in which each cell is drawn given those drawn before it.

    Rows are taken from coarse to fine, like the marks on a ruler. Any two rows of one round then have a
    complete row between them, so that they can be drawn at once.
    """
    timeline, values = model.timeline(data), data[:, 2:].clone()
    marks = torch.arange(len(values)) - timeline.first.cpu() + 1
    rounds = marks & -marks
    steps = [scale.step for scale in model.spec.scales]
    for size in rounds[gaps.any(1)].unique().flip(0):
        rows = (rounds == size).nonzero()[:, 0]
        for variable in gaps[rows].any(0).nonzero()[:, 0].tolist():
            own = rows[gaps[rows, variable]]
            cells = torch.stack([own, torch.full_like(own, variable)], dim=1)
            draws = torch.cat([each.draw() for each in answers(model, timeline, cells, timeline.alone)])
            if step := steps[variable]:  # Or later draws would see values that the data cannot hold.
                draws = (draws / step).round() * step
            values[own, variable] = draws.cpu()
            timeline.values[own, variable] = ((draws - model.centre[variable]) / model.unit[variable]).float()
            timeline.index(variable)
    return values.numpy()


def log_probs(model: TunedTimeline, data: Tensor) -> np.ndarray:
    """(rows, variables): each cell given the earlier ones, in nats; 0 for a gap."""
    timeline, values = model.timeline(data), data[:, 2:].to(model.device)
    result = torch.zeros_like(values)
    for answer in answers(model, timeline, (~values.isnan()).nonzero(), timeline.in_order):
        result[answer.row, answer.variable] = answer.log_prob(values[answer.row, answer.variable])
    return result.cpu().numpy()


def surprises(model: TunedTimeline, data: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each cell given all others: how many nats less likely it is than its median, and that median."""
    timeline, values = model.timeline(data), data[:, 2:].to(model.device)
    surprise, expected = torch.full_like(values, -torch.inf), torch.full_like(values, torch.nan)
    for answer in answers(model, timeline, (~values.isnan()).nonzero(), timeline.alone):
        cells, median = (answer.row, answer.variable), answer.statistic("median")
        surprise[cells], expected[cells] = answer.log_prob(median) - answer.log_prob(values[cells]), median
    return surprise.cpu().numpy(), expected.cpu().numpy()
