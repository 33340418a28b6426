"""The tuned recipe: the same kind of model, made to learn in minutes.

A cell has one token, which starts from its identity and a summary of the revealed cells (context.py).
Layers are pre-norm, and any number of them, from none to all, also attend to the earlier cells.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Distribution

from deformer.cache import Cache
from deformer.context import NEVER, BitsContext, ImageContext, NumbersContext, embedding
from deformer.draws import uniform
from deformer.encoder import Encoder
from deformer.errors import DeformerError
from deformer.heads import ColumnBitHead, DiscreteHead, HistogramHead, IntensityHead
from deformer.models import DensityModel
from deformer.precision import float32
from deformer.settings import ModelSpec


class TunedDensity(DensityModel):
    head_name: str | None = "head"

    def __init__(
        self, spec: ModelSpec, context: ImageContext | BitsContext | NumbersContext, head: nn.Module
    ) -> None:
        super().__init__(spec)
        self.context, self.transformer, self.head = context, Encoder(spec.settings), head
        if self.transformer.attending:
            self.revealed = embedding(self.n_cells, 2 * spec.settings.width, 0.3)

    def prepare(self, train: Tensor) -> None:
        self.context.prepare(train.flatten(1))

    def matrices(self) -> list[Tensor]:
        nearby = [] if isinstance(self.context, NumbersContext) else [self.context.nearby.weight]
        return super().matrices() + nearby

    def forward(
        self, values: Tensor, order: Tensor, known: Tensor | None = None, cache: Cache | None = None
    ) -> Distribution:
        done, positions = cache.cells if cache else 0, _positions(order)
        x, rank, seen = self._arrange(values, order, known, done)
        masked = known is not None and self.transformer.attending
        mask = positions[:, None] <= seen[..., None] if masked else None
        tokens = self.context(x, rank, order[:, done:], seen)
        encoded = self.transformer(tokens, mask, cache=cache, reveal=self._reveal(values, order, done))
        return self.head(encoded, order[:, done:])

    def _arrange(
        self, values: Tensor, order: Tensor, known: Tensor | None, done: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`x`, `rank` and `seen`, as a context takes them, for the cells from `done` on."""
        positions = _positions(order)
        x = values.new_zeros(len(order), self.n_cells).scatter_(1, order, values)
        rank = order.new_full(x.shape, NEVER).scatter_(1, order, positions)
        return x, rank, positions[:, done:] if known is None else positions[:, done:].minimum(known[:, None])

    def loss(self, x: Tensor, order: Tensor) -> Tensor:
        positions, rank = _positions(order), ranks_of(order)
        cells, weights = self._choose_cells(x, rank)
        seen = rank.gather(1, cells)
        if self.transformer.attending:
            reveal = self._reveal(x.gather(1, order), order, 0)
            encoded = self.transformer(self.context(x, rank, order, positions), read=seen, reveal=reveal)
        else:  # Tokens do not meet, so only the chosen ones need to exist.
            encoded = self.transformer(self.context(x, rank, cells, seen))
        return (self._cell_losses(encoded, x, rank, cells) * weights).sum(1)

    def _cell_losses(self, encoded: Tensor, x: Tensor, rank: Tensor, cells: Tensor) -> Tensor:
        return -self.head(encoded, cells).log_prob(x.gather(1, cells))

    def _choose_cells(self, x: Tensor, rank: Tensor) -> tuple[Tensor, Tensor]:
        """Most cells are easy and teach nothing. Draw the hard ones more often, and weight them less,
        so that the weighted sum of their losses is unbiased for the mean over all cells."""
        count = self.spec.settings.cells_per_example
        if count >= self.n_cells:
            return _positions(rank), torch.full_like(x, 1 / self.n_cells)
        with float32(x):
            difficulty = self.context.difficulty(x, rank)
        cumulative = difficulty.cumsum(1)
        stride = cumulative[:, -1:] / count
        marks = (torch.arange(count, device=x.device) + uniform(stride.shape, x.device)) * stride
        cells = torch.searchsorted(cumulative, marks).clamp(max=self.n_cells - 1)
        return cells, stride / difficulty.gather(1, cells) / self.n_cells

    def _reveal(self, values: Tensor, order: Tensor, done: int) -> Tensor | None:
        """For attention: the embedded value of the cell before each one from `done` on."""
        if not self.transformer.attending:
            return None
        earlier = slice(max(done - 1, 0), -1)
        identity, slope = self.revealed(order[:, earlier]).chunk(2, dim=-1)
        scaled = values[:, earlier, None] / (self.spec.levels - 1 if self.spec.levels else 1)
        return F.pad(identity + slope * scaled.asinh(), (0, 0, int(not done), 0))


def _positions(order: Tensor) -> Tensor:
    return torch.arange(order.shape[1], device=order.device).expand_as(order)


def ranks_of(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter_(1, order, _positions(order))


class TunedImage(TunedDensity):
    context: ImageContext

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec, *self._parts(spec))
        self.lookahead = nn.Linear(spec.settings.width, len(self.context.offsets))
        nn.init.zeros_(self.lookahead.weight)

    @staticmethod
    def _parts(spec: ModelSpec) -> tuple[ImageContext, nn.Module]:
        assert spec.levels is not None
        width = spec.settings.width
        head = DiscreteHead(width, 2) if spec.levels == 2 else IntensityHead(width, spec.levels)
        nn.init.zeros_(head.weight)
        return ImageContext(spec), head

    def _cell_losses(self, encoded: Tensor, x: Tensor, rank: Tensor, cells: Tensor) -> Tensor:
        guesses = self._guesses(encoded, *self.context.around(x, rank, cells), rank.gather(1, cells))
        return super()._cell_losses(encoded, x, rank, cells) + guesses

    def _guesses(self, encoded: Tensor, values: Tensor, ranks: Tensor, seen: Tensor) -> Tensor:
        """In training, a token also guesses its hidden neighbours: many lessons for the price of one."""
        logits = self.lookahead(encoded)
        closeness = torch.softmax(-self.context.offsets.square().sum(1) / 8, dim=0)
        hidden = (ranks >= seen.short()[..., None]) & (ranks != NEVER)
        # This has the gradient of their cross-entropy, and adds nothing to the value, which stays an NLL.
        slope = (
            (logits.detach().sigmoid() - values)
            * hidden
            * (self.spec.settings.lookahead * closeness).to(logits.dtype)
        )
        extra = (slope * logits).sum(-1)
        return extra - extra.detach()


class TunedTabular(TunedDensity):
    def __init__(self, spec: ModelSpec) -> None:
        if len(spec.shape) != 1:
            raise DeformerError(f"the tuned table model takes flat rows, not examples of shape {spec.shape}")
        (columns,), settings = spec.shape, spec.settings
        if spec.levels not in (None, 2):
            raise DeformerError(f"the tuned table model takes numbers or bits, not {spec.levels} levels")
        if spec.levels:
            super().__init__(spec, BitsContext(spec), ColumnBitHead(settings.width, columns))
        else:
            super().__init__(
                spec, NumbersContext(spec), HistogramHead(settings.width, columns, settings.bins)
            )

    def prepare(self, train: Tensor) -> None:
        super().prepare(train)
        if isinstance(self.head, HistogramHead):
            self.head.edges.copy_(self.context.get_buffer("edges"))
        elif isinstance(self.head, ColumnBitHead):
            self.head.bias.data.copy_(self.context.get_buffer("mean").logit(1e-4)[:, None])
