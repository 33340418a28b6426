"""Where a numeric column's bins lie. They serve both its embedding and its head."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

ROOT_SHARE = 0.8


def bin_edges(train: Tensor, bins: int) -> Tensor:
    """(columns, bins + 1). Bins follow the root of the density more than the density itself: pure quantiles
    would spend nearly all of them on a column's commonest value, and leave its tails coarse."""
    ordered = train.T.sort().values.double().contiguous()
    fine = ordered[:, torch.linspace(0, len(train) - 1, 4001).long()]
    roots = F.pad((fine.diff() + 1e-12).sqrt().cumsum(1), (1, 0))
    progress = ROOT_SHARE * roots / roots[:, -1:] + (1 - ROOT_SHARE) * torch.linspace(0, 1, 4001)
    marks = np.linspace(0, 1, bins + 1)
    edges = torch.tensor(np.array([np.interp(marks, *pair) for pair in zip(progress, fine, strict=True)]))
    edges = _snap_to_jumps(edges, ordered)
    # Repeated values would give bins of no width, and densities without bound.
    scale = train.std(0).nan_to_num().clamp(min=edges.abs().amax(1) / 10 + 1e-3)
    gaps = torch.arange(bins + 1) * 1e-5 * scale[:, None]
    return ((edges - gaps).cummax(1).values + gaps).float()


def _snap_to_jumps(edges: Tensor, ordered: Tensor) -> Tensor:
    """Move each inner edge, by up to half a bin, to where its two bins fit the values best. A density that
    jumps in the middle of a bin would otherwise be smeared over it, whatever the model knows."""
    low, middle, high = edges[:, :-2, None], edges[:, 1:-1, None], edges[:, 2:, None]
    shifts = torch.linspace(-0.49, 0.49, 99)
    candidates = middle + shifts * torch.where(shifts < 0, middle - low, high - middle)

    def below(points: Tensor) -> Tensor:
        return torch.searchsorted(ordered, points.flatten(1).contiguous()).view_as(points).double()

    sides = (
        (below(candidates) - below(low), candidates - low),
        (below(high) - below(candidates), high - candidates),
    )
    fit = sum(count.xlogy(count / (width + 1e-12)) for count, width in sides)
    # A move must gain a few nats, or edges would chase noise.
    best = (fit - 4.0 * (shifts.abs() > 1e-3)).argmax(2, keepdim=True)
    return torch.cat([edges[:, :1], candidates.gather(2, best)[..., 0], edges[:, -1:]], dim=1)


def locate(values: Tensor, edges: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Each value's bin among its column's edges, and how far through it (beyond 0 to 1 in the tails)."""
    # One search serves all columns: each is moved to a stretch of its own, which float64 does exactly enough.
    inner = edges[:, 1:-1].double()
    low, span = inner[:, 0], inner[:, -1] - inner[:, 0] + 1e-30
    stretched = (inner - low[:, None]) / span[:, None] + 3 * torch.arange(len(edges), device=edges.device)[
        :, None
    ]
    sought = ((values - low[columns]) / span[columns]).clamp(-1, 1.5) + 3 * columns
    bins = torch.searchsorted(stretched.flatten(), sought.contiguous(), right=True) - columns * inner.shape[1]
    return bins, (values - edges[columns, bins]) / edges.diff()[columns, bins]
