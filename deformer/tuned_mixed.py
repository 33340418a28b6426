"""The tuned recipe for users' tables: numbers and categories side by side, with gaps.

Values are places (scales.py), and every column's head is a softmax over its bins. The model is several
small networks, evaluated together, and a prediction is the mean of their probabilities.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.cache import Cache
from deformer.distributions import Places
from deformer.encoder import round_up
from deformer.factors import ALL_ROWS
from deformer.heads import deal
from deformer.members import member_encoder, member_matrices
from deformer.mixed_context import Guesses, MixedContext, hats, knots_for
from deformer.models import DensityModel
from deformer.precision import batch_values, fixed_shapes
from deformer.settings import ModelSpec

FLOOR = 1e-4  # The share of each column's own distribution in a prediction, so that no value is impossible.


class MixedHead(nn.Module):
    """Logits are the column's own, plus a learned shape that starts smooth, plus the linear guesses: for a
    number, a bump around each of its two guesses, which the network may move, widen or turn off."""

    DIALS = 6

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        settings, columns = spec.settings, len(spec.scales)
        self.knots = knots_for(settings.bins)[:2]
        self.sizes = [self.DIALS, sum(self.knots) + len(self.knots), max(scale.size for scale in spec.scales)]
        self.weight = nn.Parameter(torch.zeros(columns, settings.members, sum(self.sizes), settings.width))
        self.bias = nn.Parameter(torch.zeros(columns, settings.members, 1, sum(self.sizes)))

    def forward(self, tokens: Tensor, column: Tensor, guesses: Guesses, context: MixedContext) -> Tensor:
        dials, learned = self._outputs(tokens, column, context).split([self.DIALS, self.sizes[-1]], dim=-1)
        shift, sharpen, trust = (0.2 * dials).unflatten(-1, (3, 2, 1)).unbind(2)
        distance = (context.centres[column] - guesses.mean[..., None]) / guesses.deviation[..., None]
        distance = (distance / 2 - shift) * sharpen.clamp(-4, 4).exp()
        # A ratio of Student's t densities, with 4 degrees of freedom: an outlier must not rule the gradient.
        bump = (1 + context.centres.square() / 4).log()[column] - (1 + distance * distance).log()
        weight = (0.5 + trust) * (2.5 * context.ordered[column, None, None])
        return learned + (weight * bump).sum(2) + (context.log_shares[column] + guesses.levels)

    def _outputs(self, tokens: Tensor, column: Tensor, context: MixedContext) -> Tensor:
        """(members, cells, dials and bins), from each column's own weights."""
        (columns, slot, room), (members, _, width) = deal(column, len(self.weight)), tokens.shape
        dealt = tokens.new_zeros(members, len(columns) * room, width).index_copy_(1, slot, tokens)
        dealt = dealt.unflatten(1, (-1, room)).transpose(0, 1)
        one_each = not fixed_shapes(columns.device) and columns.equal(torch.arange(len(self.weight)))
        weight, bias = (p if one_each else p.index_select(0, columns) for p in (self.weight, self.bias))
        outputs = torch.baddbmm(bias.flatten(0, 1), dealt.flatten(0, 1), weight.flatten(0, 1).mT)
        dials, shapes, own = outputs.view(len(columns), members * room, -1).split(self.sizes, dim=-1)
        # The factors set how fast each part learns: a number's single bins slowest, as they overfit first.
        ordered = context.ordered[columns, None, None]
        basis = hats(context.positions[columns], self.knots).mT * (0.15 * ordered)
        logits = torch.baddbmm(own * torch.where(ordered, 0.03, 0.3).to(own.dtype), shapes, basis)
        outputs = torch.cat([dials, logits], dim=-1).view(len(columns), members, room, -1)
        return outputs.transpose(0, 1).flatten(1, 2).index_select(1, slot).to(self.weight.dtype)


