"""The paper's four models (Alcorn and Nguyen, 2021). Read this file first.

An example is a set of cells, each an identity with a value. A density model takes the cells in some order
and returns a distribution for each value given the earlier ones:

    tokens        z1  u1  z2  u2  z3  ...     z: a cell's identity, u: its identity and value
    predictions   x1      x2      x3          under a causal mask, z_k sees everything before u_k

Attribute names are those of the original's weight files.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Distribution

from deformer.cache import Cache
from deformer.embeddings import TokenMLP, pixel_coordinates
from deformer.encoder import Encoder, take
from deformer.heads import MIN_DEVIATION, DiscreteHead, LinearHead, MixtureHead, PointHead
from deformer.precision import float32
from deformer.settings import ModelSpec
from deformer.trainable import Trainable


class Model(Trainable):
    spec: ModelSpec

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.n_cells = math.prod(spec.shape)

    def matrices(self) -> list[Tensor]:
        encoders = (module for module in self.modules() if isinstance(module, Encoder))
        return [
            parameter for encoder in encoders for parameter in encoder.parameters() if parameter.ndim == 2
        ]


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

    def loss(self, x: Tensor, order: Tensor) -> Tensor:
        """Each flat example's NLL per cell, or an unbiased estimate of it."""
        values = x.gather(1, order)
        return -self(values, order).log_prob(values).mean(1)


def prefix_mask(tokens: int, prefix: Tensor | None) -> Tensor | None:
    """Causal, but cut off after each example's `prefix` tokens. A token still sees itself."""
    if prefix is None:
        return None
    index = torch.arange(tokens, device=prefix.device)
    return (index < index[:, None].minimum(prefix[:, None, None])) | (index == index[:, None])


