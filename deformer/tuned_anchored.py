"""The tuned model for pixels of many levels, whose predictions start from the revealed values themselves.

Photographs are smooth, so a pixel is near a weighted mean of its neighbours. Drawings and scans repeat exact
values, so a pixel is often a copy of one. The network only has to choose the weights.
"""

import math
from itertools import count
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Distribution

from deformer.cache import Cache
from deformer.context import NEVER, ImageContext, embedding, squares
from deformer.distributions import RoundedLogistics, SpikesAndSlopes
from deformer.draws import leading, uniform
from deformer.embeddings import hat_basis
from deformer.errors import DeformerError
from deformer.precision import float32, working_dtype
from deformer.settings import ModelSpec
from deformer.tuned import TunedImage, ranks_of

CLOSE = 2  # The radius within which neighbours are averaged and copied.
BLOCKS = 200  # At most, in the coarse view of the whole image.
COMPONENTS = 3
HOLED_SHARE = 0.25  # Of the training images.


class Clues(NamedTuple):
    """What is revealed to each cell, as (batch, n, ...). Values are in levels."""

    anchor: Tensor  # A fixed interpolation of its neighbours.
    close: Tensor  # The close neighbours' values,
    revealed: Tensor  # 1 for those that it may see,
    residuals: Tensor  # and their departures from their own channels' anchors.
    palette: Tensor  # The log of 1 + the count of each level in the whole image.


