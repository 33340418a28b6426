"""A distribution given by its quantiles. Against the log-odds of the level they are joined by straight
lines, and the outermost lines go on for ever: exponential tails."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

LEVELS = (0.002, 0.015, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.985, 0.998)
MIDDLE = len(LEVELS) // 2


@functools.cache
def levels_on(device: torch.device) -> Tensor:
    """Kept, because sending them in each step would stall a GPU."""
    with torch.inference_mode(False):
        return torch.tensor(LEVELS, dtype=torch.float64, device=device)


class Curves:
    """`quantiles` is (..., levels), strictly ascending."""

    def __init__(self, quantiles: Tensor) -> None:
        self.quantiles, self.levels = quantiles, levels_on(quantiles.device).to(quantiles.dtype)
        self.odds = self.levels.logit().expand_as(quantiles)

    def pinball(self, value: Tensor) -> Tensor:
        """(..., levels). Each is twice the quantile loss: the absolute error, for the median."""
        error = value[..., None] - self.quantiles
        return 2 * error * (self.levels - (error < 0).to(error.dtype))

    def icdf(self, level: Tensor) -> Tensor:
        return _follow(level.logit(1e-6)[..., None], self.odds, self.quantiles)[..., 0]

    def mean(self) -> Tensor:
        odds = ((torch.arange(200, device=self.levels.device) + 0.5) / 200).logit().to(self.odds.dtype)
        return _follow(odds.expand(*self.odds.shape[:-1], -1), self.odds, self.quantiles).mean(-1)

    def log_mass(self, low: Tensor, high: Tensor) -> Tensor:
        lower, upper = _follow(torch.stack([low, high], dim=-1), self.quantiles, self.odds).unbind(-1)
        return F.logsigmoid(upper) + F.logsigmoid(-lower) + (-torch.expm1(lower - upper)).log()


def _follow(x: Tensor, knots: Tensor, heights: Tensor) -> Tensor:
    piece = torch.searchsorted(knots[..., 1:-1].contiguous(), x.contiguous())
    slope = (heights.diff() / knots.diff()).gather(-1, piece)
    return heights.gather(-1, piece) + (x - knots.gather(-1, piece)) * slope
