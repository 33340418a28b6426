"""Parts that the companions' models share."""

import torch
from torch import Tensor, nn

from deformer.encoder import Layer


class Dropout(nn.Dropout):
    """On a CPU, the stock dropout spends a random number on each value, which costs as much as the layer
    that it follows. This cuts each number into eight, so `p` is rounded to a multiple of 1/256."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and 1 / 256 <= self.p <= 255 / 256):
            return super().forward(input)
        dropped, size = round(256 * self.p), input.numel()
        draws = torch.empty(-(-size // 8), dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)
        # Arithmetic, because comparisons and conversions from booleans are not vectorised.
        keep = draws[:size].view(input.shape).to(input.dtype).sub_(dropped - 1).clamp_(0, 1)
        return input * keep.mul_(256 / (256 - dropped))


def with_quick_dropout(layer: Layer, on_attention: float) -> Layer:
    """Dropout on the attention weights rules out the CPU's fused kernel, so it has a rate of its own."""
    for name, module in layer.named_children():
        if isinstance(module, nn.Dropout):
            setattr(layer, name, Dropout(module.p))
        elif isinstance(module, nn.MultiheadAttention):
            module.dropout = on_attention
    return layer


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """Column 2i is sin(position / 10000^(2i / width)), and column 2i + 1 its cosine."""
    angles = positions[:, None] / 10000 ** (torch.arange(0, width, 2, device=positions.device) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


def batched_by_length(lengths: Tensor, batch_size: int, generator: torch.Generator) -> Tensor:
    """A random order in which each batch has examples of similar length, and so little padding."""
    jitter = 1 + 0.1 * torch.rand(len(lengths), generator=generator)  # Or a batch would never change.
    order = (lengths * jitter).argsort()
    # The loop cuts batches in turn, so the short one must stay last.
    whole = len(order) // batch_size
    batches = order[: whole * batch_size].view(whole, batch_size)
    return torch.cat(
        [batches[torch.randperm(whole, generator=generator)].flatten(), order[whole * batch_size :]]
    )
