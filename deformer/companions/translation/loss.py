"""The head and its label-smoothed cross-entropy in one, because the logits outweigh all other activations."""

from typing import Any

import torch
from torch import Tensor, nn

from deformer.companions.translation.settings import PAD
from deformer.precision import batch_values, working_dtype


def smoothed_loss(head: nn.Linear, hidden: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """`F.cross_entropy(head(hidden), targets)`, smoothed and summed over the targets that are not padding."""
    return _InBlocks.apply(hidden.flatten(0, -2), head.weight, head.bias, targets.flatten(), smoothing)


class _InBlocks(torch.autograd.Function):
    """A block's gradient is taken while its logits are in the processor's cache, and they are not kept."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float
    ) -> Tensor:
        dtype, size = working_dtype(hidden), max(batch_values(hidden.device) // 2 // len(weight), 1)
        total, to_weight, to_bias = bias.new_zeros(()), torch.zeros_like(weight), torch.zeros_like(bias)
        weight, bias, to_hidden = weight.to(dtype), bias.to(dtype), []
        for x, wanted in zip(hidden.to(dtype).split(size), targets[:, None].split(size), strict=True):
            counted = (wanted != PAD).to(dtype)
            log_probs = torch.addmm(bias, x, weight.T).log_softmax(-1, total.dtype)
            losses = log_probs.gather(1, wanted).lerp(log_probs.mean(1, keepdim=True), smoothing)
            total -= (losses * counted).sum()
            errors = log_probs.exp_().sub_(smoothing / len(weight))
            errors = errors.scatter_add_(1, wanted, torch.full_like(losses, smoothing - 1)).to(dtype)
            to_hidden.append((errors @ weight) * counted)
            to_weight += errors.T @ (x * counted)
            to_bias += (counted.T @ errors)[0]
        ctx.save_for_backward(torch.cat(to_hidden), to_weight, to_bias)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *(each * gradient for each in ctx.saved_tensors), None, None