class Interleaved(DensityModel):
    tokens_per_cell = 2

    def tokens(self, values: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        """The identity token z and the value token u of each cell."""
        raise NotImplementedError

    def predict(self, tokens: Tensor, cells: Tensor) -> Distribution:
        raise NotImplementedError

    def forward(
        self, values: Tensor, order: Tensor, known: Tensor | None = None, cache: Cache | None = None
    ) -> Distribution:
        done = cache.cells if cache else 0
        resumed = min(done, 1)  # The cache ends on the last cell's z: its u had to wait for the value.
        z, u = self.tokens(values[:, done - resumed :], order[:, done - resumed :])
        sequence = torch.stack([z, u], dim=2).flatten(1, 2)[:, resumed:-1]  # Nothing reads the last u.
        mask = prefix_mask(sequence.shape[1], None if known is None else 2 * known)
        at_z = self.transformer(sequence, mask, read=slice(resumed, None, 2), cache=cache)
        return self.predict(at_z, order[:, done:])


class DEformer(Interleaved):
    """Images. A cell is a pixel, or one colour value of a pixel."""

    coordinates: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert spec.levels is not None
        self.register_buffer("coordinates", pixel_coordinates(spec.shape, spec.imported), persistent=False)
        self.value_scale = 1 if spec.imported else spec.levels - 1
        self.pos_mlp = TokenMLP(len(spec.shape), spec.settings.mlp_layers)
        self.pix_mlp = TokenMLP(len(spec.shape) + 1, spec.settings.mlp_layers)
        self.transformer = Encoder(spec.settings)
        self.pixel_classifier = DiscreteHead(spec.settings.d_model, spec.levels)

    def tokens(self, values: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        position = self.coordinates[cells]
        return self.pos_mlp(position), self.pix_mlp(position, values[..., None] / self.value_scale)

    def predict(self, tokens: Tensor, cells: Tensor) -> Distribution:
        return self.pixel_classifier(tokens, cells)


def _table_head(spec: ModelSpec) -> LinearHead:
    if spec.levels:
        return DiscreteHead(spec.settings.d_model, spec.levels)
    return MixtureHead(spec.settings.d_model, spec.settings.mix_comps, 0 if spec.imported else MIN_DEVIATION)


class DEformerTabular(Interleaved):
    """Tables. A cell's identity is its column's embedding."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        settings = spec.settings
        self.idx_embedding = nn.Embedding(self.n_cells, settings.idx_embed_dim)
        self.idx_mlp = TokenMLP(settings.idx_embed_dim, settings.mlp_layers)
        self.val_mlp = TokenMLP(settings.idx_embed_dim + 1, settings.mlp_layers)
        self.transformer = Encoder(settings)
        self.mix_predictor = _table_head(spec)

    def tokens(self, values: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        z = F.embedding(cells, self.idx_mlp(self.idx_embedding.weight))
        return z, self.val_mlp(self.idx_embedding(cells), values[..., None])

    def predict(self, tokens: Tensor, cells: Tensor) -> Distribution:
        return self.mix_predictor(tokens, cells)


class DEformerTabularARDM(DensityModel):
    """Tables with one token per cell: the previous cell's identity and value, then this cell's identity."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        settings = spec.settings
        self.dummy_embedding = nn.Parameter(torch.randn(1, 1, settings.idx_embed_dim + 1))
        self.idx_embedding = nn.Embedding(self.n_cells, settings.idx_embed_dim)
        self.mlp = TokenMLP(2 * settings.idx_embed_dim + 1, settings.mlp_layers)
        self.transformer = Encoder(settings)
        self.mix_predictor = _table_head(spec)

    def forward(
        self, values: Tensor, order: Tensor, known: Tensor | None = None, cache: Cache | None = None
    ) -> Distribution:
        done, identity = cache.cells if cache else 0, self.idx_embedding(order)
        revealed = torch.cat([identity, values[..., None]], dim=-1)[:, :-1]
        previous = torch.cat([self.dummy_embedding.expand(len(order), 1, -1), revealed], dim=1)
        if known is not None:
            previous = take(
                previous, torch.arange(order.shape[1], device=order.device).minimum(known[:, None])
            )
        tokens = self.mlp(previous[:, done:], identity[:, done:])
        encoded = self.transformer(tokens, prefix_mask(order.shape[1], known), cache=cache)
        return self.mix_predictor(encoded, order[:, done:])


class SeriesModel(Model):
    def forward(self, x: Tensor, asked: Tensor) -> Distribution:
        """Predict `x[asked]` from the other cells of (batch, hours, variables) that are not NaN."""
        raise NotImplementedError

    def losses(self, x: Tensor, hidden: Tensor, share: Tensor) -> Tensor:
        """The quantile loss of each hidden cell; for a tuned model, of a random `share` of them."""
        return self(x, hidden).pinball(x[hidden])

    def padded_losses(
        self, x: Tensor, hidden: Tensor, share: Tensor, room: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        """The same in fixed shapes, for a GPU: losses (batch, slots), and which of them are real.

        room: the most observed cells and the most hidden ones that an example has.
        """
        raise NotImplementedError


def series_cells(x: Tensor, asked: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Example, whether asked, hour and variable of each cell that has a token; asked cells come first."""
    example, visible, hour, variable = torch.stack([asked, ~asked & ~x.isnan()], dim=1).nonzero(as_tuple=True)
    return example, visible == 0, hour, variable


def series_slots(x: Tensor, asked: Tensor, slots: int) -> tuple[Tensor, Tensor, Tensor]:
    """Flat cells (batch, slots), asked ones first and then visible ones; and which are of each sort."""
    sort, cells = (~asked * (1 + x.isnan())).flatten(1).sort(stable=True)
    return cells[:, :slots], sort[:, :slots] == 0, sort[:, :slots] == 1


class DEformerCSDI(SeriesModel):
    """Series. There is no order and no density: all visible and asked cells see each other."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        hours, variables = spec.shape
        embed_dim, sizes = spec.settings.idx_embed_dim, spec.settings.mlp_layers
        self.hour_scale = 1 if spec.imported else hours
        self.idx_embedding = nn.Embedding(variables, embed_dim)
        self.mlps = nn.ModuleDict(
            {"obs": TokenMLP(embed_dim + 2, sizes), "unobs": TokenMLP(embed_dim + 1, sizes)}
        )
        self.transformer = Encoder(spec.settings)
        self.final_layer = PointHead(spec.settings.d_model)

    def forward(self, x: Tensor, asked: Tensor) -> Distribution:
        example, query, hour, variable = series_cells(x, asked)
        identity = torch.cat([hour[:, None] / self.hour_scale, self.idx_embedding(variable)], dim=1)
        tokens = x.new_empty(len(query), self.spec.settings.d_model)
        with float32(x):  # Their number changes with every batch, which only float32 kernels take for free.
            tokens[query] = self.mlps["unobs"](identity[query])
            tokens[~query] = self.mlps["obs"](x[example, hour, variable][~query, None], identity[~query])
        encoded = self.transformer.encode_sets(tokens, example, query, queries_visible=True)
        return self.final_layer(encoded, variable[query])

    def padded_losses(
        self, x: Tensor, hidden: Tensor, share: Tensor, room: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        (cells, query, visible), read = series_slots(x, hidden, room[0]), slice(room[1])
        values, hour, variable = (
            x.flatten(1).gather(1, cells).nan_to_num(),
            cells // x.shape[2],
            cells % x.shape[2],
        )
        identity = torch.cat([hour[..., None] / self.hour_scale, self.idx_embedding(variable)], dim=2)
        tokens = self.mlps["unobs"](identity).where(
            query[..., None], self.mlps["obs"](values[..., None], identity)
        )
        encoded = self.transformer.encode_padded(tokens, query | visible, read)
        return self.final_layer(encoded, variable[:, read]).pinball(values[:, read]), query[:, read]
