"""Fill, draw and score the cells of a timeline, in the data's own units."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from deformer.draws import seeded
from deformer.encoder import round_up
from deformer.precision import autocast, batch_values
from deformer.timelines.curves import LEVELS, Curves
from deformer.timelines.model import TunedTimeline
from deformer.timelines.timeline import Question, Timeline

MANY_CELLS = 100_000  # Above this the network runs as in training, in bfloat16 where the hardware has it.
DRAWN_CELLS = 2_000_000
FLOOR = 1e-4  # The share of a Cauchy distribution in a likelihood, so that one jump does not outweigh all.


class Answer:
    """The members' joint prediction for some cells. Numbers are in standard units, in float64."""

    def __init__(self, model: TunedTimeline, timeline: Timeline, question: Question) -> None:
        self.model, self.row, self.variable = model, question.row, question.variable
        with torch.no_grad():
            found = model.calibrated(model(timeline, question), self.variable)
        self.is_number, self.scale = model.ordered[self.variable], found.scale.double()
        self.median, self.shares = found.base + found.shift.mean(0), found.logits.softmax(-1).mean(0)
        # Quantiles that float32 could not tell apart must still ascend.
        apart = torch.linspace(-1e-4, 1e-4, len(LEVELS), device=model.device) * self.scale[:, None]
        self.offsets = Curves(found.spread.mean(0) + apart)  # From the median.
        # A limit of the training data does not hold where the values nearby are beyond it.
        low, high = limits = model.limits[:, self.variable]
        least, most = model.standardised(limits, self.variable)
        self.limits = (
            low.where(found.lowest >= least, -torch.inf),
            high.where(found.highest <= most, torch.inf),
        )

    def statistic(self, name: str | float) -> Tensor:
        """The "median", "mean" or a quantile, in the data's units; for a category, its mode."""
        level = torch.full_like(self.scale, 0.5 if isinstance(name, str) else name)
        offsets = self.offsets.mean() if name == "mean" else self.offsets.icdf(level)
        return self._values(offsets, self.shares.argmax(1))

    def draw(self) -> Tensor:
        offsets = self.offsets.icdf(torch.rand_like(self.scale))
        return self._values(offsets, self.shares.multinomial(1)[:, 0])

    def log_prob(self, values: Tensor) -> Tensor:
        """A density in the data's units, which is flat across the precision of the variable."""
        model, variable = self.model, self.variable
        unit, step = model.unit[variable], (model.precision / model.unit)[variable]
        x = model.standardised(values, variable) - self.median
        width = step.maximum(1e-6 * (self.scale + x.abs()))
        body = self.offsets.log_mass(x - width / 2, x + width / 2) - width.log()
        reach = self.scale + step
        tails = -(torch.pi * reach * (1 + (x / reach).square())).log()
        number = torch.logaddexp(body + np.log1p(-FLOOR), tails + np.log(FLOOR)) - unit.log()
        level = self.shares.gather(1, (values * ~self.is_number).long()[:, None])[:, 0]
        return number.where(self.is_number, level.clamp(min=1e-30).log())

    def _values(self, offsets: Tensor, levels: Tensor) -> Tensor:
        model, variable = self.model, self.variable
        numbers = ((self.median + offsets) * model.unit[variable] + model.centre[variable]).clamp(
            *self.limits
        )
        return numbers.where(self.is_number, levels)


def batch_size(model: TunedTimeline) -> int:
    settings = model.spec.settings
    per_cell = settings.members * (settings.dim_feedforward + sum(model.sizes)) + 40 * len(model.ordered)
    return round_up(batch_values(model.device) // per_cell)


def answers(
    model: TunedTimeline, timeline: Timeline, cells: Tensor, ask: Callable[[Tensor, Tensor], Question]
) -> Iterator[Answer]:
    """`cells` is (n, 2): rows and variables."""
    for batch in cells.to(model.device).split(batch_size(model)) if len(cells) else ():
        with autocast("auto" if len(cells) > MANY_CELLS else "float32", model.device):
            answer = Answer(model, timeline, ask(*batch.T))
        yield answer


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

    A variable's cells are taken from coarse to fine, like the marks on a ruler. Any two of one round then
    have a known one between them, so that they can be drawn at once.
    """
    timeline, values = model.timeline(data), data[:, 2:].clone()
    counts = (gaps | ~values.isnan()).cumsum(0, dtype=torch.int32)
    marks = counts - F.pad(counts, (0, 0, 1, 0))[timeline.first.cpu()]
    cells, sizes = gaps.nonzero(), (marks & -marks)[gaps].long()
    rounds, order = (cells[:, 1] - sizes * gaps.shape[1]).sort(stable=True)
    for own in (
        cells[order].split(rounds.unique_consecutive(return_counts=True)[1].tolist()) if len(cells) else ()
    ):
        rows, variable = own[:, 0], int(own[0, 1])
        draws = torch.cat([each.draw() for each in answers(model, timeline, own, timeline.alone)])
        if step := model.spec.scales[variable].step:  # Or later draws would see what the data cannot hold.
            draws = (draws / step).round() * step
        values[rows, variable], timeline.values[rows, variable] = (
            draws.cpu(),
            model.standardised(draws, variable),
        )
        timeline.index(variable)
    return values.numpy()


class Scorer:
    """Of the cells that have values. Results are (rows, variables)."""

    def __init__(self, model: TunedTimeline, data: Tensor) -> None:
        self.model, self.timeline, self.values = model, model.timeline(data), data[:, 2:].to(model.device)
        self.cells = (~self.values.isnan()).nonzero()

    def log_probs(self) -> np.ndarray:
        """Each cell given the earlier ones, in nats; 0 for a gap."""
        result = torch.zeros_like(self.values)
        for answer in answers(self.model, self.timeline, self.cells, self.timeline.in_order):
            result[answer.row, answer.variable] = answer.log_prob(self.values[answer.row, answer.variable])
        return result.cpu().numpy()

    def surprises(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell given all others: how many nats less likely it is than its median, and that median."""
        surprise, expected = (torch.full_like(self.values, empty) for empty in (-torch.inf, torch.nan))
        for answer in answers(self.model, self.timeline, self.cells, self.timeline.alone):
            cells, median = (answer.row, answer.variable), answer.statistic("median")
            surprise[cells] = answer.log_prob(median) - answer.log_prob(self.values[cells])
            expected[cells] = median
        return surprise.cpu().numpy(), expected.cpu().numpy()
