"""What inference and training ask of the DEformer's models, the paper's and the tuned ones alike."""

import math

from torch import Tensor, nn
from torch.distributions import Distribution

from deformer.cache import Cache
from deformer.distributions import Quantiles
from deformer.encoder import Encoder
from deformer.errors import DeformerError
from deformer.series_tokens import Room
from deformer.settings import ModelSpec
from deformer.trainable import Trainable


class Model(Trainable):
    spec: ModelSpec
    head_name: str | None = None  # The attribute that holds a head as heads.py describes it, if any does.

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.n_cells = math.prod(spec.shape)

    def matrices(self) -> list[Tensor]:
        encoders = (module for module in self.modules() if isinstance(module, Encoder))
        return [
            parameter for encoder in encoders for parameter in encoder.parameters() if parameter.ndim == 2
        ]

    def set_head(self, head: nn.Module) -> None:
        if self.head_name is None:
            raise DeformerError(f"the head of {type(self).__name__} cannot be replaced")
        setattr(self, self.head_name, head)


class DensityModel(Model):
    transformer: Encoder
    tokens_per_cell = 1

    def forward(
        self, values: Tensor, order: Tensor, known: Tensor | None = None, cache: Cache | None = None
    ) -> Distribution:
        """Predict `values[:, k]`, the value of cell `order[:, k]`, from the values before it.

        known: (batch,). Each cell is predicted from the first `known` values at most, for filling gaps.
        cache: has seen the first `cache.cells` cells, which are then left out of the result.
        """
        raise NotImplementedError

    def for_drawing(self, order: Tensor) -> Tensor:
        """What to make of a random order when the caller has named none."""
        return order

    def drawn_together(self, examples: int) -> int:
        """Cells that a batch of this size draws at a time. More than one needs a model without a cache."""
        return 1

    def loss(self, x: Tensor, order: Tensor) -> Tensor:
        """Each flat example's NLL per cell, or an unbiased estimate of it."""
        values = x.gather(1, order)
        return -self(values, order).log_prob(values).mean(1)


class SeriesModel(Model):
    """`x` is (batch, hours, variables), with NaN where unobserved."""

    def forward(self, x: Tensor, asked: Tensor) -> Quantiles:
        """Predict `x[asked]` from the other cells."""
        raise NotImplementedError

    def loss(
        self, x: Tensor, hidden: Tensor, share: Tensor, room: Room | None
    ) -> tuple[Tensor, int | Tensor]:
        """The summed quantile loss of the hidden cells, and their count. A model may keep to a `share`."""
        raise NotImplementedError
