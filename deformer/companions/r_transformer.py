"""The R-Transformer (Wang et al., 2019): LocalRNNs give it the order, so it has no position embeddings.

block:  n x LocalRNN  ->  causal attention  ->  feed-forward       each residual, after a layer norm
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.cache import Cache, LayerCache
from deformer.companions.layers import Dropout, sinusoids, with_quick_dropout
from deformer.companions.local_rnn import LocalRNN
from deformer.companions.sequences.baselines import LSTM, TCN
from deformer.companions.sequences.settings import SequenceModelSettings, SequenceSpec
from deformer.encoder import Layer
from deformer.trainable import Trainable

ALL, LAST = slice(None), slice(-1, None)


class LocalLayer(nn.Module):
    def __init__(self, settings: SequenceModelSettings, stride: int) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(settings.d_model), Dropout(settings.dropout)
        self.rnn = LocalRNN(settings.rnn_type, settings.d_model, settings.ksize, stride)

    def forward(self, x: Tensor, cache: LayerCache | None) -> Tensor:
        kept = x[:, (x.shape[1] - 1) % self.rnn.stride :: self.rnn.stride]
        return kept + self.dropout(self.rnn(self.norm(x), cache))


class Blocks(nn.Module):
    """Without its LocalRNNs, and with sinusoidal positions, this is the plain Transformer."""

    def __init__(self, settings: SequenceModelSettings) -> None:
        super().__init__()
        self.n, width = settings.n * (settings.architecture == "r_transformer"), settings.d_model
        self.local = nn.ModuleList(
            LocalLayer(settings, 1 if index else settings.stride)
            for index in range(self.n * settings.n_level)
        )
        self.layers = nn.ModuleList(
            with_quick_dropout(
                Layer(width, settings.h, settings.d_ff or 4 * width, settings.dropout, norm_first=True),
                settings.attention_dropout,
            )
            for _ in range(settings.n_level)
        )

    def forward(self, x: Tensor, read: slice, cache: Cache | None) -> Tensor:
        if not self.n:
            first = cache.cells if cache else 0
            x = x + sinusoids(torch.arange(first, first + x.shape[1], device=x.device), x.shape[2])
        for level, layer in enumerate(self.layers):
            for index in range(level * self.n, (level + 1) * self.n):
                x = self.local[index](x, cache and cache.layer(len(self.layers) + index))
            x = layer(x, read=read if layer is self.layers[-1] else ALL, cache=cache and cache.layer(level))
        return x


class RTransformer(Trainable):
    spec: SequenceSpec

    def __init__(self, spec: SequenceSpec) -> None:
        super().__init__(spec)
        settings, width = spec.settings, spec.settings.d_model
        self.body = {"lstm": LSTM, "tcn": TCN}.get(settings.architecture, Blocks)(settings)
        self.norm, self.dropout = nn.LayerNorm(width), Dropout(settings.emb_dropout)
        self.head = nn.Linear(width, spec.outputs)
        if spec.vocabulary:  # The head's weights are the embeddings too.
            nn.init.normal_(self.head.weight, std=0.5 * width**-0.5)
        else:
            self.embedding = nn.Linear(spec.inputs, width)

    def encode(self, x: Tensor, read: slice = ALL, cache: Cache | None = None) -> Tensor:
        """From token numbers (batch, steps) or values (batch, steps, inputs), the steps that `read` selects.

        cache: holds the steps before these, and takes these in.
        """
        if self.spec.vocabulary:
            x = F.embedding(x, self.head.weight) * self.head.in_features**0.5
        else:
            x = self.embedding(x).to(self.head.weight.dtype)
        encoded = self.body(self.dropout(x), read, cache)
        if cache:
            cache.cells += x.shape[1]
        return self.dropout(self.norm(encoded))

    def forward(self, x: Tensor, read: slice = ALL, cache: Cache | None = None) -> Tensor:
        """Logits: of the next token or frame, or of the class."""
        return self.head(self.encode(x, read, cache))

    def matrices(self) -> list[Tensor]:
        return [parameter for parameter in self.body.parameters() if parameter.ndim == 2]
