"""Diagonal Gaussians, in float32."""

import math
from typing import NamedTuple, Self

from torch import Tensor

from deformer.draws import uniform

BOUND = 5.0  # Of means and log-scales, softly.


def normal_like(x: Tensor) -> Tensor:
    """`torch.randn_like`, for a first axis that runs over the examples."""
    return (2 * uniform(x.shape, x.device) - 1).mul(1 - 1e-6).erfinv() * 2**0.5


class Gaussian(NamedTuple):
    mean: Tensor
    log_scale: Tensor

    @classmethod
    def read(cls, outputs: Tensor, rows: int, log_scale: float = 0.0) -> Self:
        """From a layer's outputs, which at zero stand for `log_scale`."""
        mean, shift = (each.float().unflatten(-1, (rows, -1)) for each in outputs.chunk(2, -1))
        return cls(*(BOUND * (each / BOUND).tanh() for each in (mean, shift + log_scale)))

    def sample(self) -> Tensor:
        return self.mean + self.log_scale.exp() * normal_like(self.mean)

    def kl(self, prior: "Gaussian") -> Tensor:
        ratio, distance = self.log_scale - prior.log_scale, (self.mean - prior.mean) / prior.log_scale.exp()
        return ((2 * ratio).exp() + distance.square() - 1) / 2 - ratio

    def log_prob(self, z: Tensor) -> Tensor:
        squares = ((z - self.mean) / self.log_scale.exp()).square()
        return -(squares + math.log(2 * math.pi)) / 2 - self.log_scale
