"""Beam search with a key/value cache. Greedy decoding is a beam of one."""

import torch
from torch import Tensor

from deformer.cache import Cache
from deformer.companions.seq2seq import Seq2Seq
from deformer.companions.translation.settings import EOS, PAD, SOS, UNKNOWN

CACHE_BLOCK = 16  # Tokens. Each step copies the cache, so it grows with the sentences.


@torch.inference_mode()
def beam_search(model: Seq2Seq, source: Tensor, beam: int) -> list[list[int]]:
    """For each row of `source`, the tokens with the best mean log-probability, counting their end mark.

    A hypothesis that has ended keeps its place in the beam, and its score, by growing padding for free.
    """
    memory, cache, device = model.encode(source), Cache(CACHE_BLOCK), source.device
    found: dict[int, list[int]] = {}
    unfinished = torch.arange(len(source), device=device)
    # These are (unfinished sources, hypotheses), and the hypotheses are in order, best first.
    tokens = source.new_full((len(source), 1, 1), SOS)
    sums, lengths = torch.zeros(2, len(source), 1, device=device)
    ended = torch.zeros_like(sums, dtype=torch.bool)
    ids = torch.arange(model.spec.target.size, device=device)
    only_padding, only_end = (torch.where(ids == token, 0.0, -torch.inf) for token in (PAD, EOS))
    only_text = torch.where((ids == EOS) | (ids > UNKNOWN), 0.0, -torch.inf)

    for left in range(model.spec.settings.max_tokens, -1, -1):
        logits = model.head(model.decode(tokens[..., -1].view(-1, 1), memory, cache)).view(*sums.shape, -1)
        log_probs = logits.log_softmax(-1, torch.float32).add_(only_text if left else only_end)
        log_probs = torch.where(ended[..., None], only_padding, log_probs)
        gains, choices = log_probs.topk(min(beam, len(ids)))
        candidates, lengths = sums[..., None] + gains, lengths + ~ended
        means = (candidates / lengths[..., None]).flatten(1)
        best = means.topk(min(beam, means.shape[1])).indices

        parents, chosen = best // gains.shape[-1], choices.flatten(1).gather(1, best)
        rows = parents + sums.shape[1] * torch.arange(len(sums), device=device)[:, None]
        tokens = torch.cat([tokens.flatten(0, 1)[rows], chosen[..., None]], dim=-1)
        sums, lengths = candidates.flatten(1).gather(1, best), lengths.gather(1, parents)
        ended = (chosen == EOS) | (chosen == PAD) | sums.isinf()

        # The host must wait to learn when to stop, so it may as well drop the sources that are done.
        if (done := ended.all(1)).any():
            for index, row in zip(unfinished[done].tolist(), tokens[done, 0].tolist(), strict=True):
                found[index] = [token for token in row if token > UNKNOWN]
            if not len(going := (~done).nonzero()[:, 0]):
                break
            state = unfinished, rows, tokens, sums, lengths, ended
            (unfinished, rows, tokens, sums, lengths, ended) = (each[going] for each in state)
            memory = memory.select(going)
        for layer in cache.layers.values():
            layer.select(rows.flatten())
    return [found.get(index, []) for index in range(len(source))]
