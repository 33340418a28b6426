"""A Gaussian factor model of a table: the best linear guess at any cells from any others, in closed form.

A network starts from these guesses, and so need not spend a small table's few rows on learning them.
"""

import torch
from torch import Tensor, nn

GROUPS = 8  # Row i of the training table is in group i % GROUPS.
ALL_ROWS = slice(GROUPS, None)
ROWS = 4096  # That the model is fitted to.


class Factors(nn.Module):
    """Each buffer holds a model for each group, fitted without it, and last a model of all the rows.

    A network that trained on guesses from a model that had seen the row would trust them too much.
    Inputs are (views, groups, rows, slots), with one group for rows that are not from the training table.
    """

    mean: Tensor
    loadings: Tensor
    noise: Tensor

    def __init__(self, views: int, slots: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(views, GROUPS + 1, 1, slots))
        self.register_buffer("loadings", torch.zeros(views, GROUPS + 1, slots, min(rank, slots)))
        self.register_buffer("noise", torch.ones(views, GROUPS + 1, 1, slots))

    def forward(self, y: Tensor, visible: Tensor, which: slice) -> tuple[Tensor, Tensor]:
        """Every slot's mean and variance given the visible ones."""
        guess, covariance, outer = self._posterior(y, visible, which)
        return guess, (covariance.flatten(-2) @ outer.mT).clamp(min=0) + self.noise[:, which]

    def _posterior(self, y: Tensor, visible: Tensor, which: slice) -> tuple[Tensor, Tensor, Tensor]:
        mean, loadings, trust = self.mean[:, which], self.loadings[:, which], visible / self.noise[:, which]
        outer = (loadings[..., None] * loadings[..., None, :]).flatten(-2)
        precision = (trust @ outer).unflatten(-1, (loadings.shape[-1], -1))
        precision.diagonal(dim1=-2, dim2=-1).add_(1)
        covariance = torch.linalg.inv_ex(precision).inverse
        factors = (covariance * (((y - mean) * trust) @ loadings)[..., None, :]).sum(-1)
        return mean + factors @ loadings.mT, covariance, outer

    def fit(self, y: Tensor, visible: Tensor) -> None:
        """Expectation-maximisation, with one draw of each gap standing in for its covariance."""
        rows, slots = visible[0, ..., 0].numel(), y.shape[-1]
        used = visible.amax(-1, keepdim=True)  # Padding and empty rows count for nothing.
        ridge = min(max(0.2 * min(slots, 30) / rows, 1e-3), 0.5)
        rounds = 1 if (visible == used).all() else 10
        for left in reversed(range(rounds)):
            guess, covariance, _ = self._posterior(y, visible, ALL_ROWS)
            root = torch.linalg.cholesky_ex(covariance).L.nan_to_num()
            spread = (root * torch.randn_like(root[..., :1, :])).sum(-1) @ self.loadings[:, GROUPS:].mT
            spread = (spread + torch.randn_like(y) * self.noise[:, GROUPS:].sqrt()) * (used - visible)
            full = guess.lerp(y, visible) * used
            sums = [used.sum(2, keepdim=True), full.sum(2, keepdim=True), full.mT @ full + spread.mT @ spread]
            totals = [each.sum(1, keepdim=True) for each in sums]
            if not left:
                totals = [
                    torch.cat([total - own, total], dim=1) for total, own in zip(totals, sums, strict=True)
                ]
            count, first, second = totals
            mean = first / count.clamp(min=1)
            self.mean.copy_(mean)
            self._factorise(second / count.clamp(min=1) - mean.mT * mean, ridge)

    def _factorise(self, covariance: Tensor, ridge: float) -> None:
        """Exact when there are as many factors as slots."""
        slots, rank = self.loadings.shape[-2:]
        covariance.diagonal(dim1=-2, dim2=-1).add_(ridge)
        unexplained = 1 / torch.linalg.inv(covariance).diagonal(dim1=-2, dim2=-1)
        root = (unexplained * (1 - rank / slots)).clamp(min=ridge).sqrt()[..., None]
        axes, sizes, _ = torch.svd_lowrank(covariance / root / root.mT, min(2 * rank, slots), niter=3)
        loadings = root * axes[..., :rank] * (sizes[..., None, :rank] - 1).clamp(min=0).sqrt()
        noise = covariance.diagonal(dim1=-2, dim2=-1) - loadings.square().sum(-1)
        self.loadings.copy_(loadings)
        self.noise.copy_(noise.clamp(min=ridge)[..., None, :])


def by_group(rows: Tensor) -> Tensor:
    """(rows, columns) to (groups, rows in a group, columns), padded with empty rows."""
    padded = torch.cat([rows, rows.new_full((-len(rows) % GROUPS, rows.shape[1]), torch.nan)])
    return padded.unflatten(0, (-1, GROUPS)).transpose(0, 1)
