"""A trained model of text, as `deformer.companions.load` returns it."""

import math
from functools import partial

import torch
from torch import Tensor

from deformer.cache import Cache
from deformer.companions.r_transformer import LAST, RTransformer
from deformer.companions.sequences import scoring
from deformer.companions.sequences.data import windows
from deformer.companions.sequences.vocabulary import UNKNOWN, Vocabulary
from deformer.draws import seeded
from deformer.errors import DeformerError


class TextModel:
    def __init__(self, model: RTransformer) -> None:
        assert model.spec.unit and model.spec.seq_len
        self.model, self.seq_len = model.eval(), model.spec.seq_len
        self.vocabulary = Vocabulary(model.spec.vocabulary, model.spec.unit)

    def score(self, text: str) -> dict[str, float]:
        """Every token is scored once, after half a window of context where the text has that much."""
        stream = torch.from_numpy(self.vocabulary.encode(text)).to(self.model.device)
        if (tokens := len(stream) - 1) == 0:
            raise DeformerError("there is no text to score")
        examples = windows(len(stream), self.seq_len, -(-self.seq_len // 2))
        score = partial(scoring.window_nlls, self.model, stream)
        batches = scoring.evaluate(self.model, score, examples, self.seq_len, "float32")
        nll = float(torch.cat(batches)[:, 0].sum()) / tokens
        scores = {"tokens": tokens, "unknown": self.vocabulary.unknown(text), "nll": nll}
        return scores | (
            {"bpc": nll / math.log(2)} if self.vocabulary.unit == "char" else {"perplexity": math.exp(nll)}
        )

    def continue_text(
        self, prompt: str, n: int = 200, temperature: float = 1.0, seed: int | None = None
    ) -> str:
        """The next `n` tokens, without the prompt. A temperature of 0 takes the likeliest each time."""
        if not 0 <= temperature < math.inf:
            raise DeformerError(f"the temperature must be 0 or more, not {temperature}")
        tokens, device = self.vocabulary.encode(prompt)[-self.seq_len :].tolist(), self.model.device
        known, cache, unread = len(tokens), Cache(self.seq_len), tokens[:]
        with torch.no_grad(), seeded(seed, device):
            for _ in range(n):
                if cache.cells == self.seq_len:  # The model has never seen a longer context.
                    cache, unread = Cache(self.seq_len), tokens[-((self.seq_len + 1) // 2) :]
                logits = self.model(torch.tensor([unread], device=device), LAST, cache)[0, 0]
                unread = [_draw(logits, temperature)]
                tokens += unread
        return self.vocabulary.decode(tokens[known:], after=prompt)


def _draw(logits: Tensor, temperature: float) -> int:
    logits[UNKNOWN] = -torch.inf
    if not temperature:
        return int(logits.argmax())
    return int(torch.multinomial(((logits - logits.max()).double() / temperature).softmax(0), 1))
