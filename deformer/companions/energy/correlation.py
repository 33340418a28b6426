"""Two estimates of the total correlation KL(q(z) ‖ ∏ q(z_j)). Codes are (samples, factors, width)."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.companions.energy.gaussians import Gaussian


def batch_total_correlation(z: Tensor, posteriors: Gaussian) -> Tensor:
    """With q(z) taken as the mean of the batch's posteriors (Chen et al. 2018). `z` holds a draw of each."""
    by_factor = posteriors.log_prob(z[:, None]).sum(3)  # (code, posterior, factor)
    joint = by_factor.sum(2).logsumexp(1) - math.log(len(z))
    marginals = by_factor.logsumexp(1) - math.log(len(z))
    return (joint - marginals.sum(1)).mean()


class Discriminator(nn.Module):
    """Tells codes from codes whose factors were shuffled apart (Kim and Mnih 2018). Its logit, log(D/(1−D)),
    then estimates the log of the ratio of their densities.

    `loss` reaches only its weights and `total_correlation` only the codes, so one optimiser trains both.
    """

    def __init__(self, inputs: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        sizes = pairwise((inputs, *hidden, 1))
        layers = [module for pair in sizes for module in (nn.Linear(*pair), nn.LeakyReLU(0.2))]
        self.layers = nn.Sequential(nn.Flatten(), *layers[:-1])

    def loss(self, z: Tensor) -> Tensor:
        z = z.detach()
        order = torch.rand(z.shape[:2], device=z.device).argsort(0)
        real, shuffled = self.layers(torch.cat([z, z.take_along_dim(order[..., None], 0)])).float().chunk(2)
        return (F.softplus(-real) + F.softplus(shuffled)).mean() / 2

    def total_correlation(self, z: Tensor) -> Tensor:
        frozen = {name: weight.detach() for name, weight in self.layers.named_parameters()}
        return torch.func.functional_call(self.layers, frozen, z).float().mean()
