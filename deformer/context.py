"""The tuned recipe's tokens for images and tables: a cell's identity, plus a summary of what is revealed.

Handing a token the revealed cells spares attention from rediscovering them. Each module here is called with

    x      (batch, cells)  values in their natural order
    rank   (batch, cells)  when each cell is revealed
    cells  (batch, n)      the cells to predict
    seen   (batch, n)      how many values each of them may see

and reads a value only where `rank < seen`, which is what keeps the likelihood exact.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.bins import bin_edges, locate
from deformer.embeddings import hat_basis
from deformer.precision import working_dtype
from deformer.settings import ModelSpec

NEVER = 2**15 - 1  # The rank of what lies outside an image. Ranks are int16, which compares fastest.
STATISTICS_ROWS = 20_000


def embedding(rows: int, width: int, std: float) -> nn.Embedding:
    table = nn.Embedding(rows, width)
    nn.init.normal_(table.weight, std=std)
    return table


class DiscreteContext(nn.Module):
    """Two views of the revealed values: all of them by identity, and the cell's neighbours by relation."""

    mean: Tensor
    neighbours: Tensor  # (cells, n); the index `cells` stands for none.

    def __init__(self, spec: ModelSpec, neighbours: Tensor) -> None:
        super().__init__()
        assert spec.levels is not None
        (cells, count), width = neighbours.shape, spec.settings.width
        self.top = spec.levels - 1
        self.register_buffer("mean", torch.zeros(cells))
        self.register_buffer("neighbours", neighbours)
        self.identity = embedding(cells, width, 0.05)
        self.stage = embedding(int(2 * cells**0.5) + 1, width, 0.05)
        self.everything = nn.Linear(cells, width, bias=False)
        self.nearby = nn.Linear(2 * count, width)

    def prepare(self, train: Tensor) -> None:
        self.mean.copy_(train[:STATISTICS_ROWS].float().mean(0) / self.top)

    def forward(self, x: Tensor, rank: Tensor, cells: Tensor, seen: Tensor) -> Tensor:
        dtype, total = working_dtype(x), x.shape[1]
        revealed = rank.short()[:, None] < seen.short()[..., None]
        departures = (x / self.top - self.mean).to(dtype)
        # A sum of k departures grows like the root of k.
        scale = (total / 2 / (seen + 1 + total / 40)).sqrt().to(dtype)[..., None]
        overall = self.everything(revealed.to(dtype) * departures[:, None]) * scale
        identity = self.identity(cells) + self.stage((2 * seen.sqrt()).long())
        return overall + self.nearby(self.neighbour_planes(x, rank, cells, seen)) + identity.to(dtype)

    def around(self, x: Tensor, rank: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The values, from 0 to 1, and the ranks of each cell's neighbours."""
        index, shape = F.embedding(cells, self.neighbours).flatten(1), (*cells.shape, -1)
        values = F.pad(x / self.top, (0, 1)).to(working_dtype(x)).gather(1, index)
        return values.view(shape), F.pad(rank.short(), (0, 1), value=NEVER).gather(1, index).view(shape)

    def neighbour_planes(self, x: Tensor, rank: Tensor, cells: Tensor, seen: Tensor) -> Tensor:
        values, ranks = self.around(x, rank, cells)
        revealed = (ranks < seen.short()[..., None]).to(values.dtype)
        on = revealed * values
        return torch.cat([2 * on, 0.7 * (revealed - on)], dim=-1)

    def difficulty(self, x: Tensor, rank: Tensor) -> Tensor:
        """A cheap guess at the size of each cell's gradient. It may use any value: it only picks cells."""
        return 0.02 + (x / self.top - self.mean).abs()


class ImageContext(DiscreteContext):
    """A pixel's neighbours are the square around it, in every channel, its own first."""

    offsets: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        self.shape = (1, *spec.shape)[-3:]
        neighbours, offsets = squares(self.shape, spec.settings.neighbours)
        super().__init__(spec, neighbours)
        self.register_buffer("offsets", offsets, persistent=False)

    def difficulty(self, x: Tensor, rank: Tensor) -> Tensor:
        """Edges are hard, and so is any unusual pixel while little is revealed."""
        image = (x / self.top).view(-1, *self.shape)
        near, far = ((image - _blur(image, size)).abs().flatten(1) for size in (3, 7))
        unusual = (image.flatten(1) - self.mean).abs() * torch.exp(-8 * rank / x.shape[1])
        return 0.02 + near + 0.3 * far + unusual


def squares(shape: tuple[int, ...], radius: int) -> tuple[Tensor, Tensor]:
    """Each cell's neighbours, where the index `cells` stands for none, and their offsets from it."""
    (channels, height, width), side = shape, torch.arange(-radius, radius + 1)
    offsets = torch.cartesian_prod(torch.arange(channels), side, side)
    positions = torch.cartesian_prod(*map(torch.arange, shape))
    channel, row, column = (positions[:, None] + offsets).unbind(-1)
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    index = (channel % channels * height + row) * width + column
    return index.where(inside, len(positions)), offsets[:, 1:]


def _blur(image: Tensor, size: int) -> Tensor:
    """A box filter, as two matrix products: much faster than pooling for small images."""
    rows, columns = (torch.arange(n, device=image.device) for n in image.shape[-2:])
    down, across = (((i[:, None] - i).abs() <= size // 2) / size for i in (rows, columns))
    return down @ image @ across


class BitsContext(DiscreteContext):
    """A binary column's neighbours are the columns that say most about it in the training rows."""

    evidence: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        (columns,) = spec.shape
        count = min(spec.settings.neighbours, columns)
        super().__init__(spec, torch.zeros(columns, count, dtype=torch.long))
        self.register_buffer("evidence", torch.zeros(columns, 2 * count))

    def prepare(self, train: Tensor) -> None:
        super().prepare(train)
        ones = train[:STATISTICS_ROWS].float()
        planes = torch.cat([ones, 1 - ones], dim=1)
        share = (planes.sum(0) + 1) / (len(ones) + 2)
        # Counts are shrunk towards independence, so that a rare coincidence is weak evidence.
        expected = len(ones) * share[:, None] * share
        counts = planes.T @ planes
        lift = ((counts + 2) / (expected + 2)).log()
        columns = ones.shape[1]
        information = (counts * lift - (counts - expected)).view(2, columns, 2, columns).sum((0, 2))
        self.neighbours.copy_(information.fill_diagonal_(-torch.inf).topk(self.neighbours.shape[1]).indices)
        log_odds = lift[:columns] - lift[columns:]
        self.evidence.copy_(
            log_odds.gather(1, torch.cat([self.neighbours, self.neighbours + columns], dim=1))
        )

    def neighbour_planes(self, x: Tensor, rank: Tensor, cells: Tensor, seen: Tensor) -> Tensor:
        planes = super().neighbour_planes(x, rank, cells, seen)
        return planes * F.embedding(cells, self.evidence).to(planes.dtype)


class NumbersContext(nn.Module):
    """The sum of the revealed values' embeddings, scaled and shifted by the column to predict.

    A value's embedding is piecewise linear in its place among the column's bins.
    """

    KNOTS = 129
    edges: Tensor
    basis: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        (columns,), width = spec.shape, spec.settings.width
        self.register_buffer("edges", torch.linspace(-4, 4, spec.settings.bins + 1).repeat(columns, 1))
        self.register_buffer("basis", hat_basis(self.KNOTS), persistent=False)
        self.coarse = nn.Parameter(torch.randn(columns, self.basis.shape[1], width) * 0.15)
        self.fine = nn.Parameter(torch.zeros(columns, self.KNOTS, width))
        self.shift = embedding(columns, width, 0.3)
        self.scale = embedding(columns, width, 0.0)

    def prepare(self, train: Tensor) -> None:
        self.edges.copy_(bin_edges(train[:400_000], self.edges.shape[1] - 1))

    def forward(self, x: Tensor, rank: Tensor, cells: Tensor, seen: Tensor) -> Tensor:
        columns = torch.arange(x.shape[1], device=x.device).expand_as(x)
        bins, fraction = locate(x, self.edges, columns)
        place = (bins + fraction.clamp(0, 1)) / (self.edges.shape[1] - 1) * (self.KNOTS - 1)
        knot = place.long().clamp(max=self.KNOTS - 2)
        table, row = (self.basis @ self.coarse + self.fine).float().flatten(0, 1), knot + self.KNOTS * columns
        values = F.embedding(row, table).lerp(F.embedding(row + 1, table), (place - knot)[..., None])
        context = (rank[:, None] < seen[..., None]).float() @ values
        dtype = working_dtype(x)
        return torch.addcmul(self.shift(cells).to(dtype), context, 1 + self.scale(cells).to(dtype))

    def difficulty(self, x: Tensor, rank: Tensor) -> Tensor:
        """The first cells of an order have little to depend on, and are soon learned."""
        return (0.15 + 0.4 * rank).clamp(max=1)
