"""Several small networks, evaluated together. On little data their mean beats one large network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.encoder import Encoder
from deformer.settings import ModelSettings


class MemberLinear(nn.Module):
    """A linear layer for each member. The first axis of the input runs through the members in turn."""

    def __init__(self, members: int, inputs: int, outputs: int, std: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, outputs, inputs) * std)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        by_member = x.view(len(self.weight), -1, x.shape[-1])
        return torch.baddbmm(self.bias, by_member, self.weight.mT).view(*x.shape[:-1], -1)


def member_encoder(settings: ModelSettings) -> Encoder:
    """For tokens of shape (members, cells, width)."""
    members, width, hidden = settings.members, settings.width, settings.dim_feedforward
    encoder = Encoder(settings)
    for layer in encoder.layers:
        layer.linear1 = MemberLinear(members, width, hidden, (3 * width) ** -0.5)
        layer.linear2 = MemberLinear(members, hidden, width, 0.0)
        layer.activation = F.relu  # In place, it would cost autograd a copy of the view.
    return encoder


def member_matrices(module: nn.Module) -> list[Tensor]:
    return [layer.weight for layer in module.modules() if isinstance(layer, MemberLinear)]
