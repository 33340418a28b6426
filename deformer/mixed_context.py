"""Tokens for users' tables: a cell's column, the visible cells of its row, and linear guesses from them."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.factors import ROWS, Factors, by_group
from deformer.precision import float32, working_dtype
from deformer.settings import ModelSpec

STATISTICS_ROWS = 200_000


class Guesses(NamedTuple):
    """The factor model's view of each asked cell."""

    mean: Tensor  # (cells, 2)
    deviation: Tensor
    levels: Tensor  # (cells, bins): for a category, how much more than usual each level is expected.


def knots_for(bins: int) -> tuple[int, ...]:
    return (4, 16, 64) if bins >= 64 else (4, 16) if bins >= 32 else (4,)


def hats(where: Tensor, knots: tuple[int, ...]) -> Tensor:
    """Triangular bumps over 0 to 1 at each of these resolutions, in a new last axis."""
    distances = [where[..., None] * n - torch.arange(n + 1, device=where.device) for n in knots]
    return (1 - torch.cat(distances, dim=-1).abs()).relu()


class MixedContext(nn.Module):
    """A number is seen in two views: standardised, where sums are linear, and as the normal score of its
    rank, where skew and outliers are gone."""

    ordered: Tensor  # (columns,): which are numbers.
    numbers: Tensor
    categories: Tensor
    first_level: Tensor  # Where each category's levels begin, among those of all.
    owner: Tensor  # The factor model's slots: one for a number, and one for each of a category's top levels.
    level: Tensor
    slot_of_bin: Tensor
    wide: Tensor  # (columns, bins): whether a bin holds more than one value.
    log_shares: Tensor
    lines: Tensor  # (columns, bins, 3, 2): a value's standardised size, rank and position, across a bin.
    centres: Tensor  # (columns, 2, bins), in both views.
    positions: Tensor  # (columns, bins): where a bin lies between 0 and 1.

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.scales, settings = spec.scales, spec.settings
        columns, bins = len(self.scales), max(scale.size for scale in self.scales)
        # The commonest level needs no slot, as the others imply it.
        most = min(max(1000 // columns, 1), 16)
        slots = [
            (column, level)
            for column, scale in enumerate(self.scales)
            for level in (range(1, min(scale.levels, most + 1)) if scale.levels else [0])
        ]
        (owner, level), levels = torch.tensor(slots).T, torch.tensor([scale.levels for scale in self.scales])
        no_slot = torch.full((columns, bins), len(slots))
        constants = {
            "ordered": levels == 0,
            "numbers": (levels == 0).nonzero()[:, 0],
            "categories": levels.nonzero()[:, 0],
            "first_level": (levels.cumsum(0) - levels)[levels > 0],
            "owner": owner,
            "level": level,
            "slot_of_bin": no_slot.index_put((owner, level), torch.arange(len(slots))),
            "wide": torch.tensor(np.array([np.pad(~s.single, (0, bins - s.size)) for s in self.scales])),
        }
        for name, tensor in constants.items():
            self.register_buffer(name, tensor, persistent=False)
        self.register_buffer("log_shares", torch.zeros(columns, bins))
        self.register_buffer("lines", torch.full((columns, bins, 3, 2), 0.5))
        self.register_buffer("centres", torch.zeros(columns, 2, bins))
        self.register_buffer("positions", torch.zeros(columns, bins))
        self.factors = Factors(2, len(slots), settings.factors)

        self.knots, self.levels = knots_for(settings.bins), int(levels.sum())
        members, width, bumps = settings.members, settings.width, sum(self.knots) + len(self.knots)
        summary = torch.randn(members, width, self.levels + 2 * len(slots)) * 0.3 / columns**0.5
        self.summary = nn.Parameter(F.pad(summary, (len(self.numbers) * bumps, 0)))  # Linear at first.
        self.identity = nn.Parameter(F.pad(torch.randn(columns, members * width) * 0.3, (0, members * width)))
        self.guessed = nn.Parameter(torch.randn(4, members * width) * 0.2)

    def prepare(self, train: Tensor) -> None:
        for column, scale in enumerate(self.scales):
            places = train[:STATISTICS_ROWS, column]
            counts = places[~places.isnan()].long().bincount(minlength=scale.size).double() + 0.2
            shares = counts / counts.sum()
            self.log_shares[column] = F.pad(
                shares.log(), (0, self.positions.shape[1] - scale.size), value=-1e4
            )
            if not scale.levels:
                rank = F.pad(shares.cumsum(0), (1, 0)).clamp(1e-5, 1 - 1e-5)
                position = (rank + torch.linspace(0, 1, scale.size + 1)) / 2
                size = _standardised(torch.tensor(scale.bounds), torch.tensor(scale.centres), shares)
                edges = torch.stack([size, rank, position], dim=1)
                self.lines[column, : scale.size] = torch.stack([edges[:-1], edges[1:]], dim=-1)
        size, rank, position = self.lines.mean(-1).unbind(-1)
        self.centres.copy_(torch.stack([size, torch.special.ndtri(rank)], dim=1))
        self.positions.copy_(position)
        x = by_group(train[:ROWS])
        views, _, _ = self._views(x)
        self.factors.fit(views, (~x.isnan()).float()[None, ..., self.owner])

    def _views(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The factor model's slots in both views; each cell's bin; and its position between 0 and 1."""
        x = x.nan_to_num()
        bins = x.long()
        index = bins + torch.arange(x.shape[-1], device=x.device) * self.positions.shape[1]
        fraction = x.frac().where(self.wide.take(index), 0.5)
        low, high = F.embedding(index, self.lines.flatten(0, 1).flatten(1)).unflatten(-1, (3, 2)).unbind(-1)
        size, rank, position = low.lerp(high, fraction[..., None]).unbind(-1)
        views = torch.stack([size, torch.special.ndtri(rank)])[..., self.owner]
        return (
            views.where(self.ordered[self.owner], 2.0 * (bins[..., self.owner] == self.level)),
            bins,
            position,
        )

    def forward(self, x: Tensor, row: Tensor, column: Tensor, groups: slice) -> tuple[Tensor, Guesses]:
        """Tokens are (members, cells, width)."""
        dtype, visible = working_dtype(x), (~x.isnan()).to(x.dtype)
        with float32(x):
            views, bins, position = self._views(x)
            seen = visible[None, ..., self.owner]
            mean, variance = self.factors(views, seen, groups)
        smooth = hats(position[..., self.numbers], self.knots) * (visible[..., self.numbers, None] / 2)
        levels = x.new_zeros(*x.shape[:2], self.levels)
        levels.scatter_(2, self.first_level + bins[..., self.categories], visible[..., self.categories])
        parts = (smooth, levels, mean.lerp(views, seen).permute(1, 2, 0, 3))
        features = torch.cat([part.flatten(2).to(dtype) for part in parts], dim=2).flatten(0, 1)
        summary = F.linear(features, self.summary.flatten(0, 1)).index_select(0, row)

        guesses = self._guesses(mean.flatten(1, 2), variance.flatten(1, 2), row, column)
        shift, scale = F.embedding(column, self.identity.to(dtype)).chunk(2, dim=1)
        shift = shift.addmm(torch.cat([guesses.mean, guesses.deviation.log()], dim=1), self.guessed)
        tokens = (shift + summary).addcmul(summary, scale)
        return tokens.unflatten(1, (len(self.summary), -1)).transpose(0, 1).contiguous(), guesses

    def _guesses(self, mean: Tensor, variance: Tensor, row: Tensor, column: Tensor) -> Guesses:
        slots, is_number = self.slot_of_bin[column], self.ordered[column, None]
        own = slots[:, 0].clamp(max=len(self.owner) - 1)
        beyond_usual = F.pad(mean[1] - self.factors.mean[1, -1], (0, 1))
        return Guesses(
            mean[:, row, own].T * is_number,
            variance[:, row, own].T.sqrt().where(is_number, 1.0),
            beyond_usual[row[:, None], slots] * (1.5 * ~is_number),
        )


def _standardised(bounds: Tensor, centres: Tensor, shares: Tensor) -> Tensor:
    """Linear over all but the outliers, which neither set the units nor lie far away."""
    upto = shares.cumsum(0)
    low, high = centres[(upto < 0.01).sum()], centres[(upto < 0.99).sum()]
    usual = centres.clamp(low, high) if high > low else centres
    mean = shares @ usual
    span = usual.max() - usual.min()  # Divided out first, or a square might underflow.
    size = (bounds - mean) / span / (shares @ ((usual - mean) / span).square()).sqrt()
    return size.clamp(-4, 4) + (size - size.clamp(-4, 4)).asinh()