class AnchoredContext(ImageContext):
    """Three views: the neighbours, the means of the blocks around, and the whole image's blocks and levels.

    `seen` must ascend. Running sums then give the wider views, in time linear in the image's size.
    """

    closeness: Tensor
    block: Tensor  # Each cell's.
    district: Tensor  # (cells, n): the blocks around it, by channel. The index `blocks` stands for none.
    nearness: Tensor  # (cells, n of one channel): their weights.

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        (channels, height, width), size = self.shape, spec.settings.width
        side = next(
            n for n in count(1) if channels * -(-height // n) * -(-width // n) <= max(BLOCKS, channels)
        )
        rows, columns = math.ceil(height / side), math.ceil(width / side)
        channel, row, column = torch.cartesian_prod(*map(torch.arange, self.shape)).unbind(1)
        block = (channel * rows + row // side) * columns + column // side
        districts, steps = squares((channels, rows, columns), CLOSE)
        off_centre = (torch.stack([row, column], dim=1) % side + 0.5) / side - 0.5
        gaps = (steps[: len(steps) // channels] - off_centre[:, None]).square().sum(-1)
        self.radius, self.blocks = spec.settings.neighbours, len(districts)
        distances = self._close(self.offsets.float().norm(dim=1))[0]
        self.close = channels * len(distances)
        derived = {
            "neighbours": self.neighbours,
            "closeness": (distances**-4).where(distances > 0, 0),
            "block": block,
            "district": districts[block],
            "nearness": (gaps + 0.3) ** -2,
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)
        del self.everything
        self.channel = embedding(channels, size, 0.3)
        inputs = 2 * (len(self.offsets) + self.close + len(steps)) + self.blocks + self.top + 1
        self.nearby = nn.Linear(inputs, size)

    def forward(  # type: ignore[override]
        self, x: Tensor, rank: Tensor, cells: Tensor, seen: Tensor
    ) -> tuple[Tensor, Clues, tuple[Tensor, Tensor]]:
        """The tokens, the head's clues, and the values and ranks of all neighbours, hidden or not."""
        dtype, top = working_dtype(x), self.top
        with float32(x):
            sums, counts, palette = self._whole_image(x, rank, seen)
            prior, district = self._district(sums, counts, cells)
            values, ranks = self.around(x, rank, cells)
            revealed = (ranks < seen.short()[..., None]).to(x.dtype)
            on = values * revealed
            close, visible = self._close(on), self._close(revealed)
            anchor, residuals = self._interpolate(close, visible, prior)
            close, visible = close.flatten(-2), visible.flatten(-2)
        nearby = [2 * on, 0.7 * (revealed - on), _squash(residuals), visible * (close == 0)]
        planes = [*nearby, *district, 2 * (sums / (counts + 1))[..., :-1], 0.3 * palette]
        identity = self.identity(cells) + self.stage((2 * seen.sqrt()).long())
        identity = identity + self.channel(cells // math.prod(self.shape[1:]))
        tokens = self.nearby(torch.cat([plane.to(dtype) for plane in planes], dim=-1)) + identity.to(dtype)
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
        means = (close @ self.closeness + 0.01 * prior) / (visible @ self.closeness + 0.01)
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

    def _whole_image(self, x: Tensor, rank: Tensor, seen: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each token, by block, the sum of the revealed departures and their count; and its palette."""
        (batch, tokens), blocks = seen.shape, self.blocks + 1
        columns, ones = 2 * blocks + self.top + 1, torch.ones_like(x)
        first = torch.searchsorted(seen.contiguous(), rank, right=True) * columns  # To see each cell.
        table = x.new_zeros(batch, (tokens + 1) * columns)
        table.scatter_add_(1, first + self.block, x / self.top - self.mean)
        table.scatter_add_(1, first + blocks + self.block, ones)
        table.scatter_add_(1, first + 2 * blocks + x.long(), ones)
        table = table.view(batch, -1, columns)[:, :-1].cumsum(1)
        sums, counts, levels = table.tensor_split([blocks, 2 * blocks], dim=-1)
        return sums, counts, (1 + levels).log()

    def _district(self, sums: Tensor, counts: Tensor, cells: Tensor) -> tuple[Tensor, list[Tensor]]:
        """A guess at each channel of the pixel from the blocks around it, and planes that describe them."""
        channels, area = self.shape[0], math.prod(self.shape[1:])
        index, nearness = F.embedding(cells, self.district), F.embedding(cells, self.nearness)[..., None, :]
        sums, counts = (each.gather(-1, index).unflatten(-1, (channels, -1)) for each in (sums, counts))
        departures = (sums * nearness).sum(-1) / ((counts * nearness).sum(-1) + 0.02)
        contrasts = (sums - counts * departures[..., None]) / (counts + 0.3)
        pixel = (cells[..., None] + area * torch.arange(channels, device=cells.device)) % (channels * area)
        planes = [_squash(contrasts).flatten(-2), (counts / (counts + 2)).flatten(-2)]
        return self.mean[pixel] + departures, planes


def _squash(differences: Tensor) -> Tensor:
    """Small differences are the common ones, and must not drown beside an edge's."""
    return 2 * differences / (differences.abs() + 0.1)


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
    head_name = None  # Its head takes clues in place of cells.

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

    def for_drawing(self, order: Tensor) -> Tensor:
        """A pixel's channels one after another. Drawn apart, they clash in colour."""
        if self.context.shape[0] == 1:
            return order
        rank = ranks_of(order).unflatten(1, (self.context.shape[0], -1))
        return (rank.amin(1, keepdim=True) * self.n_cells + rank).flatten(1).argsort(dim=1)

    def drawn_together(self, examples: int) -> int:
        """A pass for a few images is all overhead, and distant pixels seldom change each other's draws."""
        return min(192 // examples, 128) if examples <= 8 else 1

    def loss(self, x: Tensor, order: Tensor) -> Tensor:
        if self.training:
            drawn = leading(len(x), 3)  # So that the orders of draws are familiar too.
            order = torch.cat([self.for_drawing(order[:drawn]), order[drawn:]])
        rank = ranks_of(order)
        cells, weights = self._choose_cells(x, rank)
        seen, by_rank = rank.gather(1, cells).sort(dim=1)
        cells, weights = cells.gather(1, by_rank), weights.gather(1, by_rank)
        if self.training:
            rank = rank.masked_fill(self._holes(len(x)), NEVER - 1)
        tokens, clues, (values, ranks) = self.context(x, rank, cells, seen)
        encoded = self.transformer(tokens)
        losses = self._guesses(encoded, values, ranks, seen) - self.head(encoded, clues).log_prob(
            x.gather(1, cells)
        )
        return (losses * weights).sum(1)

    def _holes(self, batch: int) -> Tensor:
        """Rectangles that stay hidden, like dropout. Random orders leave no holes to learn from."""
        channels, *sides = self.context.shape
        holed, *draws = [uniform((batch, 1), self.device) for _ in range(5)]
        rows, columns = (
            (torch.linspace(0, 1, side, device=self.device) - centre).abs() < 0.1 + 0.3 * reach
            for side, centre, reach in zip(sides, draws[:2], draws[2:], strict=True)
        )
        return ((rows & (holed < HOLED_SHARE))[:, :, None] & columns[:, None]).flatten(1).repeat(1, channels)
