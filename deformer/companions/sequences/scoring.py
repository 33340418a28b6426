"""The losses of a batch of examples, for training and evaluation alike."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from deformer.companions.r_transformer import LAST, RTransformer
from deformer.encoder import round_up
from deformer.precision import autocast, batch_values
from deformer.schema import Precision
from deformer.training.memory import send

PIXEL_MEAN, PIXEL_DEVIATION = 0.1307, 0.3081


def token_nlls(model: RTransformer, tokens: Tensor, scored: int) -> Tensor:
    """Of the last `scored` of (batch, steps) tokens, each given those before it."""
    states = model.encode(tokens[:, :-1].long(), slice(-scored, None)).flatten(0, 1)
    # In pieces, so that a large vocabulary's logits stay in the processor's cache.
    piece = max(batch_values(tokens.device) // model.spec.outputs, 1)
    pieces = zip(states.split(piece), tokens[:, -scored:].flatten().long().split(piece), strict=True)
    nlls = [F.cross_entropy(model.head(state), target, reduction="none") for state, target in pieces]
    return torch.cat(nlls).view(len(tokens), scored)


def window_nlls(model: RTransformer, stream: Tensor, windows: Tensor) -> Tensor:
    """Each window's summed NLL, and its number of scored tokens. `windows` is on the host."""
    start, first, end = windows.T
    length, scored = int((end - start).max()), int((end - first).max())
    places = send(start[:, None] + torch.arange(length), stream.device)
    counts = send(end - first, stream.device)
    real = torch.arange(scored, 0, -1, device=stream.device) <= counts[:, None]
    return torch.stack([token_nlls(model, stream[places], scored).where(real, 0).sum(1), counts], dim=1)


def padded_rolls(stream: Tensor, tunes: Tensor) -> tuple[Tensor, Tensor]:
    """The frames (batch, steps, keys), and which of them after the first are real. `tunes` is on the host."""
    start, end = send(tunes, stream.device)[:, :, None].unbind(1)
    places = start + torch.arange(round_up(int(tunes.diff().max())) + 1, device=stream.device)
    return stream[places.minimum(end - 1)], places[:, 1:] < end


def roll_nlls(model: RTransformer, frames: Tensor, real: Tensor) -> Tensor:
    """Each tune's NLL, summed over keys and predicted frames, and its number of those."""
    frames = frames.to(model.head.weight.dtype)
    nlls = F.binary_cross_entropy_with_logits(model(frames[:, :-1]), frames[:, 1:], reduction="none")
    return torch.stack([nlls.sum(2).where(real, 0).sum(1), real.sum(1)], dim=1)


def class_scores(model: RTransformer, rows: Tensor) -> Tensor:
    """Each image's NLL, a count of one, and whether its class is right."""
    pixels, labels = (rows[:, :-1, None] / 255 - PIXEL_MEAN) / PIXEL_DEVIATION, rows[:, -1].long()
    logits = model(pixels, LAST)[:, 0]
    nlls = F.cross_entropy(logits, labels, reduction="none")
    return torch.stack([nlls, torch.ones_like(nlls), logits.argmax(1) == labels], dim=1)


def evaluate(
    model: RTransformer,
    score: Callable[[Tensor], Tensor],
    examples: np.ndarray,
    steps: int,
    precision: Precision,
) -> list[Tensor]:
    """`score` of each batch, for examples of up to this many steps."""
    size = max(batch_values(model.device) // (8 * steps * model.spec.settings.d_model), 1)
    model.eval()
    with torch.no_grad(), autocast(precision, model.device):
        batches = torch.from_numpy(examples).split(size) if len(examples) else ()
        return [score(batch).cpu().double() for batch in batches]
