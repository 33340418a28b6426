"""What the R-Transformer's paper compares it with. Each takes the place of its blocks."""

import torch
from torch import Tensor, nn

from deformer.cache import Cache
from deformer.companions.layers import Dropout
from deformer.companions.local_rnn import with_history
from deformer.companions.sequences.settings import SequenceModelSettings


class LSTM(nn.Module):
    def __init__(self, settings: SequenceModelSettings) -> None:
        super().__init__()
        width, layers = settings.d_model, settings.n_level
        self.lstm = nn.LSTM(width, width, layers, batch_first=True, dropout=settings.dropout * (layers > 1))

    def forward(self, x: Tensor, read: slice, cache: Cache | None) -> Tensor:
        before = cache.layer(0).last_input if cache else None
        x, state = self.lstm(x, None if before is None else before.unbind())
        if cache:
            cache.layer(0).last_input = torch.stack(state)
        return x[:, read].to(self.lstm.weight_hh_l0.dtype)


class TCN(nn.Module):
    """Residual pairs of causal convolutions, whose dilation doubles at each level (Bai et al., 2018).

    A layer norm stands in for their weight norm, and a convolution is a matrix, which Muon can train.
    """

    def __init__(self, settings: SequenceModelSettings) -> None:
        super().__init__()
        self.ksize, width = settings.ksize, settings.d_model
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(settings.n_level))
        self.filters = nn.ModuleList(
            nn.Linear(self.ksize * width, width) for _ in range(2 * settings.n_level)
        )
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, read: slice, cache: Cache | None) -> Tensor:
        for level, norm in enumerate(self.norms):
            hidden, gap = norm(x), 2**level
            for index in (2 * level, 2 * level + 1):
                padded = with_history(hidden, (self.ksize - 1) * gap, cache.layer(index) if cache else None)
                taps = [padded[:, tap * gap :][:, : x.shape[1]] for tap in range(self.ksize)]
                hidden = self.dropout(self.filters[index](torch.cat(taps, dim=2)).relu())
            x = x + hidden
        return x[:, read]
