"""Which cells of a batch of series get a token. A model is written once, for either of two layouts.

Packed tokens waste no arithmetic, which suits a CPU. Padded ones have a number that the data cannot change,
so that a GPU need not report it to the host.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from deformer.encoder import Encoder, round_up
from deformer.precision import float32

Embed = Callable[[Tensor | slice], Tensor]  # Makes the tokens that its argument selects.


class Room(NamedTuple):
    """The most cells that any example has."""

    observed: int
    hidden: int


class SeriesTokens(ABC):
    """Each example's asked cells, then its visible ones. Some tokens are padding."""

    example: Tensor  # (tokens,), like the next two.
    hour: Tensor
    variable: Tensor
    answered: Tensor  # The tokens that get a prediction.

    def values(self, x: Tensor) -> Tensor:
        return x[self.example, self.hour, self.variable].nan_to_num()

    def encode(self, encoder: Encoder, tokens: Tensor, queries_visible: bool) -> Tensor:
        """The outputs at the `answered` tokens. Without attention, the layout must hold no visible cells."""
        if not encoder.attending:
            return encoder(tokens[None])[0, : len(self.answered)]
        return self._attend(encoder, tokens, queries_visible)

    @abstractmethod
    def _attend(self, encoder: Encoder, tokens: Tensor, queries_visible: bool) -> Tensor: ...

    @abstractmethod
    def embed(self, asked: Embed, visible: Embed) -> Tensor:
        """Tokens that are made in one way for asked cells, and in another for visible ones."""

    @abstractmethod
    def total(self, losses: Tensor) -> tuple[Tensor, int | Tensor]:
        """The sum and the count of the `answered` tokens' losses, without the padding's."""


def series_tokens(x: Tensor, asked: Tensor, room: Room | None = None, visible: bool = True) -> SeriesTokens:
    """Padded to `room`, or packed without it. `visible` says whether the cells not asked get tokens too."""
    shown = ~asked & ~x.isnan() if visible else torch.zeros_like(asked)
    if room is None:
        return _Packed(asked, shown)
    return _Padded(asked, shown, room.observed if visible else room.hidden, room.hidden)


class _Packed(SeriesTokens):
    def __init__(self, asked: Tensor, shown: Tensor) -> None:
        places = torch.stack([asked, shown], dim=1).nonzero().T
        self.count, self.query = places.shape[1], places[1] == 0
        self.example, _, self.hour, self.variable = F.pad(places, (0, round_up(self.count) - self.count))
        self.answered = self.query.nonzero()[:, 0]

    def embed(self, asked: Embed, visible: Embed) -> Tensor:
        others = (~self.query).nonzero()[:, 0]
        with float32(others):  # Their number changes with every batch, which only float32 takes for free.
            tokens = torch.cat([asked(self.answered), visible(others)])
        return tokens[torch.cat([self.answered, others]).argsort()]

    def _attend(self, encoder: Encoder, tokens: Tensor, queries_visible: bool) -> Tensor:
        real = slice(self.count)
        return encoder.encode_sets(tokens[real], self.example[real], self.query, queries_visible)

    def total(self, losses: Tensor) -> tuple[Tensor, int]:
        return losses.sum(), len(losses)


class _Padded(SeriesTokens):
    def __init__(self, asked: Tensor, shown: Tensor, slots: int, answers: int) -> None:
        sort, cells = (each[:, :slots] for each in (~asked * (1 + ~shown)).flatten(1).sort(stable=True))
        self.query, self.shown, self.read = sort == 0, sort == 1, slice(answers)
        tokens, variables = torch.arange(cells.numel(), device=cells.device), asked.shape[2]
        self.example, self.hour = tokens // slots, cells.flatten() // variables
        self.variable, self.answered = (
            cells.flatten() % variables,
            tokens.view_as(cells)[:, self.read].flatten(),
        )

    def embed(self, asked: Embed, visible: Embed) -> Tensor:
        return asked(slice(None)).where(self.query.flatten()[:, None], visible(slice(None)))

    def _attend(self, encoder: Encoder, tokens: Tensor, queries_visible: bool) -> Tensor:
        seen = self.shown | self.query if queries_visible else self.shown
        return encoder.encode_padded(tokens.unflatten(0, seen.shape), seen, self.read).flatten(0, 1)

    def total(self, losses: Tensor) -> tuple[Tensor, Tensor]:
        real = self.query[:, self.read].flatten()
        return losses.where(real, 0).sum(), real.sum()
