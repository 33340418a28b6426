"""How well translations match their references."""

from collections.abc import Sequence

import numpy as np
import torch
from sacrebleu.metrics.bleu import BLEU

from deformer.companions.translation.vocabulary import normalised
from deformer.metrics import Scores, pooled

RESAMPLES = 200


def text_scores(translations: Sequence[str], references: Sequence[str], lowercase: bool) -> Scores:
    """Corpus BLEU, lower-cased and on 13a tokens, and the share of lines that equal their reference.
    Case counts in that share, unless the model is `lowercase`."""
    references = [normalised(line, lowercase) for line in references]
    matches = torch.tensor([a == b for a, b in zip(translations, references, strict=True)])
    exact, exact_error = pooled(matches.double(), torch.ones(len(matches)))
    bleu, bleu_error = _bleu(translations, references)
    return {"bleu": bleu, "exact_match": exact}, {"bleu": bleu_error, "exact_match": exact_error}


def _bleu(translations: Sequence[str], references: Sequence[str]) -> tuple[float, float]:
    """The standard error is the bootstrap's. sacrebleu's own takes its seed from the environment."""
    metric = BLEU(lowercase=True, tokenize="13a", force=True)
    lines = (metric.corpus_score([a], [[b]]) for a, b in zip(translations, references, strict=True))
    counts = np.array([[*line.counts, *line.totals, line.sys_len, line.ref_len] for line in lines])

    def score(counts: np.ndarray) -> float:
        sums = counts.sum(0).tolist()
        return BLEU.compute_bleu(sums[:4], sums[4:8], sums[8], sums[9], metric.smooth_method).score

    random = np.random.RandomState(0)
    resampled = [score(counts[random.randint(len(counts), size=len(counts))]) for _ in range(RESAMPLES)]
    return score(counts), float(np.std(resampled))