class TunedMixed(DensityModel):
    confidence: Tensor  # Below 1, predictions are drawn towards their column's own distribution.

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.context, self.transformer = MixedContext(spec), member_encoder(spec.settings)
        self.register_buffer("confidence", torch.ones(()))
        self.head = MixedHead(spec)

    def prepare(self, train: Tensor) -> None:
        self.context.prepare(train)

    def matrices(self) -> list[Tensor]:
        return [self.context.summary, *member_matrices(self.transformer)]

    def batch_size(self, cells: int, contexts: int = 1) -> int:
        """Rows to predict at once, if each has this many asked cells and sets of visible ones."""
        settings = self.spec.settings
        inputs, outputs = self.context.summary.shape[2], sum(self.head.sizes)
        per_cell = settings.members * (settings.dim_feedforward + 2 * outputs)
        # Reading a wide table's weights takes long, and should serve many rows.
        room = max(batch_values(self.device), self.context.summary.numel(), self.head.weight.numel())
        return max(room // (cells * per_cell + contexts * inputs), 1)

    def member_logits(self, x: Tensor, row: Tensor, column: Tensor, groups: slice = ALL_ROWS) -> Tensor:
        """(members, cells, bins) for the cells that `row` and `column` list, which must be NaN in `x`.

        `x` is (groups, rows, columns), and `row` counts through its first two axes. Rows of the training
        table come in their `groups`, and any others in one.
        """
        count = len(row)
        row, column = (F.pad(index, (0, round_up(count) - count)) for index in (row, column))
        tokens, guesses = self.context(x, row, column, groups)
        tokens = self.transformer(tokens)[:, :count]
        return self.head(tokens, column[:count], Guesses(*(each[:count] for each in guesses)), self.context)

    def predict(self, x: Tensor, row: Tensor, column: Tensor) -> Places:
        """The distribution of each listed gap of `x`, (rows, columns), given the rest of its row."""
        logits = self.member_logits(x[None].to(self.confidence.dtype), row, column)
        return Places(self.shares(logits, column).mean(0))

    def shares(self, logits: Tensor, column: Tensor) -> Tensor:
        usual = self.context.log_shares[column]
        return usual.lerp(logits, self.confidence).softmax(-1).lerp(usual.exp(), FLOOR)

    def point(self, predicted: Places, column: np.ndarray, statistic: str | float) -> np.ndarray:
        """Each cell's "median", "mean" or end of an interval, in its units; for a category, its mode."""
        shares, result = predicted.shares.numpy(), np.empty(len(column))
        medians = places = predicted.median.double().numpy()
        if not isinstance(statistic, str):
            places = predicted.icdf(torch.full(predicted.batch_shape, statistic)).double().numpy()
        for index in np.unique(column):
            scale, own = self.spec.scales[index], column == index
            if scale.levels:
                result[own] = shares[own].argmax(1)
            elif statistic == "mean":
                # Shares sum to one only within rounding, which would show in a date or a large number.
                result[own] = scale.centres[0] + shares[own, : scale.size] @ (
                    scale.centres - scale.centres[0]
                )
            elif statistic == "median":
                result[own] = scale.values(medians[own])
            else:
                result[own] = scale.interval_end(places[own], medians[own])
        return result

    def forward(
        self, values: Tensor, order: Tensor, known: Tensor | None = None, cache: Cache | None = None
    ) -> Places:
        done, positions = cache.cells if cache else 0, torch.arange(order.shape[1], device=order.device)
        seen = positions[done:] if known is None else positions[done:].minimum(known[:, None])
        earlier = values[:, None].where(positions < seen[..., None], torch.nan)
        x = values.new_full((*earlier.shape[:2], self.n_cells), torch.nan)
        x = x.scatter_(2, order[:, None].expand_as(earlier), earlier).flatten(0, 1)
        shares = self.predict(x, torch.arange(len(x), device=x.device), order[:, done:].flatten()).shares
        return Places(shares.unflatten(0, earlier.shape[:2]))
