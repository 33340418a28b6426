"""Tokens to distributions. A head is called with tokens (..., width) and their cells' indices (...)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Distribution

from deformer.distributions import Bits, GaussianMixture, Histogram, Levels, Quantiles, RoundedLogistics
from deformer.embeddings import hat_basis
from deformer.encoder import round_up
from deformer.precision import fixed_shapes, float32

MIN_DEVIATION = 1e-3  # In standardised units. Without it, a component collapses on a repeated value.


class LinearHead(nn.Linear):
    """One linear layer in float32. Subclasses say which distribution its outputs describe."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        nn.init.uniform_(self.weight, -0.1, 0.1)
        nn.init.zeros_(self.bias)

    def forward(self, tokens: Tensor, cells: Tensor) -> Distribution:  # type: ignore[override]
        with float32(tokens):
            return self.distribution(super().forward(tokens.float()))

    def distribution(self, outputs: Tensor) -> Distribution:
        raise NotImplementedError


class DiscreteHead(LinearHead):
    def __init__(self, width: int, levels: int) -> None:
        super().__init__(width, 1 if levels == 2 else levels)

    def distribution(self, outputs: Tensor) -> Distribution:
        return Bits(outputs[..., 0]) if self.out_features == 1 else Levels(outputs)


class MixtureHead(LinearHead):
    def __init__(self, width: int, components: int, min_deviation: float = MIN_DEVIATION) -> None:
        super().__init__(width, 3 * components)
        self.min_deviation = min_deviation

    def distribution(self, outputs: Tensor) -> Distribution:
        logits, means, log_deviations = outputs.chunk(3, dim=-1)
        return GaussianMixture(logits, means, log_deviations.exp() + self.min_deviation)


class PointHead(LinearHead):
    def __init__(self, width: int) -> None:
        super().__init__(width, 1)

    def distribution(self, outputs: Tensor) -> Distribution:
        return Quantiles(outputs)


class IntensityHead(LinearHead):
    """For many grey levels: a mixture knows that close levels are alike, which a softmax must learn."""

    def __init__(self, width: int, levels: int, components: int = 5) -> None:
        super().__init__(width, 3 * components)
        nn.init.zeros_(self.weight)
        with torch.no_grad():
            self.bias[components : 2 * components] = torch.linspace(-4, 4, components)
        self.levels = levels

    def distribution(self, outputs: Tensor) -> Distribution:
        logits, means, log_scales = outputs.chunk(3, dim=-1)
        top = self.levels - 1
        scales = (log_scales / 2).clamp(max=4).exp() * top / 16 + 0.05
        return RoundedLogistics(logits, (means / 8 + 0.5) * top, scales, self.levels)


class ColumnBitHead(nn.Module):
    """Each binary column has its own weights."""

    def __init__(self, width: int, columns: int) -> None:
        super().__init__()
        self.shared = nn.Parameter(torch.zeros(width))
        self.own = nn.Parameter(torch.zeros(columns, width))
        self.bias = nn.Parameter(torch.zeros(columns, 1))

    def forward(self, tokens: Tensor, cells: Tensor) -> Distribution:
        weights = F.embedding(cells, self.shared + self.own) * 0.3
        return Bits((tokens.float() * weights).sum(-1) + F.embedding(cells, self.bias)[..., 0])


def deal(cells: Tensor, total: int | None = None) -> tuple[Tensor, Tensor, int]:
    """Deal tokens to their columns, so that one batched product serves all of them.

    Returns the column of each hand, each token's slot, and how many slots a hand has. A column with far
    more tokens than the others gets several hands, or they would all be padded to its size.
    Given the `total` number of columns, a GPU deals without telling the host, into about twice the slots.
    """
    columns = None
    if total and fixed_shapes(cells.device):
        group, sizes = cells, cells.new_zeros(total).index_add_(0, cells, torch.ones_like(cells))
        room = round_up(len(cells) // total + 1)
    else:
        columns, group, sizes = cells.unique(return_inverse=True, return_counts=True)
        room = round_up(min(int(sizes.max()), 2 * len(cells) // len(columns)))
    hands, by_column = (sizes + room - 1) // room, group.argsort(stable=True)
    place = torch.empty_like(group).scatter_(0, by_column, torch.arange(len(group), device=cells.device))
    offsets = (hands.cumsum(0) - hands) * room - (sizes.cumsum(0) - sizes)
    if columns is not None:
        return columns.repeat_interleave(hands), place + offsets[group], room
    # Each column leaves at most one hand part empty. Hands that nobody needs go to the last column.
    hand = torch.arange(len(cells) // room + min(len(sizes), len(cells)), device=cells.device)
    return torch.searchsorted(hands.cumsum(0)[:-1], hand, right=True), place + offsets[group], room


class HistogramHead(nn.Module):
    """A softmax over each column's own bins. Logits sum coarse and fine hats, so they start smooth.

    Its product may run in bfloat16, because the resolution lies in the edges and not in the logits.
    """

    edges: Tensor
    basis: Tensor

    def __init__(self, width: int, columns: int, bins: int) -> None:
        super().__init__()
        self.register_buffer("edges", torch.linspace(-4, 4, bins + 1).repeat(columns, 1))
        self.register_buffer("basis", hat_basis(bins), persistent=False)
        self.coarse = nn.Parameter(torch.zeros(columns, self.basis.shape[1], width))
        self.fine = nn.Parameter(torch.zeros(columns, bins, width))
        self.bias = nn.Parameter(torch.zeros(columns, bins))

    def forward(self, tokens: Tensor, cells: Tensor) -> Distribution:
        columns, slot, room = deal(cells.flatten(), len(self.bias))
        dealt = tokens.new_zeros(len(columns) * room, tokens.shape[-1]).index_copy_(
            0, slot, tokens.flatten(0, -2)
        )
        coarse, fine, bias = (p.index_select(0, columns) for p in (self.coarse, self.fine, self.bias))
        weights = torch.baddbmm(fine, self.basis.expand(len(columns), -1, -1), coarse, beta=0.1, alpha=0.3)
        logits = torch.baddbmm(bias[:, None], dealt.unflatten(0, (-1, room)), weights.mT)
        logits = logits.flatten(0, 1).index_select(0, slot).float()
        return Histogram(logits.unflatten(0, cells.shape), self.edges, cells)
