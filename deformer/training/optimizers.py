"""The paper's Adam, and Muon for the matrices of the tuned recipe."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from deformer.precision import has_bfloat16
from deformer.settings import TrainSettings


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised: torch.optim.Muon with `adjust_lr_fn="match_rms_adamw"`.

    That class always works in bfloat16, which many laptops only emulate, and takes one matrix at a time.
    Here, matrices of one shape go through the iteration together.
    """

    def __init__(
        self, matrices: Iterable[Tensor], lr: float, weight_decay: float, momentum: float = 0.9
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                if not self.state[matrix]:
                    self.state[matrix]["velocity"] = torch.zeros_like(matrix)
                velocity = self.state[matrix]["velocity"].lerp_(matrix.grad, 1 - group["momentum"])
                pair = matrix, matrix.grad.lerp(velocity, group["momentum"])
                wide = pair if matrix.shape[0] <= matrix.shape[1] else (pair[0].T, pair[1].T)
                by_shape[wide[0].shape].append(wide)
        for (_, columns), pairs in by_shape.items():
            updates = _orthogonalise(torch.stack([direction for _, direction in pairs]))
            for (matrix, _), update in zip(pairs, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update, alpha=-group["lr"] * 0.2 * columns**0.5)


def _orthogonalise(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps, with the coefficients of Jordan et al. (2024)."""
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


def build_optimizers(
    model: nn.Module, matrices: list[nn.Parameter], settings: TrainSettings
) -> list[torch.optim.Optimizer]:
    """Adam takes every parameter that Muon does not."""
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "adam":
        return [torch.optim.AdamW(model.parameters(), rate, weight_decay=decay, fused=True)]
    others = [parameter for parameter in model.parameters() if not any(parameter is m for m in matrices)]
    adam = torch.optim.AdamW(others, rate, betas=(0.9, 0.99), weight_decay=decay, fused=True)
    return [adam, Muon(matrices, rate, decay)]
