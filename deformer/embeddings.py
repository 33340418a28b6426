"""Identities and values to tokens: the parts that the models share."""

import itertools
import math

import torch
from torch import Tensor, nn

from deformer.precision import float32


class TokenMLP(nn.Sequential):
    """The paper's embedding: linear layers with ReLU between them, times the root of the width."""

    def __init__(self, inputs: int, sizes: list[int]) -> None:
        super().__init__()
        for index, (fan_in, fan_out) in enumerate(itertools.pairwise([inputs, *sizes])):
            if index:
                self.add_module(f"relu{index}", nn.ReLU())
            self.add_module(f"layer{index}", nn.Linear(fan_in, fan_out))

    def forward(self, *parts: Tensor) -> Tensor:
        first, *rest = self
        with float32(parts[0]):
            x = first(torch.cat(parts, dim=-1))
        for layer in rest:
            x = layer(x)
        return x.float() * math.sqrt(x.shape[-1])


def pixel_coordinates(shape: tuple[int, ...], imported: bool) -> Tensor:
    """Row, column and (for colour) channel of every cell of a (height, width) or planar image."""
    if imported:
        # The original labels CIFAR-10's planes as if they were interleaved, and its weights expect that.
        return torch.cartesian_prod(*(torch.arange(float(n)) for n in shape[-2:] + shape[:-2]))
    grid = torch.cartesian_prod(*(torch.linspace(-1, 1, n) for n in shape))
    return grid.roll(-1, dims=1) if len(shape) == 3 else grid


def hat_basis(points: int) -> Tensor:
    """Triangular bumps at three coarse scales, (points, bumps), for functions that should start smooth."""
    where = torch.linspace(0, 1, points)[:, None]
    scales = [scale for scale in (4, 16, 64) if scale < points - 1] or [1]
    return torch.cat([(1 - (where * n - torch.arange(n + 1)).abs()).clamp(min=0) for n in scales], dim=1)
