"""The masked nn.TransformerEncoder, which every model shares."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.attention import causal_attention
from deformer.cache import Cache, LayerCache
from deformer.settings import ModelSettings

Rows = slice | Tensor  # The same tokens of every example, or (batch, n) indices.


def take(x: Tensor, rows: Rows) -> Tensor:
    """Select along the token axis of (batch, tokens, ...)."""
    if isinstance(rows, slice):
        return x[:, rows]
    return x[torch.arange(len(x), device=x.device)[:, None], rows]


def round_up(size: int) -> int:
    """To one of few sizes. The CPU backend compiles and keeps a bfloat16 kernel for every shape it meets."""
    step = max(32, 2 ** (size.bit_length() - 5))
    return -(-size // step) * step


class Layer(nn.TransformerEncoderLayer):
    """The stock layer and its parameter names, with a cache, and outputs only where they are read.

    The paper's layers are post-norm. Tuned ones are pre-norm, and may go without attention.
    """

    def __init__(
        self, width: int, heads: int, hidden: int, dropout: float, norm_first: bool, attends: bool = True
    ) -> None:
        super().__init__(width, heads, hidden, dropout, F.relu_, batch_first=True, norm_first=norm_first)
        self.attends = attends
        if not attends:
            del self.self_attn, self.norm1, self.dropout1

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        mask: Tensor | None = None,
        read: Rows = slice(None),
        cache: LayerCache | None = None,
        reveal: Tensor | None = None,
    ) -> Tensor:
        if self.attends:
            source = x if reveal is None else self._previous(x, cache) + reveal
            x = take(x, read)
            if self.norm_first:
                x = x + self._attend(self.norm1(x), self.norm1(source), mask, read, cache)
            else:
                x = self.norm1(x + self._attend(x, source, mask, read, cache))
        return x + self._ff_block(self.norm2(x)) if self.norm_first else self.norm2(x + self._ff_block(x))

    def _ff_block(self, x: Tensor) -> Tensor:
        # On three axes a linear layer returns a view, and an in-place ReLU on that costs autograd a copy.
        return super()._ff_block(x.flatten(0, -2)).view(x.shape)

    @staticmethod
    def _previous(x: Tensor, cache: LayerCache | None) -> Tensor:
        first = torch.zeros_like(x[:, :1]) if cache is None or cache.last_input is None else cache.last_input
        if cache is not None:
            cache.last_input = x[:, -1:]
        return torch.cat([first, x[:, :-1]], dim=1)

    def _attend(
        self, x: Tensor, source: Tensor, mask: Tensor | None, read: Rows, cache: LayerCache | None
    ) -> Tensor:
        attention, width = self.self_attn, x.shape[-1]
        heads = attention.num_heads
        weights = attention.in_proj_weight.split([width, 2 * width])
        biases = attention.in_proj_bias.split([width, 2 * width])
        queries = F.linear(x, weights[0], biases[0]).unflatten(-1, (heads, -1)).transpose(1, 2)
        memory = F.linear(source, weights[1], biases[1]).unflatten(-1, (2, heads, -1)).permute(2, 0, 3, 1, 4)
        earlier = cache.length if cache else 0
        if cache:
            cache.extend(memory)
        (keys, values), dropout = memory, attention.dropout if self.training else 0.0
        if cache and earlier:
            mixed = cache.attend(queries, torch.arange(earlier, cache.length, device=x.device)[read])
        elif mask is None:
            mixed = causal_attention(queries, keys, values, read, dropout)
        else:
            mixed = F.scaled_dot_product_attention(queries, keys, values, take(mask, read)[:, None], dropout)
        return self.dropout1(attention.out_proj(mixed.transpose(1, 2).flatten(2)))


class Encoder(nn.TransformerEncoder):
    """Layers that attend come first. Each layer is initialised on its own, not as a copy."""

    def __init__(self, settings: ModelSettings) -> None:
        tuned = settings.recipe == "tuned"
        attending = settings.attention_layers if tuned else settings.num_layers
        sizes = settings.d_model, settings.nhead, settings.dim_feedforward, settings.dropout
        layers = [
            Layer(*sizes, norm_first=tuned, attends=index < attending) for index in range(settings.num_layers)
        ]
        super().__init__(layers[0], 0, enable_nested_tensor=False)
        self.layers.extend(layers)
        self.num_layers, self.attending = len(layers), attending
        if tuned:
            self.norm = nn.LayerNorm(settings.d_model)
            for layer in layers:
                nn.init.zeros_(layer.linear2.weight)

    def forward(  # type: ignore[override]
        self,
        x: Tensor,
        mask: Tensor | None = None,
        read: Rows = slice(None),
        cache: Cache | None = None,
        reveal: Tensor | None = None,
    ) -> Tensor:
        """Encode (batch, tokens, width) and return the rows that `read` selects.

        mask: (batch, tokens, tokens), True where the row's token sees the column's. The default is causal.
        cache: holds the tokens before these, and takes these in.
        reveal: with one token per cell, the embedded value of the cell before each token. Keys and values
            are then the previous token plus this, so a value reaches later cells and never its own.
        """
        if not self.attending:
            x = take(x, read)
        for index, layer in enumerate(self.layers):
            rows = read if index == self.attending - 1 else slice(None)
            x = layer(x, mask, rows, cache.layer(index) if cache else None, reveal)
        return x if self.norm is None else self.norm(x)

    def encode_sets(self, tokens: Tensor, example: Tensor, asked: Tensor, queries_visible: bool) -> Tensor:
        """Encode sets of unequal size, and return the tokens that are `asked`, in their order.

        `tokens` is (n, width), grouped by ascending `example`, with each example's asked tokens first.
        Padding is never seen, and neither is an asked token unless `queries_visible`.
        """
        if not asked.any():
            return tokens[asked]
        sizes = example.bincount()
        slots = torch.arange(round_up(int(sizes.max())), device=tokens.device)
        real = slots < sizes[:, None]
        packed = tokens.new_zeros(*real.shape, tokens.shape[1]).index_put((real,), tokens)
        queries = torch.zeros_like(real).index_put((real,), asked)
        seen = real if queries_visible else real & ~queries
        read = slice(round_up(int(queries.sum(1).max())))
        return self.encode_padded(packed, seen, read)[queries[:, read]]

    def encode_padded(self, tokens: Tensor, seen: Tensor, read: slice) -> Tensor:
        """Encode (batch, slots, width). Each token sees itself, and the slots where `seen` is true."""
        slots = torch.arange(tokens.shape[1], device=tokens.device)
        return self(tokens, seen[:, None] | (slots[:, None] == slots), read)
