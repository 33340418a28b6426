"""The paper's Adam, Muon for the matrices of the tuned recipe, and plain SGD.

This is torch's fused Adam without the torch.optim classes, which import the whole compiler: that costs a
job over a second and 150 MB. torch's Muon also insists on bfloat16, which many laptops only emulate.
"""

from collections import defaultdict

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from deformer.precision import has_bfloat16
from deformer.schema import LoopSettings

MUON_MOMENTUM = 0.9
State = list[dict[str, Tensor]]  # For each parameter; Adam's names are those of torch.optim.Adam.


class Optimizer:
    """With `optimizer: muon`, Muon takes the `matrices`, and only they decay. Adam takes the rest."""

    def __init__(self, parameters: list[Tensor], matrices: list[Tensor], settings: LoopSettings) -> None:
        self.parameters, self.weight_decay = parameters, settings.weight_decay
        muon = {id(matrix) for matrix in matrices} if settings.optimizer == "muon" else set()
        beta2, self.adam_decay = (0.99, 0.0) if muon else (0.999, settings.weight_decay)
        self.beta2, self.eps, self.clip = settings.adam_beta2 or beta2, settings.adam_eps, settings.clip
        self.state: State = [
            {}
            if settings.optimizer == "sgd"
            else {"velocity": torch.zeros_like(p)}
            if id(p) in muon
            else {"step": p.new_zeros(()), "exp_avg": torch.zeros_like(p), "exp_avg_sq": torch.zeros_like(p)}
            for p in parameters
        ]

    def load(self, saved: State) -> bool:
        """Take over a saved state, and say whether it fits. If it does not, nothing changes."""

        def shapes(state: State) -> list[dict[str, torch.Size]]:
            return [{name: torch.as_tensor(value).shape for name, value in each.items()} for each in state]

        if shapes(saved) != shapes(self.state):
            return False
        for ours, theirs in zip(self.state, saved, strict=True):
            for name, tensor in ours.items():
                tensor.copy_(torch.as_tensor(theirs[name]))  # An old Adam counts its steps in an int.
        return True

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.clip)
        live = [
            (p, p.grad, s) for p, s in zip(self.parameters, self.state, strict=True) if p.grad is not None
        ]
        self._adam([each for each in live if "step" in each[2]], rate)
        self._muon([each for each in live if "velocity" in each[2]], rate)
        for parameter, gradient, _ in (each for each in live if not each[2]):
            parameter.mul_(1 - rate * self.weight_decay).add_(gradient, alpha=-rate)
        for parameter in self.parameters:
            parameter.grad = None

    def _adam(self, live: list[tuple[Tensor, Tensor, dict[str, Tensor]]], rate: float) -> None:
        adamw(
            params=[parameter for parameter, _, _ in live],
            grads=[gradient for _, gradient, _ in live],
            exp_avgs=[state["exp_avg"] for _, _, state in live],
            exp_avg_sqs=[state["exp_avg_sq"] for _, _, state in live],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for _, _, state in live],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=self.beta2,
            lr=rate,
            weight_decay=self.adam_decay,
            eps=self.eps,
            maximize=False,
        )

    def _muon(self, live: list[tuple[Tensor, Tensor, dict[str, Tensor]]], rate: float) -> None:
        """Nesterov momentum, orthogonalised, at Adam's scale. Matrices of one shape are done together."""
        by_shape = defaultdict(list)
        for matrix, gradient, state in live:
            direction = gradient.lerp(state["velocity"].lerp_(gradient, 1 - MUON_MOMENTUM), MUON_MOMENTUM)
            wide = (matrix, direction) if matrix.shape[-2] <= matrix.shape[-1] else (matrix.mT, direction.mT)
            by_shape[wide[0].shape].append(wide)
        for (*_, columns), pairs in by_shape.items():
            directions = torch.stack([direction for _, direction in pairs])
            updates = _orthogonalise(directions.flatten(0, -3)).view(directions.shape)
            for (matrix, _), update in zip(pairs, updates, strict=True):
                matrix.mul_(1 - rate * self.weight_decay).add_(update, alpha=-rate * 0.2 * columns**0.5)


def _orthogonalise(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps, with the coefficients of Jordan et al. (2024)."""
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
