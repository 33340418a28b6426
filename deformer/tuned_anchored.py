"""The tuned model for pixels of many levels, whose predictions start from the revealed values themselves.

Photographs are smooth, so a pixel is near a weighted mean of its neighbours. Drawings and scans repeat exact
values, so a pixel is often a copy of one. The network only has to choose the weights.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Distribution

from deformer.cache import Cache
from deformer.context import ImageContext, embedding
from deformer.distributions import RoundedLogistics, SpikesAndSlopes
from deformer.embeddings import hat_basis
from deformer.errors import DeformerError
from deformer.precision import float32, working_dtype
from deformer.settings import ModelSpec
from deformer.tuned import TunedImage

CLOSE = 2  # The radius within which neighbours are averaged and copied.
BLOCKS = 200  # At most, in the coarse view of the whole image.
COMPONENTS = 3


class Clues(NamedTuple):
    """What is revealed to each cell, as (batch, n, ...). Values are in levels."""

    anchor: Tensor  # A fixed interpolation of its neighbours.
    close: Tensor  # The close neighbours' values,
    revealed: Tensor  # 1 for those that it may see,
    residuals: Tensor  # and their departures from their own channels' anchors.
    palette: Tensor  # The log of 1 + the count of each level in the whole image.


class AnchoredContext(ImageContext):
    """`seen` must ascend. Running sums then give the views of the whole image, in time linear in its size."""

    closeness: Tensor
    block: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        (channels, height, width), size = self.shape, spec.settings.width
        side = next(n for n in range(1, 200) if channels * -(-height // n) * -(-width // n) <= BLOCKS)
        rows, columns = math.ceil(height / side), math.ceil(width / side)
        channel, row, column = torch.cartesian_prod(*map(torch.arange, self.shape)).unbind(1)
        self.radius = spec.settings.neighbours
        distances = self._close(self.offsets.float().norm(dim=1))[0]
        self.close = channels * len(distances)
        derived = {
            "neighbours": self.neighbours,
            "closeness": (distances**-4).where(distances > 0, 0),
            "block": (channel * rows + row // side) * columns + column // side,
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)
        self.blocks, self.side = channels * rows * columns, side
        del self.everything
        self.channel = embedding(channels, size, 0.3)
        inputs = 2 * len(self.offsets) + 2 * self.close + self.blocks + self.top + 1
        self.nearby = nn.Linear(inputs, size)

    def forward(  # type: ignore[override]
        self, x: Tensor, rank: Tensor, cells: Tensor, seen: Tensor
    ) -> tuple[Tensor, Clues, tuple[Tensor, Tensor]]:
        """The tokens, the head's clues, and the values and ranks of all neighbours, hidden or not."""
        dtype, total, channels = working_dtype(x), x.shape[1], self.shape[0]
        with float32(x):
            values, ranks = self.around(x, rank, cells)
            revealed = (ranks < seen.short()[..., None]).to(x.dtype)
            on = values * revealed
            close, visible = self._close(on), self._close(revealed)
            anchor, residuals = self._interpolate(close, visible, self.mean[cells][..., None])
            close, visible = close.flatten(-2), visible.flatten(-2)
            coarse, palette = self._whole_image(x, rank, seen)
        # A sum of k departures grows like the root of k.
        scale = (total / 2 / (seen + 1 + total / 40)).sqrt()[..., None] / self.side
        planes = [
            2 * on,
            0.7 * (revealed - on),
            2 * residuals / (residuals.abs() + 0.1),
            visible * (close == 0),
            coarse * scale,
            0.3 * palette,
        ]
        identity = self.identity(cells) + self.stage((2 * seen.sqrt()).long())
        identity = identity + self.channel(cells // (total // channels))
        tokens = self.nearby(torch.cat([plane.to(dtype) for plane in planes], dim=-1)) + identity.to(dtype)
        top = self.top
        clues = Clues(anchor * top, (close * top).round().long(), visible, residuals * top, palette)
        return tokens, clues, (values, ranks)

    def difficulty(self, x: Tensor, rank: Tensor) -> Tensor:
        """Flat ground is easy. Elsewhere a pixel has as much to teach in faint texture as on an edge."""
        rough = super().difficulty(x, rank) - 0.02
        return 0.12 + rough / (rough + 0.03)

    def _close(self, neighbours: Tensor) -> Tensor:
        """The middle of each channel's square, as (..., channels, pixels)."""
        side, rim = 2 * self.radius + 1, max(self.radius - CLOSE, 0)
        return neighbours.unflatten(-1, (-1, side, side))[..., rim : side - rim, rim : side - rim].flatten(-2)

    def _interpolate(self, close: Tensor, visible: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's anchor, and its close neighbours' residuals."""
        means = (close @ self.closeness + 1e-3 * prior) / (visible @ self.closeness + 1e-3)
        residuals, own = ((close - means[..., None]) * visible).flatten(-2), means[..., :1]
        if self.shape[0] == 1:
            return own, residuals
        # Tint varies far less than brightness: take the pixel's other channels, plus the tint around it.
        both, middle = visible[..., :1, :] * visible[..., 1:, :], len(self.closeness) // 2
        weights = both @ self.closeness + 0.01
        tints = ((close[..., :1, :] - close[..., 1:, :]) * both) @ self.closeness
        guesses = close[..., 1:, middle] + (tints + 0.01 * (own - means[..., 1:])) / weights
        trust = visible[..., 1:, middle] * weights
        shift = ((guesses - own) * trust).sum(-1, keepdim=True) / (trust.sum(-1, keepdim=True) + 0.002)
        residuals[..., middle] = shift[..., 0]  # The cell's own place is free, as it never sees itself.
        return own + shift, residuals

    def _whole_image(self, x: Tensor, rank: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """For each token, the revealed departures from the mean summed by block, and its palette."""
        (batch, count), columns = seen.shape, self.blocks + self.top + 1
        first = torch.searchsorted(seen.contiguous(), rank, right=True) * columns  # To see each cell.
        sums = x.new_zeros(batch, (count + 1) * columns)
        sums.scatter_add_(1, first + self.block, x / self.top - self.mean)
        sums.scatter_add_(1, first + self.blocks + x.long(), torch.ones_like(x))
        coarse, counts = sums.view(batch, -1, columns)[:, :-1].cumsum(1).tensor_split([self.blocks], dim=-1)
        return coarse, (1 + counts).log()


class AnchoredHead(nn.Module):
    """Logistics around a filter of the neighbours, mixed with a softmax that favours the revealed levels."""

    basis: Tensor

    def __init__(self, width: int, levels: int, close: int) -> None:
        super().__init__()
        self.levels, self.sizes = levels, [1, 1, *[COMPONENTS] * 3, close, close]
        self.dials = nn.Linear(width, sum(self.sizes))
        nn.init.zeros_(self.dials.weight)
        nn.init.zeros_(self.dials.bias)
        self.register_buffer("basis", hat_basis(levels), persistent=False)
        self.coarse = nn.Parameter(torch.zeros(self.basis.shape[1], width))
        self.fine = nn.Parameter(torch.zeros(levels, width))
        self.bias = nn.Parameter(torch.zeros(levels))
        self.habit = nn.Parameter(torch.zeros(levels))  # How much each level tends to recur in an image.

    def forward(self, tokens: Tensor, clues: Clues) -> Distribution:
        logits = F.linear(tokens, 0.3 * (self.basis @ self.coarse + self.fine)).float()
        with float32(tokens):
            odds, recall, weights, shifts, spreads, taps, copies = self.dials(tokens.float()).split(
                self.sizes, -1
            )
            logits = torch.addcmul(logits + self.bias, clues.palette, 0.5 + 0.2 * recall + 3 * self.habit)
            logits = logits.scatter_add_(-1, clues.close, 0.3 * copies * clues.revealed)
            octaves = torch.linspace(-1, 1, COMPONENTS, device=tokens.device)
            scales = (spreads / 2 + octaves).clamp(max=4).exp() * (self.levels - 1) / 32 + 0.05
            centre = clues.anchor + 0.04 * (taps * clues.residuals).sum(-1, keepdim=True)
            slopes = RoundedLogistics(weights, centre + 0.5 * shifts * scales, scales, self.levels)
            return SpikesAndSlopes(odds[..., 0], logits, slopes)


class AnchoredImage(TunedImage):
    context: AnchoredContext

    @staticmethod
    def _parts(spec: ModelSpec) -> tuple[ImageContext, nn.Module]:
        if spec.settings.attention_layers:
            raise DeformerError("model.attention_layers: an anchored model has none; set `anchored: false`")
        context = AnchoredContext(spec)
        return context, AnchoredHead(spec.settings.width, context.top + 1, context.close)

    def prepare(self, train: Tensor) -> None:
        super().prepare(train)
        counts = train[:1000].flatten().long().bincount(minlength=self.context.top + 1)
        self.head.get_parameter("bias").data.copy_(0.5 * (counts + 1).log())

    def forward(
        self, values: Tensor, order: Tensor, known: Tensor | None = None, cache: Cache | None = None
    ) -> Distribution:
        done = cache.cells if cache else 0
        x, rank, seen = self._arrange(values, order, known, done)
        tokens, clues, _ = self.context(x, rank, order[:, done:], seen)
        return self.head(self.transformer(tokens), clues)

    def loss(self, x: Tensor, order: Tensor) -> Tensor:
        _, rank, _ = self._arrange(x, order, None, 0)
        cells, weights = self._choose_cells(x, rank)
        seen, by_rank = rank.gather(1, cells).sort(dim=1)
        cells, weights = cells.gather(1, by_rank), weights.gather(1, by_rank)
        tokens, clues, (values, ranks) = self.context(x, rank, cells, seen)
        encoded = self.transformer(tokens)
        losses = self._guesses(encoded, values, ranks, seen) - self.head(encoded, clues).log_prob(
            x.gather(1, cells)
        )
        return (losses * weights).sum(1)
