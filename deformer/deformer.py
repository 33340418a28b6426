"""The paper's four models (Alcorn and Nguyen, 2021). Read this file first.

An example is a set of cells, each an identity with a value. A density model takes the cells in some order
and returns a distribution for each value given the earlier ones:

    tokens        z1  u1  z2  u2  z3  ...     z: a cell's identity, u: its identity and value
    predictions   x1      x2      x3          under a causal mask, z_k sees everything before u_k

Attribute names are those of the original's weight files.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Distribution

from deformer.cache import Cache
from deformer.distributions import Quantiles
from deformer.embeddings import TokenMLP, pixel_coordinates
from deformer.encoder import Encoder, take
from deformer.heads import MIN_DEVIATION, DiscreteHead, LinearHead, MixtureHead, PointHead
from deformer.models import DensityModel, SeriesModel
from deformer.series_tokens import Room, SeriesTokens, series_tokens
from deformer.settings import ModelSpec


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
        mask = _prefix_mask(sequence.shape[1], None if known is None else 2 * known)
        at_z = self.transformer(sequence, mask, read=slice(resumed, None, 2), cache=cache)
        return self.predict(at_z, order[:, done:])


class DEformer(Interleaved):
    """Images. A cell is a pixel, or one colour value of a pixel."""

    coordinates: Tensor
    head_name = "pixel_classifier"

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


class DEformerTabular(Interleaved):
    """Tables. A cell's identity is its column's embedding."""

    head_name = "mix_predictor"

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

    head_name = "mix_predictor"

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
        encoded = self.transformer(tokens, _prefix_mask(order.shape[1], known), cache=cache)
        return self.mix_predictor(encoded, order[:, done:])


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

    def forward(self, x: Tensor, asked: Tensor) -> Quantiles:
        return self._predict(x, series_tokens(x, asked))

    def loss(
        self, x: Tensor, hidden: Tensor, share: Tensor, room: Room | None
    ) -> tuple[Tensor, int | Tensor]:
        cells = series_tokens(x, hidden, room)
        return cells.total(self._predict(x, cells).pinball(cells.values(x)[cells.answered]))

    def _predict(self, x: Tensor, cells: SeriesTokens) -> Quantiles:
        identity = torch.cat([cells.hour[:, None] / self.hour_scale, self.idx_embedding(cells.variable)], 1)
        values = cells.values(x)[:, None]
        tokens = cells.embed(
            asked=lambda own: self.mlps["unobs"](identity[own]),
            visible=lambda own: self.mlps["obs"](values[own], identity[own]),
        )
        encoded = cells.encode(self.transformer, tokens, queries_visible=True)
        return self.final_layer(encoded, cells.variable[cells.answered])


def _prefix_mask(tokens: int, prefix: Tensor | None) -> Tensor | None:
    """Causal, but cut off after each example's `prefix` tokens. A token still sees itself."""
    if prefix is None:
        return None
    index = torch.arange(tokens, device=prefix.device)
    return (index < index[:, None].minimum(prefix[:, None, None])) | (index == index[:, None])


def _table_head(spec: ModelSpec) -> LinearHead:
    if spec.levels:
        return DiscreteHead(spec.settings.d_model, spec.levels)
    return MixtureHead(spec.settings.d_model, spec.settings.mix_comps, 0 if spec.imported else MIN_DEVIATION)
