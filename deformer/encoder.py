"""The masked nn.TransformerEncoder, which every model shares, and a layer that also attends to its output."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.attention import causal_attention, join_heads, projections, short_attention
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

    masked_attention: Callable[..., Tensor] = staticmethod(F.scaled_dot_product_attention)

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
            x = self._self_attention(x, mask, read, cache, reveal)
        return self._residual(x, self.norm2, self._ff_block)

    def _residual(self, x: Tensor, norm: nn.LayerNorm, block: Callable[[Tensor], Tensor]) -> Tensor:
        return x + block(norm(x)) if self.norm_first else norm(x + block(x))

    def _self_attention(
        self, x: Tensor, mask: Tensor | None, read: Rows, cache: LayerCache | None, reveal: Tensor | None
    ) -> Tensor:
        source = x if reveal is None else self._previous(x, cache) + reveal
        x = take(x, read)
        if not self.norm_first:
            return self.norm1(x + self._attend(x, source, mask, read, cache))
        source = self.norm1(source)
        asking = take(source, read) if reveal is None else self.norm1(x)
        return x + self._attend(asking, source, mask, read, cache)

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
        attention = self.self_attn
        to_queries, to_memory = projections(attention)
        queries, memory = to_queries(x), to_memory(source)
        earlier = cache.length if cache else 0
        if cache:
            cache.extend(memory)
        (keys, values), dropout = memory, attention.dropout if self.training else 0.0
        if cache and earlier:
            mixed = cache.attend(queries, torch.arange(earlier, cache.length, device=x.device)[read])
        elif mask is None:
            mixed = causal_attention(queries, keys, values, read, dropout)
        else:
            mixed = self.masked_attention(queries, keys, values, take(mask, read)[:, None], dropout)
        return self.dropout1(join_heads(attention, mixed))


class SentenceLayer(Layer):
    """For batches of many short sequences."""

    masked_attention = staticmethod(short_attention)


class CrossLayer(SentenceLayer):
    """A causal layer that also attends to an encoded source, as nn.TransformerDecoderLayer does."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float, norm_first: bool) -> None:
        super().__init__(width, heads, hidden, dropout, norm_first)
        self.cross_attn = nn.MultiheadAttention(width, heads, dropout, batch_first=True)
        self.cross_norm, self.cross_dropout = nn.LayerNorm(width), nn.Dropout(dropout)

    def remember(self, source: Tensor) -> Tensor:
        """The keys and values of an encoded source, which serve every step of decoding."""
        return projections(self.cross_attn)[1](source)

    def forward(  # type: ignore[override]
        self, x: Tensor, memory: Tensor, seen: Tensor, cache: LayerCache | None = None
    ) -> Tensor:
        """`seen` is (sources, tokens). `x` may have several adjacent rows for each source, as beams do."""
        attention = self.cross_attn

        def attend(x: Tensor) -> Tensor:
            queries = projections(attention)[0](x.reshape(len(seen), -1, x.shape[-1]))
            (keys, values), dropout = memory, attention.dropout if self.training else 0.0
            mixed = self.masked_attention(queries, keys, values, seen[:, None, None], dropout)
            return self.cross_dropout(join_heads(attention, mixed)).view(x.shape)

        causal = seen.new_ones(1, x.shape[1], x.shape[1]).tril_()
        x = self._self_attention(x, causal, slice(None), cache, None)
        return self._residual(self._residual(x, self.cross_norm, attend), self.norm2, self._ff_block)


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
