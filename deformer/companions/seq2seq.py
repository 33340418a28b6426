"""The encoder-decoder Transformer (Vaswani et al. 2017)."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from deformer.cache import Cache
from deformer.companions.layers import Dropout, sinusoids, with_quick_dropout
from deformer.companions.translation.settings import PAD, Seq2SeqSpec
from deformer.encoder import CrossLayer, SentenceLayer
from deformer.precision import working_dtype
from deformer.trainable import Trainable


@dataclass
class Memory:
    """Encoded sources, as the decoder reads them."""

    layers: list[Tensor]  # Each (keys or values, sources, heads, tokens, head width).
    seen: Tensor  # (sources, tokens), false on padding.

    def select(self, sources: Tensor) -> "Memory":
        return Memory([each[:, sources] for each in self.layers], self.seen[sources])


class Seq2Seq(Trainable):
    """The paper recipe is the original's: post-norm, with unscaled embeddings and a head of its own.
    The tuned one is pre-norm, scales its embeddings, and shares the target's with the head."""

    spec: Seq2SeqSpec

    def __init__(self, spec: Seq2SeqSpec) -> None:
        super().__init__(spec)
        settings = spec.settings
        width, tuned = settings.d_model, settings.recipe == "tuned"
        sizes = width, settings.n_heads, settings.d_ff, settings.dropout_p, tuned
        on_attention = 0.0 if tuned else settings.dropout_p

        def stack(layer: type[SentenceLayer]) -> nn.ModuleList:
            return nn.ModuleList(
                with_quick_dropout(layer(*sizes), on_attention) for _ in range(settings.n_layers)
            )

        self.source_embedding = nn.Embedding(spec.source.size, width)
        self.target_embedding = nn.Embedding(spec.target.size, width)
        self.embedding_scale, self.dropout = width**0.5 if tuned else 1.0, Dropout(settings.dropout_p)
        self.encoder, self.decoder = stack(SentenceLayer), stack(CrossLayer)
        self.encoder_norm, self.decoder_norm = (nn.LayerNorm(width) if tuned else nn.Identity() for _ in "ed")
        self.head = nn.Linear(width, spec.target.size)
        if tuned:
            self.head.weight = self.target_embedding.weight
            for embedding in (self.source_embedding, self.target_embedding):
                nn.init.normal_(embedding.weight, std=0.5 * width**-0.5)
        else:
            for matrix in (each for each in self.parameters() if each.ndim == 2):
                nn.init.kaiming_uniform_(matrix)

    def matrices(self) -> list[Tensor]:
        return [
            each for stack in (self.encoder, self.decoder) for each in stack.parameters() if each.ndim == 2
        ]

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The logits of the token after each of `target`. Both are (batch, tokens), padded on the right."""
        return self.head(self.decode(target, self.encode(source)))

    def encode(self, source: Tensor) -> Memory:
        x, seen = self._embed(self.source_embedding, source), source != PAD
        for layer in self.encoder:
            x = layer(x, seen[:, None])
        x = self.encoder_norm(x)
        return Memory([cast(CrossLayer, layer).remember(x) for layer in self.decoder], seen)

    def decode(self, target: Tensor, memory: Memory, cache: Cache | None = None) -> Tensor:
        """What the head reads. `cache` holds the tokens before these, and takes these in.

        The target's padding needs no mask: it comes last, and no token sees a later one.
        """
        x = self._embed(self.target_embedding, target, cache.layer(0).length if cache else 0)
        for index, layer in enumerate(self.decoder):
            x = layer(x, memory.layers[index], memory.seen, cache.layer(index) if cache else None)
        return self.decoder_norm(x)

    def _embed(self, embedding: nn.Embedding, tokens: Tensor, first: int = 0) -> Tensor:
        positions = torch.arange(first, first + tokens.shape[1], device=tokens.device)
        x = sinusoids(positions, embedding.embedding_dim).add(embedding(tokens), alpha=self.embedding_scale)
        return self.dropout(x.to(working_dtype(x)))
