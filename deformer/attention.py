"""Attention: its projections, and the causal kind by the fastest route for the device."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.precision import float32

BLOCK = 224  # Queries at a time: their scores stay in the processor's cache.
SHORT = 128  # Up to so many tokens, the CPU's fused kernel trains about three times as fast in float32.
Projection = Callable[[Tensor], Tensor]


def projections(attention: nn.MultiheadAttention) -> tuple[Projection, Projection]:
    """From (batch, tokens, width) to queries, (batch, heads, tokens, head width), and to keys and values,
    which are two of those."""
    heads, sizes = attention.num_heads, [attention.embed_dim, 2 * attention.embed_dim]
    asking, asked = zip(
        attention.in_proj_weight.split(sizes), attention.in_proj_bias.split(sizes), strict=True
    )
    return (
        lambda x: F.linear(x, *asking).unflatten(-1, (heads, -1)).transpose(1, 2),
        lambda x: F.linear(x, *asked).unflatten(-1, (2, heads, -1)).permute(2, 0, 3, 1, 4),
    )


def join_heads(attention: nn.MultiheadAttention, mixed: Tensor) -> Tensor:
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


def causal_attention(
    queries: Tensor, keys: Tensor, values: Tensor, read: slice | Tensor, dropout: float
) -> Tensor:
    """Tensors are (batch, heads, tokens, width). The queries are those of the tokens that `read` selects."""
    positions = torch.arange(keys.shape[2], device=keys.device)
    if isinstance(read, slice):
        cpu_bfloat16 = queries.is_cpu and queries.dtype == torch.bfloat16 and not dropout
        if cpu_bfloat16 and len(positions) > 2 * BLOCK:
            return _InBlocks.apply(queries, keys, values, positions[read])
        if queries.shape[2] == len(positions):  # The fused kernel's own mask aligns top-left.
            if cpu_bfloat16 and len(positions) <= SHORT and queries.requires_grad:
                with float32(queries):
                    return causal_attention(queries.float(), keys.float(), values.float(), read, 0).bfloat16()
            return F.scaled_dot_product_attention(queries, keys, values, dropout_p=dropout, is_causal=True)
    mask = (positions <= positions[read][..., None]).view(-1, 1, queries.shape[2], len(positions))
    return F.scaled_dot_product_attention(queries, keys, values, mask, dropout)


def short_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, dropout: float) -> Tensor:
    """F.scaled_dot_product_attention for sentences. On a CPU in bfloat16, the fused kernel's backward pass
    spends so long on each head that plain products train five times as fast."""
    if not (queries.is_cpu and queries.dtype == torch.bfloat16 and keys.shape[2] <= 2 * BLOCK):
        return F.scaled_dot_product_attention(queries, keys, values, mask, dropout)
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    return (
        F.dropout((scores + torch.where(mask, 0.0, -torch.inf).to(scores.dtype)).softmax(-1), dropout)
        @ values
    )


class _InBlocks(torch.autograd.Function):
    """The CPU's fused kernel gains little from bfloat16, and plain products do. Like that kernel, this keeps
    no weights for the backward pass, but computes them again."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, positions: Tensor) -> Tensor:
        queries, keys, values = (
            (queries * queries.shape[-1] ** -0.5).contiguous(),
            keys.contiguous(),
            values.contiguous(),
        )
        ctx.save_for_backward(queries, keys, values, positions)
        blocks = (
            _weights(q, keys, at)
            for q, at in zip(queries.split(BLOCK, 2), positions.split(BLOCK), strict=True)
        )
        return torch.cat([weights @ values[:, :, : weights.shape[-1]] for weights in blocks], dim=2)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        queries, keys, values, positions = ctx.saved_tensors
        to_queries, to_keys, to_values = [], torch.zeros_like(keys), torch.zeros_like(values)
        for q, g, at in zip(
            queries.split(BLOCK, 2), gradient.split(BLOCK, 2), positions.split(BLOCK), strict=True
        ):
            weights = _weights(q, keys, at)
            seen = slice(weights.shape[-1])
            to_scores = torch.ops.aten._softmax_backward_data(
                g @ values[:, :, seen].mT, weights, -1, weights.dtype
            )
            to_queries.append(to_scores @ keys[:, :, seen])
            to_keys[:, :, seen] += to_scores.mT @ q
            to_values[:, :, seen] += weights.mT @ g
        return torch.cat(to_queries, dim=2) * queries.shape[-1] ** -0.5, to_keys, to_values, None


def _weights(queries: Tensor, keys: Tensor, positions: Tensor) -> Tensor:
    first, end = int(positions[0]), int(positions[-1]) + 1
    scores = queries @ keys[:, :, :end].mT
    scores[..., first:] += torch.where(torch.arange(first, end) > positions[:, None], -torch.inf, 0.0).to(
        scores.dtype
    )
    return scores.softmax(-1)
